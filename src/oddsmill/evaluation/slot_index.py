"""Sorted marks to count scores against. `kernels.slots` describes the slots."""

import functools
from typing import Any

import numpy as np

from oddsmill.engine.executors import beside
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

# Slots, buckets and the bootstrap's cells are numbered in 32 bits.
MOST_MARKS = 500_000_000
# Whole numbers that start here are evenly spaced as floats, which suits the index.
FIRST_RANK = 2.0**52
# In a block that one of several threads counts.
FEWEST_ROWS, MOST_ROWS = 1 << 16, 1 << 20


class SlotIndex:
    def __init__(self, marks: ConstFloats) -> None:
        """`marks` are finite and rise, and there is at least one."""
        if len(marks) > MOST_MARKS:
            raise InputError(f"The cases have over {MOST_MARKS:,} distinct scores, the limit.")
        self.marks, self.slots = marks, 2 * len(marks) + 1

    def __getstate__(self) -> dict[str, Any]:
        """Each worker builds its own index. Here another thread may be adding it just now."""
        return {"marks": self.marks, "slots": self.slots}

    @functools.cached_property
    def _index(self) -> tuple[Floats, Integers, Integers]:
        marks = self.marks
        padded = allocate(len(marks) + slots.PADDING, np.float64)
        padded[: len(marks)], padded[len(marks) :] = marks, np.nan
        positions, zones = allocate(len(marks), np.int32), np.zeros(slots.ZONES, np.int64)
        words = filled(slots.plan_zones(marks, positions, zones), 0, np.int64)
        slots.index_marks(positions, zones, words)
        self.marks = padded[: len(marks)]
        return padded, zones, words

    def locate(self, values: ConstFloats, are_marks: bool = False) -> Codes:
        """For values that `are_marks` it is quicker, but only `slot >> 1` is right."""
        found = allocate(len(values), np.int32)
        slots.locate(values, *self._index, np.empty(slots.SCRATCH, np.int32), found, are_marks)
        return found

    def count(self, values: ConstFloats, weights: ConstIntegers, counts: Integers) -> bool:
        """Add the values to the counts of their slots or steps, and tell whether all are finite.

        `weights` may be empty.
        """
        scratch = np.empty(slots.SCRATCH, np.int32)
        return slots.count_values(values, *self._index, scratch, weights, counts)

    def count_together(
        self, values: ConstFloats, weights: ConstIntegers, counts: Integers, threads: int
    ) -> bool:
        """Do as `count`. Threads take blocks as they come free, and this one waits for none."""
        size = min(max(len(counts) // 2, FEWEST_ROWS), MOST_ROWS)
        starts, index = iter(range(0, len(values), size)), self._index

        def count(own: Integers) -> Integers | None:
            scratch = np.empty(slots.SCRATCH, np.int32)
            for rows in (slice(at, at + size) for at in starts):
                if not slots.count_values(values[rows], *index, scratch, weights[rows], own):
                    return None
            return own

        tasks = min(-(-len(values) // max(2 * FEWEST_ROWS, len(counts) // 4)), threads)
        others = [beside(lambda: count(filled(len(counts), 0, np.int64))) for _ in range(tasks - 1)]
        are_finite = count(counts) is not None
        for more in (other.result() for other in others if not other.cancel()):
            counts += 0 if more is None else more
            are_finite &= more is not None
        return are_finite
