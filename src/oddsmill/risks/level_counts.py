"""Count the levels of a batch's predictors by site, while their effects are added.

Values are counted under the model's names for them, so no cell's text is kept.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Codes, Integers, allocate
from oddsmill.kernels.sites import spread_sites
from oddsmill.model.basis import Basis
from oddsmill.risks.number_counts import NumberCounter

BLANK, UNKNOWN, NUMBER = "(blank)", "(unknown)", "(a number)"
# The place of a blank, beside the term's own places and -1 for a value that has none.
BLANK_PLACE = -2
# Rows take turns among copies of the counts, unless those are so many that rows seldom share one.
COPIES, FEW_COUNTS = 4, 1 << 14


class CountedColumn:
    """The levels under which one term's column is counted. The first is what a blank means."""

    def __init__(self, term: Basis) -> None:
        labels = term.labels() if term.is_categorical else [NUMBER]
        blank = term.blank_label or BLANK
        others = [label for label in labels if label != blank]
        self.term, self.levels = term, [blank, *others, *([UNKNOWN] if term.reads_levels else [])]
        numbers = {label: number for number, label in enumerate(others, 1)}
        unplaced = len(others) + 1 if term.reads_levels else 0
        self.numbers = np.array([*(numbers.get(label, 0) for label in labels), 0, unplaced])
        # The level that most rows are likely to have is not counted, but found by subtraction.
        usual = (term.blank_label or term.reference) if term.is_categorical else NUMBER
        self.usual = numbers.get(usual or "", 0)


class LevelCounter:
    """Row `i` is at site `sites[i]`, which is below `site_count`."""

    numbers: NumberCounter | None = None

    def __init__(self, columns: Sequence[CountedColumn], sites: Codes, site_count: int) -> None:
        self._starts = list(itertools.accumulate((len(c.levels) for c in columns), initial=1))
        self.copies = COPIES if self._starts[-1] * site_count <= FEW_COUNTS else 1
        # The last lane is for rows that a filter leaves out.
        self._columns, self.width = columns, self.copies * site_count + 1
        self._numbers = {id(column.term): number for number, column in enumerate(columns)}
        self._unclaimed = set(self._numbers)
        self.lanes, self._records = allocate(len(sites), np.int32), np.zeros(self.width, np.int32)
        spread_sites(sites, self.copies, self.lanes, self._records[:-1])
        self.counts = np.zeros(self._starts[-1] * self.width, np.int32)

    def claim(self, terms: Sequence[Basis]) -> set[int]:
        """Return the identity of each term to count. A column is counted once, for all models."""
        claimed = self._unclaimed.intersection(map(id, terms))
        self._unclaimed -= claimed
        return claimed

    def slots(self, term: Basis, places: Any) -> Codes:
        """Return where the counts of these places of the term begin."""
        number = self._numbers[id(term)]
        column = self._columns[number]
        levels = column.numbers[places]
        slots = (levels + self._starts[number]) * (levels != column.usual) * self.width
        return np.asarray(slots, np.int32)

    def add(self, term: Basis, rows: Integers | slice, places: NDArray[Any] | int) -> None:
        """Count rows that no kernel has counted."""
        np.add.at(self.counts, self.slots(term, places) + self.lanes[rows], np.int32(1))

    def table(self) -> Integers:
        """Return a row for each site: its records, then the count of each column's levels."""
        self.counts[: self.width] = self._records
        lanes = self.counts.reshape(self._starts[-1], -1)[:, :-1]
        copies = lanes.reshape(len(lanes), self.copies, -1).transpose(1, 0, 2)
        table: Integers = sum(copies[1:], copies[0].astype(np.int64))
        if starts := self._starts[:-1]:
            usual = [at + column.usual for at, column in zip(starts, self._columns, strict=True)]
            table[usual] = table[0] - np.add.reduceat(table, starts)
        return table.T
