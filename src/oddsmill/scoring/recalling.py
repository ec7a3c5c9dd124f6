"""Take a batch's risks from its earlier part, when only more of its rows have been superseded."""

import numpy as np
import polars as pl
import pyarrow as pa

from oddsmill.kernels.arrays import Floats
from oddsmill.results.parts import read_part, suffix_of
from oddsmill.scoring.batches import Sent
from oddsmill.scoring.job import Job
from oddsmill.scoring.ledger import Entry
from oddsmill.scoring.profile import Profile
from oddsmill.scoring.risks import BatchRisks, sites_of
from oddsmill.scoring.tally import Tally
from oddsmill.sources.batch import Batch
from oddsmill.sources.faults import NO_REJECTED, SUPERSEDED


def recall(job: Job, batch: Batch) -> Sent | None:
    """Return None if the rows must be scored: one has come back, or the part is of no use."""
    entry: Entry = batch.partition.earlier
    if suffix_of(entry.scores["file"]) != ".arrow":  # Parquet does not give back every type.
        return None
    try:
        # Otherwise damage would get a new digest, and pass for sound.
        table, *listed = (read_part(entry.folder, part, checks_digest=True) for part in entry.parts)
    except (OSError, ValueError):
        return None
    risks = [_floats(table[score.column("risk")]).copy() for score in job.scores]
    rejected = pl.DataFrame(
        (listed[0] if listed else NO_REJECTED).select(["column", "value", "reason"])
    )
    rejected = rejected.with_columns(row=np.flatnonzero(np.isnan(risks[0])))
    is_superseded = rejected["reason"] == SUPERSEDED
    before = rejected["row"].filter(is_superseded).to_numpy()
    if not np.isin(before, batch.partition.superseded(), kind="table").all():
        return None
    batch.faults.restore(rejected.filter(~is_superseded))
    bounds = [
        [_floats(table[score.column(end)]) for end in ("risk_low", "risk_high") if job.intervals]
        for score in job.scores
    ]
    tally = Tally.from_json(entry.tally)
    tally.profile = Profile.from_json(entry.tally["profile"])
    tally.numbers, tally.heads, tally.kept_heads, tally.checksums = (
        entry.tally[name] for name in ("numbers", "heads", "kept_heads", "checksums")
    )
    kept = {name: table[name] for name in table.column_names[: len(job.keep)]}
    return Sent(BatchRisks(risks, bounds, sites_of(job, batch), None), kept, tally, {})


def _floats(column: pa.ChunkedArray) -> Floats:
    """A null has its bytes too, which for a risk are those of NaN."""
    chunks = [
        np.frombuffer(c.buffers()[1], np.float64, len(c), 8 * c.offset) for c in column.chunks
    ]
    return np.concatenate(chunks) if chunks[1:] else chunks[0]
