"""What the command does to a process of its own, to start and end quickly and to stop cleanly."""

import atexit
import contextlib
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from oddsmill.cli import head_start
from oddsmill.errors import OddsmillError, UsageError
from oddsmill.system import huge_pages

# pyarrow imports these if it can: pandas to ask whether a list is a frame, and the clouds' file
# systems along with Parquet. No command needs pandas. Each of the others is refused once, and
# `sources/objects/clients.py` asks again.
UNUSED = {"pandas", *(f"pyarrow._{name}" for name in ("azurefs", "gcsfs", "hdfs", "s3fs"))}
WITHOUT_ARROW = {"-h", "--help", "--version", "compile", "verify"}
# All their heavy work follows a pass of the engine, which allows huge pages if the rows are many.
SIZED = {"score", "explain", "fit", "evaluate", "sweep", "ingest", "match", "audit", "monitor"}


class _WithoutUnused:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in UNUSED:
            UNUSED.difference_update({name} - {"pandas"})
            raise ModuleNotFoundError(f"The command line does not use {name}.", name=name)


class _Forgiving(io.FileIO):
    """Drops what it cannot write. A full log or a closed pipe must not change the exit status."""

    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            return super().write(data)
        return len(data)


def run_alone(program: Callable[[], object]) -> None:
    """Run a program that ends by `sys.exit`, or by an error."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The engine's workers are the only threads.
    _prepare_streams()
    # Dask logs a traceback for every failure, and the error below explains it.
    logging.disable(logging.CRITICAL)
    gc.disable()
    # Dask compares its libraries with those of the cluster.
    if not any(word.startswith("--scheduler") for word in sys.argv):
        sys.meta_path.insert(0, _WithoutUnused())
        head_start.postpone_standard_modules()
        if SIZED.intersection(sys.argv[1:2]):
            huge_pages.withhold()
    signalled, exited = _exit_at_signals(), list[int]()
    # Handlers run last to first, so every later one still runs.
    atexit.register(_skip_teardown, exited)
    try:
        _start_early(sys.argv[1:])
        program()
    except SystemExit as exit:
        exited += [exit.code] if isinstance(exit.code, int) else []
        raise
    except OddsmillError as error:
        print(f"Error: {error}", file=sys.stderr)
        exited.append(2 if isinstance(error, UsageError) else 1)
        sys.exit(exited[0])
    except Exception:
        if not signalled:
            raise
        sys.exit(signalled[0])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def resume_collecting() -> None:
    """Call this after the imports, whose objects are many and never become garbage."""
    if not gc.isenabled():
        gc.freeze()
        gc.set_threshold(50_000)  # Some libraries are imported later, and a store has many files.
        gc.enable()


def _start_early(words: list[str]) -> None:
    if words and WITHOUT_ARROW.isdisjoint([words[0], words[-1]]):
        head_start.load_libraries_while_importing("oddsmill.cli.building")
        head_start.import_less_of_numpy()
    head_start.import_validators_alone()


def _prepare_streams() -> None:
    """A stream is None if the process began with it closed."""
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    descriptor = sys.stderr.fileno() if sys.stderr else os.open(os.devnull, os.O_WRONLY)
    raw = _Forgiving(descriptor, "w", closefd=False)
    sys.stderr = io.TextIOWrapper(raw, sys.stdout.encoding, "backslashreplace", write_through=True)


def _exit_at_signals() -> list[int]:
    """Return a list that will hold the status. Unwinding removes the unfinished files."""
    statuses: list[int] = []

    def stop(number: int, _: object) -> None:
        statuses.append(128 + number)
        # A callback or a library may drop the exit, so it is repeated unless an error is unwinding.
        sys.unraisablehook = lambda _: None
        signal.signal(signal.SIGALRM, lambda *_: sys.exception() or sys.exit(statuses[0]))
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        sys.exit(statuses[0])

    signal.signal(signal.SIGTERM, stop)  # as a scheduler ends a job
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, stop)
    return statuses


def _skip_teardown(exited: list[int]) -> None:
    """Freeing the libraries' objects one by one would take longer than a small job."""
    # If the output cannot be flushed, Python's own ending says so.
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        if exited:
            os._exit(exited[0])
