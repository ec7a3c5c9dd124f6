"""Maximum-likelihood binormal fits on ordered categories (Dorfman and Alf).

Continuous scores are first reduced to runs of one class, which hold all that the ranks say about
the curve (Metz, Herman and Shen). Each cut touches only two categories, so Newton's method solves
a tridiagonal system for the cuts, and what is left is two by two.

With patients or sampling weights that likelihood is no true one. Its peak is still consistent, and
its errors are then the sandwich, from each record's influence on a and ln b.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, solveh_banded
from scipy.special import ndtr, ndtri

from oddsmill.evaluation.curve import Curve
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.stats.binormal import Binormal
from oddsmill.system.classes import dataclass

# More runs than this are joined into as many categories, of equal size along the curve.
MOST_CATEGORIES = 20_000
MOST_STEPS = 200
NUDGE = 1e-6
CONVERGED = "converged"
DEGENERATE = "degenerate"
NOT_CONVERGED = "not converged"
NAN = math.nan


@dataclass(frozen=True)
class BinormalFit:
    """Unless `status` is "converged", the numbers are NaN."""

    kind: str
    a: float = NAN
    b: float = NAN
    auc: float = NAN
    a_se: float = NAN
    b_se: float = NAN
    auc_se: float = NAN
    correlation: float = NAN
    log_likelihood: float = NAN
    categories: int = 0
    status: str = CONVERGED


class Newton(NamedTuple):
    """A step of Newton's method."""

    of_cuts: Floats
    of_curve: Floats  # for a and ln b
    gain: float
    covariance: Floats | None  # of a and ln b, if this is a peak
    retreats: Floats  # how far each best cut falls as a, and as ln b, rises


class Peak(NamedTuple):
    model: Binormal
    cuts: Floats
    log_likelihood: float
    covariance: Floats
    retreats: Floats


def fit_binormal(curve: Curve, kind: str) -> BinormalFit:
    # The likelihood is conditional on the class, so only the weights within a class matter.
    scales = np.divide(curve.records, (curve.controls, curve.cases))
    counts, categories = _categories(curve)
    counts *= scales
    size, area = counts.shape[1], curve.area_and_variance[0].item()
    if _is_degenerate(counts, kind) or (kind == "proper" and area <= 0.5):
        return BinormalFit(kind, categories=size, status=DEGENERATE)
    distance = float(ndtri(area))
    starts = [(distance * math.sqrt(2), 1.0)]
    if kind == "proper":
        # This likelihood can have several peaks, and one is often on the edge, at a = 0.
        on_edge = math.tan(math.pi / 2 * (1 - area))
        starts += [(distance * math.hypot(1, b), b) for b in (0.5, 2.0)]
        starts = [*((0.0, on_edge**power) for power in (1, -1, 2, -2)), *starts]
    best = None
    for a, b in starts:
        with np.errstate(all="ignore"):
            found = _climb(Binormal(kind, a, b), counts)
        if found and found.log_likelihood > (best.log_likelihood + 1e-6 if best else -math.inf):
            best = found
    if best is None:
        return BinormalFit(kind, categories=size, status=NOT_CONVERGED)
    covariance = best.covariance
    if curve.units:
        influences = (_influences(best, counts) * scales)[:, :, categories]
        sums = [curve.unit_sums(controls, cases[1::2]) for controls, cases in influences]
        covariance = np.array([[curve.units.covariance(a, b)[0] for a in sums] for b in sums])
    return _summarise(best.model, covariance, best.log_likelihood, size)


def _categories(curve: Curve) -> tuple[Floats, Integers]:
    """Return the controls and the cases in each category, from the lowest, and each slot's."""
    by_slot = np.array(curve.by_slot(), float)
    used = np.flatnonzero(by_slot.any(axis=0))
    classes = (by_slot[0, used] > 0) + 2 * (by_slot[1, used] > 0)
    firsts = used[(np.diff(classes, prepend=0) != 0) | (classes == 3)]
    counts: Floats = np.add.reduceat(by_slot, firsts, axis=1)
    if counts.shape[1] > MOST_CATEGORIES:
        places = (np.cumsum(_shares(counts)) * (MOST_CATEGORIES - 1)).astype(np.int64)
        firsts = firsts[np.diff(places, prepend=-1) > 0]
        counts = np.add.reduceat(by_slot, firsts, axis=1)
    return counts, np.searchsorted(firsts[1:], np.arange(by_slot.shape[1]), "right")


def _shares(counts: Floats) -> Floats:
    return np.asarray((counts / counts.sum(axis=1, keepdims=True)).mean(axis=0))


def _is_degenerate(counts: Floats, kind: str) -> bool:
    """Tell whether the points fit a limit of the curves, or are too few to fix two parameters."""
    reached = np.cumsum(counts, axis=1)
    below = reached[:, :-1]
    inside = (below > 0) & (below < reached[:, -1:])
    if kind == "proper":
        return counts.shape[1] < 3 or not inside.all(axis=0).any()
    # One level stretch, or one upright one, is the limit as b goes to 0 or to infinity.
    return any(len(set(below[1 - axis][inside[axis]])) < 2 for axis in (0, 1))


def _masses(model: Binormal, cuts: Floats) -> Floats:
    """Return each category's probability in each class, from whichever tail is more exact."""
    above, below = model.fractions(cuts, 1, ndtr), model.fractions(cuts, -1, ndtr)
    is_high = np.pad(above < 0.5, [(0, 0), (0, 1)], constant_values=True)
    return np.where(
        is_high, -np.diff(above, prepend=1, append=0), np.diff(below, prepend=0, append=1)
    )


def _log_likelihood(model: Binormal, cuts: Floats, counts: Floats) -> float:
    masses = _masses(model, cuts)
    if not ((masses >= 0).all() and (np.diff(cuts) > 0).all()):
        return -math.inf
    return float(np.sum(counts[counts > 0] * np.log(masses[counts > 0])))


def _first_cuts(model: Binormal, counts: Floats) -> Floats:
    """Place the cuts so that both classes together fill the categories as observed."""
    span = np.linspace(-8, 8, 2001)
    grid = np.unique(model.before_turn(np.append(span, (model.a + span) / model.b)))
    below = model.fractions(grid, -1, ndtr).mean(axis=0)
    wanted = np.cumsum(_shares(counts))[:-1]
    return np.asarray(np.interp(wanted, np.maximum.accumulate(below), grid))


def _moved(model: Binormal, by: Floats) -> Binormal:
    return Binormal(model.kind, model.a + by[0], model.b * math.exp(by[1]))


def _climb(model: Binormal, counts: Floats) -> Peak | None:
    """Maximise from a start. A proper curve that starts at a = 0 stays there."""
    free = slice(int(model.kind == "proper" and model.a == 0), 2)
    cuts = _first_cuts(model, counts)
    reached = _log_likelihood(model, cuts, counts)
    for _ in range(MOST_STEPS):
        try:
            cut_step, step, gain, covariance, retreats = _newton(model, cuts, counts, free)
        except (LinAlgError, ValueError):
            return None
        scale = 1 / max(2 * abs(step[0]) / (1 + abs(model.a)), 2 * abs(step[1]), 1)
        for _ in range(30):
            moved = (_moved(model, scale * step), cuts + scale * cut_step)
            found = _log_likelihood(*moved, counts)
            if found >= reached:
                model, cuts = moved
                break
            scale /= 2
        # With many records, rounding hides a small gain.
        if gain < 1e-12 or not found > reached:
            if gain > 1e-3 or covariance is None:
                return None
            return Peak(model, cuts, max(found, reached), covariance, retreats)
        reached = found
    return None


def _newton(model: Binormal, cuts: Floats, counts: Floats, free: slice) -> Newton:
    masses = np.where(counts > 0, _masses(model, cuts), 1)
    pulls, stiffness = np.diff(counts / masses), counts / masses**2
    first = model.gradients(cuts)
    nudged = [model.gradients(cuts + NUDGE) - model.gradients(cuts - NUDGE)]
    for by in NUDGE * np.eye(2):
        nudged.append(_moved(model, by).gradients(cuts) - _moved(model, -by).gradients(cuts))
    second = np.sum(np.array(nudged) * pulls, axis=2) / (2 * NUDGE)
    by_cut, of_masses = first[0], -np.diff(first[1:], prepend=0, append=0)

    diagonal = np.sum((stiffness[:, :-1] + stiffness[:, 1:]) * by_cut**2, axis=0)
    beside = np.append(0, -np.sum(stiffness[:, 1:-1] * by_cut[:, :-1] * by_cut[:, 1:], axis=0))
    border = np.sum(by_cut * np.diff(stiffness * of_masses), axis=1) - second[0, 1:]
    corner = np.einsum("ick,jck,ck->ij", of_masses, of_masses, stiffness) - second[1:, 1:].sum(-1)
    gradient = np.sum(first * pulls, axis=1)
    sides, is_peak = np.vstack([gradient[0], border]).T, True
    try:
        solved = solveh_banded([beside, diagonal - second[0, 0]], sides)
    except LinAlgError:
        solved, is_peak = solveh_banded([beside, diagonal + np.abs(second[0, 0])], sides), False
    through_cuts = np.einsum("ik,kj->ij", border, solved)
    pull = gradient[1:].sum(axis=1) - through_cuts[:, 0]
    sizes, directions = np.linalg.eigh((corner - through_cuts[:, 1:])[free, free])
    inverse = np.zeros((2, 2))
    inverse[free, free] = directions / np.maximum(np.abs(sizes), 1e-9) @ directions.T
    step = inverse @ pull
    gain = float(np.sum(gradient[0] * solved[:, 0]) + pull @ step)
    is_peak = is_peak and sizes.min() > 1e-6
    retreats = solved[:, 1:]
    return Newton(
        solved[:, 0] - retreats @ step, step, gain, inverse if is_peak else None, retreats
    )


def _influences(peak: Peak, counts: Floats) -> Floats:
    """Return how far one record moves a and ln b, by its class and category, about their mean."""
    gradients = peak.model.gradients(peak.cuts)
    with_cuts = gradients[1:] - peak.retreats.T[:, None] * gradients[0]
    masses = np.where(counts > 0, _masses(peak.model, peak.cuts), 1)
    scores = -np.diff(with_cuts, prepend=0, append=0) / masses
    scores -= np.sum(scores * counts, axis=2, keepdims=True) / counts.sum(axis=1, keepdims=True)
    return np.asarray(np.einsum("ij,jck->ick", peak.covariance, scores))


def _summarise(model: Binormal, covariance: Floats, reached: float, size: int) -> BinormalFit:
    nudges = NUDGE * np.eye(2)
    slopes = np.array([_moved(model, by).area - _moved(model, -by).area for by in nudges])
    a_se, log_b_se = (math.sqrt(max(variance, 0)) or NAN for variance in np.diag(covariance))
    # A proper curve is the same for a and -a.
    sign = -1 if model.kind == "proper" and model.a < 0 else 1
    return BinormalFit(
        model.kind,
        a=float(sign * model.a),
        b=model.b,
        auc=model.area,
        a_se=a_se,
        b_se=model.b * log_b_se,
        auc_se=math.sqrt(max(slopes @ covariance @ slopes, 0)) / (2 * NUDGE),
        correlation=float(sign * covariance[0, 1] / (a_se * log_b_se)),
        log_likelihood=reached,
        categories=size,
    )
