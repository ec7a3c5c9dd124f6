"""The rows of a data file that its table has not deleted."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Integers
from oddsmill.sources.ahead import Fetch
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import Chunks, Piece, Source
from oddsmill.sources.tables.columns import Column
from oddsmill.sources.tables.files import FileOpener, TableFile
from oddsmill.sources.tables.folders import Table
from oddsmill.sources.tables.snapshot import DataFile, Keys, Snapshot
from oddsmill.sources.types import PLAIN_NUMBERS, TEXT
from oddsmill.system.imports import pl

STORED_ROWS = 1 << 18  # that are read at a time, however few of them are live


class LiveRows(Source):
    """Its rows are numbered without the deleted ones, and `stored_rows` leads back to the file."""

    has_deleted_rows = True

    def __init__(self, file: TableFile, deleted: Integers, needs: Needs) -> None:
        """`deleted` is sorted, and holds no row twice."""
        super().__init__(file.name, file.location)
        self._file, self._deleted, self._needs = file, deleted, needs
        self._live_before = deleted - np.arange(len(deleted))
        self.path, self.folder_values, self.notes = file.path, file.folder_values, file.notes
        self.types, self.kinds, self.layout = file.types, file.kinds, (LiveRows, file.layout)
        self.bounds = (file.bounds - deleted.searchsorted(file.bounds)).tolist()
        self._digest = xxhash.xxh3_64_hexdigest(deleted.data)

    @property
    def identity(self) -> str:
        return f"{self._file.identity}-{self._digest}"

    @property
    def content(self) -> str:
        return f"{self._file.content}-{self._digest}"

    def stored_rows(self, rows: Integers) -> Integers:
        return rows + self._live_before.searchsorted(rows, side="right")

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        frames = [
            pl.DataFrame(batch.kept(*columns)).filter(live)
            for batch, live in self._batches(start, stop)
        ]
        return pl.concat(frames) if frames else self._file.read(columns, 0, 0)

    def read_arrow(self, columns: Sequence[str], start: int, stop: int) -> dict[str, Chunks]:
        """Numbers and levels come from the file's pages, and levels never become text."""
        found: dict[str, Any] = {}
        kept = set(self._needs.kept) - set(self._needs.optional)
        levels = [name for name in columns if self.kinds[name] == TEXT and name not in kept]
        numbers = [name for name in columns if self.kinds[name] in PLAIN_NUMBERS]
        for batch, live in self._batches(start, stop):
            mask = pa.Array.from_buffers(
                pa.bool_(), len(live), [None, pa.py_buffer(np.packbits(live, bitorder="little"))]
            )
            for name, array in batch.from_pages(numbers).items():
                found.setdefault(name, []).append(array.filter(mask))
            for name in levels:
                coded = batch.coded(name)
                codes, values = coded.codes[live], pa.array(["", *coded.values[1:]], pa.string())
                indices = pa.array(codes, mask=None if codes.all() else codes == 0)
                array = pa.DictionaryArray.from_arrays(indices, values, safe=False)
                found.setdefault(name, []).append(array)
        return found

    def extremes(self, column: str) -> tuple[pl.Series, pl.Series] | None:
        return self._file.extremes(column)

    def fetch(self, start: int, stop: int, only: Sequence[str] = ()) -> list[Fetch]:
        first, last = self.stored_rows(np.array([start, stop - 1])).tolist()
        return self._file.fetch(first, last + 1, only)

    def row_bytes(self, kept: Sequence[str]) -> Sequence[int]:
        return self._file.row_bytes(kept)

    def check_unchanged(self) -> None:
        self._file.check_unchanged()

    def _batches(self, start: int, stop: int) -> Iterator[tuple[Batch, NDArray[np.bool_]]]:
        while start < stop:
            first, last = self.stored_rows(np.array([start, stop - 1])).tolist()
            end = min(last + 1, first + STORED_ROWS)
            live = np.ones(end - first, bool)
            live[self._deleted[slice(*self._deleted.searchsorted([first, end]))] - first] = False
            yield Batch(Partition([Piece(self._file, first, end)], self._needs), (), True), live
            start += int(live.sum())


class Deletes:
    """Finds the deleted rows of a snapshot's files."""

    def __init__(self, table: Table, snapshot: Snapshot) -> None:
        self._table, self._snapshot = table, snapshot
        self._opener = functools.cache(self._new_opener)
        self._keys = functools.cache(self._read_keys)

    def apply(self, file: DataFile, source: TableFile, needs: Needs) -> Source:
        if not (found := [*file.deleted, *self._matching(file)]):
            return source
        deleted = np.unique(np.concatenate(found))
        if not len(deleted):
            return source
        if deleted.dtype != np.int64 or deleted[0] < 0 or deleted[-1] >= source.rows:
            raise self._table.damaged(f"it deletes rows that {source.name} does not have")
        return LiveRows(source, deleted, needs)

    def _matching(self, file: DataFile) -> Iterator[Integers]:
        """Yield the rows that Iceberg's equality deletes remove. A blank equals a blank."""
        for columns in dict.fromkeys(keys.columns for keys in file.deleted_keys):
            gone = pl.concat(self._keys(k) for k in file.deleted_keys if k.columns == columns)
            ids = {column.name: str(column.id) for column in self._snapshot.columns}
            partition = {ids[n]: v for n, v in file.partition.items() if ids[n] in gone.columns}
            source = self._opener(columns).open(dataclasses.replace(file, partition=partition))
            for start in range(0, source.rows, STORED_ROWS):
                rows = _read(source, gone.columns, start, min(start + STORED_ROWS, source.rows))
                rows = rows.with_row_index().join(gone, gone.columns, "semi", nulls_equal=True)
                yield rows["index"].to_numpy().astype(np.int64) + start

    def _new_opener(self, columns: tuple[Column, ...]) -> FileOpener:
        """Columns go by their ids, since a dropped one can have the name of another."""
        renamed = [dataclasses.replace(column, name=str(column.id)) for column in columns]
        return FileOpener(self._table, renamed, Needs(kept=tuple(c.name for c in renamed)))

    def _read_keys(self, keys: Keys) -> pl.DataFrame:
        source = self._opener(keys.columns).open(DataFile(keys.path, None, {}))
        if source.constants:
            raise source.damaged("it lacks a column by which it deletes rows")
        return _read(source, [str(column.id) for column in keys.columns], 0, source.rows)


def _read(source: TableFile, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
    partition = Partition([Piece(source, start, stop)], Needs(kept=tuple(columns)))
    if start == stop:
        return pl.DataFrame(partition.read(columns))
    return pl.DataFrame(Batch(partition, (), True).kept(*columns))
