"""Decompress a partition's pages."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.kernels.arrays import ConstBytes, allocate
from oddsmill.kernels.pages import layouts, opening
from oddsmill.sources.parquet.listing import NO_BYTES, damage
from oddsmill.sources.partitions import Partition
from oddsmill.system.imports import deferred

deflate = deferred("deflate")

# Libraries expand these, and kernels the other two.
STREAMS = [layouts.ZSTD, layouts.GZIP]
OF_KERNELS = [layouts.UNCOMPRESSED, layouts.SNAPPY, layouts.LZ4]
CODECS = [*OF_KERNELS, *STREAMS]


def open_pages(
    partition: Partition, stored: ConstBytes, chunks: layouts.Chunks, pages: layouts.Pages
) -> list[ConstBytes]:
    """Point each page at its levels and values. Return the memory that those lie in."""
    codecs, streams = pages["codec"], dict.fromkeys(STREAMS, NO_BYTES)
    for codec in (codec for codec in STREAMS if codec in codecs):
        try:
            streams[codec] = _expand(stored, chunks, pages, codec)
        except (OSError, pa.ArrowException):
            culprit = _find_culprit(stored, chunks, pages, codec)
            raise damage(partition, chunks, culprit, layouts.BAD_STREAM) from None
    is_held = pages["descriptor"] == layouts.IN_MEMORY
    rooms = [] if is_held.all() else [_give_room(pages, ~is_held)]
    size = pages["full_size"] @ (is_held & ((codecs == layouts.SNAPPY) | (codecs == layouts.LZ4)))
    memory = [*streams.values(), allocate(int(size) + layouts.MARGIN, np.uint8)]
    verdict, culprit = opening.open_pages(stored, chunks, pages, *memory)
    if verdict != layouts.SOUND:
        raise damage(partition, chunks, culprit, verdict)
    return [stored, *memory, *rooms]


def _give_room(pages: layouts.Pages, is_streamed: NDArray[np.bool_]) -> ConstBytes:
    """Streamed pages share one room, and their dictionaries another, since texts point into it."""
    sizes = pages["levels_size"] + pages["size"] + pages["full_size"]
    size = int(sizes[is_streamed].max()) + opening.ROOM_MARGIN
    rooms = allocate(2 * size, np.uint8)
    places = rooms.ctypes.data + size * (pages["kind"] == layouts.DICTIONARY)
    pages["room_at"] = places * is_streamed
    return rooms


def _expand(
    stored: ConstBytes, chunks: layouts.Chunks, pages: layouts.Pages, codec: int
) -> ConstBytes:
    joined = allocate(int(pages["size"] @ (pages["codec"] == codec)), np.uint8)
    size, full_size = opening.join_frames(stored, chunks, pages, codec, joined)
    if full_size == 0:
        return NO_BYTES
    if codec == layouts.GZIP:
        return _inflate(joined, pages[pages["codec"] == codec], full_size)
    return np.frombuffer(pa.Codec("zstd").decompress(joined[:size], full_size), np.uint8)


def _inflate(joined: ConstBytes, pages: layouts.Pages, total: int) -> ConstBytes:
    """libdeflate is nearly twice as fast as pyarrow's zlib."""
    rest = (expanded := allocate(total, np.uint8)).data
    for size, full_size in pages[["size", "full_size"]][pages["full_size"] > 0].tolist():
        try:
            rest[:full_size] = deflate.gzip_decompress(joined[:size], full_size)
        except (deflate.DeflateError, ValueError) as error:  # The latter is for too few bytes.
            raise OSError from error
        joined, rest = joined[size:], rest[full_size:]
    return expanded


def _find_culprit(
    stored: ConstBytes, chunks: layouts.Chunks, pages: layouts.Pages, codec: int
) -> int:
    """Halve the pages until one is left that the codec refuses, and return its chunk."""
    while len(pages) > 1:
        first, second = pages[: len(pages) // 2], pages[len(pages) // 2 :]
        try:
            _expand(stored, chunks, first, codec)
            pages = second
        except (OSError, pa.ArrowException):
            pages = first
    return int(pages["chunk"][0])
