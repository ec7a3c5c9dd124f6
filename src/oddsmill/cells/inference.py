"""The one rule for what a column of text holds: numbers, dates, yes or no, or just text."""

import re
from collections.abc import Mapping
from dataclasses import field
from typing import Literal

import numpy as np
import polars as pl

from oddsmill.cells import dates, numbers
from oddsmill.cells.ids import AMOUNT, column_name, names_things
from oddsmill.cells.levels import DASHES, NULL_WORDS, YES_OR_NO, find_words
from oddsmill.cells.stacks import Stack
from oddsmill.system.classes import dataclass

Kind = Literal["text", "number", "date", "yes/no"]

# The first kind of name makes 20200331 a date. It takes the second to make 43921 one.
HINTS_AT_DATES = re.compile(r"date|dob|birth")
NAMES_DATES = re.compile(
    rf"^(?!.*{AMOUNT.pattern}).*((^|_|exam|birth|diagnosis|dx|visit)date|(^|_)dob(_|$))"
)
# A result such as +, 2+, (+), +/- or +ve. A number's sign is none.
PLUS = r"\+($|[)/]|ve)"
# With more distinct values than this, a word among numbers is more likely a slip than a level.
MOST_NUMBERED_LEVELS = 12
SAMPLE = 50
RESULTS = {"pos", "positive", "neg", "negative"}
TELLING = RESULTS | YES_OR_NO.keys()


@dataclass
class Evidence:
    """What a column's distinct values show. The counts are summed over partitions."""

    column: str
    values: int = 0
    numbers: int = 0
    dates: int = 0
    has_fractions: bool = False  # or numbers like 1,200, which could have one
    has_times: bool = False
    has_zones: bool = False
    has_plus: bool = False
    # The first few values, as far as they are `TELLING`, and the first few numbers. In lower case.
    words: set[str] = field(default_factory=set)
    numerals: set[str] = field(default_factory=set)
    markers: set[str] = field(default_factory=set)  # those that could be blanks or levels

    @classmethod
    def of(cls, values: pl.Series) -> "Evidence":
        """Take distinct, trimmed values, whose blanks are null."""
        return Inspection(Stack.of([values.name], values, len(values)), {}).evidence[values.name]

    def add(self, later: "Evidence") -> None:
        for name, value in vars(later).items():
            held = getattr(self, name)
            if name != "column" and not (name == "numerals" and self.has_many_numbers):
                setattr(self, name, held | value if isinstance(held, bool | set) else held + value)

    @property
    def kind(self) -> Kind:
        name, words = column_name(self.column), self.words
        if not self.values or names_things(name):
            return "text"
        is_numeric, has_null_words = self.numbers == self.values, self.markers & NULL_WORDS
        if self.dates == self.values and not (self.has_zones and self.has_times):
            return "date"
        # Among a few numbers, "none" is a level: it could mean 0 as well as a blank.
        if is_numeric and (self.has_many_numbers or not has_null_words):
            return "number"
        # A lone F or N may be a sex or a stage.
        is_plain = words & {"yes", "no", "true", "false"} or words in ({"y", "n"}, {"t", "f"})
        is_flag = words <= YES_OR_NO.keys() and is_plain and not has_null_words
        return "yes/no" if is_flag else "text"

    @property
    def has_many_numbers(self) -> bool:
        return len(self.numerals) > MOST_NUMBERED_LEVELS

    @property
    def dash_is_level(self) -> bool:
        """A dash is a blank, unless it is the opposite of a plus."""
        signs = {word[:3] for word in self.words & RESULTS}
        return self.has_plus or signs == {"pos"}

    @property
    def doubt(self) -> str | None:
        """Say what is odd about the kind that was found."""
        if self.kind == "number" and NAMES_DATES.search(column_name(self.column)):
            return "holds numbers, not dates. Only Excel's counts of days from 1980 on are dates"
        for name, count in {"numbers": self.numbers, "dates": self.dates}.items():
            if self.kind == "text" and 0.7 * self.values < count < self.values:
                return f"stays text: most of its values are {name}, but not all"
        return None


class Inspection:
    """Gathers the `evidence` of many columns at once, from trimmed values whose blanks are null.

    `signs` pairs values with flags for the decimal marks and the orders of dates that they show.
    """

    def __init__(self, stack: Stack, declared: Mapping[str, Kind]) -> None:
        self.evidence = {name: Evidence(name) for name in stack.names}
        self.signs: list[tuple[Stack, pl.DataFrame]] = []
        is_marker = np.zeros(len(stack.values), np.bool_)
        is_marker[find_words(stack.values, DASHES | NULL_WORDS)] = True
        values = stack.where(stack.values.is_not_null().to_numpy() & ~is_marker)
        first = values.head(2 * MOST_NUMBERED_LEVELS).words()
        self._note(
            markers=stack.where(is_marker).words(),
            values=values.count(),
            words={name: {w if w in TELLING else "" for w in first[name]} for name in first},
            has_plus=values.holds(values.values.str.contains(PLUS)),
        )
        free = {name for name in stack.names if not (name in declared or names_things(name))}
        self._find_numbers(values.of_columns(free | _of_kind(declared, "number")))
        self._find_dates(values, free, _of_kind(declared, "date"))

    def _find_numbers(self, stack: Stack) -> None:
        plain = numbers.plain_numbers(stack.values)
        is_number = plain.str.contains(numbers.QUANTITY)
        self._note(
            numbers=stack.count(is_number),
            numerals=stack.where(is_number).head(2 * MOST_NUMBERED_LEVELS).words(),
        )
        signs = numbers.mark_signs(stack.values)
        has_fraction = (numbers.to_floats(plain) % 1 != 0) | signs[numbers.DOUBTFUL]
        self._note(has_fractions=stack.holds(has_fraction.eq_missing(True)))
        self.signs.append((stack, signs))

    def _find_dates(self, stack: Stack, free: set[str], declared: set[str]) -> None:
        """Read a column in full only if it is declared, or if its first values hold a date."""
        sample = stack.head(SAMPLE)
        has_digits = sample.holds(
            sample.values.str.contains(r"([0-9][^0-9]*){3}")
        )  # as every date has
        likely = {
            name
            for name, found in self.evidence.items()
            if name in free and has_digits[name]
            if found.numbers < found.values or HINTS_AT_DATES.search(column_name(name))
        }
        named = {name for name in likely if NAMES_DATES.search(column_name(name))}
        for has_serials, tried, dated in ((True, named, declared), (False, likely - named, set())):
            if tried:
                part = sample.of_columns(tried)
                is_dated = part.holds(_are_dates(dates.read_dates(part.values, has_serials)))
                dated = dated | set(filter(is_dated.get, tried))
            if dated:
                part = stack.of_columns(dated)
                read = dates.read_dates(part.values, has_serials)
                self._note(
                    dates=part.count(_are_dates(read)),
                    has_times=part.holds(read["time"].cast(pl.Int64) != 0),
                    has_zones=part.holds(read["zoned"]),
                )
                self.signs.append((part, dates.order_signs(read)))

    def _note(self, **facts: Mapping[str, object]) -> None:
        for fact, of_columns in facts.items():
            for name, value in of_columns.items():
                if value:
                    setattr(self.evidence[name], fact, value)


def _of_kind(declared: Mapping[str, Kind], kind: Kind) -> set[str]:
    return {name for name in declared if declared[name] == kind}


def _are_dates(read: pl.DataFrame) -> pl.Series:
    return read["dmy"].is_not_null() | read["mdy"].is_not_null()
