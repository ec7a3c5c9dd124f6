"""What a curve shows in each group, with intervals: its areas, and its operating points."""

import functools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from oddsmill.evaluation import influences
from oddsmill.evaluation.bootstrap import percentile_interval
from oddsmill.evaluation.curve import Curve, Targets
from oddsmill.evaluation.sampling import TOTAL_BITS
from oddsmill.evaluation.tables import Frames, first_reason
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.kernels.curves import AREA, AREAS, AVERAGE_PRECISION, PARTIAL_AREA, PR_AREA
from oddsmill.options.evaluation import EvaluateOptions
from oddsmill.stats.estimates import Estimate, Estimates, wilson
from oddsmill.stats.intervals import area_estimate, at_least_wilson

MEASURES = ("auc", "partial_auc", "average_precision", "pr_area")


class Accuracy:
    def __init__(
        self,
        curve: Curve,
        drawn: Floats | None,
        targets: Targets,
        options: EvaluateOptions,
        of_areas: bool,
    ) -> None:
        """Take `Targets.measure` for any number of bootstrap samples, or None for analytic errors.

        Those of the partial and precision-recall areas are found only if `of_areas`.
        """
        self.curve, self.drawn, self._targets = curve, drawn, targets
        self.confidence, self.interval = options.confidence, options.interval
        self._values = curve.measure(targets).T
        self._usable = list(self._usable_corners())
        self._points = [influences.OperatingPoint(curve, *fixed) for fixed in targets.fixed]
        self.variances = influences.variances(
            curve, dict(self._influences(of_areas)), (AREA, PR_AREA)
        )
        area, variance = curve.area_and_variance
        self.area = self._area_estimate(
            area, self.variances[AREA].total if curve.units else variance
        )
        self.points = [self.estimate(measure) for measure in range(AREAS, targets.size)]

    def _influences(self, of_areas: bool) -> Iterator[tuple[Any, Callable[[], Floats]]]:
        curve = self.curve
        if curve.units:
            yield AREA, partial(influences.of_area, curve)
            for at, corner in enumerate(self._usable):
                yield (
                    ("usable", at),
                    partial(influences.of_threshold, curve, curve.corners[1][corner]),
                )
        if self.drawn is None:
            yield from enumerate((point.cells for point in self._points), AREAS)
        if self.drawn is None and of_areas:
            yield PARTIAL_AREA, partial(influences.of_partial_area, curve, self._targets.max_fpf)
            yield AVERAGE_PRECISION, partial(influences.of_precision, curve, False)
            yield PR_AREA, partial(influences.of_precision, curve, True)

    @property
    def has_errors(self) -> bool:
        return self.drawn is None or len(self.drawn) > 0

    @functools.cached_property
    def optimism(self) -> Floats:
        """How far each measure falls with one record of a kind that the sample lacks.

        Precision and the start of the ROC curve rest on the few controls that score highest, and a
        high sensitivity on the few cases that score lowest. A sample that lacks them looks too
        good, and so does every resample of it. Where a control stands for 50, that is the usual
        state of things. So this adds half a control above all the rest, as in Jeffreys' interval,
        or for a specificity a case below them all.
        """
        curve, targets = self.curve, self._targets
        control = case = np.ones(curve.runs.count)
        if units := curve.units:
            control = units.unseen_control(curve.cells, curve.case_counts)
            control, case = np.nan_to_num([control, curve.cases / units.sizes[1]])
        # Counts are whole, so they are magnified to take a fraction of a record.
        scale = np.int64(1) << (TOTAL_BITS + 1 - np.frexp(curve.cases + curve.controls)[1])
        # Each group gets an empty mark at either end, to put that record on.
        ends = curve.runs.bounds.repeat(2)[1:-1]
        cases = np.insert(curve.case_counts * curve.runs.spread(scale), ends, 0)
        ends = curve.slots.bounds.repeat(4)[2:-2]
        controls = np.insert(curve.control_counts * curve.slots.spread(scale), ends, 0)
        bounds = curve.runs.bounds + 2 * np.arange(curve.runs.count + 1)
        controls[2 * bounds[1:] - 1] = np.rint(scale * control / 2)
        worse = targets.measure(cases, controls, bounds, scale * curve.case).T
        if last := len(targets.sensitivities):
            controls[2 * bounds[1:] - 1], cases[bounds[:-1]] = 0, np.rint(scale * case)
            worse[-last:] = targets.measure(cases, controls, bounds, scale * curve.case).T[-last:]
        return np.asarray(np.maximum(self._values - worse, 0))

    def areas(self) -> pl.DataFrame:
        most, area = self._targets.max_fpf, self._values[PARTIAL_AREA]
        by_chance = most**2 / 2
        return pl.DataFrame(
            {
                **dict(zip(("auc", "se", "low", "high"), self.area, strict=True)),
                "average_precision": self._values[AVERAGE_PRECISION],
                "pr_area": self._values[PR_AREA],
                "cases": self.curve.records[1],
                "controls": self.curve.records[0],
                "partial_auc": area,
                "standardised_partial_auc": (1 + (area - by_chance) / (most - by_chance)) / 2,
            }
        )

    def operating_points(self) -> pl.DataFrame:
        """Return a row for each target and group, in that order."""
        return pl.concat(self._operating_points())

    def reasons(self) -> pl.Series:
        """Say why a group lacks its figures, or their intervals."""
        (controls, cases), units = self.curve.records, self.curve.members
        return first_reason(
            {
                "no cases": cases == 0,
                "no controls": controls == 0,
                "only one case": cases == 1,
                "only one control": controls == 1,
                "only one patient with a case": units[1] == 1,
                "only one patient with a control": units[0] == 1,
            }
        )

    def tables(self) -> Frames:
        """Return those of all records."""
        frames = {"auc": self.areas()}
        if self.points:
            frames["operating_points"] = self.operating_points()
        if self.has_errors:
            rows = [(name, *self.estimate(at).only()) for at, name in enumerate(MEASURES)]
            frames["bootstrap"] = pl.DataFrame(rows, ["measure", *Estimate._fields], orient="row")
        return frames

    def curve_tables(self) -> Frames:
        """These are large, and need no rows."""
        curve = self.curve
        return {"roc": curve.roc_table(), "precision_recall": curve.precision_recall_table()}

    def estimate(self, measure: int) -> Estimates:
        """Return one of `Targets.measure` with its error and interval."""
        value, most = self._values[measure], self._targets.max_fpf if measure == PARTIAL_AREA else 1
        if self.drawn is not None:
            found = percentile_interval(value, self.drawn[..., measure], self.confidence)
        elif measure >= AREAS:
            found = self._points[measure - AREAS].estimate(
                value, self.variances[measure], self.confidence
            )
        elif measure == AREA:
            return self.area
        else:
            found = influences.share_estimate(
                value, self.variances[measure].total, self.confidence, most
            )
        if self.interval == "wald" or not self.has_errors:
            return found
        if measure == AREA:
            return self._area_estimate(value, found.se**2)
        sizes, of_cases, low = self.curve.sizes, True, found.low
        if self.drawn is not None or measure < AREAS:
            low = np.maximum(low - self.optimism[measure], 0)
        if measure >= AREAS:
            of_cases, target = self._targets.fixed[measure - AREAS]
            # A sample may too often lie wholly on one side of the true threshold. Ten cases all lie
            # above that for 85% sensitivity one time in five, and then put no bound on it.
            low *= target ** sizes[1 - of_cases] <= 2 * (1 - self.confidence)
        return at_least_wilson(found._replace(low=low), sizes[+of_cases], self.confidence, most)

    def _area_estimate(self, value: Floats, variance: Floats) -> Estimates:
        size = self.curve.sizes.min(axis=0)
        return area_estimate(value, variance, size, self.confidence, self.interval)

    def _usable_corners(self) -> Iterator[Integers]:
        """Yield for each target the corner of the best threshold that meets it."""
        runs, _, tp, fp = self.curve.corners
        cases, controls = map(runs.spread, (self.curve.cases, self.curve.controls))
        for of_cases, target in self._targets.fixed:
            firsts = runs.bounds[:-1]
            if of_cases:
                last = firsts + runs.sum((controls - fp) / controls >= target) - 1
            else:
                last = (
                    runs.search(
                        fp, fp[runs.search(tp / cases, np.full(runs.count, target))], "right"
                    )
                    - 1
                )
            yield runs.search(tp, tp[np.maximum(last, firsts)])

    def _effective_count(self, at: int, side: int, share: Floats) -> Floats:
        """Return how many independent records would give this share its sandwich variance."""
        if not (units := self.curve.units):
            return np.asarray(self.curve.sizes[side])
        variance = self.variances["usable", at].classes[side]
        count = np.minimum(share * (1 - share) / variance, units.rows[side])
        return np.asarray(np.where(variance > 0, count, units.sizes[side]))

    def _operating_points(self) -> Iterator[pl.DataFrame]:
        """Beside what was interpolated stands the best usable threshold that meets the target."""
        runs, thresholds, tp, fp = self.curve.corners
        cases, controls, unit = self.curve.cases, self.curve.controls, self.curve.unit
        for at, (of_cases, target) in enumerate(self._targets.fixed):
            estimate, corner, targets = (
                self.points[at],
                self._usable[at],
                np.full(runs.count, target),
            )
            sensitivity, specificity = (
                (estimate.value, targets) if of_cases else (targets, estimate.value)
            )
            found, passed = tp[corner] / cases, (controls - fp[corner]) / controls
            count = self._effective_count(at, int(of_cases), found if of_cases else passed)
            low, high = wilson(estimate.value, count, self.confidence)
            given = {
                "fixed": "specificity" if of_cases else "sensitivity",
                "sensitivity": sensitivity,
                "specificity": specificity,
            }
            figures = {
                "se": estimate.se,
                "low": estimate.low,
                "high": estimate.high,
                "conditional_wilson_low": low,
                "conditional_wilson_high": high,
                "tp": sensitivity * cases * unit,
                "fp": (controls - specificity * controls) * unit,
                "fn": (cases - sensitivity * cases) * unit,
                "tn": specificity * controls * unit,
                "threshold": thresholds[corner],
                "threshold_sensitivity": found,
                "threshold_specificity": passed,
                "threshold_tp": tp[corner] * unit,
                "threshold_fp": fp[corner] * unit,
            }
            exists = pl.when(pl.Series(~np.isnan(estimate.value)))
            yield pl.DataFrame(given | figures).with_columns(
                exists.then(pl.col(*figures)).name.keep()
            )
