"""The two passes that build exact curves: gather the cases, then count everyone against them."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.evaluation.bins import RiskSummary
from oddsmill.evaluation.calibration import Calibration
from oddsmill.evaluation.curve import Cases, Curve, case_rows, control_placements
from oddsmill.evaluation.dealing import Dealt
from oddsmill.evaluation.distinct_ids import DistinctIds
from oddsmill.evaluation.grades import Grades, short_bins
from oddsmill.evaluation.group_counts import GroupCounts, GroupMarks, Stack
from oddsmill.evaluation.points import UnitRisks
from oddsmill.evaluation.pools import PooledRisks, Pools
from oddsmill.evaluation.sampling import Sampling
from oddsmill.evaluation.units import SamplingUnits
from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.slots import count_slots, sum_squared_gaps
from oddsmill.options.evaluation import EvaluateOptions
from oddsmill.studies import birads
from oddsmill.studies.patients import number_patients
from oddsmill.studies.study import Observations, Study
from oddsmill.studies.survey import Survey
from oddsmill.system.classes import dataclass

FOURS_NOTE = "The assessments mix a plain 4 with 4A, 4B or 4C, so all of those are ranked as 4."
NO_ROWS: dict[str, Any] = dict.fromkeys(("is_case", "weights", "patients", "groups", "used"))
# For each pair of scores, the sums of their squared gaps in placement: of cases, and of controls.
Gaps = dict[tuple[int, int], tuple[float, float]]


class CaseScores:
    """The first pass: every case's scores and weight, and a summary of the first few scores."""

    def __init__(self, study: Study, calibrated: int, deals: bool) -> None:
        self._deals = deals
        self.dealt: list[Dealt] = []
        self.ids = DistinctIds()
        self._has_birads, self._is_sampled = bool(study.birads), bool(study.sampling_weight)
        self.parts: list[list[NDArray[Any]]] = []
        self.risks = [RiskSummary() for _ in range(calibrated)]
        self.groups: list[pl.Series] = []  # the key of each case's
        self.ranks: set[float] = set()
        self.rows, self.heaviest = 0, 0.0

    def add(self, seen: Observations) -> None:
        cases = case_rows(seen.is_case)
        weights = seen.sampling if self._is_sampled else seen.weights
        columns = (*seen.scores, weights)
        self.parts.append([column[cases] if len(column) else column for column in columns])
        for summary, values in zip(self.risks, seen.scores, strict=False):
            summary.add(values, seen.is_case, seen.weights, 0)
        if seen.groups:
            self.groups.append(pl.Series(list(seen.groups.names)).gather(seen.groups.codes[cases]))
        if self._has_birads:
            self.ranks |= {rank for rank in birads.CATEGORIES if rank in seen.scores[-1]}
        if self._deals:
            self.dealt.append(Dealt.of(seen, self.ids))
        self.rows += len(seen.is_case)
        self.heaviest = max(self.heaviest, float(weights.max(initial=0)))

    def merge(self, later: "CaseScores") -> None:
        self.parts += later.parts
        self.groups += later.groups
        self.dealt += later.dealt
        self.ids.merge(later.ids)
        for summary, other in zip(self.risks, later.risks, strict=True):
            summary.merge(other)
        self.ranks |= later.ranks
        self.rows += later.rows
        self.heaviest = max(self.heaviest, later.heaviest)

    @property
    def sampling(self) -> Sampling | None:
        cases = sum(len(part[0]) for part in self.parts)
        return Sampling(self.heaviest, cases, self.rows - cases) if self._is_sampled else None


class SlotCounts:
    """The second pass: the records in each slot, and how far two scores place a control apart."""

    def __init__(
        self,
        cases: Sequence[Cases],
        placements: Sequence[Floats],
        heaviest: int,
        held_risks: Sequence[int] | None,
        sampling: Sampling | None,
        marks: GroupMarks | None,
        is_dealt: bool,
        grades: Grades | None,
    ) -> None:
        """Scores with `placements` are paired. With `held_risks`, even empty, rows are held."""
        self._cases, self._placements, self._held_risks = cases, placements, held_risks
        self._heaviest, self._sampling, self._is_dealt = heaviest, sampling, is_dealt
        self._grades = grades
        self.counts = [np.zeros(scored.index.slots, np.int64) for scored in cases]
        self.gaps = dict.fromkeys(itertools.combinations(range(len(placements)), 2), Fraction(0))
        # In place of scores, these have each score's cells and then the held risks, or packed rows.
        self.held: list[Observations] = []
        self.groups = GroupCounts(marks) if marks else None
        # The first pass could not know the unit of sampling weights.
        self.risks = {score: RiskSummary() for score in held_risks or () if sampling}

    def add(self, seen: Observations) -> None:
        if self._sampling:
            seen = self._sampling.counted(seen)
        for score, summary in self.risks.items():
            summary.add(seen.scores[score], seen.is_case, seen.weights, 0)
        if self._held_risks is None and not (self.gaps or self.groups):
            for cases, values, counts in zip(self._cases, seen.scores, self.counts, strict=True):
                cases.index.count(values, seen.weights, counts)
            return
        slots = [cases.index.locate(s) for cases, s in zip(self._cases, seen.scores, strict=True)]
        for located, counts in zip(slots, self.counts, strict=True):
            count_slots(located, seen.weights, counts)
        if self.groups:
            self.groups.add(seen, slots)
        if self.gaps:
            placed = [table[at] for table, at in zip(self._placements, slots, strict=True)]
            weights: Floats | float = seen.weights / self._heaviest if len(seen.weights) else 1.0
            shares = np.where(seen.is_case, 0.0, weights)
            for first, second in self.gaps:
                high, low = sum_squared_gaps(placed[first], placed[second], shares)
                self.gaps[first, second] += Fraction(((high << 40) + low) * self._heaviest, 1 << 80)
        if self._grades:
            packed: Any = [self._grades.pack(seen.scores[0], slots[0], seen.is_case)]
            self.held.append(dataclasses.replace(seen, scores=packed, **NO_ROWS))
        elif self._held_risks is not None:
            cells: Any = map(Cases.to_cells, self._cases, slots, itertools.repeat(seen.is_case))
            risks = (seen.scores[score] for score in self._held_risks)
            if self._is_dealt:
                scores: Any = [*cells, *(short_bins(values, seen.is_case) for values in risks)]
                self.held.append(dataclasses.replace(seen, scores=scores, **NO_ROWS))
            else:
                self.held.append(dataclasses.replace(seen, scores=[*cells, *risks], groups=None))

    def merge(self, later: "SlotCounts") -> None:
        for counts, more in zip(self.counts, later.counts, strict=True):
            counts += more
        self.gaps = {pair: gap + later.gaps[pair] for pair, gap in self.gaps.items()}
        self.held += later.held
        for score, summary in self.risks.items():
            summary.merge(later.risks[score])
        if self.groups and later.groups:
            self.groups.merge(later.groups)

    def columns(self) -> list[Any]:
        """Return each column that is held, by partition."""
        return list(zip(*(part.scores for part in self.held), strict=True))


@dataclass
class RankedSample:
    """What both passes found. `risks` are those of the rows, if errors are by unit."""

    curves: list[Curve]
    gaps: Gaps
    groups: GroupCounts | None
    is_dealt: bool
    summaries: dict[int, RiskSummary]  # of the scores that are risks
    risks: dict[int, Any] = dataclasses.field(default_factory=dict)

    def release_rows(self) -> None:
        """Their pages are quicker to use again than fresh ones are to get."""
        if isinstance(pools := self.curves[0].units, Pools):
            pools.parts.clear()
            _give_back_memory()

    def calibrate(
        self,
        score: int,
        summary: RiskSummary,
        units: SamplingUnits | None,
        options: EvaluateOptions,
    ) -> Calibration:
        """Take the summary and the units of all records, or of the groups."""
        curve = self.curves[score]
        # A group with no case shows nothing of the sampling weight that one would have had.
        at_once = np.nan if curve.sampling else (curve.cases / curve.sizes[1]).item()
        bins, records = summary.bins(curve.unit), None
        if units:
            kind: Any = functools.partial(PooledRisks, bins=bins) if self.is_dealt else UnitRisks
            records = kind(self.risks[score], units, curve.unit, at_once)
        widens = bool(curve.sampling) and options.interval == "score"
        return Calibration(bins, records, options.confidence, widens)


def _give_back_memory() -> None:
    """Arrow's pool keeps what a pass has freed, where NumPy cannot use it."""
    pa.default_memory_pool().release_unused()


def gather_cases(survey: Survey, calibrates: bool, deals: bool = False) -> CaseScores:
    """With `deals`, the patients are dealt into pools."""
    study = survey.study = dataclasses.replace(survey.study, hashes_ids=deals)
    calibrated = (len(study.names) - bool(study.birads)) * calibrates
    start = functools.partial(CaseScores, study, calibrated, deals)
    gathered = survey.collect("Reading the cases among", start)
    if gathered.ranks and birads.mixes_fours(gathered.ranks):
        survey.study = dataclasses.replace(study, merges_fours=True)
        survey.run.notes.append(FOURS_NOTE)
    return gathered


def rank_sample(
    survey: Survey, gathered: CaseScores, pairs: bool, holds_rows: bool
) -> RankedSample:
    """With sampling weights, variances need the rows: `pairs` is for independent records."""
    study, sampling = survey.study, gathered.sampling
    *values, weights = map(np.concatenate, zip(*gathered.parts, strict=True))
    weights = sampling.to_counts(weights) if sampling else weights
    marks: list[Floats | None] = [None] * len(values)
    if study.birads:
        marks[-1] = np.array(sorted(birads.CATEGORIES))
        values[-1] = np.floor(values[-1]) if study.merges_fours else values[-1]
    cases = [Cases(scores, weights, given) for scores, given in zip(values, marks, strict=True)]
    placements = [control_placements(c.counts) for c in cases if pairs and len(cases) > 1]
    by_unit = bool(study.patient or sampling)
    risks = [score for score, summary in enumerate(gathered.risks) if summary.is_risk]
    size, grouped = max(scored.index.slots for scored in cases), None
    if study.by:
        places = {key: place for place, key in enumerate(sorted(survey.counts.groups))}
        groups = pl.concat(gathered.groups).replace_strict(places).to_numpy()
        stacks = [
            Stack(scored, groups, scores, weights, len(places), keeps_marks=given is not None)
            for scored, scores, given in zip(cases, values, marks, strict=True)
        ]
        grouped = GroupMarks(places, stacks, risks, by_unit)
        size += grouped.size
    risks = risks if by_unit else []
    held, heaviest = risks if holds_rows else None, int(gathered.heaviest) or 1
    pools = None
    if gathered.dealt:
        unit, executor = sampling.unit if sampling else 1, survey.run.executor
        pools = Pools.dealt(gathered.dealt, gathered.ids, str(study.patient), executor, unit)
    start = functools.partial(
        SlotCounts, cases, placements, heaviest, held, sampling, grouped, bool(pools)
    )
    # Grades would blur the gaps between two close scores, and the marks of a small group.
    grades = (
        Grades(cases[0].index.marks, bool(risks)) if pools and not (cases[1:] or grouped) else None
    )

    def count(grades: Grades | None) -> SlotCounts:
        return survey.collect(
            "Counting", functools.partial(start, grades), size, reads_ids=not pools
        )

    counted = count(grades)
    curves = list(map(Cases.curve, cases, counted.counts, itertools.repeat(sampling)))
    placed = [
        curves[score].case_placements()[cases[score].index.locate(values[score]) >> 1]
        for score in range(len(placements))
    ]
    counts = weights if len(weights) else 1
    gaps = {
        (a, b): (np.sum((placed[a] - placed[b]) ** 2 * counts), float(gap))
        for (a, b), gap in counted.gaps.items()
    }
    summaries = {score: own for score, own in enumerate(gathered.risks) if own.is_risk}
    sample = RankedSample(curves, gaps, counted.groups, bool(pools), summaries | counted.risks)
    if pools:
        columns = counted.columns()
        if grades:
            cells = functools.cache(lambda: count(None).columns()[0])
            columns = [grades.as_cells(columns[0], curves[0], cells), grades.as_bins(columns[0])]
        for curve, own in zip(curves, columns, strict=False):
            curve.units, curve.cells = pools, own
        sample.risks = dict(zip(risks, columns[len(curves) :], strict=False))
        _give_back_memory()
        return sample
    return _with_rows(sample, counted.held, risks) if holds_rows else sample


def _with_rows(sample: RankedSample, parts: list[Observations], risks: list[int]) -> RankedSample:
    is_case = np.concatenate([part.is_case for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    ids, units = [part.patients for part in parts if part.patients is not None], None
    if ids or sample.curves[0].sampling:
        numbers = number_patients(ids) if ids else np.arange(len(is_case), dtype=np.int32)
        units = SamplingUnits.of(numbers, is_case, weights)
    columns = map(np.concatenate, zip(*(part.scores for part in parts), strict=True))
    for curve in sample.curves:
        curve.units, curve.cells, curve.weights = units, next(columns), weights
    sample.risks = dict(zip(risks, columns, strict=True))
    return sample
