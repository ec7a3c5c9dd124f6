"""The smallest size on the grid that meets each target."""

import math
from collections.abc import Iterable, Mapping

import polars as pl

from oddsmill.errors import InputError
from oddsmill.simulation.entries import Target
from oddsmill.simulation.plans import Measures

ALL = "all"
# A mean over fewer of the studies than this says little of the next study, and meets no target.
LEAST_SHARE = 0.9
SLOPE, FOLDED = "calibration_slope", "folded_slope"
FOLDING_NOTE = (
    f"The least {SLOPE!r} is judged on {FOLDED!r}, in which a slope over 1 counts as its inverse. "
    "Otherwise fits that are too flat would make up for those that are too extreme."
)


def check_targets(targets: Iterable[str], kinds: Iterable[Measures]) -> None:
    known = [name for measures in kinds for name in measures.targets]
    for name in (name for name in targets if name not in known):
        import difflib

        near = "".join(f" Is it {n!r}?" for n in difflib.get_close_matches(name, known, 1))
        raise InputError(f"The target {name!r} is no measure of these scenarios.{near}")


def fold_slope(targets: Mapping[str, Target]) -> dict[str, Target]:
    """Move a refit's least slope to its folded slope.

    A small study may give a model that is nearly flat, whose slope is huge. The mean slope, and
    under a penalty even the median, can then be over 1 at any size.
    """
    slope, judged = targets.get(SLOPE), dict(targets)
    if slope is None or slope.at_least is None or slope.at_least > 1:
        return judged
    folded = judged.pop(FOLDED, Target(at_least=slope.at_least))
    least = max(slope.at_least, folded.at_least or 0)
    judged = {FOLDED: folded.model_copy(update={"at_least": least})} | judged
    del judged[SLOPE]
    return judged if slope.at_most is None else judged | {SLOPE: Target(at_most=slope.at_most)}


def smallest_sizes(
    points: pl.DataFrame, table: pl.DataFrame, shares: pl.DataFrame, targets: Mapping[str, Target]
) -> list[pl.DataFrame]:
    """Give a row to each target, and to all together, for the points that differ only in size.

    `shares` tells how many of the studies had each measure. A size counts only if the larger ones
    meet the target too. Where none does, `records` is null, and the value is that of the largest.
    """
    alike, found = [name for name in points.columns if name not in ("scenario", "records")], []
    table = table.fill_nan(None)
    for name, target in targets.items():
        if name in table.columns and table[name].count():
            low = -math.inf if target.at_least is None else target.at_least
            high = math.inf if target.at_most is None else target.at_most
            value, error = table[name], table[f"{name}_mcse"]
            is_usual = shares[name if name in shares.columns else name.removesuffix("_sd")]
            rows = points.with_columns(
                target=pl.lit(name),
                at_least=pl.lit(target.at_least, pl.Float64),
                at_most=pl.lit(target.at_most, pl.Float64),
                value=value,
                value_mcse=error,
                meets=(value.is_between(low, high) & (is_usual >= LEAST_SHARE)).fill_null(False),
                is_close=((value - low).abs() < 2 * error) | ((value - high).abs() < 2 * error),
            )
            # A pair has other measures than one classifier.
            kind = pl.col("second").is_null() if "second" in alike else pl.col("target")
            found.append(rows.filter(pl.col("value").count().over(kind) > 0))
    if len(found) > 1:
        each = pl.concat(found).group_by(points.columns, maintain_order=True)
        meets, is_close = pl.col("meets"), pl.col("is_close").fill_null(False)
        together = each.agg(meets.all(), is_close=is_close.any() & (meets | is_close).all())
        found.append(together.with_columns(target=pl.lit(ALL)))
    return [_smallest(rows, alike) for rows in found]


def _smallest(rows: pl.DataFrame, alike: list[str]) -> pl.DataFrame:
    size, meets = pl.col("records"), pl.col("meets")
    failed, largest = (s.max().over(alike) for s in (pl.when(meets).then(0).otherwise(size), size))
    chosen = pl.when(size > failed).then(size).otherwise(largest).min().over(alike)
    # Chance could have changed the answer at the chosen size, or at the one that failed before it.
    is_close = (pl.col("is_close") & ((size == pl.col("chosen")) | (size == failed))).alias("close")
    rows = rows.with_columns(chosen=chosen).with_columns(is_close)
    rows = rows.with_columns(is_close=pl.col("close").any().over(alike)).filter(
        size == pl.col("chosen")
    )
    return rows.with_columns(records=pl.when(meets).then(size)).drop("meets", "chosen", "close")
