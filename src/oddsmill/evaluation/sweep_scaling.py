"""The two scalings of `sweep`: match each score's mean, or check that the formula fits."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import polars as pl

from oddsmill.evaluation.decisions import Prevalences, as_column
from oddsmill.evaluation.points import logistic
from oddsmill.evaluation.sampling import Sampling
from oddsmill.kernels.arrays import Floats
from oddsmill.risks import mean_matching, misfit
from oddsmill.risks.scaling import ONE_SITE, scaled_by
from oddsmill.stats import odds
from oddsmill.studies.study import Observations
from oddsmill.studies.survey import Survey

# The formula is judged on counts in narrow bins, which the sweep's own pass takes at no cost for a
# record. A risk's odds lie within 1.6% of those at the middle of its bin.
BIN_WIDTH = 1 / 32
_LOG_ODDS = np.arange(-30, 30, BIN_WIDTH)
BIN_EDGES = logistic(_LOG_ODDS)
BIN_MIDDLES: Floats = np.append(0, logistic(_LOG_ODDS + BIN_WIDTH / 2))


class RiskSummaries:
    """What `score` finds its shift from, for each score; and the cases among the records."""

    def __init__(self, sampling: Sampling | None) -> None:
        self._sampling = sampling
        self.summaries: list[pl.DataFrame] = []
        self.records = self.cases = 0

    def add(self, seen: Observations) -> None:
        if self._sampling:
            seen = self._sampling.counted(seen)
        weights = seen.weights if len(seen.weights) else None
        summaries = [mean_matching.summarise(risks, ONE_SITE, weights) for risks in seen.scores]
        self._include(summaries, seen.records, seen.cases)

    def merge(self, later: "RiskSummaries") -> None:
        if later.summaries:
            self._include(later.summaries, later.records, later.cases)

    def _include(self, summaries: list[pl.DataFrame], records: int, cases: int) -> None:
        self.summaries = list(map(mean_matching.merge, self.summaries, summaries)) or summaries
        self.records += records
        self.cases += cases


def match_means(
    survey: Survey, prevalences: Sequence[Prevalences], sampling: Sampling | None
) -> list[Prevalences]:
    """Give each score's prevalences the shift that makes its mean risk the prevalence."""
    found = survey.collect("Matching", functools.partial(RiskSummaries, sampling))
    matched = []
    for name, summary, own in zip(survey.study.names, found.summaries, prevalences, strict=True):
        if own.scales:
            ratios = mean_matching.solve_each(summary, own.scaled.ravel().tolist(), name)
            matched.append(dataclasses.replace(own, matched_ratios=as_column(ratios)))
            continue
        # The risks stay as they are, and the shift tells which prevalence they carry.
        prevalence = found.cases / found.records or own.clinical.item()
        [ratio] = mean_matching.solve_each(summary, [prevalence], name)
        matched.append(dataclasses.replace(own, training=odds.implied_training(prevalence, ratio)))
    return matched


def check_formula(
    name: str,
    weights: Floats,
    squares: Floats,
    prevalences: Prevalences,
    observed: float | None,
    tests: int,
) -> None:
    """Stop if the formula does not fit the records. The grid's prevalences may be what-ifs.

    `weights` and `squares` are the sums in each bin of the records' weights and their squares.
    With outcomes, the mean must be right at the `observed` prevalence, however the cases and the
    controls were sampled. With none, it is enough that some prevalence within the grid could fit.
    """
    training = prevalences.training
    assert training is not None

    def scaled_to(prevalence: float) -> list[misfit.ScaledRisks]:
        risks = scaled_by(BIN_MIDDLES, odds.odds_ratio(training, prevalence))
        records, total = weights.sum(), (weights * risks).sum()
        gaps = (squares * (risks - prevalence) ** 2).sum()
        return [misfit.ScaledRisks(prevalence, records, total, gaps, squares.sum() / records)]

    if observed is not None:
        at_observed = scaled_to(observed)
        if misfit.misfits(at_observed, tests):
            gap = misfit.describe_gap(name, at_observed, ", the records' own prevalence")
            raise misfit.MisfitError(
                f"{gap}, so there is no result. To shift the risks until their mean is the "
                "prevalence, give `scaling='mean'`.\nTo see what the formula would flag all the "
                "same, give `scaling='formula'`."
            )
        return
    grid = [scaled_to(p) for p in dict.fromkeys(prevalences.clinical.ravel().tolist())]
    sides = {scaled.mean > scaled.prevalence for [scaled] in grid}
    # Near a prevalence of 1/2 no mean can be far above it, so one wide miss is enough.
    missed = [scaled for scaled in grid if misfit.misfits(scaled, tests)]
    if len(sides) == 1 and missed:
        others = " (it misses the other prevalences too)" if len(grid) > 1 else ""
        raise misfit.sample_or_selection(misfit.describe_gap(name, missed[0]) + others)
