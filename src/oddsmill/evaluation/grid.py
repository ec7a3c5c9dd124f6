"""Count the records that a whole grid of thresholds would flag, in one pass.

Scaling keeps the order of risks, so each threshold at each prevalence is one cut on the unscaled
risk. The cut is found on the very function that `score` scales with, so the two always agree.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oddsmill.engine.executors import beside
from oddsmill.errors import UsageError
from oddsmill.evaluation.curve import case_rows
from oddsmill.evaluation.sampling import Sampling
from oddsmill.evaluation.slot_index import SlotIndex
from oddsmill.kernels.arrays import Codes, Floats, Integers, allocate, filled
from oddsmill.kernels.grid_cuts import SEEN, find_cuts, thin_columns
from oddsmill.kernels.points import count_points, sum_upwards
from oddsmill.kernels.slots import count_steps
from oddsmill.kernels.sorting import distinct, union
from oddsmill.studies.study import Observations

MOST_POINTS = 5_000_000
# So few are found before a second thread would wake.
FEW_CUTS = 20_000
NO_EDGES: Floats = np.zeros(0)


def check_size(points: int, factors: str) -> None:
    if points > MOST_POINTS:
        raise UsageError(
            f"The grid of {factors} has {points:,} points or more, and the limit is "
            f"{MOST_POINTS:,}. Use fewer, or sweep in parts."
        )


class Cuts:
    """The cuts of one score: those of each table's thresholds, and any edges of bins."""

    def __init__(
        self, thresholds: Mapping[str, Floats], odds_ratios: Floats, edges: Floats, workers: int
    ) -> None:
        """A table has a row of thresholds for each odds ratio, or one row for all."""
        self._cuts, self._edges = dict[str, Floats](), edges

        self.size = len(odds_ratios) * sum(own.shape[1] for own in thresholds.values())
        self.shares = workers > 1 and self.size > FEW_CUTS

        def find(table: str) -> Floats:
            rows, width = thresholds[table].shape
            cuts = allocate(len(odds_ratios) * width, np.float64)
            find_cuts(thresholds[table].ravel(), odds_ratios, cuts)
            self._cuts[table] = cuts.reshape(len(odds_ratios), -1)
            if rows < SEEN:
                return distinct(cuts)
            # Thresholds that were scaled along with the risks give nearly one cut in all rows.
            some = allocate(len(cuts), np.float64)
            return distinct(some[: thin_columns(cuts, filled(SEEN * width, -1), some)])

        first, *others = thresholds
        rest = beside(lambda: functools.reduce(union, map(find, others), edges), self.shares)
        most = find(first)
        self.index = SlotIndex(union(rest.result(), most))
        self.steps = len(self.index.marks) + 1
        # While the records are read, this builds the index too.
        self._slots = {first: beside(lambda: self._locate(first), self.shares)}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_slots": {}}

    def slots(self, table: str) -> Codes:
        """Return those of a table's cuts, with a row for each odds ratio."""
        return self._slots[table].result() if table in self._slots else self._locate(table)

    def _locate(self, table: str) -> Codes:
        cuts = self._cuts[table]
        return self.index.locate(cuts.ravel(), are_marks=True).reshape(cuts.shape)

    def binned(self, counts: Integers) -> Integers:
        """From counts by step, return those below the first edge, and from each edge up."""
        return np.add.reduceat(counts, np.append(0, self.index.locate(self._edges) // 2 + 1))


class Points:
    """The operating points of one table. Each array is by group, prevalence and threshold."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        self.shape, size = shape, math.prod(shape)
        self.counts, self.fractions = allocate(5 * size, np.int64), allocate(2 * size, np.float64)
        self.flagged, self.tp, self.fp, self.fn, self.tn = self.counts.reshape(5, *shape)
        self.tpf, self.fpf = self.fractions.reshape(2, *shape)


class Reached:
    """How many records, and how many cases, of each group are at or above each cut."""

    def __init__(self, cuts: Cuts, counts: Integers) -> None:
        """Take over the counts by step."""
        self.cuts, self._sums = cuts, np.ascontiguousarray(counts)
        sum_upwards(self._sums.reshape(-1), cuts.steps)
        self.records, self.cases = self._sums[..., :1, None]

    def fill(self, table: str, points: Points, first: int, last: int) -> None:
        """Fill the rows of these prevalences, in every group."""
        slots, start = self.cuts.slots(table)[first:last].ravel(), first * points.shape[2]
        sums = self._sums.reshape(-1)
        count_points(sums, self.cuts.steps, slots, start, points.counts, points.fractions)


class GridCounts:
    """For each score and group, the records and the cases in each step between cuts.

    With `sampling`, these are weights in its unit, and `squares` sums their squares as multiples of
    the heaviest weight.
    """

    def __init__(
        self,
        whole: Sequence[Cuts],
        grouped: Sequence[Cuts],
        sampling: Sampling | None,
        threads: int,
    ) -> None:
        self._threads = threads
        self._whole, self._grouped, self._sampling = whole, grouped, sampling
        self.squares: list[Integers] = [
            np.zeros(cuts.steps if sampling else 0, np.int64) for cuts in whole
        ]
        self.whole: list[Integers] = [
            filled(2 * cuts.steps, 0, np.int64).reshape(2, -1) for cuts in whole
        ]
        self._by_group: list[Integers] = [
            np.zeros((0, 2, cuts.steps), np.int64) for cuts in grouped
        ]
        self._places: dict[str, int] = {}

    def add(self, seen: Observations) -> None:
        if sampling := self._sampling:
            squares = sampling.to_counts(seen.sampling * (seen.sampling / sampling.heaviest))
            seen = sampling.counted(seen)
        cases = case_rows(seen.is_case)
        case_weights = seen.weights_of(cases)
        for score, (cuts, risks) in enumerate(zip(self._whole, seen.scores, strict=True)):
            cuts.index.count_together(risks, seen.weights, self.whole[score][0], self._threads)
            cuts.index.count(risks[cases], case_weights, self.whole[score][1])
            if self._sampling:
                cuts.index.count(risks, squares, self.squares[score])
        if not seen.groups:
            return
        groups = np.array(self._place(list(seen.groups.names)), np.int32)[seen.groups.codes]
        for cuts, risks, counts in zip(self._grouped, seen.scores, self._by_group, strict=True):
            cells = cuts.index.locate(risks) + groups * (4 * cuts.steps)
            count_steps(cells, seen.weights, counts.reshape(-1))
            count_steps(cells[cases] + 2 * cuts.steps, case_weights, counts.reshape(-1))

    def merge(self, later: "GridCounts") -> None:
        places = self._place(list(later._places))
        for counts, more in zip(
            self.whole + self.squares, later.whole + later.squares, strict=True
        ):
            counts += more
        for counts, more in zip(self._by_group, later._by_group, strict=True):
            for place, of_group in zip(places, more, strict=False):
                counts[place] += of_group

    def by_group(self, score: int, keys: Sequence[str]) -> Integers:
        return self._by_group[score][self._place(keys)].swapaxes(0, 1)

    def _place(self, keys: Sequence[str]) -> list[int]:
        places = [self._places.setdefault(key, len(self._places)) for key in keys]
        size, points = len(self._places), sum(cuts.size for cuts in self._grouped)
        check_size(size * points, "thresholds, prevalences, scores and groups")
        for score, counts in enumerate(self._by_group):
            if size > len(counts):
                room = max(size, min(2 * len(counts), MOST_POINTS // points)) - len(counts)
                self._by_group[score] = np.pad(counts, [(0, room), (0, 0), (0, 0)])
        return places
