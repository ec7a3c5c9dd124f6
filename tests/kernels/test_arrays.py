"""Where kernels' arrays come from."""

import numpy as np
import pytest

from oddsmill.kernels.arrays import LINE, filled


@pytest.mark.parametrize("size", [1, 3, 1001, 1 << 14, (1 << 14) + 1])
def test_floats_begin_on_a_line_of_the_cache(size):
    for array in [filled(size, 2.5) for _ in range(8)]:
        assert array.ctypes.data % LINE == 0
        assert np.array_equal(array, np.full(size, 2.5))
