"""Hash texts in another way than `keys.py` does, so that two equal hashes need no comparison."""

import numpy as np

from oddsmill.kernels.arrays import ConstBytes, ConstIntegers, Integers
from oddsmill.kernels.compile import kernel

# Those of 64-bit FNV-1a, as int64.
BASIS, PRIME = -0x340D631B7BDDDCDB, 0x100000001B3


@kernel
def hash_again(offsets: ConstIntegers, text: ConstBytes, hashes: Integers) -> None:
    for row in range(len(hashes)):
        digest = np.int64(BASIS)
        for at in range(offsets[row], offsets[row + 1]):
            digest = (digest ^ np.int64(text[np.uint64(at)])) * PRIME
        hashes[row] = digest
