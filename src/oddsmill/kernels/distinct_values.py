"""Hash words, and number the distinct ones."""

from oddsmill.kernels.arrays import Codes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel, step

GOLDEN = -0x61C8864680B583EB  # 2**64 over the golden ratio, as an int64


@step
def mix(digest: int, word: int) -> int:
    """Fold a word into a hash whose low bits depend on every bit."""
    product = (digest ^ word ^ (word >> 32)) * GOLDEN
    return product ^ (product >> 32)


@kernel
def number_cells(words: ConstIntegers, base: int, slots: Codes, firsts: Codes, codes: Codes) -> int:
    """Give equal words equal codes, from `base + 1` up. Return how many differ.

    `firsts` receives the first row of each code; the result is -1 if it fills up. `slots` is a
    zeroed hash table, whose size is a power of two above that of `firsts`.
    """
    mask, count = len(slots) - 1, 0
    for row in range(len(words)):
        slot = mix(0, words[row]) & mask
        while slots[slot] and words[firsts[slots[slot] - 1]] != words[row]:
            slot = (slot + 1) & mask
        if not slots[slot]:
            if count == len(firsts):
                return -1
            firsts[count] = row
            count += 1
            slots[slot] = count
        codes[row] = base + slots[slot]
    return count


@kernel
def count_from(first: int, out: Integers) -> None:
    """Fill `out` with consecutive row numbers."""
    for row in range(len(out)):
        out[row] = first + row
