"""Score each record with the models that were trained without its fold."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from oddsmill.execution.progress import progress
from oddsmill.execution.running import run_shards
from oddsmill.fitting.passes import Records
from oddsmill.fitting.training import Estimate
from oddsmill.kernels.arrays import Bytes, Floats, Integers
from oddsmill.kernels.risks import to_risks
from oddsmill.records.kept import cast_kept
from oddsmill.results.parts import write_draft
from oddsmill.scoring.design import Block
from oddsmill.scoring.effects import CONSTRAINT_TOLERANCE

# For each risk column, the estimate that left out each fold.
Estimates = Mapping[str, Sequence[Estimate]]


def score_heldout(records: Records, estimates: Estimates) -> tuple[list[Any], Integers]:
    """Return the tables or staged parts, and how many rows of each fold were unseen in training."""
    survey, parts, unseen = records.survey, [], []
    work = functools.partial(_score_shard, records, estimates)
    with progress("Scoring", survey.account.tally.rows, survey.run.settings.quiet) as advance:
        scored = run_shards(survey.executor, work, survey.shards)
        for shard, (part, counts) in zip(survey.shards, scored, strict=True):
            parts.append(part)
            unseen.append(counts)
            advance(shard.rows)
    return parts, np.sum(unseen, axis=0)


def _score_shard(
    records: Records, estimates: Estimates, number: int, shard: Any
) -> tuple[Any, Integers]:
    survey = records.survey
    seen, columns = survey.observe(number)
    folds = records.folds.get(number, np.zeros(0, np.uint8))
    risks = np.empty((len(estimates), len(folds)))
    for block in records.encode(seen) if len(folds) else []:
        for own, out in zip(estimates.values(), risks, strict=True):
            out[block.rows] = _risks(block, folds[block.rows], own)
    unseen = np.isnan(risks).any(axis=0)
    risks[:, unseen] = np.nan

    def by_input_row(values: Any) -> pl.Series:
        spread = np.full(shard.rows, np.nan)
        spread[seen.used] = values
        return pl.Series(spread, nan_to_null=True)

    kept = {
        name: cast_kept(own, survey.kept_types[name], shard) for name, own in columns.kept().items()
    }
    scores = dict(zip(estimates, map(by_input_row, risks), strict=True))
    table = pl.DataFrame(
        {**kept, "fold": by_input_row(folds + 1).cast(pl.Int32), **scores}
    ).to_arrow()
    counts = np.bincount(folds[unseen], minlength=len(next(iter(estimates.values()))))
    return write_draft(table, survey.run.drafts, survey.run.settings.format), counts


def _risks(block: Block, folds: Bytes, estimates: Sequence[Estimate]) -> Floats:
    """A row that breaks a constraint has a level or a combination that training lacked: NaN."""
    risks = np.empty(len(folds))
    for fold, estimate in enumerate(estimates):
        effects = np.zeros(len(block.carriers))
        effects[estimate.fit.features] = estimate.fit.coefficients
        log_odds = block.times(effects)
        for constraint in estimate.constraints.values():
            log_odds[np.abs(block.times(constraint)) > CONSTRAINT_TOLERANCE] = np.nan
        np.copyto(risks, log_odds, where=folds == fold)
    to_risks(risks)
    return risks
