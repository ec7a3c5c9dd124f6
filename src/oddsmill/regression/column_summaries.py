"""The first passes of a fit: factors' levels, numbers' spans, curves' knots, and the patients."""

import collections
import functools
import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddsmill.regression.knots import place_knots
from oddsmill.regression.ranks import EVERYTHING, Bins, Ranks, Window
from oddsmill.regression.readers import MOST_LEVELS, Cells, too_many_levels
from oddsmill.regression.sample import Sampled
from oddsmill.regression.spans import FARTHEST, Skim, Spans
from oddsmill.regression.tallies import LevelTally
from oddsmill.sources.partitions import Partition, plan_partitions
from oddsmill.studies.study import Observations
from oddsmill.studies.survey import Survey

# The first partitions' columns are held up to here, so that a small store is read only once.
HELD_BYTES = 192 << 20
# Partitions are planned for this many workers, so that no sum depends on how many there are.
# A frame is read so quickly that, below so many rows, more would only wait for the interpreter.
FIXED_WAYS, FRAME_WAYS, FRAME_ROWS = 4, 2, 2_000_000
# So many rows repay skimming plain slopes.
SKIMMED_ROWS = 1 << 15
# A curve's odds ratios are given at these percentiles of its column.
PERCENTILES = (1, 5, 25, 50, 75, 95, 99)
# So many held rows are sorted at once. More are counted in bins, which all columns share.
SORTED_ROWS, MOST_BINS, FEWEST_BINS = 1 << 22, 1 << 17, 1 << 8
# The place of a curve's reader, and whether its numbers are ranked after its transform.
Ranked = tuple[int, bool]


class ColumnSummary:
    def __init__(self, reader: Any) -> None:
        self.reader, self.skims = reader, list[Skim]()
        # For each spelling that occurs.
        self.records, self.cases = collections.Counter[str](), collections.Counter[str]()
        self.percentiles: dict[int, float] = {}
        self.knots: list[float] = []

    @functools.cached_property
    def spans(self) -> Spans:
        return Spans()

    def add(self, values: Any, tally: LevelTally) -> None:
        if isinstance(values, Cells):
            for spelling, (records, cases) in zip(values.spellings, tally.of(values), strict=True):
                if records:
                    self.records[spelling] += records
                    self.cases[spelling] += cases
            values = values.numbers
        if values is not None:
            self.spans.add(values)

    def take_in(self, spans: Spans) -> None:
        if vars(self).setdefault("spans", spans) is not spans:
            self.spans.merge(spans)

    def place_knots(self, numbers: Any) -> None:
        """Place them among numbers that are all at hand."""
        ranks, transformed = Ranks(), self.reader.terms[0].transformed(numbers)
        ranks.settle(Bins.within([EVERYTHING], [transformed], np.zeros(0, np.int64)))
        self.knots = place_knots(ranks, self.reader.predictor.knot_count)

    def merge(self, later: "ColumnSummary") -> None:
        self.records.update(later.records)
        self.cases.update(later.cases)
        self.skims += later.skims
        if "spans" in vars(later):
            self.take_in(later.spans)
        if len(self.records) > 16 * MOST_LEVELS:
            raise too_many_levels(self.reader.column)


class ColumnSummaries:
    def __init__(self, readers: Sequence[Any], holds_units: bool) -> None:
        self._holds_units, self._bytes = holds_units, 0
        self.columns = list(map(ColumnSummary, readers))
        self.rows: dict[int, int] = {}  # usable ones, by partition
        self.held: list[Observations] = []
        self.units: list[Sampled] = []

    @classmethod
    def collect(cls, survey: Survey, has_folds: bool, skims: bool = False) -> "ColumnSummaries":
        study, engine = survey.study, survey.engine
        are_frames = all(source.is_frame for source in engine.store.sources)
        ways = FRAME_WAYS if are_frames and engine.store.rows < FRAME_ROWS else FIXED_WAYS
        engine.partitions = plan_partitions(engine.store, ways, taper=False)
        holds_units = bool(has_folds or study.patient or study.sampling_weight)
        readers: Any = study.predictors
        if skims and engine.store.rows >= SKIMMED_ROWS:
            survey.study = replace(study, predictors=tuple(each.skimming() for each in readers))
        summaries = survey.collect("Reading", functools.partial(cls, readers, holds_units))
        survey.study = study
        summaries._settle_skims(survey)
        summaries._rank_curves(survey)
        return summaries

    def _unread(self, survey: Survey) -> list[Partition]:
        return [survey.engine.partitions[number] for number in self.rows][len(self.held) :]

    def _settle_skims(self, survey: Survey) -> None:
        """A code or an extreme is judged among all of a column's numbers, so count the skimmed."""
        places = []
        for at, column in enumerate(self.columns):
            if column.skims:
                column.spans.add_ends(column.skims)
                (least, most), spans = column.spans.ends, column.spans
                is_wide = most - least > FARTHEST * min(s.most - s.least for s in column.skims)
                places += [at] if is_wide or spans.has_code or spans.has_extremes else []
        if not places:
            return
        count = functools.partial(_count_spans, places)
        here = survey.run.executor.map(count, self.held)
        for at in places:
            self.columns[at].spans = Spans()
        for part in itertools.chain(here, survey.each(count, self._unread(survey), "Reading")):
            for at, spans in zip(places, part, strict=True):
                self.columns[at].spans.merge(spans)

    def _rank_curves(self, survey: Survey) -> None:
        """Find each curve's percentiles and knots. Each round settles the ranks left in doubt."""
        predictors = [summary.reader.predictor for summary in self.columns]
        ranks = {(at, False): Ranks() for at, p in enumerate(predictors) if p.is_curve}
        ranks |= {
            (at, True): Ranks() for at, p in enumerate(predictors) if p.knot_count and p.transform
        }
        while doubts := {key: sorted(some.doubts) for key, some in ranks.items() if some.doubts}:
            for (at, is_transformed), bins in self._count(survey, doubts).items():
                summary, found = self.columns[at], ranks[at, is_transformed]
                found.settle(bins)
                if not is_transformed:
                    last = found.records - 1
                    summary.percentiles = {p: found.value(last * p // 100) for p in PERCENTILES}
                if predictors[at].knot_count and is_transformed == bool(predictors[at].transform):
                    summary.knots = place_knots(found, predictors[at].knot_count)

    def _count(
        self, survey: Survey, doubts: Mapping[Ranked, list[Window]]
    ) -> dict[Ranked, list[Bins]]:
        readers, most = survey.study.predictors, max(MOST_BINS // len(doubts), FEWEST_BINS)
        ends = dict(zip(self.rows, itertools.accumulate(self.rows.values()), strict=True))
        groups = itertools.groupby(self.held, lambda seen: ends[seen.partition] // SORTED_ROWS)
        held = [list(group) for _, group in groups]
        unread = self._unread(survey)
        # What is counted all at once need not merge, so its bins may be of any kind.
        most_here = most if held[1:] or unread else 0
        known = {(at, False): self.columns[at].spans.ends for at, _ in doubts}
        count = functools.partial(_count_bins, readers, doubts, known, most_here)
        here = (survey.run.executor.map(functools.partial(count, some), doubts) for some in held)
        read = survey.each(functools.partial(_count_read, count, doubts), unread, "Placing knots")
        parts = (dict(zip(doubts, bins, strict=True)) for bins in itertools.chain(here, read))
        total = next(parts)
        for part in parts:
            for key, bins in part.items():
                total[key] = [a.merged(b, most) for a, b in zip(total[key], bins, strict=True)]
        return total

    def add(self, seen: Observations) -> None:
        tally = LevelTally(seen.is_case, seen.weights)
        for at, summary in enumerate(self.columns):
            found = None
            if isinstance(seen.predictors[at], tuple):
                seen.predictors[at], found = seen.predictors[at]
            if isinstance(found, Skim):
                summary.skims.append(found)
            elif found:
                summary.take_in(found)
            else:
                summary.add(seen.predictors[at], tally)
        self.rows[seen.partition] = len(seen.is_case)
        # The passes hold numbers as they are, unless they sort them by unit, and allow more room.
        shares = (1 if isinstance(v, Cells) or self._holds_units else 4 for v in seen.predictors)
        self._hold([seen], sum(map(operator.floordiv, (v.nbytes for v in seen.predictors), shares)))
        if self._holds_units:
            self.units.append(Sampled(seen.patients, seen.is_case, seen.weights, seen.sampling))

    def merge(self, later: "ColumnSummaries") -> None:
        for summary, more in zip(self.columns, later.columns, strict=True):
            summary.merge(more)
        self.rows |= later.rows
        self.units += later.units
        self._hold(later.held, later._bytes)

    def _hold(self, more: list[Observations], size: int) -> None:
        self._bytes += size
        if self._bytes <= HELD_BYTES:
            self.held += more


def _count_spans(places: Sequence[int], seen: Observations, *_: Any) -> list[Spans]:
    found = [Spans() for _ in places]
    for at, spans in zip(places, found, strict=True):
        spans.add(seen.predictors[at].astype(np.float64, copy=False))
    return found


def _count_bins(
    readers: Sequence[Any],
    doubts: Mapping[Ranked, list[Window]],
    ends: Mapping[Ranked, Window],
    most: int,
    parts: Sequence[Observations],
    key: Ranked,
) -> list[Bins]:
    at, is_transformed = key
    numbers = [part.predictors[at] for part in parts]
    numbers = list(map(readers[at].terms[0].transformed, numbers)) if is_transformed else numbers
    weights = np.concatenate([part.weights for part in parts])
    is_at_once = doubts[key] == [EVERYTHING] and not (most or len(weights))
    if is_at_once and (even := Bins.even(numbers, ends.get(key))):
        return [even]
    bins = Bins.within(doubts[key], numbers, weights)
    return [some.coarsened(most) for some in bins] if most else bins


def _count_read(count: Any, keys: Iterable[Ranked], seen: Observations, *_: Any) -> list[Any]:
    return [count([seen], key) for key in keys]
