"""Small Arrow files, which pyarrow takes longer to open than kernels do to score.

One that has the schema of an earlier file is opened from its headers alone. The batches of many
are then put end to end as one stream, which pyarrow reads in one call.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from oddsmill.kernels.arrays import allocate
from oddsmill.sources.arrow import MESSAGE, IpcSource
from oddsmill.sources.local import ENDING_BYTES, digest_ending
from oddsmill.sources.needs import Needs
from oddsmill.sources.source import ARROW_ERRORS, CELL_BYTES, VARYING, Chunks, Piece
from oddsmill.system import flatbuffers
from oddsmill.system.flatbuffers import find, follow, number

SMALL_BYTES, JOINED_BYTES = 2 << 20, 4 << 20


class SmallIpcSource(IpcSource):
    # If it can be joined to others: the first file of its like, and each batch's start and size.
    _first: SmallIpcSource | None = None
    _spans: Sequence[tuple[int, int]] = ()

    def _describe(self, needs: Needs, alike: dict[bytes, Any]) -> None:
        key, batches = self._read_headers() if self.size <= SMALL_BYTES else (b"", [])
        if batches and (first := alike.get(key)):
            for name in ("types", "kinds", "wrapping", "layout", "is_compressed", "partition_rows"):
                setattr(self, name, getattr(first, name))
            self._first, self._names, self._pandas_types = first, first._names, []
            self._is_stream = False
            self.bounds = [0, *itertools.accumulate(rows for *_, rows in batches)]
        else:
            super()._describe(needs, alike)
            if not batches or self._pandas_types:
                return
            alike[key] = self._first = self
        self._spans = [(start, size) for start, size, _ in batches]

    def _read_headers(self) -> tuple[bytes, list[tuple[int, int, int]]]:
        """Return all that the file shares with its like, and each batch's start, size and rows.

        There are no batches if anything is unusual. Dictionaries have numbers of the file's own,
        and pyarrow gives any schema in this machine's byte order.
        """
        self.read_into(ending := bytearray(min(self.size, ENDING_BYTES)), self.size - len(ending))
        self.footer_digest, length = digest_ending(ending), number(ending, len(ending) - 10)
        if not (ending.endswith(b"ARROW1") and 0 < length < len(ending) - 10):
            return b"", []
        footer = bytes(ending[-10 - length : -10])
        _, dictionaries = flatbuffers.blocks(footer, flatbuffers.FOOTER_DICTIONARIES)
        if dictionaries or flatbuffers.is_big_endian(footer):
            return b"", []
        place, blocks = flatbuffers.blocks(footer, flatbuffers.FOOTER_BATCHES)
        batches, codecs = [], set()
        for start, head, body in blocks:
            if not (start >= 8 and head > 8 and 0 <= body < self.size - start - head):
                return b"", []
            self.read_into(header := bytearray(head), start)
            if not MESSAGE.match(header):  # Before Arrow 0.15, a message had no marker.
                return b"", []
            batch = follow(header, 8 + number(header, 8), flatbuffers.MESSAGE_HEADER)
            at = batch and find(header, batch, flatbuffers.BATCH_LENGTH)
            if not (at and 0 < (rows := number(header, at, 8)) <= 8 * self.size):
                return b"", []
            batches.append((start, head + body, rows))
            codecs.add(bool(find(header, batch, flatbuffers.BATCH_COMPRESSION)))
        return footer[: place.start] + footer[place.stop :] + bytes(sorted(codecs)), batches

    def row_bytes(self, kept: Sequence[str]) -> Sequence[int]:
        """Views point into the stream that they came in, so they hold all of it in memory."""
        if not (first := self._first) or (first is self and not self._has_views):
            return super().row_bytes(kept)
        texts = [name for name in kept if self.kinds.get(name) in VARYING]
        size = self.size if texts or first._has_views else 0
        # Only plain text is sure to be no larger than its file.
        if texts and (self.is_compressed or first._has_views):
            found = first._read_joined([Piece(self, 0, self.rows)], texts)
            size += sum(map(_expanded_bytes, itertools.chain(*found.values())))
        elif texts:
            size = max(size - first._fixed_bytes * self.rows, 0)
        return [CELL_BYTES * len(kept) + size // self.rows] * len(self._spans)

    @functools.cached_property
    def _schema_message(self) -> bytes:
        with self.reading(), self._map() as file:
            return bytes(self._open(file, []).schema.serialize())

    @property
    def _types(self) -> list[pa.DataType]:
        return list(pa.ipc.read_schema(pa.py_buffer(self._schema_message)).types)

    @functools.cached_property
    def _has_views(self) -> bool:
        return "_view" in str(self._types)

    @functools.cached_property
    def _fixed_bytes(self) -> int:
        """What a row's numbers and dates take."""
        return int(sum(kind.bit_width for kind in filter(pa.types.is_primitive, self._types)) // 8)

    def read_arrow_pieces(
        self, pieces: Sequence[Piece], columns: Sequence[str]
    ) -> dict[str, list[pa.Array]]:
        found: dict[str, list[pa.Array]] = {name: [] for name in columns}
        ends = itertools.accumulate(getattr(piece.source, "size", 0) for piece in pieces)

        def group_of(piece: Piece) -> tuple[int, SmallIpcSource | None]:
            return next(ends) // JOINED_BYTES, getattr(piece.source, "_first", None)

        for (_, first), group in itertools.groupby(pieces, group_of):
            some = list(group)
            joined = first and some[1:] and first._read_joined(some, columns)
            for name, chunks in (joined or super().read_arrow_pieces(some, columns)).items():
                found[name] += chunks
        return found

    def _read_joined(self, pieces: Sequence[Piece], columns: Sequence[str]) -> dict[str, Chunks]:
        """Return nothing for damage, which reading the files one by one will name."""
        spans, rows = [], []
        for source, start, stop in cast(Sequence[tuple[SmallIpcSource, int, int]], pieces):
            for block in source.blocks(start, stop):
                spans.append((source, *source._spans[block]))
                rows.append(source.bounds[block + 1] - source.bounds[block])
        at = len(self._schema_message)
        stream = allocate(at + sum(size for *_, size in spans), np.uint8)
        stream.data[:at] = self._schema_message
        for source, start, size in spans:
            source.read_into(stream.data[at : (at := at + size)], start)
        fields = list(map(self._names.index, columns))
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        try:
            table = pa.ipc.open_stream(pa.py_buffer(stream), options=options).read_all()
            table.validate()
            if list(map(len, table.column(0).chunks)) != rows:
                return {}
            first, start, _ = pieces[0]
            skipped = start - first.bounds[first.blocks(start, start + 1).start]
            table = table.slice(skipped, sum(piece.rows for piece in pieces)).combine_chunks()
        except ARROW_ERRORS:
            return {}
        return {name: table.column(name).chunks for name in columns}


def _expanded_bytes(array: pa.Array) -> int:
    """Many views may show one text. Each has four words, of which the first is its length."""
    if array.type not in (pa.string_view(), pa.binary_view()):
        return int(array.get_total_buffer_size())
    words = np.frombuffer(array.buffers()[1], np.uint32, 4 * len(array), 16 * array.offset)
    return int(words[::4].sum())
