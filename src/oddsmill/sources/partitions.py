"""Cut a store into partitions: runs of rows that one worker handles at a time."""

from __future__ import annotations

import contextlib
import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import ConstIntegers, Integers
from oddsmill.kernels.pages import layouts
from oddsmill.sources.ahead import Fetch
from oddsmill.sources.needs import Needs
from oddsmill.sources.source import Piece, reader_errors
from oddsmill.system.imports import pl

if TYPE_CHECKING:
    from oddsmill.sources.store import Store

FEWEST_ROWS = 1 << 16
# A partition has a fixed cost, so none shrinks below this part of a worker's rows.
SMALLEST_SHARE = 6
MOST_FILES = 128
# A cut repeats some reading, so a block or a file is cut only past this many full partitions.
# The product with `partition_rows` must stay below the 2**23 rows that the kernels' totals allow.
LONGEST_BLOCK = 2
# Of kept columns or of text. A worker holds about three copies: as stored, as read and as written.
PARTITION_BYTES = 24 << 20
CODE_BYTES = 4
# A file is known again by so many of its first rows, which must lie in one partition.
HEAD_ROWS = 256


class Partition:
    """Consecutive rows of sources with one layout."""

    # Its place among the partitions of a whole store, and that of its first row.
    number = first_row = 0
    earlier: Any = None  # what an earlier pass made of these rows, for a reducer to build on

    def __init__(self, pieces: Sequence[Piece], needs: Needs) -> None:
        self.pieces, self.needs = pieces, needs
        self.bounds = [0, *itertools.accumulate(piece.rows for piece in pieces)]
        self.rows = self.bounds[-1]
        self.types, self.kinds = pieces[0].source.types, pieces[0].source.kinds
        self.is_columnar = pieces[0].source.is_columnar

    def slice(self, start: int, stop: int) -> Partition:
        pieces = [
            Piece(piece.source, piece.start + max(start - at, 0), piece.stop - max(end - stop, 0))
            for piece, (at, end) in zip(self.pieces, itertools.pairwise(self.bounds), strict=True)
            if at < stop and end > start
        ]
        return Partition(pieces, self.needs)

    def trace(self, rows: ConstIntegers) -> tuple[Integers, Integers]:
        """Return the piece of each of the partition's rows, and its row in that piece's file."""
        pieces = np.searchsorted(self.bounds, rows, side="right") - 1
        shifts = np.array([piece.start for piece in self.pieces]) - self.bounds[:-1]
        found = rows + shifts[pieces]
        for number, piece in enumerate(self.pieces):
            if piece.source.has_deleted_rows:
                found[pieces == number] = piece.source.stored_rows(found[pieces == number])
        return pieces, found

    def superseded(self) -> Integers:
        marked = (
            piece.source.superseded.within(piece.start, piece.stop) + at
            for piece, at in zip(self.pieces, self.bounds, strict=False)
        )
        return np.concatenate(list(marked))

    @property
    def names(self) -> list[str]:
        return [piece.source.name for piece in self.pieces]

    @property
    def locations(self) -> list[str | None]:
        return [piece.source.location for piece in self.pieces]

    def fetch(self) -> list[Fetch]:
        pieces = () if self.earlier else self.pieces  # Those are seldom read, and then on demand.
        distant = (piece for piece in pieces if piece.source.is_distant)
        return [fetch for p in distant for fetch in p.source.fetch(p.start, p.stop)]

    def read(self, columns: Sequence[str]) -> dict[str, pl.Series]:
        """Read columns through Polars, or from partition folders where the files lack them."""
        held = [column for column in columns if column in self.types]
        found = self.pieces[0].source.read_pieces(self.pieces, held).to_dict() if held else {}
        return {
            name: found[name].ext.storage() if name in found else self._from_folders(name)
            for name in columns
        }

    def arrays(self, columns: Sequence[str]) -> dict[str, list[pa.Array]]:
        """Return the chunks of those columns that the sources hold in Arrow's buffers."""
        changed = {name for piece in self.pieces for name in piece.source.wrapping.changed}
        held = [column for column in columns if column in self.types and column not in changed]
        found = self.pieces[0].source.read_arrow_pieces(self.pieces, held) if held else {}
        return {name: each for name, each in found.items() if sum(map(len, each)) == self.rows}

    def damage(self, piece: int, column: str, verdict: int = layouts.BAD_VALUES) -> InputError:
        cause = f"in the column {column!r}, {layouts.DAMAGE[verdict]}"
        return self.pieces[piece].source.damaged(cause)

    @contextlib.contextmanager
    def as_text(self, column: str) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError, pa.ArrowInvalid):
            raise self.not_text(column) from None

    def not_text(self, column: str) -> InputError:
        """Return the error for bytes that are not UTF-8, naming the file that holds them."""
        source = self.pieces[self.first_unreadable(column)].source
        return InputError(
            f"The column {column!r} of {source.name} is not UTF-8 text. "
            "Convert it, or restore the file if it is damaged."
        )

    def first_unreadable(self, column: str) -> int:
        """Return the piece that a column's fault lies in: the last, if all others can be read."""
        for number, piece in enumerate(self.pieces[:-1]):
            try:
                piece.read([column]).cast(pl.String)
            except reader_errors(InputError):
                return number
        return len(self.pieces) - 1

    def folder_values_of(self, column: str) -> list[str | None]:
        return [piece.source.folder_values.get(column) for piece in self.pieces]

    def _from_folders(self, column: str) -> pl.Series:
        values = pl.Series(column, self.folder_values_of(column), pl.String)
        numbers = np.arange(len(self.pieces), dtype=np.uint32)
        return values.gather(numbers.repeat(np.diff(self.bounds)))


def plan_partitions(store: Store, workers: int, taper: bool = True) -> list[Partition]:
    """Pack the store's blocks, in order, into partitions."""
    whole = [Piece(source, 0, source.rows) for source in store.sources]
    partitions, rows = pack([whole], store.needs, workers, taper)[0], 0
    for number, partition in enumerate(partitions):
        partition.number, partition.first_row, rows = number, rows, rows + partition.rows
    return partitions


def pack(
    stretches: Sequence[Sequence[Piece]],
    needs: Needs,
    workers: int,
    taper: bool = True,
    most_files: int = MOST_FILES,
    cuts_blocks: bool = False,
    joins_whole_files: bool = False,
    even_rows: int = 0,
) -> list[list[Partition]]:
    """Return the partitions of each stretch of consecutive pieces.

    If they `taper` towards the end, workers finish together and little is left to sync.
    A pass that reads no more of a block than it needs, `cuts_blocks` to even out the work.
    Unless it `joins_whole_files` only, each partition may share a file with the next, and so link
    all files of the store. With `even_rows`, all come as near to that length as the files allow.
    """
    rows, size, share, left = 0, 0, 0, sum(piece.rows for stretch in stretches for piece in stretch)
    fewest = -(-left // -(-left // FEWEST_ROWS)) if left else 1  # so that a few are equal
    fair, packed = max(-(-left // workers), fewest), []
    least, most_bytes = max(fair // SMALLEST_SHARE, fewest), LONGEST_BLOCK * PARTITION_BYTES
    for stretch in stretches:
        partitions: list[list[Piece]] = []
        for block, width in _blocks(stretch, needs, fair):
            source, last, coming = block.source, partitions[-1] if partitions else [], block.rows
            goes_on, is_open = last and last[-1].source is source, rows < share
            if joins_whole_files and goes_on:
                is_open |= len(last) > 1
            elif joins_whole_files and last:
                coming = source.rows
                is_open = rows + coming // 2 <= share if even_rows else is_open
                is_open = is_open and not last[0].start
            fits = last and is_open and rows + coming <= source.partition_rows
            with_rest = size + width * (source.rows - block.start)
            stays_whole = goes_on and not last[-1].start and with_rest <= most_bytes
            fits = fits and (stays_whole or size + width * coming <= PARTITION_BYTES)
            if fits and goes_on:
                last[-1] = Piece(source, last[-1].start, block.stop)
            elif fits and len(last) < most_files and last[-1].source.layout == source.layout:
                last.append(block)
            else:
                partitions.append([block])
                rows, size, left = 0, 0, left - rows
                share = max(left // (2 * workers) if taper else fair, least)
                share = -(-left // max(round(left / even_rows), 1)) if even_rows else share
            rows, size = rows + block.rows, size + width * block.rows
        packed.append([Partition(pieces, needs) for pieces in partitions])
    loads = [0] * workers
    return [list(_evened(some, loads, fair)) for some in packed] if cuts_blocks else packed


def _evened(partitions: Sequence[Partition], loads: list[int], fair: int) -> Iterator[Partition]:
    """Cut a partition that would take its worker well past a `fair` number of rows.

    `loads` is a heap of the rows that each worker has been given.
    """
    for rest in partitions:
        is_whole = rest.pieces[0].source.is_compressed
        while not is_whole and FEWEST_ROWS <= (room := fair - loads[0]) <= rest.rows - FEWEST_ROWS:
            room = next((at for at in rest.bounds[1:] if 0 <= room - at < HEAD_ROWS), room)
            yield rest.slice(0, room)
            rest = rest.slice(room, rest.rows)
            heapq.heapreplace(loads, fair)
        yield rest
        heapq.heapreplace(loads, loads[0] + rest.rows)


def _blocks(pieces: Sequence[Piece], needs: Needs, fair: int) -> Iterator[tuple[Piece, int]]:
    """Yield the pieces' blocks, cut if they are too long, each with the bytes of one row."""
    # A kept column that is read as levels too is held as codes.
    plain = [column for column in needs.kept if column not in needs.optional]
    codes = CODE_BYTES * (len(needs.kept) - len(plain))
    for source, first, end in pieces:
        widths, bounds = source.row_bytes(plain), source.bounds
        for block in source.blocks(first, end):
            start, width = max(bounds[block], first), widths[block] + codes
            rows = min(bounds[block + 1], end) - start
            longest = min(LONGEST_BLOCK * source.partition_rows, fair)
            if width * rows > LONGEST_BLOCK * PARTITION_BYTES and not source.is_compressed:
                longest = min(longest, max(PARTITION_BYTES // width, 1))
            for part in range(parts := -(-rows // longest)):
                stop = start + rows * (part + 1) // parts
                yield Piece(source, start + rows * part // parts, stop), width
