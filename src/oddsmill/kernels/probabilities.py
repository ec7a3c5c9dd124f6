"""From log-odds to risks, scaled risks, flags and totals. NaN marks a record with no risk."""

import math

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstCodes, ConstFloats, Floats, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.machine import bits_of, float_of, fma
from oddsmill.kernels.vectors import prefer_wide_vectors

LOG2_E = 1 / math.log(2)
LN2_HIGH = math.log(2)
LN2_LOW = 2.3190468138462996e-17  # ln 2 less its float64 value
# Adding this rounds a small number to an integer, which then sits in the low bits.
ROUNDER = 1.5 * 2.0**52
TAYLOR = tuple(1 / math.factorial(power) for power in range(14))

# A total is a count and two integers, in units of 2**-40 and 2**-80. Integer sums do not depend on
# their order, so a mean has the same bits however the records are split.
TOTAL_FIELDS = 3
HIGH_ROUNDER = ROUNDER * 2.0**-40
LOW_ROUNDER = ROUNDER * 2.0**-80


@step
def exp_of_negative(x: float) -> float:
    """Return exp(x) for x in [-750, 0] as 2**n * exp(r), with |r| <= ln(2) / 2."""
    shifted = fma(x, LOG2_E, ROUNDER)
    n = shifted - ROUNDER
    r = fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))
    square = r * r
    # Even and odd powers make two short chains, which the processor runs side by side.
    even, odd = TAYLOR[12], TAYLOR[13]
    even, odd = fma(even, square, TAYLOR[10]), fma(odd, square, TAYLOR[11])
    even, odd = fma(even, square, TAYLOR[8]), fma(odd, square, TAYLOR[9])
    even, odd = fma(even, square, TAYLOR[6]), fma(odd, square, TAYLOR[7])
    even, odd = fma(even, square, TAYLOR[4]), fma(odd, square, TAYLOR[5])
    even, odd = fma(even, square, TAYLOR[2]), fma(odd, square, TAYLOR[3])
    mantissa = 1.0 + fma(fma(odd, r, even), square, r)
    # 2**n in two factors, since it may lie below the normal range.
    power: float = float_of((bits_of(shifted) + 1023 + 100) << 52)
    return float(mantissa * power * 2.0**-100)


@kernel
def to_risks(values: Floats) -> int:
    """Turn log-odds into risks in place, within 2 ulp. Return how many were not finite."""
    faults = 0
    prefer_wide_vectors()
    for row in range(len(values)):
        log_odds = values[row]
        size = abs(log_odds)
        small = exp_of_negative(-size if size < 750.0 else -750.0)
        numerator = small if log_odds < 0 else 1.0
        denominator = 1.0 + small
        inverse = 1.0 / denominator
        risk = numerator * inverse
        # Take back what rounding the sum and the quotient lost.
        lost = (1.0 - denominator) + small
        risk = fma(fma(-risk, lost, fma(-risk, denominator, numerator)), inverse, risk)
        values[row] = risk if size < np.inf else np.nan
        faults += not size < np.inf
    return faults


@step
def scaled(risk: float, odds_ratio: float) -> float:
    """The one definition of a scaled risk. Each operation is monotone, so the whole is."""
    return risk if odds_ratio == 1 else 1.0 / (1.0 + ((1.0 - risk) / risk) / odds_ratio)


@kernel
def scale_risks(
    risks: ConstFloats, sites: ConstCodes, odds_ratios: ConstFloats, out: Floats
) -> None:
    """Multiply each risk's odds by its site's ratio. With no `sites` there is one ratio."""
    prefer_wide_vectors()
    if len(sites) == 0:
        odds_ratio = odds_ratios[0]
        for row in range(len(risks)):
            out[row] = scaled(risks[row], odds_ratio)
    else:
        # The divisions run in vectors only in a loop with no look-up.
        for row in range(len(risks)):
            out[row] = odds_ratios[np.uint32(sites[row])]
        for row in range(len(risks)):
            out[row] = scaled(risks[row], out[row])


@kernel
def scale_unchecked(risks: ConstFloats, odds_ratio: float, out: Floats) -> int:
    """Do as `scale_risks` for what may be no risks. Return how many are NaN or outside [0, 1]."""
    outside = 0
    for row in range(len(risks)):
        outside += not (risks[row] >= 0) & (risks[row] <= 1)
        out[row] = scaled(risks[row], odds_ratio)
    return outside


@kernel
def count_outside(risks: ConstFloats) -> int:
    """Count those below 0 or above 1."""
    prefer_wide_vectors()
    outside = 0
    for row in range(len(risks)):
        outside += (risks[row] < 0) | (risks[row] > 1)
    return outside


@kernel
def flag_risks(risks: ConstFloats, threshold: float, flags: Bytes) -> int:
    """Set each flag to 1 where the risk reaches the threshold, else 0. Return the count."""
    flagged = 0
    for row in range(len(risks)):
        reached = risks[row] >= threshold
        flags[row] = reached
        flagged += reached
    return flagged


@kernel
def flag_disagreements(
    first: ConstFloats, second: ConstFloats, odds_ratio: float, floor: float, flags: Bytes
) -> int:
    """Flag where the higher risk reaches `floor`, with `odds_ratio` times the lower one's odds."""
    flagged = 0
    for row in range(len(first)):
        low, high = min(first[row], second[row]), max(first[row], second[row])
        apart = (high > low) & (high * (1 - low) >= odds_ratio * low * (1 - high)) & (high >= floor)
        flags[row] = apart
        flagged += apart
    return flagged


@step
def fixed_point(risk: float) -> tuple[int, int, int]:
    known = risk == risk
    risk = risk if known else 0.0
    high = risk + HIGH_ROUNDER
    low = (risk - (high - HIGH_ROUNDER)) + LOW_ROUNDER
    return int(known), bits_of(high) - bits_of(HIGH_ROUNDER), bits_of(low) - bits_of(LOW_ROUNDER)


@kernel
def total_risks(risks: ConstFloats, sites: ConstCodes, totals: Integers) -> None:
    """Add fewer than 2**23 risks to their site's total. With no `sites` there is one total."""
    if len(sites) == 0:
        counts = highs = lows = 0
        for row in range(len(risks)):
            count, high, low = fixed_point(risks[row])
            counts += count
            highs += high
            lows += low
        totals[0] += counts
        totals[1] += highs
        totals[2] += lows
    else:
        for row in range(len(risks)):
            count, high, low = fixed_point(risks[row])
            at = TOTAL_FIELDS * sites[row]
            totals[at] += count
            totals[at + 1] += high
            totals[at + 2] += low
