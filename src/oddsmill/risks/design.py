"""A design matrix that lists each row's features, as `kernels.sparse` describes."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddsmill.kernels import dense, sparse
from oddsmill.kernels.arrays import (
    Bytes,
    Codes,
    ConstFloats,
    Floats,
    Integers,
    Shorts,
    allocate,
    filled,
)
from oddsmill.kernels.digits import add_codes, look_up
from oddsmill.kernels.patterns import find_starts, take_entries, take_lengths
from oddsmill.system.classes import dataclass

MOST_FEATURES = 1 << 16
# A block's columns are all held at once while it is encoded, and its working arrays fit the cache.
BLOCK_CELLS, BLOCK_ROWS = 1 << 22, (1 << 16) - 32

# A product of variables, each with the place of a level or of a numeric feature.
Feature = tuple[tuple[int, int], ...]


class Categories(NamedTuple):
    """Row `i` has the level `levels[codes[i]]`."""

    codes: Shorts
    levels: NDArray[np.integer[Any]]

    def narrowed(self, count: int) -> "Categories":
        """Return the same, with about as few codes as there are levels."""
        if len(self.levels) <= 2 * count:
            return self
        places = allocate(len(self.codes), np.uint16)
        add_codes(self.codes, self.levels.astype(np.uint16), True, places)
        return Categories(places, np.arange(count))


def as_categories(places: NDArray[np.integer[Any]], count: int) -> Categories:
    return Categories(places.astype(np.uint16), np.arange(count))


def combination_tables(factors: Iterable[tuple[Categories, int]]) -> list[Categories]:
    """Return parts whose sum numbers the combinations of some factors, each of so many levels.

    The first factor changes fastest. Those that share their codes make one part.
    """
    parts: dict[int, Categories] = {}
    unit = 1
    for (codes, levels), count in factors:
        before = parts[id(codes)].levels if id(codes) in parts else 0
        parts[id(codes)] = Categories(codes, before + levels * unit)
        unit *= count
    return list(parts.values())


Values = Categories | Sequence[ConstFloats]


class Selection(NamedTuple):
    """Some features of a block, from the intercept on, in compressed sparse rows."""

    starts: Codes
    places: Shorts
    values: Floats

    @classmethod
    def allocate(cls, rows: int, most: int, has_values: bool) -> "Selection":
        values = allocate(most if has_values else 0, np.float64)
        return cls(allocate(rows + 1, np.int32), allocate(most, np.uint16), values)

    def quadratic_forms(self, matrix: ConstFloats) -> Floats:
        out = allocate(len(self.starts) - 1, np.float64)
        sparse.quadratic_forms(*self, matrix.ravel(), out)
        return out

    def add_squares(self, weights: Floats, matrix: Floats) -> None:
        sparse.add_cross_products(
            *self, weights, weights, np.zeros(math.isqrt(len(matrix))), matrix
        )

    def by_unit(self, members: Codes, weights: Floats, sizes: Codes, features: int) -> "Selection":
        most = int(np.diff(self.starts).take(members).sum())
        units, latest = Selection.allocate(len(sizes), most, True), np.full(features, -1, np.int32)
        sparse.sum_units(*self, members, weights, sizes, latest, *units)
        return units


NO_NUMBERS = np.zeros(0)
NO_SELECTION = Selection(np.zeros(0, np.int32), np.zeros(0, np.uint16), NO_NUMBERS)


class Columns(NamedTuple):
    """Features that every row has: each is a block's column, as (x - centre) / scale."""

    features: Integers
    places: Integers
    centres: Floats
    scales: Floats

    def part(self, features: Integers) -> "Columns":
        """Return those of the features that are among these, in their order."""
        at = np.nonzero(features[:, None] == self.features)[1]
        return Columns(self.features[at], self.places[at], self.centres[at], self.scales[at])

    def weighed(self, block: "Block", effects: Any) -> tuple[Integers, Bytes, Floats, Floats]:
        """Return their addresses, kinds, centres and slopes, for `kernels.dense`."""
        found = block.addresses[self.places], block.kinds[self.places]
        return *found, self.centres, effects[self.features] / self.scales


@dataclass(frozen=True)
class Block:
    """The features of some consecutive `rows`."""

    rows: slice
    entries: Shorts
    lengths: Shorts
    carriers: Codes
    numbers: Floats
    columns: Columns
    dense: Sequence[NDArray[Any]]
    width: int | None  # as in `Encoding`

    @property
    def listed(self) -> tuple[Shorts, Shorts, Codes, Floats]:
        return self.entries, self.lengths, self.carriers, self.numbers

    @functools.cached_property
    def starts(self) -> Integers:
        """Each row's first entry, and the end."""
        find_starts(self.lengths, starts := allocate(len(self.lengths) + 1, np.int64))
        return starts

    @functools.cached_property
    def addresses(self) -> Integers:
        return np.array([column.ctypes.data for column in self.dense], np.int64)

    @functools.cached_property
    def kinds(self) -> Bytes:
        return np.array([dense.KINDS.index(column.dtype) for column in self.dense], np.uint8)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "addresses"}

    def take(self, rows: Codes) -> "Block":
        if all(column.itemsize == 8 for column in self.dense):
            return take_from([(self, rows)])
        # As float64, a frame's small integers would take up to eight times the room.
        places = rows.astype(np.intp)
        columns = [column.take(places) for column in self.dense]
        return replace(take_from([(replace(self, dense=()), rows)]), dense=columns)

    def times(self, effects: ConstFloats) -> Floats:
        out = self.times_listed(effects)
        if self.dense:
            dense.add_slopes(*self.columns.weighed(self, effects), out)
        return out

    def times_listed(self, effects: ConstFloats) -> Floats:
        out = allocate(len(self.lengths), np.float64)
        sparse.multiply(*self.listed, effects, out)
        return out

    def select(self, slots: Codes) -> Selection:
        """`slots[feature]` is its place among those selected, or negative to leave it out."""
        rows, columns = len(self.lengths), self.columns.part(np.flatnonzero(slots >= 0))
        most = rows * (1 + len(columns.places)) + len(self.entries)
        selected = Selection.allocate(rows, most, bool(len(self.numbers) + len(columns.places)))
        given: list[Any] = [*self.listed, slots, *columns.weighed(self, np.ones(len(slots)))]
        given += [slots[columns.features], *selected]
        sparse.select_features(*given)
        return selected


def take_from(parts: Sequence[tuple[Block, Codes]]) -> Block:
    """Make one block of some rows of several."""
    first, size, at = parts[0][0], sum(len(rows) for _, rows in parts), 0
    lengths = np.full(size, first.width or 0, np.uint16)
    entries, numbers = [first.entries[:0]], [first.numbers[:0]]
    columns = allocate(len(first.dense) * size, np.float64)
    for block, rows in parts:
        if block.width:
            entries.append(block.entries.reshape(-1, block.width).take(rows, axis=0).ravel())
        elif len(block.entries):
            entries.append(allocate(take_lengths(block.lengths, rows, lengths[at:]), np.uint16))
            take_entries(block.entries, block.starts, rows, entries[-1])
        if len(block.numbers):
            numbers.append(block.numbers.reshape(len(block.lengths), -1).take(rows, axis=0).ravel())
        if len(columns):
            dense.take_rows(block.addresses, block.kinds, rows, size, columns[at:])
        at += len(rows)
    listed: dict[str, Any] = {
        "entries": entries[1] if len(entries) == 2 else np.concatenate(entries),
        "numbers": np.concatenate(numbers),
    }
    return replace(
        first, lengths=lengths, dense=[*columns.reshape(len(first.dense), size)], **listed
    )


class Encoding:
    """Numbers features in the order given. The first is the intercept, `()`.

    `level_counts` lists the variables that are categorical. A number that has a centre and a scale
    among the `scalings` is, by itself, a dense column.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        level_counts: Mapping[int, int],
        scalings: Mapping[tuple[int, int], tuple[float, float]] | None = None,
    ) -> None:
        assert features[0] == () and len(features) <= MOST_FEATURES  # noqa: PT018
        self.features, self._scalings = features, scalings or {}
        self.is_dense = np.array([len(f) == 1 and f[0] in self._scalings for f in features])
        self._dense = [feature[0] for feature in itertools.compress(features, self.is_dense)]
        pairs = np.array([self._scalings[part] for part in self._dense], float).reshape(-1, 2)
        self.columns = Columns(
            np.flatnonzero(self.is_dense), np.arange(len(pairs)), *pairs.T.copy()
        )
        # A row has at most one feature of each source: some factors and some numbers.
        self._sources: dict[tuple[tuple[int, ...], Feature], Shorts] = {}
        self._products: dict[Feature, int] = {}
        self._carriers = np.full(len(features), -1, np.int32)
        for number, feature in enumerate(features):
            if not feature or self.is_dense[number]:
                continue
            levels = {variable: level for variable, level in feature if variable in level_counts}
            factors = tuple(levels)
            numbers = tuple(part for part in feature if part[0] not in level_counts)
            if (factors, numbers) not in self._sources:
                shape = [level_counts[variable] for variable in factors]
                self._sources[factors, numbers] = np.zeros(shape, np.uint16)
            self._sources[factors, numbers][tuple(levels.values())] = number
            if numbers:
                self._carriers[number] = self._products.setdefault(numbers, len(self._products))
        self.block_rows = min(BLOCK_CELLS // max(len(self._sources), 1), BLOCK_ROWS)
        # The length of every row's list, if they have one length and all their values are 1.
        self.lists_ones = not self._products
        is_even = self.lists_ones and all(table.all() for table in self._sources.values())
        self.width = len(self._sources) if is_even else None

    def slots(self, features: Any) -> Codes:
        """Return the slots that give these features, from the intercept on, a matrix's rows."""
        slots = np.full(len(self.features), -1, np.int32)
        slots[features] = np.arange(len(features))
        return slots

    def encode(self, values: Mapping[int, Any], rows: int) -> list[Block]:
        """Take the `Values` of each variable."""
        sources, narrowed = [], functools.cache(lambda n, count: values[n].narrowed(count))
        for (factors, _), table in self._sources.items():
            read = [values[variable] for variable in factors]
            read = list(map(narrowed, factors, table.shape)) if factors[1:] else read
            sources.append(([f.codes for f in read], table[np.ix_(*(f.levels for f in read))]))
        size = self.block_rows
        parts = [slice(at, min(at + size, rows)) for at in range(0, rows, size)]
        columns = [np.ascontiguousarray(values[v][at]) for v, at in self._dense]
        widths = filled(min(size, rows), self.width or 0, np.uint16)
        blocks = [self._block(sources, values, columns, widths, part) for part in parts]
        # Asking each block's columns where they lie would take longer than all else here.
        sizes = np.array([column.itemsize for column in columns], np.int64)
        for block in blocks[1:] if columns else ():
            addresses = blocks[0].addresses + block.rows.start * sizes
            vars(block).update(addresses=addresses, kinds=blocks[0].kinds)
        return blocks

    def _block(
        self,
        sources: list[tuple[list[Shorts], Shorts]],
        values: Mapping[int, Any],
        columns: list[NDArray[Any]],
        widths: Shorts,
        rows: slice,
    ) -> Block:
        def scaled(variable: int, place: int) -> Any:
            centre, scale = self._scalings.get((variable, place), (None, None))
            number = values[variable][place][rows]
            return number if scale is None else (number - centre) / scale

        size = rows.stop - rows.start
        features = allocate(len(sources) * size, np.uint16)
        for at, (codes, table) in enumerate(sources):
            if codes:
                width = table.shape[1] if codes[1:] else 0
                pair = codes[0][rows], codes[-1][rows]
                look_up(*pair, table.ravel(), width, len(sources), features[at:])
            else:
                features[at :: len(sources)] = table
        entries, lengths = features, widths[:size]
        if self.width is None:
            entries = allocate(int(np.count_nonzero(features)) + 1, np.uint16)
            sparse.list_features(features, entries, lengths := allocate(size, np.uint16))
            entries = entries[:-1]
        numbers = allocate(size * len(self._products), np.float64) if self._products else NO_NUMBERS
        for product, column in self._products.items():
            with np.errstate(all="ignore"):
                parts = (scaled(*part) for part in product)
                numbers[column :: len(self._products)] = math.prod(parts)
        columns = [column[rows] for column in columns]
        return Block(
            rows, entries, lengths, self._carriers, numbers, self.columns, columns, self.width
        )
