"""The section for a folder's nights: their volumes, flags and alerts."""

from typing import Any

import numpy as np

from oddsmill.figures import drawing, wording
from oddsmill.figures.wording import percent, plural
from oddsmill.reporting.content import Columns, Row, Section, cell
from oddsmill.reporting.timelines import mark, name_times, numbers
from oddsmill.results.nights import read_log
from oddsmill.results.result import Result

MOST_NIGHTS = 366
FATES = {"accepted": "held, then accepted", "dropped": "held, never published"}
NIGHTS: Columns = {
    "Run (UTC)": cell("time", ""),
    "Status": lambda row: FATES.get(row["status"]) or row["status"],
    "Rows": cell("rows"),
    "Scored anew": cell("anew"),
    "Set aside": cell("set_aside"),
    "Flagged": cell("flagged"),
    "Alerts": cell("alert_count"),
}


def nights(result: Result) -> list[Section]:
    """A folder with one run has nothing to draw."""
    log = read_log(result.out) if result.out else []
    if not log[1:] or result.summary.get("run") not in [entry["run"] for entry in log]:
        return []
    name = result.summary["scores"][0]["name"]
    rows = [_night(entry, name) for entry in log[-MOST_NIGHTS:]]
    alerted = [row for row in rows if row["alert_count"]]
    unpublished = sum(row["status"] in ("held", "dropped") for row in rows)
    section = Section("Night by night")
    section.say(
        f"These are the {'last ' if log[MOST_NIGHTS:] else ''}{len(rows):,} runs, from "
        f"{rows[0]['time']} to {rows[-1]['time']} UTC.",
        f"{plural(len(alerted), 'run')} raised alerts." if alerted else "None raised an alert.",
        unpublished and f"{plural(unpublished, 'run')} went unpublished, being held.",
    )
    if rows[-1]["status"] == "held":
        section.notes.append(
            "The latest run is held. The scores above are those of an earlier one."
        )
    _add_chart(section, rows)
    events = [{"time": row["time"], "words": words} for row in rows[::-1] for words in _events(row)]
    if events:
        columns: Columns = {"": lambda row: f"{row['time']} UTC: {wording.name(row['words'], 400)}"}
        section.add_table("Alerts and changes, latest first", events, columns)
    section.add_table("Every run, latest first", rows[::-1], NIGHTS, is_folded=True)
    return [section]


def _night(entry: dict[str, Any], name: str) -> Row:
    score = next((each for each in entry["scores"] if each["name"] == name), entry["scores"][0])
    has_share = score["flagged"] is not None and entry["scored"]
    work = entry["work"]
    return entry | {
        "time": entry["started"][:16].replace("T", "\xa0"),
        "anew": work["scored_rows"] + work["resumed_rows"],
        "flagged": score["flagged"],
        "share": score["flagged"] / entry["scored"] if has_share else None,
        "mean": score["mean_risk" if score["mean_scaled_risk"] is None else "mean_scaled_risk"],
    }


def _events(row: Row) -> list[str]:
    # What stands between backticks is an option, for whoever runs the command.
    events = [alert["message"].replace("`", "") for alert in row["alerts"]]
    if more := row["alert_count"] - len(events):
        events.append(f"And {plural(more, 'more alert')}.")
    return events + [f"Changed: {'; '.join(row['changes'])}."] * bool(row["changes"])


def _add_chart(section: Section, rows: list[Row]) -> None:
    has_flags = any(row["share"] is not None for row in rows)
    lines = {
        "rows": "Rows in the store",
        "anew": "Rows scored anew",
        "set_aside": "Rows set aside",
        **({"share": "Share flagged"} if has_flags else {"mean": "Mean risk"}),
    }
    figure, panels = drawing.stack(len(lines), 5.6, sharex=True)
    places, has_alerts = np.arange(len(rows)), numbers(rows, "alert_count") > 0
    is_held = np.array([row["status"] in ("held", "dropped") for row in rows])
    names = [row["time"][:10] for row in rows]
    names = names if len(set(names)) > 1 else [row["time"][11:] for row in rows]
    for axes, (column, title) in zip(panels, lines.items(), strict=True):
        values, is_first = numbers(rows, column), axes is panels[0]
        axes.plot(
            places[~is_held],
            values[~is_held],
            ".-",
            color=drawing.COLOURS[0],
            markersize=3,
            clip_on=False,
        )
        for chosen, name, style in (
            (has_alerts & ~is_held, "Published, with an alert", "D"),
            (is_held, "Held", "X"),
        ):
            look = {"color": drawing.CANCER, "markersize": 6.5 if style == "X" else 4.5}
            mark(axes, places[chosen], values[chosen], name * is_first, style, **look)
        axes.set_title(title)
        is_share = column in ("share", "mean")
        axes.set_ylim(0, 1.12 * np.nanmax([*values, 1e-3 if is_share else 1]))
        axes.locator_params("y", nbins=3, integer=not is_share)
        (drawing.in_percent if is_share else drawing.in_numbers)(axes.yaxis)
        name_times(axes, places.tolist(), names, 3)
    drawing.legend(panels[0])
    last = next(row for row in rows[::-1] if row["status"] not in ("held", "dropped"))
    section.add_chart(
        "nights",
        "Volumes, flags and alerts",
        figure,
        "Each point is a run, and the line joins those that were published.",
        last["share"] is not None and f"The last of them flagged {percent(last['share'])}.",
    )
