"""Have Polars read text as codes, which spares it and the kernels a string for each row.

Within a streamed batch, Polars holds such a column as the file does: as indices into a dictionary.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from oddsmill.kernels.arrays import allocate
from oddsmill.kernels.pages.gathering import spread_codes
from oddsmill.sources.parquet.files import ParquetSource
from oddsmill.sources.parquet.listing import FULL_SIZE
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import Chunks, Piece, reader_errors
from oddsmill.sources.types import TEXT
from oddsmill.system.imports import pl

# Each batch takes several calls to Polars, which pay only if row groups are this long.
FEWEST_ROWS = 1 << 16
# A chunk with more bytes for each row has plain pages, or many values.
INDEX_BYTES = 2


def has_codes(partition: Partition, column: str) -> bool:
    """Tell whether a column is best read by `read_codes`."""
    is_text = partition.kinds.get(column) == TEXT
    return is_text and all(_is_coded(piece, column) for piece in partition.pieces)


def read_codes(partition: Partition, columns: Sequence[str]) -> dict[str, Chunks]:
    """Return dictionary arrays; or nothing after a failure, which a plain read then explains."""
    found: dict[str, list[pa.Array]] = {column: [] for column in columns}
    try:
        for source, start, stop in partition.pieces:
            with cast(ParquetSource, source).scanning(columns, start, stop) as lazy:
                batches = list(lazy.collect_batches())
            for batch in filter(len, batches):
                for column, array in _coded(batch):
                    found[column].append(array)
    except reader_errors():
        return {}
    return {name: each for name, each in found.items() if sum(map(len, each)) == partition.rows}


def _is_coded(piece: Piece, column: str) -> bool:
    source = piece.source
    # A subclass, such as a table's file, may hold a column under another name, or not at all.
    if not (type(source) is ParquetSource and source.suits_polars(column)):
        return False
    blocks, is_changed = source.blocks(piece.start, piece.stop), column in source.wrapping.changed
    if is_changed or piece.rows < FEWEST_ROWS * len(blocks):
        return False
    sizes = source.facts[blocks.start : blocks.stop, source.layout.owners.index(column), FULL_SIZE]
    rows = source.bounds[blocks.stop] - source.bounds[blocks.start]
    return bool(sizes.sum() <= INDEX_BYTES * rows)


def _coded(batch: pl.DataFrame) -> Iterator[tuple[str, pa.Array]]:
    """Polars is slow to cast a column that has nulls, so those are taken out, and put back."""
    # A comparison finds the nulls from the indices, while `is_null` makes every string first.
    marks = batch.select_seq(pl.all() == "").get_columns()
    full = [_as_categories(at) for at, mark in enumerate(marks) if not mark.has_nulls()]
    for series in batch.select_seq(full):
        yield series.name, _as_dictionary(series, series.to_physical().to_arrow())
    for at, mark in enumerate(marks):
        if mark.has_nulls():
            present = batch.select_seq(pl.nth(at)).filter(mark.is_not_null())
            series = present.select_seq(_as_categories(0)).to_series()
            yield mark.name, _as_dictionary(series, _with_nulls(series, mark.to_arrow()))


def _as_categories(place: int) -> pl.Expr:
    return pl.nth(place).cast(pl.Categorical(pl.Categories.random()))


def _with_nulls(series: pl.Series, mark: pa.Array) -> pa.Array:
    """Return the codes in the rows where `mark` is not null. The other cells are left unset."""
    bits, rows = mark.buffers()[0], mark.offset + len(mark)
    codes = series.to_physical().to_numpy().view(np.int32)
    spread_codes(codes, np.frombuffer(bits, np.uint8), mark.offset, out := allocate(rows, np.int32))
    buffers = [bits, pa.py_buffer(out)]
    return pa.Array.from_buffers(pa.uint32(), len(mark), buffers, mark.null_count, mark.offset)


def _as_dictionary(series: pl.Series, indices: pa.Array) -> pa.Array:
    """Polars' own conversion would number the values again."""
    entries = cast(pl.Categorical, series.dtype).categories.to_series().to_arrow()
    return pa.DictionaryArray.from_arrays(indices, entries, safe=False)
