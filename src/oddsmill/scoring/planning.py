"""Turn the options of `score` into a job that a worker can run."""

import dataclasses
import math
from typing import Any

from oddsmill.errors import ModelError, UsageError
from oddsmill.options.checks import check_distinct, load_model
from oddsmill.options.scoring import DISAGREEMENT_FLOOR, SITE, ScoreOptions
from oddsmill.risks.log_odds import LogOdds
from oddsmill.scoring.job import Job, Score
from oddsmill.scoring.prevalences import Prevalences, read_prevalences
from oddsmill.sources.faults import NO_REJECTED
from oddsmill.stats import odds
from oddsmill.stats.estimates import critical_value

# The options in `_run.json`. A digest of them, in this order, ties a night to the one before.
DESCRIBED = (
    *("model", "risk", "from_prevalence", "prevalence", "by", "scaling", "threshold", "rud"),
    *("clinical_prevalence", "intervals", "confidence", "disagreement", "disagreement_floor"),
    *("keep", "max_rejected", "format", "decoder", "drift"),
    *("key", "latest_wins"),
)


def make_job(options: ScoreOptions, profiled: bool) -> Job:
    prevalences = read_prevalences(options.prevalence, options.by or SITE)
    has_sites = profiled or (prevalences and prevalences.term)
    if options.by is not None and not (options.by and has_sites):
        raise UsageError("`by=` names the site column, for drift or a table of prevalences.")
    clinical = _other_clinical(options, prevalences)
    scores = [_finish(options, score, prevalences, clinical) for score in _scores(options)]
    floor = DISAGREEMENT_FLOOR if options.disagreement_floor is None else options.disagreement_floor
    key = [] if options.key in (None, *options.keep) else [str(options.key)]
    job = Job(
        tuple(scores),
        prevalences,
        tuple(dict.fromkeys([*key, *options.keep])),
        options.decoder == "pages",
        critical_value(options.confidence or 0.95),
        (options.disagreement, floor) if options.disagreement else None,
        options.scaling == "mean",
        (options.by or SITE) if profiled else None,
        options.by is not None,
        clinical,
        options.key,
        options.intervals,
        is_watched=bool(options.out),
    )
    _check_names(job)
    return job


def add_challenger(options: ScoreOptions, job: Job) -> tuple[Job, list[str]]:
    """Return the job with its challenger, or as it is and with a note on why it has none."""
    if options.challenger is None:
        return job, []
    try:
        model = load_model(options.challenger, options.needs_training)
        score = Score(model.name, "_challenger", LogOdds(model), model.prevalence)
    except ModelError as error:
        return job, [f"The challenger was not scored. {error}"]
    score = _finish(options, score, job.prevalences, None)
    fields: dict[str, Any] = dict.fromkeys(("by", "key", "disagreement", "clinical"))
    own = dataclasses.replace(job, scores=(score,), keep=(), intervals=False, **fields)
    _check_names(job := dataclasses.replace(job, challenger=own))
    return job, []


def describe_options(options: ScoreOptions, job: Job) -> dict[str, Any]:
    """Return the options for `_run.json`."""
    return {
        **options.pick(*DESCRIBED),
        "model": [score.name for score in job.scores if score.model],
        "prevalence": job.prevalences and job.prevalences.describe(),
        "by": job.site_term.column if job.site_term else job.by,
        "keep": job.keep,
    }


def shaping_options(options: ScoreOptions, job: Job) -> dict[str, Any]:
    """Return the options on which the files of a result depend."""
    unshaping = dict.fromkeys(("max_rejected", "decoder"))
    shaping = describe_options(options, job) | unshaping | {"scaling": options.scaling or "formula"}
    # These leave the champion's risks as they are, so drift goes on comparing them.
    return {name: value for name, value in shaping.items() if name not in ("key", "latest_wins")}


def _scores(options: ScoreOptions) -> list[Score]:
    risks, training = options.risk, options.from_prevalence
    several = len(options.model) + len(risks) > 1
    scores = []
    for item in options.model:
        model = load_model(item, options.needs_training)
        if options.intervals and model.covariance is None:
            raise ModelError(
                f"The model {model.name!r} has no covariance, which `intervals=True` needs. "
                "`fit()` gives a model one."
            )
        predictor = LogOdds(model, with_errors=options.intervals)
        scores.append(Score(model.name, f"_{model.name}" * several, predictor, model.prevalence))
    for number, column in enumerate(risks):
        prevalence = training[number % len(training)] if training else None
        scores.append(Score(column, f"_{column}" * several, None, prevalence))
    return scores


def _other_clinical(options: ScoreOptions, prevalences: Prevalences | None) -> float | None:
    if options.clinical_prevalence is None or options.scaling == "mean":
        return None
    clinical = options.clinical_prevalence
    return None if prevalences and prevalences.values == (clinical,) else clinical


def _finish(
    options: ScoreOptions,
    score: Score,
    prevalences: Prevalences | None,
    other_clinical: float | None,
) -> Score:
    """Give a score its threshold and, for the formula, its odds ratios."""
    threshold, ratios = options.threshold, []
    training = score.training_prevalence or math.nan
    if options.rud is not None:
        if prevalences and prevalences.term and options.clinical_prevalence is not None:
            raise UsageError(
                "With a table of prevalences, each site's is its clinical one. "
                "Leave out `clinical_prevalence=`."
            )
        scaled = prevalences.values[0] if prevalences else training
        clinical = options.clinical_prevalence or scaled
        threshold = odds.best_threshold(options.rud, scaled, clinical)
    if prevalences and options.scaling != "mean":
        ratios = [odds.odds_ratio(training, prevalence) for prevalence in prevalences.values]
    return dataclasses.replace(
        score,
        threshold=threshold,
        odds_ratios=tuple(ratios),
        clinical_ratio=other_clinical and odds.odds_ratio(training, other_clinical),
    )


def _check_names(job: Job) -> None:
    check_distinct([score.name for score in job.scores])
    columns = job.columns + (job.challenger.columns if job.challenger else [])
    if len(set(columns)) < len(columns):
        raise UsageError("Two of the result's columns would have one name. Rename a model.")
    if job.key in (*columns, *NO_REJECTED.column_names):
        raise UsageError(
            f"`key={job.key!r}` clashes with the result's own column of that name. Give it "
            "another with `rename=`."
        )
    for column in set(columns) & set(job.keep):
        raise UsageError(f"`keep={column!r}` clashes with the result's own column of that name.")
