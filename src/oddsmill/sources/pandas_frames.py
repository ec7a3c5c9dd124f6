"""Take columns from a pandas frame, and give a result its index. pandas is never imported."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.sources.needs import Needs
from oddsmill.sources.store import Store


def is_pandas(records: Any) -> bool:
    return hasattr(type(records), "iloc") and records.ndim == 2


def is_row(records: Any) -> bool:
    return hasattr(type(records), "iloc") and records.ndim == 1


def column_names(frame: Any) -> list[str]:
    """Return those of the columns, and then those of a named index."""
    names = list(map(str, frame.columns))
    return names + [str(n) for n in frame.index.names if n is not None and str(n) not in names]


def to_table(frame: Any, columns: Sequence[str], needs: Needs) -> tuple[pa.Table, list[str]]:
    """Convert some columns. pandas would convert them all, and fail on a mixed one.

    Also return those whose blanks are still NaN, since finding them takes as long as scoring.
    """
    names, found, with_nans = list(map(str, frame.columns)), [], []
    for name in columns:
        if name not in names:
            level = list(map(str, frame.index.names)).index(name)
            found.append(_to_arrow(_or_text(frame.index.get_level_values(level))))
            continue
        if names.count(name) > 1:
            raise ValueError("a column is repeated")
        values = frame[frame.columns[names.index(name)]]
        if name not in needs.required and values.dtype == object:
            values = values.astype("string") if name in needs.optional else _or_text(values)
        if isinstance(values.dtype, np.dtype) and values.dtype in (np.float64, np.float32):
            with_nans.append(name)
            found.append(pa.array(values.to_numpy()))
        else:
            found.append(_to_arrow(values))
    return pa.table(found, list(columns)), with_nans


def _to_arrow(values: Any) -> Any:
    """Share the memory of codes that have no blank. pyarrow is slow to look for one."""
    dtype = values.dtype
    if dtype.name == "category" and len(values):
        codes, entries = values.array.codes, pa.array(dtype.categories, from_pandas=True)
        indices = pa.array(codes, mask=None if codes.min() >= 0 else codes < 0)
        if isinstance(entries, pa.Array):
            return pa.DictionaryArray.from_arrays(
                indices, entries, ordered=dtype.ordered, safe=False
            )
    return pa.array(values, from_pandas=True)


def _or_text(values: Any, may_nest: bool = True) -> Any:
    """Return a pandas column or index as it is if Arrow has a type for it, and else as text."""
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        dtype = pa.array(values, from_pandas=True).type
        if may_nest or not pa.types.is_nested(dtype):
            return values
    return values.astype(object).map(str, na_action="ignore").astype("string")


def with_index(table: pa.Table, records: Any, store: Store) -> pa.Table:
    """Give a table of one row for each record the index of `records`, if that is a pandas frame.

    pandas assigns a column by its index, so without this a row would get another's risk.
    """
    if store.filtered and is_pandas(records):
        records = records.iloc[store.sources[0].stored_rows(np.arange(store.rows)), :0]
    if (
        not is_pandas(records)
        or repr(records.index) == f"RangeIndex(start=0, stop={len(table)}, step=1)"
    ):
        return table
    levels = list(map(records.index.get_level_values, range(records.index.nlevels)))
    # Tuples would come back as arrays, which pandas cannot look up.
    rows = records.iloc[:, :0].set_index([_or_text(level, may_nest=False) for level in levels])
    # Without its names, the index cannot clash with a column that was kept.
    rows = rows.rename_axis([None] * len(levels))
    index = pa.Table.from_pandas(rows.set_axis([], axis=1))
    for column, values in zip(index.schema, index.columns, strict=True):
        table = table.append_column(column, values)
    return table.replace_schema_metadata(index.schema.metadata)
