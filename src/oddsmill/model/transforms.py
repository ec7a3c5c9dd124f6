"""What all curves share: a number is transformed, and each feature is a piecewise polynomial."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np

from oddsmill.kernels.arrays import allocate
from oddsmill.kernels.transforms import BLOCK, apply_pieces, apply_transform
from oddsmill.model.basis import Doubles, NumberBasis, Shape
from oddsmill.model.pieces import Pieces
from oddsmill.model.ranges import Range
from oddsmill.model.schema import Field, Number, StrictBool, model_validator
from oddsmill.system.imports import pl

HIGHEST_POWER = 10
NO_TRANSFORM = (-math.inf, math.inf, 0, 1, False, 0, 0)


class Curve(NumberBasis):
    """A basis of t = f(u) - centre, where u = (x + shift) / scale and x is held within `cap`.

    f(u) is u, ln u, u^power, or with both keys u^power ln u, as in a fractional polynomial.
    """

    cap: Range | None = None
    shift: Number | None = None
    scale: Number | None = None
    log: StrictBool | None = None
    power: Annotated[Number, Field(ge=-HIGHEST_POWER, le=HIGHEST_POWER)] | None = None
    centre: Number | None = None

    @model_validator(mode="after")
    def _check_transform(self) -> Self:
        if self.scale == 0:
            raise ValueError("'scale' divides the value, so it cannot be 0")
        if self.power == 0:
            raise ValueError("'power' cannot be 0; for a logarithm, give 'log': true")
        low, high = self.limits
        if low > high:
            raise ValueError(f"{self.formula} is defined for no value in its 'range' and 'cap'")
        return self

    @property
    @abc.abstractmethod
    def pieces(self) -> Pieces:
        """Every feature as a function of t."""

    @property
    def is_transformed(self) -> bool:
        return self._steps != NO_TRANSFORM

    @property
    def formula(self) -> str:
        """t in terms of x, such as 'log(x + 1)'."""
        least, most, shift, scale, log, power, centre = self._steps
        text = "x" if least == -math.inf else f"max(x, {least:.15g})"
        text = text if most == math.inf else f"min({text}, {most:.15g})"
        text = _plus(text, shift)
        if scale != 1:
            text = f"({text})/{scale:.15g}" if shift else f"{text}/{scale:.15g}"
        raised = f"({text})^{power:.15g}" if shift or scale != 1 else f"{text}^{power:.15g}"
        factors = [raised] * bool(power) + [f"log({text})"] * bool(log)
        return _plus(" ".join(factors) or text, -centre)

    @property
    def limits(self) -> tuple[float, float]:
        (low, high), (least, most, shift, scale, log, power, _) = super().limits, self._steps
        if not (log or power < 0 or power % 1):
            return low, high
        # A root takes 0, and a logarithm or an inverse does not.
        edge = math.nextafter(-shift, scale * math.inf) if log or power < 0 else -shift
        start, end = (edge, math.inf) if scale > 0 else (-math.inf, edge)
        if most < start or least > end:
            return high, -math.inf
        return low if least >= start else max(low, start), high if most <= end else min(high, end)

    @property
    def breaks(self) -> Sequence[float]:
        return sorted(filter(math.isfinite, {*self._steps[:2], *self._undone(self.pieces.knots)}))

    @property
    def baselines(self) -> Sequence[float]:
        """The middle knot, the origin that the keys give t, the middle of the range, or 0 or 1."""
        if self.labels() == [""]:
            return ()
        knots, middle = self.pieces.knots, sum(end / 2 for end in self.limits)
        marks = [float(np.median(knots))] if knots else []
        marks += [0] if self.centre or self.shift or self.scale else []
        is_closed = self.range and None not in self.range
        return [*self._undone(marks), *([middle] if is_closed else []), 0, 1]

    def _undone(self, transformed: Sequence[float]) -> list[float]:
        """Return the x of each t, or NaN if there is none."""
        _, _, shift, scale, log, power, centre = self._steps
        t = np.array(() if log and power else transformed, np.float64) + centre
        with np.errstate(all="ignore"):
            return list(map(float, (np.exp(t) if log else t ** (1 / (power or 1))) * scale - shift))

    @property
    def shape(self) -> Shape:
        return Shape(curve=(*self._steps, *self.pieces.weighed(self.coefficients)))

    def transformed(self, values: Doubles) -> Doubles:
        """Return t for each value. Outside the `limits` it may be anything."""
        if not self.is_transformed:
            return self.filled(values)
        found = np.array(self.filled(values), np.float64)
        apply_transform(found, np.array(self._steps, np.float64))
        return found

    def encode(self, values: Doubles) -> list[Doubles]:
        pieces, t = self.pieces, self.transformed(values)
        units = np.eye(len(pieces.table))[int(pieces.starts_with_t) :].tolist()
        return [t] * pieces.starts_with_t + [_follow(t, pieces.weighed(unit)) for unit in units]

    def effects_of(self, values: Doubles) -> Doubles:
        effects = _follow(self.transformed(values), self.pieces.weighed(self.coefficients))
        return np.where(self.takes(values), effects, math.nan)

    def effect_query(self, values: pl.Series) -> pl.Expr:
        return self.pieces.query(self.coefficients, self.transform_query(values))

    def transform_query(self, values: pl.Series) -> pl.Expr:
        u, (_, _, shift, scale, log, power, centre) = self.number_query(values), self._steps
        u = u.clip(*self.cap) if self.cap else u
        u = u + shift if shift else u
        u = u / scale if scale != 1 else u
        raised = 1 / u if power == -1 else u**power
        t = raised * u.log() if log and power else u.log() if log else raised if power else u
        return t - centre if centre else t

    def named(self, labels: Sequence[str]) -> list[str]:
        """Tell features apart from those of the same kind under another transform."""
        return [f"{self.formula}, {label}" if self.is_transformed else label for label in labels]

    @functools.cached_property
    def _steps(self) -> tuple[float, ...]:
        least, most = self.cap or (None, None)
        power = 0 if self.power == 1 and not self.log else self.power
        given = least, most, self.shift, self.scale, self.log, power, self.centre
        return tuple(b if a is None else a for a, b in zip(given, NO_TRANSFORM, strict=True))


def _follow(t: Doubles, pieces: Sequence[float]) -> Doubles:
    found = allocate(len(t), np.float64)
    given = np.ascontiguousarray(t, np.float64)
    apply_pieces(given, np.array(pieces, np.float64), np.empty(BLOCK, np.int32), found)
    return found


def _plus(text: str, number: float) -> str:
    return f"{text} {'+' if number > 0 else '-'} {abs(number):.15g}" if number else text
