"""A partition's columns, as codes or numbers. This is the one place that chooses a decoder."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.kernels.arrays import ConstFloats, allocate
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.sorting import count_not_finite
from oddsmill.model.basis import Basis
from oddsmill.sources import arrays
from oddsmill.sources.encoded import Encoded
from oddsmill.sources.faults import Faults
from oddsmill.sources.kept import cast_kept
from oddsmill.sources.needs import Needs, Use
from oddsmill.sources.packs import Packs
from oddsmill.sources.parquet.categories import has_codes, read_codes
from oddsmill.sources.parquet.decoder import CONVERTED, NO_PAGES, PageDecoder
from oddsmill.sources.partitions import CODE_BYTES, Partition
from oddsmill.sources.source import Chunks, Piece
from oddsmill.sources.types import (
    CATEGORIES,
    IN_ARROW,
    PLAIN_NUMBERS,
    TEXT,
    kept_in_arrow,
    kinds_of,
)
from oddsmill.sources.values import Coded, to_flags, to_numbers
from oddsmill.sources.wrapped import to_series
from oddsmill.system.imports import compute, pl
from oddsmill.system.stages import stage

# Columns are loaded in groups, so that memory does not grow with a model's width. Pages are best
# used while they are in the cache, and each call to Polars has a price.
GROUP_BYTES, READ_SHARE, STREAMED_SHARE = 8 << 20, 8, 8
TEXT_CELL, OTHER_CELL = 16, 8
# Groups that a later model may need are held up to here, and past it are read again.
# Half as many are held once Polars reads some, since its groups are large.
MOST_GROUPS = 4
# So many rows repay reading each label that is Arrow's text by itself.
PACKED_ROWS = 1 << 15

Held = TypeVar("Held")


class _ReadOnce(functools.cached_property[Held]):
    """In Python 3.11 all instances share a cached property's lock, so workers would take turns."""

    def __init__(self, read: Callable[[Any], Held]) -> None:
        super().__init__(read)
        self.lock = contextlib.nullcontext()


class Batch:
    """Hands out the columns of a partition's rows, and collects the rows that are at fault."""

    def __init__(self, partition: Partition, terms: Sequence[Basis], use_pages: bool) -> None:
        """`terms` are those whose columns will be asked for, in order, so they are read ahead."""
        self.partition, self._terms = partition, terms
        self.faults = Faults(partition.rows)
        self.pages = PageDecoder(partition, use_pages)
        self._loaded: list[Encoded] = []
        self._most_groups = MOST_GROUPS
        self._converted: list[str] = []
        # A label is asked for once, unlike a term's column, which a later model may need too.
        self._spent: set[Use] = set()

    @staticmethod
    def of(partition: Partition, terms: Sequence[Basis], use_pages: bool) -> Batch:
        """Return the kind of batch that the partition's sources give."""
        kind: type[Batch] = partition.pieces[0].source.batch_type or Batch
        return kind(partition, terms, use_pages)

    def encoded(self, use: Use) -> Encoded:
        """Return some columns, among which is this one."""
        if use.column in self.partition.needs.labels and use.column not in self._modelled:
            self._spent.add(use)
        for encoded in self._loaded:
            if use in encoded.columns:
                return encoded
        group = next((group for group in self._groups if use in group), [use])
        kept = (e for e in self._loaded if not self._spent.issuperset(e.columns))
        self._loaded = list(kept)[1 - self._most_groups :]
        self._loaded.append(self._load(group))
        return self._loaded[-1]

    def coded(self, column: str) -> Coded:
        """Return a column as levels."""
        if column in self.partition.types:
            return self.encoded(Use(column, True)).coded(column)
        codes = allocate(self.partition.rows, np.int32)
        for code, (start, stop) in enumerate(itertools.pairwise(self.partition.bounds), 1):
            codes[start:stop] = code
        return Coded([None, *self.partition.folder_values_of(column)], codes)

    def packed(self, column: str) -> Coded:
        """Return a label as levels, which `packs` may hold already."""
        digit = self.packs.read(self.arrays[column]) if self._is_packable(column) else None
        return digit or self.coded(column)

    def flags(self, column: str) -> NDArray[np.bool_] | Coded:
        """Return a column as Booleans if it plainly holds those, which is quicker, or as levels."""
        dtype = self.partition.types.get(column, pl.String())
        is_read = dtype == pl.Boolean or (dtype.is_numeric() and not self.pages.takes(column))
        flags = to_flags(self.kept(column)[column]) if is_read else None
        return self.coded(column) if flags is None else flags

    def numbers(self, names: Sequence[str]) -> dict[str, ConstFloats]:
        """Return columns as float64. A row with no finite number in one joins `faults`."""
        found = {}
        for name, series in (self.kept(*dict.fromkeys(names)) if names else {}).items():
            numbers = to_numbers(series)
            found[name] = numbers.floats.to_numpy()
            if count_not_finite(found[name]):
                numbers.set_aside(name, self.faults)
        return found

    def kept(self, *only: str) -> dict[str, pl.Series]:
        """Return columns as they are. Polars reads text, of which it shares repeated values."""
        names, kinds = only or self.partition.needs.kept, self.partition.kinds
        paged = self.from_pages([n for n in names if kinds.get(n) in PLAIN_NUMBERS])
        found = self._read([name for name in names if name not in paged])
        return {n: to_series(n, paged[n]) if n in paged else found[n] for n in names}

    def kept_arrays(self, types: Mapping[str, pl.DataType]) -> dict[str, pa.ChunkedArray]:
        """Return the kept columns for a result, which gives them these types."""
        partition, stored, kinds = self.partition, self.partition.kinds, kinds_of(types)
        is_long = partition.rows > layouts.BLOCK_ROWS  # a library copies a few texts sooner
        alike = [
            name
            for name, kind in kinds.items()
            if stored.get(name) in (kind, *CATEGORIES)
            if kind in IN_ARROW or partition.types[name] == types[name]
        ]
        source = partition.pieces[0].source

        def detached(chunks: Chunks) -> Chunks:
            # pandas changes numbers in place, but never Arrow's text.
            is_fixed = source.is_frame and chunks[0].type == pa.large_string()
            return [pa.concat_arrays(chunks)] if source.lends_memory and not is_fixed else chunks

        found: dict[str, Chunks] = {name: [array] for name, array in self.from_pages(alike).items()}
        for name in (name for name in alike if name in self.arrays):
            chunks, kind = self.arrays[name], kept_in_arrow(types, name, kinds[name])
            # A file's text may be damaged, and is checked as it is copied.
            is_sound = not source.path or pa.types.is_primitive(kind)
            if is_sound and all(chunk.type == kind for chunk in chunks):
                found[name] = detached(chunks)
            elif is_long and stored[name] == TEXT and arrays.are_readable(chunks, as_levels=True):
                found[name] = [self._as_offsets(name, chunks)]
            elif is_sound and chunks[0].type == pa.string_view():
                found[name] = [_as_text(chunk) for chunk in chunks]
        for name, series in self._read([name for name in types if name not in found]).items():
            series = cast_kept(series, types[name], partition)
            if types[name] == pl.String and is_long:
                found[name] = [self._as_offsets(name, arrays.to_chunks(series))]
            else:
                found[name] = detached(arrays.to_chunks(series, pl.CompatLevel.oldest()))
        return {name: pa.chunked_array(found[name]) for name in types}

    def slow_columns(self) -> dict[str, str]:
        """Say why Polars read each column that the page decoder did not take, and what to do."""
        return dict.fromkeys(self._converted, CONVERTED) | self.pages.advice()

    @_ReadOnce
    def packs(self) -> Packs:
        return Packs(self.partition.rows)

    def _is_packable(self, column: str) -> bool:
        partition = self.partition
        if partition.rows < PACKED_ROWS or partition.pieces[0].source.batch_type:
            return False
        is_text = partition.kinds.get(column) == TEXT and not self.pages.takes(column)
        chunks = self.arrays.get(column, ()) if is_text else ()
        return bool(chunks) and all(chunk.type.id in arrays.TEXT_TYPES for chunk in chunks)

    @_ReadOnce
    def _modelled(self) -> set[str]:
        return {term.column for term in self._terms}

    @_ReadOnce
    def _groups(self) -> list[list[Use]]:
        needs, takes = self.partition.needs, self.pages.takes
        uses = [Use(column, True) for column in needs.optional if takes(column)]
        kinds, texts = self.partition.kinds, (TEXT, *CATEGORIES)
        labels = itertools.filterfalse(self._is_packable, needs.labels)
        uses += [Use(name, True) for name in labels if takes(name) or kinds.get(name) in texts]
        uses += [Use(term.column, term.reads_levels) for term in self._terms]
        uses += [Use(column, True) for column in needs.levels if takes(column)]
        uses += [Use(column, False) for column in needs.numbers if takes(column)]
        groups: list[list[Use]] = []
        room = 0
        for use in dict.fromkeys(uses):
            if (size := self._size(use)) > room or not groups:
                groups.append([])
                room = GROUP_BYTES
            groups[-1].append(use)
            room -= size
        return groups

    def _size(self, use: Use) -> int:
        """Return about what a column adds to the bytes of its group."""
        if self.pages.takes(column := use.column):
            return self.pages.sizes[column] // (STREAMED_SHARE if self.pages.streams(use) else 1)
        is_text = self.partition.kinds.get(column) == TEXT
        if column in self.arrays:
            return self.partition.rows * CODE_BYTES * is_text
        cell = CODE_BYTES if self._has_codes(use) else TEXT_CELL if is_text else OTHER_CELL
        return self.partition.rows * cell // READ_SHARE

    def _has_codes(self, use: Use) -> bool:
        return use.as_levels and has_codes(self.partition, use.column)

    def _load(self, uses: Sequence[Use]) -> Encoded:
        kinds = self.partition.kinds
        paged = self.pages.load(
            [u for u in uses if u.as_levels or kinds.get(u.column) in PLAIN_NUMBERS]
        )
        others = [use for use in uses if use not in paged.uses]
        held = self.arrays if others else {}
        chunks: dict[Use, Chunks] = {
            use: held[use.column]
            for use in others
            if use.column in held and arrays.are_readable(held[use.column], use.as_levels)
        }
        for use in others:
            coded = None if use.as_levels else self._coded.get(use.column)
            if isinstance(coded, pa.DictionaryArray):
                chunks[use] = [arrays.with_numbers(use.column, coded)]
        if any(use not in chunks for use in others):
            self._most_groups = MOST_GROUPS // 2
        if names := [use.column for use in others if self._has_codes(use)]:
            with stage("read"):
                self.pages.check(names)
                chunks |= {Use(n, True): c for n, c in read_codes(self.partition, names).items()}
        read = self._read([use.column for use in others if use not in chunks])
        for use in (use for use in others if use not in chunks):
            self._converted += [use.column] * (use.column in held)
            with self.partition.as_text(use.column):
                chunks[use] = arrays.to_readable(read[use.column], use.as_levels)
        return Encoded(self.partition, paged, chunks)

    def from_pages(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """Return those of the columns that the page decoder takes."""
        uses = [Use(name, False) for name in names if self.pages.takes(name)]
        homes = {use: each for each in self._loaded for use in uses if use in each.columns}
        if (paged := self.pages.load([use for use in uses if use not in homes])).uses:
            homes |= dict.fromkeys(paged.uses, Encoded(self.partition, paged, {}))
        return {u.column: e.array(u.column) for u, e in homes.items() if e.columns[u].is_parquet}

    def _as_offsets(self, name: str, chunks: Chunks) -> pa.Array:
        return Encoded(self.partition, NO_PAGES, {Use(name, False): chunks}).array(name)

    def _read(self, names: Sequence[str]) -> dict[str, pl.Series]:
        """Read columns through Polars."""
        if not names:
            return {}
        with stage("read"):
            if self.partition.is_columnar:
                self.pages.check(names)
                return self.partition.read(list(dict.fromkeys(names)))
            held = {n: to_series(n, _as_text(self._coded[n])) for n in names if n in self._coded}
            held = held if self._coded else self._held_columns
            return {
                name: (held if name in held else self.partition.read([name]))[name]
                for name in names
            }

    @_ReadOnce
    def _coded(self) -> dict[str, pa.Array]:
        """The columns of a source that codes its text as it reads."""
        partition = self.partition
        held = [name for name in partition.needs.columns if name in partition.types]
        with stage("read"):
            return partition.pieces[0].source.read_coded(partition.pieces, held) if held else {}

    @_ReadOnce
    def arrays(self) -> dict[str, list[pa.Array]]:
        """The chunks of the columns that lie in Arrow's buffers."""
        if self._coded:
            return {name: [array] for name, array in self._coded.items()}
        with stage("read"):
            return self.partition.arrays(self.partition.needs.columns)

    @_ReadOnce
    def _held_columns(self) -> dict[str, pl.Series]:
        partition = self.partition
        return partition.read([name for name in partition.needs.columns if name in partition.types])


def _as_text(array: pa.Array) -> pa.Array:
    return compute.call_function("cast", [array], compute.CastOptions(pa.large_string()))


def to_coded(series: pl.Series) -> Coded:
    """Return a column that is in no store as levels."""
    from oddsmill.sources.frames import FrameSource

    needs = Needs(levels=(series.name,))
    piece = Piece(FrameSource(series.to_frame(), needs, None), 0, len(series))
    return Batch(Partition([piece], needs), (), use_pages=False).coded(series.name)
