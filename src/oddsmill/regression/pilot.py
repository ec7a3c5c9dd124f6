"""A quick way to near the estimates on many rows.

A fit of a small sample gives a start, and about the right information. With that, a step needs
only the gradient of all rows, which takes a fraction of a whole pass. Where that would take many
steps, one pass sums the information too. Only the start of Newton's method comes from here, so a
sample that misleads costs time and nothing else.
"""

import math
from dataclasses import replace

import numpy as np

from oddsmill.kernels.arrays import Floats
from oddsmill.regression import newton
from oddsmill.regression.newton import Problem
from oddsmill.regression.probes import Algorithm
from oddsmill.regression.sample import Subset
from oddsmill.regression.summing import Probe, Sums

# Keeps an effect finite where the sample alone is separated.
PRECISION = 0.05
# The sample's fit ends with a step that promises less than this, which is far within its error.
NEAR = 30.0
# Steps go on while each promises less than this share of the one before.
QUICK = 0.2
# A step that moves no term's effect by this much changes the errors by a smaller share still.
SETTLED = 1e-6
# The first pass may estimate the information from one row in so many. The pilot's keeps this share,
# in case those rows lack something.
THINNING, PILOT_SHARE = 4, 0.1
# Where the next step may miss by more than this, bending it is likely to save a pass.
CROOKED = 8e-3


def approach(problem: Problem, start: Floats, null: Sums, pilot: Subset) -> Algorithm[Floats]:
    """`null` holds the pilot's sums at `start`, where only the intercept is not 0."""
    penalty = np.diag(PRECISION * ~problem.has_number + 1e-9 * null.information.diagonal())
    sampled = replace(problem, subset=pilot)
    fit, *_ = yield from newton.maximise_penalised(sampled, start, null, penalty, NEAR, bends=True)
    at, step, curvature = start, fit.coefficients - start, fit.information
    deviance, gradient, last_gain, renews, stale = null.deviance, None, math.inf, False, 0.0
    error = 0.0  # the pilot's, as a share
    while True:
        thinning = THINNING if gradient is None else 1
        probe = Probe(problem.features, at + step, None, None, "I" * renews, thinning, True)
        [sums] = yield [probe]
        if not sums.deviance <= deviance * (1 + 1e-12):
            return at
        if renews:
            curvature = sums.information
        elif sums.matrices:
            curvature = (1 - PILOT_SHARE) * sums.information + PILOT_SHARE * curvature
        elif gradient is not None:
            curvature = newton.bfgs_update(curvature, step, gradient - sums.gradient)
        at, deviance, gradient = at + step, sums.deviance, sums.gradient
        step = newton.solve(curvature, gradient)
        if not 0 < (gain := float(step @ gradient)) < QUICK * last_gain:
            return at
        # Each step is shorter than the last by about one share. The first moves the log-odds by the
        # pilot's error, which is about that share too.
        share = math.sqrt(gain / (curvature[0, 0] if last_gain == math.inf else last_gain))
        error = error or share
        left = max(share, stale) * problem.reach(step)
        if renews:
            bend = yield from _bend(sampled, at, step, curvature)
            step, left = step + bend, 2 * error * problem.reach(bend)
            # However well this step lands, it leaves the information behind by its own length.
            stale = math.sqrt(gain / curvature[0, 0])
        elif sums.matrices and left > CROOKED:
            step = step + (yield from _bend(sampled, at, step, curvature))
        step = problem.shortened(at, step)
        if left < SETTLED * (1 if renews else 0.5):
            return at + step
        # The information is worth summing if as many gradients as it costs would not do.
        renews = not renews and left * min(share, 1) ** _cost_of_information(problem) > SETTLED
        # After a first pass with no information it would soon be stale, so it waits one step.
        renews &= bool(sums.matrices) or last_gain < math.inf or left < CROOKED
        last_gain = gain


def _bend(sampled: Problem, at: Floats, step: Floats, information: Floats) -> Algorithm[Floats]:
    """Return what Chebyshev's method adds to Newton's step, by the pilot's third derivatives."""
    points = (at - step, at, at + step)
    sums = yield [Probe(sampled.features, point, sampled.subset, matrices="") for point in points]
    return newton.solve(information, (sums[0].gradient + sums[2].gradient) / 2 - sums[1].gradient)


def _cost_of_information(problem: Problem) -> float:
    """Return about how many passes for the gradient take as long as one that sums it too."""
    vocabulary, features = problem.vocabulary, problem.features
    factors = len(set(vocabulary.factor_of[features].tolist())) - 1
    return float(1 + vocabulary.has_number[features].sum() / 30 + math.sqrt(factors) / 3)
