"""List and check the pages of a partition's column chunks."""

import itertools
import mmap
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Bytes, Integers, allocate
from oddsmill.kernels.pages import layouts, page_headers, thrift
from oddsmill.sources.partitions import Partition

if TYPE_CHECKING:
    from oddsmill.sources.parquet.files import ParquetSource

FULL_SIZE = 2  # among a chunk's facts
# Polars loads a whole chunk for any of its rows, so those past this size are read page by page.
LONGEST_CHUNK = 64 << 20
# Reading the bytes between two chunks costs less than another call, up to here.
SMALL_GAP = SMALL_CHUNK = 1 << 14
# Reading a shorter chunk whole takes less time than finding its pages.
NARROWED_CHUNK = 1 << 19
# A header holds its page's least and greatest value, which can be long text.
LONGEST_HEADER = 16 << 20
NO_BYTES = np.zeros(0, np.uint8)


def partition_chunks(partition: Partition) -> layouts.Chunks:
    """Return the partition's chunks by column, then by row, checked against their files' sizes."""
    facts, groups = [], []
    for number, piece in enumerate(partition.pieces):
        source = cast("ParquetSource", piece.source)
        blocks, shift = (
            source.blocks(piece.start, piece.stop),
            partition.bounds[number] - piece.start,
        )
        # Kernels clip pages at the partition's ends, and nowhere between.
        assert number == 0 or source.bounds[blocks.start] == piece.start
        assert piece is partition.pieces[-1] or source.bounds[blocks.stop] == piece.stop
        facts.append(source.facts[blocks.start : blocks.stop])
        groups += [
            (number, first + shift, end - first, source.size)
            for first, end in itertools.pairwise(source.bounds[blocks.start : blocks.stop + 1])
        ]
    numbers, first_rows, rows, file_sizes = np.array(groups).T
    start, size, full_size, values, codec = np.concatenate(facts).T
    chunks = source.layout.template.repeat(len(rows)).reshape(start.shape)
    chunks["piece"], chunks["first_row"], chunks["rows"] = numbers, first_rows, rows
    chunks["start"], chunks["size"], chunks["full_size"] = start, size, full_size
    chunks["values"], chunks["codec"], chunks["descriptor"] = values, codec, layouts.IN_MEMORY
    sound = (start >= 0) & (size >= 0) & (size <= file_sizes - start) & (full_size >= 0)
    sound &= (values == rows) | ~source.layout.flat[:, None]
    sound &= (codec >= layouts.UNCOMPRESSED) & (codec <= layouts.LZ4)
    if not sound.all():
        raise damage(partition, chunks.ravel(), int(sound.argmin()), layouts.BAD_FOOTER)
    by_column = np.argsort(source.layout.template["column"], kind="stable")
    return chunks.take(by_column, axis=0).compress(rows > 0, axis=1).ravel()


def read_chunks(partition: Partition, chunks: layouts.Chunks) -> Bytes:
    """Read the chunks that have no open file into one buffer, and point their `start` at it."""
    order = np.lexsort((chunks["start"], chunks["piece"]))
    if not len(order := order[chunks["descriptor"][order] == layouts.IN_MEMORY]):
        return NO_BYTES
    pieces, starts = chunks["piece"][order], chunks["start"][order]
    ends = starts + chunks["size"][order]
    gaps = starts[1:] - ends[:-1]
    opens = np.append(True, (pieces[1:] != pieces[:-1]) | (gaps < 0) | (gaps > SMALL_GAP))
    span_starts = starts[opens]
    span_sizes = ends[np.append(opens[1:], True)] - span_starts
    places = np.cumsum(span_sizes) - span_sizes
    chunks["start"][order] += (places - span_starts)[np.cumsum(opens) - 1]
    stored = allocate(int(span_sizes.sum()) + layouts.MARGIN, np.uint8)
    spans = np.column_stack([pieces[opens], span_starts, span_sizes, places]).tolist()
    for piece, start, size, place in spans:
        source = cast("ParquetSource", partition.pieces[piece].source)
        source.read_into(stored.data[place : place + size], start)
    return stored


def list_pages(partition: Partition, stored: Bytes, chunks: layouts.Chunks) -> layouts.Pages:
    """Check the chunks' headers and checksums, and return the pages of those still handled."""
    fields, window = np.empty(thrift.SCRATCH, np.int64), _window(chunks)
    room = 4 * len(chunks) + int(chunks["values"] @ chunks["handled"]) // 8192
    while True:
        pages = allocate(min(room, int(chunks["size"].sum())) + 1, layouts.PAGE)
        verdict, number = page_headers.list_pages(
            stored, window, chunks, partition.rows, fields, pages
        )
        if verdict == layouts.SOUND:
            return pages[:number]
        if verdict != layouts.TABLE_FULL:
            raise damage(partition, chunks, number, verdict)
        room *= 8


def check_chunks(partition: Partition, chunks: layouts.Chunks) -> None:
    """Check chunks that Polars will read. It verifies no checksum, and trusts some sizes."""
    # A small chunk costs less to read with the others than on its own.
    if (is_small := chunks["size"] <= SMALL_CHUNK).any():
        small = chunks.compress(is_small)
        list_pages(partition, read_chunks(partition, small), small)
    # pyarrow checks the long ones as it reads them, and not again for each of their partitions.
    is_walked = ~is_small & (chunks["full_size"] <= LONGEST_CHUNK)
    for _, walked in _by_file(partition, chunks, is_walked):
        list_pages(partition, NO_BYTES, walked)


def narrow(partition: Partition, chunks: layouts.Chunks) -> layouts.Chunks:
    """Cut the long chunks that reach outside the partition down to the pages that it needs."""
    is_cut = (chunks["first_row"] < 0) | (chunks["first_row"] + chunks["rows"] > partition.rows)
    is_cut &= chunks["size"] > NARROWED_CHUNK
    if not is_cut.any():
        return chunks
    chunks, is_cut = chunks.repeat(1 + is_cut), is_cut.repeat(1 + is_cut)
    for places, pairs in _by_file(partition, chunks, is_cut):
        fields = np.empty(thrift.SCRATCH, np.int64)
        verdict, at = page_headers.narrow_chunks(_window(pairs), pairs, partition.rows, fields)
        if verdict != layouts.SOUND:
            raise damage(partition, pairs, at, verdict)
        pairs["descriptor"] = layouts.IN_MEMORY
        chunks[places] = pairs
    return chunks


def damage(partition: Partition, chunks: layouts.Chunks, index: int, verdict: int) -> InputError:
    column = partition.needs.columns[chunks["column"][index]]
    return partition.damage(chunks["piece"][index], column, verdict)


def leave_in_files(
    partition: Partition, chunks: layouts.Chunks, chosen: NDArray[np.bool_]
) -> list[pa.OSFile]:
    """Give the chosen chunks a descriptor, which lasts as long as the files that are returned."""
    files = []
    for number in sorted(set(chunks["piece"][chosen].tolist())):
        source = cast("ParquetSource", partition.pieces[number].source)
        places = np.flatnonzero(chosen & (chunks["piece"] == number))
        extents = (range(at, at + n) for at, n in chunks[["start", "size"]][places].tolist())
        with source.reading():
            files.append(pa.OSFile(source.on_disk(extents)))
        chunks["descriptor"][places] = files[-1].fileno()
    return files


def _by_file(
    partition: Partition, chunks: layouts.Chunks, chosen: NDArray[np.bool_]
) -> Iterator[tuple[Integers, layouts.Chunks]]:
    """Yield the places of each file's chosen chunks, and a copy of those, with that file open."""
    for number in sorted(set(chunks["piece"][chosen].tolist())):
        some = chunks.take(places := np.flatnonzero(chosen & (chunks["piece"] == number)))
        with leave_in_files(partition, some, chosen[places])[0]:
            yield places, some


def _window(chunks: layouts.Chunks) -> Bytes:
    """Return room for a header of those chunks that are in open files."""
    longest = chunks["size"].max(initial=0, where=chunks["descriptor"] != layouts.IN_MEMORY)
    # Little of it is ever used, and only a map of its own leaves the rest untouched.
    room = mmap.mmap(-1, min(int(longest), LONGEST_HEADER), mmap.MAP_PRIVATE) if longest else None
    return np.frombuffer(room, np.uint8) if room else NO_BYTES
