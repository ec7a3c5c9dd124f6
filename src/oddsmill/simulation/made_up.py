"""Give synthetic records the columns that another model reads, within what that model knows."""

import math
from collections.abc import Sequence

import numpy as np

from oddsmill.errors import ModelError
from oddsmill.kernels.arrays import Floats
from oddsmill.model.basis import NumberBasis, Term, of_numbers
from oddsmill.model.model import Model
from oddsmill.model.ranges import limits
from oddsmill.simulation import lexicon
from oddsmill.simulation.population import AGES, Array, Levels, Population

# No model may replace these, and none may read the others.
STRUCTURE = ("reader", "exam_type", "side", "quadrant", "birads")
RESERVED = ("record_id", "patient_id", "exam_date", "cancer", "biopsy_recommended", "biopsy_done")
# `fit` widens a span by half of itself on each side. A beta distribution of this shape has 94% of
# its mass in the middle half, where the training values lay.
BETA_SHAPE = 6.5
# With one end open, the log-odds vary by about this much, unless the slope is next to nothing.
LOG_ODDS_SPREAD, WIDEST_SPREAD = 0.5, 100
MOST_HALVINGS = 20


def add_columns(generator: np.random.Generator, population: Population, model: Model) -> None:
    for column, terms in foreign_columns(model, population).items():
        factors = [term for term in terms if term.reads_levels]
        if factors:
            levels = _draw_levels(generator, factors[0], len(population.exams))
            if column == "site":
                # A woman keeps her site, and so do its readers.
                levels.codes = population.columns["site"].codes % len(levels.names)
            population.columns[column] = levels
        else:
            numeric = of_numbers(terms)
            population.columns[column] = _draw_numbers(generator, numeric, len(population.exams))
    ages = _ages_in_range(model)
    if len(ages) and isinstance(population.columns["age"], np.ndarray):
        # Squeezing keeps the order of women, and of each one's exams.
        shares = (population.columns["age"] - AGES[0]) / (AGES[1] - AGES[0])
        squeezed = np.rint(ages[0] + shares * (ages[-1] - ages[0]))
        population.columns["age"] = ages[ages.searchsorted(squeezed)]


def foreign_columns(model: Model, population: Population) -> dict[str, list[Term]]:
    """Return the terms of each column that the records lack, or hold in another form."""
    foreign: dict[str, list[Term]] = {}
    for term in model.terms:
        suits = _suits(model, term, population.columns.get(term.column))
        if term.column in RESERVED or (term.column in STRUCTURE and not suits):
            raise ModelError(
                f"The synthetic records need their own {term.column!r}, which the model "
                f"{model.name!r} cannot read. Rename that column in the model."
            )
        if not suits:
            foreign[term.column] = [other for other in model.terms if other.column == term.column]
    for column, terms in foreign.items():
        if of_numbers(terms) == terms and not _known_numbers(of_numbers(terms)):
            raise ModelError(
                f"The synthetic records have no numbers for {column!r}, and the model "
                f"{model.name!r} does not say what numbers it takes. Give that term a 'range', "
                'as "range": [1, 60].'
            )
    return foreign


def _suits(model: Model, term: Term, column: object) -> bool:
    if not term.reads_levels:
        return isinstance(column, np.ndarray) and len(_ages_in_range(model)) > 0
    if not isinstance(column, Levels):
        return False
    variable = lexicon.OF_WOMEN.get(term.column)
    is_filled = term.column in ("site", *STRUCTURE)
    is_filled |= bool(variable and not variable.may_be_blank)
    return not np.isnan(term.effects_of([*column.names, *([] if is_filled else [""])])).any()


def _ages_in_range(model: Model) -> Array:
    """Return the population's ages that the model takes, and does not read as blanks."""
    terms = [term for term in of_numbers(model.terms) if term.column == "age"]
    (low, high), ages = _ends(terms), np.arange(AGES[0], AGES[1] + 1, dtype=np.int32)
    blanks = [blank for term in terms for blank in term.blanks or ()]
    return ages[(low <= ages) & (ages <= high) & ~np.isin(ages, blanks)]


def _ends(terms: Sequence[NumberBasis]) -> tuple[float, float]:
    """Return the range that all the terms take, within their domains. An open end is infinite."""
    lows, highs = zip(limits(None), *(term.limits for term in terms), strict=True)
    low, high = max(lows), min(highs)
    return -math.inf if low == lows[0] else low, math.inf if high == highs[0] else high


def _known_numbers(terms: Sequence[NumberBasis]) -> list[float]:
    """A logarithm's domain alone does not say what numbers are usual."""
    return [n for term in terms for n in (*(term.range or ()), *term.breaks) if n is not None]


def _draw_levels(generator: np.random.Generator, term: Term, rows: int) -> Levels:
    """Levels are equally likely, after a half for what a blank means."""
    codes = generator.integers(len(term.labels()), size=rows, dtype=np.int32)
    if term.blank_label is not None:
        codes[generator.random(rows) < 0.5] = -1
    return Levels(codes, term.labels())


def _draw_numbers(
    generator: np.random.Generator, terms: Sequence[NumberBasis], rows: int
) -> Floats:
    low, high = _span(terms)
    shares = generator.beta(BETA_SHAPE, BETA_SHAPE, rows)
    return np.clip(low * (1 - shares) + high * shares, low, high)


def _span(terms: Sequence[NumberBasis]) -> tuple[float, float]:
    """Close an open range. It stays clear of negative numbers unless the model names one."""
    low, high = _ends(terms)
    cuts, known = [cut for term in terms for cut in term.breaks], _known_numbers(terms)
    least, most = np.clip([min(known), max(known)], low, high).tolist()
    if cuts:
        reach = max(cuts) - min(cuts) or abs(cuts[0]) or 1
    else:
        slope = max(abs(effect) for term in terms for effect in term.coefficients)
        reach = 8 * LOG_ODDS_SPREAD / max(slope, LOG_ODDS_SPREAD / WIDEST_SPREAD)

    def closed(reach: float) -> tuple[float, float]:
        below = max(least - reach, 0) if least > 0 else least - reach
        return below if math.isinf(low) else low, most + reach if math.isinf(high) else high

    # A power can climb far faster than its coefficient says.
    for _ in range(0 if cuts else MOST_HALVINGS):
        middle = np.linspace(*closed(reach), 9)[2:-2]
        if np.ptp(sum(term.effects_of(middle) for term in terms)) > 8 * LOG_ODDS_SPREAD:
            reach /= 2
    return closed(reach)
