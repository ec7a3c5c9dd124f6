"""Recalibrate a model for a new population: its intercept alone, or its slope too."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from oddsmill.errors import InputError, UsageError
from oddsmill.model.basis import Term, of_numbers
from oddsmill.model.model import Model
from oddsmill.options.checks import listed, load_model
from oddsmill.options.fitting import FitOptions
from oddsmill.regression import newton
from oddsmill.regression.column_summaries import ColumnSummaries
from oddsmill.regression.predictor import Predictor
from oddsmill.regression.probes import Algorithm, Records
from oddsmill.regression.readers import LogOddsReader, NumberReader
from oddsmill.regression.sandwich import with_errors
from oddsmill.regression.specification import (
    build_specification,
    check_readings,
    with_readings,
)
from oddsmill.regression.variables import Variable, Vocabulary, describe_variables
from oddsmill.results.result import Result
from oddsmill.risks.log_odds import LogOdds
from oddsmill.stats.estimates import wald
from oddsmill.studies.opening import open_survey
from oddsmill.studies.study import Study


def update_model(study: Study, options: FitOptions) -> Result:
    update, out = options.update, options.out
    is_file = isinstance(update, str | os.PathLike)
    if is_file and out and out.resolve() in Path(str(update)).resolve().parents:
        raise UsageError(f"`out=` would replace {update}, the model to update. Choose another.")
    model = load_model(update)
    numbers = _number_readers(model, options.pick("range", "blank"))
    unlimited = _as_read(model, numbers)
    log_odds = LogOddsReader("log-odds", LogOdds(unlimited), Predictor(kind="continuous"))
    study = dataclasses.replace(study, predictors=(log_odds, *numbers))
    with open_survey(study, options) as survey:
        summaries = ColumnSummaries.collect(survey, has_folds=False)
        variable, *others = describe_variables(summaries.columns)
        records = Records(survey, summaries, Vocabulary([variable], [(0,)]))
        refit = _refit(records, model.name, options.update_slope)
        (shift, slope), variances, deviance = records.run("Fitting", refit)
        measures = zip(("intercept", "slope"), (shift, slope), variances, strict=False)
        rows = [
            (model.name, name, *wald(value, variance, options.confidence))
            for name, value, variance in measures
        ]
        facts = {"updated_digest": model.digest, "intercept": shift, "slope": slope}
        provenance = records.provenance("oddsmill fit --update", **facts, deviance=deviance)
        limited, rate = _with_limits(unlimited, others), records.sample.prevalence
        survey.run.models[model.name] = _recalibrated(limited, shift, slope, rate, provenance)
        table = pl.DataFrame(rows, ["model", "measure", "value", "se", "low", "high"], orient="row")
        given = {"update": model.name, **options.pick("update_slope", "confidence")}
        return survey.finish({"update": table}, given, fits=[{"name": model.name, **provenance}])


def _refit(records: Records, name: str, with_slope: bool) -> Algorithm[tuple[Any, Any, float]]:
    """Return the shift and the slope, the variances of those that are fitted, and the deviance."""
    [(centre, scale)], rate = records.vocabulary.variables[0].scalings, records.sample.prevalence
    start = np.array([np.log(rate / (1 - rate)), 0 if with_slope else scale])
    problem, free = newton.Problem(records.vocabulary, np.arange(2), rate), slice(1 + with_slope)
    [sums] = yield problem.at(start)
    fit = yield from newton.maximise(problem, start, sums, free)
    change = np.array([[1, -centre / scale], [0, 1 / scale]])
    shift, slope = (change @ fit.coefficients).tolist()
    if fit.runaway is not None or slope <= 0:
        raise InputError(
            f"The slope of {name!r} cannot be updated: on these records its risks are constant, "
            "separate the classes completely, or are lower for cases."
        )
    fit = yield from with_errors(fit, records.sample, free)
    covariance = change[free, free] @ fit.covariance @ change[free, free].T
    return (shift, slope if with_slope else 1.0), np.diag(covariance), float(fit.deviance)


def _number_readers(model: Model, limits: Mapping[str, Mapping[str, Any]]) -> list[NumberReader]:
    """The model's numbers are read too, to find any codes for missing values among them."""
    terms = of_numbers(model.terms)
    predictors: dict[str, Any] = {term.column: {"kind": "continuous"} for term in terms}
    check_readings(limits, predictors)
    if not predictors:
        return []
    content = with_readings({"predictors": predictors}, limits)
    for term in (term for term in terms if term.missing is not None):
        keys = content["predictors"][term.column]
        keys |= {
            "missing": term.missing,
            "blank": [*listed(keys.get("blank")), *(term.blanks or ())],
        }
    checked = build_specification(content)
    return [NumberReader(*pair) for pair in checked.predictors.items()]


def _as_read(model: Model, readers: Sequence[NumberReader]) -> Model:
    """Drop the ranges that were given anew. Blanks that were named join those that it has."""
    given, changed = {reader.column: reader.predictor for reader in readers}, {}
    for term in of_numbers(model.terms):
        predictor = given[term.column]
        blanks = tuple(sorted({*(term.blanks or ()), *predictor.blank_numbers})) or None
        changed[id(term)] = term.replace(
            range=None if predictor.range else term.range, blanks=blanks
        )
    return model.model_copy(update={"terms": tuple(changed.get(id(t), t) for t in model.terms)})


def _with_limits(model: Model, variables: Sequence[Variable]) -> Model:
    """A range that the model has stays."""
    limited: dict[int, Term] = {}
    for variable in variables:
        terms = [term for term in of_numbers(model.terms) if term.column == variable.column]
        ends = next(term.range for term in of_numbers([*terms, variable.basis]) if term.range)
        blanks = {blank for term in terms for blank in term.blanks or ()}
        limited |= {id(term): term.within(ends, sorted(blanks)) for term in terms}
    return model.model_copy(update={"terms": tuple(limited.get(id(t), t) for t in model.terms)})


def _recalibrated(model: Model, shift: float, slope: float, rate: float, provenance: Any) -> Model:
    """The old covariance says nothing of the new estimates, so it is dropped."""
    content = model.model_dump()
    content["terms"] = [
        term.with_coefficients([slope * effect for effect in term.coefficients])
        for term in model.terms
    ]
    for joint in content["interactions"]:
        joint["effect"] *= slope
    content |= {"intercept": shift + slope * model.intercept, "prevalence": rate}
    return Model.model_validate(content | {"covariance": None, "provenance": provenance})
