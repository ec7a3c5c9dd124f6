"""The records of one scenario: how a training set is drawn from them, and their best risks."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from oddsmill.kernels import newton, training_sets
from oddsmill.kernels.arrays import Bytes, Codes, Floats, Integers, allocate
from oddsmill.regression.in_memory import InMemory, climb, pad, padded, sum_matrix
from oddsmill.regression.summing import NOTHING
from oddsmill.regression.training import Training
from oddsmill.regression.variables import Group
from oddsmill.simulation.experiments import Patients
from oddsmill.simulation.mixes import Mix, log_odds_of
from oddsmill.simulation.refitting.judge import Judge
from oddsmill.simulation.refitting.predictors import Predictors
from oddsmill.simulation.sampling import alias_tables

# Newton's method starts from the fit of so many records, which saves it a few steps.
PILOT_RECORDS = 1 << 14


class Drawn(NamedTuple):
    rows: Codes
    outcomes: Bytes  # padded for `kernels.newton`
    patients: Codes | None
    cases: int

    @property
    def balance(self) -> float:
        """The information grows about as this does."""
        return self.cases * (1 - self.cases / len(self.rows))


class Room(dict[str, Floats]):
    """Memory that each fit takes over from the one before, by its use."""

    def of(self, use: str, size: int) -> Floats:
        if len(self.get(use, ())) < size:
            self[use] = allocate(size, np.float64)
        return self[use][:size]


def powers_of(matrix: Floats, counts: Floats) -> Floats:
    """Return each column's sum, and each one's sum of squares."""
    out = np.empty((2, matrix.shape[1]))
    newton.sum_powers(matrix.ravel(), counts, out.ravel())
    return out


def penalty_of(powers: Floats, size: int, ridge: float) -> Floats:
    sums, squares = powers[:, :size]
    return np.diag(ridge * (squares - sums * (sums / sums[0])))  # The intercept's is 0.


class Population:
    def __init__(
        self, predictors: Predictors, mix: Mix, patients: Codes | None, groups: list[Group] | None
    ) -> None:
        """The best risks are the true ones, or those of fitting `groups` to the whole."""
        self.predictors, self.mix, self._patients = predictors, mix, None
        if patients is not None:
            starts = np.append(0, np.cumsum(np.bincount(patients)))
            self._patients = Patients(mix.weights[starts[:-1]], starts, mix.risks)
        self.best = log_odds_of(mix.risks) if groups is None else self._fit_all(groups)
        self._prevalence = mix.prevalence

    def judge(self, threshold: float) -> Judge:
        return self.predictors.recent(self._judge, threshold)  # type: ignore[no-any-return]

    def _judge(self, threshold: float) -> Judge:
        return Judge(self.mix.weights, self.mix.risks, self.best, threshold)

    def draw(self, key: int, replicate: int, size: int, fixed_cases: int = -1) -> Drawn:
        """Whole patients are as many as bring so many records on average."""
        patients, table = self._patients, len(self.mix.weights)
        if patients:
            size = fixed_cases = patients.count(size)
            table = len(patients.weights)
        rows, words = np.empty(size, np.int32), np.empty(size + 1, np.int64)
        given = (
            self.predictors.recent(self._aliases),
            table,
            self._prevalence,
            fixed_cases,
            words,
            rows,
        )
        cases = training_sets.draw_rows(key, replicate, *given)
        if not patients:
            outcomes = np.zeros(padded(size), np.uint8)
            outcomes[:cases] = 1
            return Drawn(rows, outcomes, None, cases)
        sizes = patients.starts[rows + 1] - patients.starts[rows]
        owners = np.repeat(np.arange(size, dtype=np.int32), sizes)
        records = np.arange(len(owners)) + (patients.starts[rows + 1] - sizes.cumsum())[owners]
        chances = np.random.default_rng(words[-1:].view(np.uint64)).random(len(records))
        outcomes = pad(chances < patients.risks[records], np.uint8)
        return Drawn(records.astype(np.int32), outcomes, owners, int(np.count_nonzero(outcomes)))

    def matrix_of(self, rows: Codes, room: Room) -> Any:
        if (whole := self.predictors.matrix) is None:
            return None
        side = whole.shape[1]
        out = room.of("matrix", padded(len(rows)) * side)
        out[len(rows) * side :] = 0
        newton.take_rows(whole.ravel(), side, rows, out)
        return out.reshape(-1, side)

    def start(self, ridge: float) -> tuple[Floats, Floats]:
        """Return coefficients to start from, and any information there, per `balance`."""
        return self.predictors.recent(self._start, ridge)  # type: ignore[no-any-return]

    def _start(self, ridge: float) -> tuple[Floats, Floats]:
        size, prevalence = len(self.predictors.vocabulary.features), self.mix.prevalence
        null = np.append(math.log(prevalence / (1 - prevalence)), np.zeros(size - 1))
        drawn = self.draw(0, 0, PILOT_RECORDS)
        matrix, ones = self.matrix_of(drawn.rows, Room()), pad(np.ones(len(drawn.rows)))
        penalty = penalty_of(powers_of(matrix, ones), size, ridge) if ridge else NOTHING
        at, deviance = climb(matrix, drawn.outcomes, ones, null, penalty)
        if math.isnan(deviance) or not drawn.balance:
            return null, NOTHING
        return at, sum_matrix(
            matrix, drawn.outcomes, ones, pad(at), True
        ).information / drawn.balance

    def _aliases(self) -> Integers:
        if self._patients:
            return alias_tables(self._patients.weights, [0, len(self._patients.weights)])
        return alias_tables(self._masses, [0, self.predictors.size, 2 * self.predictors.size])

    @property
    def _masses(self) -> Floats:
        """Each record's chance of being drawn as a case, and then as a control."""
        return np.ravel(self.mix.weights * [self.mix.risks, 1 - self.mix.risks])

    def _fit_all(self, groups: list[Group]) -> Floats:
        predictors, vocabulary = self.predictors, self.predictors.vocabulary
        masses, size = self._masses, predictors.size
        cells = np.flatnonzero(masses)
        rows, counts = (cells % size).astype(np.int32), masses[cells] * len(cells)
        values = functools.partial(predictors.values, vocabulary, rows)
        records = InMemory(
            vocabulary, values, self.matrix_of(rows, Room()), cells < size, None, counts
        )
        training = records.run(Training.start(records, groups))
        estimate = records.run(training.estimate(groups, firth=False, falls_back=True))
        return np.nan_to_num(predictors.log_odds(estimate))  # NaN is only where no weight is.
