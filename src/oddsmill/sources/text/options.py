"""What a reader of CSV or Excel is told, beyond the roles of the columns."""

from collections.abc import Iterable
from typing import Any, Self

from oddsmill.model.basis import Term
from oddsmill.system.classes import dataclass


@dataclass(frozen=True)
class TextOptions:
    header: tuple[str, ...] = ()  # the names of the columns, if the file has none
    sheet: str | None = None
    only_text: bool = False  # so that a file of another kind is refused
    keeps_repeated_headers: bool = False  # as rows, for the caller to list
    marker_levels: frozenset[tuple[str, str]] = frozenset()  # (column, level) that is no blank
    numbers: tuple[str, ...] = ()  # those of the optional columns that hold numbers
    scans: Any = None  # the `Scans` of the result folder, which know the unchanged files

    @classmethod
    def of_terms(cls, terms: Iterable[Term]) -> Self:
        """Keep the levels, such as NA, that would otherwise be read as blanks."""
        pairs = [(t.column, key) for t in terms if t.reads_levels for key in t.marker_levels]
        return cls(marker_levels=frozenset(pairs))
