"""The options of `worklist` and `monitor`."""

from typing import Annotated, Literal

from oddsmill.options import kinds, shared
from oddsmill.options.declaring import REQUIRED, Conflicts, Options, argument, option, required
from oddsmill.options.kinds import Column, Text

USUAL_TOP, MOST_TOP, MOST_TERMS = 100, 10_000_000, 20
USUAL_DATE, USUAL_SITE = "exam_date", "site"


class ReadsScores(Options):
    folder: kinds.Place = argument("A folder of scores.", kw_only=False, metavar="DIR")
    score: Text | None = option("The model to go by, if the folder has several.", metavar="NAME")


class WorklistOptions(ReadsScores, shared.Threads, shared.Selects, shared.Prepares):
    """List the highest risks and the records set aside, for a spreadsheet."""

    verb = "worklist"
    out: kinds.OptionalPlace = option(
        "The list to write: .csv, .xlsx or .parquet.",
        python="Without it, the list stays in memory.",
        command_default=REQUIRED,
    )
    top: Annotated[int, kinds.whole(1, MOST_TOP)] | None = option(
        "How many to list, in each group.", shown=f"{USUAL_TOP}, or all that are new"
    )
    by: Column | None = option("A kept column, such as the site. Each value has its own ranks.")
    new: bool = option("List only what was not flagged or set aside in the previous run.", False)
    terms: Annotated[int, kinds.whole(0, MOST_TERMS)] = option(
        "How many of the terms that raise a record's risk to give.", 3
    )
    set_aside: bool = option("List the records that were set aside too.", True)
    records: kinds.Records = option(
        "The records that were scored, for their terms.",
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
    """Join the risks that were given to their outcomes, for calibration and area over time."""

    verb = "monitor"
    outcomes: kinds.Records = required(
        "A table with a row for each key: files, a folder or a database.", python="Or a frame."
    )
    outcome: Column = required("Whether a record is a case. A blank is pending.")
    query: Annotated[str, shared.SQL] | None = option("The outcomes to read from a database.")
    rename: shared.Renames = option("Read a column of the outcomes under another name.")
    date: Column = option("A record's date, kept in the scores or in the outcomes.", USUAL_DATE)
    period: Literal["month", "quarter", "year"] = option("What to group the dates by.", "month")
    by: Column | None = option(
        "The site, kept in the scores or in the outcomes.", shown=f"{USUAL_SITE}, if there is one"
    )
