"""The compile policy: `kernel` for loops that Python calls, `step` for their helpers."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np

from oddsmill.kernels.cache import KernelCache

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# No fastmath, which would reorder sums and hide NaN. No numba runtime either: kernels allocate
# nothing, so arrays need no reference counts in inner loops.
POLICY = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}

_loading = threading.Lock()


def step(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a helper into each kernel that calls it. Python cannot call it."""
    helper = numba.njit(forceinline=True, no_cpython_wrapper=True, **POLICY)(function)
    return cast(Callable[Arguments, Result], helper)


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
    parameters = inspect.signature(function).parameters.values()
    dispatcher = numba.njit(nogil=True, **POLICY)(function)
    dispatcher._cache = KernelCache(f"{function.__module__}.{function.__name__}")
    dispatcher.compile(tuple(_numba_type(parameter.annotation) for parameter in parameters))
    dispatcher.disable_compile()
    return dispatcher


def _numba_type(annotation: Any) -> Any:
    if not hasattr(annotation, "__metadata__"):
        return SCALARS[annotation]
    dtype, *const = annotation.__metadata__
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), 1, "C", readonly=bool(const))
