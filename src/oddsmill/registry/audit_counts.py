"""All that an audit counts. Shares of the patients are counted apart, and their counts add up."""

import collections
from collections.abc import Sequence

import polars as pl

from oddsmill.registry import episodes, measures
from oddsmill.registry.fields import SCREENING, UNKNOWN_TYPE
from oddsmill.system.classes import dataclass


@dataclass(frozen=True)
class AuditCounts:
    """`cohorts` holds the counts for the audit, and for each source with another definition."""

    counts: collections.Counter[str]
    cohorts: dict[str, pl.DataFrame]
    population: pl.DataFrame

    @classmethod
    def total(cls, shares: Sequence["AuditCounts"]) -> "AuditCounts":
        keys = ("type", "group", "by")
        cohorts = {
            name: pl.concat(share.cohorts[name] for share in shares).group_by(keys).sum()
            for name in shares[0].cohorts
        }
        population = pl.concat(share.population for share in shares)
        counts = sum((share.counts for share in shares), collections.Counter[str]())
        return cls(counts, cohorts, population.group_by("characteristic", "level").sum())

    def in_doubt(self, source: str) -> int:
        """Count the screens whose cancer is a guess by a source's definition."""
        cut_short = self.counts["cut_short_in_doubt"] if source == "bcsc" else 0
        return max(self.counts["year_in_doubt"], cut_short)


def count_audit(
    exams: pl.DataFrame, definition: str, groups: Sequence[str], months: set[int]
) -> AuditCounts:
    """`exams` must be all those of their patients, in order."""
    exams, counts = episodes.with_work_up(exams)
    yearly, counts["year_in_doubt"] = episodes.for_a_year(exams, months)
    to_next_screen, counts["cut_short_in_doubt"] = episodes.to_next_screen(yearly)
    eligible = exams.filter(episodes.IS_AUDITED)
    audited = to_next_screen.filter(episodes.IS_AUDITED) if definition == "bcsc" else eligible
    cohorts = {definition: measures.count_exams(audited, definition, groups)}
    for source, followed in {"bcsc": to_next_screen, "nmd": yearly}.items():
        if source != definition:
            # Both sources follow BI-RADS, whose positive categories are the BCSC's.
            # Neither has published stages or sizes.
            plain = followed.drop("cancer_stage", "cancer_size_mm", "cancer_in_situ", strict=False)
            screens = plain.filter(episodes.IS_AUDITED, type=SCREENING)
            cohorts[source] = measures.count_exams(screens, "bcsc", groups)

    patient, cancer, exam_type = pl.col("patient"), pl.col("cancer"), pl.col("type")
    awaits_review = pl.col("awaits_review") & (cancer < 0)
    counts |= exams.select(
        exams=pl.len(),
        unfollowed=(cancer < 0).sum(),
        women_awaiting_review=patient.filter(awaits_review).n_unique(),
        women_with_cancer=patient.filter(awaits_review | (cancer == 1)).n_unique(),
    ).row(0, named=True)
    counts |= eligible.select(
        *(
            (pl.col(f"by {by}").ne_missing(pl.col(f"by {by}").shift()) & episodes.RETURNS)
            .sum()
            .alias(f"changes of {by}")
            for by in groups
        ),
        eligible=pl.len(),
        women=patient.n_unique(),
        screens=(exam_type == SCREENING).sum(),
        of_unknown_type=(exam_type == UNKNOWN_TYPE).sum(),
    ).row(0, named=True)
    counts["audited"] = audited.height
    return AuditCounts(collections.Counter(counts), cohorts, measures.count_population(audited))
