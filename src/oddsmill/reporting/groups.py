"""The section for `evaluate --by`."""

from collections.abc import Mapping

import polars as pl

from oddsmill.figures import wording
from oddsmill.options.checks import listed
from oddsmill.reporting import group_charts
from oddsmill.reporting.content import Columns, Row, Section, cell, rows_of, with_interval
from oddsmill.reporting.group_charts import MOST_NAMED, Series
from oddsmill.results.result import Result

MOST_SCORES, LARGEST = 3, 12
TITLES = {
    "auc": "ROC area",
    "observed_over_expected": "Cancers over those expected",
    "log_observed_over_expected": "Log of cancers over those expected",
    "intercept": "Calibration intercept",
    "slope": "Calibration slope",
    "sensitivity": "Sensitivity at {} specificity",
    "specificity": "Specificity at {} sensitivity",
}
# The measures that get a forest plot, each with its ideal and what it means.
FORESTS = {
    "auc": (None, "Higher is better."),
    "observed_over_expected": (1, "Above 1, the risks are too low."),
    "slope": (1, "Below 1, the risks are too extreme."),
}


class GroupSection(Section):
    def __init__(self, result: Result, colours: Mapping[str, str]) -> None:
        """`colours` are those of the scores that the page draws."""
        options = result.summary["options"]
        super().__init__(f"Results by {' and '.join(map(wording.name, listed(options['by'])))}")
        self._result, self._birads = result, options["birads"]
        areas = {row["score"]: row["auc"] for row in rows_of(result, "auc")}
        best = sorted(colours, key=areas.__getitem__)[-MOST_SCORES:]
        self._colours = {score: colour for score, colour in colours.items() if score in best}
        self._pooled = {(row["score"], row["measure"]): row for row in rows_of(result, "pooled")}
        self._groups = self._read_groups()
        self._first = self._groups.filter(score=best[-1])
        self._names = [wording.name(name, 10_000) for name in self._first["group"]]
        self._describe(best[-1], len(areas))
        for measure in FORESTS:
            self._add_forest(measure)
        self._add_curves()
        self._add_tables(len(areas) > 1)

    def _name(self, score: str) -> str:
        return wording.score_name(score, self._birads)

    def _read_groups(self) -> pl.DataFrame:
        """Return each score's area and calibration, with each group's place."""
        groups = pl.DataFrame(self._result["groups"]).select(
            *("score", "group", "cases", "controls", "auc", "reason"),
            auc_low="low",
            auc_high="high",
        )
        # A page cannot list many groups, so the largest come first.
        if groups["group"].n_unique() > MOST_NAMED:
            groups = groups.sort(-pl.col("cases") - pl.col("controls"), maintain_order=True)
        groups = groups.with_columns(place=pl.int_range(pl.len()).over("score"))
        if "calibration_by_group" not in self._result:
            return groups
        calibration = pl.DataFrame(self._result["calibration_by_group"])
        groups = groups.join(
            calibration, ["score", "group"], "left", nulls_equal=True, maintain_order="left"
        )
        return groups.with_columns(reason=pl.coalesce("reason", "reason_right"))

    def _describe(self, best: str, scores: int) -> None:
        pooled, count = self._pooled[best, "auc"], len(self._names)
        self.say(
            f"The records fall into {wording.plural(count, 'group')}.",
            pooled["value"] is not None
            and f"Pooled over {pooled['groups']:,} of them, the ROC area of {self._name(best)} is "
            f"{with_interval('value', '.3f')(pooled)}.",
            pooled["prediction_low"] is not None
            and f"In a new group like these, expect {_prediction(pooled)}.",
            pooled["share_patients"]
            and "Some patients are in several groups, so real differences may be understated.",
            scores > len(self._colours)
            and f"The charts show the {len(self._colours)} scores with the highest areas.",
            wording.intervals(self._result.summary["options"]["confidence"]),
        )
        if lacking := self._first["reason"].count():
            causes = self._first["reason"].drop_nulls().value_counts().sort("reason").rows()
            self.notes.append(
                f"In {wording.plural(lacking, 'group')}, some figures cannot be estimated, so they "
                f"may not be drawn or pooled: {'; '.join(f'{why} ({n:,})' for why, n in causes)}."
            )

    def _add_forest(self, measure: str) -> None:
        (ideal, meaning), title = FORESTS[measure], TITLES[measure]
        columns = {
            "value": measure,
            "low": f"{measure}_low",
            "high": f"{measure}_high",
            "reason": "reason",
        }
        series = [
            Series(
                self._name(score), colour, self._groups.filter(score=score).select(**columns), row
            )
            for score, colour in self._colours.items()
            if (row := self._pooled.get((score, measure)))
        ]
        if any(one.groups["value"].count() for one in series):
            is_ratio = series[0].pooled["scale"] == "log"
            figure = group_charts.forest(series, self._names, title, ideal, is_ratio)
            marks = "Lines are intervals. The diamond is the pooled value, and the bar the range "
            marks += "to expect in a new group. Any may run past the edge."
            self.add_chart(f"forest_{measure}", f"{title}, by group", figure, meaning, marks)

    def _add_curves(self) -> None:
        if "calibration_curve_by_group" not in self._result:
            return
        curves = pl.DataFrame(self._result["calibration_curve_by_group"]).join(
            self._first.select("group", "place"), "group", nulls_equal=True, maintain_order="left"
        )
        curves = curves.filter(pl.col("score").is_in(list(self._colours)))
        if curves.is_empty():
            return
        colours = {s: colour for s, colour in self._colours.items() if s in curves["score"]}
        caption = "On the diagonal, the risks are right. Above it, they are too low."
        title, names = "Calibration in each group", self._names
        if len(names) > MOST_NAMED:
            figure = group_charts.overlay(curves, colours)
            self.add_chart(
                "calibration_of_all_groups", title, figure, "A line is a group.", caption
            )
            title, names = f"Calibration in the {LARGEST} largest groups", names[:LARGEST]
        if (curves["place"] < len(names)).any():
            figure = group_charts.panels(curves, colours, names)
            self.add_chart("calibration_by_group", title, figure, caption, "Bands are intervals.")

    def _add_tables(self, has_scores: bool) -> None:
        who: Columns = {"": cell("score", self._name)} if has_scores else {}
        measure = who | {"Measure": _measure}
        pooled = {
            "Groups": cell("groups"),
            "Pooled": with_interval("value", ".3f"),
            "In a new group": _prediction,
            "I\N{SUPERSCRIPT TWO}": cell("i2", ".0%"),
            "p that all are equal": cell("p", wording.p_value),
        }
        if any(row["value"] is not None for row in self._pooled.values()):
            self.add_table(
                "Pooled over the groups", rows_of(self._result, "pooled"), measure | pooled
            )
        columns = {"Group": lambda row: f"{row['place'] + 1}. {wording.name(row['group'], 200)}"}
        columns |= who | {"Cancers": cell("cases")}
        for name in ("auc", "observed_over_expected", "intercept", "slope"):
            if name in self._groups.columns:
                columns[TITLES[name]] = with_interval(name, ".2f", f"{name}_")
        if self._groups["reason"].count():
            columns["Why blank"] = lambda row: row["reason"] or ""
        groups = self._groups.sort("place", maintain_order=True).to_dicts()
        title = "Each group, largest first" if len(self._names) > MOST_NAMED else "Each group"
        self.add_table(title, groups, columns, is_folded=True)
        if points := rows_of(self._result, "operating_points_by_group"):
            places = dict(self._first.select("group", "place").rows())
            found = [{**row, **_point(row), "place": places[row["group"]]} for row in points]
            found.sort(key=lambda row: row["place"])
            columns = {"Group": columns["Group"], **measure}
            columns["Value"] = with_interval("value", ".0%")
            self.add_table("Operating points in each group", found, columns, is_folded=True)
        contrasts = pl.DataFrame(self._result["contrasts"]).drop_nulls("difference")
        if rows := contrasts.sort("p", nulls_last=True, maintain_order=True).to_dicts():
            columns = {
                "Groups": lambda row: " less ".join(
                    wording.name(row[key]) for key in ("group", "against")
                ),
                **measure,
                "Difference": with_interval("difference", "+.3f"),
                "p, adjusted": cell("holm_p", wording.p_value),
            }
            self.add_table(
                "Differences between groups, clearest first", rows, columns, is_folded=True
            )


def _measure(row: Row) -> str:
    return TITLES[row["measure"]].format(wording.percent(row["at"]))


def _point(row: Row) -> dict[str, object]:
    found = "sensitivity" if row["fixed"] == "specificity" else "specificity"
    return {"measure": found, "at": row[row["fixed"]], "value": row[found]}


def _prediction(row: Row) -> str:
    low, high = (cell(f"prediction_{end}", ".3f")(row) for end in ("low", "high"))
    return low if low == wording.MISSING else f"{low}\xa0to\xa0{high}"
