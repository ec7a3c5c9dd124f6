"""CSV, TSV and Excel files. Every cell is read as text, so 007 stays 007."""

import collections
import copy
import functools
import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import polars as pl
import pyarrow as pa

from oddsmill.cells import dates, numbers
from oddsmill.cells.inference import Inspection
from oddsmill.cells.levels import LOOSE_MARKERS, YES_OR_NO, find_words, keys_of, without_blanks
from oddsmill.kernels.arrays import Codes, allocate
from oddsmill.sources.finding import RecordFile
from oddsmill.sources.needs import Needs
from oddsmill.sources.source import Piece
from oddsmill.sources.text.blocks import TextFile
from oddsmill.sources.text.coding import CodedCells, by_row, code_cells
from oddsmill.sources.text.options import TextOptions

WORD = "yes or no"


class AsLevels(NamedTuple):
    blanks: frozenset[str]

    def __call__(self, values: pl.Series) -> pl.Series:
        return values.clone().scatter(find_words(values.str.strip_chars(), self.blanks), None)


class AsNumbers(NamedTuple):
    mark: str = numbers.POINT
    has_yes_or_no: bool = False

    def __call__(self, values: pl.Series) -> pl.Series:
        plain = numbers.plain_numbers(without_blanks(values), self.mark)
        if self.has_yes_or_no:
            return keys_of(values).replace_strict(YES_OR_NO, default=plain)
        return plain


class TextSource(TextFile):
    """In a model's columns and in numbers, the usual spellings are brought to one form."""

    is_untyped = True

    def __init__(self, found: RecordFile, needs: Needs, options: TextOptions) -> None:
        super().__init__(found, needs, options)
        self._marks: dict[str, set[str]] = {}

    def for_needs(self, needs: Needs) -> "TextSource":
        source = copy.copy(self)
        source._needs = needs
        return source

    def for_model(self, needs: Needs, text: TextOptions) -> "TextSource":
        source = self.for_needs(needs)
        source._options, source._marks = text, {}
        return source

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        return self.read_pieces([Piece(self, start, stop)], columns)

    def read_pieces(self, pieces: Sequence[Piece], columns: Sequence[str]) -> pl.DataFrame:
        read = self._read_respelled(pieces, columns).items()
        return pl.DataFrame({name: values.gather(codes) for name, (values, codes) in read})

    def read_coded(self, pieces: Sequence[Piece], columns: Sequence[str]) -> dict[str, pa.Array]:
        needs, read = self._needs, self._read_respelled(pieces, columns)
        coded = {*needs.predictors, *needs.labels} - {*needs.kept, *needs.measures}
        return {name: by_row(*read[name], name in coded) for name in columns}

    def read_cells(
        self, pieces: Sequence[Piece], columns: Sequence[str], unique: Container[str] = ()
    ) -> CodedCells:
        """Return the cells as they are, from this file and others with its layout."""
        texts = [cast(TextSource, p.source)._read_rows(p.start, p.stop) for p in pieces]
        text = texts[0]
        if texts[1:]:
            text = np.concatenate(texts, out=allocate(sum(map(len, texts)), np.uint8))
        bounds = [0, *itertools.accumulate(piece.rows for piece in pieces)]
        if cells := code_cells(text, self._separator, self.names, columns, bounds, unique):
            return cells
        for piece in pieces:
            piece.source.check_unchanged()
        raise self.damaged("its records cannot be told apart")

    def _read_respelled(
        self, pieces: Sequence[Piece], columns: Sequence[str]
    ) -> dict[str, tuple[pl.Series, Codes]]:
        needs, wanted = self._needs, set(columns)
        levels = wanted.intersection(needs.levels)
        amounts = wanted.intersection(needs.numbers + needs.measures + self._options.numbers)
        unique = wanted.difference(levels, amounts, needs.labels, needs.optional)
        cells = self.read_cells(pieces, columns, unique)
        markers = dict.fromkeys(levels, LOOSE_MARKERS)
        for name, level in self._options.marker_levels:
            if name in levels:
                markers[name] -= {level}
        as_levels = {name: AsLevels(blanks) for name, blanks in markers.items()}
        as_numbers = self._number_readers(cells, pieces, amounts - levels)
        stored = cells.stack.split(cells.stack.values)
        respelled = cells.convert([as_levels | readers for readers in as_numbers])
        return {name: (stored[name], cells.codes[name]) for name in columns} | respelled

    def _number_readers(
        self, cells: CodedCells, pieces: Sequence[Piece], columns: set[str]
    ) -> list[dict[str, AsNumbers]]:
        """Return for each piece how to respell the columns that Polars cannot read as they are."""
        stack = cells.stack.of_columns(columns)
        odd = stack.where(numbers.are_odd(stack.values))
        readers = [{n: AsNumbers() for n, count in odd.count().items() if count} for _ in pieces]
        if len(odd.values):
            flags = numbers.mark_signs(odd.values).drop(numbers.MARKS)
            flags = flags.with_columns(keys_of(odd.values).is_in(YES_OR_NO).alias(WORD))
            for piece, of_piece, signs in zip(
                pieces, readers, cells.signs((odd, flags)), strict=True
            ):
                source = cast(TextSource, piece.source)
                of_piece |= {name: source._as_numbers(name, signs[name]) for name in signs}
        return readers

    def _as_numbers(self, column: str, signs: set[str]) -> AsNumbers:
        reader = AsNumbers(has_yes_or_no=WORD in signs and self._holds_yes_or_no(column))
        if numbers.DOUBTFUL not in signs:
            return reader
        marks = self._marks.get(column) or self._first_marks(column) or self.decimal_marks
        return reader._replace(mark=numbers.settle_mark(signs, marks, column, self.name))

    def _holds_yes_or_no(self, column: str) -> bool:
        values = next(self._each_block([column])).stack.values
        return keys_of(values).is_in([*YES_OR_NO, *LOOSE_MARKERS]).all()

    def _first_marks(self, column: str) -> set[str]:
        """Go by the column's first telling numbers, or else by those of the other columns."""
        others = [c for c in self._needs.numbers + self._needs.measures if c in self.types]
        unknown = [c for c in dict.fromkeys([column, *others]) if c not in self._marks]
        for cells in self._each_block(unknown) if unknown else ():
            flags = numbers.mark_signs(cells.stack.values).select(numbers.MARKS)
            for name, marks in cells.signs((cells.stack, flags))[0].items():
                self._marks.setdefault(name, marks)
            if self._marks.get(column):
                return self._marks[column]
        known = [self._marks.setdefault(name, set()) for name in (column, *others)]
        return known[0] or set[str]().union(*known)

    @functools.cached_property
    def decimal_marks(self) -> set[str]:
        """Those of the first block that has any, in every column that holds only numbers."""
        marks: set[str] = set()
        for cells in self._each_block():
            filled = cells.stack.where(without_blanks(cells.stack.values).is_not_null())
            has_text = filled.holds(~numbers.look_like_numbers(filled.values))
            stack = filled.of_columns({name for name in has_text if not has_text[name]})
            flags = numbers.mark_signs(stack.values)
            if marks := {mark for mark in numbers.MARKS if flags[mark].any()}:
                break
        # Between commas, "1,2" is as likely to be a list, so it raises a doubt and settles nothing.
        is_doubtful = self._separator == numbers.COMMA and numbers.COMMA in marks
        return marks | {numbers.POINT} if is_doubtful else marks

    @functools.cached_property
    def date_orders(self) -> set[str]:
        """The orders of day and month that any column of dates needs."""
        orders, undated = collections.defaultdict[str, set[str]](set), set[str]()
        for cells in self._each_block():
            seen = Inspection(replace(cells.stack, values=without_blanks(cells.stack.values)), {})
            undated |= {name for name, found in seen.evidence.items() if found.dates < found.values}
            for name, signs in cells.signs(*seen.signs)[0].items():
                orders[name] |= signs.intersection(dates.ORDERS)
        return set[str]().union(*(orders[name] for name in orders.keys() - undated))

    def _each_block(self, columns: Sequence[str] = ()) -> Iterator[CodedCells]:
        """Yield the cells as they are, by default of every column whose name is its own."""
        columns = columns or [
            n for n, count in collections.Counter(self.names).items() if count == 1
        ]
        for start, stop in itertools.pairwise(dict.fromkeys(self.bounds)):
            yield self.read_cells([Piece(self, start, stop)], columns)
