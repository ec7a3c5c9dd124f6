"""Ridge regression, on glmnet's scale.

With N records, coefficients b as the model states them, and s each feature's standard deviation,
a fit minimises  deviance + N * penalty * sum((s * b) ** 2).  The intercept is free.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from oddsmill.regression import newton
from oddsmill.regression.coefficients import unscaling
from oddsmill.regression.newton import Fit
from oddsmill.regression.probes import Algorithm, together
from oddsmill.regression.sample import Subset
from oddsmill.regression.summing import Probe, Sums
from oddsmill.regression.training import Solution, Training
from oddsmill.regression.variables import Group
from oddsmill.stats.aliasing import TOLERANCE

FOLDS = 5
# The least penalty tried is this over N, as if a standard deviation's effect were within +-20.
WEAKEST = 0.01
# On the way to a penalty, a fit ends with a step that promises less than this.
NEAR = 1e-7


class Ridge:
    """Some groups on one training set. Each fit starts from the last."""

    def __init__(self, training: Training, groups: list[Group]) -> None:
        self._training, self._groups = training, groups
        features = training.vocabulary.of_groups(groups)
        null = training.null.part(training.places[features])
        squares = null.information / null.information[0, 0]
        covariance = squares - np.outer(squares[0], squares[0])
        # Features are fitted centred and scaled, so the penalty is carried over to those.
        change = unscaling(training.vocabulary, groups, features)
        back = np.linalg.inv(change)
        back[0] = 0
        variances = (covariance @ back * back).sum(axis=0)
        # Collinear features share an effect. Only one that does not vary has none to estimate.
        kept = variances > TOLERANCE * (squares.diagonal() @ back**2)
        kept &= covariance.diagonal() > TOLERANCE * squares.diagonal()
        kept[0], rate = True, training.subset.rate
        records = null.information[0, 0] / (rate * (1 - rate))
        self._unit = records * (change.T * variances.clip(0) @ change)[np.ix_(kept, kept)]
        self._problem = replace(training.problem(groups), features=features[kept])
        self._at = training.spread(training.empty, features[kept])
        self._sums: Sums | None = null.part(np.flatnonzero(kept))

    def fit(self, penalty: float, enough: float = newton.CONVERGED) -> Algorithm[Fit]:
        problem, matrix = self._problem, penalty * self._unit
        fit: Fit | None = self._training.records.climb(problem, self._at, matrix, enough)
        if fit:
            self._at, self._sums = fit.coefficients, None
            return fit
        sums = self._sums or (yield problem.at(self._at))[0]
        fit, self._at, self._sums = yield from newton.maximise_penalised(
            problem, self._at, sums, matrix, enough
        )
        return fit

    def estimate(self, penalty: float) -> Algorithm[Solution]:
        training, fit = self._training, (yield from self.fit(penalty))
        aliased = training.constraints(self._groups, training.problem(self._groups).features)
        constant = {feature: aliased[feature] for feature in aliased if feature not in fit.features}
        return Solution(training.vocabulary, self._groups, fit, constant, None)


def cross_validate(
    whole: Training,
    groups: Sequence[Group],
    choose: Callable[[Training], Algorithm[tuple[list[Group], object]]],
) -> Algorithm[dict[float, float]]:
    """Return the held-out deviance of each penalty: 10, 5, 2, 1, 0.5 and so on.

    Each fold has to `choose` its own terms. Those chosen with its records would seem to need less
    shrinking than they do.
    """
    records, subset = whole.records, whole.subset
    rounded = (float(f"{digit}e{-power}") for power in itertools.count() for digit in (10, 5, 2))
    penalties = list(itertools.takewhile(lambda p: p * records.sample.records >= WEAKEST, rounded))

    def path(rest: Subset, held_out: Subset) -> Algorithm[list[float]]:
        training = yield from Training.start(records, groups, rest)
        ridge, probes = Ridge(training, (yield from choose(training))[0]), []
        for penalty in penalties:
            fit = yield from ridge.fit(penalty, NEAR)
            probes.append(Probe(fit.features, fit.coefficients, held_out, matrices=""))
        return [sums.deviance for sums in (yield probes)]

    deviances = yield from together(itertools.starmap(path, records.sample.split(subset, FOLDS)))
    return dict(zip(penalties, np.sum(deviances, axis=0).tolist(), strict=True))


def best_penalty(deviances: dict[float, float]) -> float:
    """Of penalties that tie but for rounding, take the largest."""
    least = min(deviances.values()) * (1 + 1e-11)
    return max(penalty for penalty, deviance in deviances.items() if deviance <= least)


def effective_coefficients(fit: Fit) -> float:
    """Return the trace of (I + P)^-1 I, which counts the intercept."""
    assert fit.penalty is not None
    return float(len(fit.features) - (newton.invert(fit.information) * fit.penalty).sum())
