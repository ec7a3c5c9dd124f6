"""Normal deviates by the ziggurat of Marsaglia and Tsang (2000), and sorting them."""

import math

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstFloats, Floats, Integers
from oddsmill.kernels.compile import routine, step
from oddsmill.kernels.random import random_bits, uniform

LAYERS = 256
TAIL = 3.6541528853610088  # where the lowest layer ends, for layers of equal area
# Deviates are indexed by equal cells from -REACH to REACH. The outer cells take the rest.
REACH = 4.0


def _edges() -> Floats:
    height = math.exp(-TAIL * TAIL / 2)
    area = TAIL * height + math.sqrt(math.pi / 2) * math.erfc(TAIL / math.sqrt(2))
    edges = [area / height, TAIL]
    while len(edges) < LAYERS:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-(edges[-1] ** 2) / 2))))
    return np.array([*edges, 0.0])


EDGES = _edges()
HEIGHTS = np.exp(-(EDGES**2) / 2)


@routine
def outside_the_core(stream: Integers, layer: int, value: float) -> float:
    """Return a deviate from the tail, or accept one in a layer's wedge. NaN means: draw again."""
    while layer == 0:
        excess = -math.log(1 - uniform(stream)) / TAIL
        if -2 * math.log(1 - uniform(stream)) > excess * excess:
            return math.copysign(TAIL + excess, value)
    height = HEIGHTS[layer] + uniform(stream) * (HEIGHTS[layer + 1] - HEIGHTS[layer])
    return value if height < math.exp(-value * value / 2) else np.nan


@step
def normal(stream: Integers) -> float:
    while True:
        bits = random_bits(stream)
        layer = np.uint64(bits & (LAYERS - 1))
        value: float = ((bits >> 8) - (2.0**44 - 0.5)) * 2.0**-44 * EDGES[layer]
        if abs(value) < EDGES[layer + np.uint64(1)]:
            return value
        value = outside_the_core(stream, int(layer), value)
        if value == value:
            return value


@step
def cell_of(value: float, cells: int) -> int:
    return int(min(max((value + REACH) * (cells / (2 * REACH)), 0.0), cells - 1.0))


@routine
def sort_deviates(values: ConstFloats, starts: Codes, out: Floats) -> None:
    """Sort into `out`, in linear time. `starts` gets the place of each cell's first value."""
    starts[:] = 0
    for index in range(len(values)):
        starts[np.uint64(cell_of(values[index], len(starts)))] += 1
    ends = 0
    for cell in range(len(starts)):
        ends += starts[cell]
        starts[cell] = ends
    for index in range(len(values)):
        cell = cell_of(values[index], len(starts))
        starts[np.uint64(cell)] -= 1
        out[np.uint32(starts[np.uint64(cell)])] = values[index]
    for index in range(1, len(values)):
        value, at = out[index], index
        while at and out[np.uint64(at - 1)] > value:
            out[np.uint64(at)] = out[np.uint64(at - 1)]
            at -= 1
        out[np.uint64(at)] = value


@step
def rank_of(value: float, starts: Codes, ordered: Floats) -> int:
    """Count the sorted deviates below a value. An infinity must follow the last."""
    at = np.int64(starts[np.uint64(cell_of(value, len(starts)))])
    at += ordered[np.uint64(at)] < value
    while ordered[np.uint64(at)] < value:
        at += 1
    return int(at)
