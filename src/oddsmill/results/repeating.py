"""Tell whether a staged night would publish what is published already."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from oddsmill.results.manifest import Manifest
from oddsmill.results.parts import Part, read_part
from oddsmill.results.publishing import Publication


def repeats(result: Publication, earlier: Manifest, summary: Mapping[str, Any]) -> bool:
    """The rows are compared only if all counts and means agree, and the parts' digests do not."""
    if _outline(earlier.summary) != _outline(summary):
        return False
    for name in ("scores", "rejected"):
        before, now = _placed(earlier.tables[name]), _placed(result.staged.tables[name])
        try:
            if not _are_equal(
                _apart(result.folder, before, now), _apart(result.staging, now, before)
            ):
                return False
        except (OSError, ValueError, pa.ArrowException):  # The earlier part is damaged.
            return False
    return True


def _outline(summary: Mapping[str, Any]) -> list[Any]:
    facts = [summary.get(name) for name in ("rows", "scored", "set_aside", "scores", "challenger")]
    return [*facts, summary["options"].get("key"), summary.get("preparation", {}).get("digest")]


def _placed(parts: list[Part]) -> dict[tuple[int, str], Part]:
    starts = itertools.accumulate((part["rows"] for part in parts), initial=0)
    return {(start, part["digest"]): part for start, part in zip(starts, parts, strict=False)}


def _apart(folder: Path, own: dict[Any, Part], others: dict[Any, Part]) -> Iterator[pa.Table]:
    return (
        read_part(folder, part) for at, part in own.items() if at not in others and part["rows"]
    )


def _are_equal(first: Iterator[pa.Table], second: Iterator[pa.Table]) -> bool:
    """Compare two tables of one length, which may be cut in different places."""
    other = None
    for table in first:
        while table:
            other = other or next(second)
            rows = min(len(table), len(other))
            if not table[:rows].equals(other[:rows]):
                return False
            table, other = table[rows:], other[rows:]
    return True
