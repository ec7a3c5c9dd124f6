"""How each column of numbers is distributed at each site."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.kernels.histograms import BINS, DROPPED_BITS, SMALLEST, ZERO

# A key is a digest of the site, then one of the column, then the bin. So no model shapes it.
SITE_BITS, COLUMN_BITS = 30, 23
SITE_UNIT = BINS << COLUMN_BITS


def _none() -> Integers:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Histograms:
    """The records that each filled bin stands for. `total` puts the keys in order."""

    keys: Integers = field(default_factory=_none)
    weights: Integers = field(default_factory=_none)

    @classmethod
    def of(cls, sites: Sequence[str], found: dict[str, tuple[Integers, Integers]]) -> Self:
        """Take what a `NumberCounter` found, and the key of each of its sites."""
        shifts = _site_keys(sites) - BINS * np.arange(len(sites))
        keys = [at + shifts[at // BINS] + _column_key(name) for name, (at, _) in found.items()]
        return cls(np.concatenate(keys), np.concatenate([sums for _, sums in found.values()]))

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        found, waiting, size = cls(), list[Self](), 0
        for part in parts:
            waiting.append(part)
            size += len(part.keys)
            if size > max(len(found.keys), 1 << 20):
                found, waiting, size = cls._merged([found, *waiting]), [], 0
        return cls._merged([found, *waiting]) if size else found

    @classmethod
    def _merged(cls, parts: Sequence[Self]) -> Self:
        keys = np.concatenate([part.keys for part in parts])
        order = keys.argsort(kind="stable")  # quick on the runs that are in order already
        keys, weights = keys[order], np.concatenate([part.weights for part in parts])[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        return cls(keys[starts], np.add.reduceat(weights, starts))

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms.total([self, other])

    def __neg__(self) -> "Histograms":
        return Histograms(self.keys, -self.weights)

    def where(self, chosen: NDArray[np.bool_]) -> "Histograms":
        return Histograms(self.keys[chosen], self.weights[chosen])

    def without(self, column: str, sites: Sequence[str]) -> "Histograms":
        firsts = _site_keys(sites) + _column_key(column)
        return self.where(~np.isin(self.keys - self.keys % BINS, firsts))

    def filled_from(self, other: "Histograms") -> "Histograms":
        """Add the other's histograms of the sites and columns that these lack."""
        return self + other.where(~np.isin(other.keys // BINS, self.keys // BINS))

    def table(self, column: str, sites: Sequence[str]) -> Floats:
        """Return a row of BINS for each site."""
        firsts = _site_keys(sites) + _column_key(column)
        starts = self.keys.searchsorted(firsts)
        sizes = self.keys.searchsorted(firsts + BINS - 1, side="right") - starts
        places = np.arange(sizes.sum()) + np.repeat(starts - sizes.cumsum() + sizes, sizes)
        table = np.zeros((len(sites), BINS))
        table[np.arange(len(sites)).repeat(sizes), self.keys[places] % BINS] = self.weights[places]
        return table

    def to_json(self) -> list[Any]:
        """Keys mostly rise by 1, and weights are small, so most planes of bytes are empty."""
        words = np.concatenate([np.diff(self.keys, prepend=0), self.weights])
        planes = words.view(np.uint8).reshape(-1, 8).T.ravel()
        return [packed(planes), len(planes)] if len(planes) else []

    @classmethod
    def from_json(cls, content: Sequence[Any]) -> Self:
        if not content:
            return cls()
        planes = np.frombuffer(unpacked(*content), np.uint8).reshape(8, -1)
        steps, weights = planes.T.ravel().view(np.int64).reshape(2, -1)
        return cls(steps.cumsum(), weights)


def lower_edge(place: int) -> float:
    """Return where a bin starts."""
    size = place - ZERO if place > ZERO else ZERO - place + 1
    edge = float(np.int64((size - 1 + SMALLEST) << DROPPED_BITS).view(np.float64))
    return edge if place > ZERO else -edge


def packed(numbers: NDArray[Any]) -> str:
    return base64.b64encode(pa.compress(numbers, "zstd")).decode()


def unpacked(text: str, size: int) -> pa.Buffer:
    return pa.decompress(base64.b64decode(text), size, "zstd")


def _site_keys(sites: Sequence[str]) -> Integers:
    return np.array([_digest(site, SITE_BITS) for site in sites], np.int64) * SITE_UNIT


def _column_key(column: str) -> int:
    return _digest(column, COLUMN_BITS) * BINS


def _digest(name: str, bits: int) -> int:
    return xxhash.xxh3_64_intdigest(name.encode()) >> (64 - bits)
