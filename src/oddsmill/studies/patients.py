"""Patient ids. They are only ever compared, and stay out of NumPy and of every result."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from oddsmill.cells.levels import LOOSE_MARKERS, keys_of
from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Codes, Integers, allocate
from oddsmill.kernels.plain_ids import lower_ids
from oddsmill.sources import faults
from oddsmill.sources.values import number_words
from oddsmill.sources.wrapped import to_series

NO_ID = LOOSE_MARKERS | {"unknown", "missing"}
# An id on more rows than this, and than so many times the other ids' mean, is a placeholder.
MANY_ROWS, FAR_MORE = 50, 20
# How a spreadsheet shows a long number, having dropped its last digits.
ROUNDED = r"^[0-9]([.,][0-9]+e\+?|e\+)[0-9]+$"
# A spreadsheet keeps 15 digits, and turns the rest to zeros. In this many ids, that is no chance.
KEPT_DIGITS, SEVERAL_IDS = 15, 8


def plain_ids(ids: pl.Series) -> pl.Series:
    """Return ids that match in any letter case and as 17 or 17.0, and null for a blank."""
    if ids.dtype == pl.String:
        lowered, rows = _lowered(ids)
        odd = keys_of(ids.gather(rows)).str.replace(r"^([0-9]+)\.0*$", "${1}")
        odd = odd.set(odd.is_in(NO_ID).fill_null(False), None)
        ids = lowered.scatter(rows, odd) if len(rows) else lowered
        is_rounded = odd.str.contains(ROUNDED).any() or _end_in_zeros(ids)
    elif ids.dtype.is_float():
        ids = ids.fill_nan(None)
        is_rounded = (ids.abs() >= 2.0 ** (np.finfo(str(ids.dtype).lower()).nmant + 1)).any()
    else:
        return ids
    if is_rounded:
        raise InputError(
            f"The ids in {ids.name!r} have been rounded, as in 1.23457E+11, which merges patients. "
            "Export them again as text."
        )
    return ids


def _lowered(ids: pl.Series) -> tuple[pl.Series, Integers]:
    """Return text in lower case, and the rows for which that may not be all. Nulls are such."""
    array = ids.fill_null("").rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    _, bounds, content = array.buffers()
    offsets = np.frombuffer(bounds, np.int64, len(ids) + 1, 8 * array.offset)
    text, rows = np.frombuffer(content, np.uint8, offsets[-1]), allocate(len(ids), np.int64)
    lowered = allocate(len(text), np.uint8)
    count = lower_ids(offsets, text, max(map(len, NO_ID)), lowered, rows)
    buffers = [None, *map(pa.py_buffer, (offsets, lowered))]
    return to_series(ids.name, pa.Array.from_buffers(array.type, len(ids), buffers)), rows[:count]


def _end_in_zeros(ids: pl.Series) -> bool:
    long = ids.filter(ids.str.len_bytes() > KEPT_DIGITS)
    pattern = rf"^[1-9][0-9]{{{KEPT_DIGITS - 1}}}0+$"
    return (
        all(cells.str.contains(pattern).all() for cells in (long.head(SEVERAL_IDS), long))
        and long.n_unique() >= SEVERAL_IDS
    )


def read_patients(ids: pl.Series, found: faults.Faults) -> pl.Series:
    """Return `plain_ids`, and set aside the rows with none."""
    ids = plain_ids(ids)
    if ids.has_nulls():
        found.add(ids.name, ids.is_null().to_numpy(), faults.because(faults.BLANK, ids))
    return ids


def number_patients(parts: Sequence[pl.Series]) -> Codes:
    """Number the patients from 0, in the order in which they first appear. A null is one apart."""
    ids = pl.concat(parts)
    can_compare = not ids.has_nulls() and (ids.dtype.is_integer() or ids.dtype == pl.String)
    if can_compare and ids.is_sorted():
        patients = ids.rle_id().cast(pl.Int32).to_numpy(writable=True)
    elif can_compare and ids.dtype not in (pl.String, pl.Int128, pl.UInt128):
        patients = allocate(len(ids), np.int32)
        number_words(ids.to_numpy().astype(np.int64, copy=False), patients, len(ids), base=-1)
    else:
        patients = _number_by_hash(ids)
    sizes = np.bincount(patients)
    check_not_shared(ids.name, int(sizes.max()), len(patients), len(sizes))
    return patients


def _number_by_hash(ids: pl.Series) -> Codes:
    frame = ids.to_frame("id").with_row_index("row")
    first = pl.when(pl.col("id").is_null()).then("row").otherwise(pl.col("row").min().over("id"))
    firsts = frame.select(first).to_series().to_numpy()
    numbers = np.cumsum(firsts == np.arange(len(firsts), dtype=np.uint32), dtype=np.int32) - 1
    return np.asarray(numbers[firsts])


def check_not_shared(column: str, largest: int, rows: int, patients: int) -> None:
    """One cluster with much of the data has residuals that sum to 0, which shrinks every error."""
    usual = (rows - largest) / max(patients - 1, 1)
    if patients > 1 and largest > max(MANY_ROWS, FAR_MORE * usual, rows / FAR_MORE):
        raise InputError(
            f"One id in {column!r} is on {largest:,} of {rows:,} rows, so it is a placeholder "
            "and no patient. Make it blank, or give `independent=True` and no `patient=`."
        )
