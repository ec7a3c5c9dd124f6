"""Count a sample of a batch's numbers by site. Only the counts of fixed bins are kept."""

import numpy as np

from oddsmill.kernels import histograms
from oddsmill.kernels.arrays import Codes, Integers, allocate, filled
from oddsmill.sources.encoded import Encoded
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import Use

FEW_BINS = 1 << 17


class NumberCounter:
    """Row `i` is at site `sites[i]`, which is below `site_count`."""

    def __init__(self, partition: Partition, sites: Codes, site_count: int) -> None:
        spans = np.array([(piece.start, piece.stop) for piece in partition.pieces]).ravel()
        rows, weights = allocate(partition.rows, np.int64), allocate(partition.rows, np.int32)
        size = histograms.list_sample(spans, rows, weights)
        self._rows, self._weights, self._sites = rows[:size], weights[:size], sites[rows[:size]]
        # Many sites leave most bins untouched, and those then take no memory.
        bins = site_count * histograms.BINS
        self._counts = filled(bins, 0, np.int64) if bins < FEW_BINS else np.zeros(bins, np.int64)
        self._numbers, self._lists = np.full(size, np.nan), allocate(4 * size + 2, np.int64)
        # For each column: the places that were filled, as site * BINS + bin, and their weights.
        self.found: dict[str, tuple[Integers, Integers]] = {}

    def add(self, name: str, encoded: Encoded) -> None:
        """The kernels have read these pages already, so they are sound."""
        column, numbers = encoded.columns[Use(name, False)], self._numbers
        rows = self._rows if encoded.selected is None else encoded.selected[self._rows]
        pages, (cells, sums) = encoded.pages[column.first : column.end], self._lists.reshape(2, -1)
        histograms.sample_floats(numbers, pages, rows, cells, encoded.rows)
        bits = numbers.view(np.int64)
        size = histograms.count_in_bins(bits, self._sites, self._weights, self._counts, cells, sums)
        self.found[name] = cells[:size].copy(), sums[:size].copy()
