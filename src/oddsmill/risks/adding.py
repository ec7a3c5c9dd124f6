"""Describe terms to the kernel that adds their effects from encoded columns."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Floats, Integers, allocate, filled
from oddsmill.kernels.pages import adding, layouts
from oddsmill.model.basis import Basis, Shape
from oddsmill.risks.level_counts import BLANK_PLACE, LevelCounter
from oddsmill.sources.encoded import Encoded
from oddsmill.sources.needs import Use

NO_CODES, NO_ROWS = np.zeros(0, np.int32), np.zeros(0, np.int64)
PRECISIONS: Mapping[Any, str] = {"Float32": "float32", "Float16": "float16"}


def as_stored(term: Any, kind: str | None) -> Any:
    """Return a term in the precision that its column has."""
    return term.as_stored(PRECISIONS.get(kind))


def describe_numbers(
    term: Any, shape: Shape, kind: str | None
) -> tuple[int, int, int, list[float], list[float]]:
    """Return a term's form, how many blank codes and cuts it has, its effects and its marks."""
    stored = as_stored(term, kind)
    shape, blanks = stored.shape if shape.cuts else shape, stored.blanks or ()
    form = layouts.BANDS if shape.cuts else layouts.SLOPE
    slope, added = shape.slope, [math.nan, *shape.effects, *[math.nan] * len(shape.effects)]
    if shape.curve:
        form, slope = layouts.CURVE, math.nan
    if term.missing is not None:
        slope, added = term.missing, term.effects_of(np.array(added)).tolist()
    marks = [*stored.limits, slope, *blanks, *shape.cuts, *shape.curve]
    return form, len(blanks), len(shape.cuts), added, marks


def add_encoded(
    total: Floats,
    terms: Sequence[tuple[Any, Shape | None]],
    encoded: Encoded,
    counter: LevelCounter | None,
    counted: set[int],
) -> list[tuple[Basis, bool]]:
    """Add terms in order, each of numbers with its shape.

    Return those that may have added NaN or filled a blank, each with whether only for blanks.
    """
    marks: list[float] = []
    rows, slots, stored_rows = [], {}, encoded.partition.rows
    effects, table_at, tally_at, width = [math.nan], 0, 0, counter.width if counter else 0
    sampler, sampled, sample_at = counter and counter.numbers, {}, 0
    wanted = sampler.rows if sampler else NO_ROWS
    for term, shape in terms:
        column = encoded.columns[Use(term.column, shape is None)]
        effects_at, marks_at, places = len(effects), len(marks), None
        blanks = cuts = is_doubtful = fills = 0
        if shape is None:
            form, texts = layouts.LEVELS, column.texts
            added = term.weigh(places := term.encode(texts)).tolist()
            is_doubtful = math.isnan(sum(added[1:]))
            is_blank = np.array(texts, object) == ""
            places = np.where(is_blank, BLANK_PLACE, places) if id(term) in counted else None
        else:
            form, blanks, cuts, added, its_marks = describe_numbers(term, shape, column.kind)
            marks += its_marks
            fills = term.missing is not None
            if cuts and id(term) in counted:
                places = [BLANK_PLACE, *range(cuts + 1), *range(cuts + 1)]
        effects += added
        if counter and places is not None:
            slots[effects_at] = counter.slots(term, places)
        cells = (len(added) + column.entries + 1) * width
        # A tally is emptied for each dictionary.
        is_tallied = places is not None and cells * (column.dictionaries + 1) < stored_rows // 2
        counting = places is not None, len(added), is_tallied, tally_at
        where = column.first, column.end, effects_at, marks_at, blanks, cuts, table_at
        is_sampled = sampler and shape is not None and id(term) in counted
        sampling = sample_at, column.first if is_sampled else column.end, 0
        rows.append((form, *where, *counting, -1, is_doubtful, fills, *sampling))
        if is_sampled:
            sampled[term.column], sample_at = sample_at, sample_at + len(wanted)
            sample_at += column.entries // 2 + 1
        tally_at += cells * is_tallied
        table_at += column.entries + 1
    described = np.array(rows, np.int64).reshape(-1).view(layouts.TERM)
    described["table_at"] += len(effects)
    tables = allocate(len(effects) + table_at + layouts.MARGIN, np.float64)
    tables[: len(effects)] = effects
    slot_tables = allocate(len(tables), np.int32) if slots else NO_CODES
    for at, some in slots.items():
        slot_tables[at : at + len(some)] = some
    room = encoded.rows, encoded.codes, allocate(encoded.room, np.float64)
    tallies = np.zeros(layouts.BLOCK_ROWS + tally_at, np.int32) if slots else NO_CODES
    lanes, counts = (counter.lanes, counter.counts) if counter else (NO_CODES, NO_CODES)
    looked_up = tables, slot_tables, np.array(marks)
    sums, selected = total, encoded.selected
    if selected is not None:
        # Filtered rows are added too, since pages are read whole, and are counted in a spare lane.
        sums = _spread(total, selected, stored_rows, 0)
        lanes = _spread(lanes, selected, stored_rows, width - 1) if slots else NO_CODES
        wanted = selected[wanted]
    samples = allocate(sample_at + layouts.MARGIN, np.float64)
    others = (*looked_up, *room, lanes, counts, width, tallies, wanted, samples)
    culprit = adding.add_terms(sums, described, encoded.pages, *others)
    if culprit >= 0:
        raise encoded.damage(culprit)
    if sampler:
        for name, at in sampled.items():
            sampler.add(name, samples[at : at + len(wanted)])
    if selected is not None:
        sums.take(selected, out=total, mode="clip")
    found = zip(
        terms, described["doubtful"].tolist(), described["has_blanks"].tolist(), strict=True
    )
    return [(term, not values) for (term, _), values, blanks in found if values or blanks]


def _spread(values: Any, places: Integers, rows: int, elsewhere: int) -> Any:
    spread = filled(rows, elsewhere, values.dtype)
    spread[places] = values
    return spread
