"""What a result of `audit` says of a practice and its readers, in words."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from oddsmill.figures import wording
from oddsmill.results.result import Result

Row = Mapping[str, Any]
DETECTED, RECALLS = "cancer_detection_rate", "abnormal_interpretation_rate"
WHOSE = {"paper": "Chhatwal and others", "bcsc": "the BCSC", "nmd": "the NMD"}
EXAMS = {
    "screening": "Screening exams",
    "diagnostic": "Diagnostic exams",
    "unknown": "Exams of unknown type",
}
CRITERIA = {"detection": "detection, recall and PPV1", "accuracy": "sensitivity and specificity"}
SPOKEN = {DETECTED: "detection", RECALLS: "recall", "ppv1": "PPV1"}
# An uncertain verdict, by whether the figures themselves are inside.
UNCERTAIN = {
    True: "inside{}, but not surely",
    False: "outside{}, but within chance",
    None: "undecided",
}
RANGES = " the acceptable ranges"
MOST_NAMED = 5


def rate(measure: str, value: float | None) -> str:
    if value is None:
        return wording.MISSING
    return f"{value:,.1f}" if measure in (DETECTED, "cancers_per_1000") else f"{value:.1%}"


def verdict(row: Row, of: str = "") -> str:
    if row["verdict"] != "outside":
        words = "inside{}" if row["verdict"] == "inside" else UNCERTAIN[row["estimate_inside"]]
        return words.format(of)
    faults = [
        f"{SPOKEN.get(measure, measure)} too {side}"
        for side in ("low", "high")
        for measure in filter(None, (row[f"too_{side}"] or "").split(", "))
    ]
    return f"outside{of} ({', '.join(faults) or 'in combination'})"


def rows_by(result: Result, table: str, by: str | None) -> list[Row]:
    """Return the rows for the groups of one column, or with None for the whole practice."""
    return [row for row in result[table].to_pylist() if row["by"] == by] if table in result else []


def of_practice(result: Result) -> str:
    """Give the verdicts on all screens together, if there are any."""
    if not (verdicts := rows_by(result, "verdicts", None)):
        return ""
    recalls = next(row for row in rows_by(result, "benchmarks", None) if row["measure"] == RECALLS)
    parts = (f"On {CRITERIA[row['criteria']]}, it is {verdict(row, RANGES)}." for row in verdicts)
    return (
        f"Counting category 3 as a recall, the practice recalls {rate(RECALLS, recalls['value'])} "
        f"of screens. {' '.join(parts)}"
    )


class Standing:
    """Who is outside the ranges, and who differs from the others, among one column's groups."""

    def __init__(self, result: Result, by: str) -> None:
        self._by = wording.name(by)
        self.points, self.verdicts = (rows_by(result, t, by) for t in ("funnel", "verdicts"))
        groups = list(dict.fromkeys(row["group"] for row in rows_by(result, "audit", by)))
        self.names = dict(zip(groups, wording.distinct(groups, 120), strict=True))
        # The farthest come first, so that a short list holds them.
        self._outliers = sorted(
            (row for row in self.points if row["outlier"]),
            key=lambda row: -abs(row["value"] - row["usual"]) / (row["high"] - row["low"]),
        )
        self.outliers = list(dict.fromkeys(row["group"] for row in self._outliers))
        outside = {row["group"] for row in self.verdicts if row["verdict"] == "outside"}
        self.outside = [g for g in dict.fromkeys([*self.outliers, *groups]) if g in outside]

    def headline(self) -> str:
        def some(groups: list[str | None], one: str, many: str, words: str) -> str:
            names = wording.listing([self.names[group] for group in groups], MOST_NAMED)
            count = f"{len(groups):,} of {len(self.names):,} {many if groups[1:] else one}"
            return f"{count} {words} ({names})" if groups else f"none {one} {words}"

        if len(self.names) < 2 or not self.points:
            return ""
        parts = [some(self.outside, "is", "are", "clearly outside the acceptable ranges")]
        parts = parts if self.verdicts else []
        parts.append(some(self.outliers, "differs", "differ", "from the rest by more than chance"))
        return f"By {self._by}, {', and '.join(parts)}."

    def details(self) -> Iterator[str]:
        """Name every one of them, with the figures of those that differ."""
        if self.outside:
            names = wording.listing([self.names[group] for group in self.outside])
            yield f"Outside the acceptable ranges: {names}."
        for key in itertools.product(EXAMS, (RECALLS, DETECTED), ("high", "low")):
            kind, measure, side = key
            rows = [
                r for r in self._outliers if (r["exam_type"], r["measure"], r["outlier"]) == key
            ]
            if rows:
                names = wording.listing(
                    [f"{self.names[row['group']]} ({rate(measure, row['value'])})" for row in rows]
                )
                what = "cancers detected per 1,000" if measure == DETECTED else "read as abnormal"
                yield (
                    f"{EXAMS[kind]}, {side}er than the usual {rate(measure, rows[0]['usual'])} "
                    f"{what}: {names}."
                )
