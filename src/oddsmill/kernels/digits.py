"""Codes that stand for the levels of several factors: make them, count them and look them up."""

import numpy as np

from oddsmill.kernels.arrays import (
    Codes,
    ConstBytes,
    ConstCodes,
    ConstFloats,
    ConstIntegers,
    ConstShorts,
    Floats,
    Integers,
    Shorts,
)
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.distinct_values import mix
from oddsmill.kernels.machine import array_at
from oddsmill.kernels.vectors import prefer_wide_vectors

# Neighbouring rows often share a code. Counting them apart keeps each from waiting on the last.
LANES = 8
# A tally counts rows in so many low bits, and marked rows above them.
ROW_BITS = 32
SOME_ROWS = 2048


@kernel
def add_digits(columns: ConstIntegers, out: Shorts) -> None:
    """Add int32 digits times their unit. `columns` has each one's address and then its unit."""
    prefer_wide_vectors()
    for first in range(0, len(out), SOME_ROWS):
        some = out[first : first + SOME_ROWS]
        for at in range(0, len(columns), 2):
            digits = array_at(columns[at] + 4 * first, len(some), np.int32)
            unit = np.uint16(columns[at + 1])
            for row in range(len(some)):
                some[row] += unit * np.uint16(digits[row])


@step
def find_words(parts: ConstIntegers, marks: ConstBytes, first: int, out: Integers) -> None:
    """Give the rows from the `first` on their marks, plus what some tables have for their codes."""
    for row in range(len(out)):
        out[row] = marks[np.uint64(first + row)]
    for at in range(0, len(parts), 2):
        codes = array_at(parts[at] + 2 * first, len(out), np.uint16)
        table = array_at(parts[at + 1], 1 << 16, np.int64)
        for row in range(len(out)):
            out[row] += table[codes[row]]


@kernel
def merge_common(
    parts: ConstIntegers,
    marks: ConstBytes,
    counts: ConstFloats,
    room: Integers,
    known: Integers,
    sums: Floats,
    examples: Codes,
    rows: Codes,
    totals: Floats,
) -> int:
    """Merge rows whose words come early, as common ones do. List the `rows` left, and count them.

    For `find_words`, `parts` has the address of each one's codes and then that of its table.
    `totals` receives what each row stands for, by any `counts`. Both have a place to spare.
    `known`, `sums` and `examples` are a hash table, whose size is a power of two. A word whose slot
    is taken stays unmerged, so that few rows need a branch.
    """
    size, mask = 0, len(known) - 1
    known[:], sums[:] = -1, 0
    for first in range(0, len(marks), len(room)):
        words = room[: len(marks) - first]
        find_words(parts, marks, first, words)
        for at in range(len(words)):
            row, word = np.uint64(first + at), words[at]
            slot, count = np.uint64(mix(0, word) & mask), counts[row] if len(counts) else 1.0
            if known[slot] < 0:
                known[slot], examples[slot] = word, row
            is_known = known[slot] == word
            sums[slot] += count * is_known
            rows[np.uint64(size)], totals[np.uint64(size)] = row, count
            size += 1 - is_known
    for place in range(len(known)):
        rows[np.uint64(size)], totals[np.uint64(size)] = examples[place], sums[place]
        size += known[place] >= 0
    return size


@kernel
def take_codes(codes: ConstShorts, rows: ConstCodes, out: Shorts) -> None:
    for at in range(len(out)):
        out[at] = codes[np.uint32(rows[at])]


@kernel
def tally_codes(codes: ConstShorts, marks: ConstBytes, tallies: Integers) -> None:
    """Add each row, and its mark if there are any, to one of the LANES of its code."""
    whole = len(marks) & -LANES
    for first in range(0, whole, LANES):
        for lane in range(LANES):
            row = np.uint64(first + lane)
            tallies[np.uint64(LANES * codes[row] + lane)] += 1 + (np.int64(marks[row]) << ROW_BITS)
    for at in range(whole, len(codes)):
        mark = np.int64(marks[at]) if len(marks) else 0
        tallies[np.uint64(LANES * codes[at] + (at & (LANES - 1)))] += 1 + (mark << ROW_BITS)


@kernel
def add_codes(codes: ConstShorts, table: ConstShorts, is_first: bool, out: Shorts) -> None:
    """Do `out += table[codes]`. For the first table, `out` starts from 0."""
    for row in range(len(codes) if is_first else 0):
        out[row] = table[codes[row]]
    for row in range(0 if is_first else len(codes)):
        out[row] += table[codes[row]]


@kernel
def look_up(
    first: ConstShorts,
    second: ConstShorts,
    table: ConstShorts,
    width: int,
    stride: int,
    out: Shorts,
) -> None:
    """Do `out[::stride] = table[first * width + second]`."""
    for row in range(0 if width else len(first)):
        out[np.uint64(row * stride)] = table[second[row]]
    for row in range(len(first) if width else 0):
        out[np.uint64(row * stride)] = table[np.uint64(first[row] * width + second[row])]
