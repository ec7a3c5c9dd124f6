"""Lay out texts end to end, as Arrow holds them."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstBytes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel
from oddsmill.kernels.machine import copy_bytes

MARGIN = 16


@kernel
def take_texts(
    spelled: ConstBytes, starts: ConstIntegers, places: ConstIntegers, ends: Integers, out: Bytes
) -> int:
    """Lay out the text of each place, and return their size. With no `out`, give only the `ends`.

    Both sides reach MARGIN past their texts.
    """
    ends[0] = size = 0
    for row in range(len(places)):
        place = places[row] + (len(starts) - 1) * (places[row] < 0)
        start, stop = starts[np.uint64(place)], starts[np.uint64(place + 1)]
        for done in range(0, stop - start if len(out) else 0, MARGIN):
            copy_bytes(out, size + done, spelled, start + done, 16)
        ends[row + 1] = size = size + stop - start
    return size


@kernel
def space_evenly(step: int, ends: Integers) -> None:
    for row in range(len(ends)):
        ends[row] = row * step
