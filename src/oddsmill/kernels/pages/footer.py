"""Find the column chunks in a footer.

pyarrow's own accessor for a chunk ends the process when the chunk's statistics are damaged.
"""

from oddsmill.kernels.arrays import ConstBytes, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.machine import load
from oddsmill.kernels.pages.thrift import (
    ABSENT,
    I32,
    SPAN,
    STOP,
    STRUCT,
    read_fields,
    read_list,
    read_struct,
    read_varint,
    skip,
)

# Field numbers of parquet.thrift, and where in the scratch each struct's fields go.
SCHEMA, ROWS, ROW_GROUPS = 2, 3, 4
REPETITION, CONVERTED_TYPE = 3, 6
COLUMNS, GROUP_ROWS = 1, 3
METADATA = 3
FILE, GROUP, CHUNK = 0, SPAN, 2 * SPAN
CODEC, VALUES, FULL_SIZE, SIZE, DATA_START, DICTIONARY_START = (
    CHUNK + field for field in (4, 5, 6, 7, 9, 11)
)
FACTS = 5
SMALLEST_CHUNK = 8  # in the bytes that list it
UNREADABLE = -1


@step
def finish(footer: ConstBytes, at: int, scratch: Integers, base: int, field: int) -> int:
    """Read the rest of a struct, after a field that it must not have twice."""
    at, is_repeated = read_fields(footer, at, len(footer), scratch, base, field, field)
    return -1 if is_repeated else at


@step
def read_chunk(footer: ConstBytes, at: int, scratch: Integers, facts: Integers) -> int:
    at, is_found = read_fields(footer, at, len(footer), scratch, CHUNK, 0, METADATA)
    if not is_found or len(facts) < FACTS:
        return -1
    at = read_struct(footer, at, len(footer), scratch, CHUNK)
    # Some writers give 0 for "no dictionary".
    start = scratch[DICTIONARY_START]
    facts[0] = scratch[DATA_START] if start == ABSENT or start == 0 else start
    facts[1], facts[2] = scratch[SIZE], scratch[FULL_SIZE]
    facts[3], facts[4] = scratch[VALUES], scratch[CODEC]
    return finish(footer, at, scratch, CHUNK, METADATA)


@kernel
def locate_chunks(
    footer: ConstBytes, scratch: Integers, rows: Integers, facts: Integers
) -> tuple[int, int, int, int, int]:
    """Give each row group its rows, and each chunk its start, size, full size, values and codec.

    Return the number of groups or UNREADABLE, of columns and of rows, and the span of the footer
    that holds those. Outside it, the files of one writer and schema are alike.
    """
    end, columns, failure = len(footer), 0, (UNREADABLE, 0, 0, 0, 0)
    start, is_found = read_fields(footer, 0, end, scratch, FILE, 0, ROW_GROUPS)
    groups, kind, at = read_list(footer, start, end)
    if not is_found or groups > len(rows) or (groups and kind != STRUCT):
        return failure
    for group in range(groups):
        at, is_found = read_fields(footer, at, end, scratch, GROUP, 0, COLUMNS)
        count, kind, at = read_list(footer, at, end)
        if not is_found or (count and kind != STRUCT) or (group and count != columns):
            return failure
        columns = count
        for column in range(count):
            at = read_chunk(footer, at, scratch, facts[(group * count + column) * FACTS :])
        at = finish(footer, at, scratch, GROUP, COLUMNS)
        rows[group] = scratch[GROUP + GROUP_ROWS]
    if finish(footer, at, scratch, FILE, ROW_GROUPS) < 0:
        return failure
    # The number of rows comes just before the groups, with a byte for each seven of its bits.
    total, size = scratch[FILE + ROWS], 1
    while size < 9 and 2 * total >> 7 * size > 0:
        size += 1
    if start > size and read_varint(footer, start - 1 - size, end) == (2 * total, start - 1):
        start -= 1 + size
    return groups, columns, total, start, at


@kernel
def has_mistyped_field(footer: ConstBytes, scratch: Integers) -> bool:
    """pyarrow passes over such a field of the schema, and so can take levels for values."""
    end = len(footer)
    at, is_found = read_fields(footer, 0, end, scratch, FILE, 0, SCHEMA)
    left, _, at = read_list(footer, at if is_found else -1, end)
    field = 0
    while left and at < end:
        delta, kind = divmod(load(footer, at, 1), 16)
        if kind == STOP:
            left, field, at = left - 1, 0, at + 1
            continue
        stated, after = read_varint(footer, at + 1, end)
        field, at = (field + delta, at + 1) if delta else (stated >> 1, after)
        if (field == REPETITION or field == CONVERTED_TYPE) and kind != I32:
            return True
        at = skip(footer, at, end, kind, scratch)
    return False
