import concurrent.futures
import functools
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oddsmill
from oddsmill.evaluation.distinct_ids import DistinctIds
from oddsmill.kernels.distinct_values import GOLDEN
from oddsmill.kernels.influences import POOLS, deal

MAPPINGS = Path("/proc/self/maps")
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


def test_ids_whose_products_are_complements_count_apart():
    ids = np.arange(100, dtype=np.uint64)
    twins = np.uint64(-pow(GOLDEN, -2, 2**64) % 2**64) - ids
    assert count([np.append(ids, twins).view(np.int64)]) == 200


@pytest.mark.parametrize("step", [1, 10**9, 2**37, 2**43])
def test_evenly_spaced_ids_fill_pools_as_chance_does(step):
    """Effective sizes are read from the variance of the pools' totals, which must be Poisson's."""
    ids, pools = step * np.arange(300_000), np.empty(300_000, np.uint16)
    deal(ids, np.zeros(len(ids), np.uint8), pools)
    sizes = np.bincount(pools, minlength=POOLS)
    assert sizes.var() == pytest.approx(sizes.mean(), rel=0.04)


@pytest.mark.skipif(not MAPPINGS.exists(), reason="Only Linux lists a process's mapped files.")
def test_listed_ids_keep_no_arrow_file_in_memory(tmp_path, monkeypatch):
    rows, path, mapped = np.arange(1000), tmp_path / "records.arrow", []
    pl.DataFrame({"id": rows % 500 * 10**9, "y": rows % 7 == 5, "x": rows}).write_ipc(path)
    monkeypatch.setattr("oddsmill.evaluation.evaluate.MOST_EXACT_ROWS", 0)
    counting = DistinctIds.count

    def watched(ids, executor):
        mapped.append(str(path) in MAPPINGS.read_text())
        return counting(ids, executor)

    monkeypatch.setattr(DistinctIds, "count", watched)
    result = oddsmill.evaluate(path, outcome="y", scores="x", patient="id")
    assert (result.summary["patients"], mapped) == (500, [False])
