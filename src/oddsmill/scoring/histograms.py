"""How each column of numbers is distributed at each site."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from oddsmill.kernels import histograms
from oddsmill.kernels.arrays import Floats, Integers, allocate
from oddsmill.kernels.histograms import BINS, DROPPED_BITS, IN_STEPS, SMALLEST, ZERO
from oddsmill.system.classes import dataclass

# A key is a digest of the column, the bit IN_STEPS, a digest of the site, and then the bin. So no
# model shapes it.
COLUMN_BITS, SITE_BITS = 24, 28


def _none() -> Integers:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Histograms:
    """The records that each filled bin stands for. The keys ascend."""

    keys: Integers = field(default_factory=_none)
    weights: Integers = field(default_factory=_none)

    @classmethod
    def of(cls, found: Mapping[str, Integers]) -> Self:
        """Take what a `NumberCounter` found."""
        columns = sorted({_column_key(name): own for name, own in found.items()}.items())
        both, at = _room(sum(own.shape[1] for _, own in columns)), 0
        for key, own in columns:
            np.add(own, [[key], [0]], out=both[:, at : (at := at + own.shape[1])])
        return cls(*both)

    @classmethod
    def total(cls, parts: Iterable["Histograms"]) -> "Histograms":
        """Lists of like length are added first, so that a short one never costs a long pass."""
        sums = [Histograms()]
        for part in parts:
            while sums and len(sums[-1].keys) <= 4 * len(part.keys):
                part += sums.pop()
            sums.append(part)
        return sum(reversed(sums), Histograms())

    def __add__(self, other: "Histograms") -> "Histograms":
        if not (len(self.keys) and len(other.keys)):
            return self if len(self.keys) else other
        both = _room(len(self.keys) + len(other.keys))
        size = histograms.merge_counts(self.keys, self.weights, other.keys, other.weights, *both)
        return Histograms(*both[:, :size])

    def __neg__(self) -> "Histograms":
        return Histograms(self.keys, -self.weights)

    def where(self, chosen: NDArray[np.bool_]) -> "Histograms":
        return Histograms(self.keys[chosen], self.weights[chosen])

    def without(self, column: str, sites: Sequence[str]) -> "Histograms":
        firsts = np.array(site_keys(sites), np.int64) + _column_key(column)
        return self.where(~np.isin(self.keys & ~(IN_STEPS + BINS - 1), firsts))

    def filled_from(self, other: "Histograms") -> "Histograms":
        """Add the other's histograms of the sites and columns that these lack."""
        return self + other.where(~np.isin(other.keys // BINS, self.keys // BINS))

    def table(self, column: str, sites: Sequence[str], in_steps: bool = False) -> Floats:
        """Return a row of BINS for each site."""
        firsts = np.array(site_keys(sites), np.int64) + _column_key(column) + IN_STEPS * in_steps
        starts = self.keys.searchsorted(firsts)
        sizes = self.keys.searchsorted(firsts + BINS - 1, side="right") - starts
        places = np.arange(sizes.sum()) + np.repeat(starts - sizes.cumsum() + sizes, sizes)
        table = np.zeros((len(sites), BINS))
        table[np.arange(len(sites)).repeat(sizes), self.keys[places] % BINS] = self.weights[places]
        return table

    def to_json(self) -> list[Any]:
        if not (size := len(self.keys)):
            return []
        small, large = allocate(3 * size, np.uint8), allocate(2 * size, np.int64)
        large = large[: histograms.pack_counts(self.keys, self.weights, small, large)]
        return [packed(small), len(small), packed(large), large.nbytes]

    @classmethod
    def from_json(cls, content: Sequence[Any]) -> Self:
        if not content:
            return cls()
        small = np.frombuffer(unpacked(*content[:2]), np.uint8)
        large, both = np.frombuffer(unpacked(*content[2:]), np.int64), _room(len(small) // 3)
        histograms.unpack_counts(small, large, *both)
        return cls(*both)


def lower_edges(places: Any) -> Floats:
    """Return where these bins start."""
    sizes = np.where(places > ZERO, places - ZERO - 1, ZERO - places).astype(np.int64)
    edges = ((sizes + SMALLEST) << DROPPED_BITS).view(np.float64)
    return np.asarray(np.where(places > ZERO, edges, -edges), np.float64)


def packed(numbers: NDArray[Any]) -> str:
    return base64.b64encode(pa.compress(numbers, "zstd")).decode()


def unpacked(text: str, size: int) -> pa.Buffer:
    return pa.decompress(base64.b64decode(text), size, "zstd")


def site_keys(sites: Iterable[str]) -> list[int]:
    return [_digest(site, SITE_BITS) * BINS for site in sites]


def _column_key(column: str) -> int:
    return _digest(column, COLUMN_BITS) * 2 * IN_STEPS


def _room(size: int) -> Integers:
    return allocate(2 * size, np.int64).reshape(2, size)


def _digest(name: str, bits: int) -> int:
    return xxhash.xxh3_64_intdigest(name.encode()) >> (64 - bits)
