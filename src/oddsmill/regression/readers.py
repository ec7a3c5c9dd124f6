"""Read a predictor as levels or as numbers, before its basis has learnt from them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Floats, Integers, Shorts
from oddsmill.model.basis import NumberBasis, Term
from oddsmill.regression.predictor import Predictor
from oddsmill.regression.spans import Skim, Spans
from oddsmill.risks.adding import as_stored
from oddsmill.risks.features import checked_numbers, read_numbers
from oddsmill.risks.log_odds import OVERFLOW, LogOdds
from oddsmill.sources import faults
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Use
from oddsmill.sources.packs import MOST_CODES, digits
from oddsmill.sources.values import Coded
from oddsmill.system.classes import dataclass

MOST_LEVELS = 1000


@dataclass(frozen=True)
class Cells:
    """Each row's code gives a place among the `spellings`, which may repeat.

    Columns may share their codes. This one's is then the `digit` of a pack with these `bases`.
    """

    spellings: list[str]
    codes: Shorts
    numbers: Floats | None = None  # the values that were cut into bands
    bases: tuple[int, ...] = ()
    digit: int = 0

    @property
    def places(self) -> Integers:
        """The place of each code."""
        return digits(self.bases)[self.digit] if self.bases else np.arange(len(self.spellings))

    @property
    def nbytes(self) -> int:
        numbers = 0 if self.numbers is None else self.numbers.nbytes
        return self.codes.nbytes // max(len(self.bases), 1) + numbers


@dataclass(frozen=True)
class FactorReader:
    column: str
    predictor: Predictor
    terms: tuple[Term, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.column,)

    def read(self, batch: Batch) -> Callable[[Any], Cells]:
        coded, predictor = batch.packed(self.column), self.predictor
        if predictor.blank and not predictor.missing:
            blanks = np.array([predictor.is_blank(text or "") for text in coded.values])
            if blanks.any():
                explain = coded.explained(faults.BLANK)
                batch.faults.add(self.column, blanks.take(coded.codes), explain)
        known = {text for text in set(coded.texts) if text is not None and predictor.level_of(text)}
        coded.set_aside(self.column, np.array([t not in known for t in coded.texts]), batch.faults)
        if len(coded.values) > MOST_CODES:
            return lambda used: self._present(Coded(coded.texts, coded.codes[used]))
        (pack, digit), spellings = batch.packs.add(coded), [text or "" for text in coded.texts]
        return lambda used: Cells(spellings, pack.take(used), None, tuple(pack.bases), digit)

    def skimming(self) -> "FactorReader":
        return self

    def _present(self, coded: Coded) -> Cells:
        """A dictionary may list any number of values that no row has."""
        if len(present := coded.present()) > 16 * MOST_LEVELS:
            raise too_many_levels(self.column)
        table = np.zeros(len(coded.values), np.int32)
        table[present] = np.arange(len(present))
        spellings = [coded.values[code] or "" for code in present]
        return Cells(spellings, coded.recode(table).astype(np.uint16))


@dataclass(frozen=True)
class NumberReader:
    column: str
    predictor: Predictor
    labels: tuple[str, ...] = ()

    @functools.cached_property
    def terms(self) -> tuple[NumberBasis]:
        return (self.predictor.number_basis(self.column),)

    def skimming(self) -> "NumberReader":
        if self.predictor.bands:
            return self
        vars(reader := SkimmingReader(self.column, self.predictor)).update(terms=self.terms)
        return reader

    def read(self, batch: Batch) -> Callable[[Any], Cells | Floats]:
        numbers, basis = read_numbers(self.terms[0], batch, may_share=True)

        def in_bands(used: Any) -> Cells:
            bands = list(map(str, range(len(basis.labels()))))
            return Cells(bands, basis.encode(numbers[used]).astype(np.uint16), numbers[used])

        return in_bands if basis.is_categorical else numbers.__getitem__


@dataclass(frozen=True)
class SkimmingReader(NumberReader):
    """Gives numbers with their `Skim` or `Spans`, whose ends also spare a check of each."""

    def read(self, batch: Batch) -> Callable[[Any], Any]:
        [basis], column = self.terms, self.column
        encoded = batch.encoded(Use(column, False))
        numbers = encoded.floats(column, may_share=True)
        low, high = as_stored(basis, batch.partition.kinds.get(column)).limits
        found = None if batch.faults or basis.blanks else self._skim(numbers) or Spans.of(numbers)
        least, most = found.ends if found else (math.nan, math.nan)
        if not low <= least <= most <= high:
            numbers, found = checked_numbers(basis, numbers, batch)[0], None
        elif not self.predictor.is_curve and (shared := encoded.shared(column)) is not None:
            # Passes can read a frame's own integers, so the copy's memory serves the next column.
            numbers = shared

        def pick(used: Any) -> tuple[Floats, Skim | Spans | None]:
            if found and isinstance(used, slice):
                return numbers, found
            some = numbers[used].astype(np.float64, copy=False)
            return some, self._skim(some)

        return pick

    def _skim(self, numbers: Floats) -> Skim | None:
        return None if self.predictor.is_curve else Skim.of(numbers)


@dataclass(frozen=True)
class LogOddsReader:
    """An existing model's log-odds, as a continuous predictor."""

    column: str
    log_odds: LogOdds
    predictor: Predictor
    labels: tuple[str, ...] = ()

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(self.log_odds.terms)

    def read(self, batch: Batch) -> Callable[[Any], Floats]:
        log_odds, _ = self.log_odds.compute(batch)
        batch.faults.add(None, ~np.isfinite(log_odds), faults.because(OVERFLOW))
        return log_odds.__getitem__


Reader = FactorReader | NumberReader | LogOddsReader


def too_many_levels(column: str) -> InputError:
    return InputError(
        f"The column {column!r} has too many levels for a factor: over {MOST_LEVELS:,}, or nearly "
        "one for each record. If it holds ids, leave it out. If numbers, name it with "
        "`continuous=`."
    )
