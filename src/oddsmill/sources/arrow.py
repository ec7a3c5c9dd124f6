"""Arrow IPC files, in the file format (Feather 2) or the stream format."""

from __future__ import annotations

import itertools
import mmap
import re
from collections.abc import Sequence

import pyarrow as pa

from oddsmill.sources.finding import RecordFile
from oddsmill.sources.local import FileSource
from oddsmill.sources.needs import Needs
from oddsmill.sources.source import Chunks
from oddsmill.sources.wrapped import to_polars
from oddsmill.system.flatbuffers import (
    BATCH_COMPRESSION,
    FOOTER_BATCHES,
    FOOTER_DICTIONARIES,
    MESSAGE_HEADER,
    blocks,
    follow,
    number,
)
from oddsmill.system.imports import pl

# The whole of a name, which has its length before it and a zero after it. A search is far quicker
# for a pattern that starts with plain text.
PANDAS_TYPE = re.compile(rb"pandas(?<=\0\0\0pandas)\.(interval|period)\0")
MESSAGE = re.compile(rb"\xff{4}(?!\0{4})")  # With no length, it would end a stream.
PLAIN = pa.string(), pa.large_string()


class IpcSource(FileSource):
    partition_rows, is_columnar = 1 << 19, True
    lends_memory = True

    def __init__(self, found: RecordFile, needs: Needs, alike: dict[bytes, IpcSource]) -> None:
        """`alike` holds the store's first file of each schema, and may grow."""
        super().__init__(found)
        self._describe(needs, alike)

    def _describe(self, needs: Needs, alike: dict[bytes, IpcSource]) -> None:
        with self.reading(), self.open() as file:
            self._is_stream = (head := file.read(8))[:6] != b"ARROW1"
            if self._is_stream:
                start, length = 8, int.from_bytes(head[4:], "little")
            else:
                file.seek(max(self.size - 10, 0))
                length = int.from_bytes(file.read(4), "little")
                start = max(self.size - 10 - length, 0)
            file.seek(start)
            described = file.read(min(length, self.size))
            self._pandas_types = [start + name.start() for name in PANDAS_TYPE.finditer(described)]
        with self.reading(), self._map() as file:
            schema = (reader := self._open(file, [])).schema
            self.is_compressed = _is_compressed(file, None if self._is_stream else described)
            if self.is_compressed:  # All its needed columns are expanded at once.
                self.partition_rows //= 2
            self._names: list[str] = schema.names
            if (first := alike.setdefault(schema.serialize().to_pybytes(), self)) is self:
                self.types = self.polars_types(schema, needs)
            self.types, self.wrapping, self.layout = first.types, first.wrapping, first.types
            if self._is_stream or self.is_compressed:
                reader = self._open(file, self._names[:1])
            if not self._is_stream:
                reader = map(reader.get_batch, range(reader.num_record_batches))
            self.bounds, self._offsets = [0], [0]
            # The buffers of plain text tell its size. A dictionary or a view may repeat a text.
            plain = () if self._is_stream or self.is_compressed else needs.kept
            self._text_bytes: dict[str, list[int]] = {
                field.name: [] for field in schema if field.name in plain and field.type in PLAIN
            }
            for batch in reader:
                for name, sizes in self._text_bytes.items():
                    sizes.append(batch[name].get_total_buffer_size() // max(len(batch), 1))
                self.bounds.append(self.rows + batch.num_rows)
                self._offsets.append(file.tell())
            # A stream has no footer, so only its end marker shows that no batch is missing.
            if self._is_stream and file.read_at(8, file.size() - 8) != b"\xff" * 4 + bytes(4):
                raise self.damaged("it is cut short")
            if not self._is_stream and _has_unlisted_batch(file, described):
                raise self.damaged("its footer leaves out some of its rows")

    def row_bytes(self, kept: Sequence[str]) -> Sequence[int]:
        sampled = super().row_bytes([name for name in kept if name not in self._text_bytes])
        known = (self._text_bytes[name] for name in kept if name in self._text_bytes)
        return [sum(sizes) for sizes in zip(sampled, *known, strict=True)]

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        table = self._table(columns, start, stop)
        with self.reading():
            table.validate(full=True)
            return to_polars(table)

    def read_arrow(self, columns: Sequence[str], start: int, stop: int) -> dict[str, Chunks]:
        table = self._table(columns, start, stop)
        return {name: table.column(name).chunks for name in columns}

    def _table(self, columns: Sequence[str], start: int, stop: int) -> pa.Table:
        blocks = self.blocks(start, stop)
        with self.reading(), self._map() as file:
            reader = self._open(file, columns)
            if not self._is_stream:
                batches = [reader.get_batch(block) for block in blocks]
            elif blocks.start == 0 or "dictionary" in str(reader.schema.types):
                batches = list(itertools.islice(reader, blocks.start, blocks.stop))
            else:
                # Only a dictionary makes a batch depend on those before it. The reader
                # still looks for the other columns' dictionaries ahead of its first batch.
                next(reader)
                file.seek(self._offsets[blocks.start])
                batches = list(itertools.islice(reader, len(blocks)))
            table = pa.Table.from_batches(batches).select(columns)
            table.validate()
            return table.slice(start - self.bounds[blocks.start], stop - start)

    def _map(self) -> pa.NativeFile:
        """Once pandas has registered its types, pyarrow misreads categories of them.

        So in a private mapping, their names get a capital, which makes them unknown to pyarrow.
        """
        if not self._pandas_types:
            # From a buffer, pyarrow reads at once. From a file, it waits for a thread of its own.
            with pa.memory_map(self.on_disk()) as whole:
                return pa.BufferReader(whole.read_buffer())
        with self.open() as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        for place in self._pandas_types:
            mapped[place] = ord("P")
        return pa.BufferReader(pa.py_buffer(mapped))

    def _open(self, file: pa.NativeFile, columns: Sequence[str]) -> pa.RecordBatchReader:
        # From a file, pyarrow copies the columns that it is told to pick, and maps them otherwise.
        picks = self._is_stream or self.is_compressed
        fields = [self._names.index(column) for column in columns if picks]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        file.seek(0)
        return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(file, options=options)


def _has_unlisted_batch(file: pa.NativeFile, footer: bytes) -> bool:
    """One wrong bit in the footer's count would hide the last batches, or all of them."""
    at = max(map(sum, blocks(footer, FOOTER_BATCHES)[1]), default=0)
    if not at:
        # The schema comes first. It is about as long as the footer, which repeats it.
        head = file.read_at(min(2 * len(footer) + 256, file.size() - len(footer)), 0)
        schema = len(head) - len(head[8:].lstrip(b"\0"))
        length = number(head, schema + 4) if MESSAGE.match(head, schema) else 0
        places = range(schema + 8 + max(length, 0) & -8, len(head), 8)
        at = next((place for place in places if MESSAGE.match(head, place)), 0)
    for block in sorted(blocks(footer, FOOTER_DICTIONARIES)[1]):
        at = sum(block) if at == block[0] else at
    return 0 < at < file.size() - len(footer) - 10 and bool(MESSAGE.match(file.read_at(8, at)))


def _is_compressed(file: pa.NativeFile, footer: bytes | None) -> bool:
    """Go by the first batch's header. pyarrow does not tell, so this reads Arrow's flatbuffers."""
    listed = blocks(footer, FOOTER_BATCHES)[1] if footer else [(0, 0, 0)]
    if not listed:
        return False
    file.seek(listed[0][0])
    for message in pa.ipc.MessageReader.open_stream(file):
        if message.type == "record batch":
            header = message.metadata.to_pybytes()
            batch = follow(header, number(header, 0), MESSAGE_HEADER)
            return bool(follow(header, batch, BATCH_COMPRESSION))
    return False
