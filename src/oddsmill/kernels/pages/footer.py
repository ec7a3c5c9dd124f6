"""Find the column chunks in a footer.

pyarrow's own accessor for a chunk ends the process when the chunk's statistics are damaged.
"""

from oddsmill.kernels.arrays import ConstBytes, Integers
from oddsmill.kernels.compile import kernel
from oddsmill.kernels.pages.thrift import ABSENT, LIST, SPAN, STRUCT, read_list, read_struct, skip

# Field numbers of parquet.thrift.
SCHEMA, ROWS, ROW_GROUPS = 2, 3, 4
COLUMNS, GROUP_ROWS = 1, 3
METADATA = 3
CODEC, VALUES, FULL_SIZE, SIZE, DATA_START, DICTIONARY_START = (
    SPAN + field for field in (4, 5, 6, 7, 9, 11)
)
FACTS = 5
# The most bytes that the field of the rows takes, with the header of the next.
LONGEST_COUNT = 12


@kernel
def outline(footer: ConstBytes, scratch: Integers) -> tuple[int, int, int, int]:
    """Return the number of rows and of row groups, and the span of the footer that holds those.

    Outside that span, the files of one writer and schema are alike. It is empty if none is found.
    """
    end = len(footer)
    if read_struct(footer, 0, end, scratch, 0) < 0:
        return 0, 0, 0, 0
    schema, rows, groups = scratch[SCHEMA], scratch[ROWS], scratch[ROW_GROUPS]
    if not 0 <= schema < groups < end:
        return 0, 0, 0, 0
    start, stop = skip(footer, schema, end, LIST, scratch), skip(footer, groups, end, LIST, scratch)
    if not start < groups <= start + LONGEST_COUNT or stop > end:
        return 0, 0, 0, 0
    return rows, read_list(footer, groups, end)[0], start, stop


@kernel
def locate_chunks(
    footer: ConstBytes, columns: int, scratch: Integers, rows: Integers, facts: Integers
) -> bool:
    """Give each row group its rows, and each chunk its start, size, full size, values and codec.

    Return False if the footer does not hold `len(rows)` groups of `columns` chunks.
    """
    end = len(footer)
    if read_struct(footer, 0, end, scratch, 0) < 0:
        return False
    groups, kind, next_group = read_list(footer, scratch[ROW_GROUPS], end)
    if groups != len(rows) or (groups and kind != STRUCT):
        return False
    for group in range(groups):
        next_group = read_struct(footer, next_group, end, scratch, 0)
        rows[group] = scratch[GROUP_ROWS]
        count, kind, at = read_list(footer, scratch[COLUMNS], end)
        if next_group < 0 or count != columns or (count and kind != STRUCT):
            return False
        for column in range(count):
            at = read_struct(footer, at, end, scratch, 0)
            if at < 0 or read_struct(footer, scratch[METADATA], end, scratch, SPAN) < 0:
                return False
            # Some writers give 0 for "no dictionary".
            start = scratch[DICTIONARY_START]
            first = (group * columns + column) * FACTS
            facts[first] = scratch[DATA_START] if start == ABSENT or start == 0 else start
            facts[first + 1], facts[first + 2] = scratch[SIZE], scratch[FULL_SIZE]
            facts[first + 3], facts[first + 4] = scratch[VALUES], scratch[CODEC]
    return True
