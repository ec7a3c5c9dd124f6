"""Compile every kernel before it is called: for a wheel, an image or a cluster."""

import contextlib
import gc
import importlib
import os
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import oddsmill.kernels
from oddsmill.errors import OddsmillError
from oddsmill.kernels.cache import Entry
from oddsmill.kernels.compile import DECLARED, lowering
from oddsmill.kernels.linking import LEVELS, host_target, link


def usual_targets() -> list[str]:
    """Return this processor's target, and on x86-64 the levels that an image may be moved to."""
    levels = LEVELS if os.uname().machine == "x86_64" else ()
    return list(dict.fromkeys([host_target(), *levels]))


def every_kernel() -> dict[Callable[..., Any], str]:
    for module in pkgutil.walk_packages(oddsmill.kernels.__path__, "oddsmill.kernels."):
        if module.name != "oddsmill.kernels.lowering":
            importlib.import_module(module.name)
    return {f: digest for f, digest in DECLARED.items() if f.__module__.startswith("oddsmill.")}


def build(targets: Iterable[str], folder: Path, *others: Path) -> int:
    """Write into `folder` the code that it and `others` lack. Return how many files that took.

    Each target has a process of its own, because numba compiles a helper once in a process.
    """
    counts = {target: len(_missing(target, folder, *others)) for target in targets}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with contextlib.ExitStack() as stack:
        compilers = []
        for target in filter(counts.get, counts):
            # The path is whole, and pip's `sitecustomize` would take an editable install out of it.
            words = [sys.executable, "-PS", "-m", __name__, target, *map(str, [folder, *others])]
            compiler = subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True)
            compilers.append(stack.enter_context(compiler))
            stack.callback(compiler.kill)  # A signal may reach this process alone.
        for compiler in compilers:
            _, complaint = compiler.communicate()
            if compiler.returncode:
                raise OddsmillError(complaint.strip() or "The compiler was stopped.")
    return sum(counts.values())


def _missing(target: str, *folders: Path) -> dict[Callable[..., Any], Entry]:
    entries = {f: Entry(f, sources, target) for f, sources in every_kernel().items()}
    return {function: entry for function, entry in entries.items() if not entry.read(*folders)}


def _build_here(target: str, folder: Path, *others: Path) -> None:
    gc.disable()  # numba makes millions of objects, and the process is short.
    for function, entry in _missing(target, folder, *others).items():
        code = lowering.object_code(function, target)
        link(code, function)  # It runs nothing, and fails if the code needs a symbol of numba's.
        try:
            entry.write(code, folder)
        except OSError as error:
            sys.exit(
                f"Cannot write kernels to {folder}: {error.strerror}. Name another folder in the "
                "variable ODDSMILL_CACHE_DIR."
            )


if __name__ == "__main__":
    _build_here(sys.argv[1], *map(Path, sys.argv[2:]))
