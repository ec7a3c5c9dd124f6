"""Count the records and the cases of each spelling, once for all columns that share codes."""

import functools
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Floats, Integers, Shorts
from oddsmill.kernels.digits import LANES, ROW_BITS, tally_codes
from oddsmill.regression.readers import Cells
from oddsmill.sources.packs import digits
from oddsmill.studies.weights import UNWEIGHTED


class LevelTally:
    """Of some rows. `is_case` may be empty, if none is."""

    def __init__(self, is_case: Any, weights: Integers = UNWEIGHTED) -> None:
        self._is_case, self._weights = is_case, weights
        self._found: dict[int, tuple[Shorts, list[list[int]]]] = {}

    def of(self, cells: Cells) -> list[list[int]]:
        """Return the records and the cases at each place of the spellings."""
        if id(cells.codes) not in self._found:
            counts = self._count(cells.codes, len(cells.places))
            counts = _margins(cells.bases) @ counts if cells.bases[1:] else counts
            self._found[id(cells.codes)] = cells.codes, counts.astype(np.int64).tolist()
        first = sum(cells.bases[: cells.digit])
        return self._found[id(cells.codes)][1][first : first + len(cells.spellings)]

    def _count(self, codes: Shorts, size: int) -> Any:
        if len(weights := self._weights):
            both = weights, weights * self._is_case
            return np.column_stack([np.bincount(codes, each, size) for each in both])
        lanes = np.zeros((size, LANES), np.int64)
        tally_codes(codes, self._is_case.view(np.uint8), lanes.ravel())
        return np.column_stack(np.divmod(lanes.sum(axis=1), 1 << ROW_BITS)[::-1])


@functools.lru_cache(maxsize=64)
def _margins(bases: tuple[int, ...]) -> Floats:
    """Return the matrix that sums over the codes of a pack for each value of each digit."""
    pairs = zip(bases, digits(bases), strict=True)
    return np.vstack([np.arange(base)[:, None] == own for base, own in pairs]).astype(np.float64)
