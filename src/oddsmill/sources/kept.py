"""Columns that are copied into a result, whose types may differ from file to file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from oddsmill.errors import InputError
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import Source
from oddsmill.sources.store import Store
from oddsmill.sources.types import (
    CATEGORIES,
    IN_ARROW,
    TEXT,
    Types,
    kept_in_arrow,
    kind_of,
    kinds_of,
)
from oddsmill.system.imports import pl

# Categories differ between files, and Arrow has no 128-bit integer.
AS_TEXT = {*CATEGORIES, "Int128", "UInt128"}


def kept_types(store: Store) -> Mapping[str, pl.DataType]:
    """Return for each kept column one type that holds the values of every file."""
    filled = [source for source in store.sources if source.rows] or store.sources[:1]
    sources = {id(source.types): source for source in filled}.values()
    kinds = {}

    def find() -> dict[str, pl.DataType]:
        return {column: _common_type(sources, column) for column in store.needs.kept}

    for column in store.needs.kept:
        found = {source.kinds.get(column, TEXT) for source in sources}
        found = {TEXT if kind in AS_TEXT else kind for kind in found}
        if len(found) != 1 or not found <= IN_ARROW.keys():
            return find()
        kinds[column] = found.pop()
    return Types(kinds, find)


def with_key(empty: pa.Table, key: str, types: Mapping[str, pl.DataType]) -> pa.Table:
    """Give a table with no rows a kept column."""
    return empty.append_column(key, pa.nulls(0, kept_in_arrow(types, key, kinds_of(types)[key])))


def cast_kept(series: pl.Series, dtype: pl.DataType, partition: Partition) -> pl.Series:
    """Cast a column to its common type, unless that would change a value."""
    if series.dtype == dtype:
        return series
    cast = series.cast(dtype, strict=False)
    if dtype != pl.String and series.dtype != pl.Null:
        changed = cast.cast(series.dtype, strict=False).ne_missing(series).arg_true()
        if len(changed):
            pieces, _ = partition.trace(changed[:1].to_numpy().astype("int64"))
            raise InputError(
                f"The column {series.name!r} is {series.dtype} in "
                f"{partition.pieces[pieces[0]].source.name}, and other files need {dtype}, which "
                f"would change {len(changed):,} of its values. Give it one type in all files."
            )
    return cast


def _common_type(sources: Iterable[Source], column: str) -> pl.DataType:
    found: dict[pl.DataType, str] = {}
    for source in sources:
        dtype: Any = source.types.get(column, pl.String())
        if dtype != pl.Null:
            found.setdefault(pl.String() if kind_of(dtype) in AS_TEXT else dtype, source.name)
    if len(found) <= 1 and pl.Object() not in found:
        return next(iter(found), pl.Null())
    if pl.String() in found and not any(_has_no_text(dtype) for dtype in found):
        return pl.String()
    zones = {dtype.time_zone if isinstance(dtype, pl.Datetime) else None for dtype in found}
    dates = len(zones) == 1 and all(dtype in (pl.Date, pl.Datetime) for dtype in found)
    if dates or all(dtype.is_numeric() for dtype in found):
        empty = [pl.DataFrame(schema={column: dtype}) for dtype in found]
        common = pl.concat(empty, how="vertical_relaxed").dtypes[0]
        return pl.String() if common == pl.Int128 else common
    types = " and ".join(f"{dtype} in {name}" for dtype, name in list(found.items())[:3])
    raise InputError(
        f"The column {column!r} cannot be kept: it is {types}. Give it one plain type."
    )


def _has_no_text(dtype: pl.DataType) -> bool:
    return dtype.is_nested() or dtype in (pl.Binary, pl.Duration, pl.Object)
