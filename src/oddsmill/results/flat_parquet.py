"""Write plain columns as Parquet, straight from Arrow's buffers.

pyarrow's writer visits each cell, though a bitmap is already a page's levels or its Booleans, and
codes need only be packed. The numbers of fields and kinds are those of `parquet.thrift`.
"""

import zlib
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.system.imports import compute

MAGIC = b"PAR1"
GROUP_ROWS, PAGE_ROWS, MOST_BYTES = 1 << 20, 1 << 16, 1 << 30
FEW_INTEGERS = SAMPLED_TEXTS = 1 << 12
BOOLEAN, INT32, INT64, FLOAT, DOUBLE, BYTE_ARRAY = 0, 1, 2, 4, 5, 6
PLAIN, RLE, RLE_DICTIONARY = 0, 3, 8
DATA_PAGE, DICTIONARY_PAGE, OPTIONAL, SNAPPY = 0, 2, 1, 1
# Each type as it is stored, its converted type, and as NumPy holds it.
TYPES: dict[pa.DataType, tuple[int, int | None, str]] = {
    pa.bool_(): (BOOLEAN, None, ""),
    pa.int8(): (INT32, 15, "i1"),
    pa.int16(): (INT32, 16, "i2"),
    pa.int32(): (INT32, None, "i4"),
    pa.int64(): (INT64, None, "i8"),
    pa.uint8(): (INT32, 11, "u1"),
    pa.uint16(): (INT32, 12, "u2"),
    pa.uint32(): (INT32, 13, "u4"),
    pa.uint64(): (INT64, 14, "u8"),
    pa.date32(): (INT32, 6, "i4"),
    pa.float32(): (FLOAT, None, "f4"),
    pa.float64(): (DOUBLE, None, "f8"),
    **dict.fromkeys(
        [pa.large_string(), *(pa.dictionary(codes, pa.string()) for codes in ("int8", "int32"))],
        (BYTE_ARRAY, 0, ""),
    ),
}
# Thrift's kinds. A struct is a dict by the number of each field, and a 64-bit integer is NumPy's.
KINDS = {int: 5, np.int64: 6, bytes: 8, list: 9, dict: 12}


def is_flat(table: pa.Table) -> bool:
    """A page's size has 31 bits."""
    return all(kind in TYPES for kind in table.schema.types) and table.nbytes < MOST_BYTES


def write_flat(table: pa.Table, file: IO[bytes]) -> None:
    """Write with Snappy, page checksums and the range of each number. No dictionary has a null."""
    file.write(MAGIC)
    groups = []
    for rows in filter(len, table.to_batches(GROUP_ROWS)):
        chunks = [_write_column(name, rows[name], file) for name in rows.schema.names]
        size = np.int64(sum(chunk[6] for chunk in chunks))
        groups.append(
            {1: [{2: np.int64(0), 3: c} for c in chunks], 2: size, 3: np.int64(len(rows))}
        )
    schema: list[Any] = [{4: b"schema", 5: table.num_columns}]
    for field in table.schema:
        stored, converted, _ = TYPES[field.type]
        schema.append({1: stored, 3: OPTIONAL, 4: field.name.encode(), 6: converted})
    orders: list[Any] = [{1: {}}] * table.num_columns
    footer = _thrift(
        {1: 1, 2: schema, 3: np.int64(len(table)), 4: groups, 6: b"oddsmill", 7: orders}
    )
    file.write(footer + len(footer).to_bytes(4, "little") + MAGIC)


def _write_column(name: str, column: pa.Array, file: IO[bytes]) -> dict[int, Any]:
    """Return its `ColumnMetaData`."""
    start, sizes = file.tell(), []

    def write_page(kind: int, header: dict[int, Any], *parts: Any) -> None:
        page = b"".join(parts)
        packed = pa.compress(page, "snappy")
        checksum = (zlib.crc32(packed) ^ 1 << 31) - (1 << 31)
        head = _thrift({1: kind, 2: len(page), 3: len(packed), 4: checksum, **header})
        file.write(head)
        file.write(packed)
        sizes.append(len(head) + len(page))

    values = _without_nulls(column)
    extremes = _extremes(values)
    levels, codes = _coded(values, extremes)
    if levels is not None:
        write_page(DICTIONARY_PAGE, {7: {1: len(levels), 2: PLAIN}}, _plain(levels))
    first_page, done, encoding = file.tell(), 0, PLAIN if levels is None else RLE_DICTIONARY
    for first in range(0, len(column), PAGE_ROWS):
        cells = column.slice(first, PAGE_ROWS)
        held = slice(done, done := done + len(cells) - cells.null_count)
        if cells.null_count:
            present = _run(len(cells), _bits(cells, 0))
        else:
            present = _varint(len(cells) << 1) + b"\1"
        body = _plain(values[held]) if levels is None else _packed(codes[held], len(levels))
        header = {5: {1: len(cells), 2: encoding, 3: RLE, 4: RLE}}
        write_page(DATA_PAGE, header, len(present).to_bytes(4, "little"), present, body)
    low, high = (_widened(extremes[n : n + 1]).tobytes() or None for n in range(2))
    return {
        1: TYPES[column.type][0],
        2: sorted({PLAIN, RLE, encoding}),
        3: [name.encode()],
        4: SNAPPY,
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
    if column.type == pa.large_string():
        return compute.call_function("drop_null", [column])
    if pa.types.is_dictionary(column.type):
        codes = _without_nulls(column.indices)
        return pa.DictionaryArray.from_arrays(codes, column.dictionary, safe=False)
    rows = np.flatnonzero(_flags(column, 0))
    if column.type == pa.bool_():
        held = np.packbits(_flags(column, 1).take(rows), bitorder="little")
    else:
        held = _numbers(column).take(rows)
    return pa.Array.from_buffers(column.type, len(rows), [None, pa.py_buffer(held)])


def _extremes(values: pa.Array) -> NDArray[Any]:
    """Return the least and the greatest number, or nothing if a NaN is among them."""
    if not (len(values) and TYPES[values.type][2]):
        return np.empty(0)
    numbers = _numbers(values)
    low, high = numbers.min(), numbers.max()
    # Either zero may stand for the other, so the range must hold both.
    found = np.array([low or -abs(low), high or abs(high)], numbers.dtype)
    return found if low <= high else found[:0]


def _coded(values: pa.Array, extremes: NDArray[Any]) -> tuple[Any, Any]:
    """Return a dictionary and the code of each value, if that pays."""
    if not len(values):
        return None, None
    if values.type == pa.large_string():
        sample = values[:SAMPLED_TEXTS]
        if 2 * len(compute.call_function("unique", [sample])) < len(sample):
            values = compute.call_function("dictionary_encode", [values])
    if pa.types.is_dictionary(values.type):
        return values.dictionary, _numbers(values.indices)
    if extremes.dtype.kind == "f" or int(extremes[1]) - int(extremes[0]) >= FEW_INTEGERS:
        return None, None
    codes = (_widened(_numbers(values)) - extremes[0]).astype(np.intp, copy=False)
    occurs = np.zeros(int(extremes[1]) - int(extremes[0]) + 1, np.bool_)
    occurs[codes] = True
    found = np.flatnonzero(occurs).astype(extremes.dtype) + extremes[0]
    levels = pa.Array.from_buffers(values.type, len(found), [None, pa.py_buffer(found)])
    return levels, codes if occurs.all() else (occurs.cumsum() - 1).astype(np.uint16).take(codes)


def _plain(values: pa.Array) -> Any:
    if not len(values):
        return b""
    if values.type == pa.bool_():
        return _bits(values, 1)
    if TYPES.get(values.type, (BYTE_ARRAY,))[0] != BYTE_ARRAY:
        return _widened(_numbers(values))
    # Each text follows its length.
    as_bytes = compute.CastOptions(pa.large_binary())
    lengths = _numbers(compute.call_function("binary_length", [values])).astype("<i4")
    heads = pa.Array.from_buffers(pa.binary(4), len(values), [None, pa.py_buffer(lengths)])
    parts = [compute.call_function("cast", [part], as_bytes) for part in (heads, values)]
    joined = compute.call_function("binary_join_element_wise", [*parts, _nothing()])
    return joined.buffers()[2][: 4 * len(values) + int(lengths.sum())]


def _nothing() -> pa.Scalar:
    """`pa.scalar` would import pandas."""
    buffers = [None, pa.py_buffer(bytes(16)), pa.py_buffer(b"")]
    return pa.Array.from_buffers(pa.large_binary(), 1, buffers)[0]


def _packed(codes: NDArray[Any], levels: int) -> bytes:
    """Return the codes' width in bits, and one run of them. Past a byte, they take whole bytes."""
    bits = max((levels - 1).bit_length(), 1)
    bits = bits if bits <= 8 else 16 if bits <= 16 else 32
    cells: NDArray[Any] = np.zeros(-(-len(codes) // 8) * 8, f"<u{-(-bits // 8)}")
    cells[: len(codes)] = codes
    if bits == 1:
        cells = np.packbits(cells, bitorder="little")
    elif bits < 8:
        # Each step closes the gap between the halves of a word twice as long.
        for size in (1, 2, 4):
            cells = cells.view(f"<u{2 * size}")
            cells = cells & ((1 << 8 * size) - 1) | cells >> 8 * size << bits * size
        cells = np.ndarray(len(cells), f"V{bits}", cells, strides=8)
    return bytes([bits]) + _run(len(codes), cells.tobytes())


def _run(count: int, packed: bytes) -> bytes:
    return _varint(-(-count // 8) << 1 | 1) + packed if count else b""


def _flags(array: pa.Array, buffer: int) -> NDArray[np.bool_]:
    """Unpack one of the array's bitmaps."""
    first, skipped = divmod(array.offset, 8)
    held = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(held, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def _bits(array: pa.Array, buffer: int) -> bytes:
    return np.packbits(_flags(array, buffer), bitorder="little").tobytes()


def _numbers(array: pa.Array) -> NDArray[Any]:
    dtype = np.dtype(TYPES[array.type][2])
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
                    fields += [bytes([number - last << 4 | KINDS[type(field)]]), _thrift(field)]
                    last = number
            return b"".join([*fields, b"\0"])
        case list():
            head = bytes([min(len(value), 15) << 4 | KINDS[type(value[0]) if value else dict]])
            return b"".join([head, _varint(len(value)) * (len(value) >= 15), *map(_thrift, value)])
        case bytes():
            return _varint(len(value)) + value
    return _varint(int(value) << 1 ^ int(value) >> 63)
