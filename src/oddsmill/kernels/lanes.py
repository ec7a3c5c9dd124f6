"""Work across the lanes of eight vectors."""

from typing import Any

from oddsmill.kernels.compile import operation
from oddsmill.kernels.machine import ir
from oddsmill.kernels.vectors import WIDTH


def _exchanged(builder: Any, pair: Any, bit: int) -> list[Any]:
    """Swap the lanes of one vector that have this bit with those of the other that lack it."""
    picks = (
        [(WIDTH if lane & bit else 0) + (lane & ~bit | own) for lane in range(WIDTH)]
        for own in (0, bit)
    )
    return [builder.shuffle_vector(*pair, ir.VectorType(ir.IntType(32), WIDTH)(p)) for p in picks]


@operation
def transposed(typing: Any, vectors: Any) -> Any:
    """Turn the rows of a square of vectors into its columns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = [builder.extract_value(arguments[0], row) for row in range(WIDTH)]
        for bit in (1, 2, 4):
            for low in (row for row in range(WIDTH) if not row & bit):
                rows[low], rows[low + bit] = _exchanged(builder, rows[low::bit][:2], bit)
        return context.make_tuple(builder, vectors, rows)

    return vectors(vectors), emit


def fold_lanes(builder: Any, vectors: Any, add: Any) -> Any:
    """Emit `lane_sums`, with this way to add two vectors."""
    rows = [builder.extract_value(vectors, row) for row in range(WIDTH)]
    for bit in (1, 2, 4):
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [add(*_exchanged(builder, pair, bit)) for pair in pairs]
    return rows[0]


@operation
def lane_sums(typing: Any, vectors: Any) -> Any:
    """Return a vector that has the sum of each of eight in a lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return fold_lanes(builder, arguments[0], builder.fadd)

    return vectors.dtype(vectors), emit
