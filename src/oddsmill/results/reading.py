"""Read a result folder."""

import functools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TypeVar, overload

import pyarrow as pa

from oddsmill.errors import ModelError, OutputError, UsageError
from oddsmill.model.model import Model
from oddsmill.options.kinds import FileName
from oddsmill.results import manifest
from oddsmill.results.parts import KEPT, Part, digest_file, join_parts, read_part, read_schema
from oddsmill.results.result import ROW_FOR_ROW, Result

LARGE = (*ROW_FOR_ROW, "truth", "registry", "replicates")
Content = TypeVar("Content")


@overload
def read(folder: FileName, table: str, *, run: str | None = None) -> pa.Table: ...
@overload
def read(folder: FileName, table: None = None, *, run: str | None = None) -> pa.Table | Result: ...
def read(
    folder: FileName, table: str | None = None, *, run: str | None = None
) -> pa.Table | Result:
    """Return a result: for scores and records their `pyarrow.Table`, and otherwise a `Result`.

    With a name, such as "rejected" or "auc", return that table. What is returned comes from one
    run, also while another is being published. `run` is the id of a night that is kept or held,
    as `history` lists them.

    Example:
        >>> _ = oddsmill.simulate_registry(100, out="records")
        >>> oddsmill.read("records").num_rows
        100
    """

    def load(current: manifest.Manifest, place: Path = Path(folder)) -> pa.Table | Result:
        listing = current.tables
        wanted = table or next((name for name in ROW_FOR_ROW if name in listing), None)
        if wanted and wanted not in listing:
            raise UsageError(f"{folder} has no table {wanted!r}. It has {list(listing)}.")
        return table_of(place, current, wanted) if wanted else result_of(place, current)

    def load_run(current: manifest.Manifest) -> pa.Table | Result:
        if run in (None, current.run):
            return load(current)
        if run not in current.kept:
            raise UsageError(f"{folder} keeps no run {run!r}. `history()` lists its runs.")
        return load(manifest.of_kept(Path(folder), current, run).stored_in(manifest.HISTORY))

    held = run and manifest.load_held(Path(folder), manifest.load(Path(folder, manifest.NAME)))
    if held and held.run == run:
        return load(held.stored_in(""), Path(folder, manifest.HELD))
    return _of_one_run(Path(folder), load_run)


def read_result(folder: Path, lazy: tuple[str, ...] = ()) -> Result:
    """Return any result as a `Result`, whose LARGE and `lazy` tables are read when asked for."""
    return _of_one_run(folder, functools.partial(result_of, folder, lazy=(*LARGE, *lazy)))


def _of_one_run(folder: Path, load: Callable[[manifest.Manifest], Content]) -> Content:
    while True:
        current = manifest.require(folder)
        try:
            return load(current)
        except OutputError:
            # Each run names its files anew, so a missing one may only mean a newer result.
            if manifest.require(folder) == current:
                raise


def result_of(folder: Path, current: manifest.Manifest, lazy: Collection[str] = LARGE) -> Result:
    """Return the result that a manifest lists. Its `lazy` tables are read when asked for."""
    lazy = current.tables if current.verb == "score" else lazy
    loaders = {name: functools.partial(table_of, folder, current, name) for name in current.tables}
    loaders.pop(manifest.KEY_INDEX, None)
    tables = {name: load if name in lazy else load() for name, load in loaders.items()}
    models = functools.partial(models_of, folder, current)
    return Result(tables, current.summary, models if current.verb == "score" else models(), folder)


def models_of(folder: Path, current: manifest.Manifest) -> dict[str, Model]:
    def load(name: str) -> Model:
        if current.verb == "score":
            _check(folder / name, current.digests[name])
        return Model.load(folder / name)

    files = {file: functools.partial(load, file) for file in current.models.values()}
    return dict(zip(current.models, _load(folder, current, files), strict=True))


def table_of(folder: Path, current: manifest.Manifest, name: str) -> pa.Table:
    def load(part: Part) -> pa.Table:
        # No later run repairs a kept part, or remembers that `verify` found it damaged.
        if part["file"].endswith(KEPT):
            _check(folder / part["file"], part["digest"])
        return read_part(folder, part)

    loaders = {part["file"]: functools.partial(load, part) for part in current.tables[name]}
    # In a kept or held night, parts with the same content are one file.
    loaded = dict(zip(loaders, _load(folder, current, loaders), strict=True))
    return join_parts([loaded[part["file"]] for part in current.tables[name]])


def part_schema(folder: Path, current: manifest.Manifest, part: Part) -> pa.Schema:
    return _load(folder, current, {part["file"]: lambda: read_schema(folder, part)})[0]


def checked_part(folder: Path, current: manifest.Manifest, part: Part) -> pa.Table:
    """Return one part of a table, if every byte of it is as it was published."""

    def load() -> pa.Table:
        _check(folder / part["file"], part["digest"])
        return read_part(folder, part)

    return _load(folder, current, {part["file"]: load})[0]


def trusted_part(folder: Path, current: manifest.Manifest, part: Part) -> pa.Table:
    """Return one part with the checks of `read`, which leave the bytes of an Arrow file unread."""
    return _load(folder, current, {part["file"]: lambda: read_part(folder, part)})[0]


def checked_file(folder: Path, current: manifest.Manifest, name: str) -> bytes:
    def load() -> bytes:
        _check(folder / name, current.digests[name])
        return (folder / name).read_bytes()

    return _load(folder, current, {name: load})[0]


def _check(path: Path, digest: str) -> None:
    if digest_file(path) != digest:
        raise ValueError("its content has changed")


def _load(
    folder: Path, current: manifest.Manifest, loaders: Mapping[str, Callable[[], Content]]
) -> list[Content]:
    """Call each file's loader, and name the first file that fails."""
    damaged, loaded = manifest.marked_damaged(folder), []
    for file, load in loaders.items():
        try:
            if file in damaged:
                raise ValueError("oddsmill verify found it damaged")
            loaded.append(load())
        except (ModelError, OSError, ValueError, pa.ArrowException) as error:
            now, is_old = manifest.load(folder / manifest.NAME), file.startswith(manifest.HISTORY)
            if not now or current.run not in (now.kept if is_old else [now.run]):
                raise OutputError(f"A later run has replaced {folder}. Read it again.") from None
            cause = "it is missing" if isinstance(error, FileNotFoundError) else error
            remedy = "Restore it from a backup" if is_old else "Run again"
            raise OutputError(
                f"{folder / file} is not as it was published: {cause}. {remedy}."
            ) from error
    return loaded
