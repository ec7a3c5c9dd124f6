"""Prevalence scaling of risks that are already in memory."""

import concurrent.futures
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from oddsmill.errors import UsageError
from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.probabilities import scale_risks, scale_unchecked
from oddsmill.options.kinds import PREVALENCE
from oddsmill.stats.odds import odds_ratio
from oddsmill.system.cores import available_cores

# In place of each row's site, where all rows share one ratio.
ONE_SITE = np.zeros(0, np.int32)
BLOCK = 1 << 18


@overload
def scale(risk: float, *, from_prevalence: float, to_prevalence: float) -> float: ...
@overload
def scale(risk: ArrayLike, *, from_prevalence: float, to_prevalence: float) -> Floats: ...
def scale(risk: ArrayLike, *, from_prevalence: float, to_prevalence: float) -> float | Floats:
    """Move risks from the prevalence built into them to another, by Bayes' rule.

    A number gives a float, and anything array-like a float64 NumPy array of its shape. The bits
    equal those of `score(scaling="formula")`. A null, NaN or value outside [0, 1] raises
    `UsageError`.

    Example:
        >>> round(oddsmill.scale(0.5, from_prevalence=0.5, to_prevalence=0.01), 6)
        0.01
    """
    ratio = odds_ratio(
        PREVALENCE.check(from_prevalence, "from_prevalence"),
        PREVALENCE.check(to_prevalence, "to_prevalence"),
    )
    risks = np.asarray(np.ma.filled(np.ma.asarray(risk, dtype=np.float64), np.nan), order="C")
    scaled = np.empty(risks.shape)

    def scale_block(start: int) -> int:
        some, out = (each.reshape(-1)[start : start + BLOCK] for each in (risks, scaled))
        return scale_unchecked(some, ratio, out)

    starts = range(0, risks.size, BLOCK)
    with concurrent.futures.ThreadPoolExecutor(available_cores()) as pool:
        faults = sum((pool.map if starts[1:] else map)(scale_block, starts))
    if faults:
        raise UsageError(
            f"{faults:,} of {risks.size:,} risks are null, NaN or outside [0, 1]. Remove them, or "
            "use oddsmill.score(records, risk=...), which sets such rows aside."
        )
    return scaled if scaled.ndim else float(scaled)


def scaled_by(risks: Floats, ratio: float) -> Floats:
    scaled = np.empty(len(risks))
    scale_risks(risks, ONE_SITE, np.array([ratio]), scaled)
    return scaled
