"""Newton's method on a design matrix that fits the cache, with no return to Python between steps.

The matrix lies row by row. Its lines are padded with zeros to the length of the coefficients, a
multiple of WIDTH, and its rows to such a multiple with some that count 0.
"""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import ConstBytes, ConstCodes, ConstFloats, ConstIntegers, Floats
from oddsmill.kernels.cholesky import factorise, substitute
from oddsmill.kernels.compile import kernel, operation, routine, step
from oddsmill.kernels.lanes import lane_sums
from oddsmill.kernels.likelihood import weigh
from oddsmill.kernels.machine import address_of, array_at, ir, types
from oddsmill.kernels.vectors import (
    WIDTH,
    add_product,
    multiply_add,
    prefetch,
    store,
    times,
    vector_at,
)

STRETCH, AHEAD = 128, 32
# A matrix of more numbers is fetched ahead of its use.
CACHED = 1 << 17
# The numbers that `sum_rows` works in. `climb` needs two lines and a matrix more.
ROOM = 3 * STRETCH + WIDTH
MOST_STEPS = 40
# A column that the others leave less than this share of, or a long step that gains less than FLAT,
# is a matter for `regression.newton`, whose own limits are a hundred times finer.
DOUBTFUL, FLAT, LONG = 1e-9, 1e-5, 0.2
# The information is kept from step to step once the gain is this small, and this share of the last.
NEAR, QUICK = 2.0, 0.04
SHORT = 1e-4


@routine
def add_squares(tile: ConstFloats, weights: ConstFloats, side: int, squares: Floats) -> None:
    """Add X' W X in squares of eight, those on and below the diagonal. Each stays in registers."""
    for top in range(0, side, WIDTH):
        for left in range(0, top + 1, WIDTH):
            a = b = c = d = e = f = g = h = times(0.0, 0.0)
            for row in range(len(weights)):
                weighed = times(vector_at(tile, row * side + left), weights[row])
                x = array_at(address_of(tile) + 8 * (row * side + top), WIDTH, np.float64)
                a, b = multiply_add(weighed, x[0], a), multiply_add(weighed, x[1], b)
                c, d = multiply_add(weighed, x[2], c), multiply_add(weighed, x[3], d)
                e, f = multiply_add(weighed, x[4], e), multiply_add(weighed, x[5], f)
                g, h = multiply_add(weighed, x[6], g), multiply_add(weighed, x[7], h)
            for line, total in enumerate((a, b, c, d, e, f, g, h)):
                add_product(squares, (top + line) * side + left, total, 1.0)


def sum_of(builder: Any, vector: Any) -> Any:
    """Emit the sum of a vector's numbers, by adding its halves until one is left."""
    place = ir.IntType(32)
    while half := vector.type.count // 2:
        halves = (ir.VectorType(place, half)([*range(at, at + half)]) for at in (0, half))
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, h) for h in halves))
    return builder.extract_element(vector, place(0))


@operation
def add_lanes(typing: Any, vector: Any) -> Any:
    return types.float64(vector), lambda context, builder, signature, given: sum_of(builder, *given)


@step
def add_multiples(vector: Any, x: ConstFloats, totals: Any) -> Any:
    """Add a vector to each of WIDTH totals, times that one's number."""
    a, b, c, d, e, f, g, h = totals
    a, b = multiply_add(vector, x[0], a), multiply_add(vector, x[1], b)
    c, d = multiply_add(vector, x[2], c), multiply_add(vector, x[3], d)
    e, f = multiply_add(vector, x[4], e), multiply_add(vector, x[5], f)
    g, h = multiply_add(vector, x[6], g), multiply_add(vector, x[7], h)
    return a, b, c, d, e, f, g, h


@kernel
def sum_powers(matrix: ConstFloats, counts: ConstFloats, out: Floats) -> None:
    """Set each column's sum, and after those each one's sum of squares."""
    side = len(out) // 2
    out[:] = 0
    for first in range(0, len(counts), AHEAD):
        for left in range(0, side, WIDTH):
            sums, squares = vector_at(out, left), vector_at(out, side + left)
            for row in range(first, min(first + AHEAD, len(counts))):
                vector = vector_at(matrix, row * side + left)
                counted = times(vector, counts[np.uint64(row)])
                sums = multiply_add(counted, 1.0, sums)
                squares = multiply_add(counted, vector, squares)
            store(out, left, sums)
            store(out, side + left, squares)


@kernel
def take_rows(matrix: ConstFloats, side: int, rows: ConstCodes, out: Floats) -> None:
    for at in range(len(rows)):
        later = address_of(matrix) + 8 * side * rows[min(at + AHEAD, len(rows) - 1)]
        for left in range(0, side, WIDTH):
            prefetch(later + 8 * left)
            store(out, at * side + left, vector_at(matrix, rows[at] * side + left))


@kernel
def take_columns(matrix: ConstFloats, side: int, columns: ConstIntegers, out: Floats) -> None:
    """Leave the padding of `out` as it is."""
    rows = len(matrix) // side
    for row in range(rows):
        line, into = matrix[row * side :], out[row * (len(out) // rows) :]
        for place in range(len(columns)):
            into[place] = line[np.uint64(columns[place])]


@routine
def sum_rows(
    matrix: ConstFloats,
    outcomes: ConstBytes,
    counts: ConstFloats,
    at: ConstFloats,
    room: Floats,
    gradient: Floats,
    squares: Floats,
) -> float:
    """Return the deviance. Set the gradient, and the information's lower half if there is room."""
    side, deviances = len(at), room[3 * STRETCH : ROOM]
    deviances[:], gradient[:], squares[:] = 0, 0, 0
    stretch = STRETCH if side <= 3 * WIDTH else STRETCH // 2  # It stays in the nearest cache.
    for first in range(0, len(counts), stretch):
        size, tile = min(stretch, len(counts) - first), matrix[first * side :]
        ahead = address_of(tile) + 8 * stretch * side
        log_odds, residuals = room[:size], room[STRETCH : STRETCH + size]
        weights = room[2 * STRETCH : 2 * STRETCH + size]
        for row in range(0, size, WIDTH):
            a = b = c = d = e = f = g = h = times(0.0, 0.0)
            for left in range(0, side, WIDTH):
                slopes, cell = vector_at(at, left), row * side + left
                for line in range(WIDTH):
                    total = multiply_add(vector_at(tile, cell + line * side), slopes, a)
                    a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, total
            store(log_odds, row, lane_sums((a, b, c, d, e, f, g, h)))
        weigh(log_odds, outcomes[first:], counts[first:], residuals, weights, deviances)
        for left in range(0, side, WIDTH):
            a, b = vector_at(gradient, left), times(0.0, 0.0)
            c = d = b
            for row in range(0, size, 4):
                four, cell = residuals[row:], row * side + left
                for line in range(4 if len(matrix) > CACHED else 0):
                    prefetch(ahead + 8 * (left * stretch + (row + line) * WIDTH))
                a = multiply_add(vector_at(tile, cell), four[0], a)
                b = multiply_add(vector_at(tile, cell + side), four[1], b)
                c = multiply_add(vector_at(tile, cell + 2 * side), four[2], c)
                d = multiply_add(vector_at(tile, cell + 3 * side), four[3], d)
            store(
                gradient, left, multiply_add(multiply_add(a, 1.0, b), 1.0, multiply_add(c, 1.0, d))
            )
        if len(squares):
            add_squares(tile, weights, side, squares)
    return float(add_lanes(vector_at(deviances, 0)))


@kernel
def sum_matrix(
    matrix: ConstFloats,
    outcomes: ConstBytes,
    counts: ConstFloats,
    at: ConstFloats,
    room: Floats,
    gradient: Floats,
    squares: Floats,
) -> float:
    return sum_rows(matrix, outcomes, counts, at, room, gradient, squares)


@kernel
def find_leverages(
    matrix: ConstFloats, counts: ConstFloats, at: ConstFloats, inverse: ConstFloats, out: Floats
) -> None:
    """Give each row its count times p (1 - p) x' inverse x."""
    side = len(at)
    for row in range(len(counts)):
        line = matrix[row * side :][:side]
        log_odds = form = times(0.0, 0.0)
        for left in range(0, side, WIDTH):
            a = b = times(0.0, 0.0)
            for pair in range(side // 2):
                cell = 2 * pair * side + left
                a = multiply_add(vector_at(inverse, cell), line[2 * pair], a)
                b = multiply_add(vector_at(inverse, cell + side), line[2 * pair + 1], b)
            form = multiply_add(multiply_add(a, 1.0, b), vector_at(line, left), form)
            log_odds = multiply_add(vector_at(at, left), vector_at(line, left), log_odds)
        small = math.exp(-abs(add_lanes(log_odds)))
        out[row] = counts[row] * small / (1 + small) ** 2 * add_lanes(form)


@routine
def ascend(
    matrix: ConstFloats,
    outcomes: ConstBytes,
    counts: ConstFloats,
    size: int,
    penalty: ConstFloats,
    known: ConstFloats,
    enough: float,
    at: Floats,
    room: Floats,
) -> float:
    """Move the first `size` coefficients to the least deviance + b' penalty b, which is unique.

    The last step gains less than `enough`. Return the deviance, or NaN if the optimum is not plain.
    If the information near `at` is `known`, it is not summed again.
    """
    side = len(at)
    gradient, step = room[ROOM : ROOM + side], room[ROOM + side : ROOM + 2 * side]
    squares = room[ROOM + 2 * side : ROOM + (2 + side) * side]
    least, last_gain, renews = math.inf, math.inf, True
    step[:] = 0
    for taken in range(MOST_STEPS):
        is_known = taken == 0 and len(known) > 0
        for place in range(len(known) if is_known else 0):
            squares[place] = known[place]
        wanted = squares[: len(squares) if renews and not is_known else 0]
        loss = deviance = sum_rows(matrix, outcomes, counts, at, room, gradient, wanted)
        for row in range(size if len(penalty) else 0):
            for column in range(size):
                cell = penalty[row * size + column]
                gradient[row] -= cell * at[column]
                loss += cell * at[row] * at[column]
                squares[row * side + column] += cell if renews else 0.0
        if not loss <= least + 1e-12 * (deviance + 1e3):
            for row in range(size):
                step[row] /= 2
                at[row] -= step[row]
            renews = True
            continue
        if renews and not factorise(squares, size, side, DOUBTFUL):
            break
        for row in range(size):
            step[row] = gradient[row]
        substitute(squares, size, side, step)
        gain = longest = 0.0
        for row in range(size):
            at[row] += step[row]
            gain, longest = gain + step[row] * gradient[row], max(longest, abs(step[row]))
        least = loss
        if gain < enough and longest < SHORT:
            return deviance - gain
        if gain < FLAT and longest > LONG and not len(penalty):
            break
        last_gain, renews = gain, gain > min(NEAR, QUICK * last_gain)
    return math.nan


@kernel
def climb(
    matrix: ConstFloats,
    outcomes: ConstBytes,
    counts: ConstFloats,
    size: int,
    penalty: ConstFloats,
    enough: float,
    at: Floats,
    room: Floats,
) -> float:
    return ascend(matrix, outcomes, counts, size, penalty, penalty[:0], enough, at, room)
