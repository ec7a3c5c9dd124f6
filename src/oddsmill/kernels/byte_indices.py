"""Add the effects of indices of one byte, as enums and categories have, from where they lie."""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import ConstBytes, Floats
from oddsmill.kernels.compile import lowering, operation, routine, step
from oddsmill.kernels.machine import _address, address_of, cgutils, ir, shuffles_floats, types
from oddsmill.kernels.pages.layouts import LINE
from oddsmill.kernels.vectors import prefer_wide_vectors, prefetch

MOST_ENTRIES = 32


@operation
def add_eight(typing: Any, total: Any, indices: Any, at: Any, table: Any, size: Any) -> Any:
    """Do as `add_chosen`, in which the compiler finds no shuffle if the indices are bytes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if lowering.compiling_for != "x86-64-v4":
            return

        def shuffled(name: str, *values: Any) -> Any:
            kind = ir.FunctionType(values[0].type, [value.type for value in values])
            name = f"llvm.x86.avx512.{name}.512"
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

        into = _address(context, builder, total, arguments[0], arguments[2], 8)
        taken = _address(context, builder, indices, arguments[1], arguments[2], 8)
        wide = ir.VectorType(word := ir.IntType(64), 8)
        places = builder.zext(builder.load(taken, align=1), wide)
        rows = [
            builder.load(_address(context, builder, table, arguments[3], word(start), 8), align=1)
            for start in range(0, size.literal_value, 8)
        ]
        if len(rows) == 1:
            found = shuffled("permvar.df", rows[0], places)
        else:
            found = shuffled("vpermi2var.pd", rows[0], places, rows[1])
        if len(rows) == 4:
            is_later = builder.icmp_unsigned(">=", places, wide([16] * 8))
            later = shuffled("vpermi2var.pd", rows[2], places, rows[3])
            found = builder.select(is_later, later, found)
        builder.store(builder.fadd(builder.load(into, align=1), found), into, align=1)

    return types.void(total, indices, types.int64, table, size), emit


@step
def takes_bytes(entries: int) -> bool:
    return bool(shuffles_floats() and entries <= MOST_ENTRIES)


@routine
def add_bytes(total: Floats, indices: ConstBytes, table: Floats, entries: int) -> bool:
    """Return whether all are below `entries`. Meanwhile ask for as many that follow them.

    It must be one that `takes_bytes`. The `table` has a margin, since it is read whole.
    """
    whole, later, highest = len(indices) & -LINE, address_of(indices) + len(indices), np.uint8(0)
    prefer_wide_vectors()
    for row in range(len(indices)):
        highest = max(highest, indices[row])
    if highest >= entries:
        return False
    for line in range(0, whole, LINE):
        prefetch(later + line)
        if entries > 16:
            for eight in range(0, LINE, 8):
                add_eight(total, indices, line + eight, table, 32)
        elif entries > 8:
            for eight in range(0, LINE, 8):
                add_eight(total, indices, line + eight, table, 16)
        else:
            for eight in range(0, LINE, 8):
                add_eight(total, indices, line + eight, table, 8)
    for row in range(whole, len(indices)):
        total[row] += table[indices[row]]
    return True
