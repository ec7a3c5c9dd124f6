"""Random numbers. A stream is an array of one integer: the state of a SplitMix64 generator."""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Integers
from oddsmill.kernels.compile import routine, step
from oddsmill.kernels.distinct_values import GOLDEN

FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)
# Below this mean, a binomial is drawn by inversion.
SMALL_MEAN = 10.0


@step
def mixed(state: int) -> Any:
    """Return the 64 random bits of a state."""
    word: Any = np.uint64(state)
    word = (word ^ (word >> np.uint64(30))) * FIRST_MULTIPLIER
    word = (word ^ (word >> np.uint64(27))) * SECOND_MULTIPLIER
    return word ^ (word >> np.uint64(31))


@step
def random_bits(stream: Integers) -> int:
    """Return an integer below 2**53."""
    stream[0] = np.uint64(stream[0]) + np.uint64(GOLDEN)
    return np.int64(mixed(stream[0]) >> np.uint64(11))  # type: ignore[return-value]


@step
def random_words(stream: Integers, out: Integers) -> None:
    """Fill an array with 64 random bits each, in a loop that becomes vector code."""
    state = np.uint64(stream[0])
    for index in range(len(out)):
        state += np.uint64(GOLDEN)
        out[index] = mixed(state)  # type: ignore[arg-type]
    stream[0] = state


@step
def key_stream(stream: Integers, key: int, replicate: int) -> None:
    """Start the stream of one replicate of the experiment with this key."""
    stream[0] = key + replicate
    stream[0] = (random_bits(stream) << 11) ^ key


@step
def uniform(stream: Integers) -> float:
    """Return a number in [0, 1)."""
    return random_bits(stream) * 2.0**-53


@step
def random_below(stream: Integers, size: int) -> int:
    """Return an integer below `size`, which is at most 2**15."""
    return ((random_bits(stream) >> 5) * size) >> 48


@step
def stirling_rest(count: float) -> float:
    """Return ln(count!) less Stirling's (count + 1/2) ln(count + 1) - count - 1 + ln(2 pi) / 2."""
    if count == 0:
        return 1 - math.log(2 * math.pi) / 2
    inverse = 1 / (count + 1)
    square = inverse * inverse
    return (1 / 12 - (1 / 360 - (1 / 1260 - square / 1680) * square) * square) * inverse


@step
def by_inversion(stream: Integers, trials: int, chance: float) -> int:
    odds, none = chance / (1 - chance), math.exp(trials * math.log1p(-chance))
    while True:
        left, mass, count = uniform(stream), none, 0
        while left >= mass > 0:
            left -= mass
            count += 1
            mass *= odds * (trials - count + 1) / count
        if mass > 0:
            return count


@step
def by_rejection(stream: Integers, trials: int, chance: float) -> int:
    """Transformed rejection with squeeze: Hoermann's algorithm BTRS (1993)."""
    spread = math.sqrt(trials * chance * (1 - chance))
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * chance
    while True:
        u, v = uniform(stream) - 0.5, uniform(stream)
        edge = 0.5 - abs(u)
        count = float(np.floor((2 * a / edge + b) * u + trials * chance + 0.5))
        if not 0 <= count <= trials:
            continue
        if edge >= 0.07 and v * b <= 0.92 * b - 4.2:
            return int(count)
        mode, rest = float(np.floor((trials + 1) * chance)), trials - count
        # The log of the mass at `count` over that at the mode, arranged so that nothing cancels.
        log_ratio = (
            (mode + 0.5) * math.log1p((mode - count) / (count + 1))
            + (trials - mode + 0.5) * math.log1p((count - mode) / (rest + 1))
            + (count - mode) * math.log((rest + 1) * chance / ((count + 1) * (1 - chance)))
            + (stirling_rest(mode) + stirling_rest(trials - mode))
            - (stirling_rest(count) + stirling_rest(rest))
        )
        if math.log(v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b)) <= log_ratio:
            return int(count)


@routine
def binomial(stream: Integers, trials: int, chance: float) -> int:
    rarer = min(chance, 1 - chance)
    if trials == 0 or rarer <= 0:
        count = 0
    elif trials * rarer < SMALL_MEAN:
        count = by_inversion(stream, trials, rarer)
    else:
        count = by_rejection(stream, trials, rarer)
    return count if chance <= 0.5 else trials - count
