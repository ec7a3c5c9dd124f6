"""Types that pandas and R wrap, or note beside a schema. Neither need be installed to read them."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import field
from types import SimpleNamespace
from typing import Any, Self

import pyarrow as pa

from oddsmill.system.classes import dataclass
from oddsmill.system.imports import deferred, pl

_known = deferred("oddsmill.sources.wrappers")


class Wrapper(abc.ABC):
    """Gives the values that a column's stored ones stand for."""

    gives_text = False

    @abc.abstractmethod
    def unwrap(self, stored: pl.Series) -> pl.Series: ...

    def covers(self, read: Callable[[], pl.Series]) -> bool:
        """Tell whether it has a label for each of the values that `read` gives."""
        return False


@dataclass(frozen=True)
class Wrapping:
    """What a schema says about the needed columns, beyond their stored types."""

    # Polars reads categories that are numbers as plain numbers, so Arrow's schema must tell.
    categories: frozenset[str] = frozenset()
    wrappers: Mapping[str, Wrapper] = field(default_factory=dict)
    # pandas stores no column for an index of evenly spaced integers.
    indexes: Mapping[str, range] = field(default_factory=dict)
    # The same, needed or not. Files share a layout if only the values of unread ones differ.
    named_ranges: Mapping[str, range] = field(default_factory=dict, compare=False)
    range_names: frozenset[str] = frozenset()

    @classmethod
    def of(cls, schema: pa.Schema, needed: Collection[str]) -> Self:
        """Raise `ArrowInvalid` if a type's description cannot be read."""
        categories = {column.name for column in schema if pa.types.is_dictionary(column.type)}
        ranges, wrappers = {}, {}
        with contextlib.suppress(ValueError, LookupError, TypeError):
            noted = schema.pandas_metadata
            categories |= {c["name"] for c in noted["columns"] if c["pandas_type"] == "categorical"}
            for index in noted["index_columns"]:
                if isinstance(index, dict) and index["name"] not in (None, *schema.names):
                    ranges[str(index["name"])] = range(index["start"], index["stop"], index["step"])
        for column in (column for column in schema if column.name in needed):
            try:
                name, description = _extension(column)
                wrapper = name and _known.wrapper_of(name, description)
            except (ValueError, LookupError, TypeError) as error:
                raise pa.ArrowInvalid(f"the type of {column.name} is unreadable") from error
            if wrapper:
                wrappers[column.name] = wrapper
        indexes = {name: values for name, values in ranges.items() if name in needed}
        return cls(frozenset(categories), wrappers, indexes, ranges, frozenset(ranges))

    def types(self, stored: Mapping[str, pl.DataType]) -> dict[str, pl.DataType]:
        """Return the types of the columns as they are read."""
        types: dict[str, Any] = {
            n: t.ext_storage() if isinstance(t, pl.BaseExtension) else t for n, t in stored.items()
        }
        types |= {name: pl.String() for name, w in self.wrappers.items() if w.gives_text}
        return types | dict.fromkeys(self.indexes, pl.Int64())

    @property
    def changed(self) -> list[str]:
        """The columns whose values differ from what is stored."""
        return [*self.wrappers, *self.indexes]

    def unwrap(self, stored: pl.Series) -> pl.Series:
        wrapper = self.wrappers.get(stored.name)
        return wrapper.unwrap(stored.ext.storage()) if wrapper else stored


def to_polars(table: pa.Table) -> pl.DataFrame:
    """Convert a table, though Polars has no categories of intervals or of periods."""
    for number, column in enumerate(table.schema):
        if pa.types.is_dictionary(column.type) and _extension(column)[0]:
            stored = getattr(column.type.value_type, "storage_type", column.type.value_type)
            chunks = [chunk.dictionary.take(chunk.indices) for chunk in table.column(number).chunks]
            plain = pa.chunked_array([getattr(c, "storage", c) for c in chunks], stored)
            table = table.set_column(number, column.name, plain)
    return pl.DataFrame(table)


def to_series(name: str, array: pa.Array) -> pl.Series:
    """Given pyarrow's own object, Polars would import all of `pyarrow.compute` to look at it."""
    return pl.Series(SimpleNamespace(__arrow_c_array__=array.__arrow_c_array__)).alias(name)


def polars_type(column: pa.Field) -> pl.DataType:
    if column.metadata or _extension(column)[0]:
        return to_polars(pa.Table.from_batches([], pa.schema([column]))).dtypes[0]
    return _plain_type(column.type)


@functools.lru_cache
def _plain_type(kind: pa.DataType) -> pl.DataType:
    return to_polars(pa.Table.from_batches([], pa.schema({"column": kind}))).dtypes[0]


def _extension(column: pa.Field) -> tuple[str, bytes]:
    """Return a type's name and description. pyarrow knows pandas' only once they are used."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if isinstance(kind, pa.ExtensionType):
        return kind.extension_name, kind.__arrow_ext_serialize__()
    noted = column.metadata or {}
    name = noted.get(b"ARROW:extension:name", b"").decode(errors="replace")
    return name, noted.get(b"ARROW:extension:metadata", b"")
