"""The highest risks of each group, in memory that follows the list and not the scores."""

import functools
from collections.abc import Iterator
from dataclasses import field

import numpy as np

from oddsmill.cells.levels import level_key
from oddsmill.engine.engine import Engine
from oddsmill.engine.executors import Workers
from oddsmill.engine.reducer import Reducer
from oddsmill.follow_up.stored import StoredScores
from oddsmill.kernels.arrays import Bytes, Codes, ConstFloats, Floats, Integers, allocate
from oddsmill.kernels.cuts import list_above
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Needs, Use
from oddsmill.studies.groups import Names, add_names
from oddsmill.system.classes import dataclass

# Candidates are sorted in with the list once they are this many, or as many as the list.
FEWEST_WAITING = 1 << 12
NO_CODES = np.zeros(0, np.int32)
_key = functools.lru_cache(maxsize=1 << 14)(level_key)


@dataclass
class Highest:
    """The `most` highest risks of each group. Of equal risks, the earlier row comes first."""

    most: int
    names: Names = field(default_factory=dict)  # a group's number is its place here
    found: list[tuple[Integers, Floats, Integers]] = field(default_factory=list)  # group, risk, row
    cuts: Floats = field(default_factory=lambda: np.zeros(0))  # what a later row must exceed
    waiting: int = 0
    unscored: list[tuple[int, Bytes]] = field(default_factory=list)  # a first row, and bits

    def numbers(self, column: str, names: Names, keys: list[str]) -> Integers:
        add_names(column, self.names, names)
        self.cuts = np.append(self.cuts, [-np.inf] * (len(self.names) - len(self.cuts)))
        places = {key: place for place, key in enumerate(self.names)}
        return np.array([places[key] for key in keys], np.int64)

    def add(self, risks: ConstFloats, codes: Codes, groups: Integers, first_row: int) -> None:
        """Take rows that follow all earlier ones. `groups` gives the group of each code."""
        start = 0
        while True:
            room = max(len(self.found[0][0]) if self.found else 0, FEWEST_WAITING)
            rows = allocate(min(room, len(risks)), np.int64)
            count = list_above(risks, codes, self.cuts[groups], start, rows)
            if count:
                own = rows[:count]
                of_rows = groups[codes[own]] if len(codes) else groups.repeat(count)
                self.found.append((of_rows, risks[own], own + first_row))
                self.waiting += count
            if self.waiting >= room:
                self.settle()
            if count < len(rows):
                return
            start = int(rows[-1]) + 1

    def settle(self) -> tuple[Integers, Floats, Integers, Integers]:
        """Return the groups, risks, rows and ranks from 0, in the order of the list."""
        nothing = np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64)
        groups, risks, rows = map(np.concatenate, zip(nothing, *self.found, strict=True))
        # The sort is stable, and equal risks of a group are in the order of their rows.
        order = np.lexsort((-risks, groups))
        ranks = np.arange(len(order)) - groups[order].searchsorted(groups[order])
        order, ranks = order[ranks < self.most], ranks[ranks < self.most]
        last = order[ranks == self.most - 1]
        self.cuts[groups[last]] = risks[last]
        self.found, self.waiting = [(groups[order], risks[order], rows[order])], 0
        return *self.found[0], ranks

    def unscored_rows(self) -> Iterator[Integers]:
        for first_row, bits in self.unscored:
            yield first_row + np.flatnonzero(np.unpackbits(bits).view(np.bool_))


@dataclass
class _Scan(Reducer[Highest]):
    risk: str
    by: str | None
    most: int
    has_unscored: bool
    only: Integers | None  # the rows that may be listed, if not all
    label, state_size = "Ranking", 1 << 60  # one state for each worker

    def reduce(self, batch: Batch) -> Highest:
        return self.add(Highest(self.most), batch)

    def add(self, state: Highest, batch: Batch) -> Highest:
        first, rows = batch.partition.first_row, batch.partition.rows
        if self.only is not None:
            wanted = self.only[slice(*self.only.searchsorted([first, first + rows]))] - first
            if not (len(wanted) or self.has_unscored):
                return state
        risks = batch.encoded(Use(self.risk, False)).floats(self.risk, may_share=True)
        if self.has_unscored and (is_blank := np.isnan(risks)).any():
            state.unscored.append((first, np.packbits(is_blank)))
        if self.only is not None:
            risks, every = np.full(rows, -np.inf), risks
            risks[wanted] = every[wanted]
        coded = batch.coded(self.by) if self.by else None
        texts = [(value or "").strip() for value in (coded.values if coded else [None])]
        keys, names = list(map(_key, texts)), Names()
        for key, text in zip(keys, texts, strict=True):
            if names.setdefault(key, text) != text:
                add_names(self.by or "", names, {key: text})
        groups = state.numbers(self.by or "", names, keys)
        state.add(risks, coded.codes if coded else NO_CODES, groups, first)
        return state

    def merge(self, earlier: Highest, later: Highest) -> Highest:
        numbers = earlier.numbers(self.by or "", later.names, list(later.names))
        earlier.found += [(numbers[groups], risks, rows) for groups, risks, rows in later.found]
        earlier.unscored += later.unscored
        earlier.settle()
        return earlier


def find_highest(
    scores: StoredScores, by: str | None, most: int, only: Integers | None, workers: Workers
) -> Highest:
    store = scores.store(Needs(numbers=(scores.risk,), labels=(by,) if by else ()))
    scan = _Scan(scores.risk, by, most, bool(scores.summary["set_aside"]), only)
    return Engine(store, workers).run(scan)
