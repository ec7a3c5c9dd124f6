"""Make Arrow arrays of texts and of NumPy's numbers. `pa.array` would import pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.kernels.arrays import allocate
from oddsmill.kernels.texts import MARGIN, space_evenly, take_texts


def text_array(texts: Sequence[str | None], places: Any = None) -> pa.Array:
    """Return the texts, or those at some places."""
    spelled = [(text or "").encode() for text in texts]
    sizes = np.array([0, *map(len, spelled)], np.int64)
    is_filled = np.array([text is not None for text in texts], bool)
    ends, data = sizes.cumsum(), np.frombuffer(b"".join([*spelled, bytes(MARGIN)]), np.uint8)
    if places is not None:
        # That refuses a place that is out of range, which the kernel would follow.
        is_filled = is_filled.take(places := np.ascontiguousarray(places, np.int64))
        taken = data, ends, places, (ends := allocate(len(places) + 1, np.int64))
        data = allocate(take_texts(*taken, np.empty(0, np.uint8)) + MARGIN, np.uint8)
        take_texts(*taken, data)
    buffers = np.packbits(is_filled, bitorder="little"), ends, data[: ends[-1]]
    return pa.Array.from_buffers(pa.large_string(), len(is_filled), [*map(pa.py_buffer, buffers)])


def repeated_text(text: str, count: int) -> pa.Array:
    spelled, ends = text.encode(), allocate(count + 1, np.int64)
    space_evenly(len(spelled), ends)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(spelled * count)]
    return pa.Array.from_buffers(pa.large_string(), count, buffers)


def number_array(numbers: Any, is_blank: Any = None) -> pa.Array:
    filled = None if is_blank is None else pa.py_buffer(np.packbits(~is_blank, bitorder="little"))
    buffers = [filled, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)
