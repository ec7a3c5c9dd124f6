"""One scenario's replicates: draw records, fit them as `fit` would, and judge the model."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels.approach import climb_from_near, room_for
from oddsmill.kernels.arrays import Floats
from oddsmill.regression.diagnosis import Collinear, Separated, check_estimate
from oddsmill.regression.in_memory import CLOSE, InMemory, design_matrix, pad
from oddsmill.regression.newton import NotConverged
from oddsmill.regression.plans import Plan
from oddsmill.regression.sample import TooFewCases
from oddsmill.regression.summing import NOTHING
from oddsmill.regression.training import Training
from oddsmill.simulation.refitting.judge import AT_ONCE, Judge, Verdict
from oddsmill.simulation.refitting.population import Drawn, Population, Room, penalty_of, powers_of
from oddsmill.system.classes import dataclass

CAUSES = {
    TooFewCases: "too_few_cases",
    Separated: "separation",
    Collinear: "collinearity",
    NotConverged: "no_convergence",
    InputError: "other",
}
FAILURES = tuple(f"failed_{cause}" for cause in CAUSES.values())
MEASURES = (
    *("cases", "failed", *FAILURES, "coefficients", "penalty", "unscored"),
    *(*Verdict._fields, "auc_loss", "net_benefit_loss", "folded_slope", "slope_near_1"),
)
NEAR_1 = (0.9, 1.1)
# Over the root of the records, this is more than what a fit leaves of an effect that is exactly 0.
NOISE = 5e-4


class Refitted(NamedTuple):
    """A model as the `slopes` of the population's matrix, or else as its `log_odds` there."""

    coefficients: int
    penalty: float
    slopes: Floats | None = None
    log_odds: Any = None

    def drop_noise(self, records: int) -> None:
        """Where all levels have one share of cases, noise would rank them, with a slope of 1e9."""
        noise = NOISE / math.sqrt(records) / (1 + (self.penalty > 0 and self.penalty))
        if self.slopes is None:
            if np.nanmax(self.log_odds) - (least := np.nanmin(self.log_odds)) < noise:
                np.minimum(self.log_odds, least, out=self.log_odds)
        elif abs(self.slopes[-1]) < noise and (abs(self.slopes[1:]) < noise).all():
            self.slopes[1:] = 0


@dataclass(frozen=True, eq=False)
class Refits:
    key: Any
    exact: Mapping[str, float]
    population: Population
    plan: Plan
    stream: int
    records: int
    fixed_cases: int  # or -1
    threshold: float

    @functools.cached_property
    def is_plain(self) -> bool:
        """One climb on the population's own features gives the fit, unless it is in doubt."""
        predictors, spec, ridge = self.population.predictors, self.plan.spec, self.plan.ridge
        vocabulary = predictors.vocabulary
        # The penalty of a product of centred numbers is no diagonal matrix.
        has_products = (vocabulary.has_number & ~vocabulary.encoding.is_dense).any()
        is_long = spec.selects or spec.firth or ridge == "auto" or (ridge and has_products)
        return not (is_long or predictors.learnt)

    @property
    def cost(self) -> float:
        predictors, spec = self.population.predictors, self.plan.spec
        features = len(predictors.vocabulary.features)
        fits = (1 + spec.selects * len(self.plan.groups) * 3) * (
            30 if self.plan.ridge == "auto" else 1
        )
        each = 4 * self.records * features + (2e4 if self.is_plain else 5e5)
        return float(fits * each + 3 * predictors.size)

    def draw(self, replicate: int) -> Drawn:
        return self.population.draw(self.stream, replicate, self.records, self.fixed_cases)

    def run(self, first: int, count: int) -> Floats:
        judge, room = self.population.judge(self.threshold), Room()
        table = np.full((count, len(MEASURES)), math.nan)
        columns = dict(zip(MEASURES, table.T, strict=True))

        def note(rows: Any, measures: Mapping[str, Any]) -> None:
            for name, value in measures.items():
                columns[name][rows] = value

        note(slice(None), dict.fromkeys(("failed", *FAILURES, "slope_near_1"), 0))
        for start in range(0, count, AT_ONCE):
            waiting = {}
            for row in range(start, min(start + AT_ONCE, count)):
                measures, model = self._attempt(self.draw(first + row), room)
                note(row, measures)
                if model and model.slopes is not None:
                    waiting[row] = model.slopes
                elif model:
                    note(row, _judged(judge, model.log_odds))
            if waiting:
                matrix: Any = self.population.predictors.matrix
                verdicts = judge.of_slopes(matrix, list(waiting.values()))
                note(np.array(list(waiting)), _measures(verdicts, judge.best))
        return table

    def _attempt(self, drawn: Drawn, room: Room) -> tuple[dict[str, float], Refitted | None]:
        cases = drawn.cases
        try:
            if not 0 < cases < len(drawn.rows):
                raise TooFewCases("A fit needs both cases and controls.")
            model = self.fit(drawn, room)
        except InputError as error:
            cause = next(cause for kind, cause in CAUSES.items() if isinstance(error, kind))
            return {"cases": cases, "failed": 1, f"failed_{cause}": 1}, None
        model.drop_noise(len(drawn.rows))
        return {"cases": cases, "coefficients": model.coefficients, "penalty": model.penalty}, model

    def fit(self, drawn: Drawn, room: Room) -> Refitted:
        predictors, plan, rows = self.population.predictors, self.plan, drawn.rows
        matrix: Any = None if predictors.learnt else self.population.matrix_of(rows, room)
        if matrix is not None and self.is_plain and (model := self._climb(matrix, drawn, room)):
            return model
        vocabulary = predictors.vocabulary_of(rows, bool(plan.ridge))
        is_shared = vocabulary is predictors.vocabulary
        values = functools.cache(lambda: predictors.values(vocabulary, rows))
        matrix = matrix if is_shared else design_matrix(vocabulary, values(), len(rows))
        given = drawn.outcomes[: len(rows)].view(np.bool_), drawn.patients
        records = InMemory(vocabulary, values, matrix, *given, resamples=plan.ridge == "auto")
        fitted = records.run(plan.fit(records.run(Training.start(records, plan.groups))))
        estimate, fit = fitted.estimate, fitted.estimate.fit
        list(check_estimate(plan.name, estimate))
        model = Refitted(len(fit.features) - 1, fitted.penalty or math.nan)
        if is_shared and matrix is not None and not estimate.constraints:
            return model._replace(slopes=vocabulary.spread(fit.features, fit.coefficients))
        return model._replace(log_odds=predictors.log_odds(estimate))

    def _climb(self, matrix: Floats, drawn: Drawn, room: Room) -> Refitted | None:
        (start, guess), records = self._start, len(drawn.rows)
        size, ones, ridge = len(start), _ones(records), float(self.plan.ridge or 0)
        penalty = NOTHING
        if ridge:
            powers = powers_of(matrix, ones)
            if not self.population.predictors.keeps_references(powers[0].tolist()):
                return None
            penalty = penalty_of(powers, size, ridge)
        elif len(self._levels):
            are_cases = drawn.outcomes[:records] > 0
            rarer = are_cases if 2 * drawn.cases < records else ~are_cases
            lacking = self._levels[powers_of(matrix, rarer.astype(float))[1, self._levels] == 0]
            if len(lacking) and matrix[:, lacking].any():
                raise Separated("A level has only cases, or none.")
        given = matrix.ravel(), drawn.outcomes, ones, penalty.ravel(), start, guess.ravel()
        at, work = np.empty(matrix.shape[1]), room.of("work", room_for(*matrix.shape))
        deviance = climb_from_near(*given, drawn.balance, CLOSE, at, work)
        return None if math.isnan(deviance) else Refitted(size - 1, ridge or math.nan, at[:size])

    @functools.cached_property
    def _start(self) -> tuple[Floats, Floats]:
        return self.population.start(float(self.plan.ridge or 0))

    @functools.cached_property
    def _levels(self) -> Any:
        return np.flatnonzero(self.population.predictors.vocabulary.factor_of)


@functools.lru_cache(maxsize=2)
def _ones(count: int) -> Any:
    return pad(np.ones(count))


def _judged(whole: Judge, log_odds: Floats) -> dict[str, float]:
    """Records that have no risk are left out for the best risks too."""
    if not (unscored := np.isnan(log_odds)).any():
        return _measures(whole.of_log_odds(log_odds), whole.best)
    log_odds[unscored] = log_odds[np.argmin(unscored)]
    judge, share = whole.without(unscored)
    return (_measures(judge.of_log_odds(log_odds), judge.best) if judge else {}) | {
        "unscored": share
    }


def _measures(verdict: Verdict, best: Verdict) -> dict[str, Any]:
    slope = verdict.calibration_slope
    return verdict._asdict() | {
        "unscored": 0.0,
        "auc_loss": best.auc - verdict.auc,
        "net_benefit_loss": best.net_benefit - verdict.net_benefit,
        "folded_slope": np.clip(slope, 0, 1) / np.maximum(slope, 1),
        "slope_near_1": (NEAR_1[0] <= slope) & (slope <= NEAR_1[1]),
    }
