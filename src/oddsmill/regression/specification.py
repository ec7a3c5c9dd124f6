"""What to fit, from options or from a TOML file."""

import itertools
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from oddsmill.cells.levels import NOT_PRESENT
from oddsmill.errors import ModelError, UsageError
from oddsmill.model.documents import read_toml
from oddsmill.model.schema import (
    Field,
    Frozen,
    Number,
    StrictBool,
    ValidationError,
    describe_fault,
    model_validator,
)
from oddsmill.regression.predictor import Predictor
from oddsmill.system.paths import DATA

MOST_PREDICTORS = 500
DEEPEST_INCLUDE = 8
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
# The options of `fit` that only list columns, and what each says in a specification.
FLAGS = {
    "categorical": ("kind", "factor"),
    "continuous": ("kind", "continuous"),
    "not_present": ("missing", NOT_PRESENT),
    "log": ("log", True),
}


class Specification(Frozen):
    name: str = "model"
    predictors: dict[str, Predictor] = Field(min_length=1, max_length=MOST_PREDICTORS)
    interactions: tuple[tuple[str, str], ...] = ()
    select: Literal["forward", "none"] = "none"
    entry: Annotated[Number, Field(gt=0, le=1)] = 0.001
    force: tuple[str, ...] = ()
    firth: StrictBool = False
    keep: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not NAME.fullmatch(self.name):
            raise ValueError("the name may hold only letters, digits, - and _, up to 64")
        for column in itertools.chain(*self.interactions):
            if column not in self.predictors:
                raise ValueError(f"{column!r} is in an interaction, but is no predictor")
        pairs = set(map(frozenset, self.interactions))
        if len(pairs) < len(self.interactions) or any(len(pair) < 2 for pair in pairs):
            raise ValueError("an interaction joins two different predictors, and is given once")
        for name in set(self.force) - set(self.groups):
            raise ValueError(f"{name!r} is forced in, but is no predictor or interaction")
        return self

    @property
    def selects(self) -> bool:
        return self.select == "forward"

    @property
    def groups(self) -> dict[str, tuple[str, ...]]:
        """The terms that enter whole, by name, each with its columns."""
        singles = {column: (column,) for column in self.predictors}
        return singles | {":".join(pair): pair for pair in self.interactions}


def build_specification(content: dict[str, Any], origin: str | None = None) -> Specification:
    """Check the content of the file `origin`, or what the options gave."""
    try:
        return Specification.model_validate(content)
    except ValidationError as error:
        faults = "; ".join(describe_fault(fault, fault["loc"]) for fault in error.errors()[:3])
        if origin is None:
            raise UsageError(f"The model cannot be fitted as given: {faults}.") from None
        raise ModelError(f"{origin} is not a valid specification: {faults}.") from None


def with_readings(content: dict[str, Any], readings: Mapping[str, Any]) -> dict[str, Any]:
    """Give a specification's predictors what the options of `fit`, such as `bands`, say of them."""
    predictors = {column: dict(keys) for column, keys in content["predictors"].items()}
    for option, given in readings.items():
        for column in predictors.keys() & given:
            key, value = FLAGS.get(option) or (option, given[column])
            predictors[column][key] = value
    return content | {"predictors": predictors}


def check_readings(readings: Mapping[str, Any], columns: Collection[str]) -> None:
    for option, given in readings.items():
        for column in (column for column in given if column not in columns):
            raise UsageError(f"`{option}=` names {column!r}, which is not a predictor.")


def read_specification(place: str | os.PathLike[str], depth: int = 0) -> dict[str, Any]:
    """Return the content of a file, or of the shipped one of that name, with what it includes."""
    path: Any = Path(place)
    if str(place) in shipped_names():
        path = DATA / f"{place}.toml"
    if not path.exists():
        raise ModelError(
            f"Cannot read the specification {place}: there is no such file. Those that ship with "
            f"oddsmill are {', '.join(shipped_names())}."
        )
    if depth > DEEPEST_INCLUDE:
        raise ModelError(f"{place} includes itself.")
    content = read_toml(path, ModelError)
    own, predictors = content.get("predictors", {}), dict[str, Any]()
    if isinstance(own, list):
        own = {column: {} for column in _names(content, "predictors", place)}
    if not (isinstance(own, dict) and all(isinstance(keys, dict) for keys in own.values())):
        raise ModelError(f"In {place}, each of 'predictors' is a table, as [predictors.age].")
    for name in _names(content, "include", place):
        other = name if name in shipped_names() else Path(place).parent / name
        predictors |= read_specification(other, depth + 1)["predictors"]
    for column in _names(content, "exclude", place):
        if predictors.pop(column, None) is None:
            raise ModelError(f"{place} excludes {column!r}, which it does not include.")
    predictors |= {column: predictors.get(column, {}) | keys for column, keys in own.items()}
    return {"name": Path(place).stem, **content, "predictors": predictors}


def shipped_names() -> list[str]:
    return sorted(file.name[:-5] for file in DATA.iterdir() if file.name.endswith(".toml"))


def _names(content: dict[str, Any], key: str, place: object) -> list[str]:
    names = content.pop(key, [])
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ModelError(f'In {place}, {key!r} is a list of names, as ["age"].')
    return list(dict.fromkeys(names))
