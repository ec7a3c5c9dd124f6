"""Which rows were scored already: by the published run, or by runs that were stopped.

A ledger is a journal. Its first line describes the run, and each other line one partition: the rows
that it covers, its parts and its tally.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from oddsmill.engine.account import Account
from oddsmill.engine.engine import Reduced
from oddsmill.engine.reuse import LEDGERS, Reuse, Spans, spans_of
from oddsmill.results import journal, manifest
from oddsmill.results.parts import Part
from oddsmill.results.publishing import Publication
from oddsmill.scoring.batches import Scored
from oddsmill.scoring.profile import Profile
from oddsmill.scoring.tally import Tally
from oddsmill.sources.local import LASTING_PART
from oddsmill.sources.partitions import HEAD_ROWS, MOST_FILES, Partition, pack
from oddsmill.sources.privacy import PathMask
from oddsmill.sources.source import Piece, Source
from oddsmill.sources.store import Store
from oddsmill.system.classes import dataclass

JOURNAL = "journal"
# A part takes some milliseconds whatever its size. So small files share parts of up to about so
# many rows, which a later night soon scores again, or longer ones if those would be too many.
SHARED_ROWS, MOST_PARTS = 1 << 19, 128
SEPARATE_PARTS = 7  # So many files get their own, unless they would fill half of a part.


class KnownFile(NamedTuple):
    """Tokens for an input: of all about it, of its path, and of its content. A frame has none."""

    identity: str | None
    place: str | None
    content: str | None

    @classmethod
    def of(cls, source: Source, mask: PathMask) -> "KnownFile":
        """Its place and its content name its partition folders, which may hold ids."""
        place, content = mask.token(source.location), source.content
        if place != source.location:
            content = xxhash.xxh3_128_hexdigest(str(content).encode())
        # A part that `ingest` has made again of a corrected file is in the same place.
        place = place and LASTING_PART.sub(r"part-*-\2-*.parquet", place)
        return cls(source.identity, place, content)


@dataclass
class Heading:
    """What a run records about itself, for the next one."""

    files: list[KnownFile] = field(default_factory=list)
    recipe: str = ""  # a digest of all that shapes the parts, but the odds ratios and `shadow`
    shadow: str = ""  # a digest of the challenger, if there is one
    ratios: Sequence[Sequence[float]] = ()
    scoring: str = ""  # a digest of all that shapes the risks and flags
    hides_sites: bool = False
    # For drift: the site column with each counted column's levels, and two profiles as JSON.
    layout: list[Any] = field(default_factory=list)
    profile: dict[str, Any] = field(default_factory=dict)
    gaps: dict[str, Any] = field(default_factory=dict)
    memory: dict[str, Any] = field(default_factory=dict)  # see `Memory`
    whole: dict[str, Any] = field(default_factory=dict)  # the profile of all its partitions
    selections: dict[str, Any] = field(default_factory=dict)  # see `select_rows`


@dataclass(frozen=True)
class Entry:
    """A finished partition, whose parts lie in `folder`."""

    folder: Path
    job: str
    pieces: Spans
    scores: Part
    rejected: Part | None
    tally: dict[str, Any]
    superseded: str = ""  # a digest of which of its rows were

    @classmethod
    def of(cls, folder: Path, job: str, partition: Partition, part: Reduced[Scored]) -> "Entry":
        counts = part.account.to_json() | part.state.tally.to_json()
        rejected = next(iter(part.account.rejected), None)
        spans, superseded = spans_of(partition), _digest_superseded(partition.pieces)
        return cls(folder, job, spans, part.state.scores, rejected, counts, superseded)

    @property
    def identities(self) -> list[str | None]:
        return [identity for identity, _, _ in self.pieces]

    def reduced(self) -> Reduced[Scored]:
        scored = Scored(Tally.from_json(self.tally), self.scores)
        return Reduced(scored, Account.from_json(self.tally))

    @property
    def parts(self) -> list[Part]:
        return [self.scores, *filter(None, [self.rejected])]

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "folder"}


def _digest_superseded(pieces: Iterable[Piece]) -> str:
    digests = [(p.source.identity, p.source.superseded.digest(p.start, p.stop)) for p in pieces]
    marked = [pair for pair in digests if pair[1]]
    return xxhash.xxh3_128_hexdigest(repr(marked).encode()) if marked else ""


def _shared_rows(pieces: Sequence[Piece], workers: int) -> int:
    """Return the rows of a shared part, such that each worker has as many; or 0 to share none."""
    count, rows = len(pieces), sum(piece.rows for piece in pieces)
    are_long = count <= MOST_PARTS and 2 * rows > SHARED_ROWS * count
    if are_long or (count <= SEPARATE_PARTS and 2 * rows <= SHARED_ROWS):
        return 0
    turns = -(-min(-(-rows // SHARED_ROWS), MOST_PARTS) // workers)
    return max(-(-rows // (turns * workers)), 2 * HEAD_ROWS)  # No part may end in a file's head.


def _runs(steps: Sequence[Any], kinds: Mapping[str | None, int]) -> list[list[Any]]:
    """Gather consecutive pieces of one kind, and the steps between them."""
    alike = itertools.groupby(
        steps, lambda s: kinds.get(s.source.identity, 0) if isinstance(s, Piece) else None
    )
    return [list(run) for _, run in alike]


def _held_entries(result: Publication) -> Iterator[Entry]:
    """A held night's parts serve the next one, which is still compared with the published."""
    folder, digests = result.folder / manifest.HELD, result.held.digests if result.held else {}
    for name in (name for name in digests if name.startswith(LEDGERS)):
        for line in journal.entries(folder / manifest.stored_name("", name, digests[name])):
            for part in line.values():
                if isinstance(part, dict) and part.keys() == Part.__required_keys__:
                    part["file"] = manifest.stored_name("", part["file"], part["digest"])
            if "pieces" in line:
                yield Entry(folder, **line)


class Ledger:
    def __init__(self, result: Publication) -> None:
        self._result = result
        names = [name for name in result.earlier.other_files if name.startswith(LEDGERS)]
        lines = [line for name in names for line in journal.entries(result.folder / name)]
        self.earlier = next((Heading(**line) for line in lines if "files" in line), Heading())
        self.earlier.files = list(map(KnownFile._make, self.earlier.files))
        self.published = [Entry(result.folder, **line) for line in lines if "pieces" in line]
        self.has_result = bool(result.earlier.files)
        self.summary = result.current.summary if result.current else {}
        # Whether a person has accepted the published run, alerts and all.
        self.accepted = bool(result.current and result.current.verbs_own.get("accepted"))
        drafts = [Entry(result.drafts, **line) for line in journal.entries(result.drafts / JOURNAL)]
        self._entries = [*self.published, *_held_entries(result), *drafts]
        self._own: list[Entry] = []  # of this run, which may make a second pass

    def plan(
        self,
        store: Store,
        job: str,
        workers: int,
        full: bool,
        kinds: Mapping[str | None, int],
        cuts_blocks: bool,
    ) -> list[Entry | Partition]:
        """Cover the store's rows, in order, with finished partitions and with partitions to score.

        A finished one whose superseded rows have changed is the `earlier` of one to score.
        Drift counts files of different `kinds` apart. So they share no partition, which spares a
        second reading, unless that would make too many.
        """
        sources = {source.identity: source for source in store.sources}

        def pieces(entry: Entry) -> list[Piece]:
            return [Piece(sources[name], *ends) for name, *ends in entry.pieces if name in sources]

        usable = [e for e in (self._own if full else self._entries + self._own) if e.job == job]
        outdated = {id(e) for e in usable if e.superseded != _digest_superseded(pieces(e))}
        usable.sort(key=lambda entry: id(entry) in outdated)
        steps: list[Any] = list(Reuse(self._result, usable).cover(store.sources))
        self._keep_drafts([step for step in steps if isinstance(step, Entry)])
        for number, step in enumerate(steps):
            if id(step) in outdated:
                steps[number] = Partition(pieces(step), store.needs)
                steps[number].earlier = step
        runs = _runs(steps, kinds)
        if len(runs) > len(fewest := _runs(steps, {})) + MOST_PARTS:
            runs = fewest
        stretches = [run for run in runs if isinstance(run[0], Piece)]
        shared = _shared_rows(list(itertools.chain(*stretches)), workers)
        # A distant file is held open while its partition is read.
        most = MOST_FILES * (1 if any(source.is_distant for source in store.sources) else 2)
        partitions = pack(
            stretches,
            store.needs,
            workers,
            taper=False,  # A part costs as much as scoring 100,000 rows.
            most_files=most if shared else 1,
            cuts_blocks=cuts_blocks,
            joins_whole_files=True,
            even_rows=shared,
        )
        packed = iter(partitions)
        return [s for run in runs for s in (next(packed) if isinstance(run[0], Piece) else run)]

    def profile_of(self, entries: Sequence[Entry]) -> Profile:
        """Most nights keep all the published partitions, whose sum is known."""
        others = [entry for entry in entries if entry.folder != self._result.folder]
        rows = sum(entry.scores["rows"] for entry in entries if entry.folder == self._result.folder)
        known = Profile.from_json(self.earlier.whole) if self.earlier.whole else Profile()
        if known.records() != rows:
            known, others = Profile(), list(entries)
        return Profile.total([known, *(Profile.from_json(e.tally["profile"]) for e in others)])

    def record(self, entry: Entry) -> None:
        self._own.append(entry)
        journal.append(self._result.drafts / JOURNAL, entry.to_json())

    def wait_for_drafts(self) -> None:
        self._result.disk.wait()

    def stage(self, heading: Heading, entries: Sequence[Entry]) -> None:
        """Stage the entries' parts and the new ledger."""
        result = self._result
        scores = result.stage_parts("scores", ((entry.folder, entry.scores) for entry in entries))
        faulty = [(entry.folder, entry.rejected) for entry in entries if entry.rejected]
        rejected = iter(result.stage_parts("rejected", faulty))
        with result.stage_file(f"{LEDGERS}{result.run}.lines").open("xb") as file:
            file.write(journal.to_line(vars(heading)))
            for entry, part in zip(entries, scores, strict=True):
                parts = {"scores": part, "rejected": entry.rejected and next(rejected)}
                file.write(journal.to_line(entry.to_json() | parts))

    def _keep_drafts(self, entries: list[Entry]) -> None:
        """Delete the drafts that are of no use, so that stopped runs cannot fill the disk."""
        wanted = {JOURNAL, *(part["file"] for entry in entries for part in entry.parts)}
        for path in self._result.drafts.iterdir():
            if path.name not in wanted:
                path.unlink(missing_ok=True)
