"""Plans the studies of classifiers that are given: binormal ones, and models."""

import polars as pl

from oddsmill.engine.runs import Run
from oddsmill.errors import ModelError
from oddsmill.kernels.replicates import MEASURES
from oddsmill.model.model import Model
from oddsmill.simulation.diagnoses import sites_of_invented
from oddsmill.simulation.experiments import Tabled, prepare
from oddsmill.simulation.plans import Measures, Plan
from oddsmill.simulation.pools import Pools
from oddsmill.simulation.scenarios import Grid, span


class StudyPlanner:
    table, replicates_table = "scenarios", "replicates"
    measures = Measures(
        MEASURES,
        exact=(
            *("cases", "auc", "tpf", "fpf", "missed_per_1000", "recalls_per_1000"),
            *("utility_lost_per_1000", "second_auc", "difference"),
        ),
        spreads=("auc", "best_threshold", "difference"),
        facts=("ideal_threshold", "ideal_tpf", "ideal_fpf"),
        counts={
            "with_area": "auc",
            "with_interval": "auc_se",
            "with_best_threshold": "best_threshold",
        },
    )

    def __init__(self, grid: Grid, pools: Pools) -> None:
        self._grid = grid
        self._models = {n: pools.model(c.model) for n, c in grid.classifiers.items() if c.model}
        self._tables = {name: _tabled(name, model) for name, model in self._models.items()}

    def plan(self, run: Run) -> Plan:
        built_in = {name: model.prevalence for name, model in self._models.items()}
        points = list(dict.fromkeys(span(self._grid, built_in)))
        return Plan(
            points, [prepare(p, self._grid, self._tables.get(p.classifier)) for p in points]
        )

    def notes(self, table: pl.DataFrame) -> list[str]:
        notes = [
            f"The mean risk of {name!r} on the synthetic records is {tabled.prevalence:.3g}."
            for name, tabled in self._tables.items()
        ]
        if short := int((table["with_interval"] < self._grid.replicates).sum()):
            notes.append(
                f"In {short:,} scenarios some studies had under two cases or controls, and so no "
                "interval or test. They count against the power, and are left out of the coverage."
            )
        return notes


def _tabled(name: str, model: Model) -> Tabled:
    """A model's accuracy depends on its patients, and only the synthetic ones can be drawn."""
    if sites_of_invented(model) is None:
        raise ModelError(
            f"To simulate {name!r}, its patients' predictors would have to be invented, and the "
            "figures would say nothing about them. Give this classifier the key 'records'."
        )
    return Tabled.of(model)
