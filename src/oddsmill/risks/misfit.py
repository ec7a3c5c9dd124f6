"""Tell whether Bayes' formula fits the records that it scales.

If it does, and the records are a sample at prevalence P, their scaled risks x have the mean P. The
formula misfits when their mean misses P both widely and beyond chance.

Chance is judged with no assumption on the risks' distribution, whose tail is long. Let y be
(x - P) / P for a mean above P, and (P - x) / (1 - P) for one below, so that y >= -1. With S the sum
of y and V that of its squares, the evidence is L = S - V ln(1 + S / V). That is a lower bound on
the log of the empirical likelihood ratio, since ln(1 + t y) >= t y + (ln(1 - t) + t) y**2 for t in
[0, 1). With many records, L is z**2 / 2.
"""

import math
from collections.abc import Sequence

from oddsmill.errors import InputError
from oddsmill.system.classes import dataclass

WIDE_GAP = 1.25
# Chance passes L with a probability of about 2 exp(-L) at most. This is that of a whole run.
FALSE_STOPS = 0.01


class MisfitError(InputError):
    """No scaling was chosen, and the formula does not fit the records."""


@dataclass(frozen=True)
class ScaledRisks:
    """Risks x that were scaled to one prevalence P. Sampling weights w are 1 if there are none."""

    prevalence: float
    records: float  # the sum of w
    total: float  # of w x
    squared_gaps: float  # the sum of (w (x - P))**2
    weight: float = 1.0  # the typical w, which stands in for the bound on w

    @property
    def mean(self) -> float:
        return self.total / self.records


def mean_and_prevalence(groups: Sequence[ScaledRisks]) -> tuple[float, float]:
    records = math.fsum(group.records for group in groups)
    expected = math.fsum(group.records * group.prevalence for group in groups)
    return math.fsum(group.total for group in groups) / records, expected / records


def is_wide(mean: float, prevalence: float) -> bool:
    return not 1 / WIDE_GAP <= mean / prevalence <= WIDE_GAP


def misfits(groups: Sequence[ScaledRisks], tests: int) -> bool:
    """Judge the groups together, in one of a run's `tests`."""
    mean, prevalence = mean_and_prevalence(groups)
    if not is_wide(mean, prevalence):
        return False
    gaps = squares = 0.0
    for group in groups:
        unit = group.weight * (group.prevalence if mean > prevalence else group.prevalence - 1)
        gaps += (group.total - group.records * group.prevalence) / unit
        squares += group.squared_gaps / unit**2
    if gaps <= 0 or squares <= 0:
        return False
    return gaps - squares * math.log1p(gaps / squares) > math.log(2 * tests / FALSE_STOPS)


def describe_gap(name: str, groups: Sequence[ScaledRisks], where: str = "") -> str:
    mean, prevalence = mean_and_prevalence(groups)
    return (
        f"Scaled by the formula to {100 * prevalence:.3g}%{where}, {name!r} has a mean risk of "
        f"{100 * mean:.3g}%"
    )


def sample_or_selection(gap: str, mean: str = "`scaling='mean'`") -> MisfitError:
    """Return the error for records whose own prevalence is unknown: a line for each choice."""
    return MisfitError(
        f"{gap}, so there is no result. If these records are a sample of the patients at that "
        f"prevalence, give {mean}.\nIf they are a selected set, such as a study with half cancers, "
        "or the prevalence is only a what-if, give `scaling='formula'`."
    )
