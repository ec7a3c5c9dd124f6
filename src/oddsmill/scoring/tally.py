"""Counts and sums of risks. They are integers, so they merge alike in any order."""

import collections
from dataclasses import field
from fractions import Fraction
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from oddsmill.kernels.arrays import ConstFloats
from oddsmill.scoring.profile import Profile
from oddsmill.sources.faults import Faults
from oddsmill.sources.partitions import HEAD_ROWS, Partition
from oddsmill.system.classes import dataclass

HEAD_CHANGES = 24
UNREAD = 1  # stands for the digest of a file's first kept values, until that is needed
# A row for each site, of Python integers: the count, and the sum in units of 2**-40 and 2**-80.
Totals = NDArray[np.object_]


@dataclass
class ScoreTally:
    risks: Totals
    scaled: Totals | None = None
    flagged: int = 0
    # For the check of the formula: the risks at a clinical prevalence that is not the scaled one,
    # and the squares of those, or else of the scaled risks.
    clinical: Totals | None = None
    squares: Totals | None = None

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "ScoreTally":
        fields: dict[str, Any] = {
            name: np.array(value, object) if isinstance(value, list) else value
            for name, value in content.items()
        }
        return cls(**fields)

    def add(self, other: "ScoreTally") -> None:
        for name, value in vars(other).items():
            if value is not None:
                setattr(self, name, getattr(self, name) + value)


@dataclass
class Tally:
    scores: list[ScoreTally]
    chunks: collections.Counter[str]
    disagreements: int = 0
    challenger: collections.Counter[str] = field(default_factory=collections.Counter, kw_only=True)
    # These are of one partition, and `add` leaves them alone.
    profile: Profile = field(default_factory=Profile)
    numbers: list[Any] = field(default_factory=list)  # its histograms, as JSON
    heads: list[int] = field(default_factory=list)  # see `heads_of`
    kept_heads: list[int] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)  # see `checksums_of`
    faults: list[Any] = field(default_factory=list)  # see `faults_by_piece`

    def to_json(self) -> dict[str, Any]:
        """The column chunks are left out, since they count the reading that a run did itself."""
        return {
            "scores": [score.to_json() for score in self.scores],
            "disagreements": self.disagreements,
            "challenger": dict(self.challenger),
            "profile": self.profile.to_json(),
            "numbers": self.numbers,
            "heads": self.heads,
            "kept_heads": self.kept_heads,
            "checksums": self.checksums,
            "faults": self.faults,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Tally":
        """Return what `add` takes. The rest is slow to unpack, and seldom needed."""
        scores = list(map(ScoreTally.from_json, content["scores"]))
        tally = cls(scores, collections.Counter(), content["disagreements"])
        tally.challenger.update(content.get("challenger", {}))
        return tally

    def add(self, other: "Tally") -> "Tally":
        self.disagreements += other.disagreements
        self.chunks.update(other.chunks)
        self.challenger.update(other.challenger)
        for score, more in zip(self.scores, other.scores, strict=True):
            score.add(more)
        return self


def heads_of(partition: Partition, risks: ConstFloats) -> list[int]:
    """Return for each piece a digest of its file's first risks, or 0 if it starts later."""
    return [
        0 if piece.start else head_of(risks[at : at + piece.rows])
        for piece, at in zip(partition.pieces, partition.bounds, strict=False)
    ]


def checksums_of(partition: Partition, risks: ConstFloats) -> list[int]:
    """Return the sum of the bits of each piece's risks. A file's is the same however it is cut."""
    return list(np.add.reduceat(risks.view(np.uint64), partition.bounds[:-1]).tolist())


def kept_heads(partition: Partition, risks: ConstFloats) -> list[int]:
    """Return UNREAD for each piece whose first kept values can help to know its file again.

    It is 0 if the first risks vary so little that other records could have them.
    """
    bounds, bits = np.array(partition.bounds), risks.view(np.int64)
    rows = np.minimum(bounds[:-1, None] + np.arange(HEAD_ROWS), bounds[1:, None] - 1)
    changes = np.count_nonzero(np.diff(bits[rows]), axis=1).tolist()
    pairs = zip(partition.pieces, changes, strict=True)
    return [0 if piece.start or count < HEAD_CHANGES else UNREAD for piece, count in pairs]


def faults_by_piece(partition: Partition, faults: Faults) -> list[Any]:
    """List a piece, a column, a reason and their rows, if the partition has several pieces."""
    return [
        [piece, *cause, count]
        for cause, rows in (faults.rows_by_cause().items() if partition.pieces[1:] else ())
        for piece, count in enumerate(
            np.bincount(np.searchsorted(partition.bounds[1:], rows, side="right")).tolist()
        )
        if count
    ]


def head_of(risks: ConstFloats) -> int:
    return 1 + (xxhash.xxh3_64_intdigest(risks[:HEAD_ROWS].data) >> 12)


def exact_sum(total: Totals) -> Fraction:
    """Return the sum that one site's row holds."""
    _, high, low = total
    return Fraction((high << 40) + low, 1 << 80)


def mean(totals: Totals) -> float | None:
    """Return the mean over the given sites, or None if they have no scored rows."""
    total = totals.reshape(-1, totals.shape[-1]).sum(axis=0)
    return float(exact_sum(total) / total[0]) if total[0] else None
