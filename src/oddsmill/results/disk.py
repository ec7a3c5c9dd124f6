"""Put files on disk in the background, while the workers go on.

The system's cache takes three times the processor time of a direct write, since each page of it
is first cleared. So a large file passes it by, where the file system allows that.
"""

import concurrent.futures
import contextlib
import errno
import fcntl
import io
import itertools
import os
import threading
from collections.abc import Sequence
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

Spans = dict[range, Any]  # pieces, by their places in a file


class Disk:
    """Nothing may read a file that it was given until `wait` has returned."""

    def __init__(self, writers: int) -> None:
        """So many large files may wait for the disk. Each holds its memory meanwhile."""
        self._pool = concurrent.futures.ThreadPoolExecutor(writers + SYNCS, "oddsmill-disk")
        self._room = threading.Semaphore(writers)
        self._pending: dict[Path, concurrent.futures.Future[None]] = {}
        self._ahead: dict[Path, tuple[Spans, concurrent.futures.Future[None]]] = {}
        self._failure: BaseException | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process must finish its own writes."""
        return type(None), ()

    def write_ahead(self, path: Path, pieces: Sequence[Any], unknown: Any) -> None:
        """Start on the large pieces of a file whose `unknown` one is still being computed."""
        large = {at: piece for at, piece in _placed(pieces).items() if len(at) >= LEAST_BYTES}
        large = {at: p for at, p in large.items() if _address(p) != _address(unknown)}
        if large:
            self._ahead[path] = large, self._pool.submit(_begin, path, large)

    def write(self, path: Path, pieces: Sequence[Any]) -> None:
        """Make a new file of these bytes, which must not change any more."""
        if sum(map(len, pieces)) < LEAST_BYTES and path not in self._ahead:
            return write_file(path, pieces)
        path.touch()  # so that it can be linked at once
        self._room.acquire()
        try:
            if self._failure:
                raise self._failure
            self._pending[path] = self._pool.submit(self._complete, path, _placed(pieces))
        except BaseException:  # The threads of a caller's executor may come after `close`.
            self._room.release()
            raise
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

    def _complete(self, path: Path, spans: Spans) -> None:
        """Write all but the pieces that were written ahead, and have turned out to be in place."""
        early, writing = self._ahead.pop(path, ({}, None))
        if writing:
            writing.result()
        edges = [0]
        for at, piece in early.items():
            if at in spans and _address(spans[at]) == _address(piece):
                edges += [_whole_blocks(at).start, _whole_blocks(at).stop]
        edges.append(size := sum(map(len, spans)))
        # The name may go meanwhile, as a second pass deletes the drafts that it does not use.
        with _opened(path) as file:
            _write_direct(file, spans, list(map(range, edges[::2], edges[1::2])))
            if file.seek(0, os.SEEK_END) > size:
                file.truncate(size)
            os.fsync(file.fileno())

    def _make_room(self, write: concurrent.futures.Future[None]) -> None:
        if not write.cancelled():
            self._failure = self._failure or write.exception()
        self._room.release()


def _placed(pieces: Sequence[Any]) -> Spans:
    ends = itertools.pairwise(itertools.accumulate(map(len, pieces), initial=0))
    return dict(zip(itertools.starmap(range, ends), pieces, strict=True))


def _address(piece: Any) -> int:
    return int(np.frombuffer(piece, np.uint8).ctypes.data)


def _whole_blocks(span: range) -> range:
    start = span.start + -span.start % BLOCK
    return range(start, max(span.stop - span.stop % BLOCK, start))


def _opened(path: Path) -> io.FileIO:
    return io.FileIO(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "w")


def _begin(path: Path, spans: Spans) -> None:
    with _opened(path) as file:
        _write_direct(file, spans, list(map(_whole_blocks, spans)))


def _write_direct(file: io.FileIO, spans: Spans, stretches: Sequence[range]) -> None:
    """Each stretch starts a block. Only the last one may end inside one.

    A large piece is written from where it lies, if its blocks in memory are those of the file.
    """
    _set_direct(file.fileno(), DIRECT)
    for stretch in stretches:
        done = file.seek(stretch.start)
        for at, piece in spans.items():
            whole = _whole_blocks(range(max(at.start, done), min(at.stop, stretch.stop)))
            if len(whole) >= LEAST_BYTES and (_address(piece) - at.start) % BLOCK == 0:
                _write_copy(file.fileno(), spans, range(done, whole.start))
                _write_all(file.fileno(), _cut(piece, at, whole))
                done = whole.stop
        _write_copy(file.fileno(), spans, range(done, stretch.stop))


def _write_copy(descriptor: int, spans: Spans, stretch: range) -> None:
    room = allocate(min(len(stretch), WRITE_BYTES) + BLOCK, np.uint8)
    room = room[-room.ctypes.data % BLOCK :]
    for start in stretch[::WRITE_BYTES]:
        size = min(stretch.stop - start, WRITE_BYTES)
        for at, piece in spans.items():
            if shared := range(max(at.start, start), min(at.stop, start + size)):
                room[shared.start - start : shared.stop - start] = _cut(piece, at, shared)
        _write_all(descriptor, room[: size - size % BLOCK])
        if size % BLOCK:
            _set_direct(descriptor, 0)
            _write_all(descriptor, room[size - size % BLOCK : size])


def _cut(piece: Any, at: range, wanted: range) -> Bytes:
    return np.frombuffer(piece, np.uint8, len(wanted), wanted.start - at.start)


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
