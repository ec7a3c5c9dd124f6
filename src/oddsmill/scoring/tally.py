"""Counts and sums of shards. They are integers, so they merge to the same result in any order."""

import collections
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

# A row for each site, of Python integers: the count, and the sum in units of 2**-40 and 2**-80.
Totals = NDArray[np.object_]
# A column, or None for the row as a whole, and a reason.
Cause = tuple[str | None, str]


@dataclass
class ScoreTally:
    risks: Totals
    scaled: Totals | None = None
    flagged: int = 0


@dataclass
class Tally:
    rows: int
    scores: list[ScoreTally]
    chunks: collections.Counter[str]
    reasons: collections.Counter[Cause] = field(default_factory=collections.Counter)
    first_files: dict[Cause, str | None] = field(default_factory=dict)
    disagreements: int = 0

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.disagreements += other.disagreements
        self.chunks.update(other.chunks)
        self.reasons.update(other.reasons)
        self.first_files = other.first_files | self.first_files
        for own, theirs in zip(self.scores, other.scores, strict=True):
            own.risks += theirs.risks
            own.flagged += theirs.flagged
            if own.scaled is not None and theirs.scaled is not None:
                own.scaled += theirs.scaled


def mean(totals: Totals) -> float | None:
    """Return the mean over the given sites, or None if they have no scored rows."""
    count, high, low = totals.reshape(-1, totals.shape[-1]).sum(axis=0)
    return float(Fraction((high << 40) + low, count << 80)) if count else None
