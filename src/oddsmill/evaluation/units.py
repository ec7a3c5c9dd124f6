"""Sandwich variances over the independent units that rows belong to, for each group.

A unit is a patient or, in a weighted sample with no patients, a row. A patient with rows in
several groups is a unit in each.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.evaluation.runs import Runs
from oddsmill.kernels.arrays import Codes, Floats, Integers, filled
from oddsmill.kernels.influences import multiply_sums
from oddsmill.kernels.resampling import sum_by_unit
from oddsmill.sources.values import number_words
from oddsmill.system.classes import dataclass

# Gives rows new cells, from their groups and their old cells.
Recode = Callable[[NDArray[Any], NDArray[Any]], Codes]


def small_sample_factor(units: Integers) -> Floats:
    """Return what makes a sum of squared residuals unbiased. A lone unit shows no variation."""
    return np.asarray(units / np.where(units > 1, units - 1, np.nan))


@dataclass(frozen=True)
class SamplingUnits:
    numbers: Codes  # each row's unit, from 0 with no gaps
    is_case: NDArray[np.bool_]
    weights: Integers  # may be empty
    groups: Any  # of the rows
    runs: Runs  # of the units
    patients: Codes | None = None  # of the units, if any patient is in several groups

    @classmethod
    def of(cls, numbers: Codes, is_case: NDArray[np.bool_], weights: Integers) -> "SamplingUnits":
        groups = np.broadcast_to(np.int32(0), len(numbers))
        return cls(numbers, is_case, weights, groups, Runs(np.array([0, numbers.max() + 1])))

    def recoded(self, cells: Any, recode: Recode) -> Any:
        return recode(self.groups, cells)

    def split(self, parts: Sequence[NDArray[Any]]) -> "SamplingUnits":
        """Take the groups of each partition's rows."""
        numbers, groups = np.empty_like(self.numbers), np.concatenate(parts, dtype=np.int32)
        keys = groups.astype(np.int64) * self.count + self.numbers
        firsts = number_words(keys, numbers, len(numbers), base=-1)
        assert firsts is not None
        order = np.argsort(groups[firsts].astype(np.uint16), kind="stable")
        firsts, places = firsts[order], np.empty(len(order), np.int32)
        places[order] = np.arange(len(order))
        patients = self.numbers[firsts] if len(firsts) > self.count else None
        runs = Runs.of(groups[firsts])
        return SamplingUnits(places[numbers], self.is_case, self.weights, groups, runs, patients)

    @property
    def count(self) -> int:
        return int(self.runs.bounds[-1])

    @property
    def size(self) -> int:
        """How many units there are in truth."""
        return self.count

    @functools.cached_property
    def rows(self) -> Integers:
        """How many of the rows are controls, and how many cases."""
        count = self.runs.count
        cases = np.bincount(self.groups[self.is_case], minlength=count)
        return np.array(
            [(np.bincount(self.groups) if count > 1 else len(self.groups)) - cases, cases]
        )

    @property
    def factor(self) -> Floats:
        return small_sample_factor(np.diff(self.runs.bounds))

    @property
    def sizes(self) -> Floats:
        """Kish's effective numbers of controls and of cases, with each unit as one member."""
        return self._classes[0]

    @property
    def members(self) -> Integers:
        """How many units have a control, and how many a case."""
        return self._classes[1]

    def unseen_control(self, cells: Any, case_counts: Integers) -> Floats:
        """Do as `typical_control`, from a curve's cells."""
        ranks, cases = cells.copy(), np.flatnonzero(self.is_case)
        ranks[cases] = 2 * (cells[cases] - 2 * len(case_counts) - 1) + 1
        return self.typical_control(ranks)

    def typical_control(self, scores: NDArray[Any]) -> Floats:
        """Return the weight of controls that a unit brings, among those that score as cases do."""
        is_case, weights, groups, size = self.is_case, self.weights, self.groups, self.runs.count
        cases = np.flatnonzero(is_case)
        cases = cases[np.lexsort((scores[cases], groups[cases]))]
        passed = np.append(0, np.cumsum(weights[cases] if len(weights) else is_case[cases]))
        ends = passed[np.searchsorted(groups[cases], np.arange(size + 1))]
        middles = np.searchsorted(passed, (ends[:-1] + ends[1:] + 1) // 2) - 1
        lowest = scores[cases[middles]]
        chosen = np.flatnonzero((scores >= (lowest[groups] if size > 1 else lowest)) & ~is_case)
        if (lacks := np.bincount(groups[chosen], minlength=size) == 0).any():
            chosen = np.append(chosen, np.flatnonzero(~is_case & lacks[groups]))
        totals = np.bincount(
            self.numbers[chosen], weights[chosen] if len(weights) else None, self.count
        )
        return np.asarray(self.runs.sum(totals**2) / self.runs.sum(totals))

    def sums(self, cells: Codes, influence: Floats) -> Floats:
        """Sum each cell's influence over the controls, and over the cases, of each unit."""
        sums, classes = filled(2 * self.count, 0).reshape(2, -1), self.is_case.view(np.uint8)
        sum_by_unit(cells, influence, self.numbers, classes, self.weights, sums.ravel())
        return sums

    def each_sums(self, cells: Any, influences: Iterable[Floats], count: int) -> Iterator[Floats]:
        """Yield the `sums` of `count` influences, which may be made one at a time."""
        return (self.sums(cells, influence) for influence in influences)

    def covariances(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        """Take two `sums`, of influences that add up to 0 in each class (Obuchowski 1997).

        Return the parts within each class, and that across the two.
        """
        found = self._products(first, second)
        return found[:2] * small_sample_factor(self.members), found[2] * self.factor

    def covariance(self, first: Floats, second: Floats) -> Floats:
        within, across = self.covariances(first, second)
        return np.asarray(within.sum(axis=0) + across)

    def _products(self, first: Floats, second: Floats) -> Floats:
        found = np.empty((self.runs.count, 3))
        multiply_sums(first.ravel(), second.ravel(), self.runs.bounds, found.ravel())
        return found.T

    def variance(self, sums: Floats) -> Floats:
        return np.asarray(np.maximum(self.covariance(sums, sums), 0))

    @functools.cached_property
    def _classes(self) -> tuple[Floats, Integers]:
        totals, total = self.sums(np.zeros(len(self.numbers), np.int32), np.ones(1)), self.runs.sum
        sizes = np.array([total(side) for side in totals]) ** 2 / self._products(totals, totals)[:2]
        return sizes, np.array([total(side > 0) for side in totals])
