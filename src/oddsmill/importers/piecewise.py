"""Turn a sum of functions of one or two columns into a model's terms, by algebra.

A factor's cells are its levels. Those of a number are its cuts and the stretches between them. In
each cell a function is a formula. A power that holds from a to b is that power capped to [a, b],
plus steps at a and b; so every such function is a sum of capped curves and bands.
"""

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from oddsmill.cells.levels import NOT_PRESENT, level_key
from oddsmill.importers import algebra
from oddsmill.importers.algebra import Formula, Inexpressible, Power, Span
from oddsmill.importers.transforms import Transform, as_ends
from oddsmill.model.basis import KINDS
from oddsmill.model.effects import Part
from oddsmill.system.classes import dataclass

MOST_CUTS, MOST_CELLS, MOST_COVARIED = 100, 250_000, 1000
EVERYWHERE = (-math.inf, math.inf)
# Coefficients, by what they multiply.
Sum = dict[Any, float]


class Capped(NamedTuple):
    power: Power
    cap: Span

    def at(self, x: float) -> float:
        return self.power.at(min(max(x, self.cap[0]), self.cap[1]))

    def term(self) -> tuple[tuple[tuple[str, Any], ...], int]:
        """Return the keys of its transform, and the degree to which that is raised."""
        column, shift, sign, power, logs = self.power
        degree = int(power) if self.power.is_natural else 1 if power else logs
        if power and logs > 1:
            raise Inexpressible("multiplies a power by the square of a logarithm")
        inner = 1.0 if self.power.is_natural else power
        keys = Transform(column, self.cap, shift, float(sign), logs > 0, inner).keys
        return tuple(item for item in keys.items() if item[1]), degree


@dataclass
class Levels:
    """A factor. The cell None is a blank."""

    name: str
    levels: Sequence[str]
    taken: list[Any] = field(default_factory=list)  # the cells that get a prediction

    @property
    def cells(self) -> list[Any]:
        return [*self.levels, None]

    def value(self, cell: Any, spans: dict[str, Span]) -> Any:
        return cell

    def draw(self, cell: Any, generator: np.random.Generator) -> Any:
        return cell

    def settle_blank(self, is_like_blank: Callable[[Any], bool]) -> None:
        pass

    def express(self, weights: Sum) -> Sum:
        return {cell or self._blank: weight for (cell, _), weight in weights.items()}

    def parts(self, features: Iterable[Any]) -> dict[Any, list[Part]]:
        return {level: [(self.name, level)] for level in features}

    def terms(self, effects: Mapping[Any, float]) -> list[dict[str, Any]]:
        names = [cell or self._blank for cell in self.taken]
        levels = {name: effects.get(((self.name, name),), 0.0) for name in names}
        missing = self._blank if None in self.taken else None
        return [{"column": self.name, "levels": levels, "missing": missing}]

    def constraints(self) -> list[Any]:
        return []

    @property
    def _blank(self) -> str:
        return "(blank)" if NOT_PRESENT in map(level_key, self.levels) else NOT_PRESENT


@dataclass
class Numbers:
    """A column of numbers. The cell None is a blank, and any other is a span."""

    name: str
    range: Span = EVERYWHERE
    blanks: Sequence[float] = ()
    fills: Sequence[float] = ()  # numbers that a blank might be scored as
    missing: float | None = None
    cuts: set[float] = field(default_factory=set)
    taken: list[Any] = field(default_factory=list)
    _curves: dict[Any, Any] = field(default_factory=dict)
    _bands: list[float] = field(default_factory=list)

    @property
    def cells(self) -> list[Any]:
        low, high = self.range
        ends = sorted({low, high, *(cut for cut in self.cuts if low < cut < high)})
        points = [(end, end) for end in ends if math.isfinite(end) and end not in self.blanks]
        spans = [(a, b) for a, b in itertools.pairwise(ends) if math.nextafter(a, b) < b]
        return [*sorted(points + spans), None]

    def value(self, cell: Any, spans: dict[str, Span]) -> Any:
        if cell is None or cell[0] == cell[1]:
            return cell and cell[0]
        spans[self.name] = cell
        return Formula({(Power(self.name),): 1.0}, spans)

    def draw(self, cell: Any, generator: np.random.Generator) -> Any:
        if cell is None:
            return self.blanks[0] if self.blanks and generator.random() < 0.5 else None
        middle, reach = algebra.inside(cell), abs(algebra.inside(cell)) + 10
        return generator.uniform(max(cell[0], middle - reach), min(cell[1], middle + reach))

    def settle_blank(self, is_like_blank: Callable[[Any], bool]) -> None:
        if None in self.taken:
            (low, high), spans = self.range, self._spans
            fills = (x for x in [*self.fills, *map(algebra.inside, spans)] if low <= x <= high)
            usable = (x for x in fills if x not in self.blanks)
            self.missing = next((x for x in usable if is_like_blank((x, x))), None)
            if self.missing is None:
                raise Inexpressible(f"gives a blank {self.name!r} an effect that no number has")

    def express(self, weights: Sum) -> Sum:
        """Rewrite weights of powers in cells as those of capped powers, steps and 1, or None."""
        spans, curves = self._spans, {}
        stretches = [span for span in spans if span[0] < span[1]]
        for power in dict.fromkeys(power for _, power in weights if power):
            along = {span: weights.get((span, power), 0.0) for span in stretches}
            for weight, group in itertools.groupby(along, along.__getitem__):
                run = list(group)
                low = -math.inf if run[0] == stretches[0] else run[0][0]
                high = math.inf if run[-1] == stretches[-1] else run[-1][1]
                if weight:
                    curves[Capped(power, (low, high))] = weight
        features: Sum = dict(curves)
        level, earlier = 0.0, 0.0
        for span in spans:
            x = algebra.inside(span)
            others = (c for c in curves if span[0] == span[1] or not c.cap[0] < x < c.cap[1])
            try:
                shares = [weights.get((span, None), 0.0), *(-curves[c] * c.at(x) for c in others)]
            except (ValueError, ArithmeticError):
                raise Inexpressible(
                    f"scores a {self.name!r} at which its logarithm or power is not defined"
                ) from None
            jump, size = math.fsum(shares) - level, sum(map(abs, shares))
            # Where the function is continuous, only rounding error is left.
            if abs(jump) > 1e-13 * (size + earlier):
                features[None if span == spans[0] else _closed(span)[0]] = jump
                level += jump
            earlier = size + abs(level)
        return features

    def parts(self, features: Iterable[Any]) -> dict[Any, list[Part]]:
        """Settle the terms, and return the parts whose sum is each feature."""
        curves = {one: one.term() for one in features if isinstance(one, Capped)}
        steps = [one for one in features if one not in curves]
        self._bands = sorted({*steps, *itertools.chain(*self._gaps)})
        degrees = dict(sorted(curves.values(), key=lambda term: term[1]))
        for keys, degree in (degrees or ({} if self._bands else {(): 1})).items():
            kind, zeros = ("slope", 0.0) if degree == 1 else ("polynomial", (0.0,) * degree)
            self._curves[keys] = KINDS[kind].declare(self.name, **dict(keys), **{kind: zeros})
        return {step: self._between(step, math.inf) for step in steps} | {
            one: [(self.name, self._curves[keys].parts()[degree - 1])]
            for one, (keys, degree) in curves.items()
        }

    def terms(self, effects: Mapping[Any, float]) -> list[dict[str, Any]]:
        ends = _closed(self._spans[0])[0], _closed(self._spans[-1])[1]
        shared = {"column": self.name, "missing": self.missing, "blanks": self.blanks or None}
        shared["range"] = as_ends(ends)  # type: ignore[assignment]

        def of(parts: Iterable[Any]) -> list[float]:
            return [effects.get(((self.name, part),), 0.0) for part in parts]

        terms: list[dict[str, Any]] = []
        for keys, curve in self._curves.items():
            found = of(curve.parts())
            terms.append(dict(keys) | {curve.key: found if found[1:] else found[0]})
        if self._bands:
            terms.append({"cuts": self._bands, "effects": of(range(len(self._bands) + 1))})
        return [shared | term for term in terms]

    def constraints(self) -> list[Any]:
        return [[{"of": [part], "effect": 1} for part in self._between(*gap)] for gap in self._gaps]

    @property
    def _spans(self) -> list[Span]:
        return [cell for cell in self.taken if cell]

    @property
    def _gaps(self) -> list[Span]:
        """Where each inner stretch without a prediction starts, and where the next cell does."""
        pairs = itertools.pairwise(map(_closed, self._spans))
        gaps = [(math.nextafter(a[1], math.inf), b[0]) for a, b in pairs]
        return [
            (start, stop)
            for start, stop in gaps
            if (math.nextafter(start, math.inf) if start in self.blanks else start) < stop
        ]

    def _between(self, start: float, stop: float) -> list[Part]:
        return [(self.name, n) for n, cut in enumerate(self._bands, 1) if start <= cut < stop]


Input = Levels | Numbers


@dataclass(frozen=True)
class Summand:
    """`function` takes a record, and gives None where there is no prediction."""

    name: str
    coefficient: float
    inputs: Sequence[Input]
    function: Callable[[dict[Any, Any]], Any]

    def at(self, record: dict[Any, Any]) -> Any:
        try:
            value = self.function(record)
        except (ValueError, ArithmeticError):
            return None
        except Inexpressible as error:
            raise Inexpressible(f"{error} in {self.name}") from None
        return value if value is None or isinstance(value, Formula) else float(value)

    def formula(self, cells: Sequence[Any]) -> Sum | None:
        spans: dict[str, Span] = {}
        pairs = zip(self.inputs, cells, strict=True)
        value = self.at({one.name: one.value(cell, spans) for one, cell in pairs})
        products = None if value is None else algebra.products_of(value)
        if products and not all(abs(weight) < 1e100 for weight in products.values()):
            raise Inexpressible(f"reaches a number that is too large in {self.name}")
        return products

    def table(self) -> dict[tuple[Any, ...], Sum | None]:
        """Return the formula in each cell, having cut the columns wherever it changes."""
        while True:
            try:
                every = itertools.product(*(one.cells for one in self.inputs))
                return {cells: self.formula(cells) for cells in every}
            except algebra.Split as split:
                name, cut = split.args
                (cuts,) = (x.cuts for x in self.inputs if isinstance(x, Numbers) and x.name == name)
                cuts.add(cut)
                if len(cuts) > MOST_CUTS:
                    raise Inexpressible(f"cuts {name!r} at over {MOST_CUTS} numbers") from None


def express(summands: Sequence[Summand], covariance: Any = None) -> dict[str, Any]:
    """Return the content of a model file. `covariance` is that of the summands' coefficients."""
    inputs = {one.name: one for summand in summands for one in summand.inputs}
    tables = _tabulate(summands, list(inputs.values()))
    sums = [_features(summand, table) for summand, table in zip(summands, tables, strict=True)]
    used: dict[str, dict[Any, None]] = {name: {} for name in inputs}
    for name, feature in (pair for features in sums for key in features for pair in key):
        used[name][feature] = None
    parts = {name: one.parts(used[name]) for name, one in inputs.items()}
    # Each effect of the model is a weighted sum of the summands' coefficients.
    weights: dict[Any, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for place, features in enumerate(sums):
        for key, weight in features.items():
            for of in itertools.product(*(parts[name][feature] for name, feature in key)):
                weights[of][place] += weight  # type: ignore[assignment]
    effects = {
        of: math.fsum(summands[place].coefficient * weight for place, weight in row.items())
        for of, row in weights.items()
    }
    content = {
        "intercept": effects.get((), 0.0),
        "terms": [term for one in inputs.values() for term in one.terms(effects)],
        "interactions": [{"of": of, "effect": x} for of, x in effects.items() if of[1:] and x],
        "constraints": [sum_ for one in inputs.values() for sum_ in one.constraints()],
    }
    if covariance is not None:
        if len(weights) > MOST_COVARIED:
            raise Inexpressible(f"has a covariance of over {MOST_COVARIED:,} effects")
        change = np.array([[row[place] for place in range(len(sums))] for row in weights.values()])
        matrix = change @ covariance @ change.T
        content["covariance"] = {"of": list(weights), "matrix": ((matrix + matrix.T) / 2).tolist()}
    return content


def _tabulate(summands: Sequence[Summand], inputs: Sequence[Input]) -> list[dict[Any, Any]]:
    """Return each summand's formulas in the cells that get a prediction, and note those cells."""
    if wide := next((summand for summand in summands if summand.inputs[2:]), None):
        raise Inexpressible(f"joins more than two columns in {wide.name}")
    counts = None
    # One summand may cut a column that an earlier one reads.
    while counts != (counts := {one.name: len(one.cells) for one in inputs}):
        if sum(math.prod(counts[one.name] for one in s.inputs) for s in summands) > MOST_CELLS:
            raise Inexpressible(f"has over {MOST_CELLS:,} pairs of a coefficient and a level")
        tables = [summand.table() for summand in summands]
    for one in inputs:
        uses = [
            (summand, table, place)
            for summand, table in zip(summands, tables, strict=True)
            for place, other in enumerate(summand.inputs)
            if other is one
        ]
        known = [{cells[at] for cells in table if table[cells]} for _, table, at in uses]
        one.taken = [cell for cell in one.cells if all(cell in cells for cells in known)]
        if not any(one.taken):
            raise Inexpressible(f"gives no prediction for any value of {one.name!r}")

        def is_like_blank(cell: Any, uses: Any = uses) -> bool:
            try:
                return all(
                    formula == summand.formula((*cells[:at], cell, *cells[at + 1 :]))
                    for summand, table, at in uses
                    for cells, formula in table.items()
                    if cells[at] is None
                )
            except algebra.Split:
                return False

        one.settle_blank(is_like_blank)
    return tables


def _features(summand: Summand, table: dict[Any, Any]) -> Sum:
    """Return the weight of each product of features, as pairs of a column and its feature."""
    weights: Sum = {}
    for cells in itertools.product(*(one.taken for one in summand.inputs)):
        if table[cells] is None:
            raise Inexpressible(f"gives no prediction for some pairs of values in {summand.name}")
        for product, weight in table[cells].items():
            powers = {power.column: power for power in product}
            key = zip(cells, (powers.get(one.name) for one in summand.inputs), strict=True)
            weights |= {tuple(key): weight} if weight else {}
    for one in summand.inputs:
        # Each column in turn leaves the front of the key, and its feature joins the back.
        groups: dict[Any, Sum] = collections.defaultdict(dict)
        for (first, *rest), weight in weights.items():
            groups[tuple(rest)][first] = weight
        weights = {
            (*rest, (one.name, feature)): weight
            for rest, group in groups.items()
            for feature, weight in one.express(group).items()
        }
    return {
        tuple(sorted(pair for pair in key if pair[1] is not None)): weight
        for key, weight in weights.items()
    }


def _closed(span: Span) -> Span:
    """Return the least and the greatest number of a cell. An end without a limit stays so."""
    low, high = (math.nextafter(a, b) if math.isfinite(a) else a for a, b in (span, span[::-1]))
    return low, high
