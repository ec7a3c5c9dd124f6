"""Score each record with the models that were trained without its fold."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.kernels.probabilities import to_risks
from oddsmill.regression.probes import Encoder
from oddsmill.regression.rows import Rows
from oddsmill.regression.training import Solution
from oddsmill.results.parts import write_draft
from oddsmill.sources.batch import Batch
from oddsmill.sources.kept import cast_kept
from oddsmill.studies.study import Observations
from oddsmill.system.classes import dataclass


@dataclass(frozen=True)
class HeldOut:
    encoder: Encoder
    estimates: Mapping[str, Sequence[Solution]]  # for each risk column, one for each fold
    kept_types: Mapping[str, pl.DataType]
    drafts: Path | None
    format: str

    def score(self, seen: Observations, batch: Batch) -> tuple[Any, Integers]:
        """Return a table or its draft, and how many rows of each fold were unseen in training."""
        folds = self.encoder.folds.get(seen.partition, np.zeros(0, np.uint8))
        risks = np.empty((len(self.estimates), len(folds)))
        for rows in self.encoder.rows(seen) if len(folds) else []:
            risks[:, rows.block.rows] = [_risks(rows, each) for each in self.estimates.values()]
        unseen = np.isnan(risks).any(axis=0)
        risks[:, unseen] = np.nan
        by_input_row = np.full((1 + len(risks), batch.partition.rows), np.nan)
        by_input_row[:, seen.used] = [folds + 1, *risks]
        columns = {
            name: cast_kept(cells, self.kept_types[name], batch.partition)
            for name, cells in batch.kept().items()
        }
        for name, values in zip(["fold", *self.estimates], by_input_row, strict=True):
            columns[name] = pl.Series(values, nan_to_null=True)
        table = pl.DataFrame(columns).cast({"fold": pl.Int32}).to_arrow()
        counts = np.bincount(folds[unseen], minlength=len(next(iter(self.estimates.values()))))
        return write_draft(table, self.drafts, self.format), counts


def _risks(rows: Rows, estimates: Sequence[Solution]) -> Floats:
    risks = np.empty(len(rows))
    for fold, estimate in enumerate(estimates):
        np.copyto(risks, estimate.log_odds(rows.block), where=rows.folds == fold)
    to_risks(risks)
    return risks
