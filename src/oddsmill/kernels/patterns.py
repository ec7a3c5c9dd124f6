"""Find, sort and take rows of `kernels.sparse`. `starts` holds each row's first entry, and the end.

Entries are read four to a word, and short rows all take the same number of words. A loop whose
length changed with each row would cost more in wrong guesses than in work.
"""

import numpy as np

from oddsmill.kernels.arrays import (
    Bytes,
    Codes,
    ConstBytes,
    ConstCodes,
    ConstFloats,
    ConstIntegers,
    ConstShorts,
    Floats,
    Integers,
    Shorts,
)
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.distinct_values import GOLDEN, mix
from oddsmill.kernels.machine import address_of, array_at, copy_bytes
from oddsmill.kernels.vectors import prefetch

SHORT_ROW, KEY_WORDS = 12, 4
TILE = 64
KEY_MASKS = (np.tri(SHORT_ROW + 1, 4 * KEY_WORDS, -1, np.uint16) * 0xFFFF).view(np.int64).ravel()


@kernel
def find_starts(lengths: ConstShorts, starts: Integers) -> None:
    starts[0] = total = 0
    for row in range(len(lengths)):
        total += lengths[row]
        starts[row + 1] = total


@step
def keys_differ(keys: Integers, one: int, other: int) -> bool:
    difference = 0
    for word in range(KEY_WORDS):
        difference |= keys[np.uint64(one + word)] ^ keys[np.uint64(other + word)]
    return difference != 0


@step
def write_key(
    entries: ConstShorts, start: int, length: int, tag: int, keys: Integers, at: int
) -> int:
    """Write a row's first entries, and then its length and its tag. Return a hash of all."""
    key, kept = array_at(address_of(keys) + 8 * at, KEY_WORDS, np.int64), min(length, SHORT_ROW)
    words = array_at(address_of(entries) + 2 * start, KEY_WORDS - 1, np.int64)
    if start + SHORT_ROW > len(entries):
        own, words = array_at(address_of(key), SHORT_ROW, np.uint16), key[: KEY_WORDS - 1]
        for entry in range(kept):
            own[entry] = entries[start + entry]
    key[KEY_WORDS - 1] = digest = length << 16 | tag
    for word in range(KEY_WORDS - 1):
        key[word] = found = words[word] & KEY_MASKS[np.uint64(KEY_WORDS * kept + word)]
        digest = (digest ^ digest >> 29) * GOLDEN + found
    for entry in range(SHORT_ROW, length):
        digest = digest * GOLDEN + entries[np.uint64(start + entry)]
    return mix(0, digest)


@step
def tails_differ(entries: ConstShorts, one: int, other: int, length: int) -> bool:
    difference = 0
    for at in range(SHORT_ROW, length):
        difference |= entries[np.uint64(one + at)] ^ entries[np.uint64(other + at)]
    return difference != 0


@kernel
def number_patterns(
    entries: ConstShorts,
    starts: ConstIntegers,
    outcomes: ConstBytes,
    folds: ConstBytes,
    slots: Codes,
    keys: Integers,
    firsts: Codes,
    patterns: Codes,
) -> int:
    """Give rows with the same features, outcome and fold one pattern. Return how many differ.

    `firsts` receives each one's first row. `slots` is a zeroed hash table, whose size is a power
    of two above the number of rows. `keys` has KEY_WORDS for each row.
    """
    count, mask = 0, len(slots) - 1
    for first in range(0, len(outcomes), TILE):
        # The keys of a tile wait past those of the patterns, while their slots are fetched.
        tile, size = count, min(TILE, len(outcomes) - first)
        for at in range(size):
            row, own = np.uint64(first + at), KEY_WORDS * (tile + at)
            start, tag = starts[row], np.int64(folds[row]) << 8 | outcomes[row]
            length = starts[row + np.uint64(1)] - start
            patterns[row] = slot = write_key(entries, start, length, tag, keys, own) & mask
            prefetch(address_of(slots) + 4 * slot)
        for at in range(size):
            row, key = np.uint64(first + at), KEY_WORDS * (tile + at)
            slot, length = int(patterns[row]), keys[np.uint64(key + KEY_WORDS - 1)] >> 16
            while slots[np.uint64(slot)]:
                pattern = slots[np.uint64(slot)] - 1
                if not keys_differ(keys, key, KEY_WORDS * pattern) and not (
                    length > SHORT_ROW
                    and tails_differ(entries, starts[row], starts[firsts[pattern]], length)
                ):
                    break
                slot = (slot + 1) & mask
            else:
                pattern, count = count, count + 1
                slots[np.uint64(slot)], firsts[np.uint64(pattern)] = count, row
                copy_bytes(keys, KEY_WORDS * pattern, keys, key, KEY_WORDS)
            patterns[row] = pattern
    return count


@kernel
def sort_patterns(
    lengths: ConstShorts,
    counts: ConstFloats,
    firsts: ConstCodes,
    patterns: Codes,
    totals: Floats,
    ends: Codes,
    places: Codes,
    rows: Codes,
    sorted_totals: Floats,
) -> None:
    """Sort patterns by their length, and then by whether their rows' `counts` add up to 1.

    Write each one's first row and total, and turn each row's pattern into its place. `totals` and
    `places` have room for each pattern. `ends` is zeroed, with two for each length up to the next.
    """
    totals[:] = 0
    for row in range(len(patterns)):
        totals[np.uint32(patterns[row])] += counts[row]
    for pattern in range(len(firsts)):
        kind = 2 * np.int64(lengths[np.uint32(firsts[pattern])]) + (totals[pattern] == 1)
        places[pattern] = kind
        ends[np.uint64(kind + 1)] += 1
    for kind in range(1, len(ends)):
        ends[kind] += ends[kind - 1]
    for pattern in range(len(firsts)):
        own = np.uint32(places[pattern])
        places[pattern] = place = ends[own]
        ends[own] = place + 1
        rows[np.uint32(place)], sorted_totals[np.uint32(place)] = firsts[pattern], totals[pattern]
    for row in range(len(patterns)):
        patterns[row] = places[np.uint32(patterns[row])]


@kernel
def take_marks(
    outcomes: ConstBytes, folds: ConstBytes, rows: ConstCodes, new_outcomes: Bytes, new_folds: Bytes
) -> None:
    for place in range(len(rows)):
        row = np.uint32(rows[place])
        new_outcomes[place], new_folds[place] = outcomes[row], folds[row]


@kernel
def take_lengths(lengths: ConstShorts, rows: ConstCodes, out: Shorts) -> int:
    """Return their sum."""
    total = 0
    for place in range(len(rows)):
        out[place] = length = lengths[np.uint32(rows[place])]
        total += length
    return total


@kernel
def take_entries(
    entries: ConstShorts, starts: ConstIntegers, rows: ConstCodes, out: Shorts
) -> None:
    at = 0
    for place in range(len(rows)):
        row = np.uint32(rows[place])
        start, length = starts[row], starts[row + np.uint32(1)] - starts[row]
        if length <= 16 and start + 16 <= len(entries) and at + 16 <= len(out):
            copy_bytes(out, at, entries, start, 16)
        else:
            for entry in range(length):
                out[np.uint64(at + entry)] = entries[np.uint64(start + entry)]
        at += length
