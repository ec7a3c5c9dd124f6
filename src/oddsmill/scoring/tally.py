"""Counts and sums of shards. They are integers, so they merge to the same result in any order."""

import collections
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.scoring.profile import Profile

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
    profile: Profile = field(default_factory=Profile)  # of a shard; `add` leaves it alone

    def to_json(self) -> dict[str, Any]:
        scores = [
            [own.risks.tolist(), None if own.scaled is None else own.scaled.tolist(), own.flagged]
            for own in self.scores
        ]
        return {
            "rows": self.rows,
            "scores": scores,
            "reasons": [[*cause, n, self.first_files[cause]] for cause, n in self.reasons.items()],
            "disagreements": self.disagreements,
            "profile": self.profile.to_json(),
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Tally":
        """The column chunks are left out, since they count the reading that a run did itself."""
        scores = [
            ScoreTally(np.array(risks, object), scaled and np.array(scaled, object), flagged)
            for risks, scaled, flagged in content["scores"]
        ]
        tally = cls(content["rows"], scores, collections.Counter())
        for column, reason, rows, file in content["reasons"]:
            tally.reasons[column, reason], tally.first_files[column, reason] = rows, file
        tally.disagreements = content["disagreements"]
        tally.profile = Profile.from_json(content["profile"])
        return tally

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
