"""The findings and the registry, as `match` reads them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.cells.levels import level_key
from oddsmill.engine.engine import Engine
from oddsmill.kernels.arrays import Bytes, Integers, allocate
from oddsmill.registry import anatomy
from oddsmill.registry.anatomy import ANY_QUADRANT, ANY_SIDE
from oddsmill.registry.fields import KeyReader, Unread, look_up, read_codes
from oddsmill.sources.batch import TEXT_CELL, Batch
from oddsmill.sources.new_arrays import text_array
from oddsmill.sources.values import Coded
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import compute

# Every column of a batch. Short text stays as codes.
Columns = dict[str, Coded | pl.Series]
# So much of what one pass has decoded is held for the next. The rest is read again.
HELD_BYTES = 192 << 20


@dataclass(frozen=True)
class MatchColumns:
    """The names of one file's columns."""

    patient: str
    date: str
    side: str
    quadrant: str
    birads: str | None = None
    exam: tuple[str, ...] = ()
    descriptors: tuple[str, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        return self.patient, self.date, self.side, self.quadrant

    @property
    def texts(self) -> tuple[str, ...]:
        """Those that are text even if they look like numbers."""
        return self.patient, self.side, self.quadrant


class MatchReader(KeyReader):
    def __init__(self, engine: Engine, names: MatchColumns, date_order: str | None) -> None:
        super().__init__(engine, names.patient, names.date, date_order)
        self.names, self._room = names, HELD_BYTES
        # By a partition's first row, and then by a column's name and whether it is coded.
        self._held: dict[int, dict[tuple[str, bool], Any]] = {}

    def coded(self, batch: Batch, name: str) -> Coded:
        """Codes are held in as few bytes as they need."""
        if held := self._of(batch).get((name, True)):
            np.copyto(codes := allocate(len(held.codes), np.int32), held.codes)
            return Coded(held.values, codes, held.from_floats)
        coded = batch.coded(name)
        narrow = np.min_scalar_type(-len(coded.values))
        if self._takes(narrow.itemsize * len(coded.codes) + 64 * len(coded.values)):
            codes = coded.codes.astype(narrow)
            self._of(batch)[name, True] = Coded(coded.values, codes, coded.from_floats)
        return coded

    def kept(self, batch: Batch, *names: str) -> dict[str, pl.Series]:
        held = self._of(batch)
        read = super().kept(batch, *(name for name in names if (name, False) not in held))
        for name, cells in read.items():
            size = cells.estimated_size() + TEXT_CELL * len(cells) * (cells.dtype == pl.String)
            if self._takes(size):
                held[name, False] = cells
        return {name: read[name] if name in read else held[name, False] for name in names}

    def release(self, batch: Batch) -> None:
        """Call this in the last pass, which then holds no more."""
        self._room = 0
        self._held.pop(batch.partition.first_row, None)

    def _of(self, batch: Batch) -> dict[tuple[str, bool], Any]:
        return self._held.setdefault(batch.partition.first_row, {})

    def _takes(self, size: float) -> bool:
        if fits := size <= self._room:
            self._room -= int(size)
        return fits

    def with_places(
        self,
        batch: Batch,
        unread: Unread,
        side_of: Callable[[str], int | None] = anatomy.side_of,
        quadrant_of: Callable[[str], int | None] = anatomy.quadrant_of,
    ) -> pl.DataFrame:
        """Return `patient, date, side, quadrant`."""
        names, keys = self.names, self.keys(batch)
        breasts, sites = self.coded(batch, names.side), self.coded(batch, names.quadrant)
        sides = read_codes(breasts, names.side, side_of, ANY_SIDE, unread)
        quadrants = read_codes(sites, names.quadrant, quadrant_of, ANY_QUADRANT, unread)
        if any(anatomy.side_in_code(level_key(text or "")) for text in sites.values):
            sides &= look_up(sites, anatomy.side_in_code, np.int8, ANY_SIDE, ANY_SIDE)
            # A code that contradicts the side leaves it in doubt.
            sides[sides == 0] = ANY_SIDE
        return keys.with_columns(side=sides, quadrant=quadrants)

    def whole(self, batch: Batch) -> Columns:
        coded = {
            name: self.coded(batch, name)
            for name in batch.partition.needs.optional
            if self.types[name] == batch.partition.types.get(name) == pl.String
        }
        plain = self.kept(batch, *(name for name in self.types if name not in coded))
        return {name: coded[name] if name in coded else plain[name] for name in self.types}


def rows_of(columns: Columns, rows: Integers) -> pl.DataFrame:
    return pl.DataFrame(
        [
            pl.Series(name, cells.values, pl.String).gather(cells.codes[rows])
            if isinstance(cells, Coded)
            else cells.gather(rows)
            for name, cells in columns.items()
        ]
    )


def to_arrow(coded: Coded | pl.Series) -> pa.Array:
    """Parquet's writer takes a dictionary as it is only if no value repeats, and none is null."""
    if isinstance(coded, pl.Series):
        return coded.to_arrow()
    texts = dict.fromkeys(value for value in coded.values if value is not None)
    numbers = {value: number for number, value in enumerate(texts)}
    codes = coded.recode(np.array([numbers.get(v, -1) for v in coded.values], np.int32))  # type: ignore[arg-type]
    return dictionary(codes, list(texts), np.packbits(codes >= 0, bitorder="little"))


def dictionary(codes: NDArray[Any], texts: Sequence[str], valid: Bytes | None = None) -> pa.Array:
    """`pa.array` would import pandas."""
    buffers = [None if valid is None else pa.py_buffer(valid), pa.py_buffer(codes)]
    indices = pa.Array.from_buffers(pa.from_numpy_dtype(codes.dtype), len(codes), buffers)
    values = compute.call_function("cast", [text_array(texts)], compute.CastOptions(pa.string()))
    return pa.DictionaryArray.from_arrays(indices, values, safe=False)
