"""The section for `fit`: odds ratios."""

import math

from oddsmill.reporting import drawing, wording
from oddsmill.reporting.content import Chart, Row, Section, Table
from oddsmill.reporting.wording import cell, score_name, with_interval
from oddsmill.results.result import Result

MOST_MODELS, MOST_LEVELS = 4, 24
WIDEST = 1e4


def section(result: Result, unit: str) -> Section:
    summary, own = result.summary, Section("What raises the risk")
    own.paragraphs.append(
        f"Fitted on {summary['records']:,} records with {summary['cases']:,} cancers. An odds "
        "ratio of 2 means twice the odds of cancer of the reference level, with the other "
        "variables alike. For a number, it is for one unit more."
    )
    rows = result["coefficients"].to_pylist() if "coefficients" in result else []
    for model in list(result.models)[:MOST_MODELS]:
        effects = [
            r for r in rows if r["model"] == model and r["column"] != "(intercept)" and r["se"]
        ]
        if not effects:
            continue
        own.charts.append(_chart(model, effects))
        columns = {
            "": _name,
            "Odds ratio": with_interval("odds_ratio", _ratio),
            "Records": cell("records"),
            "Cancers": cell("cases"),
        }
        own.tables.append(
            Table.of(f"Odds ratios of {score_name(model)}", effects, columns, is_folded=True)
        )
    return own


def _name(row: Row) -> str:
    column = row["column"].replace("_", " ")
    return wording.name(
        column if row["level"] in (None, "present") else f"{column}: {row['level']}"
    )


def _ratio(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:#.3g}"


def _chart(model: str, effects: list[Row]) -> Chart:
    clearest = sorted(effects, key=lambda row: -abs(row["coefficient"] / row["se"]))[:MOST_LEVELS]
    shown = [row for row in effects if row in clearest]
    figure, axes = drawing.canvas("Odds ratio", height=0.8 + 0.2 * len(shown))
    for place, row in enumerate(shown):
        low, value, high = (
            min(max(row[n] or 0, 1 / WIDEST), WIDEST) for n in ("low", "odds_ratio", "high")
        )
        colour = drawing.CANCER if low > 1 else drawing.COLOURS[0] if high < 1 else drawing.FAINT
        axes.plot([low, high], [place, place], color=colour, linewidth=1.2)
        axes.plot(value, place, "o", color=colour, markersize=4)
    axes.axvline(1, color=drawing.INK, linewidth=0.8)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.45), max(high, 2.2))
    if math.log10(high / low) < 1.7:
        axes.set_xticks(
            [
                tick
                for tick in (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20)
                if min(low, 0.45) < tick < max(high, 2.2)
            ]
        )
    drawing.in_numbers(axes.xaxis)
    drawing.name_rows(axes, list(map(_name, shown)), 37)
    some = f" These are the {len(shown)} clearest of {len(effects)} effects." * (
        len(shown) < len(effects)
    )
    caption = f"Each line is an interval. A grey one includes 1, which is no effect.{some}"
    return Chart(f"odds_ratios_{model}", score_name(model), figure, caption)
