"""Put text ids in lower case, and find the few that need more."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstBytes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel, step

SPACE, PLUS, COMMA, POINT, ZERO, NINE, A, Z, DELETE = b" +,.09AZ\x7f"


@step
def is_odd(byte: int) -> bool:
    return (byte <= SPACE) | (byte >= DELETE) | (byte == PLUS) | (byte == COMMA) | (byte == POINT)


@kernel
def lower_ids(
    offsets: ConstIntegers, text: ConstBytes, longest_marker: int, lowered: Bytes, odd: Integers
) -> int:
    """List as `odd` the rows that may be padded, not ASCII, a float or a marker. Return how many.

    No marker ends in a digit.
    """
    has_odd_bytes, count = False, 0
    for at in range(len(text)):
        byte = text[at]
        lowered[at] = byte | SPACE * ((byte >= A) & (byte <= Z))
        has_odd_bytes |= is_odd(byte)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        last = text[np.uint64(stop - 1)] if stop > start else SPACE
        found = (stop - start <= longest_marker) & ((last < ZERO) | (last > NINE))
        for at in range(start, stop if has_odd_bytes else start):
            found |= is_odd(text[np.uint64(at)])
        odd[np.uint64(count)] = row
        count += found
    return count
