"""Synthetic labelled records, and what R gave for some (see scripts/record_evaluation.R)."""

import itertools
import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import oddsmill

REFERENCES = Path(__file__).parents[1] / "references"
RECORDED = pl.read_csv(REFERENCES / "evaluation.csv")
FROM_R = json.loads((REFERENCES / "evaluation.json").read_text())


def labelled(rows, seed=0, prevalence=0.1):
    """Return true risks `a`, and a noisier `b` with many ties."""
    generator = np.random.default_rng(seed)
    y = generator.random(rows) < prevalence
    log_odds = 1.5 * generator.normal(1.5 * y) - 1.125 + np.log(prevalence / (1 - prevalence))
    noisy = (log_odds + generator.normal(size=rows)).round(1)
    return pl.DataFrame(
        {
            "y": y,
            "a": 1 / (1 + np.exp(-log_odds)),
            "b": 1 / (1 + np.exp(-noisy)),
            "site": pl.Series(["007", "7", "north"]).gather(generator.integers(3, size=rows)),
            "patient": generator.integers(rows // 3, size=rows),
            "w": generator.integers(4, size=rows),
        }
    )


def evaluate(records, **options):
    """Evaluate with no bootstrap and no warnings, unless asked."""
    options = {"outcome": "y", "scores": "s", "bootstrap": 0, "max_rejected": 1, **options}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", oddsmill.SetAsideWarning)
        warnings.simplefilter("ignore", oddsmill.ResultWarning)
        return oddsmill.evaluate(pl.DataFrame(records, strict=False), **options)


def first(table):
    return table.to_pylist()[0]


def expanded(frame, weight="w"):
    return frame[np.arange(frame.height).repeat(frame[weight])].drop(weight)


def write_unevenly(frame, folder):
    """Write the rows in order, as files of several sizes, formats and types."""
    folder.mkdir()
    edges = [0, 7, frame.height // 3, frame.height // 2, frame.height]
    parts = [frame[a:b] for a, b in itertools.pairwise(edges)]
    parts[0].write_csv(folder / "part-0.csv")
    parts[1].with_columns(pl.col("y").cast(pl.Int8)).write_parquet(folder / "part-1.parquet")
    parts[2].write_ipc(folder / "part-2.arrow")
    words = pl.col("y").replace_strict({True: "Yes", False: "no "})
    parts[3].with_columns(words).write_parquet(folder / "part-3.parquet", row_group_size=20_000)
    return folder
