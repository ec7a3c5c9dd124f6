"""Studies of classifiers that need no records: binormal ones, and the synthetic registry's model.

Controls are N(0, 1) and cases N(a / b, 1 / b**2), so a score z is a case's deviate b z - a.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.multinomial import to_normal_shares
from oddsmill.model.model import Model
from oddsmill.simulation.bands import (
    MOST_BANDS,
    Slices,
    area_of,
    band_starts,
    bands_for,
    fewest_bands,
)
from oddsmill.simulation.diagnoses import PILOT_ROWS, draw_outcomes, sites_of_invented
from oddsmill.simulation.experiments import (
    BAND_COST,
    CELL_COST,
    Joint,
    PairedStudies,
    Score,
    SingleStudies,
    Studies,
    cases_expected,
    exact_calibration,
    exact_point,
)
from oddsmill.simulation.population import draw_population
from oddsmill.simulation.scenarios import Grid, Scenario
from oddsmill.stats.binormal import Binormal
from oddsmill.stats.odds import odds

MOST_MARKS = 500
DEVIATES = np.linspace(-7, 7, 1401)


@dataclass(frozen=True)
class Tabled:
    """A model's risks on synthetic records, taken as true and joined into bands."""

    digest: str
    prevalence: float  # the mean risk, which the model's own training prevalence need not be
    marks: Floats  # each band's log likelihood ratio
    shares: Floats  # of the controls, and of the cases

    @classmethod
    def of(cls, model: Model) -> "Tabled":
        generator, model = np.random.default_rng(0), model.model_copy(update={"constraints": ()})
        population = draw_population(generator, 0, PILOT_ROWS, sites_of_invented(model) or 1)
        risks = draw_outcomes(generator, population, model, is_invented=False)
        risks, counts = np.unique(risks.clip(1e-15, 1 - 1e-15), return_counts=True)
        masses = counts * np.array([1 - risks, risks])
        shares = np.add.reduceat(masses, band_starts(masses, MOST_MARKS), axis=1)
        shares /= shares.sum(axis=1, keepdims=True)
        prevalence = float(counts @ risks / counts.sum())
        return cls(model.digest, prevalence, np.log(shares[1] / shares[0]), shares)

    @property
    def area(self) -> float:
        return area_of(self.shares)

    def fractions(self, cuts: Floats) -> Floats:
        return np.asarray(self.shares @ (self.marks[:, None] >= cuts))


def single_studies(point: Any, grid: Grid, tabled: Tabled | None) -> SingleStudies:
    # A record is flagged where its likelihood ratio reaches the first, and best where the second.
    prior = odds(point.assumed_prevalence)
    if tabled:
        # `score` scales from the prevalence that the model states, whether or not it is right.
        prior *= odds(tabled.prevalence) / odds(point.training_prevalence or tabled.prevalence)
    ratios = np.array([odds(point.threshold) / prior, point.rud / odds(point.true_prevalence)])
    if math.isclose(*ratios, rel_tol=1e-12):
        ratios[0] = ratios[1]
    curve: Any = tabled or Binormal("conventional", point.a, point.b)
    cuts = np.log(ratios) if tabled else curve.best_cuts(ratios)
    share = cases_expected(point, grid) / point.records
    exact = {"auc": curve.area} | exact_point(point, share, *curve.fractions(cuts).T.tolist())
    score = functools.partial(_score, point, tabled, cuts, prior)
    if grid.calibrates:
        exact |= exact_calibration(score(), share)
    identity, cost = tabled and tabled.digest, BAND_COST * bands_for(point.records, curve.area)
    settings = Studies.settings(grid, point)
    return SingleStudies(identity=identity, exact=exact, cost=cost, score=score, **settings)


def _score(point: Any, tabled: Tabled | None, cuts: Floats, prior: float) -> Score:
    if tabled:
        shares, ratios, places = tabled.shares, tabled.marks, tabled.marks.searchsorted(cuts)
    else:
        a, b = point.a, point.b
        edges, shares = _slices(a, b, cuts)
        ends = np.concatenate([edges[1:2], edges[1:-1], edges[-2:-1]])
        middles, places = (ends[1:] + ends[:-1]) / 2, edges.searchsorted(cuts)
        ratios = math.log(b) + (middles**2 - (b * middles - a) ** 2) / 2
    slices = Slices(_classes(point) * shares, ratios)
    truth = math.log(odds(point.true_prevalence))
    return Score(slices, int(places[0]), int(places[1]), math.log(prior), truth)


def _classes(point: Scenario) -> Floats:
    return np.array([[1 - point.true_prevalence], [point.true_prevalence]])


def _slices(a: float, b: float, cuts: Any = ()) -> tuple[Floats, Floats]:
    """Return the edges of thin slices, and their shares of the controls and of the cases."""
    edges = np.unique(np.concatenate([DEVIATES, (a + DEVIATES) / b, cuts, [-np.inf, np.inf]]))
    return edges, _between(np.array([edges, b * edges - a]))


def _between(deviates: Floats) -> Floats:
    to_normal_shares((passed := deviates.copy()).ravel())
    return np.asarray(np.diff(passed).clip(0))


def paired_studies(point: Any, grid: Grid) -> PairedStudies:
    curves = (point.a, point.b), (point.second_a, point.second_b)
    area, second = (Binormal("conventional", *curve).area for curve in curves)
    exact = {"auc": area, "second_auc": second, "difference": area - second}
    exact["cases"] = cases_expected(point, grid)
    # Bands add about 2 / (bands**2 (1 - correlation)) of itself to the variance of the difference.
    bands = int(min(math.sqrt(600 / (1.0001 - max(point.correlation, 0))), MOST_BANDS))
    bands = max(bands, min(math.isqrt(point.records) // 4, 256))
    bands = max(bands, fewest_bands(point.records, area, second))
    cost = CELL_COST * min(point.records, 2 * bands**2) + BAND_COST * bands
    joint = functools.partial(_joint, point, curves, bands)
    settings = Studies.settings(grid, point)
    return PairedStudies(identity=None, exact=exact, cost=cost, joint=joint, **settings)


def _joint(point: Any, curves: Any, bands: int) -> Joint:
    """Integrate the second score's shares over thin slices of the first."""
    edges, shared, sides = [], point.correlation, []
    for a, b in curves:
        fine, shares = _slices(a, b)
        own = np.append(fine[band_starts(shares, bands)], np.inf)
        edges.append(np.array([own, b * own - a]))
    apart = max(math.sqrt(1 - shared**2), 1e-12)
    for first, second in zip(*edges, strict=True):
        ends = np.unique(np.concatenate([first, math.copysign(1, shared) * second, DEVIATES[::4]]))
        middles = (ends[1:].clip(-1e3, 1e3) + ends[:-1].clip(-1e3, 1e3)) / 2
        shares = _between(ends)[:, None] * _between((second - shared * middles[:, None]) / apart)
        sides.append(np.add.reduceat(shares, ends.searchsorted(first[:-1])))
    first, second = np.indices(sides[0].shape).reshape(2, -1)
    return Joint(first, second, _classes(point) * np.reshape(sides, (2, -1)))
