"""What became of the rows that were read."""

import collections
from collections.abc import Mapping
from dataclasses import asdict, field
from pathlib import Path
from typing import Any, Self

from oddsmill.errors import InputError
from oddsmill.results.parts import write_draft
from oddsmill.sources.faults import SUPERSEDED, Faults
from oddsmill.sources.new_arrays import number_array, text_array
from oddsmill.sources.partitions import Partition
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import compute

# A column, or None for the row as a whole, and a reason.
Cause = tuple[str | None, str]


@dataclass(frozen=True)
class Reason:
    """How many rows one fault set aside. `column` is None if no single one is to blame."""

    column: str | None
    reason: str
    rows: int
    first_file: str | None

    def __str__(self) -> str:
        return f"{self.rows:,} {self.reason}" + (f" in {self.column!r}" if self.column else "")


def faults_of(summary: Mapping[str, Any]) -> list[Reason]:
    """Return the reasons that call for a warning. A superseded row is expected."""
    return [Reason(**each) for each in summary["reasons"] if each["reason"] != SUPERSEDED]


def rows_at_fault(summary: Mapping[str, Any]) -> int:
    return int(summary.get("set_aside", 0) - summary.get("superseded", 0))


@dataclass
class Account:
    """Each of the `rows` was used, set aside for a cause, or `excused`: left out by design.

    The store's `filtered` rows come on top of `rows`, since no reducer sees them.
    """

    rows: int = 0
    excused: int = 0
    causes: collections.Counter[Cause] = field(default_factory=collections.Counter)
    first_files: dict[Cause, str | None] = field(default_factory=dict)
    rejected: list[Any] = field(default_factory=list)  # tables of the rows set aside, or drafts
    filtered: int = 0

    @classmethod
    def of(cls, partition: Partition, faults: Faults, drafts: Path | None) -> Self:
        """List a partition's faults by file and row."""
        account = cls(partition.rows, faults.excused)
        if len(faults) > faults.excused:
            places, table = faults.table()
            (pieces, rows), files = partition.trace(places), partition.locations
            account._count(
                (*counted, files[pieces[places.searchsorted(first)]])
                for *counted, first in faults.causes()
            )
            table = table.add_column(0, "file", text_array(files, pieces))
            table = table.add_column(1, "row", number_array(rows))
            for name, keys in faults.keys.items():
                taken = compute.call_function("take", [keys, number_array(places)])
                table = table.append_column(name, taken)
            account.rejected.append(write_draft(table, drafts, "arrow"))
        return account

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        account = cls(content["rows"])
        account._count(content["reasons"])
        return account

    def to_json(self) -> dict[str, Any]:
        return {"rows": self.rows, "reasons": [list(vars(r).values()) for r in self.reasons]}

    @property
    def set_aside(self) -> int:
        return self.causes.total()

    @property
    def superseded(self) -> int:
        return sum(rows for (_, reason), rows in self.causes.items() if reason == SUPERSEDED)

    @property
    def at_fault(self) -> int:
        """The rows that `max_rejected` limits. It takes no account of superseded ones."""
        return self.set_aside - self.superseded

    @property
    def used(self) -> int:
        return self.rows - self.set_aside - self.excused

    @property
    def reasons(self) -> list[Reason]:
        """The commonest come first."""
        reasons = [Reason(*cause, n, self.first_files[cause]) for cause, n in self.causes.items()]
        return sorted(reasons, key=lambda reason: (-reason.rows, str(reason)))

    def add(self, later: "Account") -> None:
        self.rows += later.rows
        self.excused += later.excused
        self.causes.update(later.causes)
        self.first_files = later.first_files | self.first_files
        self.rejected += later.rejected

    def describe(self) -> dict[str, Any]:
        """Return the counts for `_run.json`."""
        reasons = list(map(asdict, self.reasons))
        counts = {"rows": self.rows + self.filtered, "filtered": self.filtered}
        return counts | {"set_aside": self.set_aside, "reasons": reasons}

    def too_many(self, rows: int, max_rejected: float, use: str, noun: str = "rows") -> InputError:
        """Return the error for too many of all `rows` that cannot be `use`: scored, or used."""
        seen = self.rows - self.superseded
        among = f"{rows:,}" if seen == rows else f"the first {seen:,} of {rows:,}"
        causes = [
            f"{reason}, first in {reason.first_file}" if reason.first_file else str(reason)
            for reason in self.reasons
            if reason.reason != SUPERSEDED
        ]
        causes[3:] = ["and other causes"] if causes[3:] else []
        return InputError(
            f"{self.at_fault:,} of {among} {noun} cannot be {use}, more than "
            f"`max_rejected={max_rejected:g}` allows, so nothing was published: "
            f"{'; '.join(causes)}. Correct the records or the model. With `max_rejected=1`, the "
            f"other rows are {use} and each of these is listed with its value."
        )

    def _count(self, reasons: Any) -> None:
        for column, reason, rows, file in reasons:
            self.causes[column, reason], self.first_files[column, reason] = rows, file
