"""Deal a large store's patients into pools by a hash of the id."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.evaluation.distinct_ids import DistinctIds
from oddsmill.kernels import influences
from oddsmill.kernels.arrays import Integers, Shorts, allocate
from oddsmill.kernels.influences import POOLS
from oddsmill.studies.groups import Groups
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
    watched: pl.DataFrame | None

    @classmethod
    def of(cls, seen: Observations, ids: DistinctIds) -> "Dealt":
        """Add the partition's patients to `ids`."""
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
        ids.add(np.delete(words, blanks) if len(blanks) else words)
        weights = seen.sampling if len(seen.sampling) else seen.weights
        return cls(pools, weights.astype(np.float32), len(blanks), watched)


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
