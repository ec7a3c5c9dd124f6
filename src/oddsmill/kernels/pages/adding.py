"""Add the effects of terms to a partition's log-odds, straight from the pages, and count levels.

A value that a term does not take adds NaN. Its slot is where a level's counts begin, one for each
site. Slot 0 is for a level that is found by subtraction, so that most rows can be skipped.
"""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstCodes, ConstFloats, ConstIntegers, Floats, Record
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.machine import add_four, address_of, array_at
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.bending import bend
from oddsmill.kernels.pages.bits import find_bits, find_rows, rows_inside
from oddsmill.kernels.pages.cells import (
    cells_at,
    is_arrow,
    read_arrow_indices,
    read_floats,
    read_indices,
    set_rows,
)
from oddsmill.kernels.pages.hybrid_runs import NO_INDEX
from oddsmill.kernels.pages.opening import fetch
from oddsmill.kernels.pages.sampling import sample_page
from oddsmill.kernels.pages.slopes import (
    BLANKS,
    HIGH,
    LOW,
    SLOPE,
    add_four_slopes,
    add_slope,
    is_outside,
    is_taken,
)
from oddsmill.kernels.term_sums import place_in_bands

# The log-odds, each row's lane, the counts, the number of lanes, and room for a block's keys.
Target = tuple[Floats, ConstCodes, Codes, int, Codes]
# The effect and the slot of each code, and a tally of each code by lane. A term that is not counted
# has no slots, and one with few rows for each code has no tally.
Table = tuple[Floats, Codes, Codes]
# Room for a page's rows, codes and numbers.
Scratch = tuple[Codes, Codes, Floats]


@step
def add_each(total: Floats, codes: Any, effects: Any) -> None:
    whole = len(codes) & ~3
    for at in range(0, whole, 4):
        a, b, c, d = codes[at], codes[at + 1], codes[at + 2], codes[at + 3]
        first, second = effects[np.uint32(a)], effects[np.uint32(b)]
        add_four(total, at, first, second, effects[np.uint32(c)], effects[np.uint32(d)])
    for at in range(whole, len(codes)):
        total[at] += effects[np.uint32(codes[at])]


@routine
def add_codes(target: Target, page: Record, codes: Any, rows: Codes, table: Table) -> None:
    """Add a code to each row of a page, or if there are fewer, to the `rows`.

    A count is quickest in a loop of its own, and where its place takes no look-up to find.
    """
    (total, lanes, counts, width, keys), (effects, slots, tally) = target, table
    start, stop = rows_inside(rows, len(codes), page, len(total))
    first, is_full = page["first_row"], len(codes) == page["count"]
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
            add_each(total[first + at :], some, effects)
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
            add_slope(effects, term, page, values, marks, scratch[0])
            return True
        code_bands(term, values, marks, scratch[1])
        codes = array_at(address_of(scratch[1]), count, np.int32)
    for entry in range(count + 1):
        code = codes[entry] if entry < count else 0
        effects[entry] = coded[0][code]
        if len(slots):
            slots[entry] = coded[1][code]
    return True


@step
def add_index_runs(
    target: Target, page: Record, present: int, entries: int, table: Table, scratch: Scratch
) -> bool:
    (rows, codes, _), data, usual = scratch, array_at(page["at"], page["size"], np.uint8), NO_INDEX
    # A page that is this small is mostly runs.
    if present == page["count"] and len(data) > 1 and 8 * len(data) < present * data[0]:
        for entry in range(min(entries, 1 << 8) - 1, -1, -1):
            usual = entry if is_idle(table, entry) else usual
    if usual != NO_INDEX and entries == 2 and data[0] == 1:
        found = find_bits(data[1:], present, usual, rows)
        codes[: max(found, 0)] = 1 - usual
    else:
        is_sparse = usual != NO_INDEX and 16 * len(data) < present * data[0]
        found = read_indices(page, present, entries, codes, usual if is_sparse else NO_INDEX, rows)
    if found >= 0:
        add_codes(target, page, codes[:found], rows, table)
    return found >= 0


@step
def add_numbers(
    target: Target,
    term: Record,
    page: Record,
    count: int,
    marks: ConstFloats,
    coded: Table,
    scratch: Scratch,
) -> bool:
    """Add `count` plain numbers: one for each row of the page, or for each that is listed."""
    (rows, codes, _), total, first = scratch, target[0], page["first_row"]
    values = array_at(floats_of(page, count, scratch), count, np.float64)
    if not address_of(values):
        return False
    start, stop = rows_inside(rows, count, page, len(total))
    if term["form"] == layouts.BANDS:
        code_bands(term, values, marks, codes)
        for index in range(find_rows(page, True, rows) if is_arrow(page) else 0):
            codes[rows[index]] = 0
        add_codes(target, page, codes[:count], rows, coded)
    elif count == page["count"]:
        add_slope(total[first + start :], term, page, values[start:stop], marks, rows)
    else:
        slope, blanks, refused = marks[SLOPE], term["blanks"], False
        for index in range(start, stop):
            taken = is_taken(values[index], marks, blanks)
            total[np.uint64(first + rows[index])] += slope * values[index] if taken else math.nan
            refused |= not taken
        term["doubtful"] |= refused
    return True


@routine
def add_curve(
    total: Floats, term: Record, page: Record, count: int, marks: ConstFloats, scratch: Scratch
) -> bool:
    """Do as `add_numbers` for a curve."""
    (rows, codes, effects), first = scratch, page["first_row"]
    if not read_floats(page, count, effects, codes):
        return False
    nulls = find_rows(page, True, rows) if page["levels"] == layouts.BITMAP else 0
    set_rows(effects, rows, nulls, math.nan)
    start, stop = rows_inside(rows, count, page, len(total))
    inside = effects[start:stop]
    bend(term, inside, marks, nulls, codes)
    if count == page["count"]:
        its_total = total[first + start :]
        for index in range(len(inside)):
            its_total[index] += inside[index]
    else:
        for index in range(start, stop):
            total[np.uint64(first + rows[index])] += effects[index]
    return True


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
    (rows, codes, _), kind, count = scratch, page["kind"], page["count"]
    if kind == layouts.INDICES:
        nulls = find_rows(page, True, rows)
        if not read_arrow_indices(page, term["entries"], codes, rows, nulls):
            return False
        add_codes(target, page, codes[:count], rows, table)
        term["has_blanks"] |= nulls > 0 and math.isnan(coded[0][0])
        return True
    cells = count if is_arrow(page) else find_rows(page, False, rows)
    if cells < 0:
        return False
    if kind == layouts.INDEX_RUNS:
        is_sound = add_index_runs(target, page, cells, term["entries"], table, scratch)
    elif term["form"] == layouts.LEVELS:
        is_sound, at, found = True, cells_at(page, cells), cells
        if page["levels"] == layouts.BITMAP and is_idle(coded, 0):
            filled = find_rows(page, False, rows)
            if 4 * filled < count:
                for index in range(filled):
                    codes[index] = array_at(at, cells, np.int32)[np.uint32(rows[index])]
                at, found = address_of(codes), filled
        add_codes(target, page, array_at(at, found, np.int32), rows, coded)
    elif term["form"] == layouts.CURVE:
        is_sound = add_curve(target[0], term, page, cells, marks, scratch)
    else:
        is_sound = add_numbers(target, term, page, cells, marks, coded, scratch)
    if cells < count or page["levels"] == layouts.BITMAP:
        term["has_blanks"] |= math.isnan(coded[0][0])
        # An Arrow array has a cell for each blank, so those are already added.
        if not is_idle(coded, 0) and not is_arrow(page):
            nulls = find_rows(page, True, rows)
            codes[:nulls] = 0
            add_codes(target, page, codes[:nulls], rows, coded)
    return is_sound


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
