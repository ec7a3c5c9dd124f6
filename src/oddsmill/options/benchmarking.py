"""The options of `benchmark`."""

from typing import Annotated

from oddsmill.options import kinds, shared
from oddsmill.options.declaring import Conflicts, argument, option

# How the records are read, which each timed run repeats.
READING = tuple(shared.Reads.declared)


class BenchmarkOptions(shared.Threads, shared.Progress, shared.Reads):
    """Time score on your own records, or on synthetic ones."""

    verb = "benchmark"
    records: kinds.Records = argument(
        shared.RECORDS_HELP, kw_only=False, default=None, shown="a synthetic table"
    )
    model: kinds.OneModel = option(
        "The model file to score the records with.", python="Or a `Model`."
    )
    keep: kinds.Columns = option("A column that your runs copy into their result.")
    rows: Annotated[int, kinds.whole(1, 10**10)] = option("About how many rows to time.", 4_000_000)
    out: kinds.OptionalPlace = option(
        "The result folder. Its disk is the one that is timed.",
        shown="none, and the temporary folder is timed",
        metavar="DIR",
    )

    def conflicts(self) -> Conflicts:
        has_records = self.gives("records")
        return {
            "Give `records=` and `model=` together, or neither for a synthetic table.": has_records
            != self.gives("model"),
            **{
                f"`{name}=` goes with `records=`.": getattr(self, name) and not has_records
                for name in ("keep", *READING)
            },
        }


class BenchmarkSettings(shared.Settings):
    """Those of the run that publishes the figures."""

    verb = "benchmark"
