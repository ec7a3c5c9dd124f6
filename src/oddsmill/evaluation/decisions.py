"""What an operating point is worth at a prevalence (Horsch, Giger and Metz 2008)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oddsmill.evaluation.grid_tables import Labels
from oddsmill.kernels.arrays import Floats, Integers, pooled
from oddsmill.stats import odds
from oddsmill.system.classes import dataclass

BEST_KINDS = ("closed form", "empirical")
COUNTS = ("tp", "fp", "fn", "tn")


def as_column(values: Sequence[float]) -> Floats:
    """With no values, there is one row of NaN."""
    return np.array(values or [np.nan], float)[:, None]


@dataclass(frozen=True)
class Prevalences:
    """The three prevalences of one score. Each array is a column, with a row for each of the grid.

    Risks that are not scaled have one row, in which `scaled` is NaN.
    """

    training: float | None
    scaled: Floats
    given_clinical: float | None
    matched_ratios: Floats | None = None  # take the formula's place

    @property
    def scales(self) -> bool:
        return not np.isnan(self.scaled[0, 0])

    @property
    def odds_ratios(self) -> Floats:
        if self.matched_ratios is not None:
            return self.matched_ratios
        scaled: Any = self.scaled
        has_both = self.training and self.scales
        return self._column(odds.odds_ratio(self.training or 0, scaled) if has_both else 1)

    @property
    def clinical(self) -> Floats:
        """NaN stands for the observed prevalence."""
        return self._column(self.given_clinical) if self.given_clinical else self.scaled

    @property
    def mismatch(self) -> Floats:
        """The paper's m: the odds of the prevalence in the risks, over those in the clinic."""
        return self._column(odds.odds_ratio(*reversed(self._built_in_and_clinical)))

    def best_thresholds(self, rud: float) -> Floats:
        return self._column(odds.best_threshold(rud, *self._built_in_and_clinical))

    @property
    def _built_in_and_clinical(self) -> tuple[Any, float]:
        built_in = self.scaled if self.scales else self.training
        is_known = built_in is not None and self.given_clinical
        return (built_in, self.given_clinical or 0) if is_known else (0.5, 0.5)

    def _column(self, values: Any) -> Floats:
        return np.full(self.scaled.shape, values, float)


def threshold_columns(
    table: str, prevalences: Prevalences, clinical: Floats, thresholds: Floats
) -> dict[str, Any]:
    """Return the columns that open the table `sweep` or `best`, with no counts as yet."""
    kinds = {"kind": Labels(BEST_KINDS, np.arange(thresholds.shape[1]))} if table == "best" else {}
    places = {"prevalence": prevalences.scaled, "clinical_prevalence": clinical}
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
        return pooled(np.divide, thresholds / (1 - thresholds), mismatch)
