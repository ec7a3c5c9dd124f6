"""Find the rows for which an earlier run has done the work."""

import bisect
import collections
import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import xxhash

from oddsmill.results import manifest
from oddsmill.results.parts import Part, is_intact
from oddsmill.results.publishing import Publication
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import Piece, Source

LEDGERS = "_ledger/"
Spans = Sequence[tuple[str | None, int, int]]  # each a source's identity, a start and a stop


class Finished(Protocol):
    """Work on consecutive rows, whose parts lie in a folder."""

    @property
    def folder(self) -> Path: ...
    @property
    def pieces(self) -> Spans: ...
    @property
    def parts(self) -> list[Part]: ...


Work = TypeVar("Work", bound=Finished)


def digest_of(*facts: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(facts, default=str).encode())


def spans_of(partition: Partition) -> Spans:
    return [(piece.source.identity, piece.start, piece.stop) for piece in partition.pieces]


class Reuse(Generic[Work]):
    def __init__(self, result: Publication, finished: Iterable[Work]) -> None:
        self._drafts, self._damaged = result.drafts, manifest.marked_damaged(result.folder)
        self._damaged |= manifest.marked_damaged(result.folder / manifest.HELD)
        self._starting = collections.defaultdict[str | None, dict[int, list[Work]]](dict)
        for work in finished:
            identity, start, _ = work.pieces[0]
            if identity is not None:
                self._starting[identity].setdefault(start, []).append(work)

    def cover(self, sources: Sequence[Source]) -> Iterator[Work | Piece]:
        """Yield, in the order of the rows, the work that still holds and the pieces between."""
        sources = [source for source in sources if source.rows]
        identities, at, row = [source.identity for source in sources], 0, 0
        while at < len(sources):
            if not (by_row := self._starting.get(identities[at])):
                yield Piece(sources[at], row, sources[at].rows)
                at, row = at + 1, 0
                continue
            fitting = (
                work
                for work in by_row.get(row, ())
                if [span[0] for span in work.pieces] == identities[at : at + len(work.pieces)]
            )
            if found := next(filter(self.is_intact, fitting), None):
                yield found
                at, row = at + len(found.pieces) - 1, found.pieces[-1][-1]
            else:
                starts = [*sorted(by_row), sources[at].rows]
                stop = starts[bisect.bisect(starts, row)]
                yield Piece(sources[at], row, stop)
                row = stop
            if row == sources[at].rows:
                at, row = at + 1, 0

    def is_intact(self, work: Finished) -> bool:
        """A draft may not have reached the disk. A published part is read only if touched."""
        with contextlib.suppress(OSError):
            is_draft = work.folder == self._drafts
            published = 0 if is_draft else (work.folder / manifest.NAME).stat().st_mtime_ns
            for part in work.parts:
                status = (work.folder / part["file"]).stat()
                if part["file"] in self._damaged or status.st_size != part["bytes"]:
                    return False
                if status.st_mtime_ns > published and not is_intact(work.folder, part):
                    return False
            return True
        return False
