"""Odds ratios along each curve, against one of its values."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from oddsmill.model.basis import of_numbers
from oddsmill.regression.training import Solution
from oddsmill.regression.variables import Variable
from oddsmill.risks.design import Feature
from oddsmill.risks.log_odds import CONSTRAINT_TOLERANCE
from oddsmill.stats.estimates import critical_value

# The even steps from one percentile to the next.
STEPS = 12
# The value of each feature of some variables, as it was fitted.
Setting = dict[int, Any]


def curve_rows(estimate: Solution, confidence: float) -> Iterator[dict[str, Any]]:
    variables, z = estimate.vocabulary.variables, critical_value(confidence)
    for [number] in (group for group in estimate.groups if len(group) == 1):
        variable = variables[number]
        if not variable.predictor.is_curve:
            continue
        points, reference = _points(variable), _reference(variable)
        features = variable.as_fitted([reference, *points])
        changes = features[:, 1:] - features[:, :1]
        for where, setting in _settings(estimate, number):
            named = {"column": variable.column, "where": where, "reference": reference}
            ratios = _ratios(estimate, number, setting | {number: changes}, z)
            for (value, percentile), found in zip(points.items(), ratios, strict=True):
                yield named | {"value": value, "percentile": percentile} | found


def at_references(estimate: Solution, own: Feature) -> tuple[dict[Feature, float], str]:
    """Weigh coefficients for a feature's effect at the reference of each curve that it joins.

    Its own coefficient is the effect where their features are 0, which may be far from any record.
    """
    [(number, _)], weights, names = own, {own: 1.0}, []
    for group in (group for group in estimate.groups if number in group and group[1:]):
        other = group[group[0] == number]
        if (curve := estimate.vocabulary.variables[other]).predictor.is_curve:
            names.append(f"{curve.column} = {_reference(curve):.15g}")
            for place, [value] in enumerate(curve.basis.encode(np.array([_reference(curve)]))):
                weights[tuple(own[0] if v == number else (v, place) for v in group)] = value
    return weights, ", ".join(names)


def _ratios(
    estimate: Solution, curve: int, setting: Setting, z: float
) -> Iterator[dict[str, float]]:
    """A change that would need an aliased coefficient has no ratio."""
    features, fit = estimate.vocabulary.features, estimate.fit
    contrasts = np.zeros((setting[curve].shape[1], len(features)))
    for number in estimate.vocabulary.of_groups([g for g in estimate.groups if curve in g])[1:]:
        contrasts[:, number] = math.prod(setting[v][at] for v, at in features[number])
    is_known = np.ones(len(contrasts), np.bool_)
    for weights in estimate.constraints.values():
        is_known &= np.abs(contrasts @ weights) <= CONSTRAINT_TOLERANCE
    fitted = contrasts[:, fit.features]
    effects = fitted @ fit.coefficients
    reach = z * np.sqrt((fitted @ fit.covariance * fitted).sum(axis=1).clip(0))
    with np.errstate(over="ignore"):
        ratios = np.exp([effects, effects - reach, effects + reach]).T.tolist()
    for known, three in zip(is_known, ratios, strict=True):
        yield dict(zip(("odds_ratio", "low", "high"), three, strict=True)) if known else {}


def _settings(estimate: Solution, curve: int) -> Iterator[tuple[str | None, Setting]]:
    """Vary one at a time the predictors that a curve interacts with, from their usual values."""
    joined = [v for group in estimate.groups if curve in group for v in group if v != curve]
    choices = {v: _choices(estimate.vocabulary.variables[v]) for v in joined}
    usual = {v: next(iter(some)) for v, some in choices.items()}
    varied = (usual | {v: name} for v, some in choices.items() for name in list(some)[1:])
    for names in (usual, *varied):
        yield ", ".join(names.values()) or None, {v: choices[v][name] for v, name in names.items()}


def _choices(variable: Variable) -> dict[str, Any]:
    """Name some values of a predictor, the usual one first, and give the features of each."""
    if variable.levels:
        count = len(variable.levels)
        order = sorted(range(count), key=lambda at: at != variable.reference)
        met = (at for at in order if variable.levels[at].records)
        return {f"{variable.column} = {variable.labels[at]}": np.arange(count) == at for at in met}
    values = [_reference(variable), *(_rounded(variable, variable.percentiles[p]) for p in (5, 95))]
    return {
        f"{variable.column} = {value:.15g}": variable.as_fitted([value]).ravel() for value in values
    }


def _reference(variable: Variable) -> float:
    given = variable.predictor.reference_number
    return _rounded(variable, variable.percentiles[50]) if given is None else given


def _points(variable: Variable) -> dict[float, int | None]:
    """Return rising values, each with the middlemost percentile that it is, if any."""
    outer_first = sorted(variable.percentiles, key=lambda percentile: -abs(percentile - 50))
    marks = {_rounded(variable, variable.percentiles[p]): p for p in outer_first}
    [basis], reference = of_numbers([variable.basis]), _reference(variable)
    pairs = itertools.pairwise(sorted({*marks, reference}))
    between = (np.linspace(low, high, STEPS + 1) for low, high in pairs)
    values = np.unique(np.concatenate([[reference], *between]))
    return {value: marks.get(value) for value in values[~basis.is_blank(values)].tolist()}


def _rounded(variable: Variable, value: float) -> float:
    """Keep two digits of a value or of the column's spread, so that it reads well."""
    [basis] = of_numbers([variable.basis])
    low, high = variable.percentiles[5], variable.percentiles[95]
    size = min(high - low, value if low >= 0 else math.inf)
    rounded = np.array([round(value, 1 - math.floor(math.log10(size))) if size > 0 else value])
    return float(rounded[0]) + 0 if basis.takes(rounded) & ~basis.is_blank(rounded) else value
