"""A specification's predictors in a pool of records, and as any sample of those would have them."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from oddsmill.kernels.arrays import Codes, Floats
from oddsmill.regression.column_summaries import ColumnSummary
from oddsmill.regression.in_memory import design_matrix
from oddsmill.regression.readers import Cells, Reader
from oddsmill.regression.tallies import LevelTally
from oddsmill.regression.training import Solution
from oddsmill.regression.variables import (
    MOST_COEFFICIENTS,
    Group,
    Variable,
    Vocabulary,
    describe_number,
    describe_variables,
)
from oddsmill.risks.design import Block, Categories
from oddsmill.sources.batch import Batch
from oddsmill.system.classes import dataclass

NO_OUTCOMES = np.zeros(0, np.bool_)
USUAL_KINDS = (None, "factor", "continuous")
# A pool's scale is too wide for a sample if it is so many times the usual spread, in a glance at so
# many records. Newton's steps would take a large coefficient for an infinite one.
STRETCHED, GLANCE = 1e3, 1024


@dataclass(frozen=True)
class PoolReader:
    """Reads a predictor as `fit` does, into columns that a pool can hold."""

    reader: Reader

    @property
    def terms(self) -> Any:
        return self.reader.terms

    @property
    def labels(self) -> tuple[str, ...]:
        return self.reader.labels

    def read(self, batch: Batch) -> Callable[[Any], dict[str, Any]]:
        pick, column = self.reader.read(batch), self.reader.column

        def columns(used: Any) -> dict[str, Any]:
            if not isinstance(cells := pick(used), Cells):
                return {f"number {column}": cells}
            spellings = pl.Series(cells.spellings, dtype=pl.String)[cells.places]
            levels = {f"level {column}": spellings[cells.codes]}
            return levels if cells.numbers is None else levels | {f"number {column}": cells.numbers}

        return columns

    def restore(self, held: pl.DataFrame) -> Any:
        levels, numbers = (
            held.get_column(f"{kind} {self.reader.column}", default=None)
            for kind in ("level", "number")
        )
        values = None if numbers is None else numbers.to_numpy()
        if levels is None:
            return values
        spellings = levels.unique().sort().to_list()
        codes = levels.cast(pl.Enum(spellings)).to_physical().to_numpy().astype(np.uint16)
        return Cells(spellings, codes, values)


class Predictors:
    """Levels and most scales are the pool's. A sample has its own knots and references.

    A level that it lacks is then aliased, which leaves the same risks as dropping it does.
    """

    def __init__(self, readers: Sequence[PoolReader], held: pl.DataFrame, groups: list[Group]):
        self._readers, self._groups, self.size = [r.reader for r in readers], groups, held.height
        self._read = [reader.restore(held) for reader in readers]
        variables = describe_variables(list(map(_summary, self._readers, self._read)), is_pool=True)
        self.vocabulary = Vocabulary(variables, groups)
        if len(self.vocabulary.features) > MOST_COEFFICIENTS:
            raise self.vocabulary.too_many_coefficients()
        self._factors = [n for n, variable in enumerate(variables) if variable.levels]
        self.learnt = [
            number
            for number, predictor in enumerate(variable.predictor for variable in variables)
            if predictor.knot_count or predictor.kind not in USUAL_KINDS
        ]

    def __getstate__(self) -> dict[str, Any]:
        derived = ("matrix", "recent", "_values", "_blocks")
        return {name: value for name, value in vars(self).items() if name not in derived}

    @functools.cached_property
    def recent(self) -> Any:
        """Calls a function, and keeps a few results. The populations of a pool take turns here."""
        return functools.lru_cache(maxsize=8)(operator.call)

    @functools.cached_property
    def matrix(self) -> Floats | None:
        return design_matrix(self.vocabulary, self._values, self.size)

    @functools.cached_property
    def _columns(self) -> dict[int, list[int]]:
        """Where the `matrix` has each factor's levels, but for the reference."""
        return {n: self.vocabulary.of_group[n,].tolist() for n in self._factors}

    @functools.cached_property
    def _own(self) -> list[int]:
        """The numbers that each sample describes anew."""
        step, own = self.size // GLANCE + 1, set(self.learnt)
        for (number, place), (_, scale) in self.vocabulary.scalings.items():
            distinct = np.unique(self._values[number][place][::step])
            if 0 < STRETCHED * np.median(np.abs(distinct - np.median(distinct))) < scale:
                own.add(number)
        return sorted(own)

    def keeps_references(self, sums: list[float]) -> bool:
        """Tell from the sums of some rows of the `matrix` whether `vocabulary_of` would."""
        for number, columns in self._columns.items():
            variable: Any = self.vocabulary.variables[number]
            counts = [sums[column] for column in columns]
            counts.insert(variable.reference, sums[0] - sum(counts))
            if variable.reference_among(counts) != variable.reference:
                return False
        return True

    def vocabulary_of(self, rows: Codes, is_shrunk: bool) -> Vocabulary:
        """Only a penalty makes the risks depend on which level is the reference."""
        shared = self.vocabulary.variables
        changed: dict[int, Variable] = {}
        for number in self._factors:
            variable, (codes, levels) = shared[number], self._values[number]
            counts = np.bincount(levels.take(codes.take(rows)), minlength=len(variable.levels))
            if is_shrunk or not counts[variable.reference]:
                reference = variable.reference_among(counts.tolist())
                if reference != variable.reference:
                    changed[number] = dataclasses.replace(variable, reference=reference)
        for number in self._own:
            summary = _summary(self._readers[number], _take(self._read[number], rows))
            changed[number] = describe_number(summary)
        if not changed:
            return self.vocabulary
        return Vocabulary([changed.get(*pair) for pair in enumerate(shared)], self._groups)

    def values(self, vocabulary: Vocabulary, rows: Codes | None = None) -> dict[int, Any]:
        """Return each variable's values on some rows, or on all."""
        is_own = vocabulary is not self.vocabulary
        return {
            number: variable.values(_take(self._read[number], rows))
            if is_own and number in self._own
            else _take(self._values[number], rows)
            for number, variable in enumerate(vocabulary.variables)
        }

    def log_odds(self, estimate: Solution) -> Floats:
        """Return each record's, or NaN where it has a level that the estimate's records lacked."""
        blocks = self._blocks
        if (vocabulary := estimate.vocabulary) is not self.vocabulary:
            blocks = vocabulary.encoding.encode(self.values(vocabulary), self.size)
        return np.concatenate([estimate.log_odds(block) for block in blocks])

    @functools.cached_property
    def _values(self) -> dict[int, Any]:
        pairs = zip(self.vocabulary.variables, self._read, strict=True)
        return dict(enumerate(variable.values(read) for variable, read in pairs))

    @functools.cached_property
    def _blocks(self) -> list[Block]:
        return self.vocabulary.encoding.encode(self._values, self.size)


def _summary(reader: Reader, read: Any) -> ColumnSummary:
    summary = ColumnSummary(reader)
    summary.add(read, LevelTally(NO_OUTCOMES))
    if reader.predictor.knot_count:
        summary.place_knots(read)
    return summary


def _take(values: Any, rows: Codes | None) -> Any:
    if rows is None:
        return values
    if isinstance(values, Categories):
        return Categories(values.codes.take(rows), values.levels)
    if isinstance(values, Cells):
        numbers = None if values.numbers is None else values.numbers[rows]
        return Cells(values.spellings, values.codes.take(rows), numbers)
    return values.take(rows) if isinstance(values, np.ndarray) else [v.take(rows) for v in values]
