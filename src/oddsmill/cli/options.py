"""Options that several commands share."""

import os
from fractions import Fraction
from typing import Annotated

import typer

Workers = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Threads to use.  [default: all cores]")
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")]


def number(text: str) -> float:
    """Read 0.02, 2% or 1/50."""
    try:
        if text.endswith("%"):
            return float(text[:-1].strip() + "e-2")
        return float(Fraction(text) if "/" in text else text)
    except (ValueError, ArithmeticError):
        raise typer.BadParameter(f"{text!r} is not a number such as 0.02, 2% or 1/50.") from None


def limit_threads(workers: int | None) -> None:
    """Size the libraries' own thread pools, which they fix when they are imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if workers:
        os.environ.setdefault("POLARS_MAX_THREADS", str(min(workers, os.cpu_count() or 1)))
