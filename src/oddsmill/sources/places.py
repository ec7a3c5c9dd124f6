"""Open the files, folders and globs that were named as records."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oddsmill.errors import UsageError
from oddsmill.sources.ahead import Fetch, ReadAhead
from oddsmill.sources.databases.addresses import address_in
from oddsmill.sources.finding import RecordFile, find_files
from oddsmill.sources.local import ENDING_BYTES
from oddsmill.sources.needs import Needs
from oddsmill.sources.objects.addresses import shown
from oddsmill.sources.parquet.files import Layout, ParquetSource
from oddsmill.sources.source import Opened, Request, Source
from oddsmill.sources.table_formats import find_table
from oddsmill.sources.text.options import TextOptions

if TYPE_CHECKING:
    from oddsmill.sources.tables.folders import Table


def as_places(records: Any) -> Sequence[str | os.PathLike[str]] | None:
    """Return the files, folders and globs that were given, or None for a frame or a database."""
    if address_in(records):
        return None
    places = [records] if isinstance(records, str | os.PathLike) else records
    is_list = isinstance(places, list | tuple)
    return places if is_list and all(isinstance(p, str | os.PathLike) for p in places) else None


def table_of(records: Any) -> "Table | None":
    """Return the Delta or Iceberg table that the records are, if they name one and no more."""
    places = as_places(records) or ()
    return find_table(places[0]) if len(places) == 1 else None


def open_table(records: Any, request: Request) -> Opened | None:
    if (table := table_of(records)) is None:
        return None
    from oddsmill.sources.tables.opening import open_snapshot

    return open_snapshot(table, request)


def open_places(records: Any, request: Request) -> Opened | None:
    if (places := as_places(records)) is None:
        return None
    listing = find_files(places, request.out, request.needs.required)
    name = ", ".join(map(shown, places[:3])) or "The list of files"
    return Opened(name, open_files(listing.files, request.needs, request.text), listing.ignored)


def open_files(files: Sequence[RecordFile], needs: Needs, text: TextOptions) -> list[Source]:
    layouts: dict[bytes, Layout] = {}
    schemas: dict[bytes, Any] = {}
    distant = (file for file in files if not isinstance(file.path, Path))
    ahead = ReadAhead(distant, lambda file: _fetch_to_open(file, text))

    def open_file(file: RecordFile) -> Source:
        if text.only_text and file.format not in ("csv", "excel"):
            raise UsageError(f"{file.path} is no CSV, TSV or Excel file, and needs no ingest.")
        _held = isinstance(file.path, Path) or ahead.reach(file)
        if file.format == "parquet":
            return ParquetSource(file, needs, layouts)
        if file.format == "ipc":
            from oddsmill.sources.small_arrow import SmallIpcSource

            return SmallIpcSource(file, needs, schemas)
        if file.format == "package":
            from oddsmill.sources.packages.files import PackageSource

            return PackageSource(file, needs)
        from oddsmill.sources.text.delimited import TextSource

        return TextSource(file, needs, text)

    return list(map(open_file, files))


def _fetch_to_open(file: RecordFile, text: TextOptions) -> list[Fetch]:
    assert not isinstance(file.path, Path)
    size = file.path.stamp[0]
    may_be_known = file.format in ("csv", "excel") and text.scans and text.scans.earlier
    start = size - ENDING_BYTES if file.format == "parquet" or may_be_known else 0
    return [file.path.fetch([range(start, size)])]
