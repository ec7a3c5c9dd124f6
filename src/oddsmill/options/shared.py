"""The options that several verbs share. A verb takes a group by inheriting it."""

import concurrent.futures
import datetime
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from oddsmill.options import kinds
from oddsmill.options.declaring import REQUIRED, Conflicts, Options, argument, option, required
from oddsmill.options.kinds import (
    Column,
    Columns,
    Converted,
    Kind,
    Models,
    Prevalences,
    Share,
    Values,
)
from oddsmill.system.forks import refuse_if_forked, refuse_if_forking

RECORDS_HELP = (
    "Files, folders or globs of Parquet, Arrow, CSV, Excel, SAS, Stata or SPSS. Or a Delta or "
    "Iceberg table, or a database's address."
)
FRAMES_HELP = "Or a Polars frame or lazy frame, or anything with the Arrow C stream interface."
SQL = Kind("SQL", "text", str, {"min_length": 1})
ADDRESS = Kind("ADDRESS", "an address, such as tcp://HOST:8786", str, {"min_length": 1})


def dask_client(executor: Any) -> Any:
    """Return the Dask client that was given, itself or as its `get_executor()`, or None."""
    client = getattr(executor, "_client", executor)
    return client if hasattr(client, "get_executor") else None


def _check_executor(executor: Any) -> Any:
    if not (isinstance(executor, concurrent.futures.Executor) or dask_client(executor)):
        raise ValueError(executor)
    refuse_if_forking(executor)
    return executor


EXECUTOR = Kind("", "a Dask client or a concurrent.futures.Executor", convert=_check_executor)


class Threads(Options):
    workers: kinds.WorkerCount = option("How many threads to run, up to 1,024.", shown="all cores")


class Progress(Options):
    quiet: bool = option("Print only warnings and errors, and no progress bar.", False)


class Settings(Threads, Progress):
    """The options of every verb that runs on the engine, and may publish a result folder."""

    out: kinds.OptionalPlace = option(
        "The result folder.",
        python="Without it, the result stays in memory.",
        metavar="DIR",
        command_default=REQUIRED,
    )
    scheduler: Annotated[str, ADDRESS] | None = option(
        "Run on the Dask cluster whose scheduler has this address."
    )
    executor: Annotated[Any, EXECUTOR] = option(
        "In place of `scheduler=`, a Dask client or any `concurrent.futures.Executor`.", flag=None
    )
    # What a verb has if it does not offer these as options.
    format = "arrow"
    max_rejected = 0.0

    def conflicts(self) -> Conflicts:
        refuse_if_forked()
        return {
            "Give `scheduler=` or `executor=`, not both.": self.scheduler
            and self.gives("executor"),
            "`format=` needs `out=`.": self.out is None and self.format != "arrow",
        }


class ChoosesFormat(Settings):
    format: Literal["arrow", "parquet"] = option("The format of the result's files.", "arrow")


class SetsAside(Settings):
    max_rejected: Share = option(
        "Stop, and publish nothing, if more than this share of the rows cannot be used.", 0.1
    )


def _to_version(value: Any) -> str:
    if not isinstance(value, int | str | datetime.date) or isinstance(value, bool) or value == "":
        raise ValueError(value)
    return str(value)


Version = Annotated[
    Converted[int | str | datetime.date | None, str | None],
    Kind("VERSION", "a version or a time", convert=_to_version),
]


class Selects(Options):
    """Which records a database or a versioned table gives."""

    query: Annotated[str, SQL] | None = option(
        "The query that selects the records, if they are in a database."
    )
    as_of: Version = option(
        "The version of a Delta or Iceberg table to read: a number, a time or a tag.",
        shown="the current one",
    )


Renames = Annotated[
    Converted[Mapping[str, str] | None, dict[str, str]], kinds.ByColumn("OLD=NEW", str)
]
Derived = Annotated[
    Converted[Mapping[str, str] | None, dict[str, str]], kinds.ByColumn("NAME=SQL", str)
]
Filters = Annotated[Converted[str | Sequence[str] | None, tuple[str, ...]], kinds.Several(SQL)]


class Steps(Options):
    rename: Renames = option("Read the column OLD under the name NEW.")
    derive: Derived = option("Compute a column from others of the same row, by an SQL expression.")
    filter: Filters = option("Use only the rows for which this SQL condition is true.")


class Prepares(Steps):
    prepare: kinds.FileOrValue = option(
        "A TOML file that renames, recodes, joins, derives and filters.",
        python="Or its content, as a mapping.",
    )


class Reads(Selects, Prepares):
    """How records are read, wherever they are named."""


class ReadsRecords(Reads):
    records: kinds.Records = argument(RECORDS_HELP, kw_only=False, python=FRAMES_HELP)


class Risks(Options):
    model: Models = option("A model file.", python="Or a `Model`.")
    risk: Columns = option("A column that holds another classifier's probabilities.")

    def conflicts(self) -> Conflicts:
        return {
            "Give `model=`, or `risk=` for a column of probabilities.": not (
                self.model or self.risk
            )
        }


class Scales(Options):
    from_prevalence: Prevalences = option(
        "The share of cases in the data that a column of risks was trained on. Give one for all "
        "such columns, or one for each."
    )
    scaling: kinds.Scaling | None = option(
        "How risks are scaled to a prevalence: by Bayes' formula, or by the shift that makes their"
        " mean equal it.",
        shown="the formula, and an error if it does not fit the records",
    )


class Classes(Options):
    positive: Values = option(
        "A value of the outcome that means a case. A plain yes or no needs none."
    )
    negative: Values = option(
        "A value of the outcome that means a control. Values that are named as neither are set "
        "aside."
    )


class Sampled(Classes):
    weight: Column | None = option("The column that says how many records each row stands for.")
    sampling_weight: Column | None = option(
        "The column that holds one over each row's chance of having been sampled."
    )
    drop_ambiguous: bool = option(
        "Leave out the findings whose outcome `match` found ambiguous. Otherwise they stop the "
        "run.",
        False,
    )


class Intervals(Options):
    confidence: kinds.Confidence = option("The confidence level of the intervals.", 0.95)


class Clustered(Intervals):
    patient: Column | None = option(
        "The column of patient ids, so that intervals and tests allow for a patient's several "
        "records.",
        shown="patient_id, if its values repeat",
    )
    independent: bool = option(
        "Treat the records as independent, even if their patient_id repeats.", False
    )

    def conflicts(self) -> Conflicts:
        return {
            "Give `patient=` or `independent=True`, not both.": self.patient and self.independent
        }


class Seeded(Options):
    seed: kinds.Seed = option(
        "The random seed. It gives the same result for any number of workers.", 0
    )


class Studies(ReadsRecords, Sampled, Clustered, Seeded, SetsAside, ChoosesFormat):
    outcome: Column = required("The column that says whether a record is a case.")


class Dated(Options):
    date_order: kinds.DateOrder | None = option(
        "Whether 03/04/2020 has its day or its month first, if no other date shows it."
    )
