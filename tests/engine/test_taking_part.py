"""The executor whose caller runs tasks too."""

import threading

import pytest

from oddsmill.engine.executors import TakingPart, threads


@pytest.mark.parametrize("count", [1, 2, 5])
def test_results_and_the_first_error_come_in_order(count):
    with threads(count) as pool, TakingPart(pool, count) as executor:
        bases = list(range(50))
        results = executor.map(pow, bases, [2] * 50)
        bases.clear()
        assert list(results) == [base**2 for base in range(50)]
        results = executor.map(int, ["1", "first", "second"])
        assert next(results) == 1
        with pytest.raises(ValueError, match="first"):
            next(results)


def test_the_caller_is_one_of_the_workers():
    barrier = threading.Barrier(3, timeout=60)

    def meet(_):
        barrier.wait()
        return threading.current_thread()

    with threads(3) as pool, TakingPart(pool, 3) as executor:
        seen = set(executor.map(meet, range(9)))
    assert len(seen) == 3
    assert threading.current_thread() in seen


def test_no_task_begins_once_it_is_left():
    begun, is_left = [], threading.Event()
    with threads(2) as pool:
        with TakingPart(pool, 2) as executor:
            executor.map(lambda task: (begun.append(task), is_left.wait(60)), range(9))
        is_left.set()
    assert len(begun) <= 1
