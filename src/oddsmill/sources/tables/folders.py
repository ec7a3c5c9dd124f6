"""The folder of a table. No library is given an address that a table's metadata names."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from oddsmill.errors import InputError, OddsmillError, UsageError
from oddsmill.system.classes import dataclass

if TYPE_CHECKING:
    from oddsmill.sources.objects.reading import StoredObject

DataPath: TypeAlias = "Path | StoredObject"
LOCAL = re.compile(r"^file:(//(localhost)?)?(?=/[^/])")


def has_scheme(address: str) -> bool:
    """Parsers of addresses pass over blanks, and take a backslash for a slash."""
    return bool(re.match(r"[A-Za-z][\w+.-]*:|[/\\]{2}", re.sub(r"[\0- ]", "", address)))


@dataclass(frozen=True)
class Table:
    """One on a local or mounted disk."""

    root: Any
    format: str
    metadata: DataPath | None = None  # if the user named one of Iceberg's files

    def __str__(self) -> str:
        return f"The {self.format} table {self.root}"

    @property
    def location(self) -> str:
        return str(self.root.absolute())

    def locate(self, address: str) -> DataPath:
        """Return the file at an address, which may be relative to the table."""
        if has_scheme(path := LOCAL.sub("", address)):
            raise self.not_named(address)
        return Path(self.root, path)

    def names(self, folder: str) -> list[str]:
        return sorted(path.name for path in (self.root / folder).iterdir())

    def read(self, path: DataPath, start: int = 0, size: int | None = None) -> bytes:
        with path.open("rb") as file:
            left = max(file.seek(0, os.SEEK_END) - file.seek(start), 0)
            return file.read(left if size is None else min(size, left))

    def each(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Do work that waits for files."""
        return list(map(work, items))

    def in_turn(self, files: Sequence[DataPath]) -> Iterator[None]:
        """Yield when the next file's footer is at hand."""
        return (None for _ in files)

    def outside(self, files: Sequence[DataPath], out: Path | None) -> list[str]:
        """Return where files lie outside the table. Refuse a result folder that overlaps any."""
        home = self.root.resolve()
        folders = {Path(folder).resolve() for folder in {str(f).rpartition("/")[0] for f in files}}
        if out and (
            (real := out.resolve()).is_relative_to(home)
            or any(folder.is_relative_to(real) for folder in (home, *folders))
        ):
            raise UsageError(
                f"The result folder {out} overlaps the input {self.root}. "
                "Choose a folder apart from it."
            )
        return sorted(str(folder) for folder in folders if not folder.is_relative_to(home))

    @contextlib.contextmanager
    def on_disk(self, is_current: bool) -> Iterator[Path]:
        """Yield a folder in which deltalake finds the table's log."""
        yield self.root.resolve()

    def take_sidecars(self, log: Path, addresses: Iterable[str]) -> None:
        """Make ready the files that Delta's checkpoints name, which deltalake fetches anywhere."""
        self.each(self.locate, addresses)

    def not_named(self, address: str) -> InputError:
        # The rest of an address can hold a password or a signature.
        place = re.sub(r"(?<=//).*@", "", "/".join(address.split("?")[0].split("/")[:3]))
        return InputError(
            f"{self} has files at {place}, an address that you did not name, so it was not "
            "contacted. Copy the table with all its files, or pass it as a frame in Python."
        )

    def unsupported(self, feature: str) -> InputError:
        return InputError(
            f"{self} uses {feature}, which oddsmill cannot read. Export the table to plain "
            "Parquet with the engine that wrote it."
        )

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self} is damaged: {cause}. Restore it, or read an earlier version.")

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Both libraries raise errors of many kinds, and a panic in Rust is no Exception."""
        try:
            yield
        except (OddsmillError, MemoryError, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            if isinstance(error, OSError) and error.filename:
                raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
            words = " ".join(str(error).split())[:240].rstrip(".") or type(error).__name__
            raise InputError(f"{self} cannot be read: its library reports {words!r}.") from error
