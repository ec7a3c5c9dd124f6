"""Place values among sorted marks, and count them there.

With m marks there are 2m + 1 slots: slot 2i lies strictly between marks i - 1 and i, and slot
2i + 1 is mark i itself. An index makes the search a look-up. The floats from the first mark to the
last are cut into zones of equally many, and each zone into more buckets than it has marks. However
the marks are spread, most values then fall in an empty bucket, which gives their slot at once.
"""

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstCodes, ConstFloats, ConstIntegers, Floats, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.machine import bits_of, equal_bytes, trailing_zeros
from oddsmill.kernels.probabilities import fixed_point

# A value's position is its zone and then its place in that zone. The first and last zones hold the
# values outside the marks.
ZONES, PLACE_BITS = 1 << 12, 20
LAST_PLACE = (1 << PLACE_BITS) - 1
# A zone's entry is its first bucket and then the shift that turns a place into a bucket.
SHIFT_BITS = 6
# Zones that hold marks share some spare buckets, since values may crowd where marks are rare.
BUCKETS_PER_MARK, SPARE_BUCKETS = 3, 1 << 14
PADDING = 2
BLOCK = 1 << 10
SCRATCH = 4 * BLOCK


@step
def key_of(value: float) -> np.uint64:
    """Return an integer that sorts as the value does. Adding zero makes -0.0 equal 0.0."""
    bits = bits_of(value + 0.0)
    return np.uint64(bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF))


@step
def find_positions(values: ConstFloats, lowest: float, highest: float, positions: Codes) -> None:
    start, shift = key_of(lowest), np.uint64(0)
    while (key_of(highest) - start) >> shift >= np.uint64((ZONES - 2) << PLACE_BITS):
        shift += np.uint64(1)
    for row in range(len(values)):
        value = values[row]
        position = np.int64((key_of(value) - start) >> shift) + (1 << PLACE_BITS)
        positions[row] = 0 if value < lowest else position if value <= highest else -1


@step
def bucket_of(position: int, entry: int) -> np.uint64:
    shift = entry & ((1 << SHIFT_BITS) - 1)
    return np.uint64((entry >> SHIFT_BITS) + ((position & LAST_PLACE) >> shift))


@kernel
def plan_zones(marks: ConstFloats, positions: Codes, zones: Integers) -> int:
    """Position rising marks, and fill the zeroed `zones`. Return the number of buckets."""
    find_positions(marks, marks[0], marks[len(marks) - 1], positions)
    for mark in range(len(marks)):
        zones[np.uint32(positions[mark]) >> PLACE_BITS] += 1
    occupied = buckets = 0
    for zone in range(ZONES):
        occupied += zones[zone] > 0
    spare = min(SPARE_BUCKETS // occupied, BLOCK)
    for zone in range(ZONES):
        wanted, bits = BUCKETS_PER_MARK * zones[zone] + spare * (zones[zone] > 0), 0
        while 1 << bits < wanted and bits < PLACE_BITS:
            bits += 1
        zones[zone] = (buckets << SHIFT_BITS) | (PLACE_BITS - bits)
        buckets += 1 << bits
    return buckets


@kernel
def index_marks(positions: ConstCodes, zones: ConstIntegers, starts: Codes) -> None:
    """Give each zeroed bucket, and one more, the slot that it starts in: plus 1 if it has marks."""
    for mark in range(len(positions)):
        position = positions[mark]
        starts[bucket_of(position, zones[np.uint32(position) >> PLACE_BITS])] += 1
    below = 0
    for bucket in range(len(starts)):
        held = starts[bucket]
        starts[bucket] = 2 * below + (held > 0)
        below += held


@step
def locate_block(
    values: ConstFloats,
    marks: ConstFloats,
    zones: ConstIntegers,
    starts: ConstCodes,
    scratch: Codes,
    slots: Codes,
) -> None:
    # Short loops with no branches run in vectors, or keep many cache misses in flight.
    # Each position gives way to its bucket, and the zones' entries to flags.
    positions, near, rest = scratch[:BLOCK], scratch[BLOCK:], scratch[2 * BLOCK :]
    entries, is_near = rest.view(np.int64), rest.view(np.uint8)
    find_positions(values, marks[0], marks[len(marks) - PADDING - 1], positions)
    for row in range(len(values)):
        entries[row] = zones[np.uint32(positions[row]) >> PLACE_BITS]
    for row in range(len(values)):
        positions[row] = bucket_of(positions[row], entries[row])
    for row in range(len(values)):
        slots[row] = starts[np.uint32(positions[row])]
    for row in range(len(values)):
        is_near[row] = slots[row] & 1
    is_near[len(values) : len(values) + 64], listed = 0, 0
    for first in range(0, len(values), 64):
        rows = equal_bytes(is_near, first, np.uint8(1))
        while rows:
            near[np.uint64(listed)] = first + trailing_zeros(rows)
            listed, rows = listed + 1, rows & (rows - 1)
    for at in range(listed):
        place = np.uint32(near[at])
        value, below = values[place], slots[place] >> 1
        left = (starts[np.uint32(positions[place]) + np.uint64(1)] >> 1) - below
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
    starts: ConstCodes,
    scratch: Codes,
    slots: Codes,
) -> None:
    """Give each value its slot. `marks` ends in PADDING NaNs, and `scratch` is SCRATCH long."""
    for at in range(0, len(values), BLOCK):
        locate_block(values[at : at + BLOCK], marks, zones, starts, scratch, slots[at : at + BLOCK])


@kernel
def count_slots(slots: ConstCodes, weights: ConstIntegers, counts: Integers) -> None:
    """Add each record's weight to its slot. With no `weights`, each counts once."""
    if len(weights):
        for row in range(len(slots)):
            counts[np.uint32(slots[row])] += weights[row]
    else:
        for row in range(len(slots)):
            counts[np.uint32(slots[row])] += 1


@kernel
def count_steps(slots: ConstCodes, weights: ConstIntegers, counts: Integers) -> None:
    """Do the same by step, which is the number of marks that a record reaches."""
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
