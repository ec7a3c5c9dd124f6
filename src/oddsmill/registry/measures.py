"""The measures of a practice audit, and the population that it covers."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from oddsmill.kernels.arrays import Codes
from oddsmill.kernels.patient_sums import sum_by_patient
from oddsmill.model.terms import band_names
from oddsmill.registry.fields import DIAGNOSTIC, EXAM_TYPES, SCREENING
from oddsmill.stats.estimates import wilson
from oddsmill.studies.birads import CATEGORIES, RANKS
from oddsmill.studies.groups import Names
from oddsmill.system.classes import dataclass

# The categories that make a screening exam positive. In a diagnostic exam they are 4 and 5.
POSITIVE = {"paper": ("0", "4", "5"), "bcsc": ("0", "3", "4", "5")}
FEWEST_EXAMS, FEWEST_CANCERS = 1000, 10
MINIMAL_MM = 10
AGE_CUTS = (45, 50, 55, 60, 65)
DETECTED, RECALLS = "cancer_detection_rate", "abnormal_interpretation_rate"
PER_1000 = (DETECTED, "cancers_per_1000")
# The denominator over its design effect. Verdicts rest on it, and no table shows it by this name.
EFFECTIVE = "effective"

# Each measure is the first of these counts of exams, as a share of the second.
SHARES = {
    "cancer_detection_rate": ("found", "exams"),
    "cancers_per_1000": ("cancers", "exams"),
    "abnormal_interpretation_rate": ("positive", "exams"),
    "sensitivity": ("found", "cancers"),
    "specificity": ("cleared", "healthy"),
    "ppv1": ("found", "positive"),
    "ppv2": ("biopsy_recommended cancers", "biopsy_recommended"),
    "ppv3": ("biopsy_done cancers", "biopsy_done"),
    "early_stage": ("early", "staged"),
    "minimal_cancers": ("minimal", "sized"),
}
AUDIT = {
    **dict.fromkeys(("by", "group", "exam_type", "measure"), pl.String),
    **dict.fromkeys(("value", "low", "high"), pl.Float64),
    **dict.fromkeys(("numerator", "denominator", "exams", "cancers"), pl.Int64),
    "small_volume": pl.Boolean,
    EFFECTIVE: pl.Float64,
}


@dataclass(frozen=True)
class Measurer:
    groups: Mapping[str, Names]
    confidence: float
    independent: bool
    withheld: Collection[str]  # the measures that screens do not get

    def table(self, counts: pl.DataFrame) -> pl.DataFrame:
        """Return a row for each measure and type of exam: overall, and then for each group."""
        rows, counts = [], counts.sort("type", "group", nulls_last=True)
        overall = counts.filter(pl.col("by").is_null()).to_dicts()
        measures = {sums["type"]: self._measures(sums) for sums in overall}
        for by in (None, *self.groups):
            for sums in counts.filter(pl.col("by").eq_missing(by)).to_dicts():
                name = self.groups[by].get(sums["group"], sums["group"]) if by else None
                for measure in measures[sums["type"]]:
                    rows.append([by, name, EXAM_TYPES[sums["type"]], *self._row(measure, sums)])
        return pl.DataFrame(rows, AUDIT, orient="row")

    def _measures(self, sums: dict[str, Any]) -> list[str]:
        """A type of exam for which no biopsies are recorded has no PPV2 or PPV3."""
        withheld = self.withheld if sums["type"] == SCREENING else ()
        return [
            measure
            for measure, (_, among) in SHARES.items()
            if among in sums and sums.get(f"{among} recorded", True) and measure not in withheld
        ]

    def _row(self, measure: str, sums: dict[str, Any]) -> tuple[Any, ...]:
        counted, out_of = SHARES[measure]
        hits, among, scale = sums[counted], sums[out_of], 1000 if measure in PER_1000 else 1
        share = low = high = math.nan
        effect = 1.0
        if among:
            effect = 1 if self.independent else _design_effect(counted, out_of, sums)
            share = hits / among
            low, high = wilson(share, among / effect, self.confidence)
        exams, cancers = sums["exams"], sums["cancers"]
        is_small = exams < FEWEST_EXAMS or cancers < FEWEST_CANCERS
        estimate = share * scale, low * scale, high * scale
        return measure, *estimate, hits, among, exams, cancers, is_small, among / effect


def count_population(exams: pl.DataFrame) -> pl.DataFrame:
    """Count women, exams and cancers. A woman counts in each level at which she had an exam."""
    levels = {"all": pl.lit("all")}
    if "age" in exams:
        levels["age"] = pl.sum_horizontal(
            (pl.col("age") >= cut for cut in AGE_CUTS), ignore_nulls=False
        )
    if "by breast_density" in exams:
        levels["breast_density"] = pl.col("by breast_density")
    levels["category"] = pl.col("rank")
    return pl.concat(
        exams.select("patient", cancers=pl.col("cancer") == 1, level=level)
        .group_by("level")
        .agg(women=pl.col("patient").rle_id().max() + 1, exams=pl.len(), cancers=pl.sum("cancers"))
        .select(
            pl.lit(name).alias("characteristic"),
            pl.col("level").cast(pl.String),
            pl.exclude("level").cast(pl.Int64),
        )
        for name, level in levels.items()
    )


def population_table(counts: pl.DataFrame, densities: Names) -> pl.DataFrame:
    """Put the levels of `count_population` in order, and name them."""
    names = {
        "all": {},
        "age": {str(band): name for band, name in enumerate(band_names(AGE_CUTS))},
        "breast_density": densities,
        "category": {f"{rank:g}": category for rank, category in CATEGORIES.items()},
    }
    return pl.concat(
        counts.filter(characteristic=characteristic)
        .sort("level", nulls_last=True)
        .with_columns(pl.col("level").replace(levels))
        for characteristic, levels in names.items()
    )


def _marks(columns: list[str], definition: str) -> dict[str, pl.Expr]:
    """Return whether an exam is in each count of SHARES that the columns allow."""
    rank, cancer = pl.col("rank"), pl.col("cancer") == 1
    positive = (
        pl.when(pl.col("type") == DIAGNOSTIC)
        .then(rank >= RANKS["4"])
        .otherwise(rank.is_in([int(RANKS[category]) for category in POSITIVE[definition]]))
    )
    found = cancer & positive
    marks = {"exams": rank.is_not_null(), "cancers": cancer, "healthy": ~cancer}
    marks |= {"positive": positive, "found": found, "cleared": ~(positive | cancer)}
    for column in ("biopsy_recommended", "biopsy_done"):
        marks |= {column: pl.col(column) == 1, f"{column} cancers": cancer & (pl.col(column) == 1)}
        marks[f"{column} recorded"] = pl.col(column).is_not_null()
    says_in_situ = [pl.col("cancer_in_situ") == 1] if "cancer_in_situ" in columns else []
    if "cancer_stage" in columns:
        stage = pl.col("cancer_stage")
        marks |= {"staged": found & stage.is_not_null(), "early": found & (stage <= 1)}
        says_in_situ.append(stage == 0)
    if says_in_situ and "cancer_size_mm" in columns:
        # As for the BCSC, the share is of cancers that are in situ or of known size.
        in_situ = pl.coalesce(*says_in_situ, False)
        is_minimal = in_situ | (pl.col("cancer_size_mm") <= MINIMAL_MM)
        marks |= {"sized": found & is_minimal.is_not_null(), "minimal": found & is_minimal}
    return marks


def count_exams(exams: pl.DataFrame, definition: str, groups: Sequence[str]) -> pl.DataFrame:
    """Sum the patients' counts, and the products that variances need, by `by, group, type`."""
    marked = exams.lazy().select(**_marks(exams.columns, definition)).fill_null(False)
    marks = marked.collect(engine="in-memory")
    pairs = {
        f"{first}*{second}": (marks.get_column_index(first), marks.get_column_index(second))
        for hits, among in SHARES.values()
        if among in marks
        for first, second in ((hits, hits), (hits, among), (among, among))
    }
    places = np.array(list(pairs.values()), np.int32).ravel()
    cells = np.concatenate([mark.to_numpy() for mark in marks]).view(np.uint8)
    patients, tables = exams["patient"].to_numpy().view(np.int32), []
    for by in (None, *groups):
        codes, labels = _number_groups(exams, by)
        counts = np.zeros(labels.height * marks.width, np.int64)
        totals = np.zeros((labels.height, marks.width + len(pairs)), np.int64)
        sum_by_patient(patients, codes, cells, places, counts, totals.ravel())
        sums = pl.DataFrame(totals, [*marks.columns, *pairs], orient="row")
        tables.append(labels.hstack(sums))
    return pl.concat(tables)


def _number_groups(exams: pl.DataFrame, by: str | None) -> tuple[Codes, pl.DataFrame]:
    """Return a number for each exam, and the `type, group, by` that each number stands for."""
    slots = exams["type"].to_numpy().astype(np.int64)
    if by:
        slots += len(EXAM_TYPES) * (exams[f"by {by}"].to_physical() + 1).fill_null(0).to_numpy()
    examples = np.full(slots.max(initial=0) + 1, -1)
    examples[slots] = np.arange(len(slots))
    group = pl.col(f"by {by}").cast(pl.String) if by else pl.lit(None, pl.String)
    labels = exams[examples[examples >= 0]].select("type", group=group, by=pl.lit(by, pl.String))
    return (np.cumsum(examples >= 0, dtype=np.int32) - 1).take(slots), labels


def _design_effect(hits: str, among: str, sums: dict[str, int]) -> float:
    """Return the variance of a share by patient over the binomial one, and at least 1.

    With h of a patient's n exams counted and a share p = sum(h) / sum(n), that is
    sum((h - p n)^2) / (sum(n) p (1 - p)). A share of 0 or 1 shows no spread, and gets the effect of
    exams that always agree within a patient.
    """
    share, squares = sums[hits] / sums[among], sums[f"{among}*{among}"]
    if share in (0, 1):
        return squares / sums[among]
    spread = sums[f"{hits}*{hits}"] - 2 * share * sums[f"{hits}*{among}"] + share**2 * squares
    return max(1, spread / (sums[among] * share * (1 - share)))
