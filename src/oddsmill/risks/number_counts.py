"""Count a sample of a batch's numbers by site. Only the counts of fixed bins are kept."""

from collections.abc import Sequence

import numpy as np

from oddsmill.kernels import histograms
from oddsmill.kernels.arrays import Codes, ConstFloats, Integers, allocate
from oddsmill.sources.partitions import Partition


class NumberCounter:
    """Row `i` is at the site whose key is `site_keys[sites[i]]`."""

    def __init__(self, partition: Partition, sites: Codes, site_keys: Sequence[int]) -> None:
        spans = np.array([(piece.start, piece.stop) for piece in partition.pieces]).ravel()
        most = histograms.most_sampled(partition.rows, len(partition.pieces))
        rows, weights = allocate(most, np.int64), allocate(most, np.int32)
        size = histograms.list_sample(spans, rows, weights)
        self.rows, distinct = rows[:size], np.array(sorted(set(site_keys)), np.int64)
        numbers = distinct.searchsorted(site_keys).astype(np.int32)
        self._sample = numbers[sites[self.rows]], weights[:size], distinct
        counts = allocate((len(distinct) + 3) * histograms.BINS, np.int64)
        self._room, self._most = (allocate(size, np.int32), counts), 4 * size + 1
        self._left = np.zeros((2, 0), np.int64)
        # For each column: the keys of the bins that were filled, in order, over their weights.
        self.found: dict[str, Integers] = {}

    def add(self, column: str, sample: ConstFloats) -> None:
        """Take the numbers of the `rows`."""
        if self._left.shape[1] < self._most:
            self._left = allocate(8 * self._most, np.int64).reshape(2, -1)
        bits, left = sample.view(np.int64), self._left
        size = histograms.count_in_bins(bits, *self._sample, *self._room, *left)
        self.found[column], self._left = left[:, :size], left[:, size:]
