"""Some columns of a partition, still in the pages of their file or the buffers of their arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Codes, Floats, Integers, allocate, filled
from oddsmill.kernels.pages import dictionaries, gathering, layouts
from oddsmill.sources.arrays import list_pages
from oddsmill.sources.needs import Use
from oddsmill.sources.parquet.decoder import Paged
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import Chunks
from oddsmill.sources.types import CATEGORIES, FLOATS, INTEGERS, TEXT, kept_in_arrow
from oddsmill.sources.values import Coded, level_texts
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import pl
from oddsmill.system.stages import stage

# The room for distinct values starts small, since it must be cleared, and grows when it is full.
FEW_VALUES, MANY_VALUES, BYTES_PER_VALUE, GROWTH = 1 << 9, 1 << 15, 64, 16
BYTES_PER_TEXT, CELLS_PER_RECENT = 48, 32
SHARED = {pa.type_for_alias(dtype): dtype for dtype in ("f8", "f4", "i8", "i4", "i2", "i1")}


@dataclass
class Column:
    """Its pages are those from `first` to `end`."""

    first: int
    end: int
    kind: str
    is_parquet: bool
    dictionaries: int = 0
    entries: int = 0  # in its longest dictionary
    values: Sequence[str | None] = ()  # of its codes, if it is read as levels
    codes: Codes | None = None  # one for each row, if coding its pages has left them so

    @property
    def texts(self) -> list[str | None]:
        return level_texts(self.values, self.kind in FLOATS)


def _guess_text_bytes(pages: layouts.Pages) -> int:
    """Guess closely, since the pool soon touches all the memory that it has ever lent."""
    kinds, counts, sizes = pages["kind"], pages["count"], pages["full_size"]
    usual = (sizes // counts.clip(1)).max(initial=0, where=kinds == layouts.DICTIONARY)
    coded = min(2 * usual, BYTES_PER_TEXT) * counts.sum(where=kinds == layouts.INDEX_RUNS)
    return int(np.maximum(sizes, pages["size"]).sum(where=kinds == layouts.PLAIN) + coded)


class Encoded:
    selected: Integers | None = None  # the batch's rows among those of the pages, if not all

    def __init__(self, partition: Partition, paged: Paged, chunks: Mapping[Use, Chunks]) -> None:
        """Each column is among Parquet's pages, or has `chunks` that kernels can read."""
        self.partition, self._held, self._chunks = partition, [paged.held], chunks
        pages, firsts = list_pages(list(chunks.values()), self._held)
        if paged.uses:
            firsts = [*paged.firsts, *(first + len(paged.pages) for first in firsts)]
            pages = np.append(paged.pages.view(np.int64), pages.view(np.int64)).view(layouts.PAGE)
        self.pages, spans = pages, itertools.pairwise([*firsts, len(pages)])
        self.columns = columns = {
            use: Column(*span, partition.kinds.get(use.column, TEXT), use not in chunks)
            for use, span in zip([*paged.uses, *chunks], spans, strict=True)
        }
        counts = pages["count"]
        # A cell for each row of a page, and then a bit.
        self.room = int(counts.max()) * 33 // 32 + layouts.MARGIN
        self.rows, self.codes = allocate(2 * self.room, np.int32).reshape(2, -1)
        is_dictionary = pages["kind"] == layouts.DICTIONARY
        if is_dictionary.any():
            longest = np.maximum.reduceat(counts * is_dictionary, firsts).tolist()
            numbers = np.add.reduceat(is_dictionary, firsts).tolist()
            for column, number, entries in zip(columns.values(), numbers, longest, strict=True):
                column.dictionaries, column.entries = number, entries
        if levels := {use.column: column for use, column in columns.items() if use.as_levels}:
            with stage("decode"):
                self._code(levels)

    def coded(self, name: str) -> Coded:
        column = self.columns[Use(name, True)]
        codes = (
            self._gather(gathering.gather_codes, column, np.int32)
            if column.codes is None
            else column.codes
        )
        return Coded(column.values, codes, column.kind in FLOATS)

    def floats(self, name: str, may_share: bool = False) -> Floats:
        """Return numbers, with NaN for a blank. Unless they `may_share` a frame's, copy them."""
        if may_share and (shared := self.shared(name)) is not None and shared.dtype == np.float64:
            return shared
        return self._gather(gathering.gather_floats, self.columns[Use(name, False)], np.float64)

    def shared(self, name: str) -> NDArray[Any] | None:
        """Return a frame's own numbers, if they have no blank, and a type that kernels read."""
        is_held = not self.partition.pieces[0].source.path
        chunks = self._chunks.get(Use(name, False), ()) if is_held else ()
        if len(chunks) != 1 or chunks[0].null_count or not (dtype := SHARED.get(chunks[0].type)):
            return None
        [chunk] = chunks
        return np.frombuffer(chunk.buffers()[1], dtype, len(chunk), int(dtype[1]) * chunk.offset)

    def array(self, name: str) -> pa.Array:
        """Return a column of Parquet's, or one of text, in the Arrow type that a result has."""
        column, rows = self.columns[Use(name, False)], self.partition.rows
        pages = self.pages[column.first : column.end]
        kind = kept_in_arrow(self.partition.types, name, column.kind if column.is_parquet else TEXT)
        cell_type = pages["type"][0]
        if cell_type >= layouts.TEXT:
            data = self._texts(column)
        elif layouts.CELL_SIZES[cell_type] == 8:
            data = [self._gather(gathering.gather_words, column, np.int64)]
        else:
            data = [self._gather(gathering.gather_codes, column, np.int32)]
        if kind == pa.bool_():
            data = [np.packbits(data[0] != 0, bitorder="little")]
        elif pa.types.is_integer(kind):
            stored = data[0].view(np.uint32) if cell_type == layouts.UINT32 else data[0]
            data = [stored.astype(f"i{kind.byte_width}", copy=False)]
        buffers = [None, *map(pa.py_buffer, data)]
        if len(blanks := self._blanks(column)):
            gathering.clear_bits(validity := np.full((rows + 7) >> 3, 0xFF, np.uint8), blanks)
            buffers[0] = pa.py_buffer(validity)
        array = pa.Array.from_buffers(kind, rows, buffers, len(blanks))
        # Only a file's text can be damaged.
        is_doubtful = kind == pa.large_string() and self.partition.pieces[0].source.path
        if is_doubtful and not gathering.is_ascii(data[1]):
            with self.partition.as_text(name):
                array.validate(full=True)
        return array

    def blank_rows(self, use: Use) -> Integers:
        return self._blanks(self.columns[use]).astype(np.int64)

    def damage(self, number: int) -> InputError:
        """Return the error for a page whose values cannot be decoded."""
        use = next(use for use, c in self.columns.items() if c.first <= number < c.end)
        if use in self._chunks:  # A page of an array may hold the rows of several files.
            return self.partition.damage(self.partition.first_unreadable(use.column), use.column)
        row = min(max(self.pages["first_row"][number], 0), self.partition.rows - 1)
        [piece], _ = self.partition.trace(np.array([row]))
        return self.partition.damage(piece, use.column)

    def _blanks(self, column: Column) -> Codes:
        rows, pages = allocate(self.partition.rows, np.int32), self.pages[column.first : column.end]
        return rows[: gathering.list_blanks(rows, pages, self.rows)]

    def _gather(self, gather: Callable[..., int], column: Column, dtype: Any) -> NDArray[Any]:
        out = allocate(self.partition.rows, dtype)
        self._run(gather, column, [out], *allocate(2 * self.room, dtype).reshape(2, -1))
        return out

    def _texts(self, column: Column) -> list[NDArray[Any]]:
        pages, rows = self.pages[column.first : column.end], self.partition.rows
        offsets, table = allocate(rows + 1, np.int64), allocate(2 * column.entries, np.int64)
        size = _guess_text_bytes(pages) if column.is_parquet else BYTES_PER_TEXT * rows
        while True:
            text = allocate(size, np.uint8)
            self._run(gathering.gather_texts, column, [offsets, text], table)
            if offsets[-1] <= size:
                return [offsets, text[: offsets[-1]]]
            size = int(offsets[-1])

    def _run(self, gather: Callable[..., int], column: Column, out: list[Any], *room: Any) -> None:
        with stage("decode"):
            pages = self.pages[column.first : column.end]
            culprit = gather(*out, pages, *room, self.rows, self.codes)
        if culprit >= 0:
            raise self.damage(column.first + culprit)

    def _code(self, columns: dict[str, Column]) -> None:
        """Give these columns their distinct values, and turn their pages' values into codes."""
        spans = np.array([(column.first, column.end) for column in columns.values()]).ravel()
        kinds, is_text = self.pages["kind"], self.pages["type"][spans[::2]] >= layouts.TEXT
        has_values = (kinds == layouts.DICTIONARY) | (kinds == layouts.PLAIN)
        before = np.append(0, (self.pages["count"] * has_values).cumsum())[spans]
        codes = allocate(int((before[1::2] - before[::2]).sum()), np.int32)
        listed = min(sum(column.entries for column in columns.values()), MANY_VALUES)
        words, most = allocate(self.room, np.int64), max(FEW_VALUES, 2 << listed.bit_length())
        recent_bits = min(
            (len(codes) // CELLS_PER_RECENT + FEW_VALUES).bit_length(),
            dictionaries.MOST_RECENT_BITS,
        )
        while True:
            pages, used = self.pages.view(np.int64).copy().view(layouts.PAGE), np.zeros(4, np.int64)
            values, spellings = (
                allocate(most, layouts.VALUE),
                allocate(most * BYTES_PER_VALUE, "u1"),
            )
            slots = np.zeros(4 * most, np.int32)
            recent = filled(dictionaries.RECENT_FIELDS << recent_bits, 0, np.int64)
            room = self.rows, self.codes, words, recent, used
            verdict, culprit = dictionaries.code_pages(
                pages, spans, slots, values, spellings, codes, *room
            )
            if verdict == layouts.SOUND:
                break
            if verdict != layouts.TABLE_FULL:
                raise self.damage(culprit)
            most *= GROWTH
        self.pages, values = pages, values[: used[dictionaries.DISTINCT]]
        self._held.append(codes)
        ends = (before[1::2] - before[::2]).cumsum().tolist()
        for column, end in zip(columns.values(), ends, strict=True):
            if not (column.is_parquet or column.dictionaries):
                column.codes = codes[end - self.partition.rows : end]
        spelled = spellings[: used[dictionaries.SPELLED]].tobytes()
        edges = [*values["at"].tolist(), len(spelled)]
        sizes = np.bincount(values["column"], minlength=len(columns)).tolist()
        bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
        for (name, column), texts, (start, stop) in zip(
            columns.items(), is_text.tolist(), bounds, strict=True
        ):
            try:
                column.values = self._spell(name, spelled, edges[start : stop + 1], texts)
            except UnicodeDecodeError:
                raise self.partition.not_text(name) from None

    def _spell(
        self, name: str, spelled: bytes, edges: list[int], is_text: bool
    ) -> list[str | None]:
        """Return a blank, and then each value as Polars prints it."""
        if is_text:
            return [None, *[spelled[a:b].decode() for a, b in itertools.pairwise(edges)]]
        words: Integers = np.frombuffer(spelled[edges[0] : edges[-1]], np.int64)
        if (kind := self.partition.kinds[name]) in INTEGERS:
            return [None, *map(str, words.astype(kind.lower()).tolist())]
        if kind == "Boolean":
            return [None, *("true" if word else "false" for word in words.tolist())]
        dtype = self.partition.types[name]
        if kind in FLOATS:
            bits = words if kind == "Float64" else words.astype(np.int32)
            series = pl.Series(bits.view(kind.lower()))
        else:
            series = pl.Series(words)
            if kind in CATEGORIES:
                series = series.cast(pl.Series(dtype=dtype).to_physical().dtype).cat.to(dtype)
        return [None, *series.cast(dtype).cast(pl.String).to_list()]
