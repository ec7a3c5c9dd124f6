"""Find the rows that stand out in runs of one-bit values, at a cost that follows their number."""

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstBytes, Record
from oddsmill.kernels.compile import routine, step
from oddsmill.kernels.machine import array_at, load, store_eight
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.hybrid_runs import EIGHT_ROWS, read_bits, read_run

BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
SET_BIT_COUNTS = BITS.sum(axis=1).astype(np.uint8)
SET_BIT_PLACES = np.argsort(1 - BITS, axis=1, kind="stable").astype(np.int32).ravel()


@step
def list_set_bits(word: int, row: int, rows: Codes, found: int) -> int:
    """Append `row` plus the place of each set bit of 32, with no branch. Return the new length."""
    for group in range(4):
        byte = (word >> (8 * group)) & 0xFF
        store_eight(rows, found, SET_BIT_PLACES, 8 * byte, row + 8 * group)
        found += SET_BIT_COUNTS[byte]
    return found


@step
def list_packed(
    data: ConstBytes, bit: int, row: int, count: int, usual: int, rows: Codes, found: int
) -> int:
    """Append those of `count` rows whose bit is not `usual`. Return the new length."""
    for done in range(0, count, 32):
        bits = min(count - done, 32)
        word = (read_bits(data, bit + done, bits) ^ -usual) & ((1 << bits) - 1)
        if word:
            found = list_set_bits(word, row + done, rows, found)
    return found


@routine
def find_bits(data: ConstBytes, count: int, usual: int, rows: Codes) -> int:
    """List the rows, of `count`, whose bit is not `usual`. Return how many there are, or -1.

    If that is all of them, `rows` may be left unfilled.
    """
    row = found = at = 0
    end = len(data)
    while row < count:
        if end - at >= 8 and count - row >= 32:
            # A rare value is nearly always written as up to four packed groups and then a run of
            # the usual one. That pair fits in one word, and is taken here without a loop.
            word = load(data, at, 8)
            bits = 8 + 4 * ((word - 3) & 6)
            rest = word >> (8 + bits)
            long = (rest >> 7) & 1
            level = (rest >> (8 + 8 * long)) & 0xFF
            if ((word - 3) & 0xF9) | (rest & (1 | long << 15)) | (level ^ usual) == 0:
                found = list_set_bits(((word >> 8) ^ -usual) & ((1 << bits) - 1), row, rows, found)
                row += bits + (((rest & 0x7F) | ((rest >> 1) & 0x3F80 & -long)) >> 1)
                at += 3 + (bits >> 3) + long
                continue
        if at >= end:
            return -1
        header, at = read_run(data, at, end)
        if header < 0:
            return -1
        if header & 1:
            run = min((header >> 1) * 8, count - row)
            if (run + 7) >> 3 > end - at:
                return -1
            found = list_packed(data, 8 * at, row, run, usual, rows, found)
            at += (run + 7) >> 3
        else:
            run = min(header >> 1, count - row)
            if at >= end or data[at] > 1:
                return -1
            if data[at] != usual:
                if run == count:
                    return count
                for done in range(0, run, 8):
                    store_eight(rows, found + done, EIGHT_ROWS, 0, row + done)
                found += run
            at += 1
        row += run
    return found


@routine
def find_rows(page: Record, blank: bool, rows: Codes) -> int:
    """List a page's blank rows, or its others, as `find_bits` does."""
    count, found = page["count"], 0 if blank else page["count"]
    levels = array_at(page["levels_at"], page["levels_size"], np.uint8)
    if page["levels"] == layouts.BITMAP:
        found = list_packed(levels, page["skip"], 0, count, int(blank), rows, 0)
    elif page["levels"] == layouts.RUNS or page["levels"] == layouts.RUNS_INSIDE:
        found = find_bits(levels, count, int(blank), rows)
    nulls = found if blank else count - found
    if found < 0 or 0 <= page["nulls"] != nulls:
        return -1
    page["nulls"] = nulls
    return found


@step
def starts_blank(page: Record) -> bool:
    """Tell whether at least half of the first rows in an Arrow array's bitmap are blank."""
    if page["levels"] != layouts.BITMAP:
        return False
    count = min(page["count"], 16)
    word = read_bits(
        array_at(page["levels_at"], page["levels_size"], np.uint8), page["skip"], count
    )
    return bool(2 * (SET_BIT_COUNTS[word & 0xFF] + SET_BIT_COUNTS[word >> 8]) <= count)


@step
def rows_inside(rows: Codes, found: int, page: Record, size: int) -> tuple[int, int]:
    """Return the span of the rows found that lie in a partition of `size` rows."""
    low, high = -page["first_row"], size - page["first_row"]
    if found == page["count"]:
        return max(low, 0), min(high, found)
    start, stop = 0, found
    while start < stop and rows[start] < low:
        start += 1
    while start < stop and rows[stop - 1] >= high:
        stop -= 1
    return start, stop
