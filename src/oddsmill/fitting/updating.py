"""Recalibrate a model for a new population: its intercept alone, or its slope too."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl

from oddsmill.errors import InputError
from oddsmill.fitting import newton
from oddsmill.fitting.census import Census
from oddsmill.fitting.passes import Algorithm, Records
from oddsmill.fitting.readers import LogOddsReader
from oddsmill.fitting.specification import Predictor
from oddsmill.fitting.variables import Vocabulary, describe_variables
from oddsmill.model.estimates import wald
from oddsmill.model.model import Model
from oddsmill.model.terms import Bands, Factor
from oddsmill.results.result import Result
from oddsmill.scoring import effects
from oddsmill.studies.runs import Settings
from oddsmill.studies.study import Study
from oddsmill.studies.survey import open_survey
from oddsmill.version import __version__


def update_model(
    records: Any,
    study: Study,
    model: Model,
    with_slope: bool,
    confidence: float,
    settings: Settings,
) -> Result:
    reader = LogOddsReader("log-odds", effects.Predictor(model), Predictor(kind="continuous"))
    study = dataclasses.replace(study, predictors=(reader,))
    with open_survey(records, study, settings, fixed_shards=True) as survey:
        census = survey.collect("Reading", lambda: Census([reader.column], holds_units=False))
        [variable] = variables = describe_variables([reader], census)
        rate = survey.account.cases / survey.account.records
        encoded = Records(survey, census, Vocabulary(variables, [(0,)]), None)
        start = np.array([np.log(rate / (1 - rate)), 0 if with_slope else variable.scale])
        free = slice(1 + with_slope)
        fit = encoded.run("Fitting", _climb(start, free))
        change = np.array([[1, -variable.centre / variable.scale], [0, 1 / variable.scale]])
        shift, slope = (change @ fit.coefficients).tolist()
        if fit.runaway is not None or slope <= 0:
            raise InputError(
                f"The slope of {model.name!r} cannot be updated: on these records its risks are "
                "constant, separate the classes completely, or are lower for cases."
            )
        slope = slope if with_slope else 1.0
        covariance = (
            change[free, free] @ newton.invert(fit.information[free, free]) @ change[free, free].T
        )
        rows = [
            (model.name, name, *wald(value, variance, confidence))
            for name, value, variance in zip(
                ("intercept", "slope"), (shift, slope), np.diag(covariance), strict=False
            )
        ]
        assert study.outcome is not None
        provenance = {
            "source": "oddsmill fit --update",
            "oddsmill": __version__,
            "outcome": study.outcome.column,
            "records": survey.account.records,
            "cases": survey.account.cases,
            "updated_digest": model.digest,
            "intercept": shift,
            "slope": slope,
            "deviance": float(fit.deviance),
        }
        survey.run.models[model.name] = _recalibrated(model, shift, slope, rate, provenance)
        table = pl.DataFrame(rows, ["model", "measure", "value", "se", "low", "high"], orient="row")
        options = {"update": model.name, "update_slope": with_slope, "confidence": confidence}
        return survey.finish({"update": table}, options, fits=[{"name": model.name, **provenance}])


def _climb(start: Any, free: slice) -> Algorithm[newton.Fit]:
    problem = newton.Problem(np.arange(2), np.array([False, True]), None)
    [sums] = yield problem.at(start)
    return (yield from newton.maximise(problem, start, sums, free))


def _recalibrated(model: Model, shift: float, slope: float, rate: float, provenance: Any) -> Model:
    """The old covariance says nothing of the new estimates, so it is dropped."""
    content = model.model_dump()
    for term, own in zip(model.terms, content["terms"], strict=True):
        if isinstance(term, Factor):
            own["levels"] = {level: slope * effect for level, effect in term.levels.items()}
        elif isinstance(term, Bands):
            own["effects"] = [slope * effect for effect in term.effects]
        else:
            own["slope"] = slope * term.slope
    for own in content["interactions"]:
        own["effect"] *= slope
    content |= {"intercept": shift + slope * model.intercept, "prevalence": rate}
    return Model.model_validate(content | {"covariance": None, "provenance": provenance})
