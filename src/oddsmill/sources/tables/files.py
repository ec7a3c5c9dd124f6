"""A table's Parquet files as sources, with the table's names, types and partition values."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
import xxhash

from oddsmill.sources.finding import RecordFile
from oddsmill.sources.needs import Needs
from oddsmill.sources.parquet import cursors
from oddsmill.sources.parquet.files import Layout, ParquetSource
from oddsmill.sources.source import Chunks, Piece, Source
from oddsmill.sources.tables.columns import Column, field_id
from oddsmill.sources.tables.folders import Table
from oddsmill.sources.tables.snapshot import DataFile
from oddsmill.sources.types import CATEGORIES, TEXT, Types, kind_of, plain_kind
from oddsmill.sources.wrapped import Wrapping, polars_type, to_polars
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import pl

ADDED_LATER = "{} was written without the table's column {!r}, which is blank in all its rows."


@dataclass(frozen=True)
class Mapped:
    """Where the files of one schema have each needed column, by its name in the table."""

    plain: tuple[tuple[str, str], ...]  # stored in the table's type, so the page decoder takes it
    converted: tuple[tuple[str, str], ...]
    constant: tuple[str, ...]


class FileOpener:
    """Opens a table's files for one job. Those that are alike share what is worked out for them."""

    def __init__(self, table: Table, columns: Sequence[Column], needs: Needs) -> None:
        self._table, self._needs = table, needs
        self._all = {column.name: column for column in columns}
        self._columns = {name: self._all[name] for name in needs.columns if name in self._all}
        self._kinds = {name: _kind(column.type) for name, column in self._columns.items()}
        self._stored: dict[tuple[str, ...], tuple[Needs, dict[bytes, Layout]]] = {}
        self._mapped: dict[Any, Mapped] = {}
        self._layouts: dict[Any, Layout] = {}
        self._guess: tuple[str, ...] = ()

    def open(self, file: DataFile) -> TableFile:
        values = {name: _text(self._all[name], value) for name, value in file.partition.items()}
        found = RecordFile(file.path, "parquet", values)
        # Only its footer tells a file's names for the columns, which are mostly the last file's.
        stored = self._open(found, self._guess)
        if (key := (stored.layout, tuple(values))) not in self._mapped:
            self._mapped[key] = self._map(stored.layout.arrow_schema, values)
        mapped = self._mapped[key]
        if (names := tuple(name for _, name in mapped.plain)) != self._guess:
            stored, self._guess = self._open(found, names), names
        if file.rows not in (None, stored.rows):
            raise stored.damaged(f"it has {stored.rows:,} rows, and its table counts {file.rows:,}")
        if (key := (stored.layout, tuple(values))) not in self._layouts:
            self._layouts[key] = self._layout(stored.layout, mapped, values)
        source = TableFile(stored, self._layouts[key], mapped, self._columns, file.partition)
        source.notes = [
            ADDED_LATER.format(source.name, name)
            for name in mapped.constant
            if name in self._needs.predictors and name not in values
            if self._columns[name].default is None
        ][:1]
        return source

    def _open(self, found: RecordFile, names: tuple[str, ...]) -> ParquetSource:
        if names not in self._stored:
            self._stored[names] = Needs(kept=names), {}
        return ParquetSource(found, *self._stored[names])

    def _map(self, schema: pa.Schema, partition: Mapping[str, Any]) -> Mapped:
        fields, plain, converted, constant = list(schema), [], [], []
        has_names = any(column.stored_names for column in self._all.values())
        if not has_names and all(field_id(field) is None for field in fields):
            raise self._table.unsupported("data files with neither field ids nor a name mapping")
        for name, column in self._columns.items():
            # Delta's log has the last word on a partition's value, and in Iceberg the file has.
            is_logged = name in partition and self._table.format == "Delta"
            if is_logged or (field := column.among(fields)) is None:
                constant.append(name)
            elif self._is_plain(name, field):
                plain.append((name, field.name))
            else:
                converted.append((name, field.name))
        return Mapped(tuple(plain), tuple(converted), tuple(constant))

    def _is_plain(self, name: str, field: pa.Field) -> bool:
        kind, wanted = plain_kind(field), self._kinds[name]
        # Spark's INT96 timestamps look like nanoseconds, which cannot hold all their years.
        return (TEXT if kind in CATEGORIES else kind) == wanted and " ns " not in wanted

    def _layout(self, stored: Layout, mapped: Mapped, partition: Mapping[str, Any]) -> Layout:
        """Return the stored layout under the table's names."""
        names, columns = {theirs: ours for ours, theirs in mapped.plain}, self._columns
        owners, template = [names[owner] for owner in stored.owners], stored.template.copy()
        template["column"] = [self._needs.columns.index(owner) for owner in owners]
        # Text that is the same in all rows is quickest as a partition folder's.
        as_folders = {name for name in mapped.constant if self._kinds[name] == TEXT}
        as_folders |= partition.keys() - columns.keys()
        kinds = {n: self._kinds.get(n, "Unknown") for n in self._all if n not in as_folders}

        def find() -> dict[str, pl.DataType]:
            return {n: _type(columns[n].type) if n in columns else pl.Unknown() for n in kinds}

        types, wrapping = Types(kinds, find), Wrapping()
        return dataclasses.replace(
            stored, types=types, kinds=kinds, template=template, owners=owners, wrapping=wrapping
        )


class TableFile(ParquetSource):
    """A data file with all its rows. The page decoder sees its chunks under the table's names."""

    def __init__(
        self,
        stored: ParquetSource,
        layout: Layout,
        mapped: Mapped,
        columns: Mapping[str, Column],
        partition: Mapping[str, Any],
    ) -> None:
        vars(self).update(vars(stored))
        self.layout, self.types, self.kinds = layout, layout.types, layout.kinds
        self.wrapping, self._stored, self._columns = layout.wrapping, stored, columns
        self._mapped, self._plain = mapped, dict(mapped.plain)
        self.constants = {n: partition.get(n, columns[n].default) for n in mapped.constant}
        texts = {name: v for name, v in self.constants.items() if name not in self.kinds}
        self.folder_values = {**stored.folder_values, **texts}

    @functools.cached_property
    def identity(self) -> str:
        # A column that is dropped and added again keeps its name, and has other values.
        read = [self._columns[name] for name, _ in self._mapped.converted]
        facts = (self._stored.identity, self._mapped, self.constants, read)
        return xxhash.xxh3_128_hexdigest(repr(facts).encode())

    @property
    def content(self) -> str:
        return self._stored.content

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        return self.read_pieces([Piece(self, start, stop)], columns)

    def read_pieces(self, pieces: Sequence[Piece], columns: Sequence[str]) -> pl.DataFrame:
        files, found = [cast(TableFile, piece.source) for piece in pieces], {}
        if plain := [name for name in columns if name in self._plain]:
            stored = [Piece(f._stored, p.start, p.stop) for f, p in zip(files, pieces, strict=True)]
            names = [self._plain[name] for name in plain]
            frame = self._stored.read_pieces(stored, names)
            found = {name: frame[self._plain[name]].cast(self.types[name]) for name in plain}
        for name in (name for name in columns if name not in found):
            each = zip(files, pieces, strict=True)
            parts = [part for file, p in each for part in file._chunks(name, p.start, p.stop)]
            found[name] = pl.concat(to_polars(pa.table({name: part}))[name] for part in parts)
        return pl.DataFrame({name: found[name] for name in columns})

    def read_arrow(self, columns: Sequence[str], start: int, stop: int) -> dict[str, Chunks]:
        others = (name for name in columns if name not in self._plain)
        return {name: self._chunks(name, start, stop) for name in others}

    def extremes(self, column: str) -> tuple[pl.Series, pl.Series] | None:
        if column in self.constants and column in self.kinds:
            values = to_polars(pa.table({column: self._chunks(column, 0, len(self.facts))[0]}))
            return values[column], values[column]
        return super().extremes(column)

    def row_bytes(self, kept: Sequence[str]) -> Sequence[int]:
        plain = self._stored.row_bytes([self._plain[name] for name in kept if name in self._plain])
        others = [name for name in kept if name not in self._plain]
        return list(np.add(plain, Source.row_bytes(self, others)).tolist()) if others else plain

    def _chunks(self, name: str, start: int, stop: int) -> Chunks:
        column = self._columns[name]
        if name in self.constants or start == stop:
            return [column.filled(self.constants.get(name), stop - start)]
        with self.reading():
            read = cursors.read(self._stored, dict(self._mapped.converted)[name], start, stop)
            read.validate(full=True)
            return [column.conform(read.column(0).combine_chunks())]


def _kind(kind: pa.DataType) -> str:
    return plain_kind(pa.field("", kind)) or kind_of(_type(kind))


def _type(kind: pa.DataType) -> pl.DataType:
    return polars_type(pa.field("", kind))


def _text(column: Column, value: Any) -> str | None:
    """Spell a partition's value, as the name of a folder would."""
    if value is None or isinstance(value, str):
        return value
    return str(column.filled(value, 1)[0].as_py())
