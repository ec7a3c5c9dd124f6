import numpy as np
import pytest

from oddsmill.engine.executors import threads
from oddsmill.kernels.sorting import distinct, place_sorted, sort, sorted_floats, union
from oddsmill.studies.repeats import Hashes, repeats

SHAPES = {
    "any bits": lambda draw, size: draw.integers(-(2**63), 2**63, size),
    "few values": lambda draw, size: draw.choice([-(2**63), -1, 0, 5, 2**63 - 1], size),
    "powers": lambda draw, size: (1 << draw.integers(62, size=size)) + draw.integers(99, size=size),
    "falling": lambda _, size: -np.arange(size),
}


@pytest.mark.parametrize("size", [0, 1, 2, 25, 1000, 70_000])
@pytest.mark.parametrize("shape", SHAPES)
def test_words_sort_as_in_numpy(shape, size):
    words = SHAPES[shape](np.random.default_rng(size), size)
    assert np.array_equal(sort(words.copy()), np.sort(words))


def test_floats_of_any_sign_and_size_sort_as_in_numpy():
    values = np.append(np.random.default_rng(0).standard_cauchy(5000) ** 9, [0.0, -0.0, 5e-324])
    assert np.array_equal(sorted_floats(values), np.sort(values))


@pytest.mark.parametrize("sizes", [(0, 0), (0, 9), (9, 0), (30, 900), (900, 30)])
def test_distinct_values_are_joined_as_in_numpy(sizes):
    generator = np.random.default_rng(0)
    first, second = (generator.normal(size=size).round(2) for size in sizes)
    assert np.array_equal(union(distinct(first), distinct(second)), np.union1d(first, second))


def test_each_hash_is_listed_as_often_as_it_repeats():
    generator = np.random.default_rng(0)
    words = generator.choice(SHAPES["any bits"](generator, 50_000), 90_000)
    words[::30_000] = 0
    with threads(2) as executor:
        found = list(repeats([Hashes.of(part) for part in np.split(words, 3)], executor, np.copy))
    values, counts = np.unique(words, return_counts=True)
    assert np.array_equal(np.sort(np.concatenate(found)), values.repeat(counts - 1))


@pytest.mark.parametrize("levels", [1, 5, 60, 10**9])
@pytest.mark.parametrize("shift", [-2, 0, 0.5, 2])
@pytest.mark.parametrize("size", [1, 31, 32, 33, 64, 700])
def test_sorted_values_are_placed_as_comparing_every_pair_places_them(size, shift, levels):
    generator = np.random.default_rng(size)
    others = np.sort(generator.integers(levels, size=size)).astype(float)
    for count in (1, 3, 900):
        values = np.sort(generator.integers(levels, size=count)) + float(int(shift * levels))
        places = ((values[:, None] > others) + (values[:, None] == others) / 2).mean(axis=1)
        mean, variance = place_sorted(values, others)
        assert (mean, variance) == pytest.approx((places.mean(), places.var()), abs=1e-15)
        assert (variance == 0) == (np.ptp(places) == 0)
