"""Risks in narrow bins, from one pass over the records.

`kernels.moments` keeps eight moments of the risks in each bin. Eight weighted points in the bin
have those same moments, so they stand in for its records in any smooth sum, to about 1e-12. That
gives the likelihood at every intercept and slope with no further pass.
"""

import functools
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.evaluation.points import Points
from oddsmill.evaluation.runs import Runs
from oddsmill.kernels import calibration, moments
from oddsmill.kernels.arrays import Codes, ConstFloats, Floats, Integers, allocate, filled, pooled
from oddsmill.kernels.calibration import GROUP_SHIFT, LAST_BIN
from oddsmill.kernels.sorting import sort
from oddsmill.risks.mean_matching import SUMS, summarise
from oddsmill.system.classes import dataclass

NODES = np.cos(np.pi * (np.arange(moments.MOMENTS) + 0.5) / moments.MOMENTS)
TO_WEIGHTS = np.linalg.inv(np.vander(NODES, increasing=True))
BANDS = 10
# A summary is no smaller than its rows until each group has about so many, so they wait till then.
# Twice the most that wait is under the 2**23 rows that `summarise` takes.
ROWS_PER_GROUP, MOST_WAITING = 1 << 12, 4_000_000


class RiskSummary:
    """The moments of one score by group, class and bin, for as long as it stays within [0, 1]."""

    def __init__(self, groups: int = 1) -> None:
        self.is_risk, self._patience = True, min(ROWS_PER_GROUP * groups, MOST_WAITING)
        self._waiting: list[tuple[Any, Any, Any]] = []
        self._frames: list[pl.DataFrame] = []

    def add(
        self, risks: ConstFloats, is_case: NDArray[np.bool_], weights: Integers, groups: Codes | int
    ) -> None:
        self.is_risk = self.is_risk and bool(risks.min() >= 0 and risks.max() <= 1)
        if self.is_risk:
            if len(risks) > MOST_WAITING:
                self._shrink(0)
            cells = pooled(np.add, is_case, np.int32(2) * groups)
            self._waiting.append((pooled(np.add, risks, 0.0), cells, weights))
            self._shrink(self._patience)

    def merge(self, later: "RiskSummary") -> None:
        self.is_risk &= later.is_risk
        self._waiting += later._waiting
        self._frames += later._frames
        self._shrink(self._patience)

    def bins(self, unit: Any = 1) -> "Bins":
        """A weight of 1 stands for `unit`."""
        if not self._frames:
            return _bins_of_rows(*self._rows(), unit)
        self._shrink(0)
        keys = _in_order(self._frames[0]["key"].to_numpy())
        order = np.argsort(keys)
        sums = self._frames[0].select(pl.col(SUMS).cast(pl.Float64)).to_numpy().take(order, axis=0)
        sums *= unit / moments.UNIT
        keys, weights = keys[order], np.einsum("bm,mn->bn", sums, TO_WEIGHTS).ravel()
        bins = _bins(keys)
        centres = (_edges(bins) / 2 + _edges(bins + 1) / 2) * (bins > 0)
        against = np.outer(centres, 1 + NODES * moments.HALF_WIDTH).ravel()
        nodes = _points(keys.repeat(len(NODES)), against, weights)
        means = _points(
            keys, centres * (1 + sums[:, 1] / sums[:, 0] * moments.HALF_WIDTH), sums[:, 0].copy()
        )
        expected = (nodes.risks * weights).reshape(len(keys), -1).sum(axis=1)
        return Bins.of(keys, sums[:, 0].astype(type(unit)), expected, means, nodes)

    def _rows(self) -> tuple[Any, Any, Any]:
        columns = zip(*self._waiting, strict=True)
        risks, cells, weights = (np.concatenate(c) if c[1:] else c[0] for c in columns)
        return risks, cells, weights

    def _shrink(self, patience: int) -> None:
        if sum(len(risks) for risks, *_ in self._waiting) > patience:
            risks, cells, weights = self._rows()
            self._frames.append(summarise(risks, cells, weights if len(weights) else None))
            self._waiting = []
        later = [frame.height for frame in self._frames[1:]]
        if later and (not patience or sum(later) > self._frames[0].height + (1 << 16)):
            self._frames = [pl.concat(self._frames).group_by("key").sum().select(*SUMS, "key")]


@dataclass(frozen=True)
class Bins:
    """A column for each group, bin and class that holds records, from low risk to high."""

    runs: Runs
    bins: Integers
    outcomes: Integers
    counts: NDArray[Any]  # whole, unless they are sampling weights
    expected: Floats
    means: Points  # one to a column, which stands in for its records to about 1e-4
    points: Points

    @classmethod
    def of(
        cls, keys: Integers, counts: NDArray[Any], expected: Floats, means: Points, points: Points
    ) -> "Bins":
        return cls(Runs(means.bounds), _bins(keys), keys & 1, counts, expected, means, points)

    @functools.cached_property
    def is_uncertain(self) -> NDArray[np.bool_]:
        """Risks of 0 and 1 have no log-odds."""
        return (self.bins > 0) & (self.bins < moments.INFINITE_BIN)

    @functools.cached_property
    def contradicted(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The cases at a risk of 0, and the controls at a risk of 1."""
        return self.total(1, self.bins == moments.INFINITE_BIN), self.total(0, self.bins == 0)

    def total(self, outcome: int, among: NDArray[np.bool_] | bool = True) -> NDArray[Any]:
        return self.runs.sum(self.counts * ((self.outcomes == outcome) & among))

    def bands(self) -> tuple[Integers, pl.DataFrame]:
        """Join whole bins into about BANDS bands of equal size. Return their groups too."""
        groups = self.means.groups
        firsts = np.flatnonzero(np.diff(self.bins, prepend=-1) | np.diff(groups, prepend=-1))
        runs, records = Runs.of(groups[firsts]), np.add.reduceat(self.counts, firsts)
        band = (2 * runs.cumsum(records) - records) * BANDS // runs.spread(2 * runs.sum(records))
        firsts = firsts[np.diff(band + (BANDS + 1) * groups[firsts], prepend=-1) > 0]
        records, observed, expected = (
            np.add.reduceat(values, firsts)
            for values in (self.counts, self.counts * self.outcomes, self.expected)
        )
        return groups[firsts], pl.DataFrame(
            {
                "low": 1 / (1 + _edges(self.bins[firsts] + 1)),
                "high": 1 / (1 + _edges(np.minimum.reduceat(self.bins, firsts))),
                "records": records,
                "observed": observed,
                "expected": expected,
                "observed_rate": observed / records,
                "mean_risk": np.clip(expected / records, 0, 1),
            }
        )


def _in_order(keys: Integers) -> Integers:
    """Turn the keys of `kernels.moments` into ones that sort by group, risk and class."""
    cells = keys >> moments.BIN_BITS
    return (cells >> 1 << GROUP_SHIFT) | ((~keys & LAST_BIN) << 1) | (cells & 1)


def _bins(keys: Integers) -> Integers:
    return ~(keys >> 1) & LAST_BIN


def _points(keys: Integers, against: Floats, weights: Floats) -> Points:
    groups = keys >> GROUP_SHIFT
    return Points(
        1 / (1 + against), -np.log(against), weights, 1.0 * (keys & 1), groups, groups[-1] + 1
    )


def _bins_of_rows(risks: Floats, cells: Codes, weights: Integers, unit: Any) -> Bins:
    """Records that are fewer than their points would be stand for themselves."""
    keys, points = allocate(len(risks), np.int64), allocate(4 * len(risks), np.float64)
    calibration.key_rows(risks, cells, keys)
    groups, columns = sort(keys) >> (GROUP_SHIFT + calibration.ROW_BITS), filled(3 * len(risks), 0)
    size = calibration.order_rows(
        risks, np.asarray(weights * unit, np.float64), keys, points, columns
    )
    totals, expected, against = columns[: 3 * size].reshape(-1, 3).T.copy()
    risks, log_odds, counts, outcomes = points.reshape(4, -1)
    np.negative(np.log(log_odds, out=log_odds), out=log_odds)
    rows = Points(risks, log_odds, counts, outcomes, groups, groups[-1] + 1)
    means = _points(keys[:size], against / totals, totals)
    return Bins.of(keys[:size], totals.astype(type(unit)), expected, means, rows)


def _edges(bins: Integers) -> Floats:
    """Return the lowest odds against in each bin."""
    return (np.minimum(bins, moments.INFINITE_BIN) << moments.BIN_SHIFT).view(np.float64)
