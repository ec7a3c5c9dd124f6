"""A quick way to near the estimates on many rows.

A fit of a small sample gives a start, and about the right information. With that, a step needs
only the gradient of all rows, which takes a fraction of a whole pass. Only the start of Newton's
method comes from here, so a sample that misleads costs time and nothing else.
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
# No feature lies far beyond 1, so a step this short changes the errors by a smaller share still.
SETTLED = 1e-6


def approach(problem: Problem, start: Floats, null: Sums, pilot: Subset) -> Algorithm[Floats]:
    """`null` holds the pilot's sums at `start`, where only the intercept is not 0."""
    penalty = np.diag(PRECISION * ~problem.has_number + 1e-9 * null.information.diagonal())
    sampled = replace(problem, subset=pilot)
    fit, *_ = yield from newton.maximise_penalised(sampled, start, null, penalty, NEAR, bends=True)
    at, step, curvature = start, fit.coefficients - start, fit.information
    deviance, gradient, last_gain = null.deviance, None, math.inf
    while True:
        [sums] = yield [Probe(problem.features, at + step, matrices="")]
        if not sums.deviance <= deviance * (1 + 1e-12):
            return at
        if gradient is not None:
            curvature = newton.bfgs_update(curvature, step, gradient - sums.gradient)
        at, deviance, gradient = at + step, sums.deviance, sums.gradient
        step = newton.solve(curvature, gradient)
        if not 0 < (gain := float(step @ gradient)) < QUICK * last_gain:
            return at
        step, size = problem.shortened(at, step), np.abs(step).max()
        # The next step will be shorter by about as much as this one was.
        if last_gain < math.inf and size * math.sqrt(gain / last_gain) < SETTLED / 2:
            return at + step
        last_gain = gain
