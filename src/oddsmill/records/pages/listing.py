"""List and check the pages of a shard's column chunks."""

import mmap
from pathlib import Path
from typing import cast

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Bytes, ConstBytes, allocate
from oddsmill.kernels.pages import headers, tables, thrift
from oddsmill.records.parquet import ParquetSource
from oddsmill.records.shards import Shard

# Reading the bytes between two chunks costs less than another call, up to here.
SMALL_GAP = 1 << 14


def shard_chunks(shard: Shard) -> tables.Chunks:
    """Return the shard's chunks by column, then by row."""
    parts = []
    for number, piece in enumerate(shard.pieces):
        blocks = piece.source.blocks(piece.start, piece.stop)
        part = cast(ParquetSource, piece.source).chunks[blocks.start : blocks.stop].copy().ravel()
        part["piece"] = number
        part["first_row"] += shard.bounds[number] - piece.start
        parts.append(part.view(np.int64))
    chunks = np.concatenate(parts).view(tables.CHUNK)
    chunks = chunks.compress(chunks["rows"] > 0)
    return chunks.take(np.argsort(chunks["column"], kind="stable"))


def read_chunks(shard: Shard, chunks: tables.Chunks) -> Bytes:
    """Read the chunks into one buffer, and point their `start` at it."""
    order = np.lexsort((chunks["start"], chunks["piece"]))
    pieces, starts = chunks["piece"][order], chunks["start"][order]
    ends = starts + chunks["size"][order]
    gaps = starts[1:] - ends[:-1]
    opens = np.append(True, (pieces[1:] != pieces[:-1]) | (gaps < 0) | (gaps > SMALL_GAP))
    span_starts = starts[opens]
    span_sizes = ends[np.append(opens[1:], True)] - span_starts
    places = np.cumsum(span_sizes) - span_sizes
    chunks["start"][order] += (places - span_starts)[np.cumsum(opens) - 1]
    stored = allocate(int(span_sizes.sum()), np.uint8)
    spans = np.column_stack([pieces[opens], span_starts, span_sizes, places]).tolist()
    for piece, start, size, place in spans:
        source = shard.pieces[piece].source
        with source.reading(), Path(source.name).open("rb") as file:
            file.seek(start)
            if file.readinto(stored.data[place : place + size]) != size:
                raise source.damaged("it is cut short")
    return stored


def list_pages(shard: Shard, stored: ConstBytes, chunks: tables.Chunks) -> tables.Pages:
    """Check the chunks' headers and checksums, and return the pages of those still handled."""
    fields = np.empty(thrift.FIELDS, np.int64)
    room = 4 * len(chunks) + int(chunks["values"] @ chunks["handled"]) // 8192
    while True:
        pages = allocate(min(room, len(stored)) + 1, tables.PAGE)
        verdict, number = headers.list_pages(stored, chunks, shard.rows, fields, pages)
        if verdict == tables.SOUND:
            return pages[:number]
        if verdict != tables.TABLE_FULL:
            raise damage(shard, chunks, number, verdict)
        room *= 8


def check_chunks(shard: Shard, chunks: tables.Chunks) -> None:
    """Check chunks that Polars will read. It verifies no checksum, and trusts some sizes."""
    for number, piece in enumerate(shard.pieces):
        own = chunks.compress(chunks["piece"] == number)
        with piece.source.reading(), Path(piece.source.name).open("rb") as file:
            piece.source.check_unchanged()
            # Mapped, so that only the headers are touched unless there are checksums.
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        list_pages(shard, np.frombuffer(mapped, np.uint8), own)


def damage(shard: Shard, chunks: tables.Chunks, index: int, verdict: int) -> InputError:
    column = shard.needs.columns[chunks["column"][index]]
    source = shard.pieces[int(chunks["piece"][index])].source
    return source.damaged(f"in the column {column!r}, {tables.DAMAGE[verdict]}")
