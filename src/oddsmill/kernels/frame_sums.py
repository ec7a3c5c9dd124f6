"""Add up a model's terms in one pass over arrays in memory, where no levels are counted.

Such a pass waits for memory. So each column asks for its cells well ahead of their use.
A value that a term does not take adds NaN.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Bytes, Codes, ConstFloats, Floats, Integers, Record
from oddsmill.kernels.byte_indices import add_bytes, takes_bytes
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.machine import address_of, array_at
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.adding import add_each
from oddsmill.kernels.pages.bending import bend
from oddsmill.kernels.pages.bits import find_rows
from oddsmill.kernels.pages.cells import cells_at, read_arrow_indices, read_floats, set_rows
from oddsmill.kernels.pages.dictionaries import COLUMN, DISTINCT, LAST_CODE, code_page
from oddsmill.kernels.pages.slopes import BLANKS, HIGH, LOW, SLOPE, add_four_slopes
from oddsmill.kernels.term_sums import place_in_bands
from oddsmill.kernels.vectors import prefetch

ADDEND = np.dtype(
    [
        (field, np.int64)
        for field in (
            *("form", "marks_at", "blanks", "cuts", "doubtful", "has_blanks"),  # as in a TERM
            *("next_page", "end_page"),  # as in a TERM too, but among the windows
            "effects_at",  # those of a blank and of each code, or of each band
            "most_codes",
            "codes",  # how many it has given out
            "page",  # the one that it has come to
            "dictionary",  # the page of its latest, or -1
            "follower",  # the next term of numbers, which after the last is the first
            "later",  # the address of that one's next cells
            "table_at",  # room for the effects of that dictionary's entries, and then of a blank
        )
    ],
    align=True,
)
Addends = Annotated[NDArray[Any], ADDEND]

BLOCK, STRIDE = 1 << 13, 64
# A pass goes on for this many rows after a new value, so that it finds others too.
SEARCHED_ROWS = 1 << 14
GIVEN_UP = -1


@routine
def add_coded(total: Floats, codes: Codes, effects: Floats, size: int) -> None:
    add_each(total, codes[: len(total)], effects, size)


@step
def add_indices(total: Floats, page: Record, table: Floats, entries: int, scratch: Any) -> bool:
    """Return whether the page is sound."""
    (rows, codes, _), size = scratch, len(total) * layouts.CELL_SIZES[page["type"]]
    nulls, at = find_rows(page, True, rows), cells_at(page, len(total))
    if at and not nulls and size == len(total) and takes_bytes(entries):
        return add_bytes(total, array_at(at, size, np.uint8), table, entries)
    for line in range(size, 2 * size, layouts.LINE):
        prefetch(cells_at(page, 0) + line)
    if not read_arrow_indices(page, entries, codes, rows, nulls):
        return False
    add_coded(total, codes, table, entries + (nulls > 0))
    return True


@routine
def code_levels(term: Record, page: Record, scratch: Any, vocabulary: Any, out: Codes) -> bool:
    """Return whether the page is sound, and the term has room for its codes."""
    used = vocabulary[3]
    used[COLUMN], used[LAST_CODE] = term["effects_at"], term["codes"]
    is_sound = code_page(page, scratch, vocabulary, out) >= 0
    term["codes"] = used[LAST_CODE]
    return bool(is_sound and term["codes"] <= term["most_codes"])


@step
def turn_pages(term: Record, pages: layouts.Pages, row: int) -> bool:
    """Come to the page that has a row. Return whether a dictionary lay on the way."""
    page, has_passed = pages[term["page"]], False
    while page["kind"] == layouts.DICTIONARY or page["first_row"] + page["count"] <= row:
        if page["kind"] == layouts.DICTIONARY:
            term["dictionary"], has_passed = term["page"], True
        term["page"] += 1
        page = pages[term["page"]]
    return has_passed


@step
def add_few(total: Floats, cells: Any, count: int, slope: float, low: float, high: float) -> bool:
    """Return whether all lie within the limits."""
    are_inside: Any = True
    for row in range(count):
        number = np.float64(cells[row])
        is_inside = (number >= low) & (number <= high)
        total[row] += slope * number if is_inside else math.nan
        are_inside &= is_inside
    return bool(are_inside)


@step
def add_cells(total: Floats, at: int, dtype: Any, marks: ConstFloats, later: int) -> bool:
    cells, whole = array_at(at, len(total), dtype), len(total) & -STRIDE
    slope, low, high, are_inside = marks[SLOPE], marks[LOW], marks[HIGH], True
    for row in range(0, whole, STRIDE):
        for line in range(0, STRIDE * cells.itemsize, layouts.LINE):
            prefetch(later + row * cells.itemsize + line)
        are_inside &= add_few(total[row:], cells[row:], STRIDE, slope, low, high)
    return are_inside & add_few(total[whole:], cells[whole:], len(total) - whole, slope, low, high)


@routine
def add_slope(total: Floats, at: int, kind: int, marks: ConstFloats, later: int) -> bool:
    """Meanwhile ask for as many cells at the address `later`."""
    if kind == layouts.INT64:
        return add_cells(total, at, np.int64, marks, later)
    if kind == layouts.FLOAT32:
        return add_cells(total, at, np.float32, marks, later)
    return add_cells(total, at, np.float64, marks, later)


@step
def add_numbers(
    total: Floats, term: Record, page: Record, marks: ConstFloats, effects: Floats, scratch: Any
) -> bool:
    """Return whether the page is sound."""
    (rows, codes, numbers), count, form = scratch, len(total), term["form"]
    at, kind, blanks = cells_at(page, count), page["type"], term["blanks"]
    is_usual = kind == layouts.INT64 or kind == layouts.FLOAT32 or kind == layouts.FLOAT64
    if not (at and is_usual and form == layouts.SLOPE and not blanks):
        if not read_floats(page, count, numbers, codes):
            return False
        at, kind = address_of(numbers), layouts.FLOAT64
    numbers, nulls = numbers[:count], find_rows(page, True, rows)
    if form != layouts.CURVE:
        for blank in marks[BLANKS : BLANKS + blanks]:
            for row in range(count):
                numbers[row] = math.nan if numbers[row] == blank else numbers[row]
    if form == layouts.SLOPE:
        term["doubtful"] |= not add_slope(total, at, kind, marks, term["later"])
        set_rows(total, rows, nulls, math.nan)
        return True
    set_rows(numbers, rows, nulls, math.nan)
    if form == layouts.CURVE:
        bend(term, numbers, marks, nulls, codes)
        for row in range(count):
            total[row] += numbers[row]
        return True
    low, high, refused = marks[LOW], marks[HIGH], 0
    place_in_bands(numbers, marks[BLANKS + blanks : BLANKS + blanks + term["cuts"]], codes, 1)
    for row in range(count):
        codes[row] *= (numbers[row] >= low) & (numbers[row] <= high)
        refused += codes[row] == 0
    term["doubtful"] |= refused > 0
    add_coded(total, codes, effects, term["cuts"] + 2)
    return True


@kernel
def add_frame(
    total: Floats,
    start: int,
    intercept: float,
    terms: Addends,
    pages: layouts.Pages,
    effects: Floats,
    marks: ConstFloats,
    slots: Codes,
    values: layouts.Values,
    spellings: Bytes,
    used: Integers,
    recent: Integers,
    tables: Floats,
    room: Codes,
    words: Integers,
    numbers: Floats,
    windows: layouts.Pages,
) -> int:
    """Fill `total` from the row `start`. Return the row up to which it is right, or GIVEN_UP.

    It stops short if it adds values to the vocabulary, which is that of `code_pages`, since their
    effects are yet to be found. `words` and `numbers` hold a block or the longest dictionary, and
    `room` three times that. `windows` has room for each term's part of a block, as a page.
    """
    size, known, end, right = len(words), used[DISTINCT], len(total), len(total)
    rows, spare, codes = room[:size], room[size:], room[2 * size :]
    vocabulary, coding = (slots, values, spellings, used), (rows, spare, words, recent)
    while start < end:
        stop = min(start + BLOCK, end)
        for term in terms:
            if turn_pages(term, pages, start):
                page, table = pages[term["dictionary"]], tables[term["table_at"] :]
                if not code_levels(term, page, coding, vocabulary, codes):
                    return GIVEN_UP
                codes[page["count"]] = 0
                for entry in range(page["count"] + 1):
                    table[entry] = effects[term["effects_at"] + codes[entry]]
            stop = min(stop, pages[term["page"]]["first_row"] + pages[term["page"]]["count"])

        some, scratch = total[start:stop], (rows, codes, numbers)
        some[:] = intercept
        for number, term in enumerate(terms):
            windows[number], term["next_page"] = pages[term["page"]], number
            window = windows[number]
            window["skip"] += start - window["first_row"]
            window["first_row"], window["count"] = 0, len(some)
        for number, term in enumerate(terms):
            if term["next_page"] > number or add_four_slopes(
                some, terms[number:], windows, marks, rows
            ):
                continue
            window, table = windows[number], effects[term["effects_at"] :]
            if term["form"] != layouts.LEVELS:
                page = pages[terms[term["follower"]]["page"]]
                cell = (
                    page["skip"]
                    - page["first_row"]
                    + (start if term["follower"] > number else stop)
                )
                term["later"] = page["at"] + cell * layouts.CELL_SIZES[page["type"]]
                is_sound = add_numbers(
                    some, term, window, marks[term["marks_at"] :], table, scratch
                )
            elif window["kind"] == layouts.INDICES:
                entries = pages[term["dictionary"]]["count"]
                is_sound = add_indices(some, window, tables[term["table_at"] :], entries, scratch)
            else:
                is_sound = code_levels(term, window, coding, vocabulary, codes)
                if is_sound:
                    add_coded(some, codes, table, term["codes"] + 1)
            if not is_sound:
                return GIVEN_UP
            term["has_blanks"] |= window["nulls"] > 0

        if used[DISTINCT] > known and start < right:
            right, end = start, min(start + SEARCHED_ROWS, end)
        start = stop
    return right
