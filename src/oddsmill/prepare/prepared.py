"""A source as the job sees it: under the new names, and with only the rows that pass the filter."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, Self, cast

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Integers
from oddsmill.prepare.batches import PreparedBatch
from oddsmill.prepare.plans import Plan
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import PARTITION_BYTES, Partition
from oddsmill.sources.source import Piece, Source
from oddsmill.sources.store import check_columns
from oddsmill.sources.text.options import TextOptions
from oddsmill.system.classes import dataclass

MADE_BYTES = 16


@dataclass
class Selection:
    """How many rows of each block pass. A night stores all but the `masks`."""

    counts: list[int]
    has_failures: bool = False  # rows for which the filter cannot be computed
    joined: int = 0  # a digest of the rows that they are joined to
    masks: dict[int, NDArray[np.uint8]] = field(default_factory=dict)  # a bit for each row


class PreparedSource(Source):
    batch_type = PreparedBatch

    def __init__(self, stored: Source, plan: Plan) -> None:
        super().__init__(stored.name, stored.location)
        self.stored, self.plan, self.layout = stored.for_needs(plan.stored_needs), plan, plan
        self.types, self.bounds, self.notes = plan.types, stored.bounds, stored.notes
        self.folder_values, self.path = stored.folder_values, stored.path
        self.has_deleted_rows = stored.has_deleted_rows
        self.selection = Selection(np.diff(stored.bounds).tolist())
        for name in ("partition_rows", "is_columnar", "is_untyped", "is_compressed", "modified"):
            setattr(self, name, getattr(stored, name))

    def select(self, selection: Selection) -> Self:
        source = copy.copy(self)
        source.selection, source.bounds = selection, [0, *itertools.accumulate(selection.counts)]
        source.filtered = self.stored.rows - source.rows
        source.has_deleted_rows = self.stored.has_deleted_rows or source.filtered > 0
        return source

    def with_plan(self, plan: Plan) -> Self:
        source = copy.copy(self)
        source.plan = source.layout = plan
        return source

    def for_needs(self, needs: Needs) -> Self:
        source = self.with_plan(self.plan.for_needs(needs))
        source.stored = self.stored.for_needs(source.plan.stored_needs)
        return source

    def for_model(self, needs: Needs, text: TextOptions) -> Self:
        needs = dataclasses.replace(needs, order=())
        source = self.with_plan(Plan(self.plan.steps, self.stored, needs, self.plan.opened, text))
        headers, source.types = source.plan.headers, source.plan.types
        vars(source).pop("kinds", None)
        levels = frozenset((headers.get(name, name), level) for name, level in text.marker_levels)
        source.stored = self.stored.for_model(
            source.plan.stored_needs, TextOptions(marker_levels=levels)
        )
        return source

    def lacking(self, needs: Needs) -> list[str]:
        return self.plan.lacks or super().lacking(needs)

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        return self.read_pieces([Piece(self, start, stop)], columns)

    def read_pieces(self, pieces: Sequence[Piece], columns: Sequence[str]) -> pl.DataFrame:
        batch = PreparedBatch(Partition(pieces, self.plan.needs), (), use_pages=False)
        return pl.DataFrame(batch.kept(*columns))

    def fetch(self, start: int, stop: int, only: Sequence[str] = ()) -> list[Any]:
        pieces = self._holding(start, stop) if self.is_distant else []
        only = self.plan.stored_needs.required + list(self.plan.stored_needs.optional)
        return [fetch for p in pieces for fetch in self.stored.fetch(p.start, p.stop, only)]

    def _holding(self, start: int, stop: int) -> list[Piece]:
        """Return the stored rows that hold these. With a filter, they are whole blocks."""
        if not self.filtered:
            return [Piece(self.stored, start, stop)]
        pieces: list[Piece] = []
        for block in filter(self.selection.counts.__getitem__, self.blocks(start, stop)):
            first, end = self.stored.bounds[block : block + 2]
            first = pieces.pop().start if pieces and pieces[-1].stop == first else first
            pieces.append(Piece(self.stored, first, end))
        return pieces

    def stored_pieces(self, start: int, stop: int) -> tuple[list[Piece], Integers | None]:
        """Return the stored rows that hold these, and the places of these if they are not all."""
        pieces = self._holding(start, stop)
        if sum(piece.rows for piece in pieces) == stop - start:
            return pieces, None
        blocks = [block for block in self.blocks(start, stop) if self.selection.counts[block]]
        skipped = start - self.bounds[blocks[0]]
        places = np.flatnonzero(np.concatenate(list(map(self._mask, blocks))))
        return pieces, places[skipped : skipped + stop - start]

    def name_of(self, header: str) -> str:
        return self.plan.steps.recipe.rename.get(header, header)

    def stored_rows(self, rows: Integers) -> Integers:
        if self.filtered and len(rows):
            start = int(rows.min())
            pieces, places = self.stored_pieces(start, int(rows.max()) + 1)
            rows = rows - start if places is None else places[rows - start]
            rows = rows + pieces[0].start
            for before, piece in itertools.pairwise(pieces):
                rows[rows >= before.stop] += piece.start - before.stop
        return self.stored.stored_rows(rows)

    def _mask(self, block: int) -> NDArray[np.bool_]:
        (first, end), masks = self.stored.bounds[block : block + 2], self.selection.masks
        if self.selection.counts[block] == end - first:
            return np.ones(end - first, np.bool_)
        if block not in masks:  # It was counted on an earlier night.
            whole = PreparedSource(self.stored, self.plan).with_plan(self.plan.for_survey())
            cuts = itertools.pairwise([*range(first, end, self.partition_rows), end])
            parts = (Partition([Piece(whole, *cut)], Needs()) for cut in cuts)
            mask = np.concatenate([PreparedBatch(part, (), True).passes() for part in parts])
            if np.count_nonzero(mask) != self.selection.counts[block]:
                raise self.stored.damaged("its rows are not those of the earlier run")
            masks[block] = np.packbits(mask)
        return np.unpackbits(masks[block], count=end - first).view(np.bool_)

    def row_bytes(self, kept: Sequence[str]) -> Sequence[int]:
        """A row also stands for the filtered ones around it, which are read with it."""
        headers = [self.plan.plain[name] for name in kept if name in self.plan.plain]
        widths = np.add(self.stored.row_bytes(headers), MADE_BYTES * (len(kept) - len(headers)))
        if self.filtered:
            shares = np.diff(self.stored.bounds) / np.maximum(self.selection.counts, 1)
            widths = widths.clip(PARTITION_BYTES // self.partition_rows) * shares
        return list(widths.astype(int).tolist())

    @property
    def column_names(self) -> list[str]:
        return list({**self.plan.headers, **self.plan.steps.made})

    @functools.cached_property
    def categories(self) -> frozenset[str]:
        declared, plan = self.stored.categories, self.plan
        headers: Mapping[str, Any] = plan.plain | {n: plan.headers[n] for n in plan.recodings}
        return frozenset(name for name, header in headers.items() if header in declared)

    @functools.cached_property
    def date_orders(self) -> set[str]:
        return self.stored.date_orders

    @property
    def identity(self) -> str | None:
        """The preparation itself is part of a night's job, but what is joined differs by file."""
        identity, joined = self.stored.identity, self.selection.joined
        if identity is None or not joined:
            return identity
        return xxhash.xxh3_128_hexdigest(f"{identity} {joined}".encode())

    @property
    def token(self) -> str | None:
        return self.stored.token

    @property
    def content(self) -> str | None:
        return self.stored.content

    def check_unchanged(self) -> None:
        self.stored.check_unchanged()


def prepared(source: Source) -> PreparedSource:
    return cast(PreparedSource, source)


def check_prepared(sources: Sequence[PreparedSource], needs: Needs) -> None:
    for _, (source, *_) in itertools.groupby(sources, lambda source: source.plan):
        source.plan.check(source.stored)
        check_columns(source, needs, source.stored)
