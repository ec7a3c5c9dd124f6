"""`oddsmill.evaluate`."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from oddsmill.evaluation import findings
from oddsmill.evaluation.bootstrap import (
    MOST_REPLICATES,
    Bootstrap,
    plan_counts,
    plan_rows,
)
from oddsmill.evaluation.curve import Targets
from oddsmill.evaluation.delong import compare_areas
from oddsmill.evaluation.options import check_targets
from oddsmill.evaluation.passes import Census, Sample, take_census, take_sample
from oddsmill.evaluation.tables import Evaluation, Frames, calibration_tables
from oddsmill.kernels.arrays import Floats
from oddsmill.model.estimates import check_confidence
from oddsmill.results.result import Result
from oddsmill.scoring.checks import ModelLike, check_seed, check_whole
from oddsmill.studies.outcomes import Outcome
from oddsmill.studies.runs import Settings
from oddsmill.studies.study import Study
from oddsmill.studies.survey import open_survey

REPLICATES = 1000
FEWEST_REPLICATES = 100
# The paired bootstrap holds and draws every row. Past this it runs only on request.
MOST_PAIRED_ROWS = 10_000_000


def evaluate(
    records: Any,
    *,
    outcome: str,
    scores: str | Sequence[str] | None = None,
    model: ModelLike | Sequence[ModelLike] | None = None,
    birads: str | None = None,
    patient: str | None = None,
    weight: str | None = None,
    by: str | None = None,
    positive: Any = None,
    negative: Any = None,
    drop_ambiguous: bool = False,
    specificity: float | str | Sequence[float] = 0.9,
    sensitivity: float | str | Sequence[float] = 0.85,
    max_fpf: float = 0.1,
    binormal: bool = False,
    bootstrap: int | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    max_rejected: float = 0.1,
    out: str | os.PathLike[str] | None = None,
    format: Literal["arrow", "parquet"] = "arrow",
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Any = None,
    quiet: bool = False,
) -> Result:
    """Measure how well scores tell cases from controls, and how well they are calibrated.

    Args:
        records: As for `score`.
        outcome: The column that says which records are cases.
        scores: Columns in which a higher number means more likely a case.
        model: Models to score the records with, beside or in place of `scores`.
        birads: A column of BI-RADS assessments, ranked 1, 2, 3, 0, 4, 5 and compared with the rest.
        patient: A column of ids. Intervals and tests are then clustered by patient.
        weight: A column of frequency counts.
        by: A column, such as the site, to give calibration for each of its values.
        positive: The outcome's values that mean a case, unless it is plainly yes or no.
        negative: Those that mean a control, if there is more than one other value.
        drop_ambiguous: Leaves out the findings that `match` called ambiguous, which are refused.
        specificity: Where to read off the sensitivity: a number or several.
        sensitivity: Where to read off the specificity.
        max_fpf: The false-positive fraction at which the partial area ends.
        binormal: Fits conventional and proper binormal curves.
        bootstrap: The number of replicates: 1,000 by default, and 0 for none.
        confidence: The level of every interval.
        seed: Fixes the bootstrap.
        max_rejected, out, format, workers, scheduler, executor, quiet: As for `score`.

    Returns:
        A `Result`, whose tables begin with `auc`. Rows set aside raise a `SetAsideWarning`, and an
        area below one half or a failed fit a `ResultWarning`.
    """
    settings = Settings.checked(
        "evaluate", out, format, max_rejected, workers, quiet, scheduler, executor
    )
    targets = check_targets(max_fpf, specificity, sensitivity)
    confidence, seed = check_confidence(confidence), check_seed(seed)
    replicates = REPLICATES if bootstrap is None else bootstrap
    if replicates != 0:
        name = "--bootstrap, unless it is 0,"
        replicates = check_whole(replicates, name, FEWEST_REPLICATES, MOST_REPLICATES)
    roles = Study(
        Outcome.named(outcome, positive, negative),
        birads=birads,
        weight=weight,
        patient=patient,
        by=by,
        drops_ambiguous=drop_ambiguous,
    )
    study = roles.with_scores(model, scores)
    names = study.names
    with open_survey(records, study, settings) as survey:
        run, census = survey.run, take_census(survey, calibrates=True)
        pairs = len(names) > 1 and replicates > 0
        if pairs and not patient and bootstrap is None and census.rows > MOST_PAIRED_ROWS:
            pairs = False
            run.notes.append(
                f"Over {MOST_PAIRED_ROWS:,} rows, the paired test of precision-recall areas is "
                f"slow and holds every row in memory. To run it, give --bootstrap {REPLICATES}."
            )
        sample = take_sample(survey, census, pairs=not patient, holds_rows=pairs or bool(patient))
        drawing = Bootstrap(int(replicates), seed, survey.executor, quiet)
        drawn, paired = _draw(drawing, sample, targets) if replicates else (None, None)
        areas = compare_areas(sample)
        found = Evaluation(names, birads, sample, areas, targets, confidence, drawn, paired)
        tables = found.tables()
        tables |= calibration_tables(names, census, sample.rows, survey.account.groups, confidence)
        if binormal:
            tables["binormal"] = found.binormal()
        for score, name in enumerate(names):
            run.warnings += findings.area_warnings(name, found.area(score))
            run.notes += findings.area_notes(name, found.area(score), bool(patient))
        run.notes += _calibration_notes(names, census)
        run.warnings += _binormal_warnings(tables)
        patients = sample.rows.patients if sample.rows else None
        options = {"binormal": binormal, "bootstrap": drawing.replicates, "seed": seed}
        return survey.finish(
            tables,
            {**dataclasses.asdict(targets), "confidence": confidence, **options},
            patients=None if patients is None else int(patients.max()) + 1,
        )


def _draw(drawing: Bootstrap, sample: Sample, targets: Targets) -> tuple[list[Floats], Any]:
    """Return each score's measures, and those from draws that all scores share."""
    rows = sample.rows
    if rows and rows.patients is not None:
        paired = drawing.measure(plan_rows(sample.curves, rows), targets)
        return list(paired.swapaxes(0, 1)), paired
    drawn = [drawing.measure(plan_counts(curve), targets)[:, 0] for curve in sample.curves]
    return drawn, rows and drawing.measure(plan_rows(sample.curves, rows), Targets())


def _calibration_notes(names: list[str], census: Census) -> Iterator[str]:
    for name, summary in zip(names, census.risks, strict=False):
        if not summary.is_risk:
            yield f"{name!r} has values outside [0, 1], so it is no risk and has no calibration."
            continue
        bins = summary.overall()
        if certain := int(bins.counts[bins.is_certain].sum()):
            yield (
                f"{name!r} gives {certain:,} records a risk of exactly 0 or 1. They have no "
                "log-odds, so its calibration intercept and slope leave them out."
            )


def _binormal_warnings(tables: Frames) -> Iterator[str]:
    fits = (
        tables["binormal"].select("score", "kind", "status").rows() if "binormal" in tables else []
    )
    for name, kind, status in fits:
        if status == "degenerate":
            yield (
                f"The data of {name!r} is degenerate for a {kind} binormal curve: its operating "
                "points are too few, or lie along straight edges, to fix a and b."
            )
        elif status != "converged":
            yield f"The {kind} binormal fit of {name!r} did not converge, so it has no estimates."
