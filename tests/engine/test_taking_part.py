"""The executor whose caller runs tasks too."""

import threading
import time

import pytest

from oddsmill.engine.executors import TakingPart


@pytest.mark.parametrize("count", [1, 2, 5])
def test_results_and_the_first_error_come_in_order(count):
    with TakingPart(count) as executor:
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

    with TakingPart(3) as executor:
        seen = set(executor.map(meet, range(9)))
    assert len(seen) == 3
    assert threading.current_thread() in seen


def test_leaving_waits_for_the_running_task_and_begins_no_other():
    begun, ended, is_running = [], [], threading.Event()
    executor = TakingPart(2)

    def work(task):
        begun.append(task)
        is_running.set()
        while executor._is_open:
            time.sleep(0.001)
        ended.append(task)

    with executor:
        executor.map(work, range(9))
        assert is_running.wait(60)
    assert begun == ended == [0]


def test_maps_that_overlap_use_no_more_threads_than_one():
    running, seen = set(), []

    def work(task):
        running.add(task)
        time.sleep(0.002)
        seen.append(len(running))
        running.remove(task)

    with TakingPart(3) as executor:
        for results in [executor.map(work, range(at, at + 10)) for at in (0, 10, 20)]:
            list(results)
    assert len(seen) == 30
    assert max(seen) <= 3
