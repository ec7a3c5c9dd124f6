"""A column after the steps that a curve can hold, with the algebra that keeps it in that form."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from oddsmill.system.classes import dataclass


@dataclass(frozen=True)
class Transform:
    """gain * f(u) + offset, where u = scale * (x + shift) and x is held within `cap`.

    f is as in `model.transforms.Curve`, and `scale` is 1 or -1. A method returns None where its
    result has no such form.
    """

    column: str
    cap: tuple[float, float] = (-math.inf, math.inf)
    shift: float = 0.0
    scale: float = 1.0
    log: bool = False
    power: float = 1.0
    gain: float = 1.0
    offset: float = 0.0

    @property
    def is_linear(self) -> bool:
        return not self.log and self.power == 1

    @property
    def is_plain(self) -> bool:
        return self == Transform(self.column)

    @property
    def keys(self) -> dict[str, Any]:
        """The keys of a curve of f(u). With `log`, a `power` of 0 is the logarithm alone."""
        return {
            "cap": as_ends(self.cap),
            "shift": self.shift or None,
            "scale": None if self.scale == 1 else self.scale,
            "log": self.log or None,
            "power": None if self.is_linear else self.power or None,
        }

    def times(self, gain: float, plus: float = 0.0) -> Self:
        return replace(self, gain=self.gain * gain, offset=self.offset * gain + plus)

    def inner(self, value: float) -> float:
        """Return f(u) where the transform has this value."""
        return (value - self.offset) / self.gain

    def inverse(self, value: float) -> float:
        """Return the x that gives this value, taking u to be positive. It is NaN if none does."""
        if self.log and self.power:
            return math.nan
        with np.errstate(all="ignore"):
            inner = np.float64(self.inner(value))
            u = np.exp(inner) if self.log else inner ** (1 / self.power)
        return tidy(float(u * self.scale - self.shift)) if not self.is_plain else value

    def held(self, end: float, is_floor: bool) -> Self:
        """Return the transform of max(x, end), or else of min(x, end)."""
        low, high = (max(one, end) if is_floor else min(one, end) for one in self.cap)
        return replace(self, cap=(low, high))

    def capped(self, value: float, is_floor: bool) -> Self | None:
        is_rising = self.gain * self.scale * (self.power or 1) > 0
        end = self.inverse(value)
        return self.held(end, is_floor == is_rising) if math.isfinite(end) else None

    def logarithm(self) -> Self | None:
        base = self._unshifted(is_positive=True)
        if base is None or base.log or base.gain <= 0:
            return None
        return replace(base, log=True, power=0.0, gain=base.power, offset=math.log(base.gain))

    def raised(self, power: float) -> Self | None:
        base = self._unshifted(is_positive=power < 0 or power % 1 > 0)
        if base is None or base.log or not power or (base.gain < 0 and power % 1):
            return None
        return replace(base, power=base.power * power, gain=base.gain**power)

    def product(self, other: "Transform") -> Self | None:
        """Multiply two powers of one u, of which one may hold its logarithm."""
        a, b = self._unshifted(), other._unshifted()
        if a is None or b is None or (a.log and b.log):
            return None
        if (a.column, a.cap, a.shift, a.scale) != (b.column, b.cap, b.shift, b.scale):
            return None
        found = replace(a, log=a.log or b.log, power=a.power + b.power, gain=a.gain * b.gain)
        return found if found.log or found.power else None

    def _unshifted(self, is_positive: bool = False) -> Self | None:
        """Return the same function with no offset, and if asked with u of the same sign as it."""
        if not self.is_linear:
            return None if self.offset else self
        slope = self.gain * self.scale
        scale = math.copysign(1, slope) if is_positive else 1.0
        shift = tidy(self.shift + self.offset / slope)
        return replace(self, shift=shift, scale=scale, gain=slope * scale, offset=0.0)


def as_ends(span: tuple[float, float]) -> tuple[float | None, ...] | None:
    """Write a cap or a range as a model file does."""
    ends = tuple(end if math.isfinite(end) else None for end in span)
    return None if ends == (None, None) else ends


def tidy(number: float) -> float:
    """Undo the rounding that leaves exp(log(35)) just short of 35."""
    short = float(f"{number:.10g}")
    return short if math.isclose(short, number, rel_tol=1e-14) else number
