"""Harrell's bootstrap: how much better a model does on its own records than it would on new ones.

Each replicate builds a model on a resample, and is measured both there and on the original records.
The mean gap is the optimism.
"""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from oddsmill.engine.progress import progress
from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Bytes, Floats
from oddsmill.kernels.likelihood import weigh_records
from oddsmill.kernels.probabilities import to_risks
from oddsmill.kernels.vectors import WIDTH
from oddsmill.regression.newton import solve
from oddsmill.regression.probes import Algorithm, Records, together
from oddsmill.regression.sample import Subset
from oddsmill.regression.training import Solution

MEASURES = ("auc", "calibration_slope", "brier")
SLOPE = MEASURES.index("calibration_slope")
# Replicates share passes, up to so many, and to so many records among them.
MOST_AT_ONCE, RECORDS_AT_ONCE = 16, 1 << 22
# Log-odds are not known more exactly than this, so nearer ones are tied.
TIED = 1e-9
# What is said of the replicates in which each of these happened.
EVENTS = {
    "failed": "could not be fitted, as with too few cases or controls, and were left out",
    "separated": "met separation, and were fitted with Firth's penalty",
    "unseen": "lacked a level or a combination, and were tested without the records that have it",
    "flat": "have no calibration slope, since their risks are constant or separate the classes",
}


class Bootstrap:
    """`build` repeats on a resample all that gave the `estimate`."""

    def __init__(
        self, records: Records, estimate: Solution, build: Callable[[Subset], Algorithm[Solution]]
    ) -> None:
        self._records, self._build, self._blocks = records, build, records.blocks
        self._outcomes = np.concatenate([rows.outcomes for rows in self._blocks])
        self._counts = self._counted(records.sample.whole)
        self._apparent = self._ranking(estimate).measures(self._counts)
        self._gaps: list[Floats] = []
        self._events = collections.Counter[str]()

    def run(self, name: str, replicates: int) -> list[str]:
        """Return what the user must know of the replicates."""
        records, run = self._records, self._records.survey.run
        size = min(max(RECORDS_AT_ONCE // records.survey.counts.rows, 1), MOST_AT_ONCE)
        with progress("Resampling", replicates, run.settings.quiet, "times") as advance:
            for first in range(0, replicates, size):
                numbers = range(1 + first, 1 + min(first + size, replicates))
                subsets = list(map(records.sample.replicate, numbers))
                estimates = records.run(None, together(map(self._attempt, subsets)))
                for gaps, events in run.executor.map(self._compare, subsets, estimates):
                    self._gaps.append(gaps)
                    self._events.update(event for event in events if events[event])
                advance(len(numbers))
        if 2 * self._events["failed"] > replicates:
            raise InputError(
                f"Most replicates of {name!r} {EVENTS['failed']}. These records are too few for "
                "`optimism=`."
            )
        return [
            f"Of {replicates:,} replicates of {name!r}, {count:,} {EVENTS[event]}."
            for event, count in self._events.items()
        ]

    def rows(self) -> Iterator[dict[str, Any]]:
        found = zip(MEASURES, self._apparent, np.transpose(self._gaps), strict=True)
        for measure, apparent, every in found:
            gaps = every[~np.isnan(every)]
            row = {"measure": measure, "replicates": len(gaps)}
            if not math.isnan(apparent):
                row["apparent"] = apparent
            if len(gaps):
                row |= {"optimism": gaps.mean(), "corrected": apparent - gaps.mean()}
            if len(gaps) > 1:
                row["monte_carlo_se"] = gaps.std(ddof=1) / math.sqrt(len(gaps))
            yield row

    def _attempt(self, subset: Subset) -> Algorithm[Solution | None]:
        try:
            return (yield from self._build(subset)) if 0 < subset.rate < 1 else None
        except InputError:
            return None

    def _compare(self, subset: Subset, estimate: Solution | None) -> tuple[Floats, dict[str, bool]]:
        if estimate is None or estimate.fit.runaway is not None:
            return np.full(len(MEASURES), np.nan), {"failed": True}
        ranking = self._ranking(estimate)
        # As in rms, the corrected slope is the mean of the replicates' on the original records.
        own = ranking.measures(self._counted(subset), self._apparent[SLOPE])
        gaps = own - ranking.measures(self._counts)
        return gaps, {
            "separated": estimate.separated is not None,
            "unseen": len(ranking.order) < len(self._counts),
            "flat": math.isnan(gaps[SLOPE]) and not math.isnan(own[SLOPE]),
        }

    def _counted(self, subset: Subset) -> Floats:
        return np.concatenate([rows.counted(subset) for rows in self._blocks])

    def _ranking(self, estimate: Solution) -> "Ranking":
        log_odds = np.concatenate([estimate.log_odds(rows.block) for rows in self._blocks])
        return Ranking(log_odds, self._outcomes)


class Ranking:
    """The rows that have log-odds, from the lowest."""

    def __init__(self, log_odds: Floats, outcomes: Bytes) -> None:
        self.order = np.argsort(log_odds)[: np.count_nonzero(~np.isnan(log_odds))]
        self._log_odds, self._outcomes = log_odds[self.order], outcomes[self.order]
        self._ties = np.flatnonzero(np.diff(self._log_odds, prepend=-np.inf) > TIED)
        risks = self._log_odds.copy()
        to_risks(risks)
        self._squares = np.square(risks - self._outcomes)

    def measures(self, counts: Floats, slope: float | None = None) -> Floats:
        """Return the MEASURES where each row counts so often. The `slope` may be given."""
        counts = counts[self.order]
        cases = np.add.reduceat(counts * self._outcomes, self._ties)
        controls = np.add.reduceat(counts * (1 - self._outcomes), self._ties)
        area = cases @ (np.cumsum(controls) - controls / 2) / (cases.sum() * controls.sum())
        if slope is None:
            of_cases, of_controls = np.flatnonzero(cases), np.flatnonzero(controls)
            overlap = of_cases[0] < of_controls[-1] and of_controls[0] < of_cases[-1]
            slope = self._slope(counts, cases.sum() / controls.sum()) if overlap else math.nan
        return np.array([area, slope, counts @ self._squares / counts.sum()])

    def _slope(self, counts: Floats, odds: float) -> float:
        """Regress the outcome on the log-odds by Newton's method, halving a step that is worse."""
        x = self._log_odds - counts @ self._log_odds / counts.sum()
        residuals, weights = np.empty((2, len(x)))
        at, step, least = np.array([math.log(odds), 0]), np.zeros(2), math.inf
        for _ in range(200):
            intercept, slope = at + step
            fitted = intercept + slope * x
            deviances = np.zeros(WIDTH)
            weigh_records(fitted, self._outcomes, counts, residuals, weights, deviances)
            if not (deviance := deviances.sum()) <= least * (1 + 1e-12):
                step /= 2
                continue
            at, least, moments = at + step, deviance, weights * x
            gradient, cross = np.array([residuals.sum(), residuals @ x]), moments.sum()
            step = solve(np.array([[weights.sum(), cross], [cross, moments @ x]]), gradient)
            if step @ gradient < 1e-9:
                return float(at[1] + step[1])
        return math.nan
