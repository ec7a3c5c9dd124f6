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
    patient: Column = option("The column of patient ids.", "patient_id")
    exam_date: Column = option("The column that holds the day of the exam.", "exam_date")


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
    decimal: Literal["point", "comma"] | None = option(
        "The decimal mark, if no other number shows what 1,200 means."
    )
    full: bool = option("Convert every file, not only those that are new or changed.", False)

    def conflicts(self) -> Conflicts:
        both = self.gives("spec") and self.gives("prepare")
        return {"`spec=` and `prepare=` name the same file. Give one of them.": both}


class MatchOptions(Exams, shared.Reads, shared.Settings):
    """Find each finding's outcome in a cancer registry."""

    verb = "match"
    findings: Records = argument(
        shared.RECORDS_HELP, kw_only=False, python=shared.FRAMES_HELP, metavar="FINDINGS"
    )
    registry: Records = required(
        "The cancer registry: files, a folder or a database.", metavar="FILE"
    )
    registry_query: Annotated[str, shared.SQL] | None = option(
        "The query that selects the registry's entries, if it is a database."
    )
    registry_prepare: kinds.FileOrValue = option(
        "A TOML file that prepares the registry, as `prepare=` does the findings."
    )
    complete_through: Annotated[str | datetime.date, Kind("DATE")] = required(
        "The last day up to which the registry holds every diagnosis."
    )
    months: Annotated[int, kinds.whole(1, 1200)] = option(
        "For how many months after an exam a diagnosis counts.", 12
    )
    descriptors: Columns = option(
        "A column that describes findings. A finding of BI-RADS category 0, 3, 4 or 5 must fill "
        "one such column.",
        flag="--descriptor",
    )
    lexicon: bool = option(
        "Take as descriptors the 30 columns that the shipped mammography models use to describe a "
        "finding.",
        False,
    )
    reviewed: kinds.FileOrValue = option("An earlier run's _review.csv, with decisions filled in.")
    diagnosis_date: Column = option(
        "The registry's column that holds the day of the diagnosis.", "diagnosis_date"
    )
    side: Column = option(
        "The column that says which breast, in the findings and the registry.", "side"
    )
    quadrant: Column = option(
        "The column that says which quadrant, in the findings and the registry.", "quadrant"
    )
    birads: Column | None = option("The column of BI-RADS assessments.", shown="birads")


class AuditOptions(
    shared.ReadsRecords, Exams, shared.Intervals, shared.SetsAside, shared.ChoosesFormat
):
    """Audit a practice by exam, beside published benchmarks."""

    verb = "audit"
    by: Columns = option(
        "Also audit each group of this column, such as the reader or the site. 'year' groups by "
        "the year of the exam."
    )
    definition: Literal["paper", "bcsc"] = option(
        "Count by the rules of Chhatwal and others (paper), or of the Breast Cancer Surveillance "
        "Consortium (bcsc). A benchmark is always compared by its own rules.",
        "paper",
    )
    unknown_type: Literal["screening", "diagnostic"] | None = option(
        "Take the exams with no exam_type to be of this type. Only screens have benchmarks."
    )
    independent: bool = option("Give intervals that take a patient's exams as independent.", False)
    birads: Column = option("The column of BI-RADS assessments.", "birads")
