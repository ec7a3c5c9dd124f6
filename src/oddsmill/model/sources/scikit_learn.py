"""A fitted scikit-learn pipeline. The library is never imported: its steps are known by name."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from oddsmill.model.model import Model
from oddsmill.model.sources.probing import Column, Records, Source, spell

SOURCE = Source("scikit-learn", [])
# scikit-learn computes in float32 where its input is, and records often are.
FLOAT32_TOLERANCE = 1e-5
REGRESSIONS = ("LogisticRegression", "LogisticRegressionCV")
SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")
# The input column that each of a step's columns still is, or None for one that was derived.
Names = list[str | None]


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
    found: dict[str, Column] = {}
    flowing: Names = list(names)
    for step in steps:
        flowing = _follow(step, flowing, found)
    _note_numbers(flowing, found)

    def predict(probes: Records) -> Any:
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
        return sign * estimator.decision_function(inputs).astype(np.float64)

    source = Source(SOURCE.name, [found[name] for name in names if name in found])
    if regression.coef_.dtype == np.float32:
        source = dataclasses.replace(source, tolerance=FLOAT32_TOLERANCE)
    source = _widened(source, predict)
    probes = source.draw()
    model = source.rebuild(probes, predict(probes), provenance={"positive": label}, **keys)
    if records is not None:
        is_array = isinstance(records, np.ndarray)
        given = {
            name: list(records[:, at] if is_array else records[name])
            for at, name in enumerate(names)
        }
        source = dataclasses.replace(source, tolerance=FLOAT32_TOLERANCE)
        source.check(model, given, sign * estimator.decision_function(records))
    return model


def _array(values: Sequence[Any]) -> Any:
    is_plain = all(isinstance(value, int | float | np.number | np.bool_) for value in set(values))
    return np.array(values, None if is_plain else object)


def _kind(step: Any) -> str:
    """A subclass may do anything, so only the library's own classes have a kind."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else repr(type(step))


def _steps(step: Any) -> list[Any]:
    if _kind(step) != "Pipeline":
        return [step]
    return [inner for _, own in step.steps for inner in _steps(own)]


def _follow(step: Any, names: Names, found: dict[str, Column]) -> Names:
    """Note how a step reads its inputs, and return its outputs."""
    kind = _kind(step)
    if step in (None, "passthrough") or (kind == "FunctionTransformer" and step.func is None):
        return names
    if kind == "Pipeline":
        for inner in _steps(step):
            names = _follow(inner, names, found)
        return names
    if kind == "ColumnTransformer":
        labels, outputs = list(getattr(step, "feature_names_in_", ())), []
        for _, inner, chosen in step.transformers_:
            own = [names[place] for place in _places(chosen, labels, len(names))]
            outputs += _follow(inner, own, found) if own and inner != "drop" else []
        return outputs
    if kind == "SimpleImputer" and len(step.get_feature_names_out()) == len(names):
        # The value that it fills in for is one more level of any encoder that follows.
        found |= {name: Column(name, [step.missing_values]) for name in names if name}
        return names
    if kind in SCALERS and not getattr(step, "clip", False):
        _note_numbers(names, found)
        return [None] * len(names)
    if kind in (*ENCODERS, "KBinsDiscretizer") and None not in names:
        for place, name in enumerate(map(str, names)):
            if kind in ENCODERS:
                levels = list(step.categories_[place])
                filled = found[name].levels if name in found else ()
                filled = [own for own in filled if spell(own) not in map(spell, levels)]
                found[name] = Column(name, levels + filled)
            else:
                low, *cuts, high = step.bin_edges_[place].tolist()
                found[name] = Column(name, (), low, high, cuts)
        return [None] * len(step.get_feature_names_out())
    raise SOURCE.refusal(
        f"its step {kind} cannot be expressed. Make its result a column of its own"
    )


def _note_numbers(names: Names, found: dict[str, Column]) -> None:
    """A column that an encoder reads too stays a factor. A blank number is not imputed."""
    for name in filter(None, names):
        if name not in found or len(found[name].levels) == 1:
            if name in found and spell(found[name].levels[0]):
                raise SOURCE.refusal(f"it takes a number in {name!r} for a blank. Make that a null")
            found[name] = Column(name)


def _places(chosen: Any, labels: list[str], size: int) -> list[int]:
    def place(key: Any) -> Any:
        return labels.index(key) if isinstance(key, str) else key

    if isinstance(chosen, slice):
        stop = place(chosen.stop) + 1 if isinstance(chosen.stop, str) else chosen.stop
        return list(range(size))[place(chosen.start) : stop : chosen.step]
    keys = [place(key) for key in ([chosen] if isinstance(chosen, str | int) else chosen)]
    return list(np.arange(size)[keys].tolist()) if keys else []


def _widened(source: Source, predict: Any) -> Source:
    """Give each number the range that moves the log-odds by 1, to find its slope exactly."""
    numbers = [own for own in source.columns if not (own.levels or own.cuts)]
    probes = {
        own.name: [own.levels[0] if own.levels else 0.0] * (len(numbers) + 1)
        for own in source.columns
    }
    for place, own in enumerate(numbers, 1):
        probes[own.name][place] = 1.0
    at_zero, *moved = predict(probes)
    ranges = {
        own.name: 1 / (abs(value - at_zero) or 1) for own, value in zip(numbers, moved, strict=True)
    }
    columns = [
        Column(own.name, (), -ranges[own.name], ranges[own.name]) if own.name in ranges else own
        for own in source.columns
    ]
    return dataclasses.replace(source, columns=columns)
