"""Parquet files: their footers from pyarrow, their rows from Polars."""

from __future__ import annotations

import base64
import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray
from pyarrow._parquet import ParquetReader  # Its public home imports every cloud file system.

from oddsmill.errors import InputError
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.footer import (
    FACTS,
    SMALLEST_CHUNK,
    UNREADABLE,
    has_mistyped_field,
    locate_chunks,
)
from oddsmill.kernels.pages.thrift import SCRATCH
from oddsmill.sources.finding import RecordFile
from oddsmill.sources.local import FileSource
from oddsmill.sources.needs import Needs
from oddsmill.sources.parquet import cursors, listing, widths
from oddsmill.sources.source import ARROW_ERRORS, Piece, reader_errors
from oddsmill.sources.types import INTEGERS, TEXTS, Types, kinds_of, plain_kind
from oddsmill.sources.wrapped import Wrapping, to_polars
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import pl, pq

if TYPE_CHECKING:
    from oddsmill.sources.ahead import Fetch

MAGIC = b"PAR1"
SIGNED_CELLS = {"INT32": layouts.INT32, "INT64": layouts.INT64}
UNSIGNED_CELLS = {"INT32": layouts.UINT32, "INT64": layouts.UINT64}
OTHER_CELLS = {
    **{("BYTE_ARRAY", kind): layouts.TEXT for kind in (*TEXTS, "Binary")},
    ("FLOAT", "Float32"): layouts.FLOAT32,
    ("DOUBLE", "Float64"): layouts.FLOAT64,
    ("BOOLEAN", "Boolean"): layouts.BITS,
    ("INT32", "Date"): layouts.INT32,
    ("INT64", "Datetime"): layouts.INT64,
}
UNITS = {"ms": "=milliseconds", "us": "=microseconds", "ns": "=nanoseconds"}
# pyarrow and Polars may differ on JSON, and on the time zone of an old writer's timestamps.
ODD_TYPES = re.compile("JSON|is_from_converted_type=true")
LONGEST_ROW_GROUP = (1 << 31) - 1
# With more row groups than this, parsing the footer again costs more than keeping it.
LONG_FOOTER = 32
USUAL_FOOTER = 1 << 14
RECENT_LAYOUTS = 8
INCONSISTENT = "its schema repeats a column or is inconsistent"


@dataclass(eq=False)
class Layout:
    """What files with the same schema share."""

    schema: pq.ParquetSchema
    arrow_schema: pa.Schema
    types: Mapping[str, pl.DataType]
    kinds: Mapping[str, str]
    leaves: NDArray[np.int64]  # the Parquet columns that the job reads
    template: layouts.Chunks  # a row for each, with the fields that follow from the schema
    flat: NDArray[np.bool_]  # whether each has one value for each row
    stored_schema: bytes | None  # the Arrow schema that the first file's writer stored
    first_file: ParquetSource
    needs: Needs
    wrapping: Wrapping
    owners: list[str]  # the column that each leaf belongs to
    old_times: set[str]  # the columns with INT96 timestamps
    # The bytes of a cell, in the first of each group of chunks that look alike in their footers.
    cell_bytes: dict[tuple[str, int, int], int]

    @functools.cached_property
    def suits_polars(self) -> bool:
        return _scanned_types(self.first_file.footer_path()) is not None

    def __getstate__(self) -> dict[str, Any]:
        """The schemas serve only to compare files, and a worker of a cluster needs none."""
        return vars(self) | dict.fromkeys(("schema", "arrow_schema", "stored_schema"))


class ParquetSource(FileSource):
    partition_rows, is_columnar = 1 << 20, True

    layout: Layout
    facts: NDArray[np.int64]  # the footer's word on each chunk, unchecked: row groups by leaves

    def __init__(self, found: RecordFile, needs: Needs, layouts: dict[bytes, Layout]) -> None:
        """Read the footer. `layouts` holds those of the store's other files, and may grow."""
        super().__init__(found)
        with self.reading():
            stored = self._read_footer()
            self._footer = range(self.size - len(stored), self.size)
            self.footer_digest = xxhash.xxh3_64_intdigest(stored)
            data, scratch = np.frombuffer(stored, np.uint8), np.empty(SCRATCH, np.int64)
            most = len(stored) // SMALLEST_CHUNK
            rows, facts = np.empty(most, np.int64), np.empty(most * FACTS, np.int64)
            groups, columns, total, start, stop = locate_chunks(data, scratch, rows, facts)
            # pyarrow takes ten times as long, so it reads only footers of a new form.
            form = xxhash.xxh3_128_digest(stored[:start] + stored[stop:-8])
            if form not in layouts or groups == UNREADABLE:
                reader = ParquetReader()
                reader.open(pa.BufferReader(MAGIC + stored))
                if has_mistyped_field(data, scratch):
                    raise self.damaged(INCONSISTENT)
                recent = itertools.islice(reversed(layouts.values()), RECENT_LAYOUTS)
                layouts[form] = self._find_layout(reader.metadata, needs, recent)
        self.layout = layouts[form]
        self.types, self.kinds = self.layout.types, self.layout.kinds
        self.wrapping = self.layout.wrapping
        width = len(self.layout.schema)
        if groups == UNREADABLE or (groups and columns != width):
            raise self.damaged("its footer does not list every column of every row group")
        table = facts[: groups * width * FACTS].reshape(groups, width, FACTS)
        self.facts, sizes = table.take(self.layout.leaves, axis=1), rows[:groups].tolist()
        self.bounds = [0, *itertools.accumulate(sizes)]
        if self.rows != total or not all(0 <= n <= LONGEST_ROW_GROUP for n in sizes):
            raise self.damaged("the row counts in its footer do not add up")

    def extents(self, columns: Iterable[str], groups: range) -> Iterator[range]:
        """Yield the places of the footer and of some chunks. Of other columns none are known."""
        owners, wanted = self.layout.owners, set(columns)
        yield self._footer if wanted.issubset(owners) else range(self.size)
        chunks = self.facts[groups.start : groups.stop, [owner in wanted for owner in owners]]
        yield from (range(at, at + size) for at, size, *_ in chunks.reshape(-1, FACTS).tolist())

    def footer_path(self) -> str:
        return self.on_disk([self._footer])

    def fetch(self, start: int, stop: int, only: Sequence[str] = ()) -> list[Fetch]:
        columns = (name for name in self.layout.owners if name in only or not only)
        extents = self.extents(columns, self.blocks(start, stop))
        return [self.stored.fetch(extents)] if self.stored else []

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        found: dict[str, pl.Series] = {}
        with self.reading():
            if scanned := [column for column in columns if self.suits_polars(column)]:
                # Polars lacks a few types and encodings, and refuses some footers that are sound.
                with contextlib.suppress(pl.exceptions.ComputeError):
                    found = self._scanned(scanned, start, stop).to_dict()
            for column in (column for column in columns if column not in found):
                table = cursors.read(self, column, start, stop)
                table.validate(full=True)
                found[column] = to_polars(table).to_series()
                if column in self.layout.old_times:
                    self._refuse_nanoseconds(found[column], start, stop)
        return pl.DataFrame(found)

    def read_pieces(self, pieces: Sequence[Piece], columns: Sequence[str]) -> pl.DataFrame:
        # Only the first and the last piece can be part of a long row group.
        ends = cast(list[ParquetSource], [pieces[0].source, pieces[-1].source])
        is_plain = not (self.wrapping.wrappers or self.wrapping.indexes)
        is_plain &= all(
            a.stop == a.source.rows and not b.start for a, b in itertools.pairwise(pieces)
        )
        if pieces[1:] and is_plain and all(s.suits_polars(c) for s in ends for c in columns):
            paths = [cast(ParquetSource, source)._path(columns, *rows) for source, *rows in pieces]
            rows, lazy = sum(p.rows for p in pieces), scan(paths)
            # After a failure, reading the files one by one names the one at fault.
            with contextlib.suppress(*reader_errors()):
                frame = lazy.select(columns).slice(pieces[0].start, rows).collect()
                if frame.height == rows:
                    return frame
        return super().read_pieces(pieces, columns)

    def row_bytes(self, kept: Sequence[str]) -> Sequence[int]:
        return widths.row_bytes(self, kept)

    def extremes(self, column: str) -> tuple[pl.Series, pl.Series] | None:
        layout = self.layout
        at = layout.owners.index(column) if column in layout.owners else None
        if at is None or layout.template["type"][at] == layouts.OPAQUE:
            return None
        dtype = self.types[column]
        if getattr(dtype, "time_zone", None) not in (None, "UTC"):
            return None  # Local time runs backwards once a year.
        # A writer may leave statistics out, or write some that cannot be read.
        with contextlib.suppress(*reader_errors(ValueError, TypeError, OverflowError)):
            (reader := ParquetReader()).open(pa.BufferReader(MAGIC + self._read_footer()))
            footer, leaf = reader.metadata, int(layout.leaves[at])
            noted = [footer.row_group(n).column(leaf).statistics for n in range(len(self.facts))]
            names = ("min_raw", "max_raw") if dtype.is_temporal() else ("min", "max")
            ends = [[getattr(s, n) if s and s.has_min_max else None for s in noted] for n in names]
            dtype = pl.String() if self.kinds[column] in TEXTS else dtype
            return pl.Series(ends[0]).cast(dtype), pl.Series(ends[1]).cast(dtype)
        return None

    @functools.cached_property
    def long_columns(self) -> set[str]:
        """Those with a chunk that is too long to load whole."""
        is_long = (self.facts[:, :, listing.FULL_SIZE] > listing.LONGEST_CHUNK).any(axis=0)
        return set(itertools.compress(self.layout.owners, np.ravel(is_long)))

    def suits_polars(self, column: str) -> bool:
        is_paged = column in self.layout.old_times or column in self.long_columns
        return self.layout.suits_polars and not is_paged

    @contextlib.contextmanager
    def scanning(self, columns: Sequence[str], start: int, stop: int) -> Iterator[pl.LazyFrame]:
        """Yield a query for some rows. Bytes that were fetched for it are held meanwhile."""
        path = self._path(columns, start, stop)
        lazy = _kept_scan(path, self) if len(self.bounds) > LONG_FOOTER else scan([path])
        yield lazy.select(columns).slice(start, stop - start)

    def _path(self, columns: Sequence[str], start: int, stop: int) -> str:
        return self.on_disk(self.extents(columns, self.blocks(start, stop)))

    def _scanned(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        with self.scanning(columns, start, stop) as lazy:
            return lazy.collect()

    def _refuse_nanoseconds(self, times: pl.Series, start: int, stop: int) -> None:
        if self.layout.suits_polars and times.dtype == pl.Datetime:
            exact = self._scanned([times.name], start, stop).to_series().to_physical()
            if (times.dt.year().is_between(1678, 2261) & (exact % 1000 != 0)).any():
                raise InputError(
                    f"The column {times.name!r} of {self.name} has INT96 timestamps with "
                    "nanoseconds, which would be lost. Save them as INT64 timestamps or as text."
                )

    def _read_footer(self) -> bytes:
        """Return the footer with the eight bytes that end the file."""
        ending = bytearray(min(self.size, USUAL_FOOTER))
        self.read_into(ending, self.size - len(ending))
        length = int.from_bytes(ending[-8:-4], "little") + 8
        if ending[-4:] != MAGIC or length + len(MAGIC) > self.size:
            raise InputError(
                f"{self.name} has no Parquet footer: it is truncated, still being written, "
                "encrypted or not Parquet. Restore it, or write it again."
            )
        if length > len(ending):
            self.read_into(ending := bytearray(length), self.size - length)
        return bytes(ending[-length:])

    def _find_layout(
        self, footer: pq.FileMetaData, needs: Needs, known: Iterable[Layout]
    ) -> Layout:
        schema, stored = footer.schema, (footer.metadata or {}).get(b"ARROW:schema")
        alike = [layout for layout in known if layout.schema.equals(schema)]
        for layout in alike:
            if stored and layout.stored_schema == stored:
                return layout
        # Field metadata stays in the comparison, since Polars keeps an Enum's levels there.
        arrow_schema = schema.to_arrow_schema().remove_metadata()
        written = _written_schema(stored, arrow_schema).with_metadata(footer.metadata or {})
        wrapping = Wrapping.of(written, needs.columns)
        for layout in (layout for layout in alike if layout.wrapping == wrapping):
            if layout.arrow_schema.equals(arrow_schema, check_metadata=True):
                return layout
        owners = [field.name for field in arrow_schema for _ in range(_leaf_count(field.type))]
        if len(owners) != len(schema):
            raise self.damaged(INCONSISTENT)
        numbers = {column: number for number, column in enumerate(needs.columns)}
        leaves = [leaf for leaf, owner in enumerate(owners) if owner in numbers]
        old_times = {
            owners[leaf] for leaf in leaves if schema.column(leaf).physical_type == "INT96"
        }
        # Polars reads these as nanoseconds, which reach only from 1677 to 2262. That is enough
        # only where the writer held them so.
        old_times -= {field.name for field in written if stored and "[ns" in str(field.type)}
        find = functools.partial(self._find_types, arrow_schema, needs, wrapping, old_times)
        is_odd = any(ODD_TYPES.search(str(schema.column(leaf).logical_type)) for leaf in leaves)
        is_odd = is_odd or bool(old_times or wrapping.changed)
        plain = None if is_odd else _plain_kinds(arrow_schema, written, needs)
        kinds = kinds_of(types := Types(plain, find) if plain else find())
        template, flat = np.zeros(len(leaves), layouts.CHUNK), []
        for chunk, leaf in zip(template, leaves, strict=True):
            column, owner = schema.column(leaf), owners[leaf]
            chunk["column"] = numbers[owner]
            chunk["optional"] = column.max_definition_level > 0
            kind = "Null" if owner in wrapping.wrappers else kinds.get(owner, "Null")
            chunk["type"] = _cell_type(column, kind)
            flat.append(column.max_repetition_level == 0)
        return Layout(
            schema,
            arrow_schema,
            types,
            kinds,
            np.array(leaves, np.int64),
            template,
            np.array(flat, bool),
            stored,
            self,
            needs,
            wrapping,
            [owners[leaf] for leaf in leaves],
            old_times,
            {},
        )

    def _find_types(
        self, schema: pa.Schema, needs: Needs, wrapping: Wrapping, old_times: set[str]
    ) -> dict[str, pl.DataType]:
        if (types := _scanned_types(self.footer_path())) is None:
            # That sets the wrapping by this schema, which lacks the writer's notes.
            types, self.wrapping = self.polars_types(schema, needs), wrapping
        elif len(types) != len(schema):
            raise self.damaged(INCONSISTENT)
        if old_times:
            in_microseconds = cursors.open_file(self.footer_path()).schema_arrow
            types |= to_polars(in_microseconds.empty_table().select(old_times)).schema
        return wrapping.types(types)


def _plain_kinds(read: pa.Schema, written: pa.Schema, needs: Needs) -> dict[str, str] | None:
    """Return the columns' kinds, if the needed ones are plain and both schemas agree on them."""
    kinds = dict.fromkeys(read.names, "Unknown")
    if len(kinds) != len(read) or read.names != written.names:
        return None
    for column in filter(kinds.__contains__, needs.columns):
        kind = plain_kind(read.field(column))
        if kind is None or kind != plain_kind(written.field(column)):
            return None
        kinds[column] = kind
    return kinds


def _scanned_types(path: str) -> dict[str, pl.DataType] | None:
    try:
        return dict(scan([path]).collect_schema())
    except reader_errors():
        return None


def scan(paths: list[str]) -> pl.LazyFrame:
    """Scan files of one layout, with none of Polars' own guesses about paths."""
    return pl.scan_parquet(
        paths, glob=False, hive_partitioning=False, parallel="none", credential_provider=None
    )


@functools.lru_cache(maxsize=2)
def _kept_scan(path: str, source: ParquetSource) -> pl.LazyFrame:
    lazy = scan([path])
    lazy.collect_schema()
    return lazy


def _written_schema(stored: bytes | None, inferred: pa.Schema) -> pa.Schema:
    """Parquet has no categories of numbers, so writers store Arrow's schema beside its own."""
    with contextlib.suppress(ValueError, *ARROW_ERRORS):
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored or b"")))
    return inferred


def _leaf_count(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(index).type) for index in range(kind.num_fields)) or 1


def _cell_type(column: pq.ColumnSchema, kind: str) -> int:
    """Return OPAQUE unless Polars' values are the stored ones."""
    physical, (kind, *details) = column.physical_type, kind.split()
    if column.max_repetition_level or column.max_definition_level > 1:
        return layouts.OPAQUE
    if kind in INTEGERS:
        known = UNSIGNED_CELLS if kind[0] == "U" else SIGNED_CELLS
        return known.get(physical, layouts.OPAQUE)
    if kind == "Datetime" and UNITS[details[0]] not in str(column.logical_type):
        return layouts.OPAQUE
    return OTHER_CELLS.get((physical, kind), layouts.OPAQUE)
