"""Run one function on every shard."""

import concurrent.futures
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def available_cores() -> int:
    """Count the cores that this process may use, which under SLURM are not all there are."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextlib.contextmanager
def threads(workers: int) -> Iterator[concurrent.futures.Executor]:
    """Yield a pool that, when left, drops waiting shards and lets running ones end."""
    pool = concurrent.futures.ThreadPoolExecutor(workers, thread_name_prefix="oddsmill")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def run_shards(
    executor: concurrent.futures.Executor,
    work: Callable[[int, Task], Result],
    shards: Sequence[Task],
) -> Iterator[Result]:
    """Yield `work(number, shard)` in order, so that the first fault is the one raised."""
    return executor.map(work, range(len(shards)), shards)
