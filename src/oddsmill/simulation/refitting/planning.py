"""Plans the refits of a grid: their specifications, their populations and their scenarios."""

import functools
import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from oddsmill.engine.engine import Engine
from oddsmill.engine.runs import Run
from oddsmill.errors import InputError
from oddsmill.figures.wording import plural
from oddsmill.options.checks import listed
from oddsmill.regression import plans
from oddsmill.regression.factors import make_readers
from oddsmill.regression.specification import (
    Specification,
    build_specification,
    read_specification,
    shipped_names,
)
from oddsmill.simulation.entries import Refit
from oddsmill.simulation.mixes import mix_of
from oddsmill.simulation.plans import Measures, Plan, stream_key
from oddsmill.simulation.pools import Pools, Request
from oddsmill.simulation.refitting.experiment import CAUSES, MEASURES, Refits
from oddsmill.simulation.refitting.population import Population
from oddsmill.simulation.refitting.predictors import PoolReader, Predictors
from oddsmill.simulation.scenarios import MOST_SCENARIOS, Grid
from oddsmill.system.classes import dataclass

MOST_RECORDS, MOST_POPULATIONS = 1_000_000, 1000
# So large a share of the records without a risk, or of the fits failing, is worth a note.
NOTABLE = 0.01


@dataclass(frozen=True)
class Point:
    refit: str
    ridge: str | None
    records: int
    true_prevalence: float
    threshold: float
    set_prevalence: float | None
    true_intercept: float | None
    true_slope: float | None
    reweighting: str | None
    factor: float | None


class RefitPlanner:
    table, replicates_table = "refits", "refit_replicates"
    measures = Measures(
        MEASURES,
        spreads=("calibration_slope", "observed_over_expected", "auc", "net_benefit"),
        facts=("best_auc", "best_net_benefit"),
        counts={"fitted": "coefficients", "with_slope": "calibration_slope"},
    )

    def __init__(self, grid: Grid, pools: Pools) -> None:
        self._grid, refits = grid, grid.refits
        self._thresholds = grid.thresholds or [w.rud / (1 + w.rud) for w in grid.worths]
        if max(grid.records) > MOST_RECORDS:
            raise InputError(f"A refit may have {MOST_RECORDS:,} 'records', and no more.")
        axes = (grid.true_prevalences, grid.true_intercepts, grid.true_slopes)
        count = functools.reduce(lambda n, axis: n * (len(axis) or 1), axes, len(refits))
        count *= 1 + sum(len(r.factors) or 1 for r in grid.reweightings.values())
        each = (
            len(grid.records) * len(self._thresholds) * max(len(r.ridge) for r in refits.values())
        )
        if count > MOST_POPULATIONS or count * each > MOST_SCENARIOS:
            raise InputError(
                f"Refits may have {MOST_POPULATIONS:,} populations and {MOST_SCENARIOS:,} "
                f"scenarios. These have {count:,} and {count * each:,}."
            )
        self._specs = {name: _specification(name, r, pools.folder) for name, r in refits.items()}
        self._requests = [
            pools.request(name, refit, more=list(self._specs[name].predictors))
            for name, refit in refits.items()
        ]

    def plan(self, run: Run) -> Plan:
        found = dict(itertools.chain.from_iterable(self._span(r, run) for r in self._requests))
        return Plan(list(found), list(found.values()))

    def _span(self, request: Request, run: Run) -> Iterator[tuple[Point, Refits]]:
        grid, name, readers = self._grid, request.name, list[PoolReader]()
        refit, spec = grid.refits[name], self._specs[name]

        def readers_of(engine: Engine) -> list[PoolReader]:
            readers.extend(map(PoolReader, make_readers(engine, list(spec.predictors.items()))))
            return readers

        pool = request.read(run, readers_of)
        numbers = {column: number for number, column in enumerate(spec.predictors)}
        groups = plans.Plan(spec, numbers).groups
        predictors = Predictors(readers, pool.columns, groups)
        if refit.outcome and 2 * max(grid.records) > predictors.size:
            run.notes.append(
                f"The population of {name!r} is only {predictors.size:,} records and their "
                "outcomes. Larger studies repeat them, and learn their chance patterns as real."
            )
        is_against_truth = not refit.outcome and refit.against != "specification"
        for shift in grid.shifts(refit):
            mix = mix_of(pool, shift)
            population = Population(
                predictors, mix, pool.patients, None if is_against_truth else groups
            )
            digest, prevalence = mix.digest, shift.set_prevalence or mix.prevalence
            for threshold in self._thresholds:
                best = population.judge(threshold).best
                exact = {"best_auc": best.auc, "best_net_benefit": best.net_benefit}
                for ridge, size in itertools.product(refit.ridge, grid.records):
                    fixed = round(size * prevalence) if grid.fixed_cases else -1
                    # Every method on one population is given the same draws.
                    stream = stream_key(grid.seed, digest, size, fixed)
                    key = (
                        stream,
                        pool.digest,
                        digest,
                        spec.model_dump(),
                        is_against_truth,
                        ridge,
                        threshold,
                    )
                    plan = plans.Plan(spec, numbers, ridge)
                    label = ridge if ridge == "auto" else f"{ridge:.12g}" if ridge else None
                    yield (
                        Point(name, label, size, prevalence, threshold, **vars(shift)),
                        Refits(key, exact, population, plan, stream, size, fixed, threshold),
                    )

    def notes(self, table: pl.DataFrame) -> list[str]:
        notes = []
        if count := int((table["failed"] > 0).sum()):
            usual = max(CAUSES.values(), key=lambda cause: table[f"failed_{cause}"].sum())
            notes.append(
                f"In {plural(count, 'scenario')} some fits failed, up to "
                f"{max(table['failed']):.1%} of them, mostly by {usual.replace('_', ' ')}. "
                "The means are of the others."
            )
        if count := int((table["unscored"].fill_nan(0) > NOTABLE).sum()):
            notes.append(
                f"In {plural(count, 'scenario')} over {NOTABLE:.0%} of the population had a level "
                "that a model's own records lacked. Each model is judged without those: see "
                "'unscored'."
            )
        return notes


def _specification(name: str, refit: Refit, folder: Path) -> Specification:
    content: dict[str, Any] = {"predictors": refit.predictors}
    if refit.spec is not None:
        if not isinstance(refit.spec, str | os.PathLike):
            raise InputError(f"The 'spec' of {name!r} is a file or a name.")
        is_shipped = refit.spec in shipped_names()
        content = read_specification(refit.spec if is_shipped else folder / refit.spec)
    elif not isinstance(refit.predictors, Mapping):
        content = {"predictors": {str(column): {} for column in listed(refit.predictors)}}
    keys = ("interactions", "select", "entry", "force", "firth")
    content |= {key: value for key in keys if (value := getattr(refit, key)) is not None}
    spec = build_specification(content | {"name": "model"}, f"The refit {name!r}")
    if spec.firth and any(refit.ridge):
        raise InputError(f"In {name!r}, 'ridge' does not go with Firth's penalty.")
    if (refit.entry or refit.force) and not spec.selects:
        raise InputError(f"In {name!r}, 'entry' and 'force' go with select = \"forward\".")
    for role in ("outcome", "patient", "weight"):
        if (column := getattr(refit, role)) in spec.predictors:
            raise InputError(f"{column!r} is the {role!r} of {name!r}, so it is no predictor.")
    return spec
