"""What every kind of input provides: its columns, its row count, and any range of its rows."""

from __future__ import annotations

import abc
import bisect
import contextlib
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Bytes, Integers
from oddsmill.sources.needs import Needs
from oddsmill.sources.text.options import TextOptions
from oddsmill.sources.types import NESTED, TEXTS, kinds_of
from oddsmill.sources.wrapped import Wrapping, polars_type
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import pl

if TYPE_CHECKING:
    from oddsmill.sources.ahead import Fetch
    from oddsmill.sources.objects.reading import StoredObject

ARROW_ERRORS = (OSError, UnicodeError, pa.ArrowException)
LABELLED_ROWS = 1 << 16
UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
# What a number or a date takes. Text and lists take that, and their content.
CELL_BYTES, VARYING = 8, {*TEXTS, *NESTED, "Binary"}
SAMPLED_ROWS, ROWS_PER_SAMPLE, MOST_SAMPLES = 256, 1 << 16, 8


Chunks = Sequence[pa.Array]


def reader_errors(*others: type[Exception]) -> tuple[type[BaseException], ...]:
    """A Rust panic in Polars is no Exception."""
    return *ARROW_ERRORS, *others, pl.exceptions.PolarsError, pl.exceptions.PanicException


def expanded_bytes(frame: pl.DataFrame) -> int:
    """Return a frame's size once each of its repeated texts is written out, as in a result."""
    texts = (pl.Categorical, pl.Enum)
    return int(sum((c.cast(pl.String) if c.dtype in texts else c).estimated_size() for c in frame))


class Marks(NamedTuple):
    """Some of a source's rows, as a bit for each."""

    total: int = 0
    bits: Bytes = np.zeros(0, np.uint8)

    def within(self, start: int, stop: int) -> Integers:
        """Return the marked rows of a range, counted from its start."""
        marks = np.unpackbits(self.bits[start // 8 : stop // 8 + 1])
        return np.flatnonzero(marks[start % 8 :][: stop - start].view(np.bool_))

    def digest(self, start: int, stop: int) -> str:
        """Return a digest of the marks in a range, or nothing if it has none."""
        if not self.total:
            return ""
        bits = self.bits[start // 8 : -(-stop // 8)].copy()
        bits[0] &= 0xFF >> start % 8
        bits[-1] &= 0xFF << -stop % 8 & 0xFF
        return xxhash.xxh3_128_hexdigest(bits.data) if bits.any() else ""


class Source(abc.ABC):
    """A file, a frame or a table. Its rows lie in blocks that can be read separately.

    A kind of source sets `types` and `bounds`, and has `read`. The rest have defaults.
    """

    # Set so that a partition's columns fit in a small, fixed amount of memory.
    partition_rows: int = 1 << 17
    # If columns cost as little one by one as together, only a few are held at a time.
    is_columnar: ClassVar[bool] = False
    # If so, every cell is text, and only its values show what a column holds.
    is_untyped: ClassVar[bool] = False

    types: Mapping[str, pl.DataType]
    bounds: list[int]  # the first row of each block, then the number of rows
    wrapping = Wrapping()
    # If so, any row costs its whole block to unpack, and cutting a block would save no memory.
    is_compressed = False
    # If so, what it has read can change later, as a mapped file can. A result needs a copy.
    lends_memory = False
    is_frame = False  # if so, `read_arrow` gives what is in memory already
    modified = 0  # the time of its file in nanoseconds, if that is known
    filtered = 0  # rows that a filter has left out, beside `rows`
    superseded = Marks()  # rows whose key a later row has, once `score` has found them
    batch_type: ClassVar[Any] = None  # in place of `Batch`, if its columns come from another's
    has_deleted_rows = False  # in its file; see `stored_rows`
    folder_values: Mapping[str, str | None] = {}  # columns that hold one text in all rows
    # A file that the workers of a cluster must be able to see.
    path: Path | StoredObject | None = None

    def __init__(self, name: str, location: str | None = None) -> None:
        """Messages use the `name`. A result records the `location`, which a frame lacks."""
        self.name, self.location = name, location
        self.layout = object()  # sources with equal layouts can share a partition
        self.notes: list[str] = []

    @property
    def rows(self) -> int:
        return self.bounds[-1]

    @functools.cached_property
    def kinds(self) -> Mapping[str, str]:
        return kinds_of(self.types)

    @property
    def column_names(self) -> list[str]:
        """All that its records hold. A pandas index counts if it has a name, and fits the rows."""
        ranges = self.wrapping.named_ranges
        return [
            name
            for name in {**self.kinds, **ranges, **self.folder_values}
            if not UNNAMED_INDEX.fullmatch(name)
            if name not in ranges or len(ranges[name]) == self.rows
        ]

    @abc.abstractmethod
    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        """Return rows `start` to `stop` of columns that the source itself holds."""

    def read_arrow(self, columns: Sequence[str], start: int, stop: int) -> dict[str, Chunks]:
        """Do as `read` for the columns that lie in Arrow's buffers, where kernels can read them.

        Kernels check the places of texts and the indices into a dictionary, so nothing else need.
        """
        return {}

    def read_arrow_pieces(
        self, pieces: Sequence[Piece], columns: Sequence[str]
    ) -> dict[str, list[pa.Array]]:
        """Do as `read_arrow` for consecutive rows of this source and of others with its layout."""
        found: dict[str, list[pa.Array]] = {}
        for source, start, stop in pieces:
            for name, chunks in source.read_arrow(columns, start, stop).items():
                found.setdefault(name, []).extend(chunks)
        return found

    def read_coded(self, pieces: Sequence[Piece], columns: Sequence[str]) -> dict[str, pa.Array]:
        """Do as `read_pieces`, if the source finds each column's distinct values as it reads."""
        return {}

    @property
    def is_distant(self) -> bool:
        return not isinstance(self.path, Path | None)

    def fetch(self, start: int, stop: int, only: Sequence[str] = ()) -> list[Fetch]:
        """If it `is_distant`, ask for these rows, or `only` some of their columns, and return."""
        return []

    def for_needs(self, needs: Needs) -> Source:
        """Return the source for other roles of its columns. Only untyped text depends on them."""
        return self

    def for_model(self, needs: Needs, text: TextOptions) -> Source:
        """Return the source as it would be opened for another model, with the same rows."""
        return self

    def lacking(self, needs: Needs) -> list[str]:
        return [c for c in needs.required if c not in self.types and c not in self.folder_values]

    def read_pieces(self, pieces: Sequence[Piece], columns: Sequence[str]) -> pl.DataFrame:
        """Return consecutive rows of this source and of others with its layout."""
        frames = [piece.read(columns) for piece in pieces]
        return pl.concat(frame.select(columns) for frame in frames) if frames[1:] else frames[0]

    def row_bytes(self, kept: Sequence[str]) -> Sequence[int]:
        """Estimate, for each block, the bytes that the `kept` columns of a row take in memory."""
        sampled = [c for c in kept if self.kinds.get(c) in VARYING]
        count, widest = min(self.rows // ROWS_PER_SAMPLE + 1, MOST_SAMPLES), 0
        count = 1 if self.is_compressed else count
        if sampled and self.rows > SAMPLED_ROWS:
            for start in (
                (self.rows - SAMPLED_ROWS) * (2 * n + 1) // (2 * count) for n in range(count)
            ):
                sample = Piece(self, start, start + SAMPLED_ROWS).read(sampled)
                widest = max(widest, expanded_bytes(sample) // SAMPLED_ROWS)
        return [CELL_BYTES * len(kept) + widest] * (len(self.bounds) - 1)

    @functools.cached_property
    def categories(self) -> frozenset[str]:
        """The columns that declare categories: by their type, or by a label for each value."""
        head = Piece(self, 0, min(self.rows, LABELLED_ROWS))
        return self.wrapping.categories.union(
            name
            for name, wrapper in self.wrapping.wrappers.items()
            if head.rows and wrapper.covers(functools.partial(head.column, name))
        )

    @functools.cached_property
    def date_orders(self) -> set[str]:
        """The orders of day and month that its columns need. Only a file of text has one style."""
        return set()

    @property
    def identity(self) -> str | None:
        """A token for the place and the version. Without one, every night scores all rows."""
        return None

    @property
    def token(self) -> str | None:
        """The identity of what is stored, whatever is joined to it. A result records this."""
        return self.identity

    @property
    def content(self) -> str | None:
        """A token for the rows, which stays the same when they are moved."""
        return self.identity

    def extremes(self, column: str) -> tuple[pl.Series, pl.Series] | None:
        """Return bounds on the values in each block, if it has a note of them. Null is unknown."""
        return None

    def name_of(self, header: str) -> str:
        """Return the name by which the job knows a stored column."""
        return header

    def stored_rows(self, rows: Integers) -> Integers:
        """Return the places of its rows in the file, which may also hold deleted ones."""
        return rows

    def blocks(self, start: int, stop: int) -> range:
        """Return the blocks that hold these rows."""
        return range(bisect.bisect(self.bounds, start) - 1, bisect.bisect_left(self.bounds, stop))

    def polars_types(self, schema: pa.Schema, needs: Needs) -> dict[str, pl.DataType]:
        """Convert only the needed columns' types, since Polars lacks some of Arrow's."""
        self.wrapping = Wrapping.of(schema, needs.columns)
        names = schema.names
        types: dict[str, pl.DataType] = dict.fromkeys(names, pl.Unknown())
        for column in filter(types.__contains__, needs.columns):
            if names.count(column) > 1:
                raise InputError(f"{self.name} has two columns named {column!r}. Rename one.")
            stored = schema.field(column)
            try:
                types[column] = polars_type(stored)
            except reader_errors() as error:
                raise InputError(
                    f"The column {column!r} of {self.name} has the type {stored.type}, which "
                    "cannot be read. Convert it to text or numbers."
                ) from error
        return self.wrapping.types(types)

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise an error if the rows may have changed since the source was opened."""

    def damaged(self, cause: str) -> InputError:
        self.check_unchanged()
        return InputError(f"{self.name} is damaged: {cause}. Restore it, or write it again.")

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Turn a library's failure into an error that names this source."""
        try:
            yield
        except reader_errors() as error:
            if isinstance(error, OSError) and error.errno:
                raise InputError(f"Cannot read {self.name}: {error.strerror}.") from error
            words = " ".join(str(error).split("\n")[0].split())[:160].rstrip(".")
            if isinstance(error, NotImplementedError):
                raise InputError(
                    f"{self.name} has a type or an encoding that cannot be read, or is damaged: "
                    f"its reader reports {words!r}. Write it again with text and 64-bit numbers."
                ) from error
            raise self.damaged(f"its reader reports {words!r}") from error


class Piece(NamedTuple):
    """Rows `start` to `stop` of one source."""

    source: Source
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def read(self, columns: Sequence[str]) -> pl.DataFrame:
        source, wrapping = self.source, self.source.wrapping
        stored = [column for column in columns if column not in wrapping.indexes]
        frame = source.read(stored, self.start, self.stop) if stored else pl.DataFrame()
        if stored and frame.height != self.rows:
            raise source.damaged("it does not hold the rows that it declares")
        if not (wrapping.wrappers or wrapping.indexes):
            return frame
        indexes = [self._index(column) for column in columns if column not in stored]
        return pl.DataFrame([*map(wrapping.unwrap, frame), *indexes])

    def column(self, name: str) -> pl.Series:
        return self.read([name])[name]

    def _index(self, column: str) -> pl.Series:
        values = self.source.wrapping.indexes[column]
        if len(values) != self.source.rows:
            raise InputError(
                f"{self.source.name} notes {column!r} as a pandas index of {len(values):,} rows, "
                f"but has {self.source.rows:,}. Save it again, after reset_index()."
            )
        return pl.Series(column, values[self.start : self.stop], pl.Int64)


@dataclass(frozen=True)
class Request:
    """What an opener is told, beside the records."""

    needs: Needs
    out: Path | None = None  # a folder that will be written, and must lie apart
    text: TextOptions = field(default_factory=TextOptions)
    query: str | None = None
    as_of: str | None = None


class Opened(NamedTuple):
    """The sources that some records consist of, in order, and the files passed over."""

    name: str
    sources: Sequence[Source]
    ignored: Sequence[Path | StoredObject] = ()
    honours: Sequence[str] = ()  # "query" or "as_of", if the opener heeds it
    facts: Mapping[str, Any] = {}  # for the manifest
    notes: Sequence[str] = ()
