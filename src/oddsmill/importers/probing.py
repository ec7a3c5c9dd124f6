"""Rebuild a model from the log-odds that it gives to synthetic records.

Names, contrasts and scalers differ from tool to tool, but predictions do not. So the effects are
solved from some predictions, and the model is refused unless it then gives all of them.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from oddsmill.cells.ids import is_named_like_ids
from oddsmill.cells.levels import NO, NOT_PRESENT, YES, level_key
from oddsmill.errors import ModelError
from oddsmill.importers.applying import apply
from oddsmill.importers.columns import Column, Floats, Records, describe_domain, spell, to_numbers
from oddsmill.importers.seals import sealed
from oddsmill.importers.solving import solve
from oddsmill.model.curves import Slope
from oddsmill.model.model import Model
from oddsmill.model.schema import ValidationError, describe_fault
from oddsmill.model.transforms import Curve
from oddsmill.system.classes import dataclass

TOLERANCE = 1e-9
# NumPy and scikit-learn compute in float32 where their input is, and records often are.
FLOAT32_TOLERANCE = 1e-5
MOST_EFFECTS = 1000
PROBES_PER_EFFECT = 25
# A column with a level, a cut that its value reaches, or a feature of a curve (None: the value).
Regressor = tuple[str, str | float | None]


@dataclass(frozen=True)
class ForeignModel:
    name: str
    columns: Sequence[Column]
    pairs: Sequence[tuple[str, str]] = ()  # the columns that may interact
    tolerance: float = TOLERANCE
    doubts: Sequence[str] = ()  # the terms to blame if it cannot be rebuilt

    def __post_init__(self) -> None:
        for column in self.columns:
            if column.levels and is_named_like_ids(column.name):
                raise self.refusal(
                    f"its levels of {column.name!r} would put ids in the model file. Fit it "
                    "without that column or, if it identifies no one, under another name"
                )
            if len({level_key(spell(level)) for level in column.levels}) < len(column.levels):
                raise self.refusal(
                    f"two levels of {column.name!r} differ only in case, spacing or type, and "
                    "would match the same values"
                )

    def draw(self, avoid: Mapping[str, Collection[int]] | None = None) -> dict[str, list[Any]]:
        """Return synthetic records that meet each level and each side of each cut, many times."""
        sizes = {
            one.name: len(one.levels)
            or 1 + 3 * len(one.cuts) + sum(len(curve.labels()) for curve in _curves(one))
            for one in self.columns
        }
        factors = {one.name for one in self.columns if one.levels}
        joint = (sizes[a] * sizes[b] for a, b in self.pairs if a != b or a not in factors)
        effects = sum(sizes.values()) + sum(joint)
        if effects > 3 * MOST_EFFECTS:
            raise self.refusal(f"it may have over {MOST_EFFECTS:,} coefficients")
        generator, rows = np.random.default_rng(0), PROBES_PER_EFFECT * effects
        return {
            column.name: column.draw(rows, generator, (avoid or {}).get(column.name, ()))
            for column in self.columns
        }

    def rebuild(self, records: Records, log_odds: Floats, positive: str, **keys: Any) -> Model:
        """`log_odds` is NaN for a record that the source cannot score. `keys` go to the model."""
        values: dict[str, Any] = {}
        is_stable, known, columns = np.ones(len(log_odds), np.bool_), np.isfinite(log_odds), []
        for column in self.columns:
            if column.levels:
                values[column.name] = np.array([spell(value) for value in records[column.name]])
            else:
                numbers = to_numbers(records[column.name])
                if not np.isfinite(log_odds[np.isnan(numbers)]).any():
                    column = dataclasses.replace(column, missing=None)
                elif column.missing is None:
                    raise self.refusal(f"it takes a blank {column.name!r} for no single number")
                else:
                    numbers[np.isnan(numbers)] = column.missing
                values[column.name] = numbers
                is_stable &= ~column.is_unstable(numbers)
                known &= column.is_defined(numbers)
            columns.append(column)
        known &= is_stable
        values = {name: cells[known] for name, cells in values.items()}
        try:
            effects = self._solve(values, log_odds[known])
            model = Model.model_validate(self._content(columns, values, effects) | keys)
        except ValidationError as error:
            fault = error.errors()[0]
            raise self.refusal(describe_fault(fault, fault["loc"])) from None
        stable = {name: list(itertools.compress(records[name], is_stable)) for name in values}
        self.check(model, stable, log_odds[is_stable])
        return sealed(model, source=self.name, positive=positive)

    def check(self, model: Model, records: Records, log_odds: Floats) -> None:
        """The model must agree with the source, and score no record that the source cannot."""
        ours, is_scored = apply(model, records, len(log_odds))
        both = np.isfinite(ours) & np.isfinite(log_odds)
        gaps = np.abs(ours[both] - log_odds[both])
        if not both.any():
            raise self.refusal("no record could be scored by both to compare them")
        if (gaps > self.tolerance * (1 + np.abs(log_odds[both]))).any():
            raise self.refusal(
                "the nearest model that oddsmill can express differs from it by up to "
                f"{gaps.max():.2g} in log-odds. {self._blame()}. Make that a column of its own"
            )
        for column in (one for one in self.columns if one.curves):
            numbers = to_numbers(records[column.name])
            low, high = column.range or (-math.inf, math.inf)
            is_due = np.isfinite(log_odds) & (low <= numbers) & (numbers <= high)
            if not column.is_defined(numbers[is_due]).all():
                raise self.refusal(
                    f"it predicts for values of {column.name!r} at which oddsmill would take a "
                    "logarithm, root or inverse of a number that is not positive"
                )
        if (is_scored & ~both).any():
            raise self.refusal(
                "it gives no prediction for some records that oddsmill would score: for a "
                "combination of values, or for numbers that its formula does not spell out. Make "
                "that term a column of its own"
            )

    def direction(self, classes: Sequence[Any], positive: Any) -> tuple[int, str]:
        """Return 1 if the second class is that of the cases, else -1; and that class."""
        keys = [level_key(spell(label)) for label in classes]
        if positive is not None:
            cases = [key == level_key(spell(positive)) for key in keys]
        else:
            cases = [key in YES and other in NO | {"-1"} for key, other in (keys, keys[::-1])]
        if sum(cases) != 1:
            raise self.refusal(f"say with `positive=` which of {keys} is cancer")
        return (1, keys[1]) if cases[1] else (-1, keys[0])

    def refusal(self, cause: str) -> ModelError:
        return ModelError(f"The {self.name} model cannot be imported: {cause}.")

    def _blame(self) -> str:
        if self.doubts:
            return f"oddsmill cannot express {' or '.join(self.doubts[:5])}"
        return (
            "It holds something other than levels, slopes, bands, curves and their two-way "
            "interactions, such as a cut that its formula does not spell out"
        )

    def _solve(
        self, values: Mapping[str, Any], wanted: Floats
    ) -> dict[tuple[Regressor, ...], float]:
        features = {one.name: _features(one, values[one.name]) for one in self.columns}
        products: list[tuple[Regressor, ...]] = [()]
        products += [((name, which),) for name in features for which in features[name]]
        terms = {
            (column.name, part): number
            for column in self.columns
            for number, curve in enumerate(_curves(column))
            for part in curve.parts()
        }
        for a, b in self.pairs:
            pairs = itertools.product(*([(n, which) for which in features[n]] for n in (a, b)))
            # Within a column, only different terms can be multiplied.
            products += [(p, q) for p, q in pairs if a != b or terms.get(p, -1) > terms.get(q, -1)]
        if len(wanted) < 5 * len(products):
            raise self.refusal("it gives no prediction for most values of its own predictors")
        ones = np.ones(len(wanted))
        design = [math.prod((features[n][w] for n, w in one), start=ones) for one in products]
        found = solve(np.array(design).T, wanted).tolist()
        return {product: effect for product, effect in zip(products, found, strict=True) if effect}

    def _content(
        self,
        columns: Sequence[Column],
        values: Mapping[str, Any],
        effects: dict[tuple[Regressor, ...], float],
    ) -> dict[str, Any]:
        used = {regressor for product in effects for regressor in product}
        terms: list[Any] = []
        blanks = {}
        cuts: dict[str, list[float]] = {}
        constraints = []
        for column in columns:
            name = column.name
            if column.levels:
                levels = [text for text in map(spell, column.levels) if text in values[name]]
                blank = next(n for n in (NOT_PRESENT, "(blank)") if n not in map(level_key, levels))
                blanks[name] = blank
                named = {level or blank: effects.get(((name, level),), 0.0) for level in levels}
                terms.append(
                    {"column": name, "levels": named, "missing": blank if "" in levels else None}
                )
                continue
            if not (stretches := column.domain(values[name])):
                raise self.refusal(f"it gives no prediction in the range of {name!r}")
            keys, gaps = describe_domain(stretches)
            shared = {"column": name, "missing": column.missing, **keys}
            for curve in _needed(column, used):
                found = [effects.get(((name, part),), 0.0) for part in curve.parts()]
                terms.append(curve.model_copy(update=shared).with_coefficients(found))
            jumping = (edge for edge in column.edges if (name, edge) in used)
            cuts[name] = sorted({*jumping, *itertools.chain(*gaps)})
            if cuts[name]:
                jumps = (effects.get(((name, cut),), 0.0) for cut in cuts[name])
                steps = list(itertools.accumulate(jumps, initial=0.0))
                terms.append(shared | {"cuts": cuts[name], "effects": steps})
            for start, stop in gaps:
                bands = range(cuts[name].index(start) + 1, cuts[name].index(stop) + 1)
                constraints.append([{"of": [(name, band)], "effect": 1} for band in bands])

        def parts(name: str, which: str | float | None) -> list[tuple[str, str | int | None]]:
            if isinstance(which, float):
                return [(name, band + 1) for band, cut in enumerate(cuts[name]) if cut >= which]
            return [(name, blanks[name] if which == "" else which)]

        interactions = collections.defaultdict[Any, float](float)
        for first, second in (product for product in effects if product[1:]):
            for of in itertools.product(parts(*first), parts(*second)):
                interactions[of] += effects[first, second]
        joint = [{"of": of, "effect": effect} for of, effect in interactions.items()]
        return {
            "intercept": effects.get((), 0.0),
            "terms": terms,
            "interactions": joint,
            "constraints": constraints,
        }


def _curves(column: Column) -> list[Curve]:
    """A plain slope is always tried, as a function that was not traced may be one."""
    if column.levels:
        return []
    return [*(one for one in column.curves if one.labels() != [""]), Slope.declare(column.name)]


def _needed(column: Column, used: Collection[Regressor]) -> list[Curve]:
    """A logarithm with no effect is kept where nothing else sets aside what it cannot take."""
    *curves, plain = _curves(column)
    needed = [one for one in (plain, *curves) if any((column.name, p) in used for p in one.parts())]
    domains = {plain.limits, *(one.limits for one in needed)}
    return needed + list({one.limits: one for one in curves if one.limits not in domains}.values())


def _features(column: Column, values: Any) -> dict[Any, Any]:
    if column.levels:
        present = [spell(level) for level in column.levels if spell(level) in values]
        return {level: values == level for level in present[1:]}
    found: dict[Any, Any] = {}
    for curve in _curves(column):
        found.update(zip(curve.parts(), curve.encode(values), strict=True))
    return found | {edge: values >= edge for edge in column.edges}
