"""A model's log-odds and risks: its terms, and what needs two columns at once."""

import functools
from collections.abc import Iterable

import numpy as np

from oddsmill.errors import ModelError
from oddsmill.kernels.arrays import ConstFloats, Floats, filled
from oddsmill.kernels.probabilities import count_outside, to_risks
from oddsmill.model.basis import Term
from oddsmill.model.effects import Effect, Product
from oddsmill.model.model import Model
from oddsmill.risks.design import MOST_FEATURES, Encoding, Feature, as_categories
from oddsmill.risks.features import add_effects, read_features
from oddsmill.risks.level_counts import LevelCounter
from oddsmill.sources import faults
from oddsmill.sources.batch import Batch
from oddsmill.system.imports import deferred, pl

frame_sums = deferred("oddsmill.risks.frame_sums")

NO_PROBABILITY = "outside [0, 1]"
OVERFLOW = "log-odds overflow"
UNTRAINED = "untrained combination"
CONSTRAINT_TOLERANCE = 1e-6


class LogOdds:
    """Computes a model's log-odds, and on request their standard errors."""

    def __init__(self, model: Model, with_errors: bool = False) -> None:
        self.model = model
        self._numbers: dict[Feature, int] = {(): 0}
        sums = [self._listed(effects) for effects in (model.interactions, *model.constraints)]
        covariance = model.covariance if with_errors else None
        places = [self._number(product) for product in covariance.of] if covariance else []
        size = len(self._numbers)
        used = sorted({term for feature in self._numbers for term, _ in feature})
        self._joined = {number: model.terms[number] for number in used}
        self._counts = {n: len(t.labels()) for n, t in self._joined.items() if t.is_categorical}
        if max([size, *self._counts.values()]) > MOST_FEATURES:
            raise ModelError(
                f"The model {model.name!r} has over {MOST_FEATURES:,} joint effects, or joins a "
                "term with more levels than that."
            )
        self._interactions, *self._constraints = (
            np.bincount(np.array(numbers, int), effects, size).astype(np.float64)
            for numbers, effects in sums
        )
        self._covariance = None
        if covariance:
            self._covariance = np.zeros((size, size))
            np.add.at(self._covariance, np.ix_(places, places), covariance.matrix)

    @functools.cached_property
    def _encoding(self) -> Encoding:
        return Encoding(list(self._numbers), self._counts)

    @property
    def terms(self) -> list[Term]:
        """The terms whose columns `compute` asks of a batch, in order."""
        return [*self.model.terms, *self._joined.values()]

    def compute(
        self, batch: Batch, counter: LevelCounter | None = None
    ) -> tuple[Floats, Floats | None]:
        rows, is_frame = batch.partition.rows, batch.partition.pieces[0].source.is_frame
        total = frame_sums.add_frame(self.model, batch) if is_frame and not counter else None
        if total is None:
            total = filled(rows, self.model.intercept)
            add_effects(total, self.model.terms, batch, counter)
        if not self._joined and self._covariance is None:
            return total, None
        values = {number: read_features(term, batch) for number, term in self._joined.items()}
        values |= {n: as_categories(values[n], count) for n, count in self._counts.items()}
        errors = None if self._covariance is None else filled(rows, 0)
        slots = self._encoding.slots(np.arange(len(self._numbers)))
        for block in self._encoding.encode(values, rows):
            if self.model.interactions:
                with np.errstate(all="ignore"):
                    total[block.rows] += block.times(self._interactions)
            for constraint in self._constraints:
                broken = np.abs(block.times(constraint)) > CONSTRAINT_TOLERANCE
                batch.faults.add(None, broken, faults.because(UNTRAINED), block.rows.start)
            if errors is not None and self._covariance is not None:
                variances = block.select(slots).quadratic_forms(self._covariance)
                errors[block.rows] = np.sqrt(variances.clip(0))
        return total, errors

    def _listed(self, effects: Iterable[Effect]) -> tuple[list[int], list[float]]:
        return [self._number(joint.of) for joint in effects], [joint.effect for joint in effects]

    def _number(self, product: Product) -> int:
        feature = tuple(sorted(map(self.model.locate, product)))
        return self._numbers.setdefault(feature, len(self._numbers))


def model_risks(
    log_odds: LogOdds, batch: Batch, z: float = 0, counter: LevelCounter | None = None
) -> list[Floats]:
    """Return the risks, then if there are errors, those `z` errors below and above."""
    risks, errors = log_odds.compute(batch, counter)
    found = [risks] if errors is None else [risks, risks - z * errors, risks + z * errors]
    for values in found:
        if to_risks(values):
            batch.faults.add(None, np.isnan(values), faults.because(OVERFLOW))
    return found


def check_risks(column: str, risks: ConstFloats, found: faults.Faults) -> None:
    """Set aside the rows of an outside classifier's column that hold no probability."""
    if count_outside(risks):
        is_outside = (risks < 0) | (risks > 1)
        found.add(column, is_outside, lambda rows: (pl.Series(risks[rows]), NO_PROBABILITY))
