"""Where a column's numbers lie."""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstFloats, Floats, Integers, Shorts
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.machine import address_of, array_at, bits_of, float_of
from oddsmill.kernels.term_sums import band_of
from oddsmill.kernels.vectors import (
    WIDTH,
    add_product,
    multiply_add,
    prefer_wide_vectors,
    prefetch,
    times,
    vector_at,
)

# Numbers that differ only in so many last bits are within 2% of each other, and share a guess.
LAST_BITS, GUESSES = 46, 1 << 13
# That of numbers near 2**-15, which seldom share a column with zeros.
GUESS_OF_ZERO = 3 * GUESSES // 4
# Memory keeps up best if only a few lines are asked for at once, well before they are needed.
SOME_ROWS, FEW_ROWS, ROWS_AHEAD = 256, 128, 1024
# The bits of a float64 that a float32 lacks.
BEYOND_SINGLE = (1 << 29) - 1
# A span's tally: its least bits, how far its greatest lie beyond them, and four counts. Rows that
# follow each other often share a span, and counting them apart keeps each from waiting on the last.
LOW, REACH, COUNTS, FIELDS = 0, 1, 2, 6


@step
def summed(values: ConstFloats, total: Any, rest: Floats) -> Any:
    """Add whole vectors of values to the `total`, and the others to the `rest`. Fetch ahead."""
    for row in range(0, len(values) & -WIDTH, WIDTH):
        prefetch(address_of(values) + 8 * (row + ROWS_AHEAD))
        total = multiply_add(vector_at(values, row), 1.0, total)
    for row in range(len(values) & -WIDTH, len(values)):
        rest[0] += values[row]
    return total


@step
def ordered(bits: int) -> int:
    """Make the bits of floats rise as the floats do, or turn them back."""
    return bits ^ (bits >> 63 & (1 << 63) - 1)


@step
def count_within(values: int, keys: int, guesses: Shorts, tallies: Integers) -> int:
    """Count a vector of values, up to the first that is outside its guess. Return how many."""
    words, slots = array_at(values, WIDTH, np.uint64), array_at(keys, WIDTH, np.uint16)
    done = WIDTH
    for lane in range(WIDTH):
        tally = array_at(address_of(tallies) + 8 * guesses[slots[lane]], FIELDS, np.uint64)
        if words[lane] - tally[LOW] > tally[REACH]:
            done = lane
            break
        tally[COUNTS + lane % (FIELDS - COUNTS)] += np.uint64(1)
    return done


@kernel
def find_spans(
    values: ConstFloats,
    edges: ConstFloats,
    room: Shorts,
    tallies: Integers,
    least: Floats,
    most: Floats,
    rows: Integers,
    totals: Floats,
) -> bool:
    """Extend and count the span of each value, and sum them in a vector. Tell if all are whole.

    Span i ends just below `edges[i]`, which rise through 0 to infinity. A value is first tried in
    the span of the last one with its leading bits. Nearly always it lies between that span's ends,
    which one comparison of its bits shows. `room` holds GUESSES and SOME_ROWS.

    At a value that is not finite, give up with a total of NaN.
    """
    prefer_wide_vectors()
    guesses, keys, are_whole = room[:GUESSES], room[GUESSES:], True
    guesses[:], tallies[:], total = 0, 0, times(0.0, 0.0)
    for span in range(len(edges)):
        tallies[span * FIELDS + LOW] = -1  # No number has these bits.
    for first in range(0, len(values), SOME_ROWS):
        some = values[first : first + SOME_ROWS]
        for row in range(len(some)):
            bits = bits_of(some[row])
            # A round number has a guess of its own, since it may be a span by itself.
            key = (bits >> LAST_BITS) + ((bits - 1) >> LAST_BITS)
            key = key + (bits >> 63 & GUESSES // 2) if some[row] else GUESS_OF_ZERO
            keys[row] = key & (GUESSES - 1)
            are_whole &= some[row] == np.floor(some[row])
        total = summed(some, total, totals)
        at = 0
        while at < len(some):
            row, at, done = at, at + WIDTH, 0
            if at <= len(some):
                line = address_of(some) + 8 * row
                done = count_within(line, address_of(keys) + 2 * row, guesses, tallies)
            if done == WIDTH:
                continue
            at = row + done + 1
            # Adding 0 makes -0 plain 0, so that a span's ends have one sign.
            value, key = some[at - 1] + 0.0, keys[at - 1]
            if not abs(value) < np.inf:
                totals[0] = np.nan
                return False
            span = int(guesses[key] // FIELDS)
            if not (span and edges[span - 1] <= value < edges[span]):
                span = band_of(value, edges)
                guesses[key] = span * FIELDS
            low, high = min(least[span], value), max(most[span], value)
            tally, least[span], most[span] = tallies[span * FIELDS :], low, high
            tally[LOW], tally[REACH] = (
                min(bits_of(low), bits_of(high)),
                abs(bits_of(low) - bits_of(high)),
            )
            tally[COUNTS] += 1
    add_product(totals, 0, total, 1.0)
    for span in range(len(edges)):
        for field in range(COUNTS, FIELDS):
            rows[span] += tallies[span * FIELDS + field]
    return are_whole


@kernel
def find_ends(values: ConstFloats, codes: ConstFloats, totals: Floats) -> tuple[float, float]:
    """Return the least and the greatest value, and sum them as `find_spans` does.

    Give up with NaN if the first rows are all whole, at a value that is not finite, or at one of
    the `codes`, which rise from -infinity. Each is a float32, or has two decimals at most.
    """
    prefer_wide_vectors()
    total, lowest, highest, start, stop = times(0.0, 0.0), np.inf, -np.inf, 0, 0
    for first in range(0, len(values), FEW_ROWS):
        some = values[first : first + FEW_ROWS]
        low = high = ordered(bits_of(some[0]))
        near = 0
        for row in range(len(some)):
            bits = ordered(bits_of(some[row]))
            low, high = min(low, bits), max(high, bits)
            hundredths = 100 * some[row]
            is_single = bits_of(some[row]) & BEYOND_SINGLE == 0
            near += is_single | (abs(hundredths - np.rint(hundredths)) < 1e-6)
        least, most = float_of(ordered(low)) + 0.0, float_of(ordered(high)) + 0.0
        total = summed(some, total, totals)
        if not (lowest <= least and most <= highest):
            if not -np.inf < least <= most < np.inf:
                return np.nan, np.nan
            lowest, highest = min(lowest, least), max(highest, most)
            start, stop = band_of(lowest, codes) - 1, band_of(highest, codes)
        met = whole = 0
        for row in range(len(some) if near else 0):
            whole += some[row] == np.floor(some[row])
        for code in codes[start : stop if near else 0]:
            for row in range(len(some) if whole or code != np.floor(code) else 0):
                met += some[row] == code
        if met or (first == 0 and whole == len(some)):
            return np.nan, np.nan
    add_product(totals, 0, total, 1.0)
    return lowest, highest


@kernel
def count_bins(
    values: ConstFloats, low: float, width: float, least: Floats, most: Floats, counts: Integers
) -> None:
    """Extend and count bins of one width, from `low`. The last takes all values beyond it."""
    scale, last = 1.0 / width, len(counts) - 1.0
    for row in range(len(values)):
        value = values[row]
        place = (value - low) * scale
        at = np.uint64(np.int64(place if place < last else last))
        counts[at] += 1
        least[at], most[at] = min(least[at], value), max(most[at], value)


@kernel
def mark_within(values: ConstFloats, lows: ConstFloats, highs: ConstFloats, marks: Bytes) -> None:
    """Set the zeroed mark of each value that lies between some pair of ends."""
    prefer_wide_vectors()
    for first in range(0, len(values), SOME_ROWS):
        some, out = values[first : first + SOME_ROWS], marks[first : first + SOME_ROWS]
        for pair in range(len(lows)):
            low, high = lows[pair], highs[pair]
            for row in range(len(some)):
                out[row] = 1 if (low <= some[row]) & (some[row] <= high) else out[row]
