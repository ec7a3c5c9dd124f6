"""Which records are cases."""

import re
from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oddsmill.cells.levels import BLANK_MARKERS, DASHES, NO, YES, level_key
from oddsmill.errors import InputError, UsageError
from oddsmill.options.checks import listed
from oddsmill.sources import faults
from oddsmill.sources.values import Coded
from oddsmill.system.classes import dataclass

CONTROL, CASE, BLANK, UNLISTED = range(4)
# A message quotes only what looks like a class label, since a wrong column could hold ids.
LABEL = re.compile(r"-?[0-9]{1,2}|[a-z_ -]{1,30}")
MOST_QUOTED = 3


@dataclass(frozen=True)
class Outcome:
    """A column of yes or no, or one whose `positive` values are named."""

    column: str
    positive: frozenset[str] = frozenset()
    negative: frozenset[str] = frozenset()

    @classmethod
    def named(cls, column: str, positive: Any, negative: Any) -> Self:
        if not (isinstance(column, str) and column):
            raise UsageError("Name the column of outcomes with `outcome=`.")
        cases, controls = (
            frozenset(level_key(str(value)) for value in listed(values))
            for values in (positive, negative)
        )
        if controls and not cases:
            raise UsageError("`negative=` needs `positive=`.")
        if "" in cases | controls:
            raise UsageError("A blank outcome is unknown: it cannot be `positive=` or `negative=`.")
        if cases & controls:
            raise UsageError("A value cannot be both `positive=` and `negative=`.")
        return cls(column, cases, controls)

    def read(
        self, coded: Coded | NDArray[np.bool_], found: faults.Faults
    ) -> tuple[NDArray[np.bool_], set[str]]:
        """Return which rows are cases, and the values that occur, for `check`."""
        if not isinstance(coded, Coded):
            return coded, set()
        keys = {code: level_key(coded.values[code] or "") for code in coded.present()}
        self.check(set(keys.values()))
        classes = np.zeros(len(coded.values), np.int32)
        classes[list(keys)] = [self._class(key) for key in keys.values()]
        rows = coded.recode(classes)
        for kind, reason in ((BLANK, faults.BLANK), (UNLISTED, faults.UNKNOWN_LEVEL)):
            if kind in classes:
                found.add(self.column, rows == kind, coded.explained(reason))
        return rows == CASE, set() if self.negative else set(keys.values())

    def check(self, keys: Collection[str]) -> None:
        """Refuse values whose class would be a guess."""
        values = set(keys) - self._blanks
        if not self.positive and not values <= YES | NO:
            raise InputError(
                f"The outcome {self.column!r} is not plainly yes or no{_quote(values)}. Which "
                "value is cancer? Name it with `positive=`."
            )
        others = values - self.positive
        if self.positive and not self.negative and len(others) > 1 and not others <= NO:
            raise InputError(
                f"The outcome {self.column!r} has several values that `positive=` does not name"
                f"{_quote(others)}. Check `positive=`, or name those that mean no cancer with "
                "`negative=`. Rows with any other value are then set aside."
            )

    @property
    def _blanks(self) -> frozenset[str]:
        """Beside a value that is named, such as a plus, a dash can mean no."""
        return BLANK_MARKERS if self.positive else BLANK_MARKERS | DASHES

    def _class(self, key: str) -> int:
        if key in (self.positive or YES):
            return CASE
        if key in self.negative:
            return CONTROL
        return BLANK if key in self._blanks else UNLISTED if self.negative else CONTROL


def check_classes(name: str, cases: int, controls: int) -> None:
    if not (cases and controls):
        raise InputError(
            f"{name} has {cases:,} cases and {controls:,} controls among the usable rows, and both "
            "are needed. Check the column, and which value is taken as positive."
        )


def _quote(values: set[str]) -> str:
    if len(values) > MOST_QUOTED or not all(map(LABEL.fullmatch, values)):
        return ""
    return ": it holds " + " and ".join(map(repr, sorted(values)))
