"""Unpack indices of over 16 bits, which the long dictionaries of precise numbers and ids have."""

from typing import Any

from oddsmill.kernels.compile import operation
from oddsmill.kernels.machine import _address, _shuffled, ir, types

WIDE_BYTES = 32  # that are read for eight fields


@operation
def unpack_wide(typing: Any, target: Any, at: Any, data: Any, start: Any, width: Any) -> Any:
    """Do as `unpack_eight` for any `width` up to 32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        eight = ir.VectorType(word := ir.IntType(32), 8)
        held = builder.insert_element(eight(None), builder.trunc(arguments[4], word), word(0))
        widths = builder.shuffle_vector(held, held, eight(None))
        address = _address(context, builder, data, arguments[2], arguments[3], WIDE_BYTES)
        words = builder.load(builder.bitcast(address, eight.as_pointer()), align=1)
        starts, all_ones = builder.mul(widths, eight(list(range(8)))), eight([-1] * 8)
        places, shifts = builder.lshr(starts, eight([5] * 8)), builder.and_(starts, eight([31] * 8))
        low = builder.lshr(_shuffled(builder, words, places), shifts)
        # In two shifts, since one of 32 bits is undefined.
        high = builder.shl(_shuffled(builder, words, builder.sub(places, all_ones)), eight([1] * 8))
        high = builder.shl(high, builder.sub(eight([31] * 8), shifts))
        mask = builder.lshr(all_ones, builder.sub(eight([32] * 8), widths))
        into = _address(context, builder, target, arguments[0], arguments[1], 8)
        builder.store(builder.and_(builder.or_(low, high), mask), into, align=1)

    return types.void(target, types.int64, data, types.int64, types.int64), emit
