"""Numbers as people type them: 3,5 and 1.234,5 and 1,234.5 and 1 234."""

from __future__ import annotations

from collections.abc import Callable

from oddsmill.errors import InputError
from oddsmill.system.imports import pl

POINT, COMMA = MARKS = ".", ","
DOUBTFUL, DOUBTFUL_COMMA = "doubtful", "doubtful comma"
# Polars takes ten times as long to compile a pattern with \d, which covers every script.
NUMERAL = r"[+-]?[0-9.,]*[0-9]"  # with any marks
# 1,200 and 1.200 mean what the file's other numbers show the mark to be.
AMBIGUOUS = r"^\s*[+\-\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"
SPACED = r"^[+-]?[1-9][0-9]{0,2}([\s'\u2019][0-9]{3})+([.,][0-9]*)?$"
# Respelling would make a number of no other text.
RESPELLED = r"^\s*[+-]?[0-9\s.,'\u2019]+([eE][+-]?[0-9]+\s*)?$|\u2212"
# A plain number that is no code. A leading zero, more digits than a float holds, or 7E1 marks one.
QUANTITY = (
    r"^[+-]?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]{1,3}|E[+-][0-9]{1,3})?$"
    r"|^[+-]?[0-9]\.[0-9]+E[0-9]{1,3}$|^[+-]?[Ii]nf(inity)?$"
)


def to_floats(plain: pl.Series) -> pl.Series:
    """Read numbers with a decimal point and no grouping. Other text gives null."""
    return plain.cast(pl.Float64, strict=False)


def are_odd(cells: pl.Series) -> pl.Series:
    """Mark the cells that `to_floats` cannot read, or in which a mark could mislead it."""
    return _are_unread(cells) | cells.str.contains(AMBIGUOUS).fill_null(False)


def look_like_numbers(cells: pl.Series) -> pl.Series:
    return _cleaned(cells).str.contains(f"^{NUMERAL}[.,]?$")


def mark_signs(cells: pl.Series) -> pl.DataFrame:
    """Flag, under each mark, the cells that can only use it for decimals, and the doubtful ones."""
    text, is_ambiguous = pl.first(), pl.col("ambiguous")
    frame = _replaced(cells, _are_unread(cells), _cleaned).to_frame("text")
    return frame.with_columns(ambiguous=text.str.contains(AMBIGUOUS)).select_seq(
        *((text.str.contains(_with_mark(m)) & ~is_ambiguous).alias(m) for m in MARKS),
        is_ambiguous.alias(DOUBTFUL),
        (is_ambiguous & text.str.contains(COMMA, literal=True)).alias(DOUBTFUL_COMMA),
    )


def settle_mark(signs: set[str], marks: set[str], column: str, file: str) -> str:
    """Return the decimal mark of a column whose `signs` are doubtful, given the `marks` in use."""
    if len(marks) > 1 or (not marks and DOUBTFUL_COMMA in signs):
        raise InputError(
            f"The column {column!r} of {file} has numbers like 1,200, and nothing settles "
            "whether that mark is for decimals or for thousands. Convert the file with "
            "`ingest(decimal='comma')` or `ingest(decimal='point')`."
        )
    return min(marks, default=POINT)


def plain_numbers(cells: pl.Series, mark: str = POINT) -> pl.Series:
    """Respell numbers with a decimal point and no grouping, and leave other text as it is.

    `mark` is the decimal mark of those that could have either.
    """
    is_odd = are_odd(cells) if mark == COMMA else _are_unread(cells)
    return _replaced(cells, is_odd, lambda odd: _respelled(_cleaned(odd), mark))


def _are_unread(cells: pl.Series) -> pl.Series:
    return to_floats(cells).is_nan().ne_missing(False) & cells.is_not_null()


def _replaced(
    cells: pl.Series, is_odd: pl.Series, change: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    if is_odd.any():
        is_odd &= cells.str.contains(RESPELLED)
    if not is_odd.any():
        return cells
    return cells.clone().scatter(is_odd.arg_true(), change(cells.filter(is_odd)))


def _respelled(cells: pl.Series, settled: str) -> pl.Series:
    text = pl.first()

    def uses(mark: str) -> pl.Expr:
        return (
            pl.when(text.str.contains(AMBIGUOUS))
            .then(mark == settled)
            .otherwise(text.str.contains(_with_mark(mark)))
        )

    plain = (
        pl.when(uses(COMMA))
        .then(text.str.replace_all(POINT, "", literal=True).str.replace(COMMA, POINT))
        .when(uses(POINT))
        .then(text.str.replace_all(COMMA, ""))
        .otherwise(text)
    )
    return cells.to_frame().select(plain).to_series()


def _with_mark(mark: str) -> str:
    point, other = f"[{mark}]", f"[{COMMA if mark == POINT else POINT}]"
    grouped = rf"[1-9][0-9]{{0,2}}({other}[0-9]{{3}})+({point}[0-9]*|{other}[0-9]{{3}})"
    return rf"^[+-]?([0-9]*{point}[0-9]+|[0-9]+{point}|{grouped})([eE][+-]?[0-9]+)?$"


def _cleaned(cells: pl.Series) -> pl.Series:
    text = pl.first().str.strip_chars().str.replace("\N{MINUS SIGN}", "-", literal=True)
    joined = text.str.replace_all(r"[\s'\u2019]", "")
    cleaned = pl.when(text.str.contains(SPACED)).then(joined).otherwise(text)
    return cells.to_frame().select(cleaned).to_series()
