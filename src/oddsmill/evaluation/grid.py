"""Count the records that a whole grid of thresholds would flag, in one pass.

Scaling keeps the order of risks, so each threshold at each prevalence is one cut on the unscaled
risk. The cut is found on the very function that `score` scales with, so the two always agree.
"""

from collections.abc import Sequence

import numpy as np

from oddsmill.engine.runs import Run
from oddsmill.errors import UsageError
from oddsmill.evaluation.curve import case_rows
from oddsmill.evaluation.sampling import Sampling
from oddsmill.evaluation.slot_index import SlotIndex
from oddsmill.kernels.arrays import Floats, Integers, allocate
from oddsmill.kernels.probabilities import find_cuts
from oddsmill.kernels.slots import count_steps
from oddsmill.kernels.sorting import distinct
from oddsmill.studies.study import Observations

MOST_POINTS = 5_000_000
NO_EDGES: Floats = np.zeros(0)


def check_size(points: int, factors: str) -> None:
    if points > MOST_POINTS:
        raise UsageError(
            f"The grid of {factors} has {points:,} points or more, and the limit is "
            f"{MOST_POINTS:,}. Use fewer, or sweep in parts."
        )


class Cuts:
    """The cuts of one score: a row of thresholds for each odds ratio, and any edges of bins."""

    def __init__(self, thresholds: Floats, odds_ratios: Floats, edges: Floats, run: Run) -> None:
        cuts = allocate(thresholds.size, np.float64).reshape(thresholds.shape)
        parts = (np.array_split(a, run.settings.workers) for a in (thresholds, odds_ratios, cuts))
        list(run.executor.map(_find_cuts, *parts))
        self.index, self.size = SlotIndex(distinct(np.append(cuts, edges))), cuts.size
        self._edges, self.steps = edges, len(self.index.marks) + 1
        self._places = self.index.locate(cuts.ravel()).reshape(cuts.shape) >> 1

    def flagged(self, counts: Integers) -> tuple[Integers, Integers]:
        """From counts by step, return those at or above each cut, and the totals, shaped alike."""
        below, totals = np.cumsum(counts, axis=-1), counts.sum(axis=-1)[..., None, None]
        return np.subtract(totals[..., 0], below, out=below).take(self._places, axis=-1), totals

    def binned(self, counts: Integers) -> Integers:
        """From counts by step, return those below the first edge, and from each edge up."""
        return np.add.reduceat(counts, np.append(0, self.index.locate(self._edges) // 2 + 1))


def _find_cuts(thresholds: Floats, odds_ratios: Floats, cuts: Floats) -> None:
    for row, ratio, out in zip(thresholds, odds_ratios, cuts, strict=True):
        find_cuts(row, ratio, out)


class GridCounts:
    """For each score and group, the records and the cases in each step between cuts.

    With `sampling`, these are weights in its unit, and `squares` sums their squares as multiples of
    the heaviest weight.
    """

    def __init__(
        self, whole: Sequence[Cuts], grouped: Sequence[Cuts], sampling: Sampling | None
    ) -> None:
        self._whole, self._grouped, self._sampling = whole, grouped, sampling
        self.squares: list[Integers] = [
            np.zeros(cuts.steps if sampling else 0, np.int64) for cuts in whole
        ]
        self.whole: list[Integers] = [np.zeros((2, cuts.steps), np.int64) for cuts in whole]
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
            slots = cuts.index.locate(risks)
            count_steps(slots, seen.weights, self.whole[score][0])
            count_steps(slots[cases], case_weights, self.whole[score][1])
            if self._sampling:
                count_steps(slots, squares, self.squares[score])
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
