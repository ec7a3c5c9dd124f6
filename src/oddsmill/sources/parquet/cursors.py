"""Read a column of a Parquet file page by page, through pyarrow.

Each thread's cursors stay where they stopped. Partitions are handed out in order, so a row group
that is cut into many is decoded once for each thread, and not once for each partition.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow._parquet import ParquetReader  # Its public home imports every cloud file system.

if TYPE_CHECKING:
    from oddsmill.sources.parquet.files import ParquetSource

BUFFER_BYTES = 1 << 18
# A batch grows by doubling, so one as long as a partition would take twice its memory.
BATCHES_PER_READ, FEWEST_ROWS = 16, 32


class Cursor:
    def __init__(self, file: ParquetReader, column: str, group: int, first: int, rows: int):
        """Start at a row `group`, whose `first` row is given, and decode `rows` at a time."""
        self._batches = batches(file, column, range(group, file.num_row_groups), rows)
        self._ahead: list[pa.RecordBatch] = []
        self.position = first

    def read(self, start: int, stop: int) -> pa.Table:
        taken = []
        while self.position < stop:
            batch = self._ahead.pop() if self._ahead else next(self._batches, None)
            if batch is None:
                raise pa.ArrowInvalid("fewer rows than declared")
            if len(batch) > stop - self.position:
                self._ahead.append(batch[stop - self.position :])
                batch = batch[: stop - self.position]
            if self.position + len(batch) > start:
                taken.append(batch[max(start - self.position, 0) :])
            self.position += len(batch)
        return pa.Table.from_batches(taken)


class _OfThread(threading.local):
    """The cursors of the file that a thread read last."""

    version: object = None
    file: ParquetReader
    cursors: dict[str, Cursor]


_of_thread = _OfThread()


def release() -> None:
    """Close this thread's file. A caller's thread, or a kept one, outlives the run."""
    vars(_of_thread).clear()


def open_file(path: str, **options: Any) -> ParquetReader:
    (file := ParquetReader()).open(
        pa.OSFile(path),
        buffer_size=BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
        **options,
    )
    return file


def batches(file: ParquetReader, column: str, groups: Sequence[int], rows: int) -> Any:
    leaves = [leaf for leaf, path in enumerate(file.column_paths) if path[0] == column]
    return file.iter_batches(rows, groups, leaves, use_threads=False)


def read(source: ParquetSource, column: str, start: int, stop: int) -> pa.Table:
    held, group = _of_thread, source.blocks(start, stop).start
    # A cursor's last batch can reach into any later row group.
    path = source.on_disk(source.extents([column], range(group, len(source.bounds))))
    if held.version != (version := (path, source.identity)):
        held.file, held.cursors, held.version = open_file(path), {}, version
    cursor, first = held.cursors.pop(column, None), source.bounds[group]
    if cursor is None or not first <= cursor.position <= start:
        cursor = Cursor(
            held.file, column, group, first, (stop - start) // BATCHES_PER_READ + FEWEST_ROWS
        )
    table = cursor.read(start, stop)
    if stop < source.rows:
        held.cursors[column] = cursor
    return table
