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
    Integers,
    Shorts,
)
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.dense import number_at

# Neighbouring rows often share a level. Counting them apart keeps each from waiting on the last.
LANES = 4
# Comparing some rows with each of a few codes, in vectors, is quicker than looking each row up.
FEW_CODES, SOME_ROWS = 8, 2048


@kernel
def narrow_codes(codes: ConstCodes, table: ConstShorts, out: Shorts, counts: Integers) -> None:
    """Do `out = table[codes]`, and count each result in one of its LANES."""
    for first in range(0, len(codes) if len(table) <= FEW_CODES else 0, SOME_ROWS):
        some = out[first : first + SOME_ROWS]
        given = codes[first : first + SOME_ROWS]
        some[:] = 0
        for place in range(len(table)):
            known, code, found = np.int32(place), table[place], np.uint16(0)
            for row in range(len(some)):
                some[row] = code if given[row] == known else some[row]
                found = np.uint16(found + np.uint16(given[row] == known))
            counts[LANES * code] += found
    for row in range(len(codes) if len(table) > FEW_CODES else 0):
        out[row] = code = table[np.uint32(codes[row])]
        counts[np.uint64(LANES * code + (row & (LANES - 1)))] += 1


@kernel
def count_marked(codes: ConstShorts, marks: ConstBytes, counts: Integers) -> None:
    """Add each row's mark, if there are any, to one of the LANES of its code."""
    size = len(counts) // LANES
    for first in range(0, len(marks) if size <= FEW_CODES else 0, SOME_ROWS):
        some, given = marks[first : first + SOME_ROWS], codes[first : first + SOME_ROWS]
        for code in range(size):
            known, found = np.uint16(code), np.uint16(0)
            for row in range(len(some)):
                found = np.uint16(found + some[row] * np.uint16(given[row] == known))
            counts[LANES * code] += found
    for row in range(len(marks) if size > FEW_CODES else 0):
        counts[np.uint64(LANES * codes[row] + (row & (LANES - 1)))] += marks[row]


@kernel
def add_codes(codes: ConstShorts, table: ConstShorts, out: Shorts) -> None:
    """Do `out += table[codes]`."""
    for first in range(0, len(codes) if len(table) <= FEW_CODES else 0, SOME_ROWS):
        some, given = out[first : first + SOME_ROWS], codes[first : first + SOME_ROWS]
        for place in range(len(table)):
            known, code = np.uint16(place), table[place]
            for row in range(len(some) if code else 0):
                some[row] += code * np.uint16(given[row] == known)
    for row in range(len(codes) if len(table) > FEW_CODES else 0):
        out[row] += table[codes[row]]


@kernel
def look_up(
    first: ConstShorts,
    second: ConstShorts,
    table: ConstShorts,
    width: int,
    stride: int,
    out: Shorts,
) -> None:
    """Do `out[::stride] = table[first * width + second]`."""
    for row in range(len(first)):
        out[np.uint64(row * stride)] = table[np.uint64(first[row] * width + second[row])]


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
