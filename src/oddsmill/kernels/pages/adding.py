"""Add the effects of terms to a partition's log-odds, straight from the pages, and count levels.

A value that a term does not take adds NaN. Its slot is where a level's counts begin, one for each
site. Slot 0 is for a level that is found by subtraction, so that most rows can be skipped.
"""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstCodes, ConstFloats, ConstIntegers, Floats, Record
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.machine import add_chosen, add_four, address_of, array_at, shuffles_floats
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.bending import bend
from oddsmill.kernels.pages.bits import find_bits, find_rows, rows_inside, starts_blank
from oddsmill.kernels.pages.blanks import count_cells, fill_blanks
from oddsmill.kernels.pages.cells import (
    are_below,
    cells_at,
    convert,
    is_arrow,
    read_arrow_indices,
    read_floats,
    read_indices,
    read_integers,
)
from oddsmill.kernels.pages.hybrid_runs import NO_INDEX
from oddsmill.kernels.pages.opening import fetch
from oddsmill.kernels.pages.sampling import sample_page
from oddsmill.kernels.pages.slopes import (
    BLANKS,
    HIGH,
    LOW,
    add_four_slopes,
    add_slope,
    is_outside,
    is_taken,
)
from oddsmill.kernels.term_sums import place_in_bands
from oddsmill.kernels.vectors import prefer_wide_vectors

# The log-odds, each row's lane, the counts, the number of lanes, and room for a block's keys.
Target = tuple[Floats, ConstCodes, Codes, int, Codes]
# The effect and the slot of each code, and a tally of each code by lane. A term that is not counted
# has no slots, and one with few rows for each code has no tally.
Table = tuple[Floats, Codes, Codes]
# Room for a page's rows, codes and numbers.
Scratch = tuple[Codes, Codes, Floats]


@step
def add_each(total: Floats, codes: Any, effects: Any, size: int) -> None:
    """The codes are below `size`. `effects` has a margin, since a short table is read whole."""
    done, whole = len(codes) & ~7, len(codes) & ~3
    if not shuffles_floats() or size > 32:
        done = 0
    elif size > 16:
        for at in range(0, done, 8):
            add_chosen(total, codes, at, effects, 32)
    elif size > 8:
        for at in range(0, done, 8):
            add_chosen(total, codes, at, effects, 16)
    else:
        for at in range(0, done, 8):
            add_chosen(total, codes, at, effects, 8)
    total, codes, whole = total[done:], codes[done:], whole - done
    for at in range(0, whole, 4):
        a, b, c, d = codes[at], codes[at + 1], codes[at + 2], codes[at + 3]
        first, second = effects[np.uint32(a)], effects[np.uint32(b)]
        add_four(total, at, first, second, effects[np.uint32(c)], effects[np.uint32(d)])
    for at in range(whole, len(codes)):
        total[at] += effects[np.uint32(codes[at])]


@routine
def add_codes(
    target: Target, page: Record, codes: Any, rows: Codes, table: Table, size: int
) -> None:
    """Add a code to each row of a page, or if there are fewer, to the `rows`.

    A count is quickest in a loop of its own, and where its place takes no look-up to find.
    """
    (total, lanes, counts, width, keys), (effects, slots, tally) = target, table
    start, stop = rows_inside(rows, len(codes), page, len(total))
    first, is_full = page["first_row"], len(codes) == page["count"]
    prefer_wide_vectors()
    for at in range(start, stop, layouts.BLOCK_ROWS):
        some, places = codes[at : min(at + layouts.BLOCK_ROWS, stop)], rows[at:]
        counted = len(some) if len(slots) else 0
        if not is_full:
            for index in range(len(some)):
                row, code = np.uint64(first + places[index]), np.uint32(some[index])
                total[row] += effects[code]
                if counted:
                    keys[index] = slots[code] + lanes[row]
        else:
            add_each(total[first + at :], some, effects, size)
            its_lanes = lanes[first + at :]
            if len(tally):
                for index in range(counted):
                    keys[index] = some[index] * np.int32(width) + its_lanes[index]
            else:
                for index in range(counted):
                    keys[index] = slots[np.uint32(some[index])] + its_lanes[index]
        into = tally if is_full and len(tally) else counts
        for index in range(counted):
            into[np.uint32(keys[index])] += 1


@routine
def empty_tally(target: Target, table: Table, codes: int) -> None:
    """Move what was tallied by code to the counts."""
    (_, _, counts, width, _), (_, slots, tally) = target, table
    for code in range(codes if len(tally) else 0):
        into, tallied = counts[slots[code] :], tally[code * width :]
        for lane in range(width):
            into[lane] += tallied[lane]
            tallied[lane] = 0


@step
def is_idle(table: Table, code: int) -> bool:
    """Tell whether the rows of a code can be skipped."""
    return bool(table[0][code] == 0 and (len(table[1]) == 0 or table[1][code] == 0))


@routine
def code_bands(term: Record, values: Any, marks: ConstFloats, codes: Codes) -> None:
    """Give each value its band: as many again higher if it is not taken, and 0 if it is NaN."""
    blanks, low, high, refused = term["blanks"], marks[LOW], marks[HIGH], 0
    cuts = marks[BLANKS + blanks : BLANKS + blanks + term["cuts"]]
    for at in range(0, len(values), layouts.BLOCK_ROWS):
        some, bands, unusual = values[at : at + layouts.BLOCK_ROWS], codes[at:], 0
        place_in_bands(some, cuts, bands, 1)
        for index in range(len(some)):
            unusual += is_outside(some[index], low, high)
        for blank in marks[BLANKS : BLANKS + blanks]:
            for index in range(len(some)):
                unusual += some[index] == blank
        for index in range(len(some) if unusual else 0):
            if not is_taken(some[index], marks, blanks):
                bands[index] = (bands[index] + len(cuts) + 1) * (some[index] == some[index])
        refused += unusual
    term["doubtful"] |= refused > 0


@step
def floats_of(page: Record, count: int, scratch: Scratch) -> int:
    """Return the address of `count` numbers, which is the page's own for float64; 0 if damaged."""
    _, codes, numbers = scratch
    at = cells_at(page, count) * (page["type"] == layouts.FLOAT64)
    return int(at if at else address_of(numbers) * read_floats(page, count, numbers, codes))


@routine
def read_dictionary(
    term: Record, page: Record, marks: ConstFloats, coded: Table, table: Table, scratch: Scratch
) -> bool:
    """Fill the `table` for each entry, and after those for a blank."""
    count, (effects, slots, _) = page["count"], table
    term["entries"], codes = count, array_at(cells_at(page, count), count, np.int32)
    if term["form"] == layouts.CURVE:
        if not read_floats(page, count, effects, scratch[1]):
            return False
        bend(term, effects[:count], marks, 0, scratch[1])
        effects[count] = coded[0][0]
        return True
    if term["form"] != layouts.LEVELS:
        values = array_at(floats_of(page, count, scratch), count, np.float64)
        if not address_of(values):
            return False
        if term["form"] == layouts.SLOPE:
            effects[:count], effects[count] = 0, math.nan
            add_slope(effects, term, values, marks, 0)
            return True
        code_bands(term, values, marks, scratch[1])
        codes = array_at(address_of(scratch[1]), count, np.int32)
    for entry in range(count + 1):
        code = codes[entry] if entry < count else 0
        effects[entry] = coded[0][code]
        if len(slots):
            slots[entry] = coded[1][code]
    return True


@routine
def add_numbers(
    total: Floats, term: Record, page: Record, nulls: int, marks: ConstFloats, scratch: Scratch
) -> bool:
    """Add a slope or a curve for a plain page, whose `nulls` blank rows the scratch lists."""
    (rows, codes, numbers), count, is_curve = scratch, page["count"], term["form"] == layouts.CURVE
    is_single = page["type"] == layouts.FLOAT32 and not (nulls or is_curve)
    if is_single:
        at = cells_at(page, count)
    elif nulls or is_curve:
        at = address_of(numbers) * read_floats(page, count_cells(page, nulls), numbers, codes)
        fill_blanks(numbers, page, rows, nulls, math.nan)
    else:
        at = floats_of(page, count, scratch)
    if not at:
        return False
    start, stop = rows_inside(rows, nulls, page, len(total))
    nulls = stop - start
    start, stop = rows_inside(rows, count, page, len(total))
    total = total[page["first_row"] + start :]
    if is_curve:
        effects = numbers[start:stop]
        bend(term, effects, marks, nulls, codes)
        for index in range(len(effects)):
            total[index] += effects[index]
    elif is_single:
        add_slope(total, term, array_at(at, count, np.float32)[start:stop], marks, nulls)
    else:
        add_slope(total, term, array_at(at, count, np.float64)[start:stop], marks, nulls)
    return True


@step
def read_codes(term: Record, page: Record, nulls: int, marks: ConstFloats, scratch: Scratch) -> int:
    """Return the address of a code for each row, or 0 if the page is damaged.

    The scratch lists the `nulls` blank rows.
    """
    (rows, codes, _), cells, entries = scratch, count_cells(page, nulls), term["entries"]
    if page["kind"] == layouts.INDICES:
        return int(address_of(codes) * read_arrow_indices(page, entries, codes, rows, nulls))
    if page["kind"] == layouts.INDEX_RUNS:
        if read_indices(page, cells, entries, codes, NO_INDEX, rows) < 0:
            return 0
    elif term["form"] == layouts.BANDS:
        at = floats_of(page, cells, scratch)
        if not at:
            return 0
        code_bands(term, array_at(at, cells, np.float64), marks, codes)
    elif cells == page["count"]:
        return cells_at(page, cells)
    else:
        convert(array_at(cells_at(page, cells), cells, np.int32), codes)
    fill_blanks(codes, page, rows, nulls, entries if page["kind"] == layouts.INDEX_RUNS else 0)
    return int(address_of(codes))


@step
def list_busy_rows(term: Record, page: Record, coded: Table, table: Table, scratch: Scratch) -> int:
    """List the rows that are not idle, with their codes, if the page seems to have few of them.

    Return their number; or -1 to have every row added, which also finds any damage.
    """
    (rows, codes, _), count, entries = scratch, page["count"], term["entries"]
    if page["kind"] == layouts.PLAIN and term["form"] == layouts.LEVELS and is_idle(coded, 0):
        filled = find_rows(page, False, rows)
        if 4 * filled >= count:
            return -1
        cells = array_at(cells_at(page, 0), count, np.int32)
        for index in range(filled):
            codes[index] = cells[np.uint32(rows[index] if is_arrow(page) else index)]
        return filled
    if page["kind"] == layouts.INDICES and term["form"] == layouts.LEVELS and is_idle(coded, 0):
        filled = find_rows(page, False, rows) if starts_blank(page) else count
        if not (0 <= 4 * filled < count and read_integers(page, count, codes, codes)):
            return -1
        for index in range(filled):
            codes[index] = codes[np.uint32(rows[index])]
        return filled if are_below(codes[:filled], entries) else -1
    data, usual = array_at(page["at"], page["size"], np.uint8), NO_INDEX
    # A sample is picked from the indices of every row.
    is_sampled = term["sampled_page"] < term["end_page"]
    if page["kind"] != layouts.INDEX_RUNS or not len(data) or is_sampled:
        return -1
    # The indices of a page that is this small are mostly blanks or runs.
    is_small = 16 * len(data) < count * max(data[0], 1)
    if not is_small and (data[0] != 1 or 8 * len(data) >= count):
        return -1
    filled = find_rows(page, False, rows)
    if filled < count:
        is_few = filled >= 0 and 2 * filled < count and is_idle(coded, 0)
        return read_indices(page, filled, entries, codes, NO_INDEX, rows) if is_few else -1
    for entry in range(min(entries, 1 << 8) - 1, -1, -1):
        usual = entry if is_idle(table, entry) else usual
    if usual != NO_INDEX and entries == 2 and data[0] == 1:
        found = find_bits(data[1:], count, usual, rows)
        codes[: max(found, 0)] = 1 - usual
        return found
    is_sparse = usual != NO_INDEX and is_small
    return read_indices(page, count, entries, codes, usual, rows) if is_sparse else -1


@step
def add_page(
    target: Target,
    term: Record,
    page: Record,
    marks: ConstFloats,
    coded: Table,
    table: Table,
    scratch: Scratch,
) -> bool:
    """Return whether the page is sound. `coded` is for plain values, and `table` for indices."""
    (rows, codes, _), is_plain = scratch, page["kind"] == layouts.PLAIN
    found, at = list_busy_rows(term, page, coded, table, scratch), address_of(codes)
    if found < 0:
        found, nulls = page["count"], find_rows(page, True, rows)
        if nulls < 0:
            return False
        term["has_blanks"] |= nulls > 0 and math.isnan(coded[0][0])
        if is_plain and (term["form"] == layouts.SLOPE or term["form"] == layouts.CURVE):
            return add_numbers(target[0], term, page, nulls, marks, scratch)
        at = read_codes(term, page, nulls, marks, scratch)
        if not at:
            return False
    size = term["codes"] if is_plain else term["entries"] + 1
    add_codes(target, page, array_at(at, found, np.int32), rows, coded if is_plain else table, size)
    return True


@kernel
def add_terms(
    total: Floats,
    terms: layouts.Terms,
    pages: layouts.Pages,
    effects: Floats,
    slots: Codes,
    marks: ConstFloats,
    rows: Codes,
    codes: Codes,
    numbers: Floats,
    lanes: ConstCodes,
    counts: Codes,
    width: int,
    tallies: Codes,
    wanted: ConstIntegers,
    samples: Floats,
) -> int:
    """Add the terms block by block. None passes the one before it, so their order holds.

    `tallies` starts with room for a block, and then zeros. Return the page that is damaged, or -1.
    """
    keys, tallies = tallies[: layouts.BLOCK_ROWS], tallies[layouts.BLOCK_ROWS :]
    target, scratch, goal = (total, lanes, counts, width, keys), (rows, codes, numbers), 0
    while goal < len(total):
        goal += layouts.BLOCK_ROWS
        limit = goal if goal < len(total) else 1 << 62
        for number in range(len(terms)):
            term = terms[number]
            its_slots = slots[: len(slots) * term["counted"]]
            tally = tallies[term["tally_at"] : len(tallies) * term["is_tallied"]]
            at, entries_at, its_marks = (
                term["effects_at"],
                term["table_at"],
                marks[term["marks_at"] :],
            )
            coded = effects[at:], its_slots[at:], tally
            table = effects[entries_at:], its_slots[entries_at:], tally[term["codes"] * width :]
            while True:
                # A streamed page lasts only until the next is fetched.
                while term["sampled_page"] < term["next_page"]:
                    sample_page(term, pages[term["sampled_page"]], wanted, samples, scratch)
                if term["next_page"] == term["end_page"]:
                    break
                page = pages[term["next_page"]]
                if page["kind"] == layouts.DICTIONARY:
                    empty_tally(target, table, term["entries"] + 1)
                    is_sound = fetch(page) and read_dictionary(
                        term, page, its_marks, coded, table, scratch
                    )
                elif page["first_row"] + page["count"] <= limit:
                    is_sound = term["form"] == layouts.SLOPE and add_four_slopes(
                        total, terms[number:], pages, marks, rows
                    )
                    is_sound = is_sound or (
                        fetch(page)
                        and add_page(target, term, page, its_marks, coded, table, scratch)
                    )
                else:
                    limit = min(limit, page["first_row"])
                    break
                if not is_sound:
                    return int(term["next_page"])
                term["next_page"] += 1
            if goal >= len(total):
                empty_tally(target, coded, term["codes"])
                empty_tally(target, table, term["entries"] + 1)
    return -1
