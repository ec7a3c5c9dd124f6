"""Thresholds at many prevalences: a grid with a row for each odds ratio."""

import numpy as np

from oddsmill.kernels.arrays import ConstFloats, Floats
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.machine import bits_of, float_of
from oddsmill.kernels.probabilities import scaled
from oddsmill.kernels.vectors import prefer_wide_vectors

NO_CUT = 2.0
BLOCK, SEEN = 128, 16


@kernel
def scale_grid(thresholds: ConstFloats, odds_ratios: ConstFloats, grid: Floats) -> None:
    prefer_wide_vectors()
    for row in range(len(odds_ratios)):
        out, odds_ratio = grid[row * len(thresholds) :], odds_ratios[row]
        for index in range(len(thresholds)):
            out[index] = scaled(thresholds[index], odds_ratio)


@kernel
def find_cuts(thresholds: ConstFloats, odds_ratios: ConstFloats, cuts: Floats) -> None:
    """Give each threshold the lowest risk that reaches it when scaled, or NO_CUT if none does.

    `thresholds` is a whole grid, or one row that serves for all.
    """
    width = len(cuts) // len(odds_ratios)
    for row in range(len(odds_ratios)):
        own = thresholds[row * width * (len(thresholds) > width) :][:width]
        for at in range(0, width, BLOCK):
            _cut_block(own[at : at + BLOCK], odds_ratios[row], cuts[row * width + at :])


@routine
def _cut_block(thresholds: ConstFloats, odds_ratio: float, cuts: Floats) -> None:
    # Risks sort as their bits do, and the inverse formula is close. The first loops run in vectors.
    prefer_wide_vectors()
    one, highest = bits_of(1.0), 0
    for index in range(len(thresholds)):
        guess = min(max(bits_of(scaled(thresholds[index], 1 / odds_ratio)), 0), one)
        cuts[index], highest = float_of(guess), max(highest, guess)
    # Scaling up makes about so many neighbouring risks equal, and the guess is off by twice that.
    merged, reach = 1 + max(odds_ratio - 1, 0) * float_of(highest), 4
    while reach < min(2 * merged, 2.0**20):
        reach *= 2
    for index in range(len(thresholds)):
        cuts[index] = float_of(min(max(bits_of(cuts[index]) + reach, 2 * reach), one))
    while reach:
        for index in range(len(thresholds)):
            lower = float_of(bits_of(cuts[index]) - reach)
            cuts[index] = lower if scaled(lower, odds_ratio) >= thresholds[index] else cuts[index]
        reach >>= 1
    for index in range(len(thresholds)):
        threshold, cut = thresholds[index], cuts[index]
        is_lowest = scaled(float_of(bits_of(cut) - 1), odds_ratio) < threshold
        cuts[index] = cut if is_lowest & (scaled(cut, odds_ratio) >= threshold) else -cut
    for index in range(len(thresholds)):
        if cuts[index] < 0:
            cuts[index] = _cut_near(-cuts[index], thresholds[index], odds_ratio)


@step
def _cut_near(guess: float, threshold: float, odds_ratio: float) -> float:
    """Widen a bracket around the guess, and then halve it."""
    if not 0 < threshold <= 1:
        return 0.0 if threshold <= 0 else NO_CUT
    high = bits_of(guess)
    low, reach = high - 1, 1
    while scaled(float_of(high), odds_ratio) < threshold:
        low, high, reach = high, min(high + reach, bits_of(1.0)), 2 * reach
    while scaled(float_of(low), odds_ratio) >= threshold:
        low, high, reach = max(low - reach, 0), low, 2 * reach
    while high - low > 1:
        middle = (low + high) >> 1
        if scaled(float_of(middle), odds_ratio) >= threshold:
            high = middle
        else:
            low = middle
    return float(float_of(high))


@kernel
def thin_columns(cuts: ConstFloats, seen: Floats, out: Floats) -> int:
    """List the cuts without most repeats within a column, and return how many are listed.

    `seen` has SEEN negative numbers for each column.
    """
    size, width = 0, len(seen) // SEEN
    for start in range(0, len(cuts), width):
        for column in range(width):
            cut = out[np.uint64(size)] = cuts[np.uint64(start + column)]
            at = np.uint64(column * SEEN + (bits_of(cut) & (SEEN - 1)))
            size, seen[at] = size + (seen[at] != cut), cut
    return size
