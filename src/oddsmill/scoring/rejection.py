"""List and count the rows that are set aside."""

from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from oddsmill.errors import InputError
from oddsmill.records.faults import SCHEMA, Faults
from oddsmill.records.shards import Shard
from oddsmill.scoring.tally import Tally

NO_REJECTED = pl.DataFrame(schema={"file": pl.String, **SCHEMA}).to_arrow()


@dataclass(frozen=True)
class Reason:
    """How many rows one fault set aside. `column` is None if no single one is to blame."""

    column: str | None
    reason: str
    rows: int
    first_file: str | None

    def __str__(self) -> str:
        return f"{self.rows:,} {self.reason}" + (f" in {self.column!r}" if self.column else "")


def list_reasons(tally: Tally) -> list[Reason]:
    """Return the reasons, commonest first."""
    reasons = [Reason(*cause, n, tally.first_files[cause]) for cause, n in tally.reasons.items()]
    return sorted(reasons, key=lambda reason: (-reason.rows, str(reason)))


def list_rejected(shard: Shard, faults: Faults, tally: Tally) -> pa.Table:
    """List the rows set aside by file and row, and count them in the tally."""
    found = faults.frame()
    pieces, rows = shard.trace(found["row"].to_numpy())
    found = found.with_columns(file=shard.file_names().gather(pieces), row=rows)
    if faults:
        counts = found.group_by("column", "reason", maintain_order=True).agg(
            pl.len(), pl.first("file")
        )
        for column, reason, count, file in counts.rows():
            tally.reasons[column, reason] = count
            tally.first_files[column, reason] = file
    return found.select("file", "row", "column", "value", "reason").to_arrow()


def too_many_rejected(tally: Tally, rows: int, max_rejected: float, use: str) -> InputError:
    """Return the error for too many rows that cannot be `use`: scored, or used."""
    reasons = list_reasons(tally)
    among = f"{rows:,}" if tally.rows == rows else f"the first {tally.rows:,} of {rows:,}"
    causes = "; ".join(
        f"{reason}, first in {reason.first_file}" if reason.first_file else str(reason)
        for reason in reasons[:3]
    )
    return InputError(
        f"{tally.reasons.total():,} of {among} rows cannot be {use}, more than --max-rejected "
        f"{max_rejected:g} allows, so nothing was published: {causes}"
        f"{'; and other causes' * (len(reasons) > 3)}. Correct the records or the model. With "
        f"--max-rejected 1, the other rows are {use} and each of these is listed with its value."
    )
