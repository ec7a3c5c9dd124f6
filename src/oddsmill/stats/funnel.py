"""Exact binomial limits for shares that are judged many at a time. Counts need not be whole.

`tail` is the chance that is allowed on each side of one share.
"""

from typing import Any

import numpy as np
from scipy import special

from oddsmill.stats.estimates import Floats


def tail_for(confidence: float, shares: int) -> float:
    """Bonferroni's rule: all the shares' intervals then hold together at this confidence."""
    return (1 - confidence) / (2 * shares)


def exact_interval(share: Floats, count: Floats, tail: float) -> tuple[Floats, Floats]:
    """Return the interval of Clopper and Pearson. With no count, it runs from 0 to 1."""

    def lower(share: Floats) -> Floats:
        hits = share * count
        return np.where(hits > 0, special.betaincinv(hits, count - hits + 1, tail), 0)

    return lower(share), 1 - lower(1 - share)


def limits(centre: float, count: Any, tail: float) -> tuple[Floats, Floats]:
    """Return the shares beyond which `exact_interval` leaves out the centre."""

    def lower(centre: float) -> Floats:
        # Where a share of 0 is no surprise, there is no limit.
        has_limit = (1 - centre) ** count < tail
        return np.where(has_limit, special.bdtrik(tail, count, min(centre, 1 - 1e-12)) / count, 0)

    return lower(centre), 1 - lower(1 - centre)


def usual_share(share: Floats, count: Floats, tail: float) -> float:
    """Pool the shares but the outliers, so that one of those cannot make others seem so too.

    The farthest is left out in turn, until the rest agree. Where no majority agrees, the groups
    simply differ, and the median by volume stands for them.
    """
    (low, high), kept = exact_interval(share, count, tail), np.ones(len(share), np.bool_)
    while 2 * kept.sum() > len(share):
        centre = float(share[kept] @ count[kept] / count[kept].sum())
        gaps = np.where(kept, np.maximum(low - centre, centre - high), 0)
        if gaps.max() <= 0:
            return centre
        kept[gaps.argmax()] = False
    order = np.argsort(share, kind="stable")
    middles = np.cumsum(count[order]) - count[order] / 2
    return float(np.interp(count.sum() / 2, middles, share[order])) or centre
