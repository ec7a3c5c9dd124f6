"""The two passes that build exact curves: gather the cases, then count everyone against them."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.evaluation.calibration import RiskSummary
from oddsmill.evaluation.curve import Cases, Curve
from oddsmill.evaluation.ruler import Ruler
from oddsmill.kernels.arrays import Codes, ConstFloats, Floats, Integers
from oddsmill.kernels.slots import count_slots, sum_squared_gaps
from oddsmill.studies import birads
from oddsmill.studies.patients import number_patients
from oddsmill.studies.study import Observations
from oddsmill.studies.survey import Survey

FOURS_NOTE = "The assessments mix a plain 4 with 4A, 4B or 4C, so all of those are ranked as 4."


class Census:
    """The first pass: every case's scores, and a summary of each score that is a probability."""

    def __init__(self, scores: int, calibrated: int, has_birads: bool) -> None:
        self.values: list[list[ConstFloats]] = [[] for _ in range(scores)]
        self.weights: list[Integers] = []
        self.risks = [RiskSummary() for _ in range(calibrated)]
        self.ranks: set[float] | None = set() if has_birads else None
        self.rows, self.heaviest = 0, 1

    def add(self, seen: Observations) -> None:
        cases = np.flatnonzero(seen.is_case)
        for parts, values in zip(self.values, seen.scores, strict=True):
            parts.append(values[cases])
        self.weights.append(seen.weights_of(cases))
        for summary, values in zip(self.risks, seen.scores, strict=False):
            summary.add(values, seen)
        if self.ranks is not None:
            self.ranks |= {rank for rank in birads.CATEGORIES if rank in seen.scores[-1]}
        self.rows += len(seen.is_case)
        self.heaviest = int(seen.weights.max(initial=self.heaviest))

    def merge(self, later: "Census") -> None:
        for parts, more in zip(self.values, later.values, strict=True):
            parts += more
        self.weights += later.weights
        for summary, other in zip(self.risks, later.risks, strict=True):
            summary.merge(other)
        if self.ranks is not None:
            self.ranks |= later.ranks or set()
        self.rows += later.rows
        self.heaviest = max(self.heaviest, later.heaviest)


@dataclass(frozen=True)
class Rows:
    """Every usable row, for resampling and for sums by patient."""

    slots: list[Codes]
    is_case: NDArray[np.bool_]
    weights: Integers
    patients: Codes | None
    risks: dict[int, ConstFloats]
    groups: Codes | None  # places among the sorted keys of the groups


class Tallies:
    """The second pass: the records in each slot, and how far two scores place a control apart."""

    def __init__(
        self,
        rulers: Sequence[Ruler],
        placements: Sequence[Floats],
        heaviest: int,
        held_risks: Sequence[int] | None,
    ) -> None:
        """Scores with `placements` are paired. With `held_risks`, even empty, rows are held."""
        self._rulers, self._placements, self._held_risks = rulers, placements, held_risks
        self._heaviest = heaviest
        self.counts = [np.zeros(ruler.slots, np.int64) for ruler in rulers]
        self.gaps = dict.fromkeys(itertools.combinations(range(len(placements)), 2), Fraction(0))
        self.held: list[tuple[list[Codes], Observations]] = []

    def add(self, seen: Observations) -> None:
        if self._held_risks is None and not self.gaps:
            for ruler, values, counts in zip(self._rulers, seen.scores, self.counts, strict=True):
                ruler.count(values, seen.weights, counts)
            return
        slots = [ruler.locate(s) for ruler, s in zip(self._rulers, seen.scores, strict=True)]
        for own, counts in zip(slots, self.counts, strict=True):
            count_slots(own, seen.weights, counts)
        if self.gaps:
            placed = [table[own] for table, own in zip(self._placements, slots, strict=True)]
            weights: Floats | float = seen.weights / self._heaviest if len(seen.weights) else 1.0
            shares = np.where(seen.is_case, 0.0, weights)
            for first, second in self.gaps:
                high, low = sum_squared_gaps(placed[first], placed[second], shares)
                self.gaps[first, second] += Fraction(((high << 40) + low) * self._heaviest, 1 << 80)
        if self._held_risks is not None:
            risks = [seen.scores[score] for score in self._held_risks]
            self.held.append((slots, dataclasses.replace(seen, scores=risks)))

    def merge(self, later: "Tallies") -> None:
        for counts, more in zip(self.counts, later.counts, strict=True):
            counts += more
        self.gaps = {pair: gap + later.gaps[pair] for pair, gap in self.gaps.items()}
        self.held += later.held

    def take_rows(self, group_keys: Sequence[str]) -> Rows | None:
        if self._held_risks is None:
            return None
        (slots, parts), self.held = zip(*self.held, strict=True), []
        ids: list[pl.Series] = [part.patients for part in parts if part.patients is not None]
        places = {key: place for place, key in enumerate(sorted(group_keys))}
        groups = [
            np.array([places[key] for key in part.groups.names], np.int32)[part.groups.codes]
            for part in parts
            if part.groups and ids
        ]
        return Rows(
            [np.concatenate(own) for own in zip(*slots, strict=True)],
            np.concatenate([part.is_case for part in parts]),
            np.concatenate([part.weights for part in parts]),
            number_patients(ids) if ids else None,
            {
                score: np.concatenate([part.scores[place] for part in parts])
                for place, score in enumerate(self._held_risks)
            },
            np.concatenate(groups) if groups else None,
        )


@dataclass(frozen=True)
class Sample:
    """What both passes found. `gaps` sums the squared gaps in placement: of cases, of controls."""

    curves: list[Curve]
    cases: list[Cases]
    gaps: dict[tuple[int, int], tuple[float, float]]
    rows: Rows | None


def take_census(survey: Survey, calibrates: bool) -> Census:
    study = survey.study
    calibrated = (len(study.names) - bool(study.birads)) * calibrates
    start = functools.partial(Census, len(study.names), calibrated, bool(study.birads))
    census = survey.collect("Reading the cases among", start)
    if census.ranks and birads.mixes_fours(census.ranks):
        survey.study = dataclasses.replace(study, merges_fours=True)
        survey.run.notes.append(FOURS_NOTE)
        census.values[-1] = [np.floor(ranks) for ranks in census.values[-1]]
    return census


def take_sample(survey: Survey, census: Census, pairs: bool, holds_rows: bool) -> Sample:
    values, weights = list(map(np.concatenate, census.values)), np.concatenate(census.weights)
    marks: list[Floats | None] = [None] * len(values)
    if survey.study.birads:
        marks[-1] = np.array(sorted(birads.CATEGORIES))
    cases = [Cases(own, weights, given) for own, given in zip(values, marks, strict=True)]
    rulers = [own.ruler for own in cases]
    placements = [own.control_placements() for own in cases] if pairs and len(cases) > 1 else []
    risks = [score for score, summary in enumerate(census.risks) if summary.is_risk]
    held = (risks if survey.study.patient else []) if holds_rows else None
    start = functools.partial(Tallies, rulers, placements, census.heaviest, held)
    tallies = survey.collect("Counting", start, max(ruler.slots for ruler in rulers))
    curves = [own.curve(counts) for own, counts in zip(cases, tallies.counts, strict=True)]
    placed = [
        curve.case_placements()[ruler.locate(own) >> 1]
        for curve, ruler, own in zip(curves[: len(placements)], rulers, values, strict=False)
    ]
    gaps = {
        (a, b): (
            np.sum((placed[a] - placed[b]) ** 2 * (weights if len(weights) else 1)),
            float(gap),
        )
        for (a, b), gap in tallies.gaps.items()
    }
    return Sample(curves, cases, gaps, tallies.take_rows(list(survey.account.groups)))
