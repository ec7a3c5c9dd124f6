"""Exact order statistics of more numbers than fit in memory.

Sorted numbers are counted in bins. Where there are too many distinct ones, a bin holds all those
whose leading bits agree. A rank that falls in such a bin is in doubt, and the next pass counts
that bin's numbers more finely.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oddsmill.kernels.arrays import ConstFloats, Floats, Integers, allocate
from oddsmill.kernels.extents import count_bins, mark_within

Window = tuple[float, float]
EVERYTHING = (-math.inf, math.inf)
EVEN_BINS, ENOUGH_BINS = 1 << 12, 1 << 6


class Bins(NamedTuple):
    """The least and the greatest number of each bin, rising, and its count of records."""

    least: Floats
    most: Floats
    counts: Integers
    dropped: int = 0  # the trailing bits in which the numbers of a bin may differ

    @classmethod
    def within(
        cls, windows: Sequence[Window], parts: Sequence[ConstFloats], weights: Integers
    ) -> list["Bins"]:
        """Count each distinct value in each window. With no `weights`, each is one record."""
        if EVERYTHING not in windows:
            lows, highs = np.transpose(windows).copy()
            marks = [np.zeros(len(part), np.bool_) for part in parts]
            for part, marked in zip(parts, marks, strict=True):
                mark_within(part, lows, highs, marked.view(np.uint8))
            parts = [part[marked.nonzero()] for part, marked in zip(parts, marks, strict=True)]
            weights = weights[np.concatenate(marks)] if len(weights) else weights
        values = np.concatenate(parts, out=allocate(sum(map(len, parts)), np.float64))
        if not len(values):
            return [cls(values, values, np.zeros(0, np.int64))] * len(windows)
        if len(weights):
            order = np.argsort(values)
            values, totals = values[order], np.append(0, np.cumsum(weights[order]))
        else:
            values.sort()
        edges = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
        distinct = values if len(edges) > len(values) else values[edges[:-1]]
        distinct += 0.0  # That makes -0 plain 0, whose bits differ.
        bins = cls(distinct, distinct, np.diff(totals[edges] if len(weights) else edges))
        find = distinct.searchsorted
        return [bins.part(int(find(low)), int(find(high, "right"))) for low, high in windows]

    @classmethod
    def even(cls, parts: Sequence[ConstFloats], ends: Window | None) -> "Bins | None":
        """Count in bins of one width, with no sorting, unless a few would hide many values."""
        low, high = ends or (float(min(map(np.min, parts))), float(max(map(np.max, parts))))
        if not 1e-300 < (width := (high - low) / EVEN_BINS) < math.inf:
            return None
        least, most = np.full(EVEN_BINS, math.inf), np.full(EVEN_BINS, -math.inf)
        counts = np.zeros(EVEN_BINS, np.int64)
        for part in parts:
            count_bins(part, low, width, least, most, counts)
        bins = cls(least[counts > 0] + 0.0, most[counts > 0] + 0.0, counts[counts > 0])
        return bins if len(bins.least) > ENOUGH_BINS or (bins.least == bins.most).all() else None

    def part(self, start: int, stop: int | None) -> "Bins":
        return Bins(self.least[start:stop], self.most[start:stop], self.counts[start:stop])

    def merged(self, other: "Bins", most: int) -> "Bins":
        least, greatest, counts = _joined([self, other])[:3]
        order = np.argsort(least, kind="stable")
        dropped = max(self.dropped, other.dropped)
        return Bins(least[order], greatest[order], counts[order], dropped).coarsened(most)

    def coarsened(self, most: int) -> "Bins":
        """Drop as few more bits as leave at most this many bins."""
        if not len(self.least):
            return self
        bits = self.least.view(np.uint64)
        changes, dropped = bits[1:] ^ bits[:-1], self.dropped
        if len(changes) >= most:
            dropped = max(dropped, int(np.partition(changes, -most)[-most]).bit_length())
        starts = np.append(0, np.flatnonzero(changes >> np.uint64(dropped)) + 1)
        greatest = np.maximum.reduceat(self.most, starts)
        return Bins(self.least[starts], greatest, np.add.reduceat(self.counts, starts), dropped)


def _joined(parts: Sequence[Bins]) -> Bins:
    if len(filled := [part for part in parts if len(part.counts)]) == 1:
        return filled[0]
    arrays: list[Any] = [np.concatenate([part[at] for part in parts]) for at in range(3)]
    return Bins(*arrays)


class Ranks:
    """Answers are exact if they leave no `doubts`, which are the windows to count again."""

    def __init__(self) -> None:
        self.bins = Bins(np.array([-math.inf]), np.array([math.inf]), np.zeros(1, np.int64))
        self.doubts, self._ends = {EVERYTHING}, self.bins.counts

    @property
    def records(self) -> int:
        return int(self._ends[-1])

    def settle(self, finer: Sequence[Bins]) -> None:
        """Take the bins of each doubt, in their sorted order."""
        places = self.bins.least.searchsorted([low for low, _ in sorted(self.doubts)])
        pieces, start = [], 0
        for place, bins in zip(places, finer, strict=True):
            pieces += [self.bins.part(start, place), bins]
            start = place + 1
        self.bins = _joined([*pieces, self.bins.part(start, None)])
        self.doubts, self._ends = set(), np.cumsum(self.bins.counts)

    def value(self, rank: int) -> float:
        """Return the number that has this rank, from 0."""
        return float(self.bins.least[self._find(rank)])

    def tied(self, rank: int) -> range:
        """Return the ranks of all records that share this one's number."""
        place = self._find(rank)
        return range(self._ends[place] - self.bins.counts[place], self._ends[place])

    def piles(self, share: float) -> list[range]:
        """Return the ranks of each number that holds at least this share of the records."""
        near = np.flatnonzero(self.bins.counts >= int(share * self.records))
        places = near[self.bins.counts[near] / self.records >= share]
        return [self.tied(self._ends[place] - 1) for place in places]

    def quantile(self, among: range, share: float) -> float:
        """Interpolate as R does by default: type 7 of Hyndman and Fan (1996)."""
        place = 1 + (len(among) - 1) * share
        low, high = (self.value(among[at - 1]) for at in (math.floor(place), math.ceil(place)))
        return low if low == high else (1 - place % 1) * low + place % 1 * high

    def _find(self, rank: int) -> int:
        place = int(self._ends.searchsorted(rank, "right"))
        if (low := self.bins.least[place]) < (high := self.bins.most[place]):
            self.doubts.add((low, high))
        return place
