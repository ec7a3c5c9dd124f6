"""What a run's parts tell of each file, whether or not files share them."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import xxhash

from oddsmill.engine.account import Account
from oddsmill.kernels.arrays import Floats
from oddsmill.results.parts import read_part
from oddsmill.scoring.ledger import Entry
from oddsmill.scoring.tally import UNREAD, head_of

Identities = Collection[str | None]
KEPT_ROWS = 16


class ByFile:
    """Files are named by their identities."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries

    @functools.cached_property
    def heads(self) -> dict[str | None, int]:
        """The digest of each file's first risks."""
        return self._digests("heads")

    @property
    def kept_heads(self) -> dict[str | None, int]:
        """The digest of each file's first kept values, where it has been taken."""
        return {file: head for file, head in self._digests("kept_heads").items() if head != UNREAD}

    @functools.cached_property
    def checksums(self) -> dict[str | None, int]:
        """The checksum of all of each file's risks, where its parts have one."""
        found: dict[str | None, int] = {}
        for entry in self.entries:
            for file, own in zip(entry.identities, entry.tally.get("checksums", ()), strict=False):
                found[file] = (found.get(file, 0) + own) % (1 << 64)
        return found

    def holding(self, files: Identities) -> Iterator[Entry]:
        """Yield the entries that have rows of any of these files."""
        return (entry for entry in self.entries if any(p[0] in files for p in entry.pieces))

    def account(self, files: Identities, names: Mapping[str | None, str | None]) -> Account:
        """`names` are those that a message may give for the files."""
        total = Account()
        for entry in self.holding(files):
            if all(identity in files for identity, _, _ in entry.pieces):
                total.add(Account.from_json(entry.tally))
                continue
            total.rows += sum(stop - start for file, start, stop in entry.pieces if file in files)
            for piece, column, reason, rows in entry.tally.get("faults", ()):
                if (file := entry.pieces[piece][0]) in files:
                    total.causes[column, reason] += rows
                    total.first_files.setdefault((column, reason), names.get(file))
        return total

    def risks(self, files: Identities, column: str) -> dict[str | None, Floats]:
        """Read these files' risks back from their parts."""
        found = collections.defaultdict[str | None, list[Floats]](list)
        for entry in self.holding(files):
            risks = read_part(entry.folder, entry.scores)[column].to_numpy()
            for file, start, stop in entry.pieces:
                found[file].append(risks[: stop - start])
                risks = risks[stop - start :]
        return {file: np.concatenate(own) for file, own in found.items() if file in files}

    def complete(self, files: Identities, column: str) -> None:
        """A folder of 0.1.0 has no heads, and no faults by file. Read them from its parts."""
        for entry in ByFile([e for e in self.entries if "heads" not in e.tally]).holding(files):
            # Another model has another column, and finding damage is left to `verify`.
            with contextlib.suppress(KeyError, OSError, ValueError):
                table, *rejected = (read_part(entry.folder, part) for part in entry.parts)
                ends = np.cumsum([stop - start for _, start, stop in entry.pieces])
                pieces = zip(entry.pieces, np.split(table[column].to_numpy(), ends), strict=False)
                entry.tally["heads"] = [0 if piece[1] else head_of(own) for piece, own in pieces]
                for listed in rejected:
                    owners = ends.searchsorted(np.flatnonzero(table[column].is_null()), "right")
                    causes = (listed[name].to_pylist() for name in ("column", "reason"))
                    faults = collections.Counter(zip(owners.tolist(), *causes, strict=True))
                    entry.tally["faults"] = [[*fault, rows] for fault, rows in faults.items()]

    def unread(self, files: Identities) -> list[Entry]:
        """Return the entries of which `read_kept_heads` would read the parts."""
        return [entry for entry in self.holding(files) if any(_unread(entry, files))]

    def read_kept_heads(self, files: Identities, columns: Sequence[str]) -> None:
        """Digest these files' first kept values. Their entries keep that for later nights."""
        for entry in self.unread(files):
            try:
                kept = read_part(entry.folder, entry.scores).select(columns).columns
            except (OSError, ValueError):  # Finding damage is left to `verify`.
                continue
            for piece, first, rows in list(_unread(entry, files)):
                cells = (column[first : first + min(rows, KEPT_ROWS)] for column in kept)
                text = "".join(_spelled(own.combine_chunks()) for own in cells)
                digest = xxhash.xxh3_64_intdigest(text.encode()) >> 12
                entry.tally["kept_heads"][piece] = UNREAD + 1 + digest

    def _digests(self, kind: str) -> dict[str | None, int]:
        pairs = (zip(e.identities, e.tally.get(kind, ()), strict=False) for e in self.entries)
        return {identity: head for identity, head in itertools.chain(*pairs) if head}


def _spelled(cells: pa.Array) -> str:
    """A dictionary holds the values of the part's other files too."""
    return str(cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells)


def _unread(entry: Entry, files: Identities) -> Iterator[tuple[int, int, int]]:
    """Yield the number of each such piece, its first row in the part, and its length."""
    first, heads = 0, entry.tally["kept_heads"]
    for piece, ((file, start, stop), head) in enumerate(zip(entry.pieces, heads, strict=False)):
        if head == UNREAD and file in files:
            yield piece, first, stop - start
        first += stop - start
