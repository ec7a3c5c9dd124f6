"""What a run of `score` found, as it goes into its summary and `_run.json`."""

import math
from typing import Any

from oddsmill.engine.account import Account
from oddsmill.options.scoring import ScoreOptions
from oddsmill.scoring.job import Job, Score
from oddsmill.scoring.planning import describe_options
from oddsmill.scoring.tally import ScoreTally, Tally, mean
from oddsmill.sources.privacy import could_be_ids


def summarise(job: Job, tally: Tally, account: Account) -> dict[str, Any]:
    scores = [_summarise_score(job, *pair) for pair in zip(job.scores, tally.scores, strict=True)]
    return {
        **account.describe(),
        "scored": account.used,
        "superseded": account.superseded,
        "scores": scores,
        "disagreements": tally.disagreements if job.disagreement else None,
        "column_chunks": dict(tally.chunks),
    }


def stated_options(options: ScoreOptions, job: Job, tally: Tally) -> dict[str, Any]:
    hidden = {"prevalence": "a table that could hold ids"}
    return describe_options(options, job) | (hidden if table_holds_ids(tally.scores[0]) else {})


def _summarise_score(job: Job, score: Score, tally: ScoreTally) -> dict[str, Any]:
    """With a table of prevalences, `prevalence` is its mean over the scored rows."""
    prevalence, sites = None, list[dict[str, Any]]()
    if job.prevalences and tally.scaled is not None:
        sites = [
            {
                "site": site,
                "scored": tally.risks[number, 0],
                "prevalence": job.prevalences.values[number],
                "mean_risk": mean(tally.risks[number]),
                "mean_scaled_risk": mean(tally.scaled[number]),
                "odds_ratio": score.odds_ratios[number],
            }
            for number, site in enumerate(job.prevalences.sites)
        ]
        if not sites:
            prevalence = job.prevalences.values[0]
        elif scored := sum(site["scored"] for site in sites):
            prevalence = math.fsum(site["prevalence"] * site["scored"] for site in sites) / scored
    return {
        "name": score.name,
        "model_digest": score.digest,
        "training_prevalence": score.training_prevalence,
        "mean_risk": mean(tally.risks),
        "prevalence": prevalence,
        "mean_scaled_risk": None if tally.scaled is None else mean(tally.scaled),
        "odds_ratio": score.odds_ratios[0] if score.odds_ratios and not sites else None,
        "threshold": score.threshold,
        "flagged": None if score.threshold is None else tally.flagged,
        "sites": [] if sites and table_holds_ids(tally) else sites,
    }


def table_holds_ids(tally: ScoreTally) -> bool:
    """Judge a table of prevalences, which may list more values than the records have."""
    counts = tally.risks[:, 0].tolist()
    used = [count for count in counts if count]
    return bool(used) and could_be_ids(used * (len(counts) // len(used)))
