"""The tables of `fit`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from oddsmill.fitting.curve_ratios import at_references
from oddsmill.regression.coefficients import Coefficients
from oddsmill.regression.newton import Fit, solve
from oddsmill.regression.selection import Step
from oddsmill.regression.training import Solution
from oddsmill.regression.variables import Vocabulary
from oddsmill.risks.design import Feature
from oddsmill.stats.chi_square import log_p
from oddsmill.stats.estimates import critical_value

Row = dict[str, Any]
TEXT, WHOLE, NUMBER = pl.String, pl.Int64, pl.Float64
STEP = {
    "step": WHOLE,
    "column": TEXT,
    **dict.fromkeys(["deviance_change", "df", "p", "log10_p", "deviance"], NUMBER),
    "df": WHOLE,
    "forced": pl.Boolean,
}
SCHEMAS: dict[str, dict[str, Any]] = {
    "coefficients": {
        "column": TEXT,
        "level": TEXT,
        **dict.fromkeys(["coefficient", "se", "odds_ratio", "low", "high", "p"], NUMBER),
        "records": WHOLE,
        "cases": WHOLE,
        "status": TEXT,
        "note": TEXT,
    },
    "terms": {"column": TEXT, "df": WHOLE}
    | dict.fromkeys(["deviance_change", "p", "wald_p"], NUMBER)
    | {"nonlinear_df": WHOLE, "nonlinear_wald": NUMBER, "nonlinear_p": NUMBER},
    "curves": {"column": TEXT, "where": TEXT, "percentile": WHOLE}
    | dict.fromkeys(["value", "reference", "odds_ratio", "low", "high"], NUMBER),
    "selection": STEP,
    "fold_selection": {"fold": WHOLE, **STEP},
    "ridge": {"penalty": NUMBER, "deviance": NUMBER, "chosen": pl.Boolean},
    "optimism": {"measure": TEXT}
    | dict.fromkeys(["apparent", "optimism", "corrected", "monte_carlo_se"], NUMBER)
    | {"replicates": WHOLE},
    "radiologist": {"column": TEXT, "level": TEXT}
    | dict.fromkeys(["coefficient", "se", "mixed_coefficient", "mixed_se", "change_in_se"], NUMBER),
}


def coefficient_rows(estimate: Solution, found: Coefficients, confidence: float) -> Iterator[Row]:
    vocabulary, joined = estimate.vocabulary, {n for g in estimate.groups if g[1:] for n in g}
    z, notes = critical_value(confidence), _aliasing_notes(vocabulary, estimate)

    def row(feature: Feature) -> Row:
        has_ratio = not any(vocabulary.variables[v].predictor.is_smooth for v, _ in feature)
        is_own = has_ratio and len(feature) == 1 and feature in found.places
        is_own = is_own and feature[0][0] in joined
        weights, where = at_references(estimate, feature) if is_own else ({feature: 1.0}, "")
        remarks = [*notes.get(feature, ()), *[f"odds ratio where {where}"] * bool(where)]
        named = _named(vocabulary, feature) | {"note": "; ".join(remarks) or None}
        if feature not in found.places:
            return named | {"coefficient": 0.0, "odds_ratio": 1.0, "status": "reference"}
        value, se = found.value(*feature), found.error(feature)
        if se == 0:
            return named | {"status": "aliased"}
        effect, reach = found.combined(weights) if where else (value, se)
        with np.errstate(over="ignore"):
            ratios = np.exp([effect, effect - z * reach, effect + z * reach]).tolist()
        if has_ratio:
            named |= zip(("odds_ratio", "low", "high"), ratios, strict=True)
        return named | {
            "coefficient": value,
            "se": se,
            "p": math.erfc(abs(value) / se / math.sqrt(2)),
            "status": "estimated",
        }

    yield row(())
    for group in estimate.groups:
        variable = vocabulary.variables[group[0]]
        if len(group) == 2 or not variable.levels:
            yield from (row(vocabulary.features[number]) for number in vocabulary.of_group[group])
            continue
        for place in sorted(range(len(variable.levels)), key=lambda at: at != variable.reference):
            level = variable.levels[place]
            yield row(((group[0], place),)) | {"records": level.records, "cases": level.cases}


def term_rows(estimate: Solution, last: Sequence[Step]) -> Iterator[Row]:
    fit, tests = estimate.fit, {step.group: step for step in last}
    vocabulary, covariance = estimate.vocabulary, fit.covariance
    variables = vocabulary.variables

    def wald(places: Any) -> tuple[float, float]:
        effects = fit.coefficients[places]
        statistic = float(effects @ solve(covariance.take(places, 0).take(places, 1), effects))
        return statistic, math.exp(log_p(statistic, len(places)))

    fitted = {number: at for at, number in enumerate(fit.features.tolist())}
    bent = {
        place: curves
        for number, place in fitted.items()
        if (curves := {v for v, at in vocabulary.features[number] if at in variables[v].bends})
    }
    joined = {number for group in estimate.groups if group[1:] for number in group}
    for group in estimate.groups:
        places = [at for n in vocabulary.of_group[group].tolist() if (at := fitted.get(n))]
        row: Row = {"column": vocabulary.group_name(group), "df": len(places)}
        if len(places) and (group[1:] or group[0] not in joined):
            _, row["wald_p"] = wald(places)
        # A predictor is straight only if it is so in its interactions too.
        among = [place for place in places if place in bent] if group[1:] else bent
        if bends := [place for place in among if bent[place].intersection(group)]:
            row["nonlinear_df"], (row["nonlinear_wald"], row["nonlinear_p"]) = (
                len(bends),
                wald(bends),
            )
        if step := tests.get(group):
            row |= {"df": step.freedom, "deviance_change": step.change, "p": math.exp(step.log_p)}
        yield row


def step_rows(vocabulary: Vocabulary, steps: Sequence[Step]) -> Iterator[Row]:
    for number, step in enumerate(steps, 1):
        yield {
            "step": number,
            "column": vocabulary.group_name(step.group),
            "deviance_change": step.change,
            "df": step.freedom,
            "p": math.exp(step.log_p),
            "log10_p": step.log_p / math.log(10),
            "deviance": step.deviance,
            "forced": step.is_forced,
        }


def radiologist_rows(estimate: Solution, mixed: Fit) -> Iterator[Row]:
    plain, other = Coefficients.of(estimate), Coefficients.of(replace(estimate, fit=mixed))
    for feature in plain.places:
        if se := plain.error(feature):
            yield _named(estimate.vocabulary, feature) | {
                "coefficient": plain.value(*feature),
                "se": se,
                "mixed_coefficient": other.value(*feature),
                "mixed_se": other.error(feature),
                "change_in_se": (other.value(*feature) - plain.value(*feature)) / se,
            }


def _aliasing_notes(vocabulary: Vocabulary, estimate: Solution) -> dict[Feature, list[str]]:
    """Say what an effect means when an aliased one is fixed at 0.

    Within that one's term it is a contrast with it. Elsewhere it has absorbed that effect.
    """
    notes: dict[Feature, list[str]] = {}
    for number, weights in estimate.constraints.items():
        aliased = vocabulary.features[number]
        for feature in (vocabulary.features[at] for at in np.flatnonzero(weights) if at != number):
            is_sibling = dict(feature).keys() == dict(aliased).keys()
            words = "against" if is_sibling else "holds the effect of"
            notes.setdefault(feature, []).append(f"{words} {vocabulary.describe(aliased)}")
    return notes


def _named(vocabulary: Vocabulary, feature: Feature) -> Row:
    column = vocabulary.group_name(tuple(variable for variable, _ in feature))
    return {"column": column or "(intercept)", "level": vocabulary.level_name(feature)}
