"""Deal a large store's patients into pools by a hash of the id, and count them exactly."""

import itertools
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.kernels import influences
from oddsmill.kernels.arrays import Integers, Shorts, allocate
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
    ids: list[Any]  # one for each run of rows, until they are counted
    watched: pl.DataFrame | None

    @classmethod
    def of(cls, seen: Observations) -> "Dealt":
        rows = len(seen.is_case)
        given = pl.Series(dtype=pl.Int64).clear(rows) if seen.patients is None else seen.patients
        is_word = given.dtype.is_integer() and given.dtype not in (pl.Int128, pl.UInt128)
        words = (given if is_word else given.cast(pl.String).hash()).fill_null(0).to_numpy()
        blanks = given.is_null().arg_true().to_numpy().astype(np.int64)
        words, pools = words.astype(np.int64, copy=bool(len(blanks))), allocate(rows, np.uint16)
        if len(blanks):
            places = blanks if isinstance(seen.used, slice) else np.flatnonzero(seen.used)[blanks]
            words[blanks] = ~(seen.first_row + places)
        influences.deal(words, seen.is_case.view(np.uint8), pools)
        watched = _watch(words, pools, seen.groups) if seen.groups else None
        words = np.delete(words, blanks) if len(blanks) else words
        runs = allocate(len(words), np.int64)
        size, falls = influences.list_runs(words, runs)
        is_narrow = size and runs[:size].min() >= -(2**31) and runs[:size].max() < 2**31
        kept = allocate(size, np.int32 if is_narrow else np.int64)
        kept[:] = runs[:size]
        weights = seen.sampling if len(seen.sampling) else seen.weights
        return cls(pools, weights.astype(np.float32), len(blanks), not falls, [kept], watched)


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
    ids = [own for part in parts if len(own := part.ids.pop())]
    runs, blanks = sum(map(len, ids)), sum(part.blanks for part in parts)
    steps = [int(later[0]) - int(earlier[-1]) for earlier, later in itertools.pairwise(ids)]
    if all(part.rises for part in parts) and min(steps, default=0) >= 0:
        return blanks + runs - steps.count(0)
    least, most = min(int(own.min()) for own in ids), max(int(own.max()) for own in ids)
    if most - least < 8 * runs:
        bits = np.zeros((most - least) // 64 + 1, np.int64)
        for own in ids:
            influences.mark_ids(np.asarray(own, np.int64), least, bits)
        return blanks + int(np.bitwise_count(bits.view(np.uint64)).sum())

    def hashed(_: int) -> Hashes:
        influences.hash_ids(words := np.asarray(ids.pop(), np.int64))
        return Hashes.of(words)

    return blanks + runs - sum(repeats(list(executor.map(hashed, range(len(ids)))), executor, len))
