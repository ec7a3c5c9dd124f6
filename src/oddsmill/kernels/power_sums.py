"""The sums from which the means and spreads of many measures follow."""

import numpy as np

from oddsmill.kernels.arrays import ConstFloats, Floats
from oddsmill.kernels.compile import kernel

POWERS = 5


@kernel
def add_powers(rows: ConstFloats, centres: ConstFloats, sums: Floats) -> None:
    """Add each power of each finite value's distance from its centre, power after power."""
    width = len(centres)
    counts, firsts, seconds = sums[:width], sums[width : 2 * width], sums[2 * width : 3 * width]
    thirds, fourths = sums[3 * width : 4 * width], sums[4 * width :]
    for start in range(0, len(rows), width):
        row = rows[start : start + width]
        for place in range(width):
            is_known = abs(row[place]) < np.inf
            distance = row[place] - centres[place] if is_known else 0.0
            square = distance * distance
            counts[place] += 1.0 if is_known else 0.0
            firsts[place] += distance
            seconds[place] += square
            thirds[place] += square * distance
            fourths[place] += square * square
