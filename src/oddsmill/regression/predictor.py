"""What a specification says of one column, and how that has the column read."""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Annotated, Any, Self

import numpy as np

from oddsmill.cells.levels import BLANK_MARKERS, level_key
from oddsmill.model.basis import KINDS, Basis, NumberBasis, of_numbers
from oddsmill.model.curves import Hinges, Polynomial, Slope, Spline
from oddsmill.model.ranges import Range
from oddsmill.model.schema import (
    BeforeValidator,
    Field,
    Frozen,
    Number,
    StrictBool,
    StrictInt,
    ValidationError,
    describe_fault,
    model_validator,
)
from oddsmill.model.terms import Bands, Factor
from oddsmill.model.transforms import HIGHEST_POWER
from oddsmill.options.checks import listed
from oddsmill.regression.knots import FEWEST_KNOTS, MOST_KNOTS, USUAL_KNOTS

# The keys of a predictor that transform its numbers, and those that bend its effect.
TRANSFORMS = ("cap", "shift", "scale", "log", "power", "centre")
SHAPES = ("spline", "polynomial", "hinges")
# A level may be given as a number or a Boolean.
Level = Annotated[str, BeforeValidator(lambda value: str(value) if np.isscalar(value) else value)]
Levels = Annotated[tuple[Level, ...], BeforeValidator(lambda v: [v] if np.isscalar(v) else v)]


def _open_ends(ends: Any) -> Any:
    """TOML has no null, so infinity is no limit too."""
    if not isinstance(ends, list | tuple):
        return ends
    numbers = (end.item() if isinstance(end, np.generic) else end for end in ends)
    return [None if end in (math.inf, -math.inf) else end for end in numbers]


def _check_spline(given: Any) -> Any:
    """Return a count of knots, or the knots."""
    given = given.tolist() if isinstance(given, np.generic) else given
    if given is None or isinstance(given, bool):
        return USUAL_KNOTS if given else None
    knots = listed(given)
    are_knots = len(knots) > 1 and all(isinstance(k, Real) and math.isfinite(k) for k in knots)
    count = len(knots) if are_knots else given
    if not (isinstance(count, int) and FEWEST_KNOTS <= count <= MOST_KNOTS):
        raise ValueError(
            f"give a count of knots from {FEWEST_KNOTS} to {MOST_KNOTS}, or that many knots"
        )
    return list(map(float, knots)) if are_knots else count


def _as_number(text: str | None) -> float | None:
    with contextlib.suppress(ValueError):
        return number if math.isfinite(number := float(level_key(text or ""))) else None
    return None


def _kinds() -> dict[str, type[Basis]]:
    return {basis.kind: basis for basis in KINDS.values() if basis.kind}


def _check_kind(kind: Any) -> Any:
    if kind not in list(_kinds()):
        raise ValueError(f"it should be {' or '.join(map(repr, _kinds()))}")
    return kind


class Predictor(Frozen):
    """How to read a column. With nothing declared, its type decides."""

    kind: Annotated[str, BeforeValidator(_check_kind)] | None = None
    levels: tuple[Level, ...] | None = None
    reference: Level | None = None
    missing: Level | None = None
    merge: dict[Level, tuple[Level, ...]] = Field(default_factory=dict)
    bands: Annotated[tuple[Number, ...], Field(min_length=1, max_length=999)] | None = None
    range: Annotated[Range, BeforeValidator(_open_ends)] | None = None
    blank: Annotated[Levels, Field(max_length=100)] | None = None
    spline: Annotated[int | tuple[float, ...] | None, BeforeValidator(_check_spline)] = None
    polynomial: Annotated[StrictInt, Field(ge=2, le=HIGHEST_POWER)] | None = None
    hinges: Annotated[tuple[Number, ...], Field(min_length=1, max_length=MOST_KNOTS)] | None = None
    cap: Annotated[Range, BeforeValidator(_open_ends)] | None = None
    shift: Number | None = None
    scale: Number | None = None
    log: StrictBool | None = None
    power: Number | None = None
    centre: Number | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_named = self.missing is not None and _as_number(self.missing) is None
        for_levels = self.levels is not None or is_named or self.merge
        if keys := [*self._given(SHAPES), *self.transform]:
            if for_levels or self.bands or self.kind not in (None, Slope.kind):
                raise ValueError(f"{keys[0]!r} makes a curve of a number, not of levels or bands")
            if len(self._given(SHAPES)) > 1:
                raise ValueError("give one of spline, polynomial and hinges")
        if self.bands and (for_levels or self.kind):
            raise ValueError("bands go with no kind, levels or merge, and 'missing' is a number")
        if self.kind not in (None, Factor.kind) and for_levels:
            raise ValueError(
                "a continuous predictor has no levels or merge, and 'missing' is a number"
            )
        if self.kind == Slope.kind and not self.is_curve and self.reference is not None:
            raise ValueError("a continuous predictor has no reference, unless it is a curve")
        if self.range and self.is_factor:
            raise ValueError("a factor has no range; list its levels")
        if any(low >= high for low, high in itertools.pairwise(self.bands or ())):
            raise ValueError("the bands' cuts must rise from first to last")
        members = [level_key(member) for group in self.merge.values() for member in group]
        if len(set(members)) < len(members):
            raise ValueError("a level is merged twice")
        named = [*(self.levels or ()), *self.merge, *members, self.reference, self.missing]
        if any(text is not None and not text.strip() for text in named):
            raise ValueError("a level is blank; name it, and give that name as 'missing'")
        if self.levels is not None and self.reference and not self.level_of(self.reference):
            raise ValueError(f"the reference {self.reference!r} is not one of the levels")
        if self.is_curve or (self.is_number and self.missing is not None):
            self._check_numbers()
        return self

    def _check_numbers(self) -> None:
        try:
            basis = Slope(column="x", slope=0, **self._number_keys)
        except ValidationError as error:
            fault = error.errors()[0]
            raise ValueError(describe_fault(fault, fault["loc"])) from None
        if any(low >= high for low, high in itertools.pairwise(self._knots)):
            raise ValueError("the knots must rise from first to last")
        knots = np.array(self._knots, np.float64)
        if not Slope.declare("x", **self.transform).takes(knots).all():
            raise ValueError(f"{basis.formula} is not defined at every knot")
        if len({*basis.transformed(knots)}) < len(knots):
            raise ValueError(f"two knots have the same {basis.formula}")
        reference = np.array([self.reference_number], np.float64)
        is_taken = basis.takes(reference) & ~basis.is_blank(reference)
        if self.is_curve and self.reference is not None and not is_taken:
            raise ValueError("the reference of a curve must be a number that it takes")

    @property
    def is_factor(self) -> bool:
        declares = (self.levels, self.reference, self.missing, self.merge or None)
        return not self.is_number and (self.kind == "factor" or declares != (None,) * 4)

    @property
    def is_number(self) -> bool:
        return bool(self.bands or self.kind == Slope.kind or self.is_curve)

    @functools.cached_property
    def is_curve(self) -> bool:
        is_other_kind = self.kind not in (None, Factor.kind, Slope.kind)
        return is_other_kind or bool(self._given(SHAPES) or self.transform)

    @property
    def is_smooth(self) -> bool:
        """Its first feature is straight, and no single coefficient has a meaning."""
        return bool(self.spline or self.polynomial)

    @property
    def transform(self) -> dict[str, Any]:
        return self._given(TRANSFORMS)

    @property
    def knot_count(self) -> int:
        """How many knots the records are to place."""
        return self.spline if isinstance(self.spline, int) else 0

    def number_basis(self, column: str, knots: Sequence[float] = ()) -> NumberBasis:
        """Return the basis of a column that is read as numbers, before it has seen any.

        `knots` are those that the records placed. Until then, a spline is read as its slope.
        """
        keys = self._number_keys
        if self.bands:
            return Bands.declare(column, cuts=self.bands, **keys)
        if self.polynomial:
            return Polynomial.declare(column, polynomial=(0.0,) * self.polynomial, **keys)
        if self._knots:
            given = np.array(self._knots, np.float64)
            knots = sorted(Slope.declare(column, **self.transform).transformed(given).tolist())
        if knots:
            return (Hinges if self.hinges else Spline).declare(column, knots=tuple(knots), **keys)
        kind = _kinds()[self.kind] if self.kind else Slope
        return of_numbers([kind.declare(column, **keys)])[0]

    @property
    def _knots(self) -> tuple[float, ...]:
        """Those that were given, in the column's own units."""
        return self.spline if isinstance(self.spline, tuple) else self.hinges or ()

    @property
    def _number_keys(self) -> dict[str, Any]:
        blanks, missing = tuple(self.blank_numbers) or None, _as_number(self.missing)
        return {"range": self.range, "blanks": blanks, "missing": missing, **self.transform}

    def _given(self, keys: Sequence[str]) -> dict[str, Any]:
        own = vars(self)
        return {key: own[key] for key in keys if own[key] is not None and own[key] is not False}

    @property
    def reference_number(self) -> float | None:
        return _as_number(self.reference)

    @property
    def blank_numbers(self) -> list[float]:
        """Other text that stands for a blank is no number, and so is set aside anyway."""
        return [number for number in map(_as_number, self.blank or ()) if number is not None]

    def is_blank(self, text: str) -> bool:
        """Tell whether a value was declared to stand for a blank."""
        return self.blank is not None and level_key(text) in map(level_key, self.blank)

    @functools.cached_property
    def declared(self) -> dict[str, tuple[str, str]]:
        """For each declared value's key: its spelling, and the key of its level."""
        plain = [*([self.missing] if self.missing else []), *(self.levels or ())]
        found = {level_key(text): (text.strip(), level_key(text)) for text in plain}
        for name, members in self.merge.items():
            found |= {level_key(text): (text.strip(), level_key(name)) for text in (name, *members)}
        return found

    def level_of(self, text: str) -> str | None:
        """Return the key of a value's level, or None if it has none."""
        key = level_key(text)
        if (key in BLANK_MARKERS and key not in self.declared) or self.is_blank(text):
            key = level_key(self.missing or "")
        if key in self.declared:
            return self.declared[key][1]
        return key if key and self.levels is None else None
