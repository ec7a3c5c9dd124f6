"""Forward selection of whole terms by the change in deviance, and each term's test as the last."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from oddsmill.regression import newton
from oddsmill.regression.newton import Fit, Problem
from oddsmill.regression.probes import Algorithm, together
from oddsmill.regression.sandwich import Reference, adjusted
from oddsmill.regression.summing import Sums
from oddsmill.regression.training import Training
from oddsmill.regression.variables import Group
from oddsmill.system.classes import dataclass


@dataclass(frozen=True)
class Step:
    group: Group
    change: float
    freedom: int
    deviance: float  # with the term
    log_p: float
    is_forced: bool = False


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
        step = yield from _test(training, group, problem, fit, larger)
        steps.append(dataclasses.replace(step, is_forced=True))
        fit = larger
    while True:
        chosen = [step.group for step in steps]
        problems = {
            group: training.problem([*chosen, group])
            for group in groups
            if group not in chosen and (len(group) == 1 or {(v,) for v in group} <= set(chosen))
        }
        best = yield from best_entry(training, fit, problems, entry)
        if best is None:
            return steps
        steps.append(best[0])
        fit = best[1]


def enter_last(training: Training, groups: Sequence[Group], start: Fit) -> Algorithm[list[Step]]:
    """Test each term against the model of all others. One within an interaction is not tested."""
    whole = yield from training.least_deviance(training.problem(groups), start)

    def test(group: Group) -> Algorithm[Step]:
        others = [other for other in groups if other != group]
        # Dropping an aliased term's neighbour moves the optimum far, so each starts afresh.
        fit = yield from training.afresh(others)
        return (yield from _test(training, group, training.problem([*others, group]), fit, whole))

    tested = (group for group in groups if not any(set(group) < set(other) for other in groups))
    return (yield from together(map(test, tested)))


def _test(
    training: Training, group: Group, problem: Problem, smaller: Fit, larger: Fit
) -> Algorithm[Step]:
    """Test a term. The `problem` has the features of the `smaller` fit, and then the term's."""
    known, added = np.split(np.arange(len(problem.features)), [len(smaller.features)])
    reference, sample = Reference(len(added)), training.sample
    if sample.needs_sandwich:
        sums = adjusted((yield from training.sums_at(smaller, problem.features)), known)
        reference = Reference.of(sums.part(added), sample.sampling_unit is not None)
    return _step(group, smaller, larger, reference)


def best_entry(
    training: Training, fit: Fit, problems: dict[Group, Problem], entry: float
) -> Algorithm[tuple[Step, Fit] | None]:
    """One pass gives every candidate's first step. Those that fall well short are then dropped."""
    problems = {g: p for g, p in problems.items() if len(p.features) > len(fit.features)}
    if not problems:
        return None
    sums = yield from training.sums_at(fit, training.features)
    beyond, references, promises = adjusted(sums, training.places[fit.features]), {}, {}
    sums = Sums(sums.deviance, sums.gradient, {"I": sums.information})
    for group, problem in problems.items():
        part = beyond.part(training.places[problem.features[len(fit.features) :]])
        gain = float(newton.solve(part.information, part.gradient) @ part.gradient)
        references[group] = Reference.of(part, training.sample.sampling_unit is not None)
        promises[group] = references[group].log_p(gain if gain > 0 else 0)
    bar = math.log(entry)

    def climb(group: Group) -> Algorithm[tuple[Step, Fit]]:
        nonlocal bar
        reference = references[group]
        # One extreme value can hide all of a number's promise, so numbers are fitted in full.
        has_number = any(training.vocabulary.has_number[training.vocabulary.of_group[group]])
        larger = yield from training.least_deviance(
            problems[group],
            fit,
            sums,
            lambda least: has_number or reference.log_p(fit.deviance - least) <= bar + 0.01,
        )
        step = _step(group, fit, larger, reference)
        bar = min(bar, step.log_p)
        return step, larger

    favourite = min(problems, key=promises.__getitem__)
    found = {favourite: (yield from climb(favourite))}
    others = [group for group in problems if group != favourite]
    found |= dict(zip(others, (yield from together(map(climb, others))), strict=True))
    # Of candidates that tie but for rounding, the one listed first enters.
    entrants = (found[group] for group in problems)
    least = min(bar + 1e-6, math.log(entry))
    return next((entrant for entrant in entrants if entrant[0].log_p < least), None)


def _step(group: Group, smaller: Fit, larger: Fit, reference: Reference) -> Step:
    freedom = len(larger.features) - len(smaller.features)
    change = smaller.deviance - larger.deviance
    # Fits are no more exact than this, and a design effect near 0 would make much of their error.
    change = change if freedom and change > newton.FLAT else 0
    return Step(group, float(change), freedom, float(larger.deviance), reference.log_p(change))
