"""Print a few rows of a table, in aligned columns."""

import math
from collections.abc import Callable, Mapping, Sequence
from decimal import ROUND_FLOOR, Context
from typing import Any

from oddsmill.system.imports import deferred

Row = Mapping[str, Any]
# Gives a row's text in one column.
Cell = Callable[[Row], str]
MISSING = "-"


def text(name: str) -> Cell:
    """A name from the records is escaped, so that it cannot act on the terminal."""
    return lambda row: "(blank)" if row[name] is None else repr(str(row[name]))[1:-1]


def figure(name: str, style: str = ".4f") -> Cell:
    return lambda row: MISSING if row[name] is None else format(row[name], style).rstrip(".")


def rounded_down(threshold: float, slack: float = math.inf) -> str:
    """Give six digits, or enough to be within `slack`. Rounded up, it would miss its own risk."""
    for digits in range(6, 18):
        short = Context(digits, ROUND_FLOOR).create_decimal(repr(threshold))
        if threshold - float(short) <= slack:
            break
    return f"{short.normalize():f}"


def counts(*names: str) -> dict[str, Cell]:
    return {name: figure(name, ",") for name in names}


def interval(low: str, high: str, style: str = ".4f") -> Cell:
    return lambda row: (
        MISSING if row[low] is None else f"{figure(low, style)(row)} to {figure(high, style)(row)}"
    )


def with_interval(name: str, style: str, prefix: str | None = None) -> Cell:
    prefix = f"{name}_" if prefix is None else prefix
    value, bounds = figure(name, style), interval(f"{prefix}low", f"{prefix}high", style)
    return lambda row: value(row) + f" ({bounds(row)})" * (bounds(row) != MISSING)


def p_value(name: str) -> Cell:
    shown = figure(name, ".2g")
    return lambda row: "<1e-300" if row[name] is not None and row[name] < 1e-300 else shown(row)


def show_table(title: str, rows: Sequence[Row], columns: Mapping[str, Cell], left: int = 1) -> None:
    """Print the columns that hold anything. The first `left` are aligned left."""
    if not rows:
        return
    lines = [""] * (1 + len(rows))
    for number, (heading, cell) in enumerate(columns.items()):
        texts = [heading, *map(cell, rows)]
        if set(texts[1:]) != {MISSING}:
            widths = list(map(_width, texts))
            widest = max(widths)
            for line, (shown, width) in enumerate(zip(texts, widths, strict=True)):
                gap = " " * (widest - width)
                lines[line] += f"  {shown}{gap}" if number < left else f"  {gap}{shown}"
    print(f"\n{title}", *map(str.rstrip, lines), sep="\n")


def _width(shown: str) -> int:
    return len(shown) if shown.isascii() else deferred("rich.cells").cell_len(shown)
