"""A column in the form that a term needs: codes for levels, floats for numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddsmill.cells.levels import BLANK_MARKERS, level_key
from oddsmill.cells.numbers import to_floats
from oddsmill.kernels import distinct_values
from oddsmill.kernels.arrays import Codes, ConstIntegers, Integers, allocate
from oddsmill.kernels.pages.gathering import spread_bits
from oddsmill.kernels.slots import count_slots, recode
from oddsmill.sources import faults
from oddsmill.sources.types import PLAIN_NUMBERS, kind_of
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import pl

EXACT_INTEGERS, EXACT_POWER_OF_TEN = 2.0**53, 22  # as float64


@dataclass(frozen=True)
class Coded:
    """Row `i` holds `values[codes[i]]`. Code 0 is a null, and a value may have several codes."""

    values: Sequence[str | None]
    codes: Codes
    from_floats: bool = False

    @functools.cached_property
    def texts(self) -> list[str | None]:
        return level_texts(self.values, self.from_floats)

    @functools.cached_property
    def has_nulls(self) -> bool:
        return not self.codes.min(initial=1)

    def set_aside(
        self,
        column: str,
        refused: NDArray[np.bool_],
        found: faults.Faults,
        among: Integers | None = None,
        unknown: str = faults.UNKNOWN_LEVEL,
    ) -> None:
        """Set aside the rows of the `refused` codes: as blanks, or for the reason `unknown`."""

        def explain(rows: Integers) -> tuple[pl.Series, pl.Series]:
            values = pl.Series(self.values, dtype=pl.String)
            reasons = pl.Series([_blank_fault(text) or unknown for text in self.texts])
            return values.gather(self.codes[rows]), reasons.gather(self.codes[rows])

        if refused[1:].any() or (refused[0] and self.has_nulls):
            found.add(column, refused.take(self.codes), explain, among)

    def explained(self, reason: str) -> faults.Explain:
        return lambda rows: faults.because(reason, pl.Series(self.values, dtype=pl.String))(
            self.codes[rows].astype(np.int64)
        )

    def present(self) -> list[int]:
        """Return the codes that occur. A file's dictionary can list values that no row has."""
        counts = np.zeros(len(self.values), np.int64)
        count_slots(self.codes, counts[:0], counts)
        return list(np.flatnonzero(counts).tolist())

    def recode(self, table: Codes) -> Codes:
        out = allocate(len(self.codes), np.int32)
        recode(self.codes, table, out)
        return out

    def take(self, rows: NDArray[np.bool_] | Integers | slice) -> Coded:
        return Coded(self.values, self.codes[rows], self.from_floats)


class Numbers(NamedTuple):
    """A column as it was read, and as float64 with NaN where it holds no number."""

    cells: pl.Series
    floats: pl.Series

    def is_blank(self) -> NDArray[np.bool_]:
        """Tell which cells are empty, NaN or a marker such as NA, unlike other text."""
        if self.cells.dtype.is_numeric():
            return np.asarray(np.isnan(self.floats.to_numpy()))
        texts = self.cells.cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")
        return texts.is_in(list(BLANK_MARKERS)).to_numpy()

    def set_aside(self, column: str, found: faults.Faults, among: Integers | None = None) -> None:
        """Set aside the rows that hold no finite number."""
        found.add(column, ~np.isfinite(self.floats.to_numpy()), self._explain, among)

    def _explain(self, rows: Integers) -> faults.Explained:
        if (values := self.cells.gather(rows)).null_count() == len(rows):
            return None, faults.BLANK
        values = values.cast(pl.String)
        if self.cells.dtype.is_float() or self.cells.dtype.is_integer():
            is_filled = values.is_not_null().cast(pl.UInt32)
            return values, pl.Series([faults.BLANK, faults.NOT_FINITE]).gather(is_filled)
        text = pl.lit(values).str.strip_chars().fill_null("")
        reasons = (
            pl.when(text == "")
            .then(pl.lit(faults.BLANK))
            .when(self.floats.gather(rows).is_not_null())
            .then(pl.lit(faults.NOT_FINITE))
            .when(text.str.contains(r"^[+-]?[0-9.]*,[0-9,.]+$"))
            .then(pl.lit(faults.DECIMAL_COMMA))
            .otherwise(pl.lit(faults.NOT_A_NUMBER))
        )
        return values, pl.select(reasons).to_series()


def level_texts(values: Sequence[str | None], from_floats: bool) -> list[str | None]:
    """Return values as a basis reads levels. NaN and infinity are no levels at all."""
    if not from_floats:
        return [(value or "").strip() for value in values]
    return [_spelling(value) if value else "" for value in values]


def to_numbers(series: pl.Series) -> Numbers:
    if isinstance(series.dtype, pl.Decimal):
        floats = _divided(series, series.dtype.scale)
        if floats is not None:
            return Numbers(series, floats)
    if series.dtype.is_float() or series.dtype.is_integer() or series.dtype == pl.Boolean:
        return Numbers(series, series if series.dtype == pl.Float64 else series.cast(pl.Float64))
    floats = to_floats(texts := series.cast(pl.String))
    is_read = floats.null_count() == texts.null_count()
    return Numbers(series, floats if is_read else to_floats(texts.str.strip_chars()))


def _divided(decimals: pl.Series, scale: int) -> pl.Series | None:
    """Return the floats that the decimals' texts would give, if one exact division finds them."""
    units = decimals.to_physical().cast(pl.Float64)
    if scale > EXACT_POWER_OF_TEN or (units.abs() >= EXACT_INTEGERS).any():
        return None
    # Polars would multiply by the inverse, which rounds twice.
    return pl.Series(units.to_numpy() / 10.0**scale, nan_to_null=True)


def to_flags(series: pl.Series) -> NDArray[np.bool_] | None:
    """Return a column of Booleans, or of the numbers 0 and 1. With anything else, return None."""
    if series.has_nulls() or kind_of(series.dtype) not in PLAIN_NUMBERS:
        return None
    if series.dtype == pl.Boolean:
        array = series.rechunk().to_arrow()
        first, skipped = divmod(array.offset, 8)
        flags = allocate((skipped + len(array) + 7) >> 3, np.int64)
        spread_bits(np.frombuffer(array.buffers()[1], np.uint8, len(flags), first), flags)
        return flags.view(np.bool_)[skipped:][: len(array)]
    numbers = series.to_numpy()
    ones: NDArray[np.bool_] = numbers == 1
    return ones if np.count_nonzero(ones) + np.count_nonzero(numbers == 0) == len(ones) else None


def number_words(words: ConstIntegers, codes: Codes, most: int, base: int = 0) -> Codes | None:
    """Fill `codes` as `number_cells` does. Return each code's first row, or None past `most`."""
    slots, firsts = np.zeros(2 << most.bit_length(), np.int32), allocate(most, np.int32)
    count = distinct_values.number_cells(words, base, slots, firsts, codes)
    return firsts[:count] if count >= 0 else None


def _spelling(number: str) -> str | None:
    return level_key(f"{Decimal(number):f}") if math.isfinite(float(number)) else None


def _blank_fault(text: str | None) -> str | None:
    if not text:
        return faults.NOT_FINITE if text is None else faults.BLANK
    return faults.BLANK_MARKER if level_key(text) in BLANK_MARKERS else None
