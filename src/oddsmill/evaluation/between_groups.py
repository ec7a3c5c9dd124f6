"""One measure across the groups: its pooled value, and the contrasts between them."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.evaluation.group_scores import Score
from oddsmill.evaluation.points import logistic, logit
from oddsmill.evaluation.pooling import Pooled, between_variance, holm, pool, shrink, student
from oddsmill.evaluation.tables import first_reason
from oddsmill.evaluation.units import SamplingUnits
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.stats.estimates import Estimates
from oddsmill.stats.intervals import combine
from oddsmill.system.classes import dataclass

LIMITS = ("value", "low", "high", "prediction_low", "prediction_high")
MOST_ROUNDS, SETTLED = 50, 1e-3
# Only a group with the information of so many cases shows its own variance well enough.
ENOUGH_FOR_OWN = 30


@dataclass(frozen=True)
class Links:
    """How one measure's errors go together in groups that share patients."""

    units: SamplingUnits
    influences: Floats  # by unit

    @functools.cached_property
    def _shares(self) -> Floats:
        """Their squares add up to 1 in each group, so their products add up to correlations."""
        runs = self.units.runs
        lengths = runs.spread(runs.sum(self.influences**2) ** 0.5)
        return np.asarray(np.nan_to_num(self.influences / lengths))

    def with_sum(self, factors: Floats) -> Floats:
        """Return each group's covariance with a sum of all, if each has a variance of 1."""
        runs, patients = self.units.runs, self.units.patients
        assert patients is not None
        by_patient = np.bincount(patients, self._shares * runs.spread(factors))
        return runs.sum(self._shares * by_patient[patients])


@dataclass(frozen=True)
class GroupMeasure(abc.ABC):
    """A measure that is pooled and compared as it is."""

    name: str
    estimates: Estimates
    sizes: Floats  # the independent members of the class that each value rests on
    links: Links | None = None
    at: float | None = None  # the target of an operating point

    scale = "plain"
    widest = np.inf  # of differences

    def scaled(self) -> tuple[Floats, Floats]:
        """Return values and their errors on the scale for pooling."""
        return self.estimates.value, self.estimates.se

    def unscaled(self, value: Any) -> Any:
        return value

    @abc.abstractmethod
    def linearised(self, true: Floats, doubt: Floats) -> tuple[Floats, Floats]:
        """Like `scaled`, but on the tangent at true values that have the variance `doubt`."""

    def compared(self) -> tuple[str, Estimates]:
        """Return the name and the estimates of what is subtracted in a contrast."""
        return self.name, self.estimates

    def _shrunk(self) -> tuple[Floats, Floats]:
        """Penalised quasi-likelihood (Breslow and Clayton, 1993).

        A small group's own error goes with its luck. So it is taken at the group's likeliest true
        value, which lies between its own and the mean, until those values settle.
        """
        values, errors = self.scaled()
        used = _usable(values, errors)
        # Where all groups are perfect, the likeliest true value is infinite.
        if used.sum() > 1 and np.ptp(self.estimates.value[used]):
            true, tau2 = np.full(len(values), np.median(values[used])), 0.0
            doubt = np.zeros(len(values))
            for _ in range(MOST_ROUNDS):
                values, errors = self.linearised(true, doubt)
                used = _usable(values, errors)
                likeliest, tau2 = shrink(values[used], errors[used] ** 2, tau2)
                doubt[used] = tau2 / (1 + tau2 / errors[used] ** 2)
                step = likeliest - true[used]
                true[used] += step.clip(-1, 1)
                if np.abs(step).max() < SETTLED:
                    break
        return values, errors

    def pooled(self, confidence: float, is_normal: bool, are_small: bool) -> dict[str, Any]:
        values, errors = self._shrunk() if are_small else self.scaled()
        used = _usable(values, errors)
        count, found, reason = int(used.sum()), Pooled(), None
        if count > 1:
            values, variances = values[used], errors[used] ** 2
            tau2, shared = between_variance(values, variances), 0.0
            if self.links:
                weights, factors = 1 / (variances + tau2), np.zeros(len(used))
                factors[used] = errors[used] * weights / weights.sum()
                shared = max(np.sum(factors * (self.links.with_sum(factors) - factors)), 0)
            found = pool(values, variances, tau2, confidence, is_normal, shared)
        if np.isnan(found.prediction_low):
            reason = f"under {'three' if count > 1 else 'two'} groups have a standard error"
        return {
            "measure": self.name,
            "at": self.at,
            "groups": count,
            "left_out": len(used) - count,
            **{name: self.unscaled(getattr(found, name)) for name in LIMITS},
            "scale": self.scale,
            **{name: getattr(found, name) for name in Pooled._fields if name not in LIMITS},
            "reason": reason,
            "method": "quasi-likelihood" if are_small else "two-stage",
        }

    def contrasts(
        self,
        groups: Integers,
        against: Integers,
        labels: pl.Series,
        confidence: float,
        is_normal: bool,
    ) -> pl.DataFrame:
        name, estimates = self.compared()
        first, second = (Estimates(*np.take(estimates, at, axis=1)) for at in (groups, against))
        correlations = np.zeros(len(groups))
        for other in np.unique(against) if self.links else ():
            assert self.links
            alone = 1.0 * (np.arange(len(labels)) == other)
            correlations[against == other] = self.links.with_sum(alone)[groups[against == other]]
        variance = first.se**2 + second.se**2 - 2 * correlations * first.se * second.se
        # An error that rests on few cases is itself uncertain (Welch and Satterthwaite).
        parts, sizes = np.array([first.se, second.se]) ** 2, self.sizes[[groups, against]]
        freedom = parts.sum(axis=0) ** 2 / np.sum(parts**2 / np.fmax(sizes - 1, 1), axis=0)
        found, p = student(
            first.value - second.value, variance, np.inf if is_normal else freedom, confidence
        )
        found = found._replace(
            low=found.low.clip(min=-self.widest), high=found.high.clip(max=self.widest)
        )
        # A group that separates the classes has an error of 0, which is no ground for a test.
        is_flat = (first.se * second.se == 0) | (found.se == 0)
        found = Estimates(*np.where(is_flat, combine(found, first, second), found))
        p[is_flat] = np.nan
        reasons = {
            "one group has no value": np.isnan(found.value),
            "one group has no standard error": np.isnan(found.se),
            "a standard error is 0": is_flat,
        }
        return pl.DataFrame(
            {
                "group": labels.gather(groups),
                "against": labels.gather(against),
                **dict(zip(("difference", "se", "low", "high"), found, strict=True)),
                "p": p,
                "holm_p": holm(p),
                "reason": first_reason(reasons),
            }
        ).select(pl.lit(name).alias("measure"), pl.lit(self.at, pl.Float64).alias("at"), pl.all())


@dataclass(frozen=True, kw_only=True)
class GroupRatio(GroupMeasure):
    expected: Floats
    cases: Floats  # as so many independent ones

    scale = "log"

    def linearised(self, true: Floats, doubt: Floats) -> tuple[Floats, Floats]:
        """The variance is Poisson's times a factor, which the smaller groups share."""
        (value, se, *_), ratio = self.estimates, np.exp(true)
        # Sampling weights and patients make fewer independent cases than were counted.
        shares = self.cases / (value * self.expected)
        expected = self.expected * np.where(shares > 0, shares, np.nanmedian(shares))
        factors = _shared(se**2 * expected, value, self.cases)
        factors[np.isnan(se) & (value > 0)] = np.nan
        return true + value / ratio - 1 - doubt / 2, np.sqrt(factors / expected / ratio)

    def scaled(self) -> tuple[Floats, Floats]:
        return self.compared()[1][:2]

    def unscaled(self, value: Any) -> Any:
        return np.exp(value)

    def compared(self) -> tuple[str, Estimates]:
        value, se, low, high = np.where(self.estimates.value > 0, self.estimates, np.nan)
        return f"log_{self.name}", Estimates(np.log(value), se / value, np.log(low), np.log(high))


@dataclass(frozen=True, kw_only=True)
class GroupCoefficient(GroupMeasure):
    """An intercept or a slope. A group counts even if its own would be infinite."""

    score: Callable[[Floats], Score]

    def linearised(self, true: Floats, doubt: Floats) -> tuple[Floats, Floats]:
        """The variance is the likelihood's times a factor, which the smaller groups share."""
        gradient, information, variance, skew = self.score(true)
        factors = _shared(variance * information, information, self.sizes)
        return true + gradient / information - skew * doubt / 2, np.sqrt(factors / information)


class GroupShare(GroupMeasure):
    scale, widest = "logit", 1

    def linearised(self, true: Floats, doubt: Floats) -> tuple[Floats, Floats]:
        """The variance is the binomial one times a factor, which the smaller groups share."""
        (value, se, *_), share = self.estimates, logistic(true)
        binomial, spread = value * (1 - value), share * (1 - share)
        factors = _shared(se**2 * (self.sizes - 1), binomial, binomial * self.sizes)
        factors[np.isnan(se)] = np.nan
        working = true + (value - share) / spread - (0.5 - share) * doubt
        return working, np.sqrt(factors / self.sizes / spread)

    def scaled(self) -> tuple[Floats, Floats]:
        """Perfect groups get half a member each way, since to leave them out would bias all."""
        value, se = self.estimates[:2]
        is_flat = ((se == 0) | (value * (1 - value) == 0)) & ~np.isnan(se)
        value = np.where(is_flat, (value * self.sizes + 0.5) / (self.sizes + 1), value)
        spread = value * (1 - value)
        return logit(value), np.where(is_flat, np.sqrt(spread / (self.sizes + 1)), se) / spread

    def unscaled(self, value: Any) -> Any:
        return logistic(value).item()


def _shared(found: Floats, assumed: Floats, information: Floats) -> Floats:
    """Return the ratio of two variances: a large group's own, and for the rest that of all.

    A group's own ratio goes with its luck, which moves the mean by about 1 / information. That must
    be small beside the mean's error, the inverse root of all information.
    """
    enough = max(ENOUGH_FOR_OWN, 2 * np.nansum(information) ** 0.5)
    known = found * assumed > 0
    usual = found[known].sum() / assumed[known].sum() if known.any() else 1
    return np.where(known & (information >= enough), found / assumed, usual)


def _usable(values: Floats, errors: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(values + errors) & (errors > 0))
