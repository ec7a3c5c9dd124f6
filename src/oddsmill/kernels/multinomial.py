"""Draw many items from a table of chances, at a cost that follows the table and not the items.

Independent Poisson counts are multinomial given their total. So each cell gets a Poisson count
from a table of its own, with means that add up to a little under the size. A total that is too
large is drawn again, and the few items that are lacking are drawn one by one. That is exact.
Every table is one of Walker's, whose entry holds a chance of 31 bits above an alias of 31.
"""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import ConstFloats, ConstIntegers, Floats, Integers
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.machine import pick
from oddsmill.kernels.random import binomial, random_words
from oddsmill.kernels.vectors import prefer_wide_vectors

BITS = 31
LOW_BITS = (1 << BITS) - 1
# A stratum is its first cell, the end of its cells, its size, and one of the ways to draw it.
STRATUM = 4
ONE_BY_ONE, POISSON, BINOMIAL = range(3)


@kernel
def poisson_masses(
    means: ConstFloats, lows: ConstIntegers, bounds: ConstIntegers, masses: Floats
) -> None:
    """Fill each table with the masses from its low count on, in proportion."""
    for table in range(len(means)):
        mass, own = 1.0, masses[bounds[table] : bounds[table + 1]]
        for index in range(len(own)):
            own[index] = mass
            mass *= means[table] / (lows[table] + index + 1)


@kernel
def alias_tables(masses: Floats, bounds: ConstIntegers, stack: Integers, entries: Integers) -> None:
    """Build each table by Vose's method, which uses up `masses`."""
    for table in range(len(bounds) - 1):
        own, out = masses[bounds[table] : bounds[table + 1]], entries[bounds[table] :]
        total, small, large = 0.0, 0, len(own)
        for index in range(len(own)):
            total += own[index]
        scale = len(own) / total
        for index in range(len(own)):
            own[index] *= scale
            out[index] = index
            is_small = own[index] < 1
            small, large = small + is_small, large - (not is_small)
            stack[small - 1 if is_small else large] = index
        while small and large < len(own):
            short, tall = stack[small - 1], stack[large]
            out[short] = min(int(own[short] * 2.0**BITS + 0.5), LOW_BITS) << BITS | tall
            own[tall] = max(own[tall] - (1 - own[short]), 0.0)
            if own[tall] < 1:
                stack[small - 1], large = tall, large + 1
            else:
                small -= 1


@step
def column_of(size: int, word: int) -> int:
    return int(
        np.int64(((np.uint64(word) >> np.uint64(32)) * np.uint64(np.uint32(size))) >> np.uint64(32))
    )


@step
def chosen(entry: int, column: int, word: int) -> int:
    return pick(word & LOW_BITS < entry >> BITS, column, entry & LOW_BITS)  # type: ignore[no-any-return]


@step
def look_up(entries: ConstIntegers, start: int, size: int, word: int) -> int:
    """Return a place in the table of `size` entries from `start`, for 64 random bits."""
    column = column_of(size, word)
    return chosen(entries[np.uint64(start + column)], column, word)


@routine
def draw_cells(stream: Integers, tables: Any, counts: Integers, drawn: Integers) -> int:
    """Write `counts` but for strata drawn ONE_BY_ONE, and list more cells in `drawn`: so many.

    Past that list, `drawn` has room for as many again, and for a number for each cell.
    """
    strata, chances, aliases, lows, bounds, entries = tables
    listed = 0
    prefer_wide_vectors()
    for at in range(0, len(strata), STRATUM):
        first, end, left, way = strata[at], strata[at + 1], strata[at + 2], strata[at + 3]
        own, size = counts[first:end], left
        if way == BINOMIAL:
            for cell in range(len(own)):
                own[cell] = binomial(stream, left, chances[first + cell])
                left -= own[cell]
        starts, ends, least = bounds[first:end], bounds[first + 1 :], lows[first:end]
        found = drawn[listed:]
        while way == POISSON:
            random_words(stream, own)
            left = size
            # This is `look_up` in three loops, so that the first and the last run in vectors.
            for cell in range(len(own)):
                place = starts[cell] + column_of(ends[cell] - starts[cell], own[cell])
                own[cell] = place << BITS | own[cell] & LOW_BITS
            for cell in range(len(own)):
                found[cell] = entries[np.uint64(own[cell] >> BITS)]
            for cell in range(len(own)):
                column = (own[cell] >> BITS) - starts[cell]
                own[cell] = least[cell] + chosen(found[cell], column, own[cell])
                left -= own[cell]
            if 0 <= left <= most_lacking(size):
                break
        more, found = drawn[listed : listed + left], drawn[listed + left :]
        random_words(stream, more)
        # Likewise, so that the choice runs in vectors.
        for item in range(len(more)):
            found[item] = aliases[np.uint64(first + column_of(end - first, more[item]))]
        for item in range(len(more)):
            more[item] = first + chosen(found[item], column_of(end - first, more[item]), more[item])
        listed += left
    return listed


@step
def most_lacking(size: int) -> int:
    """`drawn` needs this much room for a stratum. Any such limit keeps the draw exact."""
    return int(8 * math.sqrt(size)) + 1


@kernel
def to_normal_shares(values: Floats) -> None:
    """Turn each deviate into the share of the normal distribution below it."""
    for index in range(len(values)):
        value = values[index]
        values[index] = value > 0 if abs(value) > 9 else 0.5 * math.erfc(-value * math.sqrt(0.5))
