"""Records that Python hands over: frames, lazy frames and Arrow streams."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from oddsmill.errors import InputError
from oddsmill.sources import pandas_frames
from oddsmill.sources.arrays import few_chunks, to_chunks
from oddsmill.sources.needs import Needs
from oddsmill.sources.source import Chunks, Opened, Request, Source, expanded_bytes, reader_errors
from oddsmill.sources.spool import BLOCK_BYTES, Spool
from oddsmill.sources.types import PLAIN_NUMBERS
from oddsmill.sources.wrapped import Wrapping, to_polars
from oddsmill.system.imports import pl

BLOCK_ROWS, LONG_BLOCK_ROWS = 1 << 14, 1 << 16
HELD_BYTES = 32 << 20
# Polars' Categorical columns share one list of values, which may hold ids too.
FEW_CATEGORIES = 512
# Polars hands these to Arrow without a copy.
SHARED_TYPES = PLAIN_NUMBERS | {"String", "Enum", "Date"}


def open_frame(records: Any, request: Request) -> Opened | None:
    is_frame = isinstance(records, pl.LazyFrame) or hasattr(records, "__arrow_c_stream__")
    if not (is_frame or is_record(records)):
        return None
    source = frame_source(records, request.needs, request.out)
    return Opened(source.name, [source])


def frame_source(records: Any, needs: Needs, out: Path | None = None) -> FrameSource:
    if is_record(records):
        return FrameSource(_as_row(records, needs), needs, None, "The record")
    return FrameSource(records, needs, out)


def is_record(records: Any) -> bool:
    return isinstance(records, dict) or pandas_frames.is_row(records)


class FrameSource(Source):
    """A Polars frame or lazy frame, or anything with the Arrow C stream interface.

    A stream can be read only once and has no row count, so its needed columns are taken in first.
    Past a limit, they go to a temporary file, if the run has a result folder to put it beside.
    """

    partition_rows, is_columnar, is_frame = 1 << 20, True, True
    _with_nans: Sequence[str] = ()

    def __init__(
        self, records: Any, needs: Needs, out: Path | None, name: str = "The frame"
    ) -> None:
        super().__init__(name)
        is_held = isinstance(records, pl.DataFrame | pa.Table) or pandas_frames.is_pandas(records)
        self.lends_memory = pandas_frames.is_pandas(records)
        self._spool: Spool | None = None
        self._frame: Any = None
        self._has_folder = bool(out)
        try:
            is_polars = isinstance(records, pl.DataFrame | pl.LazyFrame)
            take = self._from_polars if is_polars else self._from_stream
            self._take_in(take(records, needs, bool(out) and not is_held), None if is_held else out)
        except reader_errors(ValueError, OverflowError) as error:
            # The library's own words can quote cells, so they stay in the cause.
            raise InputError(
                f"The frame cannot be read ({type(error).__name__}). Check that each of "
                f"{needs.required[:9]} is one column, with values of one type."
            ) from error

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        if isinstance(self._frame, pa.Table):
            frame = to_polars(self._frame.slice(start, stop - start).select(columns))
            return pl.DataFrame(
                [_nan_to_null(c) if c.name in self._with_nans else c for c in frame]
            )
        if self._spool is None:
            return pl.DataFrame(list(map(self._frame.get_column, columns))).slice(
                start, stop - start
            )
        blocks = self.blocks(start, stop)
        frame = pl.concat(self._spool.read(block, columns) for block in blocks)
        return frame.slice(start - self.bounds[blocks.start], stop - start)

    def read_arrow(self, columns: Sequence[str], start: int, stop: int) -> dict[str, Chunks]:
        if self._spool:
            return {}
        rows = self._frame.slice(start, stop - start)
        if isinstance(rows, pa.Table):
            return {name: few_chunks(rows[name]) for name in columns if name not in self._with_nans}
        shared = [name for name in columns if self.kinds[name] in SHARED_TYPES]
        if (
            len(shared) < rows.width / 2
            or not self._is_shared
            or (len(rows) > BLOCK_ROWS and rows.n_chunks("all") != [1] * rows.width)
        ):
            return {name: to_chunks(rows.get_column(name)) for name in shared}
        # One call for all columns takes a third of the time of one for each.
        batch = pa.RecordBatchReader.from_stream(rows.rechunk()).read_next_batch()
        arrays = dict(zip(rows.columns, batch.columns, strict=True))
        return {name: [arrays[name]] for name in shared}

    def read_raw(self, columns: Sequence[str], start: int, stop: int) -> dict[str, Chunks]:
        """Return some columns that `read_arrow` leaves out, in a form that serves only to score.

        pandas' floats have NaN for a blank. Polars' categories come with other columns' values.
        """
        if not isinstance(self._frame, pl.DataFrame):
            return {name: self._frame[name][start:stop].chunks for name in self._with_nans}
        found, entries_of = dict[str, Chunks](), functools.cache(_few_entries)
        for name in (name for name in columns if self.kinds.get(name) == "Categorical"):
            values = self._frame.get_column(name)
            if entries := entries_of(cast(pl.Categorical, values.dtype).categories):
                found[name] = [
                    pa.DictionaryArray.from_arrays(codes, entries, safe=False)
                    for codes in to_chunks(values[start:stop].to_physical())
                ]
        return found

    def detach(self) -> None:
        """Hold the rows as they are now, whatever is done to the caller's frame later."""
        if isinstance(frame := self._frame, pl.DataFrame):
            self._frame = frame.clone()
        elif self.lends_memory and self.rows:
            copies = [pa.concat_arrays(column.chunks) for column in frame.columns]
            self._frame, self.lends_memory = pa.table(copies, schema=frame.schema), False

    @functools.cached_property
    def _is_shared(self) -> bool:
        return SHARED_TYPES.issuperset(self.kinds.values())

    def row_bytes(self, kept: Sequence[str]) -> Sequence[int]:
        if self._spool:
            return self._spool.row_bytes
        # Measuring takes time, and saves no memory if the frame is small or its result is held too.
        return super().row_bytes(kept if self.rows > BLOCK_ROWS and self._has_folder else ())

    def _take_in(self, parts: Iterator[Any], out: Path | None) -> None:
        """With no `out`, there is one part. It stays a frame or a table, as it came."""
        if out:
            frames = (to_polars(part) if isinstance(part, pa.Table) else part for part in parts)
            held, size = [], 0
            for frame in frames:
                held.append(frame)
                if (size := size + expanded_bytes(frame)) > HELD_BYTES:
                    self._spool = Spool(itertools.chain(held, frames), out)
                    self.bounds = self._spool.bounds
                    return
        self._frame = pl.concat(held) if out else next(parts)
        # Planning takes time for each block, so a long frame has longer ones, all alike.
        rows = len(self._frame)
        step = (
            -(-rows // (rows // LONG_BLOCK_ROWS + 1)) if rows > 8 * LONG_BLOCK_ROWS else BLOCK_ROWS
        )
        self.bounds = [*range(0, rows, step), rows]

    def _from_polars(
        self, records: pl.DataFrame | pl.LazyFrame, needs: Needs, in_parts: bool
    ) -> Iterator[pl.DataFrame]:
        if isinstance(records, pl.DataFrame):
            schema = dict(zip(records.columns, records.dtypes, strict=True))
        else:
            schema = dict(records.collect_schema())
        needs = needs.of_frame(list(schema))
        wrapped = [n for n in needs.columns if isinstance(schema.get(n), pl.BaseExtension)]
        self.types = dict(schema)
        if wrapped:
            empty = pl.DataFrame(schema={name: schema[name] for name in wrapped})
            self.types |= self.polars_types(empty.to_arrow().schema, needs)
        if isinstance(records, pl.DataFrame):
            yield records
            return
        columns = _needed(list(self.types), needs)
        if in_parts:
            yield pl.DataFrame(schema={name: schema[name] for name in columns})
            yield from records.select(columns).collect_batches()
        else:
            yield records.select(columns).collect()

    def _from_stream(self, records: Any, needs: Needs, in_parts: bool) -> Iterator[pa.Table]:
        unused: list[str] = []
        if pandas_frames.is_pandas(records):
            unused = pandas_frames.column_names(records)
            records, self._with_nans = pandas_frames.to_table(
                records, _needed(unused, needs.of_frame(unused)), needs
            )
        stream = pa.RecordBatchReader.from_stream(records)
        needs = needs.of_frame([*stream.schema.names, *Wrapping.of(stream.schema, ()).named_ranges])
        self.types = dict.fromkeys(unused, pl.Unknown()) | self.polars_types(stream.schema, needs)
        columns = _needed(stream.schema.names, needs)
        schema = pa.schema(map(stream.schema.field, columns))
        # Batches are joined, since a stream may give a few rows at a time.
        batches, size = [], 0
        # An empty slice of string views comes out of a stream invalid.
        for batch in filter(len, stream):
            batches.append(batch.select(columns))
            if in_parts and (size := size + batches[-1].nbytes) > BLOCK_BYTES:
                yield pa.Table.from_batches(batches)
                batches, size = [], 0
        yield pa.Table.from_batches(batches, schema)


def _as_row(record: Any, needs: Needs) -> pa.Table:
    """Make a table of a dict or a pandas row. As in pandas, NaN is a blank."""
    cells = [(str(name), value) for name, value in record.items()]
    names, arrays = [name for name, _ in cells], []
    needed = needs.of_frame(names).columns
    for name, value in cells:
        try:
            array = pa.array([value if name in needed else None], from_pandas=True)
        except (pa.ArrowException, OverflowError):
            array = pa.array([[None]])
        if pa.types.is_nested(array.type):
            raise InputError(
                f"{name!r} is of type {type(value).__name__}, but a dict or a pandas row is one "
                "record, with one number or text in each column. For several, pass a frame."
            )
        arrays.append(array)
    return pa.table(arrays, names)


def _few_entries(categories: pl.Categories) -> pa.Array | None:
    texts = list(itertools.islice(categories, FEW_CATEGORIES))
    return to_chunks(pl.Series(texts, dtype=pl.String))[0] if len(texts) < FEW_CATEGORIES else None


def _nan_to_null(floats: pl.Series) -> pl.Series:
    return pl.Series(floats.name, floats.to_numpy(), nan_to_null=True)


def _needed(columns: list[str], needs: Needs) -> list[str]:
    """Return the needed columns that exist, or else one that gives the number of rows."""
    return [column for column in needs.columns if column in columns] or columns[:1]
