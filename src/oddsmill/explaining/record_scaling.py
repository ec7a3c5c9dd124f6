"""Scale one record as `score` would among all the records: one alone shows no mean."""

import warnings
from collections.abc import Sequence
from typing import Any

from oddsmill.errors import InputError, SetAsideWarning
from oddsmill.evaluation.sweep import sweep
from oddsmill.model.basis import Term
from oddsmill.model.curves import Slope
from oddsmill.model.model import Model
from oddsmill.results.result import Result
from oddsmill.risks.misfit import MisfitError
from oddsmill.stats.odds import implied_training
from oddsmill.system.classes import dataclass

Keywords = dict[str, Any]


@dataclass(frozen=True)
class ExplainedScore:
    """A model, or with none the column of risks that has this name."""

    name: str
    model: Model | None = None
    from_prevalence: float | None = None

    @property
    def terms(self) -> Sequence[Term]:
        return self.model.terms if self.model else [Slope.declare(self.name)]

    def keywords(self, for_column: str) -> Keywords:
        """Name it to a verb, whose keyword for a column of risks is given."""
        if self.model:
            return {"model": self.model}
        return {for_column: self.name, "from_prevalence": self.from_prevalence}

    def sweep(self, records: Any, **keywords: Any) -> Result:
        """Sweep whichever records can be used."""
        keywords |= self.keywords("scores")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SetAsideWarning)
            return sweep(records, drop_ambiguous=True, max_rejected=1, **keywords)


def settle_scaling(
    score: ExplainedScore, records: Any, labels: Keywords, **keywords: Any
) -> ExplainedScore:
    """Return the score with the training prevalence from which the formula gives its scaling."""
    keywords["thresholds"] = 1
    if keywords["scaling"] == "mean":
        [[ratio]] = score.sweep(records, **keywords).summary["odds_ratios"].values()
        training = implied_training(keywords["prevalences"], ratio)
        model = score.model and score.model.model_copy(update={"prevalence": training})
        return ExplainedScore(score.name, model, training)
    if keywords["scaling"] is None:
        # These sweeps are made for their check of the formula.
        try:
            score.sweep(records, **keywords, **labels)
        except MisfitError:
            raise
        except InputError:  # the records have no outcomes to tell by
            score.sweep(records, **keywords)
    return score
