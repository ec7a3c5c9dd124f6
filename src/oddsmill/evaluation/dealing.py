"""Deal a large store's patients into pools by a hash of the id, and count them exactly."""

import itertools
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.kernels import influences
from oddsmill.kernels.arrays import Bytes, Integers, Shorts, allocate
from oddsmill.kernels.influences import POOLS
from oddsmill.studies.groups import Groups
from oddsmill.studies.repeats import Hashes, repeats
from oddsmill.studies.study import Observations
from oddsmill.system.classes import dataclass

# The patients of the lowest so many pools in use show whether groups share patients.
WATCHED, SLICES = 1 << 10, 16


@dataclass(frozen=True)
class Dealt:
    """One partition's rows."""

    pools: Shorts  # as `kernels.influences.deal` gives them
    weights: NDArray[np.float32]  # as they were given, and precise enough for errors
    blanks: int  # a row with no id is a patient apart
    rises: bool
    least: int
    most: int
    ids: list[Any]  # one for each run of rows, until they are counted: less `least`, if in 32 bits
    watched: pl.DataFrame | None

    @classmethod
    def of(cls, seen: Observations) -> "Dealt":
        rows = len(seen.is_case)
        given = pl.Series(dtype=pl.Int64).clear(rows) if seen.patients is None else seen.patients
        is_word = given.dtype.is_integer() and given.dtype not in (pl.Int128, pl.UInt128)
        words = (given if is_word else given.cast(pl.String).hash()).fill_null(0).to_numpy()
        blanks = np.flatnonzero(given.is_null().to_numpy() if given.has_nulls() else ())
        words, pools = words.astype(np.int64, copy=bool(len(blanks))), allocate(rows, np.uint16)
        if len(blanks):
            places = blanks if isinstance(seen.used, slice) else np.flatnonzero(seen.used)[blanks]
            words[blanks] = ~(seen.first_row + places)
        influences.deal(words, seen.is_case.view(np.uint8), pools)
        watched = _watch(words, pools, seen.groups) if seen.groups else None
        words = np.delete(words, blanks) if len(blanks) else words
        runs = allocate(len(words), np.int64)
        size, falls, least, most = influences.list_runs(words, runs)
        is_narrow = most - least < 2**31
        kept = allocate(size, np.int32 if is_narrow else np.int64)
        np.subtract(runs[:size], least * is_narrow, kept, casting="unsafe")
        weights = seen.sampling if len(seen.sampling) else seen.weights
        facts = len(blanks), not falls, least, most
        return cls(pools, weights.astype(np.float32), *facts, [kept], watched)


def _last_watched(pools: NDArray[Any]) -> int:
    return int(np.flatnonzero(np.bincount(pools))[:WATCHED][-1])


def _watch(words: Integers, pools: Shorts, groups: Groups) -> pl.DataFrame:
    """A pool that is among the lowest of the store is so in each partition that uses it."""
    pools = pools & np.uint16(POOLS - 1)
    rows = np.flatnonzero(pools <= _last_watched(pools))
    keys = pl.Series(list(groups.names)).hash().gather(groups.codes[rows])
    return pl.DataFrame({"pool": pools[rows], "id": words[rows], "group": keys}).unique()


def groups_share_patients(parts: list[Dealt]) -> bool:
    if not (frames := [part.watched for part in parts if part.watched is not None]):
        return False
    pairs = pl.concat(frames)
    is_watched = pl.col("pool") <= _last_watched(pairs["pool"].to_numpy())
    # A patient has one pool, so a few pools at a time give the same answer in less memory.
    slices = (
        pairs.filter(is_watched, pl.col("pool") % SLICES == at).unique() for at in range(SLICES)
    )
    return any(own["id"].n_unique() < len(own) for own in slices)


def count_patients(parts: list[Dealt], executor: Executor) -> int:
    """Rising ids need only be counted, and close ones are marked. Others are hashed."""
    blanks, parts = sum(part.blanks for part in parts), [part for part in parts if len(part.ids[0])]
    runs = sum(len(part.ids[0]) for part in parts)
    steps = [later.least - earlier.most for earlier, later in itertools.pairwise(parts)]
    if all(part.rises for part in parts) and min(steps, default=0) >= 0:
        return blanks + runs - steps.count(0)
    least = min(part.least for part in parts)
    span = max(part.most for part in parts) - least

    def marked(some: list[Dealt]) -> Bytes:
        bits = np.zeros(span // 8 + 1, np.uint8)
        for part in some:
            influences.mark_ids(part.ids.pop(), part.least - least, bits)
        return bits

    def hashed(part: Dealt) -> Hashes:
        words = part.ids.pop()
        influences.hash_ids(words := words + np.int64(part.least) if words.itemsize < 8 else words)
        return Hashes.of(words)

    if span < min(8 * runs, 2**31):
        one, other = executor.map(marked, (parts[::2], parts[1::2]))
        return blanks + int(np.bitwise_count(one | other).sum())
    return blanks + runs - sum(repeats(list(executor.map(hashed, parts)), executor, len))
