"""Errors and warnings. A message names the file, the cause and the remedy, never a cell's value."""

from typing import Any


class OddsmillError(Exception):
    """The job failed, and nothing was published."""


class UsageError(OddsmillError, ValueError):
    """An option is out of range, or options contradict each other."""


class ModelError(OddsmillError):
    """A model file is wrong, or lacks something that the job needs."""


class InputError(OddsmillError):
    """The records are missing, damaged or unfit for the model."""


class OutputError(OddsmillError):
    """A result folder cannot be written or read."""


class ClusterError(OddsmillError):
    """A Dask cluster cannot be reached, or cannot do the job."""


class ResultWarning(UserWarning):
    """A figure is unfit to quote as it stands, such as an ROC area below one half."""


class SetAsideWarning(UserWarning):
    """Some rows were not used. `rejected` is a `pyarrow.Table` of them and their reasons."""

    rejected: Any
