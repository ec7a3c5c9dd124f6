"""A whole ROC curve in one call, for arrays so short that each call would count."""

import numpy as np

from oddsmill.kernels import curves, slots, sorting
from oddsmill.kernels.arrays import ConstBytes, ConstFloats, Integers
from oddsmill.kernels.compile import kernel, routine
from oddsmill.kernels.machine import bits_of

_sort_words, _to_floats = routine(sorting.sort_words), routine(sorting.to_floats)
_plan_zones, _index_marks = routine(slots.plan_zones), routine(slots.index_marks)
_count_runs, _count_values = routine(slots.count_runs), routine(slots.count_values)

# The room that is needed: so many words for each case, for each zone, and besides.
FOR_CASE, FOR_ZONE, BESIDES = 7, 3, 16 + slots.SCRATCH // 2


@kernel
def rank_by_cases(
    is_case: ConstBytes, scores: ConstFloats, cases: int, zone_count: int, room: Integers
) -> tuple[int, float, float]:
    """Return the number of marks, the area and its variance. With a score not finite, all are 0.

    `room` is left with the marks at 0, their counts at `cases + 2`, and the controls in each slot
    at twice that.
    """
    size = cases + slots.PADDING
    marks, on_marks = room[:size].view(np.float64), room[size : 2 * size]
    controls, rest = room[2 * size : 4 * size], room[4 * size :]
    rows, words = on_marks.view(np.int32), room[:cases]
    slots.list_set(is_case, rows)
    for case in range(cases):
        words[case] = sorting.ordered(bits_of(scores[np.uint32(rows[case])] + 0.0))
    _sort_words(words, on_marks, rest, controls)
    _to_floats(words, marks)
    if not (-np.inf < marks[0] and marks[cases - 1] < np.inf):
        return 0, 0.0, 0.0
    size = _count_runs(marks[:cases], marks, on_marks)
    marks[size : size + slots.PADDING] = np.nan

    positions, scratch = controls.view(np.int32)[:size], rest.view(np.int32)[: slots.SCRATCH]
    zones, rest = rest[slots.SCRATCH // 2 :][:zone_count], rest[slots.SCRATCH // 2 + zone_count :]
    zones[:] = 0
    words = rest[: _plan_zones(marks[:size], positions, zones)]
    words[:] = 0
    _index_marks(positions, zones, words)

    controls = controls[: 2 * size + 1]
    controls[:] = 0
    padded = marks[: size + slots.PADDING]
    if not _count_values(scores, padded, zones, words, scratch, room[:0], controls):
        return 0, 0.0, 0.0
    for mark in range(size):
        controls[2 * mark + 1] -= on_marks[mark]
    area, variance = curves.delong(on_marks[:size], controls)
    return size, area, variance
