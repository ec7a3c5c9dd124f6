"""Student's t. SciPy has it, but takes longer to import than most evaluations take to run."""

import math

from oddsmill.kernels.arrays import ConstFloats, Floats
from oddsmill.kernels.compile import kernel, routine

MOST_TERMS, MOST_STEPS = 1000, 50
# With more degrees of freedom, the fraction would lose more digits than the normal does.
AS_NORMAL = 1e9


@kernel
def to_p_values(freedoms: ConstFloats, values: Floats) -> None:
    """Replace each t with the chance of one as far from zero."""
    for at in range(len(values)):
        t, freedom = abs(values[at]), freedoms[at]
        if not (freedom > 0 and t >= 0):
            values[at] = math.nan
        elif t == 0 or t * t == math.inf:
            values[at] = t == 0
        else:
            values[at] = math.exp(_log_tails(t, freedom)[0])


@kernel
def to_critical_values(tails: float, normal: float, freedoms: Floats) -> None:
    """Replace each number of degrees of freedom with the t that has the chance `tails`.

    Newton's method starts from the `normal` one and its first corrections (Fisher's expansion).
    It needs no bracket, because the log of the chance is concave in that of t.
    """
    s = normal * normal
    first, second = (s + 1) / 4, ((5 * s + 16) * s + 3) / 96
    third = (((3 * s + 19) * s + 17) * s - 15) / 384
    for at in range(len(freedoms)):
        r = 1 / freedoms[at] if freedoms[at] > 0 else math.nan
        t = normal * (1 + r * (first + r * (second + r * third)))
        for _ in range(MOST_STEPS if t > 0 else 0):
            log_chance, slope = _log_tails(t, freedoms[at])
            stride = (math.log(tails) - log_chance) / slope
            t *= math.exp(stride)
            if not abs(stride) > 1e-8:
                break
        freedoms[at] = t


@routine
def _log_tails(t: float, freedom: float) -> tuple[float, float]:
    """Return the log of both tails, an incomplete beta function, and its slope in the log of t."""
    if freedom > AS_NORMAL:
        log_chance = math.log(math.erfc(t / math.sqrt(2)))
        return log_chance, -t * math.sqrt(2 / math.pi) * math.exp(-t * t / 2 - log_chance)
    a, odds = freedom / 2, t * t / freedom
    x, y = 1 / (1 + odds), odds / (1 + odds)
    front = _log_gamma_ratio(a) + math.log(y / math.pi) / 2 - a * math.log1p(odds)
    if y * (a + 2.5) < 1.5:
        log_chance = math.log1p(-2 * math.exp(front) / _fraction(0.5, a, y))
    else:
        log_chance = front - math.log(a * _fraction(a, 0.5, x))
    return log_chance, -2 * math.exp(front - log_chance)


@routine
def _log_gamma_ratio(a: float) -> float:
    """Return log Γ(a + 1/2) - log Γ(a), by a series that keeps the digits of a large `a`."""
    product = 1.0
    while a < 30:
        product *= a / (a + 0.5)
        a += 1
    r = 1 / (a * a)
    series = (1 / 8 - r * (1 / 192 - r * (1 / 640 - r * 17 / 14336))) / a
    return math.log(product * math.sqrt(a)) - series


@routine
def _fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of DLMF 8.17.22, by Lentz's method."""
    value, above, below = 1.0, 1.0, 0.0
    for term in range(1, MOST_TERMS):
        m = term // 2
        d = (
            x
            * (-(a + m) * (a + b + m) if term % 2 else m * (b - m))
            / ((a + term - 1) * (a + term))
        )
        above, below = 1 + d / above, 1 / (1 + d * below)
        value *= above * below
        if term % 2 and abs(above * below - 1) < 1e-15:
            break
    return value
