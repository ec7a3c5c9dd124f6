import collections
import math

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

from oddsmill.kernels.histograms import BINS, SQUARES, ZERO, list_sample, most_sampled
from oddsmill.results import journal
from oddsmill.scoring.histograms import Histograms, lower_edges
from tests import samples

ROWS, SITES = 140_000, ["a", "b"]
MODEL = samples.model(
    {"column": "wide", "slope": 0.01},
    {"column": "few", "cuts": [20], "effects": [0, 1]},
    {"column": "short", "slope": 0.01},
    {"column": "bent", "log": True, "slope": 0.5},
)
WRITERS = {
    "polars": lambda frame, path: frame.write_parquet(path, row_group_size=30_000),
    "pages": lambda frame, path: pq.write_table(frame.to_arrow(), path, data_page_size=900),
    "plain": lambda frame, path: pq.write_table(
        frame.to_arrow(), path, dictionary_pagesize_limit=999, data_page_version="1.0"
    ),
    "arrow": lambda frame, path: frame.write_ipc(path.with_suffix(".arrow")),
    "csv": lambda frame, path: frame.write_csv(path.with_suffix(".csv")),
}


@pytest.fixture(scope="module")
def frame():
    generator, row = np.random.default_rng(0), pl.int_range(pl.len())
    columns = {
        "site": pl.Series(SITES).gather(generator.integers(2, size=ROWS)),
        "wide": generator.standard_t(2, ROWS) ** 3,
        "few": np.repeat(generator.integers(-3, 90, ROWS // 20), 20).astype(np.float32),
        "bent": generator.integers(1, 900, ROWS, np.int32),
        "short": generator.integers(-100, 100, ROWS, np.int8),
    }
    return pl.DataFrame(columns).with_columns(
        pl.when(row % 301 > 0).then("few"), pl.when(~row.is_between(900, 3000)).then("short")
    )


def sample(*spans):
    rows, weights = np.empty(ROWS, np.int64), np.empty(ROWS, np.int32)
    size = list_sample(np.array(spans), rows, weights)
    return rows[:size], weights[:size]


def plain_bin(number):
    fraction, exponent = math.frexp(abs(number))
    size = 8 * (exponent + 23) + int(16 * fraction) - 7 if number else 0
    return ZERO + int(math.copysign(min(max(size, 0), ZERO), number))


@pytest.mark.parametrize("spans", [(0, 9), (0, 1 << 20), (3, 300_000, 0, 2000, 700_001, 700_300)])
def test_the_room_for_a_sample_holds_it(spans):
    rows = sum(spans[1::2]) - sum(spans[::2])
    assert len(sample(*spans)[0]) <= most_sampled(rows, len(spans) // 2)


def test_the_sample_is_small_stands_for_all_rows_and_ignores_the_split():
    rows, weights = sample(0, ROWS)
    assert len(rows) < 5000
    assert weights.sum() == pytest.approx(ROWS, abs=256)
    assert np.array_equal(sample(0, 77_777, 77_777, ROWS)[0], rows)
    assert np.bincount(rows % 4, weights) / ROWS == pytest.approx([0.25] * 4, abs=0.04)


@pytest.mark.parametrize("number", [0.01, 1, 63.9, 64, 700, -0.3, -77])
def test_a_number_lies_between_the_edges_of_its_bin(number):
    low, high = lower_edges(plain_bin(number) + np.arange(2))
    assert low <= number < high


@pytest.mark.parametrize(
    ("writer", "options"),
    [(name, {"workers": 2}) for name in WRITERS] + [("pages", {"workers": 1, "filter": "few > 9"})],
)
def test_histograms_equal_a_plain_count_of_the_sample(tmp_path, frame, writer, options):
    (tmp_path / "store").mkdir()
    WRITERS[writer](frame, tmp_path / "store" / "a.parquet")
    samples.run(tmp_path / "store", model=MODEL, out=tmp_path / "out", **options)
    firsts = (next(iter(journal.entries(path))) for path in tmp_path.glob("out/_ledger/*.lines"))
    [heading] = (first for first in firsts if "memory" in first)
    found = Histograms.from_json(heading["memory"]["numbers"])
    frame = frame.filter(pl.col("few") > 9) if "filter" in options else frame
    rows, weights = sample(0, len(frame))
    for column in frame.columns[1:]:
        counts, expected = collections.Counter(), np.zeros((2, BINS))
        for (site, number), weight in zip(frame[rows]["site", column].rows(), weights, strict=True):
            if number is not None:
                counts[SITES.index(site), plain_bin(number)] += weight
                counts[SITES.index(site), SQUARES] += weight**2
        expected[tuple(zip(*counts, strict=True))] = list(counts.values())
        assert np.array_equal(found.table(column, SITES), expected)


def test_histograms_add_up_and_are_stored_whatever_their_sizes():
    generator, expected, parts = np.random.default_rng(1), collections.Counter(), []
    for size in (0, 900, 3, 1, 2000, 40):
        keys = np.unique(generator.integers(3000, size=size) << generator.choice([0, 50], size))
        weights = generator.integers(1 << generator.integers(1, 40, len(keys)))
        parts.append(Histograms.from_json(Histograms(keys, weights).to_json()))
        expected.update(dict(zip(keys, weights, strict=True)))
    total = Histograms.total(parts)
    assert list(zip(total.keys, total.weights, strict=True)) == sorted(expected.items())
