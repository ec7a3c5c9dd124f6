"""`oddsmill import`."""

import importlib.resources
import sys
from json import dumps, loads
from pathlib import Path
from typing import Annotated

import typer

from oddsmill.cli import options
from oddsmill.cli.display import printing
from oddsmill.cli.options import number_option


def _show_r_function(wanted: bool) -> None:
    if wanted:
        print((importlib.resources.files("oddsmill") / "data/export_glm.R").read_text(), end="")
        raise typer.Exit


def import_model(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A CSV table of coefficients, or an export from R."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write.")],
    prevalence: Annotated[
        float | None, number_option("P", "The prevalence built into the model, for scaling.")
    ] = None,
    positive: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="The level of a glm's outcome that is a case."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The model's name.")
    ] = None,
    r_function: Annotated[
        bool,
        typer.Option(
            "--r-function",
            callback=_show_r_function,
            is_eager=True,
            help="Print the R function that exports a glm, and exit.",
        ),
    ] = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Bring in a model from R or from a paper."""
    from oddsmill.fitting import importing

    model = importing.import_model(
        file, out=out, prevalence=prevalence, positive=positive, name=name
    )
    with printing():
        if json:
            print(dumps(loads(model.to_json()), indent=1))
        elif not quiet:
            columns = ", ".join(
                repr(column) for column in dict.fromkeys(t.column for t in model.terms)
            )
            print(f"Wrote {out}: the model {model.name!r}, on {columns or 'no columns'}.")
            if label := (model.provenance or {}).get("positive"):
                print(f"It gives the risk of the outcome {label!r}, and equals R's predictions.")
    if model.prevalence is None:
        print("Note: with no --prevalence, its risks cannot be scaled.", file=sys.stderr)
