"""Each record's part in the logistic likelihood, and samples of the records."""

import numpy as np

from oddsmill.kernels.arrays import (
    Bytes,
    Codes,
    ConstBytes,
    ConstFloats,
    ConstIntegers,
    Floats,
    Integers,
)
from oddsmill.kernels.compile import kernel, routine
from oddsmill.kernels.probabilities import exp_of_negative
from oddsmill.kernels.transforms import logarithm
from oddsmill.kernels.vectors import (
    WIDTH,
    add_product,
    multiply_add,
    prefer_wide_vectors,
    store,
    times,
    vector_at,
)

# Where rows count once or not at all, so many factors from 1 to 2 share one logarithm.
FACTORS = 512
# A sample may be drawn from some runs of so many rows.
RUN = 64


@routine
def weigh(
    log_odds: ConstFloats,
    outcomes: ConstBytes,
    counts: ConstFloats,
    residuals: Floats,
    weights: Floats,
    deviances: Floats,
) -> None:
    """Set count * (y - p) and count * p * (1 - p). Row i's deviance is added to lane i mod 8.

    All come from exp(-|log-odds|), so none cancels where p is near 0 or 1.
    """
    prefer_wide_vectors()
    are_plain = len(log_odds) % WIDTH == 0 and len(log_odds) <= FACTORS * WIDTH
    for row in range(len(log_odds)):
        size = abs(log_odds[row])
        weights[row] = exp_of_negative(-size if size < 700.0 else -700.0)
        are_plain &= (counts[row] == 0) | (counts[row] == 1)
    for row in range(len(log_odds)):
        wrong = log_odds[row] * (1.0 - 2.0 * outcomes[row])
        residuals[row] = counts[row] * (wrong + abs(wrong))
    for row in range(0 if are_plain else len(log_odds)):
        lost = weights[row] - ((1.0 + weights[row]) - 1.0)
        residuals[row] += 2.0 * counts[row] * (logarithm(1.0 + weights[row]) + lost)
    total, product = times(0.0, 0.0), times(1.0, 1.0)
    for vector in range(len(log_odds) // WIDTH):
        at = vector * WIDTH
        total = multiply_add(vector_at(residuals, at), 1.0, total)
        if are_plain:
            product = times(
                product, multiply_add(vector_at(counts, at), vector_at(weights, at), 1.0)
            )
    add_product(deviances, 0, total, 1.0)
    for row in range(len(log_odds) & -WIDTH, len(log_odds)):
        deviances[row % WIDTH] += residuals[row]
    if are_plain and len(log_odds):
        store(residuals, 0, product)
        # A loop of a known length would be unrolled, and not vectorised.
        for lane in range(len(deviances)):
            deviances[lane] += 2.0 * logarithm(residuals[lane])
    for row in range(len(log_odds)):
        count, sign = counts[row], 2.0 * outcomes[row] - 1.0
        larger = 1.0 / (1.0 + weights[row])
        smaller = weights[row] * larger
        residuals[row] = count * sign * (smaller if sign * log_odds[row] > 0 else larger)
        weights[row] = count * smaller * larger


@kernel
def weigh_records(
    log_odds: ConstFloats,
    outcomes: ConstBytes,
    counts: ConstFloats,
    residuals: Floats,
    weights: Floats,
    deviances: Floats,
) -> None:
    weigh(log_odds, outcomes, counts, residuals, weights, deviances)


@kernel
def draw_evenly(
    outcomes: ConstBytes,
    counts: ConstFloats,
    spacings: ConstFloats,
    thinning: int,
    owed: Floats,
    rows: Codes,
    weights: Floats,
) -> int:
    """Draw a row each time that the counts of its class pass a multiple of that class's spacing.

    It weighs the spacing, or its own count if that is more. `owed` carries what each class has left
    over to the next rows. Only one run in every `thinning` is looked at. Return how many `rows`
    were drawn.
    """
    size, controls, cases = 0, owed[0], owed[1]
    for first in range(0, len(outcomes), RUN * thinning):
        for row in range(np.uint64(first), np.uint64(min(first + RUN, len(outcomes)))):
            count = counts[row]
            cases += count * outcomes[row]
            controls += count - count * outcomes[row]
            if (cases >= spacings[1]) | (controls >= spacings[0]):
                spacing = spacings[outcomes[row]]
                weight = count if count >= spacing else spacing
                cases -= weight * outcomes[row]
                controls -= weight - weight * outcomes[row]
                rows[size], weights[size] = row, weight
                size += 1
    owed[0], owed[1] = controls, cases
    return size


@kernel
def deal_folds(cases: ConstIntegers, controls: ConstIntegers, held: Integers, folds: Bytes) -> None:
    """Deal each patient to the fold with the fewest cases or, if she has none, controls.

    `held` is zeroed, with room for the cases and the controls of each fold.
    """
    for patient in range(len(folds)):
        first = 0 if cases[patient] else 1
        best = 0
        for at in range(2, len(held), 2):
            gap = held[at + first] - held[best + first]
            if gap < 0 or (gap == 0 and held[at + 1 - first] < held[best + 1 - first]):
                best = at
        held[best] += cases[patient]
        held[best + 1] += controls[patient]
        folds[patient] = best >> 1
