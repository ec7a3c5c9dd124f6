"""Hold a row's slot, its bin of risk and its class in two bytes, for errors by pool.

A grade is a run of slots whose influences hardly differ. Grades have only a few slots each at the
ends of the curve, so everywhere they are a small part of a threshold's error.
A row's grade and its short bin both rise with its risk, so their sum tells both.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from oddsmill.evaluation.curve import Curve
from oddsmill.kernels import influences
from oddsmill.kernels.arrays import Codes, ConstFloats, Floats, Integers, Shorts, allocate
from oddsmill.kernels.influences import GRADES, SHORT_BINS
from oddsmill.system.classes import dataclass

# Grades may hide this share of an influence's variance, which is less than pools move it by.
MOST_HIDDEN = 0.002
NO_RISKS, NO_SLOTS = np.zeros(0), np.zeros(0, np.int32)


def short_bins(
    risks: ConstFloats, is_case: Any, slots: Codes = NO_SLOTS, last_slot: int = 0
) -> Shorts:
    found = allocate(len(is_case), np.uint16)
    influences.pack_rows(risks, is_case.view(np.uint8), slots, last_slot, found)
    return found


@dataclass(frozen=True)
class Packed:
    """Each partition's rows, as codes that stand for their cells."""

    codes: list[Shorts]
    by_code: Callable[[Floats], Floats | None]  # an influence by cell, if the codes can show it
    cells: Callable[[], Any] = list  # for an influence that they cannot


class Grades:
    def __init__(self, marks: ConstFloats, is_risk: bool) -> None:
        self._last_slot, self._is_risk = 2 * len(marks), is_risk
        self._edges: Integers = np.full(GRADES + 1, self._last_slot + 1)
        influences.find_grades(self._last_slot, self._edges)
        # No row of a grade is below this mark, and no row of the grade before is above it.
        between = marks[(self._edges[1:-1] - 1) >> 1]
        firsts = short_bins(between if is_risk else NO_RISKS, np.zeros(len(between), np.bool_)) >> 1
        sums = np.arange(GRADES + SHORT_BINS)
        self._of_sums = np.searchsorted(firsts + np.arange(1, GRADES), sums, "right")
        self._bins = (2 * (sums - self._of_sums).clip(0, SHORT_BINS - 1)[:, None] + [0, 1]).ravel()

    def pack(self, scores: ConstFloats, slots: Codes, is_case: Any) -> Shorts:
        return short_bins(scores if self._is_risk else NO_RISKS, is_case, slots, self._last_slot)

    def as_bins(self, codes: list[Shorts]) -> Packed:
        return Packed(codes, lambda influence: influence[self._bins])

    def as_cells(self, codes: list[Shorts], curve: Curve, cells: Callable[[], Any]) -> Packed:
        classes = (curve.control_counts, self._edges), (curve.case_counts, self._edges >> 1)

        def by_code(influence: Floats) -> Floats | None:
            means = np.empty((2, len(self._edges) - 1))
            sides = zip(classes, np.split(influence, self._edges[-1:]), means, strict=True)
            hidden = max(influences.average(*own, values, out) for own, values, out in sides)
            return None if hidden > MOST_HIDDEN else means.T[self._of_sums].ravel()

        return Packed(codes, by_code, cells)
