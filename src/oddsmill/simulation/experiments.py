"""Scenarios made ready for the kernels. Their bands and tables are built on the workers."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oddsmill.kernels import ranked_pairs, replicates
from oddsmill.kernels import study_measures as measures
from oddsmill.kernels.arrays import Codes, Floats, Integers
from oddsmill.kernels.vectors import WIDTH as LANES
from oddsmill.simulation.bands import Slices, area_of, band_numbers, band_starts, bands_for, padded
from oddsmill.simulation.plans import stream_key
from oddsmill.simulation.sampling import alias_tables, cell_tables
from oddsmill.simulation.scenarios import Grid, Scenario
from oddsmill.stats.estimates import critical_value, wilson
from oddsmill.stats.intervals import area_limits
from oddsmill.stats.odds import odds
from oddsmill.system.classes import dataclass

# Rough costs in nanoseconds: of a band, a cell, a patient's record, and a record that is ranked.
BAND_COST, CELL_COST, RECORD_COST, RANKED_COST = 10, 3, 12, 100
RANKED_AT_ONCE = 1 << 16
NO_PLACES: Codes = np.zeros(0, np.int32)


@dataclass(frozen=True, eq=False)
class Patients:
    """Those of a pool, whose records lie from `starts`."""

    weights: Floats
    starts: Integers
    risks: Floats  # true ones, of each record

    def count(self, records: int) -> int:
        """Return how many patients bring so many records, on average."""
        mean = (self.weights * np.diff(self.starts)).sum() / self.weights.sum()
        return max(round(records / float(mean)), 2)


@dataclass(frozen=True, eq=False)
class Score:
    """One classifier's slices, and its cuts as the first slice that is flagged."""

    slices: Slices
    cut: int
    best_cut: int
    scaling: float  # what scaling adds to the log-odds
    to_threshold: float  # the same, for the scale on which a best threshold is given
    ties: Floats | None = None  # by slice, controls times cases, summed over its distinct scores
    patients: Patients | None = None
    of_records: Integers | None = None  # with patients, each record's slice


@dataclass(frozen=True, eq=False)
class Joint:
    """Two classifiers' bands, for each cell. Its masses are those of controls and of cases."""

    first: Integers
    second: Integers
    masses: Floats
    patients: Patients | None = None  # with these, the cells are the records


@dataclass(frozen=True, eq=False)
class Studies:
    """What one classifier's studies share with those of a pair."""

    point: Scenario
    identity: Any  # of the classifiers and their records
    exact: Mapping[str, float]
    seed: int
    confidence: float
    fixed_cases: bool
    calibrates: bool
    cost: float

    @classmethod
    def settings(cls, grid: Grid, point: Scenario) -> dict[str, Any]:
        kept = {name: getattr(grid, name) for name in ("seed", "confidence", "fixed_cases")}
        return {"point": point, "calibrates": grid.calibrates, **kept}

    @property
    def stream(self) -> int:
        """It depends on no name or neighbour."""
        facts = (fact for fact in vars(self.point).values() if not isinstance(fact, str))
        return stream_key(self.seed, *facts, self.fixed_cases, self.identity)

    @property
    def key(self) -> Any:
        return self.stream, self.confidence, self.calibrates

    def _designs(self, design: dict[str, Any]) -> Any:
        z, names = critical_value(self.confidence), measures.DESIGN.names or ()
        design = design | {"key": self.stream, "z": z, "auc": self.exact["auc"]}
        return np.array([tuple(design.get(name, 0) for name in names)], measures.DESIGN)

    def _run(
        self,
        rows: tuple[int, int],
        design: dict[str, Any],
        facts: Floats,
        places: Sequence[Codes],
        source: Floats | Patients,
    ) -> Floats:
        """`source` holds the masses of the control cells and of the case cells, or is patients."""
        records = self.point.records
        design["patients"] = source.count(records) if isinstance(source, Patients) else 0
        designs = self._designs(design)
        size = 2 * (design["bands"] + design.get("second_bands", 0))
        out = np.empty((rows[1], measures.WIDTH))
        work = [np.zeros(length) for length in (size, size, size + LANES, LANES)]
        head: Any = (designs, rows[0], np.zeros(1, np.int64), facts, *places, *work, out.ravel())
        if isinstance(source, Patients):
            aliases = alias_tables(source.weights, [0, len(source.weights)])
            room = np.empty(replicates.PATIENTS_AT_ONCE, np.int64), np.zeros(LANES * size)
            replicates.patient_studies(*head, *room, aliases, source.starts, source.risks)  # type: ignore[call-arg]
        else:
            first_case = int(design.get("first_case", design["bands"]))
            strata, cases = [(0, len(source), records)], round(self.exact["cases"])
            if self.fixed_cases:
                strata = [(0, first_case, records - cases), (first_case, len(source), cases)]
            replicates.record_studies(*head, *cell_tables(source, strata))
        return self._with_score_intervals(out)

    def _with_score_intervals(self, out: Floats) -> Floats:
        areas, errors, sizes = out.T[[measures.AUC, measures.AUC_SE, measures.AUC_WIDTH]]
        low, high = area_limits(areas, errors**2, sizes, critical_value(self.confidence))
        covers = (low <= self.exact["auc"]) & (self.exact["auc"] <= high)
        out[:, measures.COVERAGE] = np.where(np.isnan(errors), np.nan, covers)
        # A pair's size is judged by its difference. Each of the two has scenarios of its own.
        out[:, measures.AUC_WIDTH] = high - low if self.point.second is None else np.nan
        widths = [measures.TPF_WIDTH, measures.FPF_WIDTH]
        low, high = wilson(out.T[[measures.TPF, measures.FPF]], out.T[widths], self.confidence)
        out.T[widths] = high - low
        return out


@dataclass(frozen=True, eq=False)
class SingleStudies(Studies):
    score: Callable[[], Score]

    def run(self, first: int, count: int) -> Floats:
        score, point = self.score(), self.point
        assert point.gain and point.rud and point.threshold  # noqa: PT018
        slices, cuts = score.slices, (score.cut, score.best_cut)
        rarer = max(min(self.exact["cases"], point.records - self.exact["cases"]), 1)
        focus = score.best_cut, 0.1 / math.sqrt(rarer)
        bands = bands_for(point.records, self.exact["auc"])
        starts = band_starts(slices.masses, bands, cuts, focus)
        masses = padded(np.add.reduceat(slices.masses, starts, axis=1))
        design: dict[str, Any] = dict(
            zip(("cut", "best_cut"), starts.searchsorted(cuts), strict=True)
        )
        design |= {"bands": masses.shape[1], "shift": self.exact["auc"] - area_of(masses)}
        design |= {
            "gain": point.gain,
            "cost": point.gain * point.rud,
            "odds": odds(point.threshold),
        }
        facts = np.zeros((measures.RISKS + 2, len(starts)))
        ties = 0 if score.ties is None else np.add.reduceat(score.ties, starts)
        facts[measures.UNTIED] = 1 - ties / masses.prod(axis=0)[: len(starts)].clip(1e-300)
        facts[measures.THRESHOLDS] = slices.means(starts, slices.risks(score.to_threshold), 1)
        if "slope" in self.exact:
            design |= slices.line() | {"ratio": self.exact["observed_over_expected"]}
            design["calibrates"], risks = True, slices.risks(score.scaling)
            facts[0] = slices.means(starts) - design["centre"]
            facts[measures.RISKS :] = [slices.means(starts, risks, side) for side in (0, 1)]
        places = NO_PLACES
        if score.patients:
            places = band_numbers(starts, len(slices.log_odds)).astype(np.int32)[score.of_records]
        source = score.patients or masses.ravel()
        return self._run((first, count), design, padded(facts).ravel(), (places, NO_PLACES), source)


@dataclass(frozen=True, eq=False)
class PairedStudies(Studies):
    joint: Callable[[], Joint]

    def run(self, first: int, count: int) -> Floats:
        joint, design = self.joint(), dict[str, Any](second_auc=self.exact["second_auc"])
        for name, numbers in (("", joint.first), ("second_", joint.second)):
            masses = np.array([np.bincount(numbers, side) for side in joint.masses], np.float64)
            design[f"{name}bands"] = masses.shape[1]
            design[f"{name}shift"] = self.exact[f"{name}auc"] - area_of(masses)
        bands, second_bands = design["bands"], design["second_bands"]
        places, source = [joint.first, 2 * bands + joint.second], joint.patients
        if source is None:
            sides, cells = np.nonzero(joint.masses > 1e-13 * joint.masses.sum(axis=1)[:, None])
            places = [places[0][cells] + sides * bands, places[1][cells] + sides * second_bands]
            design["first_case"] = sides.searchsorted(1)
        codes = [numbers.astype(np.int32) for numbers in places]
        drawn = source or joint.masses[sides, cells]
        return self._run((first, count), design, np.zeros(0), codes, drawn)


@dataclass(frozen=True, eq=False)
class RankedStudies(Studies):
    """Of two binormal classifiers that are too much alike for bands."""

    def run(self, first: int, count: int) -> Floats:
        point: Any = self.point
        curves = np.array([point.a, point.b, point.second_a, point.second_b], np.float64)
        law = curves, point.correlation, point.true_prevalence
        designs = self._designs({"second_bands": 1, "second_auc": self.exact["second_auc"]})
        out, stream = np.empty((count, measures.WIDTH)), np.zeros(1, np.int64)
        work, step = (np.empty(point.records), np.empty(LANES)), RANKED_AT_ONCE // point.records + 1
        for done in range(0, count, step):
            rows = out[done : done + step]
            sizes = np.full(len(rows), round(self.exact["cases"]) if self.fixed_cases else -1)
            scores = np.empty((2 * len(rows), point.records))
            ranked_pairs.draw_pairs(self.stream, first + done, stream, *law, sizes, scores.ravel())
            ranked_pairs.measure_pairs(
                designs, sizes, scores.argsort().ravel(), *work, rows.ravel()
            )
        return self._with_score_intervals(out)


def cases_expected(point: Scenario, grid: Grid) -> float:
    expected = point.records * point.true_prevalence
    return round(expected) if grid.fixed_cases else expected


def exact_point(
    point: Any, share: float, used: Sequence[float], best: Sequence[float]
) -> dict[str, float]:
    """Return the exact measures, for a share of cases and the FPF and TPF at two cuts."""
    (fpf, tpf), (best_fpf, best_tpf) = used, best
    lost = share * (best_tpf - tpf) - (1 - share) * (best_fpf - fpf) * point.rud
    benefit = share * tpf - (1 - share) * fpf * odds(point.threshold)
    return {
        "cases": share * point.records,
        "ideal_threshold": point.rud / (1 + point.rud),
        "ideal_tpf": best_tpf,
        "ideal_fpf": best_fpf,
        "tpf": tpf,
        "fpf": fpf,
        "missed_per_1000": 1000 * share * (1 - tpf),
        "recalls_per_1000": 1000 * (share * tpf + (1 - share) * fpf),
        "utility_lost_per_1000": 1000 * point.gain * lost,
        "net_benefit": benefit,
        "standardised_net_benefit": benefit / share if share else math.nan,
    }


def exact_calibration(score: Score, share: float) -> dict[str, float]:
    masses, risks = score.slices.masses, score.slices.risks(score.scaling)
    of_controls, of_cases = (masses * risks).sum(axis=1) / masses.sum(axis=1)
    ratio = share / (share * of_cases + (1 - share) * of_controls)
    return {"observed_over_expected": float(ratio), "slope": score.slices.line()["slope"]}
