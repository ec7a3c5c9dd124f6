"""The values of many columns in one series, since each call to Polars has a high fixed cost."""

import itertools
from collections.abc import Container, Sequence
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.system.classes import dataclass

Values = TypeVar("Values", pl.Series, pl.DataFrame)


@dataclass(frozen=True)
class Stack:
    """The `values` of one column follow those of the one before. `owners` index the `names`."""

    names: Sequence[str]
    values: pl.Series
    owners: NDArray[np.int32]
    places: NDArray[np.uint32]  # where each value lay before any was left out

    @classmethod
    def of(cls, names: Sequence[str], values: pl.Series, sizes: Any) -> "Stack":
        owners = np.arange(len(names), dtype=np.int32).repeat(sizes)
        return cls(names, values, owners, np.arange(len(values), dtype=np.uint32))

    def where(self, is_kept: Any) -> "Stack":
        mask = np.asarray(is_kept)
        first, count = int(mask.argmax()) if len(mask) else 0, int(np.count_nonzero(mask))
        if mask[(run := slice(first, first + count))].all():
            return Stack(self.names, self.values[run], self.owners[run], self.places[run])
        values = self.values.filter(pl.Series(mask))
        return Stack(self.names, values, self.owners[mask], self.places[mask])

    def of_columns(self, names: Container[str]) -> "Stack":
        return self.where(np.repeat([name in names for name in self.names], np.diff(self.starts())))

    def head(self, count: int) -> "Stack":
        """Keep the first values of each column."""
        starts = self.starts()
        rows = starts[:-1, None] + np.arange(count)
        rows = rows[rows < starts[1:, None]]
        return Stack(self.names, self.values.gather(rows), self.owners[rows], self.places[rows])

    def count(self, is_counted: Any = None) -> dict[str, int]:
        """Count the values of each column, or only some."""
        ends = self.starts()
        if is_counted is not None:
            ends = np.flatnonzero(np.asarray(is_counted)).searchsorted(ends)
        return dict(zip(self.names, np.diff(ends).tolist(), strict=True))

    def holds(self, is_sought: Any) -> dict[str, bool]:
        return {name: count > 0 for name, count in self.count(is_sought).items()}

    def split(self, values: Values) -> dict[str, Values]:
        """Cut what was made of the values into the columns that have any."""
        spans = zip(self.names, itertools.pairwise(self.starts().tolist()), strict=True)
        return {name: values.slice(at, stop - at) for name, (at, stop) in spans if at < stop}

    def words(self) -> dict[str, set[str]]:
        """Return the values of each column in lower case."""
        found = self.split(self.values.str.to_lowercase())
        return {name: set(found[name].to_list() if name in found else ()) for name in self.names}

    def starts(self) -> NDArray[np.int64]:
        return np.searchsorted(self.owners, np.arange(len(self.names) + 1, dtype=np.int32))
