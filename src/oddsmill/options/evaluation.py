"""The options of `evaluate` and `sweep`."""

import numbers
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from oddsmill.options import kinds, shared
from oddsmill.options.declaring import Conflicts, argument, option
from oddsmill.options.kinds import Column, Columns, Converted, Kind, NumberList

USUAL_REPLICATES, FEWEST_REPLICATES, MOST_REPLICATES = 1000, 100, 1_000_000
MOST_TARGETS, MOST_PREVALENCES = 1001, 10_001
MODEL_HELP = "A model to score the records with, beside or in place of `scores=`."


def _none_or_enough(replicates: int) -> int:
    if 0 < replicates < FEWEST_REPLICATES:
        raise ValueError(replicates)
    return replicates


def _group_name(name: object) -> str:
    if not isinstance(name, str | numbers.Real):
        raise ValueError(name)
    return str(name)


SPECIFICITIES = NumberList(kinds.SHARE, MOST_TARGETS)
SENSITIVITIES = NumberList(kinds.SHARE_ABOVE_ZERO, MOST_TARGETS)
REPLICATES = kinds.whole(
    0,
    MOST_REPLICATES,
    expects=f"0, or from {FEWEST_REPLICATES} to {MOST_REPLICATES:,}",
    convert=_none_or_enough,
)
GROUP = Kind("GROUP", "the name of a group", convert=_group_name)
Numbers = Converted[kinds.Numbers, list[float]]
Shares = Annotated[Numbers, NumberList(kinds.SHARE)]


class EvaluateOptions(shared.Studies):
    """Measure how well risks predict an outcome: ROC areas, tests and calibration."""

    verb = "evaluate"
    scores: Columns = option(
        "A column of risks, or of any numbers that are higher for cases.", flag="--score"
    )
    model: kinds.Models = option(MODEL_HELP)
    birads: Column | None = option(
        "The column of the radiologists' BI-RADS assessments, to compare with the scores. They "
        "rank 1, 2, 3, 0, 4, 5."
    )
    by: Columns = option(
        "Also evaluate each group of this column, such as the site, and pool and compare the "
        "groups. Several columns give each combination."
    )
    reference: Annotated[Converted[str | int, str], GROUP] | None = option(
        "The group to compare the others with.", shown="every pair, or with over ten the largest"
    )
    specificity: Annotated[Numbers, SPECIFICITIES] = option(
        "Give the sensitivity at each of these specificities.", 0.9
    )
    sensitivity: Annotated[Numbers, SENSITIVITIES] = option(
        "Give the specificity at each of these sensitivities.", 0.85
    )
    max_fpf: Annotated[float, kinds.SHARE_ABOVE_ZERO] = option(
        "The false-positive fraction at which the partial ROC area ends.", 0.1
    )
    binormal: bool = option(
        "Fit smooth ROC curves, by the conventional and the proper binormal model.", False
    )
    bootstrap: Annotated[int, REPLICATES] | None = option(
        "Take the intervals of operating points, partial areas and precision-recall areas from "
        "this many bootstrap replicates. 0 leaves those intervals out.",
        shown=f"analytic intervals, or {USUAL_REPLICATES} with wald",
    )
    interval: Literal["score", "wald"] = option(
        "The kind of interval. The score interval holds its level with few cases and high areas. "
        "wald gives the normal interval of an area and plain bootstrap percentiles, as pROC does.",
        "score",
    )

    @property
    def is_analytic(self) -> bool:
        return self.bootstrap is None and self.interval == "score"

    def conflicts(self) -> Conflicts:
        return {"`reference=` names a group of `by=`.": self.reference is not None and not self.by}


class SweepOptions(
    shared.ReadsRecords, shared.Scales, shared.Sampled, shared.SetsAside, shared.ChoosesFormat
):
    """Show what each threshold would flag and miss, at each prevalence."""

    verb = "sweep"
    records: kinds.Records = argument(
        shared.RECORDS_HELP, kw_only=False, default=None, python=shared.FRAMES_HELP
    )
    outcome: Column | None = option(
        "The column that says whether a record is a case. Without it, the sweep only counts the "
        "records that are flagged."
    )
    scores: Columns = option("A column of risks.", flag="--score")
    model: kinds.Models = option(MODEL_HELP)
    binormal: Annotated[Any, Kind("A,B|DIR", repeats=True)] = option(
        "Sweep a binormal ROC curve in place of records. Give its a and b, or a folder from "
        "`evaluate(binormal=True)`.",
        python="Or a fit from `roc`, a result of `evaluate`, or a list of those.",
    )
    thresholds: Shares = option(
        "The thresholds to try, as 0.01,0.02 or START:STOP:COUNT. With `prevalences=`, they apply "
        "to the scaled risk."
    )
    prevalences: Annotated[Numbers, NumberList(kinds.PREVALENCE, MOST_PREVALENCES)] = option(
        "Scale the risks to each of these prevalences."
    )
    clinical_prevalence: kinds.Prevalence | None = option(
        "The share of cases among the patients, at which the thresholds are valued.",
        shown="each of `prevalences=`, or else the observed",
    )
    rud: kinds.Rud | None = option(
        "Find the best threshold for this ratio of utility differences: 1/49 if a missed case "
        "costs as much as 49 false alarms."
    )
    utilities: Annotated[str | Mapping[str, float] | None, Kind("tp=U,fn=U,fp=U,tn=U")] = option(
        "In place of `rud=`, the utilities of a true positive, a false negative, a false positive "
        "and a true negative."
    )
    by: Column | None = option(
        "Also sweep each group of this column, such as the site. At any prevalence, groups keep "
        "the ratios of their odds."
    )
    bin_edges: Shares = option(
        "The edges of the bins in the histograms of risk.", shown="six a decade, from 0.0001"
    )

    @property
    def scales(self) -> bool:
        return bool(self.prevalences or self.clinical_prevalence)

    @property
    def needs_training(self) -> bool:
        """Whether each score must state the prevalence that is built into it."""
        return self.scales and self.scaling != "mean"

    def conflicts(self) -> Conflicts:
        values, training = self.gives("rud", "utilities"), self.from_prevalence
        has_aim = self.thresholds or values
        common = {"Give `thresholds=`, or `rud=` or `utilities=` for the best one.": not has_aim}
        if self.binormal is not None:
            return common | {
                "`binormal=` takes the place of records, and of every option for them.": self.gives(
                    *shared.ReadsRecords.declared,
                    *("outcome", "scores", "model", "from_prevalence", "scaling", "by"),
                    *("weight", "sampling_weight", "positive", "negative", "bin_edges"),
                ),
                "`binormal=` needs `prevalences=`.": not self.prevalences,
            }
        unlabelled = self.outcome is None
        uses_training = self.scales or (values and not unlabelled)
        return common | {
            "Give `records=`, or `binormal=`.": self.records is None,
            "`positive=` and `negative=` go with `outcome=`.": unlabelled
            and (self.positive or self.negative),
            "With no `outcome=`, `clinical_prevalence=` is used only with `rud=`.": unlabelled
            and self.clinical_prevalence
            and not values,
            '`scaling="mean"` needs `prevalences=`, `clinical_prevalence=`, or `rud=` with '
            "`outcome=`.": self.scaling == "mean" and not uses_training,
            "`from_prevalence=` goes with `scores=`. A model's training prevalence is the key "
            "'prevalence' in its file.": training and not self.scores,
            "`from_prevalence=` needs `prevalences=`, `clinical_prevalence=` or `rud=`.": training
            and not uses_training,
            "`scores=` needs `from_prevalence=`: the prevalence built into it.": self.scores
            and self.needs_training
            and not training,
            "Give `from_prevalence=` once, or once for each of `scores=`.": len(training)
            not in (0, 1, len(self.scores)),
        }
