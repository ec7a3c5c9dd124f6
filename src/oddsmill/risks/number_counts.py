"""Count a sample of a batch's numbers by site. Only the counts of fixed bins are kept."""

import numpy as np

from oddsmill.kernels import histograms
from oddsmill.kernels.arrays import Codes, Integers, allocate
from oddsmill.sources.encoded import Encoded
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import Use


class NumberCounter:
    """Row `i` is at site `sites[i]`, which is below `site_count`."""

    def __init__(self, partition: Partition, sites: Codes, site_count: int) -> None:
        spans = np.array([(piece.start, piece.stop) for piece in partition.pieces]).ravel()
        rows, weights = allocate(partition.rows, np.int64), allocate(partition.rows, np.int32)
        size = histograms.list_sample(spans, rows, weights)
        self._rows, self._weights, self._sites = rows[:size], weights[:size], sites[rows[:size]]
        self._counts = np.zeros(site_count * histograms.BINS, np.int64)
        # For each column: the places that were filled, as site * BINS + bin, and their weights.
        self.found: dict[str, tuple[Integers, Integers]] = {}

    def add(self, name: str, encoded: Encoded) -> None:
        """The kernels have read these pages already, so they are sound."""
        column, size = encoded.columns[Use(name, False)], len(self._rows)
        rows = self._rows if encoded.selected is None else encoded.selected[self._rows]
        numbers, pages = np.full(size, np.nan), encoded.pages[column.first : column.end]
        cells, sums = allocate(4 * size + 2, np.int64).reshape(2, -1)
        histograms.sample_floats(numbers, pages, rows, cells, encoded.rows)
        bits = numbers.view(np.int64)
        size = histograms.count_in_bins(bits, self._sites, self._weights, self._counts, cells, sums)
        self.found[name] = cells[:size].copy(), sums[:size].copy()
