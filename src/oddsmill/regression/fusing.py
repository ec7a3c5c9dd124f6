"""Several factors of few levels as one, whose levels are their combinations.

A row then lists fewer features, and usually the same number of them, so that one kernel makes all
sums. Each of a model's features is a sum of combinations, so a matrix carries a probe there and
its sums back. That suits a few fits of all features, and not the many small ones of a selection.
"""

import functools
import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Floats, allocate
from oddsmill.kernels.digits import add_codes
from oddsmill.regression.summing import Probe, Sums
from oddsmill.regression.variables import Vocabulary
from oddsmill.risks.design import Categories, Encoding, Feature, combination_tables

# The combinations of one set of factors, and of all sets. The information should stay in the cache.
MOST_LEVELS, MOST_FEATURES = 64, 768
# So many references in a row cost less to list than rows of uneven length do.
FEW_REFERENCES = 2
# Sorting such rows would copy their numbers, and so many of those outweigh one more reference.
NUMBERS_A_REFERENCE = 8


def fuse(vocabulary: Vocabulary) -> "Fusion | None":
    sizes = {n: len(v.levels) for n, v in enumerate(vocabulary.variables) if v.levels}
    factors = {n: size for n, size in sizes.items() if (n,) in vocabulary.of_group}
    # Larger sets must be a third fewer to repay their larger matrices.
    small, large = (_fill_sets(factors, most) for most in (MOST_LEVELS // 2, MOST_LEVELS))
    sets = large if 3 * len(large) <= 2 * len(small) else small
    joined = [some for some in sets if some[1:]]
    totals = itertools.accumulate(math.prod(sizes[n] for n in some) for some in joined)
    most = sum(total <= MOST_FEATURES - len(vocabulary.features) for total in totals)
    sets = joined[:most] + [[n] for some in sets if some not in joined[:most] for n in some]
    # Rows of one length are the quickest, unless they would list little but references.
    idle = sum(_reference_share(vocabulary, some) for some in sets)
    spared = vocabulary.encoding.is_dense.sum() / NUMBERS_A_REFERENCE
    lists_all = idle <= max(len(sets) / 4, FEW_REFERENCES + spared)
    # Carrying the sums of many features back would cost more than lone factors can gain.
    evens = sets and lists_all and len(vocabulary.features) <= MOST_FEATURES // 3
    return Fusion(vocabulary, sizes, sets, lists_all) if joined[:most] or evens else None


def _fill_sets(sizes: dict[int, int], most: int) -> list[list[int]]:
    """Put each factor, from the largest, in the first set that has room for it."""
    sets, products = list[list[int]](), list[int]()
    for factor in sorted(sizes, key=lambda n: -sizes[n]):
        room = most // sizes[factor]
        if (at := next((at for at, size in enumerate(products) if size <= room), None)) is None:
            sets.append([factor])
            products.append(sizes[factor])
        else:
            sets[at].append(factor)
            products[at] *= sizes[factor]
    return sets


def _reference_share(vocabulary: Vocabulary, factors: list[int]) -> float:
    return math.prod(vocabulary.variables[n].reference_share for n in factors)


class Fusion:
    """Each of the `sets` becomes a further variable. `sizes` counts each factor's levels.

    A set's combination of references is a feature too, unless most rows have it. If it `lists_all`,
    it is one even then, so that each row has one feature of each set.
    """

    def __init__(
        self, vocabulary: Vocabulary, sizes: dict[int, int], sets: list[list[int]], lists_all: bool
    ) -> None:
        variables, features = vocabulary.variables, vocabulary.features
        self._sizes, self._sets = sizes, dict(enumerate(sets, len(variables)))
        # Each feature of the encoding, with the model's features that are 1 wherever it is.
        fused = {factor for some in sets for factor in some}
        parts: dict[Feature, list[Feature]] = {
            f: [f] for f in features if len(f) != 1 or f[0][0] not in fused
        }
        for number, some in self._sets.items():
            choices: list[list[list[Feature]]] = [
                [[((n, at),)] * (at != variables[n].reference) for at in range(sizes[n])]
                for n in some
            ]
            combinations = functools.reduce(lambda x, y: [a + b for a in x for b in y], choices)
            sizes[number] = len(combinations)
            lists_references = lists_all or _reference_share(vocabulary, some) <= 0.5
            for code, held in enumerate(combinations):
                if held or lists_references:
                    parts[((number, code),)] = held
        self.encoding = Encoding(list(parts), sizes, vocabulary.scalings)
        numbers = {feature: number for number, feature in enumerate(features)}
        self._matrix = np.zeros((len(parts), len(features)))
        lines = [line for line, held in enumerate(parts.values()) for _ in held]
        self._matrix[lines, [numbers[feature] for held in parts.values() for feature in held]] = 1

    def combined(self, values: dict[int, Any], rows: int) -> dict[int, Categories]:
        found = {}
        for number, some in self._sets.items():
            parts = combination_tables((values[n], self._sizes[n]) for n in reversed(some))
            found[number] = parts[0]
            if parts[1:]:
                found[number] = Categories(
                    allocate(rows, np.uint16), np.arange(self._sizes[number])
                )
                for at, (codes, table) in enumerate(parts):
                    add_codes(codes, table.astype(np.uint16), at == 0, found[number].codes)
        return found

    def there(self, probe: Probe) -> Probe:
        matrix = self._carrier(probe)
        inverse = None if probe.inverse is None else matrix @ probe.inverse @ matrix.T
        features, effects = np.arange(len(matrix)), matrix @ probe.coefficients
        return replace(probe, features=features, coefficients=effects, inverse=inverse)

    def back(self, probe: Probe, sums: Sums) -> Sums:
        matrix = self._carrier(probe)
        matrices = {name: matrix.T @ summed @ matrix for name, summed in sums.matrices.items()}
        return Sums(sums.deviance, sums.gradient @ matrix, matrices)

    def _carrier(self, probe: Probe) -> Floats:
        return self._matrix.take(probe.features, axis=1)
