"""Count a store's distinct ids exactly, as its partitions come in."""

import itertools
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from oddsmill.kernels import id_sets
from oddsmill.kernels.arrays import Bytes, Integers, allocate, filled
from oddsmill.studies.repeats import Hashes, repeats

MOST_BITS = 1 << 31
# A list is shortened to one id for each run of rows, if that saves this share of it.
WORTH_SAVING = 0.25


class Listed(NamedTuple):
    ids: Integers
    runs: int
    rises: bool
    first: int
    last: int


class DistinctIds:
    """Ids are listed until a bit for each one in their range would take less memory."""

    def __init__(self) -> None:
        self._listed: list[Listed] = []
        self._size, self._least, self._most = 0, 2**63, -(2**63)
        self._bits: Bytes = np.zeros(0, np.uint8)
        self._origin = 0  # the id of the first bit

    def add(self, ids: Integers) -> None:
        if not len(ids):
            return
        runs, falls, least, most = id_sets.count_runs(ids)
        if runs < (1 - WORTH_SAVING) * len(ids):
            id_sets.list_runs(ids, ids := allocate(runs + 1, np.int64))
            ids = ids[:runs]
        self._hold([Listed(ids, runs, not falls, int(ids[0]), int(ids[-1]))], least, most)

    def merge(self, later: "DistinctIds") -> None:
        """Only the earliest has marked any, since nothing is merged into the others."""
        assert not len(later._bits)
        self._hold(later._listed, later._least, later._most)
        self._mark_if_close()

    def count(self, executor: Executor) -> int:
        """This uses the ids up. Rising ones need only be counted, and far ones are hashed."""
        self._mark_if_close()
        listed, self._listed = self._listed, []
        steps = [later.first - earlier.last for earlier, later in itertools.pairwise(listed)]
        rise = all(part.rises for part in listed) and min(steps, default=0) >= 0
        if rise and not len(self._bits):
            return sum(part.runs for part in listed) - steps.count(0)
        left = [self._mark(listed.pop().ids) for _ in range(len(listed))]
        marked, self._bits = int(np.bitwise_count(self._bits).sum()), self._bits[:0].copy()
        size = sum(map(len, left))
        hashes = list(executor.map(lambda _: Hashes.of_ids(left.pop()), range(len(left))))
        return marked + size - (sum(repeats(hashes, executor, len)) if size else 0)

    def _hold(self, listed: list[Listed], least: int, most: int) -> None:
        self._listed += listed
        self._size += sum(len(part.ids) for part in listed)
        self._least, self._most = min(self._least, least), max(self._most, most)

    def _mark_if_close(self) -> None:
        first, end = self._least >> 3, (self._most >> 3) + 1
        if not 0 < end - first <= min(8 * self._size, MOST_BITS >> 3):
            return
        if len(self._bits) < end - first:
            bits = filled(end - first, 0, np.uint8)
            bits[(self._origin >> 3) - first :][: len(self._bits)] = self._bits
            self._bits, self._origin = bits, first << 3
        while self._listed:
            id_sets.mark_ids(self._listed.pop().ids, self._origin, self._bits)
        self._size = 0

    def _mark(self, ids: Integers) -> Integers:
        """Return the ids that have no bit."""
        if not len(self._bits):
            return ids
        has_bit = (ids >= self._origin) & (ids <= self._origin + 8 * len(self._bits) - 1)
        id_sets.mark_ids(ids[has_bit], self._origin, self._bits)
        return ids[~has_bit]
