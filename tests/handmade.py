"""Parquet files put together byte by byte, for pages that no installed writer makes."""

I32, I64, BINARY, LIST, STRUCT = 5, 6, 8, 9, 12
PLAIN, RLE, BIT_PACKED, RLE_DICTIONARY = 0, 3, 4, 8


class Long(int):
    pass


def varint(number):
    low, high = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + varint(high) if high else bytes([low])


def encode(value):
    """Return the Thrift kind and bytes of an int, Long, bytes, list or dict of field numbers."""
    if isinstance(value, int):
        return I64 if isinstance(value, Long) else I32, varint((value << 1) ^ (value >> 63))
    if isinstance(value, bytes):
        return BINARY, varint(len(value)) + value
    if isinstance(value, list):
        kinds, parts = zip(*map(encode, value), strict=True)
        return LIST, bytes([len(value) << 4 | kinds[0]]) + b"".join(parts)
    body, last = b"", 0
    for field, item in sorted(value.items()):
        kind, part = encode(item)
        short = field - last < 16
        body += bytes([(field - last) << 4 | kind]) if short else bytes([kind]) + varint(2 * field)
        body, last = body + part, field
    return STRUCT, body + b"\0"


def repeated(value, count, width):
    return varint(count << 1) + value.to_bytes((width + 7) // 8, "little")


def packed(values, width, cut_short=False):
    groups = (len(values) + 7) // 8
    number = sum(value << (width * place) for place, value in enumerate(values))
    size = (len(values) * width + 7) // 8 if cut_short else groups * width
    return varint(groups << 1 | 1) + number.to_bytes(size, "little")


def page(kind, inner, body, changes=None):
    header = {1: kind, 2: len(body), 3: len(body), 7 if kind == 2 else 5: inner, **(changes or {})}
    return encode(header)[1] + body


def dictionary_body(values):
    return b"".join(len(value).to_bytes(4, "little") + value for value in values)


def dictionary_page(*values, count=None):
    return page(2, {1: count or len(values), 2: PLAIN}, dictionary_body(values))


def data_page(count, width, runs, levels=None, changes=None):
    body = b"" if levels is None else len(levels).to_bytes(4, "little") + levels
    inner = {1: count, 2: RLE_DICTIONARY, 3: RLE, 4: RLE}
    return page(0, inner, body + bytes([width]) + runs, changes)


def write(path, rows, pages, optional=False, changes=None):
    """Write one text column, x. `changes` replaces fields of its ColumnMetaData."""
    content = b"".join(pages)
    size = Long(len(content))
    column = {1: 6, 2: [PLAIN, RLE_DICTIONARY], 3: [b"x"], 4: 0, 5: Long(rows), 6: size, 7: size}
    column |= {9: Long(4 + len(pages[0])), 11: Long(4), **(changes or {})}
    schema = [{4: b"schema", 5: 1}, {1: 6, 3: int(optional), 4: b"x", 6: 0}]
    group = {1: [{2: Long(4), 3: column}], 2: size, 3: Long(rows)}
    footer = encode({1: 1, 2: schema, 3: Long(rows), 4: [group]})[1]
    path.write_bytes(b"PAR1" + content + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    return path
