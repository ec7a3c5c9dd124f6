"""A fitted scikit-learn pipeline. The library is never imported: its steps are known by name."""

import contextlib
import dataclasses
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from oddsmill.importers.columns import Column, Floats, Records, spell, to_numbers
from oddsmill.importers.probing import FLOAT32_TOLERANCE, TOLERANCE, ForeignModel
from oddsmill.importers.tracing import Trace, Value
from oddsmill.model.model import Model
from oddsmill.model.ranges import widened
from oddsmill.system.classes import dataclass

SOURCE = ForeignModel("scikit-learn", [])
# Class weights nearer than this to each other move the prevalence too little to tell.
NOTABLE_WEIGHT = 1.25
SATURATED = 100  # log-odds whose risk tells nothing more
REGRESSIONS = ("LogisticRegression", "LogisticRegressionCV")
SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")
# The distances at which a number is tried, to find over what span it matters.
REACHES = 4.0 ** np.arange(-20, 21)


@dataclass
class Uses:
    """What all the steps together do with one input column."""

    levels: list[Any] = dataclasses.field(default_factory=list)
    cuts: set[float] = dataclasses.field(default_factory=set)
    blanks: list[Any] = dataclasses.field(default_factory=list)  # what imputers fill in for
    extremes: list[float] = dataclasses.field(default_factory=list)  # of the training records
    usual: list[float] = dataclasses.field(default_factory=list)  # as a scaler tells
    is_read: bool = False


class Feed(NamedTuple):
    """A column on its way to a step. Once encoded or expanded, it has no `uses`."""

    value: Value
    uses: Uses | None = None
    is_scaled: bool = False
    has_constant: bool = False  # whether an imputer has put in a value that no record had


Feeds = list[Feed]


def from_sklearn(
    estimator: Any, records: Any, columns: Sequence[str] | None, positive: Any, **keys: Any
) -> Model:
    estimator = getattr(estimator, "best_estimator_", estimator)
    *steps, regression = _steps(estimator)
    if _kind(regression) not in REGRESSIONS or len(getattr(regression, "classes_", ())) != 2:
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
        feeds = _follow(step, feeds)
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


def _kind(step: Any) -> str:
    """A subclass may do anything, so only the library's own classes have a kind."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else repr(type(step))


def _steps(step: Any) -> list[Any]:
    if _kind(step) != "Pipeline":
        return [step]
    return [inner for _, part in step.steps for inner in _steps(part)]


def _follow(step: Any, feeds: Feeds) -> Feeds:
    """Note how a step reads its inputs, and return its outputs."""
    kind = _kind(step)
    if step in (None, "passthrough") or (kind == "FunctionTransformer" and step.func is None):
        return feeds
    if kind == "Pipeline":
        for inner in _steps(step):
            feeds = _follow(inner, feeds)
        return feeds
    if kind == "ColumnTransformer":
        labels, outputs = list(getattr(step, "feature_names_in_", ())), []
        for _, inner, chosen in step.transformers_:
            inputs = [feeds[place] for place in _places(chosen, labels, len(feeds))]
            outputs += _follow(inner, inputs) if inputs and inner != "drop" else []
        return outputs
    for feed in feeds[:1]:
        feed.value.trace.term = f"its step {kind}"
    if kind == "SimpleImputer":
        if not _keeps_its_columns(step):
            raise SOURCE.refusal(
                "its step SimpleImputer marks blanks (add_indicator) or drops a column, which "
                "cannot be expressed. Make its result a column of its own"
            )
        return [_imputed(step, *pair) for pair in zip(feeds, step.statistics_, strict=True)]
    if kind in SCALERS:
        return _scaled(step, feeds)
    if kind == "FunctionTransformer":
        return [_traced(step, feed) for feed in feeds]
    if kind == "SplineTransformer" and step.extrapolation != "periodic":
        return _splines(step, feeds)
    if kind == "PolynomialFeatures":
        return [Feed(_monomial(feeds, powers)) for powers in step.powers_.tolist()]
    plain = [feed.uses for feed in feeds if feed.uses and not feed.is_scaled]
    if kind in (*ENCODERS, "KBinsDiscretizer") and len(plain) == len(feeds):
        for place, uses in enumerate(plain):
            uses.is_read = True
            if kind in ENCODERS:
                seen = set(map(spell, uses.levels))
                uses.levels += [one for one in step.categories_[place] if spell(one) not in seen]
            else:
                uses.cuts.update(step.bin_edges_[place][1:-1].tolist())
        if kind not in ENCODERS:
            _note_extremes(feeds, (edges[[0, -1]] for edges in step.bin_edges_))
        return _encoded(step, feeds)
    manner = " with extrapolation='periodic'" if kind == "SplineTransformer" else ""
    raise SOURCE.refusal(
        f"its step {kind}{manner} cannot be expressed. Make its result a column of its own"
    )


def _encoded(step: Any, feeds: Feeds) -> Feeds:
    """Each output is named after its input, and so is given to that one."""
    names = list(getattr(step, "feature_names_in_", [f"x{n}" for n in range(len(feeds))]))
    outputs = []
    for output in step.get_feature_names_out():
        owners = [n for n, name in enumerate(names) if f"{output}_".startswith(f"{name}_")]
        value = feeds[max(owners, key=lambda n: len(names[n]), default=0)].value
        outputs.append(Feed(value.settled()))
    return outputs


def _scaled(scaler: Any, feeds: Feeds) -> Feeds:
    kind, size = _kind(scaler), len(feeds)
    if kind == "MinMaxScaler":
        _note_extremes(feeds, zip(scaler.data_min_, scaler.data_max_, strict=True))
        gains, offsets = scaler.scale_, scaler.min_
    else:
        gains = np.ones(size) if scaler.scale_ is None else 1 / scaler.scale_.astype(float)
        centres = scaler.mean_ if getattr(scaler, "with_mean", False) else None
        centres = getattr(scaler, "center_", centres)
        offsets = np.zeros(size) if centres is None else -centres * gains
    outputs = []
    for feed, gain, offset in zip(feeds, gains, offsets, strict=True):
        value = feed.value * gain + offset
        if feed.uses and value.exact:
            feed.uses.usual += map(value.exact.inverse, (-2, 2))
        if getattr(scaler, "clip", False):
            value = value.clip(*getattr(scaler, "feature_range", (-1, 1)))
        outputs.append(feed._replace(value=value, is_scaled=True))
    return outputs


def _traced(transformer: Any, feed: Feed) -> Feed:
    """Run the function on one column. If it mixes columns, the check of predictions finds out."""
    name = f"its step FunctionTransformer({getattr(transformer.func, '__name__', '...')})"
    trace = feed.value.trace
    trace.term, trace.may_jump = name, False
    # The function can be any code, and most that needs real values fails on a stand-in.
    with contextlib.suppress(Exception):
        value = transformer.func(feed.value, **(transformer.kw_args or {}))
        # Probes could miss a jump, such as one at a code.
        if isinstance(value, Value) and not trace.may_jump:
            return feed._replace(value=value, is_scaled=True)
    raise SOURCE.refusal(f"{name} cannot be expressed. Make its result a column of its own")


def _splines(step: Any, feeds: Feeds) -> Feeds:
    outputs, degree = [], step.degree
    ends = [spline.t[[degree, -degree - 1]].tolist() for spline in step.bsplines_]
    if isinstance(step.knots, str):
        _note_extremes(feeds, ends)
    for feed, spline, boundary in zip(feeds, step.bsplines_, ends, strict=True):
        if step.extrapolation == "error":
            value = feed.value.bounded(*boundary).b_spline(spline.t, degree, "continue")
        else:
            value = feed.value.b_spline(spline.t, degree, step.extrapolation)
        outputs += [Feed(value)] * (step.n_features_out_ // len(feeds))
    return outputs


def _monomial(feeds: Feeds, powers: Sequence[int]) -> Any:
    factors = [feed.value**power for feed, power in zip(feeds, powers, strict=True) if power]
    return math.prod(factors) if factors else Value(feeds[0].value.trace, frozenset())


def _keeps_its_columns(imputer: Any) -> bool:
    """An imputer drops a column that was all blank, and may add some that mark the blanks."""
    adds = imputer.add_indicator and len(imputer.indicator_.features_)
    return not adds and len(imputer.get_feature_names_out()) == imputer.n_features_in_


def _imputed(imputer: Any, feed: Feed, fill: Any) -> Feed:
    if spell(imputer.missing_values) and (feed.is_scaled or not feed.uses):
        raise SOURCE.refusal("it takes a scaled number for a blank. Make that a null")
    if feed.uses:
        feed.uses.blanks.append(imputer.missing_values)
    feed.value.fillna(fill)
    return feed._replace(has_constant=feed.has_constant or imputer.strategy == "constant")


def _note_extremes(feeds: Feeds, extremes: Iterable[Iterable[float]]) -> None:
    for feed, ends in zip(feeds, extremes, strict=True):
        if feed.uses and not (feed.is_scaled or feed.has_constant):
            feed.uses.extremes.extend(ends)


def _places(chosen: Any, labels: list[str], size: int) -> list[int]:
    def place(key: Any) -> Any:
        return labels.index(key) if isinstance(key, str) else key

    if isinstance(chosen, slice):
        stop = place(chosen.stop) + 1 if isinstance(chosen.stop, str) else chosen.stop
        return list(range(size))[place(chosen.start) : stop : chosen.step]
    keys = [place(key) for key in ([chosen] if isinstance(chosen, str | int) else chosen)]
    return list(np.arange(size)[keys].tolist()) if keys else []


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
