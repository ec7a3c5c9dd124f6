"""Columns of CSV text as codes and distinct values, so that each value is read only once."""

import collections
import itertools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from oddsmill.cells.stacks import Stack
from oddsmill.kernels import csv_records
from oddsmill.kernels.arrays import Bytes, Codes, allocate, filled
from oddsmill.sources.new_arrays import number_array
from oddsmill.sources.wrapped import to_series
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import compute

# Past so many values in all columns, a value may get a code for each of its cells.
SHARED_VALUES = 1 << 16
# So many fields are split at a time, which keeps them in the cache.
EDGES = 1 << 11


@dataclass(frozen=True)
class CodedCells:
    """A column's `codes` index its values in the `stack`. An empty cell is a null there."""

    stack: Stack
    codes: dict[str, Codes]
    bounds: Sequence[int]  # the first row of each file's piece, then the number of rows

    def are_used(self, rows: Any) -> Any:
        """Mark the values of the stack that these rows hold."""
        is_used = np.zeros(len(self.stack.values), np.bool_)
        for start, codes in zip(self.stack.starts(), self.codes.values(), strict=False):
            is_used[start + codes[rows]] = True
        return is_used

    def signs(self, *shown: tuple[Stack, pl.DataFrame]) -> list[dict[str, set[str]]]:
        """Name, by piece and by column, the flags that are true of any value.

        Each frame of flags goes with a part of the stack.
        """
        names = list(dict.fromkeys(name for _, flags in shown for name in flags.columns))
        bits = np.zeros(len(self.stack.values), np.uint8)
        for part, flags in shown:
            for flag in flags:
                bits[part.places[flag.arg_true().to_numpy()]] |= 1 << names.index(flag.name)
        found: list[dict[str, set[str]]] = [{} for _ in self.bounds[1:]]
        for column, of_values in zip(
            self.stack.names, np.split(bits, self.stack.starts()[1:-1]), strict=True
        ):
            if of_values.any():
                of_rows = of_values.take(self.codes[column])
                of_pieces = np.bitwise_or.reduceat(of_rows, self.bounds[:-1]).tolist()
                named = {
                    held: {name for bit, name in enumerate(names) if held >> bit & 1}
                    for held in set(of_pieces)
                }
                for piece, held in zip(found, of_pieces, strict=True):
                    piece[column] = named[held].copy()
        return found

    def convert(
        self, readers: Sequence[Mapping[str, Callable[[pl.Series], Any]]]
    ) -> dict[str, tuple[Any, Codes]]:
        """Return what each piece's `readers` make of a column's values, and the codes for that.

        Equal readers are called once, for all their columns.
        """
        chosen = {column: [piece[column] for piece in readers] for column in readers[0]}
        # Most pieces share one reader, and `groupby` sees that without hashing it.
        used = {c: dict.fromkeys(r for r, _ in itertools.groupby(chosen[c])) for c in chosen}
        users, made, converted = collections.defaultdict(set), {}, {}
        for column in chosen:
            for reader in used[column]:
                users[reader].add(column)
        for reader, columns in users.items():
            part = self.stack.of_columns(columns)
            made[reader] = part.split(reader(part.values))
        for column, of_pieces in chosen.items():
            distinct, codes = list(used[column]), self.codes[column]
            values, *others = (made[reader][column] for reader in distinct)
            if others:
                shifts = np.array([len(values) * distinct.index(r) for r in of_pieces], np.int32)
                codes = codes + shifts.repeat(np.diff(self.bounds))
            converted[column] = pl.concat([values, *others]) if others else values, codes
        return converted


def code_cells(
    text: Bytes,
    separator: str,
    header: Sequence[str],
    columns: Sequence[str],
    bounds: Sequence[int],
    unique: Container[str],
) -> CodedCells | None:
    """Return None if the text lacks the rows. No equal cells are sought in `unique` columns."""
    rows, place_of = bounds[-1], {name: place for place, name in enumerate(header)}
    size, counts = rows * len(columns), np.zeros(len(columns), np.int32)
    spans, codes = allocate(size, np.int64), allocate(size, np.int32)
    values = min(size, SHARED_VALUES + csv_records.RESERVED * len(columns))
    is_sound = csv_records.number_fields(
        text,
        ord(separator),
        len(header),
        np.array([place_of[name] for name in columns], np.int32),
        np.array([name not in unique for name in columns], np.uint8),
        SHARED_VALUES,
        np.zeros(max(EDGES, len(header) + 1), np.int64),
        filled(csv_records.SLOT_WORDS * (1 << (3 * values // 2).bit_length()), 0, np.int64),
        spans,
        counts,
        codes,
    )
    if not is_sound:
        return None
    spans = np.concatenate([s[:n] for s, n in zip(spans.reshape(-1, rows), counts, strict=True)])
    offsets = allocate(len(spans) + 1, np.int64)
    content = allocate(
        int(((spans & 0xFFFFFFFF) - (spans >> 32)).sum()) + csv_records.PADDING, np.uint8
    )
    csv_records.copy_cells(text, spans, offsets, content)
    buffers = np.packbits(offsets[1:] > offsets[:-1], bitorder="little"), offsets, content
    texts = pa.Array.from_buffers(pa.large_string(), len(spans), list(map(pa.py_buffer, buffers)))
    by_column = dict(zip(columns, codes.reshape(-1, rows), strict=True))
    return CodedCells(Stack.of(columns, to_series("", texts), counts), by_column, bounds)


def by_row(values: pl.Series, codes: Codes, may_be_coded: bool) -> pa.Array:
    """Return each row's value. Text that repeats stays a dictionary, if it `may_be_coded`."""
    array = values.to_arrow()
    if may_be_coded and values.dtype == pl.String and 2 * len(values) < len(codes):
        coded = compute.call_function("dictionary_encode", [array])
        # Most columns have few values, and so need one byte for a cell.
        kind: Any = np.int8 if len(coded.dictionary) < 1 << 7 else np.int32
        if len(coded.dictionary) == len(values):
            indices: Any = codes.astype(kind)
        else:
            indices = to_series("", coded.indices).fill_null(-1).to_numpy().astype(kind).take(codes)
        validity = None
        if coded.null_count:
            validity = pa.py_buffer(np.packbits(indices >= 0, bitorder="little"))
            np.maximum(indices, 0, out=indices)
        buffers = [validity, pa.py_buffer(indices)]
        dictionary = pa.dictionary(pa.from_numpy_dtype(kind), array.type)
        return pa.DictionaryArray.from_buffers(dictionary, len(codes), buffers, coded.dictionary)
    if len(values) == len(codes) and (codes[1:] > codes[:-1]).all():
        return array
    # Given a NumPy array, pyarrow would import pandas.
    return compute.call_function("take", [array, number_array(codes)])
