"""A score's distribution in each class, and its division into the bands that studies are drawn in.

Bands are even in arcsin(sqrt(share)) of both classes, so they are finest in the tails, where a good
classifier's classes overlap.
"""

import math
from typing import Self

import numpy as np

from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.kernels.calibration_line import calibration_line
from oddsmill.kernels.probabilities import to_risks
from oddsmill.kernels.vectors import WIDTH
from oddsmill.system.classes import dataclass

# This share of a study's bands crowds about the best cut, where its own best cut is sought.
CROWDED = 0.4
MOST_BANDS = 1024
# A pair takes the fewest bands that keep the variance of its difference within TOLERANCE.
PAIRED_BANDS, TOLERANCE = (32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 4096, 16384), 0.002


def bands_for(records: int, area: float) -> int:
    """Bands must be small beside the errors of a large study."""
    return max(min(2 * math.isqrt(records), MOST_BANDS), 160, 2 * fewest_bands(records, area))


def fewest_bands(records: int, *areas: float) -> int:
    """Ties must be rare in a tiny study, and in the narrow overlap of a very good classifier."""
    overlap = min(min(area, 1 - area) for area in areas)
    return max(256 if records < 500 else 32, int(min(7 / math.sqrt(overlap + 1e-12), MOST_BANDS)))


def fewest_paired_bands(records: int, *areas: float) -> int:
    return max(min(math.isqrt(records) // 4, 256), fewest_bands(records, *areas))


def tied_share(masses: Floats) -> float:
    """Return the chance that a case and a control share a band."""
    return float(masses[0] @ masses[1] / masses.sum(axis=1).prod())


def variance_of_ties(tied: float, records: int, prevalence: float) -> float:
    """Return what a tie hides of an area's variance, times the size of a study.

    A case and a control that are tied count a half, where they would have been a coin's toss.
    That matters in a small study, and for two classifiers that seldom disagree.
    """
    return tied / (4 * records * prevalence * (1 - prevalence))


def padded(rows: Floats) -> Floats:
    """Add empty bands, up to a whole number of vectors."""
    return np.concatenate([rows, np.zeros((len(rows), -rows.shape[1] % WIDTH))], axis=1)


def area_of(masses: Floats) -> float:
    controls, cases = masses / masses.sum(axis=1, keepdims=True)
    return min(float((cases * (controls.cumsum() - controls / 2)).sum()), 1.0)


def band_starts(
    masses: Floats, count: int, cuts: tuple[int, ...] = (), focus: tuple[int, float] | None = None
) -> Integers:
    """Return the first slice of each band. `focus` is a slice, and the least distance from it."""
    slices = masses.shape[1]
    if slices <= count:
        return np.arange(slices)
    passed = masses.cumsum(axis=1)
    angles = np.arcsin(np.sqrt(((passed - masses / 2) / passed[:, -1:]).clip(0, 1)))
    places = angles.sum(axis=0) / math.pi
    if focus:
        near = np.arcsinh((places - places[min(focus[0], slices - 1)]) / focus[1])
        places = (1 - CROWDED) * places + CROWDED * (near - near[0]) / (near[-1] - near[0] or 1)
    is_first = np.diff((places * (count - len(cuts))).astype(np.int64), prepend=-1) > 0
    is_first[[cut for cut in cuts if cut < slices]] = True
    return np.flatnonzero(is_first)


def band_numbers(starts: Integers, slices: int) -> Integers:
    return np.arange(len(starts)).repeat(np.diff(starts, append=slices))


@dataclass(frozen=True, eq=False)
class Slices:
    """Thin slices of a score, from the lowest up."""

    masses: Floats  # the shares of all records that are controls, and that are cases
    log_odds: Floats  # of the classifier's risks, unscaled

    def joined(self, starts: Integers) -> Self:
        return type(self)(np.add.reduceat(self.masses, starts, axis=1), self.means(starts))

    def means(
        self, starts: Integers, values: Floats | None = None, side: int | None = None
    ) -> Floats:
        """Average the log-odds, or other values, in each band: over all, or over one class."""
        values = self.log_odds if values is None else values
        weights = self.masses.sum(axis=0) if side is None else self.masses[side]
        totals = np.add.reduceat(weights, starts)
        sums = np.add.reduceat(weights * values, starts)
        return np.asarray(np.divide(sums, totals, out=values[starts], where=totals > 1e-200))

    def risks(self, scaling: float) -> Floats:
        """`scaling` is added to the log-odds."""
        to_risks(risks := self.log_odds + scaling)
        return risks

    def fractions(self, cut: int) -> tuple[float, float]:
        fpf, tpf = self.masses[:, cut:].sum(axis=1) / self.masses.sum(axis=1)
        return float(fpf), float(tpf)

    def best_cut(self, rud: float) -> int:
        gains = np.append(0, (self.masses[1] - rud * self.masses[0])[::-1].cumsum())
        return len(gains) - 1 - int(gains.argmax())

    def line(self) -> dict[str, float]:
        """Return the calibration line that endless records would give, about the `centre`."""
        controls, cases = self.masses.sum(axis=1)
        weights = (self.masses[0] / controls + self.masses[1] / cases) / 2
        centre = float((weights * self.log_odds).sum())
        spread = math.sqrt((weights * (self.log_odds - centre) ** 2).sum())
        rows = padded(np.vstack([self.log_odds - centre, self.masses * 1e9 / min(controls, cases)]))
        flat, work = math.log(cases / controls), np.empty(rows.shape[1] + WIDTH)
        level, slope = calibration_line(rows[0], rows[1:].ravel(), flat, spread, work)
        return {"centre": centre, "spread": spread, "level": level, "slope": slope}
