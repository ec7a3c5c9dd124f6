"""What a page is made of. Every text is plain, and is escaped when the page is written."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

from matplotlib.figure import Figure

from oddsmill.figures import wording
from oddsmill.figures.wording import MISSING, sentences
from oddsmill.results.result import Result
from oddsmill.system.classes import dataclass

Row = Mapping[str, Any]
# Each heading of a table, with what gives a row's text under it.
Cell = Callable[[Row], str]
Columns = dict[str, Cell]
Style = str | Callable[[Any], str]
View = dict[str, str]
MOST_ROWS = 150


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class TextTable:
    title: str
    rows: Sequence[Row]
    columns: Columns
    is_folded: bool = False
    kind: str = ""  # a phone stacks the cells of "words", and of "cards" with their headings


@dataclass(frozen=True)
class Control:
    """Two sliders, and all that they can show. The page's script only copies it into place.

    A view gives texts and SVG paths by name. Each prevalence has one, and one for each threshold.
    """

    labels: tuple[str, str]
    stops: list[tuple[View, list[View]]]
    start: tuple[int, int]
    sentence: str  # names stand in braces, as do those of the table's cells
    table: list[list[str]]
    remark: str
    charts: list[Chart]

    @property
    def first(self) -> View:
        stop, points = self.stops[self.start[0]]
        return stop | points[self.start[1]]

    @property
    def packed(self) -> dict[str, Any]:
        """Name the thresholds' values once, and keep those that no prevalence changes once."""
        grids = [points for _, points in self.stops]
        columns = [{name: [point[name] for point in g] for name in g[0]} for g in grids]
        shared = {n: c for n, c in columns[0].items() if all(own[n] == c for own in columns)}
        stops = [
            [stop, {name: "|".join(column) for name, column in own.items() if name not in shared}]
            for (stop, _), own in zip(self.stops, columns, strict=True)
        ]
        return {"shared": {n: "|".join(column) for n, column in shared.items()}, "stops": stops}


@dataclass
class Section:
    title: str
    headlines: list[str] = field(default_factory=list)  # these open the page
    paragraphs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # to know before trusting the section
    control: Control | None = None
    charts: list[Chart] = field(default_factory=list)
    tables: list[TextTable] = field(default_factory=list)
    sequels: list["Section"] = field(default_factory=list)  # more sections on the same result

    @property
    def is_empty(self) -> bool:
        return not (self.paragraphs or self.notes or self.control or self.charts or self.tables)

    def say(self, *parts: object) -> None:
        """Add a paragraph of those `sentences` that apply, if any does."""
        if paragraph := sentences(*parts):
            self.paragraphs.append(paragraph)

    def add_chart(self, name: str, title: str, figure: Figure, *caption: object) -> None:
        self.charts.append(Chart(name, title, figure, sentences(*caption)))

    def add_table(
        self,
        title: str,
        rows: Sequence[Row],
        columns: Columns,
        is_folded: bool = False,
        most: int = MOST_ROWS,
        kind: str = "",
    ) -> None:
        """Add a table, without the columns that would hold only dashes."""
        if len(rows) > most:
            title, rows = f"{title} (the first {most} of {len(rows):,})", rows[:most]
        filled = {h: c for h, c in columns.items() if any(c(row) != MISSING for row in rows)}
        self.tables.append(TextTable(title, rows, filled or columns, is_folded, kind))


def rows_of(result: Result, table: str) -> list[Row]:
    """A table that the result lacks has no rows."""
    return result[table].to_pylist() if table in result else []


def cell(column: str, style: Style = ",") -> Cell:
    def text(row: Row) -> str:
        if (value := row[column]) is None:
            return MISSING
        if not isinstance(style, str):
            return style(value)
        # Python's own significant digits would write 1,000 as 1e+03.
        digits = re.fullmatch(r",?\.(\d+)g", style)
        return wording.number(value, int(digits[1])) if digits else format(value, style)

    return text


def name_cell(column: str) -> Cell:
    return lambda row: wording.cut(row[column], 200)


def with_interval(column: str, style: Style, prefix: str = "") -> Cell:
    value, low, high = (cell(name, style) for name in (column, f"{prefix}low", f"{prefix}high"))
    return lambda row: (
        value(row) if low(row) == MISSING else f"{value(row)} ({low(row)}\xa0to\xa0{high(row)})"
    )
