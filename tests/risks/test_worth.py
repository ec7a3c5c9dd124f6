"""What an operating point gives, against a table of 1,000 patients."""

import numpy as np
import pytest

from oddsmill.risks.worth import worth


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 3)])
def test_points_of_any_shape_give_the_table_s_measures(shape):
    tp, fn, fp, tn = 80, 20, 180, 720
    found = worth(np.full(shape, 0.8), np.full(shape, 0.2), np.array(0.1), 0.25, None)
    expected = {
        "ppv": tp / (tp + fp),
        "npv": tn / (tn + fn),
        "net_benefit": (tp - fp / 4) / 1000,
        "net_benefit_all": (tp + fn - (fp + tn) / 4) / 1000,
        "recalls_per_1000": tp + fp,
        "cancers_per_1000": tp,
        "missed_per_1000": fn,
    }
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, err_msg=name)
        assert found[name].shape == shape
