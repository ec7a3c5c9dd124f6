"""Batch scoring of logistic risk models over Parquet record stores."""

import functools
import importlib
from typing import TYPE_CHECKING, Any

from oddsmill.errors import (
    ClusterError,
    HeldError,
    InputError,
    ModelError,
    OddsmillError,
    OutputError,
    ResultWarning,
    SetAsideWarning,
    UsageError,
)
from oddsmill.system import extras as _extras
from oddsmill.system import forks as _forks
from oddsmill.version import __version__

if TYPE_CHECKING:
    from oddsmill.benchmarking.verb import benchmark
    from oddsmill.cli.compiling import compile_kernels
    from oddsmill.cli.demo import demo
    from oddsmill.evaluation.evaluate import evaluate
    from oddsmill.evaluation.roc import Roc, roc
    from oddsmill.evaluation.sweep import sweep
    from oddsmill.explaining.explain import explain
    from oddsmill.exporting.verb import export
    from oddsmill.fitting.fit import fit
    from oddsmill.follow_up.monitor import monitor
    from oddsmill.follow_up.worklist import worklist
    from oddsmill.importers.importing import import_model
    from oddsmill.model.model import Model
    from oddsmill.registry.audit import audit
    from oddsmill.registry.ingest import ingest
    from oddsmill.registry.match import match
    from oddsmill.reporting.report import Report, report
    from oddsmill.results.accepting import accept
    from oddsmill.results.history import history
    from oddsmill.results.reading import read
    from oddsmill.results.result import Result
    from oddsmill.results.verifying import verify
    from oddsmill.risks.scaling import scale
    from oddsmill.scoring.expression import risk, scan
    from oddsmill.scoring.verb import score
    from oddsmill.simulation.simulate_registry import simulate_registry
    from oddsmill.simulation.simulate_sweep import simulate_sweep
    from oddsmill.stats.estimates import Estimate

__all__ = [
    "ClusterError",
    "Estimate",
    "HeldError",
    "InputError",
    "Model",
    "ModelError",
    "OddsmillError",
    "OutputError",
    "Report",
    "Result",
    "ResultWarning",
    "Roc",
    "SetAsideWarning",
    "UsageError",
    "__version__",
    "accept",
    "audit",
    "benchmark",
    "compile_kernels",
    "demo",
    "evaluate",
    "explain",
    "export",
    "fit",
    "history",
    "import_model",
    "ingest",
    "match",
    "monitor",
    "read",
    "report",
    "risk",
    "roc",
    "scale",
    "scan",
    "score",
    "simulate_registry",
    "simulate_sweep",
    "sweep",
    "verify",
    "worklist",
]

# Imported at first use, so that `oddsmill --help` loads no NumPy, Polars or pyarrow.
_HOMES = {
    "Estimate": "stats.estimates",
    "Model": "model.model",
    "Result": "results.result",
    "Roc": "evaluation.roc",
    "benchmark": "benchmarking.verb",
    "compile_kernels": "cli.compiling",
    "demo": "cli.demo",
    "explain": "explaining.explain",
    "report": "reporting.report",
    "Report": "reporting.report",
    "evaluate": "evaluation.evaluate",
    "export": "exporting.verb",
    "fit": "fitting.fit",
    "import_model": "importers.importing",
    "ingest": "registry.ingest",
    "match": "registry.match",
    "monitor": "follow_up.monitor",
    "worklist": "follow_up.worklist",
    "audit": "registry.audit",
    "accept": "results.accepting",
    "history": "results.history",
    "read": "results.reading",
    "risk": "scoring.expression",
    "roc": "evaluation.roc",
    "scale": "risks.scaling",
    "scan": "scoring.expression",
    "score": "scoring.verb",
    "simulate_registry": "simulation.simulate_registry",
    "simulate_sweep": "simulation.simulate_sweep",
    "sweep": "evaluation.sweep",
    "verify": "results.verifying",
}

_forks.watch_forks()


def __dir__() -> list[str]:
    return __all__


def _import_on_use(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'oddsmill' has no attribute {name!r}")
    if not _HOMES[name].startswith(("model.", "results.", "risks.", "stats.")):
        _forks.refuse_if_forked()  # Importing any other module already runs Polars.
    if _HOMES[name].startswith("reporting.") and not _extras.has_extra("report"):
        # Only a call fails, so that `help` and `from oddsmill import *` work without the extra.
        return lambda *_, **__: _extras.require_extra("report", "A report")
    return getattr(_import_home(name), name)


@functools.cache
def _import_home(name: str) -> Any:
    return importlib.import_module(f"oddsmill.{_HOMES[name]}")


# Hidden from type checkers, which would otherwise take a misspelt name for one that exists.
if not TYPE_CHECKING:
    __getattr__ = _import_on_use
