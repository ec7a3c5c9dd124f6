"""Risks with their outcomes, as calibration sums them and takes variances over them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.evaluation.units import SamplingUnits
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.system.classes import dataclass

# Points are read this many at a time, which fit the cache.
BLOCK = 1 << 14


def logistic(log_odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-log_odds)))


def logit(shares: Floats) -> Floats:
    return np.asarray(np.log(shares / (1 - shares)))


@dataclass(frozen=True)
class Points:
    """Records, or weighted points that stand in for them."""

    risks: Floats
    log_odds: Floats
    weights: Floats
    outcomes: Floats
    groups: NDArray[Any]  # rising, for `bounds` and `totals`
    count: int  # of groups

    @functools.cached_property
    def bounds(self) -> Integers:
        return np.searchsorted(self.groups, np.arange(self.count + 1, dtype=self.groups.dtype))

    def spread(self, values: Floats) -> Floats:
        """Give each point its group's value. A lone value is left to broadcast."""
        return values.take(self.groups) if self.count > 1 else values

    def take(self, kept: slice | NDArray[Any]) -> "Points":
        columns = self.risks, self.log_odds, self.weights, self.outcomes, self.groups
        risks, log_odds, weights, outcomes, groups = (column[kept] for column in columns)
        return Points(risks, log_odds, weights, outcomes, groups, self.count)

    def uncertain(self) -> "Points":
        """Leave out the risks of 0 and 1."""
        is_finite = np.isfinite(self.log_odds)
        return self if is_finite.all() else self.take(is_finite)

    def totals(self, terms: "Terms") -> Floats:
        """Return the weighted sum of each term, by term and group."""
        totals = np.zeros((len(terms(self.take(slice(0)))), self.count))
        for start in range(0, len(self.groups), BLOCK):
            at = self.take(slice(start, start + BLOCK))
            groups = np.flatnonzero(np.diff(at.bounds))
            for total, term in zip(totals, terms(at), strict=True):
                total[groups] += np.add.reduceat(term * at.weights, at.bounds[groups])
        return totals


Terms = Callable[[Points], Sequence[Floats]]


@dataclass(frozen=True)
class UnitRisks:
    """Rows whose errors are by unit. They are read in blocks, to keep memory low."""

    risks: Any  # of the rows
    units: SamplingUnits
    unit: float  # what a weight of 1 stands for
    at_once: float  # the cases that one unit typically brings, or NaN if that is not known

    def points(self, rows: slice | NDArray[np.bool_]) -> Points:
        risks, units = self.risks[rows] + 0.0, self.units
        weights = units.weights[rows].astype(float) if len(units.weights) else np.ones(len(risks))
        outcomes, groups = units.is_case[rows].astype(float), units.groups[rows]
        return Points(risks, logit(risks), weights * self.unit, outcomes, groups, units.runs.count)

    def sums(self, terms: Terms) -> Floats:
        """Return the weighted sum of each term, by term and unit."""
        sums = np.zeros((len(terms(self.points(slice(1)))), self.units.count))
        for start in range(0, len(self.risks), BLOCK):
            points = self.points(rows := slice(start, start + BLOCK))
            for total, term in zip(sums, terms(points), strict=True):
                np.add.at(total, self.units.numbers[rows], points.weights * term)
        return sums

    def covariance(self, first: Floats, second: Floats) -> Floats:
        """Take two `sums`."""
        return np.asarray(self.units.runs.sum(first * second) * self.units.factor)

    def cases(self) -> Points:
        cases = self.points(self.units.is_case)
        return cases.take(np.argsort(cases.groups, kind="stable"))

    def typical_control(self) -> Floats:
        return self.units.typical_control(self.risks)

    def unseen_variances(self, influences: Terms) -> Floats:
        """Return what one more control would add to each, if it had the risk of a typical case.

        Such controls weigh most in a sample's errors, and it often holds none.
        """
        cases = self.cases()
        controls = replace(cases, outcomes=0 * cases.outcomes)
        sums = controls.totals(lambda at: [at.weights**0, *(i**2 for i in influences(at))])
        control = self.typical_control() * self.unit
        return np.where(self.units.members.all(axis=0), control**2 * sums[1:] / sums[0], 0)
