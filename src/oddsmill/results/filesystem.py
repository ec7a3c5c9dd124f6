"""What publishing needs from the operating system."""

import contextlib
import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from oddsmill.system.access import access_of_replaced

AT_FDCWD, RENAME_EXCHANGE = -100, 2
UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF)


def write_file(path: Path, pieces: Iterable[Any]) -> None:
    """Make a new file, and start its write to disk, so that a later sync has little to wait for."""
    with path.open("xb", buffering=1 << 16) as file:
        file.writelines(pieces)
        file.flush()
        # It is only advice, which some systems lack and some mounts reject.
        with contextlib.suppress(AttributeError, OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync(path: Path) -> None:
    """Wait until a file or a folder's entries are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network and FUSE mounts cannot sync a folder, and keep its entries in their own way.
        if error.errno not in UNSUPPORTED or not path.is_dir():
            raise
    finally:
        os.close(descriptor)


def copy(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    access_of_replaced(source).restrict(target)
    sync(target)


def exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. Return False where the system or the file system cannot."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    return bool(rename(AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), RENAME_EXCHANGE) == 0)
