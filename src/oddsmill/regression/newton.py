"""Maximise the likelihood, or Firth's, by Newton's method.

A step's gain, step times gradient, is the fall in deviance that it promises. At a true maximum both
vanish. Under separation the gain vanishes while the step stays near 1: that is how it is detected.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.kernels.cholesky import solve_definite
from oddsmill.regression.probes import Algorithm
from oddsmill.regression.sample import Subset
from oddsmill.regression.summing import Probe, Sums
from oddsmill.regression.variables import Vocabulary
from oddsmill.system.classes import dataclass

MOST_STEPS = 500
CONVERGED = 1e-17
# A gain below this, for so many steps of at least RUNAWAY, means separation.
FLAT, FLAT_STEPS, RUNAWAY = 1e-7, 3, 0.3
# So does an effect past this when the steps run out.
FAR = 30.0
# A level's effect moves at most this far at once, or as far as the largest has come. From a rare
# outcome, full steps overshoot widely.
LONGEST_STEP = 3.0
# A first step leaves a level at least this share of its risk, and of its chance of no case.
LEAST_SHARE = 0.2
# Firth's steps ignore how the leverages move. If so many do not suffice, that is learnt on the way.
PLAIN_FIRTH_STEPS = 8
# After a step this short, the next would be about its square.
SHORT = 1e-3
# A larger system repays the overhead of a call to LAPACK.
SMALL = 64


@dataclass(frozen=True)
class Problem:
    """Features to fit on some records, of which `rate` are cases."""

    vocabulary: Vocabulary
    features: Integers
    rate: float
    subset: Subset | None = None

    @property
    def has_number(self) -> np.ndarray:
        return self.vocabulary.has_number.take(self.features)

    def at(self, coefficients: Floats, inverse: Floats | None = None) -> list[Probe]:
        return [Probe(self.features, coefficients, self.subset, inverse)]

    def bent(self, step: Floats, information: Floats) -> Floats:
        """Turn a first step into the one that would be exact for each factor by itself.

        Newton's step moves a level's risk p by p (1 - p) times its distance from the factor's mean.
        Where cases are rare, the log-odds of that risk are much nearer than the step says.
        """

        def exact(distance: np.ndarray) -> Floats:
            sides = np.maximum(1 + np.outer([1 - self.rate, -self.rate], distance), LEAST_SHARE)
            return np.asarray(np.log(sides[0] / sides[1]))

        terms = self.vocabulary.factor_of[self.features]
        means = np.bincount(terms, step * (terms > 0) * information[0] / information[0, 0])
        references = exact(-means)
        bent = np.where(terms > 0, exact(step - means[terms]) - references[terms], step)
        bent[0] += (references + means).sum()
        return bent

    def most_fall(self, at: Floats, step: Floats) -> float:
        """Bound how far the deviance can fall, as a multiple of the gain that a step promises.

        The step aims at moving each risk p by p (1 - p) times its own step. If no p or 1 - p would
        lose its whole self, duality limits the fall to the divergence of those risks from these.
        Otherwise it can exceed the gain by about the distance that log-odds have left to travel.
        """
        highest_risk = 1 / (1 + math.exp(min(-self._highest(at), 700)))
        lost = max(self._highest(-step), self._highest(step) * highest_risk, 0.1)
        return 2 * ((1 - lost) * math.log1p(-lost) + lost) / lost**2 if lost < 0.99 else FAR

    def _highest(self, effects: Floats) -> float:
        """Bound the sum of effects on any row, which has one level of each factor."""
        by_factor = np.zeros(len(self.vocabulary.of_group) + 1)
        np.maximum.at(by_factor, self.vocabulary.factor_of[self.features], effects)
        return float(effects[0] + by_factor[1:].sum() + np.abs(effects[self.has_number]).sum())

    def reach(self, step: Floats) -> float:
        """Return the most that a step moves any effect. A curve's features may largely cancel."""
        effects = self.vocabulary.spread(self.features, step)
        for features, outline in self.vocabulary.outlines:
            effects[features] = np.abs(effects[features] @ outline).max()
        return float(np.abs(effects).max())

    def shortened(self, at: Floats, step: Floats) -> Floats:
        longest = max(LONGEST_STEP, np.abs(at[1:][~self.has_number[1:]]).max(initial=0))
        return np.asarray(step / max(np.abs(step[~self.has_number]).max() / longest, 1))


@dataclass(frozen=True)
class Fit:
    """Under separation `runaway` is the direction in which the likelihood keeps rising.

    The `information` includes any ridge `penalty`, and the `deviance` does not.
    """

    features: Integers
    coefficients: Floats
    deviance: float
    information: Floats
    runaway: Floats | None = None
    is_firth: bool = False
    sandwich: Floats | None = None
    penalty: Floats | None = None

    @functools.cached_property
    def covariance(self) -> Floats:
        return invert(self.information) if self.sandwich is None else self.sandwich


def solve(matrix: Floats, sides: Floats) -> Floats:
    """Solve a symmetric system that is positive definite but for rounding. If singular, NaN."""
    solved: Any = np.array(sides.T, np.float64, order="C")
    if len(matrix) <= SMALL and solve_definite(matrix.flatten(), len(matrix), solved.ravel()):
        return np.asarray(solved.T)
    with np.errstate(all="ignore"):
        scales = 1 / np.sqrt(np.diag(matrix))
        try:
            solved = np.linalg.solve(matrix * scales * scales[:, None], (sides.T * scales).T)
        except np.linalg.LinAlgError:
            return sides * math.nan
        return np.asarray((solved.T * scales).T)


def invert(matrix: Floats) -> Floats:
    inverse = solve(matrix, np.eye(len(matrix)))
    return (inverse + inverse.T) / 2


def bfgs_update(curvature: Floats, moved: Floats, turned: Floats) -> Floats:
    """Learn from how far the gradient `turned` over a step."""
    if not moved @ turned > 0:
        return curvature
    bent = curvature @ moved
    gained = np.outer(turned, turned) / (moved @ turned)
    return np.asarray(curvature + gained - np.outer(bent, bent) / (moved @ bent))


def maximise(
    problem: Problem, start: Floats, sums: Sums, free: slice = slice(None), settled: float = 0
) -> Algorithm[Fit]:
    """Climb from `start`, whose sums are given. Only the `free` coefficients move.

    A step that reaches less far than `settled` is the last.
    """
    at, flat, last_gain, step = start, 0, math.inf, np.zeros(len(start))
    for _ in range(MOST_STEPS):
        last_step, step = step, np.zeros(len(start))
        step[free] = solve(sums.information[free, free], sums.gradient[free])
        gain = float(step @ sums.gradient)
        if not gain >= 0:
            return Fit(problem.features, at, sums.deviance, sums.information, last_step)
        size = np.abs(step).max()
        is_flat, is_long = gain < FLAT + 1e-12 * sums.deviance, size > RUNAWAY
        flat = flat + 1 if is_flat and is_long else 0
        if flat == FLAT_STEPS:
            return Fit(problem.features, at, sums.deviance, sums.information, step)
        # In an ill-conditioned problem, rounding can stop the gain short of CONVERGED.
        is_stuck = not CONVERGED < gain < last_gain / 2
        if is_flat and not is_long and (is_stuck or (settled and problem.reach(step) < settled)):
            return Fit(problem.features, at + step, sums.deviance, sums.information)
        at, sums = yield from _descend(problem, at, sums, step, bends=at is start)
        last_gain = gain
    if np.abs(at[~problem.has_number]).max() > FAR:
        return Fit(problem.features, at, sums.deviance, sums.information, at)
    raise _not_converged()


def least_deviance(
    problem: Problem, start: Floats, sums: Sums, ridge: Floats, matters: Callable[[float], bool]
) -> Algorithm[Fit]:
    """Find the deviance that a model reaches or tends to. If it no longer `matters`, say infinity.

    The tiny `ridge` stops a separated level from drifting out of range over many warm starts.
    """
    at = start
    for _ in range(MOST_STEPS):
        step = solve(sums.information + np.diag(ridge), sums.gradient)
        gain = float(step @ sums.gradient)
        if gain < (close := FLAT / 10 + 1e-13 * sums.deviance):
            return Fit(problem.features, at, sums.deviance - gain, sums.information)
        # The promise errs by at most a third of itself times the move of any record's log-odds.
        if gain * np.abs(step).sum() / 3 < close and np.abs(step).max() < SHORT:
            return Fit(problem.features, at + step, sums.deviance - gain, sums.information)
        if not matters(sums.deviance - gain) and not (
            matters(sums.deviance - FAR * gain)
            and matters(sums.deviance - problem.most_fall(at, step) * gain)
        ):
            return Fit(problem.features, at, math.inf, sums.information)
        before = sums.deviance
        at, sums = yield from _descend(problem, at, sums, step, bends=at is start)
        if gain < 0.01 and before - sums.deviance < FLAT / 1000:
            return Fit(problem.features, at, sums.deviance, sums.information)
    raise _not_converged()


def maximise_firth(problem: Problem, start: Floats, sums: Sums) -> Algorithm[Fit]:
    """Maximise the likelihood times the root of the information's determinant (Firth 1993)."""

    def penalised(_: Floats, sums: Sums) -> float:
        sign, size = np.linalg.slogdet(sums.information)
        return float(sums.deviance - size) if sign > 0 else math.inf

    at, last_gain = start, math.inf
    last, gradient, curvature = at, sums.gradient, sums.information
    for steps in range(MOST_STEPS):
        [adjusted] = yield problem.at(at, invert(sums.information))
        moved, turned = at - last, gradient - adjusted.gradient
        if steps < PLAIN_FIRTH_STEPS or not moved @ turned > 0:
            curvature = adjusted.information
        else:
            curvature = bfgs_update(curvature, moved, turned)
        last, gradient = at, adjusted.gradient
        step = solve(curvature, gradient)
        gain = float(step @ adjusted.gradient)
        if gain < CONVERGED or last_gain <= gain < FLAT * 1e-7:
            return Fit(problem.features, at, sums.deviance, sums.information, is_firth=True)
        at, sums = yield from _descend(problem, at, sums, step, penalised)
        last_gain = gain
    raise _not_converged()


def maximise_penalised(
    problem: Problem, at: Floats, sums: Sums, penalty: Floats, enough: float, bends: bool = False
) -> Algorithm[tuple[Fit, Floats, Sums]]:
    """Minimise deviance + b' penalty b. Also return the last point tried, with its sums."""

    def penalised(at: Floats, sums: Sums) -> float:
        return float(sums.deviance + at @ penalty @ at)

    last_gain = math.inf
    for _ in range(MOST_STEPS):
        information, gradient = sums.information + penalty, sums.gradient - penalty @ at
        step = solve(information, gradient)
        gain = float(step @ gradient)
        if not gain >= 0:
            break
        if gain < enough or last_gain / 2 <= gain < FLAT * 1e-3:
            fit = Fit(problem.features, at + step, sums.deviance, information, penalty=penalty)
            return fit, at, sums
        at, sums = yield from _descend(problem, at, sums, step, penalised, bends)
        last_gain, bends = gain, False
    raise _not_converged()


def _descend(
    problem: Problem,
    at: Floats,
    sums: Sums,
    step: Floats,
    loss: Callable[[Floats, Sums], float] = lambda _, sums: sums.deviance,
    bends: bool = False,
) -> Algorithm[tuple[Floats, Sums]]:
    """Halve a step until the loss does not rise by more than rounding."""
    most = loss(at, sums) + 1e-12 * (sums.deviance + 1e3)
    plain = (problem.shortened(at, step) / 2**halvings for halvings in range(60))
    first = [problem.shortened(at, problem.bent(step, sums.information))] if bends else []
    for move in itertools.chain(first, plain):
        [trial] = yield problem.at(at + move)
        if loss(at + move, trial) <= most:
            return at + move, trial
    raise _not_converged()


class NotConverged(InputError):
    """The steps ran out, or none made the fit better."""


def _not_converged() -> InputError:
    return NotConverged(
        "The fit did not converge, so no model was saved. Look for extreme values in the "
        "continuous predictors, and for predictors that are nearly the same."
    )
