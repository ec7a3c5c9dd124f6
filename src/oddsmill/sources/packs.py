"""Several columns of few values as the digits of one code, which takes less room and time."""

import functools
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Codes, Integers, Shorts, allocate
from oddsmill.kernels.digits import add_digits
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
        self._codes, self._waiting = allocate(rows, np.uint16), list[tuple[Codes, int]]()
        self._taken: tuple[Any, Shorts] | None = None

    def add(self, coded: Coded) -> int:
        """Return the number of the column's digit."""
        self._waiting.append((coded.codes, self.size))
        self.bases.append(len(coded.values))
        self.size *= len(coded.values)
        return len(self.bases) - 1

    def settle(self) -> None:
        if waiting := self._waiting:
            given = [n for codes, unit in waiting for n in (codes.ctypes.data, unit)]
            add_digits(np.array(given), len(waiting) == len(self.bases), self._codes)
            waiting.clear()

    def take(self, rows: Any) -> Shorts:
        """Return the codes of some rows, as one array for all columns that ask in turn."""
        if self._taken is None or self._taken[0] is not rows:
            self.settle()
            self._taken = rows, self._codes[rows]
        return self._taken[1]


class Packs:
    """Those of one partition. Add every column before taking any codes."""

    def __init__(self, rows: int) -> None:
        self._rows, self._packs, self._columns = rows, list[Pack](), 0

    def add(self, coded: Coded) -> tuple[Pack, int]:
        """Return the first pack that has room for a column, and the number of its digit."""
        most = min(self._rows // ROWS_A_CODE, MOST_CODES) // len(coded.values)
        if (pack := next((each for each in self._packs if each.size <= most), None)) is None:
            self._packs.append(pack := Pack(self._rows))
        digit, self._columns = pack.add(coded), self._columns + 1
        for each in () if self._columns % MOST_WAITING else self._packs:
            each.settle()
        return pack, digit


@functools.lru_cache(maxsize=256)
def digits(bases: tuple[int, ...]) -> list[Integers]:
    """Return each digit of all the codes of a pack."""
    return list(np.indices(bases[::-1]).reshape(len(bases), -1)[::-1])
