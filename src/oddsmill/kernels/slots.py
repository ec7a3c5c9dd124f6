"""Place values among sorted marks, and count them there.

With m marks there are 2m + 1 slots: slot 2i lies strictly between marks i - 1 and i, and slot
2i + 1 is mark i itself. An index makes the search a look-up. A value's sign and exponent name its
zone, and each zone is cut evenly into a few buckets for each of its marks, so most buckets hold at
most two marks, however the marks are spread.
"""

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstCodes, ConstFloats, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.machine import bits_of
from oddsmill.kernels.risks import fixed_point

ZONES = 1 << 12
LOWEST_KEY, SHIFT, FIRST_BUCKET, LAST_BUCKET = range(4)
ZONE_FIELDS = 4
BUCKETS_PER_MARK = 4
PADDING = 2


@step
def key_of(value: float) -> int:
    """Return an integer that sorts as the value does. Adding zero makes -0.0 equal 0.0."""
    bits: int = bits_of(value + 0.0)
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@kernel
def index_marks(marks: ConstFloats, zones: Integers, starts: Codes) -> None:
    """Index rising marks. `starts` receives the number of marks below each bucket."""
    first = bucket = 0
    for zone in range(ZONES):
        end = first
        while end < len(marks) and (key_of(marks[end]) >> 52) + ZONES // 2 == zone:
            end += 1
        lowest = key_of(marks[first]) if end > first else (zone - ZONES // 2) << 52
        span = key_of(marks[end - 1]) - lowest if end > first else 0
        shift = 0
        while span >> shift >= max(BUCKETS_PER_MARK * (end - first), 1):
            shift += 1
        at, size = zone * ZONE_FIELDS, (span >> shift) + 1
        zones[at + LOWEST_KEY], zones[at + SHIFT] = lowest, shift
        zones[at + FIRST_BUCKET], zones[at + LAST_BUCKET] = bucket, size - 1
        for place in range(bucket + 1, bucket + size + 1):
            starts[place] = 0
        for mark in range(first, end):
            starts[np.uint64(bucket + 1 + ((key_of(marks[mark]) - lowest) >> shift))] += 1
        starts[bucket] = below = first
        for place in range(bucket + 1, bucket + size + 1):
            below += starts[np.uint64(place)]
            starts[np.uint64(place)] = below
        first, bucket = end, bucket + size


@kernel
def locate(
    values: ConstFloats, marks: ConstFloats, zones: ConstIntegers, starts: ConstCodes, slots: Codes
) -> None:
    """Give each value its slot. `marks` ends in PADDING NaNs."""
    # Two short loops keep more cache misses in flight than one long one.
    for row in range(len(values)):
        key = key_of(values[row])
        at = ((key >> 52) + ZONES // 2) * ZONE_FIELDS
        offset = max(key - zones[np.uint64(at + LOWEST_KEY)], 0) >> zones[np.uint64(at + SHIFT)]
        last = zones[np.uint64(at + LAST_BUCKET)]
        slots[row] = zones[np.uint64(at + FIRST_BUCKET)] + min(offset, last)
    for row in range(len(values)):
        value, bucket = values[row], slots[row]
        below = int(starts[np.uint32(bucket)])
        left = starts[np.uint32(bucket + 1)] - below
        while left > 2:
            half = left >> 1
            below += half * (marks[np.uint64(below + half - 1)] < value)
            left -= half
        below += int(marks[np.uint64(below)] < value) + int(marks[np.uint64(below + 1)] < value)
        slots[row] = 2 * below + (marks[np.uint64(below)] == value)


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
