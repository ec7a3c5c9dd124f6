"""Patient ids. They are only ever compared, and stay out of NumPy and of every result."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from oddsmill.kernels.arrays import Codes
from oddsmill.model.levels import BLANK_MARKERS
from oddsmill.records import faults


def read_patients(ids: pl.Series, found: faults.Faults) -> pl.Series:
    """Return ids that match in any letter case and as 17 or 17.0. Set aside rows with none."""
    if ids.dtype == pl.String:
        ids = ids.str.strip_chars().str.to_lowercase().str.replace(r"^([0-9]+)\.0*$", "${1}")
        ids = ids.set(ids.is_in(BLANK_MARKERS).fill_null(False), None)
    elif ids.dtype.is_float():
        ids = ids.fill_nan(None)
    if ids.has_nulls():
        found.add(ids.name, ids.is_null().to_numpy(), faults.because(faults.BLANK, ids))
    return ids


def number_patients(parts: Sequence[pl.Series]) -> Codes:
    """Number the patients from 0, in the order in which they first appear."""
    frame = pl.concat(parts).to_frame("id").with_row_index("row")
    firsts = frame.select(pl.col("row").min().over("id")).to_series().to_numpy()
    numbers = np.cumsum(firsts == np.arange(len(firsts), dtype=np.uint32), dtype=np.int32) - 1
    return np.asarray(numbers[firsts])
