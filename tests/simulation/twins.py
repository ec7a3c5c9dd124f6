"""Simulated studies in plain NumPy, with every record drawn."""

import numpy as np
from scipy.special import expit, logit
from scipy.stats import norm


def placements(cases, controls):
    above = cases[:, None] > controls
    return above.mean(axis=1), above.mean(axis=0)


def variance(of_cases, of_controls):
    return of_cases.var(ddof=1) / len(of_cases) + of_controls.var(ddof=1) / len(of_controls)


def study(generator, records, prevalence, a, b, rud):
    size = generator.binomial(records, prevalence)
    cases, controls = generator.normal(a / b, 1 / b, size), generator.normal(size=records - size)
    placed = placements(cases, controls)
    tp, fp = ((scores[:, None] >= cases).sum(axis=0) for scores in (cases, controls))
    best = np.argmax(tp - rud * fp)
    odds = (
        norm.pdf(cases[best], a / b, 1 / b) / norm.pdf(cases[best]) * prevalence / (1 - prevalence)
    )
    return {
        "auc": placed[0].mean(),
        "auc_se": np.sqrt(variance(*placed)),
        "best_threshold": odds / (1 + odds),
        "best_tpf": tp[best] / size,
        "best_fpf": fp[best] / (records - size),
    }


def paired_study(generator, records, prevalence, first, second, correlation):
    size = generator.binomial(records, prevalence)
    scores = generator.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], records).T
    one, other = (
        placements((a + score[:size]) / b, score[size:])
        for score, (a, b) in zip(scores, (first, second), strict=True)
    )
    difference = one[0].mean() - other[0].mean()
    se = np.sqrt(variance(one[0] - other[0], one[1] - other[1]))
    return {"difference": difference, "difference_se": se, "power": abs(difference) > 1.959964 * se}


def fast_placements(cases, controls):
    def below(these, others):
        others = np.sort(others)
        return (others.searchsorted(these) + others.searchsorted(these, "right")) / 2 / len(others)

    return below(cases, controls), 1 - below(controls, cases)


def calibration_line(x, y):
    design, line = np.column_stack([np.ones(len(x)), x]), np.array([0.0, 1.0])
    for _ in range(12):
        fitted = expit(design @ line)
        inverse = np.linalg.inv(design.T * (fitted * (1 - fitted)) @ design)
        line = line + inverse @ design.T @ (y - fitted)
    return line[1], inverse[1, 1], (design @ inverse[1]) * (y - fitted)


def validation(risks, second, y, patients, threshold):
    """Measure one study. With `patients`, errors are sandwiches, and Obuchowski's for the areas."""
    n, cases, z = len(y), y.sum(), 2 * 1.959964
    units = np.arange(n) if patients is None else patients
    members = np.where(y, len(set(units[y])), len(set(units[~y])))

    unbiased = 1 if patients is None else 1 + 1 / units.max()

    def error(influences, factor=unbiased):
        return np.sqrt(factor * (np.bincount(units, influences) ** 2).sum())

    def area(scores):
        of_cases, of_controls = fast_placements(scores[y], scores[~y])
        influences = np.empty(n)
        influences[y], influences[~y] = (
            (placed - placed.mean()) / len(placed) for placed in (of_cases, of_controls)
        )
        return of_cases.mean(), influences * np.sqrt(members / (members - 1))

    (auc, of_auc), (other, of_other), flagged = area(risks), area(second), risks >= threshold
    worth = flagged * np.where(y, 1, -threshold / (1 - threshold))
    ratio, (slope, variance, of_slope) = cases / risks.sum(), calibration_line(logit(risks), y)
    tpf = flagged[y].mean()
    size = min(tpf * (1 - tpf) / error(y * (flagged - tpf) / cases) ** 2, cases)
    return {
        "cases": cases,
        "auc": auc,
        "auc_se": error(of_auc, 1),
        "tpf": tpf,
        "tpf_width": wilson_width(tpf, size),
        "fpf": flagged[~y].mean(),
        "net_benefit": worth.mean(),
        "net_benefit_width": z * error((worth - worth.mean()) / n),
        "standardised_net_benefit_width": z * error((worth - y * worth.sum() / cases) / cases),
        "observed_over_expected": ratio,
        "observed_over_expected_width": 2
        * ratio
        * np.sinh(z / 2 * error(y / cases - risks / risks.sum())),
        "slope": slope,
        "slope_width": z * (np.sqrt(variance) if patients is None else error(of_slope)),
        "difference": auc - other,
        "difference_se": error(of_auc - of_other, 1),
    }


def wilson_width(p, n, z=1.959964):
    """With continuity correction, as Newcombe (1998) prints it."""
    low = 2 * n * p + z * z - 1 - z * np.sqrt(z * z - 2 - 1 / n + 4 * p * (n * (1 - p) + 1))
    high = 2 * n * p + z * z + 1 + z * np.sqrt(z * z + 2 - 1 / n + 4 * p * (n * (1 - p) - 1))
    return (high - low) / (2 * (n + z * z))


def logistic_fit(design, outcomes, weights=1.0):
    """The outcomes may be chances."""
    at = np.zeros(design.shape[1])
    for _ in range(30):
        risks = 1 / (1 + np.exp(-design @ at))
        information = design.T * (weights * risks * (1 - risks)) @ design
        at += (step := np.linalg.solve(information, design.T @ (weights * (outcomes - risks))))
        if np.abs(step).max() < 1e-10:
            return at
    raise ArithmeticError("The fit did not converge.")


def judged(risks, truth, best, threshold, weights):
    """Measure risks on a population in which each record is a case with the chance `truth`."""
    weights = weights / weights.sum()
    cases, controls = weights * truth, weights * (1 - truth)

    def area(scores):
        _, ranks = np.unique(scores.round(12), return_inverse=True)
        ill, well = np.bincount(ranks, cases), np.bincount(ranks, controls)
        return ill @ (well.cumsum() - well / 2) / (ill.sum() * well.sum())

    def benefit(scores):
        return (cases - controls * threshold / (1 - threshold)) @ (scores >= threshold)

    line = np.column_stack([np.ones(len(risks)), np.log(risks / (1 - risks))])
    return {
        "auc": area(risks),
        "auc_loss": area(best) - area(risks),
        "net_benefit": benefit(risks),
        "net_benefit_loss": benefit(best) - benefit(risks),
        "calibration_slope": logistic_fit(line, truth, weights)[1] if np.ptp(risks) else None,
        "observed_over_expected": cases.sum() / (weights @ risks),
        "mean_absolute_error": weights @ np.abs(risks - best),
        "root_mean_square_error": np.sqrt(weights @ (risks - best) ** 2),
    }
