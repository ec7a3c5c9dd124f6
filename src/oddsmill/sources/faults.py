"""The rows of a partition that get no risk, and why."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Integers
from oddsmill.sources.new_arrays import text_array
from oddsmill.system.imports import pl

BLANK = "blank"
BLANK_MARKER = "blank marker"
UNKNOWN_LEVEL = "unknown level"
NOT_A_NUMBER = "not a number"
DECIMAL_COMMA = "comma in a number"
NOT_FINITE = "not finite"
OUT_OF_RANGE = "out of range"
SUPERSEDED = "superseded"  # by a later row with the same key, which is no fault of its own

# The values of some rows, if any one is to blame, and their reason or a reason for each.
Explained: TypeAlias = "tuple[pl.Series | None, pl.Series | str]"
Explain = Callable[[Integers], Explained]

NO_REJECTED = pa.Table.from_arrays(
    [pa.nulls(0, kind) for kind in (pa.large_string(), pa.int64(), *[pa.large_string()] * 3)],
    ["file", "row", "column", "value", "reason"],
)


def because(reason: str, values: pl.Series | None = None) -> Explain:
    """Explain rows by one reason. With no `values`, no one value is to blame."""
    return lambda rows: (None if values is None else values.gather(rows), reason)


class _Found(NamedTuple):
    rows: Integers
    column: str | None
    reason: str
    values: pl.Series | None


class Faults:
    """Keeps the first fault found in each row, so that rows and reasons add up."""

    def __init__(self, rows: int) -> None:
        self._rows, self._count, self.excused = rows, 0, 0
        self.keys: dict[str, pa.ChunkedArray] = {}  # a column that names each row, to be listed too
        self._found: list[_Found] = []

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
        if not len(new := np.flatnonzero(~self.mask[rows])):
            return
        self.mask[rows] = True
        self._count += len(new)
        values, reasons = explain(new)
        if isinstance(reasons, str):
            self._found.append(_Found(rows[new], column, reasons, values))
            return
        for reason in reasons.unique().to_list():
            own = (reasons == reason).arg_true().to_numpy()
            blamed = None if values is None else values.gather(own)
            self._found.append(_Found(rows[new[own]], column, reason, blamed))

    def restore(self, listed: pl.DataFrame) -> None:
        """Set aside again the rows that `frame` has listed."""
        for (column, reason), own in listed.group_by("column", "reason"):
            self.add_rows(column, own["row"].to_numpy(), because(reason, own["value"]))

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
        for rows, column, reason, values in earlier:
            self.add_rows(column, rows, because(reason, values))

    def rows_by_cause(self) -> dict[tuple[str | None, str], Integers]:
        """Return the rows of each column and reason, in no order."""
        rows = collections.defaultdict[tuple[str | None, str], list[Integers]](list)
        for found in self._found:
            rows[found.column, found.reason].append(found.rows)
        return {cause: np.concatenate(own) for cause, own in rows.items()}

    def causes(self) -> list[tuple[str | None, str, int, int]]:
        """Return each column and reason with its count and its first row, earliest first."""
        counted = [
            (*cause, len(own), int(own.min())) for cause, own in self.rows_by_cause().items()
        ]
        return sorted(counted, key=lambda cause: cause[-1])

    def table(self) -> tuple[Integers, pa.Table]:
        """Return the rows in order, and their `column`, `value` and `reason`."""
        if not self._found:
            return np.zeros(0, np.int64), NO_REJECTED.drop_columns(["file", "row"])
        rows, columns, reasons, values = zip(*self._found, strict=True)
        order = (joined := np.concatenate(rows, dtype=np.int64)).argsort(kind="stable")
        places = np.arange(len(rows)).repeat(list(map(len, rows)))[order]
        if all(each is None for each in values):
            blamed = pa.nulls(len(order), pa.large_string())
        else:
            texts = (
                pl.Series(dtype=pl.String).clear(len(own)) if each is None else each.cast(pl.String)
                for each, own in zip(values, rows, strict=True)
            )
            blamed = pl.concat(texts).gather(order).to_arrow()
        listed = [text_array(columns, places), blamed, text_array(reasons, places)]
        return joined[order], pa.Table.from_arrays(listed, ["column", "value", "reason"])

    def frame(self) -> pl.DataFrame:
        rows, table = self.table()
        return pl.DataFrame(table).insert_column(0, pl.Series("row", rows))
