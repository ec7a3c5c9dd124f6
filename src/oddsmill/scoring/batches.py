"""Score one batch into Arrow tables, and return a summary that merges with the others."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.engine.reducer import Accounting
from oddsmill.kernels.arrays import ConstCodes, ConstFloats, Floats, Integers, allocate
from oddsmill.kernels.distinct_values import count_from
from oddsmill.kernels.probabilities import (
    TOTAL_FIELDS,
    flag_disagreements,
    flag_risks,
    scale_risks,
    total_risks,
)
from oddsmill.kernels.squares import total_squares
from oddsmill.results.disk import Disk
from oddsmill.results.parts import draft_name, write_ahead, write_part
from oddsmill.scoring.job import Job, Score
from oddsmill.scoring.risks import BatchRisks, batch_risks, supersede
from oddsmill.scoring.tally import (
    ScoreTally,
    Tally,
    checksums_of,
    faults_by_piece,
    heads_of,
    kept_heads,
)
from oddsmill.sources.batch import Batch
from oddsmill.sources.new_arrays import number_array, text_array
from oddsmill.sources.partitions import Partition
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import deferred, pl
from oddsmill.system.stages import stage

if TYPE_CHECKING:
    from oddsmill.scoring.keys.hashing import Indexed, IndexKeys

challenger = deferred("oddsmill.scoring.challenger")
recalling = deferred("oddsmill.scoring.recalling")

AHEAD_ROWS, FLAGS = 1 << 17, ("flagged", "disagree")


@dataclass(frozen=True)
class Scored:
    tally: Tally
    scores: Any  # the table, or the draft that holds it
    keys: Indexed | None = None
    is_recalled: bool = False  # its risks came from an earlier part


class Sent(NamedTuple):
    """A batch's scores and kept columns, before tonight's superseded rows lose their risks."""

    scored: BatchRisks
    kept: Mapping[str, pa.Array]
    tally: Tally
    risks: dict[str, pa.Array]


class ScoreBatches(Accounting[Scored]):
    """Each batch gives a part of the result, so these states are taken one by one."""

    label, use = "Scoring", "scored"

    def __init__(
        self,
        job: Job,
        kept_types: Mapping[str, pl.DataType],
        drafts: Path | None,
        format: str,
        indexer: IndexKeys | None = None,
        disk: Disk | None = None,
    ) -> None:
        self._indexer, self._disk = indexer, disk
        self._job, self._kept_types, self._drafts, self._format = job, kept_types, drafts, format
        self.terms, self.uses_pages = job.terms, job.use_pages

    def reduce(self, batch: Batch) -> Scored:
        drafts, name = self._drafts, draft_name(self._format)
        with stage("score"):
            recalled = batch.partition.earlier and recalling.recall(self._job, batch)
            sent = recalled or score_batch(
                self._job, self._kept_types, batch, self._begin(batch, name)
            )
            tally, table = _complete(self._job, batch, sent)
            keys = self._indexer.reduce(batch, table[self._job.key]) if self._indexer else None
        with stage("write"):
            scores = write_part(table, drafts, name, self._disk) if drafts else table
        return Scored(tally, scores, keys, bool(recalled))

    def _begin(self, batch: Batch, name: str) -> dict[str, pa.ChunkedArray] | None:
        """Read many rows' kept columns first, so that the disk writes them during the scoring."""
        job, is_long = self._job, self._format == "arrow" and batch.partition.rows >= AHEAD_ROWS
        if job.challenger or not (is_long and job.keep and self._drafts and self._disk):
            return None
        kept = batch.kept_arrays(self._kept_types)
        later = {c: pa.bool_() if c.startswith(FLAGS) else pa.float64() for c in job.columns}
        write_ahead(kept, later, self._drafts / name, self._disk)
        return kept

    def rows_used(self, state: Scored) -> int:
        return int(min(score.risks[:, 0].sum() for score in state.tally.scores))


def score_batch(
    job: Job,
    kept_types: Mapping[str, pl.DataType],
    batch: Batch,
    kept: dict[str, pa.ChunkedArray] | None = None,
) -> Sent:
    scored = batch_risks(job, batch)
    columns = kept or batch.kept_arrays(kept_types) or _origins(batch.partition)
    tally, risks = _tabulate(job, batch, scored)
    if job.is_watched:
        partition, first = batch.partition, scored.risks[0]
        tally.heads, tally.checksums = heads_of(partition, first), checksums_of(partition, first)
        tally.kept_heads = kept_heads(partition, first) if job.keep else []
    return Sent(scored, columns, tally, risks)


def count_batch(job: Job, batch: Batch) -> Tally:
    return _tabulate(job, batch, batch_risks(job, batch))[0]


def _complete(job: Job, batch: Batch, sent: Sent) -> tuple[Tally, pa.Table]:
    """The counts for drift stay those of all that was sent, so a correction never alters them."""
    scored, columns, tally, risks = sent
    if supersede(job, batch, scored):
        current, risks = _tabulate(job, batch, replace(scored, profiler=None))
        tally.scores, tally.disagreements = current.scores, current.disagreements
    tally.faults = faults_by_piece(batch.partition, batch.faults) if job.is_watched else []
    batch.faults.keys = {job.key: columns[job.key]} if job.key else {}
    table = pa.Table.from_arrays([*columns.values(), *risks.values()], [*columns, *risks])
    if job.challenger:
        tally.challenger, table = challenger.challenge(job, batch, table, _tabulate)
    return tally, table


def _tabulate(job: Job, batch: Batch, scored: BatchRisks) -> tuple[Tally, dict[str, pa.Array]]:
    partition, faults, columns = batch.partition, batch.faults, {}
    validity = _bitmap(~faults.mask) if faults else None

    def add_column(name: str, kind: pa.DataType, data: Any) -> None:
        buffers = [validity, pa.py_buffer(data)]
        columns[name] = pa.Array.from_buffers(kind, partition.rows, buffers, null_count=len(faults))

    def add_risks(score: Score, kind: str, found: list[Floats]) -> None:
        for ending, values in zip(("", "_low", "_high"), found, strict=False):
            add_column(score.column(kind + ending), pa.float64(), values)

    tallies, finals = [], []
    site_count = len(job.prevalences.values) if job.prevalences else 1
    for score, risks, bounds in zip(job.scores, scored.risks, scored.bounds, strict=True):
        add_risks(score, "risk", [risks, *bounds])
        unscaled = risks
        tally = ScoreTally(_totals(risks, scored.sites, site_count))
        if score.odds_ratios:
            risks, *bounds = (
                _scaled(values, scored.sites, score.odds_ratios) for values in (risks, *bounds)
            )
            add_risks(score, "scaled_risk", [risks, *bounds])
            tally.scaled = _totals(risks, scored.sites, site_count)
        # These are summed for an explicit formula too, whose parts a default run may reuse.
        if score.clinical_ratio:
            clinical = _scaled(unscaled, scored.sites, [score.clinical_ratio])
            tally.clinical = _totals(clinical, scored.sites, site_count)
            tally.squares = _totals(clinical, scored.sites, site_count, total_squares)
        elif score.odds_ratios and not job.matches_means:
            tally.squares = _totals(risks, scored.sites, site_count, total_squares)
        finals.append(risks)
        if scored.profiler:
            # Matching the mean to a prevalence would hide a change in it.
            expected = unscaled if job.matches_means else risks
            scored.profiler.add_score(expected, risks, score.threshold)
        if score.threshold is not None:
            flags = allocate(partition.rows, np.uint8)
            tally.flagged = flag_risks(risks, score.threshold, flags)
            add_column(score.column("flagged"), pa.bool_(), _bitmap(flags))
        tallies.append(tally)

    total = Tally(tallies, batch.pages.chunk_counts())
    if job.disagreement:
        flags = allocate(partition.rows, np.uint8)
        total.disagreements = flag_disagreements(finals[0], finals[1], *job.disagreement, flags)
        add_column("disagree", pa.bool_(), _bitmap(flags))

    if scored.profiler:
        total.profile = scored.profiler.finish()
        total.numbers = scored.profiler.histograms().to_json()
    return total, columns


def _scaled(risks: ConstFloats, sites: ConstCodes, odds_ratios: Sequence[float]) -> Floats:
    scaled = allocate(len(risks), np.float64)
    scale_risks(risks, sites, np.array(odds_ratios), scaled)
    return scaled


def _totals(
    risks: ConstFloats,
    sites: ConstCodes,
    site_count: int,
    add: Callable[[ConstFloats, ConstCodes, Integers], None] = total_risks,
) -> NDArray[np.object_]:
    totals = np.zeros((site_count, TOTAL_FIELDS), np.int64)
    add(risks, sites, totals.ravel())
    return totals.astype(object)


def _bitmap(flags: NDArray[Any]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _origins(partition: Partition) -> dict[str, pa.Array]:
    """Return the columns that lead back to the input when none is kept."""
    files, rows = allocate(partition.rows, np.int32), allocate(partition.rows, np.int64)
    for number, (piece, at) in enumerate(zip(partition.pieces, partition.bounds, strict=False)):
        files[at : at + piece.rows] = number
        count_from(piece.start, own := rows[at : at + piece.rows])
        if piece.source.has_deleted_rows:
            own[:] = piece.source.stored_rows(own)
    columns = {"row": number_array(rows)}
    if partition.pieces[0].source.location is None:
        return columns
    numbers = pa.Array.from_buffers(pa.int32(), partition.rows, [None, pa.py_buffer(files)])
    names = text_array(partition.locations)
    return {"file": pa.DictionaryArray.from_arrays(numbers, names, safe=False), **columns}
