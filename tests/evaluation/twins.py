"""The measures of a score by their definitions, pair by pair. Nothing here is from the package."""

import itertools

import numpy as np
from scipy import optimize, stats


def placements(outcome, score):
    outcome, score = np.asarray(outcome, bool), np.asarray(score)
    cases, controls = score[outcome][:, None], score[~outcome]
    wins = (cases > controls) + 0.5 * (cases == controls)
    return wins.mean(axis=1), wins.mean(axis=0)


def delong(outcome, score):
    of_cases, of_controls = placements(outcome, score)
    variance = of_cases.var(ddof=1) / len(of_cases) + of_controls.var(ddof=1) / len(of_controls)
    return of_cases.mean(), variance


def score_interval(area, variance, size, confidence=0.95):
    """The values that the test of docs/evaluation-methods.md accepts, by a search."""

    def excess(t):
        at_t = variance + (t * (1 - t) - area * (1 - area)) / (5 * size) + t * (1 - t) / size**2
        if t * (1 - t) < area * (1 - area):
            at_t = max(at_t, variance * t * (1 - t) / (area * (1 - area)))
        return (t - area) ** 2 - stats.chi2.ppf(confidence, 1) * at_t

    inside = np.clip(area, 1e-9, 1 - 1e-9)
    return [
        end if excess(end) <= 0 else optimize.brentq(excess, inside, end, xtol=1e-14)
        for end in (0, 1)
    ]


def obuchowski(outcome, first, second, patients):
    """The covariance of two areas, as the paper of 1997 writes it."""
    outcome, patients = np.asarray(outcome, bool), np.asarray(patients)
    everyone, owners = np.unique(patients), (patients[outcome], patients[~outcome])

    def sums(score):
        values = placements(outcome, score)
        return [
            np.array([v[owner == p].sum() - (owner == p).sum() * v.mean() for p in everyone])
            for v, owner in zip(values, owners, strict=True)
        ]

    (x1, y1), (x2, y2) = sums(first), sums(second)
    m, n = map(len, owners)
    i10, i01, i = len(set(owners[0])), len(set(owners[1])), len(everyone)
    s10, s01 = i10 / ((i10 - 1) * m) * x1 @ x2, i01 / ((i01 - 1) * n) * y1 @ y2
    return s10 / m + s01 / n + i / (i - 1) * (x1 @ y2 + x2 @ y1) / (m * n)


def corners(outcome, score):
    outcome, score = np.asarray(outcome, bool), np.asarray(score)
    flags = [score >= threshold for threshold in [np.inf, *np.unique(score)[::-1]]]
    return [(int((flag & outcome).sum()), int((flag & ~outcome).sum())) for flag in flags]


def weighted_area(outcome, score, weights, units):
    """Return the area, and each unit's influence on it through its cases and its controls."""
    outcome, units = np.asarray(outcome, bool), np.unique(units, return_inverse=True)[1]
    cases, controls = (weights[side] / weights[side].sum() for side in (outcome, ~outcome))
    gaps = score[outcome][:, None] - score[~outcome]
    wins = (gaps > 0) + 0.5 * (gaps == 0)
    area = cases @ wins @ controls
    parts = (
        (outcome, cases * (wins @ controls - area)),
        (~outcome, controls * (cases @ wins - area)),
    )
    return area, np.array([np.bincount(units[side], x, units.max() + 1) for side, x in parts])


def davis_goadrich(outcome, score):
    points = []
    for (tp0, fp0), (tp1, fp1) in itertools.pairwise(corners(outcome, score)):
        points += [(tp, fp0 + (fp1 - fp0) * (tp - tp0) / (tp1 - tp0)) for tp in range(tp0 + 1, tp1)]
        points.append((tp1, fp1))
    curve = [(tp, tp / (tp + fp)) for tp, fp in points]
    recalls, precisions = np.array([(0, curve[0][1]), *curve]).T
    return np.trapezoid(precisions, recalls) / recalls[-1]


def proper_fractions(a, b, v):
    """Metz and Pan's own form of the proper curve, in d_a and c. Return FPF and TPF."""
    c, d_a = (b - 1) / (b + 1), np.sqrt(2) * a / np.hypot(1, b)
    half, cdf = d_a / 2 * np.hypot(1, c), stats.norm.cdf
    fpf = cdf(-(1 - c) * v - half) + cdf(-(1 - c) * v + half / c) - (c > 0)
    return fpf, cdf(-(1 + c) * v + half) + cdf(-(1 + c) * v + half / c) - (c > 0)


def proper_fit(controls, cases):
    """Maximise the proper likelihood by a general optimiser. Return a, b and the log likelihood."""

    def loss(x):
        tails = np.array(proper_fractions(abs(x[0]), np.exp(x[1]), x[2:]))
        masses = -np.diff(np.hstack([np.ones((2, 1)), tails, np.zeros((2, 1))]))
        return -np.sum([controls, cases] * np.log(masses)) if masses.min() > 0 else 1e12

    fits = []
    for b in (0.7, 1.4):
        start = [1.5, np.log(b), *np.linspace(-0.8, 0.8, len(cases) - 1)]
        for _ in range(3):
            options = {"xatol": 1e-9, "fatol": 1e-11, "maxfev": 3000}
            found = optimize.minimize(loss, start, method="Nelder-Mead", options=options)
            start = found.x
        fits.append((-found.fun, abs(start[0]), np.exp(start[1])))
    log_likelihood, a, b = max(fits)
    return a, b, log_likelihood
