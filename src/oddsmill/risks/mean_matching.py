"""Find the shift of the log-odds that makes the mean risk equal the prevalence.

One pass summarises the risks by `kernels.moments`, and the shift is solved on that summary.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels import moments
from oddsmill.kernels.arrays import ConstCodes, ConstFloats, ConstIntegers, allocate
from oddsmill.sources.values import number_words
from oddsmill.system.imports import pl

SUMS = [f"sum_{order}" for order in range(moments.MOMENTS)]
# Weights that add up to more than the kernel takes have their low bits summed apart.
MOST_WEIGHT, LOW_BITS = 1 << 42, 12
# A table for every row takes longer to get from the system than to use.
USUAL_KEYS = 1 << 16


def summarise(
    risks: ConstFloats, sites: ConstCodes, weights: ConstIntegers | None = None
) -> pl.DataFrame:
    if weights is not None and weights.sum() >= MOST_WEIGHT:
        high, low = (summarise(risks, sites, part) for part in divmod(weights, 1 << LOW_BITS))
        return merge(high.with_columns(pl.col(SUMS) * (1 << LOW_BITS)), low)
    rows = len(risks)
    keys, offsets = allocate(rows, np.int64), allocate(rows, np.float64)
    moments.bin_risks(risks, sites, keys, offsets)
    groups = allocate(rows, np.int32)
    firsts = number_words(keys, groups, min(rows, USUAL_KEYS), base=-1)
    firsts = number_words(keys, groups, rows, base=-1) if firsts is None else firsts
    assert firsts is not None
    sums = np.zeros((2, len(firsts), moments.MOMENTS), np.int64)

    def frame(part: int) -> pl.DataFrame:
        return pl.DataFrame(sums[part], schema=SUMS, orient="row").cast(pl.Int128)

    if weights is None:
        moments.add_moments(groups, offsets, sums[0].ravel())
        return frame(0).with_columns(key=keys[firsts])
    moments.add_weighted_moments(groups, offsets, weights, sums[0].ravel(), sums[1].ravel())
    return (frame(0) * (1 << moments.LOW_BITS) + frame(1)).with_columns(key=keys[firsts])


def merge(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([first, second]).group_by("key").sum().select(*SUMS, "key")


def solve(summary: pl.DataFrame, prevalences: Sequence[float], name: str) -> tuple[float, ...]:
    """Return each site's odds ratio."""
    keys, sums = _in_order(summary)
    bins = keys & ((1 << moments.BIN_BITS) - 1)
    bounds = np.searchsorted(keys >> moments.BIN_BITS, np.arange(len(prevalences) + 1))
    ratios = []
    for site, prevalence in enumerate(prevalences):
        rows = slice(bounds[site], bounds[site + 1])
        where = f" in row {site + 1} of the prevalence table" if len(prevalences) > 1 else ""
        ratios.append(_solve(bins[rows], sums[rows], prevalence, name, where))
    return tuple(ratios)


def solve_each(summary: pl.DataFrame, prevalences: Sequence[float], name: str) -> list[float]:
    """Return the odds ratio for each prevalence, from a summary with no sites."""
    bins, sums = _in_order(summary)
    return [_solve(bins, sums, prevalence, name, "") for prevalence in prevalences]


def _in_order(summary: pl.DataFrame) -> tuple[ConstIntegers, ConstFloats]:
    summary = summary.sort("key")
    return summary["key"].to_numpy(), summary.select(SUMS).cast(pl.Float64).to_numpy(order="c")


def _solve(bins: ConstIntegers, sums: ConstFloats, mean: float, name: str, where: str) -> float:
    """With no rows, the ratio is 1."""
    ratio = moments.solve_odds_ratio(bins, sums.ravel(), mean) if len(bins) else 1.0
    if math.isnan(ratio):
        raise InputError(
            f"No shift gives {name!r} a mean risk of {mean:g}{where}: too many of its risks are "
            "exactly 0 or 1. Use `scaling='formula'`."
        )
    return ratio
