"""What a model's log-odds are worth on a population, beside its best risks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oddsmill.kernels import judging, newton
from oddsmill.kernels.arrays import Floats, allocate, filled
from oddsmill.kernels.probabilities import to_risks
from oddsmill.kernels.vectors import WIDTH
from oddsmill.regression.in_memory import climb, pad, padded

# So many models share a pass over the population.
AT_ONCE = 128
# So many records show where a model's log-odds lie. Any that differ by less than TIED are equal.
GLANCE, TIED = 256, 1e-9
# Bins serve unless they hide the order of more of the pairs, or more of the area.
MOST_HIDDEN, MOST_ADDED = 0.01, 2e-4
# Nor do they if the true log-odds rise by more over a spread, and so by much within a bin.
STEEP = 4
# Nor if a far record makes the spread so wide that the others might seem tied.
WIDEST = 1e3
# A risk that equals the threshold, as one case in five can, is flagged whatever the rounding.
REACHES = 1e-6


class Verdict(NamedTuple):
    """Each is one model's number, or an array for several."""

    auc: Any
    net_benefit: Any
    calibration_slope: Any
    observed_over_expected: Any
    mean_absolute_error: Any
    root_mean_square_error: Any


class Judge:
    """Each record is a case and a control by its chance of each, so no outcome has to be drawn."""

    def __init__(self, weights: Floats, risks: Floats, best: Floats, threshold: float) -> None:
        """`best` holds log-odds."""
        self._given, self._threshold = (weights, risks, best), threshold
        weights = weights / weights.sum()
        pairs = np.column_stack([weights * risks, weights * (1 - risks)])
        self._prevalence, self._step = float(pairs[:, 0].sum()), max(len(best) // GLANCE, 1)
        to_risks(best_risks := best.copy())
        gains, cut = weights * (risks - threshold), math.log(threshold / (1 - threshold))
        self._population = pairs.ravel(), weights, gains, best_risks, cut - REACHES
        self.best = self.of_log_odds(best)

    def without(self, unscored: Any) -> "tuple[Judge | None, float]":
        """Return a judge of the others, if they hold both classes, and the share of these."""
        weights, risks, best = self._given
        share = float(weights[unscored].sum() / weights.sum())
        weights = np.where(unscored, 0, weights)
        has_both = (weights * risks).any() and (weights * (1 - risks)).any()
        return Judge(weights, risks, best, self._threshold) if has_both else None, share

    def of_log_odds(self, log_odds: Floats) -> Verdict:
        given = [log_odds], log_odds[None, :: self._step], np.ptp(log_odds)
        found = self._count(judging.count_log_odds, *given, lambda _: log_odds)
        return Verdict(*(measure.item() for measure in found))

    def of_slopes(self, matrix: Floats, models: Sequence[Any]) -> Verdict:
        """Judge the coefficients of some models, for features that lie within about 1 of 0."""
        slopes = np.zeros((padded(len(models)), len(models[0])))
        slopes[: len(models)] = models
        lanes = slopes.reshape(-1, WIDTH, slopes.shape[1]).transpose(0, 2, 1).ravel()
        records = matrix[: len(self._given[0]), : slopes.shape[1]]
        glances = np.einsum("mf,fr->mr", slopes[: len(models)], records[:: self._step].T.copy())
        reaches = 2 * np.abs(slopes[: len(models), 1:]).sum(axis=1)
        given = [matrix.ravel(), matrix.shape[1], lanes]
        return self._count(
            judging.count_models,
            given,
            glances,
            reaches,
            lambda at: np.einsum("rf,f->r", records, slopes[at]),
            matrix.shape[1],
        )

    def _count(
        self,
        kernel: Any,
        given: list[Any],
        glances: Floats,
        reaches: Any,
        log_odds_of: Any,
        side: int = 0,
    ) -> Verdict:
        """For each model, `glances` holds a few log-odds, and `reaches` bounds their range."""
        centres = glances.mean(axis=1)
        least = np.maximum(reaches * 2.0 ** (1 - judging.DOUBLINGS), TIED * (1 << judging.STEPS))
        spreads = np.maximum(np.abs(glances - centres[:, None]).mean(axis=1), least)
        frames, count = np.column_stack([centres, spreads]), len(centres)
        room = (
            allocate(judging.ROOM + judging.STRETCH * side, np.float64),
            allocate(judging.STRETCH, np.int32),
        )
        bins = filled(count * judging.MODEL, 0)
        totals = np.zeros((count, judging.TOTALS), np.int64)
        kernel(*given, *self._population, frames.ravel(), *room, bins, totals.ravel())
        most, prevalence = 2 * judging.BINS + WIDTH, self._prevalence
        points = filled(most * WIDTH, 0), filled(most, 0, np.uint8), filled(most, 0)
        points[0][::WIDTH], read = 1, np.empty((count, 4))
        work = np.empty(newton.ROOM + (3 + WIDTH) * WIDTH)
        judging.read_models(bins, frames.ravel(), prevalence, *points, work, read.ravel())
        (areas, hidden, added, slopes), (means, errors, squares, gains) = (
            read.T,
            totals.T * judging.UNIT,
        )
        areas += added
        serve = (hidden < MOST_HIDDEN) & (abs(added) < MOST_ADDED) & (spreads < WIDEST)
        for model in np.flatnonzero(~serve | (abs(slopes) * spreads > STEEP)):
            log_odds = log_odds_of(model)
            areas[model], slopes[model] = self._sorted_area(log_odds), self._exact_slope(log_odds)
        benefits = gains / (1 - self._threshold)
        ratios = prevalence / np.where(means, means, math.nan)
        return Verdict(areas, benefits, slopes, ratios, errors, np.sqrt(squares))

    def _sorted_area(self, log_odds: Floats) -> float:
        order = log_odds.argsort()
        ties = np.flatnonzero(np.diff(log_odds.take(order), prepend=-np.inf) > TIED)
        pairs = self._population[0].reshape(-1, 2).take(order, axis=0)
        cases, controls = np.add.reduceat(pairs, ties).T
        ordered = (cases * (controls.cumsum() - controls / 2)).sum()
        return float(ordered / (cases.sum() * controls.sum()))

    def _exact_slope(self, log_odds: Floats) -> float:
        """Do as `read_models`, on the records. One far from the others makes their bins wide."""
        centre, prevalence = float(np.median(log_odds)), self._prevalence
        counts = pad(self._population[0] * (judging.CASES / min(prevalence, 1 - prevalence)))
        matrix = filled(len(counts) * WIDTH, 0).reshape(-1, WIDTH)
        matrix[:, 0], matrix[: 2 * len(log_odds), 1] = 1, (log_odds - centre).repeat(2)
        outcomes = np.resize(np.array([1, 0], np.uint8), len(counts))
        for start in ((centre, 1.0), (math.log(prevalence / (1 - prevalence)), 0.0)):
            at, deviance = climb(matrix, outcomes, counts, np.array(start), enough=1e-3)
            if not math.isnan(deviance):
                return float(at[1])
        return math.nan
