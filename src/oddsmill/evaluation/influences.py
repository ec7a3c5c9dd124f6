"""Analytic errors, from how far each record moves a measure.

An influence is given for each of a curve's cells: a measure changes as the mean influence of the
controls plus that of the cases does. As in the bootstrap, the prevalence is held fixed.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from oddsmill.evaluation.curve import Curve, control_placements
from oddsmill.evaluation.units import small_sample_factor
from oddsmill.kernels import influences
from oddsmill.kernels.arrays import Floats, allocate, filled
from oddsmill.stats.estimates import Estimates, critical_value
from oddsmill.stats.intervals import score_limits

# The slope of a curve is taken across so many errors of the threshold on either side.
SLOPE_ERRORS = 2


class Variance(NamedTuple):
    """That of a measure in each group, by its source."""

    classes: Floats  # of the controls, and of the cases
    across: Floats  # twice their covariance
    kept: Floats  # what a paired test needs: the sums by unit, or with none the scaled influences

    @property
    def total(self) -> Floats:
        return np.asarray(np.maximum(self.classes.sum(axis=0) + self.across, 0))


def variances(
    curve: Curve, influence: Mapping[Any, Callable[[], Floats]], kept: tuple[Any, ...] = ()
) -> dict[Any, Variance]:
    """Each function makes a new array. Those arrays are large, so few exist at a time."""
    squares, found, none = [], {}, np.zeros(0)

    def scaled() -> Iterator[Floats]:
        for make in influence.values():
            cells, out = make(), np.empty((2, curve.runs.count))
            controls, cases = np.split(cells, [len(curve.control_counts)])
            influences.standardise(curve.control_counts, curve.slots.bounds, controls, out[0])
            influences.standardise(curve.case_counts, curve.runs.bounds, cases, out[1])
            squares.append(out)
            yield cells

    units = curve.units
    each = units.each_sums(curve.cells, scaled(), len(influence)) if units else scaled()
    for at, (name, sums) in enumerate(zip(influence, each, strict=True)):
        if units:
            classes, across = units.covariances(sums, sums)
        else:
            classes, across = (
                squares[at] / np.where(curve.records > 1, curve.records - 1, np.nan),
                np.zeros(curve.runs.count),
            )
        found[name] = Variance(classes, across, sums if name in kept else none)
    return found


def paired_variance(first: Curve, second: Curve, kept: tuple[Floats, Floats]) -> float:
    """Return that of a difference, from two `Variance.kept`. It needs the rows."""
    if first.units:
        return float(first.units.variance(kept[0] - kept[1])[0])
    if not len(first.cells):
        return np.nan
    squares = (kept[0].take(first.cells) - kept[1].take(second.cells)) ** 2
    squares *= first.weights if len(first.weights) else 1
    by_class = np.bincount(first.cells >= len(first.control_counts), squares)
    return float(by_class @ small_sample_factor(first.records[:, 0]))


def of_area(curve: Curve) -> Floats:
    return np.concatenate(
        [control_placements(curve.case_counts, curve.runs), curve.case_placements()]
    )


def of_threshold(curve: Curve, thresholds: Floats) -> Floats:
    """The influence on the shares that each group's threshold flags."""
    flagged = curve.thresholds() >= curve.slots.spread(thresholds)
    return np.concatenate([flagged, flagged[1::2]], dtype=float)


def of_partial_area(curve: Curve, max_fpf: float) -> Floats:
    """This and `of_precision` are for all records only."""
    out, flagged = (
        allocate(curve.cell_count, np.float64),
        OperatingPoint(curve, True, 1 - max_fpf).cells(),
    )
    influences.partial_area_cells(curve.case_counts, curve.control_counts, flagged, out)
    return out


def of_precision(curve: Curve, interpolates: bool) -> Floats:
    out = filled(curve.cell_count, 0)
    influences.precision_cells(curve.case_counts, curve.control_counts, int(interpolates), out)
    return out


def share_estimate(
    value: Floats, variance: Floats, confidence: float, most: float = 1
) -> Estimates:
    """Return Wilson's interval, on the number of records that would give this variance."""
    share = value / most
    inverse = np.nan_to_num(variance / most**2 / (share * (1 - share)), posinf=0) + 0 * variance
    low, high = score_limits(share, variance / most**2, inverse, critical_value(confidence))
    return Estimates(value, np.sqrt(variance), most * low, most * high)


class OperatingPoint:
    """The sensitivity at a specificity if `of_cases`, and otherwise the reverse."""

    def __init__(self, curve: Curve, of_cases: bool, target: float) -> None:
        self._curve, self._side = curve, int(of_cases)
        self._counts = curve.case_counts, curve.control_counts, curve.runs.bounds, self._side
        self._fixed = 1 - target if of_cases else target  # the share flagged of the other class
        self._between = np.zeros(curve.runs.count)

    def cells(self) -> Floats:
        out = filled(self._curve.cell_count, 0)
        influences.flag_cells(*self._counts, self._fixed, out, self._between)
        return out

    def estimate(self, value: Floats, variance: Variance, confidence: float) -> Estimates:
        """Join the limits at a known threshold with those that the threshold's error gives.

        The second are read off the curve itself, so they need no density and follow its bend.
        """
        own, fixed = variance.classes[self._side], variance.classes[1 - self._side]
        correlation = -np.nan_to_num(
            variance.across / 2 / np.sqrt(own * fixed), posinf=0, neginf=0
        ).clip(-1, 1)
        # The controls between two cases are no tie, though the curve does not tell them apart.
        error = np.sqrt(fixed + self._between / self._curve.sizes[1 - self._side])

        def ends(errors: float) -> tuple[Floats, Floats, Floats]:
            """Return the values at thresholds so far off, and the errors that lie between those."""
            shares = (self._fixed + np.outer([-errors, errors], np.nan_to_num(error))).clip(
                1e-300, 1
            )
            found = np.empty_like(shares)
            for flagged, out in zip(shares, found, strict=True):
                influences.read_off(*self._counts, flagged, out)
            low, high = found if self._side else 1 - found[::-1]
            return low, high, (shares[1] - shares[0]) / error

        def joined(first: Floats, second: Floats) -> Floats:
            return np.asarray(
                np.sqrt(np.abs(first**2 + second**2 + 2 * correlation * first * second))
            )

        known, (low, high, width) = share_estimate(value, own, confidence), ends(SLOPE_ERRORS)
        se = joined(known.se, np.nan_to_num((high - low) / width)) + 0 * error
        low, high, _ = ends(critical_value(confidence))
        below, above = (
            joined(value - known.low, value - low),
            joined(known.high - value, high - value),
        )
        return Estimates(
            value, se, np.maximum(value - below + 0 * se, 0), np.minimum(value + above + 0 * se, 1)
        )
