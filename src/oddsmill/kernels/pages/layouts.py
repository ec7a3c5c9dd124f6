"""The tables that the page kernels share, and their verdicts."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray


def _table(*fields: str) -> np.dtype[Any]:
    return np.dtype([(field, np.int64) for field in fields], align=True)


CHUNK = _table(
    "start",  # in its file, and then in the bytes that were read
    "size",
    "full_size",  # uncompressed, as the footer has it
    "values",
    "codec",
    "optional",
    "type",  # of its cells, or OPAQUE if only Polars can read the column
    "column",
    "use",  # its column's place among those that are loaded together
    "piece",  # which of the partition's files
    "first_row",  # in the partition; negative if the row group began in an earlier one
    "rows",
    "handled",  # cleared by the first kernel that meets something it leaves to Polars
    "resumes",  # whether it goes on with the dictionary of the chunk before it
    "descriptor",  # of its open file, or IN_MEMORY
)
# A page of a Parquet file, or a stretch of an Arrow array.
PAGE = _table(
    "chunk",
    "kind",
    "type",  # of its cells
    "first_row",
    "count",  # rows, or the values of a dictionary
    "nulls",  # or -1 if that is not stated
    "at",  # the address of its values. Until a Parquet page is opened, a place in the stored bytes.
    "size",
    "full_size",
    "codec",
    "levels",  # how it marks its blanks
    "levels_at",
    "levels_size",
    "skip",  # the cells of an Arrow array that come before it
    "texts_at",  # a table of the address and size of each buffer of an Arrow array's text
    "texts",
    # A streamed page stays in its file, and is read into its room each time that it is used.
    "room_at",  # or 0 if it is in memory
    "descriptor",
    "stored_at",
    "stored_size",
)
TERM = _table(
    "form",
    "next_page",
    "end_page",
    "effects_at",  # those of a blank and of each code; or of each band, taken and not, and a blank
    "marks_at",  # the lowest and highest number, the slope, blank codes, and cuts or a curve
    "blanks",
    "cuts",
    "table_at",  # room for the effects of a dictionary
    "counted",  # whether its levels are counted by site
    "codes",  # how many effects it has
    "is_tallied",  # whether it is counted by code first
    "tally_at",
    "entries",  # in the latest dictionary, or -1
    "doubtful",  # set if some value may have added NaN
    "has_blanks",  # set if some blank may have
    "sample_at",  # where a sample of its numbers goes
    "sampled_page",  # the next page to sample, which is its `end_page` if it is not sampled
    "sampled_rows",
)
VALUE = _table("column", "code", "digest", "at", "size")

Chunks = Annotated[NDArray[Any], CHUNK]
Pages = Annotated[NDArray[Any], PAGE]
Terms = Annotated[NDArray[Any], TERM]
Values = Annotated[NDArray[Any], VALUE]

# As parquet.thrift numbers them. LZ4 is its LZ4_RAW.
UNCOMPRESSED, SNAPPY, GZIP, LZO, BROTLI, HADOOP_LZ4, ZSTD, LZ4 = range(8)
# A page holds a dictionary, indices into the latest one as runs or as cells, or the values.
DICTIONARY, INDEX_RUNS, INDICES, PLAIN = range(4)
# Parquet marks blanks in runs, apart or ahead of the values, and stores no cell for them.
# An Arrow array has a cell for every row, and may have a bitmap.
NO_LEVELS, RUNS, RUNS_INSIDE, NO_BITMAP, BITMAP = range(5)
# TEXT is Parquet's, with a length before each. The types after it are Arrow's.
INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT32, FLOAT64 = range(10)
BITS, BIT_RUNS, TEXT, STRINGS, LARGE_STRINGS, VIEWS = range(10, 16)
OPAQUE = IN_MEMORY = -1
CELL_SIZES = (1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 0, 0, 0, 4, 8, 16)
LEVELS, SLOPE, BANDS, CURVE = range(4)

# The log-odds of this many rows stay in the first-level cache while every term visits them.
BLOCK_ROWS = 1 << 11
# Loops move several cells at a time, so the room that they fill is this much longer.
MARGIN = 64
# A line of the cache, and how many bytes ahead a loop must ask for memory to have it in time.
LINE, AHEAD = 64, 1 << 13

SOUND, TABLE_FULL = range(2)
BAD_FOOTER, BAD_HEADER, BAD_SIZE, BAD_CHECKSUM, BAD_COUNT, BAD_STREAM, BAD_VALUES = range(2, 9)
DAMAGE = {
    BAD_FOOTER: "the footer gives an impossible place, length or codec",
    BAD_HEADER: "a page header cannot be parsed",
    BAD_SIZE: "a page claims an impossible size",
    BAD_CHECKSUM: "a page fails its checksum",
    BAD_COUNT: "the pages and the footer disagree on the number of values",
    BAD_STREAM: "a page cannot be decompressed",
    BAD_VALUES: "a page's values cannot be decoded",
}
