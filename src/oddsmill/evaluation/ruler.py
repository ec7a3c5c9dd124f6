"""Sorted marks to count scores against. `kernels.slots` describes the slots."""

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels import slots
from oddsmill.kernels.arrays import Codes, ConstFloats, ConstIntegers, Integers, allocate

# Slots, buckets and the bootstrap's cells are numbered in 32 bits.
MOST_MARKS = 500_000_000
BLOCK = 1 << 15
# Past this, marks lie outside the cache, and sorting the values first is the faster way in.
MANY_MARKS = 1 << 19


class Ruler:
    def __init__(self, marks: ConstFloats) -> None:
        """`marks` are finite, and rise."""
        if len(marks) > MOST_MARKS:
            raise InputError(f"The cases have over {MOST_MARKS:,} distinct scores, the limit.")
        self.slots = 2 * len(marks) + 1
        padded = np.append(marks, [np.nan] * slots.PADDING)
        zones = np.empty(slots.ZONES * slots.ZONE_FIELDS, np.int64)
        starts = np.empty(slots.BUCKETS_PER_MARK * len(marks) + slots.ZONES + 1, np.int32)
        slots.index_marks(marks, zones, starts)
        self.marks, self._index = padded[: len(marks)], (padded, zones, starts)

    def locate(self, values: ConstFloats) -> Codes:
        found = allocate(len(values), np.int32)
        for at in range(0, len(values), BLOCK):
            slots.locate(values[at : at + BLOCK], *self._index, found[at : at + BLOCK])
        return found

    def count(self, values: ConstFloats, weights: ConstIntegers, counts: Integers) -> None:
        """Add the values to the counts of their slots. `weights` may be empty."""
        if len(self.marks) > MANY_MARKS and not len(weights):
            values = np.sort(values)
        slots.count_slots(self.locate(values), weights, counts)
