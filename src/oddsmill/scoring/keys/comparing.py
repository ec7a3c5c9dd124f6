"""Read the keys behind repeated hashes, and tell which of them are equal."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from oddsmill.cells.keys import plain_keys
from oddsmill.engine.reducer import Reducer
from oddsmill.kernels.arrays import ConstIntegers, Integers, allocate
from oddsmill.kernels.keys import fill_table, group_rows, look_up
from oddsmill.results.parts import Part, read_part, suffix_of
from oddsmill.scoring.keys import hashing
from oddsmill.sources.batch import Batch
from oddsmill.sources.wrapped import to_series
from oddsmill.studies.patients import plain_ids


class StoredRows(NamedTuple):
    """Some rows of an earlier result, whose keys are quicker to read than those of the records."""

    folder: Path
    parts: list[Part]
    start: int  # in the first part

    @classmethod
    def of(cls, folder: Path, parts: list[Part], start: int, rows: int) -> "StoredRows | None":
        ends = np.cumsum([0, *(part["rows"] for part in parts)])
        first, stop = ends.searchsorted(start, "right") - 1, ends.searchsorted(start + rows)
        is_mapped = suffix_of(parts[0]["file"]) == ".arrow"
        return cls(folder, parts[first:stop], int(start - ends[first])) if is_mapped else None

    def column(self, name: str, rows: int) -> pa.ChunkedArray | None:
        """Return None if a part is damaged."""
        try:
            tables = [read_part(self.folder, part, checks_digest=True) for part in self.parts]
        except (OSError, ValueError):
            return None
        return pa.concat_tables(table.select([name]) for table in tables)[0].slice(self.start, rows)


class ReadSuspects(Reducer[pl.DataFrame]):
    """Lists the `row`, the `key` and a `number` for its hash, wherever that is among some."""

    label = "Comparing keys"

    def __init__(self, column: hashing.KeyColumn, hashes: ConstIntegers) -> None:
        self._column, self.uses_pages = column, column.uses_pages
        slots = 1 << (3 * len(hashes) // 2 + 4).bit_length()
        self._table, self._sieve = np.zeros(slots, np.int64), np.zeros(slots // 4, np.int64)
        fill_table(hashes, self._table, self._sieve)

    def reduce(self, batch: Batch) -> pl.DataFrame:
        earlier, name = batch.partition.earlier, self._column.name
        keys = self._column.read(batch, earlier and earlier.column(name, batch.partition.rows))
        hashes, _ = hashing.hash_keys(keys, np.array(hashing.EXTENT))
        rows = allocate(len(hashes), np.int64)
        count = look_up(hashes, self._table, self._sieve, rows)
        # Copies, since Polars would keep all rows alive.
        found = hashing.as_table(row=rows[:count].copy(), number=hashes[:count].copy())
        key = to_series("key", keys.take(found["row"].chunk(0)))
        return pl.DataFrame(found).with_columns(key)


def group_equal(suspects: pl.DataFrame, name: str) -> Integers:
    """Return the rows whose key repeats: those of one key together, the first of them inverted."""
    keys, numbers = suspects["key"].alias(name), suspects["number"].to_numpy(writable=True)
    samples = np.empty(numbers.max() + 1, np.uint32)
    samples[numbers] = np.arange(len(numbers), dtype=np.uint32)
    # Keys that share a hash are nearly always spelled alike. Only the others need to be sorted.
    if (differs := (keys != keys.gather(samples[numbers])).to_numpy()).any():
        is_mixed = np.isin(numbers, numbers[differs], kind="table")
        ranks = plain_keys(keys.filter(is_mixed)).rank("dense").to_numpy()
        numbers[is_mixed] = len(samples) + ranks.astype(np.int64)
    ends = np.zeros(numbers.max() + 1, np.int32)
    packed, firsts = allocate(len(keys), np.int64), allocate(len(keys), np.int64)
    packed = packed[: group_rows(suspects["row"].to_numpy(), numbers, ends, packed, firsts)]
    if keys.dtype == pl.String:  # Rounding would make unlike keys equal.
        repeated = keys.gather(firsts[: np.count_nonzero(packed < 0)])
        plain_ids(repeated.filter(repeated.str.contains(r"^\s*[0-9][0-9.,eE+]*\s*$")))
    return packed
