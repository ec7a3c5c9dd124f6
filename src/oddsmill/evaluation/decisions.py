"""What an operating point is worth at a prevalence (Horsch, Giger and Metz 2008)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.stats import odds
from oddsmill.system.classes import dataclass

BEST_KINDS = np.array(["closed form", "empirical"])
COUNTS = ("tp", "fp", "fn", "tn")


@dataclass(frozen=True)
class PrevalencePoint:
    """The three prevalences of one score, at one place in the grid. Any may be unknown."""

    training: float | None
    scaled: float | None
    given_clinical: float | None
    matched_ratio: float | None = None  # takes the formula's place

    @property
    def odds_ratio(self) -> float:
        if self.matched_ratio:
            return self.matched_ratio
        return odds.odds_ratio(self.training, self.scaled) if self.training and self.scaled else 1.0

    @property
    def clinical(self) -> float:
        """NaN stands for the observed prevalence."""
        return self.given_clinical or self.scaled or math.nan

    @property
    def mismatch(self) -> float:
        """The paper's m: the odds of the prevalence in the risks, over those in the clinic."""
        return odds.odds_ratio(*reversed(self._built_in_and_clinical))

    def best_threshold(self, rud: float) -> float:
        return odds.best_threshold(rud, *self._built_in_and_clinical)

    @property
    def _built_in_and_clinical(self) -> tuple[float, float]:
        built_in = self.scaled or self.training
        return (built_in, self.given_clinical) if built_in and self.given_clinical else (0.5, 0.5)


def as_column(prevalences: Sequence[PrevalencePoint], name: str) -> Floats:
    """Return an attribute as a column, with NaN for None."""
    return np.array([[getattr(point, name)] for point in prevalences], float)


def to_frame(columns: dict[str, Any]) -> pl.DataFrame:
    """Flatten arrays that broadcast together. None stands for counts that are not known."""
    arrays = {name: values for name, values in columns.items() if values is not None}
    flat = (array.ravel() for array in np.broadcast_arrays(*arrays.values()))
    frame = pl.DataFrame(list(map(pl.Series, arrays, flat)))
    return frame.select(n if n in arrays else pl.lit(None, pl.Int64).alias(n) for n in columns)


def threshold_columns(
    table: str, prevalences: Sequence[PrevalencePoint], clinical: Floats, thresholds: Floats
) -> dict[str, Any]:
    """Return the columns that open the table `sweep` or `best`, with no counts as yet."""
    kinds = {"kind": BEST_KINDS[: thresholds.shape[1]]} if table == "best" else {}
    places = {"prevalence": as_column(prevalences, "scaled"), "clinical_prevalence": clinical}
    return {**places, **kinds, "threshold": thresholds, **dict.fromkeys(COUNTS)}


def group_prevalences(prevalence: Floats, cases: Integers, controls: Integers) -> Floats:
    """Return each group's prevalence, where that of all together is the given one.

    Groups run along the first axis. Every case weighs alike and so does every control, so the
    groups' odds keep the ratios that were observed.
    """
    of_cases = prevalence * (cases / cases.sum(axis=0))
    return np.asarray(of_cases / (of_cases + (1 - prevalence) * (controls / controls.sum(axis=0))))


def implied_rud(thresholds: Floats, mismatch: Floats) -> Floats:
    """Return the ratio of utility differences for which each threshold is the best."""
    with np.errstate(divide="ignore"):
        return thresholds / (1 - thresholds) / mismatch
