import numpy as np
import polars as pl
import pytest

import oddsmill
from tests.fitting.registry import by_level, findings, fit, scored, twin

RECORDS = findings(3000)


def with_level(rows, outcome, level="rim"):
    more = RECORDS[:rows].with_columns(shape=pl.lit(level), y=outcome).cast(RECORDS.schema)
    return pl.concat([RECORDS, more])


@pytest.mark.parametrize(
    ("rows", "outcome", "words"),
    [(592, 0, "592 records and no case"), (1, 1, "only cases"), (3000, 0, "no case")],
)
def test_a_level_with_one_class_is_named_and_nothing_is_saved(tmp_path, rows, outcome, words):
    records = with_level(rows, outcome)
    with pytest.raises(oddsmill.InputError, match=f"'rim' of 'shape' has .*{words}.*--firth"):
        fit(records, predictors=["shape", "age"], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    # On one factor, Firth's penalty adds half a case and half a control to each level.
    risk = scored(records, fit(records, predictors="shape", firth=True).model)["risk"][-1]
    assert risk == pytest.approx((rows * outcome + 0.5) / (rows + 1), rel=1e-7)


@pytest.mark.parametrize(
    ("outcome", "options", "words"),
    [
        (pl.col("size") > 12, {}, "'size'"),
        (pl.when(pl.col("age") == 60).then("y").otherwise(pl.col("age") > 60), {}, "'age'"),
        (
            pl.col("y") * ((pl.col("shape") != "round") | (pl.col("side") != "right")),
            {"interactions": "shape:side"},
            "level 'round' of 'shape' with level 'right' of 'side'",
        ),
    ],
)
def test_separation_by_a_number_or_a_combination_is_named(outcome, options, words):
    records = RECORDS.with_columns(y=outcome)
    options = {"predictors": ["shape", "side", "age", "size"], **options}
    with pytest.raises(oddsmill.InputError, match=f"separation: .*{words}"):
        fit(records, **options)
    assert fit(records, firth=True, **options).model.provenance["method"] == "Firth"


@pytest.mark.parametrize(
    ("copy", "words"),
    [
        (
            pl.col("shape") == "round",
            "level 'true' of 'copy' is collinear with level 'round' of 'shape'",
        ),
        (2 * pl.col("age") + 1, "'copy' is collinear with 'age'"),
        (pl.lit(3.5), "'copy' does not vary"),
    ],
)
def test_a_redundant_predictor_is_named(copy, words):
    with pytest.raises(oddsmill.InputError, match=words):
        fit(RECORDS.with_columns(copy=copy), predictors=["shape", "age", "copy"])


def test_descriptors_that_are_absent_together_fit_and_other_records_are_set_aside(tmp_path):
    has_mass = pl.col("density") > 1
    records = RECORDS.with_columns(pl.when(has_mass).then(pl.col("shape", "margin")))
    columns = ["shape", "margin"]
    result = fit(records, predictors=columns, not_present=columns, out=tmp_path)
    assert "'spiculated' of 'margin' is collinear" in result.summary["warnings"][0]
    assert by_level(result, "status")["margin", "spiculated"] == "aliased"
    masses = records.drop_nulls()
    risks = scored(masses, tmp_path / "model.json")["risk"].to_numpy()
    assert risks == pytest.approx(twin(masses, columns).predict(), rel=1e-9)
    new = pl.DataFrame({"shape": [None, "oval", None], "margin": [None, None, "lobed"]})
    run = oddsmill.score(new, model=tmp_path / "model.json", details=True, max_rejected=1)
    assert run.table["risk"].to_pylist() == [
        pytest.approx(records.filter(~has_mass)["y"].mean()),
        None,
        None,
    ]
    assert set(run.rejected["reason"].to_pylist()) == {"untrained combination"}


def test_a_band_with_no_records_gets_no_risk():
    model = fit(RECORDS, predictors="age", bands={"age": [20, 60]}).model
    assert scored(pl.DataFrame({"age": [19, 20]}), model)["risk"].is_null().to_list() == [
        True,
        False,
    ]


@pytest.mark.parametrize("rows", [100, 3000])
def test_a_column_of_ids_is_refused_without_quoting_one(rows):
    records = RECORDS[:rows].with_columns(id=pl.Series([f"MRN{n}" for n in np.arange(rows)]))
    with pytest.raises(oddsmill.InputError, match="too many levels") as caught:
        fit(records, predictors="id")
    assert "MRN" not in str(caught.value)
