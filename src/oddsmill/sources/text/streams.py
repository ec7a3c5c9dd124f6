"""Text that can be read only from its start: gzip, zstd and UTF-16."""

import codecs
import functools
import re
import threading
from typing import Any

import pyarrow as pa

# A zstd file may begin with a frame that readers skip, as pzstd writes.
CODECS = {"gzip": rb"\x1f\x8b", "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"}
WIDE_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
SKIPPED_BYTES = 1 << 20
MOST_FILES, MOST_STREAMS = 8, 16


def codec_of(head: bytes) -> str | None:
    """Go by content, since a download can unpack a file and keep its name."""
    return next((name for name, magic in CODECS.items() if re.match(magic, head)), None)


def wide_encoding(head: bytes) -> str | None:
    return next((name for name, marks in WIDE_ENCODINGS.items() if head.startswith(marks)), None)


def _head(location: str) -> bytes:
    with open(location, "rb", buffering=0) as stored:  # noqa: PTH123
        return stored.read(4)


def open_unpacked(location: str, head: bytes | None = None) -> pa.NativeFile:
    codec, file = codec_of(head or _head(location)), pa.OSFile(location)
    return pa.CompressedInputStream(file, codec) if codec else file


def open_text(location: str) -> pa.NativeFile:
    """Unpack a file, and turn a wide encoding into UTF-8. Only plain text is then seekable."""
    file = open_unpacked(location, head := _head(location))
    if not file.seekable():
        with open_unpacked(location, head) as unpacked:
            head = unpacked.read(4)
    encoding = wide_encoding(head)
    return pa.transcoding_input_stream(file, encoding, "utf-8") if encoding else file


class RangeReader:
    """Reads ranges of such text in linear time, if they are asked for roughly in order.

    Each stream stays where it stopped, and a range is read by the nearest one before it. So workers
    that overtake each other cost a few passes over the file, and not one for each range.
    """

    def __init__(self, location: str, length: int) -> None:
        self._location, self._length = location, length
        self._streams: list[tuple[int, pa.NativeFile]] = []
        self._lock = threading.Lock()

    def read_into(self, text: Any, start: int) -> int:
        with self._lock:
            before = [pair for pair in self._streams if pair[0] <= start]
            if nearest := max(before, key=lambda pair: pair[0], default=None):
                self._streams.remove(nearest)
            position, stream = nearest or (0, open_text(self._location))
            for at in range(position, start, SKIPPED_BYTES):
                stream.read(min(SKIPPED_BYTES, start - at))
            size: int = stream.readinto(text)
            if (stop := start + len(text)) < self._length:
                self._streams = [*self._streams, (stop, stream)][-MOST_STREAMS:]
            return size


@functools.lru_cache(maxsize=MOST_FILES)
def range_reader(location: str, stamp: object, length: int) -> RangeReader:
    """Return the reader that tasks share, for the version of a file that `stamp` names."""
    return RangeReader(location, length)
