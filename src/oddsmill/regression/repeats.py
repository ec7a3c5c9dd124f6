"""Merge the commonest records while they are still codes, so that each kind is encoded once."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Bytes, Floats, allocate
from oddsmill.kernels.digits import SOME_ROWS, merge_common, take_codes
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
    slots = 2 << TRIED_ROWS.bit_length()
    room: list[Any] = [np.empty(SOME_ROWS, np.int64)]
    room += (allocate(slots, kind) for kind in (np.int64, np.float64, np.int32))
    rows, totals = (allocate(len(outcomes) + 1, kind) for kind in (np.int32, np.float64))
    room += [rows, totals]
    for some in (outcomes[:TRIED_ROWS], outcomes):
        size = merge_common(np.array(given), some, counts, *room)
        if some is not outcomes and size > DISTINCT_SHARE * TRIED_ROWS:
            return factors, outcomes, counts
    taken = {id(codes): allocate(size, np.uint16) for codes, _ in parts}
    for codes, _ in parts:
        take_codes(codes, rows, taken[id(codes)])
    merged = {n: Categories(taken[id(codes)], levels) for n, (codes, levels) in factors.items()}
    return merged, outcomes.take(rows[:size]), totals[:size].copy()
