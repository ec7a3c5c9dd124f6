"""Lay one column's earlier and new numbers side by side, in bins that are fine enough for them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.histograms import BINS, SQUARES, STEPS, ZERO, ZERO_STEP
from oddsmill.scoring.histograms import Histograms, lower_edges

# The least share of a column's numbers that must have crossed an edge, and the same at a new site.
LEAST_SHIFT, OTHER_UNITS = 0.01, 0.8
# Steps are used if this share of the numbers other than 0 lay in two bins.
CROWDED = 0.85
# They are counted only in partitions that are crowded themselves, which may favour some values. So
# a site's steps must stand for nearly all its numbers, and a shift must exceed what is left.
COVERED, LEAST_SHIFT_IN_STEPS = 0.95, 0.1


class Distributions(NamedTuple):
    """A table has a row for each site: a weight for each bin, and then the squared weights' sum."""

    before: Floats
    now: Floats
    edges: Floats  # where each bin starts
    digits: int  # of an edge that are worth showing
    least_shift: float


def distributions(
    column: str,
    earlier: Histograms,
    new: Histograms,
    sites: Sequence[str],
    is_new: NDArray[np.bool_],
    known: Sequence[str],
) -> Iterator[Distributions]:
    """Yield the bins, and then any steps. A new site is compared with all the `known` ones."""
    bins = [earlier.table(column, sites), new.table(column, sites)]
    if is_new.any():
        bins[0][is_new] = earlier.table(column, known).sum(axis=0)
    yield Distributions(bins[0], bins[1], lower_edges(np.arange(SQUARES)), 2, LEAST_SHIFT)
    sizes = bins[0][:, :SQUARES].sum(axis=0) * (np.arange(SQUARES) != ZERO)
    pairs = sizes[:-1] + sizes[1:]
    if pairs.max() <= CROWDED * sizes.sum():
        return
    # Steps start again with each doubling. They are read as those of the eight bins in the middle.
    first, is_used, tables = max(int(pairs.argmax()) - 3, 0), ~is_new, []
    for counts, histograms in zip(bins, (earlier, new), strict=True):
        table = histograms.table(column, sites, in_steps=True)
        every, counted = counts[:, :SQUARES].sum(axis=1), table[:, :SQUARES].sum(axis=1)
        is_used &= np.minimum(every, counted) >= COVERED * np.maximum(every, counted)
        is_used &= counts[:, first : first + 8].sum(axis=1) >= CROWDED * (every - counts[:, ZERO])
        tables.append(table)
    starts = lower_edges(first + np.arange(9))
    edges = np.append(np.interp(np.arange(BINS) / STEPS, np.arange(9), starts), 0)
    places = np.append((first * STEPS + np.arange(BINS)) % BINS, ZERO_STEP)
    order = np.flatnonzero(np.append(places[:-1] < ZERO_STEP, True))
    order = order[edges[order].argsort()]
    before, now = (table[:, [*places[order], SQUARES]] * is_used[:, None] for table in tables)
    yield Distributions(before, now, edges[order], 4, LEAST_SHIFT_IN_STEPS)
