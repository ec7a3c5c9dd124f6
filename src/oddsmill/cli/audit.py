"""`oddsmill audit`."""

import itertools
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from oddsmill.cli import options
from oddsmill.cli.options import text_option
from oddsmill.cli.results import SHOWN_ROWS, run_verb
from oddsmill.cli.tables import Cell, Row, figure, show_table, text, with_interval

if TYPE_CHECKING:
    from oddsmill.results.result import Result

BY_GROUP = {
    "cancer_detection_rate": "detected per 1,000",
    "abnormal_interpretation_rate": "abnormal",
    "sensitivity": "sensitivity",
    "ppv1": "PPV1",
}


def audit(
    records: options.Records,
    out: options.Out,
    by: Annotated[
        list[str] | None, text_option("COL", "Audit each reader, site or 'year' too. May repeat.")
    ] = None,
    definition: Annotated[
        Literal["paper", "bcsc"],
        typer.Option(help="A positive screen is category 0, 4 or 5; for the BCSC also 3."),
    ] = "paper",
    patient: options.PatientColumn = "patient_id",
    exam_date: options.ExamDateColumn = "exam_date",
    birads: options.BiradsColumn = "birads",
    date_order: options.DateOrder = None,
    confidence: options.Confidence = 0.95,
    max_rejected: options.MaxRejected = 0.1,
    format: options.Format = "arrow",
    workers: options.Workers = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Audit a practice by exam, beside published benchmarks."""
    options.limit_threads(workers)
    from oddsmill.registry import audit as verb

    def call() -> "Result":
        return verb.audit(
            records,
            by=by,
            definition=definition,
            patient=patient,
            exam_date=exam_date,
            birads=birads,
            date_order=date_order,
            confidence=confidence,
            max_rejected=max_rejected,
            out=out,
            format=format,
            workers=workers,
            quiet=quiet,
        )

    run_verb(call, _show, out, json, quiet)


def _show(result: "Result") -> None:
    summary, rows = result.summary, result["audit"].to_pylist()
    whose = {"paper": "Chhatwal and others", "bcsc": "the BCSC"}[summary["options"]["definition"]]
    print(
        f"{summary['exams']:,} exams. Left out: {summary['exams_without_follow_up']:,} without "
        f"complete follow-up, and {summary['exams_of_known_cancers']:,} of known cancers.\n"
        f"Positive, as defined by {whose}: category "
        f"{', '.join(summary['positive_categories']['screening'])} at screening, and 4, 5 at "
        "diagnostic exams."
    )
    for (by, kind), own in itertools.groupby(rows, lambda row: (row["by"], row["exam_type"])):
        title = f"{kind.title()} exams" if kind != "unknown" else "Exams of unknown type"
        (_show_groups if by else _show_overall)(f"{title} by {by}" if by else title, list(own))
    if any(row["small_volume"] for row in rows):
        print("  * Small volume: under 1,000 exams or 10 cancers.")
    counts = {name: figure(name, ",") for name in ("women", "exams", "cancers")}
    names = {"": text("characteristic"), "level": text("level")}
    show_table("Population", result["population"].to_pylist(), names | counts, left=2)
    print("\nBenchmarks for screening: " + "; ".join(summary["benchmarks"].values()) + ".")


def _show_overall(title: str, rows: list[Row]) -> None:
    columns = {
        "measure": lambda row: row["measure"].replace("_", " ").replace("ppv", "PPV"),
        "value": _estimate,
        "of": lambda row: f"{row['numerator']:,} / {row['denominator']:,}",
        **{name.upper(): _benchmark(name) for name in ("bcsc", "nmd")},
    }
    show_table(title + " *" * rows[0]["small_volume"], rows, columns)


def _show_groups(title: str, rows: list[Row]) -> None:
    groups = [
        {**own[0], **{row["measure"]: _estimate(row) for row in own}}
        for own in (list(own) for _, own in itertools.groupby(rows, lambda row: row["group"]))
    ]
    columns: dict[str, Cell] = {
        "group": lambda row: text("group")(row) + " *" * row["small_volume"],
        **{name: figure(name, ",") for name in ("exams", "cancers")},
        **{heading: text(measure) for measure, heading in BY_GROUP.items()},
    }
    more = f" (the first {SHOWN_ROWS} of {len(groups):,})" * (len(groups) > SHOWN_ROWS)
    show_table(title + more, groups[:SHOWN_ROWS], columns)


def _style(row: Row) -> str:
    return ".1f" if row["measure"] in ("cancer_detection_rate", "cancers_per_1000") else ".1%"


def _estimate(row: Row) -> str:
    return with_interval("value", _style(row), "")(row)


def _benchmark(source: str) -> Cell:
    return lambda row: figure(source, _style(row))(row)
