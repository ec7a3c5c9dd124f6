"""Sampling weights as whole multiples of a small unit, whose sums are exact in any order."""

import functools
import math
from dataclasses import replace

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import ConstFloats, Integers
from oddsmill.studies.study import Observations
from oddsmill.studies.weights import UNSAMPLED
from oddsmill.system.classes import dataclass

# Totals stay exact in float64, and those of a bootstrap sample fit in int64.
TOTAL_BITS = 52
# Rounding moves the mean weight of a class by under one part in twice this.
FEWEST_UNITS = 1 << 10


@dataclass(frozen=True)
class Sampling:
    """The largest weight, and how many rows of each class were sampled."""

    heaviest: float
    cases: int
    controls: int

    @functools.cached_property
    def unit(self) -> float:
        """A power of two, so whole weights are not rounded."""
        _, bits = math.frexp(self.heaviest * (self.cases + self.controls))
        return math.ldexp(1, bits - TOTAL_BITS)

    def to_counts(self, weights: ConstFloats) -> Integers:
        return np.asarray(np.maximum(np.rint(weights / self.unit), 1), np.int64)

    def counted(self, seen: Observations) -> Observations:
        """Turn the rows' sampling weights into counts of the unit."""
        return replace(seen, weights=self.to_counts(seen.sampling), sampling=UNSAMPLED)

    def check_totals(self, cases: int, controls: int) -> None:
        if min(cases / self.cases, controls / self.controls) < FEWEST_UNITS:
            raise InputError(
                "The largest sampling weight is too far above those of the cases or the controls "
                "for them to be added up accurately. Check it, or trim the weights."
            )
