"""The measures of a practice audit, and the population that it covers."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from oddsmill.model.estimates import wilson
from oddsmill.model.terms import band_names
from oddsmill.registry.cells import EXAM_TYPES
from oddsmill.studies.birads import CATEGORIES, RANKS
from oddsmill.studies.groups import Names

# The categories that make a screening exam positive. In a diagnostic exam they are 4 and 5.
POSITIVE = {"paper": ("0", "4", "5"), "bcsc": ("0", "3", "4", "5")}
FEWEST_EXAMS, FEWEST_CANCERS = 1000, 10
MINIMAL_MM = 10
AGE_CUTS = (45, 50, 55, 60, 65)
PER_1000 = ("cancer_detection_rate", "cancers_per_1000")

SOURCES = {
    "bcsc": "Breast Cancer Surveillance Consortium, 2007-13 (Lehman and others 2017, PMC5375631)",
    "nmd": "National Mammography Database, 2008-21 (PubMed 37897646)",
}
# For screening, as SOURCES lists them.
BENCHMARKS = {
    "cancer_detection_rate": (5.1, 4.18),
    "abnormal_interpretation_rate": (0.116, 0.100),
    "sensitivity": (0.869, None),
    "specificity": (0.889, None),
    "ppv1": (0.044, 0.0418),
    "ppv2": (0.256, 0.2584),
    "ppv3": (0.286, 0.2578),
}
AUDIT = {
    **dict.fromkeys(("by", "group", "exam_type", "measure"), pl.String),
    **dict.fromkeys(("value", "low", "high"), pl.Float64),
    **dict.fromkeys(("numerator", "denominator", "exams", "cancers"), pl.Int64),
    "small_volume": pl.Boolean,
    **dict.fromkeys(SOURCES, pl.Float64),
}


def audit_table(
    exams: pl.DataFrame, groups: Mapping[str, Names], definition: str, confidence: float
) -> pl.DataFrame:
    """Return a row for each measure and type of exam: overall, and then for each group."""
    shares, rows = _shares(exams.columns, definition), []
    counts = [
        (among & hit if part == "hits" else among).sum().alias(f"{measure} {part}")
        for measure, (hit, among) in shares.items()
        for part in ("hits", "among")
    ]
    counts += [pl.len().alias("exams"), (pl.col("cancer") == 1).sum().alias("cancers")]
    for by in (None, *groups):
        key = pl.col(f"by {by}").cast(pl.String) if by else pl.lit(None, pl.String)
        totals = exams.with_columns(group=key).group_by("group", "type").agg(counts)
        for own in totals.sort("type", "group", nulls_last=True).iter_rows(named=True):
            name = groups[by].get(own["group"], own["group"]) if by else None
            for measure in shares:
                rows.append([by, name, EXAM_TYPES[own["type"]], *_row(measure, own, confidence)])
    return pl.DataFrame(rows, AUDIT, orient="row")


def population_table(exams: pl.DataFrame, densities: Names) -> pl.DataFrame:
    """Count women, exams and cancers. A woman counts in each level at which she had an exam."""
    rank = pl.col("rank").cast(pl.Float64)
    levels = {"all": (pl.lit(0), pl.lit("all"))}
    if "age" in exams.columns:
        band = pl.sum_horizontal((pl.col("age") >= cut for cut in AGE_CUTS), ignore_nulls=False)
        levels["age"] = band, band.replace_strict(dict(enumerate(band_names(AGE_CUTS))))
    if "by breast_density" in exams.columns:
        density = pl.col("by breast_density").cast(pl.String)
        levels["breast_density"] = density, density.replace(densities)
    levels["category"] = rank, rank.replace_strict(CATEGORIES)
    tables = [
        exams.with_columns(order=order, level=level)
        .group_by("order", "level")
        .agg(
            women=pl.col("patient").n_unique(),
            exams=pl.len(),
            cancers=(pl.col("cancer") == 1).sum(),
        )
        .sort("order", nulls_last=True)
        .select(
            pl.lit(name).alias("characteristic"),
            "level",
            pl.exclude("order", "level").cast(pl.Int64),
        )
        for name, (order, level) in levels.items()
    ]
    return pl.concat(tables)


def _shares(columns: list[str], definition: str) -> dict[str, tuple[pl.Expr, pl.Expr]]:
    """Return for each measure the exams that it counts, and those among which it does."""
    rank, cancer = pl.col("rank"), pl.col("cancer") == 1
    positive = (
        pl.when(pl.col("type") == EXAM_TYPES.index("diagnostic"))
        .then(rank >= RANKS["4"])
        .otherwise(rank.is_in([int(RANKS[category]) for category in POSITIVE[definition]]))
    )
    every, found = rank.is_not_null(), cancer & positive
    shares = {
        "cancer_detection_rate": (found, every),
        "cancers_per_1000": (cancer, every),
        "abnormal_interpretation_rate": (positive, every),
        "sensitivity": (positive, cancer),
        "specificity": (~positive, ~cancer),
        "ppv1": (cancer, positive),
    }
    for measure, column in (("ppv2", "biopsy_recommended"), ("ppv3", "biopsy_done")):
        if column in columns:
            shares[measure] = cancer, pl.col(column) == 1
    if "stage" in columns:
        stage = pl.col("stage")
        shares["early_stage"] = stage <= 1, found & stage.is_not_null()
        if "cancer_size_mm" in columns:
            is_minimal = (stage == 0) | (pl.col("cancer_size_mm") <= MINIMAL_MM)
            shares["minimal_cancers"] = is_minimal, found & is_minimal.is_not_null()
    return shares


def _row(measure: str, counts: dict[str, Any], confidence: float) -> Iterator[Any]:
    hits, among = counts[f"{measure} hits"], counts[f"{measure} among"]
    estimate = (hits / among, *wilson(hits / among, among, confidence)) if among else [math.nan] * 3
    yield measure
    yield from (value * (1000 if measure in PER_1000 else 1) for value in estimate)
    yield from (hits, among, counts["exams"], counts["cancers"])
    yield counts["exams"] < FEWEST_EXAMS or counts["cancers"] < FEWEST_CANCERS
    is_diagnostic = EXAM_TYPES[counts["type"]] == "diagnostic"
    yield from (None, None) if is_diagnostic else BENCHMARKS.get(measure, (None, None))
