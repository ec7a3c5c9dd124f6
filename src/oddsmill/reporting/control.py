"""The two sliders of a sweep: the sentence, the counts and the charts at each of their places."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from oddsmill.figures import drawing, histograms, wording
from oddsmill.figures.wording import RADIOLOGISTS, percent, score_name, setting
from oddsmill.reporting.content import Chart, Control, Row, View
from oddsmill.risks.worth import worth
from oddsmill.stats.odds import odds, probability
from oddsmill.system.classes import dataclass

MOST_THRESHOLDS, CURVE_POINTS, POINTS_PER_INCH = 101, 51, 72
COUNTS = {
    "recalled": "Recalled",
    "found": "Cancers found",
    "missed": "Cancers missed",
    "ppv": "Recalls that are cancers",
}
MARK: dict[str, Any] = {"color": drawing.INK, "linewidth": 1.2}
Line = tuple[Any, Any]


@dataclass(frozen=True)
class Stop:
    """A sweep at one prevalence."""

    chosen: Row  # the control's score, at the best or the usual threshold
    grids: Mapping[str, pl.DataFrame]  # each score's rows of `sweep`, by rising threshold
    bins: pl.DataFrame | None
    odds_ratio: float | None  # by which the risks were scaled

    def points(self) -> list[Row]:
        """Return the rows that the threshold's slider steps through, with the chosen one."""
        grid, chosen = self.grids.get(self.chosen["score"], pl.DataFrame()), self.chosen
        rows = grid[drawing.evenly(range(grid.height), MOST_THRESHOLDS)].to_dicts()
        others = [row for row in rows if not math.isclose(row["threshold"], chosen["threshold"])]
        return sorted([chosen, *others], key=lambda row: row["threshold"])


class Moving:
    """Turns lines on some axes into the SVG paths that the page swaps in."""

    def __init__(self, axes: Axes, artists: Mapping[str, Artist]) -> None:
        figure: Any = axes.figure
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        self._to_inches = axes.transData - figure.dpi_scale_trans
        self._height = figure.get_figheight()
        for name, artist in artists.items():
            artist.set_gid(f"live-{name}")

    def path(self, x: Any, y: Any) -> str:
        across, up = self._to_inches.transform(np.column_stack([x, y]).astype(float)).T
        points = POINTS_PER_INCH * np.column_stack([across, self._height - up])
        kept = points[np.isfinite(points).all(axis=1)].clip(-9999, 9999).round(1)
        return "M" + " ".join(f"{value:g}" for value in kept.ravel()) if len(kept) else ""


class ControlBuilder:
    """`readers` is the radiologists' row of a ROC curve on the same records, if there is one."""

    def __init__(
        self, stops: Sequence[Stop], start: int, colours: Mapping[str, str], readers: Row | None
    ) -> None:
        self._stops, self._colours, self._readers = stops, colours, readers
        self._points = [stop.points() for stop in stops]
        self._first, self._chosen = stops[start], stops[start].chosen
        self._start = start, self._points[start].index(self._chosen)
        self._has_outcomes = self._chosen["cancers_per_1000"] is not None
        rows = [row for points in self._points for row in points]
        # One size of group serves every place of the sliders, so that counts can be compared.
        self.size = wording.group_size([(row["cancers_per_1000"], _cancers(row)) for row in rows])
        self._views = [
            (self._stop_view(stop), [self._point_view(stop, row) for row in points])
            for stop, points in zip(stops, self._points, strict=True)
        ]
        self._charts: list[Chart] = []

    def build(self, name: str, unit: str, varies_clinic: bool) -> Control:
        clinical, scaled = self._chosen["clinical_prevalence"], self._chosen["prevalence"]
        # Braces mark what moves, so those in a name give way to their nearest kin.
        who, unit = (text.translate({123: "(", 125: ")"}) for text in (name, unit))
        counts = "{recalled} are recalled"
        counts += " and {found} of {cancers} cancers are found" if self._has_outcomes else ""
        where = " and the prevalence is {clinical}" if clinical else ""
        if scaled and not varies_clinic:
            where = ", scaled to {prevalence}" + (where and f",{where}")
        these = "" if self._has_outcomes else "of these "
        sentence = (
            f"Of {self.size:,} {these}{unit}, {counts}, if {who} recalls at a risk of "
            f"{{threshold}} or more{where}."
        )
        shown = list(COUNTS) if self._has_outcomes else ["recalled"]
        table = [[f"Of {self.size:,}", name], *([COUNTS[key], f"{{{key}}}"] for key in shown)]
        if self._readers:
            for row, text in zip(table, ["", *shown], strict=True):
                row.append(f"{{their_{text}}}" if text else RADIOLOGISTS)
        remark = (
            "This threshold is {unscaled} on the unscaled risk." if self._first.odds_ratio else ""
        )
        self._add_histogram(name)
        if self._has_outcomes and len(self._points[self._start[0]]) > 2:
            self._add_decision_curve()
            self._add_trade(name)
        varied = "of cancer in your clinic" if varies_clinic else "that the risks are scaled to"
        labels = f"Prevalence {varied}", "Threshold for recall"
        return Control(labels, self._views, self._start, sentence, table, remark, self._charts)

    def counts(self, row: Row) -> View:
        scale = self.size / 1000
        view = {"recalled": f"{scale * row['recalls_per_1000']:,.0f}"}
        if self._has_outcomes:
            found, cancers = round(scale * row["cancers_per_1000"]), round(scale * _cancers(row))
            view |= {"found": f"{found:,}", "missed": f"{cancers - found:,}"}
            view["ppv"] = percent(row["ppv"])
        return view

    def _stop_view(self, stop: Stop) -> View:
        clinical = stop.chosen["clinical_prevalence"]
        view = {"prevalence": stop_label(stop.chosen), "clinical": _prevalence(stop.chosen)}
        if self._has_outcomes:
            view["cancers"] = f"{round(self.size / 1000 * _cancers(stop.chosen)):,}"
        if self._readers:
            theirs = self.counts(self._of_readers(clinical, 0))
            view |= {f"their_{name}": text for name, text in theirs.items()}
        return view

    def _point_view(self, stop: Stop, row: Row) -> View:
        threshold = row["threshold"]
        view = {"threshold": setting(threshold), **self.counts(row)}
        if ratio := stop.odds_ratio:
            unscaled = probability(odds(threshold) / ratio) if threshold < 1 else 1
            view["unscaled"] = percent(unscaled)
        return view

    def _of_readers(self, prevalence: float, rud: Any) -> Row:
        assert self._readers
        tpf, fpf, _ = np.broadcast_arrays(self._readers["tpf"], self._readers["fpf"], rud)
        found = worth(tpf, fpf, np.array(prevalence), rud, None)
        return {"clinical_prevalence": prevalence} | {k: v.tolist() for k, v in found.items()}

    def _add_histogram(self, name: str) -> None:
        if self._first.bins is None:
            return
        figure = histograms.draw_histograms([("", self._first.bins, None)], height=1.8)
        [axes], (edges, classes) = figure.axes, histograms.bars(self._first.bins)

        def mark(row: Row) -> Line:
            return [histograms.place_of(row["threshold"], edges)] * 2, axes.get_ylim()

        artists: dict[str, Artist] = dict(zip(classes, axes.patches, strict=True))
        [artists["cut"]] = axes.plot(*mark(self._chosen), **MARK)
        moving, steps = Moving(axes, artists), np.arange(len(edges)).repeat(2)
        for stop, (view, _) in zip(self._stops, self._views, strict=True):
            assert stop.bins is not None
            for column, heights in histograms.bars(stop.bins)[1].items():
                view[column] = moving.path(steps, np.r_[0, heights.repeat(2), 0])
        self._follow("cut", moving, mark)
        caption = wording.sentences(
            "The line is the threshold, and records to its right are recalled.",
            self._has_outcomes and "Each class is drawn to its own height.",
        )
        self._charts.append(Chart("risks", f"Risks by {name}", figure, caption))

    def _benefits(self, stop: Stop) -> dict[str, Line]:
        """Return each policy's net benefit for 100 cancers, which keeps one scale for all stops."""
        clinical, lines = stop.chosen["clinical_prevalence"], {}
        for number, score in enumerate(self._colours):
            grid = stop.grids[score]
            grid = grid[drawing.evenly(range(grid.height), CURVE_POINTS)]
            lines[f"score{number}"] = grid["net_benefit"].to_numpy()
        lines["all"] = grid["net_benefit_all"].to_numpy()
        if self._readers:
            # Recalling all shows what each threshold takes a false alarm to cost.
            rud = (clinical - lines["all"]) / (1 - clinical)
            lines["readers"] = np.array(self._of_readers(clinical, rud)["net_benefit"])
        return {name: (grid["threshold"], 100 * y / clinical) for name, y in lines.items()}

    def _add_decision_curve(self) -> None:
        figure, axes = drawing.canvas("Threshold", "Net benefit for 100 cancers", 3.1)
        styles: list[dict[str, Any]] = [
            *({"color": colour, "gid": score_name(s)} for s, colour in self._colours.items()),
            {"color": drawing.FAINT, "linestyle": "--", "gid": "Recall all"},
            {"color": drawing.INK, "linestyle": ":", "gid": RADIOLOGISTS},
        ]
        artists: dict[str, Artist] = {
            name: axes.plot(*line, **style)[0]
            for (name, line), style in zip(
                self._benefits(self._first).items(), styles, strict=False
            )
        }
        axes.axhline(0, color=drawing.FAINT, linewidth=1, gid="Recall none")
        drawing.legend(axes, columns=3 if max(map(len, self._colours)) < 18 else 2)

        def mark(row: Row) -> Line:
            return [row["threshold"]] * 2, axes.get_ylim()

        axes.set_ylim(-12, 105)
        axes.update_datalim([(stop.chosen["threshold"], 0) for stop in self._stops])
        [artists["choice"]] = axes.plot(*mark(self._chosen), **MARK)
        axes.locator_params("x", nbins=5)
        drawing.in_percent(axes.xaxis)
        moving = Moving(axes, artists)
        for stop, (view, _) in zip(self._stops, self._views, strict=True):
            view |= {name: moving.path(*line) for name, line in self._benefits(stop).items()}
        self._follow("choice", moving, mark)
        caption = (
            "Cancers found, less false alarms at the weight that each threshold implies. Where the "
            "upright line marks your threshold, the highest curve is the best policy."
        )
        self._charts.append(Chart("decision_curve", "Decision curve", figure, caption))

    def _add_trade(self, name: str) -> None:
        figure, axes = drawing.canvas("Benign findings recalled", "Cancers found", 3.1)
        colour = self._colours[self._chosen["score"]]
        curve = sorted({(row["fpf"], row["tpf"]) for points in self._points for row in points})
        drawing.plot_curve(axes, *np.transpose(drawing.evenly(curve, 300)), color=colour, gid=name)
        if readers := self._readers:
            axes.plot(readers["fpf"], readers["tpf"], "D", color=drawing.INK, gid=RADIOLOGISTS)
        drawing.legend(axes, "lower right")

        def dot(row: Row) -> Line:
            """A line with round ends, and next to no length."""
            return [row["fpf"], row["fpf"] + 0.001], [row["tpf"]] * 2

        [artist] = axes.plot(*dot(self._chosen), color=drawing.CANCER, lw=9, solid_capstyle="round")
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.04))
        drawing.in_percent(axes.xaxis, axes.yaxis)
        self._follow("dot", Moving(axes, {"dot": artist}), dot)
        caption = "The round dot is your threshold. Higher and further left is better."
        self._charts.append(Chart("trade", "Cancers found, and false alarms", figure, caption))

    def _follow(self, name: str, moving: Moving, line: Callable[[Row], Line]) -> None:
        """Give each threshold its own path for this line."""
        for points, (_, views) in zip(self._points, self._views, strict=True):
            for row, view in zip(points, views, strict=True):
                view[name] = moving.path(*line(row))


def stop_label(row: Row) -> str:
    return setting(row["prevalence"]) if row["prevalence"] else _prevalence(row)


def _prevalence(row: Row) -> str:
    """One that was given keeps its digits, and one that was observed is rounded."""
    clinical = row["clinical_prevalence"]
    is_round = clinical and math.isclose(clinical, float(f"{clinical:.3g}"))
    return setting(clinical) if is_round or clinical == row["prevalence"] else percent(clinical)


def _cancers(row: Row) -> float:
    return float(1000 * (row["clinical_prevalence"] or 0))
