"""Studies of classifiers that need no records: binormal ones, and the synthetic registry's model.

Controls are N(0, 1) and cases N(a / b, 1 / b**2), so a score z is a case's deviate b z - a.
"""

import functools
import math
from typing import Any

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.multinomial import to_normal_shares
from oddsmill.model.model import Model
from oddsmill.simulation.bands import (
    MOST_BANDS,
    PAIRED_BANDS,
    TOLERANCE,
    Slices,
    area_of,
    band_starts,
    bands_for,
    fewest_paired_bands,
    tied_share,
    variance_of_ties,
)
from oddsmill.simulation.diagnoses import PILOT_ROWS, draw_outcomes, sites_of_invented
from oddsmill.simulation.experiments import (
    BAND_COST,
    CELL_COST,
    RANKED_COST,
    Joint,
    PairedStudies,
    RankedStudies,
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
from oddsmill.system.classes import dataclass

MOST_MARKS = 500
MOST_RANKED = 10**7
DEVIATES, FINER = np.linspace(-7, 7, 1401), np.linspace(-7, 7, 5601)
# More edges about the best cut, which a very large study finds closely.
NEAR = np.sinh(np.linspace(-5, 5, 200)) / 400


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
        edges, shares = _slices(a, b, DEVIATES, *cuts, *cuts[1] + NEAR)
        ends = np.concatenate([edges[1:2], edges[1:-1], edges[-2:-1]])
        middles, places = (ends[1:] + ends[:-1]) / 2, edges.searchsorted(cuts)
        ratios = math.log(b) + (middles**2 - (b * middles - a) ** 2) / 2
    slices = Slices(_classes(point) * shares, ratios)
    truth = math.log(odds(point.true_prevalence))
    return Score(slices, int(places[0]), int(places[1]), math.log(prior), truth)


def _classes(point: Scenario) -> Floats:
    return np.array([[1 - point.true_prevalence], [point.true_prevalence]])


def _slices(a: float, b: float, deviates: Floats, *cuts: float) -> tuple[Floats, Floats]:
    """Return the edges of thin slices, and their shares of the controls and of the cases."""
    edges = np.unique(np.concatenate([deviates, (a + deviates) / b, cuts, [-np.inf, np.inf]]))
    return edges, _between(np.array([edges, b * edges - a]))


def _between(deviates: Floats) -> Floats:
    return np.asarray(np.diff(_below(deviates)).clip(0))


def _below(deviates: Floats) -> Floats:
    to_normal_shares((passed := deviates.copy()).ravel())
    return passed


def paired_studies(point: Any, grid: Grid) -> PairedStudies | RankedStudies:
    curves = (point.a, point.b), (point.second_a, point.second_b)
    area, second = (Binormal("conventional", *curve).area for curve in curves)
    exact = {"auc": area, "second_auc": second, "difference": area - second}
    exact["cases"] = cases_expected(point, grid)
    settings: Any = Studies.settings(grid, point) | {"identity": None, "exact": exact}
    if bands := _paired_bands(point, curves, fewest_paired_bands(point.records, area, second)):
        cost = CELL_COST * min(point.records, 2 * bands**2) + BAND_COST * bands
        joint = functools.partial(_joint, point, curves, bands)
        return PairedStudies(cost=cost, joint=joint, **settings)
    if point.records > MOST_RANKED:
        raise InputError(
            f"At a correlation of {point.correlation:g}, {point.classifier!r} and {point.second!r} "
            f"are so alike that every record must be drawn. Lower 'records' to {MOST_RANKED:,}."
        )
    return RankedStudies(cost=RANKED_COST * point.records, **settings)


def _paired_bands(point: Any, curves: Any, least: int) -> int | None:
    """Return the fewest bands that serve, if any do."""
    if curves[0] == curves[1] and point.correlation == 1:
        return least
    classes = _classes(point).ravel()
    allowed = TOLERANCE * (_variances(curves, point.correlation) / classes).sum()
    for count in (count for count in PAIRED_BANDS if least <= count <= MOST_BANDS):
        *within, tied = _lost_in_bands(*curves[0], count) + _lost_in_bands(*curves[1], count)
        if (within / classes).sum() + variance_of_ties(tied, point.records, classes[1]) <= allowed:
            return count
    return None


@functools.lru_cache(4096)
def _variances(curves: Any, correlation: float) -> Floats:
    """Return the variance of the difference between a control's placements, and a case's."""
    (a, b), (second_a, second_b) = curves
    one, apart = np.meshgrid(DEVIATES[::10], DEVIATES[::40])
    other = correlation * one + math.sqrt(1 - correlation**2) * apart
    weights = np.exp(-(one**2 + apart**2) / 2).ravel()
    first = np.array([a - b * one, (a + one) / b])
    second = np.array([second_a - second_b * other, (second_a + other) / second_b])
    gaps = (_below(first) - _below(second)).reshape(2, -1)
    gaps -= np.average(gaps, 1, weights, keepdims=True)
    return np.asarray(np.average(gaps**2, 1, weights))


@functools.lru_cache(4096)
def _lost_in_bands(a: float, b: float, count: int) -> Floats:
    """Return by class the variance of placements within the bands, and then the ties' share."""
    shares = _between(_edges(a, b, count))
    return np.append((shares * shares[::-1] ** 2 / 12).sum(axis=1), tied_share(shares))


@functools.lru_cache(1024)
def _edges(a: float, b: float, count: int) -> Floats:
    """Return the edges of a pair's bands, as deviates of the controls and of the cases."""
    fine, shares = _slices(a, b, FINER if count > 128 else DEVIATES)
    own = np.append(fine[band_starts(shares, count)], np.inf)
    return np.array([own, b * own - a])


def _joint(point: Any, curves: Any, bands: int) -> Joint:
    """Integrate the second score's shares over thin slices of the first."""
    edges, shared, sides = [_edges(a, b, bands) for a, b in curves], point.correlation, []
    apart = max(math.sqrt(1 - shared**2), 1e-12)
    for first, second in zip(*edges, strict=True):
        ends = np.unique(np.concatenate([first, math.copysign(1, shared) * second, DEVIATES[::4]]))
        middles = (ends[1:].clip(-1e3, 1e3) + ends[:-1].clip(-1e3, 1e3)) / 2
        shares = _between(ends)[:, None] * _between((second - shared * middles[:, None]) / apart)
        sides.append(np.add.reduceat(shares, ends.searchsorted(first[:-1])))
    first, second = np.indices(sides[0].shape).reshape(2, -1)
    return Joint(first, second, _classes(point) * np.reshape(sides, (2, -1)))
