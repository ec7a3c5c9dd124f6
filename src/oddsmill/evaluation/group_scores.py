"""Each group's likelihood near any intercept or slope, so that small groups can be pooled."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oddsmill.evaluation.calibration import Calibration
from oddsmill.evaluation.points import Points, logistic
from oddsmill.evaluation.regression import SHORT, Regression, likelihood
from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.calibration import INFORMATION, SKEW

# Sums by patient are slow, so they are taken again only when the mean slope has moved this far.
STALE = 0.05


class Score(NamedTuple):
    gradient: Floats  # with a mean of 0 at the true value
    information: Floats
    variance: Floats  # of the gradient, as a multiple of the information
    skew: Floats | float = 0  # the derivative of the information's logarithm


class GroupScores:
    def __init__(self, calibration: Calibration, lighter: float) -> None:
        """For slopes, the controls' weights are taken `lighter` times.

        That moves only the intercept (Prentice and Pyke, 1979), and it keeps a few sampled controls
        from outweighing a small group.
        """
        self._calibration, count = calibration, calibration.bins.runs.count
        # The last fit of `slope`, and how fast its intercepts fall as the slopes rise.
        self._fit, self._mean = calibration.shift, np.zeros(count)
        self._lighter = lighter
        means = calibration.bins.means.uncertain()
        means = replace(means, weights=means.weights * np.where(means.outcomes, 1, lighter))
        self._sums_at = likelihood(means, self._fit.features)
        self._by_unit = np.inf, np.zeros(count), np.ones(count)

    def intercept(self, true: Floats) -> Score:
        found = self._calibration
        sums = found.rough(np.column_stack([true + found.centre, true**0])).T
        information = sums[INFORMATION[0][0]]
        variance = found.estimates["intercept"].se ** 2 / found.shift.inverse[:, 0, 0]
        return Score(sums[0] + found.surplus, information, variance, sums[SKEW[0]] / information)

    def slope(self, true: Floats) -> Score:
        """Each group has the intercept that suits it best.

        Fitting that to few records biases the gradient, by what Cox and Reid (1987) take off.
        """
        found, (levels, slopes) = self._calibration, self._fit.coefficients.T
        levels = np.where(np.any(found.bins.contradicted, axis=0), np.nan, levels)
        start = Regression.at([levels - self._mean * (true - slopes), true], self._fit.features, 1)
        self._fit = start.fit(self._sums_at, last_step=SHORT)
        sums = self._sums_at(self._fit.coefficients).T
        (total, moment), (_, square) = sums[np.array(INFORMATION)[:2, :2]]
        self._mean = mean = np.nan_to_num(moment / total)
        # A group whose risks are all alike says nothing of a slope.
        information = (square - mean * moment) * (square - mean * moment > 1e-12 * total)
        bias, variance = (mean * sums[SKEW[0]] - sums[SKEW[1]]) / total / 2, true**0
        if records := found.records:
            if abs(true.mean() - self._by_unit[0]) > STALE:
                of_level, of_slope, of_moment = records.sums(self._terms)
                runs = records.units.runs
                biases = of_level * (runs.spread(bias) * of_level - of_moment) / runs.spread(total)
                bias = runs.sum(biases) * records.units.factor
                variance = records.covariance(of_slope - biases, of_slope - biases) / information
                self._by_unit = true.mean(), bias, variance
            _, bias, variance = self._by_unit
        return Score(sums[1] - mean * sums[0] - bias, information, variance)

    def _terms(self, at: Points) -> list[Floats]:
        [x], is_finite = self._fit.features(at), np.isfinite(at.log_odds)
        fitted, x = logistic(self._fit.predictor(at, [x])), x - at.spread(self._mean)
        terms = at.outcomes - fitted, (at.outcomes - fitted) * x, fitted * (1 - fitted) * x
        weights = np.where(at.outcomes, 1, self._lighter)
        return [np.where(is_finite, term * weights, 0) for term in terms]
