"""`oddsmill.simulate_sweep`."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xxhash

from oddsmill.engine.executors import run_in_turns
from oddsmill.engine.progress import progress
from oddsmill.engine.runs import Run, start_run, warn_of_set_aside
from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.power_sums import POWERS
from oddsmill.options.declaring import takes
from oddsmill.options.shared import dask_client
from oddsmill.options.simulation import SimulateSweepOptions
from oddsmill.results import journal
from oddsmill.results.parts import is_intact, write_draft
from oddsmill.results.result import Result
from oddsmill.simulation.planning import StudyPlanner
from oddsmill.simulation.plans import Experiment, Measures, Planner
from oddsmill.simulation.pools import Pools
from oddsmill.simulation.scenarios import Grid, read_grid
from oddsmill.simulation.sizes import FOLDING_NOTE, check_targets, fold_slope, smallest_sizes
from oddsmill.simulation.summaries import power_sums, summary_table
from oddsmill.system.classes import dataclass
from oddsmill.version import code_version

# A task takes about this many nanoseconds, and no block in it has more replicates than this.
TASK_COST, LONGEST_BLOCK = 100e6, 1 << 15
BLOCK_COST = 1e6
JOURNAL = "journal"


@dataclass(frozen=True)
class Replicates:
    """Consecutive replicates. Where they begin depends only on their scenario."""

    scenario: int
    experiment: Any  # None on its way to a worker that has them all
    first: int
    count: int


Task = list[Replicates]
# Each block's power sums, and any part of the table `replicates`.
Simulated = tuple[Floats, Any]


@takes(SimulateSweepOptions)
def simulate_sweep(options: SimulateSweepOptions) -> Result:
    """Simulate many studies at each point of a grid of scenarios.

    With `out=`, a run that was stopped resumes.

    Returns:
        A `Result` whose table `scenarios` has a row for each.

    Example:
        >>> grid = {
        ...     "replicates": 20,
        ...     "records": [500, 2000],
        ...     "true_prevalences": 0.05,
        ...     "classifiers": {"reader": {"a": 1.5, "b": 0.8}},
        ... }
        >>> oddsmill.simulate_sweep(grid, quiet=True)["scenarios"]["records"].to_pylist()
        [500, 2000]
    """
    grid, folder = read_grid(options.scenarios)
    grid = grid if options.seed is None else grid.model_copy(update={"seed": options.seed})
    pools = Pools(grid, folder, options.out)
    planners = _planners(grid, pools)
    check_targets(grid.targets, [planner.measures for planner in planners])
    with start_run(options, inputs=pools.files) as run:
        if (targets := fold_slope(grid.targets)) != grid.targets:
            grid = grid.model_copy(update={"targets": targets})
            run.notes.append(FOLDING_NOTE)
        plans = [planner.plan(run) for planner in planners]
        scenarios = sum(len(plan.points) for plan in plans)
        total, tables, sizes, resumed = scenarios * grid.replicates, {}, [], 0
        if not options.quiet:
            size = f"{scenarios:,} scenarios of {grid.replicates:,} replicates each"
            print(f"The grid has {size}: {total:,} simulated studies.", file=sys.stderr, flush=True)
        with progress("Simulating", total, options.quiet, "studies") as advance:
            for planner, plan in zip(planners, plans, strict=True):
                measures, experiments = planner.measures, plan.experiments
                sums = np.zeros((len(experiments), POWERS, len(measures.names)))
                tasks = _tasks(experiments, grid.replicates)
                # A pool goes to each worker of a cluster once, and not with every task.
                is_remote = options.scheduler or dask_client(options.executor)
                shared = experiments if is_remote and pools.requests else ()
                done = _run_or_resume(run, tasks, measures, options.per_replicate, shared)
                for blocks, (more, part), is_resumed in done:
                    np.add.at(sums, [block.scenario for block in blocks], more)
                    if options.per_replicate:
                        run.parts.setdefault(planner.replicates_table, []).append(part)
                    count = sum(block.count for block in blocks)
                    resumed += count if is_resumed else 0
                    advance(count)
                points = plan.describe()
                means = summary_table(sums, [e.exact for e in experiments], measures)
                table = points.with_columns(replicates=pl.lit(grid.replicates, pl.Int64))
                tables[planner.table] = table.hstack(means)
                run.notes += planner.notes(tables[planner.table])
                shares = pl.DataFrame(sums[:, 0] / grid.replicates, measures.names, orient="row")
                found = smallest_sizes(points, means, shares, grid.targets)
                sizes += [
                    rows.select(pl.lit(planner.table).alias("of"), pl.all()) for rows in found
                ]
        if sizes:
            tables["sizes"] = pl.concat(sizes, how="diagonal_relaxed")
        run.notes += [
            f"No study had the measure {name!r}, so no size meets that target."
            for name in grid.targets
            if not any(name in rows["target"] for rows in sizes)
        ]
        chosen = grid.shown() | {"per_replicate": options.per_replicate}
        facts = {
            "synthetic": "The simulated studies are synthetic.",
            "grid_size": scenarios,
            "studies": total,
            "resumed_studies": resumed,
        }
        result = run.finish(tables, chosen, facts | pools.describe())
        return warn_of_set_aside(result) if pools.requests else result


def _planners(grid: Grid, pools: Pools) -> list[Planner]:
    """Return one for each kind of study that the grid has."""
    planners: list[Planner] = [StudyPlanner(grid, pools)] if grid.classifiers else []
    if grid.refits:
        from oddsmill.simulation.refitting.planning import RefitPlanner

        planners.append(RefitPlanner(grid, pools))
    return planners


def _tasks(experiments: Sequence[Experiment], replicates: int) -> Iterator[Task]:
    task, cost = Task(), 0.0
    for number, experiment in enumerate(experiments):
        size = min(max(int(TASK_COST / experiment.cost), 1), LONGEST_BLOCK)
        for first in range(0, replicates, size):
            task.append(Replicates(number, experiment, first, min(size, replicates - first)))
            cost += BLOCK_COST + experiment.cost * task[-1].count
            if cost > TASK_COST / 2:
                yield task
                task, cost = [], 0.0
    if task:
        yield task


def _run_or_resume(
    run: Run,
    tasks: Iterator[Task],
    measures: Measures,
    per_replicate: bool,
    shared: Sequence[Experiment],
) -> Iterator[tuple[Task, Simulated, bool]]:
    """Yield each task in order with what it gave, and whether a stopped run had finished it."""
    drafts, format = run.drafts, run.settings.format if per_replicate else None
    finished = {
        key: (np.array(sums), part)
        for key, sums, part in (journal.entries(drafts / JOURNAL) if drafts else ())
        if part is None or (drafts and is_intact(drafts, part))
    }
    keyed, ahead = itertools.tee((_key(task, format), task) for task in tasks)
    left = (task for key, task in ahead if key not in finished)
    if shared:
        left = ([dataclasses.replace(block, experiment=None) for block in task] for task in left)
    work = functools.partial(_simulate, drafts, format, measures, shared)
    results = run_in_turns(run.workers().executor, work, left)
    for key, task in keyed:
        sums, part = finished.get(key) or next(results)
        if drafts and key not in finished:
            journal.append(drafts / JOURNAL, [key, sums.tolist(), part])
        yield task, (sums, part), key in finished


def _key(task: Task, format: str | None) -> str:
    facts = [(block.scenario, block.experiment.key, block.first, block.count) for block in task]
    return xxhash.xxh3_128_hexdigest(repr((code_version(), format, facts)).encode())


def _simulate(
    drafts: Path | None,
    format: str | None,
    measures: Measures,
    shared: Sequence[Experiment],
    task: Task,
) -> Simulated:
    sums, frames = [], []
    for block in task:
        experiment = block.experiment or shared[block.scenario]
        measured = experiment.run(block.first, block.count)
        sums.append(power_sums(measured, experiment.exact, measures))
        if format:
            numbers = np.arange(block.first, block.first + block.count)
            labels = {"scenario": np.full(block.count, block.scenario), "replicate": numbers}
            frames.append(pl.DataFrame(labels | dict(zip(measures.names, measured.T, strict=True))))
    if not format:
        return np.array(sums), None
    table = pl.concat(frames, rechunk=True).fill_nan(None).to_arrow()
    return np.array(sums), write_draft(table, drafts, format)
