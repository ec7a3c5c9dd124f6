"""Find the few risks that can still enter a list of the highest."""

import numpy as np

from oddsmill.kernels.arrays import ConstCodes, ConstFloats, Integers
from oddsmill.kernels.compile import kernel


@kernel
def list_above(
    risks: ConstFloats, codes: ConstCodes, cuts: ConstFloats, start: int, rows: Integers
) -> int:
    """List the rows from `start` on whose risk is over their code's cut, until `rows` is full.

    With no codes there is one cut. Return how many were listed.
    """
    count, least = 0, np.inf
    for cut in cuts:
        least = min(least, cut)
    for row in range(start, len(risks)):
        risk = risks[np.uint64(row)]
        if risk > least and (len(codes) == 0 or risk > cuts[np.uint32(codes[np.uint64(row)])]):
            rows[count] = row
            count += 1
            if count == len(rows):
                break
    return count
