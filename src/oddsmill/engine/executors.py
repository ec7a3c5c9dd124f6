"""Where tasks run: on threads, on a Dask cluster, or on the caller's executor."""

import collections
import concurrent.futures
import contextlib
import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from oddsmill.options.kinds import MOST_WORKERS
from oddsmill.options.shared import dask_client
from oddsmill.sources.parquet import cursors
from oddsmill.system.classes import dataclass

TURN = 4096

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    """An executor, and how many tasks it runs at once."""

    executor: concurrent.futures.Executor
    count: int

    def map(self, work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """Starting a thread for a lone task would take longer than a small one does."""
        is_lone = len(tasks) == 1 and isinstance(self.executor, _Threads)
        return map(work, tasks) if is_lone else self.executor.map(work, tasks)


class _Threads(concurrent.futures.ThreadPoolExecutor):
    """The pool that a run makes for itself."""


class TakingPart(concurrent.futures.Executor):
    """In `map`, the thread that waits for the results is one of `count`, beside kept ones.

    That suits short tasks. A thread that is woken while its caller still runs may be put on a busy
    core, and wait there for some milliseconds.
    """

    def __init__(self, count: int) -> None:
        self._count, self._is_open = count, True
        # Maps that overlap share these places.
        self._places = threading.Semaphore(max(count - 1, 1))
        self._helpers: set[concurrent.futures.Future[None]] = set()

    def map(self, fn: Callable[..., Result], *tasks: Iterable[Any], **_: Any) -> Iterator[Result]:
        waiting = collections.deque[Any](
            (concurrent.futures.Future(), task) for task in zip(*tasks, strict=True)
        )
        futures = collections.deque(future for future, _ in waiting)

        def run_next(caught: type[BaseException]) -> bool:
            try:
                future, task = waiting.popleft()
            except IndexError:
                return False
            try:
                future.set_result(fn(*task))
            except caught as error:
                future.set_exception(error)
            return True

        def run_all() -> None:
            with self._places:
                while self._is_open and run_next(BaseException):
                    pass
            cursors.release()

        def results() -> Iterator[Result]:
            try:
                while futures:
                    if futures[0].done() or not run_next(Exception):
                        yield futures.popleft().result()
            finally:
                waiting.clear()

        for _helper in range(min(self._count, len(futures)) - 1):
            self._helpers.add(helper := beside(run_all))
            helper.add_done_callback(self._helpers.discard)
        return results()

    def shutdown(self, *_: Any, **__: Any) -> None:
        """Drop the waiting tasks, and let running ones end."""
        self._is_open = False
        concurrent.futures.wait(self._helpers.copy())


class Compute(NamedTuple):
    """The options `workers`, `scheduler` and `executor`."""

    threads: int
    scheduler: str | None = None
    executor: Any = None

    @property
    def is_remote(self) -> bool:
        return bool(self.scheduler or self._client)

    @contextlib.contextmanager
    def cluster(self, paths: Sequence[Path]) -> Iterator[Workers]:
        """Connect to the cluster. `paths` are those that its workers must see."""
        from oddsmill.engine.cluster import Cluster, connect

        given = contextlib.nullcontext(self._client)
        with connect(self.scheduler) if self.scheduler else given as client:
            cluster = Cluster(client, paths)
            yield Workers(cluster, cluster.threads)

    @property
    def _client(self) -> Any:
        return dask_client(self.executor)


@contextlib.contextmanager
def threads(workers: int) -> Iterator[concurrent.futures.Executor]:
    """Yield a pool that, when left, drops waiting partitions and lets running ones end."""
    pool = _Threads(workers, thread_name_prefix="oddsmill")
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def beside(work: Callable[[], Result], shares: bool = True) -> concurrent.futures.Future[Result]:
    """Start a task with the caller's NumPy settings, or do it now unless it `shares`.

    A new thread is often put on its caller's core, so these are kept.
    """
    try:
        if shares:
            return _kept_threads(os.getpid()).submit(contextvars.copy_context().run, work)
    except RuntimeError as error:
        # Pools close when the main thread ends, though other threads and exit handlers go on.
        if "shutdown" not in str(error):
            raise
    done = concurrent.futures.Future[Result]()
    done.set_result(work())
    return done


@functools.cache
def _kept_threads(process: int) -> concurrent.futures.Executor:
    """A fork has none of its parent's threads. They start only as they are needed."""
    return concurrent.futures.ThreadPoolExecutor(MOST_WORKERS, "oddsmill-kept")


def run_in_turns(
    executor: concurrent.futures.Executor, work: Callable[[Task], Result], tasks: Iterable[Task]
) -> Iterator[Result]:
    """Yield `work(task)` in order, for more tasks than are worth holding at once."""
    rest = iter(tasks)
    while turn := list(itertools.islice(rest, TURN)):
        yield from executor.map(work, turn)
