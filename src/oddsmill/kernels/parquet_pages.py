"""Lay out the cells of a Parquet page that is being written, and compress them."""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstBytes, ConstCodes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel, operation, step
from oddsmill.kernels.machine import _address, copy_bytes, ir, load, pick, trailing_zeros, types

# Bytes are compared and copied many at a time, so a page and its compressed form need more room.
PADDING, COPIED = 64, 32
# Of Snappy's format: the tags, and what the short forms of a literal and a copy can hold.
SHORT_COPY, LONG_COPY, LONG_LITERAL = 1, 2, 63 << 2
SHORT_LITERAL_BYTES, SHORT_COPY_BYTES, FARTHEST = 60, 11, 2047


@kernel
def pack_codes(codes: ConstCodes, bits: int, out: Integers) -> None:
    """Give each code so many bits, the lowest first. `out` needs a word more than they fill."""
    word = filled = at = 0
    for row in range(len(codes)):
        code: Any = np.int64(codes[row])
        word, filled = word | code << filled, filled + bits
        if filled >= 64:
            out[np.uint64(at)], at, filled = word, at + 1, filled - 64
            word = code >> bits - filled
    out[at] = word


@step
def _put(out: Bytes, at: int, number: int) -> None:
    for byte in range(4):
        out[np.uint64(at + byte)] = number >> 8 * byte


@kernel
def lay_out_texts(offsets: ConstIntegers, texts: ConstBytes, out: Bytes) -> None:
    """Write each text after its length, as the PLAIN encoding does. `out` needs `PADDING`."""
    at = 0
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        _put(out, at, stop - start)
        shift, at = at + 4 - start, at + 4 + stop - start
        while start < stop and start + COPIED <= len(texts):
            copy_bytes(out, start + shift, texts, start, COPIED)
            start += COPIED
        while start < stop:
            out[start + shift], start = texts[start], start + 1


@operation
def _equal_at(typing: Any, data: Any, first: Any, second: Any) -> Any:
    """Return an int64 whose bit `n` tells whether `data[first + n]` is `data[second + n]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = (_address(context, builder, data, arguments[0], at, 64) for at in arguments[1:])
        are_equal = builder.icmp_unsigned("==", *(builder.load(p, align=1) for p in places))
        return builder.bitcast(are_equal, ir.IntType(64))

    return types.int64(data, types.int64, types.int64), emit


@step
def _literal(page: ConstBytes, start: int, stop: int, out: Bytes, at: int) -> int:
    if stop - start <= COPIED:  # An empty one is written too, and then written over.
        out[np.uint64(at)] = (stop - start - 1) << 2
        copy_bytes(out, at + 1, page, start, COPIED)
        return at + stop - start + (stop > start)
    if stop - start <= SHORT_LITERAL_BYTES:
        out[at], at = (stop - start - 1) << 2, at + 1
    else:
        out[at] = LONG_LITERAL
        _put(out, at + 1, stop - start - 1)
        at += 5
    for place in range(start, stop, COPIED):
        copy_bytes(out, at + place - start, page, place, COPIED)
    return at + stop - start


@kernel
def compress_cells(page: ConstBytes, start: int, width: int, out: Bytes) -> int:
    """Write Snappy's elements, and return their size. Only the previous cell is copied from.

    Ids mostly repeat it in place, so that saves nearly as much as a search does. The cells begin
    at `start`, and are texts if the `width` is 0. The `page` ends with `PADDING`.
    """
    size, done, at, distance = len(page) - PADDING, 0, 0, 0
    while start < size:
        cell = width if width else 4 + load(page, start, 4)
        if 0 < distance <= FARTHEST:
            same = _equal_at(page, start, start - distance) & -1 << max(done - start, 0)
            same &= (1 << min(size - start, 62)) - 1
            runs = same & same >> 1 & same >> 2 & same >> 3 & (1 << min(cell, 62)) - 1
            while runs:
                first = trailing_zeros(runs)
                length = trailing_zeros(~(same >> first))
                at = _literal(page, done, start + first, out, at)
                short = SHORT_COPY | (length - 4) << 2 | distance >> 8 << 5
                is_long = length > SHORT_COPY_BYTES
                _put(out, at, pick(is_long, LONG_COPY | (length - 1) << 2, short) | distance << 8)
                at += 2 + is_long
                done, runs = start + first + length, runs & -1 << first + length
        start, distance = start + cell, cell
    return _literal(page, done, size, out, at)
