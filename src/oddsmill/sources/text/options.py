"""What a reader of CSV or Excel is told, beyond the roles of the columns."""

from collections.abc import Iterable
from typing import Any, Self

from oddsmill.cells.levels import LOOSE_MARKERS, level_key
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
        factors = (term for term in terms if term.reads_levels)
        keys = ((term.column, level_key(level)) for term in factors for level in term.labels())
        return cls(marker_levels=frozenset(pair for pair in keys if pair[1] in LOOSE_MARKERS))
