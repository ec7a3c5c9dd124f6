"""What a set of records looks like at each site: its levels, its risks and its flags."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.cells.levels import level_key
from oddsmill.kernels.arrays import ConstFloats, Floats, allocate, filled
from oddsmill.kernels.sites import LARGE, SUMS, split_counts, sum_by_site
from oddsmill.risks.level_counts import CountedColumn, LevelCounter
from oddsmill.risks.number_counts import NumberCounter
from oddsmill.scoring.histograms import Histograms, packed, site_keys, unpacked
from oddsmill.sources.batch import Batch
from oddsmill.sources.new_arrays import number_array, text_array
from oddsmill.sources.privacy import MOST_SITES, could_be_ids
from oddsmill.sources.types import NO_VALUES
from oddsmill.system.classes import dataclass

# Past this or MOST_SITES, a partition's rows are counted as one unnamed site.
MOST_COUNTS = 1 << 22


@dataclass
class Profile:
    """For each site's key, one vector: its records, each column's levels, each score's SUMS."""

    names: dict[str, str] = field(default_factory=dict)
    vectors: dict[str, Floats] = field(default_factory=dict)
    is_crowded: bool = False  # some partition had too many sites to name

    @classmethod
    def total(cls, profiles: Iterable["Profile"]) -> "Profile":
        total = cls()
        for profile in profiles:
            total.add(profile)
        return total

    @property
    def may_name_ids(self) -> bool:
        counts = [vector[0] for key, vector in self.vectors.items() if key]
        return self.is_crowded or could_be_ids(counts)

    def records(self, site: str | None = None) -> float:
        """Return the number at one site, or at all."""
        keys = self.vectors.keys() & {level_key(site)} if site else self.vectors
        return float(sum(self.vectors[key][0] for key in keys))

    def add_site(self, name: str, vector: Floats, key: str = "") -> None:
        key = key or level_key(name)
        self.names[key] = min(name, self.names.get(key, name))
        self.vectors[key] = self.vectors[key] + vector if key in self.vectors else vector

    def add(self, other: "Profile") -> None:
        self.is_crowded |= other.is_crowded
        for key, vector in other.vectors.items():
            self.add_site(other.names[key], vector, key)

    def to_json(self) -> dict[str, Any]:
        """Most numbers are small counts, and take a byte. `vectors` has the others."""
        numbers = np.array(list(self.vectors.values())).ravel()
        small, large = allocate(len(numbers), np.uint8), allocate(len(numbers), np.float64)
        large = large[: split_counts(numbers, small, large)]
        content = {"sites": list(self.names.values()), "is_crowded": self.is_crowded}
        content |= {"small": packed(small), "numbers": len(small)}
        return content | {"vectors": packed(large), "bytes": large.nbytes}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Profile":
        profile = cls(is_crowded=content.get("is_crowded", False))
        if content["sites"]:
            numbers = large = np.frombuffer(unpacked(content["vectors"], content["bytes"]))
            if "small" in content:  # A folder of 0.1.0 has every number in `vectors`.
                small = np.frombuffer(unpacked(content["small"], content["numbers"]), np.uint8)
                numbers = small.astype(np.float64)
                numbers[small == LARGE] = large
            vectors = numbers.reshape(len(content["sites"]), -1)
            for name, vector in zip(content["sites"], vectors, strict=True):
                profile.add_site(name, vector)
        return profile

    def level_table(self, columns: Sequence[CountedColumn]) -> pa.Table:
        """Return `site, column, level, records`, without the counts that are 0."""
        labels, keys = [level for own in columns for level in own.levels], sorted(self.vectors)
        owners = np.arange(len(columns)).repeat([len(column.levels) for column in columns])
        counts = np.array([self.vectors[key][1 : 1 + len(labels)] for key in keys], np.int64)
        places = np.flatnonzero(counts != 0)
        slots = places - (sites := places // max(len(labels), 1)) * len(labels)
        table = {
            "site": text_array([self.names[key] or None for key in keys], sites),
            "column": text_array([column.term.column for column in columns], owners[slots]),
            "level": text_array(labels, slots),
            "records": number_array(counts.take(places)),
        }
        return pa.Table.from_arrays(list(table.values()), list(table))


class Profiler:
    """Makes the profile of one partition. Its `counter` counts while the effects are added."""

    def __init__(self, counted: Sequence[CountedColumn], by: str, batch: Batch) -> None:
        partition, levels = batch.partition, sum(len(column.levels) for column in counted)
        self._names: Sequence[str | None] = []
        if partition.kinds.get(by) not in NO_VALUES:
            coded = batch.coded(by)
            self._names, sites = coded.values, coded.codes
            if len(self._names) > MOST_SITES // 10:
                # A value can have a code for each chunk or file.
                places: dict[str | None, int] = {}
                table = [places.setdefault(name, len(places)) for name in self._names]
                self._names, sites = list(places), coded.recode(np.array(table, np.int32))
        self._is_crowded = len(self._names) > min(MOST_SITES + 1, MOST_COUNTS // max(levels, 1))
        if self._is_crowded or not self._names:
            self._names, sites = [None], filled(partition.rows, 0, np.int32)
        self.counter = LevelCounter(counted, sites, len(self._names))
        if not all(column.term.reads_levels for column in counted):
            keys = site_keys(level_key((name or "").strip()) for name in self._names)
            self.counter.numbers = NumberCounter(partition, sites, keys)
        self._sums: list[Floats] = []

    def add_score(self, risks: ConstFloats, judged: ConstFloats, threshold: float | None) -> None:
        sums = np.zeros((self.counter.copies, len(self._names), SUMS))
        cut = math.inf if threshold is None else threshold
        sum_by_site(risks, judged, cut, self.counter.lanes, sums.ravel())
        self._sums.append(sums.sum(axis=0))

    def histograms(self) -> Histograms:
        return Histograms.of(self.counter.numbers.found if self.counter.numbers else {})

    def finish(self) -> Profile:
        profile = Profile(is_crowded=self._is_crowded)
        vectors = np.hstack([self.counter.table(), *self._sums], dtype=np.float64)
        for name, vector in zip(self._names, vectors, strict=True):
            if vector[0]:
                profile.add_site((name or "").strip(), vector)
        return profile


def spans(columns: Sequence[CountedColumn]) -> Iterator[tuple[CountedColumn, slice]]:
    """Yield each column with its part of a profile's vectors."""
    at = 1
    for column in columns:
        yield column, slice(at, at + len(column.levels))
        at += len(column.levels)
