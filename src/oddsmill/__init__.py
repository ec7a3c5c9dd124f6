"""Batch scoring of logistic risk models over Parquet record stores."""

import importlib
from typing import TYPE_CHECKING, Any

from oddsmill.errors import (
    InputError,
    ModelError,
    OddsmillError,
    OutputError,
    SetAsideWarning,
    UsageError,
)
from oddsmill.version import __version__

if TYPE_CHECKING:
    from oddsmill.model.model import Model
    from oddsmill.results.reading import read
    from oddsmill.scoring.run import ScoreRun
    from oddsmill.scoring.scaling import scale
    from oddsmill.scoring.verb import score
    from oddsmill.simulation.demo import demo

__all__ = [
    "InputError",
    "Model",
    "ModelError",
    "OddsmillError",
    "OutputError",
    "ScoreRun",
    "SetAsideWarning",
    "UsageError",
    "__version__",
    "demo",
    "read",
    "scale",
    "score",
]

# Imported at first use, so that `oddsmill --help` loads no numba, Polars or pyarrow.
_HOMES = {
    "Model": "model.model",
    "ScoreRun": "scoring.run",
    "demo": "simulation.demo",
    "read": "results.reading",
    "scale": "scoring.scaling",
    "score": "scoring.verb",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'oddsmill' has no attribute {name!r}")
    return getattr(importlib.import_module(f"oddsmill.{_HOMES[name]}"), name)
