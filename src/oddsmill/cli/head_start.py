"""Ways for a command, in a process of its own, to spend less time importing its libraries."""

import contextlib
import ctypes
import importlib.machinery
import importlib.util
import os
import sys
import threading
import types
from typing import Any

ARROW = ("pyarrow.lib", "pyarrow._parquet", "pyarrow._compute")
# The commands are built with these. Loading one would have to wait until Arrow was loaded.
COMPILED = ("_datetime", "_decimal", "_json", "_opcode", "_uuid", "math")
SELDOM_USED = ("importlib.metadata", "socket", "statistics", "subprocess", "tempfile")

_giving_way = threading.Lock()


def load_arrow_while_importing(module: str) -> None:
    """Arrow takes 15 ms to load, and a foreign call lets another thread import meanwhile.

    Arrow is loaded by this thread, since its allocator may crash if the one that loaded it ends.
    """
    libraries = [os.fsencode(spec.origin) for spec in map(_find, ARROW) if spec and spec.origin]
    _try_importing(*COMPILED)
    (importer := threading.Thread(target=_try_importing, args=[module])).start()
    for library in libraries:
        ctypes.CDLL(None).dlopen(library, sys.getdlopenflags())
    importer.join()


def import_validators_alone() -> None:
    """The package around them spends 10 ms declaring types, which only type checkers read."""
    if "pydantic_core" not in sys.modules and (spec := _find("pydantic_core._pydantic_core")):
        with contextlib.suppress(ImportError):
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)  # type: ignore[union-attr]
            sys.modules[spec.name] = module


def postpone_standard_modules() -> None:
    """Modules import these as they load, for functions that few commands come to call."""
    for name in {*SELDOM_USED} - sys.modules.keys():
        sys.modules[name] = _Postponed(name)
        if package := name.rpartition(".")[0]:
            setattr(sys.modules[package], name.rpartition(".")[2], sys.modules[name])


class _Postponed(types.ModuleType):
    """Gives way to the real module as soon as one of its names is asked for."""

    def __getattr__(self, name: str) -> Any:
        with _giving_way:
            if sys.modules.get(self.__name__) is self:
                del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def _find(module: str) -> importlib.machinery.ModuleSpec | None:
    """Find a package's module without importing the package."""
    package = importlib.util.find_spec(module.partition(".")[0])
    folders = package and package.submodule_search_locations
    return importlib.machinery.PathFinder.find_spec(module, folders) if folders else None


def _try_importing(*modules: str) -> None:
    for module in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(module)
