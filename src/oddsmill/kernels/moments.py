"""Summarise risks so that their mean at any odds ratio follows without the records.

A risk p scales to 1 / (1 + u / k), with u = (1 - p) / p. The top 17 bits of u name its bin. With c
the bin's centre, s = 1 / (1 + c / k) and d = u / c - 1, the scaled risk is

    s / (1 + (1 - s) d) = s * sum over n of (-(1 - s) d) ** n.

As |d| <= 1 / 64, eight terms leave a relative error under 4e-15. So each bin keeps the sums of
d ** n, as integers, which merge exactly in any order.
"""

import math

import numpy as np

from oddsmill.kernels.arrays import ConstCodes, ConstFloats, ConstIntegers, Floats, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.machine import bits_of, float_of

MOMENTS = 8
BIN_BITS = 16
BIN_SHIFT = 63 - BIN_BITS
HALF_WIDTH = 1 / 64
UNIT = 2.0**40
LOW_BITS = 20
INFINITE_BIN = 0x7FF << (52 - BIN_SHIFT)
WIDEST_SHIFT = 700.0


@step
def centre_of(bin_: int) -> float:
    if bin_ == 0:
        return 0.0
    if bin_ == INFINITE_BIN:
        return np.inf
    return float(float_of((bin_ << BIN_SHIFT) | (1 << (BIN_SHIFT - 1))))


@kernel
def bin_risks(risks: ConstFloats, sites: ConstCodes, keys: Integers, offsets: Floats) -> None:
    """Give each risk the key of its site and bin, and its offset d as a share of 1 / 64."""
    for row in range(len(risks)):
        against = (1.0 - risks[row]) / risks[row]
        bin_ = bits_of(against) >> BIN_SHIFT
        centre = centre_of(bin_)
        offsets[row] = (against - centre) / centre / HALF_WIDTH if 0 < against < np.inf else 0.0
        keys[row] = ((sites[row] if len(sites) else 0) << BIN_BITS) | bin_


@kernel
def add_moments(groups: ConstCodes, offsets: ConstFloats, sums: Integers) -> None:
    """Add the powers of fewer than 2**23 offsets to their group's sums, in units of 2**-40."""
    for row in range(len(groups)):
        power = UNIT
        for order in range(MOMENTS):
            sums[np.uint64(groups[row] * MOMENTS + order)] += int(np.rint(power))
            power *= offsets[row]


@kernel
def add_weighted_moments(
    groups: ConstCodes,
    offsets: ConstFloats,
    weights: ConstIntegers,
    highs: Integers,
    lows: Integers,
) -> None:
    """Do the same for under 2**42 records in all. A sum is high * 2**LOW_BITS + low."""
    for row in range(len(groups)):
        power = UNIT
        for order in range(MOMENTS):
            at, whole = np.uint64(groups[row] * MOMENTS + order), int(np.rint(power))
            highs[at] += (whole >> LOW_BITS) * weights[row]
            lows[at] += (whole & ((1 << LOW_BITS) - 1)) * weights[row]
            power *= offsets[row]


@step
def mean_at(bins: ConstIntegers, sums: ConstFloats, odds_ratio: float) -> float:
    total = count = 0.0
    for index in range(len(bins)):
        middle = 1.0 / (1.0 + centre_of(bins[index]) / odds_ratio)
        series = 0.0
        for order in range(MOMENTS - 1, -1, -1):
            series = series * (middle - 1.0) * HALF_WIDTH + sums[index * MOMENTS + order]
        total += middle * series
        count += sums[index * MOMENTS]
    return total / count


@kernel
def solve_odds_ratio(bins: ConstIntegers, sums: ConstFloats, mean: float) -> float:
    """Return the odds ratio that gives this mean, or NaN if none does."""
    low, high = -WIDEST_SHIFT, WIDEST_SHIFT
    if not mean_at(bins, sums, math.exp(low)) <= mean <= mean_at(bins, sums, math.exp(high)):
        return np.nan
    for _ in range(64):
        middle = (low + high) / 2
        if mean_at(bins, sums, math.exp(middle)) < mean:
            low = middle
        else:
            high = middle
    return math.exp(high)
