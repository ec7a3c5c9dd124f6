"""Passes that evaluate the likelihood.

An algorithm is a generator that yields `Probe`s and is sent their `Sums`. Many run side by side, so
that all candidates, folds and models share each pass over the store.
"""

import functools
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from oddsmill.execution.progress import progress
from oddsmill.execution.running import run_shards
from oddsmill.fitting.census import Census
from oddsmill.fitting.packing import Packed, pack
from oddsmill.fitting.variables import Vocabulary
from oddsmill.kernels.arrays import Bytes, Floats, Integers, allocate
from oddsmill.kernels.likelihood import weigh_records
from oddsmill.kernels.risks import to_risks
from oddsmill.scoring.design import Block
from oddsmill.studies.study import Observations
from oddsmill.studies.survey import Survey

# Encoded shards are held up to here. The others are read again in each pass.
HELD_BYTES = 768 << 20


@dataclass(frozen=True)
class Probe:
    """Coefficients for some features, from the intercept on, and a fold that is left out.

    With `inverse`, each record also gets half a case and half a control for each unit of its
    leverage under that matrix, as in Firth's method.
    """

    features: Integers
    coefficients: Floats
    left_out: int | None = None
    inverse: Floats | None = None


@dataclass
class Sums:
    deviance: float
    gradient: Floats
    information: Floats

    def part(self, places: Any) -> "Sums":
        return Sums(
            self.deviance, self.gradient[places], self.information.take(places, 0).take(places, 1)
        )


Found = TypeVar("Found")
Algorithm = Generator[list[Probe], list[Sums], Found]


def together(algorithms: Iterable[Algorithm[Found]]) -> Algorithm[list[Found]]:
    """Run algorithms in step, and return what each returns."""
    running = dict(enumerate(algorithms))
    answers: dict[int, Any] = dict.fromkeys(running)
    found: list[Any] = [None] * len(running)
    while True:
        asked = {}
        for number, answer in answers.items():
            try:
                asked[number] = running[number].send(answer)
            except StopIteration as end:
                found[number] = end.value
        if not asked:
            return found
        sums = iter((yield [probe for probes in asked.values() for probe in probes]))
        answers = {number: [next(sums) for _ in probes] for number, probes in asked.items()}


class Records:
    """A store's usable rows, encoded. Sums are added in the shards' order, whatever the workers."""

    def __init__(
        self, survey: Survey, census: Census, vocabulary: Vocabulary, folds: Bytes | None
    ) -> None:
        self.survey, self.vocabulary, self.passes = survey, vocabulary, 0
        self._rows, self._read = census.rows, census.held
        self._held: dict[int, list[Packed]] = {}
        self._bytes = 0
        edges = np.cumsum(list(census.rows.values()))[:-1]
        self.folds = (
            {} if folds is None else dict(zip(census.rows, np.split(folds, edges), strict=True))
        )

    def run(self, label: str, algorithm: Algorithm[Found]) -> Found:
        answers: Any = None
        with progress(label, None, self.survey.run.settings.quiet) as advance:
            while True:
                try:
                    probes = algorithm.send(answers)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                answers = self._evaluate(probes)
                advance(1)

    def encode(self, seen: Observations) -> list[Block]:
        pairs = zip(self.vocabulary.variables, seen.predictors, strict=True)
        values = {number: variable.values(read) for number, (variable, read) in enumerate(pairs)}
        return self.vocabulary.encoding.encode(values, len(seen.is_case))

    def _evaluate(self, probes: list[Probe]) -> list[Sums]:
        self.passes += 1
        # A shard that must be read serves all probes at once. One that is held can be shared out.
        parts = min(-(-2 * self.survey.run.settings.workers // len(self._rows)), len(probes))
        numbers = range(len(probes))
        tasks = [
            (shard, own)
            for shard in self._rows
            for own in (
                [numbers[at::parts] for at in range(parts)] if shard in self._held else [numbers]
            )
        ]
        work = functools.partial(self._sum_shard, probes)
        totals = [_zeros(probe) for probe in probes]
        for (_, own), sums in zip(
            tasks, run_shards(self.survey.executor, work, tasks), strict=True
        ):
            for number, part in zip(own, sums, strict=True):
                totals[number].deviance += part.deviance
                totals[number].gradient += part.gradient
                totals[number].information += part.information
        for total in totals:
            total.information = total.information + total.information.T
            total.information.ravel()[:: len(total.gradient) + 1] /= 2
        return totals

    def _sum_shard(
        self, probes: list[Probe], _: int, task: tuple[int, Sequence[int]]
    ) -> list[Sums]:
        shard, numbers = task
        parts = self._held.get(shard) or self._load(shard)
        return [self._sum(probes[number], parts) for number in numbers]

    def _load(self, shard: int) -> list[Packed]:
        seen = self._read.pop(shard, None) or self.survey.observe(shard)[0]
        parts = [pack(block, seen, self.folds.get(shard)) for block in self.encode(seen)]
        size = sum(part.bytes for part in parts)
        if self._bytes + size <= HELD_BYTES:
            self._held[shard], self._bytes = parts, self._bytes + size
        return parts

    def _sum(self, probe: Probe, parts: list[Packed]) -> Sums:
        slots, sums = self.vocabulary.encoding.slots(probe.features), _zeros(probe)
        effects = np.zeros(len(slots))
        effects[probe.features] = probe.coefficients
        for part in parts:
            block, counts = part.block, part.counts
            if probe.left_out is not None:
                counts = counts * (part.folds != probe.left_out)
            log_odds = block.times(effects)
            residuals, weights = allocate(2 * len(log_odds), np.float64).reshape(2, -1)
            sums.deviance += weigh_records(log_odds, part.outcomes, counts, residuals, weights)
            if probe.inverse is not None:
                leverages, risks = weights * block.quadratic_forms(slots, probe.inverse), log_odds
                to_risks(risks)
                residuals += leverages * (0.5 - risks)
                weights += leverages * risks * (1 - risks)
            block.add_cross_products(slots, residuals, weights, sums.gradient, sums.information)
        return sums


def _zeros(probe: Probe) -> Sums:
    size = len(probe.features)
    return Sums(0.0, np.zeros(size), np.zeros((size, size)))
