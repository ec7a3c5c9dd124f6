"""The tables of `evaluate`."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from oddsmill.evaluation.bootstrap import percentile_interval
from oddsmill.evaluation.calibration import Bins, Points
from oddsmill.evaluation.curve import Targets
from oddsmill.evaluation.delong import Areas
from oddsmill.evaluation.operating import operating_points
from oddsmill.evaluation.passes import Census, Rows, Sample
from oddsmill.kernels import curves
from oddsmill.kernels.arrays import Floats
from oddsmill.model.estimates import Estimate, p_value, wald
from oddsmill.studies.birads import CATEGORIES
from oddsmill.studies.groups import Names

MEASURES = ("auc", "partial_auc", "average_precision", "pr_area")
COMPARISONS = {"score": pl.String, "against": pl.String} | dict.fromkeys(
    [kind + name for kind in ("", "pr_") for name in ("difference", "se", "low", "high", "p")],
    pl.Float64,
)
Frames = dict[str, pl.DataFrame]


@dataclass
class Evaluation:
    """`drawn` holds each score's bootstrap measures, and `paired` all scores' from shared draws."""

    names: list[str]
    birads: str | None
    sample: Sample
    areas: Areas
    targets: Targets
    confidence: float
    drawn: list[Floats] | None
    paired: Floats | None

    def __post_init__(self) -> None:
        self._measures = [
            [
                percentile_interval(value, self._drawn(score, measure), self.confidence)
                for measure, value in enumerate(curve.measure(self.targets).tolist())
            ]
            for score, curve in enumerate(self.sample.curves)
        ]

    def area(self, score: int) -> Estimate:
        value, variance = self.areas.values[score], self.areas.variances[score]
        return wald(float(value), float(variance), self.confidence, 0, 1)

    def tables(self) -> Frames:
        each, scores = self.sample.curves, range(len(self.names))
        frames = {
            "auc": self._stack(pl.DataFrame(self._area_row(score)) for score in scores),
            "comparisons": pl.DataFrame(list(self._comparisons()), COMPARISONS, orient="row"),
        }
        if len(each) > 1:
            joint = [self.areas.joint_test()]
            frames["joint_test"] = pl.DataFrame(joint, ["chi_square", "df", "p"], orient="row")
        if self.targets.specificities or self.targets.sensitivities:
            frames["operating_points"] = self._stack(
                pl.DataFrame(
                    operating_points(curve, self.targets, own[curves.AREAS :], self.confidence)
                )
                for curve, own in zip(each, self._measures, strict=True)
            )
        if self.drawn:
            frames["bootstrap"] = self._stack(
                pl.DataFrame(own[: curves.AREAS], Estimate._fields, orient="row").insert_column(
                    0, pl.Series("measure", MEASURES)
                )
                for own in self._measures
            )
        frames["roc"] = self._stack(curve.roc_table() for curve in each)
        frames["precision_recall"] = self._stack(curve.precision_recall_table() for curve in each)
        return frames

    def binormal(self) -> pl.DataFrame:
        from oddsmill.evaluation.binormal import KINDS
        from oddsmill.evaluation.binormal_fit import fit_binormal

        frames = []
        for curve, variance in zip(self.sample.curves, self.areas.variances, strict=True):
            # By patient, errors grow by the same factor as that of the empirical area.
            independent = curve.area_and_variance[1]
            factor = math.sqrt(variance / independent) if independent > 0 else math.nan
            fits = pl.DataFrame([dataclasses.asdict(fit_binormal(curve, kind)) for kind in KINDS])
            frames.append(fits.with_columns(pl.col("a_se", "b_se", "auc_se") * factor))
        return self._stack(frames)

    def _drawn(self, score: int, measure: int) -> Floats:
        return self.drawn[score][:, measure] if self.drawn else np.zeros(0)

    def _area_row(self, score: int) -> dict[str, Any]:
        area, curve, own = self.area(score), self.sample.curves[score], self._measures[score]
        partial, most = own[curves.PARTIAL_AREA].value, self.targets.max_fpf
        by_chance = most**2 / 2
        return {
            **dict(zip(("auc", "se", "low", "high"), area, strict=True)),
            "average_precision": own[curves.AVERAGE_PRECISION].value,
            "pr_area": own[curves.PR_AREA].value,
            "cases": curve.cases,
            "controls": curve.controls,
            "partial_auc": partial,
            "standardised_partial_auc": (1 + (partial - by_chance) / (most - by_chance)) / 2,
        }

    def _comparisons(self) -> Iterator[tuple[Any, ...]]:
        pr_areas = [own[curves.PR_AREA].value for own in self._measures]
        drawn = (
            np.zeros((0, len(pr_areas)))
            if self.paired is None
            else self.paired[..., curves.PR_AREA]
        )
        for a, b in itertools.combinations(range(len(self.names)), 2):
            difference = float(self.areas.values[a] - self.areas.values[b])
            roc = wald(difference, float(self.areas.apart[a, b]), self.confidence, -1, 1)
            gaps = drawn[:, a] - drawn[:, b]
            pr = percentile_interval(pr_areas[a] - pr_areas[b], gaps, self.confidence)
            yield self.names[a], self.names[b], *roc, p_value(*roc[:2]), *pr, p_value(*pr[:2])

    def _stack(self, frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """Stack the scores' frames. For the radiologists, a threshold gets its category."""
        named = []
        for name, frame in zip(self.names, frames, strict=True):
            if self.birads and "threshold" in frame.columns:
                category = pl.col("threshold").replace_strict(CATEGORIES, default=None)
                frame = frame.with_columns(
                    category=category if name == self.birads else pl.lit(None, pl.String)
                )
            named.append(frame.select(pl.lit(name).alias("score"), pl.all()))
        return pl.concat(named)


def calibration_tables(
    names: list[str], census: Census, rows: Rows | None, groups: Names, confidence: float
) -> Frames:
    """Return the tables for the scores that are probabilities, overall and by group."""
    found: dict[str, list[pl.DataFrame]] = {}

    def add(ending: str, bins: Bins, records: Points | None, **labels: str | None) -> None:
        first = [pl.lit(label, pl.String).alias(name) for name, label in labels.items()]
        measures = pl.DataFrame(bins.measures(confidence, records))
        for table, frame in (("calibration", measures), ("calibration_table", bins.bands())):
            found.setdefault(table + ending, []).append(frame.select(*first, pl.all()))

    members: list[Any] = [None] * len(groups)
    if rows and rows.groups is not None:
        order = np.argsort(rows.groups, kind="stable")
        members = np.split(order, np.cumsum(np.bincount(rows.groups))[:-1])
    for score, (name, summary) in enumerate(zip(names, census.risks, strict=False)):
        if summary.is_risk:
            add("", summary.overall(), _records(rows, score, slice(None)), score=name)
            for own, (key, bins) in zip(members, summary.by_group() if groups else (), strict=True):
                records = _records(rows, score, own)
                add("_by_group", bins, records, score=name, group=groups[key] or None)
    return {table: pl.concat(frames) for table, frames in found.items()}


def _records(rows: Rows | None, score: int, own: Any) -> Points | None:
    if rows is None or rows.patients is None:
        return None
    risks = rows.risks[score][own] + 0.0
    weights = rows.weights[own] if len(rows.weights) else np.ones(len(risks))
    with np.errstate(divide="ignore", over="ignore"):
        against = (1 - risks) / risks
    return Points(against, rows.is_case[own] * 1.0, weights * 1.0, rows.patients[own])
