"""Where the sources of one layout have each prepared column, and how those are read."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Self

import polars as pl

from oddsmill.cells.levels import BLANK_MARKERS, LOOSE_MARKERS, without_blanks
from oddsmill.errors import InputError
from oddsmill.prepare.evaluating import Evaluator
from oddsmill.prepare.preparation import Preparation
from oddsmill.prepare.recoding import Recoding
from oddsmill.sources.needs import Needs
from oddsmill.sources.source import Source
from oddsmill.sources.store import missing_columns
from oddsmill.sources.text.options import TextOptions

ROLES = ("levels", "numbers", "kept", "labels", "measures", "optional")
Reader = Callable[[str], pl.Series]


class Plan:
    def __init__(
        self, steps: Preparation, source: Source, needs: Needs, opened: Needs, text: TextOptions
    ) -> None:
        """`needs` are the job's, and `opened` those with which the stored columns were opened."""
        recipe, self.steps, self._order = steps.recipe, steps, tuple(opened.columns)
        self._is_untyped, self._marker_levels = source.is_untyped, text.marker_levels
        self._optional_numbers, self.opened = text.numbers, opened
        self.headers: dict[str, str] = {}  # the stored name of each column that is not made
        for header in (name for name in source.column_names if name not in recipe.drop):
            name = recipe.rename.get(header, header)
            if name in steps.joined:
                raise steps.clash(name, source.name)
            if self.headers.setdefault(name, header) != header:
                raise InputError(
                    f"{source.name} has both {self.headers[name]!r} and {header!r}, which would "
                    f"both be named {name!r}. Rename the one that is not meant, too."
                )
        self.folders = {n: h for n, h in self.headers.items() if h not in source.types}
        self.recodings = {n: Recoding(t) for n, t in recipe.recode.items() if n in self.headers}
        self.inputs = steps.inputs(needs.columns)
        reached = steps.reached(needs.columns)
        self.used_joins = [(lookup, rows) for lookup, rows in steps.joins if rows in reached]
        self.verdicts: dict[object, tuple[object, object]] = {}  # of the filter on folders' values
        self.lacks = [c for c in self.inputs if c not in (*self.headers, *recipe.optional)]
        self.stored_types = {
            name: source.types.get(self.headers[name], pl.String())
            for name in (*needs.columns, *self.inputs)
            if name in self.headers
        }
        self.made = {name: steps.made[name] for name in needs.columns if name in steps.made}
        for name in set(recipe.optional).intersection(needs.columns) - {*self.headers, *self.made}:
            self.made[name] = steps.column(name)
        # The columns that go to the job as they are stored, but for their names and rows.
        changed = {*self.made, *self.recodings}
        self.plain = {
            n: h for n, h in self.headers.items() if n in needs.columns and n not in changed
        }
        self.needs, self._numbers, self._others = needs, set[str](), dict[Needs, Self]()
        self._unspelled = set[str]()  # columns of numbers that are recoded as they were typed
        self.types = self._find_types() if not self.lacks else {}
        self.stored_needs = self._stored_needs()

    def check(self, source: Source) -> None:
        if self.lacks:
            raise missing_columns(source, self.lacks, Needs(order=tuple(self.plain.values())))

    def evaluator(self, read: Reader) -> Evaluator:
        """`read` takes a stored column's own name."""
        return Evaluator(lambda name: self.cells(name, read), self.steps.recipe.date_order)

    def cells(self, name: str, read: Reader) -> pl.Series:
        """Return a stored column under its new name, recoded, and with blanks for markers."""
        if name not in self.headers:
            return pl.Series(name, [None])
        cells = read(self.headers[name]).alias(name)
        if name in self.recodings:
            if name in self._unspelled:
                self.recodings[name].refuse_doubtful(cells)
            return self.recodings[name].of_cells(cells, self.blanks(name))
        return (
            without_blanks(cells, BLANK_MARKERS - self.steps.texts(name))
            if self._is_untyped
            else cells
        )

    def blanks(self, name: str) -> Collection[str]:
        """Return the markers that are blanks in a recoded column."""
        levels = {level for column, level in self._marker_levels if column == name}
        markers = LOOSE_MARKERS if name in self.needs.predictors else BLANK_MARKERS
        return markers - levels - self.steps.texts(name) if self._is_untyped else ()

    def for_needs(self, needs: Needs) -> Self:
        if needs not in self._others:
            plan = self._others[needs] = copy.copy(self)
            plan.needs, plan._others = needs, {}
            plan.stored_needs = plan._stored_needs()
        return self._others[needs]

    def for_survey(self) -> Self:
        """Return the plan of a pass that only evaluates the filter or the joins."""
        plan = copy.copy(self)
        plan.made, plan.plain, plan._others = {}, {}, {}
        order = () if self._is_untyped else self._order
        plan.stored_needs = Needs(kept=self._headers_of(self.inputs), order=order)
        return plan

    def _find_types(self) -> dict[str, pl.DataType]:
        """Evaluate a row of blanks, which also finds the operations that do not fit the types."""
        types = {self.headers[name]: dtype for name, dtype in self.stored_types.items()}
        evaluate = self.evaluator(lambda header: pl.Series([None], dtype=types[header]))
        if self.steps.filter:
            evaluate(self.steps.filter)
        found = {name: self.stored_types[name] for name in self.plain if name not in self.folders}
        found |= {name: pl.String() for name in self.plain if self.folders.get(name, name) != name}
        for name in self.recodings.keys() & self.needs.columns:
            found[name] = self.recodings[name].dtype(self.stored_types[name])
        found |= {name: evaluate(node).cells.dtype for name, node in self.made.items()}
        self._numbers = evaluate.numbers
        return found

    def _stored_needs(self) -> Needs:
        roles = {
            role: self._headers_of(
                [name for name in getattr(self.needs, role) if name in self.plain]
            )
            for role in ROLES
        }
        roles["labels"] += self._headers_of([n for n in self.recodings if n in self.needs.columns])
        roles["kept"] += self._headers_of(self.inputs)
        # A file of text respells the numbers that expressions read, as it does a model's.
        amounts = {*self.needs.numbers, *self.needs.measures, *self._optional_numbers}
        numbers = self._numbers.union(
            (amounts & self.recodings.keys() & set(self.needs.columns)) if self._is_untyped else (),
            *(self.made[name].carried for name in amounts & self.made.keys() if self._is_untyped),
        )
        as_they_are = {
            n for n, r in self.recodings.items() if not self._is_untyped or r.has_spellings
        }
        self._unspelled = numbers & as_they_are if self._is_untyped else set()
        numbers -= as_they_are
        roles["measures"] += self._headers_of(sorted(numbers))
        return dataclasses.replace(Needs(order=self._order), **roles)  # type: ignore[arg-type]

    def _headers_of(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(self.headers[name] for name in names if name in self.headers)
