"""Count a sample of a batch's numbers by site. Only the counts of fixed bins are kept."""

import numpy as np

from oddsmill.kernels import histograms
from oddsmill.kernels.arrays import Codes, ConstFloats, Integers, allocate, filled
from oddsmill.sources.partitions import Partition

FEW_BINS = 1 << 17


class NumberCounter:
    """Row `i` is at site `sites[i]`, which is below `site_count`."""

    def __init__(self, partition: Partition, sites: Codes, site_count: int) -> None:
        spans = np.array([(piece.start, piece.stop) for piece in partition.pieces]).ravel()
        rows, weights = allocate(partition.rows, np.int64), allocate(partition.rows, np.int32)
        size = histograms.list_sample(spans, rows, weights)
        self.rows, self._weights, self._sites = rows[:size], weights[:size], sites[rows[:size]]
        # Many sites leave most bins untouched, and those then take no memory.
        bins = site_count * histograms.BINS
        self._counts = filled(bins, 0, np.int64) if bins < FEW_BINS else np.zeros(bins, np.int64)
        self._cells, self._sums = allocate(4 * size + 2, np.int64).reshape(2, -1)
        # For each column: the places that were filled, as site * BINS + bin, and their weights.
        self.found: dict[str, tuple[Integers, Integers]] = {}

    def add(self, column: str, sample: ConstFloats) -> None:
        """Take the numbers of the `rows`."""
        bits, cells, sums = sample.view(np.int64), self._cells, self._sums
        size = histograms.count_in_bins(bits, self._sites, self._weights, self._counts, cells, sums)
        self.found[column] = cells[:size].copy(), sums[:size].copy()
