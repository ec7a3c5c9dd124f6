"""A synthetic mammography store. Its effects are invented and describe no real patients."""

from pathlib import Path

import numpy as np
import polars as pl

from oddsmill.kernels.risks import to_risks
from oddsmill.model.model import Model
from oddsmill.model.terms import Bands, Factor, Term
from oddsmill.results.parts import write_part
from oddsmill.results.publishing import publication

ROWS_PER_FILE = 250_000
SITES = 12
INTERCEPT = -6.4
AGE = Bands(column="age", cuts=(45, 55, 65), effects=(0, 0.2, 0.45, 0.7))
MODEL_FILE = "model.json"

# For each descriptor: the finding that it belongs to, and each level's share and effect.
DESCRIPTORS = {
    "breast_density": (
        "exam",
        {
            "fatty": (0.1, 0),
            "scattered": (0.4, 0.2),
            "heterogeneous": (0.4, 0.4),
            "dense": (0.1, 0.6),
        },
    ),
    "family_history": ("exam", {"none": (0.8, 0), "minor": (0.13, 0.25), "strong": (0.07, 0.6)}),
    "mass_shape": ("mass", {"oval": (0.5, 0.1), "round": (0.3, 0.3), "irregular": (0.2, 1.5)}),
    "mass_margins": (
        "mass",
        {"circumscribed": (0.6, -0.4), "indistinct": (0.3, 1.3), "spiculated": (0.1, 2.9)},
    ),
    "calcification_morphology": (
        "calcifications",
        {"punctate": (0.6, 0.1), "amorphous": (0.3, 1.2), "fine linear": (0.1, 2.8)},
    ),
    "calcification_distribution": (
        "calcifications",
        {"diffuse": (0.4, -0.3), "grouped": (0.5, 0.6), "segmental": (0.1, 1.6)},
    ),
}
FINDING_SHARES = {"exam": 1.0, "mass": 0.14, "calcifications": 0.1}


def write_registry(folder: Path, records: int, seed: int) -> Path:
    """Publish a Parquet store with the model that drew its outcomes. Return the model's path."""
    with publication(folder, "demo") as result:
        parts, cancers = [], 0
        for number, first in enumerate(range(0, records, ROWS_PER_FILE)):
            rows = min(ROWS_PER_FILE, records - first)
            frame = _draw(np.random.default_rng([seed, number]), first, rows)
            cancers += int(frame["cancer"].sum())
            name = f"part-{number:08d}-{result.run}.parquet"
            parts.append(write_part(frame.to_arrow(), result.staging, name))
        _model(cancers / records).save(result.staging / MODEL_FILE)
        content = {"verb": "demo", "synthetic": True, "seed": seed}
        result.publish({**content, "tables": {"records": parts}, "other_files": [MODEL_FILE]})
    return folder / MODEL_FILE


def _model(prevalence: float) -> Model:
    terms: list[Term] = [AGE]
    for column, (finding, levels) in DESCRIPTORS.items():
        effects = {level: float(effect) for level, (_, effect) in levels.items()}
        missing = None if finding == "exam" else "not present"
        effects = {missing: 0.0, **effects} if missing else effects
        terms.append(Factor(column=column, levels=effects, missing=missing))
    return Model(name="synthetic", intercept=INTERCEPT, prevalence=prevalence, terms=tuple(terms))


def _draw(generator: np.random.Generator, first: int, rows: int) -> pl.DataFrame:
    sites = pl.Series([f"{site:03d}" for site in range(1, SITES + 1)])
    ages = generator.integers(35, 85, rows)
    columns = {
        "record_id": pl.int_range(first, first + rows, eager=True),
        "site": sites.gather(generator.integers(0, SITES, rows)),
        "age": pl.Series(ages),
    }
    log_odds = INTERCEPT + np.array(AGE.effects)[np.searchsorted(AGE.cuts, ages, side="right")]
    found = {finding: generator.random(rows) < share for finding, share in FINDING_SHARES.items()}
    for column, (finding, levels) in DESCRIPTORS.items():
        shares, effects = zip(*levels.values(), strict=True)
        codes = (1 + generator.choice(len(levels), rows, p=shares)) * found[finding]
        log_odds += np.array([0, *effects])[codes]
        columns[column] = pl.Series([None, *levels]).gather(codes)
    to_risks(log_odds)
    return pl.DataFrame({**columns, "cancer": generator.random(rows) < log_odds})
