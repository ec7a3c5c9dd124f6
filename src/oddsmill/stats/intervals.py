"""Intervals for an ROC area and for other shares, which hold with few cases and near 0 or 1.

A share's variance falls towards 0 and 1. So a sample that is luckily good also shows too small a
variance, and its normal interval is both too high and too short. A score interval (Wilson's idea)
instead holds each value t that passes a test with the variance that t itself would have.
"""

from typing import Literal

import numpy as np

from oddsmill.stats.estimates import Estimates, Floats, critical_value, functions_for

Interval = Literal["score", "wald"]
Numbers = float | Floats
# How fast an area's variance grows with t (1 - t), times the size of the smaller class. Simulated
# binormal studies set it: less loses coverage at b = 0.5, and more adds width for nothing.
GROWTH = 0.2


def area_limits(area: Numbers, variance: Numbers, size: Numbers, z: float) -> tuple[Floats, Floats]:
    """Return the score interval, for `size` independent members of the smaller class.

    With q(t) = t (1 - t), the variance at t is

        variance + GROWTH (q(t) - q(area)) / size + q(t) / size ** 2.

    The last term is one member more, of a kind that the sample may happen to lack. Towards 0 and 1
    it is at least variance q(t) / q(area), or it would vanish short of them.
    """
    unseen, spread = 1 / size**2, area * (1 - area)
    slope = GROWTH / size + unseen
    low, high = score_limits(area, variance + unseen * spread, slope, z)
    xp = functions_for(low)
    gentler = xp.minimum(variance / xp.maximum(spread, 1e-300), slope)
    least, most = score_limits(area, variance, gentler, z)
    return xp.minimum(low, least), xp.maximum(high, most)


def area_estimate(
    area: Numbers, variance: Numbers, size: Numbers, confidence: float, interval: Interval
) -> Estimates:
    normal = Estimates.wald(area, variance, confidence, 0.0, 1.0)
    if interval == "wald":
        return normal
    low, high = area_limits(area, normal.se**2, size, critical_value(confidence))
    return Estimates(normal.value, normal.se, low, high)


def at_least_wilson(
    share: Estimates, size: Floats, confidence: float, most: float = 1
) -> Estimates:
    """Widen a bootstrap interval to the least that a share of `size` members can have.

    No resample shows a miss where the sample has none. At 0 and `most` this gives Wilson's limit.
    """
    low, high = score_limits(share.value / most, 0.0, 1 / size, critical_value(confidence))
    low, high = np.minimum(share.low, most * low), np.maximum(share.high, most * high)
    return share._replace(low=low, high=high)


def combine(difference: Estimates, first: Estimates, second: Estimates) -> Estimates:
    """Give a difference the limits that follow from those of its two parts (Newcombe 1998)."""
    below = np.hypot(first.value - first.low, second.high - second.value)
    above = np.hypot(first.high - first.value, second.value - second.low)
    return difference._replace(low=difference.value - below, high=difference.value + above)


def score_limits(
    share: Numbers, variance: Numbers, slope: Numbers, z: float
) -> tuple[Floats, Floats]:
    """Solve (t - share) ** 2 = z ** 2 (variance + slope (q(t) - q(share))), within [0, 1]."""
    pull = z * z * slope / (1 + z * z * slope)
    shift = pull * (0.5 - share)
    xp = functions_for(square := shift * shift + z * z * variance * (1 - pull))
    reach = xp.sqrt(square)
    return xp.maximum(share + (shift - reach), 0.0), xp.minimum(share + (shift + reach), 1.0)
