"""Thrift's compact protocol, in which page headers and footers are written."""

from oddsmill.kernels.arrays import ConstBytes, Integers
from oddsmill.kernels.compile import routine, step
from oddsmill.kernels.machine import load

STOP, TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET = range(11)
STRUCT = 12
# The forms that a page header's fields have. Any other counts as all four.
NUMBER, TEXT, INNER, FLAG = 1, 2, 4, 8

# A scratch array has room for the fields of three structs, and then a stack for skipping.
SPAN = 16
DEEPEST = 16
STACK = 3 * SPAN
SCRATCH = STACK + 2 * DEEPEST
ABSENT = -(1 << 40)


def other_forms(*forms: int) -> int:
    """Return the bits that `read_fields` never sets for a struct whose fields have these forms."""
    return sum((15 - form) << 4 * field for field, form in enumerate(forms, 1))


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
def read_list(data: ConstBytes, at: int, end: int) -> tuple[int, int, int]:
    """Return a list's length, the kind of its elements and where they start, or past `end`."""
    if not 0 <= at < end:
        return 0, STOP, end + 1
    length, kind = divmod(load(data, at, 1), 16)
    at += 1
    if length == 15:
        length, at = read_varint(data, at, end)
    return (length, kind, at) if 0 <= length <= end - at else (0, STOP, end + 1)


@step
def skip(data: ConstBytes, at: int, end: int, kind: int, scratch: Integers) -> int:
    """Return the place after a field's value, or a place past `end`."""
    top = STACK  # Pairs lie below it: a list's elements left and their kind, or -1 for a struct.
    while at <= end:
        if kind == STRUCT or kind == LIST or kind == SET:
            if top == SCRATCH:
                break
            scratch[top] = -1
            if kind != STRUCT:
                scratch[top], kind, at = read_list(data, at, end)
                scratch[top + 1] = BYTE if kind <= FALSE else kind
            top += 2
        elif kind == BYTE or kind == DOUBLE:
            at += 1 if kind == BYTE else 8
        elif I16 <= kind <= BINARY:
            number, at = read_varint(data, at, end)
            if kind == BINARY:
                at = at + number if 0 <= number <= end - at else end + 1
        elif kind != TRUE and kind != FALSE:
            break
        kind = STOP
        while kind == STOP:
            if top == STACK:
                return at
            if scratch[top - 2] > 0:
                scratch[top - 2] -= 1
                kind = scratch[top - 1]
            elif scratch[top - 2] < 0:
                if at >= end:
                    return end + 1
                delta, kind = divmod(load(data, at, 1), 16)
                at = at + 1 if delta or kind == STOP else read_varint(data, at + 1, end)[1]
            if kind == STOP:
                top -= 2
    return end + 1


@step
def form_of(kind: int) -> int:
    if I16 <= kind <= I64:
        return NUMBER
    return TEXT if kind == BINARY else INNER if kind == STRUCT else FLAG if kind <= FALSE else 15


@routine
def read_fields(
    data: ConstBytes, at: int, end: int, scratch: Integers, base: int, field: int, until: int
) -> tuple[int, bool]:
    """Store field `n` in `scratch[base + n]`: a number's value, or where anything else starts.

    Go on from `field`, which is 0 at a struct's start. Return the place after the struct, or -1;
    or with True, the start of the list or struct in the field `until`. `scratch[base]` gets four
    bits for each field, which tell its form.
    """
    if not field:
        scratch[base : base + SPAN] = ABSENT
        scratch[base] = 0
    while 0 <= at < end:
        head = load(data, at, 1)
        delta, kind = head >> 4, head & 15
        at += 1
        if kind == STOP:
            return at, False
        if delta:
            field += delta
        else:
            field, at = read_varint(data, at, end)
            field = -1 if field & 1 else field >> 1
        if I16 <= kind <= I64:
            number, at = read_varint(data, at, end)
            value = (number >> 1) ^ -(number & 1) if number >= 0 else ABSENT
        elif field == until and (kind == LIST or kind == STRUCT):
            return at, True
        else:
            value = int(kind == TRUE) if kind <= FALSE else at
            at = skip(data, at, end, kind, scratch)
        if 0 < field < SPAN:
            scratch[base + field] = value
            scratch[base] |= form_of(kind) << 4 * field
    return -1, False


@step
def read_struct(data: ConstBytes, at: int, end: int, scratch: Integers, base: int) -> int:
    """Do as `read_fields` for a whole struct."""
    return read_fields(data, at, end, scratch, base, 0, ABSENT)[0]
