"""Estimate the bytes that a row of a Parquet file takes once it is read."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import pyarrow as pa

from oddsmill.errors import InputError
from oddsmill.kernels.pages import layouts
from oddsmill.sources.parquet import cursors, listing
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import ARROW_ERRORS, CELL_BYTES, SAMPLED_ROWS, VARYING, Piece
from oddsmill.sources.types import CATEGORIES

if TYPE_CHECKING:
    from oddsmill.sources.parquet.files import ParquetSource

# One text that is longer than this is taken to be an exception among a dictionary's.
LONGEST_USUAL_TEXT = 1 << 12
LONG_DICTIONARY = 1 << 20
# A damaged footer can give any size, and must not make a partition of each row.
WIDEST_ROW = 1 << 20


def row_bytes(source: ParquetSource, kept: Sequence[str]) -> list[int]:
    """Return a width for each row group."""
    owners, known, widths = source.layout.owners, source.layout.cell_bytes, []
    sampled = [c for c in kept if c in owners and source.kinds[c] in VARYING]
    for group, sizes in enumerate(source.facts[:, :, listing.FULL_SIZE].tolist()):
        rows = max(source.bounds[group + 1] - source.bounds[group], 1)
        width = CELL_BYTES * len(kept)
        for column in sampled:
            size = sum(n for n, owner in zip(sizes, owners, strict=True) if owner == column)
            # A dictionary stores a repeated text once, so the footer's size can be far short.
            look = (column, size.bit_length(), rows.bit_length())
            if look not in known:
                known[look] = _sample_cell_bytes(source, column, group, size)
            width += max(size // rows, known[look])
        widths.append(min(max(width, max(sizes, default=0) // rows), WIDEST_ROW))
    return widths


def _sample_cell_bytes(source: ParquetSource, column: str, group: int, size: int) -> int:
    """Go by the first rows and the longest of the dictionary. Damage is reported later."""
    # pyarrow makes no dictionary of DELTA-encoded text, and is slow to make a long one.
    for coded in ([column], None) if size < LONG_DICTIONARY else (None,):
        with contextlib.suppress(*ARROW_ERRORS, InputError, StopIteration, KeyError):
            if not _may_repeat(source, column, group):
                return 0
            path = source.on_disk(source.extents([column], range(group, group + 1)))
            file = cursors.open_file(path, read_dictionary=coded)
            batches = cursors.batches(file, column, [group], SAMPLED_ROWS)
            (head := next(batches)).validate(full=True)
            if not pa.types.is_dictionary((cells := head.column(0)).type):
                return int(head.nbytes // len(head))
            texts, places = cells.dictionary, cells.indices.to_pylist()
            width = np.int64 if str(texts.type).startswith("large") else np.int32
            lengths = np.diff(np.frombuffer(texts.buffers()[1], width)[: len(texts) + 1])
            usual = lengths[[at for at in places if at is not None]].sum() // len(head)
            return int(max(usual, min(lengths.max(initial=0), LONGEST_USUAL_TEXT)))
    return 0


def _may_repeat(source: ParquetSource, column: str, group: int) -> bool:
    """Tell whether a chunk may store less than its cells hold.

    This also checks its pages, since pyarrow allocates whatever a page's header claims.
    """
    start, stop = source.bounds[group : group + 2]
    if start == stop:
        return False
    pages = _pages(Piece(source, start, min(start + SAMPLED_ROWS, stop)), column)
    if not len(pages) or source.kinds[column] in CATEGORIES:
        return True
    if pages["kind"][0] != layouts.DICTIONARY:
        return False
    # Ids have one entry for each row, until the dictionary is full and plain pages follow.
    # A dictionary that is longer than its chunk has unused texts, and the others may repeat.
    entries = int(pages["count"][0])
    pages = _pages(Piece(source, start, min(start + entries + 1, stop)), column)
    return bool(pages["count"] @ (pages["kind"] == layouts.INDEX_RUNS) != entries)


def _pages(piece: Piece, column: str) -> layouts.Pages:
    """List a column's pages for these rows, or none if the decoder cannot read them."""
    needs = cast("ParquetSource", piece.source).layout.needs
    chunks = listing.partition_chunks(head := Partition([piece], needs))
    chunks = chunks.compress(chunks["column"] == needs.columns.index(column))
    chunks["handled"] = chunks["type"] == layouts.TEXT
    with listing.leave_in_files(head, chunks, np.ones(len(chunks), np.bool_))[0]:
        return listing.list_pages(head, listing.NO_BYTES, chunks)
