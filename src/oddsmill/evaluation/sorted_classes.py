"""Each class's scores in order. They give an area and its variance with no more memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.engine.executors import beside
from oddsmill.evaluation.curve import Curve
from oddsmill.evaluation.runs import Runs
from oddsmill.evaluation.slot_index import SlotIndex
from oddsmill.kernels import sorting
from oddsmill.kernels.arrays import ConstFloats, Floats, allocate, filled
from oddsmill.kernels.slots import count_runs
from oddsmill.studies.weights import UNWEIGHTED
from oddsmill.system.cores import available_cores

# Fewer records are sorted before a second thread would wake.
FEWEST_TO_SHARE = 1 << 15


class SortedClasses:
    def __init__(
        self, is_case: NDArray[np.bool_], scores: ConstFloats, cases: int, workers: int | None
    ) -> None:
        """Neither class is empty. Unless `are_finite`, the figures mean nothing."""
        self._shares = len(scores) >= FEWEST_TO_SHARE and (workers or available_cores()) > 1
        self.records = len(scores) - cases, cases
        classes = is_case.view(np.uint8)

        def rising(side: int) -> Floats:
            picked = np.empty(self.records[side] + 1)
            sorting.pick_class(scores, classes, side, picked)
            # NumPy's sort needs no second array, whose pages could take longer than sorting does.
            picked[:-1].sort()
            return picked[:-1]

        self._scores = self._each(rising)
        self.are_finite = all(-np.inf < own[0] and own[-1] < np.inf for own in self._scores)

    def _each(self, work: Callable[[int], Any]) -> tuple[Any, Any]:
        if not self._shares:
            return work(0), work(1)
        later = beside(lambda: work(1))
        return work(0), later.result()

    def area_and_variance(self) -> tuple[float, float]:
        """The variance is DeLong's, and NaN with one case or one control."""
        (controls, cases), scores = self.records, self._scores
        (_, of_controls), (area, of_cases) = self._each(
            lambda side: sorting.place_sorted(scores[side], scores[1 - side])
        )
        if min(controls, cases) < 2:
            return area, np.nan
        return area, of_controls / (controls - 1) + of_cases / (cases - 1)

    def curve(self) -> Curve:
        controls, cases = self._scores
        marks, on_marks = allocate(len(cases), np.float64), allocate(len(cases), np.int64)
        size = count_runs(cases, marks, on_marks)
        index, counts = SlotIndex(marks[:size]), filled(2 * size + 1, 0, np.int64)
        index.count(controls, UNWEIGHTED, counts)
        return Curve(index.marks, on_marks[:size], counts, Runs(np.array([0, size])), None)
