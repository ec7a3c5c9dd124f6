"""Follow columns through the steps of a scikit-learn pipeline.

The library is never imported: its steps are known by name.
"""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oddsmill.importers.columns import spell
from oddsmill.importers.probing import ForeignModel
from oddsmill.importers.tracing import Value
from oddsmill.system.classes import dataclass

SOURCE = ForeignModel("scikit-learn", [])
SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")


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


def kind_of(step: Any) -> str:
    """A subclass may do anything, so only the library's own classes have a kind."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else repr(type(step))


def steps_of(step: Any) -> list[Any]:
    if kind_of(step) != "Pipeline":
        return [step]
    return [inner for _, part in step.steps for inner in steps_of(part)]


def follow(step: Any, feeds: Feeds) -> Feeds:
    """Note how a step reads its inputs, and return its outputs."""
    kind = kind_of(step)
    if step in (None, "passthrough") or (kind == "FunctionTransformer" and step.func is None):
        return feeds
    if kind == "Pipeline":
        for inner in steps_of(step):
            feeds = follow(inner, feeds)
        return feeds
    if kind == "ColumnTransformer":
        labels, outputs = list(getattr(step, "feature_names_in_", ())), []
        for _, inner, chosen in step.transformers_:
            inputs = [feeds[place] for place in _places(chosen, labels, len(feeds))]
            outputs += follow(inner, inputs) if inputs and inner != "drop" else []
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
    kind, size = kind_of(scaler), len(feeds)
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
