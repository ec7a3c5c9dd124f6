"""`oddsmill.verify`."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from oddsmill.errors import OutputError
from oddsmill.options.declaring import takes
from oddsmill.options.results import VerifyOptions
from oddsmill.results import manifest
from oddsmill.results.manifest import HELD, Manifest
from oddsmill.results.parts import digest_file
from oddsmill.system.classes import dataclass

CHANGED, MISSING = "its content has changed", "it is missing"


@dataclass(frozen=True)
class Verification:
    """`damaged` gives the cause for each file that is not as it was published."""

    verb: str
    files: int
    damaged: dict[str, str]
    marked: bool  # whether `read` and the next run were told of the damage

    def __bool__(self) -> bool:
        return not self.damaged


@takes(VerifyOptions)
def verify(options: VerifyOptions) -> Verification:
    """Check every file of a result, and of the nights that it keeps or holds, against its digest.

    A damaged file is marked, so that `read` refuses it and the next run of `score` replaces it.

    Returns:
        A `Verification`, which is true if no file is damaged.

    Example:
        >>> _ = oddsmill.simulate_registry(100, out="records")
        >>> oddsmill.verify("records").damaged
        {}
    """
    folder, checked = options.folder, None
    # A run may publish meanwhile, and take away the files that were listed.
    while (found := _manifests(folder)) != checked:
        current, held, broken = checked = found
        digests, damaged = dict(current.every_digest if current else {}), dict(broken)
        for run in current.kept if current else ():
            name = manifest.kept_manifest(run)
            try:
                digests |= _kept_digests(manifest.load(folder / name))
            except (OutputError, FileNotFoundError):
                damaged[name] = CHANGED if (folder / name).exists() else MISSING
        waiting = held.stored_in("").every_digest if held else {}
        digests |= {f"{HELD}/{name}": digest for name, digest in waiting.items()}
        files = len(digests) + len(damaged)
        damaged = damage_in(folder, digests, options.workers) | damaged
    _mark(folder / HELD, [name for name in waiting if f"{HELD}/{name}" in damaged])
    verb = current.verb if current else "score"
    return Verification(verb, files, damaged, _mark(folder, list(damaged)))


def damage_in(folder: Path, digests: dict[str, str], workers: int) -> dict[str, str]:
    """Return the cause for each file that does not have its digest."""
    with ThreadPoolExecutor(workers) as pool:
        causes = pool.map(functools.partial(_check, folder, {}), digests, digests.values())
    return {name: cause for name, cause in zip(digests, causes, strict=True) if cause}


def _manifests(folder: Path) -> tuple[Manifest | None, Manifest | None, dict[str, str]]:
    """Return the result's, the held night's, and the cause if that cannot be read."""
    current = manifest.load(folder / manifest.NAME)
    try:
        held = manifest.load_held(folder, current)
    except OutputError:
        return current, None, {f"{HELD}/{manifest.NAME}": CHANGED}
    return current if current or held else manifest.require(folder), held, {}


def _kept_digests(night: Manifest | None) -> dict[str, str]:
    if night is None:
        raise FileNotFoundError
    digests = night.every_digest
    return {kept: digests[name] for kept, name in night.keepable.items()}


def _check(folder: Path, known: dict[object, str], name: str, digest: str) -> str | None:
    """Nights share parts as hard links, which are read once."""
    try:
        status = (folder / name).stat()
        if (file := (status.st_ino if status.st_nlink > 1 else name, digest)) not in known:
            known[file] = digest_file(folder / name)
        return None if known[file] == digest else CHANGED
    except FileNotFoundError:
        return MISSING
    except PermissionError:
        raise OutputError(f"Cannot read {folder / name}: permission denied.") from None
    except OSError as error:
        return f"it cannot be read ({error.strerror})"


def _mark(folder: Path, names: list[str]) -> bool:
    try:
        if names:
            (folder / manifest.DAMAGED).write_text("\n".join(names), encoding="utf-8")
        else:
            (folder / manifest.DAMAGED).unlink(missing_ok=True)
    except OSError:
        return False
    return bool(names)
