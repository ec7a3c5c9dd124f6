"""Estimates with intervals, and the normal theory behind them."""

import functools
import math
import types
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# These keep a NaN only if it comes first.
_OF_FLOATS = types.SimpleNamespace(sqrt=math.sqrt, maximum=max, minimum=min)


def functions_for(value: Any) -> Any:
    """Return NumPy, or for a plain float some like functions that take a tenth of the time."""
    return _OF_FLOATS if type(value) is float else np


class Estimate(NamedTuple):
    """A value, its standard error and its interval. What cannot be estimated is NaN.

    Example:
        >>> value, se, low, high = oddsmill.roc([0, 0, 1, 1], [1, 3, 2, 4]).auc
        >>> low < value < high
        True
    """

    value: float
    se: float
    low: float
    high: float


class Estimates(NamedTuple):
    """An `Estimate` for each group."""

    value: Floats
    se: Floats
    low: Floats
    high: Floats

    @classmethod
    def wald(
        cls,
        value: Any,
        variance: Any,
        confidence: float,
        least: float = -math.inf,
        most: float = math.inf,
    ) -> "Estimates":
        """Return the normal interval, cut to the values that are possible."""
        xp = functions_for(variance := variance + 0 * value)
        se = xp.sqrt(xp.maximum(variance, 0.0))
        margin = critical_value(confidence) * se
        return cls(value, se, xp.maximum(value - margin, least), xp.minimum(value + margin, most))

    def only(self) -> Estimate:
        return Estimate(*(np.asarray(part).item() for part in self))


@functools.lru_cache
def critical_value(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def wald(value: float, variance: float, confidence: float) -> Estimate:
    return Estimates.wald(value, variance, confidence).only()


def p_value(difference: float, se: float) -> float:
    """Test a difference against zero, on both sides. With no spread, only zero has a p."""
    if se == 0:
        return 1.0 if difference == 0 else math.nan
    return math.erfc(abs(difference) / se / math.sqrt(2))


def wilson(share: Any, count: Any, confidence: float) -> tuple[Any, Any]:
    """Return the score interval with continuity correction (Newcombe 1998, method 4)."""
    z = critical_value(confidence)

    def lower(share: Any) -> Any:
        share = np.maximum(share - 0.5 / count, 0)
        margin = z * np.sqrt(z * z + 4 * count * share * (1 - share))
        return (share > 0) * np.abs(2 * count * share + z * z - margin) / (2 * (count + z * z))

    return lower(share), 1 - lower(1 - share)
