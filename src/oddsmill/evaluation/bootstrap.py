"""The stratified bootstrap of curves.

Records that share a cell are interchangeable, so drawing each cell's count is the same as drawing
records. A score's cells are its controls' slots, then its cases' marks.
"""

import concurrent.futures
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from oddsmill.evaluation.curve import Curve, Targets
from oddsmill.evaluation.passes import Rows
from oddsmill.execution.progress import progress
from oddsmill.execution.running import run_shards
from oddsmill.kernels import resampling
from oddsmill.kernels.arrays import Codes, Floats, Integers, allocate
from oddsmill.kernels.slots import count_slots
from oddsmill.model.estimates import Estimate
from oddsmill.studies.weights import UNWEIGHTED

MOST_REPLICATES = 1_000_000
# A task draws about this many rows, so that it is worth starting and soon done.
ROWS_PER_TASK = 1 << 21


@dataclass(frozen=True)
class Plan:
    """Units to draw, in two strata, and the cell of each of their rows for each score."""

    frequencies: Integers
    without_cases: int  # the units before this one hold no case
    marks: list[int]
    cells: list[Codes]
    units: Codes | None = None  # each row's unit, unless each row is one
    weights: Integers = field(default_factory=lambda: UNWEIGHTED)

    @property
    def is_too_small(self) -> bool:
        """Tell whether there is a lone unit, whose variation no sample could show."""
        with_cases = self.frequencies[self.without_cases :].sum()
        without = self.frequencies[: self.without_cases].sum()
        return bool(with_cases < 2 or (without < 2 and self.units is None))


def plan_counts(curve: Curve) -> Plan:
    counts = np.concatenate([curve.control_counts, curve.case_counts])
    cells = np.flatnonzero(counts).astype(np.int32)
    without_cases = int(np.count_nonzero(curve.control_counts))
    return Plan(counts[cells], without_cases, [len(curve.marks)], [cells])


def plan_rows(curves: Sequence[Curve], rows: Rows) -> Plan:
    """Draw the same patients for every score, or with no patients the same records."""
    marks = [len(curve.marks) for curve in curves]
    cells = [
        np.where(rows.is_case, 2 * size + 1 + (slots >> 1), slots)
        for size, slots in zip(marks, rows.slots, strict=True)
    ]
    if rows.patients is None:
        frame = pl.DataFrame(cells, orient="col")
        names = frame.columns
        count = pl.lit(pl.Series(rows.weights)) if len(rows.weights) else pl.lit(1, pl.Int64)
        joint = frame.with_columns(count=count).group_by(names).sum().sort(names)
        cells = [joint[name].to_numpy() for name in names]
        return Plan(joint["count"].to_numpy(), int(np.sum(cells[0] <= 2 * marks[0])), marks, cells)
    has_case = np.zeros(rows.patients.max() + 1, np.bool_)
    has_case[rows.patients[rows.is_case]] = True
    without_cases = int(np.count_nonzero(~has_case))
    numbers = np.where(has_case, without_cases + np.cumsum(has_case), np.cumsum(~has_case)) - 1
    units = numbers.astype(np.int32)[rows.patients]
    return Plan(np.ones(len(numbers), np.int64), without_cases, marks, cells, units, rows.weights)


@dataclass(frozen=True)
class Bootstrap:
    replicates: int
    seed: int
    executor: concurrent.futures.Executor
    quiet: bool

    def measure(self, plan: Plan, targets: Targets) -> Floats:
        """Return `targets.measure` by replicate and score. A replicate has its own stream."""
        streams = np.random.SeedSequence(self.seed).generate_state(self.replicates, np.uint64)
        size = max(ROWS_PER_TASK // len(plan.cells[0]), 1)
        tasks = [streams[at : at + size].view(np.int64) for at in range(0, len(streams), size)]
        parts = []
        with progress("Drawing", self.replicates, self.quiet, "bootstrap samples") as advance:
            for part in run_shards(self.executor, functools.partial(_draw, plan, targets), tasks):
                parts.append(part)
                advance(len(part))
        return np.concatenate(parts) * (math.nan if plan.is_too_small else 1)


def percentile_interval(value: float, drawn: Floats, confidence: float) -> Estimate:
    """A sample of patients can lack controls. Such a replicate has no curve, and is left out."""
    drawn = drawn[~np.isnan(drawn)]
    if len(drawn) < 2:
        return Estimate(value, math.nan, math.nan, math.nan)
    low, high = np.quantile(drawn, [(1 - confidence) / 2, (1 + confidence) / 2]).tolist()
    return Estimate(value, float(np.std(drawn, ddof=1)), low, high)


def _draw(plan: Plan, targets: Targets, _: int, streams: Integers) -> Floats:
    draws, owners = (
        allocate(len(plan.frequencies), np.int64),
        np.empty(resampling.SCRATCH, np.int32),
    )
    by_row = draws if plan.units is None else allocate(len(plan.units), np.int64)
    scratch, measured = allocate(3 * max(plan.marks) + 1, np.int64), []
    for stream in streams.reshape(-1, 1).copy():
        for stratum in (slice(plan.without_cases), slice(plan.without_cases, None)):
            resampling.resample(stream, plan.frequencies[stratum], owners, draws[stratum])
        if plan.units is not None:
            resampling.weigh_rows(draws, plan.units, plan.weights, by_row)
        for marks, cells in zip(plan.marks, plan.cells, strict=True):
            counts = scratch[: 3 * marks + 1]
            counts.fill(0)
            count_slots(cells, by_row, counts)
            cases, controls = counts[2 * marks + 1 :], counts[: 2 * marks + 1]
            measured.append(targets.measure(cases, controls))
    by_replicate = np.reshape(measured, (len(streams), len(plan.cells), -1))
    # The area is NaN just where a class is missing.
    by_replicate[np.isnan(by_replicate[:, :, 0])] = np.nan
    return by_replicate
