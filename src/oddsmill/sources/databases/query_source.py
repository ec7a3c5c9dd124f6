"""The rows of a query, as a source."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import polars as pl

from oddsmill.errors import InputError, UsageError
from oddsmill.sources.databases.database import Database
from oddsmill.sources.frames import FrameSource
from oddsmill.sources.needs import Needs
from oddsmill.sources.source import Source

LAST_SEMICOLON = re.compile(r""";(?:[\s;]|--[^\n'"]*+)*+\Z""")


class QuerySource(FrameSource):
    """The needed columns are taken in once, as a stream is, so every pass sees one snapshot.

    Nothing keeps the query, whose literals may be patients' ids.
    """

    def __init__(self, database: Database, query: str, needs: Needs, out: Path | None) -> None:
        self.path, self._spool, self._frame = database.path, None, None
        self._has_folder = bool(out)
        location = str(self.path.absolute()) if self.path else database.name
        Source.__init__(self, f"The query on {database.name}", location)
        # The line break ends a last comment.
        query = LAST_SEMICOLON.sub("", query) + "\n"
        with database.session(query=query) as session:
            database.begin_reading(session)
            names = database.column_names(session, query)
            self.types = dict.fromkeys(names, pl.Unknown())
            self.bounds, self._casts = [0], {}
            if not (names and set(needs.required) <= set(names)):
                return  # The store names what is missing, with no wait for the rows.
            needed = [name for name in needs.of_frame(names).columns if name in names] or names[:1]
            for name in needed:
                if names.count(name) > 1:
                    raise InputError(f"{self.name} has two columns named {name!r}. Rename one.")
            # Columns go by their places, so no name need be quoted.
            places = ", ".join(f"c{place}" for place in range(len(names)))
            rows = f"(WITH oddsmill_rows({places}) AS ({query}) SELECT * FROM oddsmill_rows) q"
            selection = database.select(session, rows, {n: f"c{names.index(n)}" for n in needed})
            self._take_in(selection.frames if out else iter([pl.concat(selection.frames)]), out)
        self._casts, self.notes = selection.casts, selection.notes
        if self._spool is None:
            self._frame = self._cast(self._frame).rechunk()
        self.types |= (self.read(needed, 0, 1) if self._spool else self._frame).schema

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        return self._cast(super().read(columns, start, stop))

    def _cast(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([c.cast(self._casts.get(c.name, c.dtype)) for c in frame])

    def __reduce__(self) -> NoReturn:
        raise UsageError("Other processes read files, not a database. Run on this one's threads.")
