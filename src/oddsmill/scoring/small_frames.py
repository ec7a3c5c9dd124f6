"""Score a small frame as one batch, since starting a run would take longer than the scoring."""

from typing import Any

import polars as pl
import pyarrow as pa

from oddsmill.model.model import Model
from oddsmill.options.scoring import ScoreOptions
from oddsmill.scoring.batches import score_batch
from oddsmill.scoring.job import Job
from oddsmill.scoring.planning import make_job
from oddsmill.sources.batch import Batch
from oddsmill.sources.frames import frame_source, is_record
from oddsmill.sources.kept import kept_types
from oddsmill.sources.pandas_frames import is_pandas, with_index
from oddsmill.sources.partitions import FEWEST_ROWS, Partition
from oddsmill.sources.source import Piece
from oddsmill.sources.store import Store, check_columns, check_names

# These shape a job. Any other option, but for the idle ones, needs a run.
SHAPING = ("keep", "threshold", "intervals", "confidence", "disagreement", "disagreement_floor")
TAKEN = {*SHAPING, "records", "model", "decoder", "max_rejected", "quiet", "workers"}

# The latest job, which holds its models, under their identities and its options.
_latest: dict[tuple[Any, ...], Job] = {}


def score_small_frame(options: ScoreOptions) -> pa.Table | None:
    """Return the table that a run would; or None if it takes one, as it does to list faults."""
    records = options.records
    is_frame = isinstance(records, pl.DataFrame | pa.Table) or is_pandas(records)
    is_small = 0 < len(records) <= FEWEST_ROWS if is_frame else is_record(records)
    if not (
        is_small and options.gives_only(TAKEN) and all(isinstance(m, Model) for m in options.model)
    ):
        return None
    key = (*map(id, options.model), *options.pick(*SHAPING).values())
    if (job := _latest.get(key)) is None:
        job = make_job(options, profiled=False)
        check_names(job.needs)
        _latest.clear()
        _latest[key] = job
    source = frame_source(records, job.needs)
    check_columns(source, job.needs, source)
    store = Store([source], job.needs, ())
    batch = Batch(Partition([Piece(source, 0, source.rows)], job.needs), job.terms, False)
    _, kept, _, risks = score_batch(job, kept_types(store), batch)
    if batch.faults:
        return None
    table = pa.Table.from_arrays([*kept.values(), *risks.values()], [*kept, *risks])
    return with_index(table, records, store)
