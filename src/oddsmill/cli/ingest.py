"""`oddsmill ingest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from oddsmill.cli import options
from oddsmill.cli.options import text_option
from oddsmill.cli.results import run_verb
from oddsmill.cli.tables import figure, show_table, text

if TYPE_CHECKING:
    from oddsmill.results.result import Result


def ingest(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="CSV, TSV or Excel.")],
    out: options.Out,
    spec: Annotated[
        Path | None, text_option("FILE", "A TOML file that renames, recodes, types or splits.")
    ] = None,
    columns: Annotated[str | None, text_option("A,B,C", "Names, if there is no header.")] = None,
    sheet: Annotated[str | None, text_option("NAME", "The sheet of a workbook.")] = None,
    date_order: options.DateOrder = None,
    decimal: Annotated[
        Literal["point", "comma"] | None,
        typer.Option(help="How to read 1,200, if nothing settles it."),
    ] = None,
    max_rejected: options.MaxRejected = 0.1,
    workers: options.Workers = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Turn CSV, TSV and Excel files into a checked Parquet store."""
    options.limit_threads(workers)
    from oddsmill.registry import ingest as verb

    def call() -> "Result":
        return verb.ingest(
            files,
            spec=spec,
            columns=columns,
            sheet=sheet,
            date_order=date_order,
            decimal=decimal,
            max_rejected=max_rejected,
            out=out,
            workers=workers,
            quiet=quiet,
        )

    run_verb(call, _show, out, json, quiet)


def _show(result: "Result") -> None:
    summary = result.summary
    print(
        f"{summary['rows']:,} rows were read: {summary['records']:,} "
        f"stored, {summary['set_aside']:,} set aside."
    )
    counts = {name: figure(name, ",") for name in ("filled", "blank")}
    columns = {"column": text("column"), "type": text("type"), **counts}
    show_table("Columns", result["columns"].to_pylist(), columns, left=2)
