"""The compile policy: `kernel` for loops that Python calls, `step` for their helpers."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np

from oddsmill.errors import OddsmillError
from oddsmill.kernels.cache import KernelCache

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# No fastmath, which would reorder sums and hide NaN. No numba runtime either: kernels allocate
# nothing, so arrays need no reference counts in inner loops.
POLICY = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}

if numba.config.DISABLE_JIT:
    raise OddsmillError("The kernels hold machine code and need numba. Unset NUMBA_DISABLE_JIT.")

_loading = threading.Lock()


def step(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a helper into each kernel that calls it. Python cannot call it."""
    return cast(Callable[Arguments, Result], _helper(function, inline=True))


def routine(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like `step`, for a long helper that is not worth compiling into every call."""
    return cast(Callable[Arguments, Result], _helper(function, inline=False))


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a loop at its first call, for its annotated types and no others."""
    dispatcher = None

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        nonlocal dispatcher
        if dispatcher is None:
            with _loading:
                dispatcher = dispatcher or _load(function)
        return cast(Result, dispatcher(*arguments, **keywords))

    return call


def _load(function: Callable[..., Any]) -> Any:
    dispatcher = numba.njit(nogil=True, **POLICY)(function)
    dispatcher._cache = KernelCache(f"{function.__module__}.{function.__name__}")
    dispatcher.compile(tuple(_annotated_types(function)))
    dispatcher.disable_compile()
    return dispatcher


def _helper(function: Callable[..., Any], inline: bool) -> Any:
    helper = numba.njit(forceinline=inline, no_cpython_wrapper=True, **POLICY)(function)
    type_call = helper.get_call_template

    def type_as_annotated(given: Any, keywords: Any) -> Any:
        # Left alone, numba compiles a helper again for each constant that is passed to it.
        pairs = zip(_annotated_types(function), given, strict=True)
        return type_call([annotated or actual for annotated, actual in pairs], keywords)

    helper.get_call_template = type_as_annotated
    return helper


def _annotated_types(function: Callable[..., Any]) -> Iterator[Any]:
    """Yield each parameter's numba type, or None where its annotation allows several."""
    for parameter in inspect.signature(function).parameters.values():
        if hasattr(parameter.annotation, "__metadata__"):
            dtype, *const = parameter.annotation.__metadata__
            yield numba.types.Array(numba.from_dtype(np.dtype(dtype)), 1, "C", readonly=bool(const))
        else:
            yield SCALARS.get(parameter.annotation)
