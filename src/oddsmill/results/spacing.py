"""Start each large buffer of an Arrow file on a block, so that it is written with no copy.

The format allows any padding between buffers, but pyarrow has no option for more than 8 bytes.
"""

from typing import Any

import numpy as np

from oddsmill.results import disk
from oddsmill.system import flatbuffers as fields
from oddsmill.system.flatbuffers import find, follow, number

# A message starts with a marker and its length. A file ends with its footer's length and a name.
PREFIX, ENDING = 8, 10


def spaced(pieces: list[Any]) -> list[Any]:
    """Take and return the bytes of a file. One of several batches stays as it is."""
    if max(map(len, pieces)) < disk.LEAST_BYTES:
        return pieces
    joined, starts, gaps, at = [bytearray()], list[int](), [0], 0
    for piece in pieces:
        if len(piece) < disk.LEAST_BYTES or isinstance(piece, bytes):
            joined[-1] += memoryview(piece)
        else:
            joined[-1] += bytes(gap := -(at + gaps[-1]) % disk.BLOCK)
            joined += [piece, bytearray()]
            starts, gaps = [*starts, at], [*gaps, gaps[-1] + gap]
        at += len(piece)
    footer = memoryview(joined[-1])[-ENDING - number(joined[-1], -ENDING) : -ENDING]
    blocks = follow(footer, number(footer, 0), fields.FOOTER_BATCHES)
    if not starts or number(footer, blocks) != 1 or starts[0] < number(footer, blocks + 4, 8):
        return pieces
    block = np.frombuffer(footer, "<i8", 3, blocks + 4)  # its start, and its two parts' lengths
    body = block[0] + number(footer, blocks + 12)
    header = memoryview(joined[0])[block[0] + PREFIX : body]
    batch = follow(header, message := number(header, 0), fields.MESSAGE_HEADER)
    listed = follow(header, batch, fields.BATCH_BUFFERS)
    offsets = np.frombuffer(header, "<i8", 2 * number(header, listed), listed + 4)[::2]
    offsets += np.take(gaps, np.searchsorted(starts, body + offsets, "right"))
    np.frombuffer(header, "<i8", 1, find(header, message, fields.MESSAGE_BODY_LENGTH))[0] += gaps[
        -1
    ]
    block[2] += gaps[-1]
    return joined
