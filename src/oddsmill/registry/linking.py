"""Which tumour each finding could be (Chhatwal and others 2009)."""

import datetime
from collections.abc import Sequence

import polars as pl

from oddsmill.registry.anatomy import ANY_SIDE
from oddsmill.registry.pathology import TUMOUR_SEPARATOR, as_text, worst_of
from oddsmill.studies.statuses import AMBIGUOUS, BENIGN, CANCER, CODES, UNMATCHABLE
from oddsmill.system.classes import dataclass

# Published benchmarks follow an exam for this long.
USUAL_MONTHS = 12


@dataclass(frozen=True)
class Window:
    """From the exam's date to so many calendar months later, both ends included."""

    months: int
    complete_through: datetime.date

    def end(self, dates: pl.Expr) -> pl.Expr:
        return dates.dt.offset_by(f"{self.months}mo")

    @property
    def last_complete_exam(self) -> datetime.date:
        """Several days at a month's end can share one end of window."""
        guess = pl.lit(self.complete_through).dt.offset_by(f"-{self.months}mo")
        days = pl.date_range(guess, guess.dt.offset_by("3d"))
        last: datetime.date = pl.select(
            days.filter(self.end(days) <= self.complete_through).max()
        ).item()
        return last


def join_key(ids: pl.Series, as_integers: bool) -> pl.Series:
    """Return ids without their leading zeros, which a spreadsheet may have dropped."""
    if as_integers:
        return ids.cast(pl.Int64, strict=False).alias("key")
    return ids.cast(pl.String).str.strip_chars_start("0").alias("key")


def after_diagnosis(findings: pl.DataFrame, tumours: pl.DataFrame) -> pl.Series:
    """Return the `row` of each finding that lies where a tumour was diagnosed in the last year."""
    date, diagnosis = pl.col("date"), pl.col("date_right")
    pairs = findings.join(tumours, on=("key", "side", "quadrant")).filter(
        pl.col("patient").cast(pl.String) == pl.col("patient_right").cast(pl.String),
        diagnosis.is_between(date.dt.offset_by(f"-{USUAL_MONTHS}mo"), date, closed="left"),
    )
    return pairs["row"].unique().sort()


def link(
    findings: pl.DataFrame, tumours: pl.DataFrame, exam: Sequence[str], window: Window
) -> tuple[pl.DataFrame, pl.DataFrame, dict[str, int]]:
    """Judge the findings of patients in the registry. Others are benign, and are not returned.

    Both frames have `key, patient, date, side, quadrant`, and the findings `row`. Return each `row`
    that has a tumour in its window, the claims for `contest`, and counts of the tumours.
    """
    findings = findings.with_columns(
        pl.col("patient").cast(pl.String), end=window.end(pl.col("date"))
    )
    tumours = tumours.with_columns(pl.col("patient").cast(pl.String)).with_row_index("tumour")
    # 007 and 7 are two patients if the findings know the registry's spelling. Else it is in doubt.
    tumours = tumours.with_columns(
        known=pl.col("patient").is_in(findings["patient"].implode()), text=as_text()
    )
    same_patient, diagnosis = pl.col("patient") == pl.col("patient_right"), pl.col("date_right")
    pairs = findings.join(tumours, on="key").filter(
        same_patient | ~pl.col("known"),
        pl.col("date").is_not_null(),
        diagnosis.is_between(pl.col("date"), pl.col("end")).fill_null(True),
    )
    pairs = pairs.with_columns(certain=same_patient & diagnosis.is_not_null())
    places = [(pl.col(name), pl.col(f"{name}_right")) for name in ("side", "quadrant")]
    pairs = pairs.with_columns(
        possible=pl.all_horizontal((ours & theirs) > 0 for ours, theirs in places),
        exact=pl.all_horizontal(
            "certain",
            *((ours == theirs) & (ours.bitwise_count_ones() == 1) for ours, theirs in places),
        ),
    )
    claims = pairs.filter("exact").select("row", claim=pl.struct("tumour", "date", *exam))
    pairs = pairs.sort("exact", "possible", "tumour", descending=[True, True, False])
    # Few findings have tumours of several days, and only those list them.
    several = pairs.filter("certain").filter((diagnosis.min() != diagnosis.max()).over("row"))
    texts = several.group_by("row").agg(
        cancer_tumours=pl.col("text").sort().str.join(TUMOUR_SEPARATOR)
    )
    judged = pairs.group_by("row").agg(
        pl.col("exact", "possible", "certain").any(),
        *(value.alias(f"cancer_{name}") for name, value in worst_of(pl.col("certain")).items()),
        pl.when("certain").then(diagnosis).min().alias("cancer_date"),
        pl.col("date_right", "side_right", "quadrant_right").first(),
    )
    judged = judged.join(texts, "row", "left")
    status = (
        pl.when("exact")
        .then(CODES[CANCER])
        .when("possible")
        .then(CODES[UNMATCHABLE])
        .otherwise(CODES[BENIGN])
    )
    across = pairs.filter(
        "certain",
        ~pl.col("exact").any().over("tumour"),
        (pl.col("side") ^ pl.col("side_right")) == ANY_SIDE,
        pl.col("quadrant") == pl.col("quadrant_right"),
        pl.col("quadrant").bitwise_count_ones() == 1,
    )
    counts = {
        "tumours": tumours.height,
        "of_known_patients": int(tumours["known"].sum()),
        "after_an_exam": pairs.filter("certain")["tumour"].n_unique(),
        "matched": pairs.filter("exact")["tumour"].n_unique(),
        "in_other_breast": across["tumour"].n_unique(),
        "differing_in_zeros": pairs.filter(~same_patient)["tumour"].n_unique(),
    }
    return judged.with_columns(status=status.cast(pl.UInt8)).sort("row"), claims, counts


def contest(judged: pl.DataFrame, claims: pl.DataFrame, repeats: pl.Series) -> pl.DataFrame:
    """Findings of one exam that claim one tumour are ambiguous, unless they only repeat."""
    rivals = (~pl.col("row").is_in(repeats.implode())).sum().over("claim")
    is_contested = pl.col("row").is_in(claims.filter(rivals > 1)["row"].implode())
    status = pl.when(is_contested).then(CODES[AMBIGUOUS]).otherwise("status")
    return judged.with_columns(status=status.cast(pl.UInt8)).rechunk()
