"""Usable records as rows of the design matrix, packed for many passes."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, Floats, allocate, filled
from oddsmill.kernels.likelihood import draw_evenly
from oddsmill.kernels.patterns import KEY_WORDS, number_patterns, sort_patterns, take_marks
from oddsmill.regression.sample import Subset
from oddsmill.risks.design import Block, take_from
from oddsmill.system.classes import dataclass

MERGED_ROWS, MERGED_FOLDS = 1 << 21, 10
PILOT_RUNS, MOST_THINNING = 2, 8
# A few passes repay merging if at most this share of so many rows differ.
TRIED_ROWS, DISTINCT_SHARE = 8192, 0.8


class Units(NamedTuple):
    """The records behind some packed rows: each one's row, and its weight.

    The first `sizes[0]` records are the unit numbered `first`, the next `sizes[1]` the next, etc.
    """

    members: Codes
    weights: Floats | float
    sizes: Codes
    first: int

    def times(self, subset: Subset | None) -> Floats:
        """Return how often each unit is in a resample."""
        if subset is None or subset.times is None:
            return np.ones(len(self.sizes))
        return subset.times[self.first : self.first + len(self.sizes)].astype(np.float64)


@dataclass(frozen=True)
class Rows:
    """Each row of `block` stands for `counts` records, with one outcome and in one fold."""

    block: Block
    outcomes: Bytes
    folds: Bytes
    counts: Floats
    units: Units | None = None
    by_fold: Floats | None = None  # each row's counts, if it has records of several folds

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def cells(self) -> int:
        """About how much work they are to sum. A row's own takes as long as that of four cells."""
        return len(self.block.entries) + len(self) * (4 + len(self.block.dense))

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        block = self.block
        own = self.outcomes, self.folds, self.counts
        return block.entries, block.lengths, block.numbers, *own, *block.dense

    def counted(self, subset: Subset | None) -> Floats:
        """Return how many records of a subset each row stands for."""
        if subset and subset.times is not None and self.units:
            times = np.repeat(self.units.times(subset), self.units.sizes) * self.units.weights
            return np.bincount(self.units.members, times, len(self))  # type: ignore[return-value]
        if subset and subset.left_out is not None:
            if self.by_fold is not None:
                others = np.arange(self.by_fold.shape[1]) != subset.left_out
                return np.asarray(self.by_fold @ others)
            return np.asarray(self.counts * (self.folds != subset.left_out))
        return self.counts

    def take(self, rows: Codes, counts: Floats | None = None) -> "Rows":
        outcomes, folds = (allocate(len(rows), np.uint8) for _ in range(2))
        take_marks(self.outcomes, self.folds, rows, outcomes, folds)
        counts = self.counts.take(rows) if counts is None else counts
        return Rows(self.block.take(rows), outcomes, folds, counts)

    def _patterns(self, size: int) -> tuple[Codes, Codes]:
        """Among so many rows, return the first of each kind, and the kind of each."""
        firsts, patterns = allocate(size, np.int32), allocate(size, np.int32)
        given = self.block.entries, self.block.starts, self.outcomes[:size], self.folds
        room = filled(2 << size.bit_length(), 0, np.int32), allocate(KEY_WORDS * size, np.int64)
        return firsts[: number_patterns(*given, *room, firsts, patterns)], patterns

    def packed(self, is_brief: bool = False) -> tuple["Rows", Codes]:
        """Make equal rows one, and sort them by length, and by whether they count once.

        Loops over rows so alike run about twice as fast, as their branches can be predicted.
        Rows with numbers are only sorted. So are rows that seem seldom equal, if their use
        `is_brief`. Also return the new place of each row.
        """
        block, size = self.block, len(self)
        merges = not (block.dense or len(block.numbers))
        if merges and is_brief:
            tried = min(size, TRIED_ROWS)
            merges = len(self._patterns(tried)[0]) <= DISTINCT_SHARE * tried
        if merges:
            firsts, places = self._patterns(size)
        else:
            firsts = _row_numbers(size.bit_length())[:size]
            if block.width is not None or (block.dense and len(block.numbers)):
                return self, firsts
            places = firsts.copy()
        order, spare, counts, totals = (
            allocate(len(firsts), kind) for kind in (np.int32, np.int32, np.float64, np.float64)
        )
        ends = np.zeros(2 * int(block.lengths.max()) + 3, np.int32)
        sort_patterns(
            block.lengths, self.counts, firsts, places, totals, ends, spare, order, counts
        )
        return self.take(order, counts), places


@functools.cache
def _row_numbers(bits: int) -> Codes:
    numbers = np.arange(1 << bits, dtype=np.int32)
    numbers.flags.writeable = False
    return numbers


def merged(blocks: Sequence[Rows], size: int, folds: int) -> Iterator[Rows]:
    """Make equal rows one across many blocks, and across a few folds. Cut blocks of this size."""
    ends = itertools.accumulate(map(len, blocks))
    for _, group in itertools.groupby(blocks, lambda _: next(ends) // MERGED_ROWS):
        apart, by_fold = join(list(group)), None
        if 0 < folds <= MERGED_FOLDS:
            rows, places = replace(apart, folds=np.zeros_like(apart.folds)).packed()
            by_fold = np.bincount(places * folds + apart.folds, apart.counts, len(rows) * folds)
        else:
            rows, _ = apart.packed()
        for start in range(0, len(rows), size):
            some = np.arange(start, min(start + size, len(rows)), dtype=np.int32)
            split: Any = None if by_fold is None else by_fold.reshape(-1, folds)[some]
            yield replace(rows.take(some), by_fold=split)


def draw_pilot(blocks: Sequence[Rows], size: int, totals: Floats, each: Any) -> list[Rows]:
    """Draw about `size` controls and as many cases, whose weights add up to those `totals`.

    `each` maps a function over some runs of the blocks, on several threads.
    """
    thinning, spacings = 1, totals / size
    if sum(map(len, blocks)) == totals.sum():
        # Each row counts once, and a part of them holds enough of either class.
        thinning = int(np.clip(spacings.min(), 1, MOST_THINNING))
        spacings /= thinning
    else:
        # A row that stands for many records is drawn only once, which leaves room for others.
        counts = np.concatenate([rows.counts[::MOST_THINNING] for rows in blocks])
        held = MOST_THINNING * np.minimum(counts, spacings.max()).sum()
        spacings = np.minimum(spacings, max(held / size, spacings.min()))

    def draw(run: Sequence[Rows]) -> list[Rows]:
        owed, longest, picks = np.zeros(2), max(map(len, run)), []
        rows, weights = allocate(longest, np.int32), allocate(longest, np.float64)
        for part in run:
            count = draw_evenly(part.outcomes, part.counts, spacings, thinning, owed, rows, weights)
            some = rows[:count].copy()
            picks.append(((part.block, some), part.outcomes.take(some), weights[:count].copy()))
        taken, outcomes, counts = zip(*picks, strict=True)
        if not len(drawn := np.concatenate(outcomes)):
            return []
        pilot = Rows(take_from(taken), drawn, np.zeros_like(drawn), np.concatenate(counts))
        return [pilot.packed(is_brief=True)[0]]

    step = -(-len(blocks) // PILOT_RUNS)
    runs = (blocks[at : at + step] for at in range(0, len(blocks), step))
    pilot = list(itertools.chain.from_iterable(each(draw, runs)))
    drawn = sum(np.bincount(rows.outcomes, rows.counts, 2) for rows in pilot)
    if not np.all(drawn):
        return []
    return [replace(rows, counts=rows.counts * (totals / drawn)[rows.outcomes]) for rows in pilot]


def pack_by_unit(parts: Iterator[Rows], units: Codes, size: int, is_brief: bool) -> Iterator[Rows]:
    """Pack consecutive rows in blocks of about this size, which split no unit.

    Units are numbered as they first appear. Only the rows from a block's first to its last are
    needed at once, and where each unit's rows lie together those are few.
    """
    sizes = np.bincount(units).astype(np.int32)
    ends = np.cumsum(sizes, dtype=np.int32)
    edges = np.unique(np.searchsorted(ends, np.arange(size, len(units), size), "right"))
    edges = edges[edges > 0]
    blocks = np.split(np.argsort(units, kind="stable").astype(np.int32), ends[edges - 1])
    window, start = next(parts), 0
    for rows, unit_sizes, first in zip(blocks, np.split(sizes, edges), [0, *edges], strict=True):
        if rows.max() >= start + len(window):
            ahead = [window.take(np.arange(rows[0] - start, len(window), dtype=np.int32))]
            # Twice what is needed, so that no row is copied more than a few times.
            start = int(rows[0])
            lacking = 2 * (int(rows.max()) - start + 1) - len(ahead[0])
            while lacking > 0 and (part := next(parts, None)):
                ahead.append(part)
                lacking -= len(part)
            window = join(ahead)
            ahead.clear()
        records = window.take(rows - start)
        packed, members = records.packed(is_brief)
        weights = records.counts if (records.counts != 1).any() else 1.0
        yield replace(packed, units=Units(members, weights, unit_sizes, first))
    next(parts, None)  # The end of a pass checks that the files stood still.


def join(parts: Sequence[Rows]) -> Rows:
    columns = zip(*(part.arrays for part in parts), strict=True)
    entries, lengths, numbers, outcomes, folds, counts, *dense = map(np.concatenate, columns)
    block = replace(parts[0].block, entries=entries, lengths=lengths, numbers=numbers, dense=dense)
    return Rows(block, outcomes, folds, counts)
