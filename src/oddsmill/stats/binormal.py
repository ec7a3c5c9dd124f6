"""Binormal ROC curves. Controls are N(0, 1), and cases N(a / b, 1 / b**2).

The conventional curve flags values above a cut z. The proper one (Metz and Pan) flags those whose
likelihood ratio is above that at z. The ratio turns at -ab / (1 - b**2), so the mirror image of z
about that point is a second cut.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.system.classes import dataclass

Floats = NDArray[np.float64]
KINDS = ("conventional", "proper")
_erfc = np.frompyfunc(math.erfc, 1, 1)


def ndtr(deviates: Any) -> Floats:
    """The normal distribution function. Importing SciPy's takes longer than most runs use it."""
    with np.errstate(under="ignore"):
        return 0.5 * np.asarray(_erfc(deviates * -math.sqrt(0.5)), np.float64)


@dataclass(frozen=True)
class Binormal:
    kind: str
    a: float
    b: float

    @property
    def is_folded(self) -> bool:
        return self.kind == "proper" and self.b != 1

    @property
    def turn(self) -> float:
        return -self.a * self.b / (1 - self.b**2)

    @property
    def area(self) -> float:
        distance = self.a / math.hypot(1, self.b)
        if not self.is_folded:
            return float(ndtr(distance))
        from scipy.special import owens_t

        return float(1 - 2 * owens_t(distance, 2 * self.b / abs(1 - self.b**2)))

    def before_turn(self, cuts: Floats) -> Floats:
        """Move to the turn any cuts past it, whose points the other cuts already give."""
        if not self.is_folded:
            return cuts
        return np.asarray((np.maximum if self.b < 1 else np.minimum)(cuts, self.turn))

    def fractions(
        self, cuts: Floats, side: int = 1, ndtr: Callable[[Any], Floats] = ndtr
    ) -> Floats:
        """Return the FPF and TPF at each cut, or with `side` -1 their complements.

        Once it is imported, SciPy's `ndtr` is several times as quick as the default.
        """
        found: Floats = ndtr(side * self._deviates(cuts))
        if self.is_folded:
            sign = math.copysign(1, 1 - self.b)
            found += side * sign * ndtr(-sign * self._deviates(2 * self.turn - cuts))
        return found

    def gradients(self, cuts: Floats) -> Floats:
        """Return the derivatives of `fractions` by the cut, by a and by ln b."""
        b, zeros = self.b, np.zeros_like(cuts)
        scales = np.array([[1.0], [b]])

        def direct(at: Floats) -> Floats:
            density = np.exp(-(self._deviates(at) ** 2) / 2) / math.sqrt(2 * math.pi)
            return np.array([-scales * density, [zeros, density[1]], [zeros, -b * at * density[1]]])

        found = direct(cuts)
        if self.is_folded:
            by_cut, by_a, by_b = direct(2 * self.turn - cuts)
            turn_by_a, turn_by_b = -b / (1 - b * b), self.turn * (1 + b * b) / (1 - b * b)
            found -= [-by_cut, by_a + 2 * turn_by_a * by_cut, by_b + 2 * turn_by_b * by_cut]
        return found

    def best_points(self, slopes: Floats) -> Floats:
        """Return the FPF and TPF with the highest TPF - slope * FPF, for any slope from 0 up."""
        _, wins, points = self._best(slopes)
        return np.where(wins, points, np.where(slopes < 1, 1.0, 0.0))

    def best_cuts(self, slopes: Floats) -> Floats:
        """Return the cuts of those points on a conventional curve."""
        cuts, wins, _ = self._best(slopes)
        return np.where(wins, cuts, np.where(slopes < 1, -np.inf, np.inf))

    def _best(self, slopes: Floats) -> tuple[Floats, Any, Floats]:
        """Return the cut with each slope, whether it beats the corners, and its FPF and TPF.

        The curve has that slope where a quadratic in the cut is zero. Only its rising root can be
        the best, and a conventional curve's hook can make (0, 0) or (1, 1) better still.
        """
        a, b = self.a, self.b
        with np.errstate(divide="ignore", invalid="ignore"):
            constant = math.log(b) - a * a / 2 - np.log(slopes)
            root = np.sqrt((a * b) ** 2 - 2 * (1 - b * b) * constant)
            cuts = -2 * constant / (a * b + root) if a > 0 else (root - a * b) / (1 - b * b)
            points = self.fractions(cuts)
            wins = points[1] - slopes * points[0] > np.maximum(1 - slopes, 0)
        return cuts, wins, points

    def _deviates(self, cuts: Floats) -> Floats:
        return np.array([-cuts, self.a - self.b * cuts])
