"""Print what `audit` found."""

import itertools

from oddsmill.cli.output import Output
from oddsmill.cli.result_printing import SHOWN_ROWS, shows_result
from oddsmill.cli.table_printing import Cell, Row, counts, figure, show_table, text, with_interval
from oddsmill.figures import audits
from oddsmill.figures.audits import EXAMS, WHOSE
from oddsmill.results.result import Result

BY_GROUP = {
    "cancer_detection_rate": "detected per 1,000",
    "abnormal_interpretation_rate": "abnormal",
    "sensitivity": "sensitivity",
    "ppv1": "PPV1",
}


@shows_result
def show(result: Result, output: Output) -> None:
    summary, rows = result.summary, result["audit"].to_pylist()
    definition, early = summary["options"]["definition"], summary["screens_too_early"]
    print(
        f"{summary['exams']:,} exams. Left out: {summary['exams_without_follow_up']:,} without "
        "complete follow-up, "
        + (f"{early:,} screens within nine months of another exam, " if early else "")
        + f"and {summary['exams_of_known_cancers']:,} of known cancers.\n"
        f"Positive, as defined by {WHOSE[definition]}: category "
        f"{', '.join(summary['positive_categories']['screening'])} at screening, and 4, 5 at "
        "diagnostic exams."
    )
    for (by, kind), found in itertools.groupby(rows, lambda row: (row["by"], row["exam_type"])):
        title = EXAMS[kind]
        if by:
            _show_groups(f"{title} by {by}", list(found))
        else:
            _show_overall(title, list(found), {"BCSC": "bcsc"})
    compared = [row for row in result["benchmarks"].to_pylist() if row["by"] is None]
    for source, found in itertools.groupby(compared, lambda row: row["source"]):
        if source != definition:
            title = f"Screening exams, as defined by {WHOSE[source]} (category 3 is positive)"
            _show_overall(title, list(found), {source.upper(): "benchmark"})
    if any(row["small_volume"] for row in rows + compared):
        print("  * Small volume: under 1,000 exams or 10 cancers.")
    names = {"": text("characteristic"), "level": text("level")}
    show_table(
        "Population",
        result["population"].to_pylist(),
        names | counts("women", "exams", "cancers"),
        left=2,
    )
    standings = (audits.Standing(result, by) for by in summary["options"]["by"])
    groups = (line for one in standings for line in (one.headline(), *one.details()))
    if verdicts := list(filter(None, [audits.of_practice(result), *groups])):
        print("", *verdicts, sep="\n")
    if compared:
        print("\nBenchmarks for screening: " + "; ".join(summary["benchmarks"].values()) + ".")


def _show_overall(title: str, rows: list[Row], benchmarks: dict[str, str]) -> None:
    columns = {
        "measure": lambda row: row["measure"].replace("_", " ").replace("ppv", "PPV"),
        "value": _estimate,
        "of": lambda row: f"{row['numerator']:,} / {row['denominator']:,}",
        **{heading: _benchmark(column) for heading, column in benchmarks.items()},
    }
    show_table(title + " *" * rows[0]["small_volume"], rows, columns)


def _show_groups(title: str, rows: list[Row]) -> None:
    groups = [
        {**group[0], **{row["measure"]: _estimate(row) for row in group}}
        for group in (list(found) for _, found in itertools.groupby(rows, lambda row: row["group"]))
    ]
    columns: dict[str, Cell] = {
        "group": lambda row: text("group")(row) + " *" * row["small_volume"],
        **counts("exams", "cancers"),
        **{heading: text(measure) for measure, heading in BY_GROUP.items()},
    }
    more = f" (the first {SHOWN_ROWS} of {len(groups):,})" * (len(groups) > SHOWN_ROWS)
    show_table(title + more, groups[:SHOWN_ROWS], columns)


def _style(row: Row) -> str:
    return ".1f" if row["measure"] in ("cancer_detection_rate", "cancers_per_1000") else ".1%"


def _estimate(row: Row) -> str:
    return with_interval("value", _style(row), "")(row)


def _benchmark(column: str) -> Cell:
    return lambda row: figure(column, _style(row))(row)
