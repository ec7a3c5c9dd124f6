"""PostgreSQL. ADBC hands over the types that it lacks as raw bytes, so the server spells those."""

import os
import re
import zoneinfo
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import polars as pl
import xxhash

from oddsmill.errors import InputError, OutputError, UsageError
from oddsmill.sources.databases.database import Database, Selection, Session, quoted, to_frames
from oddsmill.sources.spool import BLOCK_BYTES
from oddsmill.system.classes import dataclass

# In any other form, libpq could take a part of the password for the host or the database.
ADDRESS = re.compile(
    r"(?:[^@/?]*@)?(?P<place>(?:(?:\[[^@\]]*\]|[^@/?:,\[]++|,)|:\d++(?=[,/?]|$))*+(?:/[^@?]*)?)"
    r"(?P<options>\?[^@]*)?"
)
CONNECT_SECONDS, NAME_BYTES, DECIMAL_DIGITS, INTEGER_DIGITS, FLOAT_DIGITS = 30, 63, 38, 18, 15
TIMES = ("date", "timestamp without time zone", "timestamp with time zone")
# ADBC lets 'infinity' wrap around. Here it becomes a year that `_check_years` refuses.
TIME = "CASE WHEN {0} < '0001-01-01' OR {0} >= '10000-01-01' THEN '10001-01-01' ELSE {0} END"
READINGS = {
    **dict.fromkeys(["smallint", "integer", "bigint", "real", "double precision"], "{0}"),
    **dict.fromkeys(["boolean", "bytea"], "{0}"),
    **dict.fromkeys(TIMES, TIME),
    **dict.fromkeys(["numeric", "money"], "{0}::numeric::text"),
}


@dataclass
class Digits:
    """The widest values of a NUMERIC column, which need not declare any limit."""

    whole: int = 0
    fraction: int = 0
    is_finite: bool = True

    def include(self, texts: pl.Series) -> None:
        if texts.count():
            lengths = texts.str.len_bytes()
            points = texts.str.find(".", literal=True).fill_null(lengths)
            self.whole = max(self.whole, (points - texts.str.starts_with("-")).top_k(1).item())
            self.fraction = max(self.fraction, (lengths - points).top_k(1).item() - 1)
            self.is_finite &= not texts.str.contains("N|I").any()

    @property
    def dtype(self) -> Any:
        """A type that holds every value, or else floats, unless those would change a long id."""
        if self.is_finite and not self.fraction and self.whole <= INTEGER_DIGITS:
            return pl.Int64
        if self.is_finite and self.whole + self.fraction <= DECIMAL_DIGITS:
            return pl.Decimal(DECIMAL_DIGITS, self.fraction)
        return pl.Float64 if self.whole <= FLOAT_DIGITS else pl.String


class Postgres(Database):
    driver, placeholder = "adbc_driver_postgresql", "$"
    column_types: ClassVar = {
        "boolean": "boolean",
        "integer": "bigint",
        "float": "double precision",
        "decimal": "numeric",
        "text": "text",
        "binary": "bytea",
        **dict(zip(["date", "timestamp", "instant"], TIMES, strict=True)),
    }

    def __init__(self, rest: str) -> None:
        if not (parts := ADDRESS.fullmatch(rest)):
            raise UsageError(
                "A PostgreSQL address is postgresql://USER@HOST:PORT/DATABASE. In a user or a "
                "password, write @ as %40, / as %2F, ? as %3F and % as %25."
            )
        self.name = f"postgresql://{parts['place']}"
        options = ["client_encoding=UTF8"]
        if "connect_timeout=" not in rest and "PGCONNECT_TIMEOUT" not in os.environ:
            options.append(f"connect_timeout={CONNECT_SECONDS}")
        given = rest.rstrip("?&") if parts["options"] else rest
        self._uri = f"postgresql://{given}{'&' if '?' in given else '?'}{'&'.join(options)}"

    def uri(self, writes: bool) -> str:
        return self._uri

    def begin_reading(self, session: Session) -> None:
        size = {"adbc.postgresql.batch_size_hint_bytes": BLOCK_BYTES}
        session.cursor.adbc_statement.set_options(**size)
        # A scan that joins another's would begin in the middle of the table.
        session.run(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            "SET LOCAL synchronize_seqscans = off",
        )

    def select(self, session: Session, rows: str, columns: Mapping[str, str]) -> Selection:
        # The one row of nulls has the columns' types, and `coalesce` turns a domain into its base.
        asked = ", ".join(f"pg_typeof(coalesce({c}, NULL))::text" for c in columns.values())
        [(zone, *found)] = session.rows(
            f"SELECT current_setting('TimeZone'), {asked} "
            f"FROM (SELECT) one LEFT JOIN (SELECT * FROM {rows} LIMIT 0) none ON true"
        )
        types = dict(zip(columns, found, strict=True))
        read = (READINGS.get(types[name], "{0}::text").format(columns[name]) for name in columns)
        digits = {name: Digits() for name in columns if types[name] in ("numeric", "money")}
        instants = [name for name in columns if types[name] == TIMES[2]]
        casts = dict.fromkeys(instants, pl.Datetime("us", _known_zone(zone))) if instants else {}
        stream = session.stream(f"SELECT {', '.join(read)} FROM {rows}")

        def frames() -> Iterator[pl.DataFrame]:
            for frame in to_frames(stream, list(columns)):
                for column in frame:
                    if types[column.name] in TIMES:
                        self._check_years(column)
                    elif column.name in digits:
                        digits[column.name].include(column)
                yield frame
            casts.update({name: widest.dtype for name, widest in digits.items()})

        return Selection(frames(), casts)

    def _check_years(self, column: pl.Series) -> None:
        if (column.dt.year() > 9999).any():
            raise InputError(
                f"The column {column.name!r} of {self.name} holds infinity, or a year that is not "
                "from 1 to 9999. Make those blanks in the query, as with nullif(day, 'infinity')."
            )

    def begin_writing(self, session: Session, table: str) -> None:
        # After a BEGIN that it does not know of, ADBC commits whenever it has sent a time zone.
        session.cursor.connection.adbc_connection.set_autocommit(False)
        # At this level, each statement after the wait sees what the other export committed.
        session.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        key = xxhash.xxh32_intdigest(f"oddsmill {table}".encode())
        session.run(f"SELECT pg_advisory_xact_lock({key})")

    def columns_of(self, session: Session, schema: str | None, table: str) -> dict[str, str]:
        # The table is then the same for ADBC, which looks in no schema but the current one.
        schema = schema or session.rows("SELECT current_schema()::text")[0][0]
        query = (
            "SELECT attname::text, atttypid::regtype::text FROM pg_attribute "
            "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped"
        )
        return dict(session.rows(query, quoted(schema, table)))

    def check_names(self, names: Sequence[str]) -> None:
        super().check_names(names)
        for name in names:
            if len(name.encode()) > NAME_BYTES:
                raise OutputError(
                    f"PostgreSQL would cut the name {name!r} to {NAME_BYTES} bytes. Shorten it."
                )


def _known_zone(zone: str) -> str:
    """An instant's date is then the one that the server gives it."""
    if zone not in zoneinfo.available_timezones() - {"localtime", "Factory"}:
        raise InputError(
            f"The database's time zone is {zone!r}, which is not one of IANA's names. Set PGTZ to "
            "one, such as Europe/Oslo."
        )
    return "UTC" if zone == "Etc/UTC" else zone
