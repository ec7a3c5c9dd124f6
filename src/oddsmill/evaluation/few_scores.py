"""The curve of so few scores that one thread, and one call of a kernel, is quickest."""

import numpy as np
from numpy.typing import NDArray

from oddsmill.evaluation.curve import Curve
from oddsmill.evaluation.runs import Runs
from oddsmill.kernels import case_marks, slots
from oddsmill.kernels.arrays import ConstFloats

ROWS_PER_ZONE = 64


class FewScores:
    def __init__(self, is_case: NDArray[np.bool_], scores: ConstFloats, cases: int) -> None:
        """Neither class is empty. Unless `are_finite`, the figures mean nothing."""
        self.records = len(scores) - cases, cases
        zones = min(len(scores) // ROWS_PER_ZONE + slots.FEWEST_ZONES, slots.ZONES)
        words = case_marks.FOR_CASE * cases + case_marks.FOR_ZONE * zones + case_marks.BESIDES
        self._room = np.empty(words, np.int64)
        self._marks, self._area, self._variance = case_marks.rank_by_cases(
            is_case.view(np.uint8), scores, cases, zones, self._room
        )
        self.are_finite = self._marks > 0

    def area_and_variance(self) -> tuple[float, float]:
        """The variance is DeLong's, and NaN with one case or one control."""
        return self._area, self._variance

    def curve(self) -> Curve:
        size, apart, room = self._marks, self.records[1] + slots.PADDING, self._room
        counts = room[apart:][:size], room[2 * apart :][: 2 * size + 1]
        return Curve(room[:size].view(np.float64), *counts, Runs(np.array([0, size])), None)
