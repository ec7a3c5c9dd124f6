"""The sections for `fit` and for any other model: odds ratios, of levels and along curves."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from oddsmill.cells.levels import NOT_PRESENT
from oddsmill.figures import drawing, wording
from oddsmill.figures.wording import score_name, sentences
from oddsmill.model.model import Model
from oddsmill.reporting.content import Row, Section, cell, name_cell, rows_of, with_interval
from oddsmill.reporting.model_ratios import CONFIDENCE, MOST_LEVELS, ModelRatios
from oddsmill.reporting.overfitting import add_overfitting
from oddsmill.results.result import Result

MOST_MODELS, MOST_DRAWN, MOST_CURVES, MOST_LINES = 4, 24, 12, 4
WIDEST, SMALLEST_P, LONGEST_LABEL = 1e6, 1e-4, 37
# A curve whose values span so many times their least, and lean that way, is drawn on a log scale.
SKEWED = 30
MOST_TICKS = 6
MEANING = (
    "An odds ratio of 2 means twice the odds of cancer of the reference level, with the other "
    "variables alike. For a number, it is for one unit more."
)
OF_CURVES = "Along a curve, it is against the value that is marked."


def fitting(result: Result, unit: str) -> Section:
    summary, section = result.summary, Section("What raises the risk")
    basis = f"{summary['records']:,} records with {summary['cases']:,} cancers"
    intervals = wording.intervals(summary["options"]["confidence"])
    if "coefficients" not in result:
        section.say(
            f"The model was adjusted to {basis}: its new log-odds are the intercept plus the "
            "slope times the old."
        )
        section.say(intervals)
        columns = {"": cell("measure", str.capitalize), "Value": with_interval("value", ".3f")}
        section.add_table("The adjustment", rows_of(result, "update"), columns)
        return section
    names = wording.listing(list(map(score_name, result.models)))
    were = "were" if len(result.models) > 1 else "was"
    section.say(wording.opening(f"{names} {were} fitted on {basis}."))
    section.say(MEANING, "curves" in result and OF_CURVES, intervals)
    for number, (name, model) in enumerate(result.models.items()):
        _say_variables(section, name, model)
        add_overfitting(section, result, name)
        rows, curves, tests = (
            [row for row in rows_of(result, table) if row["model"] == name]
            for table in ("coefficients", "curves", "terms")
        )
        _add_levels(section, name, rows, bool(model.interactions), number < MOST_MODELS)
        curves = [{**row, "is_marked": row["percentile"] is not None} for row in curves]
        _add_curves(section, name, curves, tests, number < MOST_MODELS)
    if len(result.models) > MOST_MODELS:
        section.say(f"The first {MOST_MODELS} models are drawn. The tables hold them all.")
    return section


def of_model(model: Model) -> Section:
    """The section for a model that no fit on the page explains, such as an imported one."""
    name, ratios = model.name, ModelRatios(model)
    section = Section(f"What raises the risk in {score_name(name)}")
    _say_variables(section, name, model)
    section.say(
        MEANING,
        ratios.curves and OF_CURVES,
        wording.intervals(CONFIDENCE)
        if model.covariance
        else "The model gives no covariance, so there are no confidence intervals.",
        any(len(term.labels()) > MOST_LEVELS for term in model.terms)
        and f"Only the first {MOST_LEVELS:,} levels of a variable are considered.",
    )
    _add_levels(section, name, ratios.rows, bool(model.interactions))
    _add_curves(section, name, ratios.curves, [])
    return section


def _say_variables(section: Section, name: str, model: Model) -> None:
    used = [*dict.fromkeys(wording.cut(term.column).replace("_", " ") for term in model.terms)]
    words = wording.listing(used or ["no variable"], 100)
    section.say(wording.opening(f"{score_name(name)} uses {words}."))


def _add_levels(
    section: Section, model: str, rows: list[Row], has_interactions: bool, draws: bool = True
) -> None:
    # The features of a curve have no ratios of their own.
    rows = [row for row in rows if row["odds_ratio"] is not None or row["status"] == "aliased"]
    rows = [row for row in rows if row["column"] != "(intercept)"]
    if effects := [row for row in rows if row["status"] == "estimated"]:
        if draws:
            _add_chart(section, model, effects, _against(rows, has_interactions))
        columns = {
            "": lambda row: _name(row, 160, says_present=True),
            "Odds ratio": _estimate,
            "Records": cell("records"),
            "Cancers": cell("cases"),
        }
        section.add_table(f"Odds ratios of {score_name(model)}", rows, columns, is_folded=True)


def _against(rows: list[Row], has_interactions: bool) -> str:
    """Name the reference levels, and warn where an effect depends on another variable."""
    references = [row for row in rows if row["status"] == "reference"]
    others = [
        _name(row, 80, says_present=True) for row in references if row["level"] != NOT_PRESENT
    ]
    named = others[:MOST_DRAWN]
    if len(named) < len(references):
        named.append(
            "the rest are in the table" if others[MOST_DRAWN:] else "otherwise, not present"
        )
    return sentences(
        named and f"The references are {'; '.join(named)}.",
        has_interactions
        and "In an interaction, a variable's own ratio holds where the other is at its reference, "
        "or 0.",
        *dict.fromkeys(
            f"For {wording.name(row['column'])} it is the {wording.name(note, 200)}."
            for row in rows
            for note in (row["note"] or "").split("; ")
            if note.startswith("odds ratio where")
        ),
    )


def _name(row: Row, longest: int, says_present: bool = False) -> str:
    """Where both do not fit, the column gives way to the level."""
    column, level = row["column"].replace("_", " "), row["level"]
    if level is None or (level == "present" and not says_present):
        return wording.cut(column, longest)
    level = wording.cut(level, longest - 2 - min(len(column), longest // 3))
    return f"{wording.cut(column, longest - 2 - len(level))}: {level}"


def _estimate(row: Row) -> str:
    fixed = {"reference": "1 (reference)", "aliased": "cannot be estimated"}
    return fixed.get(row.get("status", "")) or with_interval("odds_ratio", _ratio)(row)


def _ratio(value: float) -> str:
    if not 1 / WIDEST <= value <= WIDEST:
        return "over a million" if value > 1 else "under a millionth"
    return f"{value:,.{max(2 - math.floor(math.log10(float(f'{value:.3g}'))), 0)}f}"


def _add_chart(section: Section, model: str, effects: list[Row], against: str) -> None:
    sizes = [-abs(row["coefficient"]) / (row["se"] or 1) for row in effects]
    shown = [effects[at] for at in np.sort(np.argsort(sizes, kind="stable")[:MOST_DRAWN])]
    figure, axes = drawing.canvas("Odds ratio", height=0.8 + 0.2 * len(shown))
    for place, row in enumerate(shown):
        keys = ("low", "odds_ratio", "high") if row["se"] else ("odds_ratio",) * 3
        low, value, high = np.clip([row[key] or 0 for key in keys], 1 / WIDEST, WIDEST)
        colour = drawing.CANCER if low > 1 else drawing.COLOURS[0] if high < 1 else drawing.FAINT
        axes.plot([low, high], [place, place], color=colour, linewidth=1.2)
        axes.plot(value, place, "o", color=colour, markersize=4)
    axes.axvline(1, color=drawing.INK, linewidth=0.8)
    axes.set_xscale("log")
    _mark_ratios(axes.xaxis, axes.set_xlim, 4)
    names = [_name(row, LONGEST_LABEL) for row in shown]
    if len(set(names)) < len(names):
        names = [_name(row, 1000) for row in shown]
    drawing.name_rows(axes, names, LONGEST_LABEL)
    section.add_chart(
        f"odds_ratios_{model}",
        score_name(model),
        figure,
        "Each line is a confidence interval. A grey one includes 1, which is no effect."
        if any(row["se"] for row in shown)
        else "Right of 1, the risk is higher.",
        len(shown) < len(effects) and f"These are the {len(shown)} clearest of {len(effects):,}.",
        any(abs(row["coefficient"]) > math.log(WIDEST) for row in shown)
        and "The scale ends at a million.",
        against,
    )


def _add_curves(
    section: Section, model: str, rows: Sequence[Row], tests: list[Row], draws: bool = True
) -> None:
    if not rows:
        return
    curves, bends = _grouped(rows, "column"), {row["column"]: row["nonlinear_p"] for row in tests}
    for column, points in list(curves.items())[: MOST_CURVES if draws else 0]:
        lines, name = _grouped(points, "where"), wording.cut(column.replace("_", " "))
        span = "from the 1st to the 99th percentile"
        if "is_stated" in points[0]:
            span = "over the range that the model scores"
            if not points[0]["is_stated"]:
                span = "over a guessed range: the model does not say which values are usual"
        section.add_chart(
            f"curve_{model}_{column}",
            wording.opening(f"{name} in {score_name(model)}"),
            _draw_curve(name, dict(list(lines.items())[:MOST_LINES])),
            f"The odds against those at {_value(points[0]['reference'])}, {span}.",
            any(row["low"] for row in points) and "The band is the confidence interval.",
            any(not 1 / WIDEST <= (row["odds_ratio"] or 1) <= WIDEST for row in points)
            and "The scale ends at a million, or a millionth.",
            len(lines) > MOST_LINES and f"These are the first {MOST_LINES} of {len(lines)} curves.",
            (p := bends.get(column)) is not None
            and f"The test of non-linearity {'finds a' if p < 0.05 else 'finds no clear'} bend "
            f"(p {'' if p < SMALLEST_P else '= '}{_p(p)}).",
        )
    if len(curves) > MOST_CURVES:
        section.say(f"The first {MOST_CURVES} of its {len(curves)} curves are drawn.")
    along = {
        "": lambda row: wording.cut(", ".join(filter(None, (row["column"], row["where"]))), 160),
        "Value": cell("value", _value),
        "Against": cell("reference", _value),
        "Odds ratio": _estimate,
    }
    marked = [row for row in rows if row["is_marked"]]
    section.add_table(f"Odds ratios along the curves of {score_name(model)}", marked, along, True)
    if tested := [row for row in tests if row["nonlinear_df"]]:
        columns = {
            "": name_cell("column"),
            "Chi-square": cell("nonlinear_wald", ",.2f"),
            "Degrees of freedom": cell("nonlinear_df"),
            "p": cell("nonlinear_p", _p),
        }
        section.add_table(f"Tests of non-linearity in {score_name(model)}", tested, columns, True)


def _value(value: float) -> str:
    return wording.number(value, 12)


def _grouped(rows: Sequence[Row], key: str) -> dict[Any, list[Row]]:
    return {name: list(run) for name, run in itertools.groupby(rows, operator.itemgetter(key))}


def _p(p: float) -> str:
    return f"< {SMALLEST_P:.4f}" if p < SMALLEST_P else f"{p:.2g}"


def _draw_curve(name: str, lines: dict[str | None, list[Row]]) -> Figure:
    figure, axes = drawing.canvas(drawing.label(name), "Odds ratio", 2.9 + 0.2 * (len(lines) - 1))
    for (where, rows), colour, dash in zip(
        lines.items(), drawing.COLOURS, drawing.DASHES, strict=False
    ):
        values, *ratios = (
            np.array([row[key] for row in rows], float)
            for key in ("value", "low", "odds_ratio", "high")
        )
        low, ratio, high = np.clip(ratios, 1 / WIDEST, WIDEST)
        axes.fill_between(values, low, high, color=colour, alpha=0.16, linewidth=0)
        axes.plot(values, ratio, dash, color=colour, gid=where and where.replace("_", " "))
    axes.axhline(1, color=drawing.INK, linewidth=0.8)
    axes.plot(rows[0]["reference"], 1, "o", color=drawing.INK)
    if 0 < SKEWED * values[0] < values[-1] > SKEWED**0.5 * np.median(values):
        axes.set_xscale("log")
        _mark(axes.xaxis, _logarithmic_ticks(values[0], values[-1], MOST_TICKS))
    axes.set_yscale("log")
    _mark_ratios(axes.yaxis, axes.set_ylim)
    drawing.legend(axes, columns=1)
    return figure


def _mark_ratios(axis: Any, set_limits: Any, most: int = MOST_TICKS) -> None:
    """Mark at least one ratio on each side of 1."""
    low, high = axis.get_view_interval()
    low, high = min(low, 0.45), max(high, 2.2)
    ticks = _logarithmic_ticks(low, high, most)
    below, above = ticks[ticks < 1][-1], ticks[ticks > 1][0]
    _mark(axis, ticks)
    set_limits(min(low, below / 1.1), max(high, above * 1.1))


def _logarithmic_ticks(low: float, high: float, most: int) -> Any:
    """Return round numbers from below `low` to above `high`, about `most` of them between."""
    decades = math.log10(high / low)
    step = math.ceil(decades / most)
    first, last = math.floor(math.log10(low) / step), math.ceil(math.log10(high) / step)
    multiples = next(m for m in ((1, 2, 5), (1, 3), (1,)) if len(m) * decades <= most or not m[1:])
    return np.outer(10.0 ** (step * np.arange(first, last + 1)), multiples).ravel()


def _mark(axis: Any, ticks: Any) -> None:
    axis.set_major_locator(FixedLocator(ticks))
    drawing.in_numbers(axis)
