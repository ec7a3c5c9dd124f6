"""What an operating point gives at a prevalence."""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Floats, allocate
from oddsmill.kernels.points import value_points
from oddsmill.risks.utilities import Utilities


class Worth:
    """The `measures` that depend on the clinical prevalence, which `fill` computes.

    The last axis holds points of one prevalence. `rud` weighs a false alarm, and is the same for
    groups, which run along the first axis of three.
    """

    def __init__(
        self, tpf: Floats, fpf: Floats, prevalence: Any, rud: Any, utilities: Utilities | None
    ) -> None:
        shape, u = tpf.shape, utilities
        prevalences = np.broadcast_to(prevalence, (*shape[:-1], 1))
        arrays = tpf, fpf, prevalences, np.broadcast_to(rud, shape[-2:])
        self._given = [np.ascontiguousarray(each, float).ravel() for each in arrays]
        self._given.append(np.array([u.tp, u.fn, u.fp, u.tn] if u else [], float))
        self._out = allocate((8 if u else 7) * tpf.size, np.float64)
        # These are filled later, so even those of a lone point must be views, not copies.
        views = (row.reshape(shape) for row in self._out.reshape(-1, tpf.size))
        ppv, npv, benefit, of_all, recalls, cancers, missed, *utility = views
        self.measures: dict[str, Floats] = {
            "tpf": tpf,
            "fpf": fpf,
            "ppv": ppv,
            "npv": npv,
            "net_benefit": benefit,
            "net_benefit_all": of_all,
            "expected_utility": utility[0] if u else np.array(np.nan),
            "recalls_per_1000": recalls,
            "cancers_per_1000": cancers,
            "missed_per_1000": missed,
        }

    def fill(self, first: int, last: int) -> None:
        """Compute these rows of each group, from what the contiguous `tpf` and `fpf` hold now."""
        tpf, fpf, prevalences, rud, utilities = self._given
        value_points(tpf, fpf, prevalences, rud, utilities, first, last, self._out)


def worth(
    tpf: Floats, fpf: Floats, prevalence: Any, rud: Any, utilities: Utilities | None
) -> dict[str, Floats]:
    found = Worth(tpf, fpf, prevalence, rud, utilities)
    found.fill(0, len(tpf) if tpf.ndim == 2 else 1)
    return found.measures
