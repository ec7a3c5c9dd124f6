"""Studies of models on a pool of records."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.kernels.grid_cuts import find_cuts
from oddsmill.simulation.bands import (
    PAIRED_BANDS,
    TOLERANCE,
    Slices,
    area_of,
    band_numbers,
    band_starts,
    bands_for,
    fewest_paired_bands,
    tied_share,
    variance_of_ties,
)
from oddsmill.simulation.experiments import (
    BAND_COST,
    CELL_COST,
    RECORD_COST,
    Joint,
    PairedStudies,
    Patients,
    Score,
    SingleStudies,
    Studies,
    cases_expected,
    exact_calibration,
    exact_point,
)
from oddsmill.simulation.mixes import log_odds_of, mix_of
from oddsmill.simulation.pools import Pool, digest_of
from oddsmill.simulation.scenarios import Grid, Scenario, Shift
from oddsmill.stats.odds import odds_ratio
from oddsmill.system.classes import dataclass

SLICES = 2048


@dataclass(frozen=True, eq=False)
class RankedPool:
    pool: Pool
    values: list[Floats]  # each model's distinct risks, rising
    ranks: list[Integers]  # each record's place among them
    latest: dict[Any, Any] = dataclasses.field(default_factory=dict)  # what `remake` last made

    @classmethod
    def of(cls, pool: Pool) -> "RankedPool":
        found = [np.unique(risks, return_inverse=True) for risks in pool.risks]
        bare = dataclasses.replace(pool, risks=[])
        return cls(bare, [values for values, _ in found], [ranks for _, ranks in found])

    def remake(self, shift: Shift, make: Callable[..., Any], *asked: Any) -> Any:
        """What is as large as the pool is made again when it runs, so that many scenarios fit."""
        key = shift, make, asked
        if (made := self.latest.get(key)) is None:
            self.latest.clear()
            made = self.latest[key] = make(ShiftedPool(self, shift), *asked)
        return made


class ShiftedPool:
    """The pool under one shift. It is as large as the pool, so none is kept for long."""

    def __init__(self, ranked: RankedPool, shift: Shift) -> None:
        self._ranked, self._shift, self.mix = ranked, shift, mix_of(ranked.pool, shift)
        self._masses = self.mix.weights * np.array([1 - self.mix.risks, self.mix.risks])
        self._by_value = [self._sum(ranks) for ranks in ranked.ranks]
        self._areas = [area_of(masses) for masses in self._by_value]
        self._patients, self._made = None, dict[Any, Any]()
        self._variances: dict[int, tuple[float, float]] = {}
        if (numbers := ranked.pool.patients) is not None:
            starts = np.append(0, np.bincount(numbers).cumsum())
            self._patients = Patients(self.mix.weights[starts[:-1]], starts, self.mix.risks)

    @functools.cached_property
    def _identity(self) -> str:
        """Covers the records' risks, outcomes, weights and patients."""
        ranked, patients = self._ranked, [self._patients.starts] if self._patients else []
        return self.mix.digest + digest_of(*ranked.values, *ranked.ranks, *patients)

    def single_studies(self, point: Any, grid: Grid) -> SingleStudies:
        training, assumed = point.training_prevalence, point.assumed_prevalence
        ratio = odds_ratio(training, assumed) if training and assumed else 1.0
        asked = (point.threshold, ratio, point.rud)
        if asked not in self._made:
            self._made[asked] = dataclasses.replace(self.score(*asked), of_records=None)
        score, share = self._made[asked], cases_expected(point, grid) / point.records
        slices, cost = score.slices, BAND_COST * 2 * bands_for(point.records, self._areas[0])
        exact = exact_point(point, share, *map(slices.fractions, (score.cut, score.best_cut)))
        exact |= {"auc": self._areas[0], **exact_calibration(score, share)}
        exact["ideal_threshold"] = np.append(slices.risks(score.scaling), np.nan)[score.best_cut]
        made = self._later(score, ShiftedPool.score, *asked)
        return SingleStudies(exact=exact, score=made, **self._settings(point, grid, cost))

    def score(self, threshold: float, ratio: float, rud: float) -> Score:
        [values], [masses], cuts = self._ranked.values, self._by_value, np.empty(1)
        find_cuts(np.array([threshold]), np.array([ratio], float), cuts)  # as `score` flags
        cut, every = int(values.searchsorted(cuts[0])), Slices(masses, log_odds_of(values))
        best = every.best_cut(rud)
        starts = band_starts(masses, SLICES, (cut, best))
        cut, best = starts.searchsorted([cut, best]).tolist()
        ranks = band_numbers(starts, len(values))[self._ranked.ranks[0]] if self._patients else None
        scaling, ties = math.log(ratio), np.add.reduceat(masses.prod(axis=0), starts)
        return Score(every.joined(starts), cut, best, scaling, scaling, ties, self._patients, ranks)

    def paired_studies(self, point: Scenario, grid: Grid) -> PairedStudies:
        area, second = self._areas
        exact = {"auc": area, "second_auc": second, "difference": area - second}
        exact["cases"] = cases_expected(point, grid)
        bands = self._paired_bands(point.records)
        if bands not in self._made:
            self._made[bands] = self.joint(bands)
        joint = self._made[bands]
        cost = CELL_COST * min(point.records, joint.masses.size) + BAND_COST * joint.first.max()
        made = self._later(joint, ShiftedPool.joint, bands)
        return PairedStudies(exact=exact, joint=made, **self._settings(point, grid, float(cost)))

    def joint(self, bands: int) -> Joint:
        first, second = self._bands(bands)
        if self._patients:
            return Joint(first, second, self._masses, self._patients)
        width = int(second.max()) + 1
        cells, numbers = first * width + second, None
        if bands**2 > 4 * len(cells):
            cells, numbers = np.unique(cells, return_inverse=True)
        masses = self._sum(cells if numbers is None else numbers)
        cells = np.arange(masses.shape[1]) if numbers is None else cells
        return Joint(cells // width, cells % width, masses)

    def _paired_bands(self, records: int) -> int:
        every, least = len(self.mix.risks), fewest_paired_bands(records, *self._areas)
        exact, truly_tied = self._banded(every)
        for count in (count for count in PAIRED_BANDS if count >= least):
            variance, tied = self._banded(count)
            # Models that rank alike have the same ties, and the most bands leave too few to tell.
            tied = tied - truly_tied if exact and count < PAIRED_BANDS[-1] else 0
            hidden = variance_of_ties(tied, records, self.mix.prevalence)
            if abs(variance - exact) + hidden <= TOLERANCE * exact:
                return count
        return every

    def _banded(self, count: int) -> tuple[float, float]:
        if count not in self._variances:
            self._variances[count] = self._variance(count)
        return self._variances[count]

    def _bands(self, count: int) -> list[Integers]:
        return [
            band_numbers(band_starts(masses, count), masses.shape[1])[ranks]
            for masses, ranks in zip(self._by_value, self._ranked.ranks, strict=True)
        ]

    def _variance(self, count: int) -> tuple[float, float]:
        """Return the variance of the difference times the size of a study, and the ties' share."""
        totals, placed, tied = self._masses.sum(axis=1, keepdims=True), [], 0.0
        for numbers in self._bands(count):
            shares = self._sum(numbers) / totals
            placed.append((shares.cumsum(axis=1) - shares / 2)[::-1].take(numbers, axis=1))
            tied += tied_share(shares)
        gaps, shares = placed[0] - placed[1], self._masses / totals
        gaps -= (shares * gaps).sum(axis=1, keepdims=True)
        return float((shares * gaps**2 / totals).sum()), tied

    def _sum(self, numbers: Integers) -> Floats:
        return np.array([np.bincount(numbers, side) for side in self._masses])

    def _settings(self, point: Scenario, grid: Grid, cost: float) -> dict[str, Any]:
        cost += RECORD_COST * point.records if self._patients else 0
        return {"identity": self._identity, "cost": cost, **Studies.settings(grid, point)}

    def _later(self, made: Any, make: Callable[..., Any], *asked: Any) -> Callable[[], Any]:
        if self._patients or getattr(made, "masses", np.empty(0)).size > 32 * SLICES:
            return functools.partial(self._ranked.remake, self._shift, make, *asked)
        return functools.partial(_itself, made)


def _itself(made: Any) -> Any:
    return made
