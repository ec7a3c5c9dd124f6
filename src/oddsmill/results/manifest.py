"""`_run.json`, which says what a result is and which files make it up."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any, Protocol, Self

import xxhash

from oddsmill.errors import OutputError
from oddsmill.model.schema import Field, Frozen, fields_of
from oddsmill.results.parts import KEPT, Part, digest_file, suffix_of

NAME = "_run.json"
# The files in which `verify` found damage, one on each line.
DAMAGED = ".oddsmill-damaged"
TABLES = "_tables"
# The folders of earlier nights, and of a night that waits to be accepted.
HISTORY, HELD = "_history/", ".oddsmill-held"
LOG, PREPARATION = "_log/", "_copies/preparation-"
CHALLENGER = "_copies/challenger-"
KEY_INDEX = "key_index"  # a table that only the next night reads
FORMAT = 1
SELF_DIGEST = "manifest_digest"
# A note of `score`, which `report` passes on.
DRIFT_UNCHECKED = "Drift was not checked in full: "  # how such a note begins
# A listed file is deleted when its result is replaced, so it must lie inside the folder.
SAFE_NAME = re.compile(r"(?:\w+/)?\w[\w.-]*")
# No one edits these by hand, so a change is damage, which the next run repairs.
MACHINE_SUFFIXES = (".arrow", ".parquet", ".lines", KEPT)
LONG_LIST = 100


class Listing(Frozen):
    """The files of a result, relative to its folder."""

    tables: dict[str, list[Part]] = Field(default_factory=dict)
    models: dict[str, str] = Field(default_factory=dict)
    other_files: list[str] = Field(default_factory=list)
    digests: dict[str, str] = Field(default_factory=dict)  # of the models and the other files
    # For each earlier night that is kept, oldest first: the files that no later one of them has.
    kept: dict[str, list[str]] = Field(default_factory=dict)

    @property
    def files(self) -> list[str]:
        parts = [part["file"] for table in self.tables.values() for part in table]
        kept = [name for names in self.kept.values() for name in names]
        return [*parts, *self.models.values(), *self.other_files, *kept]

    @property
    def subfolders(self) -> set[str]:
        return {name.split("/")[0] for name in self.files if "/" in name}

    @property
    def every_digest(self) -> dict[str, str]:
        parts = (part for table in self.tables.values() for part in table)
        return {part["file"]: part["digest"] for part in parts} | self.digests

    @property
    def keepable(self) -> dict[str, str]:
        """The files that a kept night needs, by their names in the history."""
        spent = {
            name for name in self.other_files if not name.startswith((PREPARATION, CHALLENGER))
        }
        spent |= {part["file"] for part in self.tables.get(KEY_INDEX, ())}
        digests = self.every_digest
        return {stored_name(HISTORY, n, digests[n]): n for n in digests if n not in spent}

    def stored_in(self, place: str) -> Self:
        """Return the listing of a kept or held night, with the names that its files have there."""
        digests = self.every_digest
        names = {name: stored_name(place, name, digest) for name, digest in digests.items()}
        tables = {
            table: [part | {"file": names[part["file"]]} for part in parts]
            for table, parts in self.tables.items()
            if (place, table) != (HISTORY, KEY_INDEX)
        }
        stored = {
            "models": {model: names[name] for model, name in self.models.items()},
            "other_files": [names[name] for name in self.other_files],
            "digests": {names[name]: digest for name, digest in self.digests.items()},
        }
        return self.model_copy({"tables": tables, "kept": {}, **stored})

    def edited_in(self, folder: Path) -> dict[str, str]:
        """Return the present digest of each file that a person has changed."""
        present = {
            name: current_digest(folder / name) for name in self.digests if is_editable(name)
        }
        # A model's copy in `_tables` can be a hard link, which shares the edit. The name that
        # people use then speaks for both, also once it has been moved away.
        return {
            name: now
            for name, now in present.items()
            if now and now != self.digests[name]
            if public_name(name) == name or present.get(public_name(name)) not in (None, now)
        }


class Manifest(Listing):
    format: int
    oddsmill: str
    run: str
    verb: str
    started: str
    verbs_own: dict[str, Any]  # any further keys

    @classmethod
    def of(cls, content: dict[str, Any]) -> Self:
        facts = dict(content)
        return cls(
            **{key: facts.pop(key) for key in content.keys() & fields_of(cls)}, verbs_own=facts
        )

    @property
    def summary(self) -> dict[str, Any]:
        return {
            k: v for k, v in self if k not in (*fields_of(Listing), "verbs_own")
        } | self.verbs_own

    def to_text(self) -> str:
        content = self.summary | {key: getattr(self, key) for key in fields_of(Listing)}
        # json indents in Python, which would take a tenth of a night on a store of many files.
        indent = 1 if len(content.get("inputs", ())) < LONG_LIST else None
        return json.dumps(content | {SELF_DIGEST: _digest(content)}, indent=indent) + "\n"


class Readable(Protocol):
    def read_bytes(self) -> bytes: ...


def load(path: Readable) -> Manifest | None:
    """Return the manifest at `path`, or None if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > FORMAT and content["oddsmill"]:
            raise OutputError(
                f"{path} is in result format {content['format']}, and this oddsmill reads format "
                f"{FORMAT}. Upgrade oddsmill."
            )
        if content.pop(SELF_DIGEST) == _digest(content):
            manifest = Manifest.of(content)
            if all(map(SAFE_NAME.fullmatch, [*manifest.files, *manifest.digests])):
                return manifest
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise OutputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise OutputError(
        f"{path} is damaged, or oddsmill did not write it. Run again into an empty folder."
    )


def require(folder: Path) -> Manifest:
    found = load(folder / NAME)
    if found is None and load_held(folder, None):
        raise OutputError(
            f"{folder} holds no result yet: its first night is held. `accept()` publishes it."
        )
    if found is None:
        raise OutputError(f"{folder} holds no oddsmill result: it has no {NAME}.")
    return found


def load_held(folder: Path, current: Manifest | None) -> Manifest | None:
    """Return the night that waits to follow the current one. Any other is left from a kill."""
    held = load(folder / HELD / NAME)
    return held if held and held.verbs_own["previous"] == (current and current.run) else None


def of_kept(folder: Path, current: Manifest, run: str) -> Manifest:
    """Return the manifest of a kept night, as it was published."""
    with contextlib.suppress(OutputError):
        if found := load(folder / kept_manifest(run)):
            return found
    if require(folder).run != current.run:
        raise OutputError(f"A later run has replaced {folder}. Read it again.")
    raise OutputError(f"{folder / kept_manifest(run)} is damaged or missing, so run {run} is lost.")


def kept_manifest(run: str) -> str:
    return f"{HISTORY}run-{run}.json{KEPT}"


def stored_name(place: str, name: str, digest: str) -> str:
    return f"{place}{digest}{suffix_of(name)}{KEPT}"


def _digest(content: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(content, allow_nan=False).encode())


def public_name(name: str) -> str:
    """Return the name by which people find a file: `auc.arrow` for its twin in `_tables`."""
    return name.split("-", 1)[1] if name.startswith(f"{TABLES}/") else name


def is_editable(name: str) -> bool:
    return not name.endswith(MACHINE_SUFFIXES)


def current_digest(path: Path) -> str | None:
    try:
        return digest_file(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def inherited(inputs: list[dict[str, Any]]) -> dict[str, Any]:
    """If the inputs are one result's files, name that result, and whether its data is synthetic."""
    files = {entry["file"] for entry in inputs}
    for folder in Path(inputs[0]["file"]).parents[:2] if inputs and all(files) else ():
        with contextlib.suppress(OutputError):
            if earlier := load(folder / NAME):
                facts = {
                    key: value for key, value in earlier.verbs_own.items() if key == "synthetic"
                }
                if files <= {str(folder / name) for name in earlier.files}:
                    made = {"run": earlier.run, "verb": earlier.verb, "started": earlier.started}
                    facts["read_from"] = made | {"folder": folder.name}
                return facts
    return {}


def marked_damaged(folder: Path) -> set[str]:
    try:
        return set((folder / DAMAGED).read_text(encoding="utf-8", errors="replace").split())
    except FileNotFoundError:
        return set()
