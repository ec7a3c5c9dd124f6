"""How near a score's risks are to what happened, in each group."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from oddsmill.evaluation.bins import Bins
from oddsmill.evaluation.points import Points, UnitRisks, logistic
from oddsmill.evaluation.regression import Likelihood, Regression, likelihood
from oddsmill.evaluation.tables import first_reason
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.kernels.calibration import sum_squares
from oddsmill.stats.estimates import Estimates

MEASURES = ("observed_over_expected", "intercept", "slope", "brier")
# A steeper slope would change too much within a bin for eight points to follow.
STEEPEST = 30
# After a step this short, the bins' means have nothing more to tell.
ROUGH = 1e-2
# A smooth curve bends only with this many cases and as many controls.
FEWEST_TO_BEND = 20
KNOTS, DRAWN, CURVE_POINTS = (0.1, 0.5, 0.9), (0.01, 0.99), 20


class Calibration:
    def __init__(
        self, bins: Bins, records: UnitRisks | None, confidence: float, widens: bool
    ) -> None:
        """With `records`, errors are by unit, and `widens` adds their unseen variance."""
        self.bins, self.records, self._confidence = bins, records, confidence
        self.size, self.observed = bins.runs.sum(bins.counts), bins.total(1)
        self.expected = bins.runs.sum(bins.expected)
        self._means = bins.means.uncertain()
        self._controls, self._cases = (bins.total(y, bins.is_uncertain) for y in (0, 1))
        self.centre = self._means.totals(lambda at: [at.log_odds])[0] / (
            self._controls + self._cases
        )
        self.rough = likelihood(self._means, self._centred)
        exact = likelihood(bins.points.uncertain(), self._centred)
        # No shift moves a risk of 0 or 1, so the other records make up for those that are wrong.
        self.surplus = np.subtract(*bins.contradicted)
        self.shift, self.line = self._fit_intercept(exact), self._fit_slope(exact)
        self._plain, self._of_slope = self.shift.inverse[:, 0, 0], self.line.inverse[:, 1].T
        ratio = np.where(self.expected > 0, self.observed / self.expected, np.nan)
        at, squares = bins.points, np.empty((bins.runs.count, 3))
        sum_squares(at.risks, at.weights, at.outcomes, at.bounds, squares.ravel())
        self._brier, of_brier, of_log = squares.T
        # Each measure's influence by unit, if that links groups.
        self.influences: dict[str, Floats] = {}
        if records:
            sums = records.sums(self._influences)
            variances = np.array([records.covariance(s, s) for s in sums])
            if records.units.patients is not None:
                self.influences = dict(zip(MEASURES, sums, strict=True))
        else:
            of_shift = self._plain * (1 + self._plain * sum(bins.contradicted))
            variances = np.array([of_log, of_shift, self._of_slope[1], of_brier])
        wider = variances + (
            records.unseen_variances(self._influences) if records and widens else 0
        )

        def estimate(row: int, value: Floats, *limits: float) -> Estimates:
            se = Estimates.wald(value, variances[row], confidence).se
            return Estimates.wald(value, wider[row], confidence, *limits)._replace(se=se)

        log = estimate(0, np.where(ratio > 0, 0, np.nan), -math.inf, 700)
        most = -math.log((1 - confidence) / 2) * (records.at_once if records else 1) / self.expected
        limits = np.where(ratio == 0, [0 * most, most], ratio * np.exp(log[2:]))
        found = (
            Estimates(ratio, ratio * log.se, *limits),
            estimate(1, self.shift.coefficients[:, 0] - self.centre),
            estimate(2, self.line.coefficients[:, 1]),
            estimate(3, self._brier, 0, 1),
        )
        self.estimates = dict(zip(MEASURES, found, strict=True))

    def table(self) -> pl.DataFrame:
        columns = {"records": self.size, "observed": self.observed, "expected": self.expected}
        for name, found in self.estimates.items():
            columns |= zip((name + end for end in ("", "_se", "_low", "_high")), found, strict=True)
        return pl.DataFrame(columns | {"contradicted": sum(self.bins.contradicted)})

    def reasons(self) -> pl.Series:
        """Say why a group lacks any figure."""
        slope = self.estimates["slope"]
        return first_reason(
            {
                "no cases": self.observed == 0,
                "no controls": self.observed == self.size,
                "a risk of 0 or 1 was wrong": np.any(self.bins.contradicted, axis=0),
                "the risks of cases and controls overlap too little": np.isnan(slope.value),
                "only one patient": np.isnan(slope.se),
            }
        )

    def smooth(self) -> tuple[Integers, pl.DataFrame]:
        """Return points on each group's curve, with their groups. One with no slope has none.

        The curve is a restricted cubic spline in the log-odds, or with few cases a straight line.
        """
        first, middle, last, low, high = self._quantiles(KNOTS + DRAWN)

        def features(at: Points) -> list[Floats]:
            knots = at.spread(first), at.spread(middle), at.spread(last)
            a, b, c = (p * p * p for p in (np.maximum(at.log_odds - knot, 0) for knot in knots))
            width = knots[2] - knots[0]
            bend = a - (b * width - c * (knots[1] - knots[0])) / (knots[2] - knots[1])
            return [*self.line.features(at), bend / width**2]

        sizes = self.records.units.members if self.records else (self._controls, self._cases)
        bends = (np.min(sizes, axis=0) >= FEWEST_TO_BEND) & (first < middle) & (middle < last)
        start = [*self.line.coefficients.T, np.where(bends, 0, np.nan)]
        bent = self._means.take(bends[self._means.groups])
        spline = Regression.at(start, features, 3).fit(likelihood(bent, features))
        log_odds, groups = np.linspace(low, high, CURVE_POINTS), np.arange(len(low))
        grid = Points(logistic(log_odds), log_odds, log_odds**0, 0 * low, groups, len(groups))
        found = self._band(self.line, grid)
        if (bends := np.isfinite(spline.coefficients[:, 0])).any():
            found = np.where(bends, self._band(spline, grid), found)
        columns = logistic(np.array([log_odds, *found])).transpose(2, 1, 0).reshape(-1, 4)
        frame = pl.DataFrame(columns, ["risk", "observed_rate", "low", "high"], orient="row")
        kept = ~np.isnan(columns[:, 1])
        return groups.repeat(CURVE_POINTS)[kept], frame.filter(kept)

    def _band(self, fit: Regression, grid: Points) -> Floats:
        features = fit.features(grid)
        design = np.array([grid.weights, *features])
        covariance = fit.inverse
        if records := self.records:
            sums = records.sums(fit.scores)
            middle = np.array([[records.covariance(a, b) for a in sums] for b in sums]).T
            covariance = covariance @ middle @ covariance
        variance = np.einsum("ing,gij,jng->ng", design, covariance, design)
        value, _, *limits = Estimates.wald(
            fit.predictor(grid, features), variance, self._confidence
        )
        return np.array([value, *limits])

    def _quantiles(self, shares: tuple[float, ...]) -> list[Floats]:
        """Give records and expected cases equal parts, so that rare high risks are covered."""
        bins, runs = self.bins, self.bins.runs
        parts = bins.counts * bins.is_uncertain, bins.expected * bins.is_uncertain
        passed = runs.cumsum(
            np.nan_to_num([part / runs.spread(runs.sum(part)) for part in parts]).sum(axis=0)
        )
        places = (runs.search(passed, np.full(runs.count, 2 * share)) for share in shares)
        return [bins.means.log_odds.take(place, mode="clip") for place in places]

    def _of_sums(self, at: Points) -> list[Floats]:
        """Return each record's influence on the log of observed over expected, and on Brier's."""
        of_log = at.outcomes / at.spread(self.observed) - at.risks / at.spread(self.expected)
        squares = (at.outcomes - at.risks) ** 2
        return [of_log, (squares - at.spread(self._brier)) / at.spread(self.size)]

    def _influences(self, at: Points) -> list[Floats]:
        """Return each record's influence on each of the MEASURES."""
        (of_log, of_brier), [of_shift] = self._of_sums(at), self.shift.scores(at)
        of_slope = np.add(*map(np.multiply, map(at.spread, self._of_slope), self.line.scores(at)))
        return [of_log, at.spread(self._plain) * of_shift, of_slope, of_brier]

    def _fit_intercept(self, exact: Likelihood) -> Regression:
        """Find the shift at which the risks add up to the cases, which is the likelihood's peak."""
        surplus = self.surplus
        level = np.log(self._cases + surplus) - np.log(self._controls - surplus)
        start = Regression.at([level, np.ones(len(level))], self._centred, 1)
        return start.fit(self.rough, surplus, ROUGH).fit(exact, surplus)

    def _fit_slope(self, exact: Likelihood) -> Regression:
        """One contradicted risk makes every positive slope impossible, so there is then none."""
        bins, firsts = self.bins, self.bins.runs.bounds[:-1]
        sides = [
            np.where(bins.is_uncertain & (bins.outcomes == y), bins.bins, np.nan) for y in (0, 1)
        ]
        least, most = (
            np.array([end.reduceat(s, firsts) for s in sides]) for end in (np.fmin, np.fmax)
        )
        exists = (least < most[::-1]).all(axis=0) & ~np.any(bins.contradicted, axis=0)
        level = np.where(exists, np.log(self._cases / self._controls), np.nan)
        start = Regression.at([level, 0 * level], self._centred, 2)
        line = start.fit(self.rough, last_step=ROUGH).fit(exact)
        is_steep = np.abs(line.coefficients[:, 1:]) > STEEPEST
        return replace(line, coefficients=np.where(is_steep, np.nan, line.coefficients))

    def _centred(self, at: Points) -> list[Floats]:
        return [at.log_odds - at.spread(self.centre)]
