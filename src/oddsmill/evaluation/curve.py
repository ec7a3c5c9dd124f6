"""The empirical ROC curve, held as counts. Only the cases are ever sorted.

One `Curve` holds that of all records, or those of all groups end to end. Either way its figures
are arrays by group, so each statistic is written once and no loop in Python follows the groups.
"""

import functools
from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.evaluation.runs import Runs
from oddsmill.evaluation.sampling import Sampling
from oddsmill.evaluation.slot_index import SlotIndex
from oddsmill.evaluation.units import SamplingUnits
from oddsmill.kernels import curves
from oddsmill.kernels.arrays import Codes, ConstFloats, ConstIntegers, Floats, Integers, allocate
from oddsmill.kernels.slots import count_runs, list_flagged
from oddsmill.kernels.sorting import distinct, sorted_floats
from oddsmill.system.classes import dataclass

# At most this many points are put in across ties, to draw a precision-recall curve.
INTERPOLATED_POINTS = 1000


@dataclass(frozen=True)
class Targets:
    """What to measure beside the whole areas."""

    max_fpf: float = 1.0
    specificities: Sequence[float] = ()
    sensitivities: Sequence[float] = ()

    @property
    def fixed(self) -> list[tuple[bool, float]]:
        """Each operating point: whether it fixes the specificity, and at what."""
        return [(True, s) for s in self.specificities] + [(False, s) for s in self.sensitivities]

    @functools.cached_property
    def size(self) -> int:
        return curves.AREAS + len(self.fixed)

    def measure(
        self, cases: ConstIntegers, controls: ConstIntegers, bounds: Integers, case: Floats
    ) -> Floats:
        """Return by group the `curves.AREAS`, then a value for each of `fixed`."""
        fixed = (np.array(self.specificities, float), np.array(self.sensitivities, float))
        out = np.empty((len(case), self.size))
        curves.measure_curves(cases, controls, bounds, case, self.max_fpf, *fixed, out.ravel())
        return out


def case_rows(is_case: NDArray[np.bool_]) -> NDArray[Any]:
    """Do as `np.flatnonzero`, which is slow where cases are rare."""
    if len(is_case) >= 2**31:
        return np.flatnonzero(is_case)
    rows = allocate(len(is_case), np.int32)
    return rows[: list_flagged(np.ascontiguousarray(is_case).view(np.uint8), rows)].astype(np.intp)


class Cases:
    """The scores of the cases, as marks to count every record against."""

    def __init__(
        self, values: ConstFloats, weights: ConstIntegers, marks: ConstFloats | None = None
    ) -> None:
        """`marks` may be given, to hold more than the values."""
        if marks is None and not len(weights):
            rising, counts = sorted_floats(values), allocate(len(values), np.int64)
            size = count_runs(rising, rising, counts)
            self.index = SlotIndex(rising[:size])
            self.counts: Integers = counts[:size]
            return
        self.index = SlotIndex(distinct(values) if marks is None else marks)
        in_slots = np.zeros(self.index.slots, np.int64)
        self.index.count(values, weights, in_slots)
        self.counts = in_slots[1::2].copy()

    def to_cells(self, slots: Codes, is_case: NDArray[np.bool_]) -> Codes:
        """Turn slots into cells, in place. A control's is its slot; the cases' marks follow."""
        cases = case_rows(is_case)
        slots[cases] = self.index.slots + (slots[cases] >> 1)
        return slots

    def curve(self, records: Integers, sampling: Sampling | None) -> "Curve":
        """Take over the counts of all records in each slot."""
        records[1::2] -= self.counts
        runs = Runs(np.array([0, len(self.counts)]))
        curve = Curve(self.index.marks, self.counts, records, runs, sampling)
        if sampling:
            sampling.check_totals(curve.cases.item(), curve.controls.item())
        return curve


def control_placements(case_counts: Integers, runs: Runs | None = None) -> Floats:
    """Return for each slot the share of its group's cases that score higher, ties as a half."""
    runs = runs or Runs(np.array([0, len(case_counts)]))
    cases = runs.spread(runs.sum(case_counts))
    above = cases - runs.cumsum(case_counts)
    shares = np.zeros(2 * len(case_counts) + 1)
    shares[:-1:2], shares[1::2] = (above + case_counts) / cases, (above + case_counts / 2) / cases
    return shares


@dataclass
class Curve:
    """The counts that `kernels.curves` describes. With `sampling` they are weights, in its unit.

    Of several groups, each has a mark below all its records and one above, so they share no slot.
    """

    marks: ConstFloats
    case_counts: Integers
    control_counts: Integers
    runs: Runs  # of the marks
    sampling: Sampling | None
    units: SamplingUnits | None = None  # with none, the records are independent
    # Of any rows that are held, in the form that the units take.
    cells: Any = field(default_factory=lambda: np.zeros(0, np.int32))
    weights: Integers = field(default_factory=lambda: np.zeros(0, np.int64))

    @functools.cached_property
    def slots(self) -> Runs:
        return Runs(np.append(2 * self.runs.bounds[:-1], len(self.control_counts)))

    @functools.cached_property
    def cases(self) -> Integers:
        return self.runs.sum(self.case_counts)

    @functools.cached_property
    def controls(self) -> Integers:
        return self.slots.sum(self.control_counts)

    @property
    def cell_count(self) -> int:
        return len(self.control_counts) + len(self.case_counts)

    @property
    def records(self) -> Integers:
        """How many controls and cases were observed."""
        return (
            self.units.rows
            if self.units and self.sampling
            else np.array([self.controls, self.cases])
        )

    @property
    def members(self) -> Integers:
        """How many independent units they come from."""
        return self.units.members if self.units else self.records

    @property
    def sizes(self) -> Floats:
        """How many independent controls and cases those are worth."""
        return self.units.sizes if self.units else self.records.astype(float)

    @functools.cached_property
    def case(self) -> Floats:
        """What a typical case counts."""
        return np.asarray(self.cases / self.records[1])

    @property
    def unit(self) -> Any:
        """What a count of 1 stands for. As an integer, it leaves counts whole."""
        return self.sampling.unit if self.sampling else 1

    @functools.cached_property
    def area_and_variance(self) -> Floats:
        """The variance is that of independent records, and so NaN for sampling weights."""
        found = np.full((self.runs.count, 2), np.nan)
        if self.sampling:
            # Products of two such large counts round, and a perfect area would fall short of 1.
            found[:, 0] = self.runs.sum(self.case_counts * self.case_placements()) / self.cases
        else:
            counts = self.case_counts, self.control_counts
            curves.areas_and_variances(*counts, self.runs.bounds, found.ravel())
        return found.T

    def unit_sums(self, of_controls: Floats, of_cases: Floats) -> Floats:
        """Sum by unit the influence of a control in each slot, and of a case on each mark."""
        assert self.units
        return self.units.sums(self.cells, np.concatenate([of_controls, of_cases]))

    def measure(self, targets: Targets) -> Floats:
        return targets.measure(self.case_counts, self.control_counts, self.runs.bounds, self.case)

    def case_placements(self) -> Floats:
        """Return for each mark the share of controls that score lower, with ties as a half."""
        below = self.slots.cumsum(self.control_counts)
        return np.asarray((below[:-1:2] + below[1::2]) / self.runs.spread(2 * self.controls))

    def thresholds(self) -> Floats:
        """Return the lowest score in each slot."""
        lowest = np.empty(len(self.control_counts))
        lowest[0], lowest[1::2] = -np.inf, self.marks
        lowest[2::2] = np.nextafter(self.marks, np.inf)
        return lowest

    def by_slot(self) -> tuple[Integers, Integers]:
        """Return the controls and the cases in each slot."""
        cases = np.zeros_like(self.control_counts)
        cases[1::2] = self.case_counts
        return self.control_counts, cases

    @functools.cached_property
    def corners(self) -> tuple[Runs, Floats, Integers, Integers]:
        """Return each group's falling thresholds, with the cases and the controls that reach each.

        The first flags nothing and is infinite. Where controls lie between two cases, the corner
        has the lowest threshold that flags them all: the next float above the lower case.
        """
        controls, cases = self.by_slot()
        used = np.flatnonzero(cases + controls)
        ends = np.searchsorted(used, self.slots.bounds)
        used = used[Runs(ends).spread(ends[:-1] + ends[1:] - 1) - np.arange(len(used))]
        runs, firsts = Runs(ends + np.arange(len(ends))), ends[:-1]
        tp, fp = (runs.cumsum(np.insert(counts[used], firsts, 0)) for counts in (cases, controls))
        return runs, np.insert(self.thresholds()[used], firsts, np.inf), tp, fp

    def roc_table(self) -> pl.DataFrame:
        _, thresholds, tp, fp = self.corners
        counts = {"tp": tp * self.unit, "fp": fp * self.unit}
        fractions = {"tpf": tp / self.cases, "fpf": fp / self.controls}
        return pl.DataFrame({"threshold": thresholds, **counts, **fractions})

    def precision_recall_table(self) -> pl.DataFrame:
        """Return the corners, and points with no threshold that interpolate ties in counts."""
        _, thresholds, tp, fp = self.corners
        cases = self.records[1].item()
        steps = np.linspace(1, cases, min(cases, INTERPOLATED_POINTS)).round()
        steps = np.minimum(np.rint(steps * self.case), self.cases)
        at = np.searchsorted(tp, steps)
        steps, at = steps[tp[at] != steps], at[tp[at] != steps]
        raised = fp[at - 1] + (fp[at] - fp[at - 1]) * ((steps - tp[at - 1]) / (tp[at] - tp[at - 1]))
        found = np.insert(tp.astype(float), at, steps)[1:]
        return pl.DataFrame(
            {
                "threshold": np.insert(thresholds, at, np.nan)[1:],
                "recall": found / self.cases,
                "precision": found / (found + np.insert(fp.astype(float), at, raised)[1:]),
            }
        )
