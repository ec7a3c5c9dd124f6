import bisect
import io
import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oddsmill.evaluation.slot_index import SlotIndex
from oddsmill.kernels.grid_cuts import find_cuts

FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(FLOATS | st.floats(0.5, 0.5000001), min_size=1), st.lists(FLOATS))
def test_a_value_gets_the_slot_that_bisection_gives(marks, values):
    marks = sorted(set(marks))
    with np.errstate(over="ignore"):
        beside = [*np.nextafter(marks, np.inf), *np.nextafter(marks, -np.inf)]
    values = [*values, *marks, *beside, 0.0, -0.0]
    expected = [bisect.bisect_left(marks, v) + bisect.bisect_right(marks, v) for v in values]
    assert SlotIndex(np.array(marks)).locate(np.array(values)).tolist() == expected


def test_crowded_and_very_many_marks_are_counted_exactly():
    generator = np.random.default_rng(0)
    crowd = 0.3 + np.arange(5000) * 2.0**-54
    marks = np.unique([*crowd, *generator.normal(size=600_000)])
    values = np.concatenate([generator.choice(marks, 50_000), generator.normal(size=50_000), crowd])
    slots = np.searchsorted(marks, values) + np.searchsorted(marks, values, "right")
    counts = np.zeros(2 * len(marks) + 1, np.int64)
    SlotIndex(marks).count(values, counts[:0], counts)
    assert (counts == np.bincount(slots, minlength=len(counts))).all()


@given(st.lists(st.floats(0, 1), min_size=1), st.floats(1e-24, 1e24) | st.just(1.0))
def test_a_cut_is_the_lowest_risk_that_reaches_the_threshold(thresholds, k):
    thresholds = np.array(thresholds)
    cuts = np.empty(len(thresholds))
    find_cuts(thresholds, np.array([k]), cuts)

    def scaled(risks):
        with np.errstate(all="ignore"):
            return risks if k == 1 else 1 / (1 + ((1 - risks) / risks) / k)

    assert (scaled(cuts) >= thresholds).all()
    assert ((scaled(np.nextafter(cuts, 0)) < thresholds) | (cuts == 0)).all()


def test_an_index_may_be_built_while_it_is_sent_to_a_worker():
    index, values, sent = SlotIndex(np.array([1.0, 2.0])), np.array([0.5, 2.0]), io.BytesIO()

    class Interrupted(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, np.ndarray):
                index.locate(values)
            return NotImplemented

    Interrupted(sent).dump(index)
    assert pickle.loads(sent.getvalue()).locate(values).tolist() == [0, 3]
