"""Put files on disk in the background, while the workers go on.

The system's cache takes three times the processor time of a direct write, since each page of it
is first cleared. So a large file passes it by, where the file system allows that.
"""

import concurrent.futures
import contextlib
import errno
import fcntl
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Bytes, allocate
from oddsmill.results.filesystem import copy, sync, write_file

DIRECT = getattr(os, "O_DIRECT", 0)
# A direct write takes whole blocks, from memory that starts at one.
BLOCK, WRITE_BYTES, LEAST_BYTES = 1 << 12, 4 << 20, 1 << 20
# Syncs that wait side by side share one commit of the file system's journal.
SYNCS = 4


class Disk:
    """Nothing may read a file that it was given until `wait` has returned."""

    def __init__(self, writers: int) -> None:
        """So many large files may wait for the disk. Each holds its memory meanwhile."""
        self._pool = concurrent.futures.ThreadPoolExecutor(writers + SYNCS, "oddsmill-disk")
        self._room = threading.Semaphore(writers)
        self._pending: dict[Path, concurrent.futures.Future[None]] = {}
        self._failure: BaseException | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process must finish its own writes."""
        return type(None), ()

    def write(self, path: Path, pieces: Sequence[Any]) -> None:
        """Make a new file of these bytes, which must not change any more."""
        if sum(map(len, pieces)) < LEAST_BYTES:
            return write_file(path, pieces)
        path.touch(exist_ok=False)  # so that it can be linked at once
        self._room.acquire()
        if self._failure:
            self._room.release()
            raise self._failure
        self._pending[path] = self._pool.submit(_write_direct, path, pieces)
        return self._pending[path].add_done_callback(self._make_room)

    def start_sync(self, path: Path) -> None:
        """Have a file on disk by the time that `wait` returns."""
        if path not in self._pending:
            self._pending[path] = self._pool.submit(sync, path)

    def sync_all(self, paths: Sequence[Path]) -> None:
        """Wait until these files and folders are on disk."""

        def sync_share(first: int) -> None:
            for path in paths[first::SYNCS]:
                sync(path)

        others = [self._pool.submit(sync_share, first) for first in range(1, SYNCS)]
        sync_share(0)
        for other in others:
            other.result()

    def link(self, source: str | Path, target: str | Path) -> None:
        """Give a file a second name, or copy it on a file system that has no hard links."""
        try:
            os.link(source, target)
        except OSError:
            self.wait()
            copy(Path(source), Path(target))

    def wait(self) -> None:
        for task in list(self._pending.values()):
            task.result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _make_room(self, write: concurrent.futures.Future[None]) -> None:
        if not write.cancelled():
            self._failure = self._failure or write.exception()
        self._room.release()


def _write_direct(path: Path, pieces: Iterable[Any]) -> None:
    room = allocate(WRITE_BYTES + BLOCK, np.uint8)
    room, filled = room[-room.ctypes.data % BLOCK :][:WRITE_BYTES], 0
    with path.open("wb", buffering=0) as file:
        _set_direct(descriptor := file.fileno(), DIRECT)
        for piece in pieces:
            rest = np.frombuffer(piece, np.uint8)
            while len(taken := rest[: WRITE_BYTES - filled]):
                room[filled : (filled := filled + len(taken))], rest = taken, rest[len(taken) :]
                if filled == WRITE_BYTES:
                    _write_all(descriptor, room)
                    filled = 0
        _write_all(descriptor, room[: filled - filled % BLOCK])
        _set_direct(descriptor, 0)
        _write_all(descriptor, room[filled - filled % BLOCK : filled])
        os.fsync(descriptor)


def _set_direct(descriptor: int, flag: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flag)


def _write_all(descriptor: int, data: Bytes) -> None:
    """Some file systems take the flag, and then refuse the write."""
    while len(data):
        try:
            data = data[os.write(descriptor, data.data) :]
        except OSError as error:
            if error.errno != errno.EINVAL or not fcntl.fcntl(descriptor, fcntl.F_GETFL) & DIRECT:
                raise
            fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
