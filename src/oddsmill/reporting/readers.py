"""The section for each `--by` of an audit: verdicts, funnel plots and every group's figures."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oddsmill.figures import audits, drawing, wording
from oddsmill.figures.audits import CRITERIA, DETECTED, EXAMS, RECALLS, WHOSE, rate
from oddsmill.figures.wording import MISSING
from oddsmill.reporting.content import Cell, Columns, Row, Section, cell, rows_of, with_interval
from oddsmill.results.result import Result
from oddsmill.stats import funnel

MEASURES = {
    DETECTED: "Cancers detected per 1,000",
    "cancers_per_1000": "All cancers per 1,000",
    RECALLS: "Recalls (abnormal readings)",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv1": "PPV1",
    "ppv2": "PPV2",
    "ppv3": "PPV3",
    "early_stage": "Stage 0 or 1",
    "minimal_cancers": "Minimal cancers",
}
BRIEF = {RECALLS: "Abnormal", DETECTED: "Detected per 1,000"}
LISTED = BRIEF | {name: MEASURES[name] for name in ("ppv1", "sensitivity", "specificity")}
MOST_LABELS, MOST_UNFOLDED, MOST_DOTS = 10, 60, 300
ARROWS = {
    "high": "\xa0\N{BLACK UP-POINTING TRIANGLE}",
    "low": "\xa0\N{BLACK DOWN-POINTING TRIANGLE}",
}


def estimate(row: Row) -> str:
    return with_interval("value", lambda value: rate(row["measure"], value))(row)


class ReaderSection(Section):
    """Nothing here is cut short: any group could be the one that the practice must find."""

    def __init__(self, result: Result, by: str, kind: str) -> None:
        super().__init__(f"The audit by {wording.name(by)}")
        self._result, self._by, options = result, wording.name(by), result.summary["options"]
        self._key, self.standing = f"audit_by_{by}", audits.Standing(result, by)
        rows, verdicts = audits.rows_by(result, "audit", by), self.standing.verdicts
        self.say(
            self.standing.points
            and f"Each {self._by} is judged by volume, and as one of "
            f"{len(self.standing.names):,}: the chance that any at all is wrongly called outside "
            f"the ranges is held to {wording.setting(1 - options['confidence'])}, as is the chance "
            "that any is wrongly said to differ from the rest. A real difference may lie in the "
            "patients, such as more first screens, and not in the reading. Missed cancers take "
            "thousands of screens to show, so not being named is no proof of good reading.",
            wording.intervals(options["confidence"]),
        )
        self.paragraphs += self.standing.details()
        screens = [r for r in audits.rows_by(result, "benchmarks", by) if r["source"] == "bcsc"]
        for name in EXAMS:
            own = [row for row in rows if row["exam_type"] == name]
            points = [row for row in self.standing.points if row["exam_type"] == name]
            definition = points[0]["definition"] if points else options["definition"]
            compared = own if definition == options["definition"] else screens
            title = f"{EXAMS[name]} by {self._by}, as defined by "
            if (name == kind and own) or any(row["outlier"] for row in points):
                self._add_funnel(name, kind, definition, points or own)
            if name == "screening" and verdicts:
                self._add_verdicts(screens, verdicts, points if definition == "bcsc" else [])
            is_folded = name != kind or bool(name == "screening" and verdicts)
            if compared is not own:
                self._add_figures(title + WHOSE[definition], compared, points, is_folded)
                points = []
            self._add_figures(title + WHOSE[options["definition"]], own, points, is_folded)

    def _table(
        self, rows: Sequence[Row], points: Sequence[Row]
    ) -> tuple[list[dict[str, Any]], Columns]:
        """Give each group one row, in which a measure is that measure's row of the result."""
        groups: dict[str | None, dict[str, Any]] = {}
        sides = {(row["group"], row["measure"]): row.get("outlier") for row in points}
        for row in rows:
            arrow = ARROWS.get(sides.get((row["group"], row["measure"])) or "", "")
            groups.setdefault(row["group"], dict(row))[row["measure"]] = {**row, "arrow": arrow}
        name: Columns = {"": lambda row: self.standing.names[row["group"]]}
        return list(groups.values()), name | {"Exams": cell("exams")}

    def _add_verdicts(self, screens: list[Row], verdicts: list[Row], points: list[Row]) -> None:
        groups, columns = self._table(screens, points)
        brief = BRIEF | {RECALLS: "Recalled"}
        columns |= _measures(brief, lambda row: rate(row["measure"], row["value"]))
        found = {(row["group"], row["criteria"]): audits.verdict(row) for row in verdicts}
        for criteria, words in CRITERIA.items():
            for group in groups:
                group[criteria] = found.get((group["group"], criteria))
            columns[words[0].upper() + words[1:]] = cell(criteria, "")
        # Those who need attention come first.
        outside, outliers = set(self.standing.outside), set(self.standing.outliers)
        groups.sort(key=lambda row: (row["group"] not in outside, row["group"] not in outliers))
        title = f"Each {self._by}'s screens against the acceptable ranges"
        title += " (an arrow marks a difference from the rest)" if outliers else ""
        is_folded = len(groups) > MOST_UNFOLDED
        self.add_table(title, groups, columns, is_folded, most=len(groups), kind="cards")

    def _add_figures(self, title: str, rows: list[Row], points: list[Row], is_folded: bool) -> None:
        groups, columns = self._table(rows, points)
        if groups:
            columns |= {"Cancers": cell("cancers")} | _measures(LISTED, estimate)
            is_folded = is_folded or len(groups) > MOST_UNFOLDED
            self.add_table(title, groups, columns, is_folded, most=len(groups))

    def _add_funnel(self, exams: str, lead: str, definition: str, rows: list[Row]) -> None:
        ranges = rows_of(self._result, "ranges") if definition == "bcsc" else []
        ranges = ranges if exams == "screening" else []
        for measure, brief in BRIEF.items():
            points = [row for row in rows if row["measure"] == measure]
            title = "Recalled" if measure == RECALLS and exams != "diagnostic" else brief
            figure, axes = drawing.canvas(EXAMS[exams], title)
            self._draw(axes, points, [row for row in ranges if row["measure"] == measure])
            key = self._key + ("" if measure == RECALLS else "_detection")
            self.add_chart(
                key if exams == lead else f"{key}_{exams}",
                f"{title}, by {self._by}",
                figure,
                f"Each dot is one {self._by}, as counted by {WHOSE[definition]}.",
                "usual" in points[0]
                and "Chance alone should keep all of them inside the funnel, which narrows with "
                "volume. Several exams of one woman count for a little less than their number.",
                ranges and "Nothing outside the green band is acceptable.",
            )

    def _draw(self, axes: Axes, points: list[Row], ranges: list[Row]) -> None:
        x = np.array([row.get("effective_exams") or row["exams"] for row in points])
        y, first = np.array([row["value"] for row in points]), points[0]
        scale = 1000 if first["measure"] == DETECTED else 1
        is_out = np.array([bool(row.get("outlier")) for row in points])
        style: dict[str, Any] = {
            "rasterized": len(points) > MOST_DOTS,
            "zorder": 3,
            "clip_on": False,
            "in_layout": False,
        }
        axes.plot(x[~is_out], y[~is_out], "o", color=drawing.COLOURS[0], **style)
        axes.plot(x[is_out], y[is_out], "D", color=drawing.CANCER, **style)
        top, right = max(y.max(), 0.001 * scale), 1.08 * x.max()
        if "usual" in first:
            volumes = np.geomspace(min(x.min(), right / 100), right, 60)
            low, high = funnel.limits(first["usual"] / scale, volumes, first["tail"])
            axes.plot(volumes, scale * low, "--", color=drawing.INK, lw=1, gid="Limits of chance")
            axes.plot(volumes, scale * high, "--", color=drawing.INK, lw=1)
            axes.axhline(first["usual"], color=drawing.INK, lw=1, gid="Usual here")
            top = max(top, 1.15 * scale * high[-1])
        if ranges:
            ends = min(row["low"] for row in ranges), max(row["high"] for row in ranges)
            axes.axhspan(*ends, color=drawing.COLOURS[1], alpha=0.12, lw=0)
            top = max(top, min(ends[1], 2 * ends[0]))
        axes.set(xlim=(0, right), ylim=(0, 1.1 * top))
        axes.locator_params("x", nbins=4)
        drawing.in_numbers(axes.xaxis)
        (drawing.in_numbers if scale > 1 else drawing.in_percent)(axes.yaxis)
        drawing.legend(axes)
        farthest = sorted(np.flatnonzero(is_out), key=lambda at: -abs(y[at] - first["usual"]))
        short = drawing.labels([row["group"] for row in points], 16)
        _label(axes, [(y[at], x[at], short[at]) for at in farthest[:MOST_LABELS]])


def _measures(headings: dict[str, str], text: Cell) -> Columns:
    def of(measure: str) -> Cell:
        return lambda row: text(row[measure]) + row[measure]["arrow"] if measure in row else MISSING

    return {heading: of(measure) for measure, heading in headings.items()}


def _label(axes: Axes, dots: Iterable[tuple[float, float, str]]) -> None:
    """Name dots in the right margin, each near its own height and clear of the one below."""
    ordered, below, step = sorted(dots), -1.0, 0.07
    line: Any = {"arrowstyle": "-", "color": drawing.FAINT, "lw": 0.6, "relpos": (0, 0.5)}
    for number, (y, x, name) in enumerate(ordered, 1):
        below = min(max(y / axes.get_ylim()[1], below + step), 1 - step * (len(ordered) - number))
        style: Any = {"fontsize": 8, "va": "center", "color": drawing.CANCER, "arrowprops": line}
        axes.annotate(name, (x, y), (1.03, below), textcoords="axes fraction", **style)
