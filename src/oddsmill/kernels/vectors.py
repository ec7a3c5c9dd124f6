"""Eight floats as one value, for loops that the compiler would not vectorise by itself."""

import functools
from typing import Any

from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.compile import operation, step
from oddsmill.kernels.machine import _address, cgutils, ir, types

WIDTH = 8


@functools.cache
def _vector() -> Any:
    from numba.core import datamodel

    class Vector(types.Type):  # type: ignore[misc]
        pass

    held = ir.VectorType(ir.DoubleType(), WIDTH)
    model = functools.partial(datamodel.models.PrimitiveModel, be_type=held)
    datamodel.default_manager.register(Vector, model)
    return Vector("vector")


@operation
def vector_at(typing: Any, array: Any, at: Any) -> Any:
    """Return `array[at : at + WIDTH]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments[0], arguments[1], WIDTH)
        return builder.load(address, align=1)

    return _vector()(array, types.int64), emit


@operation
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into = _address(context, builder, array, arguments[0], arguments[1], WIDTH)
        builder.store(arguments[2], into, align=1)

    return types.void(array, types.int64, vector), emit


@operation
def prefer_wide_vectors(typing: Any) -> Any:
    """Let the caller's loops use 512 bits, which the compiler otherwise avoids."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # llvmlite's own `add` knows no attribute with a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return types.void(), emit


@operation
def prefetch(typing: Any, address: Any) -> Any:
    """Ask for the memory at any address to be brought near, while other work goes on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        reads, second_level, data = map(ir.IntType(32), (0, 2, 1))
        values = [builder.inttoptr(arguments[0], cgutils.voidptr_t), reads, second_level, data]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), values
        )

    return types.void(types.int64), emit


@operation
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return the vector a * b + c. A float stands for eight of itself."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        held, place = ir.VectorType(ir.DoubleType(), WIDTH), ir.IntType(32)

        def widened(value: Any) -> Any:
            first = builder.insert_element(held(None), value, place(0))
            return builder.shuffle_vector(first, first, ir.VectorType(place, WIDTH)(None))

        kind, name = ir.FunctionType(held, [held] * 3), f"llvm.fmuladd.v{WIDTH}f64"
        vectors = [value if value.type == held else widened(value) for value in arguments]
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), vectors)

    return _vector()(a, b, c), emit


@step
def times(a: Any, b: Any) -> Any:
    return multiply_add(a, b, -0.0)


@step
def add_product(array: Floats, at: int, a: Any, b: Any) -> None:
    store(array, at, multiply_add(a, b, vector_at(array, at)))
