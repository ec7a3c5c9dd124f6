"""Small systems that are symmetric and positive definite. A matrix's lines are `side` apart."""

import math

from oddsmill.kernels.arrays import ConstFloats, Floats
from oddsmill.kernels.compile import kernel, routine


@routine
def factorise(matrix: Floats, size: int, side: int, least: float) -> bool:
    """Turn the lower triangle into Cholesky's factor, with the inverses of its diagonal.

    Fail where the earlier columns leave one no more than the `least` share of its square.
    """
    for row in range(size):
        line = matrix[row * side : row * side + row + 1]
        for column in range(row + 1):
            above, rest = matrix[column * side :], line[column]
            for inner in range(column):
                rest -= line[inner] * above[inner]
            if column < row:
                line[column] = rest * above[column]
            elif rest > least * abs(line[row]):
                line[row] = 1 / math.sqrt(rest)
            else:
                return False
    return True


@routine
def substitute(factor: ConstFloats, size: int, side: int, values: Floats) -> None:
    """Turn a right-hand side into its solution."""
    for row in range(size):
        line, rest = factor[row * side :], values[row]
        for inner in range(row):
            rest -= line[inner] * values[inner]
        values[row] = rest * line[row]
    for row in range(size - 1, -1, -1):
        line = factor[row * side :]
        values[row] = found = values[row] * line[row]
        for inner in range(row):
            values[inner] -= line[inner] * found


@kernel
def solve_definite(matrix: Floats, size: int, sides: Floats) -> bool:
    """Solve in place for right-hand sides that lie end to end, or fail."""
    if not factorise(matrix, size, size, 0.0):
        return False
    for first in range(0, len(sides), max(size, 1)):
        substitute(matrix, size, size, sides[first:])
    return True
