"""Pick the numbers of a few rows from pages that were just added, without decoding the others."""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstIntegers, Floats, Record
from oddsmill.kernels.compile import routine, step
from oddsmill.kernels.machine import address_of, array_at, load
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.bits import find_rows
from oddsmill.kernels.pages.cells import WIDEST_INDEX, cells_at, is_arrow, read_floats
from oddsmill.kernels.pages.hybrid_runs import read_bits, read_run


@step
def number_at(page: Record, cell: int) -> float:
    """Return NaN for a cell that the page does not have, or that is a Boolean."""
    kind, size = page["type"], cell + 1
    at = cells_at(page, size) if cell >= 0 else 0
    if not at or kind > layouts.FLOAT64:
        return math.nan
    if kind == layouts.FLOAT64:
        return float(array_at(at, size, np.float64)[cell])
    if kind == layouts.FLOAT32:
        return float(np.float64(array_at(at, size, np.float32)[cell]))
    width = layouts.CELL_SIZES[kind]
    if width == 8:
        return float(array_at(at, size, np.int64)[cell])
    word = read_bits(array_at(at, size * width, np.uint8), 8 * width * cell, 8 * width)
    is_negative = kind <= layouts.INT64 and word >> (8 * width - 1)
    return float(word - (1 << 8 * width) if is_negative else word)


@routine
def look_up_runs(page: Record, cells: Codes) -> None:
    """Replace each cell's place, unless it is -1, by its index. Only the runs' headers are read."""
    data = array_at(page["at"], page["size"], np.uint8)
    width = load(data, 0, 1) if len(data) else 0
    at, first, run, size, header = 1, 0, 0, 0, 0
    for index in range(len(cells)):
        cell = cells[index]
        while width and cell >= first + run and header >= 0:
            first, at = first + run, at + size
            header, at = read_run(data, at, len(data)) if at < len(data) else (-1, at)
            run = (header >> 1) * 8 if header & 1 else header >> 1
            size = (run * width + 7) >> 3 if header & 1 else (width + 7) >> 3
        bit = 8 * at + (header & 1) * (cell - first) * width
        if cell < 0 or header < 0 or width > WIDEST_INDEX or bit + width > 8 * len(data):
            cells[index] = -1
        else:
            cells[index] = read_bits(data, bit, width) if width else 0


@routine
def sample_page(
    term: Record, page: Record, wanted: ConstIntegers, samples: Floats, scratch: Any
) -> None:
    """Give the page's share of the `wanted` rows, which ascend, their numbers or NaN.

    The term's part of `samples` has a place for each such row, and then room for a dictionary.
    Only the first 32 bits of an entry are kept, which tell its bin, since dictionaries can be long.
    """
    term["sampled_page"] += 1
    out, start = samples[term["sample_at"] :], term["sampled_rows"]
    (blanks, cells, numbers), stop = scratch, start
    dictionary = array_at(address_of(out) + 8 * len(wanted), max(term["entries"], 0), np.uint32)
    if page["kind"] == layouts.DICTIONARY:
        at = cells_at(page, page["count"]) * (page["type"] == layouts.FLOAT64)
        # Adding any other form has just left the entries in `numbers`.
        if not at and term["form"] == layouts.CURVE:
            read_floats(page, page["count"], numbers, cells)
        words = array_at(at if at else address_of(numbers), page["count"], np.int64)
        for entry in range(len(dictionary)):
            dictionary[entry] = words[entry] >> 32
        return
    while stop < len(wanted) and wanted[stop] < page["first_row"] + page["count"]:
        stop += 1
    term["sampled_rows"], out, cells = stop, out[start:stop], cells[: stop - start]
    nulls, passed = find_rows(page, True, blanks) if start < stop and page["nulls"] else 0, 0
    is_empty = nulls < 0 or nulls == page["count"]
    for index in range(len(cells)):
        row = wanted[start + index] - page["first_row"]
        while not is_empty and passed < nulls and blanks[passed] < row:
            passed += 1
        is_blank = is_empty or (passed < nulls and blanks[passed] == row)
        cells[index] = -1 if is_blank else row if is_arrow(page) else row - passed
    if page["kind"] == layouts.INDEX_RUNS:
        look_up_runs(page, cells)
    for index in range(len(cells)):
        is_run = page["kind"] == layouts.INDEX_RUNS
        number = np.float64(cells[index]) if is_run else number_at(page, cells[index])
        out[index] = number if page["kind"] == layouts.PLAIN else math.nan
        if page["kind"] != layouts.PLAIN and 0 <= number < len(dictionary):
            bits = array_at(address_of(out), len(out), np.int64)
            bits[index] = np.int64(dictionary[int(number)]) << 32
