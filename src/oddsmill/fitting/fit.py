"""`oddsmill.fit`."""

import dataclasses
import functools
import os
from typing import Any

from threadpoolctl import ThreadpoolController

from oddsmill.errors import UsageError
from oddsmill.fitting.procedure import Fitting, risk_columns
from oddsmill.fitting.updating import update_model
from oddsmill.options.checks import listed
from oddsmill.options.declaring import takes
from oddsmill.options.fitting import READINGS, FitOptions
from oddsmill.regression.factors import make_readers
from oddsmill.regression.plans import Plan
from oddsmill.regression.predictor import Predictor
from oddsmill.regression.readers import FactorReader
from oddsmill.regression.specification import (
    Specification,
    build_specification,
    check_readings,
    read_specification,
    with_readings,
)
from oddsmill.results.result import Result
from oddsmill.studies.opening import open_survey
from oddsmill.studies.statuses import STATUS
from oddsmill.studies.study import Study
from oddsmill.studies.survey import Survey

MOST_SPECIFICATIONS = 20


@takes(FitOptions)
def fit(options: FitOptions) -> Result:
    """Fit logistic models with or without a penalty, or update one for a new population.

    Returns:
        A `Result` with a `model`, or several `models`, and tables that begin with `coefficients`.

    Example:
        >>> records = pl.DataFrame({"shape": ["round", "irregular"] * 2, "cancer": [0, 0, 1, 1]})
        >>> counts = records.with_columns(n=pl.Series([90, 30, 10, 20]))
        >>> fitted = oddsmill.fit(counts, outcome="cancer", predictors="shape", weight="n")
        >>> round(fitted["coefficients"]["odds_ratio"][-1].as_py(), 6)
        6.0
    """
    study = Study.of(options, options.outcome, **options.pick("patient", "independent"))
    study.check_columns(*options.keep, *options.predictors, options.radiologist)
    if options.update is not None:
        return update_model(study, options)
    specifications = _specifications(options)
    predictors = [pair for spec in specifications for pair in spec.predictors.items()]
    columns = [column for column, _ in predictors]
    check_readings(options.pick("range", "blank"), columns)
    if options.folds:
        kept = [options.outcome, options.patient, options.weight or options.sampling_weight]
        kept += [*options.keep, *(column for spec in specifications for column in spec.keep)]
        study = dataclasses.replace(study, kept=tuple(dict.fromkeys(filter(None, kept))))

    # The columns' types decide how they are read, so the store is opened before that is known.
    labels = [*dict.fromkeys(columns), *listed(options.radiologist)]
    # After each small solve, idle BLAS threads would spin on the cores that the passes need.
    with _blas().limit(limits=1), open_survey(study, options, labels, takes_part=True) as survey:
        study = survey.study
        _check(options, specifications, study)
        if options.folds and all(STATUS in source.types for source in survey.engine.store.sources):
            # It tells `evaluate` which held-out rows have no outcome by design.
            study = dataclasses.replace(study, kept=tuple(dict.fromkeys((*study.kept, STATUS))))
        readers = make_readers(survey.engine, predictors)
        distinct = [reader for at, reader in enumerate(readers) if reader not in readers[:at]]
        numbers = map(distinct.index, readers)
        plans = [
            Plan(spec, {c: next(numbers) for c in spec.predictors}, options.ridge)
            for spec in specifications
        ]
        if options.radiologist:
            distinct.append(FactorReader(options.radiologist, Predictor(kind="factor")))
        study = dataclasses.replace(study, predictors=tuple(distinct))
        survey = Survey(study, survey.run, survey.engine.for_needs(study.needs))
        return Fitting(survey, options, plans).finish()


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _specifications(options: FitOptions) -> list[Specification]:
    """Options override what a file says of the method, and of ranges and blanks."""
    found, readings = [], options.pick(*READINGS, "range", "blank")
    for place in options.spec:
        if not isinstance(place, str | os.PathLike):
            raise UsageError(f"A specification is a file or a name, not {type(place).__name__}.")
        content = read_specification(place)
        build_specification(content, str(place))
        found.append(build_specification(with_readings(content, readings) | options.method))
    if options.describes_model:
        if len(set(options.predictors)) < len(options.predictors):
            raise UsageError("Give each of `predictors=` once.")
        check_readings(readings, options.predictors)
        for column in set(options.categorical) & set(options.continuous):
            raise UsageError(f"{column!r} cannot be both `categorical=` and `continuous=`.")
        content = {"predictors": {column: {} for column in options.predictors}}
        content |= {"interactions": options.interactions, "name": options.name or "model"}
        found.append(build_specification(with_readings(content, readings) | options.method))
    if (options.entry or options.force) and not any(spec.selects for spec in found):
        raise UsageError('`entry=` and `force=` go with `select="forward"`.')
    return found


def _check(options: FitOptions, specifications: list[Specification], study: Study) -> None:
    names = {spec.name.casefold() for spec in specifications}
    if not len(specifications) == len(names) <= MOST_SPECIFICATIONS:
        raise UsageError(f"Give up to {MOST_SPECIFICATIONS} specifications, with different names.")
    roles = options.pick("outcome", "patient", "weight", "sampling_weight", "radiologist")
    for option, column in (roles | {"patient": study.patient}).items():
        if any(column in spec.predictors for spec in specifications):
            role = "holds the patients' ids" if option == "patient" else f"is the `{option}=`"
            raise UsageError(f"{column!r} {role}, so it cannot be a predictor.")
    if options.select_once and not (options.folds and any(s.selects for s in specifications)):
        raise UsageError('`select_once=True` needs `folds=` and `select="forward"`.')
    if options.ridge and any(spec.firth for spec in specifications):
        raise UsageError("`ridge=` does not go with Firth's penalty. Either settles separation.")
    if (options.folds or options.ridge == "auto") and study.weight and not study.patient:
        option = "`folds=`" if options.folds else '`ridge="auto"`'
        raise UsageError(
            f"{option} with `weight=` needs `patient=`: a row that stands for several patients "
            "cannot be shared among folds."
        )
    if options.radiologist and options.radiologist in (options.outcome, study.patient):
        raise UsageError("`radiologist=` cannot be the `patient=` or the `outcome=`.")
    for column in {"fold", *risk_columns(specifications)}.intersection(study.kept):
        raise UsageError(f"The column {column!r} clashes with the held-out table's own.")
