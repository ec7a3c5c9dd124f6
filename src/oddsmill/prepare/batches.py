"""A batch of prepared records. Columns that are only renamed, recoded or filtered stay encoded."""

import dataclasses
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.model.basis import Basis
from oddsmill.prepare.plans import Plan
from oddsmill.prepare.preparation import in_rows, set_aside
from oddsmill.prepare.recoding import spelled
from oddsmill.sources import arrays
from oddsmill.sources.batch import Batch
from oddsmill.sources.encoded import Encoded
from oddsmill.sources.faults import Faults
from oddsmill.sources.kept import cast_kept
from oddsmill.sources.needs import Use
from oddsmill.sources.parquet.decoder import NO_PAGES
from oddsmill.sources.partitions import Partition
from oddsmill.sources.types import FLOATS, TEXT
from oddsmill.sources.values import Coded
from oddsmill.sources.wrapped import to_series
from oddsmill.system.classes import dataclass


class PreparedBatch(Batch):
    """Rows whose filter or columns cannot be computed are at fault from the start."""

    def __init__(self, partition: Partition, terms: Sequence[Basis], use_pages: bool) -> None:
        sources: list[Any] = [piece.source for piece in partition.pieces]
        plan: Plan = sources[0].plan
        self.partition, self.plan, self.faults = partition, plan, Faults(partition.rows)
        stored, self._selected = _stored_partition(partition, plan)
        ahead: Any = [
            types.SimpleNamespace(column=plan.plain[term.column], reads_levels=term.reads_levels)
            for term in terms
            if term.column in plan.plain
        ]
        self._stored = Batch(stored, ahead, use_pages)
        self.pages = self._stored.pages
        self._view: _View | None = None
        self._cells = _Cells(self._stored, self._selected)
        self.evaluate = plan.evaluator(self._cells.one_or_all)
        if plan.steps.filter and any(source.selection.has_failures for source in sources):
            set_aside(None, self.evaluate(plan.steps.filter), partition.rows, self.faults)
        for name, node in plan.made.items():
            set_aside(name, self.evaluate(node), partition.rows, self.faults)

    def passes(self) -> NDArray[np.bool_]:
        assert self.plan.steps.filter
        return in_rows(self.evaluate.keeps(self.plan.steps.filter), self.partition.rows).to_numpy()

    def encoded(self, use: Use) -> Encoded:
        plan, name = self.plan, use.column
        recoding = None if name in plan.made else plan.recodings.get(name)
        # Code 0 must stay a blank.
        is_recoded = recoding and use.as_levels and not recoding.fills_blanks
        if not (name in plan.plain or is_recoded):
            chunks = arrays.to_readable(self.kept(name)[name], use.as_levels)
            return Encoded(self.partition, NO_PAGES, {use: chunks})
        stored = self._stored.encoded(own := Use(plan.headers[name], use.as_levels))
        view = self._view
        if view is None or view.stored is not stored:
            view = self._view = _View(stored, self._selected, plan.headers)
        if use not in view.columns:
            column = stored.columns[own]
            if recoding:
                values = spelled(list(column.values), column.kind in FLOATS)
                values = recoding.of_values(values, plan.blanks(name))
                column = dataclasses.replace(column, kind=TEXT, values=values)
            view.columns[use] = column
        return view

    def kept(self, *only: str) -> dict[str, pl.Series]:
        names = only or self.partition.needs.kept
        return {
            name: in_rows(self._column(name), self.partition.rows).alias(name) for name in names
        }

    def kept_arrays(self, types: Mapping[str, pl.DataType]) -> dict[str, pa.ChunkedArray]:
        plain = {name: self.plan.plain[name] for name in types if name in self.plan.plain}
        stored = self._stored.kept_arrays({header: types[name] for name, header in plain.items()})
        rows = None if self._selected is None else pl.Series(self._selected).to_arrow()
        found = {n: stored[h] if rows is None else stored[h].take(rows) for n, h in plain.items()}
        for name in types.keys() - plain.keys():
            cells = cast_kept(self.kept(name)[name], types[name], self.partition)
            chunks = arrays.to_chunks(cells, pl.CompatLevel.oldest())
            is_lent = self._stored.partition.pieces[0].source.lends_memory
            found[name] = pa.chunked_array([pa.concat_arrays(chunks)] if is_lent else chunks)
        return {name: found[name] for name in types}

    def slow_columns(self) -> dict[str, str]:
        return self._stored.slow_columns()

    def _column(self, name: str) -> pl.Series:
        if name in self.plan.made:
            return self.evaluate(self.plan.made[name]).cells
        if name in self.plan.plain:
            return self._cells.read(self.plan.plain[name])
        if name in self.plan.recodings:
            return self.plan.cells(name, self._cells.one_or_all)
        return self.partition.read([name])[name]


@dataclass(frozen=True)
class _Cells:
    """Reads stored columns. It is apart from the batch, so that no cycle keeps their memory."""

    stored: Batch
    selected: Integers | None

    def read(self, header: str) -> pl.Series:
        if self.stored.partition.kinds.get(header) == "Date":
            chunks = self.stored.kept_arrays({header: pl.Date()})[header].chunks
            cells = pl.concat(to_series(header, chunk) for chunk in chunks)
        else:
            cells = self.stored.kept(header)[header]
        return cells if self.selected is None else cells.gather(self.selected)

    def one_or_all(self, header: str) -> pl.Series:
        partition = self.stored.partition
        if (
            header not in partition.types
            and len(one := set(partition.folder_values_of(header))) == 1
        ):
            return pl.Series(list(one), dtype=pl.String)
        return self.read(header)


class _View(Encoded):
    """Stored pages under other names and values, of whose rows only some may be `selected`."""

    def __init__(
        self, stored: Encoded, selected: Integers | None, headers: Mapping[str, str]
    ) -> None:
        vars(self).update(vars(stored))
        self.stored, self.selected, self.columns, self._headers = stored, selected, {}, headers
        self.damage = stored.damage  # type: ignore[method-assign]

    def coded(self, name: str) -> Coded:
        coded = super().coded(name)
        return coded if self.selected is None else coded.take(self.selected)

    def floats(self, name: str, may_share: bool = False) -> Floats:
        floats = self.stored.floats(self._headers[name], may_share)
        return floats if self.selected is None else floats.take(self.selected)

    def shared(self, name: str) -> NDArray[Any] | None:
        return self.stored.shared(self._headers[name]) if self.selected is None else None

    def blank_rows(self, use: Use) -> Integers:
        rows = super().blank_rows(use)
        if self.selected is None:
            return rows
        places = self.selected.searchsorted(rows)
        return places.compress(self.selected.take(places, mode="clip") == rows)


def _stored_partition(partition: Partition, plan: Plan) -> tuple[Partition, Integers | None]:
    """Return the stored rows, less the blocks where none passes, and the places of its own."""
    sources: list[Any] = [piece.source for piece in partition.pieces]
    found = [
        s.stored_pieces(p.start, p.stop) for s, p in zip(sources, partition.pieces, strict=True)
    ]
    stored = Partition([piece for pieces, _ in found for piece in pieces], plan.stored_needs)
    if stored.rows == partition.rows:
        return stored, None
    parts, at = [], 0
    for pieces, places in found:
        rows = sum(piece.rows for piece in pieces)
        parts.append(np.arange(at, at + rows) if places is None else places + at if at else places)
        at += rows
    places = np.concatenate(parts) if parts[1:] else parts[0]
    stored = stored.slice(first := int(places[0]), int(places[-1]) + 1)
    return stored, None if stored.rows == partition.rows else places - first
