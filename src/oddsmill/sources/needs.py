"""Which columns a job reads, and in which roles."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from oddsmill.model.basis import Term
from oddsmill.system.classes import dataclass


class Use(NamedTuple):
    """A column that is read as levels, or else for its numbers or as it is."""

    column: str
    as_levels: bool


@dataclass(frozen=True)
class Needs:
    """The columns that a job reads."""

    # A model's predictors.
    levels: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    # Taken as they are, such as ids.
    kept: tuple[str, ...] = ()
    # What is known about a record: as levels, such as its outcome, and as numbers, such as a score.
    labels: tuple[str, ...] = ()
    measures: tuple[str, ...] = ()
    # Read as levels where a file has them, and as blanks elsewhere.
    optional: tuple[str, ...] = ()
    # Columns are numbered in this order, and then in that of the fields above.
    order: tuple[str, ...] = ()
    # A frame is taken in once, so a job that has yet to learn its columns asks for them all.
    whole_frame: bool = False

    @classmethod
    def of_terms(cls, terms: Sequence[Term], **others: Any) -> Needs:
        return cls(
            levels=tuple(term.column for term in terms if term.reads_levels),
            numbers=tuple(term.column for term in terms if not term.reads_levels),
            **others,
        )

    def of_frame(self, columns: Sequence[str]) -> Needs:
        return replace(self, order=tuple(columns)) if self.whole_frame else self

    @property
    def predictors(self) -> tuple[str, ...]:
        return self.levels + self.numbers

    @functools.cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.order, *self.required, *self.optional]))

    @functools.cached_property
    def required(self) -> list[str]:
        return list(dict.fromkeys(self.predictors + self.kept + self.labels + self.measures))
