"""Where a spline's knots go. The expected ones are from rms, or from NumPy's quantiles."""

import json

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.regression import column_summaries
from oddsmill.regression.knots import place_knots
from oddsmill.regression.ranks import Bins, Ranks
from oddsmill.sources import partitions
from tests.fitting.registry import REFERENCES, fit

SAMPLES = json.loads((REFERENCES / "curves.json").read_text())["samples"]


@pytest.mark.parametrize("most_bins", [1000, 20])
def test_small_tied_and_piled_samples_get_the_knots_of_rms(most_bins):
    for sample in SAMPLES:
        ranks, values, counts = (
            Ranks(),
            np.array(sample["values"], float),
            np.array(sample["counts"]),
        )
        while ranks.doubts:
            found = Bins.within(sorted(ranks.doubts), [values], counts)
            ranks.settle([bins.coarsened(most_bins) for bins in found])
            knots = place_knots(ranks, sample["count"])
        assert (knots if len(knots) > 2 else None) == pytest.approx(sample["knots"])


def draw(rows):
    generator = np.random.default_rng(1)
    return pl.DataFrame(
        {
            "x": generator.normal(size=rows),
            "near": 1 + generator.random(rows) * 1e-6,
            "piled": generator.gamma(2, size=rows) * (generator.random(rows) < 0.7),
            "w": generator.integers(4, size=rows),
            "y": generator.integers(2, size=rows),
        }
    )


@pytest.mark.parametrize(
    ("held_bytes", "sorted_rows"), [(0, 1 << 22), (50_000, 1000), (1 << 30, 1000)]
)
def test_knots_are_exact_for_any_split_in_little_memory(
    tmp_path, monkeypatch, held_bytes, sorted_rows
):
    records, columns = draw(6000), ["x", "near", "piled"]
    whole = fit(records, predictors=columns, spline=columns)
    for number, part in enumerate(records.sort("x").iter_slices(1100)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    limits = {
        "HELD_BYTES": held_bytes,
        "SORTED_ROWS": sorted_rows,
        "MOST_BINS": 1,
        "FEWEST_BINS": 128,
    }
    for name, value in limits.items():
        monkeypatch.setattr(column_summaries, name, value)
    monkeypatch.setattr(partitions, "FEWEST_ROWS", 500)
    split = fit(tmp_path, predictors=columns, spline=columns)
    assert [term.knots for term in split.model.terms] == [term.knots for term in whole.model.terms]
    assert split["curves"]["value"] == whole["curves"]["value"]
    for term in whole.model.terms[:2]:
        expected = np.quantile(records[term.column], [0.05, 0.275, 0.5, 0.725, 0.95])
        np.testing.assert_allclose(term.knots, expected, rtol=0, atol=1e-14)


def test_a_weight_counts_records_and_a_row_set_aside_counts_none():
    records = draw(500).with_columns(other=pl.when(pl.col("x") < 1.9).then(pl.col("near")))
    options = {"predictors": ["x", "other"], "spline": {"x": 3}, "max_rejected": 1}
    [term, _] = fit(records, weight="w", **options).model.terms
    used = records.drop_nulls()
    expected = np.quantile(np.repeat(used["x"].to_numpy(), used["w"]), [0.1, 0.5, 0.9])
    np.testing.assert_allclose(term.knots, expected, rtol=1e-14)


def test_few_values_give_fewer_knots_with_a_note_or_an_error():
    records = draw(400).with_columns(six=pl.int_range(400) % 6, four=pl.int_range(400) % 4)
    result = fit(records, predictors="six", spline="six")
    assert result.model.terms[0].knots == (1, 2, 3, 4)
    assert "4 knots, not 5" in result.summary["notes"][0]
    with pytest.raises(oddsmill.InputError, match="'four' has too few distinct values"):
        fit(records, predictors="four", spline="four")
