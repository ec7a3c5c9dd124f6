"""Where a restricted cubic spline's knots go, by the rules of `rcs` in Harrell's R package rms."""

import numpy as np

from oddsmill.regression.ranks import Ranks

FEWEST_KNOTS, USUAL_KNOTS, MOST_KNOTS = 3, 5, 20
# A number that holds this share of the records is a pile.
PILE = 0.05
# With fewer records, the outer knots are the fifth number from each end.
SMALL_SAMPLE = 100


def place_knots(ranks: Ranks, count: int) -> list[float]:
    """Return distinct, rising knots. Ties can leave fewer than `count`, or more, or too few."""
    if len(ranks.bins.least) <= count + 2:
        return ranks.bins.least[1:-1].tolist() if ranks.records > 5 else []
    total, piles = ranks.records, ranks.piles(PILE)
    start, stop, first, last = 0, total, [], []
    # A pile at an end, such as the zeros of non-smokers, gets a knot on the number next to it.
    if all(pile.start == 0 or pile.stop == total for pile in piles):
        for pile in piles:
            if pile.start == 0:
                first, start = [ranks.value(pile.stop)], ranks.tied(pile.stop).stop
            else:
                last, stop = [ranks.value(pile.start - 1)], ranks.tied(pile.start - 1).start
    tail = 0.1 if count == 3 else 0.05 if count < 7 else 0.025
    # Only while some ranks are in doubt can the two ends meet.
    among = range(start, stop) or range(total)
    inner = _inner_knots(ranks, among, count - len(first + last), tail, first, last)
    return sorted({*first, *inner, *last})


def _inner_knots(
    ranks: Ranks, among: range, count: int, tail: float, first: list[float], last: list[float]
) -> list[float]:
    def quantiles(start: float, size: int) -> list[float]:
        return [ranks.quantile(among, share) for share in np.linspace(start, 1 - tail, size)]

    knots = quantiles(tail if count > 2 else 0.5, count)
    if len(set(knots)) < min(count, FEWEST_KNOTS):
        knots = quantiles(tail, 2 * count)
        if first and len(set(knots)) < FEWEST_KNOTS:
            knots = [*first, (first[0] + last[0]) / 2, *last] if last else first + quantiles(0.5, 2)
        if len(set(knots)) < FEWEST_KNOTS:
            return []
    if count > 1 and len(among) < SMALL_SAMPLE:
        if not last:
            knots[count - 1 : count] = map(ranks.value, among[-5:-4])
        if not first:
            knots[:1] = map(ranks.value, among[4:5])
    return knots
