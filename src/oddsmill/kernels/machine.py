"""Machine operations that numba's Python lacks, as portable LLVM.

Those that touch memory check their whole range under NUMBA_BOUNDSCHECK=1, as indexing does.
"""

from typing import Any

from oddsmill.kernels.compile import lowering, operation
from oddsmill.system.imports import deferred

cgutils, ir, types = map(deferred, ("numba.core.cgutils", "llvmlite.ir", "numba.core.types"))


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: int) -> Any:
    """Return a pointer to `array[at : at + count]` as one vector."""
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for index in (at, builder.add(at, at.type(count - 1))):
            cgutils.do_boundscheck(context, builder, index, view.nitems)
    vector = ir.VectorType(context.get_data_type(kind.dtype), count)
    return builder.bitcast(builder.gep(view.data, [at]), vector.as_pointer())


@operation
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, rounded once: the same bits on every processor."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), emit


@operation
def bits_of(typing: Any, number: Any) -> Any:
    """Return the bits of a float64 as an int64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(64))

    return types.int64(types.float64), emit


@operation
def float_of(typing: Any, bits: Any) -> Any:
    """Return the float64 with the bits of an int64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.DoubleType())

    return types.float64(types.int64), emit


@operation
def trailing_zeros(typing: Any, word: Any) -> Any:
    """Count the zero bits below the lowest one of an int64 that is not 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@operation
def load(typing: Any, data: Any, at: Any, size: Any) -> Any:
    """Return the little-endian integer in `data[at : at + size]`. `size` is a literal up to 8."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, data, arguments[0], arguments[1], size.literal_value)
        word = ir.IntType(8 * size.literal_value)
        value = builder.load(builder.bitcast(address, word.as_pointer()), align=1)
        return builder.zext(value, ir.IntType(64))

    return types.int64(data, types.int64, size), emit


@operation
def equal_bytes(typing: Any, data: Any, at: Any, byte: Any) -> Any:
    """Return an int64 whose bit `n` tells whether `data[at + n]` is `byte`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, data, arguments[0], arguments[1], 64)
        held = builder.load(address, align=1)
        first = builder.insert_element(held, arguments[2], ir.IntType(32)(0))
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), 64), None)
        are_equal = builder.icmp_unsigned("==", held, builder.shuffle_vector(first, held, zeros))
        return builder.bitcast(are_equal, ir.IntType(64))

    return types.int64(data, types.int64, types.uint8), emit


@operation
def copy_bytes(typing: Any, target: Any, at: Any, source: Any, start: Any, size: Any) -> Any:
    """Read `size` bytes, a literal, and then write them. So the two places may overlap."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into = _address(context, builder, target, arguments[0], arguments[1], size.literal_value)
        taken = _address(context, builder, source, arguments[2], arguments[3], size.literal_value)
        builder.store(builder.load(taken, align=1), into, align=1)

    return types.void(target, types.int64, source, types.int64, size), emit


@operation
def begin_alike(typing: Any, first: Any, second: Any, size: Any) -> Any:
    """Tell whether two arrays of 32 bytes agree in their first `size`, which is below 32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, word = ir.IntType(64)(0), ir.IntType(32)
        places = (
            _address(context, builder, k, a, start, 32)
            for k, a in zip((first, second), arguments, strict=False)
        )
        unequal = builder.icmp_unsigned("!=", *(builder.load(at, align=1) for at in places))
        mask = builder.sub(builder.shl(word(1), builder.trunc(arguments[2], word)), word(1))
        return builder.icmp_unsigned(
            "==", builder.and_(builder.bitcast(unequal, word), mask), word(0)
        )

    return types.boolean(first, second, types.int64), emit


@operation
def unpack_eight(
    typing: Any, target: Any, at: Any, data: Any, start: Any, width: Any, size: Any
) -> Any:
    """Store as int32 the eight fields of `width` bits at `data[start]`.

    Each four of them are read as a word of `size` bytes, a literal, which must hold them.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, place, first = ir.IntType(8 * size.literal_value), ir.IntType(32), arguments[3]
        eight, bits = ir.VectorType(word, 8), builder.trunc(arguments[4], word)

        def spread(value: Any) -> Any:
            held = builder.insert_element(eight(None), value, place(0))
            return builder.shuffle_vector(held, held, ir.VectorType(place, 8)(None))

        def read(byte: Any) -> Any:
            address = _address(context, builder, data, arguments[2], byte, size.literal_value)
            return spread(builder.load(builder.bitcast(address, word.as_pointer()), align=1))

        second = builder.add(first, builder.lshr(arguments[4], first.type(1)))
        is_first = ir.VectorType(ir.IntType(1), 8)([1] * 4 + [0] * 4)
        words = builder.select(is_first, read(first), read(second))
        # With an odd width, the second four start in the middle of a byte.
        halves = builder.mul(spread(builder.and_(bits, word(1))), eight([0] * 4 + [4] * 4))
        shifts = builder.add(builder.mul(spread(bits), eight([0, 1, 2, 3] * 2)), halves)
        mask = spread(builder.sub(builder.shl(word(1), bits), word(1)))
        fields = builder.and_(builder.lshr(words, shifts), mask)
        into = _address(context, builder, target, arguments[0], arguments[1], 8)
        builder.store(builder.trunc(fields, ir.VectorType(place, 8)), into, align=1)

    return types.void(target, types.int64, data, types.int64, types.int64, size), emit


def _shuffled(builder: Any, values: Any, places: Any) -> Any:
    """Return a vector of the `values` at eight `places`, each taken modulo 8."""
    places, found = builder.and_(places, places.type([7] * 8)), values
    for lane in map(ir.IntType(32), range(8)):
        value = builder.extract_element(values, builder.extract_element(places, lane))
        found = builder.insert_element(found, value, lane)
    return found


@operation
def shuffle_eight(
    typing: Any, target: Any, at: Any, source: Any, start: Any, places: Any, first: Any
) -> Any:
    """Do `target[at : at + 8] = source[start : start + 8][places[first : first + 8]]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into, values, order = (
            _address(context, builder, kind, arguments[2 * n], arguments[2 * n + 1], 8)
            for n, kind in enumerate((target, source, places))
        )
        loaded = builder.load(values, align=1), builder.load(order, align=1)
        builder.store(_shuffled(builder, *loaded), into, align=1)

    return types.void(target, types.int64, source, types.int64, places, types.int64), emit


@operation
def add_chosen(typing: Any, total: Any, codes: Any, at: Any, table: Any, size: Any) -> Any:
    """Do `total[at : at + 8] += table[:size][codes[at : at + 8]]`, within registers.

    `size` is a literal: 8, 16 or 32.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into = _address(context, builder, total, arguments[0], arguments[2], 8)
        taken = _address(context, builder, codes, arguments[1], arguments[2], 8)
        wide = ir.VectorType(ir.IntType(64), 8)
        places, found = builder.zext(builder.load(taken, align=1), wide), None
        for start in range(0, size.literal_value, 8):
            row = _address(context, builder, table, arguments[3], ir.IntType(64)(start), 8)
            some = _shuffled(builder, builder.load(row, align=1), places)
            is_here = builder.icmp_unsigned(">=", places, wide([start] * 8))
            found = builder.select(is_here, some, found) if found else some
        builder.store(builder.fadd(builder.load(into, align=1), found), into, align=1)

    return types.void(total, codes, types.int64, table, size), emit


@operation
def shuffles_floats(typing: Any) -> Any:
    """Tell whether the target shuffles eight float64 in one instruction."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.IntType(1)(lowering.compiling_for == "x86-64-v4")

    return types.boolean(), emit


@operation
def pick(typing: Any, condition: Any, first: Any, second: Any) -> Any:
    """Return `first if condition else second`, and keep the compiler from making that a branch."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        picked = builder.select(*arguments)
        picked.set_metadata("unpredictable", builder.module.add_metadata([]))
        return picked

    return types.int64(types.boolean, types.int64, types.int64), emit


@operation
def add_four(typing: Any, target: Any, at: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Add four floats to `target[at : at + 4]`, with one load and one store."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into = _address(context, builder, target, arguments[0], arguments[1], 4)
        added = ir.Constant(ir.VectorType(ir.DoubleType(), 4), None)
        for lane, value in enumerate(arguments[2:]):
            added = builder.insert_element(added, value, ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(into, align=1), added), into, align=1)

    return types.void(target, types.int64, *[types.float64] * 4), emit


@operation
def address_of(typing: Any, array: Any) -> Any:
    """Return the address of an array's first element."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        return builder.ptrtoint(view.data, ir.IntType(64))

    return types.int64(array), emit


@operation
def array_at(typing: Any, address: Any, count: Any, dtype: Any) -> Any:
    """Return the `count` elements at an address, which need not be aligned, as an array."""
    size = dtype.instance_type.bitwidth // 8
    kind = types.Array(dtype.instance_type, 1, "C", aligned=size == 1)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, step = context.make_array(kind)(context, builder), ir.IntType(64)(size)
        array.data = builder.inttoptr(arguments[0], array.data.type)
        array.nitems, array.shape = arguments[1], cgutils.pack_array(builder, [arguments[1]])
        array.itemsize, array.strides = step, cgutils.pack_array(builder, [step])
        return array._getvalue()

    return kind(types.int64, types.int64, dtype), emit


@operation
def store_eight(typing: Any, target: Any, at: Any, source: Any, start: Any, shift: Any) -> Any:
    """Do `target[at : at + 8] = source[start : start + 8] + shift` on int32 arrays."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into = _address(context, builder, target, arguments[0], arguments[1], 8)
        taken = _address(context, builder, source, arguments[2], arguments[3], 8)
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), 8), None)
        first = builder.insert_element(zeros, arguments[4], ir.IntType(32)(0))
        shifts = builder.shuffle_vector(first, zeros, zeros)
        builder.store(builder.add(builder.load(taken, align=1), shifts), into, align=1)

    return types.void(target, types.int64, source, types.int64, types.int32), emit


@operation
def pread(typing: Any, descriptor: Any, buffer: Any, size: Any, offset: Any) -> Any:
    """Read up to `size` bytes of a file into `buffer`, and no more than fit. Return C's result."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(buffer)(context, builder, arguments[1])
        fits = builder.icmp_unsigned("<", arguments[2], view.nitems)
        count = builder.select(fits, arguments[2], view.nitems)
        values = [arguments[0], view.data, count, arguments[3]]
        kind = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "pread"), values)

    return types.int64(types.int32, buffer, types.int64, types.int64), emit
