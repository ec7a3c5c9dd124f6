"""Newton's method from a start in single precision, against a plain one. All is synthetic."""

import numpy as np
import pytest

from oddsmill.kernels.approach import climb_from_near, room_for
from oddsmill.regression.in_memory import CLOSE, pad, padded
from tests.simulation import twins


def sample(rows, size):
    draw = np.random.default_rng(rows)
    design = np.column_stack([np.ones(rows), draw.uniform(-1, 1, (rows, size - 1))])
    truth = draw.normal(0, 0.4, size)
    return design, 1.0 * (draw.random(rows) < 1 / (1 + np.exp(-design @ truth))), truth


def climb(design, outcomes, start, scale=1.0):
    """Return the coefficients, or None. What the room holds beforehand must not matter."""
    rows, size = design.shape
    matrix, at = np.zeros((padded(rows), padded(size))), np.empty(padded(size))
    matrix[:rows, :size] = design
    given = matrix.ravel(), pad(outcomes, np.uint8), pad(np.ones(rows)), np.zeros(0), start
    guess, room = (matrix.T @ matrix / 5).ravel(), np.full(room_for(*matrix.shape), np.nan)
    return None if np.isnan(climb_from_near(*given, guess, scale, CLOSE, at, room)) else at[:size]


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e12])
@pytest.mark.parametrize(("rows", "size"), [(23, 1), (128, 8), (131, 9), (1000, 21), (4099, 64)])
def test_the_optimum_is_a_plain_loop_s_whatever_the_guess(rows, size, scale):
    design, outcomes, truth = sample(rows, size)
    expected = twins.logistic_fit(design, outcomes)
    np.testing.assert_allclose(climb(design, outcomes, truth, scale), expected, atol=1e-6)


@pytest.mark.parametrize("apart", [3e-2, 1e-3])
def test_columns_that_single_precision_hardly_tells_apart_are_fitted(apart):
    design, outcomes, truth = sample(600, 5)
    design[:, 4] = design[:, 3] + apart * design[:, 4]
    expected = design @ twins.logistic_fit(design, outcomes)
    np.testing.assert_allclose(design @ climb(design, outcomes, truth), expected, atol=1e-6)


@pytest.mark.parametrize("is_reference", [False, True])
def test_a_level_with_no_case_gives_no_fit(is_reference):
    design, outcomes, truth = sample(600, 5)
    outcomes[:7], design[:, 4] = 0, (np.arange(600) < 7) ^ is_reference
    assert climb(design, outcomes, truth) is None
