"""A column of the source, and the synthetic values that show what the source does with it."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.model.transforms import Curve
from oddsmill.system.classes import dataclass

AROUND = (-0.37, -0.011, 0.011, 0.37)
USUAL_CODES = (-9999, -999, -99, -9, -1, 0, 9, 99, 999, 9999)
SPARE_PROBES = 500
BLANK_SHARE = 0.1
Floats = NDArray[np.float64]
Records = Mapping[str, Sequence[Any]]
Span = tuple[float, float]


@dataclass(frozen=True)
class Column:
    """A factor has `levels`. A number has `cuts` at which it may jump, and may have a `range`.

    The cuts part the number line into pieces: each cut by itself, and the stretches between.
    """

    name: str
    levels: Sequence[Any] = ()
    cuts: Sequence[float] = ()
    range: Span | None = None
    probed: Span | None = None  # where to draw values, if not from the range
    curves: Sequence[Curve] = ()  # without coefficients
    bounds: Span | None = None  # outside which the source may raise an error
    missing: float | None = None  # what the source may take a blank for

    @property
    def bends(self) -> list[float]:
        return sorted({bend for curve in self.curves for bend in curve.breaks})

    def is_defined(self, values: Floats) -> NDArray[np.bool_]:
        """Mark the numbers that every curve takes."""
        taken = [np.isfinite(values), *(curve.takes(values) for curve in self.curves)]
        return np.asarray(np.all(taken, axis=0))

    def is_unstable(self, values: Floats) -> NDArray[np.bool_]:
        """Mark the numbers so near to the pole of a logarithm or power that rounding shows."""
        found = np.zeros(len(values), np.bool_)
        for curve in self.curves:
            shift, power = curve.shift or 0, curve.power or 0
            if curve.log or power < 0 or power % 1:
                distances = np.abs(values + shift)
                found |= (distances > 0) & (distances < 1e-4 * abs(shift) + 1e-30)
        return found

    def allowed(self, values: Any, avoid: Collection[int] = ()) -> Floats:
        """Return the numbers that the source can be asked about. `avoid` names pieces."""
        numbers = np.array(values, float)
        low, high = self.bounds or (-math.inf, math.inf)
        # The source may round its way past a bound that is a transformed knot.
        inside = (low < numbers - 1e-12 * np.abs(numbers)) & (
            numbers + 1e-12 * np.abs(numbers) < high
        )
        inside &= self.is_defined(numbers) & ~self.is_unstable(numbers)
        return np.asarray(numbers[inside & ~np.isin(self.places(numbers), list(avoid))])

    @property
    def edges(self) -> list[float]:
        """A jump may come at a cut, as for >=, or just above it, as for >."""
        return sorted({edge for cut in self.cuts for edge in (cut, math.nextafter(cut, math.inf))})

    @property
    def near_cuts(self) -> list[float]:
        """Values around a cut, even one outside the range, tell a bend there from a jump."""
        around = [cut + (abs(cut) + 1) * share for cut in self.cuts for share in AROUND]
        return around + list(map(_below, self.cuts)) + self.edges

    def places(self, values: Any) -> NDArray[np.intp]:
        """Return the level or the piece of each value."""
        if self.levels:
            places = {spell(level): place for place, level in enumerate(self.levels)}
            return np.array([places.get(spell(value), -1) for value in values], np.intp)
        return np.searchsorted(self.edges, np.asarray(values, float), "right")

    @property
    def place_count(self) -> int:
        return len(self.levels) or len(self.edges) + 1

    def domain(self, predicted: Floats) -> list[Span]:
        """Return the stretches of the range that hold some `predicted` value, ends included."""
        starts, ends = [-math.inf, *self.edges], [*map(_below, self.edges), math.inf]
        low, high = self.range or (-math.inf, math.inf)
        stretches: list[Span] = []
        for piece in sorted(set(self.places(predicted).tolist())):
            start, end = max(starts[piece], low), min(ends[piece], high)
            if start > end:
                continue
            if stretches and stretches[-1][1] == _below(start):
                start = stretches.pop()[0]
            stretches.append((start, end))
        return stretches

    def draw(self, rows: int, generator: np.random.Generator, avoid: Collection[int]) -> list[Any]:
        """Return values that meet each level or piece equally often, and then some spare ones.

        The spare numbers find what a formula does not spell out. `avoid` names pieces to leave out.
        """
        if self.levels:
            places = generator.integers(len(self.levels), size=rows + 2 * SPARE_PROBES)
            return [self.levels[place] for place in places]

        low, high = self.probed or self.range or (-1.0, 1.0)
        usual = generator.uniform(low, high, SPARE_PROBES)
        # Knots may crowd into a small part of the range, so each stretch gets its share.
        marks = np.array(sorted({low, high, *self.bends}))
        between = np.interp(generator.uniform(0, len(marks) - 1, 200), range(len(marks)), marks)
        curved = [*between, *marks] if self.curves else []
        pool = self.allowed([*self.near_cuts, *usual[:50], *curved], avoid)
        pieces = self.places(pool)
        chances = 1 / np.bincount(pieces)[pieces]
        values = list(generator.choice(pool, rows, p=chances / chances.sum()))
        whole = {*np.linspace(low, high, SPARE_PROBES - len(USUAL_CODES)).round(), *USUAL_CODES}
        for spare in (usual, sorted(number for number in whole if low <= number <= high)):
            numbers = np.resize([*self.allowed(spare, avoid), *pool], SPARE_PROBES)
            values += list(generator.permutation(numbers))
        if self.missing is not None:
            return list(np.where(generator.random(len(values)) < BLANK_SHARE, math.nan, values))
        return values


def describe_domain(stretches: list[Span]) -> tuple[dict[str, Any], list[Span]]:
    """Return a term's keys, and the two cuts of each band left out. A lone number is a blank."""
    ends = [end if math.isfinite(end) else None for end in (stretches[0][0], stretches[-1][1])]
    between = [(math.nextafter(a[1], math.inf), b[0]) for a, b in itertools.pairwise(stretches)]
    blanks = [start for start, stop in between if start == _below(stop)]
    keys = {"range": None if ends == [None, None] else ends, "blanks": blanks or None}
    return keys, [gap for gap in between if gap[0] not in blanks]


def spell(value: Any) -> str:
    """Return a level as text. A blank of any library is ''."""
    if value is None or type(value).__name__ == "NAType" or value != value:
        return ""
    if isinstance(value, float | np.floating):
        return np.format_float_positional(value, trim="-")
    return str(value).strip()


def to_numbers(cells: Sequence[Any]) -> Floats:
    try:
        return np.array(cells, float)
    except (TypeError, ValueError):
        return np.array([cell if spell(cell) else math.nan for cell in cells], float)


def _below(number: float) -> float:
    return math.nextafter(number, -math.inf)
