"""Plans the studies of classifiers that are given: binormal ones, and models."""

import itertools
from collections.abc import Iterator
from typing import Any

import polars as pl

from oddsmill.engine.runs import Run
from oddsmill.errors import InputError, ModelError
from oddsmill.figures.wording import plural
from oddsmill.kernels.study_measures import MEASURES
from oddsmill.model.model import Model
from oddsmill.simulation import curves
from oddsmill.simulation.diagnoses import sites_of_invented
from oddsmill.simulation.entries import Pair
from oddsmill.simulation.from_records import RankedPool, ShiftedPool
from oddsmill.simulation.plans import Experiment, Measures, Plan
from oddsmill.simulation.pools import Pools, Request
from oddsmill.simulation.scenarios import Grid, Scenario, Shift

Planned = Iterator[tuple[Scenario, Experiment]]


class StudyPlanner:
    table, replicates_table = "scenarios", "replicates"
    measures = Measures(
        MEASURES,
        exact=(
            *("cases", "auc", "tpf", "fpf", "missed_per_1000", "recalls_per_1000"),
            *("utility_lost_per_1000", "second_auc", "difference"),
            *("net_benefit", "standardised_net_benefit", "observed_over_expected", "slope"),
        ),
        spreads=("auc", "best_threshold", "difference", "observed_over_expected", "slope"),
        facts=("ideal_threshold", "ideal_tpf", "ideal_fpf"),
        counts={
            "with_area": "auc",
            "with_interval": "auc_se",
            "with_best_threshold": "best_threshold",
            "with_slope": "slope",
        },
    )

    def __init__(self, grid: Grid, pools: Pools) -> None:
        self._grid, self._pools, given = grid, pools, grid.classifiers
        self._models = {name: pools.model(c.model) for name, c in given.items() if c.model}
        self._requests: dict[tuple[str, ...], Request] = {}
        self._tables: dict[str, curves.Tabled] = {}
        for name, model in self._models.items():
            if given[name].records is None:
                self._tables[name] = _tabled(name, model)
            else:
                self._requests[name,] = pools.request(name, given[name], [model])
        for pair in (pair for pair in grid.pairs if (pair.first,) in self._requests):
            self._requests[pair.first, pair.second] = self._request_pair(pair)

    def _request_pair(self, pair: Pair) -> Request:
        names = pair.first, pair.second
        origins, models = (
            [self._grid.classifiers[n] for n in names],
            [self._models[n] for n in names],
        )
        truths = {
            origin.outcome or (self._pools.model(origin.truth) if origin.truth else model).digest
            for origin, model in zip(origins, models, strict=True)
        }
        if len(truths) > 1:
            raise InputError(
                f"The pair of {pair.first!r} and {pair.second!r} has two truths. Give both "
                "classifiers the same 'truth', which may be either model, or the same 'outcome'."
            )
        return self._pools.request(" and ".join(names), origins[0], models, is_again=True)

    def plan(self, run: Run) -> Plan:
        grid, planned = self._grid, dict[Scenario, Experiment]()
        for name in grid.classifiers:
            planned.update(self._alone(run, name))
        for pair in grid.pairs:
            planned.update(self._paired(run, pair))
        return Plan(list(planned), list(planned.values()))

    def _shifted(self, run: Run, *names: str) -> Iterator[tuple[Shift, ShiftedPool]]:
        origin = self._grid.classifiers[names[0]]
        ranked = RankedPool.of(self._requests[names].read(run))
        for shift in dict.fromkeys(self._grid.shifts(origin)):
            shifted = ShiftedPool(ranked, shift)
            self._grid.check_cases(shifted.mix.prevalence)
            yield shift, shifted

    def _alone(self, run: Run, name: str) -> Planned:
        grid, tabled = self._grid, self._tables.get(name)
        if (name,) not in self._requests:
            axes = grid.classifiers[name].curves, grid.true_prevalences
            for curve, true in itertools.product(*axes):
                for point in self._points(name, curve, true, Shift(true)):
                    yield point, curves.single_studies(point, grid, tabled)
            return
        for shift, shifted in self._shifted(run, name):
            true = shift.set_prevalence or shifted.mix.prevalence
            for point in self._points(name, (None, None), true, shift):
                yield point, shifted.single_studies(point, grid)

    def _points(self, name: str, curve: Any, true: float, shift: Shift) -> Iterator[Scenario]:
        grid, model, has_records = self._grid, self._models.get(name), (name,) in self._requests
        trainings = grid.training_prevalences or [model and model.prevalence]
        is_unscaled = grid.training_prevalences or not shift.set_prevalence
        beliefs = grid.assumed_prevalences or ["training" if is_unscaled else "true"]
        if None in trainings and has_records and set(beliefs) != {"training"}:
            raise InputError(
                f"The model of {name!r} states no prevalence, so its risks cannot be scaled. Give "
                "'training_prevalences', or assume \"training\" to use them unscaled."
            )
        if None in trainings and not has_records and "training" in beliefs:
            raise InputError(
                f"To assume the training prevalence of {name!r}, give 'training_prevalences'."
            )
        axes: list[Any] = [grid.records, trainings, beliefs, grid.worths, grid.thresholds or [None]]
        for records, training, belief, worth, threshold in itertools.product(*axes):
            assumed = {"true": true, "training": training}.get(belief, belief)
            rud, gain = worth.rud, worth.tp - worth.fn
            decision = training, assumed, rud, gain, threshold or rud / (1 + rud)
            yield Scenario(name, *curve, true, records, *decision, **vars(shift))  # type: ignore[call-arg]

    def _paired(self, run: Run, pair: Pair) -> Planned:
        grid, names = self._grid, (pair.first, pair.second)
        if names in self._requests:
            for shift, shifted in self._shifted(run, *names):
                true = shift.set_prevalence or shifted.mix.prevalence
                for size in grid.records:
                    point = Scenario(
                        names[0], None, None, true, size, second=names[1], **vars(shift)
                    )
                    yield point, shifted.paired_studies(point, grid)
            return
        axes: list[Any] = [grid.classifiers[name].curves for name in names]
        axes += [pair.correlation, grid.true_prevalences, grid.records]
        for (a, b), other, correlation, true, size in itertools.product(*axes):
            second: Any = dict(zip(("second_a", "second_b"), other, strict=True), second=names[1])
            second |= {"correlation": correlation, "set_prevalence": true}
            yield (
                (point := Scenario(names[0], a, b, true, size, **second)),
                curves.paired_studies(point, grid),
            )

    def notes(self, table: pl.DataFrame) -> list[str]:
        notes = [
            f"The mean risk of {name!r} on the synthetic records is {tabled.prevalence:.3g}."
            for name, tabled in self._tables.items()
        ]
        if short := int((table["with_interval"] < self._grid.replicates).sum()):
            notes.append(
                f"In {plural(short, 'scenario')} some studies had under two cases or controls, "
                "and so no interval or test. They count against the power, and are left out of "
                "the coverage."
            )
        return notes


def _tabled(name: str, model: Model) -> curves.Tabled:
    """A model's accuracy depends on its patients, and only the synthetic ones can be drawn."""
    if sites_of_invented(model) is None:
        raise ModelError(
            f"To simulate {name!r}, its patients' predictors would have to be invented, and the "
            "figures would say nothing about them. Give this classifier the key 'records'."
        )
    return curves.Tabled.of(model)
