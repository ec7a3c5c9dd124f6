"""What a record's odds ratios are against, and which terms share one."""

from collections.abc import Sequence

import numpy as np

from oddsmill.kernels.arrays import Floats
from oddsmill.model.basis import Basis, NumberBasis, of_numbers
from oddsmill.model.model import Model


def term_rows(model: Model) -> list[str | int]:
    """Give each term its row: its column, or its place if it has a row to itself.

    Bands join a curve of their column, or a slope that they multiply.
    """
    numbers = of_numbers(model.terms)
    joined = {term.column for term in numbers if term.baselines}
    joined |= {a for (a, _), (b, _) in (effect.of for effect in model.interactions) if a == b}
    return [
        place if t.reads_levels or (t.is_categorical and t.column not in joined) else t.column
        for place, t in enumerate(model.terms)
    ]


def without_blanks(term: Basis) -> Basis:
    """A slope is against 0 even if 0 is its code for a blank."""
    return term.model_copy(update={"blanks": None})


def baseline_of(terms: Sequence[NumberBasis]) -> Floats | None:
    """Return the first of the terms' baselines that they all take, to four digits.

    Plain slopes have none, and are against 0 whatever their range.
    """
    if not any(term.baselines for term in terms):
        return np.zeros(1)
    values = np.array([float(f"{value:.4g}") for term in terms for value in term.baselines])
    for term in terms:
        values = values[term.takes(values) & ~term.is_blank(values)]
    return values[:1] if len(values) else None
