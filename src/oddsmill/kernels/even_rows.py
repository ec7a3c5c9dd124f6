"""Sums over rows of `kernels.sparse` that all list `width` features, whose values are 1."""

import numpy as np

from oddsmill.kernels.arrays import ConstFloats, ConstShorts, Floats
from oddsmill.kernels.compile import routine
from oddsmill.kernels.machine import address_of
from oddsmill.kernels.vectors import WIDTH, multiply_add, prefetch, store, vector_at

ROWS_AHEAD = 256


@routine
def count_even(lengths: ConstShorts) -> int:
    """Return how many rows, from the first on, have its length."""
    difference = np.uint16(0)
    for row in range(len(lengths)):
        difference |= lengths[row] ^ lengths[0]
    for row in range(len(lengths) if difference else 0):
        if lengths[row] != lengths[0]:
            return row
    return len(lengths)


@routine
def add_levels(entries: ConstShorts, width: int, effects: ConstFloats, out: Floats) -> None:
    """Set each row's log-odds from the intercept and its `width` entries."""
    whole = len(out) & -WIDTH
    for first in range(0, whole, WIDTH):
        prefetch(address_of(entries) + 2 * width * (first + ROWS_AHEAD))
        a = b = c = d = e = f = g = h = effects[0]
        for entry in range(first * width, (first + 1) * width):
            for lane in range(WIDTH):
                effect = effects[entries[np.uint64(entry + lane * width)]]
                a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, a + effect
        for lane, total in enumerate((a, b, c, d, e, f, g, h)):
            out[np.uint64(first + lane)] = total
    for row in range(whole, len(out)):
        out[row] = effects[0]
        for entry in range(row * width, (row + 1) * width):
            out[row] += effects[entries[entry]]


@routine
def sum_levels(entries: ConstShorts, width: int, amounts: ConstFloats, sums: Floats) -> None:
    """Add each row's amount to the vectors of the intercept and of its entries, in any lane."""
    total, whole = vector_at(sums, 0), len(amounts) & -WIDTH
    for first in range(0, whole, WIDTH):
        total = multiply_add(vector_at(amounts, first), 1.0, total)
    store(sums, 0, total)
    for first in range(0, whole if width else 0, WIDTH):
        a = b = c = d = e = f = g = h = 0.0
        for lane in range(WIDTH):
            a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, amounts[np.uint64(first + lane)]
        for entry in range(first * width, (first + 1) * width):
            for lane in range(WIDTH):
                sums[np.uint64(entries[np.uint64(entry + lane * width)] * WIDTH + lane)] += a
                a, b, c, d, e, f, g, h = b, c, d, e, f, g, h, a
    for row in range(whole, len(amounts)):
        sums[0] += amounts[row]
        for entry in range(width):
            sums[entries[row * width + entry] * WIDTH] += amounts[row]


@routine
def add_pairs(entries: ConstShorts, width: int, weights: ConstFloats, matrix: Floats) -> None:
    """Add each row's weight for each pair of its entries, on one side of the diagonal."""
    side = np.uint64(np.sqrt(len(matrix)))
    for row in range(len(weights) if width > 1 else 0):
        first, weight = np.uint64(row * width), weights[row]
        for i in range(first + np.uint64(1), first + np.uint64(width)):
            line, j = entries[i] * side, first
            while True:
                matrix[line + entries[j]] += weight
                j += np.uint64(1)
                if j == i:
                    break
