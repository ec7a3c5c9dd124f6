"""What Delta and Iceberg have in common: a snapshot is some columns and a list of files."""

from __future__ import annotations

import datetime
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np
from pyroaring import BitMap64

from oddsmill.errors import UsageError
from oddsmill.kernels.arrays import Integers
from oddsmill.sources.tables.columns import Column
from oddsmill.sources.tables.folders import DataPath, Table
from oddsmill.system.classes import dataclass

VECTOR_MAGIC = bytes.fromhex("d1d33964")


@dataclass(frozen=True)
class Keys:
    """A file that deletes the rows that equal one of its own in these columns."""

    path: DataPath
    columns: tuple[Column, ...]


@dataclass
class DataFile:
    path: DataPath
    rows: int | None  # with the deleted ones, if the table says
    partition: Mapping[str, Any]  # the values of columns that are the same in all rows
    deleted: list[Integers] = field(default_factory=list)
    deleted_keys: list[Keys] = field(default_factory=list)


@dataclass(frozen=True)
class Snapshot:
    columns: Sequence[Column]
    files: Sequence[DataFile]  # oldest first, so that a night's new ones come last
    facts: dict[str, Any]  # for the manifest
    notes: Sequence[str] = ()


def read_vector(table: Table, path: DataPath, start: int, size: int) -> Integers:
    """Both formats store a length, `size` bytes of a deletion vector, and their checksum."""
    stored = table.read(path, start, size + 8)
    if stored[4:-4] and zlib.crc32(stored[4:-4]).to_bytes(4) == stored[-4:]:
        return rows_of_vector(table, stored[4:-4])
    raise table.damaged(f"a deletion vector in {path} fails its checksum")


def rows_of_vector(table: Table, vector: bytes) -> Integers:
    if not vector.startswith(VECTOR_MAGIC):
        raise table.unsupported("a deletion vector that is not a portable Roaring bitmap")
    return np.array(BitMap64.deserialize(vector[4:]).to_array(), np.int64)


def milliseconds(as_of: str, others: str) -> int:
    """Read a time. `others` says what else the table would have taken."""
    try:
        time = datetime.datetime.fromisoformat(as_of)
    except ValueError:
        time = None
    if time is None or time.tzinfo is None:
        raise UsageError(
            f"`as_of=` must be {others}, or a time with its zone, such as 2026-03-31T23:59:59Z. "
            f"It is {as_of!r}."
        )
    return (time - datetime.datetime.fromtimestamp(0, datetime.UTC)) // datetime.timedelta(
        0, 0, 1000
    )


def spell_time(milliseconds: int | None) -> str | None:
    if milliseconds is None:
        return None
    return f"{np.datetime64(milliseconds, 'ms')}Z"
