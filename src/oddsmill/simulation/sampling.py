"""The tables from which `kernels.multinomial` draws."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oddsmill.kernels import multinomial
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.kernels.multinomial import BINOMIAL, ONE_BY_ONE, POISSON

# Poisson tables have about 13 sqrt(size x cells) entries, so beyond this they are not built.
LARGEST_PRODUCT = 2e9
# A table reaches this many deviations and counts to each side, beyond which lies under 1e-10.
REACH, MARGIN = 6.5, 7


def alias_tables(masses: Floats, bounds: Any) -> Integers:
    bounds, entries = np.array(bounds, np.int64), np.empty(len(masses), np.int64)
    stack = np.empty(np.diff(bounds).max(initial=0), np.int64)
    multinomial.alias_tables(masses.astype(np.float64), bounds, stack, entries)
    return entries


def cell_tables(masses: Floats, strata: Sequence[tuple[int, int, int]]) -> list[Any]:
    """Return the last arguments of `record_studies`. A stratum is two bounds and a size."""
    means, chances, rows, room = np.zeros(len(masses)), np.zeros(len(masses)), [], 0
    for first, end, size in strata:
        own, way = masses[first:end], ONE_BY_ONE
        if size * len(own) > LARGEST_PRODUCT and size > 20 * len(own):
            way, rest = BINOMIAL, own[::-1].cumsum()[::-1]
            np.divide(own, rest, out=chances[first:end], where=rest > 0)
        elif size > (1.5 if size * len(own) <= LARGEST_PRODUCT else math.inf) * len(own):
            way, means[first:end] = POISSON, (size - 1.2 * math.sqrt(size)) * own / own.sum()
        room += size if way == ONE_BY_ONE else int(8 * math.sqrt(size)) + 1
        rows += [first, end, size, way]
    reach = REACH * np.sqrt(means)
    lows = (means - reach).clip(0).astype(np.int64)
    sizes = np.where(means > 0, means + reach + MARGIN + 1 - lows, 1).astype(np.int64)
    bounds, entries = np.append(0, sizes.cumsum()), np.zeros(0, np.int64)
    if means.any():
        multinomial.poisson_masses(means, lows, bounds, poisson := np.empty(bounds[-1]))
        entries = alias_tables(poisson, bounds)
    aliases = alias_tables(masses, [0, *(end for _, end, _ in strata)])
    counts, drawn = np.zeros(len(masses), np.int64), np.empty(2 * room + len(masses), np.int64)
    chances = chances[: len(chances) if chances.any() else 0]
    return [counts, drawn, np.array(rows), chances, aliases, lows, bounds, entries]
