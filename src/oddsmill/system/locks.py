"""Lock a file against other runs, for as long as this process lives."""

import contextlib
import errno
import fcntl
import os
from pathlib import Path

OPENING = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK


def try_lock(path: Path) -> contextlib.AbstractContextManager[object] | None:
    """Return what releases the lock, or None if another has it. Its holder may delete the file."""
    with contextlib.ExitStack() as held:
        try:
            descriptor, is_new = os.open(path, OPENING), False
        except FileNotFoundError:
            descriptor, is_new = os.open(path, OPENING | os.O_CREAT, 0o666), True
        held.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Closing would not release it while a forked child lives.
            held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            # Otherwise the last holder deleted the file after it was opened here.
            return held.pop_all() if os.path.samestat(os.fstat(descriptor), path.stat()) else None
        except (BlockingIOError, PermissionError, FileNotFoundError):
            return None
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            if is_new and not os.fstat(descriptor).st_size:
                path.unlink(missing_ok=True)
    return _try_marking(path)


def _try_marking(path: Path) -> contextlib.AbstractContextManager[object] | None:
    """On a file system that has no locks, the file exists only while it is held."""
    import filelock

    try:
        return filelock.SoftFileLock(path, timeout=0).acquire()
    except filelock.Timeout:
        return None
