"""The options of `fit` and `import_model`."""

import operator
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Annotated, Any, Literal

from oddsmill.options import kinds, shared
from oddsmill.options.declaring import REQUIRED, Conflicts, Options, argument, option
from oddsmill.options.kinds import ByColumn, Column, Columns, Converted, FileName, Kind, Several

MOST_FOLDS, MOST_REPLICATES, LARGEST_PENALTY = 100, 10_000, 1e6
# The options that say how a predictor is read, and that a specification file replaces.
SHAPING = ("bands", "spline", "log")
READINGS = ("categorical", "continuous", "not_present", "reference", "merge", *SHAPING)


def _parse_cuts(text: str) -> list[float]:
    return list(map(kinds.parse_number, text.split(",")))


def _parse_knots(text: str) -> int | list[float]:
    return int(text) if text.strip().isdecimal() else _parse_cuts(text)


def _parse_merge(text: str) -> dict[str, list[str]]:
    levels = kinds.split_at_commas(text)
    return {" or ".join(levels): levels}


def _parse_range(text: str) -> list[float | None]:
    ends = kinds.split_at_commas(text)
    if len(ends) != 2:
        raise ValueError("It takes COL=LOW,HIGH, as age=18,110.")
    open_ends = ("", "inf")
    return [None if e.lstrip("+-").lower() in open_ends else kinds.parse_number(e) for e in ends]


def _to_pair(given: Any) -> tuple[Any, ...]:
    pair = given.split(":") if isinstance(given, str) else given
    if not (isinstance(pair, list | tuple) and len(pair) == 2):
        raise ValueError(given)
    return tuple(pair)


def _to_penalty(given: Any) -> Any:
    if isinstance(given, str) and given == "auto":
        return given
    if isinstance(given, bool) or not (
        isinstance(given, Real) and 0 <= float(given) <= LARGEST_PENALTY
    ):
        raise ValueError(given)
    return float(given)


Penalty = Annotated[
    float | Literal["auto"] | None,
    Kind(
        "PENALTY|auto",
        "auto, or a number from 0 to a million",
        parse=lambda text: text if text.isalpha() else kinds.parse_number(text),
        convert=_to_penalty,
    ),
]
PerColumn = Converted[Mapping[str, Any] | None, dict[str, Any]]
Interactions = Annotated[
    Converted[str | Sequence[str | tuple[str, str]] | None, tuple[tuple[str, str], ...]],
    Several(Kind("COL:COL", "two predictors, as shape:age", convert=_to_pair)),
]
Specifications = Annotated[
    Converted[FileName | Sequence[FileName] | None, tuple[FileName, ...]],
    Several(Kind("FILE|NAME")),
]


class FitOptions(shared.Studies):
    """Fit, select and cross-validate logistic models, or update one."""

    verb = "fit"
    predictors: Columns = option(
        "A column to predict from. Text is a factor, and a number is continuous.",
        flag="--predictor",
    )
    categorical: Columns = option(
        "Take this predictor as a factor, with an effect for each of its values."
    )
    continuous: Columns = option("Take this predictor as a number, with a slope.")
    not_present: Columns = option("A blank in this predictor means the level 'not present'.")
    reference: Annotated[PerColumn, ByColumn("COL=LEVEL", str)] = option(
        'The reference level of a factor, as `reference={"shape": "round"}`.'
    )
    bands: Annotated[PerColumn, ByColumn("COL=CUTS", _parse_cuts)] = option(
        'Cut a number into bands, as `bands={"age": [45, 65]}`.'
    )
    spline: Annotated[
        Converted[str | Sequence[str] | Mapping[str, Any] | None, dict[str, Any]],
        ByColumn("COL[=KNOTS]", _parse_knots, alone=True),
    ] = option(
        "Fit this predictor as a restricted cubic spline with 5 knots. You can give their number, "
        'as `spline={"age": 4}`, or their places, as `spline={"age": [45, 55, 70]}`.',
        python="A column, or a list of them, gets 5.",
    )
    log: Columns = option("Take this predictor's natural logarithm.")
    merge: Annotated[PerColumn, ByColumn("COL=A,B", _parse_merge, operator.or_)] = option(
        'Give some levels one coefficient, as `merge={"density": {"low": [1, 2]}}`.'
    )
    range: Annotated[PerColumn, ByColumn("COL=LOW,HIGH", _parse_range)] = option(
        'The limits of a number, as `range={"age": [18, 110]}`. A row outside them is set aside, '
        "both here and in scoring."
    )
    blank: Annotated[PerColumn, ByColumn("COL=VALUE", kinds.split_at_commas, operator.add)] = (
        option('One or more codes that stand for a blank, as `blank={"age": 999}`.')
    )
    interactions: Interactions = option(
        'Two predictors that interact, as `interactions="shape:age"`.',
        python="A list may hold pairs.",
        flag="--interaction",
    )
    name: kinds.Text | None = option("The model's name.", shown="model", metavar="NAME")
    spec: Specifications = option(
        "A specification, in place of `predictors=` and its options: a TOML file, or the shipped "
        "model1, model2 or model3."
    )
    select: Literal["forward", "none"] | None = option(
        "With forward, add one term at a time, for as long as the deviance test gives a p below "
        "`entry=`."
    )
    entry: Annotated[float, kinds.number("P", "above 0 and at most 1", gt=0, le=1)] | None = option(
        "In selection, the p-value below which a term enters.", shown="0.001"
    )
    force: Columns = option("In selection, a term that enters first, whatever its p-value.")
    firth: bool = option(
        "Apply Firth's penalty, which keeps effects finite when a level has only cases or only "
        "controls.",
        False,
    )
    ridge: Penalty = option(
        "Shrink the effects by this ridge penalty, on glmnet's scale. auto chooses it by "
        "cross-validation."
    )
    optimism: Annotated[int, kinds.whole(1, MOST_REPLICATES)] | None = option(
        "Correct the ROC area, calibration slope and Brier score for overfitting, with this many "
        "bootstrap replicates.",
        metavar="REPLICATES",
    )
    drop_one: bool = option(
        "Test each term by fitting the model without it, as `select=` does.", False
    )
    folds: Annotated[int, kinds.whole(2, MOST_FOLDS)] | None = option(
        "Cross-validate in this many folds, which split no patient. The table `heldout` then has "
        "each record's risk from a fit that left it out.",
        metavar="K",
    )
    select_once: bool = option(
        "Select terms once on all records, and not again in each fold. That flatters the held-out "
        "risks.",
        False,
    )
    keep: Columns = option("A column to copy beside the held-out risks.")
    radiologist: Column | None = option(
        "The column of radiologists. Check the fit against one that gives each a random intercept."
    )
    update: kinds.OneModel = option(
        "In place of predictors, a model file to recalibrate. Its intercept is fitted anew."
    )
    update_slope: bool = option(
        "With `update=`, also fit one factor that multiplies all the model's effects.", False
    )

    @property
    def describes_model(self) -> bool:
        return any(self.pick("predictors", "interactions", *READINGS).values()) or self.gives(
            "name"
        )

    @property
    def method(self) -> dict[str, Any]:
        """The keys of a specification that these options override."""
        given = self.pick("select", "entry", "force", "firth")
        return {key: value for key, value in given.items() if value}

    def conflicts(self) -> Conflicts:
        if self.update is not None:
            others = self.pick("spec", "drop_one", "folds", "select_once", "keep", "radiologist")
            fits_anew = self.describes_model or self.method or any(others.values())
            return {
                "`update=` takes the place of predictors, selection and folds.": fits_anew,
                "`update=` does not go with `ridge=` or `optimism=`.": self.ridge or self.optimism,
            }
        return {
            "`update_slope=True` needs `update=`.": self.update_slope,
            "Describe the model by `predictors=` and its options, or by `spec=`, not both.": (
                self.describes_model == bool(self.spec)
            ),
            "`radiologist=` does not go with `ridge=`.": self.radiologist and self.ridge,
            "`keep=` goes with `folds=`.": self.keep and not self.folds,
            "`radiologist=` does not go with `sampling_weight=`.": self.radiologist
            and self.sampling_weight,
        }


PMML_SUFFIXES = (".pmml", ".xml")


class ImportOptions(Options):
    """Bring in a model from R, from PMML or from a paper."""

    verb = "import"
    file: kinds.Place = argument(
        "A CSV table of coefficients, a PMML file, or what the R function oddsmill_export wrote.",
        kw_only=False,
    )
    out: kinds.OptionalPlace = option(
        "The model file to write. It may replace an imported model that no one has edited.",
        command_default=REQUIRED,
    )
    prevalence: kinds.Prevalence | None = option(
        "The share of cases in the model's training data. Without it, the formula cannot scale the"
        " model's risks."
    )
    positive: Annotated[str | None, Kind("VALUE")] = option(
        "The value of the outcome that means a case, unless that is plain."
    )
    cases: kinds.OptionalPlace = option(
        "Worked examples to check the model with: records with a column named risk. The model must"
        " give each risk to its last digit."
    )
    name: kinds.Text | None = option(
        "The model's name.", shown="the file's, without its suffix", metavar="NAME"
    )

    def conflicts(self) -> Conflicts:
        suffix = self.file.suffix.lower()
        is_table = suffix in (".csv", ".tsv", ".txt")
        return {
            "`positive=` goes with PMML or an export from R.": is_table
            and self.positive is not None,
            f"{self.file} is no .csv table, .pmml or .xml file, or .json export from R. A pickle "
            "can run any code, so it is never loaded: in Python, use Model.from_sklearn or "
            "Model.from_statsmodels.": not (is_table or suffix in (".json", *PMML_SUFFIXES)),
        }
