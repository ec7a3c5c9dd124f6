"""Add a slope times each number. A number that the term does not take adds NaN."""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstFloats, Floats, Record
from oddsmill.kernels.compile import routine, step
from oddsmill.kernels.machine import array_at
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.bits import find_rows
from oddsmill.kernels.pages.cells import cells_at, is_arrow
from oddsmill.kernels.vectors import prefer_wide_vectors

LOW, HIGH, SLOPE, BLANKS = range(4)  # among a term's marks
ONE_RUN = 6  # the most bytes that the levels of a page with no blank take


@step
def is_taken(value: float, marks: ConstFloats, blanks: int) -> bool:
    taken = (value >= marks[LOW]) & (value <= marks[HIGH])
    for blank in range(BLANKS, BLANKS + blanks):
        taken &= value != marks[blank]
    return bool(taken)


@step
def is_outside(value: float, low: float, high: float) -> bool:
    """NaN is outside any limits."""
    return not (value >= low) & (value <= high)


@step
def refuse_blanks(
    total: Floats, term: Record, page: Record, values: Any, marks: ConstFloats, rows: Codes
) -> int:
    """Give NaN to the nulls of an Arrow array. Return how many of their cells are out of range."""
    outside, nulls = 0, find_rows(page, True, rows) if page["levels"] == layouts.BITMAP else 0
    for index in range(nulls):
        total[rows[index]] = math.nan
        outside += is_outside(values[rows[index]], marks[LOW], marks[HIGH])
    term["has_blanks"] |= nulls > 0
    return outside


@step
def refuse_values(total: Floats, term: Record, values: Any, marks: ConstFloats) -> None:
    for row in range(len(values)):
        if not is_taken(values[row], marks, term["blanks"]):
            total[row], term["doubtful"] = math.nan, 1


@routine
def add_slope(total: Floats, term: Record, values: Any, marks: ConstFloats, nulls: int) -> None:
    """`nulls` of the values are NaN because their rows are blank."""
    low, high, slope, refused = marks[LOW], marks[HIGH], marks[SLOPE], 0
    prefer_wide_vectors()
    for index in range(len(values)):
        total[index] += slope * values[index]
        refused += is_outside(values[index], low, high)
    for blank in marks[BLANKS : BLANKS + term["blanks"]]:
        for index in range(len(values)):
            refused += values[index] == blank
    if refused > nulls:
        refuse_values(total, term, values, marks)


@step
def add_columns(total: Floats, terms: Any, columns: Any, others: Any) -> None:
    (w, x, y, z), (pages, marks, rows) = columns, others
    a, b = marks[terms[0]["marks_at"] :], marks[terms[1]["marks_at"] :]
    c, d = marks[terms[2]["marks_at"] :], marks[terms[3]["marks_at"] :]
    slope_a, slope_b, slope_c, slope_d = a[SLOPE], b[SLOPE], c[SLOPE], d[SLOPE]
    low_a, low_b, low_c, low_d = a[LOW], b[LOW], c[LOW], d[LOW]
    high_a, high_b, high_c, high_d = a[HIGH], b[HIGH], c[HIGH], d[HIGH]
    refused = 0
    for row in range(len(w)):
        p, q, r, s = np.float64(w[row]), np.float64(x[row]), np.float64(y[row]), np.float64(z[row])
        total[row] = total[row] + slope_a * p + slope_b * q + slope_c * r + slope_d * s
        refused += is_outside(p, low_a, high_a)
        refused += is_outside(q, low_b, high_b)
        refused += is_outside(r, low_c, high_c)
        refused += is_outside(s, low_d, high_d)
    for number in range(4):
        term = terms[number]
        page, its_marks = pages[term["next_page"]], marks[term["marks_at"] :]
        refused -= refuse_blanks(total, term, page, columns[number], its_marks, rows)
    for number in range(4 if refused else 0):
        refuse_values(total, terms[number], columns[number], marks[terms[number]["marks_at"] :])


@step
def add_cells(total: Floats, terms: Any, starts: Any, count: int, dtype: Any, others: Any) -> None:
    first, second = array_at(starts[0], count, dtype), array_at(starts[1], count, dtype)
    third, fourth = array_at(starts[2], count, dtype), array_at(starts[3], count, dtype)
    add_columns(total, terms, (first, second, third, fourth), others)


@step
def start_beside(term: Record, pages: layouts.Pages, model: Record, rows: Codes) -> int:
    """Return the address of a slope's next numbers, if they match a page's, one to a row."""
    if term["form"] != layouts.SLOPE or term["blanks"] or term["next_page"] == term["end_page"]:
        return 0
    page = pages[term["next_page"]]
    is_alike = page["first_row"] == model["first_row"] and page["count"] == model["count"]
    is_alike &= page["kind"] == layouts.PLAIN and page["type"] == model["type"]
    is_alike &= not page["room_at"]
    if is_alike and not is_arrow(page):
        is_alike = page["levels_size"] <= ONE_RUN and find_rows(page, True, rows) == 0
    return cells_at(page, page["count"]) if is_alike else 0


@routine
def add_four_slopes(
    total: Floats, terms: Any, pages: layouts.Pages, marks: ConstFloats, rows: Codes
) -> bool:
    """Add the next page of each of the first four terms, if those are alike. Return whether so.

    Memory delivers four streams in much less time than one after another.
    """
    page = pages[terms[0]["next_page"]]
    first, count = page["first_row"], page["count"]
    if len(terms) < 4 or first < 0 or first + count > len(total):
        return False
    a, b = start_beside(terms[0], pages, page, rows), start_beside(terms[1], pages, page, rows)
    c, d = start_beside(terms[2], pages, page, rows), start_beside(terms[3], pages, page, rows)
    if not (a and b and c and d):
        return False
    if page["type"] == layouts.FLOAT64:
        add_cells(total[first:], terms, (a, b, c, d), count, np.float64, (pages, marks, rows))
    elif page["type"] == layouts.FLOAT32:
        add_cells(total[first:], terms, (a, b, c, d), count, np.float32, (pages, marks, rows))
    elif page["type"] == layouts.INT64:
        add_cells(total[first:], terms, (a, b, c, d), count, np.int64, (pages, marks, rows))
    else:
        return False
    for later in range(1, 4):
        terms[later]["next_page"] += 1
    return True
