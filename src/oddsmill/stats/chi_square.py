"""The tail of the chi-square distribution, as a logarithm that never underflows."""

import math


def log_p(statistic: float, freedom: float) -> float:
    """The incomplete gamma function: by its series, or in the tail by Legendre's fraction."""
    a, x = float(freedom) / 2, float(statistic) / 2
    if a == 0 or x <= 0:
        return 0.0
    if not x < math.inf:
        return -x
    front = a * math.log(x) - x - math.lgamma(a)
    if x < a + 1:
        term = total = 1 / a
        while term > 1e-17 * total:
            a += 1
            term *= x / a
            total += term
        return math.log1p(-math.exp(front) * total)
    rest = 0.0
    for depth in range(int(12 + 120 / x + 6 * math.sqrt(a)), 0, -1):
        rest = depth * (depth - a) / (x + 2 * depth + 1 - a - rest)
    return front - math.log(x + 1 - a - rest)
