"""One run of a verb: its workers, its engines, and the result that it publishes."""

from __future__ import annotations

import contextlib
import datetime
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import pyarrow as pa

from oddsmill.engine.account import Reason
from oddsmill.engine.engine import Engine
from oddsmill.engine.executors import Compute, TakingPart, Workers, threads
from oddsmill.errors import ResultWarning, SetAsideWarning, warn_caller
from oddsmill.model.model import Model
from oddsmill.options.shared import Settings
from oddsmill.results import manifest
from oddsmill.results.parts import join_parts, write_draft
from oddsmill.results.publishing import Publication, publication
from oddsmill.results.reading import result_of
from oddsmill.results.result import Result
from oddsmill.sources.faults import NO_REJECTED
from oddsmill.sources.parquet import cursors
from oddsmill.sources.store import Store
from oddsmill.system.imports import pl

# A result in memory calls a function only when its table is asked for.
Table: TypeAlias = "pl.DataFrame | pa.Table | Callable[[], pa.Table]"


def _publish(staged: Publication, summary: dict[str, Any]) -> Result:
    return result_of(staged.folder, staged.publish(summary))


class Run:
    def __init__(
        self, settings: Settings, staged: Publication | None, stack: contextlib.ExitStack
    ) -> None:
        self.settings, self.staged, self._stack = settings, staged, stack
        # Local threads, for work on what the workers return.
        self.executor = stack.enter_context(threads(settings.workers))
        self.drafts = staged.drafts if staged else None
        self.models: dict[str, Model] = {}
        # Tables that partitions made: in memory, or drafts.
        self.parts: dict[str, list[Any]] = {}
        self.no_rejected = NO_REJECTED  # that table, if no row is set aside
        self.notes: list[str] = []
        # Findings that make a figure unfit to quote. Python raises them as warnings.
        self.warnings: list[str] = []
        self._started, self._clock = datetime.datetime.now(datetime.UTC), time.perf_counter()

    def take_part(self) -> None:
        """Make the calling thread one of the local workers. `executor` can then only `map`."""
        self.executor = self._stack.enter_context(TakingPart(self.settings.workers))

    def workers(self, store: Store | None = None) -> Workers:
        """Return the workers. Those of a cluster must see the store, and the result folder."""
        compute = Compute(self.settings.workers, self.settings.scheduler, self.settings.executor)
        if not compute.is_remote:
            return Workers(compute.executor or self.executor, compute.threads)
        paths = [*(store.sample_paths if store else ()), *filter(None, [self.drafts])]
        return self._stack.enter_context(compute.cluster(paths))

    def engine(self, store: Store) -> Engine:
        """Return the engine for a store. From here on, errors hold none of its folders' ids."""
        self._stack.enter_context(store.mask.errors())
        limit, quiet = self.settings.max_rejected, self.settings.quiet
        return Engine(store, self.workers(store), self.drafts, limit, quiet)

    def _describe(self, options: dict[str, Any], facts: dict[str, Any]) -> dict[str, Any]:
        """Return the summary for `_run.json`."""
        settings = self.settings
        shared = {name: getattr(settings, name) for name in ("max_rejected", "format", "workers")}
        return {
            "verb": settings.verb,
            "started": self._started.isoformat(timespec="seconds"),
            "options": shared | options,
            **manifest.inherited(facts.get("inputs", [])),
            "notes": self.notes,
            "warnings": self.warnings,
            "seconds": time.perf_counter() - self._clock,
            **facts,
        }

    def add_text(self, name: str, text: str) -> None:
        """Append to a further file of the result, if it has a folder."""
        if self.staged:
            with self.staged.stage_file(name).open("a", encoding="utf-8") as file:
                file.write(text)

    def finish(
        self,
        frames: Mapping[str, Table],
        options: dict[str, Any],
        facts: dict[str, Any],
        deliver: Callable[[Publication, dict[str, Any]], Result] = _publish,
    ) -> Result:
        """Return the result, delivered if there is a folder. In a frame, NaN becomes null."""
        settings, staged = self.settings, self.staged
        tables = {name: _to_arrow(frame, defers=not staged) for name, frame in frames.items()}
        summary = self._describe(options, facts)
        if self.parts.get("rejected") == []:
            self.parts["rejected"] = [write_draft(self.no_rejected, self.drafts, "arrow")]
        if staged is None:
            tables |= {name: join_parts(parts) for name, parts in self.parts.items()}
            result = Result(tables, summary, self.models)
        else:
            if "records" in (*self.parts, *staged.staged.tables):
                # Beside the records, another table would be read as one of them.
                self.parts |= {n: [write_draft(t, self.drafts, "arrow")] for n, t in tables.items()}
                tables = {}
            staged.stage_named(tables, self.models, settings.format)
            for name, drafts in self.parts.items():
                staged.stage_parts(name, ((staged.drafts, draft) for draft in drafts))
            result = deliver(staged, summary)
        for message in self.warnings:
            warn_caller(ResultWarning(message))
        return result


def _to_arrow(table: Table, defers: bool) -> Any:
    if callable(table):
        return table if defers else table()
    return table if isinstance(table, pa.Table) else _without_nans(table).rechunk().to_arrow()


def _without_nans(frame: pl.DataFrame) -> pl.DataFrame:
    """A column's sum shows sooner than a query does that it has none."""
    names = [own.name for own in frame if own.dtype.is_float() and math.isnan(own.sum())]
    return frame.with_columns(pl.col(names).fill_nan(None)) if names else frame


def warn_of_set_aside(result: Result) -> Result:
    summary = result.summary
    if summary["set_aside"]:
        cases = f" ({summary['cases_set_aside']:,} cases)" if "cases_set_aside" in summary else ""
        reasons = "; ".join(str(Reason(**reason)) for reason in summary["reasons"][:3])
        warning = SetAsideWarning(
            f"{summary['set_aside']:,} of {summary['rows']:,} rows were set aside{cases}: "
            f"{reasons}. The result's table 'rejected' lists them."
        )
        warning.rejected = result["rejected"]
        warn_caller(warning)
    return result


@contextlib.contextmanager
def start_run(
    settings: Settings, inputs: Sequence[str] | None = None, takes_in: Sequence[str] = ()
) -> Iterator[Run]:
    """`inputs` and `takes_in` are as for `publication`."""
    out, verb = settings.out, settings.verb
    with contextlib.ExitStack() as stack:
        stack.callback(cursors.release)
        staged = (
            stack.enter_context(publication(out, verb, inputs, takes_in, settings.workers))
            if out
            else None
        )
        yield Run(settings, staged, stack)
