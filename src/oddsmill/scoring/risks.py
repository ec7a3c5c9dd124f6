"""The unscaled risks of one shard."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from oddsmill.kernels.arrays import Codes, ConstFloats, Floats, filled
from oddsmill.kernels.risks import to_risks
from oddsmill.records import faults
from oddsmill.records.columns import ShardColumns
from oddsmill.records.shards import Shard
from oddsmill.scoring.effects import Predictor
from oddsmill.scoring.job import Job, Score
from oddsmill.scoring.profile import Profiler

OUT_OF_RANGE = "outside [0, 1]"
OVERFLOW = "log-odds overflow"
NO_PREVALENCE = "no prevalence"
ONE_SITE = np.zeros(0, np.int32)


@dataclass(frozen=True)
class ShardRisks:
    """Each score's risks. A row that one sets aside is NaN in all, so they stay comparable."""

    columns: ShardColumns
    risks: list[Floats]
    bounds: list[list[Floats]]  # each score's low and high risks, or nothing
    sites: Codes
    profiler: Profiler | None


def shard_risks(job: Job, shard: Shard) -> ShardRisks:
    columns = ShardColumns(shard, job.terms, job.use_pages)
    profiler = Profiler(job.counted, job.by, columns) if job.by else None
    found = [_risks(score, columns, job.z) for score in job.scores]
    risks, bounds = [own[0] for own in found], [own[1:] for own in found]
    sites = ONE_SITE
    if job.site_term:
        places = filled(shard.rows, 0)
        with columns.faults.renaming(faults.UNKNOWN_LEVEL, NO_PREVALENCE):
            columns.add_effects(places, [job.site_term])
        sites = np.fmax(places, 0, out=places).astype(np.int32)
    if columns.faults:
        for values in risks:
            values[columns.faults.mask] = np.nan
    return ShardRisks(columns, risks, bounds, sites, profiler)


def model_risks(predictor: Predictor, columns: ShardColumns, z: float = 0) -> list[Floats]:
    """Return the risks, then if the predictor gives errors, those `z` errors below and above."""
    risks, errors = predictor.log_odds(columns)
    found = [risks] if errors is None else [risks, risks - z * errors, risks + z * errors]
    for values in found:
        if to_risks(values):
            columns.faults.add(None, np.isnan(values), faults.because(OVERFLOW))
    return found


def check_risks(column: str, risks: ConstFloats, found: faults.Faults) -> None:
    """Set aside the rows of an outside classifier's column that hold no probability."""
    if not 0 <= risks.min() <= risks.max() <= 1:
        found.add(
            column,
            (risks < 0) | (risks > 1),
            lambda rows: (pl.Series(risks[rows]), pl.repeat(OUT_OF_RANGE, len(rows), eager=True)),
        )


def _risks(score: Score, columns: ShardColumns, z: float) -> list[Floats]:
    if score.predictor:
        return model_risks(score.predictor, columns, z)
    risks = filled(columns.shard.rows, 0)
    columns.add_effects(risks, score.terms)
    check_risks(score.name, risks, columns.faults)
    return [risks]
