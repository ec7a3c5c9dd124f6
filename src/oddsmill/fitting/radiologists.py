"""Refit a model with a normal random intercept for each radiologist, by Laplace's approximation.

With intercepts u at their mode, and W the information on each, the deviance to minimise is

    deviance(b, u) + sum(u ** 2) / variance + sum(log(1 + variance * W)).

The last sum's gradient is Firth's adjustment with the other sign, so the same pass yields it.
"""

import dataclasses
import math

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.regression import sandwich
from oddsmill.regression.newton import MOST_STEPS, Fit, Problem, invert, solve
from oddsmill.regression.probes import Algorithm, Records
from oddsmill.regression.summing import Probe
from oddsmill.stats.aliasing import independent_columns
from oddsmill.stats.chi_square import log_p
from oddsmill.system.classes import dataclass

LARGEST_SD = 10.0


@dataclass(frozen=True)
class MixedFit:
    """`fit` has the fixed effects, with their information at this `sd`. `p` tests an `sd` of 0."""

    fit: Fit
    sd: float
    p: float = 1.0


def fit_mixed(records: Records, plain: Fit, intercepts: Integers) -> MixedFit:
    features = np.append(plain.features, intercepts)
    problem = Problem(records.vocabulary, features, records.sample.prevalence)
    at, best = np.append(plain.coefficients, np.zeros(len(intercepts))), MixedFit(plain, 0.0)
    start = mode = at

    def deviance(root: float) -> float:
        nonlocal at, best, mode
        sd = float(root * root)
        at, fit = records.run("Random intercepts", _at_sd(problem, at, len(plain.features), sd))
        if fit.deviance < best.fit.deviance - 1e-9:
            best, mode = MixedFit(fit, sd), at
        return fit.deviance

    bounds = (0.01, math.sqrt(LARGEST_SD))
    from scipy.optimize import minimize_scalar

    minimize_scalar(deviance, bounds=bounds, method="bounded", options={"xatol": 1e-6})
    if not best.sd:
        return best
    if records.sample.is_clustered:
        return records.run("Random intercepts", _clustered(records, best, features, start, mode))
    # A variance of 0 is on the edge of its range, which halves the chi-square's tail.
    p = math.exp(log_p(float(plain.deviance - best.fit.deviance), 1)) / 2
    return dataclasses.replace(best, p=p)


def _clustered(
    records: Records, mixed: MixedFit, features: Integers, start: Floats, mode: Floats
) -> Algorithm[MixedFit]:
    """One patient's records pass for a radiologist's habit, so the test allows for patients."""
    size = len(mixed.fit.features)
    null, sums = yield [Probe(features, at, matrices="IMD") for at in (start, mode)]
    null = null.part(np.flatnonzero(independent_columns(null.information)))
    p = 1.0
    if len(null.gradient) > size:
        places = np.arange(len(null.gradient))
        added = sandwich.adjusted(null, places[:size]).part(places[size:])
        reference = sandwich.Reference.of(added, is_sampled=False)
        p = math.exp(reference.log_p(sandwich.score_statistic(added, "I")))
    # The sandwich of a fit in which the intercepts have a normal prior.
    prior = np.diag(np.where(np.arange(len(mode)) < size, 0, mixed.sd**-2))
    bread = invert(sums.information + prior)
    errors = (bread @ (sums.matrices["M"] + prior) @ bread)[:size, :size]
    fit = dataclasses.replace(mixed.fit, sandwich=errors * records.sample.correction(size))
    return MixedFit(fit, mixed.sd, p)


def _at_sd(problem: Problem, at: Floats, size: int, sd: float) -> Algorithm[tuple[Floats, Fit]]:
    fixed, random = slice(size), slice(size, None)
    precisions = np.where(np.arange(len(at)) < size, 0, sd**-2)
    for _ in range(MOST_STEPS):
        [sums] = yield problem.at(at)
        information = sums.information + np.diag(precisions)
        variances = (precisions > 0) / np.diag(information)
        [adjusted] = yield problem.at(at, np.diag(variances))
        # The intercepts follow the fixed effects, which carries their part of the adjustment over.
        carried = information[fixed, random] * variances[random]
        adjustment = sums.gradient - adjusted.gradient
        gradient = sums.gradient - precisions * at
        gradient[fixed] += adjustment[fixed] - carried @ adjustment[random]
        step = solve(information, gradient)
        if step @ gradient < 1e-15 * (1 + 1e-6 * sums.deviance):
            penalty = precisions @ at**2 - np.log(variances[random] / sd**2).sum()
            profile = invert(invert(information)[fixed, fixed])
            return at, Fit(problem.features[fixed], at[fixed], sums.deviance + penalty, profile)
        at = at + step / max(np.abs(step[~problem.has_number]).max(), 1)
    raise InputError("The fit with a random intercept did not converge. Leave out `radiologist=`.")
