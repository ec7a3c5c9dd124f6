"""Put text ids in lower case, find the few that need more, and hash them."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstBytes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.distinct_values import mix
from oddsmill.kernels.machine import load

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


@kernel
def hash_texts(offsets: ConstIntegers, text: ConstBytes, longest: int, hashes: Integers) -> int:
    """Return the last row that has over `longest` bytes, or -1.

    Equal hashes are taken for equal ids, so each word is mixed twice.
    """
    long_row = -1
    for row in range(len(hashes)):
        start, stop = offsets[row], offsets[row + 1]
        digest, last = mix(stop - start, 0), 0
        for at in range(start, stop - 8, 8):
            digest = mix(mix(digest ^ load(text, at, 8), 0), 0)
        if stop - start >= 8:
            last = load(text, stop - 8, 8)
        for at in range(start, stop if stop - start < 8 else start):
            last = last << 8 | text[np.uint64(at)]
        hashes[row] = mix(mix(digest ^ last, 0), 0)
        long_row = row if stop - start > longest else long_row
    return long_row
