"""Sweep records: lay out each score's thresholds, count, and fill the tables."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.evaluation.curve import Curve
from oddsmill.evaluation.decisions import Prevalences
from oddsmill.evaluation.grid import NO_EDGES, Cuts, GridCounts, Reached
from oddsmill.evaluation.grid_tables import Labels, stacked
from oddsmill.evaluation.ranking import gather_cases, rank_sample
from oddsmill.evaluation.sweep_layout import Layout, SweepGrid
from oddsmill.evaluation.sweep_scaling import BIN_EDGES, check_formula, match_means
from oddsmill.options.kinds import Scaling
from oddsmill.studies.survey import Survey

BY_GROUP = ("sweep", "best")
# These serve mostly the report, so a result in memory fills them when they are asked for.
DEFERRED = ("equivalent", "histograms")
Tables = dict[str, pa.Table | Callable[[], pa.Table]]
Counted = tuple[Layout, Reached, Mapping[str, Any]]  # of one score, with its first columns


def sweep_records(
    survey: Survey, grid: SweepGrid, prevalences: Sequence[Prevalences], scaling: Scaling | None
) -> tuple[Tables, dict[str, Any]]:
    """Take each score's prevalences. Return the tables, and the facts for `_run.json`."""
    study, facts, workers = survey.study, dict[str, Any](), survey.run.settings.workers
    # The empirical best threshold needs the curves, and sampling weights need their unit.
    curves: Sequence[Curve | None] = [None] * len(study.names)
    needs_curves, sampling = grid.utilities and study.outcome, None
    if needs_curves or study.sampling_weight:
        gathered = gather_cases(survey, calibrates=False)
        sampling = gathered.sampling
        if needs_curves:
            curves = rank_sample(survey, gathered, pairs=False, holds_rows=False).curves
        del gathered
    if scaling == "mean":
        prevalences = match_means(survey, prevalences, sampling)
        ratios = (own.odds_ratios.ravel().tolist() for own in prevalences)
        facts["odds_ratios"] = dict(zip(study.names, ratios, strict=True))
    layouts = [
        Layout(grid, own, curve, sampling.unit if sampling else 1)
        for own, curve in zip(prevalences, curves, strict=True)
    ]
    checked = [layout for layout in layouts if layout.uses_formula and not scaling]
    whole, grouped = [], []
    for layout in layouts:
        edges = BIN_EDGES if layout in checked else NO_EDGES
        whole.append(Cuts(layout.thresholds, layout.odds_ratios, edges, workers))
        if study.by:
            some = {name: own for name, own in layout.thresholds.items() if name in BY_GROUP}
            grouped.append(Cuts(some, layout.odds_ratios, NO_EDGES, workers))
    size = max(2 * cuts.steps for cuts in whole) * (8 if study.by else 1)
    threads = max(workers // len(survey.engine.partitions), 1)
    start = functools.partial(GridCounts, whole, grouped, sampling, threads)
    counts = survey.collect("Sweeping", start, size)

    records, cases = survey.counts.records, survey.counts.cases
    if sampling:
        records, cases = counts.whole[0].sum(axis=1).tolist()
    observed = facts["observed_prevalence"] = cases / records if study.outcome else None
    if sampling and study.outcome:
        sampling.check_totals(cases, records - cases)
    keys, of_all, of_groups = sorted(survey.counts.groups), list[Counted](), list[Counted]()
    names = [survey.counts.groups[key] or None for key in keys]
    groups = Labels(names, np.arange(len(keys))[:, None, None])
    for score, (name, layout, cuts) in enumerate(zip(study.names, layouts, whole, strict=True)):
        if layout in checked:
            weights = cuts.binned(counts.whole[score][0]).astype(np.float64)
            squares: Any = weights
            if sampling:
                squares = cuts.binned(counts.squares[score]) * (sampling.heaviest / sampling.unit)
            check_formula(name, weights, squares, prevalences[score], observed, len(checked))
        of_all.append((layout, Reached(cuts, counts.whole[score][:, None]), {"score": name}))
        if study.by:
            reached = Reached(grouped[score], counts.by_group(score, keys))
            of_groups.append((layout, reached, {"score": name, "group": groups}))
    tables: Tables = {}
    for name in layouts[0].thresholds:
        fill = functools.partial(_fill, name, of_all)
        tables[name] = fill if name in DEFERRED else fill()
    for name in [name for name in BY_GROUP if study.by and name in tables]:
        tables[f"{name}_by_group"] = _fill(name, of_groups)
    return tables, facts


def _fill(name: str, scores: Sequence[Counted]) -> pa.Table:
    return stacked(layout.table(name, reached, labels) for layout, reached, labels in scores)
