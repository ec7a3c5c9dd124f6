"""List the files of a store. Libraries that do this skip empty files and retype partitions."""

import glob
import itertools
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from oddsmill.errors import InputError, UsageError

FORMATS = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "ipc"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "excel"),
}
# These are read as text only when they are named.
MAYBE_TEXT = (".txt", ".data", ".dat", ".tab")
MAGIC = {b"PAR1": "parquet", b"ARRO": "ipc"}
NEVER_RECORDS = {".json", ".md", ".crc", ".log", ".toml"}
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
NUMBER = re.compile("[0-9]+")
READABLE = "Parquet, Arrow IPC, CSV or Excel"

Identity = tuple[int, int]  # device and inode


@dataclass(frozen=True)
class RecordFile:
    path: Path
    format: str
    partition: dict[str, str | None]  # from its `column=value` folders, as text


@dataclass
class Listing:
    """The record files in input order, and the files passed over."""

    files: list[RecordFile] = field(default_factory=list)
    ignored: list[Path] = field(default_factory=list)


def find_files(places: Sequence[str | os.PathLike[str]], out: Path | None = None) -> Listing:
    """List files, folders and globs. Refuse an `out` folder that overlaps them."""
    files: dict[Identity, RecordFile] = {}
    ignored: dict[Identity, Path] = {}
    for place in places:
        if "://" in str(place) or not str(place):
            raise UsageError(f"Records must be local or mounted files, not {str(place)!r}.")
        try:
            found = _find_in(Path(place), out, ignored)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        if not found:
            raise InputError(f"{place} holds no records: found no {READABLE} file there.")
        for identity, file in found.items():
            files.setdefault(identity, file)
    others = [path for identity, path in ignored.items() if identity not in files]
    # Where record files have no suffix, as from Hive, only its first bytes identify one.
    if any(not file.path.suffix for file in files.values()):
        for path in others:
            if not path.suffix and path.stat().st_size < len(b"PAR1"):
                raise InputError(f"{path} is empty or cut short. Restore it, or remove it.")
    return Listing(list(files.values()), others)


def _find_in(
    place: Path, out: Path | None, ignored: dict[Identity, Path]
) -> dict[Identity, RecordFile]:
    is_glob = not os.path.lexists(place)
    root = _fixed_part(place) if is_glob else place
    # Partitions lie below the named place, or directly above: scoring store/site=7 keeps its site.
    parts = Path(os.path.normpath(root.absolute())).parts
    above = itertools.takewhile(lambda name: "=" in name, parts[-2 if root.is_file() else -1 :: -1])
    outer, found = list(above)[::-1], {}
    for identity, path in _walk(_expand(place) if is_glob else [place], set(), out):
        if kind := _format(path, named=path == place):
            folders = [*outer, *path.parts[len(root.parts) : -1]]
            found[identity] = RecordFile(path, kind, _partition_values(folders))
        elif path.suffix.lower() not in NEVER_RECORDS:
            ignored.setdefault(identity, path)
    if out and is_glob and _could_match(place, out):
        raise _overlap(out, place)
    return found


def _partition_values(folders: list[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {
        unquote(key): None if value == NULL_PARTITION else unquote(value) for key, value in pairs
    }


def _expand(pattern: Path) -> list[Path]:
    fixed = len(_fixed_part(pattern).parts)
    if fixed == len(pattern.parts):
        raise InputError(f"{pattern} does not exist.")
    matches = map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    return [match for match in matches if not any(map(_hidden, match.parts[fixed:]))]


def _fixed_part(pattern: Path) -> Path:
    return next(part for part in (pattern, *pattern.parents) if not glob.has_magic(str(part)))


def _could_match(pattern: Path, out: Path) -> bool:
    """Tell whether a glob could find the result on the next run."""
    fixed = _fixed_part(pattern)
    if not out.resolve().is_relative_to(fixed.resolve()):
        return False
    wild, below = pattern.parts[len(fixed.parts) :], out.resolve().relative_to(fixed.resolve())
    return "**" in wild or (
        len(below.parts) <= len(wild)
        and all(Path(name).match(part) for name, part in zip(below.parts, wild, strict=False))
    )


def _overlap(out: Path, place: Path) -> UsageError:
    return UsageError(
        f"The result folder {out} overlaps the input {place}. Choose a folder apart from it."
    )


def _hidden(name: str) -> bool:
    """Writers keep unfinished work and notes under such names, as in `_temporary`."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _walk(
    paths: Sequence[Path], seen: set[Identity], out: Path | None
) -> Iterator[tuple[Identity, Path]]:
    """Yield each file once and in order, through links too."""
    target = out.resolve() if out else None
    checked = None
    for path in sorted(paths, key=natural_order):
        status = path.stat()
        folder = stat.S_ISDIR(status.st_mode)
        if target and (folder or path.parent != checked or path.is_symlink()):
            real, checked = path.resolve(), None if path.is_symlink() else path.parent
            if real.is_relative_to(target) or target.is_relative_to(real):
                raise _overlap(out or target, path)
        identity = (status.st_dev, status.st_ino)
        if identity in seen:
            continue
        seen.add(identity)
        if not folder:
            if not stat.S_ISREG(status.st_mode):
                raise InputError(f"{path} is not an ordinary file. Save the records to one first.")
            yield identity, path
        elif (path / "_delta_log").exists():
            raise InputError(
                f"{path} is a Delta table, whose folder also holds deleted rows. "
                "Export it to plain Parquet, or pass it to oddsmill.score as a frame."
            )
        else:
            yield from _walk(
                [inner for inner in path.iterdir() if not _hidden(inner.name)], seen, out
            )


def _format(path: Path, named: bool) -> str | None:
    kind = FORMATS.get(path.suffix.lower())
    if kind is None and (named or not path.suffix):
        with path.open("rb") as file:
            kind = MAGIC.get(file.read(4))
    if kind is None and named:
        if path.suffix.lower() in MAYBE_TEXT:
            return "csv"
        raise InputError(f"{path} is not a {READABLE} file. Save the records as one of those.")
    return kind


def natural_order(path: Path | str) -> tuple[str, str]:
    """Put part-2 before part-10, and a folder's files before those of a longer name."""
    name = str(path).replace("/", "\0")
    return NUMBER.sub(lambda digits: digits[0].zfill(32), name), name
