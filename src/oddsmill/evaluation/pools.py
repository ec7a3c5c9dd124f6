"""Sandwich variances for many patients, with ten bytes or less for each row.

A hash of the id deals the patients into pools. Pools are independent as patients are, so their
sandwich has the same mean, and chance in the deal moves an error by about 0.4%. The sums by pool
fit the cache, whatever the order of the rows.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from oddsmill.evaluation.bins import Bins
from oddsmill.evaluation.points import Terms, UnitRisks
from oddsmill.evaluation.runs import Runs
from oddsmill.evaluation.units import SamplingUnits, small_sample_factor
from oddsmill.kernels import influences
from oddsmill.kernels.arrays import ConstFloats, Floats, Integers, Shorts, allocate, filled
from oddsmill.kernels.influences import POOLS
from oddsmill.kernels.slots import count_slots
from oddsmill.kernels.vectors import WIDTH
from oddsmill.studies.patients import check_not_shared
from oddsmill.studies.repeats import Hashes, repeats
from oddsmill.studies.study import Observations

MOST_EXACT_ROWS = 2_000_000
POOLS_NOTE = (
    f"Over {MOST_EXACT_ROWS:,} rows, patients are dealt into {POOLS:,} pools, which moves a "
    "standard error by about 0.4%."
)
FEW_CONTROLS = 16
ROWS_PER_TASK = 1 << 23


@dataclass(frozen=True)
class Dealt:
    """One partition's rows."""

    pools: Shorts  # as `kernels.influences.deal` gives them
    weights: Integers
    blanks: int  # each is a patient apart
    rises: bool
    ids: list[Any]  # one for each run of rows, until they are counted

    @classmethod
    def of(cls, seen: Observations) -> "Dealt":
        assert seen.patients is not None
        ids, rows = seen.patients, len(seen.patients)
        if not ids.dtype.is_integer() or ids.dtype in (pl.Int128, pl.UInt128):
            ids = ids.cast(pl.String).hash()
        words = ids.fill_null(0).to_numpy()
        blanks = seen.patients.is_null().arg_true().to_numpy().astype(np.int64)
        words, pools = words.astype(np.int64, copy=bool(len(blanks))), allocate(rows, np.uint16)
        if len(blanks):
            places = blanks if isinstance(seen.used, slice) else np.flatnonzero(seen.used)[blanks]
            words[blanks] = ~(seen.first_row + places)
        influences.deal(words, seen.is_case.view(np.uint8), pools)
        words = np.delete(words, blanks) if len(blanks) else words
        runs = allocate(len(words), np.int64)
        size, falls = influences.list_runs(words, runs)
        is_narrow = size and runs[:size].min() >= -(2**31) and runs[:size].max() < 2**31
        kept = allocate(size, np.int32 if is_narrow else np.int64)
        kept[:] = runs[:size]
        return cls(pools, seen.weights, len(blanks), not falls, [kept])


def _count_patients(parts: list[Dealt], executor: Executor) -> int:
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


@dataclass(frozen=True)
class Pools(SamplingUnits):
    """Its rows stay in their partitions, so cells come as a list, and `numbers` is empty."""

    parts: list[Dealt] = field(default_factory=list)
    distinct: int = 0
    executor: Any = None

    @classmethod
    def dealt(cls, parts: list[Dealt], column: str, executor: Executor) -> "Pools":
        none, runs = np.zeros(0, np.int32), Runs(np.array([0, POOLS]))
        patients = _count_patients(parts, executor)
        pools = cls(
            none, none > 0, none.astype(np.int64), none, runs, None, parts, patients, executor
        )
        sizes = pools._rows.sum(axis=0)
        check_not_shared(column, int(sizes.max() - np.median(sizes)), int(sizes.sum()), patients)
        return pools

    @property
    def size(self) -> int:
        return self.distinct

    @functools.cached_property
    def rows(self) -> Integers:
        return np.asarray(self._rows.sum(axis=1, keepdims=True))

    @property
    def factor(self) -> Floats:
        return small_sample_factor(np.count_nonzero(self._rows.sum(axis=0), keepdims=True))

    def unseen_control(self, cells: Any, case_counts: Integers) -> Floats:
        """All of a patient's controls are a bound, which will do unless they are many."""
        most = self._totals[0].sum() / self.sizes[0]
        if most <= FEW_CONTROLS:
            return np.asarray(most)
        middle = np.searchsorted(np.cumsum(case_counts), (case_counts.sum() + 1) // 2)
        totals = self.sums(cells, 1.0 * (np.arange(3 * len(case_counts) + 1) > 2 * middle))[0]
        return np.array([totals.var() / totals.mean()]) if totals.any() else most

    def sums(self, cells: Any, influence: Floats) -> Floats:
        return next(self.each_sums(cells, [influence]))

    def each_sums(self, cells: Any, influences: Iterable[Floats]) -> Iterator[Floats]:
        """Several influences share each reading of the rows."""
        left = iter(influences)
        for first in left:
            table, count = filled(WIDTH * len(first), 0), 0
            for count, influence in enumerate(
                itertools.chain([first], itertools.islice(left, WIDTH - 1)), 1
            ):
                table[count - 1 :: WIDTH] = influence
            yield from map(np.ascontiguousarray, self._sums(cells, table)[:count])

    def _sums(self, cells: list[Any], table: Floats) -> Floats:
        """Tasks end at fixed rows, so the sums do not depend on the partitions."""
        bounds = np.cumsum([0, *(len(part.pools) for part in self.parts)])

        def add(task: int) -> Floats:
            out = filled(2 * POOLS * WIDTH, 0)
            for part, own, first in zip(self.parts, cells, bounds, strict=False):
                rows = slice(
                    *(max(bounds[-1] * end // tasks - first, 0) for end in (task, task + 1))
                )
                codes = np.asarray(own[rows], np.int32)
                influences.sum_by_pool(codes, table, part.pools[rows], part.weights[rows], out)
            return out

        tasks = 2 + int(bounds[-1] // ROWS_PER_TASK)
        found = functools.reduce(operator.iadd, self.executor.map(add, range(tasks)))
        return np.asarray(found.reshape(2, POOLS, WIDTH).transpose(2, 0, 1))

    def _count(self, is_weighted: bool) -> Integers:
        counts = np.zeros(2 * POOLS, np.int64)
        for part in self.parts:
            count_slots(
                part.pools.astype(np.int32), part.weights[: None if is_weighted else 0], counts
            )
        return counts.reshape(2, POOLS)

    @functools.cached_property
    def _rows(self) -> Integers:
        return self._count(is_weighted=False)

    @functools.cached_property
    def _totals(self) -> Integers:
        return self._count(is_weighted=True) if len(self.parts[0].weights) else self._rows

    @functools.cached_property
    def _classes(self) -> tuple[Floats, Integers]:
        """The pools' totals vary by the sum of the squares of the patients' own."""
        totals = self._totals
        sizes = totals.sum(axis=1).astype(float) ** 2 / (POOLS * totals.var(axis=1, ddof=1))
        return sizes[:, None], np.count_nonzero(totals, axis=1, keepdims=True)


def short_bins(risks: ConstFloats, is_case: Any) -> Shorts:
    found = allocate(len(risks), np.uint16)
    influences.short_bins(risks, is_case.view(np.uint8), found)
    return found


@dataclass(frozen=True)
class PooledRisks(UnitRisks):
    """`risks` are each partition's `short_bins`, and a record has the influence of its bin."""

    bins: Bins

    def sums(self, terms: Terms) -> Floats:
        means, points = self.bins.means, self.bins.points
        cells = short_bins(means.risks, means.outcomes > 0)
        sizes = np.bincount(cells, means.weights, 2 * influences.SHORT_BINS)
        tables = [
            np.bincount(cells, means.weights * term, len(sizes)) / np.fmax(sizes, 1)
            for term in terms(means)
        ]
        sums = np.array([found.sum(axis=0) for found in self.units.each_sums(self.risks, tables)])
        # The records vary a little more than their bins do.
        exact = points.totals(lambda at: [term**2 for term in terms(at)])
        lost = np.nan_to_num(
            exact / np.sum(np.square(tables) * sizes, axis=1, keepdims=True), nan=1, posinf=1
        )
        return np.asarray((sums - sums.mean(axis=1, keepdims=True)) * np.sqrt(lost))
