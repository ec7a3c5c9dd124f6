"""The sections for scores, with their drift, and for stores of records."""

from oddsmill.figures import drawing, wording
from oddsmill.figures.wording import count, percent, plural, score_name, setting
from oddsmill.reporting.content import Columns, Row, Section, cell, name_cell, rows_of
from oddsmill.reporting.nights import nights
from oddsmill.results.manifest import DRIFT_UNCHECKED
from oddsmill.results.result import Result
from oddsmill.risks.misfit import is_wide

MOST_CHANGES = 16
RISK_COLUMNS: Columns = {
    "": cell("name", score_name),
    "Mean risk": cell("mean_risk", percent),
    "Scaled to": lambda row: "each site's own" if row["sites"] else setting(row["prevalence"]),
    "Mean scaled risk": cell("mean_scaled_risk", percent),
    "Threshold": cell("threshold", setting),
    "Flagged": cell("flagged"),
}


def scoring(result: Result, unit: str) -> Section:
    summary, section = result.summary, Section("The records that were scored")
    scored, drift = summary["scored"], summary["drift"]
    if scored:
        section.headlines += (_headline(row, scored, unit) for row in summary["scores"])
    section.say(
        f"Of {summary['rows']:,} rows read, {scored:,} got a risk and {summary['set_aside']:,} "
        "were set aside. Scoring uses no outcomes, so the cancers here are only those that the "
        "risks lead one to expect."
    )
    section.add_table("Risks", summary["scores"], RISK_COLUMNS)
    scaled = [(row["mean_scaled_risk"], row["prevalence"]) for row in summary["scores"]]
    if any(is_wide(mean, prevalence) for mean, prevalence in scaled if mean is not None):
        section.notes.append(
            "The scaled risks average far from the prevalence that they were scaled to. Unless "
            "these records are a selected set, do not rely on them."
        )
    section.notes += (note for note in summary["notes"] if note.startswith(DRIFT_UNCHECKED))
    if drift:
        ways = plural(len(drift), "way")
        section.headlines.append(f"The new records differ from earlier ones in {ways}.")
        _add_drift_chart(section, drift)
        columns: Columns = {"": lambda row: wording.name(row["message"], 400)}
        section.add_table("Changes since the run before", drift, columns)
    elif summary["options"]["drift"] and summary["work"]["new_files"] < summary["work"]["files"]:
        section.say("No drift was reported against the run before.")
    section.sequels += nights(result)
    return section


def _headline(row: Row, scored: int, unit: str) -> str:
    expected, scaled = row["mean_scaled_risk"], ""
    if expected is not None:
        to = f"a prevalence of {setting(row['prevalence'])}"
        scaled = (
            f", with its risks scaled to {'the prevalence of each site' if row['sites'] else to}"
        )
    expected = row["mean_risk"] if expected is None else expected
    words = (
        f"{score_name(row['name'])} scored {scored:,} {unit}, and expects "
        f"{count(1000 * expected)} cancers in every 1,000{scaled}."
    )
    if row["flagged"] is not None:
        at = f", at a risk of {setting(row['threshold'])} or more" if row["threshold"] else ""
        words += f" It flags {count(1000 * row['flagged'] / scored)} in every 1,000{at}."
    return words


def store(result: Result, unit: str) -> Section:
    """The section for `ingest` and `simulate registry`."""
    summary = result.summary
    words = f"The store holds {summary['records']:,} records"
    if "patients" in summary:
        words += f" of {summary['patients']:,} women, with {summary['cases']:,} cancers"
    section = Section("The records", paragraphs=[f"{words}."])
    if rows := rows_of(result, "columns"):
        columns = {"": name_cell("column"), "Type": cell("type", ""), "Blank": cell("blank")}
        section.add_table("Columns", rows, columns, is_folded=True)
    return section


def _add_drift_chart(section: Section, drift: list[Row]) -> None:
    shown = drift[:MOST_CHANGES]
    figure, axes = drawing.canvas("Share of the records", height=1.2 + 0.26 * len(shown))
    for place, row in enumerate(shown):
        earlier, now = row["earlier"], row["now"]
        axes.plot([earlier, now], [place, place], color=drawing.FAINT, linewidth=1)
        axes.plot(earlier, place, "o", color=drawing.BENIGN, gid=None if place else "Earlier")
        axes.plot(now, place, "D", color=drawing.CANCER, gid=None if place else "New")
    kinds = {"risk": "expected cancers", "flagged": "flagged", "site": "records"}
    names = [
        f"{wording.name(row['site'] or 'All', 12)}: "
        + (kinds.get(row["kind"]) or " ".join(filter(None, (row["column"], row["level"]))))
        for row in shown
    ]
    drawing.name_rows(axes, names, 34)
    axes.locator_params("x", nbins=4)
    axes.set_xlim(left=-0.03 * axes.get_xlim()[1])
    drawing.in_percent(axes.xaxis)
    drawing.legend(axes)
    caption = "Each row is a site, and what changed there."
    section.add_chart("drift", "Drift", figure, caption, wording.first_of(shown, drift))
