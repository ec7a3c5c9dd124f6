"""Compare scores on the same records, with DeLong's variances or, by unit, Obuchowski's (1997)."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from oddsmill.evaluation.accuracy import Accuracy
from oddsmill.evaluation.bootstrap import percentile_interval
from oddsmill.evaluation.influences import paired_variance
from oddsmill.evaluation.ranking import Gaps
from oddsmill.evaluation.tables import Frames
from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.curves import AREA, PR_AREA
from oddsmill.stats.chi_square import log_p
from oddsmill.stats.estimates import Estimates, p_value
from oddsmill.stats.intervals import combine

COMPARISONS = {"score": pl.String, "against": pl.String} | dict.fromkeys(
    [kind + name for kind in ("", "pr_") for name in ("difference", "se", "low", "high", "p")],
    pl.Float64,
)


def _area_variances(scores: Sequence[Accuracy], gaps: Gaps) -> Floats:
    """Return the variance of each ROC area on the diagonal, and of each difference beside it.

    That of a difference is summed as such, so nothing cancels.
    """
    areas, errors = np.array([score.area.only()[:2] for score in scores]).T
    found, sizes = np.diag(errors**2), scores[0].curve.records[::-1, 0].tolist()
    for a, b in itertools.combinations(range(len(scores)), 2) if scores[0].curve.units else ():
        found[a, b] = found[b, a] = _paired_variance(scores[a], scores[b], AREA)
    for (a, b), squares in gaps.items():
        found[a, b] = found[b, a] = sum(
            max(gap / size - (areas[a] - areas[b]) ** 2, 0) / (size - 1) if size > 1 else math.nan
            for gap, size in zip(squares, sizes, strict=True)
        )
    return found


def comparison_tables(scores: Mapping[str, Accuracy], gaps: Gaps, paired: Floats) -> Frames:
    """`paired` holds the measures of all scores, from bootstrap samples that they share."""
    names, found, drawn = list(scores), list(scores.values()), paired[..., PR_AREA].swapaxes(0, 1)
    variances = _area_variances(found, gaps)
    rows = [
        (names[a], names[b], *_compare(found[a], found[b], variances[a, b], drawn[a] - drawn[b]))
        for a, b in itertools.combinations(range(len(names)), 2)
    ]
    frames = {"comparisons": pl.DataFrame(rows, COMPARISONS, orient="row")}
    if rows:
        areas = np.array([accuracy.area.value[0] for accuracy in found])
        joint = _joint_test(areas, variances - np.diag(np.diag(variances)))
        frames["joint_test"] = pl.DataFrame([joint], ["chi_square", "df", "p"], orient="row")
    return frames


def _paired_variance(first: Accuracy, second: Accuracy, measure: int) -> float:
    kept = first.variances[measure].kept, second.variances[measure].kept
    return paired_variance(first.curve, second.curve, kept)


def _compare(first: Accuracy, second: Accuracy, variance: float, drawn: Floats) -> tuple[Any, ...]:
    """Return the differences in ROC area and in precision-recall area, each with its test."""
    confidence, pr_areas = first.confidence, (first.estimate(PR_AREA), second.estimate(PR_AREA))
    roc = Estimates.wald(first.area.value - second.area.value, variance, confidence, -1, 1)
    pr = percentile_interval(pr_areas[0].value - pr_areas[1].value, drawn, confidence)
    if first.drawn is None:
        pr = Estimates.wald(pr.value, _paired_variance(first, second, PR_AREA), confidence, -1, 1)
    shown = pr.value
    if first.interval == "score" and first.area.se == second.area.se == 0:
        # Two scores that both separate the classes have not been shown to be equal.
        roc = combine(roc, first.area, second.area)
        pr = combine(pr, *pr_areas) if pr.se >= 0 else pr
    elif first.interval == "score" and first.curve.sampling and pr.se > 0:
        # The controls that were not sampled may have flattered one score alone.
        below, above = first.optimism[PR_AREA], second.optimism[PR_AREA]
        pr = pr._replace(low=np.maximum(pr.low - below, -1), high=np.minimum(pr.high + above, 1))
        shown = np.maximum(pr.value - below, -pr.value - above).clip(0)
    p, pr_p = p_value(*roc.only()[:2]), p_value(shown.item(), pr.se.item())
    return *roc.only(), p, *pr.only(), pr_p


def _joint_test(areas: Floats, apart: Floats) -> tuple[float, int, float]:
    """Test that all areas are equal. Return chi-square, its degrees of freedom and p."""
    differences, to_last = areas[:-1] - areas[-1], apart[:-1, -1]
    covariance = (to_last[:, None] + to_last - apart[:-1, :-1]) / 2
    if np.isnan(covariance).any():
        return math.nan, len(differences), math.nan
    sizes, directions = np.linalg.eigh(covariance)
    varies, along = sizes > 1e-12 * sizes.max(), directions.T @ differences
    freedom = int(varies.sum())
    if (np.abs(along[~varies]) > 1e-6).any():
        return math.nan, freedom, math.nan
    statistic = float(np.sum(along[varies] ** 2 / sizes[varies]))
    return statistic, freedom, math.exp(log_p(statistic, freedom))
