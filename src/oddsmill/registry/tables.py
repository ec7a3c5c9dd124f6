"""The findings and the registry, as `match` reads them."""

import collections
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from oddsmill.errors import InputError
from oddsmill.records.columns import ShardColumns
from oddsmill.records.faults import BLANK
from oddsmill.records.kept import cast_kept, kept_types
from oddsmill.records.shards import Shard, plan_shards
from oddsmill.records.store import Store
from oddsmill.records.values import Coded
from oddsmill.registry import places
from oddsmill.registry.cells import (
    Dates,
    ids_of,
    look_up,
    stage_of,
)
from oddsmill.registry.linking import DETAILS
from oddsmill.studies.birads import category_of

UNREAD = 0


@dataclass(frozen=True)
class Columns:
    """The names of one file's columns."""

    patient: str
    date: str
    side: str
    quadrant: str
    birads: str | None = None
    exam: tuple[str, ...] = ()
    descriptors: tuple[str, ...] = ()


class Table:
    """The findings or the registry, read shard by shard."""

    def __init__(self, store: Store, names: Columns, date_order: str | None, workers: int) -> None:
        self.store, self.names, self.types = store, names, kept_types(store)
        self.shards = plan_shards(store, workers, taper=False)
        self.starts = [0, *itertools.accumulate(shard.rows for shard in self.shards)]
        self._dates = Dates(store, names.date, date_order)

    def kept(self, columns: ShardColumns, *names: str) -> dict[str, pl.Series]:
        found = columns.kept(*names) if names else {}
        return {n: cast_kept(own, self.types[n], columns.shard) for n, own in found.items()}

    def keys(self, columns: ShardColumns) -> tuple[pl.DataFrame, collections.Counter[str]]:
        """Return `patient, date, side, quadrant`, and count the places that are not understood."""
        names, unread = self.names, collections.Counter[str]()
        kept = self.kept(columns, names.patient, names.date)
        found: dict[str, Any] = {
            "patient": ids_of(kept[names.patient]),
            "date": self._dates.of(kept[names.date], columns.shard),
        }
        for role, read, anywhere in (
            ("side", places.side_of, places.ANY_SIDE),
            ("quadrant", places.quadrant_of, places.ANY_QUADRANT),
        ):
            column = getattr(names, role)
            bits = found[role] = look_up(columns.coded(column), read, np.uint8, anywhere, UNREAD)
            if missed := len(bits) - int(np.count_nonzero(bits)):
                unread[column], bits[bits == UNREAD] = missed, anywhere
        if names.birads:
            is_read = look_up(
                columns.coded(names.birads),
                lambda key: bool(category_of(key)),
                np.bool_,
                True,
                False,
            )
            unread += collections.Counter({names.birads: len(is_read) - int(is_read.sum())})
        return pl.DataFrame(found), unread

    def whole(self, columns: ShardColumns) -> tuple[dict[str, Any], dict[str, Coded]]:
        """Return every column as Arrow, and the codes of those that were read as such."""
        coded = {
            name: columns.coded(name)
            for name in self.store.needs.optional
            if self.types[name] == columns.shard.types.get(name) == pl.String
        }
        plain = self.kept(columns, *(name for name in self.types if name not in coded))
        arrays = {n: _to_arrow(coded[n]) if n in coded else plain[n].to_arrow() for n in self.types}
        return arrays, coded

    def date(self, cells: Any, shard: Shard) -> pl.Series:
        return self._dates.of(pl.Series(cells), shard)


def read_tumours(registry: Table) -> tuple[pl.DataFrame, collections.Counter[str]]:
    """Return each tumour once, with its `stage` and `size_mm` where the registry has them."""
    frames, unread = [], collections.Counter[str]()
    for shard in registry.shards:
        columns = ShardColumns(shard, [], use_pages=True)
        frame, own = registry.keys(columns)
        stages, sizes = (np.full(shard.rows, np.nan) for _ in DETAILS)
        if "stage" in registry.types:
            stages = look_up(columns.coded("stage"), stage_of, np.float64, np.nan, -1)
            own["stage"], stages[stages < 0] = int((stages < 0).sum()), np.nan
        if "size_mm" in registry.types:
            sizes = columns.numbers(["size_mm"])["size_mm"]
            sizes = np.where(np.isfinite(sizes), sizes, np.nan)
            own["size_mm"] = int((columns.faults.frame()["reason"] != BLANK).sum())
        frames.append(frame.with_columns(stage=stages, size_mm=sizes).fill_nan(None))
        unread += own
    types = {"patient": pl.String, "date": pl.Date, "side": pl.UInt8, "quadrant": pl.UInt8}
    empty = pl.DataFrame(schema=types | dict.fromkeys(DETAILS, pl.Float64))
    entries = pl.concat(frames or [empty])
    if nameless := entries["patient"].null_count():
        raise InputError(
            f"{nameless:,} entries of the registry have no {registry.names.patient!r}, so any "
            "finding could be their cancer. Complete them, or remove them."
        )
    return entries.group_by(*types, maintain_order=True).max(), unread


def _to_arrow(coded: Coded) -> pa.DictionaryArray:
    """Parquet's writer takes a dictionary as it is only if no value repeats, and none is null."""
    places = {value: None for value in coded.values if value is not None}
    numbers = {value: number for number, value in enumerate(places)}
    codes = coded.recode(np.array([numbers.get(v, -1) for v in coded.values], np.int32))  # type: ignore[arg-type]
    buffers = [pa.py_buffer(np.packbits(codes >= 0, bitorder="little")), pa.py_buffer(codes)]
    indices = pa.Array.from_buffers(pa.int32(), len(codes), buffers)
    return pa.DictionaryArray.from_arrays(indices, pa.array(places, pa.string()), safe=False)
