"""A logistic regression of outcomes on the log-odds of their risks, in every group at once."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from oddsmill.evaluation.points import Points, Terms, logistic
from oddsmill.kernels import calibration
from oddsmill.kernels.arrays import Floats
from oddsmill.system.classes import dataclass

MOST_STEPS = 200
# Steps are cut to LONGEST. One over SHORT is halved if it passes the peak, and TINY is the last.
LONGEST, SHORT, TINY = 10, 0.1, 1e-8

# From coefficients by group, gives the sums of `kernels.calibration` by group.
Likelihood = Callable[[Floats], Floats]


def likelihood(points: Points, features: Terms) -> Likelihood:
    x, bends = (*features(points), np.zeros(0))[:2]
    columns = x, bends, points.weights, points.outcomes, points.bounds

    def sums(coefficients: Floats) -> Floats:
        padded, found = np.zeros((points.count, 3)), np.zeros((points.count, calibration.SUMS))
        padded[:, : coefficients.shape[1]] = coefficients
        scratch = np.empty(calibration.BLOCK)
        calibration.sum_derivatives(*columns, padded.ravel(), scratch, found.ravel())
        return found

    return sums


@dataclass(frozen=True)
class Regression:
    """The intercept, and then a coefficient for each of one or two features."""

    coefficients: Floats  # by group and feature, and NaN where there is no fit
    features: Terms
    size: int  # so many of the coefficients are fitted, and the rest stay
    inverse: Floats  # of the information, by group

    @classmethod
    def at(cls, start: Sequence[Floats], features: Terms, size: int) -> "Regression":
        inverse = np.full((len(start[0]), size, size), np.nan)
        return cls(np.column_stack(start), features, size, inverse)

    def predictor(self, at: Points, features: Sequence[Floats]) -> Floats:
        level, *slopes = map(at.spread, self.coefficients.T)
        return np.asarray(sum(map(np.multiply, slopes, features), level))

    def scores(self, at: Points) -> list[Floats]:
        """Return each point's part in the gradient of the log-likelihood."""
        features = self.features(at)
        residuals = at.outcomes - logistic(self.predictor(at, features))
        if self.size == 1:
            return [residuals]
        # A line is fitted without the risks of 0 and 1.
        scores = [residuals, *(residuals * feature for feature in features)]
        is_finite = np.isfinite(at.log_odds)
        return scores if is_finite.all() else [np.where(is_finite, s, 0) for s in scores]

    def fit(
        self, sums_at: Likelihood, surplus: Floats | float = 0, last_step: float = TINY
    ) -> "Regression":
        """Go on from these coefficients, until the risks add up to the cases and `surplus` more."""
        found, size = self.coefficients.copy(), self.size
        steps, inverse = np.zeros((len(found), size)), np.full_like(self.inverse, np.nan)
        is_open = np.isfinite(found.sum(axis=1))
        for _ in range(MOST_STEPS):
            if not len(groups := np.flatnonzero(is_open)):
                break
            sums, last = sums_at(np.where(is_open[:, None], found, np.nan)), steps[groups]
            sums[:, 0] += surplus
            sums = sums[groups]
            latest = _invert(sums[:, np.array(calibration.INFORMATION)[:size, :size]])
            newton = np.einsum("gij,gj->gi", latest, gradient := sums[:, :size])
            length = np.abs(newton).max(axis=1)
            newton /= np.maximum(length / LONGEST, 1)[:, None]
            passed = (np.sum(gradient * last, axis=1) < 0) & (np.abs(last).max(axis=1) > SHORT)
            steps[groups] = np.where(passed[:, None], last / 2, newton)
            found[groups, :size] += np.where(passed[:, None], -last / 2, newton)
            ends = ~passed & ~(length >= last_step)
            inverse[groups[ends]], is_open[groups[ends]] = latest[ends], False
        found[np.isnan(inverse[:, 0, 0])] = np.nan
        return replace(self, coefficients=found, inverse=inverse)


def _invert(matrices: Floats) -> Floats:
    """Gauss-Jordan elimination of all at once, which gives NaN for those that are singular."""
    found, left = matrices.transpose(1, 2, 0).copy(), 1.0
    for at in range(len(found)):
        pivot, column = found[at, at].copy(), found[:, at].copy()
        left = left * pivot / matrices[:, at, at]
        found[:, at], found[at, at], column[at] = 0, 1, 0
        found[at] /= np.where(left > 1e-14, pivot, np.nan)
        found -= column[:, None] * found[at]
    return found.transpose(2, 0, 1)
