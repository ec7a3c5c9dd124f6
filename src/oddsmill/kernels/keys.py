"""Hash keys, put the hashes in buckets, and find those that repeat.

A hash has its two lowest bits set, so that 0 marks an empty slot even once one of them is cleared.
Its top bits are its bucket, and buckets lie in signed order, so a run of them can be found by
bisection. `extent` gathers the least and the greatest of a number that rises with serial keys, and
counts the rows where it does not rise. Where two extents are apart, no key is shared, and where it
always rises, none repeats.
"""

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, ConstBytes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.machine import array_at, load, trailing_zeros

BUCKET_BITS = 10
BUCKETS = 1 << BUCKET_BITS
# The multipliers of SplitMix64, as int64.
FIRST, SECOND = -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15
SPACE, DELETE, POINT, ZERO, NINE = b" \x7f.09"
ZEROS = int.from_bytes(b"0" * 8)


@step
def _stir(word: int, factor: int) -> int:
    product = word * factor
    return product ^ ((product >> 32) & 0xFFFFFFFF)


@step
def _bucket(digest: int) -> int:
    return (digest >> (64 - BUCKET_BITS)) + BUCKETS // 2


@step
def _reversed(word: int) -> int:
    word = (word & 0x00FF00FF00FF00FF) << 8 | (word >> 8) & 0x00FF00FF00FF00FF
    word = (word & 0x0000FFFF0000FFFF) << 16 | (word >> 16) & 0x0000FFFF0000FFFF
    return word << 32 | (word >> 32) & 0xFFFFFFFF


@kernel
def hash_integers(keys: ConstIntegers, hashes: Integers, extent: Integers) -> None:
    low, high, falls = extent[0], extent[1], extent[2]
    for row in range(len(keys)):
        low, high, falls = min(low, keys[row]), max(high, keys[row]), falls + (keys[row] <= high)
        hashes[row] = _stir(_stir(keys[row], FIRST), SECOND) | 3
    extent[0], extent[1], extent[2] = low, high, falls


@kernel
def hash_texts(
    offsets: ConstIntegers, text: ConstBytes, hashes: Integers, extent: Integers, odd: Integers
) -> int:
    """List as `odd` the rows that may be padded, end like 17.0 or be a marker. Return how many."""
    low, high, falls, count = extent[0], extent[1], extent[2], 0
    for row in range(len(hashes)):
        start, stop = offsets[row], offsets[row + 1]
        digest, last, at, is_odd = (stop - start) * SECOND, 0, start, stop - start < 8
        if is_odd:  # A marker is short, and has no digit.
            while at < stop:
                byte, at = text[np.uint64(at)], at + 1
                last, is_odd = last << 8 | byte, is_odd & ((byte < ZERO) | (byte > NINE))
        else:
            # Most keys fit in four words, which may overlap, and so need no loop.
            digest = _stir(digest ^ load(text, at, 8), FIRST)
            digest = _stir(digest ^ load(text, min(at + 8, stop - 8), 8), FIRST)
            digest = _stir(digest ^ load(text, min(at + 16, stop - 8), 8), FIRST)
            while at + 32 < stop:
                digest, at = _stir(digest ^ load(text, at + 24, 8), FIRST), at + 8
            last = _reversed(load(text, stop - 8, 8))
        low, high, falls = min(low, last), max(high, last), falls + (last <= high)
        hashes[row] = _stir(_stir(digest ^ last, FIRST), SECOND) | 3
        if not is_odd:
            first, end, rest = text[np.uint64(start)], last & 0xFF, last ^ ZEROS
            is_odd = (min(first, end) <= SPACE) | (max(first, end) >= DELETE)
            at = stop - 1 - (trailing_zeros(rest) >> 3 if rest else 7)
            while at > start and text[np.uint64(at)] == ZERO:
                at -= 1
            is_odd |= text[np.uint64(at)] == POINT
        if is_odd:
            odd[count] = row
            count += 1
    extent[0], extent[1], extent[2] = low, high, falls
    return count


@kernel
def into_buckets(hashes: ConstIntegers, places: Codes, out: Integers) -> None:
    """`places` is zeroed, and has one for each bucket."""
    for row in range(len(hashes)):
        places[np.uint64(_bucket(hashes[row]))] += 1
    total = 0
    for bucket in range(BUCKETS):
        places[bucket], total = total, total + places[bucket]
    for row in range(len(hashes)):
        own = np.uint64(_bucket(hashes[row]))
        out[np.uint64(places[own])] = hashes[row]
        places[own] += 1


@step
def _start_of(address: int, size: int, bucket: int) -> int:
    hashes, low, high = array_at(address, size, np.int64), 0, size
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if _bucket(hashes[middle]) < bucket else (low, middle)
    return low


@step
def _slot_of(table: Integers, digest: int) -> np.uint64:
    """Return the slot that holds a hash, or else the empty one where it belongs."""
    slot = (digest >> 2) & (len(table) - 1)
    while table[np.uint64(slot)] and table[np.uint64(slot)] | 1 != digest:
        slot = (slot + 1) & (len(table) - 1)
    return np.uint64(slot)


@step
def _word_of(sieve: Integers, digest: int) -> np.uint64:
    return np.uint64((digest >> 30) & (len(sieve) - 1))


@step
def _admit(sieve: Integers, digest: int) -> None:
    sieve[_word_of(sieve, digest)] |= 1 << (digest >> 24 & 63)


@step
def _passes(sieve: Integers, digest: int) -> bool:
    return bool(sieve[_word_of(sieve, digest)] >> (digest >> 24 & 63) & 1)


@kernel
def fill_table(hashes: ConstIntegers, table: Integers, sieve: Integers) -> None:
    """Put distinct hashes in a zeroed table and sieve, as `find_repeats` has them."""
    for row in range(len(hashes)):
        table[_slot_of(table, hashes[row])] = hashes[row]
        _admit(sieve, hashes[row])


@kernel
def look_up(hashes: Integers, table: ConstIntegers, sieve: ConstIntegers, rows: Integers) -> int:
    """List the rows whose hash is in the table, with its slot in `hashes`. Return how many."""
    passed = count = 0
    for row in range(len(hashes)):
        rows[np.uint64(passed)] = row
        passed += _passes(sieve, hashes[row])
    for at in range(passed):
        slot = _slot_of(table, hashes[np.uint64(rows[at])])
        rows[count], hashes[count] = rows[at], slot
        count += table[slot] != 0
    return count


@kernel
def group_rows(
    rows: ConstIntegers, numbers: ConstIntegers, ends: Codes, packed: Integers, firsts: Integers
) -> int:
    """Put together the rows that share a number, the first of each inverted. Return how many.

    `ends` is zeroed, and has one for each number. `firsts` gets each group's first place in `rows`.
    """
    for at in range(len(rows)):
        ends[np.uint64(numbers[at])] += 1
    total = 0
    for number in range(len(ends)):
        size = ends[number] if ends[number] > 1 else 0
        ends[number], total = -2 - total if size else -1, total + size
    groups = 0
    for at in range(len(rows)):
        own = np.uint64(numbers[at])
        if ends[own] < -1:
            place, firsts[groups] = -2 - ends[own], at
            packed[place], ends[own], groups = ~rows[at], place + 1, groups + 1
        elif ends[own] >= 0:
            packed[ends[own]] = rows[at]
            ends[own] += 1
    return total


@kernel
def find_repeats(
    addresses: ConstIntegers,
    sizes: ConstIntegers,
    new: int,
    buckets: ConstIntegers,
    table: Integers,
    sieve: Integers,
    holds: Bytes,
    out: Integers,
) -> int:
    """Find the hashes of the first `new` arrays that any array holds again. Return how many.

    It goes from each of `buckets` to the next, so that the `table` of new hashes stays in the
    cache. An old hash must first pass the `sieve`, which has a bit for each new one. The sizes of
    both are powers of two. `holds` marks the arrays that have a repeated hash. The result is -1 if
    the table or `out` fills up.
    """
    count = 0
    for number in range(len(buckets) - 1):
        table[:], sieve[:], room, before = 0, 0, len(table) * 3 // 4, count
        # The new arrays come a second time, if they may hold the first of a repeated hash.
        for turn in range(len(sizes) + new):
            if turn == len(sizes) and count == before:
                break
            own = turn % len(sizes)
            start = _start_of(addresses[own], sizes[own], buckets[number])
            stop = _start_of(addresses[own], sizes[own], buckets[number + 1])
            hashes = array_at(addresses[own] + 8 * start, stop - start, np.int64)
            row = 0
            while True:
                while (
                    turn >= new and row < len(hashes) and not _passes(sieve, hashes[np.uint64(row)])
                ):
                    row += 1
                if row == len(hashes):
                    break
                digest, row = hashes[np.uint64(row)], row + 1
                slot = _slot_of(table, digest)
                if not table[slot]:
                    if turn < new:
                        table[slot], room = digest, room - 1
                        _admit(sieve, digest)
                        if not room:
                            return -1
                elif not table[slot] & 1:  # A hash that has repeated loses its lowest bit.
                    holds[own] = 1
                elif turn < len(sizes):
                    if count == len(out):
                        return -1
                    table[slot], holds[own], out[count] = digest - 1, 1, digest
                    count += 1
    return count
