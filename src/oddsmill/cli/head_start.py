"""Ways for a command, in a process of its own, to spend less time importing its libraries."""

import contextlib
import ctypes
import importlib.machinery
import importlib.util
import os
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

VALIDATORS = "pydantic_core._pydantic_core"
LIBRARIES = (
    *("pyarrow.lib", "pyarrow._parquet", "pyarrow._compute"),
    *("numpy._core._multiarray_umath", VALIDATORS, "_hashlib"),
)
# The commands are built with these. Loading one would have to wait until those were loaded.
COMPILED = ("_datetime", "_decimal", "_json", "_opcode", "_uuid", "math")
NUMPY_HELP = ("numpy._core._add_newdocs", "numpy._core._add_newdocs_scalars")
SELDOM_USED = ("importlib.metadata", "socket", "statistics", "subprocess", "tempfile")

_giving_way = threading.Lock()


def load_libraries_while_importing(module: str) -> None:
    """They take 15 ms to load, and a foreign call lets another thread import meanwhile.

    This thread loads them, since Arrow's allocator may crash if the one that loaded it ends.
    """
    libraries = [os.fsencode(spec.origin) for spec in map(_find, LIBRARIES) if spec and spec.origin]
    _try_importing(*COMPILED)
    (importer := threading.Thread(target=_try_importing, args=[module])).start()
    for library in libraries:
        ctypes.CDLL(None).dlopen(library, sys.getdlopenflags())
    importer.join()


def import_validators_alone() -> None:
    """The package around them spends 10 ms declaring types, which only type checkers read."""
    if "pydantic_core" not in sys.modules and (spec := _find(VALIDATORS)):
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


def import_less_of_numpy() -> None:
    """Leave out the help on its compiled functions, and postpone `numpy.ma`.

    Polars and NumPy would import that only to learn that a plain array has no mask.
    """
    for name in NUMPY_HELP:
        sys.modules.setdefault(name, types.ModuleType(name))
    import numpy as np

    def real(name: str) -> Any:
        return getattr(importlib.import_module("numpy.ma"), name)

    def answer(name: str, if_plain: Callable[[Any], Any]) -> Callable[..., Any]:
        return lambda a, *rest, **named: (
            if_plain(a) if type(a) is np.ndarray else real(name)(a, *rest, **named)
        )

    stand_in = types.ModuleType("numpy.ma")
    vars(stand_in).update(
        __getattr__=real,
        nomask=np.False_,
        getmask=answer("getmask", lambda _: np.False_),
        getdata=answer("getdata", lambda array: array),
        is_masked=answer("is_masked", lambda _: False),
    )
    vars(np).setdefault("ma", stand_in)


def _find(module: str) -> importlib.machinery.ModuleSpec | None:
    """Find a module without importing its packages."""
    if not (package := module.rpartition(".")[0]):
        return importlib.util.find_spec(module)
    folders = (spec := _find(package)) and spec.submodule_search_locations
    return importlib.machinery.PathFinder.find_spec(module, folders) if folders else None


def _try_importing(*modules: str) -> None:
    for module in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(module)
