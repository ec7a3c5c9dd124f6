"""Compiled kernels on disk.

numba's own cache misses edits to a helper in another file, can pair a new index with old code
after a full disk, and raises on an empty file or a read-only home. Here one file holds one kernel
behind a digest of its bytes, in a folder named after everything that shapes the code. A file that
is missing, damaged or unwritable costs a compilation and nothing else.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import compiler, serialize

DIGEST_SIZE = hashlib.sha256().digest_size


class KernelCache:
    """The part of numba's cache interface that a dispatcher calls."""

    def __init__(self, name: str) -> None:
        self.name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's cache refreshes the context first. That imports its whole library of
        # implementations, and SciPy with them, which code without the runtime does not need.
        try:
            content = self._path(context.codegen()).read_bytes()
        except (OSError, RuntimeError):
            return None
        digest, payload = content[:DIGEST_SIZE], content[DIGEST_SIZE:]
        if self._digest(payload) != digest:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        payload = serialize.dumps(compiled._reduce())
        # The digest exposes a write that was cut short or raced, so no rename is needed.
        with contextlib.suppress(OSError, RuntimeError):
            path = self._path(compiled.codegen)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(self._digest(payload) + payload)

    def _digest(self, payload: bytes) -> bytes:
        return hashlib.sha256(self.name.encode() + payload).digest()

    def _path(self, codegen: Any) -> Path:
        """Raise RuntimeError for an account with no home folder."""
        root = os.environ.get("ODDSMILL_CACHE_DIR") or Path(
            os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "oddsmill"
        )
        return Path(root, _build_key(codegen.magic_tuple()), self.name)


@functools.cache
def _build_key(processor: tuple[str, ...]) -> str:
    """Digest the kernels' source, the compilers, their settings and the processor."""
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    settings = (numba.config.BOUNDSCHECK, str(numba.config.OPT), numba.config.LOOP_VECTORIZE)
    digest = hashlib.sha256(repr((versions, settings, processor)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]
