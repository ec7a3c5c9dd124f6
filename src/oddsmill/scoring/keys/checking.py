"""Before anything is scored, refuse blank and repeated keys, or mark the rows that are superseded.

A result keeps an index of hashes for each stretch of rows, and a table of the rows whose key
repeats. So a night reads the keys of new files, and of old ones only where a hash is shared.
"""

from __future__ import annotations

import collections
import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from oddsmill.engine.engine import Engine
from oddsmill.engine.reuse import Reuse, Spans, spans_of
from oddsmill.engine.runs import Run
from oddsmill.errors import InputError
from oddsmill.kernels.arrays import ConstIntegers, Integers
from oddsmill.options.scoring import ScoreOptions
from oddsmill.results import journal
from oddsmill.results.parts import Part, read_part, write_draft
from oddsmill.scoring.keys.hashing import (
    IndexKeys,
    KeyColumn,
    ReadSuspects,
    as_numbers,
    as_table,
)
from oddsmill.scoring.keys.searching import repeated_hashes
from oddsmill.sources.ahead import Fetch
from oddsmill.sources.kept import kept_types
from oddsmill.sources.partitions import Partition, pack
from oddsmill.sources.source import Marks, Needs, Piece
from oddsmill.sources.types import Types, kinds_of
from oddsmill.system.imports import pl
from oddsmill.version import code_version

KEYS, LEDGER = "key_index", ".keys.lines"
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
    """Places in the store. Those of one key are together, and share a number."""

    row: Integers = np.zeros(0, np.int64)
    number: Integers = np.zeros(0, np.int64)

    def where(self, chosen: Any) -> Repeats:
        return Repeats(self.row[chosen], self.number[chosen])

    def latest(self) -> tuple[Integers, Integers]:
        """Return for each row the last one with its key, and how many have that key."""
        starts = np.flatnonzero(np.diff(self.number, prepend=-1))
        sizes = np.diff(starts, append=len(self.row))
        return np.maximum.reduceat(self.row, starts).repeat(sizes), sizes.repeat(sizes)


class _OfKeys(Partition):
    """Rows of which only the key is read."""

    def __init__(self, pieces: Sequence[Piece], key: str, needs: Needs) -> None:
        order = needs.columns if pieces[0].source.is_columnar else ()
        super().__init__(pieces, Needs(kept=(key,), order=tuple(order)))

    def fetch(self) -> list[Fetch]:
        return [f for p in self.pieces for f in p.source.fetch(p.start, p.stop, self.needs.kept)]


def check_keys(options: ScoreOptions, engine: Engine, run: Run) -> None:
    """Give each source of the store its `superseded` rows."""
    check = _Check(options, engine, run)
    repeats = check.find()
    latest, counts = repeats.latest()
    if len(latest) and not options.latest_wins:
        raise InputError(
            f"The key {options.key!r} repeats: {np.count_nonzero(repeats.row == latest):,} of its "
            f"values are on {len(counts):,} rows, {check.files_of(repeats.row)}. Nothing was "
            "published. Remove the repeats, or give `latest_wins=True` to set the earlier rows "
            "aside."
        )
    earlier = np.sort(repeats.row[repeats.row < latest])
    of_sources = np.split(earlier, earlier.searchsorted(check.starts[1:]))
    for source, start, rows in zip(check.sources, check.starts, of_sources, strict=False):
        if len(rows):
            marks = np.zeros(source.rows, np.bool_)
            marks[rows - start] = True
            source.superseded = Marks(len(rows), np.packbits(marks))
    check.stage(repeats)


class _Check:
    def __init__(self, options: ScoreOptions, engine: Engine, run: Run) -> None:
        store, key = engine.store, str(options.key)
        self._engine, self._run, types = engine, run, kept_types(store)
        own = Types({key: kinds_of(types)[key]}, lambda: {key: types[key]})
        self._column = KeyColumn(key, own, options.decoder == "pages")
        self.sources = [source for source in store.sources if source.rows]
        self.starts = [0, *itertools.accumulate(source.rows for source in self.sources)]
        steps = store.facts.get("preparation", {}).get("digest")
        facts = [code_version(), own.kinds, steps, store.needs.required]
        self._recipe = xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())
        self._earlier: Stored | None = None  # its table of repeats
        self._steps = self._plan(self._reusable(options.full))
        self._bounds = np.cumsum([0, *(partition.rows for partition, _ in self._steps)])

    def find(self) -> Repeats:
        """Return every row whose key another has too."""
        self._indexes, repeats = self._index(), self._earlier_repeats()
        tables = (read_part(*each) if each[0] else each[1] for each in self._indexes)
        indexes = [as_numbers(table["hash"]) for table in tables]
        is_new = [stored is None for _, stored in self._steps]
        hashes, holders = repeated_hashes(indexes, is_new, self._run.executor)
        for start in range(0, len(hashes), MOST_SUSPECTS):
            found = self._compare(hashes[start : start + MOST_SUSPECTS], holders)
            # A key's earlier rows share its hash, and so were all found again.
            others = repeats.where(~np.isin(repeats.row, found.row))
            found = Repeats(found.row, found.number + others.number.max(initial=0))
            repeats = Repeats(*map(np.concatenate, zip(others, found, strict=True)))
        return repeats.where(repeats.latest()[1] > 1)

    def stage(self, repeats: Repeats) -> None:
        if result := self._run.staged:
            drafts = [
                (result.drafts, write_draft(as_table(**repeats._asdict()), result.drafts, "arrow"))
            ]
            *parts, table = result.stage_parts(KEYS, [*self._indexes, *drafts])
            spans = (spans_of(partition) for partition, _ in self._steps)
            indexes = list(zip(parts, spans, self._bounds.tolist(), strict=False))
            line = {"keys": self._recipe, "indexes": indexes, "repeats": table}
            journal.append(result.stage_file(f"_ledger/{result.run}{LEDGER}"), line)

    def files_of(self, rows: ConstIntegers) -> str:
        counts = np.bincount(np.searchsorted(self.starts, rows, "right") - 1).tolist()
        return _by_file(zip((source.name for source in self.sources), counts, strict=False))

    def _reusable(self, full: bool) -> Iterable[Stored | Piece]:
        result = None if full else self._run.staged
        for name in result.earlier.other_files if result else ():
            assert result
            for line in journal.entries(result.folder / name) if name.endswith(LEDGER) else ():
                indexes = (Stored(result.folder, [part], *rest) for part, *rest in line["indexes"])
                reuse, repeats = Reuse(result, indexes), Stored(result.folder, [line["repeats"]])
                if line["keys"] == self._recipe and reuse.is_intact(repeats):
                    self._earlier = repeats
                    return reuse.cover(self.sources)
        return [Piece(source, 0, source.rows) for source in self.sources]

    def _plan(self, covered: Iterable[Stored | Piece]) -> list[tuple[Partition, Stored | None]]:
        """Return the store's partitions in order, each with its index if it has one."""
        key, needs, steps = self._column.name, self._engine.store.needs, []
        known = {source.identity: source for source in self.sources} if self._earlier else {}
        runs: list[list[Any]] = [list(run) for _, run in itertools.groupby(covered, type)]
        new = [run for run in runs if isinstance(run[0], Piece)]
        packed = iter(
            pack(new, Needs(kept=(key,)), self._engine.workers.count, False, cuts_blocks=True)
        )
        for run in runs:
            if isinstance(run[0], Piece):
                steps += [(partition.pieces, None) for partition in next(packed)]
            else:
                steps += [([Piece(known[n], *ends) for n, *ends in s.pieces], s) for s in run]
        return [(_OfKeys(pieces, key, needs), stored) for pieces, stored in steps]

    def _index(self) -> list[tuple[Any, Any]]:
        """Return each partition's folder and part, or None and its table."""
        drafts, blanks = self._run.drafts, collections.Counter[str]()
        new = [partition for partition, stored in self._steps if not stored]
        made = collections.deque[tuple[Any, Any]]()
        for part, partition in zip(
            self._engine.each(IndexKeys(self._column, drafts), new), new, strict=True
        ):
            made.append((drafts, part.state.index))
            for piece, count in zip(partition.pieces, part.state.blanks, strict=True):
                blanks[piece.source.name] += count
        if blanks.total():
            raise InputError(
                f"The key {self._column.name!r} is blank on {blanks.total():,} rows, "
                f"{_by_file(blanks.items())}. Nothing was published. Give every record a key, or "
                "leave those rows out with `filter=`."
            )
        return [(s.folder, s.parts[0]) if s else made.popleft() for _, s in self._steps]

    def _earlier_repeats(self) -> Repeats:
        """Return the earlier result's repeats among the rows that remain, at their new places."""
        kept = sorted(
            (stored.first_row, partition.rows, start)
            for (partition, stored), start in zip(self._steps, self._bounds, strict=False)
            if stored
        )
        if not (kept and self._earlier and self._earlier.parts[0]["rows"]):
            return Repeats()
        table = read_part(self._earlier.folder, self._earlier.parts[0])
        (row, number), (firsts, sizes, starts) = map(as_numbers, table), np.array(kept).T
        own = firsts.searchsorted(row, "right") - 1
        within = row - firsts[own]
        return Repeats(starts[own] + within, number).where((own >= 0) & (within < sizes[own]))

    def _compare(self, hashes: ConstIntegers, holders: list[int]) -> Repeats:
        """Read the keys behind some hashes, and number them by their values from 1."""
        from oddsmill.studies.patients import plain_ids

        partitions = [self._steps[holder][0] for holder in holders]
        parts = self._engine.each(ReadSuspects(self._column, hashes), partitions)
        found = pl.concat(
            part.state.with_columns(pl.col("row") + int(self._bounds[holder]))
            for part, holder in zip(parts, holders, strict=True)
        )
        keys = found.group_by("key").agg("row").filter(pl.col("row").list.len() > 1)
        plain_ids(keys["key"].alias(self._column.name))  # Rounding would make unlike keys equal.
        numbers = np.arange(1, len(keys) + 1).repeat(keys["row"].list.len().to_numpy())
        return Repeats(keys["row"].explode().drop_nulls().to_numpy(), numbers)


def _by_file(counts: Iterable[tuple[str, int]]) -> str:
    """Name the first files and the last, which is most often the one that is new."""
    words = [f"{count:,} in {file}" for file, count in counts if count]
    if len(words) > NAMED_FILES:
        words[NAMED_FILES - 2 : -1] = [f"some in {len(words) - NAMED_FILES + 1:,} more files"]
    return "of which " + ", ".join(words)
