"""Loops for counting distinct ids."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.random import mixed
from oddsmill.kernels.vectors import prefer_wide_vectors


@step
def hash_of(word: int) -> int:
    """Distinct words have distinct hashes, which fall as if by chance."""
    return int(np.int64(mixed(word)))


@kernel
def hash_ids(ids: ConstIntegers, hashes: Integers) -> None:
    prefer_wide_vectors()
    for row in range(len(ids)):
        hashes[row] = hash_of(ids[row])


@kernel
def count_runs(ids: ConstIntegers) -> tuple[int, int, int, int]:
    """Return how many runs of equal ids there are, how many fall, and the least and the most."""
    prefer_wide_vectors()
    later, runs, falls, least, most = ids[1:], 1, 0, ids[0], ids[0]
    for row in range(len(later)):
        least, most = min(least, later[row]), max(most, later[row])
        runs += later[row] != ids[row]
        falls += later[row] < ids[row]
    return runs, falls, least, most


@kernel
def list_runs(ids: ConstIntegers, out: Integers) -> None:
    """List one id of each run. `out` has room for one more."""
    later, size, out[0] = ids[1:], 1, ids[0]
    for row in range(len(later)):
        out[np.uint64(size)] = later[row]
        size += later[row] != ids[row]


@kernel
def mark_ids(ids: ConstIntegers, origin: int, bits: Bytes) -> None:
    for row in range(len(ids)):
        place = ids[row] - origin
        bits[np.uint64(place >> 3)] |= 1 << (place & 7)
