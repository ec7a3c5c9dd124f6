"""`oddsmill demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from oddsmill.cli.display import show_rows, show_run
from oddsmill.cli.options import Json, Quiet, Seed, Workers, limit_threads


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path(
        "oddsmill-demo"
    ),
    seed: Seed = 0,
    workers: Workers = None,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Generate a million synthetic records, score them and show the result."""
    limit_threads(workers)
    from oddsmill.simulation import demo as story

    records, scores = out / "records", out / "scores"
    talks = not (json or quiet)
    if talks:
        command = ["oddsmill", "score", records, "--model", records / story.MODEL_FILE]
        command += [word for name, value in story.OPTIONS.items() for word in (f"--{name}", value)]
        print(f"Writing {story.RECORDS:,} synthetic records to {records}, with an invented model.")
        print("The first run also compiles the kernels, which takes some seconds.\n")
        print(f"$ {shlex.join(map(str, [*command, '--out', scores]))}\n", flush=True)
    run = story.demo(out=out, seed=seed, workers=workers, quiet=quiet)
    show_run(run, scores, json, quiet)
    if talks:
        print(f"\n>>> oddsmill.read({str(scores)!r})")
        show_rows(run.table.slice(0, 8).to_pydict())
