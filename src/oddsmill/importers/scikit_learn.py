"""A fitted scikit-learn pipeline. Its model is rebuilt from its predictions for probes."""

import dataclasses
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit

from oddsmill.importers.columns import Column, Floats, Records, spell, to_numbers
from oddsmill.importers.probing import FLOAT32_TOLERANCE, TOLERANCE, ForeignModel
from oddsmill.importers.scikit_steps import SOURCE, Feed, Uses, follow, kind_of, steps_of
from oddsmill.importers.tracing import Trace
from oddsmill.model.model import Model
from oddsmill.model.ranges import widened

# Class weights nearer than this to each other move the prevalence too little to tell.
NOTABLE_WEIGHT = 1.25
SATURATED = 100  # log-odds whose risk tells nothing more
REGRESSIONS = ("LogisticRegression", "LogisticRegressionCV")
# The distances at which a number is tried, to find over what span it matters.
REACHES = 4.0 ** np.arange(-20, 21)


def from_sklearn(
    estimator: Any, records: Any, columns: Sequence[str] | None, positive: Any, **keys: Any
) -> Model:
    estimator = getattr(estimator, "best_estimator_", estimator)
    *steps, regression = steps_of(estimator)
    if kind_of(regression) not in REGRESSIONS or len(getattr(regression, "classes_", ())) != 2:
        raise SOURCE.refusal("it must end in a LogisticRegression that was fitted on two classes")
    fitted_names = list(getattr(estimator, "feature_names_in_", ()))
    names = fitted_names or list(columns or ())
    if len(set(names)) != estimator.n_features_in_ or (columns and list(columns) != names):
        raise SOURCE.refusal("name each of its inputs once, in order, with columns=")
    sign, label = SOURCE.direction(regression.classes_, positive)
    if regression.class_weight == "balanced" and keys["prevalence"] not in (None, 0.5):
        raise SOURCE.refusal(
            "class_weight='balanced' builds a prevalence of 0.5 into it, whatever that of its "
            "records. Give prevalence=0.5"
        )
    uses, trace = {name: Uses() for name in names}, Trace()
    feeds = [Feed(trace.stand_in(name), uses[name]) for name in names]
    for step in steps:
        feeds = follow(step, feeds)
    fed = {name for feed in feeds for name in feed.value.settled().columns}
    read = [name for name in names if name in fed or uses[name].is_read]
    cells = (
        dict(zip(names, records.T, strict=False)) if isinstance(records, np.ndarray) else records
    )
    given = {} if records is None else {name: list(cells[name]) for name in read}

    def predict(probes: Records) -> Floats:
        size = len(next(iter(probes.values())))
        table = {name: probes.get(name, [0] * size) for name in names}
        # Left to a frame library, None would become NaN, which an encoder tells from it.
        arrays = [_array(values) for values in table.values()]
        if not fitted_names:
            inputs = np.column_stack([values.astype(object) for values in arrays])
        elif pandas := sys.modules.get("pandas"):
            inputs = pandas.DataFrame(
                {n: pandas.Series(a, dtype=a.dtype) for n, a in zip(names, arrays, strict=True)}
            )
        else:
            inputs = sys.modules["polars"].DataFrame(table, strict=False)
        with np.errstate(all="ignore"):
            return sign * _log_odds(estimator, inputs)

    described = [_column(name, uses[name], given.get(name, ()), trace) for name in read]
    source = ForeignModel(SOURCE.name, described, sorted(trace.pairs), doubts=trace.doubts)
    if regression.coef_.dtype == np.float32:
        source = dataclasses.replace(source, tolerance=FLOAT32_TOLERANCE)
    try:
        source = _with_probed_spans(source, predict)
        probes = source.draw()
        log_odds = predict(probes)
    except ValueError:  # its message can quote a value
        steps_in_doubt = "".join(f", perhaps in {doubt}" for doubt in trace.doubts[:1])
        raise source.refusal(f"it fails on new records{steps_in_doubt}") from None
    model = source.rebuild(probes, log_odds, label, **keys)
    if records is not None:
        source = dataclasses.replace(source, tolerance=FLOAT32_TOLERANCE)
        log_odds = _log_odds(estimator, records)
        source.check(model, given, sign * log_odds)
        if model.prevalence is not None and isinstance(regression.class_weight, dict):
            _check_weighted(regression, log_odds, sign, model.prevalence)
    return model


def _check_weighted(regression: Any, log_odds: Floats, sign: int, prevalence: float) -> None:
    """Refuse the records' plain prevalence where class weights have built in another."""
    first, second = (regression.class_weight.get(label, 1) for label in regression.classes_)
    tilt = sign * math.log(second / first)
    plain = logit(expit(sign * log_odds - tilt).mean())
    if abs(tilt) > math.log(NOTABLE_WEIGHT) and (logit(prevalence) - plain) / tilt < 0.5:
        raise SOURCE.refusal(
            f"its class_weight builds a prevalence of about {expit(plain + tilt):.2g} into it. As "
            "prevalence=, give the cases' share of the total weight, and not of the records"
        )


def _log_odds(estimator: Any, inputs: Any) -> Floats:
    """Return the log-odds of `predict_proba`, with the digits that a risk near 1 has lost.

    They are `decision_function`, or twice that where two classes were fitted as multinomial.
    """
    risks = estimator.predict_proba(inputs)[:, 1]
    decisions = np.asarray(estimator.decision_function(inputs), np.float64)
    tolerance = FLOAT32_TOLERANCE if risks.dtype == np.float32 else TOLERANCE
    usual = np.abs(decisions) < SATURATED
    for log_odds in (decisions, 2 * decisions):
        if np.allclose(expit(log_odds[usual]), risks[usual], tolerance, atol=1e-30):
            return log_odds
    raise SOURCE.refusal("its predict_proba is not the logistic function of its decision_function")


def _column(name: str, uses: Uses, cells: Sequence[Any], trace: Trace) -> Column:
    """A column that any encoder reads is a factor."""
    if uses.levels:
        spelled = {spell(blank): blank for blank in uses.blanks}
        fills = [blank for text, blank in spelled.items() if text not in map(spell, uses.levels)]
        return Column(name, uses.levels + fills)
    if any(map(spell, uses.blanks)):
        raise SOURCE.refusal(f"it takes a number in {name!r} for a blank. Make that a null")
    known = list(filter(math.isfinite, [*uses.extremes, *to_numbers(cells)]))
    ends = widened(min(known), max(known)) if known else None
    extremes = [min(known), max(known)] if known else []
    column = trace.describe(Column(name, cuts=sorted(uses.cuts), range=ends), extremes)
    marks = [*filter(math.isfinite, uses.usual), *column.bends, *(column.range or ())]
    if len(set(marks)) > 1 and any(curve.labels() != [""] for curve in column.curves):
        return dataclasses.replace(column, probed=widened(min(marks), max(marks)))
    return column


def _array(values: Sequence[Any]) -> Any:
    is_plain = all(isinstance(value, int | float | np.number | np.bool_) for value in set(values))
    return np.array(values, None if is_plain else object)


def _with_probed_spans(source: ForeignModel, predict: Any) -> ForeignModel:
    """Try each number alone: for a blank, and for the span that moves the log-odds by 1."""
    usual = {column.name: _usual(column) for column in source.columns}

    def alone(name: str, values: Sequence[float]) -> Any:
        return predict(
            {other: [one] * len(values) for other, one in usual.items()} | {name: values}
        )

    columns = []
    for column in source.columns:
        if not (column.levels or column.cuts or column.probed):
            start = usual[column.name]
            tried = [start, *column.allowed(start + REACHES)]
            moved = np.abs(np.subtract(found := alone(column.name, tried), found[0])) >= 1
            reach = tried[moved.argmax()] - start or 1.0
            column = dataclasses.replace(column, probed=(start - reach, start + reach))
        if column.missing is not None:
            try:
                alone(column.name, [math.nan])
            except ValueError:  # another step reads the column and takes no blank
                column = dataclasses.replace(column, missing=None)
        columns.append(column)
    return dataclasses.replace(source, columns=columns)


def _usual(column: Column) -> Any:
    if column.levels:
        return column.levels[0]
    span = column.probed and np.linspace(*column.probed, 101)[[50, *range(101)]]
    tried = [*(() if span is None else span), 0, *REACHES[20:], *-REACHES[20:]]
    return next(iter(column.allowed(tried).tolist()), 0.0)
