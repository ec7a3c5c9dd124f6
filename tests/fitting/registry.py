"""Synthetic records to fit, and statsmodels as the twin."""

import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import statsmodels.formula.api as smf

import oddsmill

REFERENCES = Path(__file__).parents[1] / "references"
RECORDED = pl.read_csv(REFERENCES / "fitting.csv")
FROM_R = json.loads((REFERENCES / "fitting.json").read_text())


def findings(rows, seed=0, intercept=-1.5):
    generator = np.random.default_rng(seed)

    def pick(*levels):
        shares = np.arange(len(levels), 0, -1)
        return generator.choice(levels, rows, p=shares / shares.sum())

    frame = pl.DataFrame(
        {
            "shape": pick("oval", "round", "irregular"),
            "margin": pick("smooth", "blurred", "lobed", "spiculated"),
            "side": pick("left", "right"),
            "density": pick(2, 3, 1, 4),
            "age": generator.integers(35, 85, rows),
            "size": generator.gamma(3, 4, rows),
            "patient": generator.integers(rows // 3, size=rows),
            "w": generator.integers(4, size=rows),
        }
    )
    effects = 0.9 * (frame["shape"] == "irregular") + 1.4 * (frame["margin"] == "spiculated")
    log_odds = (effects + 0.03 * (frame["age"] - 60) + 0.02 * frame["size"]).to_numpy()
    return frame.with_columns(y=(generator.logistic(size=rows) < intercept + log_odds).astype(int))


def fit(records, **options):
    """Fit with no warnings. They stay in the summary."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", oddsmill.SetAsideWarning)
        warnings.simplefilter("ignore", oddsmill.ResultWarning)
        return oddsmill.fit(records, **{"outcome": "y", **options})


def twin(records, terms):
    formula = "y ~ " + (" + ".join(terms) or "1")
    return smf.logit(formula, records.to_pandas()).fit(disp=False, tol=1e-13, maxiter=100)


def scored(records, model, **options):
    run = oddsmill.score(records, model=model, details=True, max_rejected=1, **options)
    return pl.DataFrame(run.table)


def by_level(result, column="coefficient"):
    return {(row["column"], row["level"]): row[column] for row in result.coefficients.to_pylist()}
