"""Print what `monitor` found."""

from oddsmill.cli.output import Output
from oddsmill.cli.result_printing import SHOWN_ROWS, describe_records, shows_result, some_rows
from oddsmill.cli.table_printing import counts, figure, show_table, text, with_interval
from oddsmill.results.result import Result

FIGURES = {
    **counts("scored", "pending", "cases"),
    "ROC area": with_interval("auc", ".3f"),
    "observed/expected": with_interval("observed_over_expected", ".2f"),
    "at least": figure("least_observed_over_expected", ".2f"),
    "slope": with_interval("slope", ".2f"),
}


@shows_result
def show(result: Result, output: Output) -> None:
    summary, given = result.summary, result.summary["options"]
    print(
        f"Outcomes are known for {describe_records(summary)}, and pending for "
        f"{summary['pending']:,}. Intervals are {given['confidence'] * 100:g}%."
    )
    show_table("All records", result["overall"].to_pylist(), FIGURES, left=0)
    periods, figures = (
        result["over_time"].to_pylist(),
        FIGURES | {"why blank": figure("reason", "")},
    )
    title = f"By {given['period']}" + f" (the last {SHOWN_ROWS})" * (len(periods) > SHOWN_ROWS)
    show_table(title, periods[-SHOWN_ROWS:], {given["period"]: text("period")} | figures)
    show_table(*some_rows(result, "by_group", f"By {given['by']}"), {"": text("group")} | figures)
