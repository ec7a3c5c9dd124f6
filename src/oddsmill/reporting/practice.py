"""The sections for `match` and `audit`."""

import itertools

from matplotlib.axes import Axes

from oddsmill.figures import audits, drawing, wording
from oddsmill.figures.audits import CRITERIA, DETECTED, EXAMS, RECALLS, WHOSE
from oddsmill.figures.wording import MISSING
from oddsmill.reporting.content import (
    Columns,
    Row,
    Section,
    cell,
    name_cell,
    rows_of,
)
from oddsmill.reporting.readers import MEASURES, ReaderSection, estimate
from oddsmill.results.result import Result

STATUSES = {
    "incomplete_follow_up": "Follow-up too short",
    "duplicate": "Duplicates",
    "unmatchable": "Could not be matched",
    "no_descriptors": "No descriptors",
    "ambiguous": "Awaiting review",
    "benign": "Benign",
    "cancer": "Cancer",
}
RULES = {
    "bcsc": "A screen is positive at category 0, 3, 4 or 5, and comes nine months or more after "
    "any other exam. A cancer counts if it follows within a year and before the next screen.",
    "nmd": "A screen is positive at category 0, 3, 4 or 5. A cancer counts if it follows within "
    "a year.",
}
# What each measure is, and which way is good.
MEANINGS = {
    DETECTED: ("Positive exams that a cancer followed, per 1,000 exams.", "Higher is better."),
    "cancers_per_1000": (
        "Exams that a cancer followed, whether it was found or missed.",
        "Neither way is better: this describes the patients.",
    ),
    RECALLS: (
        "The share of exams that were read as positive.",
        "Lower is better, for as long as cancers are still found.",
    ),
    "sensitivity": ("The share of cancers whose exam was positive.", "Higher is better."),
    "specificity": ("The share of exams with no cancer that were negative.", "Higher is better."),
    "ppv1": (
        "Positive predictive value 1: the share of positive exams that proved to be cancer.",
        "Higher is better, unless it comes of missing subtle cancers.",
    ),
    "ppv2": (
        "The share of recommendations for biopsy that proved to be cancer.",
        "Higher is better, unless it comes of missing subtle cancers.",
    ),
    "ppv3": (
        "The share of biopsies done that found cancer.",
        "Higher is better, unless it comes of missing subtle cancers.",
    ),
    "early_stage": (
        "The share of the cancers found that were at stage 0 or 1.",
        "Higher is better.",
    ),
    "minimal_cancers": (
        "The share of the cancers found that were in situ, or invasive and at most 10 mm.",
        "Higher is better.",
    ),
}


def matching(result: Result, unit: str) -> Section:
    summary, counts = result.summary, result.summary["statuses"]
    section, tumours = Section("How the findings were labelled"), summary["registry"]
    section.say(
        "A finding is a cancer if the registry has a tumour of that woman, side and quadrant "
        f"within {summary['options']['months']} months. Of {summary['rows']:,} findings, "
        f"{counts['cancer'] + counts['benign']:,} could be labelled, and {counts['cancer']:,} of "
        f"those are cancers. {tumours['after_an_exam'] - tumours['matched']:,} tumours followed "
        "an exam but match no finding."
    )
    if excluded := tumours.get("not_cancers"):
        section.say(
            f"{excluded:,} entries of the registry are benign, LCIS or not of the breast, and do "
            "not count as cancers."
        )
    figure, axes = drawing.canvas("Findings", height=2.7)
    left = findings = summary["rows"] - summary.get("filtered", 0)
    bars = [(0, left, drawing.INK)]
    colours = {"cancer": drawing.CANCER, "benign": drawing.BENIGN}
    for status in STATUSES:
        left -= counts[status]
        bars.append((left, counts[status], colours.get(status, drawing.FAINT)))
    for place, (start, size, colour) in enumerate(bars):
        axes.barh(place, size, 0.62, start, color=colour)
        words, end = f"{size:,}", (start + size, place)
        axes.annotate(words, end, (4, 0), textcoords="offset points", va="center", fontsize=8.5)
    axes.set(xlim=(0, 1.3 * findings), xticks=[], xlabel="")
    axes.spines["bottom"].set_visible(False)
    drawing.name_rows(axes, ["All findings", *STATUSES.values()])
    caption = "Grey steps were left out. The steps add up to the top bar."
    section.add_chart("flow", "From findings to labels", figure, caption)
    return section


def audit(result: Result, unit: str) -> Section:
    summary, rows = result.summary, rows_of(result, "audit")
    section = Section("The practice beside its benchmarks")
    overall = [row for row in rows if row["by"] is None]
    # Screening leads, unless it is a small volume and another type is larger.
    lead = max(overall, key=lambda row: row["exams"]) if overall[0]["small_volume"] else overall[0]
    kind = lead["exam_type"]
    first = {row["measure"]: row for row in overall if row["exam_type"] == kind}
    words = wording.frequencies(
        "women screened" if kind == "screening" else EXAMS[kind].lower(),
        1000 * first["abnormal_interpretation_rate"]["value"],
        first["cancer_detection_rate"]["value"],
        first["cancers_per_1000"]["value"],
        fate="read as category 4 or 5" if kind == "diagnostic" else "recalled",
    )
    section.headlines.append(f"In this practice, {words}.{wording.caution(lead['cancers'])}")
    definition = summary["options"]["definition"]
    section.say(
        f"The audit counts {summary['exams']:,} exams with complete follow-up. As defined by "
        f"{WHOSE[definition]}, a screen is positive at category "
        f"{', '.join(summary['positive_categories']['screening'])}, and a diagnostic exam at 4 or "
        "5.",
        wording.intervals(summary["options"]["confidence"]),
    )
    _add_verdicts(section, result)
    # In a result without this table, the benchmarks stand beside figures of other definitions.
    compared = rows_of(result, "benchmarks")
    if not compared:
        section.title = "The practice"
        section.say(
            "No benchmark is shown: they are for screens, and no exam is known to be one."
            if "benchmarks" in result
            else "No benchmark is shown, as this audit did not count by their definitions. "
            "Run it again to compare."
        )
    _add_benchmarks(section, [row for row in compared if row["by"] is None], summary["benchmarks"])
    for name, found in itertools.groupby(overall, lambda row: row["exam_type"]):
        is_folded = name != kind or (name == "screening" and bool(compared))
        title = f"{EXAMS[name]}, as defined by {WHOSE[definition]}"
        _add_measures(section, title, list(found), {}, is_folded)
    columns: Columns = {
        "": lambda row: row["characteristic"].replace("_", " ").capitalize(),
        "Level": name_cell("level"),
    }
    columns |= {name.title(): cell(name) for name in ("women", "exams", "cancers")}
    section.add_table("The population", rows_of(result, "population"), columns, is_folded=True)
    _add_meanings(section, {row["measure"] for row in overall + compared})
    for by in dict.fromkeys(row["by"] for row in rows if row["by"]):
        section.sequels.append(sequel := ReaderSection(result, by, kind))
        section.headlines += filter(None, [sequel.standing.headline()])
    return section


def _add_verdicts(section: Section, result: Result) -> None:
    if "verdicts" not in result:
        section.say("Run the audit again to judge it by the acceptable ranges, and find outliers.")
    if not (verdicts := audits.of_practice(result)):
        return
    section.headlines.append(verdicts)
    section.say(
        "Screening is acceptable if it meets every range in any one row of a table below, counted "
        f"by the BCSC's rules. Source: {result.summary['acceptable_ranges']}. A plain verdict of "
        "inside or outside is beyond what chance could explain at that volume. A qualified one "
        "says where the figures lie now, and that more exams could change it."
    )
    screens = audits.rows_by(result, "benchmarks", None)
    own = {
        r["measure"]: audits.rate(r["measure"], r["value"])
        for r in screens
        if r["source"] == "bcsc"
    }
    for judged in audits.rows_by(result, "verdicts", None):
        ranges: dict[int, dict[str, str]] = {}
        for row in rows_of(result, "ranges"):
            if row["criteria"] == judged["criteria"]:
                name = {"": "Or" if row["range"] > 1 else "Acceptable"}
                ranges.setdefault(row["range"], name)[row["measure"]] = _span(row)
        rows = [*ranges.values(), dict.fromkeys(ranges[1], MISSING) | own | {"": "This practice"}]
        columns = {MEASURES.get(key, ""): cell(key, "") for key in ranges[1]}
        title = f"For {CRITERIA[judged['criteria']]}, the practice is {audits.verdict(judged)}"
        section.add_table(title, rows, columns)


def _span(row: Row) -> str:
    low, high = row["low"], row["high"]
    text, most = (wording.number, 1000) if _is_rate(row) else (wording.setting, 1)
    if high < most:
        return f"{text(low)} to {text(high)}"
    return f"{text(low)} or more" if low else "any"


def _add_meanings(section: Section, measures: set[str]) -> None:
    rows = [
        {"name": MEASURES[measure], "meaning": meaning, "good": good}
        for measure, (meaning, good) in MEANINGS.items()
        if measure in measures
    ]
    columns = {"": cell("name", ""), "What it is": cell("meaning", ""), "Good": cell("good", "")}
    section.add_table("What the measures mean", rows, columns, kind="words")


def _add_benchmarks(section: Section, rows: list[Row], citations: dict[str, str]) -> None:
    for source, found in itertools.groupby(rows, lambda row: row["source"]):
        measures = list(found)
        section.say(
            f"Beside {WHOSE[source]}'s benchmarks, the practice is counted by its rules. "
            f"{RULES[source]} Source: {citations[source]}."
        )
        if known := [row for row in measures if row["value"] is not None]:
            _add_benchmark_chart(section, source, known)
        title = f"Screening exams, beside {WHOSE[source]}"
        _add_measures(section, title, measures, {source.upper(): _benchmark}, source != "bcsc")


def _add_measures(
    section: Section, title: str, rows: list[Row], more: Columns, is_folded: bool
) -> None:
    title += f": {rows[0]['exams']:,}" + (", a small volume" if rows[0]["small_volume"] else "")
    columns = {"": cell("measure", MEASURES.__getitem__), "This practice": estimate, **more}
    section.add_table(title, rows, columns, is_folded)


def _is_rate(row: Row) -> bool:
    return row["measure"] in ("cancer_detection_rate", "cancers_per_1000")


def _benchmark(row: Row) -> str:
    return audits.rate(row["measure"], row["benchmark"])


def _interval(axes: Axes, row: Row, place: int, name: str | None = None) -> None:
    colour = drawing.COLOURS[0]
    axes.plot([row["low"], row["high"]], [place, place], color=colour)
    fill = "white" if row["small_volume"] else colour
    axes.plot(row["value"], place, "o", color=colour, markerfacecolor=fill, gid=name)
    axes.locator_params("x", nbins=4)
    if not _is_rate(row):
        drawing.in_percent(axes.xaxis)


def _add_benchmark_chart(section: Section, source: str, rows: list[Row]) -> None:
    figure, strips = drawing.stack(len(rows), 0.5 + 0.5 * len(rows))
    for axes, row in zip(strips, rows, strict=True):
        is_named = axes is strips[0]
        _interval(axes, row, 0, "This practice" if is_named else None)
        name = source.upper() if is_named else None
        axes.plot(row["benchmark"], 0, "D", color=drawing.INK, gid=name)
        drawing.name_rows(axes, [MEASURES[row["measure"]]])
        axes.margins(x=0.15)
        axes.tick_params("x", labelsize=8)
        axes.spines["left"].set_visible(False)
    drawing.legend(strips[0], columns=2)
    key = "audit" if source == "bcsc" else f"audit_{source}"
    caption = "The line is the practice's confidence interval. Each measure has a scale of its own."
    section.add_chart(key, f"Against {WHOSE[source]}, by its definitions", figure, caption)
