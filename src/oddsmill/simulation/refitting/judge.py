"""What a model's log-odds are worth on a population, beside its best risks."""

import math
from typing import NamedTuple

import numpy as np

from oddsmill.kernels import judging
from oddsmill.kernels.arrays import Floats, allocate, filled
from oddsmill.kernels.probabilities import to_risks
from oddsmill.kernels.vectors import WIDTH
from oddsmill.regression.in_memory import climb

# The slope's regression counts as if on so many cases, which sets how closely it converges.
CASES = 1000


class Verdict(NamedTuple):
    auc: float
    net_benefit: float
    calibration_slope: float
    observed_over_expected: float
    mean_absolute_error: float
    root_mean_square_error: float


class Judge:
    """Each record is a case and a control by its chance of each, so no outcome has to be drawn."""

    def __init__(self, weights: Floats, risks: Floats, best: Floats, threshold: float) -> None:
        """`best` holds log-odds. A judge has room of its own, and so serves one thread."""
        self._given, self._threshold = (weights, risks, best), threshold
        weights = weights / weights.sum()
        self._cases, self._controls = weights * risks, weights * (1 - risks)
        self._prevalence, self._best = float(self._cases.sum()), best.copy()
        to_risks(self._best)
        points = 2 * judging.BINS + WIDTH
        self._keys = allocate(judging.STRETCH, np.int32)
        self._bins = allocate(4 * judging.BINS, np.float64)
        self._points = filled(points * WIDTH, 0), filled(points, 0, np.uint8), filled(points, 0)
        self._points[0][::WIDTH] = 1
        self.best = self.verdict(best)

    def without(self, unscored: np.ndarray) -> "tuple[Judge | None, float]":
        """Return the judge of the other records if they hold both classes, and these' share."""
        weights, risks, best = self._given
        share = float(weights[unscored].sum() / weights.sum())
        weights = np.where(unscored, 0, weights)
        has_both = (weights * risks).any() and (weights * (1 - risks)).any()
        return Judge(weights, risks, best, self._threshold) if has_both else None, share

    def verdict(self, log_odds: Floats) -> Verdict:
        odds, prevalence = self._threshold / (1 - self._threshold), self._prevalence
        given = self._cases, self._controls, self._best, math.log(odds), self._keys, self._bins
        centre, spread, mean, error, square, found, alarms = judging.count_bins(log_odds, *given)
        matrix, outcomes, counts = self._points
        area, used, rows = judging.read_bins(self._bins, matrix, outcomes, counts)
        slope = math.nan
        if used > 1:
            counts = counts[:rows] * (CASES / min(prevalence, 1 - prevalence))
            points = matrix[: rows * WIDTH].reshape(rows, WIDTH), outcomes, counts
            for start in ([centre, spread], [math.log(prevalence / (1 - prevalence)), 0]):
                at, deviance = climb(*points, np.array(start), enough=1e-6)
                if not math.isnan(deviance):
                    slope = at[1] / spread
                    break
        ratio = prevalence / mean if mean else math.nan
        return Verdict(area, found - odds * alarms, slope, ratio, error, math.sqrt(square))
