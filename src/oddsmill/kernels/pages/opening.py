"""Expand a Parquet file's pages, and give each the addresses of its levels and its values."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstBytes, Record
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.machine import address_of, array_at, load, pread
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.blocks import expand_lz4, expand_snappy

GZIP_SMALLEST = 18
ROOM_MARGIN = 2 * layouts.MARGIN


@kernel
def join_frames(
    stored: ConstBytes, chunks: layouts.Chunks, pages: layouts.Pages, codec: int, joined: Bytes
) -> tuple[int, int]:
    """Put the Zstandard frames or the gzip members end to end, so that one call expands them all.

    Return the stream's size, and its size once expanded.
    """
    size = made = 0
    for page in pages:
        if page["codec"] != codec or not page["full_size"]:
            continue
        end = page["at"] + page["size"]
        if codec == layouts.GZIP and (
            page["size"] < GZIP_SMALLEST or load(stored, end - 4, 4) != page["full_size"]
        ):
            # Several members in one page, whose sizes only inflating would tell.
            chunks[page["chunk"]]["handled"] = page["full_size"] = 0
            continue
        source, target = stored[page["at"] : end], joined[size : size + page["size"]]
        for byte in range(len(source)):
            target[byte] = source[byte]
        size, made = size + page["size"], made + page["full_size"]
    return size, made


@step
def find_values(page: Record, at: int, size: int) -> bool:
    """Point a page at its expanded bytes. Version 1 levels come first, behind their length."""
    data, ahead = array_at(at, size, np.uint8), 0
    if page["levels"] == layouts.RUNS_INSIDE:
        if size < 4 or load(data, 0, 4) > size - 4:
            return False
        page["levels_at"], page["levels_size"] = at + 4, load(data, 0, 4)
        ahead = 4 + page["levels_size"]
    page["at"], page["size"] = at + ahead, size - ahead
    return True


@step
def expand(page: Record, source: ConstBytes, room: Bytes, enough: int) -> bool:
    if page["codec"] == layouts.SNAPPY:
        return expand_snappy(source, page["stored_size"], room, page["full_size"], enough)
    return expand_lz4(source, page["stored_size"], room, page["full_size"], enough)


@step
def fetch(page: Record) -> bool:
    """Read and expand a streamed page, in place of the last one. Return whether it is sound."""
    return fetch_start(page, page["full_size"])


@step
def fetch_levels(page: Record) -> bool:
    """Leave out the values, if an earlier `fetch` has shown where the levels end."""
    enough = 4 + page["levels_size"] if page["levels_size"] else page["full_size"]
    return fetch_start(page, min(enough, page["full_size"]))


@routine
def fetch_start(page: Record, enough: int) -> bool:
    if not page["room_at"]:
        return True
    levels, size = page["levels_size"] * (page["levels"] == layouts.RUNS), page["stored_size"]
    room = array_at(page["room_at"], levels + size + page["full_size"] + ROOM_MARGIN, np.uint8)
    if pread(page["descriptor"], room, levels + size, page["stored_at"] - levels) != levels + size:
        return False
    page["levels_at"], source = address_of(room), room[levels:]
    if page["codec"] == layouts.UNCOMPRESSED:
        return find_values(page, address_of(source), size)
    room = source[size + layouts.MARGIN :]
    return expand(page, source, room, enough) and find_values(
        page, address_of(room), page["full_size"]
    )


@kernel
def open_pages(
    stored: ConstBytes,
    chunks: layouts.Chunks,
    pages: layouts.Pages,
    of_zstd: ConstBytes,
    of_gzip: ConstBytes,
    room: Bytes,
) -> tuple[int, int]:
    """Take each page in memory from the stored bytes or a stream, or expand it into `room`.

    Return a verdict, and the chunk at fault.
    """
    for page in pages:
        if page["room_at"]:
            continue
        source, size = stored[page["at"] :], page["full_size"]
        page["levels_at"] = address_of(source) - page["levels_size"]
        if page["codec"] == layouts.UNCOMPRESSED:
            at, size = address_of(source), page["size"]
        elif page["codec"] == layouts.ZSTD:
            at, of_zstd = address_of(of_zstd), of_zstd[size:]
        elif page["codec"] == layouts.GZIP:
            at, of_gzip = address_of(of_gzip), of_gzip[size:]
        elif expand(page, source, room, size):
            at, room = address_of(room), room[size:]
        else:
            return layouts.BAD_STREAM, page["chunk"]
        if chunks[page["chunk"]]["handled"] and not find_values(page, at, size):
            return layouts.BAD_VALUES, page["chunk"]
    return layouts.SOUND, 0
