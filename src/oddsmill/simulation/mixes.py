"""A pool as one scenario has it: each record's true risk, and its chance of being drawn."""

import math

import numpy as np

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import ConstFloats, Floats
from oddsmill.kernels.probabilities import to_risks
from oddsmill.simulation.pools import Pool, digest_of
from oddsmill.simulation.scenarios import Shift
from oddsmill.stats.odds import odds_ratio
from oddsmill.system.classes import dataclass

# Risks nearer than this to 0 or 1 are taken as that near.
SUREST = 1e-15


@dataclass(frozen=True, eq=False)
class Mix:
    """With patients, a patient's records weigh alike, and she is drawn as any one of them is."""

    risks: Floats
    weights: Floats  # add up to 1

    @property
    def prevalence(self) -> float:
        return float((self.weights * self.risks).sum())

    @property
    def digest(self) -> str:
        return digest_of(self.risks, self.weights)


def log_odds_of(risks: ConstFloats) -> Floats:
    inside = risks.clip(SUREST, 1 - SUREST)
    return np.asarray(np.log(inside / (1 - inside)))


def mix_of(pool: Pool, shift: Shift) -> Mix:
    """Bend the true risks, then reweight the records, and then move to the prevalence."""
    risks, weights = pool.truth, pool.weights
    if shift.true_slope is not None and (shift.true_intercept, shift.true_slope) != (0, 1):
        to_risks(risks := (shift.true_intercept or 0) + shift.true_slope * log_odds_of(risks))
    if shift.reweighting is not None:
        load = pool.loads[shift.reweighting]
        if not load.any():
            raise InputError(
                f"The reweighting {shift.reweighting!r} applies to none of the records that are "
                "held. Check its column, or raise 'most_records'."
            )
        weights = weights * (load if shift.factor is None else np.where(load, shift.factor, 1))
    weights = _by_patient(pool, weights)
    mix = Mix(risks, weights / (weights.sum() or 1))
    if not 1e-12 < mix.prevalence < 1 - 1e-12:
        raise InputError(f"{shift.describe()} leaves the records no cases, or no controls.")
    return _at_prevalence(pool, mix, shift.set_prevalence) if shift.set_prevalence else mix


def _by_patient(pool: Pool, values: Floats) -> Floats:
    """Give each record the mean of its patient's values."""
    if pool.patients is None:
        return values
    return (np.bincount(pool.patients, values) / np.bincount(pool.patients))[pool.patients]


def _at_prevalence(pool: Pool, mix: Mix, prevalence: float) -> Mix:
    """Make every case k times as likely to be drawn, which is what scaling by Bayes' rule assumes.

    For records the formula gives k. A patient also brings her controls, so then it is solved for.
    """
    shares, ratio = _by_patient(pool, mix.risks), odds_ratio(mix.prevalence, prevalence)
    low, high = -50.0, 50.0
    step, before = math.log(ratio), (0.0, -math.log(ratio))
    for _ in range(100):
        ratio = math.exp(step)
        weights = mix.weights * (1 - shares + ratio * shares)
        risks = ratio * mix.risks / (1 - mix.risks + ratio * mix.risks)
        moved = Mix(risks, weights / weights.sum())
        miss = math.log(odds_ratio(prevalence, min(max(moved.prevalence, SUREST), 1 - SUREST)))
        if abs(miss) < 1e-10 / (1 - prevalence):
            return moved
        low, high = (step, high) if miss < 0 else (low, step)
        secant = step - miss * (step - before[0]) / (miss - before[1] or math.nan)
        step, before = secant if low < secant < high else (low + high) / 2, (step, miss)
    raise InputError(
        f"Whole patients cannot give a prevalence of {prevalence:g}: the nearest is "
        f"{moved.prevalence:.3g}. Change 'true_prevalences', or leave out 'patient'."
    )
