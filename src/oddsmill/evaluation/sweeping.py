"""Sweep records: lay out each score's thresholds, count, and fill the tables."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from oddsmill.evaluation.clinic import Clinic, Utilities, implied_rud, worth
from oddsmill.evaluation.curve import Curve
from oddsmill.evaluation.grid import Cuts, GridCounts
from oddsmill.evaluation.passes import take_census, take_sample
from oddsmill.evaluation.tables import Frames
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.kernels.risks import scale_risks
from oddsmill.scoring.risks import ONE_SITE
from oddsmill.studies.survey import Survey

BEST_KINDS = ("closed form", "empirical")
COUNTS = ("tp", "fp", "fn", "tn")


@dataclass(frozen=True)
class Request:
    thresholds: Sequence[float]
    bin_edges: Sequence[float]
    utilities: Utilities | None
    clinics: Sequence[Sequence[Clinic]]  # for each score, one for each prevalence


def sweep_records(survey: Survey, request: Request) -> Frames:
    study = survey.study
    curves: Sequence[Curve | None] = [None] * len(study.names)
    if request.utilities and study.outcome:
        census = take_census(survey, calibrates=False)
        curves = take_sample(survey, census, pairs=False, holds_rows=False).curves
    layouts = [
        _Layout(name, clinics, request, curve)
        for name, clinics, curve in zip(study.names, request.clinics, curves, strict=True)
    ]
    whole = [layout.cuts(list(layout.parts), survey) for layout in layouts]
    grouped = [layout.cuts(["sweep", "best"], survey) for layout in layouts if study.by]
    size = max(cuts.ruler.slots for cuts in whole) * (8 if study.by else 1)
    counts = survey.collect("Sweeping", functools.partial(GridCounts, whole, grouped), size)

    names = dict(sorted(survey.account.groups.items()))
    groups = pl.Series([name or None for name in names.values()], dtype=pl.String)
    found: dict[str, list[pl.DataFrame]] = {}
    for score, layout in enumerate(layouts):
        tables = layout.tables(*whole[score].flagged(counts.whole[score][:, None]), study, None)
        if study.by:
            flagged = grouped[score].flagged(counts.by_group(score, list(names)))
            tables |= layout.tables(*flagged, study, groups)
        for table, frame in tables.items():
            found.setdefault(table, []).append(frame)
    return {table: pl.concat(frames) for table, frames in found.items()}


def to_frame(
    name: str, groups: pl.Series | None, shape: tuple[int, ...], columns: dict[str, Any]
) -> pl.DataFrame:
    """Flatten arrays that broadcast to `shape`, whose first axis runs over any groups."""
    frame = pl.DataFrame(
        {
            column: pl.repeat(None, math.prod(shape), dtype=pl.Int64, eager=True)
            if values is None
            else np.broadcast_to(values, shape).ravel()
            for column, values in columns.items()
        }
    )
    first = [pl.lit(name).alias("score")]
    if groups is not None:
        places = np.arange(len(groups)).repeat(math.prod(shape[1:]))
        first.append(pl.lit(groups.gather(places)).alias("group"))
    return frame.select(*first, pl.all())


def per_clinic(clinics: Sequence[Clinic], name: str) -> Floats:
    """Return an attribute as a column, with NaN for None."""
    return np.array([[getattr(clinic, name)] for clinic in clinics], float)


class _Layout:
    """The thresholds on scaled risk that one score's tables need: prevalences by thresholds."""

    def __init__(
        self, name: str, clinics: Sequence[Clinic], request: Request, curve: Curve | None
    ) -> None:
        self._name, self._clinics, self._request = name, clinics, request
        given, edges = np.array(request.thresholds, float), np.array(request.bin_edges)
        self.parts = {
            "sweep": np.tile(given, (len(clinics), 1)),
            "best": np.array([self._best(clinic, curve) for clinic in clinics]),
            # The last bin holds its upper edge too.
            "histograms": np.tile(np.append(edges[:-1], np.inf), (len(clinics), 1)),
        }
        if clinics[0].scaled:
            self.parts["equivalent"] = np.array([_scale(given, clinic) for clinic in clinics])

    def cuts(self, parts: Sequence[str], survey: Survey) -> Cuts:
        ratios = per_clinic(self._clinics, "odds_ratio").ravel()
        return Cuts(np.hstack([self.parts[part] for part in parts]), ratios, survey)

    def tables(
        self, flagged: Integers, totals: Integers, study: Any, groups: pl.Series | None
    ) -> Frames:
        """Take counts of records and of cases, each by group, prevalence and threshold."""
        frames, at, labelled = {}, 0, study.outcome is not None
        for part in self.parts if groups is None else ("sweep", "best"):
            thresholds = self.parts[part]
            own = flagged[..., at : at + thresholds.shape[1]]
            at += thresholds.shape[1]
            if not thresholds.size:
                continue
            if part == "histograms":
                own = -np.diff(own)
                columns = self._histograms(own, labelled)
            else:
                columns = self._measures(part, own, totals, labelled)
            frame = to_frame(self._name, groups, own.shape[1:], columns)
            if part == "best":
                kinds = pl.Series(BEST_KINDS).gather(np.arange(frame.height) % own.shape[-1])
                frame.insert_column(frame.get_column_index("threshold"), kinds.alias("kind"))
            frames[part + "_by_group" * (groups is not None)] = frame
        return frames

    def _best(self, clinic: Clinic, curve: Curve | None) -> list[float]:
        if self._request.utilities is None:
            return []
        rud = self._request.utilities.rud
        if curve is None:
            return [clinic.best_threshold(rud)]
        if math.isnan(clinic.clinical):
            observed = curve.cases / (curve.cases + curve.controls)
            clinic = dataclasses.replace(clinic, given_clinical=observed)
        prevalence = clinic.clinical
        tp = np.cumsum(curve.case_counts[::-1])
        fp = np.cumsum(curve.control_counts[::-1])[1::2]
        benefit = prevalence * tp / curve.cases - rud * (1 - prevalence) * fp / curve.controls
        # Of thresholds that tie but for rounding, the highest flags the fewest.
        margin = 1e-14 * prevalence
        best = int(np.argmax(benefit >= benefit.max() - margin))
        empirical = (
            _scale(curve.marks[[-1 - best]], clinic)[0] if benefit[best] > margin else np.inf
        )
        return [clinic.best_threshold(rud), empirical]

    def _histograms(self, counts: Integers, labelled: bool) -> dict[str, Any]:
        edges = np.array(self._request.bin_edges)
        return {
            "prevalence": per_clinic(self._clinics, "scaled"),
            "low": edges[:-1],
            "high": edges[1:],
            "records": counts[0],
            "cases": counts[1] if labelled else None,
            "controls": counts[0] - counts[1] if labelled else None,
        }

    def _measures(
        self, part: str, flagged: Integers, totals: Integers, labelled: bool
    ) -> dict[str, Any]:
        (reached, tp), (records, cases) = flagged, totals
        fp, controls, utilities = reached - tp, records - cases, self._request.utilities
        counts = dict(zip(COUNTS, (tp, fp, cases - tp, controls - fp), strict=True))
        counts = counts if labelled else dict.fromkeys(COUNTS)
        with np.errstate(invalid="ignore"):
            tpf, fpf = tp / cases, fp / controls if labelled else fp * np.nan
        thresholds, scaled = self.parts[part], per_clinic(self._clinics, "scaled")
        if part == "equivalent":
            return {
                "training_prevalence": per_clinic(self._clinics, "training"),
                "unscaled_threshold": np.array(self._request.thresholds),
                "prevalence": scaled,
                "threshold": thresholds,
                "tpf": tpf,
                "fpf": fpf,
                "flagged": reached,
            }
        clinical = per_clinic(self._clinics, "clinical")
        clinical = np.where(np.isnan(clinical), cases / records, clinical)
        clinical = clinical if labelled else clinical * np.nan
        rud: Any = utilities.rud if utilities and part == "best" else None
        rud = rud or implied_rud(thresholds, per_clinic(self._clinics, "mismatch"))
        measures = worth(tpf, fpf, clinical, rud, utilities)
        if not labelled:
            measures["recalls_per_1000"] = 1000 * reached / records
        return {
            "prevalence": scaled,
            "clinical_prevalence": clinical,
            "threshold": thresholds,
            **counts,
            **measures,
            "flagged": reached,
            "records": records,
        }


def _scale(risks: Floats, clinic: Clinic) -> Floats:
    scaled = np.empty(len(risks))
    scale_risks(risks, ONE_SITE, np.array([clinic.odds_ratio]), scaled)
    return scaled
