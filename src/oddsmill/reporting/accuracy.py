"""The section for `evaluate`: curves, areas and calibration."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from oddsmill.figures import drawing, wording
from oddsmill.figures.wording import score_name
from oddsmill.reporting.content import (
    Columns,
    Row,
    Section,
    cell,
    name_cell,
    rows_of,
    with_interval,
)
from oddsmill.reporting.groups import GroupSection
from oddsmill.results.result import Result
from oddsmill.stats.binormal import Binormal

FALSE_ALARMS = "Benign findings recalled (1 \N{MINUS SIGN} specificity)"
FOUND = "Cancers found (sensitivity)"
NO_INTERVAL = "the cancers or the benign findings are too few to give an interval or a test."
NO_WIDTH = "the interval has no width: the score is constant, or separates the classes completely."
# A halo keeps a category legible where it lies on a curve.
CATEGORY_STYLE: dict[str, Any] = {
    "textcoords": "offset points",
    "weight": "bold",
    "path_effects": [withStroke(linewidth=2.5, foreground="white")],
}


class AccuracySection(Section):
    def __init__(self, result: Result, unit: str) -> None:
        super().__init__("How well cancers are told from benign findings")
        summary, options = result.summary, result.summary["options"]
        self._result, self._birads = result, options["birads"]
        self._areas = {row["score"]: row["auc"] for row in rows_of(result, "auc")}
        self._points = rows_of(result, "operating_points")
        scores = [score for score in self._areas if score != self._birads]
        best = sorted(scores, key=self._areas.__getitem__)[-len(drawing.COLOURS) :]
        self._colours = dict(zip((s for s in scores if s in best), drawing.COLOURS, strict=False))
        self._colours |= {self._birads: drawing.INK} if self._birads else {}

        self.headlines += self._headlines(scores, unit)
        self.headlines[-1] += wording.caution(summary["cases"])
        if trained := " and ".join(map(self._name, summary.get("fitted_to_these_records", ()))):
            self.headlines[-1] += (
                f" These are the training records of {trained}, so expect less on new ones."
            )
        self.say(
            f"These figures rest on {summary['records']:,} records, of which {summary['cases']:,} "
            "are cancers. The ROC area is the chance that a cancer scores higher than a benign "
            "finding: 0.5 is guessing and 1 is perfect.",
            wording.intervals(options["confidence"]),
            summary["patients"] and "They allow for several records of one patient.",
        )
        if options.get("sampling_weight"):
            self.say(
                "The records are a sample. Every figure is weighted to stand for the population "
                "that they were drawn from, and the intervals allow for that."
            )
        if hidden := len(scores) - len(best):
            self.say(f"The {hidden} scores with the lowest areas are in the tables only.")
        for row in rows_of(result, "auc"):
            if row["low"] == row["high"]:
                lack = NO_INTERVAL if row["low"] is None else NO_WIDTH
                self.notes.append(f"For {self._name(row['score'])}, {lack}")
        self._add_roc()
        self._add_precision_recall()
        self._add_binormal()
        self._add_calibration()
        self._add_tables()
        if "groups" in result:
            self.sequels.append(GroupSection(result, self._colours))

    def _name(self, score: str) -> str:
        return score_name(score, self._birads)

    def _first_points(self, fixed: str) -> dict[str, Row]:
        """Return each score's operating point at the first target of this kind."""
        return {row["score"]: row for row in reversed(self._points) if row["fixed"] == fixed}

    def _headlines(self, scores: list[str], unit: str) -> Iterator[str]:
        ranked = sorted(scores or self._areas, key=lambda score: -self._areas[score])
        best, fixed = ranked[0], self._first_points("specificity")
        name, others = self._name(best), ranked[1 : len(drawing.COLOURS)]
        others += [self._birads] if scores and self._birads else []
        if best not in fixed:
            times = [f"{self._name(s)}, {100 * self._areas[s]:.0f} times" for s in others]
            yield (
                f"With {name}, a cancer outscores a benign finding {100 * self._areas[best]:.0f} "
                f"times in 100{''.join(f'; with {words}' for words in times)}."
            )
            return
        point = fixed[best]
        recalled, cancers = point["tp"] + point["fp"], point["tp"] + point["fn"]
        per_1000 = 1000 / (recalled + point["fn"] + point["tn"])
        words = wording.frequencies(unit, *(per_1000 * n for n in (recalled, point["tp"], cancers)))
        specificity = wording.setting(point["specificity"])
        yield f"For {name} at {specificity} specificity, {words}."
        if others:
            found = {score: f"{100 * fixed[score]['sensitivity']:.0f}" for score in (best, *others)}
            rest = [
                f"{self._name(score)} {'find' if score == self._birads else 'finds'} {found[score]}"
                for score in others
            ]
            first = f"{name} finds {found[best]} of every 100 cancers"
            yield f"At {specificity} specificity for each, {wording.listing([first, *rest])}."

    def _curves(self, axes: Axes, table: str, x: str, y: str, is_faint: bool = False) -> None:
        frame = pl.DataFrame(self._result[table])
        for score, colour in self._colours.items():
            curve, name = frame.filter(score=score), None if is_faint else self._name(score)
            if score != self._birads:
                style: dict[str, Any] = {"linewidth": 0.8, "alpha": 0.5} if is_faint else {}
                drawing.plot_curve(axes, curve[x], curve[y], color=colour, gid=name, **style)
                continue
            points = curve.drop_nulls("category").unique([x, y], keep="first", maintain_order=True)
            points = points.filter(pl.col(x) < 1)
            drawing.plot_curve(axes, curve[x], curve[y], ":", color=colour, linewidth=1)
            axes.plot(points[x], points[y], "o", color=colour, gid=name)
            offset = (4, -10) if table == "roc" else (1, 5)
            for at, height, category in [] if is_faint else points.select(x, y, "category").rows():
                axes.annotate(category, (at, height), offset, **CATEGORY_STYLE)
        axes.set(xlim=(-0.02, 1.02), ylim=(0, 1.02))
        drawing.in_percent(axes.xaxis, axes.yaxis)

    def _add_roc(self) -> None:
        figure, axes = drawing.canvas(FALSE_ALARMS, FOUND)
        axes.plot([0, 1], [0, 1], color=drawing.FAINT, linewidth=0.8)
        self._curves(axes, "roc", "fpf", "tpf")
        drawing.legend(axes, "lower right", 1)
        caption = "A curve nearer the top left corner is better."
        dots = "A dot recalls its BI-RADS category and those ranked above it, in the order"
        self.add_chart("roc", "ROC curves", figure, caption, self._birads and f"{dots} 3, 0, 4, 5.")

    def _add_precision_recall(self) -> None:
        figure, axes = drawing.canvas(FOUND, "Recalls that are cancers (PPV)")
        self._curves(axes, "precision_recall", "recall", "precision")
        drawing.legend(axes)
        caption = (
            "The more cancers are to be found, the smaller the share of recalls that prove to be "
            "cancer."
        )
        self.add_chart("precision_recall", "Precision and recall", figure, caption)

    def _add_binormal(self) -> None:
        fits = rows_of(self._result, "binormal")
        fits = [f for f in fits if f["status"] == "converged" and f["score"] in self._colours]
        if not fits:
            return
        figure, axes = drawing.canvas(FALSE_ALARMS, FOUND)
        self._curves(axes, "roc", "fpf", "tpf", is_faint=True)
        for fit in fits:
            curve = Binormal(fit["kind"], fit["a"], fit["b"])
            points = curve.fractions(curve.before_turn(np.linspace(6, -5, 120)))
            area = f"{self._name(fit['score'])}: area {fit['auc']:.3f}"
            line, name = ("--", None) if curve.kind == "proper" else ("-", area)
            axes.plot(*points, line, color=self._colours[fit["score"]], gid=name)
        drawing.legend(axes, "lower right", 1)
        caption = "Smooth curves over the observed ones: conventional (solid) and proper (dashed)."
        self.add_chart("binormal", "Binormal fits", figure, caption)

    def _add_calibration(self) -> None:
        if "calibration_table" not in self._result:
            return
        figure, axes = drawing.canvas("Estimated risk", "Share that were cancers")
        bands = pl.DataFrame(self._result["calibration_table"])
        # Cancers at a risk of 0 are the worst fault of all, and only a linear scale can show them.
        bands = bands.filter((pl.col("mean_risk") > 0) | (pl.col("observed") > 0))
        risks = bands["mean_risk"].to_numpy()
        is_wide = bands.height > 0 and 0 < 100 * risks.min() < risks.max()
        shown = bands.filter(pl.col("observed") > 0) if is_wide else bands
        if shown.is_empty():
            return
        for score, colour in self._colours.items():
            if (dots := shown.filter(score=score).select("mean_risk", "observed_rate")).height:
                axes.plot(*dots, "o", color=colour, gid=self._name(score))
        values = shown.select("mean_risk", "observed_rate").to_numpy()
        ends = (values.min() / 1.5, min(values.max() * 1.5, 1.05))
        axes.plot(ends, ends, color=drawing.FAINT, linewidth=0.8, zorder=0)
        scale = "log" if is_wide else "linear"
        axes.set(xscale=scale, yscale=scale)
        drawing.in_percent(axes.xaxis, axes.yaxis)
        drawing.legend(axes, "upper left", 1)
        caption = "Each dot is about a tenth of the records. On the line, the risks are right."
        hidden = len(shown) < len(bands) and "Groups with no cancer have no place on this scale."
        self.add_chart("calibration", "Calibration", figure, caption, hidden)

    def _add_tables(self) -> None:
        result, who = self._result, {"": cell("score", self._name)}
        columns = who | {"ROC area": with_interval("auc", ".3f")}
        for fixed, found in (("specificity", "sensitivity"), ("sensitivity", "specificity")):
            if points := self._first_points(fixed):
                texts = {score: with_interval(found, ".0%")(row) for score, row in points.items()}
                target = wording.setting(next(iter(points.values()))[fixed])
                columns[f"{found.title()} at {target} {fixed}"] = cell("score", texts.__getitem__)
        self.add_table("Accuracy", rows_of(result, "auc"), columns)
        if rows := rows_of(result, "comparisons"):
            columns = {
                "": lambda row: f"{self._name(row['score'])} less {self._name(row['against'])}",
                "Difference": with_interval("difference", "+.3f"),
                "p": cell("p", wording.p_value),
            }
            self.add_table("Paired differences in ROC area", rows, columns, is_folded=True)
        if rows := rows_of(result, "calibration"):
            self.add_table("Calibration", rows, who | CALIBRATION, is_folded=True)
        if "groups" not in result and (rows := rows_of(result, "calibration_by_group")):
            by = {wording.name(result.summary["options"]["by"]): name_cell("group")}
            self.add_table("Calibration by group", rows, who | by | CALIBRATION, is_folded=True)


def _slope(row: Row) -> str:
    return "withheld" if row.get("contradicted") else with_interval("slope", ".2f", "slope_")(row)


CALIBRATION: Columns = {
    "Cancers": cell("observed", ",.0f"),
    "Expected": cell("expected", ",.0f"),
    "Ratio": with_interval("observed_over_expected", ".2f", "observed_over_expected_"),
    "Slope": _slope,
}
