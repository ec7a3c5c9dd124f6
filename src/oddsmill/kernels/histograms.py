"""Choose a sample of rows, and count its numbers in fixed bins.

There are eight bins to each doubling of a number's size, from 2**-10 to 2**34, and as many below 0.
"""

from oddsmill.kernels.arrays import Codes, ConstCodes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel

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
