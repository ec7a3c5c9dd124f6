"""One bootstrap sample, as the number of times that each unit is drawn."""

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstCodes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel
from oddsmill.kernels.random import binomial, random_below

# Units are drawn a block at a time, which keeps the draws in the first-level cache.
BLOCK = 1 << 8
# Up to this many members for each unit, drawing them one by one beats a binomial for each unit.
FEW_MEMBERS = 12
SCRATCH = BLOCK * FEW_MEMBERS


@kernel
def resample(stream: Integers, frequencies: ConstIntegers, owners: Codes, draws: Integers) -> None:
    """Draw from the multinomial with these positive expected counts. `owners` is SCRATCH long."""
    members = 0
    for unit in range(len(frequencies)):
        members += frequencies[unit]
    left = members
    for first in range(0, len(frequencies), BLOCK):
        block, drawn = frequencies[first : first + BLOCK], draws[first : first + BLOCK]
        size = 0
        for unit in range(len(block)):
            size += block[unit]
            drawn[unit] = 0
        taken = binomial(stream, left, size / members)
        left, members = left - taken, members - size
        if size == len(block):
            for _ in range(taken):
                drawn[np.uint64(random_below(stream, size))] += 1
        elif size <= FEW_MEMBERS * len(block):
            at = 0
            for unit in range(len(block)):
                for _ in range(block[unit]):
                    owners[np.uint64(at)] = unit
                    at += 1
            for _ in range(taken):
                drawn[np.uint32(owners[np.uint64(random_below(stream, size))])] += 1
        else:
            for unit in range(len(block)):
                drawn[unit] = binomial(stream, taken, block[unit] / size)
                taken, size = taken - drawn[unit], size - block[unit]


@kernel
def weigh_rows(
    draws: ConstIntegers, units: ConstCodes, weights: ConstIntegers, out: Integers
) -> None:
    """Give each row its unit's draws, times its own weight if there are `weights`."""
    for row in range(len(units)):
        out[row] = draws[np.uint32(units[row])] * (weights[row] if len(weights) else 1)
