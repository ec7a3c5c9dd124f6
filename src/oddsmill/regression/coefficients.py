"""From a fit on centred and scaled numbers to a model in the records' own units."""

import collections
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.model.basis import Term
from oddsmill.model.effects import Product
from oddsmill.model.model import Model
from oddsmill.regression.training import Solution
from oddsmill.regression.variables import Group, Variable, Vocabulary
from oddsmill.risks.design import Feature
from oddsmill.system.classes import dataclass


@dataclass(frozen=True)
class Coefficients:
    """The estimates of a model's features. An aliased feature has 0, with no variance."""

    places: dict[Feature, int]
    values: Floats
    covariance: Floats

    @classmethod
    def of(cls, estimate: Solution) -> Self:
        vocabulary, groups, fit = estimate.vocabulary, estimate.groups, estimate.fit
        features = [vocabulary.features[feature] for feature in vocabulary.of_groups(groups)]
        places = {feature: place for place, feature in enumerate(features)}
        change = unscaling(vocabulary, groups, fit.features)
        covariance = change @ fit.covariance @ change.T
        return cls(places, change @ fit.coefficients, (covariance + covariance.T) / 2)

    def value(self, *parts: tuple[int, int]) -> float:
        return float(self.values[self.places[parts]]) if parts in self.places else 0.0

    def error(self, feature: Feature) -> float:
        return float(np.sqrt(self.covariance[self.places[feature], self.places[feature]]))

    def combined(self, weights: Mapping[Feature, float]) -> tuple[float, float]:
        """Return a weighted sum of estimates, and its error."""
        places, vector = (
            [self.places[feature] for feature in weights],
            np.array([*weights.values()]),
        )
        variance = vector @ self.covariance[np.ix_(places, places)] @ vector
        return float(vector @ self.values[places]), float(np.sqrt(max(variance, 0)))


def unscaling(vocabulary: Vocabulary, groups: list[Group], fitted: Integers) -> Floats:
    """Return the matrix that turns coefficients of `fitted` features into those of the groups."""
    places = {vocabulary.features[n]: at for at, n in enumerate(vocabulary.of_groups(groups))}
    change = np.zeros((len(places), len(fitted)))
    for column, number in enumerate(fitted):
        for feature, factor in _expand(vocabulary.features[number], vocabulary.variables):
            change[places[feature], column] += factor
    return change


def build_model(estimate: Solution, found: Coefficients, **keys: Any) -> Model:
    vocabulary, variables = estimate.vocabulary, estimate.vocabulary.variables
    # Each value of a merged level is listed by itself, so the file needs no rule for merging.
    listed = [
        (of, at) for feature, at in found.places.items() for of in _products(feature, variables)
    ]
    varying = [(of, at) for of, at in listed if found.covariance[at, at] > 0]
    places = [at for _, at in varying]
    content = {
        "intercept": found.value(),
        "terms": [
            _term(group[0], variables, found) for group in estimate.groups if len(group) == 1
        ],
        "interactions": [
            {"of": of, "effect": float(found.values[at])} for of, at in listed if len(of) == 2
        ],
        "constraints": [
            _constraint(vocabulary, weights) for weights in estimate.constraints.values()
        ],
        "covariance": {
            "of": [of for of, _ in varying],
            "matrix": found.covariance[np.ix_(places, places)].tolist(),
        },
    }
    return Model.model_validate(content | keys)


def _constraint(vocabulary: Vocabulary, weights: Floats) -> list[dict[str, Any]]:
    raw: dict[Feature, float] = collections.defaultdict(float)
    for number in np.flatnonzero(weights):
        for feature, factor in _expand(vocabulary.features[number], vocabulary.variables):
            raw[feature] += factor * weights[number]
    return [
        {"of": of, "effect": float(f"{weight:.12g}")}
        for feature, weight in raw.items()
        for of in _products(feature, vocabulary.variables)
    ]


def _expand(feature: Feature, variables: list[Variable]) -> Iterator[tuple[Feature, float]]:
    """Multiply out a product in which each number stands for (x - centre) / scale."""
    if not feature:
        yield (), 1.0
        return
    variable, place = variables[feature[0][0]], feature[0][1]
    centre, scale = variable.scalings[place] if variable.scalings else (None, 1)
    for rest, factor in _expand(feature[1:], variables):
        yield (feature[0], *rest), factor / scale
        if centre is not None:
            yield rest, -factor * centre / scale


def _products(feature: Feature, variables: list[Variable]) -> Iterator[Product]:
    parts = ([(variables[v].column, m) for m in variables[v].members(at)] for v, at in feature)
    return itertools.product(*parts)


def _term(number: int, variables: list[Variable], found: Coefficients) -> Term:
    variable = variables[number]
    places = (at for at in range(len(variable.labels)) for _ in variable.members(at))
    return variable.basis.with_coefficients([found.value((number, at)) for at in places])
