"""Write plain columns as Parquet, straight from Arrow's buffers.

pyarrow's writer visits each cell, though a bitmap is already a page's levels or its Booleans, and
codes need only be packed. The numbers of fields and kinds are those of `parquet.thrift`.
"""

import base64
import functools
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import deflate
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Bytes, Codes, allocate, filled, pooled
from oddsmill.kernels.distinct_values import number_cells
from oddsmill.kernels.parquet_pages import PADDING, compress_cells, lay_out_texts, pack_codes
from oddsmill.kernels.sorting import pick_class
from oddsmill.system.imports import compute, pq

MAGIC = b"PAR1"
GROUP_ROWS, PAGE_ROWS, PAGE_BYTES, MOST_BYTES = 1 << 20, 1 << 17, 1 << 19, 1 << 30
MOST_NUMBERS, SAMPLED_CELLS = 1 << 15, 1 << 11
# `compress_cells` is several times as fast as the library, and may give so much more for that.
ALLOWED_GROWTH = 1.3
BOOLEAN, INT32, INT64, FLOAT, DOUBLE, BYTE_ARRAY = 0, 1, 2, 4, 5, 6
PLAIN, RLE, RLE_DICTIONARY = 0, 3, 8
DATA_PAGE, DICTIONARY_PAGE, OPTIONAL, TIMESTAMP = 0, 2, 1, 8
UNCOMPRESSED, SNAPPY = 0, 1
TIME_UNITS = {"ms": 1, "us": 2, "ns": 3}
# Thrift's kinds. A struct is a dict by the number of each field, and a 64-bit integer is NumPy's.
KINDS = {bool: 2, int: 5, np.int64: 6, bytes: 8, list: 9, dict: 12}

Compress = Callable[[Bytes, int], Any]  # takes a page, and where its cells start


class Stored(NamedTuple):
    """How a type is held by NumPy, and declared in a file."""

    dtype: str
    physical: int
    converted: int | None = None
    logical: dict[int, Any] | None = None


TEXT = Stored("", BYTE_ARRAY, 0)
TYPES = {
    pa.bool_(): Stored("", BOOLEAN),
    pa.int8(): Stored("i1", INT32, 15),
    pa.int16(): Stored("i2", INT32, 16),
    pa.int32(): Stored("i4", INT32),
    pa.int64(): Stored("i8", INT64),
    pa.uint8(): Stored("u1", INT32, 11),
    pa.uint16(): Stored("u2", INT32, 12),
    pa.uint32(): Stored("u4", INT32, 13),
    pa.uint64(): Stored("u8", INT64, 14),
    pa.date32(): Stored("i4", INT32, 6),
    pa.float32(): Stored("f4", FLOAT),
    pa.float64(): Stored("f8", DOUBLE),
    pa.string(): TEXT,
    pa.large_string(): TEXT,
}


def write_parquet(table: pa.Table, file: IO[bytes], stores_schema: bool) -> None:
    """Write with Snappy where it helps, page checksums and the range of each number."""
    if _is_flat(table):
        _write_flat(table, file, stores_schema)
        return
    # The file keeps what it is given, and pyarrow would use its buffers again.
    sink = pa.BufferOutputStream()
    plain = [field.name for field in table.schema if pa.types.is_primitive(field.type)]
    coded = [name for name in table.column_names if name not in plain]
    options = {"write_page_checksum": True, "store_schema": stores_schema}
    pq.write_table(table, sink, use_dictionary=coded, write_statistics=plain, **options)
    file.write(sink.getvalue())


def _is_flat(table: pa.Table) -> bool:
    """Tell whether every column is of a kind that is written here. A page's size has 31 bits."""
    try:
        for field in table.schema:
            _stored(field.type)
    except (KeyError, TypeError):  # An extension type may have no hash.
        return False
    coded = (c for c in table.columns if pa.types.is_dictionary(c.type))
    has_null_level = any(chunk.dictionary.null_count for c in coded for chunk in c.chunks)
    return not has_null_level and table.get_total_buffer_size() < MOST_BYTES


def _write_flat(table: pa.Table, file: IO[bytes], stores_schema: bool) -> None:
    file.write(MAGIC)
    groups = []
    for rows in filter(len, table.combine_chunks().to_batches(GROUP_ROWS)):
        chunks = [_write_column(*pair, file) for pair in zip(rows.schema.names, rows, strict=True)]
        size = np.int64(sum(chunk[6] for chunk in chunks))
        groups.append(
            {1: [{2: np.int64(0), 3: c} for c in chunks], 2: size, 3: np.int64(len(rows))}
        )
    schema: list[Any] = [{4: b"schema", 5: table.num_columns}]
    for field in table.schema:
        _, physical, converted, logical = _stored(field.type)
        schema.append({1: physical, 3: OPTIONAL, 4: field.name.encode(), 6: converted, 10: logical})
    in_arrow = {1: b"ARROW:schema", 2: base64.b64encode(table.schema.serialize())}
    content = {1: 1, 2: schema, 3: np.int64(len(table)), 4: groups}
    content |= {5: [in_arrow] if stores_schema else None, 6: b"oddsmill"}
    footer = _thrift(content | {7: [{1: {}}] * table.num_columns})
    file.write(footer + len(footer).to_bytes(4, "little") + MAGIC)


def _stored(kind: pa.DataType) -> Stored:
    if pa.types.is_timestamp(kind):
        moment = {1: kind.tz is not None, 2: {TIME_UNITS[kind.unit]: {}}}
        return Stored("i8", INT64, logical={TIMESTAMP: moment})
    is_coded_text = pa.types.is_dictionary(kind) and TYPES[kind.value_type] == TEXT
    return TEXT if is_coded_text else TYPES[kind]


def _write_column(name: str, column: pa.Array, file: IO[bytes]) -> dict[int, Any]:
    """Return its `ColumnMetaData`."""
    start, sizes = file.tell(), []

    def write_page(kind: int, header: dict[int, Any], page: Bytes, packed: Any) -> None:
        checksum, size = (deflate.crc32(packed) ^ 1 << 31) - (1 << 31), len(page) - PADDING
        head = _thrift({1: kind, 2: size, 3: len(packed), 4: checksum, **header})
        file.write(head)
        file.write(packed)
        sizes.append(len(head) + size)

    values = _without_nulls(column)
    levels, codes = _coded(values)
    compress = _compressor(values, levels, codes)
    if levels is None:
        encoding = PLAIN
        rows = min(max(PAGE_BYTES * len(column) // max(values.nbytes, 1), 1), PAGE_ROWS)
    else:
        encoding, rows, page = RLE_DICTIONARY, PAGE_ROWS, _plain(b"", levels)
        write_page(DICTIONARY_PAGE, {7: {1: len(levels), 2: PLAIN}}, page, compress(page, 0))
    first_page, done = file.tell(), 0
    for first in range(0, len(column), rows):
        cells = column.slice(first, rows)
        held = slice(done, done := done + len(cells) - cells.null_count)
        if cells.null_count:
            present = _run(len(cells)) + _bits(cells, 0).tobytes()
        else:
            present = _varint(len(cells) << 1) + b"\1"
        head = len(present).to_bytes(4, "little") + present
        page = _plain(head, values[held]) if levels is None else _packed(head, codes[held], levels)
        header = {5: {1: len(cells), 2: encoding, 3: RLE, 4: RLE}}
        write_page(DATA_PAGE, header, page, compress(page, len(head)))
    low, high = _extremes(values if levels is None else levels)
    return {
        1: _stored(column.type).physical,
        2: sorted({PLAIN, RLE, encoding}),
        3: [name.encode()],
        4: UNCOMPRESSED if compress is _leave else SNAPPY,
        5: np.int64(len(column)),
        6: np.int64(sum(sizes)),
        7: np.int64(file.tell() - start),
        9: np.int64(first_page),
        11: None if levels is None else np.int64(start),
        12: {3: np.int64(column.null_count), 5: high, 6: low},
    }


def _without_nulls(column: pa.Array) -> pa.Array:
    """Arrow's `drop_null` takes four times as long over scattered nulls."""
    if not column.null_count:
        return column
    if TYPES.get(column.type) == TEXT:
        return compute.call_function("drop_null", [column])
    if pa.types.is_dictionary(column.type):
        codes = _without_nulls(column.indices)
        return pa.DictionaryArray.from_arrays(codes, column.dictionary, safe=False)
    is_present, size = _flags(column, 0), len(column) - column.null_count
    held: NDArray[Any]
    if column.type == pa.bool_():
        held = np.packbits(_flags(column, 1)[is_present], bitorder="little")
    elif column.type == pa.float64():
        floats, held = (
            np.require(_numbers(column), None, "A"),
            allocate(len(column) + 1, np.float64),
        )
        pick_class(floats, is_present.view(np.uint8), True, held)
    else:
        held = _numbers(column).take(np.flatnonzero(is_present))
    return pa.Array.from_buffers(column.type, size, [None, pa.py_buffer(held)])


def _extremes(values: pa.Array) -> list[bytes | None]:
    """Return the least and the greatest number, unless a NaN is among them."""
    if not (len(values) and _stored(values.type).dtype):
        return [None, None]
    numbers = _numbers(values)
    low, high = numbers.min(), numbers.max()
    # Either zero may stand for the other, so the range must hold both.
    found = _widened(np.array([low or -abs(low), high or abs(high)], numbers.dtype))
    return [number.tobytes() if low <= high else None for number in found]


def _coded(values: pa.Array) -> tuple[Any, Any]:
    """Return a dictionary and the code of each value, if that pays."""
    if not len(values) or values.type == pa.bool_():
        return None, None
    if TYPES.get(values.type) == TEXT:
        sample = values[:SAMPLED_CELLS]
        if 2 * len(compute.call_function("unique", [sample])) >= len(sample):
            return None, None
        values = compute.call_function("dictionary_encode", [values])
    if pa.types.is_dictionary(values.type):
        return values.dictionary, _numbers(values.indices)
    numbers, most = _numbers(values), min(len(values) // 2, MOST_NUMBERS)
    if values.type == pa.date32() and int(high := numbers.max()) - int(low := numbers.min()) < most:
        # Days leave few gaps, so they need no search.
        found, codes = (
            np.arange(int(low), int(high) + 1).astype(np.int32),
            pooled(np.subtract, numbers, low),
        )
    else:
        words = np.require(numbers.view(f"i{numbers.itemsize}"), np.int64, "A")
        firsts, codes = allocate(most, np.int32), allocate(len(words), np.int32)
        slots = filled(2 << most.bit_length(), 0, np.int32)
        if (count := number_cells(words, -1, slots, firsts, codes)) < 0:
            return None, None
        found = numbers[firsts[:count]]
    return pa.Array.from_buffers(values.type, len(found), [None, pa.py_buffer(found)]), codes


def _page(head: bytes, size: int) -> tuple[Bytes, Bytes]:
    """Return a page with `PADDING`, and the part of it that follows the head."""
    page = allocate(len(head) + size + PADDING, np.uint8)
    page[: len(head)] = np.frombuffer(head, np.uint8)
    return page, page[len(head) :]


def _plain(head: bytes, values: pa.Array) -> Bytes:
    if not len(values):
        return _page(head, 0)[0]
    if _stored(values.type) == TEXT:
        _, places, texts = values.buffers()
        offsets: Any = np.frombuffer(places, np.int32 if values.type == pa.string() else np.int64)
        offsets = np.require(offsets[values.offset :][: len(values) + 1], np.int64, "A")
        page, body = _page(head, 4 * len(values) + int(offsets[-1] - offsets[0]))
        lay_out_texts(offsets, np.frombuffer(texts or b"", np.uint8), body)
        return page
    cells = _bits(values, 1) if values.type == pa.bool_() else _widened(_numbers(values))
    page, body = _page(head, cells.nbytes)
    body[:-PADDING] = cells.view(np.uint8)
    return page


def _packed(head: bytes, codes: Codes, levels: pa.Array) -> Bytes:
    """Follow the head with the codes' width in bits, and one run of them."""
    bits = max((len(levels) - 1).bit_length(), 1)
    size = -(-len(codes) // 8) * bits
    words = filled(size // 8 + 1, 0, np.int64)
    pack_codes(np.require(codes, np.int32, "A"), bits, words)
    page, body = _page(head + bytes([bits]) + _run(len(codes)), size)
    body[:size] = words.view(np.uint8)[:size]
    return page


def _compressor(values: pa.Array, levels: Any, codes: Codes) -> Compress:
    """Choose by a trial on the first values, or on their codes."""
    if len(values) < SAMPLED_CELLS:
        return _compress
    is_coded, stored = levels is not None, _stored(values.type).physical
    if is_coded and (stored == BYTE_ARRAY or len(values) < 16 * len(levels)):
        return _compress  # The dictionary may gain by it.
    first = slice(SAMPLED_CELLS)
    page = _packed(b"", codes[first], levels) if is_coded else _plain(b"", values[first])
    if (size := len(_compress(page, 0))) >= len(page) - PADDING:
        return _leave
    if is_coded or stored in (BOOLEAN, FLOAT, DOUBLE):
        return _compress
    quick = functools.partial(_compress_cells, {INT32: 4, INT64: 8}.get(stored, 0))
    return quick if len(quick(page, 0)) <= ALLOWED_GROWTH * size else _compress


def _leave(page: Bytes, start: int) -> Any:
    return page[:-PADDING]


def _compress(page: Bytes, start: int) -> Any:
    return pa.compress(page[:-PADDING], "snappy")


def _compress_cells(width: int, page: Bytes, start: int) -> Any:
    # A literal's tag adds at most a twelfth, and no copy is longer than what it stands for.
    packed, body = _page(head := _varint(len(page) - PADDING), len(page) + len(page) // 8)
    return packed[: len(head) + compress_cells(page, start, width, body)]


def _run(count: int) -> bytes:
    """Return the header of so many packed values."""
    return _varint(-(-count // 8) << 1 | 1) if count else b""


def _flags(array: pa.Array, buffer: int) -> NDArray[np.bool_]:
    """Unpack one of the array's bitmaps."""
    first, skipped = divmod(array.offset, 8)
    held = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(held, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def _bits(array: pa.Array, buffer: int) -> Bytes:
    return np.packbits(_flags(array, buffer), bitorder="little")


def _numbers(array: pa.Array) -> NDArray[Any]:
    dtype = np.dtype(_stored(array.type).dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _widened(numbers: NDArray[Any]) -> NDArray[Any]:
    return numbers.astype(np.int32) if numbers.itemsize < 4 else numbers


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _thrift(value: Any) -> bytes:
    """Encode in the compact protocol. A field that is None is left out."""
    match value:
        case dict():
            fields, last = [], 0
            for number, field in value.items():
                if field is not None:
                    kind = KINDS[type(field)] - (field is True)
                    fields += [bytes([number - last << 4 | kind]), _thrift(field)]
                    last = number
            return b"".join([*fields, b"\0"])
        case list():
            head = bytes([min(len(value), 15) << 4 | KINDS[type(value[0]) if value else dict]])
            return b"".join([head, _varint(len(value)) * (len(value) >= 15), *map(_thrift, value)])
        case bool():  # Its kind holds its value.
            return b""
        case bytes():
            return _varint(len(value)) + value
    return _varint(int(value) << 1 ^ int(value) >> 63)
