"""Random-effects meta-analysis: each value is a mean, plus its own shift, plus its error."""

import math
from typing import Any, NamedTuple

import numpy as np

from oddsmill.kernels.student import to_critical_values, to_p_values
from oddsmill.stats.chi_square import log_p
from oddsmill.stats.estimates import Estimates, Floats, critical_value

SCORING_STEPS = 4


class Pooled(NamedTuple):
    value: float = math.nan
    se: float = math.nan
    low: float = math.nan
    high: float = math.nan
    prediction_low: float = math.nan  # of the true value in a new group
    prediction_high: float = math.nan
    tau2: float = math.nan  # the variance of the shifts
    i2: float = math.nan  # their share of the variation in a typical group
    q: float = math.nan  # Cochran's test that there are none
    p: float = math.nan


def between_variance(values: Floats, variances: Floats) -> float:
    """Return the variance of the shifts, by restricted maximum likelihood."""

    def weighed(tau2: Any) -> tuple[Floats, Floats, Floats]:
        weights = 1 / (variances + tau2)
        total = weights.sum(axis=-1, keepdims=True)
        mean = np.sum(weights * values, axis=-1, keepdims=True) / total
        return weights, total, weights * (values - mean) ** 2

    def rises(tau2: float) -> bool:
        weights, total, squares = weighed(tau2)
        return bool(np.sum(weights * (squares + weights / total)) > total[0])

    # The likelihood may have several peaks, so a grid finds the highest before it is climbed.
    most = 4 * (np.ptp(values) ** 2 + variances.min())
    grid = np.append(0, np.geomspace(variances.min() / 100, most, 40))
    weights, total, squares = weighed(grid[:, None])
    best = int(np.argmax(np.sum(np.log(weights) - squares, axis=1) - np.log(total[:, 0])))
    low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    for _ in range(30 if best or rises(0) else 0):
        middle = (low + high) / 2
        low, high = (middle, high) if rises(middle) else (low, middle)
    return float(low)


def shrink(values: Floats, variances: Floats, tau2: float) -> tuple[Floats, float]:
    """Return the best linear prediction of each true value, and `tau2` after Fisher scoring."""
    for _ in range(SCORING_STEPS):
        weights = 1 / (variances + tau2)
        total, squares = weights.sum(), weights**2
        gaps = values - np.sum(weights * values) / total
        rise = np.sum(squares * (gaps**2 + 1 / total)) - total
        tau2 = max(tau2 + rise / squares.sum(), 0)
    return values - gaps * variances / (variances + tau2), tau2


def pool(
    values: Floats,
    variances: Floats,
    tau2: float,
    confidence: float,
    is_normal: bool,
    shared: float,
) -> Pooled:
    """Pool two values or more. Their covariances add `shared` to the variance of the mean.

    Unless `is_normal`, the interval is Hartung and Knapp's, on an error never below the plain one,
    and the prediction has Student's t with two degrees of freedom fewer than there are values.
    """

    def fit(weights: Floats) -> tuple[float, float]:
        mean = np.sum(weights * values) / weights.sum()
        return float(mean), float(np.sum(weights * (values - mean) ** 2))

    freedom, fixed, weights = len(values) - 1, 1 / variances, 1 / (variances + tau2)
    (mean, squares), (_, q) = fit(weights), fit(fixed)
    variance = (1 if is_normal else max(squares / freedom, 1)) / weights.sum() + shared
    of_mean, of_new = critical_t([freedom, freedom - 1], confidence)
    if is_normal:
        of_mean = of_new = critical_value(confidence)
    margin, reach = of_mean * math.sqrt(variance), of_new * math.sqrt(variance + tau2)
    limits = mean - margin, mean + margin, mean - reach, mean + reach
    typical = freedom / (fixed.sum() - np.sum(fixed**2) / fixed.sum())
    i2, p = tau2 / (tau2 + typical), math.exp(log_p(q, freedom))
    return Pooled(mean, math.sqrt(variance), *limits, tau2, i2, q, p)


def student(
    difference: Floats, variance: Floats, freedom: Floats | float, confidence: float
) -> tuple[Estimates, Floats]:
    """Return intervals on Student's t, and the p of each test against zero."""
    se = Estimates.wald(difference, variance, confidence).se
    margin, p = se * critical_t(freedom, confidence), np.array(difference / se, float, order="C")
    to_p_values(np.full(p.shape, freedom, float).ravel(), p.reshape(-1))
    return Estimates(difference, se, difference - margin, difference + margin), p


def critical_t(freedom: Any, confidence: float) -> Floats:
    values = np.array(freedom, float, order="C")
    to_critical_values(1 - confidence, critical_value(confidence), values.reshape(-1))
    return values


def holm(p: Floats) -> Floats:
    """Adjust p-values for their number. NaN is no test, and stays."""
    order, adjusted = np.argsort(p), np.empty_like(p)
    left = np.count_nonzero(~np.isnan(p)) - np.arange(len(p))
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * left), 1)
    return adjusted
