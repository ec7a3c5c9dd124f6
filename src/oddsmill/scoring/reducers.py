"""The passes that `score` may need before it scores."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools

import numpy as np

from oddsmill.cells.levels import level_key
from oddsmill.engine.account import Reason
from oddsmill.engine.engine import Engine
from oddsmill.engine.reducer import Gather, Reducer
from oddsmill.errors import InputError
from oddsmill.risks import mean_matching
from oddsmill.scoring.batches import challenger
from oddsmill.scoring.job import Job
from oddsmill.scoring.risks import BatchRisks, batch_risks, supersede
from oddsmill.sources import privacy
from oddsmill.sources.batch import Batch
from oddsmill.system.imports import pl


class SummariseRisks(Reducer["list[pl.DataFrame]"]):
    """Gives each score a row of sums for each site and bin."""

    label = "Matching"

    def __init__(self, job: Job) -> None:
        self._job = dataclasses.replace(job, by=None)
        self.terms, self.uses_pages = job.terms, job.use_pages

    def reduce(self, batch: Batch) -> list[pl.DataFrame]:
        supersede(self._job, batch, scored := batch_risks(self._job, batch))
        summaries = _summarise(batch, scored)
        if self._job.challenger:
            found = challenger.shadow_risks(self._job, batch)
            summaries += [summaries[0].clear()] if isinstance(found, Reason) else _summarise(*found)
        return summaries

    def merge(self, earlier: list[pl.DataFrame], later: list[pl.DataFrame]) -> list[pl.DataFrame]:
        return list(map(mean_matching.merge, earlier, later))


def _summarise(batch: Batch, scored: BatchRisks) -> list[pl.DataFrame]:
    kept = ~batch.faults.mask if batch.faults else slice(None)
    sites = scored.sites[kept] if len(scored.sites) else scored.sites
    return [mean_matching.summarise(risks[kept], sites) for risks in scored.risks]


def matching_ratios(engine: Engine, job: Job) -> list[tuple[float, ...]]:
    """Find each score's odds ratios that give each site its prevalence as mean risk."""
    assert job.prevalences is not None
    summaries, prevalences = engine.run(SummariseRisks(job)), job.prevalences.values
    ratios = [
        mean_matching.solve(summary, prevalences, score.name)
        for score, summary in zip(job.scores, summaries, strict=False)
    ]
    if job.challenger:
        ratios.append(())
        with contextlib.suppress(InputError):
            ratios[-1] = mean_matching.solve(summaries[-1], prevalences, "")
    return ratios


def holds_ids(engine: Engine, by: str) -> bool:
    """Judge a site column by the records that each of its values has."""
    counts = collections.Counter[str]()
    for part in engine.each(Gather(functools.partial(_count_sites, by), label=None)):
        counts.update(*part.state)
        if len(counts) > privacy.MOST_SITES:
            break
    return privacy.could_be_ids(counts.values())


def _count_sites(by: str, batch: Batch) -> collections.Counter[str]:
    """Count the records of each site, or of enough sites to show that they are too many."""
    coded, counts = batch.coded(by), collections.Counter[str]()
    records = np.bincount(coded.codes)
    for code in np.flatnonzero(records).tolist():
        if key := level_key(coded.values[code] or ""):
            counts[key] += int(records[code])
        if len(counts) > privacy.MOST_SITES:
            break
    return counts
