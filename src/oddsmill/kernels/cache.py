"""Kernels' object code on disk: beside the package if it was built ahead, or in the user's cache.

numba's own cache needs numba to read it, misses edits to a helper in another file, can pair a new
index with old code after a full disk, and raises on an empty file or a read-only home. Here one
file holds one kernel behind a digest of its bytes, in a folder named after everything that shapes
the code. A file that is missing, damaged or unwritable costs a compilation and nothing else.
"""

import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

KERNELS = Path(__file__).parent
BUILT = KERNELS / "built"
CHECKS_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0")
# numba's other settings that shape code. They do not change its results.
TUNING = [item for item in os.environ.items() if item[0] in ("NUMBA_OPT", "NUMBA_LOOP_VECTORIZE")]
DIGEST_SIZE = hashlib.sha256().digest_size
# These shape every kernel, and what they import shapes none.
COMPILER = (f"{KERNELS}/compile.py", f"{KERNELS}/lowering.py")
IMPORT = re.compile(r"\n(?:from|import) oddsmill\.([\w.]+)(?: import (\([^)]*|.*))?")


def cache_folder() -> Path | None:
    """Return the user's cache, or None for an account that has no home folder."""
    if named := os.environ.get("ODDSMILL_CACHE_DIR"):
        return Path(named)
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return None if caches.startswith("~") else Path(caches, "oddsmill")


class Entry:
    """One kernel's code for one target, in any folder."""

    def __init__(self, function: Callable[..., Any], sources: str, target: str) -> None:
        # The code reads the fields of arrays, which lie behind the header of a Python object.
        system = (sys.platform, os.uname().machine, object.__basicsize__)
        shape = hashlib.sha256(repr((sources, target, system, CHECKS_BOUNDS, *TUNING)).encode())
        self.place = f"{shape.hexdigest()[:24]}/{function.__module__}.{function.__name__}"

    def read(self, *folders: Path | None) -> bytes | None:
        """Return the code from the first folder that has it undamaged."""
        for folder in filter(None, folders):
            try:
                content = (folder / self.place).read_bytes()
            except OSError:
                continue
            digest, code = content[:DIGEST_SIZE], content[DIGEST_SIZE:]
            if self._digest(code) == digest:
                return code
        return None

    def write(self, code: bytes, folder: Path) -> None:
        path = folder / self.place
        # Whatever the umask, others may run this code but not replace it.
        for each in (folder, path.parent):
            each.mkdir(0o755, parents=True, exist_ok=True)
        path.touch(0o644)
        # The digest exposes a write that was cut short or raced, so no rename is needed.
        path.write_bytes(self._digest(code) + code)

    def _digest(self, code: bytes) -> bytes:
        return hashlib.sha256(self.place.encode() + code).digest()


@functools.cache
def source_digest(file: str) -> str:
    """Digest a module and those of the package that it imports. Without a file, it is empty."""
    found, unread = set(COMPILER), [file]
    try:
        while unread:
            if (path := unread.pop()) not in found:
                found.add(path)
                unread += _read_source(path)[1]
        return hashlib.sha256(b"".join(sorted(_read_source(path)[0] for path in found))).hexdigest()
    except OSError:
        return ""


@functools.cache
def _read_source(file: str) -> tuple[bytes, list[str]]:
    """Return a file's digest and the files that it imports, which parsing would be slow to find."""
    content = Path(file).read_bytes()
    imported = []
    for module, names in IMPORT.findall(content.decode(errors="replace")):
        place = f"{KERNELS.parent}/{module.replace('.', '/')}"
        if _exists(f"{place}.py"):
            imported.append(f"{place}.py")
        else:
            imported += [f"{place}/{name}.py" for name in ["__init__", *re.findall(r"\w+", names)]]
    return hashlib.sha256(content).digest(), list(filter(_exists, imported))


_exists = functools.cache(os.path.exists)
