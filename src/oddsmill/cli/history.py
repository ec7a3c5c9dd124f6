"""Print what `history` found, and what `accept` did."""

from collections.abc import Iterator
from typing import Any

from oddsmill.cli.output import Output
from oddsmill.cli.result_printing import facts_of, warn_of_set_aside
from oddsmill.cli.table_printing import MISSING, Cell, Row, counts, figure, show_table, text
from oddsmill.engine.account import rows_at_fault
from oddsmill.results.result import Result

SHOWN_ALERTS = 3
WHEN: dict[str, Cell] = {
    "run": text("run"),
    "started (UTC)": figure("started", "%Y-%m-%d %H:%M"),
    "status": text("status"),
}


def show(result: Result, output: Output) -> int:
    tables = {name: result[name].to_pylist() for name in result}

    def facts() -> dict[str, Any]:
        return result.summary | {
            name: [row | {"started": row["started"].isoformat()} for row in rows]
            for name, rows in tables.items()
        }

    def describe() -> None:
        _show_record(tables["record"]) if "record" in tables else _show_runs(tables["runs"])

    output.summarise(facts, describe)
    for message in result.summary["warnings"]:
        output.tell("Warning", message)
    return 0


def show_accepted(result: Result, output: Output) -> int:
    summary = result.summary
    output = output._replace(keywords={"out": output.keywords["folder"]})

    def describe() -> None:
        print(f"Run {summary.run} of {summary.started} is accepted, with these alerts:")
        print(*(f"  {alert.message}" for alert in summary.alerts), sep="\n")
        print(f"{output.path} holds its {summary.rows:,} rows. Later nights are compared with it.")

    output.summarise(lambda: facts_of(result, output), describe)
    warn_of_set_aside(result, output, "got no risk")
    return 3 if rows_at_fault(summary) else 0


def _show_runs(rows: list[dict[str, Any]]) -> None:
    columns = WHEN | {"kept": _yes_or_no("kept"), "model": _model}
    columns |= {**counts("rows"), "set aside": figure("set_aside", ","), **counts("flagged")}
    show_table("Runs", rows, columns | {"mean risk": figure("mean_risk", ".4g")}, left=5)
    runs = list({row["run"]: row for row in rows}.values())
    lines = [
        f"  {row['run'] if number == 0 else '':<8}  {line}"
        for row in runs
        for number, line in enumerate(_changes(row))
    ]
    print(*(["\nWhat changed", *lines] if lines else []), sep="\n", end="\n" if lines else "")


def _changes(row: Row) -> Iterator[str]:
    kinds = {kind: row[f"{kind}_files"] for kind in ("new", "changed", "gone")}
    files = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
    if words := "; ".join(filter(None, [files and f"files: {files}", *row["changes"]])):
        yield words
    yield from (f"Alert: {message}" for message in row["alerts"][:SHOWN_ALERTS])
    if row["alert_count"] > SHOWN_ALERTS:
        yield f"and {row['alert_count'] - SHOWN_ALERTS:,} more alerts"


def _show_record(rows: list[dict[str, Any]]) -> None:
    columns = WHEN | {
        "record": lambda row: ": ".join(filter(None, [row["state"], row["reason"]])),
        "model": _model,
        "risk": figure("risk", ".6g"),
        "scaled risk": figure("scaled_risk", ".6g"),
        "threshold": figure("threshold", ".6g"),
        "flagged": _yes_or_no("flagged"),
    }
    show_table("The record on each night that is kept", rows, columns, left=5)
    if files := {_model(row): row["model_file"] for row in rows if row["model_file"]}:
        print("\nModel files", *(f"  {model}  {file}" for model, file in files.items()), sep="\n")


def _model(row: Row) -> str:
    if row["model"] is None:
        return MISSING
    return f"{text('model')(row)} ({(row['model_digest'] or 'a column')[:8]})"


def _yes_or_no(name: str) -> Cell:
    return lambda row: {True: "yes", False: "no", None: MISSING}[row[name]]
