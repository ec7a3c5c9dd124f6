"""When two keys name the same record. Letter case and leading zeros count."""

from __future__ import annotations

from oddsmill.cells.levels import LOOSE_MARKERS, without_blanks
from oddsmill.system.imports import pl

NO_KEY = LOOSE_MARKERS | {"unknown", "missing"}


def plain_keys(keys: pl.Series) -> pl.Series:
    """Return text without padding, 17.0 as 17, and null for a blank."""
    if keys.dtype != pl.String:
        return keys
    return without_blanks(keys, NO_KEY).str.replace(r"^(-?[0-9]+)\.0*$", "${1}")
