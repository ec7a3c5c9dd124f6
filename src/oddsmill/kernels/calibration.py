"""The sums behind a logistic regression of outcomes on log-odds, for each group of points."""

import numpy as np

from oddsmill.kernels.arrays import ConstCodes, ConstFloats, ConstIntegers, Floats, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.machine import bits_of
from oddsmill.kernels.moments import BIN_BITS, BIN_SHIFT
from oddsmill.kernels.probabilities import exp_of_negative

# The sums of a group: the gradient in three coefficients, their information, and two derivatives of
# the intercept's information.
INFORMATION, SKEW, SUMS = ((3, 4, 5), (4, 6, 7), (5, 7, 8)), (9, 10), 11
BLOCK = 1 << 8
LAST_BIN, GROUP_SHIFT, ROW_BITS = (1 << BIN_BITS) - 1, BIN_BITS + 1, 23


@step
def add_block(
    x: ConstFloats,
    bends: ConstFloats,
    weights: ConstFloats,
    outcomes: ConstFloats,
    fitted: Floats,
    sums: Floats,
) -> None:
    """`fitted` comes as log-odds."""
    for at in range(len(x)):
        small = exp_of_negative(max(-abs(fitted[at]), -700.0))
        fitted[at] = (small if fitted[at] < 0 else 1.0) / (1.0 + small)
    g0 = g1 = i00 = i01 = i11 = s0 = s1 = 0.0
    for at in range(len(x)):
        risk = fitted[at]
        residual, spread = weights[at] * (outcomes[at] - risk), weights[at] * risk * (1 - risk)
        moment = spread * x[at]
        g0, g1, s0, s1 = (
            g0 + residual,
            g1 + residual * x[at],
            s0 + spread * risk,
            s1 + moment * risk,
        )
        i00, i01, i11 = i00 + spread, i01 + moment, i11 + moment * x[at]
    g2 = i02 = i12 = i22 = 0.0
    for at in range(len(bends)):
        moment = weights[at] * fitted[at] * (1 - fitted[at]) * bends[at]
        g2 += weights[at] * (outcomes[at] - fitted[at]) * bends[at]
        i02, i12, i22 = i02 + moment, i12 + moment * x[at], i22 + moment * bends[at]
    found = g0, g1, g2, i00, i01, i02, i11, i12, i22, i00 - 2 * s0, i01 - 2 * s1
    for at in range(SUMS):
        sums[at] += found[at]


@kernel
def sum_derivatives(
    x: ConstFloats,
    bends: ConstFloats,
    weights: ConstFloats,
    outcomes: ConstFloats,
    bounds: ConstIntegers,
    coefficients: ConstFloats,
    scratch: Floats,
    out: Floats,
) -> None:
    """Add up each group's SUMS where the log-odds are a + b x + c bend. `bends` may be empty.

    `coefficients` holds a, b and c for each group in turn. A group whose a is NaN is skipped.
    """
    for group in range(len(bounds) - 1):
        a, b, c = coefficients[3 * group], coefficients[3 * group + 1], coefficients[3 * group + 2]
        for first in range(bounds[group], 0 if np.isnan(a) else bounds[group + 1], BLOCK):
            end = min(first + BLOCK, bounds[group + 1])
            line, bent = x[first:end], bends[first:end]
            for at in range(len(line)):
                scratch[at] = a + b * line[at]
            for at in range(len(bent)):
                scratch[at] += c * bent[at]
            sums = out[group * SUMS :]
            add_block(line, bent, weights[first:end], outcomes[first:end], scratch, sums)


@kernel
def sum_squares(
    risks: ConstFloats,
    weights: ConstFloats,
    outcomes: ConstFloats,
    bounds: ConstIntegers,
    out: Floats,
) -> None:
    """Give each group's Brier score, its variance, and that of log(observed / expected)."""
    for group in range(len(bounds) - 1):
        size = observed = expected = brier = of_brier = of_log = 0.0
        for at in range(np.uint64(bounds[group]), np.uint64(bounds[group + 1])):
            size, brier = size + weights[at], brier + weights[at] * (outcomes[at] - risks[at]) ** 2
            observed, expected = (
                observed + weights[at] * outcomes[at],
                expected + weights[at] * risks[at],
            )
        brier, per_case, per_risk = brier / size, 1 / observed, 1 / expected
        for at in range(np.uint64(bounds[group]), np.uint64(bounds[group + 1])):
            of_brier += weights[at] * ((outcomes[at] - risks[at]) ** 2 - brier) ** 2
            of_log += weights[at] * (outcomes[at] * per_case - risks[at] * per_risk) ** 2
        out[3 * group], out[3 * group + 1], out[3 * group + 2] = brier, of_brier / size**2, of_log


@kernel
def order_rows(
    risks: ConstFloats, weights: ConstFloats, keys: Integers, points: Floats, columns: Floats
) -> int:
    """Take sorted keys that end in a class and a row's number, and leave the distinct ones.

    `points` gets the rows' risks, odds against, weights and outcomes. The zeroed `columns` gets
    for each key its weight, and the weighted risks and odds. Return how many keys differ.
    """
    rows, column, last = len(keys), -1, -1
    for at in range(rows):
        row = np.uint64(keys[at] & ((1 << ROW_BITS) - 1))
        points[at], points[2 * rows + at] = risks[row], weights[row] if len(weights) else 1.0
    for at in range(rows):
        key, risk, weight = keys[at] >> ROW_BITS, points[at], points[2 * rows + at]
        points[rows + at], points[3 * rows + at] = (against := (1 - risk) / risk), key & 1
        column, last = column + (key != last), key
        keys[np.uint64(column)] = key
        columns[np.uint64(3 * column)] += weight
        columns[np.uint64(3 * column + 1)] += weight * risk
        columns[np.uint64(3 * column + 2)] += weight * against
    return column + 1


@kernel
def key_rows(risks: ConstFloats, cells: ConstCodes, keys: Integers) -> None:
    """Give each row a key that sorts by group, rising bin, class and row."""
    for row in range(len(risks)):
        bin_ = bits_of((1.0 - risks[row]) / risks[row]) >> BIN_SHIFT
        key = (
            (np.int64(cells[row]) >> 1 << GROUP_SHIFT) | ((LAST_BIN - bin_) << 1) | (cells[row] & 1)
        )
        keys[row] = key << ROW_BITS | row
