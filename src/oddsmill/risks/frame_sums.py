"""Find the log-odds of records in memory, with all that depends only on the model prepared once.

The sums have the bits of `add_effects`, which takes over where this gives up.
"""

import math
import weakref
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from oddsmill.kernels import frame_sums
from oddsmill.kernels.arrays import Floats, Integers, allocate, filled
from oddsmill.kernels.pages import dictionaries, layouts
from oddsmill.model.model import Model
from oddsmill.risks.adding import describe_numbers
from oddsmill.risks.features import set_aside_refused
from oddsmill.sources.arrays import CELL_TYPES, are_readable, whole_pages
from oddsmill.sources.batch import Batch
from oddsmill.sources.encoded import Encoded
from oddsmill.sources.faults import BLANK, because
from oddsmill.sources.frames import FEW_CATEGORIES, FrameSource
from oddsmill.sources.needs import Use
from oddsmill.sources.parquet.decoder import NO_PAGES
from oddsmill.sources.source import Chunks
from oddsmill.sources.types import INTEGERS, PLAIN_NUMBERS, TEXTS
from oddsmill.sources.values import level_texts

LEVEL_KINDS = {*INTEGERS, "Boolean", *TEXTS}
# A term has room for two spellings of each level, and for this many other values.
SPARE_CODES, MOST_CODES, BYTES_PER_VALUE = FEW_CATEGORIES, 1 << 19, 64
CELLS_PER_RECENT, FEW_RECENT = 32, 1 << 8

# For each living model, by its identity and the kinds of its columns: the adders not in use.
_idle: dict[int, dict[tuple[Any, ...], list["_Adder"]]] = {}


def add_frame(model: Model, batch: Batch) -> Floats | None:
    """Return the intercept plus the terms, or None if some column or term needs `add_effects`."""
    kinds = tuple(batch.partition.kinds.get(term.column) for term in model.terms)
    if (own := _idle.get(id(model))) is None:
        own = _idle[id(model)] = {}
        weakref.finalize(model, _idle.pop, id(model), None)
    if kinds not in own and not _fit(model.terms, kinds):
        return None
    [(source, start, stop)] = batch.partition.pieces
    names = [term.column for term in model.terms]
    raw = cast(FrameSource, source).read_raw(names, start, stop)
    columns = [raw.get(name) or batch.arrays.get(name) for name in names]
    if not all(map(_are_plain, model.terms, columns)):
        return None
    idle = own.setdefault(kinds, [])
    try:
        adder = idle.pop()
    except IndexError:
        adder = _Adder(model.terms, kinds)
    total = allocate(batch.partition.rows, np.float64)
    if (doubtful := adder.add(total, model.intercept, columns)) is None:
        return None
    idle.append(adder)
    if doubtful and len(rows := np.flatnonzero(np.isnan(total))):
        for number, has_only_blanks in doubtful:
            term = model.terms[number]
            if has_only_blanks and not term.reads_levels:
                chunks: Any = {(use := Use(term.column, False)): columns[number]}
                blanks = Encoded(batch.partition, NO_PAGES, chunks).blank_rows(use)
                batch.faults.add_rows(term.column, blanks, because(BLANK))
            # Other columns' values make every term of shared categories doubtful.
            elif not (term.reads_levels and term.column in raw and _takes_all(term, rows, batch)):
                set_aside_refused(term, rows, batch)
    return total


def _takes_all(term: Any, rows: Integers, batch: Batch) -> bool:
    values = batch.kept(term.column)[term.column].gather(rows).unique().to_list()
    return bool(term.encode(level_texts(values, from_floats=False)).min() >= 0)


def _fit(terms: Sequence[Any], kinds: Sequence[Any]) -> bool:
    return (
        len(terms) > 0
        and sum(map(_most_codes, terms)) <= MOST_CODES
        and all(
            kind in LEVEL_KINDS
            if term.reads_levels
            else kind in PLAIN_NUMBERS and term.shape and (term.shape.curve or term.missing is None)
            for term, kind in zip(terms, kinds, strict=True)
        )
    )


def _are_plain(term: Any, chunks: Chunks | None) -> bool:
    """The column's kind has vouched for the type of its cells, unless those are indices."""
    if chunks and isinstance(chunks[0], pa.DictionaryArray):
        return bool(term.reads_levels and are_readable(chunks, as_levels=True))
    return bool(chunks and chunks[0].type.id in CELL_TYPES)


def _most_codes(term: Any) -> int:
    return 2 * len(term.coefficients) + SPARE_CODES if term.reads_levels else 0


class _Adder:
    """The kernel's tables for some terms, with the effect of each value that it has met."""

    def __init__(self, terms: Sequence[Any], kinds: Sequence[Any]) -> None:
        self._terms, self._kinds, self._entries, rows = terms, kinds, 0, []
        effects, marks = list[float](), list[float]()
        for term, kind in zip(terms, kinds, strict=True):
            where, most = (len(effects), len(marks)), _most_codes(term)
            if term.reads_levels:
                form, blanks, cuts = layouts.LEVELS, 0, 0
                effects += [*term.effects_of([""]), *[math.nan] * most]
            else:
                form, blanks, cuts, added, its_marks = describe_numbers(term, term.shape, kind)
                effects += added
                marks += its_marks
            rows.append(
                (form, where[1], blanks, cuts, 0, 0, 0, -1, where[0], most, 0, 0, -1, 0, 0, 0)
            )
        self._described = described = np.array(rows, frame_sums.ADDEND)
        of_numbers = np.flatnonzero(described["form"] != layouts.LEVELS)
        described["follower"][of_numbers] = np.roll(of_numbers, -1)
        self._number_terms = len(of_numbers)
        self._effects, self._marks = np.pad(effects, (0, layouts.MARGIN)), np.array(marks)
        self._numbers = {at: n for n, at in enumerate(described["effects_at"].tolist())}
        self._refuses_blanks = np.isnan(self._effects[described["effects_at"]])
        self._has_unknown = np.zeros(len(terms), np.bool_)
        most = int(described["most_codes"].sum())
        self._vocabulary = (
            np.zeros(2 << most.bit_length(), np.int32),
            np.empty(most, layouts.VALUE),
            np.empty(most * BYTES_PER_VALUE, np.uint8),
            np.zeros(4, np.int64),
        )

    def add(self, total: Floats, intercept: float, columns: Sequence[Any]) -> list[Any] | None:
        """Return the number of each term that may have added NaN, and whether only for nulls.

        After None, the adder is of no further use.
        """
        held: list[Any] = []
        pages, firsts = whole_pages(columns, held)
        terms, used, start = self._described, self._vocabulary[3], 0
        entries = [
            max(len(c.dictionary) for c in cs) for cs in columns if hasattr(cs[0], "indices")
        ]
        if (longest := max(entries, default=0)) >= self._entries:
            self._make_room(longest + 1)
        terms["doubtful"], terms["has_blanks"] = 0, 0
        plain = len(terms) - len(entries) - self._number_terms
        bits = (len(total) * plain // CELLS_PER_RECENT + FEW_RECENT).bit_length()
        size = dictionaries.RECENT_FIELDS << min(bits, dictionaries.MOST_RECENT_BITS)
        others = (
            self._effects,
            self._marks,
            *self._vocabulary,
            filled(size, 0, np.int64),
            *self._room,
        )
        while start < len(total):
            terms["page"], known = firsts, int(used[dictionaries.DISTINCT])
            start = frame_sums.add_frame(total, start, intercept, terms, pages, *others)
            if start == frame_sums.GIVEN_UP or (start < len(total) and not self._learn(known)):
                return None
        is_doubtful = terms["doubtful"] | terms["has_blanks"] & self._refuses_blanks
        numbers = (is_doubtful | self._has_unknown).nonzero()[0].tolist()
        return [(number, not terms["doubtful"][number]) for number in numbers]

    def _make_room(self, entries: int) -> None:
        """Allow for a dictionary of fewer `entries` in each term."""
        size, count = max(entries, frame_sums.BLOCK) + layouts.MARGIN, len(self._terms)
        self._described["table_at"] = entries * np.arange(count)
        self._entries, self._room = (
            entries,
            (
                np.empty(entries * count + layouts.MARGIN),
                np.empty(3 * size, np.int32),
                np.empty(size, np.int64),
                np.empty(size),
                np.empty(count, layouts.PAGE),
            ),
        )

    def _learn(self, known: int) -> bool:
        """Find the effects of the vocabulary's latest values. Return whether they are all UTF-8."""
        _, values, spellings, used = self._vocabulary
        found: dict[int, list[str]] = {}
        for column, _, _, at, size in values[known : used[dictionaries.DISTINCT]].tolist():
            kind, spelled = self._kinds[self._numbers[column]], spellings[at : at + size].tobytes()
            try:
                text = spelled.decode().strip() if kind in TEXTS else _spell(spelled, kind)
            except UnicodeDecodeError:
                return False
            found.setdefault(column, []).append(text)
        for column, texts in found.items():
            number = self._numbers[column]
            added = self._terms[number].effects_of(texts)
            end = column + self._described["codes"][number] + 1
            self._effects[end - len(texts) : end] = added
            self._has_unknown[number] |= math.isnan(added.sum())
        return True


def _spell(word: bytes, kind: str) -> str:
    number = int.from_bytes(word, "little", signed=kind != "UInt64")
    return ("true" if number else "false") if kind == "Boolean" else str(number)
