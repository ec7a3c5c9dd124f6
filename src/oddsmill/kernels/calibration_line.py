"""The logistic line of outcomes on log-odds, for counts in bands. Bands come in whole vectors."""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import ConstFloats, Floats
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.probabilities import exp_of_negative
from oddsmill.kernels.vectors import WIDTH, multiply_add, store, times, vector_at

STEEPEST, MOST_STEPS, LONGEST_STEP = 30.0, 100, 2.0
# Fitting ends with a step of under a thousandth of a standard error.
CLOSE = 1e-6


@step
def total_of(lanes: Floats, vector: Any) -> float:
    store(lanes, 0, vector)
    low, high = lanes[0] + lanes[1] + (lanes[2] + lanes[3]), lanes[4] + lanes[5]
    return float(low + (high + (lanes[6] + lanes[7])))


@step
def overlap(below: ConstFloats, above: ConstFloats) -> bool:
    """Tell whether any of the first class lies under any of the second."""
    low, high = 0, len(above) - 1
    while low < high and below[np.uint64(low)] == 0:
        low += 1
    while low < high and above[np.uint64(high)] == 0:
        high -= 1
    return low < high


@routine
def fit_line(
    x: ConstFloats, tallies: ConstFloats, level: float, slope: float, spread: float, work: Floats
) -> tuple[float, float, float, float]:
    """Return the level, the slope, and the slope's covariances with each; or NaN if there is none.

    `tallies` holds the controls and then the cases. `spread` is that of `x`. `work` is a vector
    longer than `x`, and is left with the fitted risks.
    """
    bands = len(x)
    controls, cases, risks, lanes = tallies[:bands], tallies[bands:], work[:bands], work[bands:]
    for _ in range(MOST_STEPS if overlap(controls, cases) and overlap(cases, controls) else 0):
        for band in range(bands):
            log_odds = level + slope * x[band]
            small = exp_of_negative(-min(abs(log_odds), 700.0))
            risks[band] = (small if log_odds < 0 else 1.0) / (1.0 + small)
        score = score_x = weight = weight_x = weight_xx = times(0.0, 0.0)
        for band in range(0, bands, WIDTH):
            at, risk, found = vector_at(x, band), vector_at(risks, band), vector_at(cases, band)
            expected = times(multiply_add(found, 1.0, vector_at(controls, band)), risk)
            residual = multiply_add(expected, -1.0, found)
            variance = times(expected, multiply_add(risk, -1.0, 1.0))
            score, score_x = multiply_add(residual, 1.0, score), multiply_add(residual, at, score_x)
            weight = multiply_add(variance, 1.0, weight)
            weight_x = multiply_add(variance, at, weight_x)
            weight_xx = multiply_add(times(variance, at), at, weight_xx)
        g, gx = total_of(lanes, score), total_of(lanes, score_x)
        h, hx, hxx = total_of(lanes, weight), total_of(lanes, weight_x), total_of(lanes, weight_xx)
        inverse = 1 / (h * hxx - hx * hx)
        rise, turn = (hxx * g - hx * gx) * inverse, (h * gx - hx * g) * inverse
        share = min(LONGEST_STEP / (abs(rise) + abs(turn) * spread), 1.0)
        level, slope = level + share * rise, slope + share * turn
        if not (abs(slope) <= STEEPEST and inverse > 0):
            break
        if rise * g + turn * gx < CLOSE:
            return level, slope, -hx * inverse, h * inverse
    return np.nan, np.nan, np.nan, np.nan


@kernel
def calibration_line(
    x: ConstFloats, tallies: ConstFloats, level: float, spread: float, work: Floats
) -> tuple[float, float]:
    """Return the level and the slope, starting from a flat line."""
    level, slope, _, _ = fit_line(x, tallies, level, 0.0, spread, work)
    return level, slope
