"""All that a fit does on one training set: choose the terms, then any penalty, then estimate."""

from typing import Any

from oddsmill.regression import ridge
from oddsmill.regression.probes import Algorithm
from oddsmill.regression.selection import Step, select_forward
from oddsmill.regression.specification import Specification
from oddsmill.regression.training import Solution, Training
from oddsmill.regression.variables import Group
from oddsmill.system.classes import dataclass


@dataclass(frozen=True)
class Fitted:
    estimate: Solution
    steps: list[Step]  # of its selection
    penalty: float | None  # of ridge regression
    tried: dict[float, float]  # each penalty's held-out deviance, if one was chosen


class Plan:
    """A specification, with its terms as groups of the variables that `numbers` gives."""

    def __init__(self, spec: Specification, numbers: dict[str, int], ridge: Any = None) -> None:
        groups = {name: tuple(map(numbers.__getitem__, pair)) for name, pair in spec.groups.items()}
        # Forcing an interaction forces its predictors in before it.
        forced = (groups[part] for name in spec.force for part in (*spec.groups[name], name))
        self.spec, self.name, self.ridge = spec, spec.name, ridge
        self.groups, self.forced = list(groups.values()), list(dict.fromkeys(forced))

    def fit(
        self, training: Training, chosen: list[Group] | None = None, falls_back: bool = False
    ) -> Algorithm[Fitted]:
        """The terms may be `chosen` already. If it `falls_back`, separation gets Firth's fit."""

        def choose(training: Training) -> Algorithm[tuple[list[Group], list[Step]]]:
            if chosen is not None or not self.spec.selects:
                return self.groups if chosen is None else chosen, []
            steps = yield from select_forward(training, self.groups, self.forced, self.spec.entry)
            return [step.group for step in steps], steps

        groups, steps = yield from choose(training)
        penalty, tried = self.ridge, {}
        if penalty == "auto":
            tried = yield from ridge.cross_validate(training, self.groups, choose)
            penalty = ridge.best_penalty(tried)
        if penalty:
            estimate = yield from ridge.Ridge(training, groups).estimate(penalty)
        else:
            estimate = yield from training.estimate(groups, self.spec.firth, falls_back)
        return Fitted(estimate, steps, penalty, tried)
