"""The thresholds that one score's sweep needs, and the tables of their counts."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.engine.executors import beside
from oddsmill.evaluation import decisions
from oddsmill.evaluation.curve import Curve
from oddsmill.evaluation.decisions import Prevalences, threshold_columns
from oddsmill.evaluation.grid import Points, Reached
from oddsmill.evaluation.grid_tables import to_table
from oddsmill.kernels.arrays import Floats, Integers, allocate
from oddsmill.kernels.grid_cuts import scale_grid
from oddsmill.risks.scaling import scaled_by
from oddsmill.risks.utilities import Utilities
from oddsmill.risks.worth import Worth
from oddsmill.system.classes import dataclass


@dataclass(frozen=True)
class SweepGrid:
    thresholds: Floats
    bin_edges: Floats
    utilities: Utilities | None
    has_outcomes: bool


class Layout:
    """`thresholds` are on scaled risk. A table has a row for each prevalence, or one for all."""

    def __init__(
        self, grid: SweepGrid, prevalences: Prevalences, curve: Curve | None, unit: Any
    ) -> None:
        """`unit` is what a count of 1 stands for. As an integer, it leaves counts whole."""
        self._grid, self._prevalences, self._unit = grid, prevalences, unit
        self.odds_ratios = prevalences.odds_ratios.ravel()
        # The closed form of the best threshold moves risks to the observed prevalence.
        has_target = curve is not None or not np.isnan(prevalences.clinical[0, 0])
        self.uses_formula = bool(prevalences.training and has_target)
        found = {
            "sweep": grid.thresholds[None],
            "best": self._best(grid.utilities.rud, curve) if grid.utilities else np.zeros(0),
            # The last bin holds its upper edge too.
            "histograms": np.append(grid.bin_edges[:-1], np.inf)[None],
        }
        if prevalences.scales:
            scaled = allocate(len(self.odds_ratios) * len(grid.thresholds), np.float64)
            scale_grid(grid.thresholds, self.odds_ratios, scaled)
            found["equivalent"] = scaled.reshape(len(self.odds_ratios), -1)
        self.thresholds = {table: values for table, values in found.items() if values.size}

    def table(self, name: str, reached: Reached, labels: Mapping[str, Any]) -> pa.Table:
        """`labels` are the first columns."""
        groups, rows, width = (
            len(reached.records),
            len(self.odds_ratios),
            self.thresholds[name].shape[1],
        )
        points, fill = Points((groups, rows, width)), functools.partial(reached.fill, name)
        if name == "histograms":
            fill(points, 0, rows)
            return to_table({**labels, **self._histograms(points)})
        if name == "equivalent":
            fill(points, 0, rows)
            return to_table({**labels, **self._equivalents(points)})
        return to_table({**labels, **self._measures(name, reached, points)})

    def _best(self, rud: float, curve: Curve | None) -> Floats:
        prevalences = self._prevalences
        if curve is None:
            return prevalences.best_thresholds(rud)
        if np.isnan(prevalences.clinical[0, 0]):
            observed = (curve.cases / (curve.cases + curve.controls)).item()
            prevalences = dataclasses.replace(prevalences, given_clinical=observed)
        tp = np.cumsum(curve.case_counts[::-1])
        fp = np.cumsum(curve.control_counts[::-1])[1::2]

        def empirical(prevalence: float, odds_ratio: float) -> float:
            benefit = prevalence * tp / curve.cases - rud * (1 - prevalence) * fp / curve.controls
            # Of thresholds that tie but for rounding, the highest flags the fewest.
            margin = 1e-14 * prevalence
            best = int(np.argmax(benefit >= benefit.max() - margin))
            [threshold] = scaled_by(curve.marks[[-1 - best]], odds_ratio)
            return threshold if benefit[best] > margin else np.inf

        found = list(map(empirical, prevalences.clinical.ravel(), self.odds_ratios))
        return np.column_stack([prevalences.best_thresholds(rud), found])

    def _histograms(self, points: Points) -> dict[str, Any]:
        records, cases = -np.diff(points.flagged), -np.diff(points.tp)
        has_outcomes = self._grid.has_outcomes
        return {
            "prevalence": self._prevalences.scaled,
            "low": self._grid.bin_edges[:-1],
            "high": self._grid.bin_edges[1:],
            "records": self._counted(records),
            "cases": self._counted(cases) if has_outcomes else None,
            "controls": self._counted(records - cases) if has_outcomes else None,
        }

    def _equivalents(self, points: Points) -> dict[str, Any]:
        return {
            "training_prevalence": np.array(self._prevalences.training, float),
            "unscaled_threshold": self._grid.thresholds,
            "prevalence": self._prevalences.scaled,
            "threshold": self.thresholds["equivalent"],
            "tpf": points.tpf,
            "fpf": points.fpf if self._grid.has_outcomes else np.array(np.nan),
            "flagged": self._counted(points.flagged),
        }

    def _clinical(self, records: Integers, cases: Integers) -> Floats:
        """Take the totals of each group."""
        clinical = self._prevalences.clinical
        if not self._grid.has_outcomes:
            return clinical * np.nan
        if np.isnan(clinical).any():
            return cases / records
        if len(cases) > 1:
            return decisions.group_prevalences(clinical, cases, records - cases)
        return clinical

    def _measures(self, name: str, reached: Reached, points: Points) -> dict[str, Any]:
        thresholds, prevalences, grid = self.thresholds[name], self._prevalences, self._grid
        clinical = self._clinical(reached.records, reached.cases)
        rud: Any = grid.utilities.rud if grid.utilities and name == "best" else None
        rud = rud or decisions.implied_rud(thresholds, prevalences.mismatch)
        worth = Worth(points.tpf, points.fpf, clinical, rud, grid.utilities)

        def fill(first: int, last: int) -> None:
            reached.fill(name, points, first, last)
            worth.fill(first, last)

        rows = len(self.odds_ratios)
        later = beside(lambda: fill(rows // 2, rows), reached.cuts.shares)
        fill(0, rows // 2)
        later.result()
        columns = threshold_columns(name, prevalences, clinical, thresholds) | worth.measures
        if grid.has_outcomes:
            cells = map(self._counted, (points.tp, points.fp, points.fn, points.tn))
            columns |= zip(decisions.COUNTS, cells, strict=True)
        else:
            recalls = 1000.0 * points.flagged / reached.records
            columns |= {"fpf": np.array(np.nan), "recalls_per_1000": recalls}
        totals = {"flagged": points.flagged, "records": reached.records}
        return columns | {column: self._counted(counts) for column, counts in totals.items()}

    def _counted(self, counts: Integers) -> Any:
        return counts if isinstance(self._unit, int) else counts * self._unit
