"""The section for `monitor`: calibration and area over time."""

import collections
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from oddsmill.figures import drawing, wording
from oddsmill.figures.wording import plural
from oddsmill.reporting.content import (
    Columns,
    Row,
    Section,
    cell,
    name_cell,
    rows_of,
    with_interval,
)
from oddsmill.reporting.timelines import HOLLOW, mark, name_times, numbers
from oddsmill.results.result import Result

RATIO = "observed_over_expected"
PROVISIONAL = (
    " This is provisional, since {pending:,} outcomes are pending, and cancers are often confirmed "
    "sooner than their absence."
)
MOST_SITES = 12
IN_A_YEAR = {"month": 12, "quarter": 4, "year": 1}
# Each measure's title, and the widest that its axis gets.
MEASURES = {
    RATIO: ("Cancers found, over those expected", (0, 4)),
    "slope": ("Calibration slope", (-0.5, 3)),
    "auc": ("ROC area", (0, 1)),
}
FIGURES: Columns = {
    "Scored": cell("scored"),
    "Pending": cell("pending"),
    "Cancers": cell("cases"),
    "Expected": cell("expected", ",.1f"),
    "Found over expected": with_interval(RATIO, ".2f", f"{RATIO}_"),
    "At least": cell(f"least_{RATIO}", ".2f"),
    "Slope": with_interval("slope", ".2f", "slope_"),
    "ROC area": with_interval("auc", ".3f", "auc_"),
}


def monitoring(result: Result, unit: str) -> Section:
    summary, section = result.summary, Section("The risks that were given, over time")
    period, [whole] = summary["options"]["period"], rows_of(result, "overall")
    periods = [row for row in rows_of(result, "over_time") if row["period"]]
    section.headlines.append(
        f"Among {whole['records']:,} {unit} whose outcome is known, the risks that they were given "
        f"led one to expect {whole['expected']:,.0f} cancers, and {whole['cases']:,} were found. "
        f"The ROC area is {whole['auc']:.2f}.{wording.caution(whole['cases'])}"
        + PROVISIONAL.format_map(whole)
        * whole["provisional"]
    )
    section.say(
        f"Each of {whole['scored']:,} records counts with the first risk that it was given.",
        whole["pending"]
        and f"The outcomes of {whole['pending']:,} are pending, and count in no figure. "
        '"At least" is the cancers found over those expected, should none of them be a cancer.',
        summary["scores"][1:]
        and f"The risks come from {len(summary['scores'])} models or versions.",
    )
    section.notes += [note for note in summary["notes"] if "`" not in note]
    if periods:
        _add_over_time(section, periods, period, whole, summary["options"]["confidence"])
        section.add_table(
            f"By {period}, latest first", periods[::-1], {"": cell("period", "")} | FIGURES, True
        )
    if sites := rows_of(result, "by_group"):
        cells = [row for row in rows_of(result, "over_time_by_group") if row["period"]]
        if cells and sites[1:]:
            _add_sites(section, sites, cells, periods, period, whole)
        by = wording.name(summary["options"]["by"])
        section.add_table(f"By {by}", sites, {"": name_cell("group")} | FIGURES, True)
    return section


def _add_over_time(
    section: Section, rows: list[Row], period: str, whole: Row, level: float
) -> None:
    places = _places(rows, period)
    figure, panels = drawing.stack(2, 4, sharex=True)
    for axes, measure in zip(panels, (RATIO, "slope"), strict=True):
        _draw(axes, rows, period, measure, 1, axes is panels[0])
        axes.set_title(MEASURES[measure][0])
        name_times(axes, places, [row["period"] for row in rows])
    drawing.legend(panels[0])
    missed = sum(
        not row[f"{RATIO}_low"] <= 1 <= row[f"{RATIO}_high"]
        for row in rows
        if row[f"{RATIO}_low"] is not None and row[f"{RATIO}_high"] is not None
    )
    known = sum(row["records"] > 0 for row in rows)
    section.add_chart(
        "calibration_over_time",
        "Calibration over time",
        figure,
        "Both are 1 where the risks are right. Above 1, the first means that risks were too low. "
        "A slope below 1 means that they were too extreme.",
        f"Bars are {level:.0%} intervals.",
        f"In {missed:,} of {plural(known, period)} the first does not include 1,",
        f"and chance alone would give about {(1 - level) * known:.1f}.",
    )
    figure, [axes] = drawing.stack(1, 2.6)
    _draw(axes, rows, period, "auc", whole["auc"], True)
    name_times(axes, places, [row["period"] for row in rows])
    drawing.legend(axes)
    section.add_chart(
        "area_over_time",
        "ROC area over time",
        figure,
        "How well the risks told cancers from the rest. The dashed line is for all records.",
        any(row["auc"] is None for row in rows) and f"A {period} with no known cancer has none.",
    )


def _add_sites(
    section: Section,
    sites: list[Row],
    cells: list[Row],
    periods: list[Row],
    period: str,
    whole: Row,
) -> None:
    largest = sorted(sites, key=lambda site: -site["records"])[:MOST_SITES]
    shown, rows = [site for site in sites if site in largest], collections.defaultdict(list)
    for row in cells:
        rows[row["group"]].append(row)
    figure, _ = drawing.stack(1, 0.7 + 0.85 * len(shown))
    figure.clear()
    grid = figure.subplots(len(shown), 2, sharex=True, sharey="col", squeeze=False)
    for site, pair in zip(shown, grid, strict=True):
        for axes, (measure, level) in zip(
            pair, {RATIO: 1, "auc": whole["auc"]}.items(), strict=True
        ):
            _draw(axes, rows[site["group"]], period, measure, level, size=2.5)
            _limit(axes, [row for each in shown for row in rows[each["group"]]], measure, level)
            name_times(axes, _places(periods, period), [row["period"] for row in periods], 2)
        pair[0].set_title(drawing.label(site["group"], 26), fontsize=8.5)
    for axes, name in zip(grid[-1], ("Found over expected", "ROC area"), strict=True):
        axes.set_xlabel(name)
    section.add_chart(
        "sites_over_time",
        "Each site over time",
        figure,
        "The dashed lines are at 1, and at the area of all records.",
        f"A site has few cancers in a {period}, so look for runs of points on one side.",
        len(shown) < len(sites) and f"These are the largest {len(shown)} of {len(sites):,}.",
    )


def _draw(
    axes: Axes,
    rows: Sequence[Row],
    period: str,
    measure: str,
    level: float,
    names: bool = False,
    size: float = 4,
) -> None:
    places, is_open = np.array(_places(rows, period)), numbers(rows, "provisional") > 0
    values, low, high = (numbers(rows, measure + end) for end in ("", "_low", "_high"))
    axes.axhline(level, color=drawing.INK, linestyle="--", linewidth=0.8)
    axes.vlines(places, low, high, color=drawing.COLOURS[0], alpha=0.4, linewidth=size / 3.5)
    _limit(axes, rows, measure, level)
    # A value beyond the axis is drawn at its end, as an arrow.
    shown, is_known = values.clip(*MEASURES[measure][1]), ~np.isnan(values)
    is_inside = shown == values
    for chosen, name, style, look in (
        (is_inside & ~is_open, "Outcomes known", "o", {"color": drawing.COLOURS[0]}),
        (is_inside & is_open, "Over a tenth pending", "o", HOLLOW),
        (is_known & (values > shown), "Above the scale", "^", {"color": drawing.CANCER}),
        (is_known & (values < shown), "Below the scale", "v", {"color": drawing.CANCER}),
    ):
        mark(axes, places[chosen], shown[chosen], name * names, style, markersize=size, **look)


def _limit(axes: Axes, rows: Sequence[Row], measure: str, level: float) -> None:
    found = np.concatenate([[level], *(numbers(rows, measure + e) for e in ("", "_low", "_high"))])
    low, high = np.clip([np.nanmin(found), np.nanmax(found)], *MEASURES[measure][1])
    margin = max(0.06 * (high - low), 0.01)
    axes.set_ylim(low - margin, high + margin)


def _places(rows: Sequence[Row], period: str) -> list[float]:
    """Count periods from the year 0, so that one with no records leaves a gap."""
    parts = (row["period"].replace("-Q", "-").rpartition("-") for row in rows)
    return [int(year or 0) * IN_A_YEAR[period] + int(part) for year, _, part in parts]
