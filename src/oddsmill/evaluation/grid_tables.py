"""Make an Arrow table with a row for each point of a grid, of arrays that broadcast to it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Integers, allocate
from oddsmill.kernels.sorting import count_not_finite
from oddsmill.sources.new_arrays import number_array, repeated_text, text_array


class Labels(NamedTuple):
    texts: Sequence[str | None]
    places: Integers


def to_table(columns: Mapping[str, Any]) -> pa.Table:
    """A column is an array, `Labels`, one text, or None for counts that are not known.

    NaN becomes null. Columns that are one array share their memory.
    """
    arrays = [each.places if isinstance(each, Labels) else each for each in columns.values()]
    shape = np.broadcast_shapes(*{each.shape for each in arrays if isinstance(each, np.ndarray)})
    distinct = {id(values): values for values in columns.values()}
    made = {key: _to_array(values, shape) for key, values in distinct.items()}
    return pa.Table.from_arrays([made[id(values)] for values in columns.values()], list(columns))


def stacked(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).combine_chunks()


def _to_array(values: Any, shape: tuple[int, ...]) -> pa.Array:
    if values is None:
        return pa.nulls(math.prod(shape), pa.int64())
    if isinstance(values, str):
        return repeated_text(values, math.prod(shape))
    if isinstance(values, Labels):
        return text_array(values.texts, _spread(values.places, shape))
    has_blanks = values.dtype == np.float64 and count_not_finite(values.ravel())
    is_blank = _spread(np.isnan(values), shape) if has_blanks else None
    return number_array(_spread(values, shape), is_blank)


def _spread(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if values.size == math.prod(shape):
        return values.ravel()
    flat = allocate(math.prod(shape), values.dtype)
    flat.reshape(shape)[...] = values
    return flat
