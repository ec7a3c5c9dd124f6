"""Add one term of a model to each record's log-odds."""

import numpy as np

from oddsmill.kernels.arrays import ConstCodes, ConstFloats, Floats
from oddsmill.kernels.compile import kernel


@kernel
def add_levels(log_odds: Floats, codes: ConstCodes, effects: ConstFloats) -> None:
    """Add the effect that each code selects. The caller keeps codes inside `effects`."""
    for row in range(len(log_odds)):
        log_odds[row] += effects[np.uint32(codes[row])]


@kernel
def add_slope(log_odds: Floats, values: ConstFloats, slope: float) -> int:
    """Add slope times value. Return how many values are not finite."""
    faults = 0
    for row in range(len(log_odds)):
        log_odds[row] += slope * values[row]
        faults += not abs(values[row]) < np.inf
    return faults


@kernel
def add_four_slopes(
    log_odds: Floats,
    first: ConstFloats,
    second: ConstFloats,
    third: ConstFloats,
    fourth: ConstFloats,
    slopes: ConstFloats,
) -> int:
    """Add four terms in order, in one pass over memory. Return how many sums are not finite."""
    a, b, c, d = slopes[0], slopes[1], slopes[2], slopes[3]
    faults = 0
    for row in range(len(log_odds)):
        total = log_odds[row] + a * first[row] + b * second[row] + c * third[row] + d * fourth[row]
        log_odds[row] = total
        faults += not abs(total) < np.inf
    return faults


@kernel
def add_bands(
    log_odds: Floats, values: ConstFloats, cuts: ConstFloats, effects: ConstFloats
) -> int:
    """Add the effect of each value's band. Return how many values are not finite."""
    faults = 0
    for row in range(len(log_odds)):
        value = values[row]
        # A bisection whose steps do not depend on the value, so no branch is mispredicted.
        band, left = 0, len(effects)
        while left > 1:
            half = left >> 1
            band += half * (cuts[np.uint64(band + half - 1)] <= value)
            left -= half
        log_odds[row] += effects[np.uint64(band)]
        faults += not abs(value) < np.inf
    return faults
