"""`oddsmill.sweep`."""

import dataclasses
import itertools

import numpy as np

from oddsmill.engine.runs import start_run
from oddsmill.evaluation.decisions import Prevalences, as_column
from oddsmill.evaluation.grid import check_size
from oddsmill.evaluation.sweep_layout import SweepGrid
from oddsmill.evaluation.sweeping import sweep_records
from oddsmill.options.checks import listed, load_model
from oddsmill.options.declaring import takes
from oddsmill.options.evaluation import SweepOptions
from oddsmill.results.result import Result
from oddsmill.risks.misfit import MisfitError
from oddsmill.risks.utilities import check_utilities
from oddsmill.sources.partitions import plan_partitions
from oddsmill.studies.opening import open_survey
from oddsmill.studies.study import Study

# Most risks are small, so the bins widen with them.
BIN_EDGES = [
    *(float(f"{step}e{power}") for power in (-4, -3, -2, -1) for step in (1, 1.5, 2, 3, 5, 7)),
    0.9,
]


@takes(SweepOptions)
def sweep(options: SweepOptions) -> Result:
    """Count and value what each threshold would flag, with risks scaled to each prevalence.

    With no `scaling=`, records that the formula does not fit, at their own prevalence if they have
    outcomes, raise `InputError`.

    Returns:
        A `Result`, whose tables begin with `sweep`. Rows set aside raise a `SetAsideWarning`.

    Example:
        >>> records = pl.DataFrame({"cancer": [0, 0, 1, 1], "risk": [0.1, 0.6, 0.4, 0.9]})
        >>> swept = oddsmill.sweep(records, outcome="cancer", scores="risk", thresholds=[0.3, 0.7])
        >>> swept["sweep"].select(["tp", "fp"]).to_pydict()
        {'tp': [2, 1], 'fp': [1, 0]}
    """
    values = check_utilities(options.utilities, options.rud)
    chosen = options.pick("thresholds", "prevalences", "scaling", "clinical_prevalence")
    chosen |= {"rud": values and values.rud, "utilities": values and dict(values)}
    if options.binormal is not None:
        from oddsmill.evaluation.binormal_sweep import read_curves, sweep_curves

        curves = read_curves(options.binormal)
        tables = sweep_curves(curves, options, values)
        chosen["binormal"] = {name: dataclasses.asdict(curve) for name, curve in curves.items()}
        with start_run(options) as run:
            return run.finish(tables, chosen, {})

    models = [load_model(model, options.needs_training) for model in options.model]
    roles = Study.of(options, options.outcome, by=tuple(listed(options.by)), only_risks=True)
    study = roles.with_scores(models, options.scores)
    training = [model.prevalence for model in models]
    training += itertools.islice(
        itertools.cycle(options.from_prevalence or [None]), len(study.columns)
    )
    edges = sorted({0.0, *(options.bin_edges if options.gives("bin_edges") else BIN_EDGES), 1.0})
    targets = as_column(options.prevalences)
    points = len(training) * len(targets) * max(len(options.thresholds), len(edges))
    check_size(points, "thresholds or bins, prevalences and scores")
    axes = [Prevalences(trained, targets, options.clinical_prevalence) for trained in training]
    thresholds = np.array(options.thresholds, float)
    grid = SweepGrid(thresholds, np.array(edges), values, study.outcome is not None)
    with open_survey(study, options, takes_part=True) as survey:
        # Each worker gets an equal share of the rows, since the counts are long to merge.
        # A frame's own risks take less time to read than two threads spend in taking turns.
        engine = survey.engine
        shares = 1 if engine.store.sources[0].is_frame and not models else engine.workers.count
        engine.partitions = plan_partitions(engine.store, shares, taper=False)
        try:
            tables, facts = sweep_records(survey, grid, axes, options.scaling)
        except MisfitError:
            if options.scales:
                raise
            # With no other prevalence named, the records are the patients, so there is no choice.
            tables, facts = sweep_records(survey, grid, axes, "mean")
            survey.run.notes.append(
                "The training prevalence does not fit these records, so the closed-form best "
                "threshold rests on their mean risk."
            )
        built_in = dict(zip(study.names, training, strict=True))
        return survey.finish(tables, chosen | {"training_prevalence": built_in}, **facts)
