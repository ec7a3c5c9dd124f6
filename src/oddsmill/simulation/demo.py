"""`oddsmill.demo`."""

import os
from pathlib import Path
from typing import Any

from oddsmill.errors import UsageError
from oddsmill.scoring.run import ScoreRun
from oddsmill.scoring.verb import score
from oddsmill.simulation.registry import simulate_registry

__all__ = ["MODEL_FILE", "OPTIONS", "RECORDS", "demo"]

MODEL_FILE = "model.json"
RECORDS = 1_000_000
OPTIONS: dict[str, Any] = {"keep": "record_id", "prevalence": 0.012, "threshold": 0.02}


def demo(
    *,
    out: str | os.PathLike[str] = "oddsmill-demo",
    seed: int = 0,
    workers: int | None = None,
    quiet: bool = False,
) -> ScoreRun:
    """Write a million synthetic records to `out/records`, and score them into `out/scores`."""
    if seed < 0:
        raise UsageError(f"--seed must be 0 or more, not {seed}.")
    records, scores = Path(out, "records"), Path(out, "scores")
    model = simulate_registry(RECORDS, seed=seed, out=records, workers=workers, quiet=quiet).model
    run: ScoreRun = score(records, model=model, out=scores, workers=workers, quiet=quiet, **OPTIONS)
    return run
