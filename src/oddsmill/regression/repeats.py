"""Merge the commonest records while they are still codes, so that each kind is encoded once."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from oddsmill.kernels.arrays import Bytes, Floats, Integers, allocate, filled
from oddsmill.kernels.digits import add_words, merge_common
from oddsmill.regression.rows import DISTINCT_SHARE, TRIED_ROWS
from oddsmill.risks.design import Categories, combination_tables


def merge_repeats(
    factors: Mapping[int, Categories], sizes: Sequence[int], outcomes: Bytes, counts: Floats
) -> tuple[Mapping[int, Categories], Bytes, Floats]:
    """The factors have these `sizes`. The `counts` may be empty, for 1 each.

    Change nothing unless a record's levels fit in one word, and a sample has many repeats.
    """
    step = len(outcomes) // TRIED_ROWS
    if step < 2 or math.prod(sizes) >= 1 << 62:
        return factors, outcomes, counts
    parts = combination_tables(zip(factors.values(), sizes, strict=True))

    def words_of(step: int) -> Integers:
        words = allocate(len(outcomes[::step]), np.int64)
        words[:] = outcomes[::step]
        for codes, table in parts:
            add_words(codes, 2 * table, step, words)
        return words

    sample = np.sort(words_of(step))
    if np.count_nonzero(np.diff(sample)) > DISTINCT_SHARE * len(sample):
        return factors, outcomes, counts
    slots = 2 << len(sample).bit_length()
    room = filled(slots, -1, np.int64), filled(slots, 0), allocate(slots, np.int64)
    rows, totals = (allocate(len(outcomes) + 1, kind) for kind in (np.int64, np.float64))
    size = merge_common(words_of(1), counts, step, *room, rows, totals)
    taken = {id(codes): codes.take(rows[:size]) for codes, _ in parts}
    merged = {n: Categories(taken[id(codes)], levels) for n, (codes, levels) in factors.items()}
    return merged, outcomes.take(rows[:size]), totals[:size].copy()
