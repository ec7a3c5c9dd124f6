"""Studies of two binormal classifiers in which every record is drawn and ranked."""

import math

import numpy as np

from oddsmill.kernels.arrays import ConstFloats, ConstIntegers, Floats, Integers
from oddsmill.kernels.compile import kernel, routine
from oddsmill.kernels.random import binomial, key_stream, uniform
from oddsmill.kernels.study_measures import (
    AUC,
    CASES,
    OF_AREA,
    OF_DIFFERENCE,
    SECOND_AUC,
    WIDTH,
    Designs,
    conclude,
    delong,
)


@kernel
def draw_pairs(
    key: int,
    first: int,
    stream: Integers,
    curves: ConstFloats,
    correlation: float,
    prevalence: float,
    sizes: Integers,
    scores: Floats,
) -> None:
    """Give each replicate a row of scores by each classifier, with the cases first.

    `curves` is a and b of each. `sizes` has each replicate's cases, or -1 to draw them.
    """
    records, apart = len(scores) // (2 * len(sizes)), math.sqrt(1 - correlation**2)
    for replicate in range(len(sizes)):
        key_stream(stream, key, first + replicate)
        if sizes[replicate] < 0:
            sizes[replicate] = binomial(stream, records, prevalence)
        own = scores[2 * records * replicate :]
        for record in range(records):
            x = y = square = 0.0
            while not 0 < square < 1:  # Marsaglia's polar method
                x, y = 2 * uniform(stream) - 1, 2 * uniform(stream) - 1
                square = x * x + y * y
            scale = math.sqrt(-2 * math.log(square) / square)
            x, y = scale * x, scale * (correlation * x + apart * y)
            if record < sizes[replicate]:
                x, y = (curves[0] + x) / curves[1], (curves[2] + y) / curves[3]
            own[record], own[records + record] = x, y


@routine
def add_placements(order: ConstIntegers, cases: int, sign: int, placed: Floats) -> float:
    """Add to each record the number of the other class below it, and return the cases' sum."""
    passed = total = 0
    for rank in range(len(order)):
        is_case = order[rank] < cases
        placed[np.uint64(order[rank])] += sign * (rank - passed if is_case else passed)
        total, passed = total + is_case * (rank - passed), passed + is_case
    return float(total)


@routine
def squares_about_mean(values: Floats) -> float:
    total = squares = 0.0
    for value in values:
        total += value
    for value in values:
        squares += (value - total / len(values)) ** 2
    return squares


@kernel
def measure_pairs(
    designs: Designs,
    sizes: ConstIntegers,
    orders: ConstIntegers,
    placed: Floats,
    variances: Floats,
    out: Floats,
) -> None:
    """Give each replicate its MEASURES. `orders` would sort each row of `draw_pairs`."""
    records = len(placed)
    for replicate in range(len(sizes)):
        measured, size = out[replicate * WIDTH : (replicate + 1) * WIDTH], sizes[replicate]
        cases, controls = float(size), float(records - size)
        measured[:], placed[:], variances[:] = np.nan, 0.0, 0.0
        measured[CASES] = cases
        for side in range(2):
            order = orders[(2 * replicate + side) * records :][:records]
            right = add_placements(order, size, 1 - 2 * side, placed)
            measured[SECOND_AUC if side else AUC] = right / (cases * controls)
            variances[OF_DIFFERENCE if side else OF_AREA] = delong(
                controls,
                cases,
                squares_about_mean(placed[size:]),
                squares_about_mean(placed[:size]),
            )
        conclude(designs[0], variances, controls, min(controls, cases), measured)
