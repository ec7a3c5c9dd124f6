"""Expand snappy and LZ4 blocks.

Their libraries take one block for each call from Python, and a store of small files has millions.
Both formats alternate literal bytes with copies of earlier output. Bytes move sixteen at a time,
so `source` and `out` reach MARGIN bytes past the block.
"""

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstBytes
from oddsmill.kernels.compile import routine, step
from oddsmill.kernels.machine import address_of, array_at, copy_bytes, load, pick
from oddsmill.kernels.pages.thrift import read_varint

LITERAL, NEAR_COPY, COPY, FAR_COPY = range(4)
LONGEST_SHORT_LITERAL = 60
# What each of snappy's tags says. A far copy gets no distance here, and so takes the long way.
_TAGS = np.arange(256)
_IS_NEAR = _TAGS & 3 == NEAR_COPY
LENGTHS = np.where(_IS_NEAR, 4 + (_TAGS >> 2 & 7), (_TAGS >> 2) + 1)
DISTANCE_MASKS, DISTANCE_HIGHS = np.tile([0, 0xFF, 0xFFFF, 0], 64), (_TAGS >> 5 << 8) * _IS_NEAR
# The least distance at which a tag is one move.
NEAREST = np.where(LENGTHS > 16, 1 << 16, LENGTHS * (_TAGS & 3 != LITERAL))
# How snappy writes an int64 that counts up: one new byte, and seven from the number before.
COUNTING, COUNTING_MASK = 0x080D0000, 0xFFFF00FF
LZ4_SHORTEST_MATCH, LZ4_LONGEST_NIBBLE = 4, 15


@step
def copy_literal(out: Bytes, made: int, source: ConstBytes, at: int, length: int) -> None:
    copy_bytes(out, made, source, at, 16)
    for done in range(16, length, 32):
        copy_bytes(out, made + done, source, at + done, 32)


@step
def copy_match(out: Bytes, made: int, distance: int, length: int) -> None:
    """A match that overlaps itself repeats, so each move may reach twice as far back."""
    copy_bytes(out, made, out, made - distance, 16)
    done = min(distance, 16)
    while done < length:
        distance += distance * (distance < 16)
        copy_bytes(out, made + done, out, made + done - distance, 16)
        done += min(distance, 16)


@step
def expand_counting(source: ConstBytes, at: int, most: int, out: Bytes, made: int) -> int:
    """Return how many numbers followed. None waits for the one before, as a tag does."""
    numbers, high = array_at(address_of(out) + made, most, np.int64), load(out, made - 8, 8) & -256
    for done in range(most):
        tags = load(source, at + 4 * done, 4)
        if tags & COUNTING_MASK != COUNTING:
            return done
        numbers[done] = high | tags >> 8 & 0xFF
    return most


@step
def expand_short(
    source: ConstBytes, at: int, size: int, out: Bytes, made: int, enough: int
) -> tuple[int, int]:
    """Take tags while each is one move. Their kinds cannot be predicted, so none has a branch."""
    tag = load(source, at, 1)
    while at < size and made < enough:
        word, length, is_literal = load(source, at, 8), LENGTHS[tag], tag & 3 == LITERAL
        distance = word >> 8 & DISTANCE_MASKS[tag] | DISTANCE_HIGHS[tag]
        if (distance > made) | (distance < NEAREST[tag]) | (word & COUNTING_MASK == COUNTING):
            break
        start = pick(is_literal, address_of(source) + at + 1, address_of(out) + made - distance)
        copy_bytes(out, made, array_at(start, 16, np.uint8), 0, 16)
        taken = pick(is_literal, (tag >> 2) + 2, (tag & 3) + 1)
        at, made = at + taken, made + length
        # The next tag is mostly in this word, which saves waiting for a load.
        tag = word >> 8 * taken & 0xFF if taken < 8 else load(source, at, 1)
    return at, made


@routine
def expand_snappy(source: ConstBytes, size: int, out: Bytes, full_size: int, enough: int) -> bool:
    """Return whether `size` bytes made exactly `full_size`, or `enough` if that is less."""
    claimed, at = read_varint(source, 0, size)
    made = 0
    while True:
        at, made = expand_short(source, at, size, out, made, enough)
        if enough <= made < full_size:
            return True
        if at >= size:
            return at == size and made == claimed == full_size
        most = min((size - at) >> 2, (full_size - made) >> 3) * (made >= 8)
        if most > 0 and load(source, at, 4) & COUNTING_MASK == COUNTING:
            done = expand_counting(source, at, most, out, made)
            at, made = at + 4 * done, made + 8 * done
            continue
        tag, number = load(source, at, 1), load(source, at + 1, 4)
        kind, length = tag & 3, LENGTHS[tag]
        distance = number & DISTANCE_MASKS[tag] | DISTANCE_HIGHS[tag]
        if kind == LITERAL:
            if length > LONGEST_SHORT_LITERAL:
                extra = length - LONGEST_SHORT_LITERAL
                length, at = (number & ((1 << 8 * extra) - 1)) + 1, at + extra
            if length >= size - at or length > full_size - made:
                return False
            copy_literal(out, made, source, at + 1, length)
            at += 1 + length
        else:
            at += 1 + kind
            if kind == FAR_COPY:
                distance, at = number, at + 1
            if not 0 < distance <= made or length > full_size - made:
                return False
            copy_match(out, made, distance, length)
        made += length


@step
def lz4_length(source: ConstBytes, at: int, size: int, length: int) -> tuple[int, int]:
    more = length == LZ4_LONGEST_NIBBLE
    while more and at <= size:
        length += load(source, at, 1)
        more = source[at] == 255
        at += 1
    return length, at


@routine
def expand_lz4(source: ConstBytes, size: int, out: Bytes, full_size: int, enough: int) -> bool:
    """Do as `expand_snappy`."""
    at = made = 0
    while at < size:
        if enough <= made < full_size:
            return True
        token = load(source, at, 1)
        length, at = lz4_length(source, at + 1, size, token >> 4)
        if length > min(size - at, full_size - made):
            return False
        copy_literal(out, made, source, at, length)
        at, made = at + length, made + length
        if at == size:
            return made == full_size
        distance = load(source, at, 2)
        length, at = lz4_length(source, at + 2, size, token & LZ4_LONGEST_NIBBLE)
        length += LZ4_SHORTEST_MATCH
        if not 0 < distance <= made or length > full_size - made:
            return False
        copy_match(out, made, distance, length)
        made += length
    return False
