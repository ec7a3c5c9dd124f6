"""The options of `verify`, `accept`, `history`, `export`, `report` and `compile`."""

import os
from typing import Annotated, Any

from oddsmill.options import kinds, shared
from oddsmill.options.declaring import Conflicts, Options, argument, option, required
from oddsmill.options.kinds import Converted, Kind, Text
from oddsmill.options.scoring import Conditions

MOST_RESULTS = 24


def _to_list(results: Any) -> list[Any]:
    # A `Result` is iterable too, and is one.
    return list(results) if isinstance(results, list | tuple) else [results]


def _to_target(value: Any) -> str:
    # As a `Path`, an address would lose one of its slashes.
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError(value)
    return os.fsdecode(value)


Target = Annotated[
    Converted[kinds.FileName, str], Kind("TARGET", "an address or a folder", convert=_to_target)
]
Name = Annotated[str, Kind("NAME", "a name", str, {"min_length": 1})]


class ExportOptions(Options):
    """Add a result's rows to a table elsewhere, all or none, and never twice."""

    verb = "export"
    folder: kinds.Place = argument("A result folder.", kw_only=False, metavar="DIR")
    to: Target = required(
        "Where the rows go: a database's address, such as sqlite:///PATH, a Delta table's folder, "
        "or s3://BUCKET/FOLDER."
    )
    table: Name | None = option("The database's table.", shown="the name of the result's table")
    schema: Name | None = option("The table's schema in PostgreSQL.", shown="the current one")
    result_table: Name | None = option(
        "The result's table to export, such as rejected or auc.", shown="the scores or the records"
    )


class VerifyOptions(shared.Threads):
    """Check that no file of a result is damaged or missing."""

    verb = "verify"
    folder: kinds.Place = argument("A result folder.", kw_only=False, metavar="DIR")


class AcceptOptions(shared.Threads):
    """Publish a held night without scoring again, and compare later nights with it."""

    verb = "accept"
    folder: kinds.Place = argument("A folder of scores.", kw_only=False, metavar="DIR")
    run: Name | None = option("Accept the held run only if it has this id.", metavar="ID")


class HistoryOptions(shared.Threads):
    """List a folder's runs and what changed, or one record's risk on each night."""

    verb = "history"
    folder: kinds.Place = argument("A folder of scores.", kw_only=False, metavar="DIR")
    where: Conditions | None = option(
        "Show the risks of one record, picked by its key or another kept column.",
        python='Give a mapping from columns, or "COL=VALUE".',
    )


class CompileOptions(Options):
    """Compile the inner loops now, so that no later run has to."""

    verb = "compile"
    this_machine: bool = option(
        "Compile only for this machine's processor, and not for other x86-64 ones.", False
    )


class ReportOptions(Options):
    """Draw results as one HTML page for a clinician."""

    verb = "report"
    results: Annotated[Converted[Any, list[Any]], Kind("DIR", convert=_to_list, repeats=True)] = (
        argument(
            "Result folders, or model files.",
            kw_only=False,
            python="Or `Result`s and `Model`s: one, or a list.",
        )
    )
    out: kinds.OptionalPlace = option(
        "The page to write. It may replace a report that no one has edited, and nothing else.",
        command_default="report.html",
    )
    title: Text = option("The page's heading.", "Risk report")
    unit: Text = option(
        "What the page calls the records, such as women or findings.", "records", metavar="WORD"
    )

    def conflicts(self) -> Conflicts:
        count = len(self.results)
        return {
            f"Give from 1 to {MOST_RESULTS} result folders.": not 0 < count <= MOST_RESULTS,
            "`out=` names the page to write, such as report.html.": self.out
            and self.out.suffix.lower() not in (".html", ".htm"),
        }
