"""The sums of eight probes at once, over a selection of `kernels.sparse`.

Each effect, residual and sum is a vector, with a lane for each probe. A row's entries are then
walked once for all eight, and adding to a vector takes no longer than adding to a number.
"""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import (
    Bytes,
    Codes,
    ConstBytes,
    ConstCodes,
    ConstFloats,
    ConstShorts,
    Floats,
)
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.likelihood import weigh
from oddsmill.kernels.machine import address_of
from oddsmill.kernels.sparse import copy_diagonal
from oddsmill.kernels.vectors import (
    WIDTH,
    add_product,
    multiply_add,
    prefetch,
    store,
    times,
    vector_at,
)

TILE = 64
# A record's row lies anywhere in its block, so it is fetched so many records before it is needed.
AHEAD = 8


@step
def add_pairs(
    places: ConstShorts,
    values: ConstFloats,
    first: int,
    stop: int,
    weight: Any,
    side: int,
    matrix: Floats,
) -> None:
    """Without values, leave the intercept's products with the other features to `copy_diagonal`."""
    if not len(values):
        add_product(matrix, 0, weight, 1.0)
        first += 1
    for i in range(np.uint64(first), np.uint64(stop)):
        line, j = places[i] * side, np.uint64(first)
        share = times(weight, values[i]) if len(values) else weight
        while True:  # as in `add_cross_products`
            add_product(matrix, line + places[j] * WIDTH, share, values[j] if len(values) else 1.0)
            j += np.uint64(1)
            if j > i:
                break


@kernel
def sum_rows(
    starts: ConstCodes,
    places: ConstShorts,
    values: ConstFloats,
    outcomes: ConstBytes,
    counts: ConstFloats,
    folds: ConstBytes,
    masks: ConstFloats,
    effects: ConstFloats,
    room: Floats,
    tile_outcomes: Bytes,
    errors: Floats,
    deviances: Floats,
    gradient: Floats,
    information: Floats,
    squares: Floats,
) -> None:
    """Add to the sums. The gradient and the matrices I and D of `regression.sandwich` may be empty.

    A row has one or more `counts`, each for the lanes of a mask, from that of its fold on. Any
    `errors` receive the residual of one record of each row. With no gradient, only they are
    of use, and each row is taken once, which is quicker. `room` holds four tiles.
    """
    cells, side, parts = TILE * WIDTH, len(effects), len(counts) // len(outcomes)
    log_odds, shares = room[:cells], room[cells : 2 * cells]
    residuals, weights = room[2 * cells : 3 * cells], room[3 * cells :]
    for first in range(0, len(outcomes), TILE):
        size = min(TILE, len(outcomes) - first)
        for at in range(size):
            row, total = np.uint64(first + at), times(0.0, 0.0)
            for i in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
                value = values[i] if len(values) else 1.0
                total = multiply_add(vector_at(effects, places[i] * WIDTH), value, total)
            store(log_odds, at * WIDTH, total)
            share = times(0.0, 0.0)
            for part in range(parts):
                count = counts[np.uint64((first + at) * parts + part)] if len(gradient) else 1.0
                share = multiply_add(vector_at(masks, (folds[row] + part) * WIDTH), count, share)
            store(shares, at * WIDTH, share)
            outcome = outcomes[row]
            for lane in range(WIDTH):
                tile_outcomes[at * WIDTH + lane] = outcome
        weigh(log_odds[: size * WIDTH], tile_outcomes, shares, residuals, weights, deviances)
        each = errors[first * WIDTH : (first + size) * WIDTH]
        for cell in range(len(each) if len(gradient) else 0):
            each[cell] = residuals[cell] / (shares[cell] if shares[cell] > 0 else 1.0)
        for cell in range(0 if len(gradient) else len(each)):
            each[cell] = residuals[cell]
        for at in range(size if len(gradient) else 0):
            start, stop = starts[np.uint64(first + at)], starts[np.uint64(first + at + 1)]
            residual = vector_at(residuals, at * WIDTH)
            for i in range(np.uint64(start), np.uint64(stop)):
                add_product(
                    gradient, places[i] * WIDTH, residual, values[i] if len(values) else 1.0
                )
            if len(information):
                add_pairs(
                    places, values, start, stop, vector_at(weights, at * WIDTH), side, information
                )
            if len(squares):
                square = times(residual, vector_at(each, at * WIDTH))
                add_pairs(places, values, start, stop, square, side, squares)
    if not len(values):
        copy_diagonal(information, len(effects) // WIDTH, WIDTH)
        copy_diagonal(squares, len(effects) // WIDTH, WIDTH)


@kernel
def square_units(
    starts: ConstCodes,
    places: ConstShorts,
    values: ConstFloats,
    members: ConstCodes,
    weights: ConstFloats,
    sizes: ConstCodes,
    repeats: ConstFloats,
    errors: ConstFloats,
    scores: Floats,
    latest: Codes,
    listed: Codes,
    matrix: Floats,
) -> None:
    """Add each unit's score times itself to the matrix M, as often as any `repeats` say.

    The records' `weights` may be empty. `scores` and `latest` start as zeros, with a place for each
    feature, and `listed` has one more.
    """
    member, features = 0, len(scores) // WIDTH
    for unit in range(len(sizes)):
        size = 0
        for _ in range(sizes[unit]):
            row = np.uint64(members[np.uint64(member)])
            weight = weights[np.uint64(member)] if len(weights) else 1.0
            error = times(vector_at(errors, np.int64(row) * WIDTH), weight)
            member += 1
            ahead = members[np.uint64(min(member + AHEAD, len(members) - 1))]
            prefetch(address_of(errors) + 8 * WIDTH * ahead)
            prefetch(address_of(places) + 2 * starts[np.uint32(ahead)])
            for i in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
                place = places[i]
                add_product(scores, place * WIDTH, error, values[i] if len(values) else 1.0)
                listed[np.uint64(size)] = place * WIDTH
                size += latest[place] <= unit
                latest[place] = unit + 1
        repeat = vector_at(repeats, unit * WIDTH) if len(repeats) else times(1.0, 1.0)
        for one in range(size - 1, -1, -1):
            at, other = listed[np.uint64(one)], 0
            share = times(vector_at(scores, at), repeat)
            while True:
                # Keeping to one side of the diagonal halves what must stay in the cache.
                beside = listed[np.uint64(other)]
                cell = max(at, beside) * features + min(at, beside)
                add_product(matrix, cell, share, vector_at(scores, beside))
                other += 1
                if other > one:
                    break
            store(scores, at, times(0.0, 0.0))
