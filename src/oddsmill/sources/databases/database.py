"""What every kind of database provides, and a connection to one."""

import abc
import contextlib
import importlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
import pyarrow as pa
from adbc_driver_manager import Error

from oddsmill.errors import InputError, OutputError
from oddsmill.sources.databases.failures import explain
from oddsmill.system.classes import dataclass


class Session:
    """A connection, with one statement at a time."""

    def __init__(self, cursor: Any) -> None:
        self.cursor = cursor

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.cursor.executescript(statement)

    def stream(self, query: str, *parameters: Any) -> pa.RecordBatchReader:
        return self.cursor.execute(query, parameters).fetch_record_batch()

    def rows(self, query: str, *parameters: Any) -> list[tuple[Any, ...]]:
        columns = self.stream(query, *parameters).read_all().columns
        return list(zip(*(column.to_pylist() for column in columns), strict=True))


@dataclass
class Selection:
    """Some columns of a query's rows. `casts` is complete once all the frames have been taken."""

    frames: Iterator[pl.DataFrame]
    casts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Database(abc.ABC):
    """Only `uri` knows the password."""

    driver: ClassVar[str]
    # The type of a new column, for each kind of value that is exported.
    column_types: ClassVar[Mapping[str, str]]
    placeholder: ClassVar[str]  # of a numbered parameter

    name: str
    path: Path | None = None

    @abc.abstractmethod
    def uri(self, writes: bool) -> str: ...

    @abc.abstractmethod
    def begin_reading(self, session: Session) -> None:
        """Begin a transaction that sees one snapshot, and can change nothing."""

    @abc.abstractmethod
    def select(self, session: Session, rows: str, columns: Mapping[str, str]) -> Selection:
        """Read `rows`, which can follow FROM. `columns` maps each name to what SQL calls it."""

    @abc.abstractmethod
    def begin_writing(self, session: Session, table: str) -> None:
        """Begin a transaction, once no other export to the table is under way."""

    @abc.abstractmethod
    def columns_of(self, session: Session, schema: str | None, table: str) -> dict[str, str]:
        """Return the type of each column. A table that does not exist has none."""

    def column_names(self, session: Session, query: str) -> list[str]:
        names: list[str] = session.stream(f"SELECT * FROM ({query}) q LIMIT 0").schema.names
        return names

    def check_names(self, names: Sequence[str]) -> None:
        for name in names:
            if not name or "\0" in name:
                raise OutputError(f"{name!r} cannot be a name in {self.name}. Choose another.")

    def to_stored(self, table: pa.Table) -> pa.Table:
        """Spell out the values for which the database has no type."""
        return table

    @contextlib.contextmanager
    def session(self, writes: bool = False, query: str = "") -> Iterator[Session]:
        """Connect. Closing the connection undoes a transaction that was not committed."""
        driver = importlib.import_module(f"{self.driver}.dbapi")
        try:
            with driver.connect(self.uri(writes), autocommit=True) as link, link.cursor() as cursor:
                yield Session(cursor)
        except (Error, OSError, UnicodeError, pa.ArrowException) as error:
            cause = explain(str(error), getattr(error, "sqlstate", None), query)
            kind, verb = (OutputError, "export to") if writes else (InputError, "read")
            failure = kind(f"Cannot {verb} {self.name}: {cause}")
            try:
                raise failure from None
            finally:
                failure.__context__ = None  # `from None` only hides the driver's error.


def quoted(*names: str | None) -> str:
    """Return a name, or one within a schema, as SQL that can be nothing but that name."""
    return ".".join('"{}"'.format(name.replace('"', '""')) for name in names if name)


def to_frames(stream: pa.RecordBatchReader, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """The first frame is empty, so that there is always one to give the types."""
    yield pl.DataFrame(stream.schema.empty_table().rename_columns(names))
    for batch in stream:
        for name, column in zip(names, batch.columns, strict=True):
            try:
                column.validate(full=True)
            except pa.ArrowInvalid:
                raise InputError(f"The column {name!r} holds text that is not UTF-8.") from None
        yield pl.DataFrame(batch.rename_columns(names))
