"""Sandwich variances for many patients, with a few bytes for each row.

Pools of patients are independent as patients are, so their sandwich has the same mean, and chance
in the deal moves an error by about 1 / sqrt(2 pools). The sums by pool fit the cache, whatever the
order of the rows. Each group has its own pools, and a patient has the same place in each.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import field, replace
from typing import Any

import numpy as np

from oddsmill.evaluation.bins import Bins
from oddsmill.evaluation.dealing import Dealt, groups_share_patients
from oddsmill.evaluation.distinct_ids import DistinctIds
from oddsmill.evaluation.grades import Packed
from oddsmill.evaluation.points import Points, Terms, UnitRisks
from oddsmill.evaluation.runs import Runs
from oddsmill.evaluation.slot_index import FIRST_RANK, SlotIndex
from oddsmill.evaluation.units import Recode, SamplingUnits, small_sample_factor
from oddsmill.kernels import influences
from oddsmill.kernels.arrays import Codes, Floats, Integers, Shorts, filled
from oddsmill.kernels.influences import PLACES, POOLS, SHORT_BINS
from oddsmill.kernels.vectors import WIDTH
from oddsmill.studies.patients import check_not_shared
from oddsmill.system.classes import dataclass

# Groups share out the first number of pools, but each has at least the second.
SHARED_POOLS, FEWEST_POOLS = 1 << 19, 1 << 7
FEW_CONTROLS = 16
ROWS_PER_TASK, BLOCK = 1 << 23, 1 << 17
NO_GROUPS = np.zeros(0, np.uint16)


def _pools_each(groups: int) -> int:
    return min(max(SHARED_POOLS >> (groups - 1).bit_length(), FEWEST_POOLS), POOLS)


def _zeros(size: int) -> Floats:
    """Start on a line of the cache. Arrow's pool is the faster, but would keep a large array."""
    if size <= 1 << 22:
        return filled(size, 0)
    room = np.zeros(size + WIDTH)
    return room[-room.ctypes.data // 8 % WIDTH :][:size]


def pools_note(rows: int, units: str, groups: int) -> str:
    each = _pools_each(max(groups, 1))
    return (
        f"Over {rows:,} rows, {units} are dealt into {POOLS:,} pools, which moves a "
        "standard error by about 0.4%."
    ) + (f" A group has {each:,}, and so about {(2 * each) ** -0.5:.1%}." if each < POOLS else "")


@dataclass(frozen=True)
class Recoded:
    """A partition's cells in its groups. They are found as they are read, and take no memory."""

    groups: Any
    cells: Any
    recode: Recode

    def __getitem__(self, rows: slice) -> Codes:
        return self.recode(self.groups[rows], self.cells[rows])


@dataclass(frozen=True)
class Pools(SamplingUnits):
    """Its rows stay in their partitions: cells and groups are lists, and `numbers` is empty."""

    parts: list[Dealt] = field(default_factory=list)
    distinct: int = 0
    executor: Any = None
    unit: float = 1  # the weight that a curve counts as 1
    are_shared: bool = False  # whether a patient is in several groups

    @classmethod
    def dealt(
        cls, parts: list[Dealt], ids: DistinctIds, column: str, executor: Executor, unit: float
    ) -> "Pools":
        none, runs = np.zeros(0, np.int32), Runs(np.array([0, POOLS]))
        patients = ids.count(executor) + sum(part.blanks for part in parts)
        groups, are_shared = [NO_GROUPS] * len(parts), groups_share_patients(parts)
        parts[:] = [replace(part, watched=None) for part in parts]
        pools = cls(
            none,
            none > 0,
            none.astype(np.int64),
            groups,
            runs,
            None,
            parts,
            patients,
            executor,
            unit,
            are_shared,
        )
        sizes = pools._rows.sum(axis=(0, 1))
        check_not_shared(column, int(sizes.max() - np.median(sizes)), int(sizes.sum()), patients)
        return pools

    def split(self, parts: Sequence[Any]) -> "Pools":
        count = 1 + max(int(own.max()) for own in parts)
        each = _pools_each(count)
        places = np.tile(np.arange(each, dtype=np.int32), count)
        patients = places if self.are_shared else None
        return replace(
            self, groups=parts, runs=Runs(each * np.arange(count + 1)), patients=patients
        )

    def recoded(self, cells: Any, recode: Recode) -> Any:
        return [Recoded(*own, recode) for own in zip(self.groups, cells, strict=True)]

    @property
    def size(self) -> int:
        return self.distinct

    @functools.cached_property
    def rows(self) -> Integers:
        return np.asarray(self._rows.sum(axis=2), np.int64)

    @property
    def factor(self) -> Floats:
        return small_sample_factor(np.count_nonzero(self._rows.sum(axis=0), axis=1))

    def unseen_control(self, cells: Any, case_counts: Integers) -> Floats:
        """All of a patient's controls are a bound, which will do unless they are many."""
        most = self._totals[0].sum() / self.sizes[0]
        if most <= FEW_CONTROLS:
            return np.asarray(most)
        middle = np.searchsorted(np.cumsum(case_counts), (case_counts.sum() + 1) // 2)
        is_high = np.arange(3 * len(case_counts) + 1) > 2 * middle
        return self.typical_of(self.sums(cells, 1.0 * is_high)[0])

    def typical_of(self, totals: Floats) -> Floats:
        """Do as `typical_control`, from each pool's total of the controls that score high."""
        totals = totals.reshape(self.runs.count, -1)
        totals = np.where(totals.any(axis=1, keepdims=True), totals, self._totals[0])
        return np.asarray(totals.var(axis=1, ddof=1) / totals.mean(axis=1))

    def sums(self, cells: Any, influence: Floats) -> Floats:
        return next(self.each_sums(cells, [influence], 1))

    def each_sums(self, cells: Any, influences: Iterable[Floats], count: int) -> Iterator[Floats]:
        """Several influences share each reading of the rows."""
        if isinstance(cells, Packed):
            yield from self._packed_sums(cells, influences)
            return
        left = iter(influences)
        for first in range(0, count, WIDTH):
            width = min(count - first, WIDTH)
            sums = self._sums(cells, self._table(itertools.islice(left, width), width), width)
            yield from map(np.ascontiguousarray, sums[:width])

    def _packed_sums(self, rows: Packed, influences: Iterable[Floats]) -> Iterator[Floats]:
        tables, exact = [], {}
        for at, influence in enumerate(influences):
            if (table := rows.by_code(influence)) is None:
                exact[at] = self.sums(rows.cells(), influence)
            else:
                tables.append(table)
        graded = self.each_sums(rows.codes, tables, len(tables))
        for at in range(len(tables) + len(exact)):
            yield exact[at] if at in exact else next(graded)

    def _table(self, influences: Iterable[Floats], width: int) -> Floats:
        """Lay influences side by side, with room to read a whole vector at the last cell.

        Each is laid while the next is made.
        """
        table, laid = np.zeros(0), self.executor.submit(int)
        for at, influence in enumerate(influences):
            table = table if at else _zeros(width * len(influence) + WIDTH)
            laid.result()
            laid = self.executor.submit(np.divide, influence, self.unit, table[at:-WIDTH:width])
        laid.result()
        return table

    def _sums(self, cells: list[Any], table: Floats, width: int) -> Floats:
        """Tasks end at fixed rows, so the sums do not depend on the partitions."""
        bounds = np.cumsum([0, *(len(part.pools) for part in self.parts)])

        def add(task: int) -> Floats:
            out = _zeros(2 * self.count * WIDTH)
            start, stop = (
                (bounds[-1] * end // tasks).clip(bounds[:-1], bounds[1:]) - bounds[:-1]
                for end in (task, task + 1)
            )
            for part, own in enumerate(cells):
                for first in range(start[part], stop[part], BLOCK):
                    rows = slice(first, min(first + BLOCK, stop[part]))
                    codes = np.asarray(own[rows], np.int32)
                    influences.sum_by_pool(codes, table, width, *self._columns(part, rows), out)
            return out

        # Each task has sums of its own, which are large for groups.
        tasks = 1 + int(bounds[-1] > ROWS_PER_TASK // 4)
        tasks += int(bounds[-1] // ROWS_PER_TASK * POOLS // self.count)
        found = functools.reduce(operator.iadd, self.executor.map(add, range(tasks)))
        return np.asarray(found.reshape(2, -1, WIDTH).transpose(2, 0, 1))

    def _columns(
        self, part: int, rows: slice, is_weighted: bool = True
    ) -> tuple[Shorts, Shorts, int, Any, Codes]:
        """Return what the kernels take of some rows."""
        dealt, groups = self.parts[part], np.asarray(self.groups[part][rows], np.uint16)
        weights, room = dealt.weights[rows if is_weighted else slice(0)], np.empty(PLACES, np.int32)
        return dealt.pools[rows], groups, self.count // self.runs.count, weights, room

    def _count(self, is_weighted: bool) -> Floats:
        """Count by class, group and pool."""

        def count(first: int) -> Floats:
            counts = np.zeros(2 * self.count)
            for part in range(first, len(self.parts), tasks):
                influences.count_by_pool(*self._columns(part, slice(None), is_weighted), counts)
            return counts

        # Weights are summed in one order, however the rows were cut.
        tasks = 1 if is_weighted else 2
        counts: Floats = functools.reduce(operator.iadd, self.executor.map(count, range(tasks)))
        return counts.reshape(2, self.runs.count, -1)

    @functools.cached_property
    def _rows(self) -> Floats:
        return self._count(is_weighted=False)

    @functools.cached_property
    def _totals(self) -> Floats:
        is_weighted = len(self.parts[0].weights)
        return self._count(is_weighted=True) / self.unit if is_weighted else self._rows

    @functools.cached_property
    def _classes(self) -> tuple[Floats, Integers]:
        """The pools' totals vary by the sum of the squares of the patients' own."""
        totals = self._totals
        sizes = totals.sum(axis=2) ** 2 / (totals.shape[2] * totals.var(axis=2, ddof=1))
        return np.minimum(sizes, self.rows), np.count_nonzero(totals, axis=2)


def _bin_ranks(groups: Any, short: Any) -> Floats:
    return np.asarray(groups * (2.0 * SHORT_BINS) + short + FIRST_RANK)


@dataclass(frozen=True)
class PooledRisks(UnitRisks):
    """`risks` are each partition's `short_bins`, and a record has the influence of its bin."""

    units: Pools
    bins: Bins

    @functools.cached_property
    def _cells(self) -> tuple[Integers, int, Any]:
        """Each bin's cell, the number of cells, and the rows' cells."""
        bins = self.bins
        # A bin's mean will not do to find it: that of risks tied on its edge may round past it.
        influences.shorten_bins(bins.bins, short := np.empty_like(bins.bins))
        short = 2 * short + bins.outcomes
        if bins.runs.count == 1:
            return short, 2 * SHORT_BINS, self.risks
        ranks, cells = np.unique(_bin_ranks(bins.means.groups, short), return_inverse=True)
        index = SlotIndex(ranks)
        rows = self.units.recoded(self.risks, lambda *own: index.locate(_bin_ranks(*own)) >> 1)
        return cells, len(ranks), rows

    def _by_pool(self, terms: Sequence[Floats]) -> tuple[Floats, Floats]:
        """Take terms by bin. Return their sums by pool, and what the bins' rows were given."""
        (cells, count, rows), weights = self._cells, self.bins.means.weights
        sizes = np.bincount(cells, weights, count)
        tables: list[Any] = [np.bincount(cells, weights * term, count) for term in terms]
        for table in tables:
            np.divide(table, sizes, out=table, where=sizes > 0)
        each = self.units.each_sums(rows, tables, len(tables))
        sums = np.array([found.sum(axis=0) for found in each]) * self.unit
        return sums, np.array([table[cells] for table in tables])

    def sums(self, terms: Terms) -> Floats:
        bins = self.bins
        sums, given = self._by_pool(terms(bins.means))
        # The records vary a little more than their bins do.
        exact = bins.points.totals(lambda at: [term**2 for term in terms(at)])
        rough = np.array([bins.runs.sum(term**2 * bins.means.weights) for term in given])
        lost = np.nan_to_num(exact / rough, nan=1, posinf=1).clip(0)
        by_group = sums.reshape(len(sums), bins.runs.count, -1)
        by_group -= by_group.mean(axis=2, keepdims=True)
        by_group *= np.sqrt(lost)[..., None]
        return sums

    def cases(self) -> Points:
        return self.bins.means.take(self.bins.outcomes == 1)

    def typical_control(self) -> Floats:
        bins, runs = self.bins, self.bins.runs
        cases = bins.means.weights * bins.outcomes
        is_high = runs.cumsum(cases) >= runs.spread(runs.sum(cases)) / 2
        # The controls of a bin come just before its cases.
        is_high[:-1] |= is_high[1:] & (np.diff(bins.bins) == 0) & (np.diff(bins.means.groups) == 0)
        [totals], _ = self._by_pool([1.0 * is_high * (1 - bins.outcomes)])
        return self.units.typical_of(totals / self.unit)
