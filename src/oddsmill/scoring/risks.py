"""The unscaled risks of one shard."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from oddsmill.kernels.arrays import Codes, ConstFloats, Floats, filled
from oddsmill.kernels.risks import to_risks
from oddsmill.model.model import Model
from oddsmill.records import faults
from oddsmill.records.columns import ShardColumns
from oddsmill.records.shards import Shard
from oddsmill.scoring.options import Job, Score

OUT_OF_RANGE = "outside [0, 1]"
OVERFLOW = "log-odds overflow"
NO_PREVALENCE = "no prevalence"
ONE_SITE = np.zeros(0, np.int32)


@dataclass(frozen=True)
class ShardRisks:
    """Each score's risks. A row that one sets aside is NaN in all, so they stay comparable."""

    columns: ShardColumns
    risks: list[Floats]
    sites: Codes


def shard_risks(job: Job, shard: Shard) -> ShardRisks:
    columns = ShardColumns(shard, job.terms, job.use_pages)
    risks = [_risks(score, columns) for score in job.scores]
    sites = ONE_SITE
    if job.site_term:
        places = filled(shard.rows, 0)
        with columns.faults.renaming(faults.UNKNOWN_LEVEL, NO_PREVALENCE):
            columns.add_effects(places, [job.site_term])
        sites = np.fmax(places, 0, out=places).astype(np.int32)
    if columns.faults:
        for values in risks:
            values[columns.faults.mask] = np.nan
    return ShardRisks(columns, risks, sites)


def model_risks(model: Model, columns: ShardColumns) -> Floats:
    risks = filled(columns.shard.rows, model.intercept)
    columns.add_effects(risks, model.terms)
    if to_risks(risks):
        columns.faults.add(None, np.isnan(risks), _explained(risks, OVERFLOW))
    return risks


def check_risks(column: str, risks: ConstFloats, found: faults.Faults) -> None:
    """Set aside the rows of an outside classifier's column that hold no probability."""
    if not 0 <= risks.min() <= risks.max() <= 1:
        found.add(column, (risks < 0) | (risks > 1), _explained(risks, OUT_OF_RANGE))


def _risks(score: Score, columns: ShardColumns) -> Floats:
    if score.model:
        return model_risks(score.model, columns)
    risks = filled(columns.shard.rows, 0)
    columns.add_effects(risks, score.terms)
    check_risks(score.name, risks, columns.faults)
    return risks


def _explained(values: ConstFloats, reason: str) -> faults.Explain:
    return lambda rows: (
        pl.Series(values[rows], nan_to_null=True).cast(pl.String),
        pl.repeat(reason, len(rows), eager=True),
    )
