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
    prefer_wide_vectors,
    prefetch,
    store,
    times,
    vector_at,
)

# So many rows are worked on at once. Each column is fetched so many bytes before it is needed: half
# of its lines while the effects are added, and half with the gradient, so that memory never idles.
STRETCH, AHEAD = 128, 2048
# The products of so many columns with so many others stay in registers.
TALL, WIDE = 2, 4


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
            prefetch(address + AHEAD)
            prefetch(address + AHEAD + 16 * WIDTH)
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


@kernel
def take_rows(addresses: ConstIntegers, rows: ConstCodes, stride: int, out: Floats) -> None:
    """Write those rows of each column, so far apart."""
    for column in range(len(addresses)):
        address, taken = addresses[column], out[column * stride :]
        for at in range(len(rows)):
            prefetch(address + 8 * rows[np.uint64(min(at + 64, len(rows) - 1))])
            taken[at] = array_at(address + 8 * rows[at], 1, np.float64)[0]


@step
def add_gradient(address: int, centre: float, residuals: ConstFloats, out: Floats) -> None:
    """Add a column's products with the residuals to one vector, in any of its lanes."""
    values, whole = array_at(address, len(residuals), np.float64), len(residuals) & -(2 * WIDTH)
    even, odd = vector_at(out, 0), times(0.0, 0.0)
    for pair in range(whole // (2 * WIDTH)):
        row = 2 * WIDTH * pair
        prefetch(address + AHEAD + 8 * (row + WIDTH))
        even = multiply_add(centred(address, 2 * pair, centre), vector_at(residuals, row), even)
        later = vector_at(residuals, row + WIDTH)
        odd = multiply_add(centred(address, 2 * pair + 1, centre), later, odd)
    store(out, 0, multiply_add(even, 1.0, odd))
    for row in range(whole, len(residuals)):
        out[0] += (values[row] - centre) * residuals[row]


def _exchanged(builder: Any, pair: Any, bit: int) -> list[Any]:
    """Swap the lanes of one vector that have this bit with those of the other that lack it."""
    picks = (
        [(WIDTH if lane & bit else 0) + (lane & ~bit | own) for lane in range(WIDTH)]
        for own in (0, bit)
    )
    return [builder.shuffle_vector(*pair, ir.VectorType(ir.IntType(32), WIDTH)(p)) for p in picks]


@operation
def transposed(typing: Any, vectors: Any) -> Any:
    """Turn the rows of a square of vectors into its columns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = [builder.extract_value(arguments[0], row) for row in range(WIDTH)]
        for bit in (1, 2, 4):
            for low in (row for row in range(WIDTH) if not row & bit):
                rows[low], rows[low + bit] = _exchanged(builder, rows[low::bit][:2], bit)
        return context.make_tuple(builder, vectors, rows)

    return vectors(vectors), emit


@operation
def lane_sums(typing: Any, vectors: Any) -> Any:
    """Return a vector that has the sum of each of eight in a lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = [builder.extract_value(arguments[0], row) for row in range(WIDTH)]
        for bit in (1, 2, 4):
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [builder.fadd(*_exchanged(builder, pair, bit)) for pair in pairs]
        return rows[0]

    return vectors.dtype(vectors), emit


@step
def fill_column(
    address: int,
    centre: float,
    residuals: ConstFloats,
    roots: ConstFloats,
    out: Floats,
    gradient: Floats,
    means: Floats,
) -> None:
    """Write a centred column times the roots of the weights, with zeros to end its last vector.

    Add its products with the residuals and with the weights to one vector of the two sums.
    """
    values, whole = array_at(address, len(roots), np.float64), len(roots) & -WIDTH
    slope, mean = vector_at(gradient, 0), vector_at(means, 0)
    for row in range(0, whole, WIDTH):
        prefetch(address + AHEAD + 8 * row)
        numbers, root = centred(address + 8 * row, 0, centre), vector_at(roots, row)
        scaled = times(numbers, root)
        slope = multiply_add(numbers, vector_at(residuals, row), slope)
        mean = multiply_add(scaled, root, mean)
        store(out, row, scaled)
    store(gradient, 0, slope)
    store(means, 0, mean)
    for row in range(whole, (len(roots) + WIDTH - 1) & -WIDTH):
        out[row] = 0.0
    for row in range(whole, len(roots)):
        out[row] = (values[row] - centre) * roots[row]
        gradient[0] += (values[row] - centre) * residuals[row]
        means[0] += out[row] * roots[row]


@routine
def add_products(
    addresses: ConstIntegers, first: int, tile: ConstFloats, rows: int, squares: Floats
) -> None:
    """Add the products of the tile's columns, on and below the diagonal, a block to a vector.

    Meanwhile fetch the columns' later rows, one column with each block.
    """
    side, columns, fetched = len(tile) // STRETCH, len(addresses), 0
    for left in range(0, columns, WIDE):
        for top in range(left, columns, TALL):
            later = addresses[min(fetched, columns - 1)] + 8 * (first + STRETCH) + AHEAD
            fetched += 1
            a = b = c = d = e = f = g = h = times(0.0, 0.0)
            ours, theirs = tile[top * STRETCH :], tile[left * STRETCH :]
            for row in range(0, rows, WIDTH):
                prefetch(later + 8 * row)
                one, other = vector_at(ours, row), vector_at(ours, row + STRETCH)
                x = vector_at(theirs, row)
                a, e = multiply_add(one, x, a), multiply_add(other, x, e)
                x = vector_at(theirs, row + STRETCH)
                b, f = multiply_add(one, x, b), multiply_add(other, x, f)
                x = vector_at(theirs, row + 2 * STRETCH)
                c, g = multiply_add(one, x, c), multiply_add(other, x, g)
                x = vector_at(theirs, row + 3 * STRETCH)
                d, h = multiply_add(one, x, d), multiply_add(other, x, h)
            add_product(squares, left * side + top * WIDE, lane_sums((a, b, c, d, e, f, g, h)), 1.0)


@routine
def add_crosses(
    tile: ConstFloats, roots: ConstFloats, listed: Any, width: int, lines: Floats, crosses: Floats
) -> None:
    """Add the tile's products with the listed features, but for the intercept."""
    side, (starts, places, values) = len(tile) // STRETCH, listed
    for left in range(0, side, WIDTH):
        for first in range(0, len(roots), WIDTH):
            a = b = c = d = e = f = g = h = times(0.0, 0.0)
            for lane in range(WIDTH):
                vector = vector_at(tile, (left + lane) * STRETCH + first)
                a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, times(vector, vector_at(roots, first))
            for line, vector in enumerate(transposed((a, b, c, d, e, f, g, h))):
                store(lines, (first + line) * WIDTH, vector)
        sums = crosses[left:]
        for row in range(len(roots) if width else 0):
            weighed, i = vector_at(lines, row * WIDTH), np.uint64(row * width)
            # A loop that tests at its end is not unrolled, which rows this short would not repay.
            while True:
                add_product(sums, places[i] * side, weighed, 1.0)
                i += np.uint64(1)
                if i == np.uint64((row + 1) * width):
                    break
        for row in range(len(roots) if len(starts) else 0):
            for at in range(np.uint64(starts[row] + 1), np.uint64(starts[row + 1])):
                value = values[at] if len(values) else 1.0
                add_product(sums, places[at] * side, vector_at(lines, row * WIDTH), value)


@routine
def add_levels(entries: ConstShorts, width: int, effects: ConstFloats, out: Floats) -> None:
    """Set each row's log-odds from the intercept and its `width` entries."""
    whole = len(out) & -WIDTH
    for first in range(0, whole, WIDTH):
        prefetch(address_of(entries) + 2 * width * (first + 2 * STRETCH))
        a = b = c = d = e = f = g = h = effects[0]
        for entry in range(first * width, (first + 1) * width):
            for lane in range(WIDTH):
                effect = effects[entries[np.uint64(entry + lane * width)]]
                a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, a + effect
        for lane, total in enumerate((a, b, c, d, e, f, g, h)):
            out[np.uint64(first + lane)] = total
    for row in range(whole, len(out)):
        out[row] = effects[0]
        for entry in range(row * width, (row + 1) * width):
            out[row] += effects[entries[entry]]


@routine
def sum_levels(entries: ConstShorts, width: int, amounts: ConstFloats, sums: Floats) -> None:
    """Add each row's amount to the vectors of the intercept and of its entries, in any lane."""
    total, whole = vector_at(sums, 0), len(amounts) & -WIDTH
    for first in range(0, whole, WIDTH):
        total = multiply_add(vector_at(amounts, first), 1.0, total)
    store(sums, 0, total)
    for first in range(0, whole if width else 0, WIDTH):
        a = b = c = d = e = f = g = h = 0.0
        for lane in range(WIDTH):
            a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, amounts[np.uint64(first + lane)]
        for entry in range(first * width, (first + 1) * width):
            for lane in range(WIDTH):
                sums[np.uint64(entries[np.uint64(entry + lane * width)] * WIDTH + lane)] += a
                a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, a
    for row in range(whole, len(amounts)):
        sums[0] += amounts[row]
        for entry in range(width):
            sums[entries[row * width + entry] * WIDTH] += amounts[row]


@routine
def add_pairs(entries: ConstShorts, width: int, weights: ConstFloats, matrix: Floats) -> None:
    """Add each row's weight for each pair of its entries, on one side of the diagonal."""
    side = np.uint64(np.sqrt(len(matrix)))
    for row in range(len(weights) if width > 1 else 0):
        first, weight = np.uint64(row * width), weights[row]
        for i in range(first + np.uint64(1), first + np.uint64(width)):
            line, j = entries[i] * side, first
            while True:
                matrix[line + entries[j]] += weight
                j += np.uint64(1)
                if j == i:
                    break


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
    effects: ConstFloats,
    log_odds: Floats,
    residuals: Floats,
    weights: Floats,
    room: Floats,
    deviances: Floats,
    gradient: Floats,
    means: Floats,
    crosses: Floats,
    squares: Floats,
    pairs: Floats,
) -> None:
    """Add the columns' effects to `log_odds`, `weigh` the rows, and add to the sums.

    `gradient` has a vector for each column, and then one for the intercept. Any `means` are laid
    out alike, and take the weighted sums. Any `squares` take the columns' weighted products, and
    `crosses` those with a selection of `kernels.sparse`. The side of those two is padded to whole
    vectors. `room` is zeroed, and as long as `room_for` that side.

    Given `effects`, there are no `starts`: `places` lists equally many features for each row, and
    the log-odds start from their effects. Those features follow the intercept in `gradient` and
    `means`, and any `pairs` take their weighted products with each other. The log-odds, the
    residuals and the weights then hold only one stretch.
    """
    prefer_wide_vectors()
    side, last = len(room) // STRETCH - 1 - WIDTH, len(gradient) - WIDTH * max(len(effects), 1)
    lines, tile = room[STRETCH : (1 + WIDTH) * STRETCH], room[(1 + WIDTH) * STRETCH :]
    width = len(places) // len(outcomes) if len(effects) else 0
    for first in range(0, len(outcomes), STRETCH):
        size, entries = min(STRETCH, len(outcomes) - first), places[first * width :]
        at = 0 if len(effects) else first
        some, errors = log_odds[at : at + size], residuals[at : at + size]
        shares, roots = weights[at : at + size], room[:size]
        if len(effects):
            add_levels(entries, width, effects, some)
        add_columns(addresses, centres, slopes, first, some)
        weigh(some, outcomes[first:], counts[first:], errors, shares, deviances)
        sum_levels(entries, width, errors, gradient[last:])
        for row in range(size if side else 0):
            roots[row] = np.sqrt(shares[row])
        for column in range(last // WIDTH):
            address, centre = addresses[column] + 8 * first, centres[column]
            slope, mean = gradient[WIDTH * column :], means[WIDTH * column :]
            if side:
                fill_column(address, centre, errors, roots, tile[column * STRETCH :], slope, mean)
            else:
                add_gradient(address, centre, errors, slope)
        if len(means):
            sum_levels(entries, width, shares, means[last:])
            add_pairs(entries, width, shares, pairs)
        if side:
            add_products(addresses, first, tile, size, squares)
        if side and len(places):
            add_crosses(tile, roots, (starts[first:], entries, values), width, lines, crosses)


def room_for(side: int) -> int:
    return (1 + WIDTH + side) * STRETCH


def as_matrix(squares: Floats) -> Floats:
    """Return the lower half of the matrix whose blocks `sum_columns` summed."""
    side = len(squares)
    return np.tril(squares.reshape(side // WIDE, side, WIDE).transpose(1, 0, 2).reshape(side, side))
