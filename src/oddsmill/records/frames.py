"""Records that are already in memory."""

from collections.abc import Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from oddsmill.errors import InputError, UsageError
from oddsmill.records.source import READER_ERRORS, Needs, Source


class FrameSource(Source):
    """A Polars frame or lazy frame, or anything with the Arrow C stream interface."""

    shard_rows = 1 << 18

    def __init__(self, records: Any, needs: Needs) -> None:
        super().__init__(None)
        try:
            lazy = _as_lazy_frame(records)
            self.types = dict(lazy.collect_schema())
            needed = [column for column in needs.columns if column in self.types]
            self._frame = lazy.select(needed or list(self.types)[:1]).collect()
        except READER_ERRORS as error:
            # The library's own words can quote cells, so they stay in the cause.
            raise InputError(f"The frame cannot be read ({type(error).__name__}).") from error
        self.bounds = [*range(0, self._frame.height, 1 << 14), self._frame.height]
        self.layout = self

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        return self._frame.slice(start, stop - start).select(columns)


def _as_lazy_frame(records: Any) -> pl.LazyFrame:
    if isinstance(records, pl.DataFrame | pl.LazyFrame):
        return records.lazy()
    if not hasattr(records, "__arrow_c_stream__"):
        raise UsageError(
            "Records must be a path, a list of paths, a Polars frame or an Arrow stream, "
            f"not {type(records).__name__}."
        )
    return pl.DataFrame(pa.RecordBatchReader.from_stream(records).read_all()).lazy()
