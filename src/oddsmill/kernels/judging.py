"""How well models do on a whole population, with no sorting.

A model's log-odds are counted as u, their distance from a centre in spreads. Each doubling of
1 + |u| has 2**STEPS bins. A bin counts its cases and its controls, and sums the u of each.
"""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, ConstFloats, Floats, Integers
from oddsmill.kernels.compile import kernel, operation, routine, step
from oddsmill.kernels.lanes import transposed
from oddsmill.kernels.machine import (
    _address,
    address_of,
    array_at,
    bits_of,
    cgutils,
    float_of,
    fma,
    ir,
    types,
)
from oddsmill.kernels.newton import add_multiples, ascend
from oddsmill.kernels.probabilities import LOG2_E, TAYLOR
from oddsmill.kernels.vectors import WIDTH, prefer_wide_vectors, prefetch, store, times, vector_at

STEPS, DOUBLINGS = 6, 16
BINS = 2 * DOUBLINGS << STEPS
STRETCH = 1024
# Lines and models lie no power of 2 apart, or they would compete for the same places in a cache.
LINE, MODEL = STRETCH + 5 * WIDTH, 4 * BINS + 168 * WIDTH
# The numbers to work in: u, the risks, and the log-odds of WIDTH models.
ROOM = (2 + WIDTH) * LINE
# Beside this, a number within 2 of 0 is a whole number of units, and sums of those vectorise.
ANCHOR, UNIT = 6.0, 2.0**-50
# A model's totals, in those units: its risks, their distances from the best, the squares of
# those, and the gains of the records that reach the cut.
TOTALS = 4
# The slope's regression counts as if on so many cases, which sets how closely it converges.
CASES = 1000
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
def anchored(weight: float, number: Any) -> int:
    return int(bits_of(fma(weight, number, ANCHOR)))


@step
def rough_risk(power: Any) -> Any:
    """Return 1 / (1 + 2**power). Single precision is quicker, and suits a mean."""
    power = min(max(power, np.float32(-100)), np.float32(100))
    whole = np.rint(power)
    rest, c = power - whole, SERIES
    square = rest * rest
    even = single_fma(single_fma(single_fma(c[6], square, c[4]), square, c[2]), square, c[0])
    odd = single_fma(single_fma(c[5], square, c[3]), square, c[1])
    odds = np.float32(single_fma(odd, rest, even)).view(np.int32) + (np.int32(whole) << 23)
    return np.float32(1) / (np.float32(1) + np.int32(odds).view(np.float32))


@step
def key_of(u: Any) -> int:
    """Return where the bin of a single-precision u starts."""
    bits = np.float32(np.float32(1) + abs(u)).view(np.int32)
    out = min(np.int32((bits >> (23 - STEPS)) - (127 << STEPS)), np.int32(BINS // 2 - 1))
    return int(4 * (BINS // 2 + (out ^ (np.float32(u).view(np.int32) >> 31))))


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
    singles = array_at(address_of(room) + 8 * LINE, STRETCH, np.float32)
    prefer_wide_vectors()
    # Twice as many single numbers fit a vector, but only in a loop that has no others.
    for row in range(len(log_odds)):
        room[row] = u = (log_odds[row] - centre) * scale
        singles[row], keys[row] = log_odds[row] * -LOG2_E, np.float32(u).view(np.int32)
    for row in range(len(log_odds)):
        singles[row] = rough_risk(singles[row])
        keys[row] = key_of(np.int32(keys[row]).view(np.float32))
    for row in range(len(log_odds)):
        risk, weight = np.float64(singles[row]), weights[row]
        error = abs(risk - best[row])
        risks += anchored(weight, risk)
        errors += anchored(weight, error)
        squares += anchored(weight, error * error)
        gained += anchored(gains[row] if log_odds[row] >= cut else 0.0, 1.0)
    for place, total in enumerate((risks, errors, squares, gained)):
        totals[place] += total - len(log_odds) * bits_of(ANCHOR)  # Both wrap around.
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
def turn(matrix: ConstFloats, side: int, tile: Floats) -> None:
    """Lay out each two vectors of rows column by column."""
    for first in range(0, len(matrix) // side, WIDTH):
        start = (first & -2 * WIDTH) * side + (first & WIDTH)
        for left in range(0, side, WIDTH):
            a = b = c = d = e = f = g = h = times(0.0, 0.0)
            for row in range(WIDTH):
                vector = vector_at(matrix, (first + row) * side + left)
                a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, vector
            for lane, vector in enumerate(transposed((a, b, c, d, e, f, g, h))):
                store(tile, start + 2 * WIDTH * (left + lane), vector)


@routine
def multiply(tile: ConstFloats, side: int, slopes: ConstFloats, ahead: int, out: Floats) -> None:
    """Give WIDTH models their log-odds on a stretch. `slopes` holds a vector for each column.

    Meanwhile fetch a quarter of a stretch, from the address `ahead`.
    """
    for first in range(0, len(tile) // side, 2 * WIDTH):
        for line in range(side // 2):
            prefetch(ahead + 2 * first * side + 8 * WIDTH * line)
        zero = times(0.0, 0.0)
        early = late = (zero, zero, zero, zero, zero, zero, zero, zero)
        for column in range(len(slopes) // WIDTH):
            at = first * side + 2 * WIDTH * column
            eight = array_at(address_of(slopes) + 8 * WIDTH * column, WIDTH, np.float64)
            early = add_multiples(vector_at(tile, at), eight, early)
            late = add_multiples(vector_at(tile, at + WIDTH), eight, late)
        for lane in range(WIDTH):
            store(out, lane * LINE + first, early[lane])
            store(out, lane * LINE + first + WIDTH, late[lane])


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

    `slopes` holds them in groups of WIDTH. Past ROOM, the `room` holds a stretch of the matrix.
    """
    population, models = (pairs, weights, gains, best, cut), len(frames) // 2
    each, out, tile = len(slopes) // -(-models // WIDTH), room[2 * LINE :], room[ROOM:]
    for first in range(0, len(weights), STRETCH):
        size, rows = min(STRETCH, len(weights) - first), matrix[first * side :][: STRETCH * side]
        turn(rows, side, tile)
        for model in range(models):
            if model % WIDTH == 0:
                group = model // WIDTH
                ahead = address_of(rows) + 2 * (4 + group) * len(rows)
                multiply(
                    tile[: (size + 2 * WIDTH - 1 & -2 * WIDTH) * side],
                    side,
                    slopes[group * each :][:each],
                    ahead,
                    out,
                )
            some, frame = out[model % WIDTH * LINE :][:size], frames[2 * model :]
            own, sums = bins[MODEL * model :], totals[TOTALS * model :]
            count_stretch(some, first, population, frame, room, keys, own, sums)


@routine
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


@kernel
def read_models(
    bins: ConstFloats,
    frames: ConstFloats,
    prevalence: float,
    matrix: Floats,
    outcomes: Bytes,
    counts: Floats,
    room: Floats,
    out: Floats,
) -> None:
    """Give each model the three numbers of `read_bins`, and its calibration slope.

    That regression starts from the model's own line, and if that fails from a flat one.
    """
    line, nothing = room[:WIDTH], frames[:0]
    for model in range(len(frames) // 2):
        own, found = bins[MODEL * model :][: 4 * BINS], out[4 * model :]
        found[0], found[1], found[2], used, rows = read_bins(own, matrix, outcomes, counts)
        for row in range(rows):
            counts[row] *= CASES / min(prevalence, 1 - prevalence)
        centre, spread, found[3] = frames[2 * model], frames[2 * model + 1], math.nan
        for start in ((centre, spread), (math.log(prevalence / (1 - prevalence)), 0.0)):
            line[:] = 0
            line[0], line[1] = start
            given = matrix[: rows * WIDTH], outcomes, counts[:rows], 2, nothing, nothing, 1e-3
            if used > 1 and not math.isnan(ascend(*given, line, room[WIDTH:])):
                found[3] = line[1] / spread
                break
