"""Merge the commonest records while they are still codes, so that each kind is encoded once."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from oddsmill.kernels.arrays import Bytes, Floats, Integers, allocate, filled
from oddsmill.kernels.digits import find_words, merge_common, take_codes
from oddsmill.regression.rows import DISTINCT_SHARE, TRIED_ROWS
from oddsmill.risks.design import Categories, combination_tables


def merge_repeats(
    factors: Mapping[int, Categories], sizes: Sequence[int], outcomes: Bytes, counts: Floats
) -> tuple[Mapping[int, Categories], Bytes, Floats]:
    """The factors have these `sizes`. The `counts` may be empty, for 1 each.

    Change nothing unless a record's levels fit in one word, and the first have many repeats.
    """
    if len(outcomes) < 2 * TRIED_ROWS or math.prod(sizes) >= 1 << 62:
        return factors, outcomes, counts
    parts = combination_tables(zip(factors.values(), sizes, strict=True))
    tables = [2 * table.astype(np.int64) for _, table in parts]
    given = [a.ctypes.data for (codes, _), t in zip(parts, tables, strict=True) for a in (codes, t)]

    def first_words(count: int) -> Integers:
        find_words(np.array(given), outcomes, words := allocate(count, np.int64))
        return words

    sample = np.sort(first_words(TRIED_ROWS))
    if np.count_nonzero(np.diff(sample)) > DISTINCT_SHARE * len(sample):
        return factors, outcomes, counts
    slots = 2 << len(sample).bit_length()
    room = filled(slots, -1, np.int64), filled(slots, 0), allocate(slots, np.int32)
    rows, totals = (allocate(len(outcomes) + 1, kind) for kind in (np.int32, np.float64))
    size = merge_common(first_words(len(outcomes)), counts, *room, rows, totals)
    taken = {id(codes): allocate(size, np.uint16) for codes, _ in parts}
    for codes, _ in parts:
        take_codes(codes, rows, taken[id(codes)])
    merged = {n: Categories(taken[id(codes)], levels) for n, (codes, levels) in factors.items()}
    return merged, outcomes.take(rows[:size]), totals[:size].copy()
