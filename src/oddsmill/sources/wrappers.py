"""The values that pandas' intervals and periods, and R's labelled codes, stand for."""

import abc
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import polars as pl

from oddsmill.sources.r_objects import RObject, unserialize
from oddsmill.sources.wrapped import Wrapper
from oddsmill.system.classes import dataclass

WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
NO_ANSWER = re.compile(
    r"missing|refus|unknown|declined|no answer|^n/?a$"
    r"|(not|n.t) (know|applicable|asked|answered|available|recorded|stated)",
    re.IGNORECASE,
)


class Spelled(Wrapper):
    """Its values become text, as pandas prints them."""

    gives_text = True

    @abc.abstractmethod
    def spell(self, value: Any) -> str: ...

    def unwrap(self, stored: pl.Series) -> pl.Series:
        values = stored.unique().drop_nulls()
        texts = pl.DataFrame({"stored": values, "text": list(map(self.spell, values))})
        joined = stored.to_frame("stored").join(texts, "stored", "left", maintain_order="left")
        return joined["text"].cast(pl.String).alias(stored.name)


@dataclass(frozen=True)
class Interval(Spelled):
    closed: str

    def spell(self, value: Any) -> str:
        left = "[" if self.closed in ("left", "both") else "("
        right = "]" if self.closed in ("right", "both") else ")"
        return f"{left}{value['left']}, {value['right']}{right}"


@dataclass(frozen=True)
class Period(Spelled):
    """Stored as the number of years, quarters, weeks or other units since 1970."""

    frequency: str

    def spell(self, value: Any) -> str:
        unit, _, last = self.frequency.lstrip("0123456789").partition("-")
        if unit == "Q":
            return f"{1970 + value // 4}Q{value % 4 + 1}"
        if unit == "W":
            end = np.datetime64(7 * value - 4 + WEEKDAYS.index(last), "D")
            return f"{end - np.timedelta64(6, 'D')}/{end}"
        if unit == "B":
            return str(np.busday_offset(np.datetime64("1970-01-01"), int(value)))
        # Before pandas 2.2, units had other letters.
        names = {
            "A": "Y",
            "H": "h",
            "T": "m",
            "min": "m",
            "S": "s",
            "L": "ms",
            "U": "us",
            "N": "ns",
        }
        numpy_unit: Any = names.get(unit, unit)
        text = str(np.datetime64(value, numpy_unit)).replace("T", " ")
        return f"{text}:00" if numpy_unit == "h" else text


@dataclass(frozen=True)
class ValueLabels(Wrapper):
    """haven's codes from Stata, SPSS or SAS. Those that stand for no answer become blanks."""

    codes: tuple[Any, ...]  # those with a label
    blanks: tuple[Any, ...]
    blank_range: tuple[float, ...]

    @classmethod
    def of(cls, prototype: RObject) -> Self:
        labels, blanks, span = map(prototype.attribute, ("labels", "na_values", "na_range"))
        # A label can belong to a tagged NA, which is stored as a null.
        named = {code: label for label, code in labels.by_name().items() if code == code}
        return cls.labelled(named, blanks.values, span.values)

    @classmethod
    def labelled(
        cls, labels: Mapping[Any, Any], blanks: Iterable[Any] = (), span: Iterable[float] = ()
    ) -> Self:
        """Take each code's label, and the codes that are declared to be missing."""
        # Among other categories, "unknown" is one more. A measurement has no other labels.
        unanswered = labels if all(NO_ANSWER.search(str(n)) for n in labels.values()) else ()
        return cls(tuple(labels), (*blanks, *unanswered), tuple(span))

    def unwrap(self, stored: pl.Series) -> pl.Series:
        is_blank = _is_among(stored, self.blanks)
        if self.blank_range:
            is_blank |= stored.is_between(*self.blank_range)  # type: ignore[arg-type]
        return stored.set(is_blank.fill_null(False), None)

    def covers(self, read: Callable[[], pl.Series]) -> bool:
        values = read()
        return values.count() > 0 and bool(_is_among(values, self.codes).all())


def wrapper_of(name: str, description: bytes) -> Wrapper | None:
    if name.lower() == "pandas.interval":
        return Interval(json.loads(description)["closed"])
    if name.lower() == "pandas.period":
        return Period(json.loads(description)["freq"])
    if name == "arrow.r.vctrs" and b"haven_labelled" in description:
        return ValueLabels.of(unserialize(description))
    return None


def _is_among(values: pl.Series, codes: tuple[Any, ...]) -> pl.Series:
    common = pl.Float64 if values.dtype.is_numeric() else pl.String
    return values.cast(common).is_in(pl.Series(codes, dtype=common, strict=False).implode())
