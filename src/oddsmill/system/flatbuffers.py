"""Find the few fields of Arrow's IPC headers that pyarrow does not show."""

# Field numbers of Arrow's File.fbs and Message.fbs.
FOOTER_BATCHES, MESSAGE_HEADER, MESSAGE_BODY_LENGTH = 3, 2, 3
BATCH_BUFFERS, BATCH_COMPRESSION = 2, 3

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
