"""A scenario made ready for the kernels, with the exact values of its measures."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from oddsmill.kernels import replicates
from oddsmill.kernels.arrays import Floats
from oddsmill.model.model import Model
from oddsmill.simulation.diagnoses import PILOT_ROWS, draw_outcomes, sites_of_invented
from oddsmill.simulation.population import draw_population
from oddsmill.simulation.scenarios import Grid, Scenario
from oddsmill.stats.binormal import Binormal
from oddsmill.stats.estimates import critical_value
from oddsmill.stats.intervals import area_limits
from oddsmill.stats.odds import odds

MOST_MARKS = 500
# The rough cost in nanoseconds of a case or a mark, and of a record that two classifiers score.
CASE_COST, PAIRED_COST = 100, 12


@dataclass(frozen=True)
class Tabled:
    """A model's risks on synthetic records, taken as true and joined into bands."""

    digest: str
    prevalence: float  # the mean risk, which the model's own training prevalence need not be
    marks: Floats  # each band's log likelihood ratio
    cases: Floats  # its share of the cases
    controls: Floats

    @classmethod
    def of(cls, model: Model) -> "Tabled":
        generator, model = np.random.default_rng(0), model.model_copy(update={"constraints": ()})
        population = draw_population(generator, 0, PILOT_ROWS, sites_of_invented(model) or 1)
        risks = draw_outcomes(generator, population, model, is_invented=False)
        risks, counts = np.unique(risks.clip(1e-15, 1 - 1e-15), return_counts=True)
        shares = [expected / expected.sum() for expected in (counts * risks, counts * (1 - risks))]
        weights = (shares[0] + shares[1]) / 2
        middles = (weights.cumsum() - weights / 2) * MOST_MARKS
        _, bands = np.unique(middles.astype(int), return_inverse=True)
        cases, controls = (np.bincount(bands, share).astype(np.float64) for share in shares)
        prevalence = float(counts @ risks / counts.sum())
        return cls(model.digest, prevalence, np.log(cases / controls), cases, controls)

    @property
    def area(self) -> float:
        return float(self.cases @ (self.controls.cumsum() - self.controls / 2))

    def fractions(self, cuts: Floats) -> Floats:
        flagged = self.marks[:, None] >= cuts
        return np.array([self.controls @ flagged, self.cases @ flagged])


@dataclass(frozen=True)
class Experiment:
    design: tuple[Any, ...]  # the fields of `replicates.DESIGN`
    exact: dict[str, float]  # the true values of the measures that have one
    tabled: Tabled | None
    cost: float  # of a replicate, in nanoseconds

    @property
    def key(self) -> Any:
        return self.design

    @property
    def is_paired(self) -> bool:
        return "second_auc" in self.exact

    def run(self, first: int, count: int) -> Floats:
        """Return a row of measures for each replicate."""
        designs = np.array([self.design], replicates.DESIGN)
        out, [design] = self._draw(designs, first, count), designs
        cases, areas, errors = out.T[[replicates.CASES, replicates.AUC, replicates.AUC_SE]]
        sizes = np.minimum(cases, design["records"] - cases).clip(1)
        low, high = area_limits(areas, errors**2, sizes, design["z"])
        covers = (low <= design["auc"]) & (design["auc"] <= high)
        out[:, replicates.COVERAGE] = np.where(np.isnan(errors), np.nan, covers)
        return out

    def _draw(self, designs: replicates.Designs, first: int, count: int) -> Floats:
        out = np.empty((count, replicates.WIDTH))
        head = (designs, first, np.zeros(1, np.int64))
        if self.tabled:
            marks = self.tabled.marks
            chances = (
                np.minimum(shares / shares[::-1].cumsum()[::-1], 1)
                for shares in (self.tabled.cases, self.tabled.controls)
            )
            counts = np.empty(len(marks), np.int64), np.empty(2 * len(marks) + 1, np.int64)
            replicates.tabled_studies(*head, marks, *chances, *counts, out.ravel())  # type: ignore[call-arg]
            return out
        expected = designs["records"][0] * designs["prevalence"][0]
        room = int(expected + 12 * math.sqrt(expected)) + 100
        studies, halves, cells = replicates.binormal_studies, 1, replicates.CELLS_PER_CASE
        if self.is_paired:
            studies, halves, cells = replicates.paired_studies, 2, replicates.PAIRED_CELLS_PER_CASE
        studies(
            *head,
            np.empty(halves * room),
            np.empty(halves * room),
            np.empty(halves * cells * room, np.int32),
            np.empty(room, np.int64),
            np.empty(halves * (2 * room + 1), np.int64),
            out.ravel(),
        )
        return out


def prepare(scenario: Scenario, grid: Grid, tabled: Tabled | None) -> Experiment:
    """An experiment's random stream depends on no name or neighbour."""
    point: Any = scenario  # which fields are None follows from its kind
    facts = dataclasses.astuple(dataclasses.replace(scenario, classifier="", second=None))
    facts = tuple(f"{fact:.12g}" if isinstance(fact, float) else fact for fact in facts)
    key = repr((grid.seed, facts, grid.fixed_cases, tabled and tabled.digest))
    prevalence, fixed = point.true_prevalence, round(point.records * point.true_prevalence)
    curve: Any = tabled or Binormal("conventional", point.a, point.b)
    design = dict.fromkeys(replicates.DESIGN.names or (), 0.0) | {
        "key": xxhash.xxh3_64_intdigest(key.encode()) - 2**63,
        "records": point.records,
        "fixed_cases": fixed if grid.fixed_cases else -1,
        "prevalence": prevalence,
        "a": point.a or 0.0,
        "b": point.b or 1.0,
        "auc": curve.area,
        "z": critical_value(grid.confidence),
    }
    share = fixed / point.records if grid.fixed_cases else prevalence
    exact = {"cases": share * point.records, "auc": curve.area}
    cost = CASE_COST * (len(tabled.marks) if tabled else exact["cases"] + 5)
    if point.second is not None:
        second = Binormal("conventional", point.second_a, point.second_b).area
        design |= {"second_a": point.second_a, "second_b": point.second_b, "second_auc": second}
        design["correlation"] = point.correlation
        exact |= {"second_auc": second, "difference": curve.area - second}
        return Experiment(tuple(design.values()), exact, None, cost + PAIRED_COST * point.records)

    # A record is flagged where its likelihood ratio reaches the first, and best where the second.
    used = odds(point.threshold) / odds(point.assumed_prevalence)
    ratios = np.array([used, point.rud / odds(prevalence)])
    if tabled:
        # `score` scales from the prevalence that the model states, whether or not it is right.
        ratios[0] *= odds(point.training_prevalence or tabled.prevalence) / odds(tabled.prevalence)
    if math.isclose(*ratios, rel_tol=1e-12):
        ratios[0] = ratios[1]
    cuts = np.log(ratios) if tabled else curve.best_cuts(ratios)
    (fpf, best_fpf), (tpf, best_tpf) = curve.fractions(cuts).tolist()
    a, b = design["a"], design["b"]
    polynomial = (0, 1, 0) if tabled else (math.log(b) - a * a / 2, a * b, (1 - b * b) / 2)
    design |= dict(zip(("constant", "linear", "square"), polynomial, strict=True))
    design["constant"] += math.log(odds(prevalence))
    design |= {"cut": cuts[0], "best_cut": cuts[1]}
    design |= {"gain": point.gain, "cost": point.gain * point.rud}
    lost = share * (best_tpf - tpf) - (1 - share) * (best_fpf - fpf) * point.rud
    exact |= {
        "ideal_threshold": point.rud / (1 + point.rud),
        "ideal_tpf": best_tpf,
        "ideal_fpf": best_fpf,
        "tpf": tpf,
        "fpf": fpf,
        "missed_per_1000": 1000 * share * (1 - tpf),
        "recalls_per_1000": 1000 * (share * tpf + (1 - share) * fpf),
        "utility_lost_per_1000": 1000 * point.gain * lost,
    }
    return Experiment(tuple(design.values()), exact, tabled, cost)
