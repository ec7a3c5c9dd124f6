"""Find a table's column in a data file that may be older than the column's name or type."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from oddsmill.system.classes import dataclass

FIELD_ID = b"PARQUET:field_id"
# The stored kinds of value that may stand for each kind in a table's schema.
PROMOTIONS = {
    "int": ("int", "uint"),
    "double": ("int", "float", "double"),
    "decimal": ("int", "decimal"),
    "timestamp": ("timestamp", "date"),
    "string": ("string", "binary"),
    "binary": ("binary", "string"),
}


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    # A file knows it by this number, or where either has none, by one of these names.
    id: int | None
    stored_names: tuple[str, ...]
    default: Any = None  # its value in the files that lack it
    parts: tuple[Column, ...] = ()  # a struct's fields, a list's element, or a map's key and value

    def among(self, fields: Iterable[pa.Field]) -> pa.Field | None:
        named = {}
        for field in fields:
            if self.id is None or field_id(field) is None:
                named[field.name] = field
            elif field_id(field) == self.id:
                return field
        # Spark tells no names apart by their case.
        named = {name.lower(): field for name, field in named.items()} | named
        names = (*self.stored_names, *map(str.lower, self.stored_names))
        return next((named[name] for name in names if name in named), None)

    def filled(self, value: Any, rows: int) -> pa.Array:
        return pa.repeat(pa.scalar(getattr(value, "bytes", value), self.type), rows)  # of a UUID

    def conform(self, array: pa.Array) -> pa.Array:
        """Give stored values the column's type. Raise `ArrowInvalid` if that would change one."""
        array = getattr(array, "storage", array)
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        stored, wanted = _family(array.type), _family(self.type)
        if stored == "null":
            return self.filled(None, len(array))
        loses_digits = stored == wanted == "decimal" and array.type.scale > self.type.scale
        if stored not in PROMOTIONS.get(wanted, (wanted,)) or loses_digits:
            raise pa.ArrowInvalid(f"{self.name} is {array.type}, but {self.type} in the table")
        if wanted == "struct":
            found = [part.among(array.type) for part in self.parts]
            arrays = [
                part.conform(array.field(f.name)) if f else part.filled(part.default, len(array))
                for part, f in zip(self.parts, found, strict=True)
            ]
            names = [part.name for part in self.parts]
            return pa.StructArray.from_arrays(arrays, names, mask=array.is_null())
        if wanted in ("list", "map"):
            array = pa.concat_arrays([array])  # so that its offsets start at 0
            inner = [array.values] if wanted == "list" else [array.keys, array.items]
            inner = [part.conform(each) for part, each in zip(self.parts, inner, strict=True)]
            maker = pa.LargeListArray if wanted == "list" else pa.MapArray
            return maker.from_arrays(array.offsets, *inner, mask=array.is_null())
        return array.cast(self.type)


def field_id(field: pa.Field) -> int | None:
    number = int((field.metadata or {}).get(FIELD_ID, -1))
    return number if number >= 0 else None


def _family(kind: pa.DataType) -> str:
    """Return a type's name without its width, such as "int" or "list"."""
    name = str(kind).split("<")[0].split("(")[0].split("[")[0]
    return name.removesuffix("_view").split("_")[-1].rstrip("0123456789")
