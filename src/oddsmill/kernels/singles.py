"""A vector of `kernels.vectors` as sixteen numbers in single precision."""

from typing import Any

from oddsmill.kernels.compile import operation
from oddsmill.kernels.lanes import fold_lanes
from oddsmill.kernels.machine import cgutils, ir
from oddsmill.kernels.vectors import WIDTH

LANES = 2 * WIDTH


def as_singles(builder: Any, value: Any) -> Any:
    held = ir.VectorType(ir.FloatType(), LANES)
    if value.type != ir.FloatType():
        return builder.bitcast(value, held)
    first = builder.insert_element(held(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@operation
def fused(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return the vector a * b + c. A single number stands for sixteen of itself."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms = [as_singles(builder, value) for value in arguments]
        kind, name = ir.FunctionType(terms[0].type, [t.type for t in terms]), "llvm.fmuladd.v16f32"
        found = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), terms)
        return builder.bitcast(found, arguments[0].type)

    return a(a, b, c), emit


@operation
def interleaved(typing: Any, a: Any, b: Any) -> Any:
    """Round two vectors of doubles, and take their numbers by turns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = (builder.fptrunc(v, ir.VectorType(ir.FloatType(), WIDTH)) for v in arguments)
        turns = [lane // 2 + lane % 2 * WIDTH for lane in range(LANES)]
        found = builder.shuffle_vector(*halves, ir.VectorType(ir.IntType(32), LANES)(turns))
        return builder.bitcast(found, arguments[0].type)

    return a(a, b), emit


@operation
def single_sums(typing: Any, vectors: Any) -> Any:
    """Return a vector of doubles that has the sum of each of eight in a lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def add(a: Any, b: Any) -> Any:
            return builder.bitcast(builder.fadd(*(as_singles(builder, v) for v in (a, b))), a.type)

        pairs, places = fold_lanes(builder, arguments[0], add), ir.VectorType(ir.IntType(32), WIDTH)
        both = as_singles(builder, pairs)
        halves = (builder.shuffle_vector(both, both, places([*range(n, LANES, 2)])) for n in (0, 1))
        return builder.fpext(builder.fadd(*halves), pairs.type)

    return vectors.dtype(vectors), emit
