"""The tables of a scenario file: its classifiers, refits, pairs, reweightings and targets."""

import itertools
from typing import Annotated, Any, Literal, Self

from oddsmill.cells.notation import read_list
from oddsmill.model.model import Model
from oddsmill.model.schema import (
    BeforeValidator,
    Field,
    Frozen,
    Number,
    StrictInt,
    fields_of,
    model_validator,
)
from oddsmill.options.checks import listed

WORDS = ("true", "training")


def _values(given: Any) -> list[Any]:
    """Take a value or a list of them, each of which may be text such as "1/49" or "0:1:11"."""
    values: list[Any] = []
    for item in given if isinstance(given, list | tuple) else [given]:
        try:
            values += read_list(item) if isinstance(item, str) and item not in WORDS else [item]
        except ValueError:
            hint = 'a range such as "0.01:0.05:5", of up to a million'
            raise ValueError(f"{item!r} is neither a number nor {hint}") from None
    if not values:
        raise ValueError("it needs a value")
    return values


def _whole(value: Any) -> Any:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(f"{value:g} is not a whole number")
    return int(value) if isinstance(value, float) else value


Several = BeforeValidator(_values)
Whole = Annotated[StrictInt, BeforeValidator(_whole)]
Share = Annotated[Number, Field(ge=1e-9, le=1 - 1e-9)]


Name = Annotated[str, Field(min_length=1)]
Classes = Annotated[tuple[Any, ...], BeforeValidator(listed)]


class Origin(Frozen):
    """Where records come from, and their outcomes. Paths are relative to the scenario file."""

    records: Any = None
    truth: Any = None
    outcome: Name | None = None
    positive: Classes = ()
    negative: Classes = ()
    patient: Name | None = None
    weight: Name | None = None
    most_records: Annotated[Whole, Field(ge=100, le=10**8)] = 1_000_000
    query: Any = None
    as_of: Any = None
    prepare: Any = None
    rename: Any = None
    derive: Any = None
    filter: Any = None

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        for key in fields_of(Origin) if self.records is None else ():
            if getattr(self, key) is not getattr(Origin, key):
                raise ValueError(f"{key!r} needs 'records'")
        if self.outcome and self.truth is not None:
            raise ValueError("give 'truth' or 'outcome', not both")
        if (self.positive or self.negative) and not self.outcome:
            raise ValueError("'positive' and 'negative' need 'outcome'")
        return self

    def shown(self) -> Self:
        """Return what `_run.json` may hold: no frame, and no address, which can have a password."""

        def plain(value: Any) -> Any:
            is_plain = isinstance(value, str | int | float | tuple | Frozen | None)
            return value.name if isinstance(value, Model) else value if is_plain else str(value)

        hidden = dict.fromkeys(("records", "query", "prepare", "rename", "derive", "filter"))
        return self.model_copy({k: plain(v) for k, v in self if k not in hidden} | hidden)


class Classifier(Origin):
    a: Annotated[tuple[Annotated[Number, Field(ge=0, le=20)], ...], Several] = ()
    b: Annotated[tuple[Annotated[Number, Field(ge=0.05, le=20)], ...], Several] = (1.0,)
    model: Any = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        gives_b = self.b is not Classifier.b
        if bool(self.model) == bool(self.a) or (self.model and gives_b):
            raise ValueError("a classifier has either a and b, or a model")
        if self.a and self.records is not None:
            raise ValueError("'records' needs a model")
        return self

    @property
    def curves(self) -> list[tuple[float | None, float | None]]:
        return [(None, None)] if self.model else list(itertools.product(self.a, self.b))


def _penalties(given: Any) -> list[Any]:
    values = [v if v == "auto" else _values(v) for v in listed(given)]
    found = [one for value in values for one in listed(value)]
    if not found or not all(
        v == "auto" or (type(v) in (int, float) and 0 <= v <= 1e6) for v in found
    ):
        raise ValueError('each should be "auto", or a number from 0 to a million')
    return [v if v == "auto" else float(v) for v in found]


class Refit(Origin):
    """A specification: a file, or `predictors`. Its other keys here override the file's."""

    spec: Any = None
    predictors: Any = None
    interactions: Any = None
    select: Any = None
    entry: Any = None
    force: Any = None
    firth: Any = None
    ridge: Annotated[tuple[Any, ...], BeforeValidator(_penalties)] = (0.0,)
    against: Literal["truth", "specification"] | None = None
    most_records: Annotated[Whole, Field(ge=100, le=10**7)] = 100_000

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.records is None:
            raise ValueError("a refit needs 'records'")
        if (self.spec is None) == (self.predictors is None):
            raise ValueError("a refit has either a 'spec' or 'predictors'")
        if self.outcome and self.against == "truth":
            raise ValueError("an 'outcome' column gives no true risks to judge 'against'")
        if self.truth is None and not self.outcome:
            raise ValueError("a refit needs a model as its 'truth', or an 'outcome' column")
        return self


class Pair(Frozen):
    first: str
    second: str
    correlation: Annotated[tuple[Annotated[Number, Field(ge=-1, le=1)], ...], Several] = ()


class Reweighting(Frozen):
    """Records with these levels are drawn `factors` times as often. Without, numbers weigh them."""

    column: Name
    levels: Classes = ()
    factors: Annotated[tuple[Annotated[Number, Field(ge=0, le=1e9)], ...], Several] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.levels) != bool(self.factors):
            raise ValueError("give 'levels' with 'factors', or for a column of weights neither")
        return self


class Target(Frozen):
    at_least: Number | None = None
    at_most: Number | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        ends = [end for end in (self.at_least, self.at_most) if end is not None]
        if not ends or ends[0] > ends[-1]:
            raise ValueError("it needs 'at_least', or 'at_most', or both in that order")
        return self
