"""Frequency weights count records. Sampling weights undo the way that a sample was drawn."""

import math
from typing import Self

import numpy as np
from numpy.typing import NDArray

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import ConstFloats, ConstIntegers, Floats, Integers
from oddsmill.system.classes import dataclass

# Below this, sums of weights are exact in float64 and in the kernels' fixed point.
MOST_RECORDS = 10**12
UNWEIGHTED: Integers = np.zeros(0, np.int64)
UNSAMPLED: Floats = np.zeros(0)


@dataclass(frozen=True)
class ClassWeights:
    """The rows of one class, and the least and the greatest of their weights."""

    rows: int = 0
    least: float = math.inf
    most: float = 0

    @classmethod
    def of(cls, weights: ConstIntegers) -> Self:
        return cls(len(weights), weights.min(), weights.max()) if len(weights) else cls()

    def __add__(self, other: "ClassWeights") -> "ClassWeights":
        least, most = min(self.least, other.least), max(self.most, other.most)
        return ClassWeights(self.rows + other.rows, least, most)


def to_counts(name: str, weights: ConstFloats) -> Integers:
    """Check finite weights. Leaving out a wrong one would bias the result, so it is an error."""
    if (weights < 0).any():
        raise InputError(f"{name} holds negative numbers. A weight counts records: 0, 1, 2, ...")
    if (weights != np.floor(weights)).any():
        raise InputError(
            f"{name} holds fractions, but `weight=` counts records: 0, 1, 2, ... If it undoes the "
            "way that the records were sampled, give it as `sampling_weight=`."
        )
    check_total(name, np.minimum(weights, MOST_RECORDS + 1).sum())
    return weights.astype(np.int64)


def to_sampling_weights(name: str, weights: ConstFloats) -> Floats:
    """Check finite weights, which may be fractions."""
    if (weights < 0).any():
        raise InputError(f"{name} holds negative numbers. A sampling weight is 0 or more.")
    if ((weights > MOST_RECORDS) | ((weights > 0) & (weights < 1 / MOST_RECORDS))).any():
        raise InputError(f"{name} must be 0, or from 1e-12 to 1e12. Change its unit.")
    return np.array(weights, np.float64)


def check_total(name: str, total: float) -> None:
    if total > MOST_RECORDS:
        raise InputError(f"{name} adds up to over {MOST_RECORDS:,} records, which is the limit.")


def check_counts(name: str, weights: ConstIntegers, is_case: NDArray[np.bool_]) -> None:
    """Do as `check_not_sampled`, for arrays."""
    used = weights > 0
    cases, controls = (ClassWeights.of(weights[used & side]) for side in (is_case, ~is_case))
    check_not_sampled(name, cases, controls)


def check_not_sampled(name: str, cases: ClassWeights, controls: ClassWeights) -> None:
    """Refuse counts that depend on the outcome alone, as those of a case-control sample do."""
    lighter, heavier = sorted((cases, controls), key=lambda side: side.most)
    if lighter.least == lighter.most < heavier.least == heavier.most and heavier.rows > 1:
        raise InputError(
            f"{name} is {cases.most:,} for every case and {controls.most:,} for every control, as "
            "when one class was sampled. `weight=` takes each row as that many separate records, "
            "which makes intervals too narrow. Give it as `sampling_weight=`."
        )
