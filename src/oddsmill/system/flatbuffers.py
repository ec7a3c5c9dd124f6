"""Find the few fields of Arrow's IPC headers that pyarrow does not show."""

import struct

# Field numbers of Arrow's File.fbs, Schema.fbs and Message.fbs.
FOOTER_SCHEMA, SCHEMA_ENDIANNESS = 1, 0
FOOTER_DICTIONARIES, FOOTER_BATCHES, MESSAGE_HEADER, MESSAGE_BODY_LENGTH = 2, 3, 2, 3
BATCH_LENGTH, BATCH_BUFFERS, BATCH_COMPRESSION = 0, 2, 3

BLOCK = struct.Struct("<qi4xq")  # where a message starts, and the sizes of its header and body

Data = bytes | bytearray | memoryview


def number(data: Data, at: int, size: int = 4) -> int:
    return int.from_bytes(data[at : at + size], "little", signed=True)


def find(data: Data, table: int, field: int) -> int:
    """Return where a table's field lies, or 0 if it is absent."""
    fields, slot = table - number(data, table), 4 + 2 * field
    offset = number(data, fields + slot, 2) if slot < number(data, fields, 2) else 0
    return offset and table + offset


def follow(data: Data, table: int, field: int) -> int:
    """Return where a table's field points, or 0 if it is absent."""
    return (at := find(data, table, field)) and at + number(data, at)


def blocks(footer: Data, field: int) -> tuple[slice, list[tuple[int, int, int]]]:
    """Return where a footer lists its batches or its dictionaries, and the BLOCK of each."""
    start = follow(footer, number(footer, 0), field) + 4
    end = start + BLOCK.size * number(footer, start - 4)
    place = slice(start, end) if 4 < start <= end <= len(footer) else slice(0, 0)
    return place, list(BLOCK.iter_unpack(footer[place]))


def is_big_endian(footer: Data) -> bool:
    at = find(footer, follow(footer, number(footer, 0), FOOTER_SCHEMA), SCHEMA_ENDIANNESS)
    return bool(at and number(footer, at, 2))
