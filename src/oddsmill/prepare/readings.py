"""How each column of text is read, given what its values were seen to be."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

import polars as pl

from oddsmill.cells import dates, numbers
from oddsmill.cells.inference import Evidence, Kind
from oddsmill.cells.levels import DASHES, NULL_WORDS, YES_OR_NO, blanked, keys_of
from oddsmill.errors import InputError
from oddsmill.prepare.cleaning import check_descriptors, split_name
from oddsmill.prepare.naming import Naming
from oddsmill.prepare.recipe import Recipe
from oddsmill.sources.text.delimited import TextSource
from oddsmill.system.classes import dataclass


@dataclass
class Contents:
    """What some rows show of each column, and the descriptors in those that are split."""

    evidence: dict[str, Evidence] = field(default_factory=dict)
    descriptors: dict[str, set[str]] = field(default_factory=dict)
    # Of decimal marks and orders of dates: by file, then by column.
    signs: dict[str, dict[str, set[str]]] = field(default_factory=dict)

    def add(self, later: "Contents") -> None:
        for column, evidence in later.evidence.items():
            self.evidence.setdefault(column, Evidence(column)).add(evidence)
        for column, descriptors in later.descriptors.items():
            self.descriptors.setdefault(column, set()).update(descriptors)
            check_descriptors(column, self.descriptors[column])
        for file, of_columns in later.signs.items():
            for column, signs in of_columns.items():
                self.signs.setdefault(file, {}).setdefault(column, set()).update(signs)

    def to_json(self, files: Sequence[str]) -> dict[str, Any]:
        """The `files` go by their places, since a name may hold an id or be relative."""
        return {
            "evidence": [_listed(vars(evidence)) for evidence in self.evidence.values()],
            "descriptors": _listed(self.descriptors),
            "signs": [_listed(self.signs.get(file, {})) for file in files],
        }

    @classmethod
    def from_json(cls, content: dict[str, Any], files: Sequence[str]) -> "Contents":
        evidence = {each["column"]: Evidence(**_as_sets(each)) for each in content["evidence"]}
        signs = zip(files, map(_as_sets, content["signs"]), strict=True)
        return cls(evidence, _as_sets(content["descriptors"]), dict(signs))


def _listed(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {n: sorted(v) if isinstance(v, set | frozenset) else v for n, v in fields.items()}


def _as_sets(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: set(v) if isinstance(v, list) else v for name, v in fields.items()}


@dataclass(frozen=True)
class Reading:
    """How one file's column is read."""

    kind: Kind
    dtype: type[pl.DataType]
    blanks: frozenset[str]
    is_declared: bool
    mark: str
    order: str

    def __call__(self, texts: pl.Series) -> pl.DataFrame:
        """Return each value as `text` and `typed`, and whether it `is_wrong` for its type."""
        typed = texts = blanked(texts, self.blanks)
        if self.kind == "yes/no":
            typed = keys_of(texts).replace_strict(YES_OR_NO, default=None).cast(self.dtype)
        elif self.kind == "number":
            values = numbers.to_floats(numbers.plain_numbers(texts, self.mark))
            typed = values.fill_nan(None).cast(self.dtype, strict=False)
        elif self.kind == "date":
            read = dates.read_dates(texts)
            typed = (read[self.order].cast(pl.Datetime("us")) + read["time"]).cast(self.dtype)
        is_wrong = texts.is_not_null() & typed.is_null()
        if self.kind == "number" and self.is_declared:
            is_wrong |= typed.is_infinite().fill_null(False)
        return pl.DataFrame({"text": texts, "typed": typed, "is_wrong": is_wrong})


# The plans of many files are compared, and one object equals itself at once.
_shared_reading = functools.cache(Reading)


@dataclass(frozen=True)
class Plan:
    """All that decides how rows are converted. `readings` go by file, then by column."""

    readings: Mapping[str, Mapping[str, Reading]]
    descriptors: Mapping[str, set[str]]

    def covers(self, other: "Plan") -> bool:
        are_alike = all(self.readings[file] == each for file, each in other.readings.items())
        return are_alike and self.descriptors == other.descriptors

    def describe(self, files: Sequence[str]) -> list[Any]:
        """Return what it says of some files, as JSON."""
        readings = [
            [len(list(alike)), {column: _listed(vars(r)) for column, r in of_file.items()}]
            for of_file, alike in itertools.groupby(self.readings[file] for file in files)
        ]
        return [readings, sorted(_listed(self.descriptors).items())]


class Planner:
    """Types are those of the store. Decimal marks and orders of dates are each file's."""

    def __init__(self, recipe: Recipe, naming: Naming) -> None:
        self._recipe, self._naming = recipe, naming
        self._declared: dict[str, Kind] = naming.by_column(recipe.types)

    def plan(self, contents: Contents, sources: Sequence[TextSource], is_guess: bool) -> Plan:
        """A guess reads no more of a file, to settle what the `contents` leave open."""
        usual = {found.column: self._reading(found) for found in self._stored(contents)}
        made = [split_name(c, name) for c, names in contents.descriptors.items() for name in names]
        for name, count in collections.Counter([*usual, *made]).most_common(1):
            if count > 1:
                raise InputError(f"Splitting would give a second column {name!r}. Rename one.")
        readings = {}
        for layout, alike in itertools.groupby(sources, lambda source: source.layout):
            held = {*self._naming.of[layout].values(), *self._naming.optional}
            of_layout = {column: usual[column] for column in usual if column in held}
            for source in alike:
                of_file = readings[source.name] = of_layout.copy()
                for column, signs in contents.signs.get(source.name, {}).items():
                    of_file[column] = self._settled(usual[column], column, signs, source, is_guess)
        return Plan(readings, contents.descriptors)

    def doubts(self, contents: Contents) -> Iterator[str]:
        stored = list(self._stored(contents))
        for found in stored:
            if found.column not in self._declared and (doubt := found.doubt):
                yield f"{found.column!r} {doubt}. To check it, give its type in `spec=`."
        yield from self._naming.missing_notes(found.column for found in stored)

    def _stored(self, contents: Contents) -> Iterator[Evidence]:
        for column in self._naming.columns:
            evidence = contents.evidence.get(column) or Evidence(column)
            if evidence.values or column not in self._naming.unnamed:
                yield evidence

    def _reading(self, evidence: Evidence) -> Reading:
        recipe, kind = self._recipe, self._declared.get(evidence.column) or evidence.kind
        # These markers are blanks unless they are levels of text.
        blanks = DASHES | NULL_WORDS
        if kind == "text":
            blanks = frozenset() if recipe.blank is not None or evidence.dash_is_level else DASHES
        return _shared_reading(
            kind,
            _stored_type(kind, evidence),
            blanks,
            evidence.column in self._declared,
            numbers.COMMA if recipe.decimal == "comma" else numbers.POINT,
            recipe.date_order or dates.ORDERS[0],
        )

    def _settled(
        self, usual: Reading, column: str, signs: set[str], source: TextSource, is_guess: bool
    ) -> Reading:
        if usual.kind == "number" and numbers.DOUBTFUL in signs and not self._recipe.decimal:
            marks = signs.intersection(numbers.MARKS)
            marks = marks if marks or is_guess else source.decimal_marks
            return replace(usual, mark=numbers.settle_mark(signs, marks, column, source.name))
        if usual.kind == "date" and not self._recipe.date_order:
            is_open = "either" in signs and signs.isdisjoint(dates.ORDERS)
            of_file = source.date_orders if is_open and not is_guess else set()
            if (order := dates.settle_order(signs, of_file, column, source.name)) != usual.order:
                return replace(usual, order=order)
        return usual


def _stored_type(kind: Kind, evidence: Evidence) -> type[pl.DataType]:
    if kind == "date":
        return pl.Datetime if evidence.has_times else pl.Date
    if kind == "number" and evidence.has_fractions:
        return pl.Float64
    return pl.String if kind == "text" else pl.Int64
