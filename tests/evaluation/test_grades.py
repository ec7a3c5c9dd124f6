import math

import numpy as np
import polars as pl
import pytest

from oddsmill.evaluation.curve import Cases
from oddsmill.evaluation.grades import GRADES, Grades
from oddsmill.studies.weights import UNWEIGHTED

ROWS = 60_000
ENDS = [0.0, -0.0, 1.0, 5e-324, 1e-300, 1e-77, 1 - 2**-53, 0.5, 0.2]
RISKS = {
    "even": lambda generator: generator.random(ROWS),
    "narrow": lambda generator: 0.5 + 1e-9 * generator.normal(size=ROWS),
    "wide": lambda generator: 10 ** (-300 * generator.random(ROWS)),
    "tied": lambda generator: generator.random(ROWS).round(2),
    "ends": lambda generator: np.append(ENDS * 100, generator.random(ROWS - 900)),
    "constant": lambda generator: np.full(ROWS, 0.25),
}


def plain_bin(risk):
    """There are 32 to each halving of the odds against, from 2**256 down, and 8 above that."""
    if risk < 1e-308:
        return 0
    fraction, exponent = math.frexp(max((1 - risk) / risk, 1e-99))
    past = 32 * (257 - exponent) - int(64 * fraction - 32)
    return min(8 * (1024 - 256) + (past if past > 0 else past // 4), 2**14 - 1)


@pytest.mark.parametrize("share", [0.001, 0.5])
@pytest.mark.parametrize("is_risk", [True, False])
@pytest.mark.parametrize("kind", RISKS)
def test_a_packed_row_has_its_bin_and_the_mean_influence_of_its_grade(kind, is_risk, share):
    generator = np.random.default_rng(0)
    scores, is_case = RISKS[kind](generator), generator.random(ROWS) < share
    scores = scores if is_risk else 50 * scores - 7
    marks = np.unique(scores[is_case])
    slots = sum(np.searchsorted(marks, scores, side) for side in ("left", "right"))
    grades = Grades(marks, is_risk)
    codes = grades.pack(scores, slots.astype(np.int32), is_case)
    if is_risk:
        bins = grades.as_bins([codes]).by_code(np.arange(2**15))[codes]
        assert (bins == 2 * np.array([plain_bin(risk) for risk in scores.tolist()]) + is_case).all()
    count = 2 * len(marks) + 1
    curve = Cases(scores[is_case], UNWEIGHTED).curve(np.bincount(slots, minlength=count), None)
    influence = np.append(np.arange(count), -np.arange(1, count, 2)).astype(float)
    share = slots.astype(np.float32) / np.float32(count - 1)
    grade = (np.sqrt(share) + (1 - np.sqrt(1 - share))) * (GRADES / 2 - 0.25) // 1
    rows = pl.DataFrame({"slot": slots, "y": is_case, "grade": grade})
    means = rows.select(pl.col("slot").mean().over("grade", "y"))["slot"].to_numpy()
    found = grades.as_cells([codes], curve, list).by_code(influence)[codes]
    np.testing.assert_allclose(found, np.where(is_case, -means, means))
    assert count > 10_000 or (means == slots).all()
