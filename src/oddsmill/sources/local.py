"""What the sources that are files have in common, on a disk or in an object store."""

from __future__ import annotations

import functools
import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from oddsmill.errors import InputError
from oddsmill.sources.finding import RecordFile
from oddsmill.sources.source import Source

if TYPE_CHECKING:
    from oddsmill.sources.ahead import Fetch
    from oddsmill.sources.objects.reading import StoredObject

ENDING_BYTES = 1 << 16
# A part of `ingest`, named after its order, its origin and its digest. Each run links it anew,
# which moves its change time.
LASTING_PART = re.compile(r"part-(\d{15})-([0-9a-f]{12})-[0-9a-f]{8}\.parquet$")


def digest_ending(content: bytes | bytearray) -> int:
    return xxhash.xxh3_64_intdigest(memoryview(content)[-ENDING_BYTES:])


class FileSource(Source):
    location: str

    def __init__(self, file: RecordFile) -> None:
        name = str(file.path)  # `absolute` would take as long as reading a footer
        self.stored: StoredObject | None = None if isinstance(file.path, Path) else file.path
        is_whole = name[0] == "/" or self.stored
        super().__init__(name, name if is_whole else f"{os.getcwd().rstrip('/')}/{name}")  # noqa: PTH109
        self.path, self.folder_values = file.path, file.folder_values
        if self.location.encode(errors="replace").decode() != self.location:
            raise InputError(f"The path {self.location!r} is not UTF-8. Rename it.")
        self.stamp = self._stamp()
        self.modified = 0 if self.stored else self.stamp[1]
        if self.size == 0:
            raise InputError(f"{self.name} is empty (zero bytes). Restore it, or remove it.")

    @property
    def size(self) -> int:
        return int(self.stamp[0])

    def on_disk(self, extents: Iterable[range] | None = None) -> str:
        """Return a path for these bytes, by default all. Hold it until the file has been opened."""
        return self.stored.on_disk(extents) if self.stored else self.location

    def fetch(self, start: int, stop: int, only: Sequence[str] = ()) -> list[Fetch]:
        return [self.stored.fetch()] if self.stored else []

    def open(self, extents: Iterable[range] | None = None) -> io.BufferedReader:
        return open(self.on_disk(extents), "rb")  # noqa: PTH123

    def read_into(self, buffer: Any, start: int) -> None:
        """Fill a buffer from a place in the file, in few calls, since a store may have many."""
        try:
            descriptor = os.open(self.on_disk([range(start, start + len(buffer))]), os.O_RDONLY)
            try:
                size = os.preadv(descriptor, [buffer], start)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror}.") from error
        if size < len(buffer):
            if not size:
                self.check_unchanged()
                raise self.damaged("it is cut short")
            self.read_into(memoryview(buffer)[size:], start + size)

    @functools.cached_property
    def identity(self) -> str:
        """A digest that changes with the file's place, size, times or footer."""
        facts = (self.location, self.folder_values, self.stamp, self.footer_digest)
        return xxhash.xxh3_128_hexdigest(repr(facts).encode())

    @property
    def content(self) -> str:
        """A digest of the size and the footer, which a file keeps when it is moved or touched."""
        return f"{self.size}-{self.footer_digest:x}-{self.folder_values}"

    @functools.cached_property
    def footer_digest(self) -> int:
        ending = bytearray(min(self.size, ENDING_BYTES))
        self.read_into(ending, self.size - len(ending))
        return digest_ending(ending)

    def check_unchanged(self) -> None:
        if self._stamp() != self.stamp:
            raise InputError(
                f"{self.name} changed while it was read. Run again when it is complete."
            )

    def _stamp(self) -> tuple[Any, ...]:
        if self.stored:  # Each fetch checks its version.
            return self.stored.stamp
        try:
            status = os.stat(self.location)  # noqa: PTH116
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror}.") from None
        is_lasting = LASTING_PART.fullmatch(self.location.rpartition("/")[2])
        return status.st_size, status.st_mtime_ns, 0 if is_lasting else status.st_ctime_ns
