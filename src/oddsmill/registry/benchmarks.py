"""Published figures for screening, each beside the practice's figure of the same definition."""

import polars as pl

from oddsmill.registry import verdicts
from oddsmill.registry.audit_counts import AuditCounts
from oddsmill.registry.measures import EFFECTIVE, RECALLS, Measurer

SOURCES = {
    "bcsc": "Breast Cancer Surveillance Consortium, 2007-13 (Lehman and others 2017, PMC5375631)",
    "nmd": "National Mammography Database, 2008-21 (PubMed 37897646)",
}
PUBLISHED = {
    "bcsc": {
        "cancer_detection_rate": 5.1,
        RECALLS: 0.116,
        "sensitivity": 0.869,
        "specificity": 0.889,
        "ppv1": 0.044,
        "ppv2": 0.256,
        "ppv3": 0.286,
    },
    "nmd": {
        "cancer_detection_rate": 4.18,
        RECALLS: 0.100,
        "ppv1": 0.0418,
        "ppv2": 0.2584,
        "ppv3": 0.2578,
    },
}
FIGURE = ("by", "group", "exam_type", "measure", "numerator", "denominator")


def compare(measurer: Measurer, totals: AuditCounts, definition: str) -> dict[str, pl.DataFrame]:
    """Return the audit by the chosen definition, the screens by each benchmark's, and verdicts."""
    figures = {name: measurer.table(counts) for name, counts in totals.cohorts.items()}
    audit, compared, measure = figures[definition], [], pl.col("measure")
    for source, published in PUBLISHED.items():
        known = [RECALLS] if totals.in_doubt(source) else list(published)
        rows = figures[source].filter(measure.is_in(known), exam_type="screening")
        rows = rows.with_columns(
            benchmark=measure.replace_strict(published, return_dtype=pl.Float64)
        )
        compared.append(rows.select(pl.lit(source).alias("source"), pl.all()))
        # A row of the audit gets each benchmark by whose definition it has the very same counts.
        beside = rows.select(*FIGURE, pl.col("benchmark").alias(source))
        beside = beside if definition == "bcsc" else beside.clear()
        audit = audit.join(beside, FIGURE, "left", nulls_equal=True, maintain_order="left")
    screens = compared[0]
    # Readers are compared by the rules of their verdicts, where the records allow all of those.
    ranked = figures[definition].with_columns(definition=pl.lit(definition))
    if not totals.in_doubt("bcsc"):
        own = screens.drop("source", "benchmark").with_columns(definition=pl.lit("bcsc"))
        ranked = pl.concat([own, ranked.filter(pl.col("exam_type") != "screening")])
    return {
        "audit": audit.drop(EFFECTIVE),
        "benchmarks": pl.concat(compared).drop(EFFECTIVE),
        "ranges": verdicts.range_table(),
        "verdicts": verdicts.verdict_table(screens, measurer.confidence),
        "funnel": verdicts.funnel_table(ranked, measurer.confidence),
    }
