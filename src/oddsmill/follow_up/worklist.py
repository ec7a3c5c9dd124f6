"""`oddsmill.worklist`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from oddsmill.engine.executors import Workers, threads
from oddsmill.errors import InputError, OutputError, ResultWarning, UsageError, warn_caller
from oddsmill.follow_up import spreadsheets
from oddsmill.follow_up.highest import Highest, find_highest
from oddsmill.follow_up.origins import Origins
from oddsmill.follow_up.stored import StoredScores, cast, flagged_rows, is_at_fault, take
from oddsmill.kernels.arrays import Integers
from oddsmill.options.declaring import takes
from oddsmill.options.follow_up import USUAL_TOP, WorklistOptions
from oddsmill.results import manifest
from oddsmill.results.nights import current_run, held_run, previous_run
from oddsmill.results.result import Result
from oddsmill.sources.faults import SUPERSEDED
from oddsmill.sources.new_arrays import number_array

if TYPE_CHECKING:
    from oddsmill.follow_up.newly_flagged import Changes

# The columns of `rejected` that end the list, with their names there.
FAULTS = {"reason": "set_aside", "column": "set_aside_column", "value": "set_aside_value"}
SHOWN_CAUSES, BLOCK_ROWS = 3, 1 << 16


@takes(WorklistOptions)
def worklist(options: WorklistOptions) -> Result:
    """List the highest stored risks with the terms behind them, and the records set aside.

    Returns:
        A `Result` with the table `worklist`. If some records' terms cannot be found, or a later
        night is held, it raises a `ResultWarning`.

    Example:
        >>> records = pl.DataFrame({"id": [7, 8, 9], "p": [0.1, 0.3, 0.2]})
        >>> _ = oddsmill.score(records, risk="p", keep="id", out="scores")
        >>> oddsmill.worklist("scores", top=2)["worklist"]["id"].to_pylist()
        [8, 9]
    """
    if out := options.out:
        spreadsheets.check_replaceable(out)
    scores = StoredScores(current_run(options.folder), options.score)
    try:
        with threads(options.workers) as executor:
            made = _Worklist(scores, options, Workers(executor, options.workers))
        if out:
            files = [str(options.folder.resolve() / part["file"]) for part in scores.parts]
            spreadsheets.write(out, made.schema, made.tables(), files)
    except InputError:
        if manifest.require(options.folder).run == scores.run.run:
            raise
        raise OutputError(f"A later run has replaced {options.folder}. Read it again.") from None
    table = made.table if out else made.table()
    for message in made.summary["warnings"]:
        warn_caller(ResultWarning(message))
    return Result({"worklist": table}, made.summary, {})


class _Worklist:
    """The ranked records are held. Those set aside may be far more, and are read in blocks."""

    def __init__(self, scores: StoredScores, options: WorklistOptions, workers: Workers) -> None:
        self._scores, self._options, summary = scores, options, scores.summary
        self._notes, self._warnings = list[str](), list[str]()
        self.summary: dict[str, Any] = {
            "verb": options.verb,
            "run": scores.run.run,
            "started": summary["started"],
            **{key: summary[key] for key in ("synthetic",) if key in summary},
            "score": scores.score["name"],
            "model_digest": scores.score["model_digest"],
            "options": options.pick("top", "by", "new", "terms", "set_aside"),
            "notes": self._notes,
            "warnings": self._warnings,
        }
        if options.by is not None and options.by not in scores.kept:
            raise UsageError(
                f"`by={options.by!r}` must be a column that the scores keep, and they keep "
                f"{scores.kept or 'none'}. Keep it when you score."
            )
        if options.by and pa.types.is_nested(scores.schema.field(options.by).type):
            raise UsageError(f"`by={options.by!r}` holds lists. Name a column such as the site.")
        if held_run(options.folder):
            self._warnings.append(
                f"A later night is held, so this list is of the run of {summary['started']}."
            )
        self._changes = self._since_previous() if options.new else None
        most = options.top or (summary["rows"] if options.new else USUAL_TOP)
        only = self._changes.newly_flagged(workers) if self._changes else None
        if options.new and only is None:
            only = self._flagged()
        # One more than is listed shows whether the list ends within a tie.
        self._highest = find_highest(scores, options.by, most + 1, only, workers)
        rows, ranks = self._in_order(self._highest, most)
        self._unusable = options.set_aside * sum(
            reason["rows"] for reason in summary["reasons"] if reason["reason"] != SUPERSEDED
        )
        if options.out:
            spreadsheets.check_size(options.out, len(rows) + self._unusable * (not options.new))
        order = rows.argsort()
        table = take(scores.take(rows[order], workers), order.argsort())
        terms = self._terms(rows, table, workers)
        blank = pa.nulls(len(rows), pa.large_string())
        self._ranked = self._joined(
            {"rank": number_array(ranks + 1)}, table, terms | dict.fromkeys(FAULTS.values(), blank)
        )
        self.schema = self._ranked.schema
        self.summary |= {"ranked": len(rows), "newly_flagged": None if only is None else len(only)}

    def tables(self) -> Iterator[pa.Table]:
        yield self._ranked
        count = 0
        for table in self._set_aside() if self._unusable else ():
            count += len(table)
            yield table
        self.summary["listed_set_aside"] = count

    def table(self) -> pa.Table:
        return pa.concat_tables(self.tables())

    def _since_previous(self) -> "Changes | None":
        scores = self._scores
        if not (scores.key and scores.flag):
            lacked = "a threshold" if scores.key else "a key"
            raise UsageError(
                f"`new=True` compares each record's flags, and these scores were made without "
                f"{lacked}. Score with a key and a threshold."
            )
        if previous := previous_run(self._options.folder, scores.run):
            from oddsmill.follow_up.newly_flagged import Changes

            before = scores.of_run(previous)
            self.summary["previous"] = previous.run
            for fact, name in {"model_digest": "model", "threshold": "threshold"}.items():
                if before.score[fact] != scores.score[fact]:
                    self._notes.append(f"The {name} has changed since the previous run.")
            return Changes(scores, before)
        # With a key the previous night is always kept, so any earlier run was the same as this.
        self._notes.append("This is the folder's first run, so every flag is new.")
        return None

    def _flagged(self) -> Integers:
        scores, found, first = self._scores, [], 0
        for part in scores.parts:
            found.append(flagged_rows(scores.read(part)[scores.flag]) + first)
            first += part["rows"]
        return np.concatenate(found)

    def _in_order(self, highest: Highest, most: int) -> tuple[Integers, Integers]:
        """Return the rows and their ranks. Groups go by name, numbers as such, and blanks last."""
        groups, risks, rows, ranks = highest.settle()
        extra = np.flatnonzero(ranks == most)
        if tied := np.count_nonzero(risks[extra] == risks[extra - 1]):
            where = f", in {tied:,} of the groups" * bool(self._options.by)
            self._notes.append(
                f"Further records have the same risk as the last{where}. Of equal risks, those "
                "that come first in the records are listed."
            )
        keys = [
            (not key, not key.isdecimal(), key.zfill(20) if key.isdecimal() else key, key)
            for key in highest.names
        ]
        places = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
        order = np.argsort(places[groups], kind="stable")
        order = order[ranks[order] < most]
        return rows[order], ranks[order]

    def _terms(self, rows: Integers, table: pa.Table, workers: Workers) -> dict[str, pa.Array]:
        scores, self.summary["without_terms"] = self._scores, 0
        if not (self._options.terms and scores.score["model_digest"]):
            return {}
        if (model := scores.run.models.get(scores.score["name"])) is None:
            self._notes.append("This result holds no copy of its model. Score again to get terms.")
            return {}
        origins = Origins(scores, model, self._options, workers)
        columns, lacking = origins.describe(rows, table)
        self.summary["without_terms"], causes = lacking, origins.causes
        if lacking:
            causes[SHOWN_CAUSES:] = ["There are more such inputs."] * bool(causes[SHOWN_CAUSES:])
            self._warnings.append(
                " ".join([f"{lacking:,} records are listed without terms.", *causes])
            )
        elif causes:
            self._notes.append(
                f"Numbers are compared with the median of fewer records. {causes[0]}"
            )
        return columns

    def _set_aside(self) -> Iterator[pa.Table]:
        """The n-th row of `rejected` is the n-th that has no risk."""
        scores, unscored, rows = self._scores, self._highest.unscored_rows(), np.zeros(0, np.int64)
        with threads(1) as executor:
            for part in scores.run.parts("rejected"):
                rejected = scores.run.read_part(part)
                while len(rows) < len(rejected):
                    rows = np.append(rows, next(unscored))
                own, rows = np.split(rows, [len(rejected)])
                is_wanted = is_at_fault(rejected)
                if self._changes:
                    is_wanted &= ~self._changes.were_set_aside(rejected)
                wanted = np.flatnonzero(is_wanted)
                for first in range(0, len(wanted), BLOCK_ROWS):
                    some = wanted[first : first + BLOCK_ROWS]
                    table = scores.take(own[some], Workers(executor, 1))
                    yield self._with_faults(table, take(rejected, some))

    def _with_faults(self, table: pa.Table, rejected: pa.Table) -> pa.Table:
        if (key := self._scores.key) and not table[key].equals(
            cast(rejected[key], table[key].type)
        ):
            raise OutputError(
                f"The rows set aside in {self._options.folder} do not fit its scores. Score again."
            )
        faults = [cast(rejected[name], pa.large_string()) for name in FAULTS]
        blanks = [pa.nulls(len(table), kind) for kind in self.schema.types]
        columns = [
            blanks[0],
            *table.columns,
            *blanks[1 + table.num_columns : -len(FAULTS)],
            *faults,
        ]
        return pa.Table.from_arrays(columns, schema=self.schema)

    def _joined(self, first: dict[str, Any], table: pa.Table, last: dict[str, Any]) -> pa.Table:
        """A column of the list's own gives way to a kept one of that name."""

        def free(name: str) -> str:
            return free(f"list_{name}") if name in table.column_names else name

        names = [*map(free, first), *table.column_names, *map(free, last)]
        return pa.Table.from_arrays([*first.values(), *table.columns, *last.values()], names)
