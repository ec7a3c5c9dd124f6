"""Known populations, and how often the intervals from their samples hold the truth."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import polars.selectors as cs
from scipy.special import expit, logit
from scipy.stats import norm

import oddsmill
from tests.evaluation.studies import evaluate, first


def area_studies(cases, controls, areas, b, replicates):
    """Simulate binormal studies of each area, and keep a row for each."""
    grid = {
        "classifiers": {"one": {"a": (norm.ppf(areas) * np.hypot(1, b)).tolist(), "b": b}},
        "records": cases + controls,
        "true_prevalences": cases / (cases + controls),
        "fixed_cases": True,
        "replicates": replicates,
    }
    return oddsmill.simulate_sweep(grid, per_replicate=True, quiet=True, workers=1)


@dataclass(frozen=True)
class Design:
    """Two equally good, calibrated scores, which are normal in each class on the log-odds scale."""

    patients: int
    prevalence: float
    records_each: int = 1
    one_control_in: int = 1
    shift: float = 1.5

    def risks(self, scores):
        return expit(self.shift * scores - self.shift**2 / 2 + logit(self.prevalence))

    def draw(self, generator):
        y = generator.random(self.patients) < self.prevalence
        y = y[y | (generator.random(self.patients) < 1 / self.one_control_in)]
        patient = np.arange(len(y)).repeat(self.records_each)
        noise = 0.8 * generator.normal(size=(2, len(y)))[:, patient]
        y = y[patient]
        a, b = self.risks(self.shift * y + noise + 0.6 * generator.normal(size=noise.shape))
        weights = np.where(y, 1, self.one_control_in)
        return {"y": y, "a": a, "b": b, "patient_id": patient, "w": weights}

    def truths(self):
        cuts, step = np.linspace(-8, 12, 200_001, retstep=True)
        tpf, fpf, risks = norm.sf(cuts - self.shift), norm.sf(cuts), self.risks(cuts)
        cases, controls = norm.pdf(cuts - self.shift) * step, norm.pdf(cuts) * step
        precision = 1 / (1 + fpf / tpf * (1 - self.prevalence) / self.prevalence)
        return {
            "auc": norm.cdf(self.shift / 2**0.5),
            "partial_auc": (tpf * controls)[fpf < 0.1].sum(),
            "pr_area": precision @ cases,
            "average_precision": precision @ cases,
            "sensitivity": norm.cdf(self.shift - norm.ppf(0.9)),
            "specificity": norm.cdf(self.shift - norm.ppf(0.85)),
            "observed_over_expected": 1,
            "intercept": 0,
            "slope": 1,
            "brier": self.prevalence * (1 - risks) @ cases,
        }

    def coverage(self, samples, **options):
        """Return the share of samples in which each interval held, or each test did not reject."""
        return (
            self.trials(samples, **options).select(~cs.ends_with("width")).mean().row(0, named=True)
        )

    def trials(self, samples, **options):
        generator, truths, hits = np.random.default_rng(self.records_each), self.truths(), []
        options |= {"sampling_weight": "w"} if self.one_control_in > 1 else {}
        options = {"scores": ["a", "b"], "bootstrap": 200, "workers": 1, **options}
        truths["conditional"] = truths["specificity"]
        for sample in range(samples):
            result = evaluate(self.draw(generator), seed=sample, **options)
            row = {p: first(result.comparisons)[p] for p in ("p", "pr_p")}
            row = {name: p is None or p > 0.05 for name, p in row.items()}
            for name, (low, high) in _limits(result).items():
                if low is not None:
                    row |= {name: bool(low <= truths[name] <= high), f"{name}_width": high - low}
            hits.append(row)
        return pl.DataFrame(hits)


def _limits(result):
    def limits(row, prefix=""):
        return row[f"{prefix}low"], row[f"{prefix}high"]

    at_specificity, at_sensitivity, *_ = result.operating_points.to_pylist()
    return {
        **{row["measure"]: limits(row) for row in result["bootstrap"].to_pylist()[1:4]},
        "auc": limits(first(result.auc)),
        "sensitivity": limits(at_specificity),
        "specificity": limits(at_sensitivity),
        "conditional": limits(at_sensitivity, "conditional_wilson_"),
        **{
            name: limits(first(result.calibration), f"{name}_")
            for name in ("observed_over_expected", "intercept", "slope", "brier")
        },
    }
