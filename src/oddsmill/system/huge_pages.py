"""Keep Linux's huge pages from a command until it is known to have many rows.

The libraries' allocators ask for them, so each thread's first few bytes cost a page of 2 MiB. In a
virtual machine whose memory is supplied on demand, one such page takes several milliseconds.
"""

import ctypes
import sys

PR_SET_THP_DISABLE, PR_GET_THP_DISABLE = 41, 42
FEW_ROWS = 100_000

_are_withheld = False


def withhold() -> None:
    global _are_withheld
    # If the process began without them, it is to stay so.
    if sys.platform == "linux" and _prctl(PR_GET_THP_DISABLE, 0) == 0:
        _are_withheld = _prctl(PR_SET_THP_DISABLE, 1) == 0


def allow_for(rows: int) -> None:
    """Do nothing unless they were withheld, so a Python caller's process stays as it is."""
    global _are_withheld
    if _are_withheld and rows > FEW_ROWS:
        _are_withheld = _prctl(PR_SET_THP_DISABLE, 0) != 0


def _prctl(option: int, value: int) -> int:
    return int(ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))
