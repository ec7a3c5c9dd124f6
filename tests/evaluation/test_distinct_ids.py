import concurrent.futures
import functools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmill.evaluation.distinct_ids import DistinctIds

CENTRES = st.sampled_from([0, 90, -700, 10**6, 10**12, 2**63 - 60, 60 - 2**63])
PARTS = st.builds(
    lambda centre, steps, repeats: np.repeat(np.array(steps, np.int64) + centre, repeats),
    CENTRES,
    st.lists(st.integers(-60, 59), max_size=30),
    st.integers(1, 3),
)


def count(parts, each=1):
    def task(some):
        ids = DistinctIds()
        for part in some:
            ids.add(part)
        return pickle.loads(pickle.dumps(ids))

    tasks = (task(parts[first : first + each]) for first in range(0, len(parts), each))
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        return functools.reduce(lambda a, b: a.merge(b) or a, tasks).count(executor)


@given(st.lists(PARTS, min_size=1, max_size=6), st.integers(1, 3))
def test_ids_that_are_close_far_or_both_count_as_in_a_set(parts, each):
    assert count(parts, each) == len(set(np.concatenate(parts).tolist()))


@pytest.mark.parametrize("order", [np.sort, lambda ids: np.sort(ids)[::-1].copy(), np.asarray])
@pytest.mark.parametrize("step", [1, 50, 10**9])
@pytest.mark.parametrize("stray", [None, 0, 12_345, -1])
def test_a_long_store_counts_as_in_a_set(order, step, stray):
    ids = order(step * np.random.default_rng(0).integers(-10_000, 10_000, 50_000))
    if stray is not None:
        ids[stray] = 10**17
    assert count(np.array_split(ids, 13)) == len(set(ids.tolist()))
