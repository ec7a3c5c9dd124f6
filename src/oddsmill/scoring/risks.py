"""The unscaled risks of one batch."""

import numpy as np

from oddsmill.kernels.arrays import Codes, Floats
from oddsmill.model.basis import of_numbers
from oddsmill.risks.features import read_numbers, read_places
from oddsmill.risks.level_counts import LevelCounter
from oddsmill.risks.log_odds import check_risks, model_risks
from oddsmill.risks.scaling import ONE_SITE
from oddsmill.scoring.job import Job, Score
from oddsmill.scoring.profile import Profiler
from oddsmill.sources.batch import Batch
from oddsmill.system.classes import dataclass

NO_PREVALENCE = "no prevalence"


@dataclass(frozen=True)
class BatchRisks:
    """Each score's risks. A row that one sets aside is NaN in all, so they stay comparable."""

    risks: list[Floats]
    bounds: list[list[Floats]]  # each score's low and high risks, or nothing
    sites: Codes
    profiler: Profiler | None


def batch_risks(job: Job, batch: Batch) -> BatchRisks:
    profiler = Profiler(job.counted, job.by, batch) if job.by else None
    counter = profiler.counter if profiler else None
    found = [_risks(score, batch, job.z, counter) for score in job.scores]
    risks, bounds = [values[0] for values in found], [values[1:] for values in found]
    sites = sites_of(job, batch)
    if batch.faults:
        for values in risks:
            values[batch.faults.mask] = np.nan
    return BatchRisks(risks, bounds, sites, profiler)


def sites_of(job: Job, batch: Batch) -> Codes:
    return read_places(job.site_term, batch, NO_PREVALENCE) if job.site_term else ONE_SITE


def supersede(job: Job, batch: Batch, scored: BatchRisks) -> bool:
    """Take their risks from the rows whose key a later row has. Return whether there are any."""
    if not (job.key and len(rows := batch.partition.superseded())):
        return False
    batch.faults.supersede(job.key, rows)
    for values in scored.risks:
        values[rows] = np.nan
    return True


def _risks(score: Score, batch: Batch, z: float, counter: LevelCounter | None) -> list[Floats]:
    if score.predictor:
        return model_risks(score.predictor, batch, z, counter)
    risks, _ = read_numbers(of_numbers(score.terms)[0], batch, counter)
    risks += 0.0  # -0.0 becomes 0.0
    check_risks(score.name, risks, batch.faults)
    return [risks]
