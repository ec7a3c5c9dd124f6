"""The CRC-32 of gzip, which Parquet pages may carry."""

import itertools
import zlib

import numpy as np

from oddsmill.kernels.arrays import ConstBytes
from oddsmill.kernels.compile import step
from oddsmill.kernels.machine import load

ONES = 0xFFFFFFFF
STRIDE = 16

# Row n holds the remainder of each byte followed by n zero bytes.
REMAINDERS = np.empty((STRIDE, 256), np.uint32)
REMAINDERS[0] = [zlib.crc32(bytes([byte]), ONES) ^ ONES for byte in range(256)]
for _before, _row in itertools.pairwise(REMAINDERS):
    _row[:] = (_before >> 8) ^ REMAINDERS[0, _before & 0xFF]


@step
def crc32(data: ConstBytes, at: int, end: int, earlier: int) -> int:
    """Return the checksum of some bytes, given that of the ones before them (0 for none)."""
    remainder = earlier ^ ONES
    while end - at >= STRIDE:
        low, high = load(data, at, 8) ^ remainder, load(data, at + 8, 8)
        remainder = 0
        for byte in range(8):
            remainder ^= REMAINDERS[7 - byte, (high >> 8 * byte) & 0xFF]
        for byte in range(8):
            remainder ^= REMAINDERS[15 - byte, (low >> 8 * byte) & 0xFF]
        at += STRIDE
    for last in range(at, end):
        remainder = (remainder >> 8) ^ REMAINDERS[0, (remainder ^ data[last]) & 0xFF]
    return remainder ^ ONES
