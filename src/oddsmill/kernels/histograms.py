"""Count a sample of a column's numbers in fixed bins, without decoding the other rows.

There are eight bins to each doubling of a number's size, from 2**-10 to 2**34, and as many below 0.
"""

import math

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstCodes, ConstIntegers, Floats, Integers, Record
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.machine import array_at, load
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.bits import find_rows
from oddsmill.kernels.pages.cells import WIDEST_INDEX, cells_at, is_arrow
from oddsmill.kernels.pages.hybrid_runs import read_bits, read_run

# A bin is the exponent of a float64 and the three bits after it, counted from those of 2**-10.
DROPPED_BITS, SMALLEST, NOT_FINITE = 49, (1023 - 10) << 3, 2047 << 3
# The bin of 0, and the place of the sum of the squared weights, among those of one histogram.
ZERO, SQUARES, BINS = 352, 1023, 1024
# The first rows of a file are all taken. Each doubling of the row's number then doubles the stride.
ALL_TAKEN, LONGEST_STRIDE = 1 << 10, 1 << 8
SCATTER = 0x2545F4914F6CDD1D


@kernel
def list_sample(spans: ConstIntegers, rows: Integers, weights: Codes) -> int:
    """List one row of each stride, and that stride. `spans` has each piece's start and stop.

    Which rows are taken depends only on their places in their file. Return their number.
    """
    found = before = 0
    for piece in range(0, len(spans), 2):
        start, stop, stride = spans[piece], spans[piece + 1], 1
        block = start - start % LONGEST_STRIDE
        while block < stop:
            while stride < LONGEST_STRIDE and block >= stride * ALL_TAKEN:
                stride *= 2
            mixed = block * SCATTER
            row = block + ((((mixed ^ (mixed >> 29)) * SCATTER) >> 40) & (stride - 1))
            if start <= row < stop:
                rows[found], weights[found] = before + row - start, stride
                found += 1
            block += stride
        before += stop - start
    return found


@step
def number_at(page: Record, cell: int) -> float:
    """Return NaN for a cell that the page does not have, or that is a Boolean."""
    kind, size = page["type"], cell + 1
    at = cells_at(page, size) if cell >= 0 else 0
    if not at or kind > layouts.FLOAT64:
        return math.nan
    if kind == layouts.FLOAT64:
        return float(array_at(at, size, np.float64)[cell])
    if kind == layouts.FLOAT32:
        return float(np.float64(array_at(at, size, np.float32)[cell]))
    width = layouts.CELL_SIZES[kind]
    if width == 8:
        return float(array_at(at, size, np.int64)[cell])
    word = read_bits(array_at(at, size * width, np.uint8), 8 * width * cell, 8 * width)
    is_negative = kind <= layouts.INT64 and word >> (8 * width - 1)
    return float(word - (1 << 8 * width) if is_negative else word)


@routine
def look_up_runs(page: Record, cells: Integers) -> None:
    """Replace each cell's place, unless it is -1, by its index. Only the runs' headers are read."""
    data = array_at(page["at"], page["size"], np.uint8)
    width = load(data, 0, 1) if len(data) else 0
    at, first, run, size, header = 1, 0, 0, 0, 0
    for index in range(len(cells)):
        cell = cells[index]
        while width and cell >= first + run and header >= 0:
            first, at = first + run, at + size
            header, at = read_run(data, at, len(data)) if at < len(data) else (-1, at)
            run = (header >> 1) * 8 if header & 1 else header >> 1
            size = (run * width + 7) >> 3 if header & 1 else (width + 7) >> 3
        bit = 8 * at + (header & 1) * (cell - first) * width
        if cell < 0 or header < 0 or width > WIDEST_INDEX or bit + width > 8 * len(data):
            cells[index] = -1
        else:
            cells[index] = read_bits(data, bit, width) if width else 0


@kernel
def sample_floats(
    out: Floats, pages: layouts.Pages, wanted: ConstIntegers, cells: Integers, blanks: Codes
) -> None:
    """Give each of the `wanted` rows, which ascend, its number or NaN."""
    stop = dictionary = 0
    for number in range(len(pages)):
        page, start = pages[number], stop
        if page["kind"] == layouts.DICTIONARY:
            dictionary = number
            continue
        while stop < len(wanted) and wanted[stop] < page["first_row"] + page["count"]:
            stop += 1
        nulls, passed = find_rows(page, True, blanks) if start < stop else 0, 0
        is_empty = nulls < 0 or nulls == page["count"]
        for index in range(start, stop):
            row = wanted[index] - page["first_row"]
            while not is_empty and passed < nulls and blanks[passed] < row:
                passed += 1
            is_blank = is_empty or (passed < nulls and blanks[passed] == row)
            cells[index] = -1 if is_blank else row if is_arrow(page) else row - passed
        if page["kind"] == layouts.INDEX_RUNS:
            look_up_runs(page, cells[start:stop])
        for index in range(start, stop if page["kind"] == layouts.INDICES else start):
            entry = number_at(page, cells[index])
            cells[index] = int(entry) if entry >= 0 else -1
        holder = pages[number if page["kind"] == layouts.PLAIN else dictionary]
        for index in range(start, stop):
            out[index] = number_at(holder, cells[index])


@kernel
def count_in_bins(
    bits: ConstIntegers,
    sites: ConstCodes,
    weights: ConstCodes,
    counts: Integers,
    cells: Integers,
    sums: Integers,
) -> int:
    """List the places among `counts` that the numbers with these bits fall in, with their weights.

    `counts` has BINS zeros for each site, and is left so. Return the length of the list.
    """
    low, high, found = BINS, 0, 0
    for index in range(len(bits)):
        size = (bits[index] >> DROPPED_BITS) & 0x3FFF
        if size < NOT_FINITE:
            size = min(max(size - SMALLEST + 1, 0), ZERO)
            place, at = ZERO - size if bits[index] < 0 else ZERO + size, BINS * sites[index]
            counts[at + place] += weights[index]
            counts[at + SQUARES] += weights[index] * weights[index]
            low, high = min(low, place), max(high, place)
    for at in range(0, len(counts), BINS):
        for place in range(low, high + 2 if counts[at + SQUARES] else 0):
            cell = at + (place if place <= high else SQUARES)
            cells[found], sums[found], counts[cell] = cell, counts[cell], 0
            found += sums[found] > 0
    return found
