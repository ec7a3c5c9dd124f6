"""The records that one model is trained on: all of them, all but a fold, or a resample."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.regression import newton, pilot
from oddsmill.regression.newton import Fit, Problem
from oddsmill.regression.probes import Algorithm, Summable
from oddsmill.regression.sample import Subset
from oddsmill.regression.summing import Probe, Sums
from oddsmill.regression.variables import Group, Vocabulary
from oddsmill.risks.design import Block
from oddsmill.risks.log_odds import CONSTRAINT_TOLERANCE
from oddsmill.stats.aliasing import independent_columns
from oddsmill.system.classes import dataclass

RIDGE, PLAINLY = 1e-13, 1e-8


@dataclass(frozen=True)
class Solution:
    """A model's fit. Each of `constraints` weighs the vocabulary's features, and sums to 0 on every
    training record: it shows why an aliased feature, its key, has no coefficient."""

    vocabulary: Vocabulary
    groups: list[Group]
    fit: Fit
    constraints: dict[int, Floats]
    separated: Fit | None  # the plain fit that ran away, if Firth's took its place

    def log_odds(self, block: Block) -> Floats:
        """A row that breaks a constraint has a level or a combination that training lacked: NaN."""
        log_odds = block.times(self.vocabulary.spread(self.fit.features, self.fit.coefficients))
        for constraint in self.constraints.values():
            log_odds[np.abs(block.times(constraint)) > CONSTRAINT_TOLERANCE] = np.nan
        return log_odds


class Training:
    """`null` holds the sums of all `features` under the intercept alone, whose fit is `empty`.

    If there is a `pilot`, they are its sums, of which only the deviance is exact.
    """

    def __init__(self, records: Summable, probe: Probe, null: Sums) -> None:
        self.vocabulary, self.sample = records.vocabulary, records.sample
        self.features, self.null = probe.features, null
        self.records = records
        self.pilot = probe.subset if probe.subset and probe.subset.is_pilot else None
        self.subset = records.sample.whole if self.pilot else probe.subset or records.sample.whole
        alone = null.information[:1, :1]
        self.empty = Fit(probe.features[:1], probe.coefficients[:1], null.deviance, alone)
        # Each feature's place in `null`.
        self.places = self.vocabulary.encoding.slots(probe.features)
        self._is_independent = independent_columns(null.information).all()

    @classmethod
    def start(
        cls,
        records: Summable,
        groups: Sequence[Group],
        subset: Subset | None = None,
        may_sample: bool = False,
    ) -> Algorithm["Training"]:
        features, rate = records.vocabulary.of_groups(groups), (subset or records.sample.whole).rate
        coefficients = np.append(math.log(rate / (1 - rate)), np.zeros(len(features) - 1))
        probe = Probe(features, coefficients, subset)
        if may_sample and records.pilot:
            sampled = replace(probe, subset=records.pilot)
            [null] = yield [sampled]
            # What is plainly independent in a sample is so in all rows.
            gram = null.information
            if independent_columns(gram - np.diag(PLAINLY * gram.diagonal())).all():
                return cls(records, sampled, null)
        [null] = yield [probe]
        return cls(records, probe, null)

    def problem(self, groups: Sequence[Group]) -> Problem:
        """Leave out each feature that adds nothing to those before it.

        A term's commonest levels are tried last, since an aliased level is a baseline for the rest.
        """
        features = self.vocabulary.of_groups(groups)
        if not self._is_independent:
            sizes = [1, *(len(self.vocabulary.of_group[group]) for group in groups)]
            gram = self.null.part(self.places[features]).information
            order = np.lexsort((np.diag(gram), np.repeat(np.arange(len(sizes)), sizes)))
            features = features[np.sort(order[independent_columns(gram[np.ix_(order, order)])])]
        return Problem(self.vocabulary, features, self.subset.rate, self.subset)

    def spread(self, fit: Fit, features: Integers) -> Floats:
        """Return a fit's coefficients for other features, with 0 for those that it lacks."""
        return self.vocabulary.spread(fit.features, fit.coefficients)[features]

    def sums_at(self, fit: Fit, features: Integers) -> Algorithm[Sums]:
        """Return the sums of some features at a fit, with all that a test of them needs."""
        matrices = "IMD" if self.sample.needs_sandwich else "I"
        [sums] = yield [Probe(features, self.spread(fit, features), self.subset, None, matrices)]
        return sums

    def least_deviance(
        self,
        problem: Problem,
        start: Fit,
        sums: Sums | None = None,
        matters: Callable[[float], bool] = lambda deviance: True,
    ) -> Algorithm[Fit]:
        """`sums` may give those of all `features` at `start`."""
        at, places = self.spread(start, problem.features), self.places[problem.features]
        if found := self.records.climb(problem, at, None, newton.FLAT / 10):
            return found  # type: ignore[no-any-return]
        first = sums.part(places) if sums else (yield problem.at(at))[0]
        return (yield from newton.least_deviance(problem, at, first, self._ridge(problem), matters))

    def afresh(self, groups: Sequence[Group]) -> Algorithm[Fit]:
        problem = self.problem(groups)
        at, sums = yield from self._first(problem)
        ridge = self._ridge(problem)
        return (yield from newton.least_deviance(problem, at, sums, ridge, lambda deviance: True))

    def estimate(self, groups: list[Group], firth: bool, falls_back: bool) -> Algorithm[Solution]:
        """Fit in full. If it `falls_back`, a separated fit gives way to Firth's."""
        problem = self.problem(groups)
        start, sums = yield from self._first(problem)
        plain = functools.partial(newton.maximise, settled=pilot.SETTLED if self.pilot else 0)
        method = newton.maximise_firth if firth else plain
        fit = None if firth else self.records.climb(problem, start, None, newton.CONVERGED)
        fit = fit or (yield from method(problem, start, sums))
        separated = fit if fit.runaway is not None and falls_back else None
        if separated:
            fit = yield from newton.maximise_firth(problem, start, sums)
        constraints = self.constraints(groups, problem.features)
        return Solution(self.vocabulary, groups, fit, constraints, separated)

    def _first(self, problem: Problem) -> Algorithm[tuple[Floats, Sums]]:
        """Return where Newton's method starts, and the sums there."""
        at = self.spread(self.empty, problem.features)
        sums = self.null.part(self.places[problem.features])
        if self.pilot:
            if (key := problem.features.tobytes()) not in self.records.approached:
                with contextlib.suppress(InputError):
                    self.records.approached[key] = yield from pilot.approach(
                        problem, at, sums, self.pilot
                    )
            at = self.records.approached.get(key, at)
            [sums] = yield problem.at(at)
        return at, sums

    def _ridge(self, problem: Problem) -> Floats:
        return RIDGE * self.null.information.diagonal()[self.places[problem.features]]

    def constraints(self, groups: list[Group], kept: Integers) -> dict[int, Floats]:
        if self._is_independent:
            return {}
        constraints, sums = {}, self.null.part(self.places[kept])
        for feature in np.setdiff1d(self.vocabulary.of_groups(groups), kept).tolist():
            products = self.null.information[self.places[kept], self.places[feature]]
            constraints[feature] = weights = np.zeros(len(self.vocabulary.features))
            weights[kept] = -newton.solve(sums.information, products)
            weights[np.abs(weights) < 1e-7] = 0
            weights[feature] = 1
        return constraints
