"""The two steps of a curve: a transform, and then a piecewise polynomial.

NaN stays NaN. The logarithm is our own, because the C library's takes one number at a time and
its last bit differs between machines.
"""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Codes, ConstFloats, Floats
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.machine import address_of, array_at, bits_of, float_of, fma
from oddsmill.kernels.probabilities import LN2_HIGH, LN2_LOW, ROUNDER, exp_of_negative
from oddsmill.kernels.vectors import prefer_wide_vectors

# The numbers that describe a transform. A power of 0 is none.
LEAST, MOST, SHIFT, SCALE, LOG, POWER, CENTRE, TRANSFORM_SIZE = range(8)
# Pieces are described by these two, the knots, and each piece's origin and rising coefficients.
KNOTS, DEGREE, FIRST_KNOT = range(3)
ATANH = tuple(2 / (2 * power + 3) for power in range(10))
ROOT_OF_HALF = math.sqrt(0.5)
TINY, TINY_EXPONENT = 2.0**-1000, 100.0
BLOCK, FEW_KNOTS = 1 << 9, 12


@step
def logarithm(x: float) -> float:
    """Return ln x as n ln 2 + 2 atanh(s), where x = 2**n (1 + s) / (1 - s) and |s| < 0.172."""
    bits = bits_of(x * 2.0**TINY_EXPONENT if x < TINY else x)
    exponent = (bits - bits_of(ROOT_OF_HALF)) >> 52
    n = float_of(bits_of(ROUNDER) + exponent) - (ROUNDER + TINY_EXPONENT if x < TINY else ROUNDER)
    rest = float_of(bits - (exponent << 52)) - 1.0
    s = rest / (2.0 + rest)
    square = s * s
    fourth = square * square
    even, odd = fma(ATANH[8], fourth, ATANH[6]), fma(ATANH[9], fourth, ATANH[7])
    even, odd = fma(even, fourth, ATANH[4]), fma(odd, fourth, ATANH[5])
    even, odd = fma(even, fourth, ATANH[2]), fma(odd, fourth, ATANH[3])
    even, odd = fma(even, fourth, ATANH[0]), fma(odd, fourth, ATANH[1])
    small = fma(-s, fma(-square, fma(odd, square, even), rest), rest)
    found = fma(n, LN2_HIGH, fma(n, LN2_LOW, small))
    return float(found if (x > 0) & (x < np.inf) else -np.inf if x == 0 else x * np.inf)


@step
def power_in_halves(x: float, halves: int) -> float:
    """Return x ** (halves / 2), for up to 31 halves of either sign."""
    count, square = abs(halves), x * x
    fourth = square * square
    found = (math.sqrt(x) if count & 1 else 1.0) * (x if count & 2 else 1.0)
    found *= (square if count & 4 else 1.0) * (fourth if count & 8 else 1.0)
    found *= fourth * fourth if count & 16 else 1.0
    return 1.0 / found if halves < 0 else found


@step
def any_power(x: float, power: float) -> float:
    exponent = power * logarithm(x)
    small = exp_of_negative(-750.0 if abs(exponent) > 750.0 else -abs(exponent))
    return 1.0 / small if exponent > 0 else small


@routine
def transform(values: Floats, steps: ConstFloats) -> None:
    prefer_wide_vectors()
    least, most, shift, scale = steps[LEAST], steps[MOST], steps[SHIFT], steps[SCALE]
    has_log, power, centre = steps[LOG] != 0, steps[POWER], steps[CENTRE]
    for row in range(len(values)):
        value = values[row]
        values[row] = (least if value < least else most if value > most else value) + shift
    for row in range(len(values) if scale != 1 else 0):
        values[row] /= scale
    halves = int(2 * power)
    if power == 0:
        for row in range(len(values) if has_log else 0):
            values[row] = logarithm(values[row])
    elif has_log:
        for row in range(len(values)):
            values[row] = any_power(values[row], power) * logarithm(values[row])
    elif halves == 2 * power:
        for row in range(len(values)):
            values[row] = power_in_halves(values[row], halves)
    else:
        for row in range(len(values)):
            values[row] = any_power(values[row], power)
    for row in range(len(values) if centre != 0 else 0):
        values[row] -= centre


@step
def polynomial(value: float, table: Any, at: Any, degree: int) -> float:
    offset, found = value - table[at], table[at + np.uint64(degree + 1)]
    for place in range(degree):
        found = fma(found, offset, table[at + np.uint64(degree - place)])
    return float(found)


@step
def follow_block(values: Floats, starts: Codes, table: Any, degree: int) -> None:
    for row in range(len(values)):
        values[row] = polynomial(values[row], table, np.uint64(np.uint32(starts[row])), degree)


@step
def follow_cubics(values: Floats, knots: ConstFloats, table: ConstFloats, room: Codes) -> None:
    """Vectors work out each of a few cubics for all values sooner than each value finds its own."""
    for at in range(0, len(values), BLOCK // 2):
        found = values[at : at + BLOCK // 2]
        given = array_at(address_of(room), len(found), np.float64)
        for row in range(len(found)):
            given[row] = found[row]
        for piece in range(len(knots) + 1):
            knot, own = knots[piece - 1] if piece else math.nan, table[5 * piece :]
            cubic = own[0], own[1], own[2], own[3], own[4]
            for row in range(len(found)):
                if not given[row] < knot:
                    found[row] = polynomial(given[row], cubic, np.uint64(0), 3)


@routine
def follow_pieces(values: Floats, pieces: ConstFloats, room: Codes) -> None:
    """A value on a knot is in the piece above. `room` holds a block, or else all the values."""
    prefer_wide_vectors()
    count, degree = int(pieces[KNOTS]), int(pieces[DEGREE])
    table, width = pieces[FIRST_KNOT + count :], np.int32(degree + 2)
    if count == 0 and degree == 1:
        origin, constant, slope = table[0], table[1], table[2]
        for row in range(len(values)):
            values[row] = fma(slope, values[row] - origin, constant)
        return
    if degree == 3 and count <= FEW_KNOTS and len(room) >= BLOCK:
        follow_cubics(values, pieces[FIRST_KNOT : FIRST_KNOT + count], table, room)
        return
    for at in range(0, len(values), BLOCK):
        some = values[at : at + BLOCK]
        room[: len(some)] = 0
        for knot in pieces[FIRST_KNOT : FIRST_KNOT + count]:
            for row in range(len(some)):
                room[row] += width if some[row] >= knot else np.int32(0)
        # A constant degree unrolls the inner loop.
        if degree == 3:
            follow_block(some, room, table, 3)
        elif degree == 1:
            follow_block(some, room, table, 1)
        else:
            follow_block(some, room, table, degree)


@kernel
def apply_transform(values: Floats, steps: ConstFloats) -> None:
    transform(values, steps)


@kernel
def apply_pieces(values: ConstFloats, pieces: ConstFloats, room: Codes, out: Floats) -> None:
    for at in range(0, len(values), BLOCK):
        given, found = values[at : at + BLOCK], out[at : at + BLOCK]
        for row in range(len(given)):
            found[row] = given[row]
        follow_pieces(found, pieces, room)
