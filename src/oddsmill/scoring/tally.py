"""Counts and sums of risks. They are integers, so they merge alike in any order."""

import collections
from collections.abc import Sequence
from dataclasses import field
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from oddsmill.kernels.arrays import ConstFloats
from oddsmill.scoring.profile import Profile
from oddsmill.sources.partitions import HEAD_ROWS, Partition
from oddsmill.sources.source import Piece
from oddsmill.system.classes import dataclass

HEAD_CHANGES, KEPT_ROWS = 24, 16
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
        0 if piece.start else _digest(risks[at : at + min(piece.rows, HEAD_ROWS)].data)
        for piece, at in zip(partition.pieces, partition.bounds, strict=False)
    ]


def kept_heads(
    partition: Partition, risks: ConstFloats, kept: Sequence[pa.ChunkedArray]
) -> list[int]:
    """Return for each piece a digest of its file's first kept values, unless files are many.

    It is 0 if the first risks vary so little that other records could have them.
    """

    def digest(piece: Piece, at: int) -> int:
        first = risks[at : at + min(piece.rows, HEAD_ROWS)].view(np.int64)
        if piece.start or np.count_nonzero(np.diff(first)) < HEAD_CHANGES:
            return 0
        cells = (column[at : at + KEPT_ROWS].combine_chunks() for column in kept)
        return _digest("".join(map(str, cells)).encode())

    is_affordable = partition.is_among_few or not partition.pieces[1:]
    return list(map(digest, partition.pieces, partition.bounds)) if kept and is_affordable else []


def _digest(content: Any) -> int:
    return 1 + (xxhash.xxh3_64_intdigest(content) >> 12)


def exact_sum(total: Totals) -> Fraction:
    """Return the sum that one site's row holds."""
    _, high, low = total
    return Fraction((high << 40) + low, 1 << 80)


def mean(totals: Totals) -> float | None:
    """Return the mean over the given sites, or None if they have no scored rows."""
    total = totals.reshape(-1, totals.shape[-1]).sum(axis=0)
    return float(exact_sum(total) / total[0]) if total[0] else None
