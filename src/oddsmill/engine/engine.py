"""The one pass over a store: plan its partitions, reduce each on a worker, account, and merge."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Generic

from oddsmill.engine.account import Account
from oddsmill.engine.executors import Workers
from oddsmill.engine.progress import progress
from oddsmill.engine.reducer import Accounting, Reducer, State
from oddsmill.errors import InputError, OddsmillError
from oddsmill.sources.ahead import ReadAhead
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import Partition, plan_partitions
from oddsmill.sources.store import Store
from oddsmill.system import huge_pages
from oddsmill.system.classes import dataclass

# A task takes this many rows for each number in its state, so that merging stays cheap.
ROWS_PER_NUMBER = 16


@dataclass(frozen=True)
class Reduced(Generic[State]):
    """The state of some consecutive rows, and what became of them."""

    state: State
    account: Account


class Engine:
    """Makes passes over one store. `account` is that of the last pass by an `Accounting`."""

    def __init__(
        self,
        store: Store,
        workers: Workers,
        drafts: Path | None = None,
        max_rejected: float = 1,
        quiet: bool = True,
    ) -> None:
        self.store, self.workers, self.account = store, workers, Account()
        self._drafts, self._max_rejected, self._quiet = drafts, max_rejected, quiet

    @functools.cached_property
    def partitions(self) -> list[Partition]:
        """Those of a pass that names no others. A verb may set them."""
        return plan_partitions(self.store, self.workers.count)

    def for_needs(self, needs: Needs) -> "Engine":
        """Return an engine with the same workers, that reads the store's columns in other roles."""
        store = self.store.for_needs(needs)
        return Engine(store, self.workers, self._drafts, self._max_rejected, self._quiet)

    def run(self, reducer: Reducer[State]) -> State:
        """Return the state of all rows. The store must have some."""
        parts = self._pass(reducer, self._tasks(reducer.state_size), self.store.rows)
        return functools.reduce(reducer.merge, (part.state for part in parts))

    def each(
        self, reducer: Reducer[State], steps: Sequence[Partition | Reduced[State]] | None = None
    ) -> Iterator[Reduced[State]]:
        """Yield each partition's state, in order. A step that was reduced before is not read."""
        steps = self.partitions if steps is None else steps
        rows = sum(s.rows if isinstance(s, Partition) else s.account.rows for s in steps)
        return self._pass(reducer, [[s] if isinstance(s, Partition) else s for s in steps], rows)

    def _tasks(self, state_size: int) -> list[list[Partition]]:
        workers, rows = self.workers.count, self.store.rows
        count = max(rows // (ROWS_PER_NUMBER * max(state_size, 1) * workers), 1) * workers
        tasks = itertools.groupby(self.partitions, lambda p: p.first_row * count // rows)
        return [list(task) for _, task in tasks]

    def _read_ahead(self, tasks: Sequence[list[Partition]]) -> ReadAhead[Partition]:
        """The workers go through as many tasks side by side."""
        count = self.workers.count
        turns = (itertools.zip_longest(*tasks[n : n + count]) for n in range(0, len(tasks), count))
        order = (partition for turn in turns for step in turn for partition in step if partition)
        is_distant = any(source.is_distant for source in self.store.sources)
        return ReadAhead(order if is_distant else (), Partition.fetch)

    def _pass(
        self, reducer: Reducer[State], steps: Sequence[list[Partition] | Reduced[State]], rows: int
    ) -> Iterator[Reduced[State]]:
        huge_pages.allow_for(self.store.rows)
        tasks = [step for step in steps if isinstance(step, list)]
        work = functools.partial(_reduce, reducer, self._drafts, self._read_ahead(tasks))
        # Results come in order, so the first fault in the input is the one that is raised.
        done, account, used = self.workers.map(work, tasks), Account(), 0
        current = rows - sum(source.superseded.total for source in self.store.sources)
        with progress(reducer.label or "", rows, self._quiet or not reducer.label) as advance:
            for step in steps:
                part = next(done) if isinstance(step, list) else step
                files = part.account.first_files
                files |= {cause: self.store.mask(file) for cause, file in files.items() if file}
                account.add(part.account)
                if isinstance(reducer, Accounting):
                    used += reducer.rows_used(part.state)
                    if reducer.rows_at_fault(account) / current > self._max_rejected:
                        error = account.too_many(current, self._max_rejected, reducer.use)
                        raise InputError(" ".join([str(error), *reducer.remedies(account)[:1]]))
                advance(part.account.rows)
                yield part
        for source in self.store.sources:
            source.check_unchanged()
        if isinstance(reducer, Accounting):
            self.account, account.filtered = account, self.store.filtered
            if (account.rows, account.used) != (self.store.rows, used):
                raise OddsmillError(
                    f"The input declares {self.store.rows:,} rows, but "
                    f"{account.rows - account.used + used:,} were {reducer.use} or set aside, so "
                    "nothing was published. Please report this fault in oddsmill."
                )


def _reduce(
    reducer: Reducer[State],
    drafts: Path | None,
    ahead: ReadAhead[Partition] | None,
    task: list[Partition],
) -> Reduced[State]:
    """Run on a worker."""
    state, account = None, Account()
    ahead = ahead or ReadAhead(task, Partition.fetch)
    for partition in task:
        _held = ahead.reach(partition)
        batch = Batch.of(partition, reducer.terms, reducer.uses_pages)
        state = reducer.reduce(batch) if state is None else reducer.add(state, batch)
        if isinstance(reducer, Accounting):
            account.add(Account.of(partition, batch.faults, drafts))
        else:
            account.rows += partition.rows
    assert state is not None
    return Reduced(state, account)
