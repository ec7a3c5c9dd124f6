"""The section for `sweep`: what each threshold does at each prevalence."""

import math
from collections.abc import Sequence

import polars as pl

from oddsmill.figures import drawing, wording
from oddsmill.figures.histograms import Strip, draw_histograms
from oddsmill.figures.wording import count, percent, score_name, setting
from oddsmill.reporting.content import Row, Section, cell, name_cell
from oddsmill.reporting.control import ControlBuilder, Stop, stop_label
from oddsmill.reporting.provenance import have_same_records
from oddsmill.results.result import Result
from oddsmill.stats.odds import odds_ratio
from oddsmill.studies.birads import RANKS

MOST_STOPS, SEVERAL = 21, 3
# With no utilities, the page takes the threshold nearest to that of Horsch and others.
USUAL_THRESHOLD = 0.02
READERS = "The radiologists read the same records, and recall at category 0, 4 or 5."
NO_READERS = (
    "The radiologists are not shown for comparison. For that, the report needs an evaluation of "
    "their BI-RADS categories on exactly these records."
)
PER_1000 = {
    "Recalled": cell("recalls_per_1000", ",.1f"),
    "Cancers found": cell("cancers_per_1000", ",.1f"),
    "Cancers missed": cell("missed_per_1000", ",.1f"),
}


class ThresholdSection(Section):
    """The control and the sentences follow one score: the one that is worth the most.

    An evaluation of the same records, `beside` it on the page, gives the radiologists' point.
    """

    def __init__(self, result: Result, unit: str, beside: Sequence[Result] = ()) -> None:
        super().__init__("Choosing a threshold for a clinic")
        self._summary, self._options = result.summary, result.summary["options"]
        self._frames = {
            name: pl.DataFrame(result[name])
            for name in ("sweep", "best", "sweep_by_group", "best_by_group", "histograms")
            if name in result
        }
        self._points = self._chosen_points().sort("prevalence", maintain_order=True)
        worth = self._points.group_by("score", maintain_order=True).agg(pl.mean("net_benefit"))
        self._score = worth["score"][worth["net_benefit"].arg_max() or 0]
        best = worth.sort("net_benefit", descending=True, nulls_last=True, maintain_order=True)
        shown = (score for score in worth["score"] if score in best["score"][: drawing.MOST_SERIES])
        self._colours = dict(zip(shown, drawing.COLOURS, strict=False))
        self._stops = drawing.evenly(self._points.filter(score=self._score).to_dicts(), MOST_STOPS)
        start, readers = self._usual_stop(), _radiologists(result, beside)
        self._first, name = self._stops[start], score_name(self._score)
        self._has_outcomes = self._first["tpf"] is not None
        # Without outcomes, or in a clinic of one prevalence, only the scale of the risks changes.
        varies_clinic = self._has_outcomes and self._options["clinical_prevalence"] is None
        builder = ControlBuilder(list(map(self._stop, self._stops)), start, self._colours, readers)
        who = name if "records" in self._summary else f"the curve {name}"
        self.control = builder.build(who, unit, varies_clinic)
        self.headlines.append(
            self.control.sentence.format_map(self.control.first)
            + self._of_other_scores(builder)
            + wording.caution(self._summary.get("cases"))
        )
        self._describe(len(worth), bool(readers))
        if varies_clinic:
            self._add_against_prevalence()
        self._add_histograms()
        heading = "Prevalence" if varies_clinic else "Scaled to"
        columns = {heading: stop_label, "Threshold": cell("threshold", setting), **PER_1000}
        self.add_table(f"{name}, per 1,000 {unit}", self._stops, columns)
        self._add_by_group()

    def _chosen_points(self) -> pl.DataFrame:
        """Return one threshold's row for each score and prevalence."""
        if "best" in self._frames:
            return self._frames["best"].filter(kind="closed form")
        threshold = pl.col("threshold")
        distance = (threshold - USUAL_THRESHOLD).abs() + (threshold == 0)
        grid = self._frames["sweep"].sort("threshold", maintain_order=True)
        return grid.filter(threshold == threshold.get(distance.arg_min()))

    def _usual_stop(self) -> int:
        """Return the stop nearest to the observed prevalence, or else the middle one."""
        cases, records = self._summary.get("cases"), self._summary.get("records", 1)
        observed = self._summary.get("observed_prevalence", cases and cases / records)
        usual = observed or self._stops[len(self._stops) // 2]["prevalence"] or 1
        distances = [abs(math.log((stop["prevalence"] or usual) / usual)) for stop in self._stops]
        return distances.index(min(distances))

    def _stop(self, row: Row) -> Stop:
        scores = self._colours if "sweep" in self._frames else ()
        grids = {score: self._at("sweep", score, row).sort("threshold") for score in scores}
        bins = self._at("histograms", self._score, row) if "histograms" in self._frames else None
        return Stop(row, grids, bins, self._odds_ratio(row["prevalence"]))

    def _odds_ratio(self, scaled: float | None) -> float | None:
        if scaled and (matched := self._summary.get("odds_ratios")):
            return float(matched[self._score][self._options["prevalences"].index(scaled)])
        training = self._options.get("training_prevalence", {}).get(self._score)
        return odds_ratio(training, scaled) if training and scaled else None

    def _at(self, table: str, score: str, stop: Row) -> pl.DataFrame:
        at_stop = pl.col("prevalence").eq_missing(stop["prevalence"])
        return self._frames[table].filter(at_stop, score=score)

    def _of_other_scores(self, builder: ControlBuilder) -> str:
        rows = self._points.filter(pl.col("prevalence").eq_missing(self._first["prevalence"]))
        others = []
        for row in rows.to_dicts():
            if row["score"] != self._score and row["score"] in self._colours:
                counts = builder.counts(row)
                finds = f" and finds {counts['found']}" if self._has_outcomes else ""
                is_same = math.isclose(row["threshold"], self._first["threshold"])
                at = "" if is_same else f" at {setting(row['threshold'])}"
                others.append(f"{score_name(row['score'])} recalls {counts['recalled']}{finds}{at}")
        return f" In its place, {'; '.join(others)}." if others else ""

    def _describe(self, scores: int, has_readers: bool) -> None:
        records, cases = self._summary.get("records"), self._summary.get("cases")
        basis = "These figures come from binormal curves, and from no records."
        if records:
            outcomes = "with no outcomes" if cases is None else f"of which {cases:,} are cancers"
            basis = f"These figures rest on {records:,} records, {outcomes}."
        hidden = scores - len(self._colours)
        self.say(
            basis,
            self._options.get("sampling_weight")
            and "They are weighted to stand for the patients that they were sampled from.",
            scores > 1
            and f"The counts are those of {score_name(self._score)}, the "
            + ("score with the highest net benefit." if self._has_outcomes else "first score."),
            hidden and f"{wording.plural(hidden, 'more score')} cannot be drawn as well.",
            READERS if has_readers else cases is not None and NO_READERS,
        )
        if not self._first["prevalence"]:
            self.say("The risks are taken as they are, with no scaling to another prevalence.")
        else:
            self.say(
                "The same finding is more likely to be cancer where cancer is more common, so "
                "risks are scaled to the clinic's prevalence before a threshold is applied.",
                self._options.get("scaling") == "mean"
                and "At each prevalence, the risks are shifted until their mean in these records "
                "equals it.",
            )
            if not self._has_outcomes:
                self.notes.append(
                    "With no outcomes, the prevalence changes only the scale of the risks, and the "
                    "records stay the same. A clinic that really had more cancers would also have "
                    "more suspicious findings, and so more recalls than are shown."
                )
        if rud := self._options["rud"]:
            self.say(
                f"The page opens at a threshold of {setting(self._first['threshold'])}, which is "
                "the best if the risks are true and a missed cancer weighs as much as "
                f"{count(1 / rud)} false alarms."
            )

    def _add_by_group(self) -> None:
        stop, kind = self._first, "best" if "best" in self._frames else "sweep"
        if f"{kind}_by_group" not in self._frames:
            return
        groups = self._at(f"{kind}_by_group", self._score, stop)
        place = {"kind": "closed form"} if kind == "best" else {"threshold": stop["threshold"]}
        columns = {
            "": name_cell("group"),
            "Records": cell("records", ",.0f"),
            "Prevalence": cell("clinical_prevalence", percent),
            **PER_1000,
            "Cancers among the recalled": cell("ppv", percent),
        }
        title = f"By {wording.name(self._options['by'])}, per 1,000, at a threshold of "
        title += setting(stop["threshold"])
        if stop["clinical_prevalence"]:
            title += f" and a prevalence of {percent(stop['clinical_prevalence'])} in all"
        self.add_table(title, groups.filter(**place).to_dicts(), columns, is_folded=True)

    def _add_histograms(self) -> None:
        if "histograms" in self._frames and len(self._stops) > 1:
            strips: list[Strip] = [
                (
                    f"Scaled to {stop_label(stop)}",
                    self._at("histograms", self._score, stop),
                    (stop["threshold"], f"threshold {setting(stop['threshold'])}"),
                )
                for stop in drawing.evenly(self._stops, SEVERAL)
            ]
            figure = draw_histograms(strips, height=1.05)
            caption = "Scaled to a higher prevalence, every risk moves to the right."
            self.add_chart("histograms", "Risks at several prevalences", figure, caption)

    def _add_against_prevalence(self) -> None:
        if len(self._stops) < 2:
            return
        figure, axes = drawing.canvas("Prevalence", "Share recalled")
        for score, colour in self._colours.items():
            x, tpf, fpf = self._points.filter(score=score).select("prevalence", "tpf", "fpf")
            drawing.plot_curve(axes, x, tpf, color=colour, gid=score_name(score))
            drawing.plot_curve(axes, x, fpf, "--", color=colour)
        axes.set_ylim(0, 1.02)
        drawing.in_percent(axes.xaxis, axes.yaxis)
        drawing.legend(axes)
        point = "best operating point" if "best" in self._frames else "operating point"
        caption = (
            f"At a threshold of {setting(self._first['threshold'])}. Solid lines are cancers, and "
            "dashed lines benign findings."
        )
        self.add_chart("operating_point", f"The {point} against prevalence", figure, caption)


def _radiologists(sweep: Result, results: Sequence[Result]) -> Row | None:
    """Return their point on the ROC curve of an evaluation that counted the sweep's records."""
    own = sweep.summary["options"]
    for result in results:
        options = result.summary["options"]
        if result.summary["verb"] != "evaluate" or not options["birads"]:
            continue
        keys = ("outcome", "weight", "sampling_weight")
        if have_same_records(sweep, result) and all(options.get(k) == own.get(k) for k in keys):
            roc = pl.DataFrame(result["roc"]).filter(score=options["birads"])
            return roc.filter(pl.col("threshold") >= RANKS["0"]).row(-1, named=True)
    return None
