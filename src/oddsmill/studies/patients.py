"""Patient ids. They are only ever compared, and stay out of NumPy and of every result."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from oddsmill.cells.levels import LOOSE_MARKERS, keys_of
from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Bytes, Codes, Integers, allocate
from oddsmill.kernels.plain_ids import TAIL, hash_texts, lower_ids
from oddsmill.sources import faults
from oddsmill.sources.batch import Batch
from oddsmill.sources.kept import cast_kept
from oddsmill.sources.new_arrays import number_array
from oddsmill.sources.values import number_words
from oddsmill.sources.wrapped import to_series

NO_ID = LOOSE_MARKERS | {"unknown", "missing"}
# An id on more rows than this, and than so many times the other ids' mean, is a placeholder.
MANY_ROWS, FAR_MORE = 50, 20
# How a spreadsheet shows a long number, having dropped its last digits.
ROUNDED = r"^[0-9]([.,][0-9]+e\+?|e\+)[0-9]+$"
# A spreadsheet keeps 15 digits, and turns the rest to zeros. In this many ids, that is no chance.
KEPT_DIGITS, SEVERAL_IDS = 15, 8
HASHED_AT_ONCE = 512


def plain_ids(ids: pl.Series) -> pl.Series:
    """Return ids that match in any letter case and as 17 or 17.0, and null for a blank."""
    if ids.dtype == pl.String:
        offsets, padded, rows = _lowered(_as_array(ids))
        buffers = [None, *map(pa.py_buffer, (offsets, padded[TAIL:]))]
        lowered = to_series(ids.name, pa.Array.from_buffers(pa.large_string(), len(ids), buffers))
        ids = lowered.scatter(rows, _respelled(ids.gather(rows))) if len(rows) else lowered
        _refuse_rounded(ids.name, _end_in_zeros(ids))
    elif ids.dtype.is_float():
        ids = ids.fill_nan(None)
        most = 2.0 ** (np.finfo(str(ids.dtype).lower()).nmant + 1)
        _refuse_rounded(ids.name, (ids.abs() >= most).any())
    return ids


def hashed_ids(name: str, ids: pa.ChunkedArray) -> pl.Series:
    """Return a hash of each of the `plain_ids` of `large_string` text, or null for a blank."""
    array = ids.chunk(0) if ids.num_chunks == 1 else ids.combine_chunks()
    offsets, padded, rows = _lowered(array)
    (hashes, long_row), is_blank = _hashed(offsets, padded), None
    if array.null_count:
        rows = np.union1d(rows, to_series(name, array).is_null().arg_true().to_numpy())
    # One plain, long id that is not all digits, or ends in another than 0, shows none is rounded.
    long = padded[TAIL:][offsets[long_row] : offsets[long_row + 1]].tobytes()
    if long_row >= 0 and (long_row in rows or (long.isdigit() and long.endswith(b"0"))):
        plain_ids(to_series(name, array))
    if len(rows):
        odd = _respelled(to_series(name, array.take(number_array(rows))))
        own, _ = _hashed(*_lowered(_as_array(odd))[:2])
        is_blank = np.zeros(len(array), np.bool_)
        hashes[rows], is_blank[rows] = own, odd.is_null().to_numpy()
    return to_series(name, number_array(hashes, is_blank))


def _hashed(offsets: Integers, padded: Bytes) -> tuple[Integers, int]:
    hashes, room = allocate(len(offsets) - 1, np.int64), np.empty(2 * HASHED_AT_ONCE, np.int64)
    return hashes, hash_texts(offsets, padded, KEPT_DIGITS, room, hashes)


def _as_array(ids: pl.Series) -> pa.Array:
    return ids.fill_null("").rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())


def _buffers(array: pa.Array) -> tuple[Integers, Bytes]:
    _, bounds, content = array.buffers()
    offsets = np.frombuffer(bounds, np.int64, len(array) + 1, 8 * array.offset)
    text = np.frombuffer(content or b"", np.uint8, offsets[-1] - offsets[0], offsets[0])
    return offsets - offsets[0] if offsets[0] else offsets, text


def _lowered(array: pa.Array) -> tuple[Integers, Bytes, Integers]:
    """Return the offsets, the text in lower case, and the rows for which that may not be all.

    The text follows TAIL bytes of no meaning.
    """
    (offsets, text), rows = _buffers(array), allocate(len(array), np.int64)
    padded = allocate(TAIL + len(text), np.uint8)
    count = lower_ids(offsets, text, max(map(len, NO_ID)), padded[TAIL:], rows)
    return offsets, padded, rows[:count]


def _respelled(ids: pl.Series) -> pl.Series:
    ids = keys_of(ids).str.replace(r"^([0-9]+)\.0*$", "${1}")
    _refuse_rounded(ids.name, ids.str.contains(ROUNDED).any())
    return ids.set(ids.is_in(NO_ID).fill_null(False), None)


def _refuse_rounded(column: str, are_rounded: bool | None) -> None:
    if are_rounded:
        raise InputError(
            f"The ids in {column!r} have been rounded, as in 1.23457E+11, which merges patients. "
            "Export them again as text."
        )


def _end_in_zeros(ids: pl.Series) -> bool:
    long = ids.filter(ids.str.len_bytes() > KEPT_DIGITS)
    pattern = rf"^[1-9][0-9]{{{KEPT_DIGITS - 1}}}0+$"
    return (
        all(cells.str.contains(pattern).all() for cells in (long.head(SEVERAL_IDS), long))
        and long.n_unique() >= SEVERAL_IDS
    )


def read_ids(batch: Batch, column: str, dtype: pl.DataType, hashes: bool) -> pl.Series:
    """Return `plain_ids`. If `hashes` will do, text gives those, in a third of the time."""
    if hashes and dtype == pl.String:
        return hashed_ids(column, batch.kept_arrays({column: dtype})[column])
    ids = plain_ids(cast_kept(batch.kept(column)[column], dtype, batch.partition))
    # Such ids may be held to the end of a pass. Unless copied, they keep their file in memory.
    is_lent = dtype == pl.Int64 and batch.partition.pieces[0].source.lends_memory
    return ids + 0 if hashes and is_lent else ids


def set_aside_blanks(ids: pl.Series, found: faults.Faults) -> None:
    if ids.has_nulls():
        found.add(ids.name, ids.is_null().to_numpy(), faults.because(faults.BLANK, ids))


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
