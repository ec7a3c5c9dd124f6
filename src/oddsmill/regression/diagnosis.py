"""Name what keeps a coefficient from being estimated: separation, or collinearity."""

from collections.abc import Iterator, Sequence

import numpy as np

from oddsmill.errors import InputError
from oddsmill.regression.newton import Fit
from oddsmill.regression.training import Solution
from oddsmill.regression.variables import Group, Vocabulary

MOST_NAMED = 5


class Separated(InputError):
    """A coefficient would be infinite."""


class Collinear(InputError):
    """A term adds nothing to the others."""


def _describe_separation(vocabulary: Vocabulary, groups: Sequence[Group], fit: Fit) -> str:
    """Name the levels that hold one class only or, with none, the coefficients that ran away."""
    variables = {group[0]: vocabulary.variables[group[0]] for group in groups if len(group) == 1}
    causes = [
        f"{vocabulary.describe(((number, place),))} has {level.records:,} records and "
        + ("only cases" if level.cases else "no case")
        for number, variable in variables.items()
        for place, level in enumerate(variable.levels)
        if level.records and level.cases in (0, level.records)
    ]
    if causes:
        return _some(causes)
    assert fit.runaway is not None
    steps = np.abs(fit.runaway[1:])
    moving = fit.features[1:][steps >= 0.05 * steps.max(initial=0)]
    names = _some([vocabulary.describe(vocabulary.features[feature]) for feature in moving])
    doubt = (
        ", unless extreme numbers only make it seem so"
        if vocabulary.has_number[moving].any()
        else ""
    )
    return f"some records' outcomes follow exactly from {names}{doubt}"


def check_estimate(name: str, estimate: Solution) -> Iterator[str]:
    """Refuse a model that must not be saved, and yield warnings about one that may be."""
    vocabulary, features = estimate.vocabulary, estimate.vocabulary.features
    aliased = {}
    for feature, weights in estimate.constraints.items():
        others = [other for other in np.flatnonzero(weights).tolist() if other != feature]
        subject = vocabulary.describe(features[feature])
        if others:
            names = _some([vocabulary.describe(features[other]) for other in others])
            aliased[feature] = f"{subject} is collinear with {names}"
        else:
            cause = "does not vary" if vocabulary.has_number[feature] else "has no records"
            aliased[feature] = f"{subject} {cause}"
        if len(features[feature]) == 1 and vocabulary.variables[features[feature][0][0]].bends:
            raise Collinear(
                f"In {name!r}, {aliased[feature]}, so that curve cannot be estimated. Give it "
                "fewer knots, all among its values, or a lower degree. If it is very skewed, add "
                "`log=`. If another predictor repeats it, leave that out."
            )
        group = vocabulary.of_group[tuple(variable for variable, _ in features[feature])]
        if (others or vocabulary.has_number[feature]) and set(group) <= set(estimate.constraints):
            raise Collinear(
                f"In {name!r}, {aliased[feature]}, so its effect cannot be estimated. Leave out "
                "one of those terms."
            )
    if separated := estimate.fit if estimate.fit.runaway is not None else estimate.separated:
        cause = _describe_separation(vocabulary, estimate.groups, separated)
        if not estimate.separated:
            raise Separated(
                f"In {name!r} there is separation: {cause}. A coefficient would be infinite, so no "
                "model was saved. Use `firth=True`, or merge levels."
            )
        yield (
            f"In {name!r} there is separation: {cause}. So that the cross-validation can finish, "
            "the model was fitted with Firth's penalty."
        )
    if aliased:
        yield (
            f"In {name!r}, {_some(list(aliased.values()))}. Such a level has no coefficient of its "
            "own, which changes what the odds ratios that it depends on compare: see their notes. "
            "`score` sets aside any record whose risk would need that coefficient."
        )


def _some(items: list[str]) -> str:
    more = f"; and {len(items) - MOST_NAMED:,} more" * (len(items) > MOST_NAMED)
    return "; ".join(items[:MOST_NAMED]) + more
