"""Print what `verify` found."""

import dataclasses
import sys
from pathlib import Path

from oddsmill.cli.output import Output
from oddsmill.results.manifest import HISTORY
from oddsmill.results.verifying import Verification

SHOWN_FILES = 20


def show(found: Verification, output: Output) -> int:
    folder = output.keywords["folder"]

    def describe() -> None:
        if found:
            print(f"All {found.files:,} files of {Path(folder)} are as they were published.")

    output.summarise(lambda: dataclasses.asdict(found), describe)
    if found:
        return 0
    for name, cause in list(found.damaged.items())[:SHOWN_FILES]:
        print(f"{Path(folder, name)}: {cause}.", file=sys.stderr)
    remedy = f"Run oddsmill {found.verb} again"
    if found.verb == "score":
        remedy += ": it rescores only those" if found.marked else ", with `full=True`"
    if kept := sum(name.startswith(HISTORY) for name in found.damaged):
        lost = f"Earlier nights need the {kept:,} in {HISTORY}: restore those from a backup"
        remedy = lost if kept == len(found.damaged) else f"{remedy}. {lost}"
    output.tell("Error", f"{len(found.damaged):,} of {found.files:,} files are damaged. {remedy}.")
    return 1
