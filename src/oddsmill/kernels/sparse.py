"""Rows of a design matrix, held as the features that each row has.

Feature 0 is the intercept, which every row has and none lists. A row lists `lengths[row]` of the
`entries`. A feature's value is 1, or if `carriers[feature]` is not negative, that column of the
row-major `numbers`. The columns of `kernels.dense` are not listed.

Products are summed over a selection of the features, in compressed sparse rows: those from
`starts[row]` to `starts[row + 1]` of `places` and `values`. Without `values`, all are 1. Selecting
in a loop of its own is several times faster than reading back what the same loop has just written.
"""

import numpy as np

from oddsmill.kernels.arrays import (
    Codes,
    ConstBytes,
    ConstCodes,
    ConstFloats,
    ConstIntegers,
    ConstShorts,
    Floats,
    Shorts,
)
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.dense import number_at


@kernel
def list_features(features: ConstShorts, entries: Shorts, lengths: Shorts) -> None:
    """List each row's nonzero `features`, given row by row. `entries` has one to spare."""
    width, at = len(features) // len(lengths), 0
    for row in range(len(lengths)):
        start = at
        for cell in range(row * width, (row + 1) * width):
            entries[np.uint64(at)] = feature = features[np.uint64(cell)]
            at += feature > 0
        lengths[row] = at - start


@step
def value_of(feature: int, carriers: ConstCodes, numbers: ConstFloats, first: int) -> float:
    if len(numbers) == 0:
        return 1.0
    carrier = carriers[np.uint64(feature)]
    return float(numbers[np.uint64(first + carrier)]) if carrier >= 0 else 1.0


@kernel
def multiply(
    entries: ConstShorts,
    lengths: ConstShorts,
    carriers: ConstCodes,
    numbers: ConstFloats,
    effects: ConstFloats,
    out: Floats,
) -> None:
    """Give each row the sum of its features' values times their effects."""
    at, width = 0, len(numbers) // len(lengths)
    for row in range(len(lengths)):
        total = effects[0]
        for _ in range(lengths[row]):
            feature = entries[np.uint64(at)]
            total += effects[feature] * value_of(feature, carriers, numbers, row * width)
            at += 1
        out[row] = total


@kernel
def multiply_back(
    entries: ConstShorts,
    lengths: ConstShorts,
    carriers: ConstCodes,
    numbers: ConstFloats,
    residuals: ConstFloats,
    gradient: Floats,
) -> None:
    """Add to each feature the sum of its values times their rows' residuals."""
    at, total, width = 0, 0.0, len(numbers) // len(lengths)
    for row in range(len(lengths)):
        residual = residuals[row]
        total += residual
        for _ in range(lengths[row]):
            feature = entries[np.uint64(at)]
            gradient[feature] += residual * value_of(feature, carriers, numbers, row * width)
            at += 1
    gradient[0] += total


@kernel
def select_features(
    entries: ConstShorts,
    lengths: ConstShorts,
    carriers: ConstCodes,
    numbers: ConstFloats,
    slots: ConstCodes,
    addresses: ConstIntegers,
    kinds: ConstBytes,
    centres: ConstFloats,
    factors: ConstFloats,
    column_slots: ConstCodes,
    starts: Codes,
    places: Shorts,
    values: Floats,
) -> None:
    """List each row's intercept, its features' `slots` unless negative, and some dense columns."""
    at, size, width = 0, 0, len(numbers) // len(lengths)
    starts[0] = 0
    for row in range(len(lengths)):
        places[np.uint64(size)] = 0
        if len(values):
            values[np.uint64(size)] = 1.0
        size += 1
        for _ in range(lengths[row]):
            feature = entries[np.uint64(at)]
            places[np.uint64(size)] = slot = slots[feature]
            if len(values):
                values[np.uint64(size)] = value_of(feature, carriers, numbers, row * width)
            size += slot >= 0
            at += 1
        for column in range(len(addresses)):
            number = number_at(addresses[column], kinds[column], row)
            places[np.uint64(size)] = column_slots[column]
            values[np.uint64(size)] = (number - centres[column]) * factors[column]
            size += 1
        starts[row + 1] = size


@kernel
def quadratic_forms(
    starts: ConstCodes, places: ConstShorts, values: ConstFloats, matrix: ConstFloats, out: Floats
) -> None:
    """Give each row x the value x' M x of a symmetric matrix."""
    side = np.uint64(np.sqrt(len(matrix)))
    for row in range(len(out)):
        first, total = np.uint64(starts[row]), 0.0
        for i in range(first, np.uint64(starts[row + 1])):
            line, value = places[i] * side, values[i] if len(values) else 1.0
            part = 0.5 * matrix[line + places[i]] * value
            for j in range(first, i):
                part += matrix[line + places[j]] * (values[j] if len(values) else 1.0)
            total += part * value
        out[row] = 2 * total


@step
def copy_diagonal(matrix: Floats, side: int, lanes: int) -> None:
    """A feature that is 0 or 1 has the same product with the intercept as with itself."""
    for place in range(1, side if len(matrix) else 0):
        for lane in range(lanes):
            matrix[place * side * lanes + lane] = matrix[place * (side + 1) * lanes + lane]


@kernel
def add_cross_products(
    starts: ConstCodes,
    places: ConstShorts,
    values: ConstFloats,
    residuals: ConstFloats,
    weights: ConstFloats,
    gradient: Floats,
    matrix: Floats,
) -> None:
    """Add X' r to `gradient`, and X' W X to `matrix`, each pair on one side of its diagonal."""
    side, skipped = np.uint64(len(gradient)), np.uint64(len(values) == 0)
    all_residuals = all_weights = 0.0
    for row in range(len(weights)):
        first, residual, weight = np.uint64(starts[row]) + skipped, residuals[row], weights[row]
        all_residuals, all_weights = all_residuals + residual, all_weights + weight
        for i in range(first, np.uint64(starts[row + 1])):
            value = values[i] if len(values) else 1.0
            gradient[places[i]] += residual * value
            line, share, j = places[i] * side, weight * value, first
            # A loop that tests at its end is not unrolled, which rows this short would not repay.
            while True:
                matrix[line + places[j]] += share * values[j] if len(values) else share
                j += np.uint64(1)
                if j > i:
                    break
    if skipped:
        gradient[0] += all_residuals
        matrix[0] += all_weights
        copy_diagonal(matrix, len(gradient), 1)


@kernel
def sum_units(
    starts: ConstCodes,
    places: ConstShorts,
    values: ConstFloats,
    members: ConstCodes,
    weights: ConstFloats,
    sizes: ConstCodes,
    latest: Codes,
    unit_starts: Codes,
    unit_places: Shorts,
    unit_values: Floats,
) -> None:
    """Give each unit a row: the weighted sum of the rows of its `sizes[unit]` next `members`.

    `latest` holds -1 for each place.
    """
    member, size = 0, 0
    unit_starts[0] = 0
    for unit in range(len(sizes)):
        first = size
        for _ in range(sizes[unit]):
            row, weight = np.uint64(members[np.uint64(member)]), weights[np.uint64(member)]
            member += 1
            for i in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
                is_new = latest[places[i]] < first
                latest[places[i]] = at = size if is_new else latest[places[i]]
                unit_values[np.uint64(size)] = 0.0
                unit_values[np.uint64(at)] += weight * values[i] if len(values) else weight
                unit_places[np.uint64(at)] = places[i]
                size += is_new
        unit_starts[unit + 1] = size
