"""Frequency weights: each row stands for a whole number of records."""

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import ConstFloats, Integers

# Below this, sums of weights are exact in float64 and in the kernels' fixed point.
MOST_RECORDS = 10**12
UNWEIGHTED: Integers = np.zeros(0, np.int64)


def to_counts(name: str, weights: ConstFloats) -> Integers:
    """Check finite weights. Leaving out a wrong one would bias the result, so it is an error."""
    if (weights < 0).any():
        raise InputError(f"{name} holds negative numbers. A weight counts records: 0, 1, 2, ...")
    if (weights != np.floor(weights)).any():
        raise InputError(
            f"{name} holds fractions. A weight counts records: 0, 1, 2, ... Sampling weights need "
            "other standard errors, which oddsmill does not compute."
        )
    check_total(name, np.minimum(weights, MOST_RECORDS + 1).sum())
    return weights.astype(np.int64)


def check_total(name: str, total: float) -> None:
    if total > MOST_RECORDS:
        raise InputError(f"{name} adds up to over {MOST_RECORDS:,} records, which is the limit.")
