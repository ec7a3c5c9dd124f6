"""Which of tonight's files are new, rewritten, repeated or gone.

Files are told apart by content here, so one that was moved, renamed or touched is not new.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from oddsmill.engine.account import Account
from oddsmill.figures.wording import plural
from oddsmill.scoring.alerts import Alert, some_of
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
        self._published, self._rows = ledger.published, collections.Counter[str | None]()
        for identity, start, stop in (piece for entry in self._published for piece in entry.pieces):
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
        self._untouched = [name for name in self._rows if name and self.kinds.get(name) == OLD]
        self._share_fates(())

    def settle(self, entries: Sequence[Entry], is_scored_alike: bool) -> None:
        """A file's first risks show whether it has changed."""
        self._entries, heads, earlier = entries, _heads(entries), _heads(self._published)
        self._untouched *= is_scored_alike  # Under another model, any file may have new faults.
        for source, file, copy in self._each(self._copies):
            if copy is not None and is_scored_alike:
                before = self._earlier[copy].identity
                head = earlier.get(before)
                if head and head == heads.get(file.identity):
                    if self._rows[before] == source.rows:
                        self.kinds[file.identity] = OLD
                elif head and before != file.identity:
                    self.kinds[file.identity] = REWRITTEN
        self._share_fates(entries)
        successors = self._successors
        self.replaced = [
            entry
            for entry in self._published
            if any(
                self.kinds[successors[i]] == REWRITTEN for i in entry.identities if i in successors
            )
        ]
        rewritten = _heads(self.entries(REWRITTEN)).values()
        self.start_alike = sorted(_heads(self.replaced).values()) == sorted(rewritten)

    def entries(self, kind: int) -> list[Entry]:
        return [entry for entry in self._entries if self.kinds[entry.identities[0]] == kind]

    def carried(self, earlier: Sequence[Any], fresh: Sequence[Any]) -> list[Any]:
        """Return a fact for each file: that of its earlier copy, or else the `fresh` one."""
        pairs = zip(self._copies, fresh, strict=True)
        return [fact if copy is None or not earlier else earlier[copy] for copy, fact in pairs]

    def check_rejected(self, limit: float) -> None:
        """Apply `max_rejected` to the new files, and to the rewritten or to what they gained."""
        new, rewritten, replaced = (
            _account(entries)
            for entries in (self.entries(NEW), self.entries(REWRITTEN), self.replaced)
        )
        gained, judged = dataclasses.replace(rewritten), [new]
        gained.causes = rewritten.causes - replaced.causes
        if self.start_alike and rewritten.rows > replaced.rows:
            gained.rows -= replaced.rows
            new.add(gained)
        elif rewritten.at_fault > replaced.at_fault:  # With no more faults, it brings no new ones.
            # The files that only share a part with a rewritten one must not dilute its faults.
            gained.rows -= sum(self._rows[n] for n in self._untouched if self.kinds[n] == REWRITTEN)
            judged += [rewritten, gained]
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
            repeats = {source.identity for source, _ in copies}
            for entry in self.entries(NEW):
                if repeats.issuperset(entry.identities):
                    self.kinds |= dict.fromkeys(entry.identities, OLD)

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
        """Report files that start as they did and have lost rows, like a broken export.

        A part that `ingest` made may also lose its first export, unless a window has moved.
        """
        if "table" in self._store.facts:
            return
        losses, new = {}, sum(entry.scores["rows"] for entry in self.entries(NEW))
        for source, _, copy, before in self._each(self._copies, self._forerunners):
            if copy is None and before is not None and not source.filtered:
                rows = self._rows[self._earlier[before].identity]
                is_part = (
                    LASTING_PART.search(source.name) and rows - source.rows > ROLLED_ROWS * new
                )
                is_shorter = rows - source.rows > max(ERASED_SHARE * rows, ERASED_ROWS)
                if is_shorter and (self.start_alike or is_part):
                    losses[self._store.mask(source.name)] = rows - source.rows
        if losses:
            yield Alert(
                "gone",
                f"{sum(losses.values()):,} records are gone from {plural(len(losses), 'file')} "
                f"that became shorter: {some_of(list(losses))}.",
            )

    def _find_repeats(self) -> list[tuple[Source, Source]]:
        """Pair each new file that repeats another with that one."""
        rows, seen, repeats = [s.rows for s in self._store.sources], dict[Any, Source](), []
        files = self._each(self._copies, _signs(self._files, rows, self._entries))
        for source, _, copy, signs in sorted(files, key=lambda facts: facts[2] is None):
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

    @property
    def _successors(self) -> dict[str | None, str | None]:
        pairs = zip(self._forerunners, self._files, strict=True)
        return {self._earlier[n].identity: file.identity for n, file in pairs if n is not None}

    def _share_fates(self, entries: Sequence[Entry]) -> None:
        """Files that share a part share its counts, so a rewritten one takes the others along.

        That holds for the published parts and for tonight's `entries`. A file may lie in several.
        """
        names = self._successors
        published = ([names[i] for i in e.identities if i in names] for e in self._published)
        parts = collections.defaultdict[str | None, list[list[str | None]]](list)
        for shared in itertools.chain(published, (entry.identities for entry in entries)):
            for identity in shared:
                parts[identity].append(shared)
        rewritten = [identity for identity, kind in self.kinds.items() if kind == REWRITTEN]
        while rewritten:
            for shared in parts[rewritten.pop()]:
                while shared:
                    if self.kinds[identity := shared.pop()] != REWRITTEN:
                        self.kinds[identity] = REWRITTEN
                        rewritten.append(identity)

    def _each(self, *facts: Sequence[Any]) -> Iterator[Any]:
        return zip(self._store.sources, self._files, *facts, strict=True)


def _heads(entries: Sequence[Entry], kind: str = "heads") -> dict[str | None, int]:
    """Return the digest of each file's first risks, or of its first kept values."""
    pairs = (zip(e.identities, e.tally.get(kind, ()), strict=False) for e in entries)
    return {identity: head for identity, head in itertools.chain(*pairs) if head}


def _signs(files: list[KnownFile], rows: list[int], entries: Sequence[Entry]) -> list[list[Any]]:
    """Two files that share a sign hold the same records.

    Their lengths and first risks agree, and so do their footers or their first kept values.
    """
    heads, signs = _heads(entries), []
    kept = _heads(entries, "kept_heads")
    for (identity, _, content), length in zip(files, rows, strict=True):
        # The content of a file covers its partition folders, which a copy may not share.
        tokens = (content.partition("-{")[0], kept.get(identity)) if content and length else ()
        signs.append([(length, heads.get(identity), token) for token in tokens if token])
    return signs


def _account(entries: Sequence[Entry]) -> Account:
    total = Account()
    for entry in entries:
        total.add(Account.from_json(entry.tally))
    return total
