"""Exact binomial limits for shares that are judged many at a time. Counts need not be whole.

`tail` is the chance that is allowed on each side of one share. SciPy has these functions, but
importing it would add half to the time of a small audit.
"""

import math
from collections.abc import Callable
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from oddsmill.stats.estimates import Floats

DEPTH, MOST_STEPS = 20, 30
_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def tail_for(confidence: float, shares: int) -> float:
    """Bonferroni's rule: all the shares' intervals then hold together at this confidence."""
    return (1 - confidence) / (2 * shares)


def exact_interval(share: Floats, count: Floats, tail: float) -> tuple[Floats, Floats]:
    """Return the interval of Clopper and Pearson. With no count, it runs from 0 to 1."""
    hits = np.stack([share * count, (1 - share) * count])
    a, b = np.where(hits > 0, hits, 1), hits[::-1] + 1
    log_odds = _solve(partial(_log_beta_tail, a, b), tail, np.log(a / b), np.sqrt(1 / a + 1 / b))
    lower = np.where(hits > 0, np.exp(-np.logaddexp(0, -log_odds)), 0)
    return lower[0], 1 - lower[1]


def limits(centre: float, count: Any, tail: float) -> tuple[Floats, Floats]:
    """Return the shares beyond which `exact_interval` leaves out the centre."""
    centres, counts = np.broadcast_arrays([[centre], [1 - centre]], count)
    # Where a share of 0 is no surprise, there is no limit.
    has_limit, lower = (1 - centres) ** counts < tail, np.zeros(counts.shape)
    p, n = np.minimum(centres[has_limit], 1 - 1e-12), counts[has_limit]
    against, spread = np.log((1 - p) / p), np.sqrt(n * p * (1 - p) + 0.1)
    hits = _solve(lambda k: _log_beta_tail(n - k, k + 1, against), tail, n * p, spread, least=0)
    lower[has_limit] = hits / n
    return lower[0], 1 - lower[1]


def usual_share(share: Floats, count: Floats, tail: float) -> float:
    """Pool the shares but the outliers, so that one of those cannot make others seem so too.

    The farthest is left out in turn, until the rest agree. Distance is from the share that most
    intervals hold, since a group with most of the volume pulls the pool to itself. Where no
    majority agrees, the groups simply differ, and the median by volume stands for them.
    """
    (low, high), kept = exact_interval(share, count, tail), np.ones(len(share), np.bool_)
    holding = np.sort(low).searchsorted(share, "right") - np.sort(high).searchsorted(share)
    common = share[np.lexsort((count, holding))[-1]]
    while 2 * kept.sum() > len(share):
        centre = float(share[kept] @ count[kept] / count[kept].sum())
        gaps, apart = (np.where(kept, np.maximum(low - x, x - high), 0) for x in (centre, common))
        if gaps.max() <= 0:
            return centre
        kept[(apart if apart.max() > 0 else gaps).argmax()] = False
    order = np.argsort(share, kind="stable")
    middles = np.cumsum(count[order]) - count[order] / 2
    return float(np.interp(count.sum() / 2, middles, share[order])) or centre


def _log_beta_tail(a: Floats, b: Floats, log_odds: Floats) -> Floats:
    """The incomplete beta function below its mean, by the continued fraction of DLMF 8.17.22."""
    log_x, log_complement = -np.logaddexp(0, -log_odds), -np.logaddexp(0, log_odds)
    x, both, rest = np.exp(log_x), a + b, np.ones(a.shape)
    for m in range(DEPTH, -1, -1):
        rest = 1 - (a + m) * (both + m) * x / ((a + 2 * m) * (a + 2 * m + 1) * rest)
        if m:
            rest = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m) * rest)
    front = a * log_x + b * log_complement + _log_gamma(both) - _log_gamma(a + 1) - _log_gamma(b)
    return np.asarray(front - np.log(rest))


def _solve(
    log_tail: Callable[[Floats], Floats],
    tail: float,
    mean: Floats,
    spread: Floats,
    least: float = -math.inf,
) -> Floats:
    """Newton's method from the normal quantile. It needs no bracket: a log tail is concave."""
    x, nudge = mean + NormalDist().inv_cdf(tail) * spread, 1e-3 * spread
    for _ in range(MOST_STEPS):
        x = np.maximum(x, least)
        here, below = log_tail(np.stack([x, x - nudge]))
        gap = here - math.log(tail)
        x = x - gap * nudge / (here - below)
        if (abs(gap) < 1e-4).all():
            break
    return x
