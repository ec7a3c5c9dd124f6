"""Read the columns that `match` and `audit` go by, whatever their types."""

import collections
import datetime
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from oddsmill.cells import dates
from oddsmill.cells.levels import LOOSE_MARKERS, level_key, without_blanks
from oddsmill.engine.engine import Engine
from oddsmill.engine.reducer import Gather
from oddsmill.errors import InputError
from oddsmill.kernels.findings import recode_to_bytes
from oddsmill.sources.batch import Batch
from oddsmill.sources.kept import cast_kept, kept_types
from oddsmill.sources.partitions import Partition
from oddsmill.sources.values import Coded
from oddsmill.studies.birads import RANKS, category_of
from oddsmill.studies.patients import plain_ids

PLAUSIBLE = datetime.date(1901, 1, 1), datetime.date(2200, 1, 1)
EXAM_TYPES = ("screening", "diagnostic", "unknown")
SCREENING, DIAGNOSTIC, UNKNOWN_TYPE = range(3)
# The ranks of findings with no BI-RADS category, and with category 6.
NO_CATEGORY, KNOWN_CANCER = 0, 7
NOT_UNDERSTOOD = -2

# By column, the number of values that are not understood.
Unread = collections.Counter[str]


class KeyReader:
    """Reads a store's kept columns, each in one type for all its files."""

    def __init__(self, engine: Engine, patient: str, date: str, date_order: str | None) -> None:
        self.patient, self.date, self.types = patient, date, kept_types(engine.store)
        self._dates = Dates(engine, date, date_order)

    def kept(self, batch: Batch, *names: str) -> dict[str, pl.Series]:
        found = batch.kept(*names) if names else {}
        return {n: cast_kept(cells, self.types[n], batch.partition) for n, cells in found.items()}

    def keys(self, batch: Batch, kept: dict[str, pl.Series] | None = None) -> pl.DataFrame:
        """Return `patient` and `date`, from the `kept` columns if those were read already."""
        kept = kept or self.kept(batch, self.patient, self.date)
        days = self._dates.of(kept[self.date], batch.partition)
        return pl.DataFrame({"patient": ids_of(kept[self.patient]), "date": days})


class Dates:
    """Reads a store's column as days. For text, it first settles the order of day and month."""

    def __init__(self, engine: Engine, column: str, order: str | None) -> None:
        store = engine.store
        self._column, self._file, evidence = column, store.sources[0].name, set[str]()
        is_typed = all(s.types.get(column) in (pl.Date, pl.Datetime) for s in store.sources)
        if store.rows and not order and not is_typed:
            evidence.update(*engine.run(Gather(functools.partial(_date_orders, column), None)))
        # A file's other dates are read only if the column's own leave the order open.
        others = [s.date_orders for s in store.sources] if evidence == {"either"} else []
        self._order = order or dates.settle_order(
            evidence, set[str]().union(*others), column, self._file
        )

    def of(self, cells: pl.Series, partition: Partition) -> pl.Series:
        """A placeholder such as 1900-01-01 or 9999-12-31 is a blank."""
        days = self._read(cells, partition)
        is_placeholder = ~days.is_between(*PLAUSIBLE)
        return days.set(is_placeholder.fill_null(False), None) if is_placeholder.any() else days

    def _read(self, cells: pl.Series, partition: Partition) -> pl.Series:
        if cells.dtype in (pl.Date, pl.Datetime):
            return cells.dt.date()
        cells = cells.cast(pl.String)
        texts = cells.unique()
        days = dates.read_dates(texts)[self._order]
        if len(wrong := texts.filter(days.is_null() & without_blanks(texts).is_not_null())):
            _, [row] = partition.trace(
                np.flatnonzero(cells.is_in(wrong.implode()).fill_null(False))[:1]
            )
            raise InputError(
                f"The column {self._column!r} of {self._file} holds values that are no dates, as "
                f"in its row {row + 1:,}. Correct them, or make them blank. A date is written as "
                "2020-03-31, 31/03/2020 or 31 Mar 2020. A count of days is read only if it "
                "is Excel's, from 1980 on."
            )
        return cells.replace_strict(texts, days, return_dtype=pl.Date)


def _date_orders(column: str, batch: Batch) -> set[str]:
    texts = batch.partition.read([column])[column].unique().cast(pl.String)
    return dates.date_evidence(dates.read_dates(texts))


def ids_of(cells: pl.Series) -> pl.Series:
    """Return ids as integers if they are typed so, and otherwise as text that compares."""
    if cells.dtype.is_integer() and cells.dtype not in (pl.UInt64, pl.Int128, pl.UInt128):
        return cells.cast(pl.Int64)
    return plain_ids(cells.cast(pl.String))


def look_up(
    coded: Coded, read: Callable[[str], Any], dtype: DTypeLike, blank: Any, unknown: Any
) -> NDArray[Any]:
    """Give each row what `read` makes of its value, or `unknown` where that is None."""
    keys = (level_key(value or "") for value in coded.values)
    found = (blank if key in LOOSE_MARKERS else read(key) for key in keys)
    table = np.array([unknown if value is None else value for value in found], dtype)
    if table.nbytes > len(table):
        return table.take(coded.codes, axis=0)
    recode_to_bytes(coded.codes, table.view(np.uint8), out := np.empty(len(coded.codes), np.uint8))
    return out.view(dtype)


def read_codes(
    coded: Coded, column: str, read: Callable[[str], int | None], blank: int, unread: Unread
) -> NDArray[np.int8]:
    """Return small codes. A value that is not understood is counted, and taken as a blank."""
    codes = look_up(coded, read, np.int8, blank, NOT_UNDERSTOOD)
    if len(rows := np.flatnonzero(codes == NOT_UNDERSTOOD)):
        unread[column] += len(rows)
        codes[rows] = blank
    return codes


def rank_of(key: str) -> int | None:
    """Rank a BI-RADS category. 4A, 4B and 4C are all 4."""
    category = category_of(key)
    return KNOWN_CANCER if category == "6" else int(RANKS[category]) if category else None


def exam_type_of(key: str) -> int | None:
    """Read S, 'screening mammogram', Dx or work-up."""
    screens = key in ("s", "scr") or "screen" in key
    diagnoses = key in ("d", "dx") or any(word in key for word in ("diag", "work-up", "workup"))
    return None if screens == diagnoses else SCREENING if screens else DIAGNOSTIC


def one_exam_if_unclear(findings: pl.DataFrame, columns: Sequence[str], *day: str) -> pl.DataFrame:
    """If one finding of a day lacks an exam's id or type, that column tells no exams apart."""
    return findings.with_columns(
        pl.when(pl.col(name).has_nulls().over(day))
        .then(pl.col(name).min().over(day))
        .otherwise(name)
        .alias(name)
        for name in columns
        if 0 < findings[name].null_count() < findings.height
    )
