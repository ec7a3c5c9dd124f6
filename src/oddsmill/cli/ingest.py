"""Print what `ingest` found."""

from oddsmill.cli.output import Output
from oddsmill.cli.result_printing import filtered_words, shows_result
from oddsmill.cli.table_printing import counts, show_table, text
from oddsmill.results.result import Result


@shows_result
def show(result: Result, output: Output) -> None:
    summary = result.summary
    print(
        f"{summary['rows']:,} rows were read: {summary['records']:,} "
        f"stored, {summary['set_aside']:,} set aside{filtered_words(summary, ', ')}."
    )
    if summary["reused_rows"]:
        print(f"{summary['reused_rows']:,} of them are as the earlier run converted them.")
    columns = {"column": text("column"), "type": text("type"), **counts("filled", "blank")}
    show_table("Columns", result["columns"].to_pylist(), columns, left=2)
