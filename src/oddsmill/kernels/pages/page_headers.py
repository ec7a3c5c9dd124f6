"""Walk the pages of column chunks: check their headers and checksums, and list them."""

from oddsmill.kernels.arrays import Bytes, ConstBytes, Integers, Record
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.machine import pread
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.checksum import ONES, crc32
from oddsmill.kernels.pages.thrift import (
    ABSENT,
    FLAG,
    INNER,
    NUMBER,
    SPAN,
    TEXT,
    other_forms,
    read_struct,
)

# Field numbers and enumerations of parquet.thrift.
TYPE, FULL_SIZE, SIZE, CRC = 1, 2, 3, 4
DATA_PAGE, INDEX_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = range(4)
INNER_HEADER = (5, 6, 7, 8)  # the field that holds each type's own header, read to SPAN
COUNT, ENCODING, V1_LEVEL_ENCODING = (SPAN + field for field in (1, 2, 3))
V2_NULLS, V2_ENCODING, V2_LEVELS, V2_REPETITIONS, V2_COMPRESSED = (
    SPAN + field for field in (2, 4, 5, 6, 7)
)
PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8
STATISTICS = (SPAN + 5, 0, 0, SPAN + 8)  # by type

# Polars reads a field in the form that it should have. In any other, it would misread the page.
WRONG_OUTER = other_forms(*[NUMBER] * 4, *[INNER] * 4)
WRONG_INNER = (
    other_forms(*[NUMBER] * 4, INNER),
    0,
    other_forms(NUMBER, NUMBER, FLAG),
    other_forms(*[NUMBER] * 6, FLAG, INNER),
)
WRONG_STATISTICS = other_forms(TEXT, TEXT, NUMBER, NUMBER, TEXT, TEXT, FLAG, FLAG)

# The most that one stored byte can become, by codec.
EXPANSION = (1, 22, 1032, 256, 1 << 31, 255, 1 << 15, 255)
# A longer page goes to Polars, which bounds the decoder's scratch space.
LONGEST_PAGE = 1 << 22

USUAL_HEADER = 1 << 10
CHECKSUM_BLOCK = 1 << 18


@routine
def read_header(data: ConstBytes, at: int, end: int, fields: Integers) -> int:
    """Read a page header and the one inside it. Return where the page starts, or -1."""
    at = read_struct(data, at, end, fields, 0)
    if at < 0 or fields[0] & WRONG_OUTER or not DATA_PAGE <= fields[TYPE] <= DATA_PAGE_V2:
        return -1
    if fields[TYPE] != INDEX_PAGE:
        if read_struct(data, fields[INNER_HEADER[fields[TYPE]]], at, fields, SPAN) < 0:
            return -1
        if fields[SPAN] & WRONG_INNER[fields[TYPE]]:
            return -1
        statistics = STATISTICS[fields[TYPE]]
        if statistics and fields[statistics] != ABSENT:
            read_struct(data, fields[statistics], at, fields, 2 * SPAN)
            if fields[2 * SPAN] & WRONG_STATISTICS:
                return -1
        # These are 32-bit fields, so sums of them cannot overflow.
        for field in range(COUNT, V2_COMPRESSED):
            if fields[field] >= 1 << 31 and (fields[TYPE] == DATA_PAGE_V2 or field == COUNT):
                return -1
    return at if fields[FULL_SIZE] < 1 << 31 else -1


@step
def header_at(stored: Bytes, descriptor: int, at: int, end: int, fields: Integers) -> int:
    if descriptor == layouts.IN_MEMORY:
        return read_header(stored, at, end, fields)
    size = USUAL_HEADER
    while True:
        length = read_header(stored, 0, pread(descriptor, stored, min(size, end - at), at), fields)
        if length >= 0:
            return at + length
        if size >= min(end - at, len(stored)):
            return -1
        size *= 4


@routine
def next_page(stored: Bytes, at: int, chunk: Record, fields: Integers) -> tuple[int, int]:
    """Read the header at a place in a chunk. Return a verdict, and where the page starts."""
    end = chunk["start"] + chunk["size"]
    body = header_at(stored, chunk["descriptor"], at, end, fields)
    if body < 0:
        return layouts.BAD_HEADER, 0
    fits = 0 <= fields[SIZE] <= end - body and fields[FULL_SIZE] <= chunk["full_size"]
    return layouts.SOUND if fits else layouts.BAD_SIZE, body


@step
def checksum_at(stored: Bytes, descriptor: int, at: int, end: int) -> int:
    if descriptor == layouts.IN_MEMORY:
        return crc32(stored, at, end, 0)
    checksum = 0
    while at < end:
        size = pread(descriptor, stored, min(CHECKSUM_BLOCK, end - at), at)
        if size <= 0:
            return -1
        checksum = crc32(stored, 0, size, checksum)
        at += size
    return checksum


@step
def describe(page: Record, chunk: Record, fields: Integers) -> int:
    """Fill in the page from its header, and return a verdict."""
    page["nulls"], page["levels"], page["levels_size"] = -1, layouts.NO_LEVELS, 0
    page["type"], page["skip"] = chunk["type"], 0
    compressed, known = chunk["codec"] != layouts.UNCOMPRESSED, True
    if fields[TYPE] == DICTIONARY_PAGE:
        page["count"], encoding = fields[COUNT], fields[ENCODING]
        known = encoding == PLAIN or encoding == PLAIN_DICTIONARY
        if page["count"] > 8 * page["full_size"]:
            return layouts.BAD_SIZE
    elif fields[TYPE] == DATA_PAGE:
        page["count"], encoding = fields[COUNT], fields[ENCODING]
        if chunk["optional"]:
            page["levels"] = layouts.RUNS_INSIDE
            known = fields[V1_LEVEL_ENCODING] == RLE
    else:
        page["count"], encoding = fields[COUNT], fields[V2_ENCODING]
        page["nulls"] = fields[V2_NULLS]
        levels = fields[V2_LEVELS] + fields[V2_REPETITIONS]
        if min(fields[V2_LEVELS], fields[V2_REPETITIONS], page["size"] - levels) < 0:
            return layouts.BAD_SIZE
        if not 0 <= page["nulls"] <= page["count"]:
            return layouts.BAD_COUNT
        if chunk["optional"]:
            page["levels"], page["levels_size"] = layouts.RUNS, fields[V2_LEVELS]
        page["at"] += levels
        page["size"] -= levels
        page["full_size"] -= levels
        compressed &= fields[V2_COMPRESSED] != 0
    if page["count"] < 0 or encoding < 0:
        return layouts.BAD_HEADER
    if not 0 <= page["full_size"] <= page["size"] * EXPANSION[chunk["codec"] * compressed]:
        return layouts.BAD_SIZE
    page["codec"] = chunk["codec"] if compressed and page["size"] else layouts.UNCOMPRESSED
    if fields[TYPE] == DICTIONARY_PAGE:
        page["kind"] = layouts.DICTIONARY
    elif encoding == RLE and chunk["type"] == layouts.BITS:
        page["kind"], page["type"] = layouts.PLAIN, layouts.BIT_RUNS
    else:
        page["kind"] = layouts.PLAIN if encoding == PLAIN else layouts.INDEX_RUNS
        known &= encoding == PLAIN or encoding == PLAIN_DICTIONARY or encoding == RLE_DICTIONARY
    if not known or page["count"] > LONGEST_PAGE:
        chunk["handled"] = 0
    return layouts.SOUND


@step
def overlaps(page: Record, chunk: Record, rows: int) -> bool:
    """Tell whether a data page may hold any of the partition's rows."""
    first, count = page["first_row"], page["count"]
    nested = chunk["values"] != chunk["rows"]
    return bool(nested or max(first, 0) < min(first + count, rows))


@kernel
def list_pages(
    in_memory: Bytes,
    window: Bytes,
    chunks: layouts.Chunks,
    rows: int,
    fields: Integers,
    pages: layouts.Pages,
) -> tuple[int, int]:
    """Check the pages that a partition of `rows` rows needs, and list those of handled chunks.

    Of a chunk in an open file, only headers and checksummed pages are read, into the `window`.
    Return SOUND and the number listed, or another verdict and the chunk at fault.
    """
    listed, has_dictionary = 0, False
    for index in range(len(chunks)):
        chunk = chunks[index]
        at, end, descriptor = chunk["start"], chunk["start"] + chunk["size"], chunk["descriptor"]
        stored = in_memory if descriptor == layouts.IN_MEMORY else window
        if not 0 <= at <= end or (descriptor == layouts.IN_MEMORY and end > len(stored)):
            return layouts.BAD_SIZE, index
        first_page, values, expanded = listed, 0, 0
        has_dictionary = has_dictionary and chunk["resumes"] == 1
        while at < end:
            verdict, body = next_page(stored, at, chunk, fields)
            if verdict != layouts.SOUND:
                return verdict, index
            at = body + fields[SIZE]
            if fields[TYPE] == INDEX_PAGE:
                continue
            if listed == len(pages):
                return layouts.TABLE_FULL, index
            page = pages[listed]
            page["chunk"], page["first_row"] = index, chunk["first_row"] + values
            page["at"], page["size"], page["full_size"] = body, fields[SIZE], fields[FULL_SIZE]
            verdict = describe(page, chunk, fields)
            if verdict != layouts.SOUND:
                return verdict, index
            page["room_at"], page["descriptor"] = 0, descriptor
            page["stored_at"], page["stored_size"] = page["at"], page["size"]
            if page["kind"] == layouts.DICTIONARY:
                if has_dictionary or values:
                    return layouts.BAD_HEADER, index
                has_dictionary = needed = True
            else:
                values += page["count"]
                needed = overlaps(page, chunk, rows)
            # Memory was budgeted by the footer, so pages that claim more are not expanded together.
            expanded += fields[FULL_SIZE]
            lacks_dictionary = page["kind"] == layouts.INDEX_RUNS and not has_dictionary
            if lacks_dictionary or expanded > chunk["full_size"]:
                chunk["handled"] = 0
            if needed:
                stated = fields[CRC]
                if stated != ABSENT and checksum_at(stored, descriptor, body, at) != stated & ONES:
                    return layouts.BAD_CHECKSUM, index
                listed += chunk["handled"]
        if values != chunk["values"]:
            return layouts.BAD_COUNT, index
        if not chunk["handled"]:
            listed = first_page
    return layouts.SOUND, listed


@kernel
def narrow_chunks(
    window: Bytes, pairs: layouts.Chunks, rows: int, fields: Integers
) -> tuple[int, int]:
    """Cut chunks of open files down to the pages that a partition of `rows` rows needs.

    Each is given twice. The first becomes its dictionary, if those pages use it, and the second
    becomes the pages. Return a verdict, and the chunk at fault.
    """
    for index in range(0, len(pairs), 2):
        head, rest = pairs[index], pairs[index + 1]
        at, end, row = head["start"], head["start"] + head["size"], head["first_row"]
        dictionary_size = dictionary_full_size = 0
        uses_dictionary = False
        rest["size"] = rest["full_size"] = rest["values"] = 0
        while at < end:
            verdict, body = next_page(window, at, head, fields)
            count = (
                fields[COUNT] if fields[TYPE] == DATA_PAGE or fields[TYPE] == DATA_PAGE_V2 else 0
            )
            if verdict != layouts.SOUND or count < 0:
                return max(verdict, layouts.BAD_HEADER), index
            if fields[TYPE] == DICTIONARY_PAGE:
                if at != head["start"]:
                    return layouts.BAD_HEADER, index
                dictionary_size, dictionary_full_size = body + fields[SIZE] - at, fields[FULL_SIZE]
            elif max(row, 0) < min(row + count, rows):
                if not rest["values"]:
                    rest["start"], rest["first_row"] = at, row
                rest["size"] = body + fields[SIZE] - rest["start"]
                rest["full_size"] += max(fields[FULL_SIZE], 0)
                rest["values"] += count
                encoding = fields[ENCODING if fields[TYPE] == DATA_PAGE else V2_ENCODING]
                uses_dictionary |= encoding != PLAIN
            at, row = body + fields[SIZE], row + count
        if row - head["first_row"] != head["values"]:
            return layouts.BAD_COUNT, index
        rest["full_size"] = min(rest["full_size"], head["full_size"])
        rest["rows"], rest["resumes"] = rest["values"], 1
        head["size"] = dictionary_size * uses_dictionary
        head["full_size"] = max(dictionary_full_size, 0) * uses_dictionary
        head["values"] = head["rows"] = 0
    return layouts.SOUND, 0
