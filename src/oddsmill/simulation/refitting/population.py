"""The records of one scenario: how a training set is drawn from them, and their best risks."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from oddsmill.kernels import newton, training_sets
from oddsmill.kernels.arrays import Bytes, Codes, Floats, allocate
from oddsmill.regression.in_memory import InMemory, climb, padded
from oddsmill.regression.training import Training
from oddsmill.regression.variables import Group
from oddsmill.simulation.mixes import Mix, log_odds_of
from oddsmill.simulation.refitting.predictors import Predictors

# Newton's method starts from the fit of so many records, which saves it a few steps.
PILOT_RECORDS = 1 << 14


class Drawn(NamedTuple):
    rows: Codes
    outcomes: Bytes  # padded for `kernels.newton`
    patients: Codes | None


class Population:
    def __init__(
        self, predictors: Predictors, mix: Mix, patients: Codes | None, groups: list[Group] | None
    ) -> None:
        """Where the truth is an outcome column, the best risks are those of a fit of `groups`."""
        self.predictors, self.mix, self._starts = predictors, mix, None
        if patients is not None:
            self._starts = np.append(0, np.cumsum(np.bincount(patients))).astype(np.int32)
        self.best = log_odds_of(mix.risks) if groups is None else self._fit_all(groups)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chances"}

    def draw(self, key: int, replicate: int, size: int, fixed_cases: int = -1) -> Drawn:
        rows, outcomes = np.empty(size, np.int32), np.zeros(padded(size), np.uint8)
        head = key, replicate, np.zeros(1, np.int64), *self._chances
        if self._starts is None:
            training_sets.draw_records(*head, fixed_cases, rows, outcomes)
            return Drawn(rows, outcomes, None)
        patients = np.empty(size, np.int32)
        training_sets.draw_patients(*head, self._starts, self.mix.risks, rows, outcomes, patients)
        return Drawn(rows, outcomes, patients)

    def matrix_of(self, rows: Codes) -> Any:
        if (whole := self.predictors.matrix) is None:
            return None
        side = whole.shape[1]
        out = allocate(padded(len(rows)) * side, np.float64)
        out[len(rows) * side :] = 0
        newton.take_rows(whole.ravel(), side, rows, out)
        return out.reshape(-1, side)

    @functools.cached_property
    def start(self) -> Floats:
        size, prevalence = len(self.predictors.vocabulary.features), self.mix.prevalence
        null = np.append(math.log(prevalence / (1 - prevalence)), np.zeros(size - 1))
        rows, outcomes, _ = self.draw(0, 0, PILOT_RECORDS)
        at, deviance = climb(self.matrix_of(rows), outcomes, np.ones(len(rows)), null)
        return null if math.isnan(deviance) else at

    @functools.cached_property
    def _chances(self) -> tuple[Floats, Codes]:
        weights, risks = self.mix.weights, self.mix.risks
        if self._starts is None:
            totals = np.cumsum([weights * risks, weights * (1 - risks)])
        else:
            totals = np.cumsum(weights[self._starts[:-1]])
        totals /= totals[-1]
        guide = totals.searchsorted(np.arange(len(weights)) / len(weights), "right")
        return totals, guide.astype(np.int32)

    def _fit_all(self, groups: list[Group]) -> Floats:
        predictors, vocabulary = self.predictors, self.predictors.vocabulary
        values, counts = functools.partial(predictors.values, vocabulary), self.mix.weights
        given = predictors.matrix, self.mix.risks > 0.5, None, counts * len(counts)
        records = InMemory(vocabulary, values, *given)
        training = records.run(Training.start(records, groups))
        estimate = records.run(training.estimate(groups, firth=False, falls_back=True))
        return np.nan_to_num(predictors.log_odds(estimate))  # NaN is only where no weight is.
