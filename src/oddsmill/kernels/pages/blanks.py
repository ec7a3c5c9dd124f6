"""Give each blank row of a page a cell, so that loops over its rows need no list of them."""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Codes, Record
from oddsmill.kernels.compile import routine, step
from oddsmill.kernels.machine import address_of, array_at, shuffle_eight
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.bits import BITS, SET_BIT_COUNTS
from oddsmill.kernels.pages.cells import is_arrow, set_rows

# For each byte that marks the blanks among eight rows: the cells that come before each row.
CELLS_BEFORE = (np.arange(8) - BITS.cumsum(axis=1) + BITS).astype(np.int32).ravel()


@step
def count_cells(page: Record, nulls: int) -> int:
    return int(page["count"] if is_arrow(page) else page["count"] - nulls)


@routine
def fill_blanks(cells: Any, page: Record, rows: Codes, nulls: int, blank: Any) -> None:
    """Move the page's cells to their rows, and put `blank` in the `nulls` listed `rows`.

    `rows` has room for a bit for each row, after a place for each and a margin.
    """
    count = page["count"]
    if nulls == count:
        cells[:count] = blank
        return
    if nulls and not is_arrow(page):
        room = rows[count + layouts.MARGIN // 2 :]
        marks = array_at(address_of(room), min((count + 7) >> 3, 4 * len(room)), np.uint8)
        marks[:] = 0
        for index in range(nulls):
            marks[np.uint32(rows[index]) >> 3] |= 1 << (rows[index] & 7)
        # From the last row back, so that no cell is written over before it has moved.
        at = 8 * len(marks)
        while nulls:
            at -= 8
            byte = marks[np.uint64(at >> 3)]
            nulls -= SET_BIT_COUNTS[byte]
            shuffle_eight(cells, at, cells, at - nulls, CELLS_BEFORE, 8 * byte)
    set_rows(cells, rows, page["nulls"], blank)
