"""`oddsmill verify`."""

import dataclasses
import sys
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from oddsmill.cli import options

SHOWN_FILES = 20


def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.")],
    workers: options.Workers = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Check a result's files against the digests in its manifest."""
    from oddsmill.results import verifying

    found = verifying.verify(folder, workers=workers)
    if json:
        print(dumps(dataclasses.asdict(found), indent=1))
    elif found and not quiet:
        print(f"All {found.files:,} files of {folder} are as they were published.")
    if found:
        return
    for name, cause in list(found.damaged.items())[:SHOWN_FILES]:
        print(f"{folder / name}: {cause}.", file=sys.stderr)
    remedy = f"Run oddsmill {found.verb} again"
    if found.verb == "score":
        remedy += ": it rescores only those" if found.marked else ", with --full"
    print(
        f"Error: {len(found.damaged):,} of {found.files:,} files are damaged. {remedy}.",
        file=sys.stderr,
    )
    raise typer.Exit(1)
