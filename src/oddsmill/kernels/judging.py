"""How well some log-odds do on a whole population, with no sorting."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, ConstFloats, Floats
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.machine import add_four, bits_of, pick
from oddsmill.kernels.probabilities import exp_of_negative
from oddsmill.kernels.vectors import WIDTH, multiply_add, store, times, vector_at

# With u the distance of log-odds from their centre, in spreads, each doubling of 1 + |u| has
# 2**STEPS bins.
STEPS, DOUBLINGS = 6, 16
BINS = 2 * DOUBLINGS << STEPS
STRETCH, GLANCE = 512, 256
# Beside this, a number within 2 of 0 is a whole number of units, and sums of those vectorise.
ANCHOR, UNIT = 6.0, 2.0**-50


@kernel
def multiply_lanes(matrix: ConstFloats, side: int, slopes: ConstFloats, out: Floats) -> None:
    """Give WIDTH models their log-odds, one model after another, on a matrix of `kernels.newton`.

    `slopes` holds a vector for each column. `out` ends with a tile of WIDTH vectors to work in.
    """
    rows = len(matrix) // side
    tile = out[WIDTH * rows :]
    for first in range(0, rows, WIDTH):
        a = b = c = d = e = f = g = h = times(0.0, 0.0)
        for column in range(len(slopes) // WIDTH):
            vector, x = vector_at(slopes, WIDTH * column), matrix[first * side + column :]
            down = np.uint64(side)
            a, b = multiply_add(vector, x[0], a), multiply_add(vector, x[down], b)
            c = multiply_add(vector, x[np.uint64(2) * down], c)
            d = multiply_add(vector, x[np.uint64(3) * down], d)
            e = multiply_add(vector, x[np.uint64(4) * down], e)
            f = multiply_add(vector, x[np.uint64(5) * down], f)
            g = multiply_add(vector, x[np.uint64(6) * down], g)
            h = multiply_add(vector, x[np.uint64(7) * down], h)
        for row, total in enumerate((a, b, c, d, e, f, g, h)):
            store(tile, WIDTH * row, total)
        for lane in range(WIDTH):
            for row in range(WIDTH):
                out[np.uint64(lane * rows + first + row)] = tile[WIDTH * row + lane]


@step
def units(number: float) -> int:
    return int(bits_of(number + ANCHOR) - bits_of(ANCHOR))


@kernel
def count_bins(
    log_odds: ConstFloats,
    cases: ConstFloats,
    controls: ConstFloats,
    best: ConstFloats,
    cut: float,
    keys: Codes,
    bins: Floats,
) -> tuple[float, float, float, float, float, float, float]:
    """Count each bin's cases and controls, and sum their u. All of them together count 1.

    Return the centre and the spread, and the means of the risk, of its distance from the `best`
    and of that squared. The last two are the cases and the controls that reach the `cut`.
    """
    glance = log_odds[:: max(len(log_odds) // GLANCE, 1)]
    centre, spread, reach = glance[0], 0.0, 0
    for value in glance:
        centre += (value - glance[0]) / len(glance)
    for value in glance:
        spread += abs(value - centre) / len(glance)
    for row in range(len(log_odds)):
        reach = max(reach, bits_of(abs(log_odds[row] - centre)))
    spread = max(spread, 2.0 ** ((reach >> 52) - 1021 - DOUBLINGS), 1e-300)
    bins[:], scale = 0, 1 / spread
    risks = errors = squares = found = alarms = 0
    for first in range(0, len(log_odds), STRETCH):
        some, truths = log_odds[first : first + STRETCH], best[first:]
        ill, well = cases[first:], controls[first:]
        for row in range(len(some)):
            value, weight = some[row], ill[row] + well[row]
            small = exp_of_negative(-abs(value) if abs(value) < 700.0 else -700.0)
            risk = (small if value < 0 else 1.0) / (1.0 + small)
            error = abs(risk - truths[row])
            risks += units(weight * risk)
            errors += units(weight * error)
            squares += units(weight * error * error)
            found += units(ill[row] if value >= cut else 0.0)
            alarms += units(well[row] if value >= cut else 0.0)
            out = (bits_of(1.0 + abs(value - centre) * scale) - bits_of(1.0)) >> (52 - STEPS)
            keys[row] = 4 * (BINS // 2 + pick(value < centre, ~out, out))
        for row in range(len(some)):
            u = (some[row] - centre) * scale
            add_four(bins, keys[row], ill[row], well[row], ill[row] * u, well[row] * u)
    return centre, spread, risks * UNIT, errors * UNIT, squares * UNIT, found * UNIT, alarms * UNIT


@kernel
def read_bins(
    bins: ConstFloats, matrix: Floats, outcomes: Bytes, counts: Floats
) -> tuple[float, int, int]:
    """Return the ROC area, the bins that are used, and the rows of a matrix for `kernels.newton`.

    Each class of a bin is a row: 1, and the mean u.
    """
    cases = controls = ordered = 0.0
    used = rows = 0
    for at in range(0, len(bins), 4):
        ordered += bins[at] * (controls + bins[at + 1] / 2)
        cases, controls = cases + bins[at], controls + bins[at + 1]
        used += bins[at] + bins[at + 1] > 0
        for kind in range(2):
            if bins[at + kind] > 0:
                matrix[WIDTH * rows + 1] = bins[at + 2 + kind] / bins[at + kind]
                outcomes[rows], counts[rows] = 1 - kind, bins[at + kind]
                rows += 1
    counts[rows : rows + WIDTH] = 0
    return ordered / (cases * controls), used, -(-rows // WIDTH) * WIDTH
