"""Counts and sums by site, for the profile that drift is judged on."""

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstCodes, ConstFloats, Floats
from oddsmill.kernels.compile import kernel

# For each site: the rows with a risk, those flagged, the sum of the risks and of their squares.
SCORED, FLAGGED, RISKS, SQUARES = range(4)
SUMS = 4


@kernel
def count_levels(codes: ConstCodes, slots: ConstCodes, sites: ConstCodes, counts: Codes) -> None:
    """Count each row at its site, in the slot that its code selects."""
    for row in range(len(codes)):
        counts[np.uint32(slots[np.uint32(codes[row])] + sites[row])] += 1


@kernel
def sum_by_site(
    risks: ConstFloats, judged: ConstFloats, threshold: float, sites: ConstCodes, sums: Floats
) -> None:
    """Add to each site's SUMS. A row is flagged where `judged` reaches the threshold."""
    for row in range(len(risks)):
        risk, at = risks[row], np.uint64(SUMS * sites[row])
        if risk == risk:
            sums[at + np.uint64(SCORED)] += 1.0
            sums[at + np.uint64(FLAGGED)] += 1.0 if judged[row] >= threshold else 0.0
            sums[at + np.uint64(RISKS)] += risk
            sums[at + np.uint64(SQUARES)] += risk * risk
