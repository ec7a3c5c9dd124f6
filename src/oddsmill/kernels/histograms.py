"""Choose a sample of rows, count its numbers in fixed bins, and merge and store such counts.

There are eight bins to each doubling of a number's size, from 2**-24 to 2**39, and as many below 0.
Numbers that crowd into two of those are counted again, by their step among the 1,024 of a doubling.
"""

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, ConstBytes, ConstCodes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel, step

# A bin is the exponent of a float64 and the three bits after it, counted from those of 2**-24.
DROPPED_BITS, SMALLEST, NOT_FINITE = 49, (1023 - 24) << 3, 2047 << 3
# The bin of 0, and the place of the sum of the squared weights, among those of one histogram.
ZERO, SQUARES, BINS = 504, 1023, 1024
# The steps in a bin, the place of 0 among the steps, and the bit that marks the key of a step.
STEP_BITS, STEPS, ZERO_STEP, IN_STEPS = 7, 128, 1022, 1 << 38
# The first rows of a file are all taken. Each doubling of the row's number then doubles the stride.
ALL_TAKEN, LONGEST_STRIDE = 1 << 10, 1 << 8
SCATTER, HALF = 0x2545F4914F6CDD1D, (1 << 32) - 1


def most_sampled(rows: int, pieces: int) -> int:
    """Each doubling of the stride adds half of ALL_TAKEN, and a piece may cut a stride."""
    early = ALL_TAKEN * (LONGEST_STRIDE.bit_length() + 1) // 2
    return min(rows, pieces * (early + 2) + rows // LONGEST_STRIDE)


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
    site_keys: ConstIntegers,
    places: Codes,
    counts: Integers,
    keys: Integers,
    sums: Integers,
) -> int:
    """List the keys of the bins that the numbers with these bits fill, in order, with the weights.

    `places` has room for each number, and `counts` for BINS for each site and three more. Return
    the length of the list.
    """
    for index in range(len(bits)):
        size = (bits[index] >> DROPPED_BITS) & 0x3FFF
        bounded = min(max(size - SMALLEST + 1, 0), ZERO)
        place = ZERO - bounded if bits[index] < 0 else ZERO + bounded
        places[index] = place if size < NOT_FINITE else SQUARES
    totals = counts[:BINS]
    found = _list_filled(places, sites, weights, site_keys, 0, counts, keys, sums)
    totals[ZERO] = totals[SQUARES] = every = most = 0
    for place in range(SQUARES):
        every, most = every + totals[place], max(most, totals[place] + totals[place + 1])
    if 3 * most < 2 * every:
        return found
    for index in range(len(bits)):
        place, within = places[index], bits[index] >> (DROPPED_BITS - STEP_BITS)
        own = (place & 7) * STEPS + ((within if place > ZERO else ~within) & (STEPS - 1))
        if place != SQUARES:
            places[index] = ZERO_STEP if place == ZERO else min(own, ZERO_STEP - 1)
    rest = keys[found:], sums[found:]
    return found + _list_filled(places, sites, weights, site_keys, IN_STEPS, counts, *rest)


@step
def _list_filled(
    places: ConstCodes,
    sites: ConstCodes,
    weights: ConstCodes,
    site_keys: ConstIntegers,
    mark: int,
    counts: Integers,
    keys: Integers,
    sums: Integers,
) -> int:
    """Count in a table that has a column only for each place in use, so that it stays small.

    SQUARES stands for no number. `counts` is left with the size of each place first.
    """
    totals, columns, used = counts[:BINS], counts[BINS : 2 * BINS], counts[2 * BINS : 3 * BINS]
    totals[:], table, width, found = 0, counts[3 * BINS :], 0, 0
    for place in places:
        totals[np.uint32(place)] += 1
    for place in range(BINS):
        columns[place], used[width] = width, place
        width += totals[place] > 0 or place == SQUARES
    table[: width * len(site_keys)] = 0
    for index in range(len(places)):
        at, weight = width * sites[index] + columns[np.uint32(places[index])], weights[index]
        # The squares ride in the upper half, where those of a partition's rows fit.
        table[np.uint64(at)] += weight + (weight * weight << 32)
    for site in range(len(site_keys)):
        row, first = table[width * site : width * (site + 1)], site_keys[site] + mark
        squares = 0
        for column in range(width - 1):
            squares, row[column] = squares + (row[column] >> 32 & HALF), row[column] & HALF
        row[width - 1] = squares
        for column in range(width if row[width - 1] else 0):
            keys[np.uint64(found)], sums[np.uint64(found)] = first + used[column], row[column]
            found += row[column] > 0
    return found


@kernel
def merge_counts(
    first_keys: ConstIntegers,
    first: ConstIntegers,
    second_keys: ConstIntegers,
    second: ConstIntegers,
    keys: Integers,
    sums: Integers,
) -> int:
    """Add two lists of counts whose keys ascend. Return the length of the sum."""
    left = right = found = 0
    while left < len(first) and right < len(second):
        i, j, out = np.uint64(left), np.uint64(right), np.uint64(found)
        is_left, is_right = first_keys[i] <= second_keys[j], second_keys[j] <= first_keys[i]
        keys[out] = min(first_keys[i], second_keys[j])
        sums[out] = first[i] * is_left + second[j] * is_right
        left, right, found = left + is_left, right + is_right, found + 1
    for index in range(left, len(first)):
        keys[found], sums[found], found = first_keys[index], first[index], found + 1
    for index in range(right, len(second)):
        keys[found], sums[found], found = second_keys[index], second[index], found + 1
    return found


@kernel
def pack_counts(keys: ConstIntegers, sums: ConstIntegers, small: Bytes, large: Integers) -> int:
    """Put each key's rise in a byte, and then each sum in two. Those that do not fit are `large`.

    Return how many those are.
    """
    size, found, last = len(keys), 0, 0
    rises, lows, highs = small[:size], small[size : 2 * size], small[2 * size :]
    for index in range(size):
        rise, total, last = keys[index] - last, sums[index], keys[index]
        if not (0 < rise < 256 and 0 <= total < 1 << 16):
            large[found], large[found + 1] = rise, total
            found, rise, total = found + 2, 0, 0
        rises[index], lows[index], highs[index] = rise, total & 255, total >> 8
    return found


@kernel
def unpack_counts(small: ConstBytes, large: ConstIntegers, keys: Integers, sums: Integers) -> None:
    size, found, last = len(keys), 0, np.int64(0)
    rises, lows, highs = small[:size], small[size : 2 * size], small[2 * size :]
    for index in range(size):
        rise, total = np.int64(rises[index]), np.int64(lows[index]) + 256 * np.int64(highs[index])
        if not rise and found + 1 < len(large):
            rise, total, found = large[found], large[found + 1], found + 2
        last += rise
        keys[index], sums[index] = last, total
