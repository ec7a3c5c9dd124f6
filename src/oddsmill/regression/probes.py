"""Passes that evaluate the likelihood.

An algorithm is a generator that yields `Probe`s and is sent their `Sums`. Many run side by side, so
that all candidates, folds and models share each pass over the store.
"""

import functools
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from oddsmill.engine.progress import progress
from oddsmill.kernels.arrays import Bytes, Floats
from oddsmill.prepare.opening import steps_of
from oddsmill.regression.column_summaries import FIXED_WAYS, ColumnSummaries
from oddsmill.regression.fusing import Fusion, fuse
from oddsmill.regression.repeats import merge_repeats
from oddsmill.regression.rows import Rows, draw_pilot, merged, pack_by_unit
from oddsmill.regression.sample import SampleDesign, Subset
from oddsmill.regression.summing import Probe, Summer, Sums, summers
from oddsmill.regression.variables import Vocabulary
from oddsmill.risks.design import BLOCK_ROWS, Encoding
from oddsmill.sources.partitions import Partition
from oddsmill.studies.study import Observations
from oddsmill.studies.survey import Survey
from oddsmill.system.classes import dataclass
from oddsmill.version import __version__

# Packed partitions are held up to here. The others are read again in each pass.
HELD_BYTES = 768 << 20
# Of each class, a pilot has so many rows, and so many more for each feature.
PILOT_ROWS, PILOT_ROWS_A_FEATURE = 10_000, 100
# A run that has come to so many probes will repay merging equal rows across its blocks.
MANY_PROBES = 24
# So many rows repay fusing factors.
FUSED_ROWS = 100_000
BRIEF_ROWS = 1 << 22
# So many cells are summed sooner than another thread wakes.
FEW_CELLS = 300_000


Found = TypeVar("Found")
Algorithm = Generator[list[Probe], list[Sums], Found]


def together(algorithms: Iterable[Algorithm[Found]]) -> Algorithm[list[Found]]:
    """Run algorithms in step, and return what each returns.

    Those that ask for sums by unit wait for the others, since such a pass is the dearest to repeat.
    """
    running = dict(enumerate(algorithms))
    answers: dict[int, Any] = dict.fromkeys(running)
    found: list[Any] = [None] * len(running)
    waiting: dict[int, list[Probe]] = {}
    while True:
        for number, answer in answers.items():
            try:
                waiting[number] = running[number].send(answer)
            except StopIteration as end:
                found[number] = end.value
        if not waiting:
            return found
        quick = [n for n, probes in waiting.items() if not any(p.has_units for p in probes)]
        asked = {number: waiting.pop(number) for number in sorted(quick or waiting)}
        sums = iter((yield [probe for probes in asked.values() for probe in probes]))
        answers = {number: [next(sums) for _ in probes] for number, probes in asked.items()}


class Summable(Protocol):
    """What the algorithms know of the records that answer their probes."""

    vocabulary: Vocabulary
    sample: SampleDesign
    approached: dict[bytes, Floats]

    @property
    def pilot(self) -> Subset | None: ...

    def climb(self, problem: Any, at: Floats, penalty: Floats | None, enough: float) -> Any:
        """Return a `Fit` with no information, if there is a quicker way to it than by probes."""
        return None


@dataclass(frozen=True)
class Encoder:
    vocabulary: Vocabulary
    sampling_unit: float | None
    folds: dict[int, Bytes]  # each usable row's, by partition
    fusion: Fusion | None

    @property
    def encoding(self) -> Encoding:
        return (self.fusion or self.vocabulary).encoding

    def rows(self, seen: Observations, *_: Any, may_merge: bool = False) -> list[Rows]:
        outcomes, counts = seen.is_case.view(np.uint8), seen.sampling
        if self.sampling_unit is not None:
            counts = counts / self.sampling_unit
        elif len(seen.weights):
            counts = seen.weights.astype(np.float64)
        read = (v.values(seen.predictors[v.reader]) for v in self.vocabulary.variables)
        values: Any = dict(enumerate(read))
        sizes = [len(variable.levels) for variable in self.vocabulary.variables]
        if may_merge and all(sizes) and not self.folds:
            values, outcomes, counts = merge_repeats(values, sizes, outcomes, counts)
        folds = self.folds.get(seen.partition, np.zeros(size := len(outcomes), np.uint8))
        values |= self.fusion.combined(values, size) if self.fusion else {}
        return [
            Rows(
                block,
                outcomes[block.rows],
                folds[block.rows],
                counts[block.rows] if len(counts) else _ones()[: len(block.lengths)],
            )
            for block in self.encoding.encode(values, size)
        ]


class Records(Summable):
    """A store's usable rows, encoded. Sums are added in the rows' order, whatever the workers."""

    def __init__(
        self,
        survey: Survey,
        summaries: ColumnSummaries,
        vocabulary: Vocabulary,
        folds: int | None = None,
        seed: int = 0,
        resamples: bool = False,
        fits_once: bool = False,
    ) -> None:
        """Take over the rows that the `summaries` hold, which are not read again."""
        self.survey, self.vocabulary, self.passes = survey, vocabulary, 0
        self.sample = sample = SampleDesign(survey.counts, summaries.units, folds, seed, resamples)
        summaries.units.clear()
        edges = np.cumsum(list(summaries.rows.values()))[:-1]
        dealt = np.split(sample.folds.of_rows, edges) if sample.folds else []
        by_partition = dict(zip(summaries.rows, dealt, strict=False))
        fuses = fits_once and survey.counts.rows >= FUSED_ROWS
        fusion = fuse(vocabulary) if fuses else None
        self.encoder = Encoder(vocabulary, sample.sampling_unit, by_partition, fusion)

        partitions = [survey.engine.partitions[number] for number in summaries.rows]
        # Where room is short, any merging helps.
        is_brief = fuses and survey.counts.rows <= BRIEF_ROWS
        packed = functools.partial(_packed, self.encoder, is_brief)
        encode: Any = packed if sample.units is None else self.encoder.rows
        unread = survey.each(encode, partitions[len(summaries.held) :])
        parts = itertools.chain(survey.run.executor.map(encode, summaries.held), unread)
        summaries.held.clear()
        if sample.units is None:
            self._held = list(_within_limit(parts))
            self._unheld = partitions[len(self._held) :]
        else:
            blocks = pack_by_unit(
                itertools.chain.from_iterable(parts),
                sample.units,
                vocabulary.encoding.block_rows,
                is_brief,
            )
            self._held, self._unheld = [[rows] for rows in blocks], []
        # Rows with numbers are seldom equal.
        self._can_merge = len(self.blocks) > 1 and not (self._unheld or vocabulary.has_number.any())
        self._probes = 0
        # Where the pilot has led for some features. The check of slopes and the fit both go there.
        self.approached: dict[bytes, Floats] = {}

    @property
    def blocks(self) -> list[Rows]:
        """The rows that are held, which are all of them where the sample has units."""
        return list(itertools.chain.from_iterable(self._held))

    def provenance(self, source: str, **facts: Any) -> dict[str, Any]:
        """Return what a model file says of its fit."""
        outcome, counts = self.survey.study.outcome, self.survey.counts
        return {
            "source": source,
            "oddsmill": __version__,
            "outcome": outcome and outcome.column,
            "records": counts.records,
            "cases": counts.cases,
            **facts,
            **steps_of(self.survey.engine.store),
            **self.sample.describe(),
        }

    def run(self, label: str | None, algorithm: Algorithm[Found]) -> Found:
        answers: Any = None
        with progress(label or "", None, self.survey.run.settings.quiet or not label) as advance:
            while True:
                try:
                    probes = algorithm.send(answers)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                if fusion := self.encoder.fusion:
                    sums = self._evaluate(list(map(fusion.there, probes)))
                    answers = list(map(fusion.back, probes, sums))
                else:
                    answers = self._evaluate(probes)
                advance(1)

    @property
    def pilot(self) -> Subset | None:
        """A small sample of the rows, if there are so many that it saves time."""
        return Subset(self.sample.prevalence, is_pilot=True) if self._pilot else None

    @functools.cached_property
    def _pilot(self) -> list[list[Rows]]:
        size = PILOT_ROWS + PILOT_ROWS_A_FEATURE * len(self.vocabulary.features)
        if sum(map(len, self.blocks)) < max(8 * size, 16 * PILOT_ROWS):
            return []
        each = self.survey.run.executor.map
        return [[rows] for rows in draw_pilot(self.blocks, size, self.sample.totals, each)]

    @functools.cached_property
    def _merged(self) -> list[list[Rows]]:
        folds = len(self.sample.folds.training) if self.sample.folds else 0
        size = self.vocabulary.encoding.block_rows
        blocks = [[rows] for rows in merged(self.blocks, size, folds)]
        self._held = blocks if self.sample.units is None else self._held
        return blocks

    def _evaluate(self, probes: list[Probe]) -> list[Sums]:
        """Sum each probe over the fewest rows that can answer it."""
        pilot, by_unit, others = (dict[int, Probe]() for _ in range(3))
        self._probes += len(probes)
        merges = self._probes > MANY_PROBES and self._can_merge
        for number, probe in enumerate(probes):
            subset = probe.subset or self.sample.whole
            if subset.is_pilot:
                pilot[number] = probe
            elif subset.times is not None or (probe.has_units and not merges):
                by_unit[number] = probe
            else:
                others[number] = replace(probe, matrices=probe.matrices.replace("M", ""))
                if probe.has_units:
                    by_unit[number] = replace(probe, matrices="M")
        found = self._sum(pilot, self._pilot, []) if pilot else {}
        found |= self._sum(others, self._merged if merges and others else self._held, self._unheld)
        for number, sums in self._sum(by_unit, self._held, []).items():
            found.setdefault(number, sums).matrices |= sums.matrices
        self.passes += bool(by_unit or others)
        return [found[number] for number in range(len(probes))]

    def _sum(
        self, probes: dict[int, Probe], held: list[list[Rows]], unheld: list[Partition]
    ) -> dict[int, Sums]:
        """Held rows are summed here, a few probes to a task. The workers read the others."""
        if not probes:
            return {}
        run, (numbers, every) = (
            self.survey.run,
            zip(*summers(self.encoder.encoding, probes), strict=True),
        )
        # Rows that are read again are cut alike, so that no sum depends on which are held.
        are_halved = len(held) + len(unheld) < FIXED_WAYS
        held = [some for part in held for some in _cut(part, are_halved)]
        ways = min(-(-2 * run.settings.workers // max(len(held), 1)), len(every))
        edges = [len(every) * way // ways for way in range(ways + 1)]
        tasks = list(itertools.product(held, (every[a:b] for a, b in itertools.pairwise(edges))))
        cells = len(probes) * sum(rows.cells for part in held for rows in part)
        each: Any = run.executor.map if tasks[1:] and cells > FEW_CELLS else map
        parts = each(lambda task: [summer.total(task[0]) for summer in task[1]], tasks)
        work = functools.partial(_sum_read, self.encoder, every, are_halved)
        read = self.survey.each(work, unheld)
        found = itertools.chain.from_iterable(itertools.chain(parts, read))
        totals = [summer.zeros() for summer in every]
        for total, more in zip(itertools.cycle(totals), found):
            total += more
        sums = (
            sums
            for summer, total in zip(every, totals, strict=True)
            for sums in summer.finish(total)
        )
        return dict(zip(itertools.chain(*numbers), sums, strict=True))


@functools.cache
def _ones() -> Floats:
    """Blocks whose rows count once all share these, which so stay in the cache."""
    ones = np.ones(BLOCK_ROWS)
    ones.flags.writeable = False
    return ones


def _packed(encoder: Encoder, is_brief: bool, seen: Observations, *_: Any) -> list[Rows]:
    return [rows.packed(is_brief)[0] for rows in encoder.rows(seen, may_merge=True)]


def _within_limit(parts: Iterable[list[Rows]]) -> Iterator[list[Rows]]:
    size = 0
    for part in parts:
        size += sum(array.nbytes for rows in part for array in rows.arrays)
        if size > HELD_BYTES:
            return
        yield part


def _cut(part: list[Rows], is_halved: bool) -> list[list[Rows]]:
    half = len(part) // 2 * is_halved
    return [part[:half], part[half:]] if half else [part]


def _sum_read(
    encoder: Encoder, every: Sequence[Summer], is_halved: bool, seen: Observations, *_: Any
) -> list[Floats]:
    parts = _cut(_packed(encoder, True, seen), is_halved)
    return [summer.total(part) for part in parts for summer in every]
