"""Choose the columns of a partition that the page decoder takes, and load their pages."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oddsmill.kernels.arrays import Bytes
from oddsmill.kernels.pages import layouts
from oddsmill.sources.needs import Use
from oddsmill.sources.parquet import listing
from oddsmill.sources.parquet.expanding import CODECS, OF_KERNELS, open_pages
from oddsmill.sources.parquet.files import ParquetSource
from oddsmill.sources.partitions import Partition
from oddsmill.system.stages import stage

# Past this, a column of a partition goes to Polars.
MOST_BYTES = 128 << 20
# Opening small files again for each group of columns would cost more than reading them.
READ_AT_ONCE = 8 << 20
# A column of numbers or kept values whose chunks are this long is streamed: kernels read each page
# as they come to it, so it never leaves the cache. Its files stay open meanwhile.
STREAMED_CHUNK, MOST_OPEN_FILES = 1 << 15, 8

OTHER_TYPE = "It holds {}. Write numbers as integers or floats, and levels or ids as text."
OTHER_CODEC = "Its codec is not snappy, zstd, gzip or LZ4_RAW. Write it with snappy."
OTHER_PAGES = (
    "Its pages are too long, or neither plain nor dictionary-coded. Write it with pyarrow's or "
    "Polars' default settings, or in DuckDB with PARQUET_VERSION V1."
)
CONVERTED = (
    "It must be converted first. Store numbers as integers or floats and not as text, and give a "
    "kept column one type in all files."
)


class Paged(NamedTuple):
    """The pages of some columns, where each one's begin, and the memory that they point at."""

    uses: Sequence[Use]
    firsts: Sequence[int]
    pages: layouts.Pages
    held: Any


NO_PAGES = Paged((), (), np.zeros(0, layouts.PAGE), None)


class PageDecoder:
    """Takes the columns that it can, and checks the others before Polars reads them."""

    def __init__(self, partition: Partition, enabled: bool) -> None:
        self._partition = partition
        # About how many bytes each column takes, of those that are taken.
        self.sizes: dict[str, int] = {}
        self._streamed: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._decoded: set[str] = set()
        self._checked: set[str] = set()
        self._chunks: dict[str, layouts.Chunks] = {}
        self._stored: Bytes | None = None
        if not isinstance(partition.pieces[0].source, ParquetSource):
            return
        chunks, names = listing.partition_chunks(partition), partition.needs.columns
        if enabled and partition.pieces[1:] and 0 < chunks["size"].sum() <= READ_AT_ONCE:
            with stage("read"):
                self._stored = listing.read_chunks(partition, chunks)
        numbers, firsts = np.unique(chunks["column"], return_index=True)
        if not len(firsts):
            return
        rows = chunks["rows"] - np.maximum(chunks["first_row"] + chunks["rows"] - partition.rows, 0)
        shares = (rows + np.minimum(chunks["first_row"], 0)) / chunks["rows"]
        sizes = np.add.reduceat(np.maximum(chunks["size"], chunks["full_size"]) * shares, firsts)
        opaque = np.logical_or.reduceat(chunks["type"] == layouts.OPAQUE, firsts)
        packed = np.logical_and.reduceat(np.isin(chunks["codec"], CODECS), firsts)
        simple = np.logical_and.reduceat(np.isin(chunks["codec"], OF_KERNELS), firsts)
        simple &= self._stored is None and len(partition.pieces) <= MOST_OPEN_FILES
        facts = (each.tolist() for each in (numbers, firsts, sizes, opaque, packed, simple))
        ends = [*firsts[1:].tolist(), len(chunks)]
        for number, first, size, is_opaque, has_codec, is_simple, end in zip(
            *facts, ends, strict=True
        ):
            name = names[number]
            self._chunks[name] = chunks[first:end]
            if is_opaque:
                self._reasons[name] = OTHER_TYPE.format(partition.kinds[name].split()[0])
            elif not has_codec:
                self._reasons[name] = OTHER_CODEC
            elif enabled:
                self.sizes[name] = int(size)
                if is_simple and size >= STREAMED_CHUNK * (end - first):
                    self._streamed.add(name)

    def takes(self, column: str) -> bool:
        """Go by the footer. A column's pages can still show that Polars must read it."""
        return column in self.sizes

    def streams(self, use: Use) -> bool:
        return use.column in self._streamed and not use.as_levels

    def load(self, uses: Sequence[Use]) -> Paged:
        """Return the pages of those columns that it takes."""
        partition, uses = self._partition, [use for use in uses if self.takes(use.column)]
        if not uses:
            return NO_PAGES
        with stage("read"):
            chunks = self._joined([use.column for use in uses])
            chunks["use"] = np.arange(len(uses)).repeat([len(self._chunks[u.column]) for u in uses])
            chunks = listing.narrow(partition, chunks) if self._stored is None else chunks
            columns = chunks["use"]
            sizes = np.bincount(columns, np.maximum(chunks["size"], chunks["full_size"]))
            chunks["handled"] = sizes[columns] <= MOST_BYTES
            if chunks["handled"].all():
                stored, is_streamed = self._stored, np.array(list(map(self.streams, uses)))
                files = listing.leave_in_files(partition, chunks, is_streamed[columns])
                stored = listing.read_chunks(partition, chunks) if stored is None else stored
                pages = listing.list_pages(partition, stored, chunks)
                with stage("decompress"):
                    held = open_pages(partition, stored, chunks, pages)
        if not chunks["handled"].all():
            for name in {uses[number].column for number in columns[chunks["handled"] == 0]}:
                self._reasons[name] = OTHER_PAGES
                del self.sizes[name]
            return self.load(uses)
        self._decoded.update(use.column for use in uses)
        firsts = columns[pages["chunk"]].searchsorted(np.arange(len(uses)))
        return Paged(uses, firsts.tolist(), pages, (held, files))

    def check(self, columns: Sequence[str]) -> None:
        """Check the columns that Polars is about to read."""
        if names := [c for c in columns if c in self._chunks and c not in self._checked]:
            self._checked.update(names)
            with stage("read"):
                if self._stored is None:
                    listing.check_chunks(self._partition, self._joined(names))
                else:
                    listing.list_pages(self._partition, self._stored, self._joined(names))

    def chunk_counts(self) -> collections.Counter[str]:
        """Count the chunks by who read them. One that is cut between partitions is the first's."""
        counts = collections.Counter(pages=0, polars=0)
        for name in self._decoded | self._checked:
            chunks, reader = self._chunks[name], "polars" if name in self._checked else "pages"
            counts[reader] += len(chunks) - int(chunks["first_row"][0] < 0)
        return counts

    def advice(self) -> dict[str, str]:
        """Say why Polars has read each column that it has, and how to write it instead."""
        return {n: self._reasons.get(n, CONVERTED) for n in self._chunks if n in self._checked}

    def _joined(self, columns: Sequence[str]) -> layouts.Chunks:
        # NumPy joins plain integers much faster than records.
        tables = [self._chunks[column].view(np.int64) for column in columns]
        return np.concatenate(tables).view(layouts.CHUNK)
