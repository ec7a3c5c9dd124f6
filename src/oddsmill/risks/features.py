"""Give a batch's columns to bases, for their effects or their features.

A row whose value a basis does not take joins the batch's faults.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Codes, Floats, Integers
from oddsmill.kernels.term_sums import count_outside
from oddsmill.model.basis import Basis, NumberBasis
from oddsmill.risks.adding import add_encoded, as_stored
from oddsmill.risks.level_counts import BLANK_PLACE, LevelCounter
from oddsmill.sources import faults
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Use
from oddsmill.sources.types import NUMERIC, kind_of
from oddsmill.sources.values import to_numbers


def add_effects(
    total: Floats, terms: Sequence[Any], batch: Batch, counter: LevelCounter | None = None
) -> None:
    """Add the terms in order."""
    shaped = [(term, None if term.reads_levels else term.shape) for term in terms]
    groups = itertools.groupby(
        shaped,
        lambda pair: (
            (pair[0].reads_levels or pair[1] is not None)
            and batch.encoded(Use(pair[0].column, pair[0].reads_levels))
        ),
    )
    for encoded, run in groups:
        if not encoded:
            for term, _ in run:
                numbers, stored = read_numbers(term, batch, counter)
                with np.errstate(all="ignore"):
                    total += stored.effects_of(numbers)
            continue
        some = list(run)
        counted = counter.claim([term for term, _ in some]) if counter else set()
        for term, has_only_blanks in add_encoded(total, some, encoded, counter, counted):
            left = counter if id(term) in counted and not term.is_categorical else None
            use = Use(term.column, term.reads_levels)
            fills = not use.as_levels and _fills(term)
            if has_only_blanks and (use.as_levels or encoded.columns[use].kind in NUMERIC):
                rows = encoded.blank_rows(use)
                if not fills:
                    batch.faults.add_rows(term.column, rows, faults.because(faults.BLANK))
                if left:
                    left.add(term, rows, BLANK_PLACE)
            elif fills:
                _check_numbers(term, encoded.floats(term.column), batch, left)
            elif len(rows := np.flatnonzero(np.isnan(total))):
                set_aside_refused(term, rows, batch, left)


def read_features(term: Any, batch: Batch) -> Any:
    """Return what `encode` gives for every row, once the term's effects have found the faults.

    A row that is set aside gets any place.
    """
    if term.reads_levels:
        coded = batch.coded(term.column)
        return coded.recode(np.maximum(term.encode(coded.texts), 0))
    numbers, stored = read_numbers(term if _fills(term) else term.within((None, None), ()), batch)
    with np.errstate(all="ignore"):
        encoded = stored.encode(numbers)
    return np.maximum(encoded, 0, out=encoded) if term.is_categorical else encoded


def read_places(basis: Basis, batch: Batch, unknown: str = faults.UNKNOWN_LEVEL) -> Codes:
    """Return the place of each row's level. `unknown` is the reason for a value that has none."""
    coded = batch.coded(basis.column)
    places = basis.encode(coded.texts)
    coded.set_aside(basis.column, places < 0, batch.faults, unknown=unknown)
    return coded.recode(np.maximum(places, 0))


def read_numbers(
    basis: NumberBasis, batch: Batch, counter: LevelCounter | None = None, may_share: bool = False
) -> tuple[Floats, NumberBasis]:
    """Return the column as float64, and the basis in the precision that the column has."""
    numbers = batch.encoded(Use(basis.column, False)).floats(basis.column, may_share)
    return checked_numbers(basis, numbers, batch, counter)


def checked_numbers(
    basis: NumberBasis, numbers: Floats, batch: Batch, counter: LevelCounter | None = None
) -> tuple[Floats, NumberBasis]:
    stored = as_stored(basis, batch.partition.kinds.get(basis.column))
    counter = counter if counter and counter.claim([basis]) else None
    if counter and counter.numbers:
        counter.numbers.add(basis.column, numbers[counter.numbers.rows])
    if counter and basis.is_categorical:
        counter.add(basis, slice(None), stored.encode(numbers))
        counter = None
    _check_numbers(basis, numbers, batch, counter)
    return stored.filled(numbers), stored


def _fills(term: Any) -> bool:
    return term.missing is not None


def _check_numbers(term: Any, numbers: Floats, batch: Batch, counter: LevelCounter | None) -> None:
    stored = as_stored(term, batch.partition.kinds.get(term.column))
    if term.blanks or count_outside(numbers, *stored.limits):
        rows = np.flatnonzero(~stored.takes(numbers) | stored.is_blank(numbers))
        set_aside_refused(term, rows, batch, counter)


def set_aside_refused(
    term: Any, rows: Integers, batch: Batch, counter: LevelCounter | None = None
) -> None:
    """Set aside those of some rows whose value the term does not take. Count blank numbers."""
    column, found = term.column, batch.faults
    if term.reads_levels:
        coded = batch.coded(column).take(rows)
        coded.set_aside(column, term.encode(coded.texts) < 0, found, rows)
        return
    cells = to_numbers(batch.kept(column)[column].gather(rows))
    numbers, stored = cells.floats.to_numpy(), as_stored(term, kind_of(cells.cells.dtype))
    (low, high), blanks = stored.limits, stored.blanks or ()
    if counter:
        is_blank = stored.is_blank(numbers) if _fills(term) else np.isnan(numbers)
        counter.add(term, rows[is_blank], BLANK_PLACE)
    if _fills(term):
        left = np.flatnonzero(~(cells.is_blank() | np.isin(numbers, blanks)))
        cells, numbers, rows = to_numbers(cells.cells.gather(left)), numbers[left], rows[left]
    cells.set_aside(column, found, rows)
    for reason, refused in (
        (faults.BLANK, np.isin(numbers, blanks)),
        (faults.OUT_OF_RANGE, (numbers < low) | (numbers > high)),
    ):
        found.add(column, refused, faults.because(reason, cells.cells), rows)
