"""Sorted marks to count scores against. `kernels.slots` describes the slots."""

import functools

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels import slots
from oddsmill.kernels.arrays import (
    Codes,
    ConstFloats,
    ConstIntegers,
    Floats,
    Integers,
    allocate,
    filled,
)
from oddsmill.kernels.sorting import sorted_floats

# Slots, buckets and the bootstrap's cells are numbered in 32 bits.
MOST_MARKS = 500_000_000
# Past this, marks lie outside the cache, and sorting the values first is the faster way in.
MANY_MARKS = 1 << 19
# Whole numbers that start here are evenly spaced as floats, which suits the index.
FIRST_RANK = 2.0**52


class SlotIndex:
    def __init__(self, marks: ConstFloats) -> None:
        """`marks` are finite and rise, and there is at least one."""
        if len(marks) > MOST_MARKS:
            raise InputError(f"The cases have over {MOST_MARKS:,} distinct scores, the limit.")
        self.marks, self.slots = marks, 2 * len(marks) + 1

    @functools.cached_property
    def _index(self) -> tuple[Floats, Integers, Codes]:
        marks = self.marks
        padded = allocate(len(marks) + slots.PADDING, np.float64)
        padded[: len(marks)], padded[len(marks) :] = marks, np.nan
        positions, zones = allocate(len(marks), np.int32), np.zeros(slots.ZONES, np.int64)
        starts = filled(slots.plan_zones(marks, positions, zones) + 1, 0, np.int32)
        slots.index_marks(positions, zones, starts)
        self.marks = padded[: len(marks)]
        return padded, zones, starts

    def locate(self, values: ConstFloats) -> Codes:
        found = allocate(len(values), np.int32)
        slots.locate(values, *self._index, np.empty(slots.SCRATCH, np.int32), found)
        return found

    def count(self, values: ConstFloats, weights: ConstIntegers, counts: Integers) -> None:
        """Add the values to the counts of their slots. `weights` may be empty."""
        if len(self.marks) > MANY_MARKS and not len(weights):
            values = sorted_floats(values)
        slots.count_slots(self.locate(values), weights, counts)
