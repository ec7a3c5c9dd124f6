"""Arrays that hold one group after another, so that one call does the work of all groups."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Integers
from oddsmill.system.classes import dataclass


@dataclass(frozen=True)
class Runs:
    """Group i lies from `bounds[i]` up to `bounds[i + 1]`. None is empty."""

    bounds: Integers

    @classmethod
    def of(cls, groups: NDArray[Any]) -> "Runs":
        """Take each member's group, in rising order."""
        return cls(np.searchsorted(groups, np.arange(groups[-1] + 2)))

    @property
    def count(self) -> int:
        return len(self.bounds) - 1

    @property
    def groups(self) -> Integers:
        return np.arange(self.count).repeat(np.diff(self.bounds))

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Give each member its group's value. A lone value is left to broadcast."""
        return values.repeat(np.diff(self.bounds)) if self.count > 1 else values

    def sum(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.add.reduceat(values, self.bounds[:-1])

    def cumsum(self, values: NDArray[Any]) -> NDArray[Any]:
        sums, firsts = np.cumsum(values), self.bounds[:-1]
        return np.asarray(sums - self.spread(sums[firsts] - values[firsts]))

    def search(self, rising: NDArray[Any], targets: NDArray[Any], side: str = "left") -> Integers:
        """Do as `searchsorted` in each group."""
        passes = np.less if side == "left" else np.less_equal
        return np.asarray(self.bounds[:-1] + self.sum(passes(rising, self.spread(targets))))
