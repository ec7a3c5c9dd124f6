"""Records that are all at hand, for fits by the thousand.

A narrow design is held as a matrix, on which a kernel takes all of Newton's steps. Whatever that
leaves in doubt, the algorithms of `fit` decide, as they do for a store.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from oddsmill.kernels import newton
from oddsmill.kernels.arrays import Bytes, Codes, Floats, Integers, allocate, filled
from oddsmill.kernels.vectors import WIDTH
from oddsmill.regression.newton import Fit, Problem
from oddsmill.regression.probes import Algorithm, Found, Summable
from oddsmill.regression.rows import Rows, pack_by_unit
from oddsmill.regression.sample import Sampled, SampleDesign, Subset
from oddsmill.regression.summing import NOTHING, Probe, Sums, summers
from oddsmill.regression.variables import Vocabulary
from oddsmill.studies.survey import Counts

# With more features, lists of each row's levels take less room and time than a matrix.
MOST_FEATURES = 64
# A kernel's last step gains less than this. It leaves an error of 1e-6 standard errors or so.
CLOSE = 1e-8


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def pad(values: Any, dtype: Any = np.float64) -> Any:
    out = filled(padded(len(values)), 0, dtype)
    out[: len(values)] = values
    return out


def design_matrix(vocabulary: Vocabulary, values: Mapping[int, Any], rows: int) -> Floats | None:
    """Return every feature as it is fitted, laid out for `kernels.newton`, unless they are many."""
    if len(vocabulary.features) > MOST_FEATURES:
        return None

    def part(variable: int, place: int) -> Any:
        if scaling := vocabulary.scalings.get((variable, place)):
            return (values[variable][place] - scaling[0]) / scaling[1]
        return (values[variable].levels == place).take(values[variable].codes)

    side = padded(len(vocabulary.features))
    columns = filled(side * padded(rows), 0).reshape(side, -1)
    for column, feature in zip(columns, vocabulary.features, strict=False):
        column[:rows] = functools.reduce(np.multiply, (part(*p) for p in feature or ()), 1.0)
    matrix = allocate(columns.size, np.float64).reshape(-1, side)
    for first in range(0, len(matrix), 512):
        matrix[first : first + 512] = columns[:, first : first + 512].T
    return matrix


def climb(
    matrix: Floats,
    outcomes: Bytes,
    counts: Floats,
    start: Floats,
    penalty: Floats = NOTHING,
    enough: float = CLOSE,
) -> tuple[Floats, float]:
    """Return the coefficients, and the deviance: NaN where they are in doubt."""
    side, size = matrix.shape[1], len(start)
    at, room = np.zeros(side), np.empty(newton.ROOM + (2 + side) * side)
    at[:size] = start
    given = matrix.ravel(), outcomes, counts, size, penalty.ravel(), enough
    return at[:size], newton.climb(*given, at, room)


def sum_matrix(matrix: Floats, outcomes: Bytes, counts: Floats, at: Floats, full: bool) -> Sums:
    side = matrix.shape[1]
    gradient, squares = np.empty(side), np.empty((side, side * full))
    given = matrix.ravel(), outcomes, counts, at, np.empty(newton.ROOM)
    deviance = newton.sum_matrix(*given, gradient, squares.ravel())
    # The kernel fills the lower half, and leaves zeros or the same products above it.
    whole = {"I": np.where(_lower(side), squares, squares.T)} if full else {}
    return Sums(deviance, gradient, whole)


@functools.cache
def _lower(side: int) -> Any:
    return np.tri(side, dtype=np.bool_)


class InMemory(Summable):
    """`values` gives each variable's, and is called only if the `matrix` does not suffice."""

    pilot = None

    def __init__(
        self,
        vocabulary: Vocabulary,
        values: Any,
        matrix: Floats | None,
        is_case: Any,
        patients: Codes | None = None,
        counts: Floats | None = None,
        resamples: bool = False,
    ) -> None:
        """The `counts` of the rows have a mean of 1."""
        self.vocabulary, self.approached, self._values = vocabulary, {}, values
        self._matrix, self._size = matrix, len(is_case)
        self._outcomes = pad(is_case, np.uint8)
        self._counts = pad(np.ones(len(is_case)) if counts is None else counts)
        ids = None if patients is None else pl.Series(patients)
        totals = Counts(self._size, self._size, (self._counts * self._outcomes).sum())
        self.sample = SampleDesign(totals, [Sampled(ids, is_case)], None, 0, resamples)
        self._counted: dict[int, tuple[Subset, Floats]] = {}

    def run(self, algorithm: Algorithm[Found]) -> Found:
        answers: Any = None
        while True:
            try:
                probes = algorithm.send(answers)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            answers = self._sum(probes)

    def climb(self, problem: Problem, at: Floats, penalty: Floats | None, enough: float) -> Any:
        if self._matrix is None:
            return None
        given = self._columns(problem.features), self._outcomes, self._counts_of(problem.subset)
        at, deviance = climb(
            *given, at, NOTHING if penalty is None else penalty, max(enough, CLOSE)
        )
        return None if math.isnan(deviance) else Fit(problem.features, at, deviance, NOTHING)

    def _columns(self, features: Integers) -> Any:
        matrix: Any = self._matrix
        if features.tolist() == list(range(len(self.vocabulary.features))):
            return matrix
        out = filled(len(matrix) * padded(len(features)), 0)
        newton.take_columns(matrix.ravel(), matrix.shape[1], features, out)
        return out.reshape(len(matrix), -1)

    def _counts_of(self, subset: Subset | None) -> Floats:
        if subset is None or subset.times is None:
            return self._counts  # type: ignore[no-any-return]
        if id(subset) not in self._counted:
            self._counted[id(subset)] = subset, pad(subset.times[self.sample.units])
        return self._counted[id(subset)][1]

    def _sum(self, probes: list[Probe]) -> list[Sums]:
        found, others = {}, {}
        for number, probe in enumerate(probes):
            if self._matrix is None or probe.matrices not in ("", "I"):
                others[number] = probe
            else:
                found[number] = self._sum_matrix(self._matrix, probe).part(probe.features)
        for numbers, summer in summers(self.vocabulary.encoding, others):
            found |= zip(numbers, summer.finish(summer.total(self._blocks)), strict=True)
        return [found[number] for number in range(len(probes))]

    def _sum_matrix(self, matrix: Floats, probe: Probe) -> Sums:
        at, counts = np.zeros(matrix.shape[1]), self._counts_of(probe.subset)
        at[probe.features] = probe.coefficients
        if probe.inverse is None:
            return sum_matrix(matrix, self._outcomes, counts, at, bool(probe.matrices))
        inverse, halves = np.zeros((len(at), len(at))), allocate(len(counts), np.float64)
        inverse[np.ix_(probe.features, probe.features)] = probe.inverse / 2
        newton.find_leverages(matrix.ravel(), counts, at, inverse.ravel(), halves)
        own = sum_matrix(matrix, self._outcomes, counts + halves, at, True)
        other = sum_matrix(matrix, 1 - self._outcomes, halves, at, True)
        information = own.information + other.information
        return Sums(math.nan, own.gradient + other.gradient, {"I": information})

    @functools.cached_property
    def _blocks(self) -> list[Rows]:
        encoding, folds = self.vocabulary.encoding, np.zeros(self._size, np.uint8)
        blocks = [
            Rows(block, self._outcomes[block.rows], folds[block.rows], self._counts[block.rows])
            for block in encoding.encode(self._values(), self._size)
        ]
        if self.sample.units is None:
            return [rows.packed()[0] for rows in blocks]
        return list(pack_by_unit(iter(blocks), self.sample.units, encoding.block_rows, False))
