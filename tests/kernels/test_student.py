"""Student's t, against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from oddsmill.evaluation.pooling import critical_t
from oddsmill.kernels.student import to_p_values

FREEDOMS = np.array([np.nan, 0, 1, 1.3, 2, 3, 7.5, 59, 60, 61, 999, 1e4, 1e6, 1e8, np.inf])
# The fraction's first terms nearly cancel, by as many digits as the degrees of freedom have.
TOLERANCES = 1e-12 + 1e-15 * np.nan_to_num(FREEDOMS, posinf=0)


def assert_close(found, expected):
    assert np.isclose(found, expected, rtol=TOLERANCES, atol=0, equal_nan=True).all()


@pytest.mark.parametrize("t", [np.nan, 0, 1e-3, 0.5, -1, 1.7, 1.74, 1.8, 2, -3, 8, 30, np.inf])
def test_p_values(t):
    to_p_values(FREEDOMS, found := np.full(len(FREEDOMS), float(t)))
    assert_close(found, 2 * stats.t.sf(abs(t), FREEDOMS))


@pytest.mark.parametrize("confidence", [0.01, 0.5, 0.9, 0.95, 0.999, 1 - 1e-9])
def test_critical_values(confidence):
    assert_close(critical_t(FREEDOMS, confidence), stats.t.isf((1 - confidence) / 2, FREEDOMS))
