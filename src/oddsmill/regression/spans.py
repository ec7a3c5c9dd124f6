"""Where a predictor's numbers lie, and whether one of them is a code for a missing value."""

import bisect
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import ConstFloats, Floats, Integers, allocate
from oddsmill.kernels.extents import FIELDS, GUESSES, SOME_ROWS, find_ends, find_spans
from oddsmill.kernels.vectors import WIDTH
from oddsmill.model.ranges import Ends
from oddsmill.system.classes import dataclass

_NINES = [10**digits - 1 for digits in range(1, 10)]
_KIN = [
    *_NINES,
    *(nines - less for nines in _NINES[1:5] for less in (1, 2, 3, 4)),
    *(digit * nines // 9 for nines in _NINES[1:4] for digit in (6, 7, 8)),
    *(nines + tail for nines in _NINES[:5] for tail in (0.9, 0.99)),
    *range(990, 995),
]
_USUAL = [*_KIN, *(-code for code in _KIN), *range(-8, 0)]
_USUAL += [2**15 - 1, -(2**15), 2**16 - 1, 2**31 - 1, -(2**31)]
CODES = frozenset([*_USUAL, *np.array(_USUAL, np.float32).tolist()])
# Further marks, about a tenth apart, show where the bulk of the values ends. They have only
# seven leading bits, by which `find_spans` tells numbers apart.
_FRACTIONS, _EXPONENTS = np.frexp(np.round(np.geomspace(1, 1e10, 240)))
_STEPS = np.ldexp(np.round(_FRACTIONS * 128) / 128, _EXPONENTS)
# Beyond those, a few keep an extreme number out of the span of the others.
_LEAPS = np.ldexp(1.0, [-64, -48, -32, -16, 48, 64, 80, 96])
MARKS = np.unique([*CODES, 0, *_STEPS, *-_STEPS, *_LEAPS, *-_LEAPS, math.inf])
_EDGES = np.column_stack([MARKS, np.nextafter(MARKS, math.inf)]).ravel()
_CODES = np.array([-math.inf, *sorted(CODES)])
_CODE_SPANS = _EDGES.searchsorted(_CODES[1:], "right")
FEW_VALUES, FEW_ROWS, FEW_SPANS = 10, 32, 4
# So many rows on one code are a pile, which a quarter as many values nearby do not explain.
PILE, STRAYS = 5, 0.25
MOSTLY = 0.75  # If this share of the numbers is whole, the others do not make their steps finer.
# Beside a value this many of their spreads away, rounding hides how the others differ.
FARTHEST = 400_000


class Span(NamedTuple):
    least: float
    most: float
    rows: int


class Skim(NamedTuple):
    """All that a plain slope needs to know of numbers that are not whole, and hold no code."""

    least: float
    most: float
    rows: int
    totals: list[float]

    @property
    def ends(self) -> tuple[float, float]:
        return self.least, self.most

    @classmethod
    def of(cls, values: ConstFloats) -> "Skim | None":
        least, most = find_ends(values, _CODES, totals := np.zeros(WIDTH))
        first = np.sort(values[:FEW_ROWS])
        # An extreme value is judged among the others, so those must be counted.
        if not least <= most or most - least > FARTHEST * (
            first[-len(first) // 4] - first[len(first) // 4]
        ):
            return None
        return cls(least, most, len(values), totals.tolist())


@dataclass
class Spans:
    """The numbers on each of MARKS and between two. Where they are `few`, each one too."""

    least: Floats = field(default_factory=lambda: np.full(2 * len(MARKS), math.inf))
    most: Floats = field(default_factory=lambda: np.full(2 * len(MARKS), -math.inf))
    rows: Integers = field(default_factory=lambda: np.zeros(2 * len(MARKS), np.int64))
    totals: list[float] = field(default_factory=list)
    are_whole: bool = True
    few: set[float] | None = field(default_factory=set)
    uncounted: int = 0

    @classmethod
    def of(cls, values: ConstFloats) -> "Spans | None":
        """Return None if a value may not be finite."""
        (spans := cls()).add(values)
        return spans if all(map(math.isfinite, spans.totals)) else None

    @property
    def ends(self) -> tuple[float, float]:
        return float(self.least.min()), float(self.most.max())

    @property
    def values(self) -> Floats:
        """Some values that occur, rising: the ends of each span."""
        filled = self.rows.nonzero()[0]
        return np.array(sorted({*self.least[filled].tolist(), *self.most[filled].tolist()}))

    @property
    def mean(self) -> float:
        return math.fsum(self.totals) / (int(self.rows.sum()) + self.uncounted)

    @property
    def has_code(self) -> bool:
        return bool(self.rows[_CODE_SPANS].any())

    @property
    def has_extremes(self) -> bool:
        """Tell if a few values lie so far from all others that a fit would miss their slope."""
        if self.rows.sum() < 20:  # as where only the ends were counted
            return False
        filled = self.rows.nonzero()
        least, most, rows = self.least[filled], self.most[filled], self.rows[filled]
        # The others are a run of spans that holds at least nine rows in ten.
        lows = np.flatnonzero(rows.cumsum() - rows <= rows.sum() / 20)[:, None]
        highs = np.flatnonzero(rows.cumsum() >= rows.sum() * 0.95)
        gaps = np.concatenate([[0], least[1:] - most[:-1], [0]])
        spreads, beyond = most[highs] - least[lows], np.maximum(gaps[highs + 1], gaps[lows])
        # If the far values are the more varied, the run is a floor, such as a limit of detection.
        is_floor = len(rows) - (run := highs - lows + 1) > np.maximum(run, FEW_SPANS)
        return bool(((spreads > 0) & (beyond > FARTHEST * spreads) & ~is_floor).any())

    def near(self, percentiles: Sequence[int]) -> dict[int, float]:
        """Return a value near each percentile: the outer end of the span that holds it."""
        totals, shares = self.rows.cumsum(), np.divide(percentiles, 100)
        spans = totals.searchsorted(shares * totals[-1])
        found = np.where(shares > 0.5, self.most[spans], self.least[spans])
        return dict(zip(percentiles, found.tolist(), strict=True))

    def add(self, values: ConstFloats) -> None:
        room = allocate(GUESSES + SOME_ROWS, np.uint16), allocate(FIELDS * len(_EDGES), np.int64)
        found: list[Any] = [*room, self.least, self.most, self.rows, totals := np.zeros(WIDTH)]
        self.are_whole &= find_spans(values, _EDGES, *found)
        self.totals += totals.tolist()
        filled = self.rows.nonzero()[0][: FEW_VALUES + 1]
        ends = {*self.least[filled].tolist(), *self.most[filled].tolist()}
        # The first rows mostly show that there are many, and spare a sort of all.
        for some in (values[:SOME_ROWS], values):
            if len(ends) <= FEW_VALUES and (self.least < self.most).any():
                ends |= set(np.unique(some)[: FEW_VALUES + 1].tolist())
        self._note(ends)

    def add_ends(self, skims: Sequence[Skim]) -> None:
        """Of these rows, only the two ends are counted in their spans."""
        ends = [min(skim.least for skim in skims), max(skim.most for skim in skims)]
        for end, span in zip(ends, _EDGES.searchsorted(ends, "right").tolist(), strict=True):
            self.least[span] = min(self.least[span], end)
            self.most[span] = max(self.most[span], end)
            self.rows[span] += 1
        self.totals += (total for skim in skims for total in skim.totals)
        self.are_whole, self.few = False, None
        self.uncounted += sum(skim.rows for skim in skims) - 2

    def merge(self, later: "Spans") -> None:
        self.least = np.minimum(self.least, later.least)
        self.most = np.maximum(self.most, later.most)
        self.rows += later.rows
        self.totals += later.totals
        self.are_whole &= later.are_whole
        self._note(later.few)

    def check_for_codes(self, column: str, given: Ends | None) -> None:
        """Refuse a usual code for a missing value that lies far from all other values.

        On a side where a limit was `given`, every value inside it is meant.
        """
        if not self.has_code:
            return
        filled = self.rows.nonzero()
        spans = list(
            map(Span, *(part[filled].tolist() for part in (self.least, self.most, self.rows)))
        )
        codes = [span for span in spans if span.least == span.most and span.least in CODES]
        middle = spans[np.searchsorted(np.cumsum([s.rows for s in spans]), self.rows.sum() / 2)]
        if len(codes) == len(spans):
            codes.remove(middle)
        codes = [code for code in codes if not given or given[code > middle] is None]
        others = [span for span in spans if span not in codes]
        # A code that lies near the others is one of them, and may bring the next code near.
        while near := [code for code in codes if not self._is_far(code, others)]:
            others, codes = sorted(others + near), [code for code in codes if code not in near]
        if codes:
            code = max(codes, key=lambda span: span.rows)
            raise InputError(
                f"In {column!r}, {code.rows:,} of the rows hold {code.least:.10g}, which stands "
                "apart from the other values and often means 'missing'. If it does, add "
                f"`blank={{{column!r}: {code.least:.10g}}}`. If not, give the column's limits with "
                f"`range={{{column!r}: ('LOW', 'HIGH')}}`."
            )

    def check_for_extremes(self, column: str) -> None:
        if self.has_extremes:
            raise InputError(
                f"Some numbers in {column!r} lie over {FARTHEST:,} times as far from the others as "
                "those do from each other, so no slope can be fitted. Correct them, leave them out "
                f"with `range={{{column!r}: ('LOW', 'HIGH')}}`, or add `log={column!r}`."
            )

    def _is_far(self, code: Span, others: list[Span]) -> bool:
        strays, at = min(STRAYS * code.rows, _rows_of(others) / 20), bisect.bisect(others, code)
        below, above = (_without_strays(side, strays) for side in (others[:at][::-1], others[at:]))
        gaps = [code.least - span.most for span in below[:1]]
        gap = min(gaps + [span.least - code.least for span in above[:1]])
        bulk = max(below[::-1], above, key=_rows_of)
        least, most = bulk[0].least, bulk[-1].most
        spacing, is_pile = self._spacing(least, most), code.rows >= PILE
        if code.least < 0 <= least and not below and (is_pile or not self._are_mostly_whole):
            # Beside a count's 0, only its size can set a pile apart from a tail.
            nearest = others[at]
            dwarfs = nearest.least == 0 and code.rows > 2 * nearest.rows + 3 * math.sqrt(code.rows)
            return dwarfs or nearest.least - code.least > spacing
        if gap <= 2 * spacing:
            return False
        if below and above:
            return gap > (most - least) * (0.5 if is_pile else 2)
        return gap > (most - least) / (10 if is_pile else 4 if code.least == -1 else 1)

    def _spacing(self, least: float, most: float) -> float:
        """Return how far apart neighbouring values are between these ends. -1 and 1 are a pair."""
        if self.few is None:
            return float(self._are_mostly_whole)
        values = sorted(value for value in self.few if least <= value <= most)
        gaps = [high - low for low, high in itertools.pairwise(values)] or [2]
        return max(*gaps, self._are_mostly_whole)

    @property
    def _are_mostly_whole(self) -> bool:
        """The commonest span has no say, since it may be a pile of zeros or an imputed mean."""
        filled = self.rows.argsort()[-np.count_nonzero(self.rows) : -1]
        ends, rows = np.array([self.least[filled], self.most[filled]]), self.rows[filled]
        return bool(rows[(ends % 1 == 0).all(axis=0)].sum() >= MOSTLY * rows.sum())

    def _note(self, more: set[float] | None) -> None:
        found = None if self.few is None or more is None else self.few | more
        self.few = found if found is not None and len(found) <= FEW_VALUES else None


def _without_strays(outwards: list[Span], strays: float) -> list[Span]:
    """Drop the nearest spans, for as long as they hold no more than `strays` rows in all."""
    totals = itertools.accumulate(span.rows for span in outwards)
    return outwards[len(list(itertools.takewhile(lambda total: total <= strays, totals))) :]


def _rows_of(spans: list[Span]) -> int:
    return sum(map(operator.itemgetter(2), spans))
