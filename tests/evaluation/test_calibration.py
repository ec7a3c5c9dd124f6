import numpy as np
import polars as pl
import pytest

from tests.evaluation.studies import FROM_R, RECORDED, evaluate, first, labelled


@pytest.mark.parametrize(("patient", "error"), [(None, "se"), ("patient", "clustered_se")])
def test_intercept_and_slope_equal_rs_glm(patient, error):
    result = evaluate(RECORDED, outcome="cancer", scores=["smooth", "tied"], patient=patient)
    for row in result.calibration.to_pylist():
        for name, expected in FROM_R["calibration"][row["score"]].items():
            assert row[name] == pytest.approx(expected["value"], rel=1e-9)
            assert row[f"{name}_se"] == pytest.approx(expected[error], rel=1e-6)


def test_sums_and_bands_equal_those_of_the_records_in_each_group():
    records = labelled(20_000).with_columns(pl.col("site").replace("7", None))
    result = evaluate(records, scores="a", by="site")
    assert result.calibration_by_group["group"].to_pylist() == [None, "007", "north"]
    for row in result.calibration_by_group.to_pylist():
        own = records.filter(pl.col("site").eq_missing(row["group"]))
        errors = (own["y"].cast(float) - own["a"]) ** 2
        assert (row["records"], row["observed"]) == (own.height, own["y"].sum())
        assert row["observed_over_expected"] == pytest.approx(
            own["y"].sum() / own["a"].sum(), 1e-11
        )
        assert row["brier"] == pytest.approx(errors.mean(), 1e-11)
        assert row["brier_se"] == pytest.approx(errors.std(ddof=0) / own.height**0.5, 1e-9)
    bands = result.calibration_table.to_pylist()
    assert len(bands) == 10
    for band in bands:
        own = records.filter(pl.col("a").is_between(band["low"], band["high"]))
        assert (band["records"], band["observed"]) == (own.height, own["y"].sum())
        assert band["mean_risk"] == pytest.approx(own["a"].mean(), 1e-11)
        assert 1800 < own.height < 2200


def test_the_interval_of_observed_over_expected_matches_its_spread_over_samples():
    records = labelled(400_000).with_columns(site=pl.int_range(400_000) // 1000)
    groups = pl.DataFrame(evaluate(records, scores="a", by="site").calibration_by_group)
    covered = (groups["observed_over_expected_low"] <= 1) & (
        groups["observed_over_expected_high"] >= 1
    )
    assert 0.92 <= covered.mean() <= 0.98


def test_risks_of_zero_and_one_count_in_the_sums_but_not_in_the_slope():
    records = labelled(500).select("y", s="a")
    certain = pl.DataFrame({"y": [True, False, True], "s": [0.0, 1.0, 1.0]})
    result = evaluate(pl.concat([records, certain]))
    row, without = first(result.calibration), first(evaluate(records).calibration)
    assert row["slope"] == pytest.approx(without["slope"])
    assert row["brier"] * 503 == pytest.approx(without["brier"] * 500 + 2)
    assert "3 records a risk of exactly 0 or 1" in result.summary["notes"][0]


@pytest.mark.parametrize("risks", [[0.1, 0.2, 0.6, 0.7], [0.3] * 4, [0.1, 0.4, 0.4, 0.7]])
def test_a_slope_that_has_no_finite_estimate_is_null(risks):
    row = first(evaluate({"y": [0, 0, 1, 1], "s": risks}).calibration)
    assert row["slope"] is None
    odds = np.divide(risks, np.subtract(1, risks)) * np.exp(row["intercept"])
    assert np.sum(odds / (1 + odds)) == pytest.approx(2)


def test_a_score_that_is_no_probability_has_no_calibration():
    result = evaluate({"y": [0, 1, 0, 1], "s": [0.1, 0.2, 0.3, 1.5]})
    assert "calibration" not in result
    assert "outside [0, 1]" in result.summary["notes"][0]
