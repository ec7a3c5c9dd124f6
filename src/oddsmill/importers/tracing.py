"""Find the curves that a model may hold, by running its formula on stand-ins for the columns.

This only proposes features. Their coefficients come from the source's predictions, which also
decide whether they were enough.
"""

import collections
import contextlib
import functools
import itertools
import math
import numbers
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from oddsmill.importers.columns import Column, Span
from oddsmill.importers.transforms import Transform
from oddsmill.model.curves import BSpline, Hinges, Polynomial, Slope, Spline
from oddsmill.model.transforms import HIGHEST_POWER, Curve
from oddsmill.system.classes import dataclass

# Functions that give levels or bands. Probes find those without help.
GROUPING = re.compile(r"\b(C|cut|factor|findInterval|digitize|relevel|addNA|isin)\(|%in%")


class Trace:
    """What the terms of one model do with its columns."""

    def __init__(self) -> None:
        self.curves = collections.defaultdict[str, list[Curve]](list)
        self.pairs: set[tuple[str, str]] = set()
        self.fills: dict[str, float] = {}  # the number that a blank becomes
        self.bounds: dict[str, Span] = {}  # outside which the source gives nothing
        self.doubts: list[str] = []  # the terms that may not be expressible
        self.may_jump = False  # whether a comparison, or a function with no rule, was met
        self.term = ""  # the one that is being traced, in the source's words

    def stand_in(self, name: str) -> "Value":
        return Value(self, frozenset([name]), (Transform(name),))

    def doubt(self, is_sure: bool = False) -> None:
        if self.term not in self.doubts and (is_sure or not GROUPING.search(self.term)):
            self.doubts.append(self.term)

    def describe(self, column: Column, held: Sequence[float] = ()) -> Column:
        """Add what is known of a number. `held` are training values that a bound may have been."""
        if column.levels:
            return column
        bounds, ends = self.bounds.get(column.name), column.range
        missing = self.fills.get(column.name)
        if ends and missing is not None:
            ends = min(ends[0], missing), max(ends[1], missing)
        if bounds:
            low, high = (
                next((x for x in held if math.isclose(x, end, rel_tol=1e-6)), end) for end in bounds
            )
            ends = (max(ends[0], low), min(ends[1], high)) if ends else (low, high)
        curves: dict[str, Curve] = {}
        # The widest come first, so that a slope beside a spline is left out.
        for curve in sorted(self.curves[column.name], key=lambda one: -len(one.labels())):
            # Powers of a number far from 0, such as a year, would lose digits.
            is_far = ends and min(map(abs, ends)) > ends[1] - ends[0]
            if curve.key == "polynomial" and ends and is_far and not (curve.log or curve.power):
                curve = curve.model_copy(update={"centre": sum(ends) / 2})
            for named in _under_other_labels(curve):
                if curves.setdefault(named.labels()[0], named) is named:
                    break
        kept = tuple(curves.values())
        return replace(column, range=ends, curves=kept, bounds=bounds, missing=missing)


def _under_other_labels(curve: Curve) -> Iterator[Curve]:
    """Two splines of one transform need different labels, which a centre gives them."""
    yield curve
    knots = getattr(curve, "knots", ())
    for centre in knots:
        moved = tuple(knot - centre for knot in knots)
        yield curve.model_copy(update={"centre": centre, "knots": moved})


@dataclass(frozen=True, eq=False)
class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """A function of some columns, on which NumPy and arithmetic work as on an array.

    It is exactly the product of its `factors`. If it has none, it is some sum of the features that
    the trace has noted.
    """

    trace: Trace
    columns: frozenset[str]
    factors: tuple[Transform, ...] = ()
    step: tuple[float, bool] | None = None  # a comparison's cut, and whether it holds above it
    is_blank_test: bool = False

    @property
    def exact(self) -> Transform | None:
        return self.factors[0] if len(self.factors) == 1 else None

    def settled(self) -> "Value":
        """Note the features that it needs as a term of the model."""
        for factor in self.factors:
            self._note(Slope, factor)
        names = sorted(factor.column for factor in self.factors)
        self.trace.pairs.update(itertools.combinations(names, 2))
        if len(names) > 2 or self.is_blank_test:
            self.trace.doubt(is_sure=True)
        return Value(self.trace, self.columns)

    def changed(self, *factors: Transform | None) -> "Value":
        known = tuple(filter(None, factors))
        if known and len(known) == len(factors):
            return Value(self.trace, self.columns, known)
        return _unknown(self)

    def spline(self, knots: Iterable[float]) -> "Value":
        """A natural cubic spline, given its outer knots too."""
        distinct = set(knots)
        return self._knotted(Spline, distinct) if len(distinct) > 2 else self.settled()

    def b_spline(self, knots: Sequence[float], degree: int, outside: str) -> "Value":
        return self._knotted(BSpline, knots, degree=int(degree), outside=outside)

    def hinges(self, knots: Iterable[float]) -> "Value":
        return _sum(self._knotted(Hinges, set(knots)), self)

    def polynomial(self, degree: float) -> Any:
        if degree == 1:
            return self.settled()
        if not self.exact or degree > HIGHEST_POWER:
            return _multiply(self.settled(), self)
        self._note(Polynomial, self.exact, polynomial=(0.0,) * int(degree))
        return Value(self.trace, self.columns)

    def bounded(self, low: float, high: float) -> "Value":
        """Note that the source gives no prediction where this lies outside two numbers."""
        exact = self.exact
        ends = [exact.inverse(low), exact.inverse(high)] if exact else [math.nan]
        if exact and all(map(math.isfinite, ends)):
            least, most = self.trace.bounds.get(exact.column, (-math.inf, math.inf))
            # Beyond a cap that lies inside the bounds, the value stays inside them.
            least = least if exact.cap[0] >= min(ends) else max(least, min(ends))
            most = most if exact.cap[1] <= max(ends) else min(most, max(ends))
            self.trace.bounds[exact.column] = least, most
        return self

    def fillna(self, value: Any) -> "Value":
        x = self.exact.inverse(value) if self.exact and _is_number(value) else math.nan
        for name in self.columns if math.isfinite(x) else ():
            if self.trace.fills.setdefault(name, x) != x:
                self.trace.doubts.append(f"a blank {name!r} that stands for two numbers")
        return self

    def clip(self, lower: Any = None, upper: Any = None, **names: Any) -> Any:
        ends = (
            names.get("a_min", names.get("min", lower)),
            names.get("a_max", names.get("max", upper)),
        )
        floored = self if ends[0] is None else _extreme(self, ends[0], is_floor=True)
        return floored if ends[1] is None else _extreme(floored, ends[1], is_floor=False)

    def where(self, condition: Any, other: Any = math.nan) -> Any:
        return call("where", condition, self, other)

    def isna(self) -> "Value":
        return Value(self.trace, self.columns, is_blank_test=True)

    def astype(self, kind: Any) -> "Value":
        return self if kind in (float, "float", "float64") or self.step else _unknown(self)

    def pow(self, power: Any) -> Any:
        return self**power

    def __array_ufunc__(self, function: Any, method: str, *given: Any, **_: Any) -> Any:
        return call(function.__name__ if method == "__call__" else method, *given)

    def __array_function__(self, function: Any, _: Any, given: Any, names: Any) -> Any:
        if function is np.clip:
            return Value.clip(*given, **names)
        if function is np.nan_to_num:
            return self.fillna(names.get("nan", 0.0))
        return call(function.__name__, *given)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a stand-in has no values")

    __bool__ = __array__

    def _knotted(self, kind: type[Curve], knots: Iterable[float], **keys: Any) -> "Value":
        if not self.exact:
            return _unknown(self)
        inner = tuple(sorted(self.exact.inner(float(knot)) for knot in knots))
        self._note(kind, self.exact, knots=inner, **keys)
        return Value(self.trace, self.columns)

    def _note(self, kind: type[Curve], transform: Transform, **keys: Any) -> None:
        curve, noted = kind.declare(transform.column, **transform.keys, **keys), self.trace.curves
        if all(vars(curve) != vars(other) for other in noted[curve.column]):
            noted[curve.column].append(curve)


def call(name: str, *given: Any) -> Any:
    """Apply a function, by its name in NumPy, to stand-ins and numbers."""
    given = tuple(float(one) if _is_number(one) else one for one in given)
    # A rule fails on arguments that it does not expect, such as text or too many.
    with contextlib.suppress(KeyError, TypeError, AttributeError, ArithmeticError, ValueError):
        return RULES[name](*given)
    return _unknown(*given)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real)


def _sum(*given: Any) -> Value:
    values = [one.settled() for one in given if isinstance(one, Value)]
    return Value(values[0].trace, frozenset[str]().union(*(one.columns for one in values)))


def _joint(*given: Any) -> Value:
    """Return a function in which any two of the columns may interact."""
    total = _sum(*given)
    total.trace.pairs.update(itertools.combinations(sorted(total.columns), 2))
    if len(total.columns) > 2:
        total.trace.doubt(is_sure=True)
    return total


def _test(*given: Any) -> Value:
    total = _joint(*given)
    total.trace.may_jump = True
    return total


def _unknown(*given: Any) -> Value:
    total = _test(*given)
    total.trace.doubt()
    return total


def _add(a: Any, b: Any) -> Any:
    a, b = (b, a) if _is_number(a) else (a, b)
    return a.changed(a.exact.times(1, b)) if _is_number(b) and a.exact else _sum(a, b)


def _multiply(a: Any, b: Any) -> Any:
    a, b = (b, a) if _is_number(a) or (a.step and not _is_number(b)) else (a, b)
    if _is_number(b):
        is_exact = a.factors and b
        return a.changed(a.factors[0].times(b), *a.factors[1:]) if is_exact else _sum(a)
    if a.exact and b.step and a.columns == b.columns:
        return _sum(a.changed(a.exact.held(*b.step)))
    if a.exact and b.exact and (product := a.exact.product(b.exact)):
        return a.changed(product)
    if a.exact and b.exact and a.exact.keys == b.exact.keys and a.columns == b.columns:
        return _sum(a.polynomial(2))
    if shared := a.columns & b.columns:
        a.trace.pairs.update((name, name) for name in shared)
        a.trace.doubt(is_sure=True)
    elif a.factors and b.factors:
        return Value(a.trace, a.columns | b.columns, a.factors + b.factors)
    return _joint(a, b)


def _power(a: Value, power: float) -> Any:
    if not _is_number(power) or abs(power) > HIGHEST_POWER:
        return _unknown(a, power)
    raised = [factor.raised(power) for factor in a.factors]
    if power == 1 or (raised and all(raised)):
        return a if power == 1 else a.changed(*raised)
    return a.polynomial(power) if power > 1 and power % 1 == 0 else _unknown(a)


def _log(a: Value, base: float = math.e) -> Any:
    logs = [
        replace(a, columns=frozenset([factor.column])).changed(factor.logarithm())
        for factor in a.factors
    ]
    return functools.reduce(_add, logs) * (1 / math.log(base))


def _extreme(*given: Any, is_floor: bool) -> Any:
    (value,) = (one for one in given if not _is_number(one))
    end = (max if is_floor else min)(filter(_is_number, given))
    if math.isinf(end):
        return value
    return value.changed(value.exact and value.exact.capped(end, is_floor))


def _compare(a: Any, b: Any, is_above: bool) -> Value:
    a, b, is_above = (b, a, not is_above) if _is_number(a) else (a, b, is_above)
    is_step = _is_number(b) and a.exact and a.exact.is_plain
    return replace(_test(a, b), step=(b, is_above)) if is_step else _unknown(a, b)


def _where(condition: Value, yes: Any, no: Any) -> Any:
    if condition.is_blank_test and _is_number(yes) and no.columns == condition.columns:
        return no.fillna(yes)
    for number, other, is_yes in ((yes, no, False), (no, yes, True)):
        if not _is_number(number) or not isinstance(other, Value):
            continue
        if other.columns >= condition.columns and math.isnan(number):
            return other
        if condition.step and other.exact and other.columns == condition.columns:
            cut, is_above = condition.step
            if other.exact.inverse(number) == cut:
                return other.changed(other.exact.held(cut, is_above == is_yes))
    opposite = replace(
        condition, step=condition.step and (condition.step[0], not condition.step[1])
    )
    return _sum(call("multiply", condition, yes), call("multiply", opposite, no))


RULES: dict[str, Callable[..., Any]] = {
    "positive": lambda a: a,
    "negative": lambda a: a * -1,
    "add": _add,
    "subtract": lambda a, b: _add(a, b * -1),
    "multiply": _multiply,
    "divide": lambda a, b: _multiply(a, b**-1),
    "power": _power,
    "sqrt": lambda a: a**0.5,
    "square": lambda a: a**2,
    "reciprocal": lambda a: a**-1,
    "log": _log,
    "log2": lambda a: _log(a, 2),
    "log10": lambda a: _log(a, 10),
    "log1p": lambda a: _log(a + 1),
    "maximum": functools.partial(_extreme, is_floor=True),
    "minimum": functools.partial(_extreme, is_floor=False),
    "absolute": lambda a: a.clip(0) + a.clip(None, 0),
    "isnan": Value.isna,
    "where": _where,
    **dict.fromkeys(("greater", "greater_equal"), functools.partial(_compare, is_above=True)),
    **dict.fromkeys(("less", "less_equal"), functools.partial(_compare, is_above=False)),
    **dict.fromkeys(("equal", "not_equal", "bitwise_and", "bitwise_or", "invert"), _test),
}
