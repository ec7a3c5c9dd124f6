"""Turn Arrow's text into a digit of packed codes, while each cell's own code is in the cache."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, Integers, Shorts
from oddsmill.kernels.compile import kernel
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.dictionaries import LAST_CODE, code_page
from oddsmill.kernels.vectors import prefer_wide_vectors

# If one row in RARE has a value, or fewer, blocks are this long, so that many are fetched at once.
LONG_BLOCK, RARE = 1 << 14, 64
# A block's codes and its rows that have a value take this room each.
ROOM = LONG_BLOCK + layouts.MARGIN
# If at most one row in so many has a value, only those rows are visited.
SELDOM = 16


@kernel
def add_texts(
    pages: layouts.Pages,
    blocks: layouts.Pages,
    slots: Codes,
    values: layouts.Values,
    spellings: Bytes,
    used: Integers,
    recent: Integers,
    room: Codes,
    are_rare: bool,
    unit: int,
    base: int,
    out: Shorts,
) -> int:
    """Add the code of each cell of some whole arrays, times `unit`. Return how many were added.

    It stops at damage, at a full table, or at a code that is not below `base`. The tables are those
    of `code_pages`. `blocks` has room for one.
    """
    prefer_wide_vectors()
    vocabulary, rows, codes = (slots, values, spellings, used), room[:ROOM], room[ROOM:]
    scratch, block, factor, done = (rows, rows[:0], used[:0], recent), blocks[0], np.uint16(unit), 0
    length = LONG_BLOCK if are_rare else layouts.BLOCK_ROWS
    for number in range(len(pages)):
        blocks[0] = page = pages[number]
        for first in range(0, page["count"], length):
            count = min(page["count"] - first, length)
            block["skip"], block["count"], block["nulls"] = page["skip"] + first, count, -1
            if code_page(block, scratch, vocabulary, codes) < 0 or used[LAST_CODE] >= base:
                return done
            some, present = out[done : done + count], count - block["nulls"]
            for row in rows[: present if present < count // SELDOM else 0]:
                some[np.uint32(row)] += factor * np.uint16(codes[np.uint32(row)])
            for row in range(0 if present < count // SELDOM else count):
                some[row] += factor * np.uint16(codes[row])
            done += count
    return done
