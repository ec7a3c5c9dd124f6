"""The options of `ingest`, `match` and `audit`."""

import datetime
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from oddsmill.options import kinds, shared
from oddsmill.options.checks import check_distinct, listed
from oddsmill.options.declaring import Conflicts, argument, option, required
from oddsmill.options.kinds import Column, Columns, Converted, Kind, Records


def _to_names(given: Any) -> list[str]:
    names = kinds.split_at_commas(given) if isinstance(given, str) else listed(given)
    check_distinct(names)
    return names


Header = Annotated[
    Converted[str | Sequence[str] | None, list[str] | None], Kind("A,B,C", convert=_to_names)
]


class Exams(shared.Dated):
    patient: Column = option("The patient's id.", "patient_id")
    exam_date: Column = option("The day of the exam.", "exam_date")


class IngestOptions(shared.Dated, shared.Prepares, shared.SetsAside):
    """Turn CSV, TSV and Excel files into a checked Parquet store."""

    verb = "ingest"
    files: Records = argument(
        "Files, folders or globs: CSV, TSV or Excel.", kw_only=False, metavar="FILE"
    )
    spec: kinds.FileOrValue = option(
        "A TOML file that renames, recodes, types, splits, drops, joins, derives and filters.",
        python="Or its content, as a mapping.",
    )
    columns: Header = option("The names of the columns, for files that have no header.")
    sheet: kinds.Text | None = option(
        "The sheet to read, if a workbook has several.", metavar="NAME"
    )
    decimal: Literal["point", "comma"] | None = option("How to read 1,200, if nothing settles it.")
    full: bool = option("Convert every file, not only those that are new or changed.", False)

    def conflicts(self) -> Conflicts:
        both = self.gives("spec") and self.gives("prepare")
        return {"`spec=` and `prepare=` name the same file. Give one of them.": both}


class MatchOptions(Exams, shared.Reads, shared.Settings):
    """Label each finding by a cancer registry."""

    verb = "match"
    findings: Records = argument(
        shared.RECORDS_HELP, kw_only=False, python=shared.FRAMES_HELP, metavar="FINDINGS"
    )
    registry: Records = required("The cancer registry, in any form of records.", metavar="FILE")
    registry_query: Annotated[str, shared.SQL] | None = option(
        "The entries to read, if the registry is a database."
    )
    registry_prepare: kinds.FileOrValue = option(
        "A TOML file that prepares the registry, as `prepare=` does the findings."
    )
    complete_through: Annotated[str | datetime.date, Kind("DATE")] = required(
        "The last day up to which the registry holds every diagnosis."
    )
    months: Annotated[int, kinds.whole(1, 1200)] = option("The window that follows an exam.", 12)
    descriptors: Columns = option(
        "A descriptor. A finding of category 0, 3, 4 or 5 must fill one.", flag="--descriptor"
    )
    lexicon: bool = option("Take the 30 descriptors of the shipped mammography models.", False)
    reviewed: kinds.FileOrValue = option("An earlier run's _review.csv, with decisions filled in.")
    diagnosis_date: Column = option("The day of the diagnosis, in the registry.", "diagnosis_date")
    side: Column = option("The breast, in the findings and the registry.", "side")
    quadrant: Column = option("The quadrant, in the findings and the registry.", "quadrant")
    birads: Column | None = option("The BI-RADS assessment.", shown="birads")


class AuditOptions(
    shared.ReadsRecords, Exams, shared.Intervals, shared.SetsAside, shared.ChoosesFormat
):
    """Audit a practice by exam, beside published benchmarks."""

    verb = "audit"
    by: Columns = option("Audit each group of this column too: the reader, the site or 'year'.")
    definition: Literal["paper", "bcsc"] = option(
        "Audit by the rules of Chhatwal and others, or of the BCSC. Each benchmark is compared by "
        "its own, whichever this is.",
        "paper",
    )
    unknown_type: Literal["screening", "diagnostic"] | None = option(
        "What the exams with no exam_type are. Only screens have benchmarks."
    )
    independent: bool = option("Give intervals that take a patient's exams as independent.", False)
    birads: Column = option("The BI-RADS assessment.", "birads")
