"""One score of a kept run, read by partitions or by rows."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.engine.executors import Workers
from oddsmill.errors import UsageError
from oddsmill.kernels.arrays import Integers
from oddsmill.results.nights import KeptRun
from oddsmill.results.parts import Part
from oddsmill.results.reading import part_schema, trusted_part
from oddsmill.sources.batch import Batch
from oddsmill.sources.faults import SUPERSEDED
from oddsmill.sources.finding import RecordFile
from oddsmill.sources.kept import kept_types
from oddsmill.sources.needs import Needs
from oddsmill.sources.new_arrays import number_array
from oddsmill.sources.parquet.files import ParquetSource
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import Chunks, Piece, Source
from oddsmill.sources.store import Store
from oddsmill.sources.types import Types, plain_kind
from oddsmill.sources.wrapped import polars_type, to_polars
from oddsmill.system.imports import compute, pl

# Rows that lie this close are read as one piece, since a piece costs as much as those between.
NEAR_ROWS, MOST_ROWS = 1 << 16, 1 << 18
FINDINGS = [kind + end for kind in ("risk", "scaled_risk") for end in ("", "_low", "_high")]


class StoredScores:
    def __init__(self, run: KeptRun, name: str | None) -> None:
        """`name` picks a model or a column of risks, where the run has several."""
        self.run, self.summary, folder = run, run.summary, run.folder
        if (verb := run.manifest.verb) != "score":
            raise UsageError(f"{folder} holds the result of {verb}, and not that of score.")
        scores = {score["name"]: score for score in self.summary["scores"]}
        if name not in scores and (name or len(scores) > 1):
            raise UsageError(
                f"Run {run.run} of {folder} holds the risks of {list(scores)}. Name one with "
                "`score=`."
            )
        self.score = scores[name or next(iter(scores))]
        self.parts = run.parts()
        self.schema = part_schema(folder, run.manifest, self.parts[0])
        self.key: str | None = self.summary["options"].get("key")
        self.kept: list[str] = self.summary["options"]["keep"]
        suffix = f"_{self.score['name']}" * (len(scores) > 1)
        self.unscaled = f"risk{suffix}"
        self.risk = (
            f"scaled_risk{suffix}" if self.summary["options"]["prevalence"] else self.unscaled
        )
        self.flag = None if self.score["threshold"] is None else f"flagged{suffix}"
        names = [*(self.kept or ("file", "row")), *(f"{each}{suffix}" for each in FINDINGS)]
        names += [f"flagged{suffix}", "disagree"]
        self.columns = [name for name in dict.fromkeys(names) if name in self.schema.names]
        self._layouts: dict[Needs, Any] = {}

    def of_run(self, run: KeptRun) -> StoredScores:
        """Return this score in another run, or whichever that run had in its place."""
        names = [score["name"] for score in run.summary["scores"]]
        if self.score["name"] in names or names[1:]:
            return StoredScores(run, self.score["name"])
        return StoredScores(run, None)

    def read(self, part: Part) -> pa.Table:
        return trusted_part(self.run.folder, self.run.manifest, part)

    def store(self, needs: Needs) -> Store:
        return Store([self._open(part, needs) for part in self.parts], needs, ())

    def take(self, rows: Integers, workers: Workers) -> pa.Table:
        """Return the `columns` of these rows, which ascend."""
        store = self._whole
        types, is_parquet = kept_types(store), self.parts[0]["file"].endswith(".parquet")

        def read(found: tuple[Partition, Integers]) -> pa.Table:
            partition, places = found
            if is_parquet:
                columns = Batch.of(partition, (), True).kept_arrays(types)
            else:
                columns = partition.arrays(self.columns)
                columns = {name: pa.chunked_array(chunks) for name, chunks in columns.items()}
            table = pa.Table.from_arrays([columns[name] for name in self.columns], self.columns)
            return self._plain(take(table, places))

        tables = list(workers.map(read, list(partitions_of(store, rows, not is_parquet))))
        empty = [pa.nulls(0, self.schema.field(name).type) for name in self.columns]
        return pa.concat_tables(tables or [self._plain(pa.Table.from_arrays(empty, self.columns))])

    @functools.cached_property
    def _whole(self) -> Store:
        return self.store(Needs(kept=tuple(self.columns)))

    def _plain(self, table: pa.Table) -> pa.Table:
        """Write out `file`, of which each part has its own dictionary."""
        coded = [pa.types.is_dictionary(kind) for kind in table.schema.types]
        columns = [
            cast(c, pa.large_string()) if d else c for c, d in zip(table, coded, strict=True)
        ]
        return pa.Table.from_arrays(columns, table.column_names)

    def _open(self, part: Part, needs: Needs) -> Source:
        if not part["file"].endswith(".parquet"):
            return _ArrowPart(self, part)
        part_schema(self.run.folder, self.run.manifest, part)  # It refuses a damaged one.
        file = RecordFile(self.run.folder / part["file"], "parquet", {})
        return ParquetSource(file, needs, self._layouts.setdefault(needs, {}))


class _ArrowPart(Source):
    """The manifest describes it, so it is mapped only while it is read."""

    partition_rows, is_columnar = 1 << 20, True

    def __init__(self, scores: StoredScores, part: Part) -> None:
        super().__init__(part["file"])
        self._scores, self._part, self.layout = scores, part, scores
        self.bounds, schema = [0, part["rows"]], scores.schema
        kinds = {field.name: plain_kind(field) for field in schema}
        self.types = Types(kinds, lambda: {field.name: polars_type(field) for field in schema})  # type: ignore[arg-type]
        if not all(kinds.values()):
            self.types = dict(self.types)

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        return to_polars(self._scores.read(self._part).select(columns).slice(start, stop - start))

    def read_arrow(self, columns: Sequence[str], start: int, stop: int) -> dict[str, Chunks]:
        table = self._scores.read(self._part).select(columns).slice(start, stop - start)
        return {name: table[name].chunks for name in columns}


def partitions_of(
    store: Store, rows: Integers, is_mapped: bool = False
) -> Iterator[tuple[Partition, Integers]]:
    """Yield partitions that hold these ascending rows of a store, each with their places in it.

    Where files are mapped, the rows between cost nothing.
    """
    starts = np.cumsum([0, *(source.rows for source in store.sources)])
    numbers = starts.searchsorted(rows, "right") - 1
    own = rows - starts[numbers]
    is_far = (np.diff(rows) > NEAR_ROWS) | (np.diff(own // MOST_ROWS) > 0)
    is_apart = (np.diff(numbers) > 0) | (is_far & (not is_mapped))
    edges = [0, *(np.flatnonzero(is_apart) + 1).tolist(), len(rows)] if len(rows) else []
    for first, end in itertools.pairwise(edges):
        piece = Piece(store.sources[numbers[first]], int(own[first]), int(own[end - 1]) + 1)
        yield Partition([piece], store.needs), own[first:end] - piece.start


def is_at_fault(rejected: pa.Table) -> Any:
    return np.array(rejected["reason"].to_pylist(), object) != SUPERSEDED


# pyarrow's own ways to do these import `pyarrow.compute` or pandas, which outlasts a short list.


def take(values: Any, places: Integers) -> Any:
    return compute.call_function("take", [values, number_array(places.astype(np.int64))])


def flagged_rows(flags: pa.ChunkedArray) -> Integers:
    if not len(flags):
        return np.zeros(0, np.int64)
    rows = compute.call_function("indices_nonzero", [flags])
    return np.frombuffer(rows.buffers()[1] or b"", np.int64, len(rows))


def cast(values: Any, kind: pa.DataType) -> Any:
    return compute.call_function("cast", [values], compute.CastOptions(kind))
