"""Score a model in the shadow of the champion, which nothing that befalls it may touch."""

from __future__ import annotations

import collections
import copy
import dataclasses
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.engine.account import Reason
from oddsmill.errors import OddsmillError
from oddsmill.scoring.job import UNREADABLE, Job
from oddsmill.scoring.risks import BatchRisks, batch_risks
from oddsmill.scoring.tally import Tally, mean
from oddsmill.sources.batch import Batch
from oddsmill.sources.faults import Faults
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import Piece
from oddsmill.sources.store import check_columns
from oddsmill.sources.text.options import TextOptions

NO_COLUMN = "no such column"
Counts = collections.Counter[str]


def shadow_risks(job: Job, batch: Batch) -> tuple[Batch, BatchRisks] | Reason:
    """Return the challenger's batch and risks, or why it has none. The champion goes first."""
    assert job.challenger
    own, (score,), champions = job.challenger, job.challenger.scores, batch.faults
    text = TextOptions.of_terms(own.terms)
    if own.obstacle:
        return Reason(None, own.obstacle, 0, None)
    try:
        if job.reads_as(own):
            batch = copy.copy(batch)
            batch.faults = Faults(batch.partition.rows)
        else:
            order = batch.partition.needs.columns if batch.partition.is_columnar else ()
            needs = dataclasses.replace(own.needs, order=tuple(order))
            pieces = [Piece(s.for_model(needs, text), *ends) for s, *ends in batch.partition.pieces]
            for column in pieces[0].source.lacking(needs):
                return Reason(column, NO_COLUMN, 0, None)
            check_columns(pieces[0].source, needs)
            batch = Batch.of(Partition(pieces, needs), score.terms, own.use_pages)
        batch.faults.leave_out(champions.mask)
        return batch, batch_risks(own, batch)
    except OddsmillError:
        return Reason(None, UNREADABLE, 0, None)


def challenge(
    job: Job,
    batch: Batch,
    table: pa.Table,
    tabulate: Callable[[Job, Batch, BatchRisks], tuple[Tally, dict[str, pa.Array]]],
) -> tuple[Counts, pa.Table]:
    """Return the challenger's counts, and the champion's table with its columns."""
    assert job.challenger
    own, rows, counts = job.challenger, batch.partition.rows, Counts()
    if isinstance(found := shadow_risks(job, batch), Reason):
        causes = [(found.column, found.reason, rows - len(batch.faults))]
        columns = {
            name: pa.nulls(rows, pa.bool_() if name.startswith("flagged") else pa.float64())
            for name in own.columns
        }
    else:
        (tally, columns), faults = tabulate(own, *found), found[0].faults
        causes = [cause[:3] for cause in faults.causes()]
        for kind, totals in (("risk", tally.scores[0].risks), ("scaled", tally.scores[0].scaled)):
            sums = () if totals is None else totals.sum(axis=0)
            counts.update({f"{kind} {place}": total for place, total in enumerate(sums)})
    counts.update({json.dumps(cause): rows for *cause, rows in causes})
    if own.scores[0].threshold is not None:
        before = _flags(table[job.scores[0].column("flagged")].chunk(0))[0]
        after, is_scored = _flags(columns[own.scores[0].column("flagged")])
        changes = {
            "flagged": after,
            "flags_gained": after & ~before,
            "flags_lost": before & ~after & is_scored,
            "flags_unscored": before & ~is_scored,
        }
        counts.update(
            {name: int(np.count_nonzero(np.unpackbits(bits))) for name, bits in changes.items()}
        )
    for name, column in columns.items():
        table = table.append_column(name, column)
    return counts, table


def _flags(flags: pa.Array) -> tuple[Any, Any]:
    """Return a bit for each row that is flagged, and for each that has a risk."""
    size = -(-len(flags) // 8)
    valid, bits = (b and np.frombuffer(b, np.uint8, size) for b in flags.buffers())
    valid = np.full(size, 0xFF, np.uint8) if valid is None else valid
    return bits & valid, valid


def summarise_challenger(job: Job, counts: Counts) -> dict[str, Any]:
    (score,), means = job.scores, {}
    for kind in ("risk", "scaled"):
        means[kind] = mean(np.array([counts[f"{kind} {place}"] for place in range(3)], object))
    reasons = [
        dict(zip(("column", "reason", "rows"), (*json.loads(cause), rows), strict=True))
        for cause, rows in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
        if rows and cause.startswith("[")
    ]
    flags = ("flagged", "flags_gained", "flags_lost", "flags_unscored")
    return {
        "name": score.name,
        "model_digest": score.digest,
        "scored": counts["risk 0"],
        "unscored": sum(reason["rows"] for reason in reasons),
        "reasons": reasons,
        "mean_risk": means["risk"],
        "mean_scaled_risk": means["scaled"],
        "threshold": score.threshold,
        **{name: None if score.threshold is None else counts[name] for name in flags},
    }


def unscored_notes(summary: dict[str, Any]) -> list[str]:
    reasons = "; ".join(str(Reason(**each, first_file=None)) for each in summary["reasons"][:3])
    note = f"The challenger gave no risk to {summary['unscored']:,} of the scored rows: {reasons}."
    return [note] if reasons else []
