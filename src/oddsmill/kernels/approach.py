"""Newton's method in single precision, which leaves `kernels.newton` little more than a check.

A vector of `kernels.vectors` here holds sixteen single numbers, each of another row. So the
matrix lies in tiles of TILE rows, and each of those column by column.
"""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import ConstBytes, ConstFloats, Floats
from oddsmill.kernels.cholesky import factorise, substitute
from oddsmill.kernels.compile import kernel, operation, routine, step
from oddsmill.kernels.judging import rough_risk
from oddsmill.kernels.lanes import transposed
from oddsmill.kernels.machine import address_of, array_at, types
from oddsmill.kernels.newton import NEAR, QUICK, ROOM, ascend, sum_of
from oddsmill.kernels.probabilities import LOG2_E
from oddsmill.kernels.singles import LANES, as_singles, fused, interleaved
from oddsmill.kernels.vectors import WIDTH, prefer_wide_vectors, store, times, vector_at

# A tile's column is WIDTH vectors, and takes the room of LINE doubles.
LINE, TILE = WIDTH * WIDTH, 2 * WIDTH * WIDTH
MOST_STEPS = 16
# Single precision cannot be trusted with a column that the others leave less than this share of.
DOUBTFUL = 1e-4
# It is over once a short step gains less than this for each row.
SHORT, CLOSE = 1e-2, 1e-9


@operation
def total_of(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return sum_of(builder, as_singles(builder, arguments[0]))

    return types.float32(vector), emit


@routine
def lay_out(matrix: ConstFloats, side: int, tiles: Floats) -> None:
    rows = len(matrix) // side
    tiles[rows // TILE * side * LINE :] = 0
    for first in range(0, rows, LANES):
        start = first // TILE * side * LINE + first % TILE // 2
        for left in range(0, side, WIDTH):
            a = b = c = d = e = f = g = h = zero = times(0.0, 0.0)
            for pair in range(WIDTH):
                cell, both = (first + 2 * pair) * side + left, zero
                if pair < WIDTH // 2 or first + WIDTH < rows:
                    both = interleaved(vector_at(matrix, cell), vector_at(matrix, cell + side))
                a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, both
            for lane, vector in enumerate(transposed((a, b, c, d, e, f, g, h))):
                store(tiles, start + LINE * (left + lane), vector)


@step
def add_products(tile: ConstFloats, columns: int, line: Any, sums: Floats) -> None:
    """Add to a vector for each of the first columns its products with a `line` of vectors."""
    for column in range(columns):
        one, other = vector_at(sums, column * WIDTH), times(0.0, 0.0)
        for lane in range(WIDTH):
            cells = vector_at(tile, column * LINE + lane * WIDTH)
            one, other = other, fused(cells, line[lane], one)
        store(sums, column * WIDTH, fused(one, np.float32(1), other))


@step
def line_of(numbers: ConstFloats, at: int) -> Any:
    a = b = c = d = e = f = g = h = times(0.0, 0.0)
    for lane in range(WIDTH):
        a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, vector_at(numbers, at + lane * WIDTH)
    return a, b, c, d, e, f, g, h


@routine
def sum_tile(
    tile: ConstFloats, outcomes: ConstBytes, at: ConstFloats, renews: bool, room: Floats
) -> None:
    """Past two lines, the `room` holds a vector for each of the gradient's sums and the others."""
    prefer_wide_vectors()
    size, sums = len(at), room[2 * LINE :]
    a = b = c = d = e = f = g = h = times(0.0, 0.0)
    for column in range(size):
        slope = np.float32(at[column] * -LOG2_E)
        for lane in range(WIDTH):
            total = fused(vector_at(tile, column * LINE + lane * WIDTH), slope, a)
            a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, total
    for lane, total in enumerate((a, b, c, d, e, f, g, h)):
        store(room, lane * WIDTH, total)
    singles = array_at(address_of(room), 2 * TILE, np.float32)
    for row in range(TILE):
        risk = rough_risk(singles[row])
        singles[row], singles[TILE + row] = -risk, risk * (np.float32(1) - risk)
    for row in range(min(TILE, len(outcomes))):
        singles[row] += np.float32(outcomes[row])
    add_products(tile, size, line_of(room, 0), sums)
    weights, zero = line_of(room, LINE), times(0.0, 0.0)
    for top in range(size if renews else 0):
        for lane in range(WIDTH):
            product = fused(vector_at(tile, top * LINE + lane * WIDTH), weights[lane], zero)
            a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, product
        own = sums[(size + top * (top + 1) // 2) * WIDTH :]
        add_products(tile, top + 1, (a, b, c, d, e, f, g, h), own)


@routine
def approach(
    matrix: ConstFloats,
    outcomes: ConstBytes,
    penalty: ConstFloats,
    at: Floats,
    information: Floats,
    room: Floats,
) -> bool:
    """Move `at` close to where `ascend` ends, or fail.

    The `information` is a guess that serves for the first step, and ends as that of the rows.
    """
    size, rows = len(at), len(outcomes)
    side, end = len(matrix) // rows, 2 * LINE + size * (size + 3) // 2 * WIDTH
    sums, tiles = room[2 * LINE : end], room[end : len(room) - (2 + side) * side]
    gradient, step, factor = room[-side:], room[-2 * side :], room[-(2 + side) * side :]
    lay_out(matrix, side, tiles)
    last_gain, renews = math.inf, False
    for taken in range(MOST_STEPS):
        sums[: len(sums) if renews else size * WIDTH] = 0
        for first in range(0, rows, TILE):
            sum_tile(tiles[first // 2 * side :], outcomes[first:], at, renews, room)
        for row in range(size):
            gradient[row] = total_of(vector_at(sums, row * WIDTH))
            for column in range(size if len(penalty) else 0):
                gradient[row] -= penalty[row * size + column] * at[column]
            step[row] = gradient[row]
        if renews or not taken:
            for row in range(size):
                for column in range(row + 1):
                    cell, own = row * side + column, size + row * (row + 1) // 2 + column
                    if renews:
                        information[cell] = total_of(vector_at(sums, own * WIDTH))
                    added = penalty[row * size + column] if len(penalty) else 0.0
                    factor[cell] = information[cell] + added
            if not factorise(factor, size, side, DOUBTFUL):
                break
        substitute(factor, size, side, step)
        gain = longest = 0.0
        for row in range(size):
            at[row] += step[row]
            gain, longest = gain + step[row] * gradient[row], max(longest, abs(step[row]))
        if taken and gain < CLOSE * rows and longest < SHORT:
            return True
        renews = not taken or gain > min(NEAR, QUICK * last_gain)
        last_gain = gain if taken else math.inf
    return False


@kernel
def climb_from_near(
    matrix: ConstFloats,
    outcomes: ConstBytes,
    ones: ConstFloats,
    penalty: ConstFloats,
    start: ConstFloats,
    guess: ConstFloats,
    scale: float,
    enough: float,
    at: Floats,
    room: Floats,
) -> float:
    """Do as `newton.climb` for rows that count once. The information may be near scale * guess."""
    size, side = len(start), len(at)
    known, room = room[: len(guess)], room[side * side :]
    for place in range(len(guess)):
        known[place] = guess[place] * scale
    for tries in (len(guess) > 0, False):
        for place in range(side):
            at[place] = start[place] if place < size else 0.0
        if tries and approach(matrix, outcomes, penalty, at[:size], known, room):
            return ascend(matrix, outcomes, ones, size, penalty, known, enough, at, room)
    return ascend(matrix, outcomes, ones, size, penalty, known[:0], enough, at, room)


def room_for(rows: int, side: int) -> int:
    """That of the tiles, of their sums, and of `ascend`."""
    return (2 - rows // -TILE * side) * LINE + side * (side + 3) * (2 + WIDTH // 2) + ROOM
