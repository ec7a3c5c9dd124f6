"""The stratified bootstrap of curves.

Records that share a cell are interchangeable, so drawing each cell's count is the same as drawing
records. `Cases.to_cells` describes the cells.
"""

import concurrent.futures
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from oddsmill.engine.progress import progress
from oddsmill.evaluation.curve import Curve, Targets
from oddsmill.evaluation.units import SamplingUnits
from oddsmill.kernels import resampling
from oddsmill.kernels.arrays import Codes, Floats, Integers, Shorts, allocate
from oddsmill.kernels.slots import count_slots
from oddsmill.stats.estimates import Estimates
from oddsmill.system.classes import dataclass

# A task draws about this many rows, so that it is worth starting and soon done.
ROWS_PER_TASK = 1 << 21
# A stratum with more units is dealt at random into this many pools, which are drawn in their place.
# Pools are independent as units are, and the chance in the deal moves an error by about 1%.
POOLS = 1 << 12
# Groups share their draws of pools, so many cost no more than one. Up to this size a stratum is
# drawn exactly. A larger one takes the first pools of the largest, and its total varies a little.
EXACT_POOLS = 1 << 6
# The bits of a pool's number.
POOL_BITS = 14

# From the replicates' streams, yields each replicate and score with its count in each cell, in
# memory that is reused. Each group has two strata: without a case, and with one.
Sampler = Callable[[Integers], Iterator[tuple[int, int, Integers]]]
# A sampler, and the rows that it reads for one replicate.
Plan = tuple[Sampler, int]


@dataclass(frozen=True)
class Bootstrap:
    replicates: int
    seed: int
    executor: concurrent.futures.Executor
    quiet: bool

    def draw(self, curves: Sequence[Curve], targets: Targets) -> tuple[list[Floats], Floats]:
        """Return each curve's measures, and any from draws that all curves share.

        Those are by replicate, group and measure, and the shared ones by score before group.
        Draws are shared if the curves hold their rows.
        """
        paired = np.zeros((0, len(curves), curves[0].runs.count, targets.size))
        if self.replicates and (units := curves[0].units):
            paired = self._measure(curves, targets, _plan_units(curves, units, self.seed))
        if not self.replicates or curves[0].units:
            return list(paired.swapaxes(0, 1)), paired
        drawn = [self._measure([curve], targets, _plan_counts(curve))[:, 0] for curve in curves]
        if len(curves[0].cells):
            paired = self._measure(curves, Targets(), _plan_rows(curves, curves[0].weights))
        return drawn, paired

    def _measure(self, curves: Sequence[Curve], targets: Targets, plan: Plan) -> Floats:
        """Return `targets.measure` by replicate and score. A replicate has its own stream."""
        sampler, rows = plan
        found = np.empty((self.replicates, len(curves), curves[0].runs.count, targets.size))
        streams = np.random.SeedSequence(self.seed).generate_state(self.replicates, np.uint64)
        size = max(ROWS_PER_TASK // rows // resampling.LANES, 1) * resampling.LANES

        def draw(first: int) -> int:
            task = streams[first : first + size].view(np.int64)
            for replicate, score, counts in sampler(task):
                curve = curves[score]
                slots, bounds = len(curve.control_counts), curve.runs.bounds
                measured = targets.measure(counts[slots:], counts[:slots], bounds, typical[score])
                found[first + replicate, score] = measured
            return len(task)

        typical = [curve.case for curve in curves]
        with progress("Drawing", self.replicates, self.quiet, "bootstrap samples") as advance:
            for done in self.executor.map(draw, range(0, len(streams), size)):
                advance(done)
        # No sample could show the variation of a lone unit.
        found[:, :, curves[0].members.min(axis=0) < 2] = np.nan
        return found


def percentile_interval(value: Floats, drawn: Floats, confidence: float) -> Estimates:
    """A sample of patients can lack controls. Such a replicate has no curve, and is left out."""
    if not len(drawn):
        return Estimates(value, *np.full((3, len(value)), np.nan))
    drawn = drawn.T.copy()
    drawn.sort()
    last = np.count_nonzero(~np.isnan(drawn), axis=1) - 1
    last = np.where(last > 0, last, np.nan)
    # Taken from the lowest, replicates that differ only by rounding give an error of exactly 0.
    above = np.fmax(drawn - drawn[:, :1], 0)
    above[above < 1e-13] = 0
    squares = np.einsum("gr,gr->g", above, above) - above.sum(axis=1) ** 2 / (last + 1)
    places = np.outer([(1 - confidence) / 2, (1 + confidence) / 2], last)
    below, groups = np.nan_to_num(places).astype(int), np.arange(len(drawn))
    lower, upper = drawn[groups, below], drawn[groups, np.minimum(below + 1, drawn.shape[1] - 1)]
    return Estimates(value, np.sqrt(squares / last), *(lower + (places - below) * (upper - lower)))


def _plan_counts(curve: Curve) -> Plan:
    counts = np.concatenate([curve.control_counts, curve.case_counts])
    cells = np.flatnonzero(counts).astype(np.int32)
    return _plan_kinds([curve], [cells], counts[cells])


def _plan_rows(curves: Sequence[Curve], weights: Integers) -> Plan:
    frame = pl.DataFrame([curve.cells for curve in curves], orient="col")
    counts = pl.lit(pl.Series(weights)) if len(weights) else pl.lit(1, pl.Int64)
    joint = frame.with_columns(count=counts).group_by(frame.columns).sum().sort(frame.columns)
    *cells, frequencies = (column.to_numpy() for column in joint)
    return _plan_kinds(curves, cells, frequencies)


def _plan_kinds(curves: Sequence[Curve], cells: list[Codes], frequencies: Integers) -> Plan:
    """Draw kinds of independent records. Each has a cell for each score; controls come first."""
    slots, marks = curves[0].slots.bounds, curves[0].runs.bounds
    strata = np.searchsorted(cells[0], np.append(slots[:-1], slots[-1] + marks))

    def sampler(streams: Integers) -> Iterator[tuple[int, int, Integers]]:
        draws = allocate(len(frequencies), np.int64)
        scratch = allocate(max(curve.cell_count for curve in curves), np.int64)
        for replicate, stream in enumerate(streams):
            _resample(stream, frequencies, strata, draws)
            for score, curve in enumerate(curves):
                counts = scratch[: curve.cell_count]
                counts.fill(0)
                count_slots(cells[score], draws, counts)
                yield replicate, score, counts

    return sampler, len(frequencies)


def _plan_units(curves: Sequence[Curve], units: SamplingUnits, seed: int) -> Plan:
    """Draw pools of whole units."""
    pools, strata = _deal(units, seed)
    count = strata[-1]
    entries = [_gather(curve, pools, units.weights) for curve in curves]

    def sampler(streams: Integers) -> Iterator[tuple[int, int, Integers]]:
        lanes, once = resampling.LANES, np.ones(count, np.int64)
        draws = np.zeros((lanes, count), np.int64)
        scratch = allocate(lanes * max(curve.cell_count for curve in curves), np.int64)
        for first in range(0, len(streams), lanes):
            batch = streams[first : first + lanes]
            for lane, stream in enumerate(batch):
                _resample(stream, once, strata, draws[lane])
            by_pool = draws.T.flatten()
            for score, curve in enumerate(curves):
                counts = scratch[: lanes * curve.cell_count]
                resampling.count_drawn(by_pool, *entries[score], counts)
                for lane in range(len(batch)):
                    yield first + lane, score, counts.reshape(lanes, -1)[lane]

    return sampler, len(entries[0][1])


def _deal(units: SamplingUnits, seed: int) -> tuple[Shorts, Integers]:
    """Return each row's pool, and the bounds of the sets of pools that are drawn together."""
    has_case = np.zeros(units.count, np.bool_)
    has_case[units.numbers[units.is_case]] = True
    generator, pools, ends = np.random.default_rng(seed), np.empty(units.count, np.uint16), [0]
    for stratum in (~has_case, has_case):
        sizes = units.runs.sum(stratum)
        taken = np.where(sizes > EXACT_POOLS, min(sizes.max(), POOLS), sizes)
        distinct, sets = np.unique(taken, return_inverse=True)
        bounds, firsts = ends[-1] + np.append(0, np.cumsum(distinct)), np.cumsum(sizes) - sizes
        dealt = (np.arange(sizes.sum()) - firsts.repeat(sizes)) % POOLS + bounds[sets].repeat(sizes)
        for first, size in zip(firsts[sizes > POOLS], sizes[sizes > POOLS], strict=True):
            # Dealt in turn, the patients of a sorted store would make pools that are too alike.
            generator.shuffle(dealt[first : first + size])
        pools[stratum] = dealt
        ends += bounds[1:].tolist()
    return pools[units.numbers], np.array(ends)


def _gather(curve: Curve, pools: Shorts, weights: Integers) -> tuple[Integers, Shorts, Integers]:
    """Return each pool's weight in each cell, in the form that `resampling.count_drawn` takes."""
    keys = np.multiply(curve.cells, 1 << POOL_BITS, dtype=np.int64)
    keys += pools
    if len(weights):
        weights = weights[np.argsort(keys)]
    keys.sort()
    firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    totals = np.add.reduceat(weights, firsts) if len(weights) else np.diff(firsts, append=len(keys))
    keys = keys[firsts]
    starts = np.searchsorted(keys, np.arange(curve.cell_count + 1) << POOL_BITS)
    keys &= (1 << POOL_BITS) - 1
    return starts, keys.astype(np.uint16), totals


def _resample(stream: int, frequencies: Integers, strata: Integers, draws: Integers) -> None:
    state, owners = np.array([stream], np.int64), np.empty(resampling.SCRATCH, np.int32)
    resampling.resample(state, frequencies, strata, owners, draws)
