"""How well models do on a whole population, with no sorting.

A model's log-odds are counted as u, their distance from a centre in spreads. Each doubling of
1 + |u| has 2**STEPS bins. A bin counts its cases and its controls, and sums the u of each.
"""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, ConstFloats, Floats, Integers
from oddsmill.kernels.compile import kernel, operation, routine, step
from oddsmill.kernels.dense import transposed
from oddsmill.kernels.machine import (
    _address,
    address_of,
    bits_of,
    cgutils,
    float_of,
    fma,
    ir,
    types,
)
from oddsmill.kernels.probabilities import LOG2_E, TAYLOR
from oddsmill.kernels.vectors import WIDTH, multiply_add, prefetch, store, times, vector_at

STEPS, DOUBLINGS = 6, 16
BINS = 2 * DOUBLINGS << STEPS
STRETCH = 1024
# The numbers to work in: u, and the log-odds of WIDTH models.
ROOM = (1 + WIDTH) * STRETCH
# Beside this, a number within 2 of 0 is a whole number of units, and sums of those vectorise.
ANCHOR, UNIT = 6.0, 2.0**-50
# A model's totals, in those units: its risks, their distances from the best, the squares of
# those, and the gains of the records that reach the cut.
TOTALS = 4
# The series of 2**x.
SERIES = tuple(np.float32(TAYLOR[power] / LOG2_E**power) for power in range(7))


def _fused(builder: Any, *terms: Any) -> Any:
    kind = terms[0].type
    name = "llvm.fma.f32" if kind == ir.FloatType() else "llvm.fma.v4f64"
    called = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name)
    return builder.call(called, terms)


@operation
def single_fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), lambda context, builder, signature, terms: _fused(builder, *terms)


@operation
def add_moments(typing: Any, bins: Any, at: Any, pairs: Any, start: Any, u: Any) -> Any:
    """Add a pair of numbers, and u times each, to four bins."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into = _address(context, builder, bins, arguments[0], arguments[1], 4)
        pair = builder.load(
            _address(context, builder, pairs, arguments[2], arguments[3], 2), align=1
        )
        places, four = ir.VectorType(ir.IntType(32), 4), ir.VectorType(ir.DoubleType(), 4)
        first = builder.insert_element(four(None), arguments[4], ir.IntType(32)(0))
        # Blending in the ones by arithmetic keeps the compiler from making a slow shuffle of it.
        us = builder.shuffle_vector(first, first, places(None))
        factors = _fused(builder, us, four([0.0, 0.0, 1.0, 1.0]), four([1.0, 1.0, 0.0, 0.0]))
        twice = builder.shuffle_vector(pair, pair, places([0, 1, 0, 1]))
        builder.store(_fused(builder, twice, factors, builder.load(into, align=1)), into, align=1)

    return types.void(bins, types.int64, pairs, types.int64, types.float64), emit


@step
def units(weight: float, number: Any) -> int:
    return int(bits_of(fma(weight, number, ANCHOR)) - bits_of(ANCHOR))


@step
def rough_odds(log_odds: float) -> Any:
    """Return the bits of the odds against. Single precision is quicker, and suits a mean."""
    power = min(max(np.float32(log_odds * -LOG2_E), np.float32(-100)), np.float32(100))
    whole = np.rint(power)
    rest, c = power - whole, SERIES
    square = rest * rest
    even = single_fma(single_fma(single_fma(c[6], square, c[4]), square, c[2]), square, c[0])
    odd = single_fma(single_fma(c[5], square, c[3]), square, c[1])
    return np.float32(single_fma(odd, rest, even)).view(np.int32) + (np.int32(whole) << 23)


@routine
def count_stretch(
    log_odds: ConstFloats,
    first: int,
    population: Any,
    frame: ConstFloats,
    room: Floats,
    keys: Codes,
    bins: Floats,
    totals: Integers,
) -> None:
    pairs, weights, gains, best, cut = population
    pairs, weights, gains, best = pairs[2 * first :], weights[first:], gains[first:], best[first:]
    centre, scale = frame[0], 1 / frame[1]
    risks = errors = squares = gained = 0
    for row in range(len(log_odds)):
        keys[row] = rough_odds(log_odds[row])
    for row in range(len(log_odds)):
        odds, weight = np.int32(keys[row]).view(np.float32), weights[row]
        risk = np.float64(np.float32(1) / (np.float32(1) + odds))
        error = abs(risk - best[row])
        risks += units(weight, risk)
        errors += units(weight, error)
        squares += units(weight, error * error)
        gained += units(gains[row] if log_odds[row] >= cut else 0.0, 1.0)
    for place, total in enumerate((risks, errors, squares, gained)):
        totals[place] += total
    for row in range(len(log_odds)):
        room[row] = u = (log_odds[row] - centre) * scale
        out = min((bits_of(1.0 + abs(u)) - bits_of(1.0)) >> (52 - STEPS), BINS // 2 - 1)
        keys[row] = 4 * (BINS // 2 + (out ^ (bits_of(u) >> 63)))
    # A load may have to wait until the places of earlier stores are known, so keys are read early.
    whole = len(log_odds) & -WIDTH
    for row in range(0, whole, WIDTH):
        k, us = keys[row:], room[row:]
        a, b, c, d, e, f, g, h = k[0], k[1], k[2], k[3], k[4], k[5], k[6], k[7]
        for lane, key in enumerate((a, b, c, d, e, f, g, h)):
            add_moments(bins, key, pairs, 2 * (row + lane), us[lane])
    for row in range(whole, len(log_odds)):
        add_moments(bins, keys[row], pairs, 2 * row, room[row])


@kernel
def count_log_odds(
    log_odds: ConstFloats,
    pairs: ConstFloats,
    weights: ConstFloats,
    gains: ConstFloats,
    best: ConstFloats,
    cut: float,
    frame: ConstFloats,
    room: Floats,
    keys: Codes,
    bins: Floats,
    totals: Integers,
) -> None:
    """`pairs` holds each record's weight as a case and as a control, which add up to 1 in all.

    The `frame` is the centre and the spread.
    """
    population = pairs, weights, gains, best, cut
    for first in range(0, len(weights), STRETCH):
        some = log_odds[first : first + STRETCH]
        count_stretch(some, first, population, frame, room, keys, bins, totals)


@routine
def multiply(matrix: ConstFloats, side: int, slopes: ConstFloats, out: Floats) -> None:
    """Give WIDTH models their log-odds on a stretch. `slopes` holds a vector for each column."""
    for first in range(0, len(matrix) // side, WIDTH):
        a = b = c = d = e = f = g = h = times(0.0, 0.0)
        for column in range(len(slopes) // WIDTH):
            vector, at = vector_at(slopes, WIDTH * column), first * side + column
            prefetch(address_of(matrix) + 8 * (len(matrix) + first * side + WIDTH * column))
            a = multiply_add(vector, matrix[np.uint64(at)], a)
            b = multiply_add(vector, matrix[np.uint64(at + side)], b)
            c = multiply_add(vector, matrix[np.uint64(at + 2 * side)], c)
            d = multiply_add(vector, matrix[np.uint64(at + 3 * side)], d)
            e = multiply_add(vector, matrix[np.uint64(at + 4 * side)], e)
            f = multiply_add(vector, matrix[np.uint64(at + 5 * side)], f)
            g = multiply_add(vector, matrix[np.uint64(at + 6 * side)], g)
            h = multiply_add(vector, matrix[np.uint64(at + 7 * side)], h)
        for lane, vector in enumerate(transposed((a, b, c, d, e, f, g, h))):
            store(out, lane * STRETCH + first, vector)


@kernel
def count_models(
    matrix: ConstFloats,
    side: int,
    slopes: ConstFloats,
    pairs: ConstFloats,
    weights: ConstFloats,
    gains: ConstFloats,
    best: ConstFloats,
    cut: float,
    frames: ConstFloats,
    room: Floats,
    keys: Codes,
    bins: Floats,
    totals: Integers,
) -> None:
    """Do `count_log_odds` for several models, in one pass over a matrix of `kernels.newton`.

    `slopes` holds them in groups of WIDTH.
    """
    population, models = (pairs, weights, gains, best, cut), len(frames) // 2
    each, out = len(slopes) // -(-models // WIDTH), room[STRETCH:]
    for first in range(0, len(weights), STRETCH):
        size, rows = min(STRETCH, len(weights) - first), matrix[first * side :][: STRETCH * side]
        for model in range(models):
            if model % WIDTH == 0:
                multiply(rows, side, slopes[model // WIDTH * each :][:each], out)
            some, frame = out[model % WIDTH * STRETCH :][:size], frames[2 * model :]
            own, sums = bins[4 * BINS * model :], totals[TOTALS * model :]
            count_stretch(some, first, population, frame, room, keys, own, sums)


@kernel
def read_bins(
    bins: ConstFloats, matrix: Floats, outcomes: Bytes, counts: Floats
) -> tuple[float, float, float, int, int]:
    """Return the ROC area with each bin as a tie, what that hides, the bins used, and the rows.

    It hides the order of a share of the pairs, which adds an amount to the area if each bin is
    evenly filled. Each class of a bin is a row of a `matrix` for `kernels.newton`: 1, its mean u.
    """
    cases = controls = ordered = hidden = added = 0.0
    used = rows = 0
    for at in range(0, len(bins), 4):
        if bins[at] + bins[at + 1] > 0:
            ordered += bins[at] * (controls + bins[at + 1] / 2)
            cases, controls, used = cases + bins[at], controls + bins[at + 1], used + 1
            for kind in range(2):
                if bins[at + kind] > 0:
                    matrix[WIDTH * rows + 1] = bins[at + 2 + kind] / bins[at + kind]
                    outcomes[rows], counts[rows] = 1 - kind, bins[at + kind]
                    rows += 1
            pairs = bins[at] * bins[at + 1]
            if pairs > 0:
                u = matrix[WIDTH * (rows - 2) + 1]
                gap = u - matrix[WIDTH * (rows - 1) + 1]
                hidden += pairs if abs(gap) > 1e-9 else 0.0
                added += pairs * gap * 2**STEPS / float_of(bits_of(1.0 + abs(u)) >> 52 << 52)
    counts[rows : rows + WIDTH] = 0
    every = cases * controls
    return ordered / every, hidden / every, added / every, used, -(-rows // WIDTH) * WIDTH
