"""Find the hashes that tonight's indexes share with each other, or with earlier ones."""

import concurrent.futures
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from oddsmill.kernels.arrays import ConstIntegers, Integers, allocate
from oddsmill.kernels.keys import BUCKETS, find_repeats
from oddsmill.scoring.keys.hashing import EXTENT

# So many new hashes are in the table at a time, unless one bucket has more.
AT_A_TIME, SLOTS_FOR_EACH = 1 << 13, 4
TASK_ROWS = 1 << 22


class _Task(NamedTuple):
    members: list[int]  # indexes, the new ones first
    new: int
    buckets: Integers
    expected: int  # new hashes between two of the buckets


def repeated_hashes(
    indexes: Sequence[ConstIntegers], is_new: Sequence[bool], executor: concurrent.futures.Executor
) -> tuple[Integers, list[int]]:
    """Return the hashes of new indexes that come twice, and the indexes that hold one."""
    hashes = [index[len(EXTENT) :] for index in indexes]
    addresses, sizes = np.array([[each.ctypes.data, len(each)] for each in hashes]).T

    def search(task: _Task) -> tuple[Integers, Integers]:
        members, holds = np.array(task.members), np.zeros(len(task.members), np.uint8)
        slots = 1 << (SLOTS_FOR_EACH * task.expected).bit_length()
        while True:
            # Only as much of `out` is touched as there are repeats.
            out = np.empty(slots // 2 * len(task.buckets), np.int64)
            table, sieve = allocate(slots, np.int64), allocate(slots // 4, np.int64)
            given = addresses[members], sizes[members], task.new, task.buckets
            if (count := find_repeats(*given, table, sieve, holds, out)) >= 0:
                return out[:count].copy(), members[holds > 0]
            slots *= 2

    tasks = [task for group in _overlapping(indexes) for task in _tasks(group, is_new, sizes)]
    nothing = sizes[:0], sizes[:0]
    found, holders = map(np.concatenate, zip(nothing, *executor.map(search, tasks), strict=True))
    return found, sorted(set(holders.tolist()))


def _overlapping(indexes: Sequence[ConstIntegers]) -> list[list[int]]:
    """Group the indexes, so that no two groups can share a key. Leave out a lone one that rises."""
    extents = sorted((*index[:2].tolist(), n) for n, index in enumerate(indexes))
    groups, reach = list[list[int]](), 0
    for low, high, number in extents:
        if not groups or low > reach:
            groups.append([])
            reach = high
        groups[-1].append(number)
        reach = max(reach, high)
    return [group for group in groups if group[1:] or indexes[group[0]][2]]


def _tasks(group: list[int], is_new: Sequence[bool], sizes: Integers) -> Iterator[_Task]:
    new, old = ([n for n in group if is_new[n] == kind] for kind in (True, False))
    if rows := int(sizes[new].sum()):
        shares = min(int(sizes[group].sum()) // TASK_ROWS + 1, BUCKETS)
        steps = min(max(rows // AT_A_TIME + 1, shares), BUCKETS)
        buckets = np.arange(steps + 1) * BUCKETS // steps
        expected = rows * -(-BUCKETS // steps) // BUCKETS + 1
        for first, end in itertools.pairwise(steps * n // shares for n in range(shares + 1)):
            yield _Task(new + old, len(new), buckets[first : end + 1], expected)
