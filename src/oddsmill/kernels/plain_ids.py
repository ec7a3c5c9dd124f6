"""Put text ids in lower case, find the few that need more, and hash them."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstBytes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.distinct_values import GOLDEN
from oddsmill.kernels.id_sets import hash_of
from oddsmill.kernels.machine import load
from oddsmill.kernels.vectors import prefer_wide_vectors

SPACE, PLUS, COMMA, POINT, ZERO, NINE, A, Z, DELETE = b" +,.09AZ\x7f"
EACH_BYTE, TAIL = 0x0101010101010101, 16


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
    prefer_wide_vectors()
    has_odd_bytes, shortest, count = False, len(text), 0
    for at in range(len(text)):
        byte = text[at]
        lowered[at] = byte | SPACE * ((byte >= A) & (byte <= Z))
        has_odd_bytes |= is_odd(byte)
    for row in range(len(offsets) - 1):
        shortest = min(shortest, offsets[row + 1] - offsets[row])
    for row in range(len(offsets) - 1 if has_odd_bytes or shortest <= longest_marker else 0):
        start, stop = offsets[row], offsets[row + 1]
        last = text[np.uint64(stop - 1)] if stop > start else SPACE
        found = (stop - start <= longest_marker) & ((last < ZERO) | (last > NINE))
        for at in range(start, stop if has_odd_bytes else start):
            found |= is_odd(text[np.uint64(at)])
        odd[np.uint64(count)] = row
        count += found
    return count


@step
def last_bytes(word: int, count: int) -> int:
    """Clear all but so many of a word's bytes. Those may be over eight, or under one."""
    return word & (-1 << 64 - 8 * max(min(count, 8), 1)) if count > 0 else 0


@step
def split_digits(word: int) -> tuple[int, int]:
    """Return eight bytes with each digit set to 0, and the number that the digits spell."""
    values = word ^ ZERO * EACH_BYTE
    # With a sign, the compiler would take it that this sum leaves the top bit clear.
    raised = np.uint64(values & 0x7F * EACH_BYTE) + np.uint64((0x80 - 10) * EACH_BYTE)
    is_other = (int(np.int64(raised)) | values) >> 7
    digits = values & 15 * (~is_other & EACH_BYTE)
    pairs = (10 * digits + (digits >> 8)) & 0x00FF00FF00FF00FF
    fours = (100 * pairs + (pairs >> 16)) & 0x0000FFFF0000FFFF
    return word ^ digits, (10_000 * fours + (fours >> 32)) & 0xFFFFFFFF


@kernel
def hash_texts(
    offsets: ConstIntegers, padded: ConstBytes, longest: int, room: Integers, hashes: Integers
) -> int:
    """Return the last row that has over `longest` bytes, or -1. The text follows TAIL bytes.

    The digits among an id's last TAIL bytes are added, as a number, to a hash of all the rest.
    So serial ids such as P0017 stay as close as integers, which are much quicker to count.
    """
    prefer_wide_vectors()
    block, long_row = len(room) >> 1, -1
    highs, lows = room[:block], room[block:]
    for first in range(0, len(hashes), block):
        own, starts, stops, most = hashes[first:][:block], offsets[first:], offsets[first + 1 :], 0
        for row in range(len(own)):
            size = stops[row] - starts[row]
            own[row], most = size * GOLDEN, max(most, size)
        for row in range(len(own) if most > min(longest, TAIL) else 0):
            start, stop = TAIL + starts[row], stops[row]
            for at in range(stop, start, -8):
                own[row] = hash_of(own[row] ^ last_bytes(load(padded, at - 8, 8), at - start))
            long_row = first + row if stops[row] - starts[row] > longest else long_row
        for row in range(len(own)):
            highs[row], lows[row] = load(padded, stops[row], 8), load(padded, stops[row] + 8, 8)
        for row in range(len(own)):
            size = stops[row] - starts[row]
            high, hundred_millions = split_digits(last_bytes(highs[row], size - 8))
            low, units = split_digits(last_bytes(lows[row], size))
            own[row] = (
                hash_of(hash_of(own[row] ^ high) ^ low) + 100_000_000 * hundred_millions + units
            )
    return long_row
