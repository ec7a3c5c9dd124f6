"""Put text ids in lower case, find the few that need more, and hash them."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstBytes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.distinct_values import GOLDEN, mix
from oddsmill.kernels.machine import load
from oddsmill.kernels.vectors import prefer_wide_vectors

SPACE, PLUS, COMMA, POINT, ZERO, NINE, A, Z, DELETE = b" +,.09AZ\x7f"
EACH_BYTE = 0x0101010101010101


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
def last_bytes(text: ConstBytes, start: int, stop: int) -> int:
    """Return up to eight bytes before `stop`, at the top of a word."""
    size, word = min(stop - start, 8), 0
    if size > 0 and stop >= 8:
        return load(text, stop - 8, 8) & (-1 << 64 - 8 * size)
    for at in range(size):
        word |= np.int64(text[np.uint64(stop - 1 - at)]) << 56 - 8 * at
    return word


@step
def split_digits(word: int) -> tuple[int, int]:
    """Return eight bytes with each digit set to 0, and the number that the digits spell."""
    values = word ^ ZERO * EACH_BYTE
    is_other = ((values & 0x7F * EACH_BYTE) + (0x80 - 10) * EACH_BYTE | values) >> 7
    digits = values & 15 * (~is_other & EACH_BYTE)
    pairs = (10 * digits + (digits >> 8)) & 0x00FF00FF00FF00FF
    fours = (100 * pairs + (pairs >> 16)) & 0x0000FFFF0000FFFF
    return word ^ digits, (10_000 * fours + (fours >> 32)) & 0xFFFFFFFF


@kernel
def hash_texts(
    offsets: ConstIntegers, text: ConstBytes, longest: int, room: Integers, hashes: Integers
) -> int:
    """Return the last row that has over `longest` bytes, or -1.

    The digits among the last 16 bytes are added, as a number, to a hash of all the rest. So serial
    ids such as P0017 stay as close as integers, which are much quicker to count.
    Equal hashes are taken for equal ids, so each word is mixed twice.
    """
    prefer_wide_vectors()
    block, long_row = len(room) >> 1, -1
    highs, lows = room[:block], room[block:]
    for first in range(0, len(hashes), block):
        own, ends = hashes[first:][:block], offsets[first:]
        for row in range(len(own)):
            start, stop = ends[row], ends[row + 1]
            digest = stop - start
            for at in range(start, stop - 16, 8):
                word = last_bytes(text, at, min(at + 8, stop - 16))
                digest = mix(mix(digest * GOLDEN ^ word, 0), 0)
            own[row], highs[row] = digest, last_bytes(text, start, stop - 8)
            lows[row] = last_bytes(text, start, stop)
            long_row = first + row if stop - start > longest else long_row
        for row in range(len(own)):
            (high, hundred_millions), (low, units) = (
                split_digits(highs[row]),
                split_digits(lows[row]),
            )
            digest = mix(mix(mix(mix(own[row] * GOLDEN ^ high, 0), 0) ^ low, 0), 0)
            own[row] = digest + 100_000_000 * hundred_millions + units
    return long_row
