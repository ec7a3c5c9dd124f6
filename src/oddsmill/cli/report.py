"""`oddsmill report`."""

from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from oddsmill.cli import options
from oddsmill.cli.display import printing
from oddsmill.cli.options import text_option


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Result folders.")],
    out: Annotated[Path, text_option("FILE", "The page to write.")] = Path("report.html"),
    title: Annotated[str, text_option("TEXT", "The page's heading.")] = "Risk report",
    unit: Annotated[str, text_option("WORD", "What a record is, such as women.")] = "records",
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Draw results as one HTML page for a clinician."""
    from oddsmill.reporting import report as verb

    page = verb.report(folders, out=out, title=title, unit=unit)
    with printing():
        if json:
            print(
                dumps(
                    {"out": str(out), "headlines": page.headlines, "figures": list(page.figures)},
                    indent=1,
                )
            )
        elif not quiet:
            print(*page.headlines, f"\nResult: {out}", sep="\n")
