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
    """Give ROC areas, tests, operating points and calibration."""

    verb = "evaluate"
    scores: Columns = option("A column that is higher for cases.", flag="--score")
    model: kinds.Models = option(MODEL_HELP)
    birads: Column | None = option(
        "BI-RADS assessments, which are ranked 1, 2, 3, 0, 4, 5 and compared with the scores."
    )
    by: Columns = option(
        "Evaluate, pool and compare the sites or groups too. Several columns give each combination."
    )
    reference: Annotated[Converted[str | int, str], GROUP] | None = option(
        "The group to compare the others with.", shown="every pair, or with over ten the largest"
    )
    specificity: Annotated[Numbers, SPECIFICITIES] = option("Read off the sensitivity here.", 0.9)
    sensitivity: Annotated[Numbers, SENSITIVITIES] = option("Read off the specificity here.", 0.85)
    max_fpf: Annotated[float, kinds.SHARE_ABOVE_ZERO] = option(
        "The false-positive fraction at which the partial area ends.", 0.1
    )
    binormal: bool = option("Fit conventional and proper binormal curves.", False)
    bootstrap: Annotated[int, REPLICATES] | None = option(
        "Replicates for the intervals of operating points and of partial and precision-recall "
        "areas, or 0 for no such intervals.",
        shown=f"analytic intervals, or {USUAL_REPLICATES} with wald",
    )
    interval: Literal["score", "wald"] = option(
        "The score interval holds its level with few cases and high areas. wald gives the normal "
        "interval of an area and plain bootstrap percentiles, as pROC does.",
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
    """Count and value what each threshold flags, at each prevalence."""

    verb = "sweep"
    records: kinds.Records = argument(
        shared.RECORDS_HELP, kw_only=False, default=None, python=shared.FRAMES_HELP
    )
    outcome: Column | None = option("Whether a record is a case. Without it: only the workload.")
    scores: Columns = option("A column of risks.", flag="--score")
    model: kinds.Models = option(MODEL_HELP)
    binormal: Annotated[Any, Kind("A,B|DIR", repeats=True)] = option(
        "In place of records: a curve's a and b, or the folder of evaluate's fits.",
        python="Or a fit from `roc`, a result of `evaluate`, or a list of those.",
    )
    thresholds: Shares = option("Thresholds on the (scaled) risk: 0.01,0.02 or START:STOP:COUNT.")
    prevalences: Annotated[Numbers, NumberList(kinds.PREVALENCE, MOST_PREVALENCES)] = option(
        "Scale the risks to each of these."
    )
    clinical_prevalence: kinds.Prevalence | None = option(
        "The prevalence among the patients.", shown="each of `prevalences=`, or else the observed"
    )
    rud: kinds.Rud | None = option("Find the best threshold for this ratio of utility differences.")
    utilities: Annotated[str | Mapping[str, float] | None, Kind("tp=U,fn=U,fp=U,tn=U")] = option(
        "In place of `rud=`, the utilities tp, fn, fp and tn."
    )
    by: Column | None = option(
        "Sweep each site or group too. At any prevalence, groups keep the ratios of their odds."
    )
    bin_edges: Shares = option("The edges of the histograms.", shown="six a decade, from 0.0001")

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
