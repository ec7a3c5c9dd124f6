"""Refuse blank and repeated keys, or mark the rows that are superseded.

A result keeps an index of hashes for each stretch of rows, and a table of the rows whose key
repeats. So a night reads the keys of new files, and old ones only where a hash is shared.
"""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddsmill.engine.engine import Engine
from oddsmill.engine.reuse import LEDGERS, Reuse, Spans, digest_of, spans_of
from oddsmill.engine.runs import Run
from oddsmill.errors import InputError
from oddsmill.kernels.arrays import ConstIntegers, Integers
from oddsmill.options.scoring import ScoreOptions
from oddsmill.results import journal
from oddsmill.results.manifest import KEY_INDEX
from oddsmill.results.parts import Part, read_part, write_draft
from oddsmill.scoring.keys import NoKey, Outcome
from oddsmill.scoring.keys.hashing import (
    Indexed,
    IndexKeys,
    KeyColumn,
    as_numbers,
    as_table,
)
from oddsmill.scoring.keys.searching import repeated_hashes
from oddsmill.sources.ahead import Fetch
from oddsmill.sources.kept import kept_types
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import Partition, pack
from oddsmill.sources.privacy import MASK
from oddsmill.sources.source import Marks, Piece, Source
from oddsmill.sources.types import Types, kinds_of
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import pl
from oddsmill.version import code_version

ENDING = ".keys.lines"
# The keys behind so many repeated hashes are held at a time.
MOST_SUSPECTS = 1 << 22
NAMED_FILES = 5


@dataclass(frozen=True)
class Stored:
    """A table of an earlier result, and where its first row then lay in the store."""

    folder: Path
    parts: list[Part]
    pieces: Spans = ()
    first_row: int = 0


class Repeats(NamedTuple):
    """Places in the store. Those of one key are together, and the first of them is marked."""

    row: Integers = np.zeros(0, np.int64)
    is_first: NDArray[np.bool_] = np.zeros(0, np.bool_)

    @classmethod
    def of_packed(cls, rows: Integers) -> Repeats:
        return cls(rows ^ rows >> 63, rows < 0)

    def packed(self) -> Integers:
        """Return the rows, of which the first of each key has its bits inverted."""
        return self.row ^ -self.is_first.astype(np.int64)

    def where(self, chosen: NDArray[np.bool_]) -> Repeats:
        """A key that is left with one row is dropped."""
        if chosen.all():
            return self
        is_first = np.diff(np.cumsum(self.is_first)[chosen], prepend=0) > 0
        repeats = ~(is_first & np.roll(is_first, -1))
        return Repeats(self.row[chosen][repeats], is_first[repeats])

    def earlier(self) -> Integers:
        """Return in order the rows whose key a later one has."""
        latest = np.maximum.reduceat(self.row, np.flatnonzero(self.is_first))
        return np.sort(self.row[self.row < latest[np.cumsum(self.is_first) - 1]])


class _OfKeys(Partition):
    """Rows of which only the key is read."""

    def __init__(self, pieces: Sequence[Piece], key: str, needs: Needs) -> None:
        order = needs.columns if pieces[0].source.is_columnar else ()
        super().__init__(pieces, Needs(kept=(key,), order=tuple(order)))

    def fetch(self) -> list[Fetch]:
        pieces = () if self.earlier else self.pieces
        return [f for p in pieces for f in p.source.fetch(p.start, p.stop, self.needs.kept)]


class KeyCheck(NoKey):
    """Gives each source of the store its `superseded` rows, or raises an error."""

    def __init__(self, options: ScoreOptions, engine: Engine, run: Run) -> None:
        store, key = engine.store, str(options.key)
        self._engine, self._run, self._latest_wins = engine, run, options.latest_wins
        types = kept_types(store)
        own = Types({key: kinds_of(types)[key]}, lambda: {key: types[key]})
        self._column = KeyColumn(key, own, options.decoder == "pages")
        self._sources = [source for source in store.sources if source.rows]
        self._starts = [0, *itertools.accumulate(source.rows for source in self._sources)]
        steps = store.facts.get("preparation", {}).get("digest")
        self._recipe = digest_of(code_version(), own.kinds, steps, store.needs.required)
        self._earlier: Stored | None = None  # its table of repeats
        self._known = self._reusable(options.full)
        # Without earlier indexes, the pass that scores is given the `indexer`, since reading the
        # keys twice would double their cost. A mean must leave out superseded rows from the start.
        self.indexer: IndexKeys | None = IndexKeys(self._column, run.drafts)
        if self._known or (options.latest_wins and options.scaling == "mean"):
            self._settle()

    def add(self, partition: Partition, indexed: Indexed | None) -> None:
        if indexed:
            self._known.append((partition.pieces, indexed))

    def around(self, score: Callable[[], Outcome]) -> Outcome:
        """Score, and again if rows turn out to be superseded."""
        if self.indexer:
            try:
                outcome = score()
            except InputError:  # The rows at fault may be among the superseded.
                if not (self._latest_wins and self._settle()):
                    raise
            else:
                if not self._settle():
                    return outcome
        return score()

    def _settle(self) -> bool:
        """Return whether any row is superseded."""
        self.indexer, self._steps = None, self._index_all()
        self._bounds = np.cumsum([0, *(partition.rows for partition, _ in self._steps)])
        self._refuse_blanks()
        repeats = self._find_repeats()
        if len(repeats.row) and not self._latest_wins:
            counts = np.bincount(np.searchsorted(self._starts, repeats.row, "right") - 1).tolist()
            files = _by_file(
                self._column.name,
                zip((source.name for source in self._sources), counts, strict=False),
            )
            raise InputError(
                f"The key {self._column.name!r} repeats: {repeats.is_first.sum():,} of its "
                f"values are on {len(repeats.row):,} rows, {files}. Nothing was published. Remove "
                "the repeats, or give `latest_wins=True` to set the earlier rows aside."
            )
        earlier = repeats.earlier()
        of_sources = np.split(earlier, earlier.searchsorted(self._starts[1:]))
        for source, start, rows in zip(self._sources, self._starts, of_sources, strict=False):
            if len(rows):
                marks = np.zeros(source.rows, np.bool_)
                marks[rows - start] = True
                source.superseded = Marks(len(rows), np.packbits(marks))
        self._stage(repeats)
        return len(earlier) > 0

    def _reusable(self, full: bool) -> list[tuple[Sequence[Piece], Indexed]]:
        result = self._run.staged
        if full or not result:
            return []
        names = (name for name in result.earlier.other_files if name.endswith(ENDING))
        for line in (line for name in names for line in journal.entries(result.folder / name)):
            indexes = (Stored(result.folder, [part], *rest) for part, *rest in line["indexes"])
            reuse, repeats = Reuse(result, indexes), Stored(result.folder, [line["repeats"]])
            if line["keys"] == self._recipe and reuse.is_intact(repeats):
                self._earlier, sources = repeats, {s.identity: s for s in self._sources}
                return [
                    (
                        [Piece(sources[identity], *ends) for identity, *ends in step.pieces],
                        Indexed(step.folder, step.parts[0], earlier_row=step.first_row),
                    )
                    for step in reuse.cover(self._sources)
                    if isinstance(step, Stored)
                ]
        return []

    def _index_all(self) -> list[tuple[Partition, Indexed]]:
        """Index the rows between those that are known. Return all partitions, in order."""
        key, engine = self._column.name, self._engine
        covered = collections.defaultdict[Source, list[int]](list)
        for piece in (piece for pieces, _ in self._known for piece in pieces):
            covered[piece.source] += [piece.start, piece.stop]
        stretches: list[list[Piece]] = [[]]
        for source in self._sources:
            edges = [0, *covered[source], source.rows]
            for start, stop in zip(edges[::2], edges[1::2], strict=True):
                stretches[-1] += [Piece(source, start, stop)] * (start < stop)
                stretches += [[]] if stop < source.rows else []
        packed = pack(stretches, Needs(kept=(key,)), engine.workers.count, False, cuts_blocks=True)
        new = [_OfKeys(p.pieces, key, engine.store.needs) for each in packed for p in each]
        made = engine.each(IndexKeys(self._column, self._run.drafts), new) if new else ()
        steps = [(partition, part.state) for part, partition in zip(made, new, strict=True)]
        steps += [
            (_OfKeys(pieces, key, engine.store.needs), known) for pieces, known in self._known
        ]
        starts = dict(zip(self._sources, self._starts, strict=False))
        return sorted(
            steps, key=lambda step: starts[(first := step[0].pieces[0]).source] + first.start
        )

    def _refuse_blanks(self) -> None:
        blanks = collections.Counter[str]()
        for partition, indexed in self._steps:
            for piece, count in zip(partition.pieces, indexed.blanks, strict=False):
                blanks[piece.source.name] += count
        if blanks.total():
            raise InputError(
                f"The key {self._column.name!r} is blank on {blanks.total():,} rows, "
                f"{_by_file(self._column.name, blanks.items())}. Nothing was published. Give "
                "every record a key, or leave those rows out with `filter=`."
            )

    def _find_repeats(self) -> Repeats:
        """Return every row whose key another has too."""
        indexes, repeats = [indexed.load() for _, indexed in self._steps], self._earlier_repeats()
        is_new = [indexed.earlier_row is None for _, indexed in self._steps]
        hashes, holders = repeated_hashes(indexes, is_new, self._run.executor)
        for start in range(0, len(hashes), MOST_SUSPECTS):
            found = self._compare(hashes[start : start + MOST_SUSPECTS], holders)
            # A key's earlier rows share its hash, and so were all found again.
            others = repeats.where(~_among(repeats.row, found.row))
            repeats = Repeats.of_packed(np.concatenate([others.packed(), found.packed()]))
        return repeats

    def _stage(self, repeats: Repeats) -> None:
        if result := self._run.staged:
            tables = [
                (indexed.folder or result.drafts, indexed.index) for _, indexed in self._steps
            ]
            draft = write_draft(as_table(row=repeats.packed()), result.drafts, "arrow")
            *parts, table = result.stage_parts(KEY_INDEX, [*tables, (result.drafts, draft)])
            spans = (spans_of(partition) for partition, _ in self._steps)
            indexes = list(zip(parts, spans, self._bounds.tolist(), strict=False))
            line = {"keys": self._recipe, "indexes": indexes, "repeats": table}
            journal.append(result.stage_file(f"{LEDGERS}{result.run}{ENDING}"), line)

    def _earlier_repeats(self) -> Repeats:
        """Return the earlier result's repeats among the rows that remain, at their new places."""
        kept = sorted(
            (indexed.earlier_row, partition.rows, start)
            for (partition, indexed), start in zip(self._steps, self._bounds, strict=False)
            if indexed.earlier_row is not None
        )
        if not (kept and self._earlier and self._earlier.parts[0]["rows"]):
            return Repeats()
        table = read_part(self._earlier.folder, self._earlier.parts[0])
        row, is_first = Repeats.of_packed(as_numbers(table[0]))
        firsts, sizes, starts = np.array(kept).T
        own = firsts.searchsorted(row, "right") - 1
        within = row - firsts[own]
        return Repeats(starts[own] + within, is_first).where((own >= 0) & (within < sizes[own]))

    def _compare(self, hashes: ConstIntegers, holders: list[int]) -> Repeats:
        """Read the keys behind some hashes, and return those that are equal."""
        from oddsmill.scoring.keys.comparing import ReadSuspects, StoredRows, group_equal

        partitions, result = [self._steps[holder][0] for holder in holders], self._run.staged
        for partition, indexed in (self._steps[holder] for holder in holders):
            if result and indexed.earlier_row is not None:
                scores = result.folder, result.earlier.tables["scores"]
                partition.earlier = StoredRows.of(*scores, indexed.earlier_row, partition.rows)
        parts = self._engine.each(ReadSuspects(self._column, hashes), partitions)
        found = pl.concat(
            part.state.with_columns(pl.col("row") + int(self._bounds[holder]))
            for part, holder in zip(parts, holders, strict=True)
        )
        return Repeats.of_packed(group_equal(found, self._column.name))


def _among(rows: Integers, others: Integers) -> NDArray[np.bool_]:
    """Do as `np.isin`, which would sort them all."""
    if not (len(rows) and len(others)):
        return np.zeros(len(rows), np.bool_)
    bits = np.zeros(max(rows.max(), others.max()) // 8 + 1, np.uint8)
    np.bitwise_or.at(bits, others >> 3, (1 << (others & 7)).astype(np.uint8))
    return np.asarray(bits[rows >> 3] >> (rows & 7) & 1, np.bool_)


def _by_file(key: str, counts: Iterable[tuple[str, int]]) -> str:
    """Name the first files and the last, which is most often the one that is new."""
    folder = re.compile(rf"(?<![^/])({re.escape(key)}=)[^/]*")
    words = [f"{count:,} in " + folder.sub(rf"\1{MASK}", file) for file, count in counts if count]
    if len(words) > NAMED_FILES:
        words[NAMED_FILES - 2 : -1] = [f"some in {len(words) - NAMED_FILES + 1:,} more files"]
    return "of which " + ", ".join(words)
