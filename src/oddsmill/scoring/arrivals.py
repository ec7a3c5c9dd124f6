"""Which of tonight's files are new, rewritten, repeated or gone.

Files are told apart by content here, so one that was moved, renamed or touched is not new.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oddsmill.engine.reuse import Spans
from oddsmill.figures.wording import plural
from oddsmill.kernels.arrays import Floats
from oddsmill.scoring.alerts import Alert, some_of
from oddsmill.scoring.by_file import ByFile, Identities
from oddsmill.scoring.ledger import Entry, KnownFile, Ledger
from oddsmill.sources.local import LASTING_PART
from oddsmill.sources.source import Source
from oddsmill.sources.store import Store

OLD, REWRITTEN, NEW = range(3)
# A rolling window may lose this many times the rows that it gains, or else about as many files as
# it gains, of which none is this many times as long as the longest that stays.
ROLLED_ROWS, ROLLED_LENGTH = 1.5, 4
# A file that is corrected may lose this share of its rows, or else this many.
ERASED_SHARE, ERASED_ROWS = 0.005, 20


class Arrivals:
    """`kinds` is by identity. It is a first guess, until `settle` has seen the scores."""

    def __init__(
        self, store: Store, files: list[KnownFile], ledger: Ledger, is_prepared_anew: bool
    ) -> None:
        self._store, self._files, self._earlier = store, files, ledger.earlier.files
        self._published, self._rows = ByFile(ledger.published), collections.Counter[str | None]()
        for identity, start, stop in (p for entry in ledger.published for p in entry.pieces):
            self._rows[identity] += stop - start
        self._copies = self._find_copies()
        left = set(range(len(self._earlier))).difference(self._copies)
        places = {self._earlier[number].place: number for number in left}
        self._forerunners = [
            places.get(file.place) if copy is None else copy
            for file, copy in zip(files, self._copies, strict=True)
        ]
        self.window = 0  # as `lost` finds it tonight, if the oldest files went
        self._gone = sorted(left.difference(self._forerunners))
        self.kinds: dict[str | None, int] = {}
        for source, file, copy, before in self._each(self._copies, self._forerunners):
            rows = 0 if before is None else self._rows[self._earlier[before].identity]
            is_old = copy is not None and rows == source.rows and not is_prepared_anew
            self.kinds[file.identity] = OLD if is_old else REWRITTEN if rows else NEW

    def settle(self, tonight: ByFile, column: str, is_scored_alike: bool) -> None:
        """A file's risks show whether it has changed. `column` has those of the first score."""
        pairs = zip(self._forerunners, self._files, strict=True)
        self.successors = {self._earlier[n].identity: f.identity for n, f in pairs if n is not None}
        changed = {old for old, new in self.successors.items() if self.kinds[new] == REWRITTEN}
        self._published.complete(changed, column)
        self._tonight, heads, earlier = tonight, tonight.heads, self._published.heads
        for source, file, copy in self._each(self._copies):
            if copy is not None and is_scored_alike:
                before = self._earlier[copy].identity
                head = earlier.get(before)
                checksum = tonight.checksums.get(file.identity)
                is_same = self._published.checksums.get(before, checksum) == checksum
                if head and head == heads.get(file.identity) and is_same:
                    if self._rows[before] == source.rows:
                        self.kinds[file.identity] = OLD
                elif head and before != file.identity:
                    self.kinds[file.identity] = REWRITTEN
        rewritten = self.files(REWRITTEN)
        # The earlier identities of the files that were rewritten.
        self.replaced = {old for old, new in self.successors.items() if new in rewritten}
        before = sorted(earlier[file] for file in self.replaced if file in earlier)
        self.start_alike = before == sorted(heads[file] for file in rewritten if file in heads)

    def files(self, kind: int) -> set[str | None]:
        return {identity for identity, own in self.kinds.items() if own == kind}

    def spans(self, files: Identities) -> Spans:
        """Return all of tonight's rows of these files."""
        return [p for entry in self._tonight.entries for p in entry.pieces if p[0] in files]

    def replaced_rows(self, files: Identities) -> tuple[list[Entry], Spans]:
        """Return the published parts of some `replaced` files, and the unchanged rows in them.

        Counts are kept by part, so those of the files are what the unchanged rows leave over.
        """
        entries, names = list(self._published.holding(files)), self.successors
        pieces = (piece for entry in entries for piece in entry.pieces if piece[0] in names)
        return entries, [(names[f], start, stop) for f, start, stop in pieces if f not in files]

    def beside_gone(self) -> dict[str | None, int]:
        """Return the earlier length of each `replaced` file that shares counts with a gone one."""
        parts = [set(entry.identities) for entry in self._published.holding(self.replaced)]
        found = {file for files in parts for file in files if file not in self.successors}
        while (
            more := {f for files in parts if files & found for f in files & self.replaced} - found
        ):
            found |= more
        return {file: self._rows[file] for file in found & self.replaced}

    def paired_risks(self, files: Identities, column: str) -> Floats:
        """Return the earlier risks of some `replaced` files, over those now in their places."""
        now, pairs = self._tonight.risks({self.successors[file] for file in files}, column), []
        for file, risks in self._published.risks(files, column).items():
            own = now.get(self.successors[file], risks[:0])[: len(risks)]
            pairs.append([risks, np.append(own, np.full(len(risks) - len(own), np.nan))])
        return np.hstack(pairs)

    def lookalikes(self) -> set[str | None]:
        """Return the files that only their kept values can tell from another, or show to be one."""
        unlike = (own for own in self._alike if len({_footer(self._files[n]) for n in own}) > 1)
        return {self._files[number].identity for numbers in unlike for number in numbers}

    def carried(self, earlier: Sequence[Any], fresh: Sequence[Any]) -> list[Any]:
        """Return a fact for each file: that of its earlier copy, or else the `fresh` one."""
        pairs = zip(self._copies, fresh, strict=True)
        return [fact if copy is None or not earlier else earlier[copy] for copy, fact in pairs]

    def check_rejected(self, limit: float) -> None:
        """Apply `max_rejected` to the new files, and to the rewritten or to what they gained."""
        names, locations = {}, ((f.identity, s.location) for s, f in self._each())
        if any(entry.tally.get("faults") for entry in self._tonight.entries):
            names = {file: self._store.mask(place) for file, place in locations if place}
        new, rewritten = (self._tonight.account(self.files(k), names) for k in (NEW, REWRITTEN))
        replaced = self._published.account(self.replaced, {})
        gained, judged = dataclasses.replace(rewritten), [new]
        gained.causes = rewritten.causes - replaced.causes
        if self.start_alike and rewritten.rows > replaced.rows:
            gained.rows -= replaced.rows
            new.add(gained)
        elif rewritten.at_fault > replaced.at_fault:  # With no more faults, it brings no new ones.
            judged.append(rewritten)
        for account in judged:
            rows = account.rows - account.superseded
            if rows > 0 and account.at_fault / rows > limit:
                raise account.too_many(rows, limit, "scored", "new rows")

    def set_repeats_apart(self) -> Iterator[Alert]:
        """Report the files that repeat others, which are then not taken for new records."""
        if copies := self._find_repeats():
            mask, rows = self._store.mask, sum(source.rows for source, _ in copies)
            pairs = [f"{mask(copy.name)} repeats {mask(first.name)}" for copy, first in copies]
            yield Alert(
                "repeated",
                f"{plural(rows, 'record')} came again, and got a second score: {some_of(pairs)}. "
                "Remove the copy.",
            )
            self.kinds |= {s.identity: OLD for s, _ in copies if self.kinds[s.identity] == NEW}

    def lost(self, ages: list[list[int]], suspects: Sequence[bool], window: int) -> Iterator[Alert]:
        """Report files that are gone, unless they were bad or repeated, or a window has moved.

        `window` is the number of nights whose files stayed when the oldest last went.
        """
        earlier, ages = self._earlier, ages or [[1, 0]] * len(self._earlier)
        rows = [self._rows[file.identity] for file in earlier]
        gone = [n for n in self._gone if rows[n] and earlier[n].place]
        gone = [n for n in gone if not (suspects and suspects[n])]
        if not gone:
            return
        kept = sorted(n for n in self._forerunners if n is not None and rows[n])
        signs = _signs(earlier, rows, self._published)
        staying = {sign for n in kept for sign in signs[n]}
        gone = [n for n in gone if staying.isdisjoint(signs[n])]
        new = [source.rows for source, file in self._each() if self.kinds[file.identity] == NEW]
        new, lost = list(filter(None, new)), sum(rows[n] for n in gone)
        is_balanced = lost <= ROLLED_ROWS * sum(new)
        # A table rewrites files when rows are updated, and any store may be compacted.
        is_merged = lost <= sum(new) and len(new) < len(gone)
        gains = [s.rows - rows[n] for s, _, n in self._each(self._forerunners) if n is not None]
        is_merged |= lost in gains or (len(gone) > 1 and lost <= max(gains, default=0))
        if are_oldest := bool(gone) and self._are_oldest(gone, kept, ages):
            self.window = len({ages[n][0] for n in kept})
        if not gone or is_merged or (is_balanced and "table" in self._store.facts):
            return
        longest = ROLLED_LENGTH * max([*new, *(rows[n] for n in kept)], default=0)
        is_balanced |= len(gone) <= len(new) and max(rows[n] for n in gone) <= longest
        # The files of one night may go, whatever their size. Those of the first are a history.
        nights = {ages[n][0] for n in gone}
        is_balanced |= len(nights) == 1 and 1 not in nights and set(self.kinds.values()) != {OLD}
        is_balanced |= bool(new) and min(window, self.window) > 1 >= abs(self.window - window)
        if is_balanced and are_oldest:
            return
        names = [self._store.mask(place) for n in gone if "/" in (place := str(earlier[n].place))]
        yield Alert(
            "gone",
            f"{len(gone):,} of {plural(len(earlier), 'file')} {'are' if gone[1:] else 'is'} gone, "
            f"with {lost:,} of the {sum(rows):,} records{': ' * bool(names)}{some_of(names)}.",
        )

    def shortened(self) -> Iterator[Alert]:
        """Report files that have lost rows, as in a broken export."""
        if "table" in self._store.facts:
            return
        losses, new = {}, sum(s.rows for s, f in self._each() if self.kinds[f.identity] == NEW)
        heads, earlier = self._tonight.heads, self._published.heads
        alike = {
            file for old, file in self.successors.items() if earlier.get(old) == heads.get(file)
        }
        moved = set() if self.start_alike else self.kinds.keys() - alike
        following = [*self._files[1:], *self._files[-1:]]
        for source, file, copy, before, after in self._each(
            self._copies, self._forerunners, following
        ):
            if copy is None and before is not None and not source.filtered:
                rows = self._rows[self._earlier[before].identity]
                allowed = max(ERASED_SHARE * rows, ERASED_ROWS)
                if source.rows and moved & {file.identity, after.identity}:
                    # The rows may be others, or divided anew. But a part that `ingest` made starts
                    # otherwise when its first export goes, which only a moving window excuses.
                    is_part = LASTING_PART.search(source.name)
                    allowed = max(allowed, ROLLED_ROWS * new) if is_part else rows
                if rows - source.rows > allowed:
                    losses[self._store.mask(source.name)] = rows - source.rows
        if losses:
            yield Alert(
                "gone",
                f"{sum(losses.values()):,} records are gone from {plural(len(losses), 'file')} "
                f"that became shorter: {some_of(list(losses))}.",
            )

    @functools.cached_property
    def _alike(self) -> list[list[int]]:
        """The groups of tonight's files whose lengths and first risks agree."""
        heads, firsts, groups = self._tonight.heads, dict[Any, int](), dict[int, list[int]]()
        for number, (source, file) in enumerate(self._each()):
            look = source.rows, heads.get(file.identity)
            if file.content and (first := firsts.setdefault(look, number)) != number:
                groups.setdefault(first, [first]).append(number)
        return list(groups.values())

    def _find_repeats(self) -> list[tuple[Source, Source]]:
        """Pair each new file that repeats another with that one."""
        numbers, seen, repeats = sorted(itertools.chain(*self._alike)), dict[Any, Source](), []
        sources = [self._store.sources[n] for n in numbers]
        found = _signs([self._files[n] for n in numbers], [s.rows for s in sources], self._tonight)
        files = zip(sources, (self._copies[n] for n in numbers), found, strict=True)
        for source, copy, signs in sorted(files, key=lambda facts: facts[1] is None):
            firsts = [seen.setdefault(sign, source) for sign in signs]
            others = [first for first in firsts if first is not source and copy is None]
            repeats += [(source, first) for first in others[:1]]
        return repeats

    def _are_oldest(self, gone: list[int], kept: list[int], ages: list[list[int]]) -> bool:
        """An age is a night and a time. Files of one night may instead be in order by name."""
        if not kept or max(ages[n] for n in gone) < min(ages[n] for n in kept):
            return True
        folders = [str(file.place).rpartition("/")[0] for file in self._earlier]
        ranked = sorted((ages[n][0], n) for n in kept)
        firsts = {folders[n]: (night, n) for night, n in reversed(ranked)}
        return all((ages[n][0], n) < firsts.get(folders[n], ranked[0]) for n in gone)

    def _find_copies(self) -> list[int | None]:
        """Return the earlier file with each one's content. One that stayed in place comes first."""
        unmatched = collections.defaultdict[str | None, dict[str | None, int]](dict)
        for number, file in enumerate(self._earlier):
            if file.content:
                unmatched[file.content][file.place] = number
        stayed = [unmatched[file.content].pop(file.place, None) for file in self._files]
        return [
            moved.popitem()[1] if copy is None and (moved := unmatched[file.content]) else copy
            for file, copy in zip(self._files, stayed, strict=True)
        ]

    def _each(self, *facts: Sequence[Any]) -> Iterator[Any]:
        return zip(self._store.sources, self._files, *facts, strict=True)


def _footer(file: KnownFile) -> str:
    """The content of a file covers its partition folders, which a copy may not share."""
    return str(file.content).partition("-{")[0]


def _signs(files: list[KnownFile], rows: list[int], parts: ByFile) -> list[list[Any]]:
    """Two files that share a sign hold the same records.

    Their lengths and first risks agree, and so do their footers or their first kept values.
    """
    heads, kept, signs = parts.heads, parts.kept_heads, []
    for file, length in zip(files, rows, strict=True):
        tokens = (_footer(file), kept.get(file.identity)) if file.content and length else ()
        signs.append([(length, heads.get(file.identity), token) for token in tokens if token])
    return signs
