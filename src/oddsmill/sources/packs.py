"""Several columns of few values as the digits of one code, which takes less room and time."""

import functools
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, Integers, Shorts, allocate, filled
from oddsmill.kernels.digits import add_digits
from oddsmill.kernels.pages import dictionaries, layouts
from oddsmill.kernels.text_digits import RARE, ROOM, add_texts
from oddsmill.sources.arrays import whole_pages
from oddsmill.sources.encoded import BYTES_PER_VALUE
from oddsmill.sources.source import Chunks
from oddsmill.sources.values import Coded

# Tables with an entry for each code should be small beside the rows. On more than 500, NumPy would
# also hand the interpreter to another thread, which takes longer than the work.
MOST_CODES, ROWS_A_CODE = 500, 64
# So many columns wait to be added together, while they are still in the cache.
MOST_WAITING = 8


class Pack:
    """Each of its columns has one of the `bases` as its number of values. The first is lowest."""

    def __init__(self, rows: int) -> None:
        self.size, self.bases = 1, list[int]()
        self.codes, self._waiting = filled(rows, 0, np.uint16), list[tuple[Codes, int]]()
        self._taken: tuple[Any, Shorts] | None = None

    def add(self, coded: Coded) -> int:
        """Return the number of the column's digit."""
        if not isinstance(coded, Digit):
            self._waiting.append((coded.codes, self.size))
        self.bases.append(len(coded.values))
        self.size *= len(coded.values)
        return len(self.bases) - 1

    def settle(self) -> None:
        if waiting := self._waiting:
            given = [n for codes, unit in waiting for n in (codes.ctypes.data, unit)]
            add_digits(np.array(given), self.codes)
            waiting.clear()

    def take(self, rows: Any) -> Shorts:
        """Return the codes of some rows, as one array for all columns that ask in turn."""
        if self._taken is None or self._taken[0] is not rows:
            self.settle()
            self._taken = rows, self.codes[rows]
        return self._taken[1]


class Digit(Coded):
    """A column that was read straight into a pack. Its own codes are made only if asked for."""

    def __init__(self, values: list[str | None], has_nulls: bool, pack: Pack) -> None:
        vars(self).update(values=values, has_nulls=has_nulls)
        self._pack, self._unit = pack, pack.size
        self.place = pack, pack.add(self)

    @functools.cached_property
    def codes(self) -> Codes:
        return np.asarray(self._pack.codes // self._unit % len(self.values), np.int32)


class Packs:
    """Those of one partition. Add every column before taking any codes."""

    def __init__(self, rows: int) -> None:
        self._rows, self._packs, self._columns = rows, list[Pack](), 0
        self._most = min(rows // ROWS_A_CODE, MOST_CODES)
        # A recent text is known by an address in what is held here, or by its column's number.
        self._recent, self._held = np.zeros(0, np.int64), list[Any]()

    def add(self, coded: Coded) -> tuple[Pack, int]:
        """Return the first pack that has room for a column, and the number of its digit."""
        if isinstance(coded, Digit):
            return coded.place
        pack = self._with_room(len(coded.values))
        digit, self._columns = pack.add(coded), self._columns + 1
        for each in () if self._columns % MOST_WAITING else self._packs:
            each.settle()
        return pack, digit

    def read(self, chunks: Chunks) -> Digit | None:
        """Add a column of Arrow's text, unless it has many values or is damaged."""
        if not len(self._recent):
            size = dictionaries.RECENT_FIELDS << dictionaries.MOST_RECENT_BITS
            self._recent = filled(size, 0, np.int64)
        pages, _ = whole_pages([chunks], self._held)
        values, used = np.empty(MOST_CODES, layouts.VALUE), np.zeros(4, np.int64)
        spellings = np.empty(MOST_CODES * BYTES_PER_VALUE, np.uint8)
        used[dictionaries.COLUMN] = len(self._held)
        slots = np.zeros(4 << MOST_CODES.bit_length(), np.int32)
        given: list[Any] = [
            pages,
            np.empty(1, layouts.PAGE),
            slots,
            values,
            spellings,
            used,
            self._recent,
        ]
        nulls = sum(chunk.null_count for chunk in chunks)
        given += [allocate(2 * ROOM, np.int32), RARE * (self._rows - nulls) <= self._rows]
        # As a pack's highest digit it needs no base yet, and can be taken out again. The first rows
        # mostly show all of its values. If a later one does not fit, it gets a pack of its own.
        base = 2
        while True:
            pack = self._with_room(base)
            room = self._most // pack.size if pack.bases else MOST_CODES
            done = add_texts(*given, pack.size, room, pack.codes)  # type: ignore[call-arg]
            base = int(used[dictionaries.LAST_CODE]) + 1
            if done == self._rows and (texts := _spell(values[: base - 1], spellings)) is not None:
                return Digit([None, *texts], nulls > 0, pack)
            pack.codes[:done] %= pack.size
            if base <= room or not pack.bases:
                return None
            base = MOST_CODES if done else base

    def _with_room(self, base: int) -> Pack:
        roomy = (each for each in self._packs if each.size * base <= self._most or not each.bases)
        if (pack := next(roomy, None)) is None:
            self._packs.append(pack := Pack(self._rows))
        return pack


def _spell(values: layouts.Values, spellings: Bytes) -> list[str] | None:
    try:
        return [spellings[at : at + size].tobytes().decode() for *_, at, size in values.tolist()]
    except UnicodeDecodeError:
        return None


@functools.lru_cache(maxsize=256)
def digits(bases: tuple[int, ...]) -> list[Integers]:
    """Return each digit of all the codes of a pack."""
    return list(np.indices(bases[::-1]).reshape(len(bases), -1)[::-1])
