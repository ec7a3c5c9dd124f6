"""The rows of a partition that get no risk, and why."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Integers
from oddsmill.system.imports import pl

BLANK = "blank"
BLANK_MARKER = "blank marker"
UNKNOWN_LEVEL = "unknown level"
NOT_A_NUMBER = "not a number"
DECIMAL_COMMA = "comma in a number"
NOT_FINITE = "not finite"
OUT_OF_RANGE = "out of range"
SUPERSEDED = "superseded"  # by a later row with the same key, which is no fault of its own

# Given rows, returns their values as text and a reason for each.
Explain = Callable[[Integers], "tuple[pl.Series, pl.Series]"]

NO_REJECTED = pa.Table.from_arrays(
    [pa.nulls(0, kind) for kind in (pa.large_string(), pa.int64(), *[pa.large_string()] * 3)],
    ["file", "row", "column", "value", "reason"],
)


def because(reason: str, values: pl.Series | None = None) -> Explain:
    """Explain rows by one reason. With no `values`, no one value is to blame."""
    return lambda rows: (
        _repeated(None, len(rows)) if values is None else values.gather(rows),
        _repeated(reason, len(rows)),
    )


def _repeated(text: str | None, count: int) -> pl.Series:
    return pl.Series([text], dtype=pl.String).new_from_index(0, count)


def _gathered(values: pl.Series, reasons: pl.Series, rows: Integers) -> tuple[pl.Series, pl.Series]:
    return values.gather(rows), reasons.gather(rows)


class Faults:
    """Keeps the first fault found in each row, so that rows and reasons add up."""

    def __init__(self, rows: int) -> None:
        self._rows, self._count, self.excused = rows, 0, 0
        self.keys: dict[str, pa.ChunkedArray] = {}  # a column that names each row, to be listed too
        self._found: list[tuple[Integers, str | None, pl.Series, pl.Series]] = []

    def __len__(self) -> int:
        return self._count + self.excused

    def excuse(self, rows: NDArray[np.bool_]) -> None:
        """Leave out rows that are not meant to be used, and so have no fault to list."""
        self.excused += int(np.count_nonzero(rows & ~self.mask))
        self.mask |= rows

    @functools.cached_property
    def mask(self) -> NDArray[np.bool_]:
        return np.zeros(self._rows, np.bool_)

    def add(
        self,
        column: str | None,
        bad: NDArray[np.bool_],
        explain: Explain,
        among: Integers | int | None = None,
    ) -> None:
        """Set aside the rows marked in `bad`. It covers the rows `among`, or from that one on."""
        places = np.flatnonzero(bad)
        rows = among[places] if isinstance(among, np.ndarray) else places + (among or 0)
        self.add_rows(column, rows, lambda new: explain(places[new]))

    def add_rows(self, column: str | None, rows: Integers, explain: Explain) -> None:
        """Set aside some rows, which `explain` knows by their places in that list."""
        if len(new := np.flatnonzero(~self.mask[rows])):
            self.mask[rows] = True
            self._count += len(new)
            self._found.append((rows[new], column, *explain(new)))

    def restore(self, listed: pl.DataFrame) -> None:
        """Set aside again the rows that `frame` has listed."""
        for (column,), own in listed.group_by("column"):
            explain = functools.partial(_gathered, own["value"], own["reason"])
            self.add_rows(column, own["row"].to_numpy(), explain)

    @property
    def listed(self) -> int:
        return self._count

    def supersede(self, key: str | None, rows: Integers) -> None:
        """Set rows aside as superseded, in place of any fault that they have."""
        with self._ahead():
            self.add_rows(key, rows, because(SUPERSEDED))

    def leave_out(self, rows: NDArray[np.bool_]) -> None:
        """Excuse rows, in place of any fault that they have."""
        with self._ahead():
            self.excuse(rows)

    @contextlib.contextmanager
    def _ahead(self) -> Iterator[None]:
        earlier, self._found, self._count, self.mask[:] = self._found, [], 0, False
        yield
        for rows, column, values, reasons in earlier:
            self.add_rows(column, rows, functools.partial(_gathered, values, reasons))

    def frame(self) -> pl.DataFrame:
        if not self._found:
            return pl.DataFrame(NO_REJECTED).drop("file")
        rows, columns, values, reasons = zip(*self._found, strict=True)
        places = np.arange(len(rows), dtype=np.uint32).repeat(list(map(len, rows)))
        found = {
            "row": np.concatenate(rows),
            "column": pl.Series(columns, dtype=pl.String).gather(places),
            "value": pl.concat(each.cast(pl.String) for each in values),
            "reason": pl.concat(each.cast(pl.String) for each in reasons),
        }
        frame = pl.DataFrame(found)
        return frame if frame["row"].is_sorted() else frame.sort("row")
