"""The reducers that see what the columns of text files hold, and convert them."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import polars as pl
import pyarrow as pa

from oddsmill.cells.inference import Inspection
from oddsmill.cells.levels import NOT_PRESENT
from oddsmill.cells.stacks import Stack
from oddsmill.engine.account import Account
from oddsmill.engine.engine import Reduced
from oddsmill.engine.reducer import Accounting, Reducer
from oddsmill.errors import InputError
from oddsmill.prepare.cleaning import Cleaner, check_descriptors, split_name
from oddsmill.prepare.evaluating import Evaluator
from oddsmill.prepare.preparation import Preparation, in_rows, set_aside
from oddsmill.prepare.readings import Contents, Plan, Planner
from oddsmill.results.parts import write_records
from oddsmill.sources import faults
from oddsmill.sources.batch import Batch
from oddsmill.sources.text.coding import CodedCells, by_row
from oddsmill.sources.text.delimited import TextSource
from oddsmill.system.classes import dataclass

WRONG_KIND = {"number": faults.NOT_A_NUMBER, "date": "not a date", "yes/no": "not yes or no"}
TYPE_NAMES = {
    "bool": "yes/no",
    "int64": "integer",
    "double": "number",
    "date32[day]": "date",
    "timestamp[us]": "date and time",
}


@dataclass(frozen=True)
class TypedPart:
    """A part of the store, as a table or a draft, and the type and the counts of each column."""

    part: Any
    rows: int
    columns: list[tuple[str, str, int, int]]


@dataclass(frozen=True)
class Convert(Accounting[TypedPart]):
    """Writes the rows that fit their columns' types."""

    cleaner: Cleaner
    plan: Plan
    drafts: Path | None

    def reduce(self, batch: Batch) -> TypedPart:
        cells = self.cleaner.read(batch)
        return self.convert(batch, cells, self.cleaner.clean(cells.stack))

    def convert(self, batch: Batch, cells: CodedCells, cleaned: Stack) -> TypedPart:
        readings = [self.plan.readings[piece.source.name] for piece in batch.partition.pieces]
        arrays: dict[str, pa.Array] = {}
        # Text stays coded, which is small. Beside times, Parquet would keep it as categories.
        has_times = any(reading.dtype == pl.Datetime for reading in readings[0].values())
        for column, (read, codes) in replace(cells, stack=cleaned).convert(readings).items():
            if read["is_wrong"].any():
                values = cells.stack.of_columns([column]).values.gather(cells.codes[column])
                explain = faults.because(WRONG_KIND[readings[0][column].kind], values)
                batch.faults.add(column, read["is_wrong"].to_numpy()[codes], explain)
            made = {column: read["typed"], **self._descriptor_columns(column, read["text"])}
            arrays |= {name: by_row(typed, codes, not has_times) for name, typed in made.items()}
        if steps := self.cleaner.steps:
            arrays |= _take_steps(steps, arrays, batch)
        table = pa.table(arrays)
        table = table.filter(pl.Series(~batch.faults.mask).to_arrow()) if batch.faults else table
        described = [
            (name, TYPE_NAMES.get(str(c.type), "text"), len(c) - c.null_count, c.null_count)
            for name, c in zip(table.column_names, table.columns, strict=True)
        ]
        is_filtered = bool(steps and steps.filter)
        return TypedPart(write_records(table, self.drafts, is_filtered), len(table), described)

    def rows_used(self, state: TypedPart) -> int:
        return state.rows

    def _descriptor_columns(self, column: str, texts: pl.Series) -> dict[str, pl.Series]:
        descriptors = sorted(self.plan.descriptors.get(column, ()))
        held = self.cleaner.split(column, texts) if descriptors else []
        return {
            split_name(column, descriptor): pl.Series(
                ["present" if descriptor in names else NOT_PRESENT for names in held]
            )
            for descriptor in descriptors
        }


def _take_steps(steps: Preparation, arrays: dict[str, pa.Array], batch: Batch) -> dict[str, Any]:
    """Return the joined and derived columns. The rows that the filter leaves out are excused."""
    source, rows = batch.partition.pieces[0].source, batch.partition.rows
    for name in steps.joined.keys() & arrays.keys():
        raise steps.clash(name, source.name)
    for name in (name for name in steps.inputs(steps.made) if name not in arrays):
        raise InputError(f"{source.name} gives no column {name!r}, which the specification reads.")
    evaluate = Evaluator(lambda name: pl.Series(name, arrays[name]), steps.recipe.date_order)
    if steps.filter:
        whole = evaluate(steps.filter)
        batch.faults.excuse(~in_rows(evaluate.keeps(steps.filter), rows).to_numpy())
        set_aside(None, whole, rows, batch.faults)
    for name, node in steps.made.items():
        set_aside(name, evaluate(node), rows, batch.faults)
    return {n: in_rows(evaluate(node).cells, rows).to_arrow() for n, node in steps.made.items()}


@dataclass(frozen=True)
class Inspected:
    """The contents of some rows, and their conversion by the `guess` that those alone suggest."""

    contents: Contents
    guess: Plan | None = None
    converted: Reduced[TypedPart] | None = None


@dataclass(frozen=True)
class Inspect(Reducer[Inspected]):
    cleaner: Cleaner
    planner: Planner
    drafts: Path | None
    label = "Converting"

    def reduce(self, batch: Batch) -> Inspected:
        cells = self.cleaner.read(batch)
        cleaned = self.cleaner.clean(cells.stack)
        used = cleaned.where(cells.are_used(~batch.faults.mask)) if batch.faults else cleaned
        seen, joined = Inspection(used, self.cleaner.types), used.of_columns(self.cleaner.splits)
        sources = [cast(TextSource, piece.source) for piece in batch.partition.pieces]
        signs = zip((source.name for source in sources), cells.signs(*seen.signs), strict=True)
        contents = Contents(seen.evidence, {}, dict(signs))
        for column, texts in joined.split(joined.values).items():
            contents.descriptors[column] = set[str]().union(*self.cleaner.split(column, texts))
            check_descriptors(column, contents.descriptors[column])
        if self.cleaner.steps:  # A wrong guess of a type could fail an expression.
            return Inspected(contents)
        with contextlib.suppress(InputError):  # other rows may settle what these leave open
            guess = self.planner.plan(contents, sources, is_guess=True)
            part = Convert(self.cleaner, guess, self.drafts).convert(batch, cells, cleaned)
            account = Account.of(batch.partition, batch.faults, self.drafts)
            return Inspected(contents, guess, Reduced(part, account))
        return Inspected(contents)
