"""The commands: for each, its options, its function and what prints its result."""

import importlib
from typing import Any, NamedTuple

from oddsmill.options.declaring import Options


class Command(NamedTuple):
    """Each part is named, so that only those of the command that runs are imported."""

    function: str  # in `oddsmill`
    options: str  # in `oddsmill.options`
    show: str  # in `oddsmill.cli`. It takes the result and an `Output`, and gives the exit status.

    def load_options(self) -> type[Options]:
        options: type[Options] = load(f"options.{self.options}")
        return options


COMMANDS = {
    "demo": Command("demo", "simulation.DemoOptions", "demo.show"),
    "score": Command("score", "scoring.ScoreOptions", "score.show"),
    "explain": Command("explain", "scoring.ExplainOptions", "explain.show"),
    "accept": Command("accept", "results.AcceptOptions", "history.show_accepted"),
    "history": Command("history", "results.HistoryOptions", "history.show"),
    "worklist": Command("worklist", "follow_up.WorklistOptions", "worklist.show"),
    "monitor": Command("monitor", "follow_up.MonitorOptions", "monitor.show"),
    "verify": Command("verify", "results.VerifyOptions", "verify.show"),
    "export": Command("export", "results.ExportOptions", "export.show"),
    "fit": Command("fit", "fitting.FitOptions", "fit.show"),
    "import": Command("import_model", "fitting.ImportOptions", "importing.show"),
    "evaluate": Command("evaluate", "evaluation.EvaluateOptions", "evaluate.show"),
    "sweep": Command("sweep", "evaluation.SweepOptions", "sweep.show"),
    "ingest": Command("ingest", "registry.IngestOptions", "ingest.show"),
    "match": Command("match", "registry.MatchOptions", "match.show"),
    "audit": Command("audit", "registry.AuditOptions", "audit.show"),
    "compile": Command("compile_kernels", "results.CompileOptions", "compiling.show"),
    "benchmark": Command("benchmark", "benchmarking.BenchmarkOptions", "benchmark.show"),
    "report": Command("report", "results.ReportOptions", "report.show"),
    "simulate registry": Command(
        "simulate_registry", "simulation.SimulateRegistryOptions", "simulate.show_registry"
    ),
    "simulate sweep": Command(
        "simulate_sweep", "simulation.SimulateSweepOptions", "simulate.show_sweep"
    ),
}


def load(name: str) -> Any:
    module, _, member = f"oddsmill.{name}".rpartition(".")
    return getattr(importlib.import_module(module), member)
