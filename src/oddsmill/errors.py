"""Errors and warnings. A message names the file, the cause and the remedy, never a cell's value.

It names an option in Python's terms, between backticks, and `cli.flags` respells that as a flag.
"""

import re
import sys
import warnings
from typing import Any

# A message may quote an address that was given in place of a path, even with a slash lost.
PASSWORD = re.compile(r"(\w:/+[^\s:/]*:)[^\n]*(?=@)|((?:password|pwd)=)\S+", re.IGNORECASE)


def without_passwords(message: str) -> str:
    return PASSWORD.sub(r"\1\2***", message)


class OddsmillError(Exception):
    """The job failed, and nothing was published."""

    def __init__(self, message: str = "") -> None:
        super().__init__(without_passwords(message))


class UsageError(OddsmillError, ValueError):
    """An option is out of range, or options contradict each other."""


class KeywordError(UsageError, TypeError):
    """A keyword is unknown or missing, for which Python itself raises TypeError."""


class ModelError(OddsmillError):
    """A model file is wrong, or lacks something that the job needs."""


class InputError(OddsmillError):
    """The records are missing, damaged or unfit for the model."""


class OutputError(OddsmillError):
    """A result folder cannot be written or read."""


class ClusterError(OddsmillError):
    """A Dask cluster cannot be reached, or cannot do the job."""


class HeldError(OddsmillError):
    """A night had alerts, and waits for `accept`. `result` is its `Result`."""

    result: Any

    @classmethod
    def of(cls, result: Any) -> "HeldError":
        first, *others = result.summary["alerts"]
        more = f" ({len(others):,} more are in `.result.summary.alerts`.)" if others else ""
        error = cls(
            f"Run {result.summary['run']} is held, and any earlier result of {result.out} stands. "
            f"{first['message']}{more} If that is right, `accept()` publishes it."
        )
        error.result = result
        return error


class ResultWarning(UserWarning):
    """A figure is unfit to quote as it stands, such as an ROC area below one half."""


class SetAsideWarning(UserWarning):
    """Some rows were not used. `rejected` is a `pyarrow.Table` of them and their reasons."""

    rejected: Any


def warn_caller(warning: Warning) -> None:
    """Raise a warning at the line that called into the package."""
    level = 1
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("oddsmill."):
        level, frame = level + 1, frame.f_back
    warnings.warn(warning, stacklevel=level)
