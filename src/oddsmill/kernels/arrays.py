"""The array types of kernels, and where their memory comes from.

Every array is contiguous and has one dimension. A kernel that only reads an array takes the
`Const` type, which accepts writable arrays too, so nothing is ever compiled twice.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from oddsmill.system.imports import deferred

# Building a wheel imports the kernels, where there is no pyarrow.
pa = deferred("pyarrow")

Floats = Annotated[NDArray[np.float64], np.float64]
ConstFloats = Annotated[NDArray[np.float64], np.float64, "const"]
Codes = Annotated[NDArray[np.int32], np.int32]
ConstCodes = Annotated[NDArray[np.int32], np.int32, "const"]
Integers = Annotated[NDArray[np.int64], np.int64]
ConstIntegers = Annotated[NDArray[np.int64], np.int64, "const"]
Shorts = Annotated[NDArray[np.uint16], np.uint16]
ConstShorts = Annotated[NDArray[np.uint16], np.uint16, "const"]
Bytes = Annotated[NDArray[np.uint8], np.uint8]
ConstBytes = Annotated[NDArray[np.uint8], np.uint8, "const"]

# A row of a structured array, as a kernel sees it.
Record = Any
SMALL_BYTES, LINE = 1 << 17, 64


def allocate(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialised array from Arrow's pool.

    The pool reuses memory between partitions. malloc hands it back to the system, and faulting it
    in again costs more than most kernels do. Floats begin on a line of the cache, since vectors
    that straddle two lines can slow a kernel by half.
    """
    if (length := size * np.dtype(dtype).itemsize) >= SMALL_BYTES:
        return np.frombuffer(pa.allocate_buffer(length), dtype)
    if dtype is not np.float64:
        return np.empty(size, dtype)
    room = np.empty(length + LINE, np.uint8)
    return np.frombuffer(room.data, dtype, size, -room.ctypes.data % LINE)


def filled(size: int, value: float, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return an array from Arrow's pool that holds `value` everywhere."""
    array = allocate(size, dtype)
    array.fill(value)
    return array


def pooled(function: np.ufunc, first: NDArray[Any], second: Any) -> NDArray[Any]:
    """Return `function(first, second)` in Arrow's pool, with the type that the two share."""
    both = np.broadcast(first, second)
    out = allocate(both.size, np.result_type(first, second).type).reshape(both.shape)
    function(first, second, out=out)
    return out
