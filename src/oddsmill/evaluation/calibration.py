"""Calibration, from one pass over the records.

`kernels.moments` keeps eight moments of the risks in each narrow bin. Eight weighted points in the
bin have those same moments, so they stand in for its records in any smooth sum, to about 1e-12.
That gives the likelihood at every intercept and slope with no further pass.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from oddsmill.kernels import moments
from oddsmill.kernels.arrays import Codes, ConstFloats, Floats, Integers
from oddsmill.model.estimates import Estimate, wald
from oddsmill.scoring.matching import SUMS, summarise
from oddsmill.studies.study import Observations

NODES = np.cos(np.pi * (np.arange(moments.MOMENTS) + 0.5) / moments.MOMENTS)
TO_WEIGHTS = np.linalg.inv(np.vander(NODES, increasing=True)) / moments.UNIT
BANDS = 10
# A steeper slope would change too much within a bin for eight points to follow.
STEEPEST = 30


class RiskSummary:
    """The moments of one score by group, class and bin, for as long as it stays within [0, 1]."""

    def __init__(self) -> None:
        self.is_risk = True
        self._frames: list[pl.DataFrame] = []

    def add(self, risks: ConstFloats, seen: Observations) -> None:
        self.is_risk = self.is_risk and bool(risks.min() >= 0 and risks.max() <= 1)
        if not self.is_risk:
            return
        cells = seen.is_case.astype(np.int32)
        if seen.groups:
            cells += 2 * seen.groups.codes
        frame = summarise(risks + 0.0, cells, seen.weights if len(seen.weights) else None)
        cells, bins = np.divmod(frame["key"].to_numpy(), 1 << moments.BIN_BITS)
        groups = pl.Series(list(seen.groups.names) if seen.groups else [""]).gather(cells >> 1)
        self._frames.append(frame.drop("key").with_columns(group=groups, case=cells & 1, bin=bins))

    def merge(self, later: "RiskSummary") -> None:
        self.is_risk &= later.is_risk
        self._frames += later._frames
        if sum(frame.height for frame in self._frames) > 2 * self._first_height + (1 << 16):
            self._frames = [self._summed("group", "case", "bin").select(self._frames[0].columns)]

    def overall(self) -> "Bins":
        return Bins.of(self._summed("bin", "case").sort("bin", "case"))

    def by_group(self) -> Iterator[tuple[str, "Bins"]]:
        """Yield the groups in the order of their keys."""
        frame = self._summed("group", "bin", "case").sort("group", "bin", "case")
        for (key,), own in frame.group_by("group", maintain_order=True):
            yield key, Bins.of(own)

    @property
    def _first_height(self) -> int:
        return self._frames[0].height if self._frames else 0

    def _summed(self, *keys: str) -> pl.DataFrame:
        return pl.concat(self._frames).group_by(keys).agg(pl.col(SUMS).sum())


@dataclass(frozen=True)
class Points:
    """Records, or weighted points that stand in for them."""

    against: Floats  # the odds against: (1 - risk) / risk
    outcomes: Floats
    weights: Floats
    patients: Codes | None = None

    @property
    def risks(self) -> Floats:
        return 1 / (1 + self.against)

    def uncertain(self) -> "Points":
        """Leave out the risks of 0 and 1, which have no log-odds."""
        kept = (self.against > 0) & (self.against < np.inf)
        patients = None if self.patients is None else self.patients[kept]
        return Points(self.against[kept], self.outcomes[kept], self.weights[kept], patients)

    def total(self, values: Any) -> float:
        return float(np.sum(self.weights * values))

    def variance(self, influence: Floats) -> float:
        """Return the variance of a sum over independent records, or independent patients."""
        if self.patients is None:
            return self.total(influence**2)
        numbers = pl.Series(self.patients).rank("dense").to_numpy() - 1
        sums = np.bincount(numbers, self.weights * influence)
        return float(np.sum(sums**2)) * (len(sums) / (len(sums) - 1) if sums[1:].size else math.nan)


@dataclass(frozen=True)
class Bins:
    """A row for each bin and class that holds records, from the highest risk to the lowest."""

    bins: Integers
    outcomes: Integers
    counts: Integers
    points: Points

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Bins":
        bins, outcomes = frame["bin"].to_numpy(), frame["case"].to_numpy()
        counts = (frame[SUMS[0]] // int(moments.UNIT)).cast(pl.Int64).to_numpy()
        sums = frame.select(SUMS).cast(pl.Float64).to_numpy()
        with np.errstate(over="ignore"):
            centres = np.where(bins > 0, (_edges(bins) + _edges(bins + 1)) / 2, 0)
            against = np.outer(centres, 1 + NODES * moments.HALF_WIDTH).ravel()
        weights = np.einsum("bm,mn->bn", sums, TO_WEIGHTS).ravel()
        points = Points(against, outcomes.repeat(len(NODES)).astype(float), weights)
        return cls(bins, outcomes, counts, points)

    @property
    def is_certain(self) -> Any:
        return (self.bins == 0) | (self.bins == moments.INFINITE_BIN)

    def measures(self, confidence: float, records: Points | None) -> dict[str, Any]:
        """Return a row of the table `calibration`. With `records`, errors are by patient."""
        size, observed = int(self.counts.sum()), int(self.counts @ self.outcomes)
        points, spread = self.points, records or self.points
        expected = points.total(points.risks)
        brier = points.total((points.outcomes - points.risks) ** 2) / size
        errors = ((spread.outcomes - spread.risks) ** 2 - brier) / size
        estimates = {"brier": wald(brier, spread.variance(errors), confidence, 0, 1)}
        ratio = Estimate(observed / expected if expected > 0 else math.nan, *[math.nan] * 3)
        if ratio.value > 0:
            variance = spread.variance(spread.outcomes / observed - spread.risks / expected)
            log = wald(0, variance, confidence, most=700)
            ratio = Estimate(*(ratio.value * x for x in (1, log.se, *map(math.exp, log[2:]))))
        elif ratio.value == 0:
            ratio = Estimate(0.0, math.nan, 0.0, -math.log((1 - confidence) / 2) / expected)
        estimates["observed_over_expected"] = ratio
        cases, controls = (self.bins[~self.is_certain & (self.outcomes == y)] for y in (1, 0))
        both = bool(len(cases) and len(controls))
        overlap = both and cases.min() < controls.max() and controls.min() < cases.max()
        for name, fits in (("intercept", both), ("slope", overlap)):
            value, variance = _fit(points, records, name == "slope") if fits else [math.nan] * 2
            estimates[name] = wald(value, variance, confidence)
        row = {"records": size, "observed": observed, "expected": expected}
        for name in ("observed_over_expected", "intercept", "slope", "brier"):
            row |= zip((name + end for end in ("", "_se", "_low", "_high")), estimates[name])  # noqa: B905
        return row

    def bands(self) -> pl.DataFrame:
        """Join whole bins into about BANDS bands of equal size, from low risk to high."""
        expected = (self.points.weights * self.points.risks).reshape(-1, len(NODES)).sum(axis=1)
        frame = pl.DataFrame({"bin": self.bins, "records": self.counts, "expected": expected})
        frame = frame.with_columns(observed=self.counts * self.outcomes)
        frame = frame.group_by("bin").sum().sort("bin", descending=True)
        bins, records = frame["bin"].to_numpy(), frame["records"].to_numpy()
        band = (2 * np.cumsum(records) - records) * BANDS // (2 * records.sum())
        firsts = np.flatnonzero(np.diff(band, prepend=-1))
        records, observed, expected = (
            np.add.reduceat(frame[name].to_numpy(), firsts)
            for name in ("records", "observed", "expected")
        )
        return pl.DataFrame(
            {
                "low": 1 / (1 + _edges(bins[firsts] + 1)),
                "high": 1 / (1 + _edges(np.minimum.reduceat(bins, firsts))),
                "records": records,
                "observed": observed,
                "expected": expected,
                "observed_rate": observed / records,
                "mean_risk": np.clip(expected / records, 0, 1),
            }
        )


def _edges(bins: Integers) -> Floats:
    """Return the lowest odds against in each bin."""
    return (np.minimum(bins, moments.INFINITE_BIN) << moments.BIN_SHIFT).view(np.float64)


def _fit(points: Points, records: Points | None, free_slope: bool) -> tuple[float, float]:
    """Regress the outcome on the log-odds. Return the slope, or at slope 1 the intercept."""
    points = points.uncertain()
    log_odds = -np.log(points.against)
    centre = points.total(log_odds) / points.total(1)

    def terms(own: Points) -> tuple[Floats, Floats]:
        x = -np.log(own.against)
        return (np.stack([x**0, x - centre]), 0 * x) if free_slope else (x[None] ** 0, x)

    design, offset = terms(points)

    def log_likelihood(at: Floats) -> float:
        return -points.total(np.logaddexp(0, (1 - 2 * points.outcomes) * (at @ design + offset)))

    rate = points.total(points.outcomes) / points.total(1)
    start = math.log(rate / (1 - rate))
    estimate = np.array([start, 0.0] if free_slope else [start - centre])
    for _ in range(200):
        fitted = _logistic(estimate @ design + offset)
        weights = points.weights * fitted * (1 - fitted)
        inverse = np.linalg.pinv(np.einsum("ip,jp,p->ij", design, design, weights))
        step = inverse @ np.einsum("ip,p->i", design, points.weights * (points.outcomes - fitted))
        if np.abs(step).max() < 1e-10:
            break
        step /= max(np.abs(step).max() / 10, 1)
        reached = log_likelihood(estimate)
        while log_likelihood(estimate + step) < reached - 1e-12 * abs(reached):
            step /= 2
        estimate += step
    else:
        return math.nan, math.nan
    if not inverse[-1, -1] > 0 or (free_slope and abs(estimate[-1]) > STEEPEST):
        return math.nan, math.nan
    if records is None:
        return float(estimate[-1]), float(inverse[-1, -1])
    records = records.uncertain()
    design, offset = terms(records)
    residuals = records.outcomes - _logistic(estimate @ design + offset)
    return float(estimate[-1]), records.variance(inverse[-1] @ design * residuals)


def _logistic(log_odds: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))
