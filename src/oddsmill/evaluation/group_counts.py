"""The second pass for groups: count each record against the cases of its own group.

A record's slot among all cases says where it lies among those of any group. So its group and that
slot make one rank, and the ranks of the cases are the marks of a single index for all groups.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.evaluation.bins import ROWS_PER_GROUP, RiskSummary
from oddsmill.evaluation.curve import Cases, Curve
from oddsmill.evaluation.runs import Runs
from oddsmill.evaluation.slot_index import FIRST_RANK
from oddsmill.kernels.arrays import Codes, ConstFloats, Floats, Integers
from oddsmill.kernels.slots import count_slots
from oddsmill.kernels.sorting import distinct
from oddsmill.studies.study import Observations
from oddsmill.system.classes import dataclass


class Stack:
    """One score's marks, group after group."""

    def __init__(
        self,
        whole: Cases,
        groups: Codes,
        scores: ConstFloats,
        weights: Integers,
        count: int,
        keeps_marks: bool,
    ) -> None:
        """Take the cases. With `keeps_marks`, each of the `count` groups has every mark."""
        self._width = width = whole.index.slots + 3
        ranks = self.ranks(groups, whole.index.locate(scores))
        # Slots -1 and the one past the last are odd, as those of marks are, and hold no record.
        shared = np.arange(-1, width - 2, 2) if keeps_marks else np.array([-1, width - 3])
        marks = distinct(np.append(ranks, self.ranks(np.arange(count)[:, None], shared)))
        self.cases = Cases(ranks, weights, marks)
        groups, slots = np.divmod((marks - FIRST_RANK).astype(np.int64) + 1, width)
        self.runs = Runs.of(groups)
        self.scores = np.concatenate([[-np.inf], whole.index.marks, [np.inf]])[slots >> 1]

    def ranks(self, groups: NDArray[Any], slots: NDArray[Any]) -> Floats:
        return np.asarray(groups * float(self._width) + slots + FIRST_RANK)

    def cells(self, groups: NDArray[Any], among_all: Codes) -> Codes:
        """Turn rows' cells in the curve of all records into those in their groups' curves."""
        past_slots = among_all - (self._width - 3)
        is_case = past_slots >= 0
        slots = np.where(is_case, 2 * past_slots + 1, among_all)
        return self.cases.to_cells(self.cases.index.locate(self.ranks(groups, slots)), is_case)


@dataclass(frozen=True)
class GroupMarks:
    """What the first pass tells the second."""

    places: dict[str, int]  # of the groups' keys
    stacks: list[Stack]
    risks: list[int]  # the scores that are risks
    holds_rows: bool

    @property
    def size(self) -> int:
        """About how many numbers the counts of one score take."""
        summary = ROWS_PER_GROUP * len(self.places) * bool(self.risks)
        return max(stack.cases.index.slots for stack in self.stacks) + summary


class GroupCounts:
    def __init__(self, marks: GroupMarks) -> None:
        self._marks = marks
        self._counts = [np.zeros(stack.cases.index.slots, np.int64) for stack in marks.stacks]
        self._held: list[NDArray[Any]] = []  # the rows' groups
        self.risks = {score: RiskSummary(len(marks.places)) for score in marks.risks}

    def add(self, seen: Observations, slots: Sequence[Codes]) -> None:
        """`slots` are each score's, among all cases."""
        assert seen.groups
        marks = self._marks
        groups = np.array([marks.places[key] for key in seen.groups.names], np.int32)
        groups = groups.take(seen.groups.codes)
        if marks.holds_rows:
            self._held.append(groups.astype(np.min_scalar_type(len(marks.places))))
        for stack, among_all, counts in zip(marks.stacks, slots, self._counts, strict=True):
            located = stack.cases.index.locate(stack.ranks(groups, among_all))
            count_slots(located, seen.weights, counts)
        for score, summary in self.risks.items():
            summary.add(seen.scores[score], seen.is_case, seen.weights, groups)

    def merge(self, later: "GroupCounts") -> None:
        for counts, more in zip(self._counts, later._counts, strict=True):
            counts += more
        self._held += later._held
        for score, summary in self.risks.items():
            summary.merge(later.risks[score])

    def curves(self, wholes: Sequence[Curve]) -> list[Curve]:
        """Take over the counts, with the sampling and the units of the curves of all records."""
        units, found = wholes[0].units and wholes[0].units.split(self._held), []
        for stack, counts, whole in zip(self._marks.stacks, self._counts, wholes, strict=True):
            counts[1::2] -= stack.cases.counts
            curve = Curve(
                stack.scores, stack.cases.counts, counts, stack.runs, whole.sampling, units
            )
            if units:
                curve.cells = units.recoded(whole.cells, stack.cells)
            found.append(curve)
        return found
