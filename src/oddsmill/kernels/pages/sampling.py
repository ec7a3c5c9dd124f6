"""Pick the numbers of a few rows from pages that were just added, without decoding the others."""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstIntegers, Floats, Record
from oddsmill.kernels.compile import routine, step
from oddsmill.kernels.machine import address_of, array_at, bits_of, float_of, pick
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.bits import find_rows
from oddsmill.kernels.pages.cells import cells_at, is_arrow, read_floats
from oddsmill.kernels.pages.hybrid_runs import read_bits
from oddsmill.kernels.term_sums import band_of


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


@step
def pick_cells(page: Record, cells: Any, wanted: ConstIntegers, out: Floats) -> None:
    """Pick from a page that has a cell for each row."""
    first, bitmap = page["first_row"], array_at(page["levels_at"], page["levels_size"], np.uint8)
    for index in range(len(wanted)):
        out[index] = cells[np.uint64(wanted[index] - first)]
    for index in range(len(wanted) * (page["levels"] == layouts.BITMAP)):
        bit = wanted[index] - first + page["skip"]
        is_there = bitmap[np.uint64(bit >> 3)] >> (bit & 7) & 1
        out[index] = float_of(pick(is_there != 0, bits_of(out[index]), bits_of(math.nan)))


@step
def pick_numbers(page: Record, wanted: ConstIntegers, out: Floats, blanks: Codes) -> None:
    """Pick from a plain page."""
    first, count, passed = page["first_row"], page["count"], 0
    at = cells_at(page, count) * (is_arrow(page) or not page["nulls"])
    if at and page["type"] == layouts.FLOAT64:
        pick_cells(page, array_at(at, count, np.float64), wanted, out)
        return
    if at and page["type"] == layouts.FLOAT32:
        pick_cells(page, array_at(at, count, np.float32), wanted, out)
        return
    nulls = find_rows(page, True, blanks) if page["nulls"] else 0
    is_empty = nulls < 0 or nulls == count
    for index in range(len(wanted)):
        row = wanted[index] - first
        while not is_empty and passed < nulls and blanks[np.uint64(passed)] < row:
            passed += 1
        is_blank = is_empty or (passed < nulls and blanks[np.uint64(passed)] == row)
        out[index] = number_at(page, -1 if is_blank else row if is_arrow(page) else row - passed)


@routine
def sample_page(
    term: Record, page: Record, wanted: ConstIntegers, samples: Floats, scratch: Any
) -> None:
    """Give the page's share of the `wanted` rows, which ascend, their numbers or NaN.

    The term's part of `samples` has a place for each such row, and then room for a dictionary and
    a blank. Only the first 32 bits of an entry are kept, which tell its bin, since dictionaries can
    be long. Adding a page of indices has just left one for each row in the scratch.
    """
    term["sampled_page"] += 1
    out, start, first = samples[term["sample_at"] :], term["sampled_rows"], page["first_row"]
    (blanks, codes, numbers), entries = scratch, max(term["entries"], 0)
    dictionary = array_at(address_of(out) + 8 * len(wanted), entries + 1, np.uint32)
    if page["kind"] == layouts.DICTIONARY:
        at = cells_at(page, entries) * (page["type"] == layouts.FLOAT64)
        # Adding any other form has just left the entries in `numbers`.
        if not at and term["form"] == layouts.CURVE:
            read_floats(page, entries, numbers, codes)
        words = array_at(at if at else address_of(numbers), entries, np.int64)
        for entry in range(entries):
            dictionary[entry] = words[entry] >> 32
        dictionary[entries] = bits_of(math.nan) >> 32
        return
    size = band_of(first + page["count"] - 1, wanted[start:])
    term["sampled_rows"], wanted, out = start + size, wanted[start : start + size], out[start:]
    if page["kind"] == layouts.PLAIN:
        pick_numbers(page, wanted, out, blanks)
        return
    for index in range(size):
        code = np.uint32(codes[np.uint64(wanted[index] - first)])
        out[index] = float_of(np.int64(dictionary[code]) << 32)
