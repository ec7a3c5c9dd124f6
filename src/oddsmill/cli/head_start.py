"""Load two compiled libraries sooner than `import` would. If either fails, `import` still tries."""

import contextlib
import ctypes
import importlib.machinery
import importlib.util
import os
import sys
import threading

# The commands are built with these. Loading one would have to wait until Arrow was loaded.
COMPILED = ("_datetime", "_decimal", "_json", "_opcode", "_uuid", "math")


def load_arrow_while_importing(module: str) -> None:
    """Arrow takes 15 ms to load, and a foreign call lets another thread import meanwhile.

    Arrow is loaded by this thread, since its allocator may crash if the one that loaded it ends.
    """
    if (spec := _find("pyarrow.lib")) and spec.origin:
        _try_importing(*COMPILED)
        (importer := threading.Thread(target=_try_importing, args=[module])).start()
        ctypes.CDLL(None).dlopen(os.fsencode(spec.origin), sys.getdlopenflags())
        importer.join()


def import_validators_alone() -> None:
    """The package around them spends 10 ms declaring types, which only type checkers read."""
    if "pydantic_core" not in sys.modules and (spec := _find("pydantic_core._pydantic_core")):
        with contextlib.suppress(ImportError):
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)  # type: ignore[union-attr]
            sys.modules[spec.name] = module


def _find(module: str) -> importlib.machinery.ModuleSpec | None:
    """Find a package's module without importing the package."""
    package = importlib.util.find_spec(module.partition(".")[0])
    folders = package and package.submodule_search_locations
    return importlib.machinery.PathFinder.find_spec(module, folders) if folders else None


def _try_importing(*modules: str) -> None:
    for module in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(module)
