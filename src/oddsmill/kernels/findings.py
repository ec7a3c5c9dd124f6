"""The loops of `match` that visit every finding."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, ConstBytes, ConstCodes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel
from oddsmill.kernels.keys import FIRST, SECOND, _stir


@kernel
def recode_to_bytes(codes: ConstCodes, table: ConstBytes, out: Bytes) -> None:
    """Do `out = table[codes]`, for which NumPy would first widen the codes."""
    for row in range(len(codes)):
        out[row] = table[np.uint32(codes[row])]


@kernel
def hash_findings(
    patients: ConstIntegers,
    days: ConstCodes,
    sides: ConstBytes,
    quadrants: ConstBytes,
    ranks: ConstBytes,
    hashes: Integers,
    marks: Codes,
) -> None:
    """Mix the other keys into the patients' hashes. `marks` gets the low bits."""
    for row in range(len(patients)):
        place = np.int64(sides[row]) << 16 | np.int64(quadrants[row]) << 8 | np.int64(ranks[row])
        rest = _stir(int(np.int64(days[row]) << 24 | place), FIRST)
        hashes[row] = marks[row] = _stir(patients[row] ^ rest, SECOND)


@kernel
def admit(marks: ConstCodes, sieve: Bytes) -> None:
    """Set each mark's bit. The sieve's length is a power of two."""
    for row in range(len(marks)):
        sieve[np.uint64(marks[row] >> 3 & len(sieve) - 1)] |= 1 << (marks[row] & 7)


@kernel
def list_admitted(marks: ConstCodes, sieve: ConstBytes, rows: Integers) -> int:
    """List the rows whose mark's bit is set, and return how many."""
    count = 0
    for row in range(len(marks)):
        rows[np.uint64(count)] = row
        count += sieve[np.uint64(marks[row] >> 3 & len(sieve) - 1)] >> (marks[row] & 7) & 1
    return count
