"""A model from a table of coefficients or odds ratios, typed from a paper."""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from oddsmill.cells.levels import NO, YES, level_key
from oddsmill.cells.notation import NUMBER
from oddsmill.cells.numbers import AMBIGUOUS, COMMA, POINT
from oddsmill.errors import InputError, ModelError
from oddsmill.importers.algebra import Inexpressible
from oddsmill.importers.piecewise import Numbers, Summand, express
from oddsmill.importers.typed_formulas import read_formula
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import plan_partitions
from oddsmill.sources.store import open_store
from oddsmill.system.classes import dataclass

MOST_ROWS = 100_000
HEADERS = {
    "column": ("column", "variable", "predictor", "term"),
    "level": ("level", "category"),
    "coefficient": ("coefficient", "coef", "estimate", "beta", "b"),
    "odds_ratio": ("odds_ratio", "or", "adjusted_or", "aor", "adjusted_odds_ratio", "exp(b)"),
    "from": ("from",),
    "per": ("per",),
    "transform": ("transform", "transformation", "formula"),
    "centre": ("centre", "center"),
    "missing": ("missing",),
    "lowest": ("lowest",),
    "highest": ("highest",),
}
LIMITS = ("lowest", "highest")
# These hold values of the records' column, where 1,100 may well be over a thousand.
IN_UNITS = ("from", "per", "centre", *LIMITS)
# What a paper prints beside its estimates. Any other header could change their meaning.
IGNORED = re.compile(
    r"|p|p_?value|sig\.?|s\.?e\.?|(std\.?|standard)_error|z|wald|df|n|low(er)?|high|upper|"
    r"(note|remark|comment)s?"
)
INTERVAL = re.compile(r"[(\[]?(\d+ ?%? *)?\b(ci|confidence interval)\b[)\]]?")
INTERCEPTS = ("intercept", "(intercept)", "constant", "const")
REFERENCE = re.compile(r"(?:[01](?:[.,]0*)? *)?\(?ref(?:erence|erent|\.)?\)?")
# An interval in brackets may follow a number.
BRACKETS = re.compile(r" *[(\[].*[)\]]$")
TYPESET = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{MIDDLE DOT}": "."})


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
    has_points: bool  # whether any number of the table has a decimal point

    def __getitem__(self, name: str) -> str:
        return self.cells.get(name, "")

    def has(self, names: Iterable[str]) -> bool:
        return any(self[name] for name in names)

    def fault(self, words: str) -> ModelError:
        return ModelError(f"{self.place} {words}.")

    def number(self, name: str, default: float | None = None) -> float:
        return default if default is not None and not self[name] else float(self._digits(name))

    def _digits(self, name: str) -> Decimal:
        text = BRACKETS.sub("", self[name].translate(TYPESET))
        plain = text.replace(COMMA, POINT)
        if not (NUMBER.fullmatch(plain) and math.isfinite(float(plain))):
            raise self.fault(f"needs a number under {name!r}")
        if COMMA in text and re.match(AMBIGUOUS, text) and (self.has_points or name in IN_UNITS):
            raise self.fault(f"has a comma under {name!r} that could mark thousands. Use a point")
        return Decimal(plain)

    @property
    def start(self) -> float:
        """The least number of a band. One that is over 50 starts at the next float64."""
        written = re.sub("^(>=?|≥) *(?=.)", "", self["from"])
        start = replace(self, cells={"from": written}).number("from", -math.inf)
        return math.nextafter(start, math.inf) if re.match(">(?!=)", self["from"]) else start

    @property
    def effect(self) -> float:
        if not (self["coefficient"] or self["odds_ratio"]):
            raise self.fault("has no coefficient or odds ratio. For a reference level, write ref")
        effect, effect_slack = self.rounded("coefficient", reference=0)
        if not self["odds_ratio"]:
            return effect
        ratio, slack = self.rounded("odds_ratio", reference=1)
        if not self["coefficient"]:
            if ratio <= 0:
                raise self.fault("needs a positive odds ratio. Put log-odds under 'coefficient'")
            return math.log(ratio)
        low, high = (math.exp(min(effect + side * effect_slack, 700)) for side in (-1, 1))
        if not low - slack <= ratio <= high + slack:
            raise self.fault("has a coefficient and an odds ratio that disagree")
        return effect

    def rounded(self, name: str, reference: float) -> tuple[float, float]:
        """Return a number, and how far rounding to its last digit may have moved it."""
        if not self[name] or REFERENCE.fullmatch(self[name].lower().translate(TYPESET)):
            return reference, 0
        value, last_digit = self.number(name), self._digits(name).as_tuple().exponent
        return value, 0.51 * 10.0 ** min(int(last_digit), 300) + 1e-12 * abs(value)


def read_typed_table(path: Path) -> dict[str, Any]:
    """Return the intercept and the terms. A blank under 'column' continues the row above."""
    by_column: dict[str, list[Row]] = {}
    intercepts, column = [], ""
    for row in _rows(path):
        if not (column := row["column"] or column):
            raise row.fault("names no column")
        if column.lower() not in INTERCEPTS:
            by_column.setdefault(column, []).append(row)
        elif row["transform"]:
            raise row.fault("gives the intercept a transform")
        elif row.has(LIMITS):
            raise row.fault("gives the intercept a limit, which goes with a slope or bands")
        else:
            intercepts.append(row.effect)
    if len(intercepts) != 1:
        raise ModelError(
            f"{path} needs one row named intercept, and has {len(intercepts)}. Odds ratios alone "
            "rank records but give no risks."
        )
    terms, shifts = [], []
    for column, rows in by_column.items():
        estimates = [row for row in rows if row.has(HEADERS.keys() - {"column", *LIMITS})]
        if not estimates:
            raise ModelError(f"{path} gives {column!r} no coefficient or odds ratio.")
        limiting = [row for row in rows if row.has(LIMITS)]
        if any(row["transform"] for row in estimates):
            curves = _curves(column, estimates, _range({}, limiting))
            terms += curves["terms"]
            shifts.append(-curves["intercept"])
            continue
        terms.append(term := _term(column, estimates))
        if limiting:
            term["range"] = _range(term, limiting)
        shifts.append(term.get("slope", 0) * estimates[0].number("centre", 0))
    return {"intercept": intercepts[0] - math.fsum(shifts), "terms": terms}


def _range(term: dict[str, Any], rows: list[Row]) -> list[float | None]:
    """Any row of a column may give either limit."""
    if "levels" in term:
        raise rows[0].fault("gives levels a limit, which goes with a slope or bands")
    ends: dict[str, float] = {}
    for row, name in itertools.product(rows, LIMITS):
        if row[name] and ends.setdefault(name, row.number(name)) != row.number(name):
            raise row.fault(f"gives a second {name!r}. It is one limit for the whole column")
    low, high = ends.get("lowest", -math.inf), ends.get("highest", math.inf)
    if low >= high or not all(low < cut <= high for cut in term.get("cuts", ())):
        raise rows[-1].fault("needs 'lowest' below 'highest', with each 'from' between them")
    return [ends.get(name) for name in LIMITS]


def _curves(column: str, rows: list[Row], ends: list[float | None]) -> dict[str, Any]:
    """Each row adds its effect times (transform - centre) / per."""
    fills = {row.number("missing") for row in rows if row["missing"]}
    if len(fills) > 1:
        raise rows[-1].fault("gives a second 'missing'. It is one number for the whole column")
    low, high = ends
    span = -math.inf if low is None else low, math.inf if high is None else high
    numbers, summands = Numbers(column, span, fills=list(fills)), []
    for row in rows:
        if row.has(("level", "from")) or row.number("per", 1) <= 0:
            raise row.fault(
                "goes with a transform, so needs a positive 'per', and no level or band"
            )
        written = row["transform"].translate(TYPESET) or "x"
        try:
            formula = read_formula(written, column)
        except Inexpressible as error:
            raise row.fault(f"has a transform that {error}") from None

        def feature(
            record: Any, formula: Any = formula, centre: float = row.number("centre", 0)
        ) -> Any:
            x = record[column] if record[column] is not None else min(fills, default=None)
            return None if x is None else formula(x) - centre

        summands.append(
            Summand(repr(written), row.effect / row.number("per", 1), [numbers], feature)
        )
    if len({summand.name for summand in summands}) < len(rows):
        raise rows[0].fault(f"starts {column!r}, which has the same transform twice")
    try:
        content = express(summands)
    except Inexpressible as error:
        raise rows[0].fault(f"starts {column!r}, whose transform {error}") from None
    if content["constraints"] or (fills and numbers.missing is None):
        raise rows[0].fault(f"starts {column!r}, whose transform is undefined at a value it needs")
    return content


def _term(column: str, rows: list[Row]) -> dict[str, Any]:
    first, is_banded = rows[0], any(row["from"] for row in rows)
    if not (is_banded or any(row["level"] for row in rows)):
        if rows[1:] or first.number("per", 1) <= 0:
            raise rows[-1].fault("needs a level or, for a slope, one row with a positive 'per'")
        fill = first.number("missing") if first["missing"] else None
        return {"column": column, "slope": first.effect / first.number("per", 1), "missing": fill}
    for row in rows:
        if row["per"] or row["centre"] or (is_banded and row["missing"]):
            raise row.fault("mixes what goes with a slope, with levels and with bands")
    if is_banded:
        bands = sorted((row.start, row.effect) for row in rows)
        starts, effects = zip(*bands, strict=True)
        if starts[0] > -math.inf or any(a == b for a, b in itertools.pairwise(starts)):
            raise first.fault(
                "starts bands, which need a different 'from' each, and none on the lowest. Put "
                "the least value that the model takes under 'lowest'"
            )
        return {"column": column, "cuts": starts[1:], "effects": effects}
    levels: dict[str, float] = {}
    for row in rows:
        if not row["level"] or level_key(row["level"]) in map(level_key, levels):
            raise row.fault("needs a level that no other row of its column has")
        if level_key(row["missing"]) not in {"", *YES, *NO}:
            raise row.fault("needs yes or no under 'missing'")
        levels[row["level"]] = row.effect
    if 0 not in levels.values():
        raise first.fault(f"starts {column!r}, which has no reference level. Add its row, with ref")
    missing = [row["level"] for row in rows if level_key(row["missing"]) in YES]
    if missing[1:]:
        raise first.fault(f"starts {column!r}, in which a blank can mean only one level")
    return {"column": column, "levels": levels, "missing": next(iter(missing), None)}


def find_headers(path: Path, names: Iterable[str]) -> list[str]:
    """Return the header row that holds one of these names, which may lie under a title."""
    for name in names:
        try:
            return list(open_store(path, Needs(kept=(name,))).sources[0].types)
        except InputError as error:
            if f"has no column {name!r}" not in str(error):
                raise
    return []


def _rows(path: Path) -> list[Row]:
    if not (present := find_headers(path, HEADERS["column"])):
        raise ModelError(
            f"{path} needs a header with column, level, and coefficient or odds_ratio."
        )
    headers: dict[str, str] = {}
    # A separator at the end of each line makes a column with no header and no cells.
    unnamed = {header: header for header in present if re.fullmatch(r"column_\d+", header)}
    if unnamed and not read_rows(path, unnamed):
        present = [header for header in present if header not in unnamed]
    for header in present:
        key = re.sub(r"[ _-]+", "_", INTERVAL.sub("", header.lower()).strip(" ,_"))
        is_known = IGNORED.fullmatch(key) or any(key in known for known in HEADERS.values())
        # "Lowest 95% CI" limits an estimate, and not the column.
        if not is_known or (key in LIMITS and INTERVAL.search(header.lower())):
            raise ModelError(
                f"{path} has the header {header!r}. Remove that column, or call it one of "
                f"{', '.join(HEADERS)}."
            )
        for name in (name for name, spellings in HEADERS.items() if key in spellings):
            if headers.setdefault(name, header) != header:
                raise ModelError(f"{path} has two columns that give the {name}. Keep one.")
    return read_rows(path, headers)


def read_rows(path: Path, headers: dict[str, str]) -> list[Row]:
    """Return the cells under these headers as text, by the keys of `headers`."""
    store = open_store(path, Needs(kept=tuple(headers.values())))
    if store.rows > MOST_ROWS:
        raise ModelError(f"{path} has over {MOST_ROWS:,} rows, too many to import.")
    parts = (pl.DataFrame(part.read(store.needs.kept)) for part in plan_partitions(store, 1))
    texts = pl.all().cast(pl.String).str.strip_chars().fill_null("")
    frame = pl.concat(parts).select(**headers).select(texts)
    numbers = frame.drop("column", "level", strict=False)
    has_points = any(cells.str.contains(r"^[^(\[]*\.\d").any() for cells in numbers)
    return [
        Row(f"In {path}, row {number} under the header", cells, has_points)
        for number, cells in enumerate(frame.iter_rows(named=True), 1)
        if any(cells.values())
    ]
