"""What an operating point gives at a prevalence (Horsch, Giger and Metz 2008)."""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Floats
from oddsmill.risks.utilities import Utilities


def worth(
    tpf: Floats, fpf: Floats, prevalence: Floats, rud: Any, utilities: Utilities | None
) -> dict[str, Floats]:
    """Return the measures that depend on the clinical prevalence. `rud` weighs a false alarm."""
    with np.errstate(divide="ignore", invalid="ignore"):
        # A group with one class has no fraction for the other, which then weighs nothing.
        tp, fn = (np.where(prevalence == 0, 0, prevalence * part) for part in (tpf, 1 - tpf))
        fp, tn = (np.where(prevalence == 1, 0, (1 - prevalence) * part) for part in (fpf, 1 - fpf))
        benefit = tp - np.where(fp == 0, 0, fp * rud)
        of_all = np.broadcast_to(prevalence - (1 - prevalence) * rud, tp.shape)
        u = utilities
        utility = u.tp * tp + u.fn * fn + u.fp * fp + u.tn * tn if u else tp * np.nan
        return {
            "tpf": tpf,
            "fpf": fpf,
            "ppv": tp / (tp + fp),
            "npv": tn / (tn + fn),
            "net_benefit": np.where(np.isfinite(benefit), benefit, np.nan),
            "net_benefit_all": np.where(np.isfinite(of_all), of_all, np.nan),
            "expected_utility": utility,
            "recalls_per_1000": 1000 * (tp + fp),
            "cancers_per_1000": 1000 * tp,
            "missed_per_1000": 1000 * fn,
        }
