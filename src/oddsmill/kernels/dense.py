"""The columns of a design matrix that every row has: numbers, less their centres.

They are read where they lie, by their `addresses`. A pass works on a few rows of all columns at a
time, so that each number comes from memory once.
"""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import (
    ConstBytes,
    ConstCodes,
    ConstFloats,
    ConstIntegers,
    ConstShorts,
    Floats,
)
from oddsmill.kernels.compile import kernel, operation, routine, step
from oddsmill.kernels.likelihood import weigh
from oddsmill.kernels.machine import address_of, array_at, fma, ir
from oddsmill.kernels.vectors import (
    WIDTH,
    add_product,
    multiply_add,
    prefetch,
    store,
    times,
    vector_at,
)

# So many rows are weighed at once, and so many are laid side by side for their products.
STRETCH, TILE = 256, 64


@step
def centred(address: int, vector: int, centre: float) -> Any:
    """Return a vector of a column's numbers, counted from an address, less their centre."""
    numbers = array_at(address + 8 * WIDTH * vector, WIDTH, np.float64)
    return multiply_add(vector_at(numbers, 0), 1.0, -centre)


@step
def add_columns(
    addresses: ConstIntegers, centres: ConstFloats, slopes: ConstFloats, first: int, out: Floats
) -> None:
    """Four vectors of rows stay in registers while all columns are added."""
    whole = len(out) & -(4 * WIDTH)
    for row in range(0, whole, 4 * WIDTH):
        a, b = vector_at(out, row), vector_at(out, row + WIDTH)
        c, d = vector_at(out, row + 2 * WIDTH), vector_at(out, row + 3 * WIDTH)
        for column in range(len(addresses)):
            address = addresses[column] + 8 * (first + row)
            centre, slope = centres[column], slopes[column]
            a = multiply_add(centred(address, 0, centre), slope, a)
            b = multiply_add(centred(address, 1, centre), slope, b)
            c = multiply_add(centred(address, 2, centre), slope, c)
            d = multiply_add(centred(address, 3, centre), slope, d)
        for place, total in enumerate((a, b, c, d)):
            store(out, row + place * WIDTH, total)
    for column in range(len(addresses)):
        values = array_at(addresses[column] + 8 * first, len(out), np.float64)
        for row in range(whole, len(out)):
            out[row] = fma(slopes[column], values[row] - centres[column], out[row])


@kernel
def add_slopes(
    addresses: ConstIntegers, centres: ConstFloats, slopes: ConstFloats, out: Floats
) -> None:
    add_columns(addresses, centres, slopes, 0, out)


@step
def add_gradient(address: int, centre: float, residuals: ConstFloats, out: Floats) -> None:
    """Add a column's products with the residuals to one vector, in any of its lanes."""
    values, whole = array_at(address, len(residuals), np.float64), len(residuals) & -(2 * WIDTH)
    even, odd = vector_at(out, 0), times(0.0, 0.0)
    for pair in range(whole // (2 * WIDTH)):
        row = 2 * WIDTH * pair
        prefetch(address + 8 * (row + STRETCH))
        prefetch(address + 8 * (row + STRETCH + WIDTH))
        even = multiply_add(centred(address, 2 * pair, centre), vector_at(residuals, row), even)
        later = vector_at(residuals, row + WIDTH)
        odd = multiply_add(centred(address, 2 * pair + 1, centre), later, odd)
    store(out, 0, multiply_add(even, 1.0, odd))
    for row in range(whole, len(residuals)):
        out[0] += (values[row] - centre) * residuals[row]


@operation
def transposed(typing: Any, vectors: Any) -> Any:
    """Turn the rows of a square of vectors into its columns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = [builder.extract_value(arguments[0], row) for row in range(WIDTH)]
        for bit in (1, 2, 4):
            for low in (row for row in range(WIDTH) if not row & bit):
                picks = (
                    [(WIDTH if lane & bit else 0) + (lane & ~bit | own) for lane in range(WIDTH)]
                    for own in (0, bit)
                )
                masks = map(ir.VectorType(ir.IntType(32), WIDTH), picks)
                pair = rows[low], rows[low + bit]
                rows[low], rows[low + bit] = (builder.shuffle_vector(*pair, m) for m in masks)
        return context.make_tuple(builder, vectors, rows)

    return vectors(vectors), emit


@routine
def fill_tile(
    addresses: ConstIntegers, centres: ConstFloats, first: int, rows: int, tile: Floats
) -> None:
    """Lay some rows of the centred columns side by side. The last column pads each line."""
    side, last = len(tile) // TILE, len(addresses) - 1
    for left in range(0, side, WIDTH):
        for row in range(0, rows & -WIDTH, WIDTH):
            a = b = c = d = e = f = g = h = times(0.0, 0.0)
            for lane in range(WIDTH):
                column = np.uint64(min(left + lane, last))
                vector = centred(addresses[column] + 8 * (first + row), 0, centres[column])
                a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, vector
            for line, vector in enumerate(transposed((a, b, c, d, e, f, g, h))):
                store(tile, (row + line) * side + left, vector)
    for row in range(rows & -WIDTH, rows):
        for place in range(len(addresses)):
            number = array_at(addresses[place] + 8 * (first + row), 1, np.float64)[0]
            tile[row * side + place] = number - centres[place]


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


@kernel
def sum_columns(
    addresses: ConstIntegers,
    centres: ConstFloats,
    slopes: ConstFloats,
    starts: ConstCodes,
    places: ConstShorts,
    values: ConstFloats,
    outcomes: ConstBytes,
    counts: ConstFloats,
    log_odds: Floats,
    residuals: Floats,
    weights: Floats,
    tile: Floats,
    deviances: Floats,
    gradient: Floats,
    crosses: Floats,
    squares: Floats,
) -> None:
    """Add the columns' effects to `log_odds`, `weigh` the rows, and add to the sums.

    `gradient` has a vector for each column. With `squares`, the columns' weighted products go
    there, and those with a selection of `kernels.sparse` go to `crosses`. In both, and in the
    zeroed `tile`, a line is padded to whole vectors.
    """
    side = len(tile) // TILE
    for first in range(0, len(log_odds), STRETCH):
        stop = min(first + STRETCH, len(log_odds))
        some = log_odds[first:stop]
        add_columns(addresses, centres, slopes, first, some)
        errors = residuals[first:stop]
        weigh(
            some, outcomes[first:stop], counts[first:stop], errors, weights[first:stop], deviances
        )
        for column in range(len(gradient) // WIDTH):
            out = gradient[WIDTH * column :]
            add_gradient(addresses[column] + 8 * first, centres[column], errors, out)
        for start in range(first, stop if len(squares) else first, TILE):
            size = min(TILE, stop - start)
            fill_tile(addresses, centres, start, size, tile)
            add_squares(tile, weights[start : start + size], side, squares)
            for row in range(np.uint64(start), np.uint64(start + size)):
                line, weight = (np.int64(row) - start) * side, weights[row]
                for left in range(0, side, WIDTH):
                    weighed = times(vector_at(tile, line + left), weight)
                    for i in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
                        value = values[i] if len(values) else 1.0
                        add_product(crosses, places[i] * side + left, weighed, value)
