"""Errors and tests for records that share patients, or that carry sampling weights.

With r a record's residual, w its weight and x its features, three matrices are compared:

    I, the information, sums w p (1 - p) x x';
    M sums s s' over the units, where s sums w r x over a unit's records;
    D sums w r r x x', which is what M would be for independent, unweighted records.

The design effects are the eigenvalues of M relative to D. D tends to I, and unlike I it is as
noisy as M where a level has few cases, so the ratio stays sound there.
"""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from oddsmill.kernels.arrays import Codes, Floats, Integers
from oddsmill.regression.newton import Fit, solve
from oddsmill.regression.probes import Algorithm
from oddsmill.regression.sample import SampleDesign
from oddsmill.regression.summing import Probe, Sums
from oddsmill.stats.chi_square import log_p
from oddsmill.system.classes import dataclass

NEGLIGIBLE = 1e-10


@dataclass(frozen=True)
class Reference:
    """Where a term has no effect, its change in deviance is `scale` times a chi-square."""

    freedom: float
    scale: float = 1.0
    least_log_p: float = -math.inf

    def log_p(self, change: float) -> float:
        return max(log_p(change / self.scale, self.freedom), self.least_log_p)

    @classmethod
    def of(cls, sums: Sums, is_sampled: bool) -> Self:
        """Apply Rao and Scott's second-order correction (1984) to a term's `adjusted` sums."""
        freedom = len(sums.gradient)
        if "M" not in sums.matrices or not freedom:
            return cls(freedom)
        basis = _whitening(sums.matrices["D"])
        effects = np.ones(freedom)
        if basis.size:
            # Under separation, rounding can leave a design effect below 0.
            found, _ = _eigen(basis.T @ sums.matrices["M"] @ basis)
            effects[: len(found)] = np.maximum(found, NEGLIGIBLE)
        scale = float(effects @ effects / effects.sum())
        # A few cases whose level happens to have no sampled control change the weighted deviance
        # out of all proportion. The score test is not misled by them, so both tests must agree.
        least = log_p(score_statistic(sums, "M"), freedom) if is_sampled else -math.inf
        return cls(float(effects.sum()) / scale, scale, least)


def adjusted(sums: Sums, known: Codes | Integers) -> Sums:
    """Take from each feature's score what those at the `known` places explain.

    `sums` are taken at the fit of the known features.
    """
    old = sums.information[np.ix_(known, known)]
    # A level that has drifted towards separation has next to no information.
    explained = solve(old + np.diag(NEGLIGIBLE * np.diag(old) + 1e-300), sums.information[known])
    halves = {name: m - explained.T @ m[known] for name, m in sums.matrices.items()}
    matrices = {name: m - m[:, known] @ explained for name, m in halves.items()}
    return Sums(sums.deviance, sums.gradient - sums.gradient[known] @ explained, matrices)


def score_statistic(sums: Sums, variance: str) -> float:
    """Return the size of a term's `adjusted` score, against one of its matrices."""
    return float(np.square(sums.gradient @ _whitening(sums.matrices[variance])).sum())


def with_errors(fit: Fit, sample: SampleDesign, free: slice = slice(None)) -> Algorithm[Fit]:
    """Add the sandwich of the `free` coefficients, I^-1 M I^-1, where the sample needs it.

    A ridge penalty counts as a prior, which adds to both I and M.
    """
    if not sample.needs_sandwich:
        return replace(fit, information=fit.information[free, free])
    correction = sample.correction(len(fit.features[free]))
    [sums] = yield [Probe(fit.features, fit.coefficients, matrices="MD" if fit.is_firth else "M")]
    basis = _whitening(fit.information[free, free], 0)
    prior = 0 if fit.penalty is None else fit.penalty / correction
    filling = basis.T @ (sums.matrices["M"] + prior)[free, free] @ basis
    if fit.is_firth:
        # A separated level has next to no residuals, so only their ratio can be carried over.
        values, vectors = np.linalg.eigh(basis.T @ sums.matrices["D"] @ basis)
        root = vectors / np.sqrt(values.clip(NEGLIGIBLE**2)) @ vectors.T
        filling = root @ filling @ root
    # The residuals of a level that one patient holds sum to 0, which would pass for certainty.
    values, vectors = np.linalg.eigh(filling)
    factor = basis @ vectors * np.sqrt(np.where(values < NEGLIGIBLE, 1, values) * correction)
    return replace(fit, sandwich=factor @ factor.T)


def _whitening(matrix: Floats, least: float = NEGLIGIBLE) -> Floats:
    """Return B with B' A B = 1, over the directions in which the matrix A is not negligible."""
    scales = 1 / np.sqrt(np.maximum(matrix.diagonal(), 1e-300))
    values, vectors = _eigen(matrix * scales * scales[:, None])
    kept = values > least
    return np.asarray(scales[:, None] * vectors[:, kept] / np.sqrt(values[kept]))


def _eigen(matrix: Floats) -> tuple[Floats, Floats]:
    """Most terms have one feature. A matrix that is not finite has no direction to keep."""
    if len(matrix) == 1 or not math.isfinite(matrix.sum()):
        return matrix.sum(axis=0), np.eye(len(matrix))
    return np.linalg.eigh(matrix)
