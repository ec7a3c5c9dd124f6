"""Stop where a few whole numbers, taken as a slope, are plainly the codes of categories."""

from collections.abc import Sequence

from oddsmill.errors import InputError
from oddsmill.model.terms import Bands
from oddsmill.regression.column_summaries import ColumnSummary
from oddsmill.regression.probes import Algorithm, Records
from oddsmill.regression.selection import best_entry
from oddsmill.regression.training import Training
from oddsmill.regression.variables import Group, Level, Variable

FAR_BETTER = 0.001


def as_factors(variables: Sequence[Variable], summaries: Sequence[ColumnSummary]) -> list[Variable]:
    """Return a twin for each doubtful slope, which has a level for each of its values."""
    twins = []
    for variable, summary in zip(variables, summaries, strict=True):
        if variable.levels or (predictor := variable.predictor).is_number:
            continue
        if summary.spans.are_whole and len(values := sorted(summary.spans.few or ())) > 2:
            levels = [Level(repr(value), []) for value in values]
            basis = Bands.declare(variable.column, cuts=values[1:])
            twins.append(Variable(basis, predictor, levels, 0, reader=variable.reader))
    return twins


def check_slopes(records: Records, groups: list[Group], twins: list[Group]) -> Algorithm[None]:
    """Test each of a model's doubtful slopes against its twin, given the other predictors."""
    variables = records.vocabulary.variables
    twins = [twin for twin in twins if (variables[twin[0]].reader,) in groups]
    if not twins:
        return
    training = yield from Training.start(records, [*groups, *twins], may_sample=True)
    fit = yield from training.afresh(groups)
    problems = {twin: training.problem([*groups, twin]) for twin in twins}
    if better := (yield from best_entry(training, fit, problems, FAR_BETTER)):
        variable = variables[better[0].group[0]]
        raise InputError(
            f"{variable.column!r} holds {len(variable.levels)} whole numbers, which fit far better "
            f"as levels than as a slope (p < {FAR_BETTER}). Name it with `categorical=`, or with "
            "`continuous=` to keep the slope. In a specification, give its 'kind'."
        )
