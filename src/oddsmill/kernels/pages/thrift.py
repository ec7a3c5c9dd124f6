"""Read a page header, which is a struct in Thrift's compact protocol."""

from oddsmill.kernels.arrays import ConstBytes, Integers
from oddsmill.kernels.compile import step
from oddsmill.kernels.machine import load

STOP, TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY = range(9)
STRUCT = 12

# Field `inner` of the struct in field `outer` goes to `fields[outer * SPAN + inner]`, and the
# header's own fields to `fields[inner]`.
SPAN = 9
FIELDS = SPAN * SPAN
ABSENT = -(1 << 40)


@step
def read_varint(data: ConstBytes, at: int, end: int) -> tuple[int, int]:
    """Return an unsigned base-128 number and the place after it, or a place past `end`."""
    value = shift = 0
    while at < end and shift < 64:
        byte = load(data, at, 1)
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    return 0, end + 1


@step
def read_header(data: ConstBytes, at: int, end: int, fields: Integers) -> int:
    """Store the header's 32-bit and Boolean fields. Return where it ends, or -1."""
    fields[:] = ABSENT
    depth = outer = inner = field = 0
    while at < end:
        delta, kind = divmod(load(data, at, 1), 16)
        at += 1
        if kind == STOP:
            if depth == 0:
                return at
            depth -= 1
            field = outer if depth == 0 else inner
            continue
        if delta:
            field += delta
        else:
            field, at = read_varint(data, at, end)
            field >>= 1
        value = ABSENT
        if kind == STRUCT:
            outer = field if depth == 0 else outer
            inner = field if depth == 1 else inner
            depth += 1
            field = 0
        elif kind == TRUE or kind == FALSE:
            value = int(kind == TRUE)
        elif kind == BYTE or kind == DOUBLE:
            at += 1 if kind == BYTE else 8
        elif I16 <= kind <= I64 or kind == BINARY:
            number, at = read_varint(data, at, end)
            if kind == BINARY:
                if not 0 <= number <= end - at:
                    return -1
                at += number
            elif kind == I32 and 0 <= number < 1 << 32:
                value = (number >> 1) ^ -(number & 1)
        else:
            return -1
        if value != ABSENT and 0 < field < SPAN:
            if depth == 0:
                fields[field] = value
            elif depth == 1 and 0 < outer < SPAN:
                fields[outer * SPAN + field] = value
    return -1
