"""Tables in object stores. Each request is made by oddsmill's client, to the named bucket."""

from __future__ import annotations

import contextlib
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyarrow import fs

from oddsmill.errors import InputError
from oddsmill.sources.ahead import Fetch, ReadAhead
from oddsmill.sources.local import ENDING_BYTES
from oddsmill.sources.objects.addresses import SERVICES, parse_address
from oddsmill.sources.objects.reading import Connection, StoredObject
from oddsmill.sources.table_formats import (
    DELTA_LOG,
    ICEBERG_FOLDER,
    ICEBERG_METADATA,
    LAST_CHECKPOINT,
    METADATA_SUFFIX,
)
from oddsmill.sources.tables.folders import DataPath, Table, has_scheme
from oddsmill.system.classes import dataclass

ADDRESS = re.compile(r"(\w+)://([^/]+)/(.*)", re.DOTALL)
LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\..*)")


def find_table(place: str) -> Table | None:
    """If the store refuses to answer, reading the place as plain objects will say so."""
    address = parse_address(place)
    connection = Connection(address.account)
    if METADATA_SUFFIX.search(address.key):
        root = address.at("/".join(address.key.split("/")[:-2]))
        return DistantTable(
            root, "Iceberg", StoredObject(connection, address), connection=connection
        )
    table = DistantTable(address, "Delta", connection=connection)
    with contextlib.suppress(InputError):
        log, metadata = connection.each(table.names, [DELTA_LOG, ICEBERG_FOLDER])
        if log or any(map(ICEBERG_METADATA.fullmatch, metadata)):
            return table if log else replace(table, format="Iceberg")
    return None


@dataclass(frozen=True, kw_only=True)
class DistantTable(Table):
    """Its `root` is an address."""

    connection: Connection

    @property
    def location(self) -> str:
        return str(self.root)

    def locate(self, address: str) -> StoredObject:
        """A table in a bucket may name no file on this machine, and none in another bucket."""
        found, root = ADDRESS.fullmatch(address), self.root
        if found and SERVICES.get(found[1]) == root.account.service:
            is_near, target = found[2] == root.root.partition("://")[2], root.at(found[3])
        else:
            is_near, target = not (has_scheme(address) or address[:1] == "/"), root / address
        if not is_near or ".." in target.key.split("/"):
            raise self.not_named(address)
        return StoredObject(self.connection, target)

    def names(self, folder: str) -> list[str]:
        with self.connection.reading(address := self.root / folder):
            listed = self.connection.client.get_file_info(fs.FileSelector(address.path, True))
        return sorted(info.base_name for info in listed if info.is_file)

    def each(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return self.connection.each(work, items)

    def in_turn(self, files: Sequence[DataPath]) -> Iterator[None]:
        def fetch_footer(file: Any) -> list[Fetch]:
            return [file.fetch([range(file.stamp[0] - ENDING_BYTES, file.stamp[0])])]

        self.each(lambda file: file.stamp, files)
        ahead = ReadAhead(files, fetch_footer)
        for file in files:
            _held = ahead.reach(file)
            yield

    def outside(self, files: Sequence[DataPath], out: Path | None) -> list[str]:
        return [str(file) for file in files if not str(file).startswith(f"{self.root}/")]

    @contextlib.contextmanager
    def on_disk(self, is_current: bool) -> Iterator[Path]:
        """Copy the log. The current version needs nothing from before the last checkpoint."""
        names, first = self.names(DELTA_LOG), 0
        if is_current and LAST_CHECKPOINT in names:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                first = int(json.loads(self.read(self._in_log(LAST_CHECKPOINT)))["version"])
        versions = {name: int(found[1]) for name in names if (found := LOG_FILE.fullmatch(name))}
        first = first if any(v == first and "checkpoint" in n for n, v in versions.items()) else 0
        with tempfile.TemporaryDirectory() as folder:
            (log := Path(folder, DELTA_LOG)).mkdir()
            self.copy_to(log, [name for name, version in versions.items() if version >= first])
            yield Path(folder)

    def take_sidecars(self, log: Path, addresses: Iterable[str]) -> None:
        names = set(addresses)
        for address in (name for name in names if not re.fullmatch(r"\w[\w.-]*", name)):
            raise self.not_named(address)
        (log / "_sidecars").mkdir()
        self.copy_to(log, [f"_sidecars/{name}" for name in names])

    def copy_to(self, log: Path, names: Sequence[str]) -> None:
        self.each(lambda name: (log / name).write_bytes(self.read(self._in_log(name))), names)

    def _in_log(self, name: str) -> StoredObject:
        return self.locate(f"{DELTA_LOG}/{name}")
