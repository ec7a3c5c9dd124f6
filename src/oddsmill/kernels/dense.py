"""The columns of a design matrix that every row has: numbers, less their centres.

They are read where they lie, by their `addresses`, and `kinds` gives the place of each one's type
among KINDS. A pass works on a few rows of all columns at a time, so that each number comes from
memory once.
"""

import functools
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import (
    ConstBytes,
    ConstCodes,
    ConstFloats,
    ConstIntegers,
    ConstShorts,
    Floats,
    Integers,
)
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.even_rows import add_levels, add_pairs, count_even, sum_levels
from oddsmill.kernels.lanes import lane_sums, transposed
from oddsmill.kernels.likelihood import weigh
from oddsmill.kernels.machine import address_of, array_at, fma
from oddsmill.kernels.singles import fused, interleaved, single_sums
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
# Neighbouring rows often share a level. Summing them apart keeps each from waiting on the last.
COPIES = 4
# Up to so many columns are crossed with the levels one by one. Each then fills one of the COPIES.
FEW_COLUMNS = COPIES
KINDS = tuple(map(np.dtype, ("f8", "f4", "i8", "i4", "i2", "i1")))
SIZES = tuple(kind.itemsize for kind in KINDS)


@step
def number_at(address: int, kind: int, row: int) -> float:
    if kind == 0:
        return np.float64(array_at(address + 8 * row, 1, np.float64)[0])
    if kind == 1:
        return np.float64(array_at(address + 4 * row, 1, np.float32)[0])
    if kind == 2:
        return np.float64(array_at(address + 8 * row, 1, np.int64)[0])
    if kind == 3:
        return np.float64(array_at(address + 4 * row, 1, np.int32)[0])
    if kind == 4:
        return np.float64(array_at(address + 2 * row, 1, np.int16)[0])
    return np.float64(array_at(address + row, 1, np.int8)[0])


@routine
def widen(address: int, kind: int, first: int, out: Floats) -> None:
    """Write a column's numbers from a row on, and fetch later ones."""
    prefer_wide_vectors()
    start = address + SIZES[kind] * first
    for line in range(0, SIZES[kind] * len(out), 64):
        prefetch(start + AHEAD + line)
    # With a loop for each kind, each is vectorised.
    for row in range(len(out) if kind == 1 else 0):
        out[row] = number_at(start, 1, row)
    for row in range(len(out) if kind == 2 else 0):
        out[row] = number_at(start, 2, row)
    for row in range(len(out) if kind == 3 else 0):
        out[row] = number_at(start, 3, row)
    for row in range(len(out) if kind > 3 else 0):
        out[row] = number_at(start, kind, row)


@step
def locate(
    addresses: ConstIntegers, kinds: ConstBytes, rows: Any, room: Floats, found: Integers
) -> None:
    """Find each column's float64 from a row on. Others are written to a stretch of the room."""
    first, size = rows
    for column in range(len(addresses)):
        found[column] = addresses[column] + 8 * first
        if kinds[column]:
            own = room[column * STRETCH : column * STRETCH + size]
            widen(addresses[column], kinds[column], first, own)
            found[column] = address_of(own)


@step
def centred(address: int, vector: int, centre: float) -> Any:
    """Return a vector of a column's numbers, counted from an address, less their centre."""
    numbers = array_at(address + 8 * WIDTH * vector, WIDTH, np.float64)
    return multiply_add(vector_at(numbers, 0), 1.0, -centre)


@step
def add_columns(
    addresses: ConstIntegers, centres: ConstFloats, slopes: ConstFloats, out: Floats
) -> None:
    """Four vectors of rows stay in registers while all columns are added."""
    whole = len(out) & -(4 * WIDTH)
    for row in range(0, whole, 4 * WIDTH):
        a, b = vector_at(out, row), vector_at(out, row + WIDTH)
        c, d = vector_at(out, row + 2 * WIDTH), vector_at(out, row + 3 * WIDTH)
        for column in range(len(addresses)):
            address = addresses[column] + 8 * row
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
        values = array_at(addresses[column], len(out), np.float64)
        for row in range(whole, len(out)):
            out[row] = fma(slopes[column], values[row] - centres[column], out[row])


@kernel
def add_slopes(
    addresses: ConstIntegers,
    kinds: ConstBytes,
    centres: ConstFloats,
    slopes: ConstFloats,
    out: Floats,
) -> None:
    for column in range(len(addresses)):
        address, kind = addresses[column], kinds[column]
        centre, slope = centres[column], slopes[column]
        for row in range(len(out)):
            out[row] = fma(slope, number_at(address, kind, row) - centre, out[row])


@kernel
def take_rows(
    addresses: ConstIntegers, kinds: ConstBytes, rows: ConstCodes, stride: int, out: Floats
) -> None:
    """Write those rows of each column, so far apart."""
    for column in range(len(addresses)):
        address, kind, taken = addresses[column], kinds[column], out[column * stride :]
        size = SIZES[kind]
        for at in range(len(rows)):
            prefetch(address + size * rows[np.uint64(min(at + 64, len(rows) - 1))])
            taken[at] = number_at(address, kind, rows[at])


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


@step
def add_square(a: Any, b: Any, total: Any, is_rough: bool) -> Any:
    return fused(a, b, total) if is_rough else multiply_add(a, b, total)


@step
def add_blocks(addresses: ConstIntegers, tile: Any, rows: int, is_rough: bool, out: Floats) -> None:
    """Meanwhile fetch the columns' later rows, one column with each block."""
    side, columns, fetched = len(tile) // STRETCH, len(addresses), 0
    apart = STRETCH // 2 if is_rough else STRETCH
    for left in range(0, columns, WIDE):
        for top in range(left, columns, TALL):
            later = addresses[min(fetched >> is_rough, columns - 1)] + 8 * STRETCH + AHEAD
            later, fetched = later + 8 * apart * (fetched & is_rough), fetched + 1
            a = b = c = d = e = f = g = h = times(0.0, 0.0)
            ours, theirs = tile[top * apart :], tile[left * apart :]
            for row in range(0, rows, WIDTH):
                prefetch(later + 8 * row)
                one, other = vector_at(ours, row), vector_at(ours, row + apart)
                x = vector_at(theirs, row)
                a, e = add_square(one, x, a, is_rough), add_square(other, x, e, is_rough)
                x = vector_at(theirs, row + apart)
                b, f = add_square(one, x, b, is_rough), add_square(other, x, f, is_rough)
                x = vector_at(theirs, row + 2 * apart)
                c, g = add_square(one, x, c, is_rough), add_square(other, x, g, is_rough)
                x = vector_at(theirs, row + 3 * apart)
                d, h = add_square(one, x, d, is_rough), add_square(other, x, h, is_rough)
            block = a, b, c, d, e, f, g, h
            sums = single_sums(block) if is_rough else lane_sums(block)
            add_product(out, left * side + top * WIDE, sums, 1.0)


@routine
def add_products(
    addresses: ConstIntegers, tile: Floats, rows: int, is_rough: bool, squares: Floats
) -> None:
    """Add the products of the tile's columns, on and below the diagonal, a block to a vector.

    If it `is_rough`, a full tile is first rounded to single precision, which spoils it.
    """
    if not is_rough or rows < STRETCH:
        return add_blocks(addresses, tile, rows, False, squares)
    for at in range(0, len(tile) // 2, WIDTH):
        store(tile, at, interleaved(vector_at(tile, 2 * at), vector_at(tile, 2 * at + WIDTH)))
    return add_blocks(addresses, tile, STRETCH // 2, True, squares)


@routine
def add_crosses(
    tile: ConstFloats, roots: ConstFloats, listed: Any, width: int, lines: Floats, crosses: Floats
) -> None:
    """Add the tile's products with the listed features, but for the intercept.

    Like the tile's columns, the `roots` go on to the end of their last vector.
    """
    side, (size, starts, places, values) = len(tile) // STRETCH, listed
    apart = len(crosses) // COPIES
    for left in range(0, side, WIDTH):
        for first in range(0, size, WIDTH):
            a = b = c = d = e = f = g = h = times(0.0, 0.0)
            for lane in range(WIDTH):
                vector = vector_at(tile, (left + lane) * STRETCH + first)
                a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, times(vector, vector_at(roots, first))
            rows = transposed((a, b, c, d, e, f, g, h))
            for lane in range(WIDTH):
                store(lines, (first + lane) * WIDTH, rows[lane])
        for row in range(size if width else 0):
            copy = crosses[np.uint64((row & (COPIES - 1)) * apart + left) :]
            line, entry = vector_at(lines, row * WIDTH), np.uint64(row * width)
            stop = entry + np.uint64(width)
            while True:  # as in `sparse.add_cross_products`
                add_product(copy, places[entry] * side, line, 1.0)
                entry += np.uint64(1)
                if entry == stop:
                    break
        for row in range(size if len(starts) else 0):
            for at in range(np.uint64(starts[row] + 1), np.uint64(starts[row + 1])):
                value = values[at] if len(values) else 1.0
                add_product(crosses, places[at] * side + left, vector_at(lines, row * WIDTH), value)


@kernel
def sum_columns(
    addresses: ConstIntegers,
    kinds: ConstBytes,
    centres: ConstFloats,
    slopes: ConstFloats,
    starts: ConstCodes,
    places: ConstShorts,
    values: ConstFloats,
    lengths: ConstShorts,
    outcomes: ConstBytes,
    counts: ConstFloats,
    effects: ConstFloats,
    thinning: int,
    is_rough: bool,
    log_odds: Floats,
    residuals: Floats,
    weights: Floats,
    room: Floats,
    here: Integers,
    deviances: Floats,
    gradient: Floats,
    means: Floats,
    crosses: Floats,
    squares: Floats,
    pairs: Floats,
) -> None:
    """Add the columns' effects to `log_odds`, `weigh` the rows, and add to the sums.

    `gradient` has a vector for each column or for none, and then one for the intercept. Any `means`
    are laid out alike, and take the weighted sums. Any `squares` take the columns' products, and
    `crosses` those with a selection of `kernels.sparse`, in any of its COPIES. The side of those
    two is padded to whole vectors. `room` is zeroed, and as long as `room_for` that side and the
    columns. `here` has room for their addresses.

    Given `effects`, there are no `starts`: `places` lists any `lengths` of features for the rows,
    which should seldom change, and the log-odds start from their effects. Those features follow the
    intercept in `gradient` and `means`, and any `pairs` take their weighted products with each
    other. The log-odds, the residuals and the weights then hold only one stretch, and `crosses`
    has a vector for each feature of each column, if those are FEW_COLUMNS.

    All but the deviances and the gradient are summed for only one stretch in every `thinning`. If
    it `is_rough`, the products within a stretch are summed in single precision.
    """
    prefer_wide_vectors()
    columns, side = len(gradient) // WIDTH - max(len(effects), 1), np.int64(np.sqrt(len(squares)))
    last = WIDTH * columns
    lines, tile = room[STRETCH:], room[(1 + WIDTH) * STRETCH : (1 + WIDTH + side) * STRETCH]
    widened = room[(1 + WIDTH + side) * STRETCH :]
    first, size, width, listed, stretch = 0, 0, 0, 0, -1
    while first + size < len(outcomes):
        first, listed, stretch = first + size, listed + size * width, stretch + 1
        size, entries = min(STRETCH, len(outcomes) - first), places[listed:]
        if len(lengths):
            size, width = count_even(lengths[first : first + size]), int(lengths[first])
        at = 0 if len(effects) else first
        some, errors = log_odds[at : at + size], residuals[at : at + size]
        shares, roots = weights[at : at + size], room[:size]
        if len(effects):
            add_levels(entries, width, effects, some)
        locate(addresses, kinds, (first, size), widened, here)
        add_columns(here, centres, slopes, some)
        weigh(some, outcomes[first:], counts[first:], errors, shares, deviances)
        sum_levels(entries, width, errors, gradient[last:])
        if not len(means) or stretch % thinning:
            for column in range(columns):
                add_gradient(here[column], centres[column], errors, gradient[WIDTH * column :])
            continue
        sum_levels(entries, width, shares, means[last:])
        add_pairs(entries, width, shares, pairs)
        for row in range(size if side else 0):
            roots[row] = np.sqrt(shares[row])
        for column in range(columns):
            slope, mean = gradient[WIDTH * column :], means[WIDTH * column :]
            own = tile[column * STRETCH :]
            fill_column(here[column], centres[column], errors, roots, own, slope, mean)
        if len(effects) and columns <= FEW_COLUMNS:
            for column in range(columns if width else 0):
                for row in range(size):
                    lines[row] = tile[np.uint64(column * STRETCH + row)] * roots[row]
                sum_levels(entries, width, lines[:size], crosses[column * WIDTH * len(effects) :])
        elif side and (width or len(starts)):
            add_crosses(tile, room, (size, starts[first:], entries, values), width, lines, crosses)
        if side:
            add_products(here, tile, size, is_rough, squares)


def room_for(side: int, columns: int) -> int:
    return (1 + WIDTH + side + columns) * STRETCH


@functools.lru_cache(maxsize=16)
def places_of_squares(columns: int) -> Integers:
    """Return a matrix of where `sum_columns` leaves the product of each two of so many columns."""
    left, top = np.sort(np.indices((columns, columns)), axis=0)
    side = -(-columns // WIDTH) * WIDTH
    return np.asarray((left // WIDE * side + top) * WIDE + left % WIDE)
