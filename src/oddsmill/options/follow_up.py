"""The options of `worklist` and `monitor`."""

from typing import Annotated, Literal

from oddsmill.options import kinds, shared
from oddsmill.options.declaring import REQUIRED, Conflicts, Options, argument, option, required
from oddsmill.options.kinds import Column, Text

USUAL_TOP, MOST_TOP, MOST_TERMS = 100, 10_000_000, 20
USUAL_DATE, USUAL_SITE = "exam_date", "site"


class ReadsScores(Options):
    folder: kinds.Place = argument("A folder of scores.", kw_only=False, metavar="DIR")
    score: Text | None = option(
        "The name of the model to use, if the folder has the risks of several.", metavar="NAME"
    )


class WorklistOptions(ReadsScores, shared.Threads, shared.Selects, shared.Prepares):
    """List the highest risks and the records set aside, for a spreadsheet."""

    verb = "worklist"
    out: kinds.OptionalPlace = option(
        "The list to write: .csv, .xlsx or .parquet.",
        python="Without it, the list stays in memory.",
        command_default=REQUIRED,
    )
    top: Annotated[int, kinds.whole(1, MOST_TOP)] | None = option(
        "How many records to list, in each group of `by=`.",
        shown=f"{USUAL_TOP}, or all that are new",
    )
    by: Column | None = option(
        "Rank the records within each group of this kept column, such as the site."
    )
    new: bool = option(
        "List only the records that are newly flagged or set aside since the previous run.", False
    )
    terms: Annotated[int, kinds.whole(0, MOST_TERMS)] = option(
        "For each record, name this many of the terms that raise its risk most.", 3
    )
    set_aside: bool = option("List the records that were set aside too.", True)
    records: kinds.Records = option(
        "Where to read the values of the scored records, to find their terms.",
        python=shared.FRAMES_HELP,
        shown="the run's input files",
    )

    def conflicts(self) -> Conflicts:
        out = self.out
        return {
            "`out=` names the list to write, as .csv, .xlsx or .parquet.": out
            and out.suffix.lower() not in (".csv", ".xlsx", ".parquet"),
            "`out=` must lie outside the folder of scores, which each run replaces.": out
            and self.folder.resolve() in out.resolve().parents,
            "`query=` and `as_of=` go with `records=`.": self.gives("query", "as_of")
            and self.records is None,
        }


class MonitorOptions(
    ReadsScores, shared.Classes, shared.Clustered, shared.Dated, shared.ChoosesFormat
):
    """Compare stored risks with their outcomes, for calibration and ROC area over time."""

    verb = "monitor"
    outcomes: kinds.Records = required(
        "The outcomes, with one row for each key: files, a folder or a database.",
        python="Or a frame.",
    )
    outcome: Column = required(
        "The column that says whether a record is a case. A blank means that it is not known yet."
    )
    query: Annotated[str, shared.SQL] | None = option(
        "The query that selects the outcomes, if they are in a database."
    )
    rename: shared.Renames = option("Read a column of the outcomes under another name.")
    date: Column = option("The column of dates, in the scores or in the outcomes.", USUAL_DATE)
    period: Literal["month", "quarter", "year"] = option(
        "The length of the periods that records are grouped in.", "month"
    )
    by: Column | None = option(
        "The column of sites, in the scores or in the outcomes.",
        shown=f"{USUAL_SITE}, if there is one",
    )
