"""Find equal hashes among those of a whole store, without sorting them or copying them all."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar

import numpy as np

from oddsmill.kernels import sorting
from oddsmill.kernels.arrays import ConstIntegers, Integers, allocate, filled
from oddsmill.kernels.id_sets import hash_ids

RANGE_BITS, CACHED = 8, 1 << 15

Kept = TypeVar("Kept")


class Hashes(NamedTuple):
    """A partition's hashes, in order of their top bits."""

    words: Integers
    bounds: Integers

    @classmethod
    def of(cls, words: ConstIntegers) -> "Hashes":
        found = cls(allocate(len(words), np.int64), np.zeros((1 << RANGE_BITS) + 1, np.int64))
        sorting.deal_hashes(words, RANGE_BITS, found.bounds[1:], found.words)
        return found

    @classmethod
    def of_ids(cls, ids: ConstIntegers) -> "Hashes":
        hash_ids(ids, hashes := allocate(len(ids), np.int64))
        return cls.of(hashes)


def repeats(
    parts: Sequence[Hashes], executor: Executor, keep: Callable[[Integers], Kept]
) -> Iterator[Kept]:
    """Yield what `keep` makes of the hashes that repeat an earlier one, a range at a time."""
    step = 1 << RANGE_BITS
    step = max(step >> (sum(len(part.words) for part in parts) // CACHED).bit_length(), 1)

    def within(first: int) -> Kept:
        words = np.concatenate([own[bounds[first] : bounds[first + step]] for own, bounds in parts])
        table = filled(1 << (2 * len(words)).bit_length(), 0, np.int64)
        return keep(words[: sorting.list_repeats(words, table, words)])

    return executor.map(within, range(0, 1 << RANGE_BITS, step))
