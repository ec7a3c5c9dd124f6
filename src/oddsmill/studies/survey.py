"""Passes over labelled records. The first checks that they can be studied."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import polars as pl

from oddsmill.engine.account import Account
from oddsmill.engine.engine import Engine
from oddsmill.engine.reducer import Accounting, Reducer, State
from oddsmill.engine.runs import Run, Table, warn_of_set_aside
from oddsmill.errors import InputError
from oddsmill.results.result import Result
from oddsmill.sources.batch import Batch
from oddsmill.sources.kept import kept_types
from oddsmill.sources.partitions import Partition
from oddsmill.studies.birads import KNOWN_CANCER
from oddsmill.studies.groups import Names, add_names, check_not_ids
from oddsmill.studies.outcomes import check_classes
from oddsmill.studies.statuses import check_reviewed
from oddsmill.studies.study import Observations, Study
from oddsmill.studies.weights import ClassWeights, check_not_sampled, check_total
from oddsmill.system.classes import dataclass

FEW_CASES = 10


class Collector(Protocol):
    """A summary of consecutive rows, which must not depend on where they are cut."""

    def add(self, seen: Observations) -> None: ...

    def merge(self, later: Self) -> None: ...


Collected = TypeVar("Collected", bound=Collector)


@dataclass
class Counts:
    """What the usable rows hold. `records` and `cases` are weighted."""

    rows: int = 0
    records: int = 0
    cases: int = 0
    case_rows: int = 0
    lost_cases: int = 0
    case_weights: ClassWeights = field(default_factory=ClassWeights)
    control_weights: ClassWeights = field(default_factory=ClassWeights)
    left_out: collections.Counter[str] = field(default_factory=collections.Counter)
    outcomes: set[str] = field(default_factory=set)
    groups: Names = field(default_factory=dict)
    columns: dict[str, Names] = field(default_factory=dict)  # the names in each column of `by`

    @classmethod
    def of(cls, seen: Observations) -> "Counts":
        case_rows = int(np.count_nonzero(seen.is_case)) + seen.lost_cases
        counts = cls(len(seen.is_case), seen.records, seen.cases, case_rows, seen.lost_cases)
        counts.left_out, counts.outcomes = seen.left_out, seen.outcomes
        if seen.groups:
            counts.groups, counts.columns = seen.groups.names, seen.groups.columns
        if len(seen.weights):
            counts.case_weights = ClassWeights.of(seen.weights[seen.is_case])
            counts.control_weights = ClassWeights.of(seen.weights[~seen.is_case])
        return counts

    def merge(self, later: "Counts", study: Study) -> None:
        for name in vars(self).keys() - {"outcomes", "groups", "columns"}:
            setattr(self, name, getattr(self, name) + getattr(later, name))
        self.outcomes |= later.outcomes
        add_names(", ".join(study.by), self.groups, later.groups)
        for column, names in later.columns.items():
            add_names(column, self.columns.setdefault(column, {}), names)
        check_total(f"The weight {study.weight!r}", self.records)
        if study.outcome:
            study.outcome.check(self.outcomes)


class Observing(Reducer[State]):
    """A reducer of the rows that a study can use."""

    def __init__(self, study: Study, kept_types: Mapping[str, pl.DataType]) -> None:
        self.study, self.kept_types, self.terms = study, kept_types, study.terms

    def observe(self, batch: Batch) -> Observations:
        return self.study.observe(batch, self.kept_types)


class _Apply(Observing[State]):
    work: Callable[[Observations, Batch], State]

    def reduce(self, batch: Batch) -> State:
        return self.work(self.observe(batch), batch)


class _Collect(Observing[tuple[Collected, Counts]]):
    start: Callable[[], Collected]

    def reduce(self, batch: Batch) -> tuple[Collected, Counts]:
        return self.add((self.start(), Counts()), batch)

    def add(self, state: tuple[Collected, Counts], batch: Batch) -> tuple[Collected, Counts]:
        seen = self.observe(batch)
        state[1].merge(Counts.of(seen), self.study)
        if seen.records:
            state[0].add(seen)
        return state

    def merge(self, earlier: Any, later: Any) -> Any:
        earlier[0].merge(later[0])
        earlier[1].merge(later[1], self.study)
        return earlier


class _CollectFirst(_Collect[Collected], Accounting[tuple[Collected, Counts]]):
    def rows_used(self, state: tuple[Collected, Counts]) -> int:
        return state[1].rows

    def rows_at_fault(self, account: Account) -> int:
        """A known cancer is left out by design, and is no sign of wrong input."""
        return account.set_aside - account.causes[self.study.birads, KNOWN_CANCER]

    def remedies(self, account: Account) -> list[str]:
        return self.study.remedies(account)


class Survey:
    """A study of one store, from its first pass to its result."""

    def __init__(self, study: Study, run: Run, engine: Engine) -> None:
        self.study, self.run, self.engine = study, run, engine
        self.kept_types, self.counts = kept_types(engine.store), Counts()

    def collect(
        self, label: str, start: Callable[[], Collected], size: int = 0, reads_ids: bool = True
    ) -> Collected:
        """Make a pass. `start` gives an empty collector, which holds about `size` numbers."""
        is_first = not self.engine.account.rows
        kind: type[_Collect[Collected]] = _CollectFirst if is_first else _Collect
        # A later pass may need the ids only to set aside the same rows again.
        reads_ids |= bool(self.engine.account.set_aside) and not self.study.assumes_patient
        reducer = kind(
            self.study if reads_ids else replace(self.study, patient=None), self.kept_types
        )
        reducer.label, reducer.start, reducer.state_size = label, start, size
        collected, counts = self.engine.run(reducer)
        if is_first:
            self.counts = counts
            self._check_usable()
        assert counts.records == self.counts.records
        return collected

    def each(
        self,
        work: Callable[[Observations, Batch], State],
        partitions: Sequence[Partition],
        label: str | None = None,
    ) -> Iterator[State]:
        """Yield what the workers make of each of these partitions, after the first pass."""
        reducer = _Apply[State](self.study, self.kept_types)
        reducer.work, reducer.label = work, label
        if partitions:
            yield from (part.state for part in self.engine.each(reducer, partitions))

    def finish(self, tables: Mapping[str, Table], options: dict[str, Any], **facts: Any) -> Result:
        """Publish the tables or keep them in memory, and warn of any rows set aside."""
        counts, account, store = self.counts, self.engine.account, self.engine.store
        self.run.parts["rejected"] = account.rejected
        self.run.notes[:0] = store.notes
        if self.study.assumes_patient:
            self.run.notes.append(
                f"Rows with the same {self.study.patient!r} were taken as one patient's. "
                "`independent=True` turns that off."
            )
        result = self.run.finish(
            tables,
            {**self.study.describe(), **options},
            {
                **account.describe(),
                "cases_set_aside": counts.lost_cases,
                "left_out": dict(counts.left_out),
                "records": counts.records,
                "cases": counts.cases if self.study.outcome else None,
                **facts,
                **store.describe(),
            },
        )
        return warn_of_set_aside(result)

    def _check_usable(self) -> None:
        counts, reasons = self.counts, "; ".join(map(str, self.engine.account.reasons[:3]))
        remedy = "".join(f" {text}" for text in self.study.remedies(self.engine.account)[:1])
        # Where cases are rare, most of them can go missing while few rows do.
        most = max(2 * self.run.settings.max_rejected * counts.case_rows, FEW_CASES)
        if not self.study.drops_ambiguous:
            check_reviewed(counts.left_out, most)
        if counts.left_out:
            listed = ", ".join(f"{n:,} {status}" for status, n in counts.left_out.most_common())
            self.run.notes.append(f"Findings that have no outcome were left out: {listed}.")
        if not counts.records:
            raise InputError(f"No row can be used: {reasons or 'every weight is 0'}.{remedy}")
        if self.study.outcome:
            name = f"The outcome {self.study.outcome.column!r}"
            check_classes(name, counts.cases, counts.records - counts.cases)
            name = f"The weight {self.study.weight!r}"
            check_not_sampled(name, counts.case_weights, counts.control_weights)
        if counts.lost_cases > most:
            raise InputError(
                f"{counts.lost_cases:,} of the {counts.case_rows:,} rows with a case cannot be "
                "used, over twice the share that `max_rejected=` allows. Leaving them out would "
                f"bias the result: {reasons}.{remedy}"
            )
        check_not_ids(", ".join(self.study.by), counts.groups, counts.records)
