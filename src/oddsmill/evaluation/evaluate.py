"""`oddsmill.evaluate`."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import polars as pl

from oddsmill.engine.executors import beside
from oddsmill.evaluation import caveats
from oddsmill.evaluation.accuracy import Accuracy
from oddsmill.evaluation.bootstrap import Bootstrap
from oddsmill.evaluation.comparisons import comparison_tables
from oddsmill.evaluation.curve import Curve, Targets
from oddsmill.evaluation.pools import pools_note
from oddsmill.evaluation.ranking import RankedSample, gather_cases, rank_sample
from oddsmill.evaluation.resubstitution import fitted_here
from oddsmill.evaluation.tables import Frames, labelled, named, stack_tables
from oddsmill.options.declaring import takes
from oddsmill.options.evaluation import USUAL_REPLICATES, EvaluateOptions
from oddsmill.results.result import Result
from oddsmill.studies.opening import open_survey
from oddsmill.studies.study import Study

# The paired test of independent records holds every row. Past this it runs only on request.
MOST_PAIRED_ROWS = 10_000_000
# Past this, patients are dealt into pools. Groups have fewer pools each, so they wait for longer.
MOST_EXACT_ROWS, LONGER_FOR_GROUPS = 500_000, 4


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Result:
    """Measure how well scores tell cases from controls, and how well they are calibrated.

    Returns:
        A `Result`, whose tables begin with `auc`. Rows set aside raise a `SetAsideWarning`, and a
        figure that is unfit to quote or is withheld a `ResultWarning`.

    Example:
        >>> records = pl.DataFrame({"cancer": [0, 0, 1, 1] * 25, "rating": [1, 3, 2, 4] * 25})
        >>> oddsmill.evaluate(records, outcome="cancer", scores="rating")["auc"]["auc"].to_pylist()
        [0.75]
    """
    return evaluation(options)


def evaluation(options: EvaluateOptions, is_brief: bool = False) -> Result:
    """If it is brief, it has only areas and calibration, and groups are not compared."""
    targets = Targets(options.max_fpf, options.specificity, options.sensitivity)
    targets = Targets() if is_brief else targets
    replicates = USUAL_REPLICATES if options.bootstrap is None else options.bootstrap
    replicates *= not options.is_analytic
    by = tuple(dict.fromkeys(options.by))
    roles = Study.of(
        options, options.outcome, by=by, **options.pick("birads", "patient", "independent")
    )
    asked = roles.with_scores(options.model, options.scores)
    # What a group cannot estimate comes out as NaN.
    with open_survey(asked, options) as survey, np.errstate(all="ignore"):
        study, store = survey.study, survey.engine.store
        names, by_unit = study.names, bool(study.patient or study.sampling_weight)
        most_exact = MOST_EXACT_ROWS * (LONGER_FOR_GROUPS if by else 1)
        deals = by_unit and store.rows > most_exact and not replicates
        run, gathered = survey.run, gather_cases(survey, calibrates=True, deals=deals)
        if deals:
            units_are = "patients" if study.patient else "the rows"
            run.notes.append(pools_note(most_exact, units_are, len(survey.counts.groups)))
        groups = None
        if by:
            from oddsmill.evaluation.groups import GroupStudy

            groups = GroupStudy(survey, options, targets, is_brief)
        pairs = len(names) > 1 and options.bootstrap != 0
        if pairs and not by_unit and options.bootstrap is None and gathered.rows > MOST_PAIRED_ROWS:
            pairs = False
            run.notes.append(
                f"Over {MOST_PAIRED_ROWS:,} rows, the paired test of precision-recall areas "
                f"holds every row in memory. To run it, give "
                f"`bootstrap={USUAL_REPLICATES}`."
            )
        sample = rank_sample(survey, gathered, pairs=not by_unit, holds_rows=pairs or by_unit)
        # Each has steps on one thread between its sums by pool, so the two fill each other's gaps.
        calibrated = beside(
            lambda: stack_tables(_calibration(names, sample, options, is_brief)),
            deals and run.settings.workers > 1,
        )
        drawing = Bootstrap(replicates, options.seed, run.executor, options.quiet)
        drawn, paired = drawing.draw(sample.curves, targets)
        scores = {
            name: Accuracy(
                curve, None if options.is_analytic else own, targets, options, of_areas=not is_brief
            )
            for name, curve, own in zip(names, sample.curves, drawn, strict=True)
        }
        tables = stack_tables(
            named({"auc": a.areas()} if is_brief else a.tables(), name, study.birads)
            for name, a in scores.items()
        )
        tables = {"auc": tables["auc"], **comparison_tables(scores, sample.gaps, paired), **tables}
        later = calibrated.result()
        if groups:
            later |= groups.tables(sample, drawing)
        trained = list(fitted_here(survey, store, later["calibration"])) if study.models else []
        run.warnings += map(caveats.training_warning, trained)
        for name, accuracy in scores.items():
            run.warnings += caveats.area_warnings(name, accuracy.area.only())
            run.notes += caveats.area_notes(name, accuracy.area.only(), bool(study.patient))
        for name, risks in zip(names, gathered.risks, strict=False):
            run.warnings += caveats.calibration_warnings(name, risks)
            run.notes += caveats.calibration_notes(name, risks)
        if options.binormal:
            later |= stack_tables(map(_binormal, names, sample.curves))
            run.warnings += caveats.binormal_warnings(later["binormal"])
        sample.release_rows()
        if not is_brief:
            tables |= stack_tables(
                named(a.curve_tables(), n, study.birads) for n, a in scores.items()
            )
        chosen = options.pick("confidence", "interval", "binormal", "seed", "reference")
        units = sample.curves[0].units
        return survey.finish(
            tables | later,
            {
                **dataclasses.asdict(targets),
                **chosen,
                "bootstrap": None if options.is_analytic else replicates,
            },
            patients=units.size if units and study.patient else None,
            fitted_to_these_records=trained,
        )


def _binormal(name: str, curve: Curve) -> Frames:
    from oddsmill.evaluation.binormal_fit import fit_binormal
    from oddsmill.stats.binormal import KINDS

    fits = pl.DataFrame(dataclasses.asdict(fit_binormal(curve, kind)) for kind in KINDS)
    return labelled({"binormal": fits}, score=name)


def _calibration(
    names: list[str], sample: RankedSample, options: EvaluateOptions, is_brief: bool
) -> Iterator[Frames]:
    """Yield the tables of each score that is a probability."""
    for score, summary in sample.summaries.items():
        found = sample.calibrate(score, summary, sample.curves[score].units, options)
        tables = {"calibration": found.table()}
        tables |= {} if is_brief else {"calibration_table": found.bins.bands()[1]}
        yield labelled(tables, score=names[score])
