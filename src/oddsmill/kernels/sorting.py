"""Sort by dealing into buckets. Where NumPy has no vector sort, that is four times as fast."""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import (
    ConstBytes,
    ConstFloats,
    ConstIntegers,
    Floats,
    Integers,
    allocate,
    pooled,
)
from oddsmill.kernels.compile import kernel, operation, step
from oddsmill.kernels.machine import _address, address_of, float_of, ir, types
from oddsmill.kernels.vectors import prefer_wide_vectors, prefetch

# Words that outgrow the cache are dealt to few buckets, and the rest to a bucket or two each.
CACHED, FEW_BITS, MOST_BITS = 1 << 15, 11, 16
SHORT, WINDOW, AHEAD = 24, 32, 24


@step
def ordered(bits: int) -> int:
    """Turn a float's bits into a word that sorts as it does, or back."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@step
def deal_words(words: ConstIntegers, least: int, shift: int, ends: Integers, out: Integers) -> None:
    """Order words by `(word - least) >> shift`. `ends` gets the end of each such bucket."""
    by = np.uint64(shift)
    for bucket in range(len(ends)):
        ends[bucket] = 0
    for row in range(len(words)):
        ends[np.uint64(words[row] - least) >> by] += 1
    passed = 0
    for bucket in range(len(ends)):
        ends[bucket], passed = passed, passed + ends[bucket]
    for row in range(len(words)):
        word = words[row]
        at = np.uint64(word - least) >> by
        out[np.uint64(ends[at])] = word
        ends[at] += 1


@kernel
def deal_hashes(hashes: ConstIntegers, bits: int, ends: Integers, out: Integers) -> None:
    """Order hashes by their top bits."""
    deal_words(hashes, 0, 64 - bits, ends, out)


@step
def insert_each(words: ConstIntegers, out: Integers) -> None:
    """An insertion sort, in which the last two words are kept in order with no branch."""
    last = words[0]
    for row in range(1, len(words)):
        word, last, at = min(words[row], last), max(words[row], last), row - 1
        while at and out[np.uint64(at - 1)] > word:
            out[np.uint64(at)] = out[np.uint64(at - 1)]
            at -= 1
        out[np.uint64(at)] = word
    out[len(words) - 1] = last


@kernel
def sort_words(words: Integers, spare: Integers, counts: Integers, stack: Integers) -> None:
    """`stack` holds the two ends of each stretch that is still to be sorted."""
    stack[0], stack[1], held = 0, len(words), 2 * (len(words) > 1)
    while held:
        held -= 2
        first = stack[held]
        own = words[first : stack[held + 1]]
        least = most = own[0]
        for row in range(len(own)):
            least, most = min(least, own[row]), max(most, own[row])
        if least == most:
            continue
        buckets = 1 << FEW_BITS if len(own) > CACHED else min(3 * len(own), 1 << MOST_BITS)
        span, shift = np.uint64(most - least), 0
        while span >> np.uint64(shift) >= np.uint64(buckets):
            shift += 1
        ends, dealt = counts[: np.int64(span >> np.uint64(shift)) + 1], spare[: len(own)]
        deal_words(own, least, shift, ends, dealt)
        # Short buckets are sorted on the way back, and long ones wait their turn.
        done = start = 0
        for bucket in range(len(ends)):
            end = ends[bucket]
            if end - start > SHORT:
                if start > done:
                    insert_each(dealt[done:start], own[done:start])
                for row in range(start, end):
                    own[np.uint64(row)] = dealt[np.uint64(row)]
                stack[held], stack[held + 1], done = first + start, first + end, end
                held += 2
            start = end
        if done < len(own):
            insert_each(dealt[done:], own[done:])


def sort(words: Integers) -> Integers:
    """Sort in place."""
    sizes = len(words), 1 << MOST_BITS, 2 * (len(words) // SHORT + 1)
    sort_words(words, *(allocate(size, np.int64) for size in sizes))
    return words


@kernel
def to_floats(words: ConstIntegers, out: Floats) -> None:
    for row in range(len(words)):
        out[row] = float_of(ordered(words[row]))


def sorted_floats(values: ConstFloats) -> Floats:
    """Adding zero makes -0.0 equal 0.0."""
    found = pooled(np.add, values, 0.0)
    found.sort()
    return found


@kernel
def drop_repeats(rising: Floats) -> int:
    """Move each distinct value to the front, and return how many there are."""
    size, last = 0, np.nan
    for row in range(len(rising)):
        value = rising[np.uint64(size)] = rising[row]
        size, last = size + (value != last), value
    return size


def distinct(values: ConstFloats) -> Floats:
    found = sorted_floats(values)
    size = drop_repeats(found)
    return found[:size].copy() if size < len(found) // 2 else found[:size]


@kernel
def merge_distinct(many: ConstFloats, few: ConstFloats, out: Floats) -> int:
    """Join two rising arrays with no repeats into one. Return its length."""
    size = at = 0
    for row in range(len(few)):
        value = few[row]
        while at < len(many) and many[np.uint64(at)] < value:
            out[np.uint64(size)] = many[np.uint64(at)]
            size, at = size + 1, at + 1
        out[np.uint64(size)] = value
        size, at = size + 1, at + (at < len(many) and many[np.uint64(at)] == value)
    for row in range(at, len(many)):
        out[np.uint64(size + row - at)] = many[np.uint64(row)]
    return size + len(many) - at


def union(few: ConstFloats, many: ConstFloats) -> Floats:
    out = allocate(len(few) + len(many), np.float64)
    return out[: merge_distinct(many, few, out)]


@kernel
def count_not_finite(values: ConstFloats) -> int:
    prefer_wide_vectors()
    count = 0
    for row in range(len(values)):
        count += not abs(values[row]) < np.inf
    return count


@kernel
def pick_class(values: ConstFloats, classes: ConstBytes, wanted: int, out: Floats) -> None:
    """`out` has room for one more."""
    size = 0
    for row in range(len(values)):
        out[np.uint64(size)] = values[row]
        size += (classes[row] != 0) == wanted


@operation
def count_below(typing: Any, values: Any, at: Any, limit: Any) -> Any:
    """Count those of `values[at : at + WINDOW]` that are below the limit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, values, arguments[0], arguments[1], WINDOW)
        held = builder.load(address, align=1)
        first = builder.insert_element(held, arguments[2], ir.IntType(32)(0))
        limits = builder.shuffle_vector(first, held, ir.VectorType(ir.IntType(32), WINDOW)(None))
        bits = builder.bitcast(builder.fcmp_ordered("<", held, limits), ir.IntType(WINDOW))
        return builder.zext(builder.ctpop(bits), ir.IntType(64))

    return types.int64(values, types.int64, types.float64), emit


@kernel
def place_sorted(values: ConstFloats, others: ConstFloats) -> tuple[float, float]:
    """Return the mean and the variance of the share of `others` below a value, ties as a half.

    Both rise. The variance is that of a population.
    """
    # Squares are taken about the middle value's place, so little cancels, and equal places give 0.
    middle, usual = values[len(values) // 2], 0
    for other in range(len(others)):
        usual += int(others[other] < middle) + int(others[other] <= middle)
    window = passed = gap = gaps = 0
    squares, last, end = 0.0, np.nan, len(others) - WINDOW
    for row in range(len(values)):
        value = values[row]
        if value != last:
            # The window moves in whole steps, so a value's count does not wait for the last one's.
            while window <= end and others[np.uint64(window + WINDOW - 1)] < value:
                window += WINDOW
            if window <= end:
                passed = window + count_below(others, window, value)
            else:
                passed = max(passed, window)
                while passed < len(others) and others[np.uint64(passed)] < value:
                    passed += 1
            below = passed
            while passed < len(others) and others[np.uint64(passed)] == value:
                passed += 1
            gap, last = below + passed - usual, value
        gaps, squares = gaps + gap, squares + float(gap) ** 2
    size, whole = len(values), 2.0 * len(others)
    return (gaps + usual * size) / (whole * size), (squares / size - (gaps / size) ** 2) / whole**2


@kernel
def list_repeats(hashes: ConstIntegers, table: Integers, out: Integers) -> int:
    """List the hashes that came before. `table` is zeroed, and longer, by a power of two."""
    mask, count, zeros = len(table) - 1, 0, 0
    for row in range(len(hashes)):
        prefetch(address_of(table) + 8 * (hashes[min(row + AHEAD, len(hashes) - 1)] >> 8 & mask))
        word = hashes[row]
        slot = np.uint64((word >> 8) & mask)
        while (table[slot] != 0) & (table[slot] != word):
            slot = np.uint64((np.int64(slot) + 1) & mask)
        zeros += word == 0
        out[np.uint64(count)] = word
        count += (table[slot] == word) & ((word != 0) | (zeros > 1))
        table[slot] = word
    return count
