"""Rebuild a model from the log-odds that it gives to synthetic records.

Names, contrasts and scalers differ from tool to tool, but predictions do not. So the effects are
solved from some predictions, and the model is refused unless it then gives all of them.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from oddsmill.errors import ModelError
from oddsmill.model.aliasing import independent_columns
from oddsmill.model.levels import NO, NOT_PRESENT, YES, level_key
from oddsmill.model.model import Model
from oddsmill.model.terms import describe_fault
from oddsmill.version import __version__

TOLERANCE = 1e-9
MOST_EFFECTS = 1000
PROBES_PER_EFFECT, SPARE_PROBES = 25, 500
AROUND = (-0.37, -0.011, 0.011, 0.37)
Floats = NDArray[np.float64]
Records = Mapping[str, Sequence[Any]]
# A column with a level, a cut that its value reaches, or None for the value itself.
Basis = tuple[str, str | float | None]


@dataclass(frozen=True)
class Column:
    """A factor has `levels`. A number has a usual range, and `cuts` at which it may jump."""

    name: str
    levels: Sequence[Any] = ()
    low: float = -1.0
    high: float = 1.0
    cuts: Sequence[float] = ()

    @property
    def edges(self) -> list[float]:
        """A jump may come at a cut, as for >=, or just above it, as for >."""
        return sorted({edge for cut in self.cuts for edge in (cut, math.nextafter(cut, math.inf))})


@dataclass(frozen=True)
class Source:
    name: str
    columns: Sequence[Column]
    pairs: Sequence[tuple[str, str]] = ()  # the columns that may interact
    tolerance: float = TOLERANCE

    def draw(self) -> dict[str, list[Any]]:
        """Return synthetic records that meet each level and each side of each cut, many times."""
        sizes = {own.name: len(own.levels) or 2 + 3 * len(own.cuts) for own in self.columns}
        effects = sum(sizes.values()) + sum(sizes[a] * sizes[b] for a, b in self.pairs)
        if effects > 3 * MOST_EFFECTS:
            raise self.refusal(f"it may have over {MOST_EFFECTS:,} coefficients")
        generator, rows = np.random.default_rng(0), PROBES_PER_EFFECT * effects + SPARE_PROBES
        records = {}
        for column in self.columns:
            # Values around a cut, even one outside the usual range, tell a bend there from a jump.
            near = [cut + (abs(cut) + 1) * u for cut in column.cuts for u in AROUND]
            near += [math.nextafter(cut, -math.inf) for cut in column.cuts] + column.edges
            usual = generator.uniform(column.low, column.high, max(len(near), 50)).tolist()
            values = column.levels or [*usual, *near * (len(usual) // max(len(near), 1))]
            records[column.name] = [values[at] for at in generator.integers(len(values), size=rows)]
        return records

    def rebuild(self, records: Records, log_odds: Any, **keys: Any) -> Model:
        """`log_odds` is NaN for a record that the source cannot score. `keys` go to the model."""
        known = np.isfinite(np.asarray(log_odds, float))
        wanted = np.asarray(log_odds, float)[known]
        values = {
            own.name: np.array([spell(value) for value in records[own.name]])[known]
            if own.levels
            else np.array(records[own.name], float)[known]
            for own in self.columns
        }
        self._check_levels()
        effects = self._solve(values, wanted)
        provenance = {"source": self.name, "oddsmill": __version__, **keys.pop("provenance", {})}
        try:
            model = Model.model_validate(
                self._content(values, effects) | keys | {"provenance": provenance}
            )
        except ValidationError as error:
            fault = error.errors()[0]
            raise self.refusal(describe_fault(fault, fault["loc"])) from None
        self.check(model, records, log_odds)
        return model

    def check(self, model: Model, records: Records, log_odds: Any) -> None:
        """Compare on each record that both can score."""
        ours, theirs = log_odds_of(model, records, len(log_odds)), np.asarray(log_odds, float)
        both = np.isfinite(ours + theirs)
        gaps = np.abs(ours - theirs)[both]
        if not both.any():
            raise self.refusal("no record could be scored by both to compare them")
        if (gaps > self.tolerance * (1 + np.abs(theirs[both]))).any():
            raise self.refusal(
                "the nearest model that oddsmill can express differs from it by up to "
                f"{gaps.max():.2g} in log-odds. It holds a term other than levels, slopes, bands "
                "and their two-way interactions, such as a logarithm, power or spline, or a cut "
                "that its formula does not spell out. Make that a column of its own"
            )

    def direction(self, classes: Sequence[Any], positive: Any) -> tuple[int, str]:
        """Return 1 if the second class is that of the cases, else -1; and that class."""
        keys = [level_key(spell(label)) for label in classes]
        if positive is not None:
            cases = [key == level_key(spell(positive)) for key in keys]
        else:
            cases = [key in YES and other in NO | {"-1"} for key, other in (keys, keys[::-1])]
        if sum(cases) != 1:
            raise self.refusal(f"say with positive= or --positive which of {keys} is cancer")
        return (1, keys[1]) if cases[1] else (-1, keys[0])

    def refusal(self, cause: str) -> ModelError:
        return ModelError(f"The {self.name} model cannot be imported: {cause}.")

    def _check_levels(self) -> None:
        for column in self.columns:
            if len({level_key(spell(level)) for level in column.levels}) < len(column.levels):
                raise self.refusal(
                    f"two levels of {column.name!r} differ only in case, spacing or type, and "
                    "would match the same values"
                )

    def _solve(self, values: Mapping[str, Any], wanted: Floats) -> dict[tuple[Basis, ...], float]:
        bases = {own.name: list(_bases(own, values[own.name])) for own in self.columns}
        products: list[tuple[Basis, ...]] = [(), *((one,) for own in bases.values() for one in own)]
        products += [pair for a, b in self.pairs for pair in itertools.product(bases[a], bases[b])]
        if len(wanted) < 5 * len(products):
            raise self.refusal("it gives no prediction for most values of its own predictors")
        ones = np.ones(len(wanted))
        design = np.array(
            [math.prod((_at(b, values) for b in own), start=ones) for own in products]
        ).T
        scales = np.maximum(np.abs(design).max(axis=0), np.finfo(float).tiny)
        design /= scales
        kept = independent_columns(design.T @ design)
        for _ in range(2):
            # The second round leaves out what the first found to be rounding error.
            found = np.zeros(len(products))
            for _ in range(2):
                found[kept] += np.linalg.lstsq(design[:, kept], wanted - design @ found)[0]
            kept &= np.abs(found) > 1e-12 * (1 + np.abs(wanted).max())
            kept[0] = True
        return {
            own: float(effect)
            for own, effect in zip(products, found / scales, strict=True)
            if effect
        }

    def _content(
        self, values: Mapping[str, Any], effects: dict[tuple[Basis, ...], float]
    ) -> dict[str, Any]:
        used = {basis for product in effects for basis in product}
        cuts = {
            own.name: [edge for edge in own.edges if (own.name, edge) in used]
            for own in self.columns
        }
        terms: list[dict[str, Any]] = []
        for name in cuts:
            if values[name].dtype.kind == "U":
                levels = [text for text in self._spellings(name) if text in values[name]]
                blank = next(n for n in (NOT_PRESENT, "(blank)") if n not in map(level_key, levels))
                named = {level or blank: effects.get(((name, level),), 0.0) for level in levels}
                terms.append(
                    {"column": name, "levels": named, "missing": blank if "" in levels else None}
                )
            if (name, None) in used:
                terms.append({"column": name, "slope": effects.get(((name, None),), 0.0)})
            if cuts[name]:
                jumps = (effects.get(((name, cut),), 0.0) for cut in cuts[name])
                steps = list(itertools.accumulate(jumps, initial=0.0))
                terms.append({"column": name, "cuts": cuts[name], "effects": steps})
        blanks = {term["column"]: term["missing"] for term in terms if "levels" in term}

        def parts(name: str, which: str | float | None) -> list[tuple[str, str | int | None]]:
            if isinstance(which, float):
                return [(name, band + 1) for band, cut in enumerate(cuts[name]) if cut >= which]
            return [(name, blanks[name] if which == "" else which)]

        interactions: dict[Any, float] = {}
        for product, effect in effects.items():
            for of in (
                itertools.product(*(parts(*basis) for basis in product)) if product[1:] else ()
            ):
                interactions[of] = interactions.get(of, 0.0) + effect
        joint = [{"of": of, "effect": effect} for of, effect in interactions.items()]
        return {"intercept": effects.get((), 0.0), "terms": terms, "interactions": joint}

    def _spellings(self, name: str) -> list[str]:
        return [spell(level) for own in self.columns if own.name == name for level in own.levels]


def spell(value: Any) -> str:
    """Return a level as text. A blank of any library is ''."""
    is_blank = value is None or type(value).__name__ == "NAType" or value != value
    if isinstance(value, float | np.floating) and not is_blank:
        return np.format_float_positional(value, trim="-")
    return "" if is_blank else str(value).strip()


def log_odds_of(model: Model, records: Records, rows: int) -> Floats:
    """Apply a model in plain NumPy, with NaN for a record that it cannot score."""
    total, values = np.full(rows, model.intercept), []
    for term in model.terms:
        cells = records[term.column]
        if levels := getattr(term, "levels", None):
            places = {level_key(level): place for place, level in enumerate(levels)}
            places[""] = places.get(level_key(getattr(term, "missing", None) or ""), -1)
            values.append(np.array([places.get(level_key(spell(cell)), -1) for cell in cells]))
            total += np.array([*levels.values(), math.nan])[values[-1]]
            continue
        numbers = np.array([cell if spell(cell) else math.nan for cell in cells], float)
        if cuts := getattr(term, "cuts", None):
            values.append(np.searchsorted(cuts, numbers, "right"))
            total += np.array(getattr(term, "effects", ()))[values[-1]] + 0 * numbers
        else:
            values.append(numbers)
            total += getattr(term, "slope", 0) * numbers
    for joint in model.interactions:
        parts = map(model.locate, joint.of)
        total += math.prod(
            (values[t] if at is None else values[t] == at for t, at in parts), start=joint.effect
        )
    return total


def _bases(column: Column, values: Any) -> Iterator[Basis]:
    if column.levels:
        present = [spell(level) for level in column.levels if spell(level) in values]
        yield from ((column.name, level) for level in present[1:])
    else:
        yield from ((column.name, which) for which in (None, *column.edges))


def _at(basis: Basis, values: Mapping[str, Any]) -> Any:
    name, which = basis
    if which is None:
        return values[name]
    return values[name] == which if isinstance(which, str) else values[name] >= which
