"""Loops for counting distinct ids."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.vectors import prefer_wide_vectors


@step
def _stir(word: int, shift: int) -> int:
    """With its sign in the shift, a word would give the same as its complement."""
    return word ^ (word >> shift & (1 << 64 - shift) - 1)


@step
def hash_of(word: int) -> int:
    """The mixer of SplitMix64. Distinct words have distinct hashes, which fall as if by chance."""
    word = _stir(word, 30) * -0x40A7B892E31B1A47
    return _stir(_stir(word, 27) * -0x6B2FB644ECCEEE15, 31)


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
