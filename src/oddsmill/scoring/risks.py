"""The unscaled risks of one shard."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from oddsmill.kernels.arrays import Codes, Floats, Integers, filled
from oddsmill.kernels.risks import to_risks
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


def _risks(score: Score, columns: ShardColumns) -> Floats:
    values = filled(columns.shard.rows, score.model.intercept if score.model else 0)
    columns.add_effects(values, score.terms)

    def explain(rows: Integers) -> tuple[pl.Series, pl.Series]:
        reasons = pl.repeat(OVERFLOW if score.model else OUT_OF_RANGE, len(rows), eager=True)
        return pl.Series(values[rows], nan_to_null=True).cast(pl.String), reasons

    if score.model is None:
        columns.faults.add(score.name, (values < 0) | (values > 1), explain)
    elif to_risks(values):
        columns.faults.add(None, np.isnan(values), explain)
    return values
