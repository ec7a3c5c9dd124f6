"""The options of `score` and `explain`."""

import contextlib
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from oddsmill.cells.ids import is_named_like_ids
from oddsmill.errors import UsageError
from oddsmill.options import kinds, shared
from oddsmill.options.checks import listed
from oddsmill.options.declaring import Conflicts, option, required
from oddsmill.options.kinds import Column, Columns, Converted, Kind, OddsRatio, Prevalence, Share

SITE = "site"
USUAL_OUTCOME = "cancer"
DISAGREEMENT_FLOOR = 0.02
FIGURES = (".png", ".svg", ".pdf")


def _number_or_file(text: str) -> float | Path:
    with contextlib.suppress(ValueError):
        return kinds.parse_number(text)
    if not Path(text).exists():
        raise ValueError(f"{text!r} is neither a number such as 0.02 nor a file.")
    return Path(text)


def _number_or_table(value: Any) -> Any:
    return kinds.PREVALENCE.check(value, "prevalence") if isinstance(value, numbers.Real) else value


def _conditions(where: Any) -> dict[str, Any]:
    if not isinstance(where, Mapping):
        pairs = [str(text).partition("=") for text in listed(where)]
        where = {column.strip(): value for column, sign, value in pairs if sign}
        where = where if len(where) == len(pairs) else {}
    if not where or not all(where):
        # The values are often ids, so they are not quoted.
        raise UsageError("`where=` takes COL=VALUE, once for a column.")
    return dict(where)


NumberOrTable = Annotated[Any, Kind("P|FILE", parse=_number_or_file, convert=_number_or_table)]
Nights = Annotated[int, kinds.whole(1, 10_000)]
Conditions = Annotated[
    Converted[Mapping[str, Any] | str | Sequence[str], dict[str, Any]],
    Kind("COL=VALUE", convert=_conditions, repeats=True),
]


class ScoreOptions(
    shared.ReadsRecords, shared.Risks, shared.Scales, shared.SetsAside, shared.ChoosesFormat
):
    """Give each record its risk. Scale it to a prevalence and flag it, if asked."""

    verb = "score"
    keep: Columns = option(
        "A column to copy into the result.", shown="each record's `file` and `row`"
    )
    key: Column | None = option(
        "The column that identifies a record. It is copied into the result, and must not repeat."
    )
    latest_wins: bool = option(
        "Where a key repeats, score its last row and set the earlier ones aside.", False
    )
    challenger: kinds.OneModel = option(
        "A candidate model to score beside the one in use. It gets columns of its own, and changes"
        " no other.",
        python="Or a `Model`.",
    )
    prevalence: NumberOrTable = option(
        "Add `scaled_risk`, the risk in a population with this share of cases. A table of site and"
        " prevalence gives each site its own.",
        python="The table may be a mapping or a frame.",
    )
    by: Column | None = option(
        "The column that holds the site, for drift and for a table of prevalences.", shown=SITE
    )
    threshold: Share | None = option(
        "Add `flagged`, true where the risk is at least this. With `prevalence=`, the scaled risk "
        "counts.",
        metavar="T",
    )
    rud: kinds.Rud | None = option(
        "Set the threshold from the ratio of utility differences: 1/49 if a missed case costs as "
        "much as 49 false alarms."
    )
    clinical_prevalence: Prevalence | None = option(
        "The share of cases among the patients, for which `rud=` sets the threshold.",
        shown="`prevalence=`",
    )
    intervals: bool = option(
        "Add a confidence interval for each risk, from the model's covariance.", False
    )
    confidence: kinds.Confidence | None = option(
        "The confidence level of `intervals=`.", shown="0.95"
    )
    disagreement: OddsRatio | None = option(
        "With two models or risk columns, add `disagree`, true where their odds differ by at least"
        " this factor."
    )
    disagreement_floor: Share | None = option(
        "Two risks disagree only if the higher is at least this.",
        shown=str(DISAGREEMENT_FLOOR),
        metavar="P",
    )
    decoder: Literal["pages", "polars"] = option(
        "Read Parquet with oddsmill's page decoder, or with Polars. The result is the same.",
        "pages",
    )
    drift: bool = option(
        "Look for drift: changes at any site between the new records and the earlier ones.", True
    )
    full: bool = option("Score every file, not only those that are new or changed.", False)
    hold: bool = option(
        "If the run raises an alert, do not publish it until it is accepted.", False
    )
    history: Nights | None = option(
        "Keep the scores of this many runs, the present one included.", metavar="NIGHTS"
    )
    details: bool = option("Return a `Result` without `out=` too.", False, flag=None)

    @property
    def needs_training(self) -> bool:
        """Whether each score must state the prevalence that is built into it."""
        return bool(self.rud) if self.prevalence is None else self.scaling != "mean"

    def conflicts(self) -> Conflicts:
        scaled, rud, clinical = self.gives("prevalence"), self.rud, self.clinical_prevalence
        training, scores = self.from_prevalence, len(self.model) + len(self.risk)
        return {
            "`latest_wins=True` needs `key=`.": self.latest_wins and not self.key,
            "`hold=True` and `history=` need `out=`.": (self.hold or self.history) and not self.out,
            "Give `threshold=` or `rud=`, not both.": rud and self.gives("threshold"),
            "`rud=` needs the prevalence among the patients: give `clinical_prevalence=`, or scale "
            "to it with `prevalence=`.": rud and not (clinical or scaled),
            "`clinical_prevalence=` is used only with `rud=`. To scale risks, give "
            "`prevalence=`.": clinical and not rud,
            "`intervals=True` needs a `model=`.": self.intervals and not self.model,
            "`confidence=` goes with `intervals=True`.": self.confidence and not self.intervals,
            "`disagreement=` needs exactly two models or risk columns.": self.disagreement
            and scores != 2,
            "`disagreement_floor=` goes with `disagreement=`.": self.gives("disagreement_floor")
            and not self.disagreement,
            '`scaling="mean"` needs `prevalence=`.': self.scaling == "mean" and not scaled,
            "`from_prevalence=` goes with `risk=`. A model's training prevalence is the key "
            "'prevalence' in its file.": training and not self.risk,
            "`from_prevalence=` needs `prevalence=` or `rud=`.": training and not (scaled or rud),
            "Give `from_prevalence=` once, or once for each `risk=`.": len(training)
            not in (0, 1, len(self.risk)),
            "`risk=` needs `from_prevalence=`: the prevalence built into it.": self.risk
            and self.needs_training
            and not training,
            f"`by={self.by!r}` would write ids into the result. Name a column such as the site. To "
            "have ids beside the risks, give `keep=`.": self.by and is_named_like_ids(self.by),
        }


class ExplainOptions(
    shared.ReadsRecords,
    shared.Risks,
    shared.Scales,
    shared.Classes,
    shared.Intervals,
    shared.Threads,
    shared.Progress,
):
    """Show one record's risks, and what lies behind them."""

    verb = "explain"
    where: Conditions = required(
        "A column and its value, which pick exactly one record.",
        python='Give a mapping from columns, or "COL=VALUE".',
    )
    prevalence: Prevalence | None = option("Give the risks at this prevalence too.")
    known: kinds.Records = option(
        "Records with known outcomes, to compare its risk with.", shown="`records=`"
    )
    outcome: Column | None = option(
        "The outcome column of the known records.", shown=f"{USUAL_OUTCOME}, if they have it"
    )
    disagreement: OddsRatio = option(
        "Two scores disagree if their odds differ by this factor, and one reaches 2%.", 10
    )
    figure: kinds.OptionalPlace = option(
        "A PNG, SVG or PDF file that shows its risk among those of the known records."
    )

    def conflicts(self) -> Conflicts:
        training, suffix = self.from_prevalence, self.figure and self.figure.suffix.lower()
        return {
            '`scaling="mean"` needs `prevalence=`.': self.scaling == "mean" and not self.prevalence,
            "`from_prevalence=` goes with `prevalence=`: once, or once for each `risk=`.": training
            and not (self.risk and self.prevalence and len(training) in (1, len(self.risk))),
            f"`figure=` names a file that ends in {', '.join(FIGURES)}.": self.figure
            and suffix not in FIGURES,
        }
