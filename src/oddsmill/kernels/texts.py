"""Lay out texts end to end, as Arrow holds them."""

import numpy as np

from oddsmill.kernels.arrays import Bytes, ConstBytes, ConstIntegers
from oddsmill.kernels.compile import kernel
from oddsmill.kernels.machine import copy_bytes

MARGIN = 16


@kernel
def take_texts(
    spelled: ConstBytes,
    starts: ConstIntegers,
    places: ConstIntegers,
    ends: ConstIntegers,
    out: Bytes,
) -> None:
    """Put the text of each place where `ends` says. Both sides reach MARGIN past their texts."""
    for row in range(len(places)):
        start = starts[np.uint64(places[row])]
        for done in range(0, ends[row + 1] - ends[row], MARGIN):
            copy_bytes(out, ends[row] + done, spelled, start + done, 16)
