"""Odds ratios from a model alone, in the rows that `fit` gives for its own."""

import collections
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Floats
from oddsmill.model.basis import Basis, NumberBasis, of_numbers
from oddsmill.model.model import Model
from oddsmill.reporting.content import Row
from oddsmill.risks.design import Feature
from oddsmill.risks.log_odds import CONSTRAINT_TOLERANCE
from oddsmill.risks.references import baseline_of, term_rows, without_blanks
from oddsmill.stats.estimates import critical_value

CONFIDENCE, MOST_LEVELS = 0.95, 1000
STEPS, MARKED_EVERY, UNBOUNDED = 120, 20, 1e100
# A number for each feature, by its term and its place there.
Amounts = dict[tuple[int, int], float]


class ModelRatios:
    """Each ratio changes one column from its reference, with the others at theirs."""

    def __init__(self, model: Model) -> None:
        self._model, self.rows, self.curves = model, list[Row](), list[Row]()
        columns = collections.defaultdict[Any, dict[int, Basis]](dict)
        for number, key in enumerate(term_rows(model)):
            columns[key][number] = model.terms[number]
        self._joint = {self._feature(e.of): e.effect for e in model.interactions}
        self._constraints = [{self._feature(e.of): e.effect for e in c} for c in model.constraints]
        listed = model.covariance.of if model.covariance else ()
        self._places = {self._feature(of): place for place, of in enumerate(listed)}
        self._matrix = np.array(model.covariance.matrix if model.covariance else [[]])
        self._base, self._bent = Amounts(), set[int]()
        found = [self._changes(terms) for terms in columns.values()]
        # Every reference must be known before the first ratio, for the interactions.
        for changes in list(map(list, found)):
            for table, row, moved in changes:
                table.append(row | self._ratio(self._weights(moved)))
        for effect in model.interactions:
            if not self._bent & {number for number, _ in self._feature(effect.of)}:
                parts = (self._part(*model.locate(part)) for part in effect.of)
                row = {"column": " with ".join(parts), "level": None}
                self.rows.append(row | self._ratio({self._feature(effect.of): 1}))

    def _feature(self, parts: Any) -> Feature:
        return tuple(sorted(map(self._model.locate, parts)))

    def _part(self, number: int, place: int) -> str:
        term = self._model.terms[number]
        return f"{term.column} {term.labels()[place]}".strip()

    def _changes(
        self, terms: Mapping[int, Basis]
    ) -> Iterator[tuple[list[Row], dict[str, Any], Amounts]]:
        """Yield each row with its table, and the features that differ from the reference."""
        (number, first), *others = terms.items()
        named = {"column": first.column}
        if first.is_categorical and not others:
            labels = first.labels()
            origin = labels.index(first.reference or labels[0])
            self._base[number, origin] = 1
            for place in dict.fromkeys([origin, *range(min(len(labels), MOST_LEVELS))]):
                moved = {} if place == origin else {(number, origin): 0.0, (number, place): 1.0}
                yield self.rows, named | {"level": labels[place]}, moved
            return
        numbers = of_numbers(terms.values())
        baseline = baseline_of(numbers)
        values, is_stated = _values(numbers, baseline)
        if not len(values):
            return
        start = values[len(values) // 2] if baseline is None else baseline[0]
        if not others and _is_straight(numbers[0], values):
            self._base |= _features(terms, start)
            yield self.rows, named | {"level": None}, _features(terms, start + 1)
            return
        start = start if values[0] <= start <= values[-1] else values[len(values) // 2]
        self._base |= _features(terms, start)
        self._bent |= terms.keys()
        marks = {start, *values[::MARKED_EVERY], values[-1]}
        for value in np.union1d(values, start).tolist():
            row = {"where": None, "value": value, "reference": float(start), "is_stated": is_stated}
            yield self.curves, named | row | {"is_marked": value in marks}, _features(terms, value)

    def _weights(self, moved: Amounts) -> dict[Feature, float]:
        def product(feature: Feature, amounts: Mapping[tuple[int, int], float]) -> float:
            return math.prod(amounts.get(part, 0) for part in feature)

        now = collections.ChainMap(moved, self._base)
        features = [*((part,) for part in moved), *(f for f in self._joint if moved.keys() & f)]
        return {f: product(f, now) - product(f, self._base) for f in features}

    def _ratio(self, weights: Mapping[Feature, float]) -> dict[str, Any]:
        blank = dict.fromkeys(("odds_ratio", "low", "high", "records", "cases", "note", "se"))
        if not weights:
            return blank | {"odds_ratio": 1.0, "status": "reference"}
        for constraint in self._constraints:
            if (
                abs(sum(x * constraint.get(f, 0) for f, x in weights.items()))
                > CONSTRAINT_TOLERANCE
            ):
                return blank | {"status": "aliased"}
        effect = sum(x * self._coefficient(feature) for feature, x in weights.items())
        found = {"coefficient": effect, "odds_ratio": _exp(effect), "status": "estimated"}
        if listed := {self._places[f]: x for f, x in weights.items() if f in self._places}:
            x, at = np.array(list(listed.values())), list(listed)
            se = math.sqrt(max(x @ self._matrix[np.ix_(at, at)] @ x, 0))
            reach = critical_value(CONFIDENCE) * se
            found |= {"se": se, "low": _exp(effect - reach), "high": _exp(effect + reach)}
        return blank | found

    def _coefficient(self, feature: Feature) -> float:
        (number, place), *others = feature
        return self._joint[feature] if others else self._coefficients[number][place]

    @functools.cached_property
    def _coefficients(self) -> list[Sequence[float]]:
        return [term.coefficients for term in self._model.terms]


def _is_straight(term: NumberBasis, values: Floats) -> bool:
    """A slope that is only centred or scaled has one ratio for each unit."""
    [feature, *others], ends = term.encode(values), [0, -1]
    line = np.interp(values, values[ends], feature[ends])
    return not (others or term.breaks) and np.allclose(feature, line, 0, 1e-9 * np.ptp(feature))


def _features(terms: Mapping[int, Basis], value: float) -> Amounts:
    amounts = Amounts()
    for number, term in terms.items():
        encoded = np.ravel(without_blanks(term).encode(np.array([value])))
        own = np.arange(len(term.labels())) == encoded if term.is_categorical else encoded
        amounts |= {(number, place): float(amount) for place, amount in enumerate(own)}
    return amounts


def _values(terms: Sequence[NumberBasis], baseline: Floats | None) -> tuple[Floats, bool]:
    """Return rising values that the terms take, and whether the model states both their ends."""
    lows, highs = zip(*(term.limits for term in terms), strict=True)
    low, high = max(lows), min(highs)
    breaks = [at for term in terms for at in term.breaks if low <= at <= high]
    if not (is_stated := max(-low, high) < UNBOUNDED):
        middle = min(max(0 if baseline is None else baseline[0], low), high)
        least, most = min(breaks, default=middle), max(breaks, default=middle)
        margin = (most - least) / 2 or abs(most) * (0.5 if breaks else 4) or 3
        first = max(least - margin, least / 5) if least > 0 else least - margin
        low, high = max(low, first), min(high, most + margin)
    grid = [float(f"{value:.4g}") for value in np.linspace(low, high, STEPS + 1)]
    # The edge of a domain, such as 0 for a logarithm, would flatten the rest of the curve.
    values = np.unique([value for value in grid if not 0 < abs(value) < 1 / UNBOUNDED])
    for term in terms:
        values = values[term.takes(values) & ~term.is_blank(values)]
    return values, is_stated


def _exp(effect: float) -> float:
    return math.exp(min(effect, 700))
