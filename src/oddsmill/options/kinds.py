"""The kinds of value that an option takes: how each is checked, and how it is typed in a shell."""

import functools
import numbers
import os
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar

from oddsmill.cells.notation import LONGEST_LIST, read_list, read_number
from oddsmill.errors import UsageError
from oddsmill.options.checks import ModelLike, listed, refuse_address
from oddsmill.stats.odds import SMALLEST_PREVALENCE
from oddsmill.system.classes import dataclass
from oddsmill.system.cores import available_cores

Given = TypeVar("Given")
Checked = TypeVar("Checked")
MOST_WORKERS = 1024


class Converted(Generic[Given, Checked]):
    """Tells type checkers that a caller gives one type, and that the verb gets another."""

    if TYPE_CHECKING:

        def __set__(self, options: object, value: Given) -> None: ...
        def __get__(self, options: object, owner: object) -> Checked: ...


def _as_it_is(value: Any) -> Any:
    return value


@dataclass(frozen=True, eq=False)
class Kind:
    """A value that is checked against `type` and `limits`, and that `convert` may refuse.

    `expects` completes "It must be". `parse` reads one word of a command line. Both `parse` and
    `convert` raise ValueError.
    """

    metavar: str
    expects: str = ""
    type: Any = Any
    limits: Mapping[str, Any] = field(default_factory=dict)
    parse: Callable[[str], Any] = str
    convert: Callable[[Any], Any] = _as_it_is
    absent: Callable[[], Any] = lambda: None  # gives what the verb gets in place of None
    repeats: bool = False
    python: str = ""  # more help for a caller in Python

    def check(self, value: Any, name: str) -> Any:
        try:
            return self.convert(self._validate(value))
        except UsageError:
            raise
        except ValueError:
            # Anything longer may be a column's values, given in place of its name.
            is_short = value is None or isinstance(value, numbers.Real | str)
            given = repr(value[:60]) if isinstance(value, str) else value
            shown = given if is_short else type(value).__name__
            raise UsageError(f"`{name}=` must be {self.expects}, not {shown}.") from None

    def read(self, words: Sequence[str]) -> Any:
        """Return the keyword's value, from what followed each use of the flag."""
        values = [self.parse(word) for word in words]
        return values if self.repeats else values[0]

    @functools.cached_property
    def _validate(self) -> Callable[[Any], Any]:
        if self.type is Any:
            return _as_it_is
        from oddsmill.model.schema import validator

        return validator(self._annotation)

    @property
    def _annotation(self) -> Any:
        from oddsmill.model.schema import Field

        return Annotated[self.type, Field(**self.limits)] if self.limits else self.type


class Several(Kind):
    """One value or a list, and a flag that repeats. The verb gets a tuple."""

    def __init__(self, item: Kind) -> None:
        python = "Give one, or a list."
        super().__init__(item.metavar, parse=item.parse, absent=tuple, repeats=True, python=python)
        self._item = item

    def check(self, value: Any, name: str) -> tuple[Any, ...]:
        return tuple(self._item.check(item, name) for item in listed(value))


class NumberList(Kind):
    """A number, a sequence of them, or a LIST as on the command line. Repeats are dropped."""

    def __init__(self, item: Kind, most: int = LONGEST_LIST) -> None:
        python = 'Give a number, a sequence, or text such as "0:1:101".'
        super().__init__("LIST", type=list, absent=list, python=python)
        self._item, self._most = item, most

    @property
    def _annotation(self) -> Any:
        return types.GenericAlias(list, self._item._annotation)

    def check(self, value: Any, name: str) -> list[float]:
        try:
            values = read_list(value) if isinstance(value, str) else listed(value)
        except ValueError:
            raise UsageError(
                f"`{name}=` takes a list such as 0.01,0.02, with decimal points, or "
                f"START:STOP:COUNT with a count from 2 to {LONGEST_LIST:,}. It cannot read "
                f"{value[:60]!r}."
            ) from None
        try:
            values = self._validate(values)
        except ValueError:
            values = [self._item.check(value, name) for value in values]  # which names the value
        distinct = list(dict.fromkeys(values))
        if len(distinct) > self._most:
            raise UsageError(f"`{name}=` takes up to {self._most:,} values.")
        return distinct


class ByColumn(Kind):
    """A mapping from columns, and a flag that repeats as COL=VALUE.

    With `join`, a column may be named again, and its values are joined. If it may stand `alone`,
    its value is then True.
    """

    def __init__(
        self,
        metavar: str,
        parse: Callable[[str], Any],
        join: Callable[[Any, Any], Any] | None = None,
        alone: bool = False,
    ) -> None:
        expects = "columns, or a mapping from them" if alone else "a mapping from columns"
        super().__init__(metavar, expects, dict[str, Any], parse=parse, absent=dict, repeats=True)
        self._join, self._alone = join, alone

    def check(self, value: Any, name: str) -> Any:
        if self._alone and isinstance(value, Mapping):
            value = {column: True if given is None else given for column, given in value.items()}
        elif self._alone and all(isinstance(column, str) for column in listed(value)):
            value = dict.fromkeys(listed(value), True)
        return super().check(value if listed(value) else {}, name)

    def read(self, words: Sequence[str]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for column, sign, text in (word.partition("=") for word in words):
            if not (text or (self._alone and not sign)) or (column in values and not self._join):
                is_plain = self._alone or not self.metavar.startswith("COL")
                form = self.metavar if is_plain else "COL=VALUE"
                raise ValueError(f"It takes {form}, once for a column.")
            value = self.parse(text) if text else True
            values[column] = (
                self._join(values[column], value) if self._join and column in values else value
            )
        return values


def parse_number(text: str) -> float:
    try:
        return read_number(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number such as 0.02, 2% or 1/50.") from None


def _parse_whole(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a whole number.") from None


def split_at_commas(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def number(metavar: str, expects: str, **limits: float) -> Kind:
    return Kind(metavar, expects, float, {"allow_inf_nan": False, **limits}, parse_number)


def whole(least: int, most: int, **more: Any) -> Kind:
    more = {"expects": f"from {least:,} to {most:,}", **more}
    return Kind("N", type=int, limits={"ge": least, "le": most}, parse=_parse_whole, **more)


@functools.cache
def choice(choices: tuple[str, ...]) -> Kind:
    literal: Any = Literal
    return Kind("|".join(choices), " or ".join(choices), literal[choices])


def _to_path(value: Any) -> Path:
    # A name need not be UTF-8. Path would take "" for the working folder.
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError(value)
    refuse_address(value)
    return Path(value)


SWITCH = Kind("", "True or False", bool)
COLUMN = Kind("COL", "the name of a column", str)
SHARE = number("F", "from 0 to 1, as 0.02 for 2%", ge=0, le=1)
SHARE_ABOVE_ZERO = number("F", "above 0 and at most 1", ge=1e-12, le=1)
PREVALENCE = number(
    "P",
    "between 0 and 1, as 0.03 for 3%, and at least 1e-12",
    ge=SMALLEST_PREVALENCE,
    le=1 - SMALLEST_PREVALENCE,
)
CONFIDENCE = number("F", "from 0.5 to 0.999999, as 0.95", ge=0.5, le=0.999999)
RUD = number("R", "a positive ratio, such as 1/49", ge=1e-12, le=1e12)
SEED = whole(0, 2**63 - 1)
WORKERS = whole(1, MOST_WORKERS, absent=available_cores)

FileName = str | os.PathLike[str]
Numbers = float | str | Sequence[float] | None

Text = Annotated[str, Kind("TEXT", "text", str)]
Column = Annotated[str, COLUMN]
Columns = Annotated[Converted[str | Sequence[str] | None, tuple[str, ...]], Several(COLUMN)]
Share = Annotated[float, SHARE]
Prevalence = Annotated[float, PREVALENCE]
Prevalences = Annotated[
    Converted[float | Sequence[float] | None, tuple[float, ...]], Several(PREVALENCE)
]
Confidence = Annotated[float, CONFIDENCE]
Rud = Annotated[float, RUD]
OddsRatio = Annotated[float, number("R", "an odds ratio above 1", gt=1)]
Seed = Annotated[int, SEED]
WorkerCount = Annotated[Converted[int | None, int], WORKERS]
PATH = Kind("FILE", "the name of a file or folder", convert=_to_path)
Place = Annotated[Converted[FileName, Path], PATH]
OptionalPlace = Annotated[Converted[FileName | None, Path | None], PATH]
# These are checked by what opens them.
Records = Annotated[Any, Kind("RECORDS", repeats=True)]
FileOrValue = Annotated[Any, Kind("FILE")]
OneModel = Annotated[ModelLike | None, Kind("FILE")]
Models = Annotated[
    Converted[ModelLike | Sequence[ModelLike] | None, tuple[ModelLike, ...]], Several(Kind("FILE"))
]
Values = Annotated[Converted[Any, tuple[Any, ...]], Several(Kind("VALUE"))]
Scaling = Literal["formula", "mean"]
DateOrder = Literal["dmy", "mdy"]
