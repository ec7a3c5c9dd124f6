"""Place values among sorted marks, and count them there.

With m marks there are 2m + 1 slots: slot 2i lies strictly between marks i - 1 and i, and slot
2i + 1 is mark i itself. An index makes the search a look-up. The floats from the first mark to the
last are cut into zones of equally many, and each zone into more buckets than it has marks. However
the marks are spread, most values then fall in an empty bucket, which gives their slot at once.

One word serves 32 buckets, so that the index stays in the cache. Its low half has a bit for each
bucket with a mark. Its high half is the slot where they start, plus 1 if any has several marks.
"""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import (
    Codes,
    ConstBytes,
    ConstCodes,
    ConstFloats,
    ConstIntegers,
    Floats,
    Integers,
)
from oddsmill.kernels.compile import kernel, operation, routine, step
from oddsmill.kernels.machine import address_of, bits_of, equal_bytes, pick, trailing_zeros, types
from oddsmill.kernels.probabilities import fixed_point
from oddsmill.kernels.vectors import prefer_wide_vectors, prefetch

# A value's position is its zone and then its place in that zone. The first and last zones hold the
# values outside the marks.
FEWEST_ZONES, ZONES, PLACE_BITS = 8, 1 << 12, 20
LAST_PLACE = (1 << PLACE_BITS) - 1
# A zone's entry is its first bucket and then the shift that turns a place into a bucket.
SHIFT_BITS = 6
# Zones that hold marks share some spare buckets, since values may crowd where marks are rare.
BUCKETS_PER_MARK, SPARE_PER_ZONE = 12, 16
WORD_BITS, LOW_HALF = 5, 0xFFFFFFFF
PADDING, CACHED_MARKS = 2, 1 << 16
BLOCK = 1 << 10
SCRATCH = 5 * BLOCK


@operation
def count_ones(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, words: builder.ctpop(
        *words
    )


@step
def key_of(value: float) -> np.uint64:
    """Return an integer that sorts as the value does. Adding zero makes -0.0 equal 0.0."""
    bits = bits_of(value + 0.0)
    return np.uint64(bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF))


@step
def find_positions(
    values: ConstFloats, lowest: float, highest: float, zones: int, positions: Codes
) -> None:
    prefer_wide_vectors()
    start, end, shift = key_of(lowest), key_of(highest), np.uint64(0)
    last = (zones - 1) << PLACE_BITS
    while (end - start) >> shift >= np.uint64((zones - 2) << PLACE_BITS):
        shift += np.uint64(1)
    for row in range(len(values)):
        key = key_of(values[row])
        position = np.int64((key - start) >> shift) + (1 << PLACE_BITS)
        position = pick(np.int64(key) < np.int64(start), 0, position)
        positions[row] = pick(np.int64(key) > np.int64(end), last, position)


@step
def bucket_of(position: int, entry: int) -> np.uint64:
    shift = entry & ((1 << SHIFT_BITS) - 1)
    return np.uint64((entry >> SHIFT_BITS) + ((position & LAST_PLACE) >> shift))


@kernel
def plan_zones(marks: ConstFloats, positions: Codes, zones: Integers) -> int:
    """Position rising marks, and fill the zeroed `zones`. Return the number of words."""
    find_positions(marks, marks[0], marks[len(marks) - 1], len(zones), positions)
    for mark in range(len(marks)):
        zones[np.uint32(positions[mark]) >> PLACE_BITS] += 1
    occupied = buckets = 0
    for zone in range(len(zones)):
        occupied += zones[zone] > 0
    spare = min(SPARE_PER_ZONE * len(zones) // occupied, 4 * BLOCK)
    for zone in range(len(zones)):
        wanted, bits = BUCKETS_PER_MARK * zones[zone] + spare * (zones[zone] > 0), 0
        while 1 << bits < wanted and bits < PLACE_BITS:
            bits += 1
        zones[zone] = (buckets << SHIFT_BITS) | (PLACE_BITS - bits)
        buckets += 1 << bits
    return (buckets >> WORD_BITS) + 2


@kernel
def index_marks(positions: ConstCodes, zones: ConstIntegers, words: Integers) -> None:
    """Fill the zeroed `words`."""
    for mark in range(len(positions)):
        position = positions[mark]
        bucket = np.int64(bucket_of(position, zones[np.uint32(position) >> PLACE_BITS]))
        at = np.uint64(bucket >> WORD_BITS)
        words[at] = (words[at] | 1 << (bucket & 31)) + (1 << 32)
    below = 0
    for word in range(len(words)):
        held, bits = words[word] >> 32, words[word] & LOW_HALF
        words[word] = (2 * below + (held > count_ones(bits))) << 32 | bits
        below += held


@step
def list_set(flags: ConstBytes, rows: Codes) -> int:
    """List the rows whose flag is not 0, and return how many."""
    listed, whole = 0, len(flags) & -64
    for first in range(0, whole, 64):
        bits = ~equal_bytes(flags, first, np.uint8(0))
        while bits:
            rows[np.uint64(listed)] = first + trailing_zeros(bits)
            listed, bits = listed + 1, bits & (bits - 1)
    for row in range(whole, len(flags)):
        if flags[row]:
            rows[listed], listed = row, listed + 1
    return listed


@kernel
def list_flagged(flags: ConstBytes, rows: Codes) -> int:
    return list_set(flags, rows)


@routine
def locate_block(
    values: ConstFloats,
    marks: ConstFloats,
    zones: ConstIntegers,
    words: ConstIntegers,
    scratch: Codes,
    slots: Codes,
    are_marks: int,
) -> None:
    # Short loops with no branches run in vectors, or keep many cache misses in flight.
    # Each position gives way to its bucket, and the zones' entries to words and then flags.
    prefer_wide_vectors()
    positions, near, rest = scratch[:BLOCK], scratch[BLOCK:], scratch[2 * BLOCK :]
    entries, is_near = rest.view(np.int64), rest.view(np.uint8)
    find_positions(values, marks[0], marks[len(marks) - PADDING - 1], len(zones), positions)
    for row in range(len(values)):
        entries[row] = zones[np.uint32(positions[row]) >> PLACE_BITS]
    for row in range(len(values)):
        positions[row] = bucket_of(positions[row], entries[row])
    for row in range(len(values)):
        entries[row] = words[np.uint32(positions[row]) >> WORD_BITS]
    for row in range(len(values)):
        # The row's own bit is the highest of these.
        bits = entries[row] << (63 - (positions[row] & 31))
        slots[row] = ((entries[row] >> 32) + 2 * count_ones(bits << 1)) | ((bits < 0) > are_marks)
    for row in range(len(values)):
        is_near[row] = slots[row] & 1
    listed = list_set(is_near[: len(values)], near)
    for at in range(listed if len(marks) > CACHED_MARKS else 0):
        prefetch(address_of(marks) + 8 * (slots[np.uint32(near[at])] >> 1))
    for at in range(listed):
        place = np.uint32(near[at])
        value, below = values[place], slots[place] >> 1
        word = np.uint32(positions[place]) >> WORD_BITS
        own, later = words[word], words[word + np.uint64(1)]
        left = (later >> 33) - (own >> 33) - count_ones(own & LOW_HALF) + 1
        while left > 2:
            half = left >> 1
            below += half * (marks[np.uint64(below + half - 1)] < value)
            left -= half
        below += int(marks[np.uint64(below)] < value) + int(marks[np.uint64(below + 1)] < value)
        slots[place] = 2 * below + (marks[np.uint64(below)] == value)


@kernel
def locate(
    values: ConstFloats,
    marks: ConstFloats,
    zones: ConstIntegers,
    words: ConstIntegers,
    scratch: Codes,
    slots: Codes,
    are_marks: int,
) -> None:
    """Give each value its slot. `marks` ends in PADDING NaNs, and `scratch` is SCRATCH long.

    Values that `are_marks` are seldom compared, so they may get the slot just below their own.
    """
    for at in range(0, len(values), BLOCK):
        some = slots[at : at + BLOCK]
        locate_block(values[at : at + BLOCK], marks, zones, words, scratch, some, are_marks)


@step
def add_to_slots(slots: ConstCodes, weights: ConstIntegers, counts: Integers) -> None:
    if len(weights):
        for row in range(len(slots)):
            counts[np.uint32(slots[row])] += weights[row]
    else:
        for row in range(len(slots)):
            counts[np.uint32(slots[row])] += 1


@kernel
def count_slots(slots: ConstCodes, weights: ConstIntegers, counts: Integers) -> None:
    """Add each record's weight to its slot. With no `weights`, each counts once."""
    add_to_slots(slots, weights, counts)


@kernel
def count_values(
    values: ConstFloats,
    marks: ConstFloats,
    zones: ConstIntegers,
    words: ConstIntegers,
    scratch: Codes,
    weights: ConstIntegers,
    counts: Integers,
) -> bool:
    """Do `locate` and `count_slots`, a block at a time. Tell whether all values are finite.

    With fewer counts than slots, they are by step: the number of marks that a value reaches.
    """
    are_finite, slots = True, scratch[SCRATCH - BLOCK :]
    by_step = len(counts) <= 2 * (len(marks) - PADDING)
    prefer_wide_vectors()
    for at in range(0, len(values), BLOCK):
        block = values[at : at + BLOCK]
        locate_block(block, marks, zones, words, scratch, slots, 0)
        for row in range(len(block)):
            are_finite &= abs(block[row]) < np.inf
        for row in range(len(block) * by_step):
            slots[row] = (slots[row] + 1) >> 1
        for row in range(0, len(block), 64):
            for line in range(8):
                prefetch(address_of(block) + 8 * (BLOCK + row + 8 * line))
            add_to_slots(slots[row : min(row + 64, len(block))], weights[at + row :], counts)
    return are_finite


@kernel
def count_steps(slots: ConstCodes, weights: ConstIntegers, counts: Integers) -> None:
    """Do as `count_slots`, by step."""
    for row in range(len(slots)):
        counts[np.uint32(slots[row] + 1) >> 1] += weights[row] if len(weights) else 1


@kernel
def count_runs(values: ConstFloats, distinct: Floats, counts: Integers) -> int:
    """List sorted values once each, with their counts. Return how many differ.

    `distinct` may be `values`.
    """
    size, count, last = 0, 0, np.nan
    for row in range(len(values)):
        value = values[row]
        size, count, last = size + (value != last), count * (value == last) + 1, value
        distinct[np.uint64(size - 1)], counts[np.uint64(size - 1)] = value + 0.0, count
    return size


@kernel
def recode(codes: ConstCodes, table: ConstCodes, out: Codes) -> None:
    """Do `out = table[codes]`."""
    for row in range(len(codes)):
        out[row] = table[np.uint32(codes[row])]


@kernel
def sum_squared_gaps(
    first: ConstFloats, second: ConstFloats, shares: ConstFloats
) -> tuple[int, int]:
    """Sum share * (first - second) ** 2 in fixed point, for fewer than 2**23 terms up to 1."""
    highs = lows = 0
    for row in range(len(shares)):
        gap = first[row] - second[row]
        _, high, low = fixed_point(shares[row] * (gap * gap))
        highs += high
        lows += low
    return highs, lows
