import math

import polars as pl
import pytest

import oddsmill
from tests import samples, twins

RECORDS = samples.records(500)
INTERACTIONS = [
    {"of": [["margins", "Spiculated"], ["size", None]], "effect": 0.02},
    {"of": [["age", 2], ["density", "4"]], "effect": -0.4},
    {"of": [["margins", "not present"], ["age", 0]], "effect": 0.25},
]
COVARIANCE = {"of": [[], [["size", None]]], "matrix": [[0.09, -0.002], [-0.002, 0.0001]]}


def test_interactions_add_to_the_terms_with_the_same_bits_from_any_source(tmp_path):
    def risk(record):
        joint = 0.02 * record["size"] * (record["margins"] == "spiculated")
        joint -= 0.4 * (record["age"] >= 65 and record["density"] == 4)
        joint += 0.25 * (record["margins"] in (None, "not present") and record["age"] < 45)
        return twins.logistic(twins.log_odds(samples.MODEL, record) + joint)

    model = samples.model(interactions=INTERACTIONS)
    RECORDS.write_parquet(tmp_path / "a.parquet", row_group_size=70)
    found = samples.risks(RECORDS, model=model)
    assert found == samples.close(map(risk, RECORDS.to_dicts()))
    assert found == samples.risks(tmp_path / "a.parquet", model=model)


def test_an_interval_is_normal_in_the_log_odds_and_scales_with_the_risk():
    options = {"intervals": True, "confidence": 0.9, "prevalence": 0.1}
    records = pl.concat([RECORDS, RECORDS[:1].with_columns(size=None)])
    *rows, last = samples.run(
        records, model=samples.model(covariance=COVARIANCE), **options
    ).table.to_pylist()
    for row, record in zip(rows, RECORDS.to_dicts(), strict=True):
        margin = 1.6448536269514722 * math.sqrt(
            0.09 - 0.004 * record["size"] + record["size"] ** 2 / 1e4
        )
        low = twins.logistic(twins.log_odds(samples.MODEL, record) - margin)
        assert row["risk_low"] == pytest.approx(low, rel=1e-12)
        scaled = twins.scaled(row["risk_high"], twins.odds_ratio(0.03, 0.1))
        assert row["scaled_risk_high"] == pytest.approx(scaled, rel=1e-12)
    assert last["risk_low"] is last["scaled_risk_high"] is None


def test_intervals_need_a_covariance():
    with pytest.raises(oddsmill.ModelError, match="no covariance"):
        samples.run(RECORDS, intervals=True)


def test_the_papers_case_is_a_disagreement_and_two_tiny_risks_are_none():
    table = pl.DataFrame(
        {"a": [0.306, 0.036, 0.3, 1e-3, None, 1.0], "b": [0.036, 0.306, 0.2, 1e-5, 0.5, 1.0]}
    )
    run = samples.run(table, risk=["a", "b"], disagreement=10)
    assert run.table["disagree"].to_pylist() == [True, True, False, False, None, False]
    assert run.summary.disagreements == 2


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            {"interactions": [{"of": [["age", 3], ["size", None]], "effect": 1}]},
            "no level, band or slope",
        ),
        ({"interactions": [{"of": [["size", None]] * 2, "effect": 1}]}, "with itself"),
        ({"interactions": [{"of": [["size", None]], "effect": 1}]}, "two parts"),
        ({"covariance": {**COVARIANCE, "matrix": [[1, 2], [2, 1]]}}, "negative variance"),
        ({"covariance": {**COVARIANCE, "matrix": [[1]]}}, "a row and a column"),
    ],
)
def test_a_wrong_joint_effect_is_named(keys, words):
    with pytest.raises(oddsmill.ModelError, match=words):
        oddsmill.Model.checked({**samples.MODEL, **keys}, "a.json")
