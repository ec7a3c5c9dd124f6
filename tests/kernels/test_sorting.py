import numpy as np
import pytest

from oddsmill.engine.executors import threads
from oddsmill.kernels.sorting import count_sorted, sort, sorted_floats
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


def test_each_hash_is_listed_as_often_as_it_repeats():
    generator = np.random.default_rng(0)
    words = generator.choice(SHAPES["any bits"](generator, 50_000), 90_000)
    words[::30_000] = 0
    with threads(2) as executor:
        found = list(repeats([Hashes.of(part) for part in np.split(words, 3)], executor, np.copy))
    distinct, counts = np.unique(words, return_counts=True)
    assert np.array_equal(np.sort(np.concatenate(found)), distinct.repeat(counts - 1))


@pytest.mark.parametrize("size", [0, 3, 4, 9, 300])
def test_a_merge_counts_each_slot_as_bisection_does(size):
    generator = np.random.default_rng(size)
    values, marks = (np.sort(generator.integers(60, size=n)).astype(float) for n in (size, 25))
    marks = np.unique(marks)
    slots = np.searchsorted(marks, values) + np.searchsorted(marks, values, "right")
    counts = np.full(2 * len(marks) + 1, -1)
    counts[-1] = size - count_sorted(values, marks, counts)
    assert np.array_equal(counts, np.bincount(slots, minlength=len(counts)))
