"""Read keys in the one form in which they are compared, and hash them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.cells.keys import plain_keys
from oddsmill.engine.reducer import Reducer
from oddsmill.errors import InputError
from oddsmill.kernels import keys as kernels
from oddsmill.kernels.arrays import ConstIntegers, Integers, allocate
from oddsmill.results.parts import read_part, write_draft
from oddsmill.sources.batch import Batch
from oddsmill.sources.new_arrays import number_array
from oddsmill.sources.types import FLOATS, INTEGERS, NUMERIC, TEXTS, kinds_of
from oddsmill.sources.wrapped import to_series
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import pl

# An index starts with its extent, and its hashes follow.
EXTENT = np.iinfo(np.int64).max, np.iinfo(np.int64).min, 0


@dataclass(frozen=True)
class KeyColumn:
    """`types` has the type that holds the keys of every file."""

    name: str
    types: Mapping[str, pl.DataType]
    uses_pages: bool

    def read(self, batch: Batch, kept: pa.ChunkedArray | None = None) -> pa.Array:
        """Return integers, or text with 64-bit offsets. `kept` is the column, if it was read."""
        name, source = self.name, batch.partition.pieces[0].source
        stored = batch.partition.kinds.get(name, "String")
        if stored not in (*NUMERIC, *TEXTS, "Null"):
            raise InputError(
                f"The key {name!r} holds {stored.split()[0]} values in {source.name}. "
                "A key is text or an integer."
            )
        if stored in FLOATS:
            _check_whole(batch.kept(name)[name].fill_nan(None), source.name)
        chunks = (batch.kept_arrays(self.types)[name] if kept is None else kept).chunks
        chunks = [chunk for chunk in chunks if len(chunk)]
        keys = pa.concat_arrays(chunks) if chunks[1:] else chunks[0]
        if (kind := kinds_of(self.types)[name]) in FLOATS:
            return to_series(name, keys).cast(pl.Int64, strict=False).to_arrow()
        if kind in INTEGERS or keys.type == pa.large_string():
            return keys
        return to_series(name, keys).cast(pl.String).to_arrow()


def _check_whole(keys: pl.Series, file: str) -> None:
    most = 2 ** (np.finfo(str(keys.dtype).lower()).nmant + 1)
    if count := ((keys.abs() >= most) | (keys.floor() != keys)).sum():
        raise InputError(
            f"The key {keys.name!r} is {keys.dtype} in {file}, and {count:,} of its values are not "
            "whole, or so large that they may have been rounded. Store it as text or integers."
        )


def hash_keys(keys: pa.Array, extent: Integers) -> tuple[Integers, Integers]:
    """Return the hashes of `plain_keys`, and the rows that are blank."""
    hashes, odd = _hash_as_stored(keys, extent)
    if keys.null_count:
        odd = np.union1d(odd, to_series("", keys).is_null().arg_true().to_numpy())
    if len(odd):
        plain = plain_keys(to_series("", keys.take(as_table(row=odd)[0].chunk(0))))
        hashes[odd] = _hash_as_stored(plain.rechunk().to_arrow(), extent)[0]
        odd = odd[plain.is_null().to_numpy()]
    return hashes, odd


def _hash_as_stored(keys: pa.Array, extent: Integers) -> tuple[Integers, Integers]:
    rows, buffers = len(keys), keys.buffers()
    hashes, odd, count = allocate(rows, np.int64), allocate(rows, np.int64), 0
    if pa.types.is_integer(keys.type):
        numbers = np.frombuffer(buffers[1], str(keys.type), keys.offset + rows)[keys.offset :]
        kernels.hash_integers(numbers.astype(np.int64, copy=False), hashes, extent)
    else:
        offsets = np.frombuffer(buffers[1], np.int64, rows + 1, 8 * keys.offset)
        text = np.frombuffer(buffers[2] or b"", np.uint8)
        count = kernels.hash_texts(offsets, text, hashes, extent, odd)
    return hashes, odd[:count]


def as_table(**columns: ConstIntegers) -> pa.Table:
    arrays = [number_array(values) for values in columns.values()]
    return pa.Table.from_arrays(arrays, list(columns))


def as_numbers(column: pa.ChunkedArray) -> Any:
    """Undo `as_table` for a column, without a copy."""
    return np.frombuffer(column.chunk(0).buffers()[1], np.int64, len(column))


@dataclass(frozen=True)
class Indexed:
    folder: Path | None
    index: Any  # the part in that folder, or else the table
    blanks: Sequence[int] = ()  # in each piece
    earlier_row: int | None = None  # where its rows began, if it is an earlier night's

    def load(self) -> Any:
        return as_numbers((read_part(self.folder, self.index) if self.folder else self.index)[0])


class IndexKeys(Reducer[Indexed]):
    label = "Checking keys"

    def __init__(self, column: KeyColumn, drafts: Path | None) -> None:
        self._column, self._drafts, self.uses_pages = column, drafts, column.uses_pages

    def reduce(self, batch: Batch, kept: pa.ChunkedArray | None = None) -> Indexed:
        index = allocate(len(EXTENT) + batch.partition.rows, np.int64)
        extent, ordered = np.split(index, [len(EXTENT)])
        extent[:] = EXTENT
        hashes, blank = hash_keys(self._column.read(batch, kept), extent)
        kernels.into_buckets(hashes, np.zeros(kernels.BUCKETS, np.int32), ordered)
        blanks = np.diff(blank.searchsorted(batch.partition.bounds)).tolist()
        return Indexed(
            self._drafts, write_draft(as_table(hash=index), self._drafts, "arrow"), blanks
        )
