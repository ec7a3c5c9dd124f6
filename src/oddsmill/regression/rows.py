"""Usable records as rows of the design matrix, packed for many passes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, Floats, allocate
from oddsmill.kernels.likelihood import draw_evenly
from oddsmill.kernels.patterns import number_patterns
from oddsmill.regression.sample import Subset
from oddsmill.risks.design import Block, take_from
from oddsmill.system.classes import dataclass

MERGED_ROWS, MERGED_FOLDS = 1 << 21, 10
PILOT_RUNS = 2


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

    def take(self, rows: Codes) -> "Rows":
        others = (array.take(rows) for array in (self.outcomes, self.folds, self.counts))
        return Rows(self.block.take(rows), *others)  # type: ignore[arg-type]

    def packed(self) -> tuple["Rows", Codes]:
        """Make equal rows one, and sort them by length, and by whether they count once.

        Loops over rows so alike run about twice as fast, as their branches can be predicted.
        That would not repay moving dense columns. Also return the new place of each row.
        """
        block, size = self.block, len(self)
        firsts = patterns = np.arange(size, dtype=np.int32)
        if block.dense:
            return self, patterns
        if not len(block.numbers):
            tags = self.outcomes + 2 * self.folds.astype(np.uint16)
            firsts, slots = allocate(size, np.int32), np.zeros(2 << size.bit_length(), np.int32)
            count = number_patterns(block.entries, block.starts, tags, slots, firsts, patterns)
            firsts = firsts[:count]
        counts = np.bincount(patterns, self.counts).astype(np.float64, copy=False)
        order = np.argsort(2 * block.lengths.take(firsts) + (counts == 1), kind="stable")
        places = np.empty(len(order), np.int32)
        places[order] = np.arange(len(order), dtype=np.int32)
        rows = replace(self.take(firsts.take(order)), counts=counts.take(order))
        return rows, places.take(patterns)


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

    def draw(run: Sequence[Rows]) -> list[Rows]:
        owed, longest, picks = np.zeros(2), max(map(len, run)), []
        rows, weights = allocate(longest, np.int32), allocate(longest, np.float64)
        for part in run:
            count = draw_evenly(part.outcomes, part.counts, totals / size, owed, rows, weights)
            some = rows[:count].copy()
            picks.append(((part.block, some), part.outcomes.take(some), weights[:count].copy()))
        taken, outcomes, counts = zip(*picks, strict=True)
        if not len(drawn := np.concatenate(outcomes)):
            return []
        pilot = Rows(take_from(taken), drawn, np.zeros_like(drawn), np.concatenate(counts))
        return [pilot.packed()[0]]

    step = -(-len(blocks) // PILOT_RUNS)
    runs = (blocks[at : at + step] for at in range(0, len(blocks), step))
    pilot = list(itertools.chain.from_iterable(each(draw, runs)))
    drawn = sum(np.bincount(rows.outcomes, rows.counts, 2) for rows in pilot)
    if not np.all(drawn):
        return []
    return [replace(rows, counts=rows.counts * (totals / drawn)[rows.outcomes]) for rows in pilot]


def pack_by_unit(parts: Iterator[Rows], units: Codes, size: int, packs: bool) -> Iterator[Rows]:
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
        packed, members = (
            records.packed() if packs else (records, np.arange(len(rows), dtype=np.int32))
        )
        weights = records.counts if (records.counts != 1).any() else 1.0
        yield replace(packed, units=Units(members, weights, unit_sizes, first))
    next(parts, None)  # The end of a pass checks that the files stood still.


def join(parts: Sequence[Rows]) -> Rows:
    columns = zip(*(part.arrays for part in parts), strict=True)
    entries, lengths, numbers, outcomes, folds, counts, *dense = map(np.concatenate, columns)
    block = replace(parts[0].block, entries=entries, lengths=lengths, numbers=numbers, dense=dense)
    return Rows(block, outcomes, folds, counts)
