"""Print the result of a verb that gives named tables."""

import math
from collections.abc import Callable
from typing import Any

from oddsmill.cli.output import Output
from oddsmill.cli.table_printing import Row
from oddsmill.engine.account import faults_of, rows_at_fault
from oddsmill.figures.wording import plural
from oddsmill.results.result import OF_SINGLE_RECORDS, Result

SHOWN_ROWS = 24
SHOWN_REASONS = 5
JSON_ROWS = 1000


def shows_result(show: Callable[[Result, Output], None]) -> Callable[[Result, Output], int]:
    """Add to a verb's own text what all results share: JSON, warnings, notes and the status."""

    def show_all(result: Result, output: Output) -> int:
        summary, out = result.summary, output.out

        def describe() -> None:
            show(result, output)
            print(f"\nResult: {out} ({', '.join(result)})\n" if out else "", end="")

        output.summarise(lambda: facts_of(result, output) | _short_tables(result), describe)
        cases = f" ({summary['cases_set_aside']:,} cases)" if "cases_set_aside" in summary else ""
        warn_of_set_aside(result, output, f"were set aside{cases}")
        tell_remarks(result, output)
        return 3 if summary.get("set_aside") or summary.get("unseen") else 0

    return show_all


def tell_remarks(result: Result, output: Output) -> None:
    for kind in ("warning", "note"):
        for message in result.summary[f"{kind}s"]:
            output.tell(kind.title(), message)


def some_rows(
    result: Result, name: str, title: str, most: int = SHOWN_ROWS
) -> tuple[str, list[Row]]:
    """Return a title and a table's rows, evenly thinned if they are many."""
    size = result[name].num_rows if name in result else 0
    if size <= most:
        return title, result[name].to_pylist() if size else []
    places = [step * (size - 1) // (most - 1) for step in range(most)]
    rows = [result[name].slice(place, 1).to_pylist()[0] for place in places]
    return f"{title} ({most} of {size:,} rows)", rows


def describe_records(summary: dict[str, Any]) -> str:
    words = f"{summary['records']:,} records"
    if summary.get("patients"):
        words += f" of {summary['patients']:,} patients"
    if summary["cases"] is not None:
        words += f", {summary['cases']:,} cases ({summary['cases'] / summary['records']:.2%})"
    set_aside = summary.get("set_aside", 0)
    return (
        words
        + f"; {plural(set_aside, 'row')} set aside" * bool(set_aside)
        + filtered_words(summary, "; ")
    )


def filtered_words(summary: dict[str, Any], gap: str) -> str:
    return f"{gap}{summary['filtered']:,} filtered out" if summary.get("filtered") else ""


def facts_of(result: Result, output: Output) -> dict[str, Any]:
    return {"out": output.out, **{k: v for k, v in result.summary.items() if k != "inputs"}}


def warn_of_set_aside(result: Result, output: Output, fate: str) -> None:
    summary = result.summary
    if output.out and (count := rows_at_fault(summary)):
        causes = list(map(str, faults_of(summary)))
        causes[SHOWN_REASONS:] = ["and other causes"] if causes[SHOWN_REASONS:] else []
        they = "Once the night is accepted, they" if summary.get("held") else "They"
        output.tell(
            "Warning",
            f"{count:,} of {summary['rows']:,} rows {fate}: {'; '.join(causes)}. "
            f"{they} are listed in {output.path / '_rejected'}.",
        )


def _short_tables(result: Result) -> dict[str, Any]:
    """JSON has no infinity, so that becomes null."""
    return {
        name: [
            {key: None if cell in (math.inf, -math.inf) else cell for key, cell in row.items()}
            for row in result[name].to_pylist()
        ]
        for name in result
        if name not in OF_SINGLE_RECORDS and result[name].num_rows <= JSON_ROWS
    }
