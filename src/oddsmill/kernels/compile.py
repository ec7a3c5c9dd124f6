"""How kernels are declared: `kernel` for loops that Python calls, `step` for their helpers.

Declaring imports no compiler. A kernel's first call loads its object code, and only if there is
none does `lowering` bring in numba to make it.
"""

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from oddsmill.kernels.cache import BUILT, Entry, cache_folder, source_digest
from oddsmill.system.imports import deferred

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

linking = deferred("oddsmill.kernels.linking")
lowering = deferred("oddsmill.kernels.lowering")

# Each kernel of the modules imported so far, with the digest of its sources.
DECLARED: dict[Callable[..., Any], str] = {}

_loading = threading.Lock()


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Declare a loop, for its annotated types and no others. It returns numbers or nothing."""
    # Taken now, because the files may be edited before the first call.
    DECLARED[function] = source_digest(function.__globals__.get("__file__", ""))
    loaded: Callable[..., Result] | None = None

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        nonlocal loaded
        if loaded is None:
            with _loading:
                loaded = loaded or _load(function)
        if keywords:
            return loaded(*inspect.signature(function).bind(*arguments, **keywords).args)
        return loaded(*arguments)

    return call


def step(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a helper into each kernel that calls it. Python cannot call it."""
    helper = _Helper(lambda: lowering.helper(function, inline=True))
    return cast(Callable[Arguments, Result], helper)


def routine(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like `step`, for a long helper that is not worth compiling into every call, or a kernel."""
    helper = _Helper(lambda: lowering.helper(inspect.unwrap(function), inline=False))
    return cast(Callable[Arguments, Result], helper)


def operation(definition: Callable[..., Any]) -> Any:
    """Declare a helper that emits LLVM, as numba's `intrinsic` does."""
    return _Helper(lambda: lowering.operation(definition))


class _Helper:
    """Stands for a helper until numba, in compiling a caller, asks for its type."""

    def __init__(self, define: Callable[[], Any]) -> None:
        self._define = functools.cache(define)

    @property
    def _numba_type_(self) -> Any:
        return lowering.type_of(self._define())


def _load(function: Callable[..., Any]) -> Any:
    target, sources = linking.host_target(), DECLARED[function]
    entry, cache = Entry(function, sources, target), cache_folder()
    if stored := entry.read(BUILT, cache):
        return linking.link(stored, function)
    _announce()
    code = lowering.object_code(function, target)
    loaded = linking.link(code, function)
    if sources and cache:
        with contextlib.suppress(OSError):
            entry.write(code, cache)
    return loaded


@functools.cache
def _announce() -> None:
    if sys.stderr and sys.stderr.isatty():
        print(
            "Compiling kernels for this machine, which may take half a minute. "
            "`oddsmill compile` does that ahead of time.",
            file=sys.stderr,
        )
