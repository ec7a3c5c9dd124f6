"""Forward selection of whole terms by the change in deviance, and each term's test as the last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from oddsmill.fitting import newton
from oddsmill.fitting.chi_square import log_p
from oddsmill.fitting.newton import Fit, Problem
from oddsmill.fitting.passes import Algorithm, Probe, together
from oddsmill.fitting.training import Training
from oddsmill.fitting.variables import Group


@dataclass(frozen=True)
class Step:
    group: Group
    change: float
    freedom: int
    deviance: float  # with the term
    is_forced: bool = False

    @property
    def log_p(self) -> float:
        return log_p(self.change, self.freedom)


def select_forward(
    training: Training, groups: Sequence[Group], forced: Sequence[Group], entry: float
) -> Algorithm[list[Step]]:
    """Enter the forced terms, then the one with the lowest p for as long as that is below `entry`.

    An interaction waits for both of its predictors.
    """
    steps: list[Step] = []
    fit = training.empty
    for group in forced:
        problem = training.problem([*(step.group for step in steps), group])
        larger = yield from training.least_deviance(problem, fit)
        assert larger is not None
        steps.append(_step(group, fit, larger, is_forced=True))
        fit = larger
    while True:
        chosen = [step.group for step in steps]
        problems = {
            group: training.problem([*chosen, group])
            for group in groups
            if group not in chosen and (len(group) == 1 or {(v,) for v in group} <= set(chosen))
        }
        problems = {g: own for g, own in problems.items() if len(own.features) > len(fit.features)}
        best = (yield from _best_entry(training, fit, problems, entry)) if problems else None
        if best is None:
            return steps
        steps.append(best[0])
        fit = best[1]


def enter_last(training: Training, groups: Sequence[Group], start: Fit) -> Algorithm[list[Step]]:
    """Test each term against the model of all others. One within an interaction is not tested."""
    whole = yield from training.least_deviance(training.problem(groups), start)
    assert whole is not None
    tested = [own for own in groups if not any(set(own) < set(other) for other in groups)]
    problems = [training.problem([other for other in groups if other != own]) for own in tested]
    # Dropping an aliased term's neighbour moves the optimum far, so each starts afresh.
    fits = yield from together(
        training.least_deviance(problem, training.empty, training.null) for problem in problems
    )
    return [_step(own, fit, whole) for own, fit in zip(tested, fits, strict=True) if fit]


def _best_entry(
    training: Training, fit: Fit, problems: dict[Group, Problem], entry: float
) -> Algorithm[tuple[Step, Fit] | None]:
    """One pass gives every candidate's first step. Those that fall well short are then dropped."""
    start = training.spread(fit, training.features)
    [sums] = yield [Probe(training.features, start, training.left_out)]
    bar = math.log(entry)

    def promise(group: Group) -> float:
        own = sums.part(training.places(problems[group].features))
        gain = float(newton.solve(own.information, own.gradient) @ own.gradient)
        return log_p(gain if gain > 0 else 0, len(own.gradient) - len(fit.features))

    def climb(group: Group) -> Algorithm[tuple[Step, Fit] | None]:
        nonlocal bar
        freedom = len(problems[group].features) - len(fit.features)
        # One extreme value can hide all of a number's promise, so numbers are fitted in full.
        has_number = any(training.vocabulary.has_number[training.vocabulary.of_group[group]])
        larger = yield from training.least_deviance(
            problems[group],
            fit,
            sums,
            lambda least: has_number or log_p(fit.deviance - least, freedom) <= bar + 0.01,
        )
        if larger is None:
            return None
        step = _step(group, fit, larger)
        bar = min(bar, step.log_p)
        return step, larger

    favourite = min(problems, key=promise)
    found = {favourite: (yield from climb(favourite))}
    others = [group for group in problems if group != favourite]
    found |= dict(zip(others, (yield from together(map(climb, others))), strict=True))
    # Of candidates that tie but for rounding, the one listed first enters.
    entrants = (found[group] for group in problems)
    least = min(bar + 1e-6, math.log(entry))
    return next((own for own in entrants if own and own[0].log_p < least), None)


def _step(group: Group, smaller: Fit, larger: Fit, is_forced: bool = False) -> Step:
    freedom = len(larger.features) - len(smaller.features)
    change = max(smaller.deviance - larger.deviance, 0) if freedom else 0
    return Step(group, float(change), freedom, float(larger.deviance), is_forced)
