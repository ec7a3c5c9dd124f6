"""Parquet's hybrid of run-length and bit-packed runs, used for levels and dictionary indices.

A run starts with a varint. If it is even, half of it counts the repeats of one value. If it is odd,
half of it counts groups of eight values, packed from the lowest bit up. A page's last group is
padded, or cut short after its last value.
"""

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstBytes
from oddsmill.kernels.compile import routine, step
from oddsmill.kernels.machine import load, store_eight, unpack_eight
from oddsmill.kernels.pages.thrift import read_varint
from oddsmill.kernels.pages.wide_fields import WIDE_BYTES, unpack_wide

EIGHT_ROWS, EIGHT_ZEROS = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
# Four values of this width fit in one word.
WIDEST_UNPACKED = 16
NO_INDEX = -1


@step
def read_run(data: ConstBytes, at: int, end: int) -> tuple[int, int]:
    """Return a run's header, or -1, and the place after it. `at` must be before `end`."""
    header = load(data, at, 1)
    if header < 0x80:
        return header, at + 1
    header, at = read_varint(data, at, end)
    return (header if at <= end and header < 1 << 32 else -1), at


@step
def read_bits(data: ConstBytes, bit: int, width: int) -> int:
    """Return the `width` bits, 32 at most, that start at a bit of `data`."""
    at, word = bit >> 3, 0
    if at + 8 <= len(data):
        word = load(data, at, 8)
    else:
        for byte in range(len(data) - at):
            word |= load(data, at + byte, 1) << (8 * byte)
    return (word >> (bit & 7)) & ((1 << width) - 1)


@step
def unpack(data: ConstBytes, at: int, width: int, count: int, out: Codes, place: int) -> None:
    """Put `count` packed values into `out`, from `place` on."""
    done = 0
    if width <= WIDEST_UNPACKED:
        # Words are read whole, so the page's last few groups are left to the loop below.
        end = min(at + ((count + 7) >> 3) * width, len(data) - WIDEST_UNPACKED)
        while at < end and width <= 8:
            unpack_eight(out, place + done, data, at, width, 4)
            done, at = done + 8, at + width
        while at < end:
            unpack_eight(out, place + done, data, at, width, 8)
            done, at = done + 8, at + width
    else:
        end = min(at + ((count + 7) >> 3) * width, len(data) - WIDE_BYTES)
        while at < end:
            unpack_wide(out, place + done, data, at, width)
            done, at = done + 8, at + width
    for rest in range(count - done):
        out[np.uint64(place + done + rest)] = read_bits(data, 8 * at + rest * width, width)


@routine
def read_runs(data: ConstBytes, width: int, count: int, out: Codes, usual: int, rows: Codes) -> int:
    """Put `count` values into `out`. Return how many were put there, or -1.

    Unless `usual` is NO_INDEX, runs of that value are left out, and `rows` lists what is left.
    """
    at = row = found = 0
    end = len(data)
    while row < count:
        # With no bits every index is 0, so the runs say nothing, and some writers leave them out.
        header = 2 * count
        if width:
            header, at = read_run(data, at, end) if at < end else (-1, at)
        run = min((header >> 1) * 8 if header & 1 else header >> 1, count - row)
        size = (run * width + 7) >> 3 if header & 1 else (width + 7) >> 3
        if header < 0 or size > end - at:
            return -1
        stored = run
        if header & 1:
            unpack(data, at, width, run, out, found)
        else:
            value = load(data, at, 1) if size == 1 else read_bits(data, 8 * at, 8 * size)
            stored = 0 if value == usual else run
            for done in range(found, found + stored, 32):
                for eight in range(0, 32, 8):
                    store_eight(out, done + eight, EIGHT_ZEROS, 0, value)
        if usual != NO_INDEX:
            for done in range(0, stored, 8):
                store_eight(rows, found + done, EIGHT_ROWS, 0, row + done)
        row, found, at = row + run, found + stored, at + size
    return found
