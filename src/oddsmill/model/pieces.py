"""Piecewise polynomials. Only sums, products and quotients make them, so all machines agree."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from oddsmill.model.basis import Doubles
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import pl

Knots = tuple[float, ...]
# A jump at a knot is rounding if it is this small beside the coefficients that meet there.
NO_JUMP = 1e-11
_remembered = functools.lru_cache(maxsize=1 << 10)


@dataclass(frozen=True, eq=False)
class Pieces:
    """`table[feature, piece]` holds rising coefficients, in powers of t less the piece's origin.

    An origin near the piece keeps digits that powers of t itself would lose.
    """

    knots: Knots
    table: Doubles
    starts_with_t: bool = False  # the first feature is t itself

    @property
    def origins(self) -> Knots:
        return self.knots[:1] + self.knots or (0.0,)

    def weighed(self, coefficients: Sequence[float]) -> tuple[float, ...]:
        """Describe a weighted sum of the features, as `kernels.transforms` reads it."""
        return _described(self, tuple(coefficients))

    def sum(self, coefficients: Sequence[float]) -> Doubles:
        return np.asarray(sum(c * f for c, f in zip(coefficients, self.table, strict=True)))

    def query(self, coefficients: Sequence[float], t: pl.Expr) -> pl.Expr:
        """Write the sum as papers do: a polynomial, and truncated powers at each knot."""
        rows, origins = self.sum(coefficients), self.origins
        total = _horner(t - origins[0] if origins[0] else t, rows[0])
        noise = NO_JUMP * np.abs(rows).max(axis=0)
        for piece, knot in enumerate(self.knots):
            jump = rows[piece + 1] - _moved(rows[piece], knot - origins[piece])
            for power in np.flatnonzero(np.abs(jump) > noise).tolist():
                past = (t - knot).clip(0) ** power if power > 1 else (t - knot).clip(0)
                total += (past if power else t >= knot) * float(jump[power])
        return total


@_remembered
def _described(pieces: Pieces, coefficients: tuple[float, ...]) -> tuple[float, ...]:
    rows = np.column_stack([pieces.origins, pieces.sum(coefficients)])
    return len(pieces.knots), rows.shape[1] - 2, *pieces.knots, *rows.ravel().tolist()


def _horner(t: pl.Expr, coefficients: Doubles) -> pl.Expr:
    *lower, top = map(float, coefficients[: 2 + len(np.trim_zeros(coefficients[2:], "b"))])
    total = pl.lit(top)
    for coefficient in reversed(lower):
        total = total * t + coefficient if coefficient else total * t
    return total


def _moved(coefficients: Doubles, distance: float) -> Doubles:
    """Return polynomials about an origin that lies further on, by repeated synthetic division."""
    moved, degree = coefficients.copy(), coefficients.shape[-1] - 1
    for lowest in range(degree):
        for power in range(degree - 1, lowest - 1, -1):
            moved[..., power] += distance * moved[..., power + 1]
    return moved


@_remembered
def powers(degree: int) -> Pieces:
    return Pieces((), np.eye(degree + 1)[1:, None])


@_remembered
def truncated_powers(knots: Knots, degree: int) -> Pieces:
    """max(t - knot, 0) ** degree, for each knot."""
    table = np.zeros((len(knots), len(knots) + 1, degree + 1))
    for first, later in itertools.combinations_with_replacement(range(len(knots)), 2):
        table[first, later + 1] = _moved(np.eye(degree + 1)[-1], knots[later] - knots[first])
    return Pieces(knots, table)


@_remembered
def restricted_cubics(knots: Knots) -> Pieces:
    """Harrell, Regression Modeling Strategies (2015), equation 2.25, over the squared span."""
    *cubes, last_but_one, last = truncated_powers(knots, 3).table
    span, gap = knots[-1] - knots[0], knots[-1] - knots[-2]
    table = [np.array([[origin, 1, 0, 0] for origin in knots[:1] + knots])]
    for knot, cube in zip(knots[:-2], cubes, strict=True):
        tail = (last * (knots[-2] - knot) - last_but_one * (knots[-1] - knot)) / gap
        table.append((cube + tail) / (span * span))
        table[-1][-1, 2:] = 0  # The tail is straight, but for rounding.
    return Pieces(knots, np.array(table), starts_with_t=True)


@_remembered
def b_splines(vector: Knots, degree: int, outside: str) -> Pieces:
    """The recursion of Cox and de Boor, on each piece between the boundary knots."""
    knots, at = tuple(sorted({*vector[degree : len(vector) - degree]})), np.array(vector)
    starts = np.array(knots[:-1])
    table = np.zeros((len(at) - 1, len(starts), max(degree, 1) + 1))
    table[..., 0] = (at[:-1, None] <= starts) & (starts < at[1:, None])
    for order in range(1, degree + 1):
        spans = (at[order:] - at[:-order])[:, None, None]
        table = table / np.where(spans > 0, spans, math.inf)
        raised = np.roll(table, 1, axis=2)
        rising = raised + table * (starts - at[:-order, None])[..., None]
        falling = table * (at[order:, None] - starts)[..., None] - raised
        table = rising[:-1] + falling[1:]
    ends = np.array([table[:, 0], _moved(table[:, -1], knots[-1] - knots[-2])])
    ends[..., {"constant": 1, "linear": 2}.get(outside, degree + 1) :] = 0
    return Pieces(knots, np.concatenate([ends[0][:, None], table, ends[1][:, None]], axis=1))
