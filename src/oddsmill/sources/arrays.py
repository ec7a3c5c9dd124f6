"""List Arrow arrays as pages, so that kernels read their buffers where they lie."""

from __future__ import annotations

import array
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.kernels.pages import layouts
from oddsmill.sources.source import Chunks
from oddsmill.sources.types import CATEGORIES, PLAIN_NUMBERS, TEXT
from oddsmill.sources.values import to_numbers
from oddsmill.sources.wrapped import to_series
from oddsmill.system.imports import pl

NUMBER_TYPES = {
    pa.int8().id: layouts.INT8,
    pa.int16().id: layouts.INT16,
    pa.int32().id: layouts.INT32,
    pa.int64().id: layouts.INT64,
    pa.uint8().id: layouts.UINT8,
    pa.uint16().id: layouts.UINT16,
    pa.uint32().id: layouts.UINT32,
    pa.uint64().id: layouts.UINT64,
    pa.float32().id: layouts.FLOAT32,
    pa.float64().id: layouts.FLOAT64,
    pa.bool_().id: layouts.BITS,
}
TEXT_TYPES = {
    pa.string().id: layouts.STRINGS,
    pa.large_string().id: layouts.LARGE_STRINGS,
    pa.string_view().id: layouts.VIEWS,
}
CELL_TYPES = NUMBER_TYPES | TEXT_TYPES
DICTIONARY = pa.dictionary(pa.int8(), pa.string()).id
# As levels, these are coded by the integers that they are stored as.
STORED_AS_INTEGERS = {*CATEGORIES, "Date", "Datetime", "Time"}
MOST_CHUNKS = 32
# Memory delivers longer stretches faster, and the log-odds of this many rows still stay in cache.
PAGE_ROWS = 1 << 14
# Python looks at each value of a dictionary, which pays only if few are unused.
SPARE_ENTRIES = 256


def to_chunks(series: pl.Series, level: pl.CompatLevel | None = None) -> list[pa.Array]:
    """Copy a column into one chunk only if handling its chunks one by one would cost more."""
    chunks = series.get_chunks() if 1 < series.n_chunks() <= MOST_CHUNKS else [series]
    return [chunk.to_arrow(compat_level=level or pl.CompatLevel.newest()) for chunk in chunks]


def few_chunks(column: pa.ChunkedArray) -> Chunks:
    """Dictionaries stay apart, since their indices may be too narrow for all their values."""
    if column.num_chunks > MOST_CHUNKS and column.type.id in CELL_TYPES:
        column = pa.Table.from_arrays([column], [""]).combine_chunks()[0]
    return list(column.chunks)


def are_readable(chunks: Chunks, as_levels: bool) -> bool:
    known = CELL_TYPES if as_levels else NUMBER_TYPES
    for chunk in chunks:
        if (kind := chunk.type.id) == DICTIONARY:
            entries = chunk.dictionary
            if entries.null_count or len(entries) > len(chunk) + SPARE_ENTRIES:
                return False
            kind = entries.type.id
        if kind not in known:
            return False
    return True


def to_readable(series: pl.Series, as_levels: bool) -> list[pa.Array]:
    """Return the chunks in a type that kernels read, which is usually the one that they have."""
    kind = type(series.dtype).__name__
    if kind in PLAIN_NUMBERS or (as_levels and kind == TEXT):
        return to_chunks(series)
    if not as_levels:
        return to_chunks(to_numbers(series).floats)
    return to_chunks(series.to_physical() if kind in STORED_AS_INTEGERS else series.cast(pl.String))


def whole_pages(columns: Sequence[Chunks], held: list[Any]) -> tuple[layouts.Pages, list[int]]:
    """Return the columns' pages, and where each one's begin. `held` receives what they point at."""
    fields, firsts, width = array.array("q"), [], layouts.PAGE.itemsize // 8
    for chunks in columns:
        firsts.append(len(fields) // width)
        row = 0
        for chunk in filter(len, chunks):
            kind = layouts.PLAIN
            if isinstance(chunk, pa.DictionaryArray):
                fields.fromlist(_page(chunk.dictionary, layouts.DICTIONARY, row, held))
                kind, chunk = layouts.INDICES, chunk.indices
            fields.fromlist(_page(chunk, kind, row, held))
            row += len(chunk)
    return np.frombuffer(fields, layouts.PAGE), firsts


def list_pages(columns: Sequence[Chunks], held: list[Any]) -> tuple[layouts.Pages, list[int]]:
    """Do as `whole_pages`, and cut each array into blocks."""
    (pages, firsts), block = whole_pages(columns, held), PAGE_ROWS
    if pages["count"].max(initial=0) <= block:
        return pages, firsts
    is_cut = pages["kind"] != layouts.DICTIONARY
    blocks = np.where(is_cut, -(-pages["count"] // block), 1)
    pages, starts = pages.repeat(blocks), blocks.cumsum() - blocks
    done = (np.arange(len(pages)) - starts.repeat(blocks)) * block
    pages["first_row"] += done
    pages["skip"] += done
    np.minimum(pages["count"] - done, block, out=pages["count"], where=is_cut.repeat(blocks))
    return pages, starts[firsts].tolist()


def with_numbers(name: str, chunk: pa.DictionaryArray) -> pa.DictionaryArray:
    """Read each value of a dictionary once. What is no number becomes NaN."""
    floats = to_numbers(to_series(name, chunk.dictionary)).floats.to_numpy()
    entries = pl.Series(floats).to_arrow()
    return pa.DictionaryArray.from_arrays(chunk.indices, entries, safe=False)


def _page(chunk: pa.Array, kind: int, row: int, held: list[Any]) -> list[int]:
    """Return the fields of a PAGE."""
    validity, cells, *texts = chunk.buffers()
    cell_type, levels, table = CELL_TYPES[chunk.type.id], (layouts.NO_BITMAP, 0, 0), 0
    if chunk.null_count:
        levels = layouts.BITMAP, validity.address, validity.size
    if cell_type > layouts.TEXT:
        # Its address also tells this array from any other, so it is never empty.
        held.append(places := array.array("q"))
        for buffer in (*texts, None):
            places.extend(_place(buffer))
        table = places.buffer_info()[0]
    held.append(chunk)
    head, tail = (-1, kind, cell_type, row, len(chunk), -1), (chunk.offset, table, len(texts))
    return [*head, *_place(cells), 0, 0, *levels, *tail, 0, 0, 0, 0]


def _place(buffer: pa.Buffer | None) -> tuple[int, int]:
    return (0, 0) if buffer is None else (buffer.address, buffer.size)
