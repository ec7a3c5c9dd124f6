"""Sweep records: lay out each score's thresholds, count, and fill the tables."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from oddsmill.evaluation import decisions
from oddsmill.evaluation.curve import Curve
from oddsmill.evaluation.decisions import PrevalencePoint, as_column
from oddsmill.evaluation.grid import NO_EDGES, Cuts, GridCounts
from oddsmill.evaluation.ranking import gather_cases, rank_sample
from oddsmill.evaluation.sweep_scaling import BIN_EDGES, check_formula, match_means
from oddsmill.evaluation.tables import Frames, labelled, stack_tables
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.options.kinds import Scaling
from oddsmill.risks.scaling import scaled_by
from oddsmill.risks.utilities import Utilities
from oddsmill.risks.worth import worth
from oddsmill.studies.survey import Survey
from oddsmill.system.classes import dataclass

BY_GROUP = ("sweep", "best")


@dataclass(frozen=True)
class SweepGrid:
    thresholds: Floats
    bin_edges: Floats
    utilities: Utilities | None
    prevalences: Sequence[Sequence[PrevalencePoint]]  # for each score, one for each prevalence


def sweep_records(
    survey: Survey, grid: SweepGrid, scaling: Scaling | None
) -> tuple[Frames, dict[str, Any]]:
    """Return the tables, and the facts for `_run.json`."""
    study, facts, prevalences = survey.study, dict[str, Any](), grid.prevalences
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
        ratios = ([point.odds_ratio for point in points] for points in prevalences)
        facts["odds_ratios"] = dict(zip(study.names, ratios, strict=True))
    layouts = [
        _Layout(survey, grid, points, curve, sampling.unit if sampling else 1)
        for points, curve in zip(prevalences, curves, strict=True)
    ]
    checked = [layout for layout in layouts if layout.uses_formula and not scaling]
    whole = [
        lay.cuts(list(lay.parts), BIN_EDGES if lay in checked else NO_EDGES) for lay in layouts
    ]
    grouped = [layout.cuts(BY_GROUP, NO_EDGES) for layout in layouts if study.by]
    size = max(2 * cuts.steps for cuts in whole) * (8 if study.by else 1)
    counts = survey.collect(
        "Sweeping", functools.partial(GridCounts, whole, grouped, sampling), size
    )

    records, cases = counts.whole[0].sum(axis=1).tolist()
    observed = facts["observed_prevalence"] = cases / records if study.outcome else None
    if sampling and study.outcome:
        sampling.check_totals(cases, records - cases)
    keys, parts = sorted(survey.counts.groups), []
    groups = pl.Series([survey.counts.groups[key] or None for key in keys], dtype=pl.String)
    for score, (name, layout, cuts) in enumerate(zip(study.names, layouts, whole, strict=True)):
        if layout in checked:
            weights = cuts.binned(counts.whole[score][0]).astype(np.float64)
            squares: Any = weights
            if sampling:
                squares = cuts.binned(counts.squares[score]) * (sampling.heaviest / sampling.unit)
            check_formula(name, weights, squares, prevalences[score], observed, len(checked))
        flagged = cuts.flagged(counts.whole[score][:, None])
        parts.append(labelled(layout.tables(list(layout.parts), *flagged), score=name))
        if study.by:
            flagged = grouped[score].flagged(counts.by_group(score, keys))
            for table, frame in layout.tables(BY_GROUP, *flagged).items():
                places = np.arange(len(keys)).repeat(frame.height // len(keys))
                parts.append(labelled({table: frame}, score=name, group=groups.gather(places)))
    return stack_tables(parts), facts


class _Layout:
    """The thresholds on scaled risk that one score's tables need: prevalences by thresholds."""

    def __init__(
        self,
        survey: Survey,
        grid: SweepGrid,
        prevalences: Sequence[PrevalencePoint],
        curve: Curve | None,
        unit: Any,
    ) -> None:
        """`unit` is what a count of 1 stands for. As an integer, it leaves counts whole."""
        self._run, self._has_outcomes = survey.run, survey.study.outcome is not None
        self._grid, self._prevalences, self._unit = grid, prevalences, unit
        # The closed form of the best threshold moves risks to the observed prevalence.
        first, rows = prevalences[0], (len(prevalences), 1)
        has_target = curve is not None or not math.isnan(first.clinical)
        self.uses_formula = bool(first.training and has_target)
        self.parts = {
            "sweep": np.tile(grid.thresholds, rows),
            "best": np.array([self._best(point, curve) for point in prevalences]),
            # The last bin holds its upper edge too.
            "histograms": np.tile(np.append(grid.bin_edges[:-1], np.inf), rows),
        }
        if first.scaled:
            scaled = [scaled_by(grid.thresholds, point.odds_ratio) for point in prevalences]
            self.parts["equivalent"] = np.array(scaled)

    def cuts(self, parts: Sequence[str], edges: Floats) -> Cuts:
        ratios = as_column(self._prevalences, "odds_ratio").ravel()
        return Cuts(np.hstack([self.parts[part] for part in parts]), ratios, edges, self._run)

    def tables(self, parts: Sequence[str], flagged: Integers, totals: Integers) -> Frames:
        """Take counts of records and of cases, each by group, prevalence and threshold."""
        ends = np.cumsum([self.parts[part].shape[1] for part in parts])
        return {
            part: decisions.to_frame(
                self._histograms(-np.diff(counts))
                if part == "histograms"
                else self._measures(part, counts, totals)
            )
            for part, counts in zip(parts, np.split(flagged, ends[:-1], axis=-1), strict=True)
            if counts.size
        }

    def _best(self, point: PrevalencePoint, curve: Curve | None) -> list[float]:
        if self._grid.utilities is None:
            return []
        rud = self._grid.utilities.rud
        if curve is None:
            return [point.best_threshold(rud)]
        if math.isnan(point.clinical):
            observed = (curve.cases / (curve.cases + curve.controls)).item()
            point = dataclasses.replace(point, given_clinical=observed)
        prevalence = point.clinical
        tp = np.cumsum(curve.case_counts[::-1])
        fp = np.cumsum(curve.control_counts[::-1])[1::2]
        benefit = prevalence * tp / curve.cases - rud * (1 - prevalence) * fp / curve.controls
        # Of thresholds that tie but for rounding, the highest flags the fewest.
        margin = 1e-14 * prevalence
        best = int(np.argmax(benefit >= benefit.max() - margin))
        [empirical] = scaled_by(curve.marks[[-1 - best]], point.odds_ratio)
        return [point.best_threshold(rud), empirical if benefit[best] > margin else np.inf]

    def _histograms(self, counts: Integers) -> dict[str, Any]:
        records, cases = counts
        return {
            "prevalence": as_column(self._prevalences, "scaled"),
            "low": self._grid.bin_edges[:-1],
            "high": self._grid.bin_edges[1:],
            "records": self._counted(records),
            "cases": self._counted(cases) if self._has_outcomes else None,
            "controls": self._counted(records - cases) if self._has_outcomes else None,
        }

    def _measures(self, part: str, flagged: Integers, totals: Integers) -> dict[str, Any]:
        (reached, tp), (records, cases) = flagged, totals
        fp, controls, utilities = reached - tp, records - cases, self._grid.utilities
        thresholds, points = self.parts[part], self._prevalences
        with np.errstate(invalid="ignore"):
            tpf, fpf = tp / cases, fp / controls if self._has_outcomes else fp * np.nan
        if part == "equivalent":
            return {
                "training_prevalence": as_column(points, "training"),
                "unscaled_threshold": self._grid.thresholds,
                "prevalence": as_column(points, "scaled"),
                "threshold": thresholds,
                "tpf": tpf,
                "fpf": fpf,
                "flagged": self._counted(reached),
            }
        clinical = as_column(points, "clinical")
        if not self._has_outcomes:
            clinical = clinical * np.nan
        elif np.isnan(clinical).any():
            clinical = cases / records
        elif len(cases) > 1:
            clinical = decisions.group_prevalences(clinical, cases, controls)
        rud: Any = utilities.rud if utilities and part == "best" else None
        rud = rud or decisions.implied_rud(thresholds, as_column(points, "mismatch"))
        columns = decisions.threshold_columns(part, points, clinical, thresholds)
        columns |= worth(tpf, fpf, clinical, rud, utilities)
        if self._has_outcomes:
            cells = map(self._counted, (tp, fp, cases - tp, controls - fp))
            columns |= zip(decisions.COUNTS, cells, strict=True)
        else:
            columns["recalls_per_1000"] = 1000.0 * reached / records
        return columns | {"flagged": self._counted(reached), "records": self._counted(records)}

    def _counted(self, counts: Integers) -> Any:
        return counts if isinstance(self._unit, int) else counts * self._unit
