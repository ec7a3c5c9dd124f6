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
    with pytest.raises(oddsmill.InputError, match=f"'rim' of 'shape' has .*{words}.*firth=True"):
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
    assert "'smooth' of 'margin' is collinear" in result.summary["warnings"][0]
    masses = records.drop_nulls()
    assert by_level(result, "status")["margin", "smooth"] == "aliased"
    assert by_level(result, "note")["margin", "lobed"] == "against level 'smooth' of 'margin'"
    contrast = twin(masses, ["shape", "C(margin, Treatment('smooth'))"]).params.filter(like="lobed")
    assert by_level(result)["margin", "lobed"] == pytest.approx(contrast.item())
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
    records = RECORDS[:rows].with_columns(code=pl.Series([f"MRN{n}" for n in np.arange(rows)]))
    with pytest.raises(oddsmill.InputError, match="too many levels") as caught:
        fit(records, predictors="code")
    assert "MRN" not in str(caught.value)


def test_many_levels_must_be_declared_before_they_are_quoted_or_saved():
    records = RECORDS.with_columns(code=pl.format("MRN{}", pl.col("patient") % 300))
    with pytest.raises(
        oddsmill.InputError, match=r"^The column 'code' has 300 levels.*categorical="
    ):
        fit(records, predictors="code", firth=True)


@pytest.mark.parametrize("options", [{}, {"categorical": "patient_id"}, {"independent": True}])
def test_a_few_patients_ids_are_no_predictor(options):
    records = RECORDS.with_columns(patient_id=pl.format("P{}", pl.col("patient") % 45))
    with pytest.raises(oddsmill.UsageError, match=r"'patient_id' .* ids"):
        fit(records, predictors="patient_id", **options)


def test_two_kinds_of_patient_are_no_ids():
    records = RECORDS.with_columns(patient=pl.col("side").replace({"left": "in", "right": "out"}))
    assert list(fit(records, predictors="patient").model.terms[0].levels) == ["in", "out"]


def test_ids_under_another_name_are_told_by_their_form_or_by_the_patients():
    number = pl.col("patient") % 45
    records = RECORDS.with_columns(code=pl.format("K{}", 70_000 + number), patient=number)
    with pytest.raises(oddsmill.InputError, match="If they are no patient ids") as caught:
        fit(records, predictors="code")
    assert "K7" not in str(caught.value)
    with pytest.raises(oddsmill.InputError, match="If it holds ids"):
        fit(records, predictors="code", categorical="code", patient="patient")


def test_a_number_that_is_constant_within_a_level_has_no_slope_there():
    records = RECORDS.with_columns(size=pl.col("size") * (pl.col("shape") != "round"))
    model = fit(records, predictors=["shape", "size"], interactions="shape:size").model
    rounds, ovals = records.filter(shape="round"), records.filter(shape="oval")
    assert scored(rounds, model)["risk"].to_numpy() == pytest.approx(rounds["y"].mean())
    assert scored(ovals, model)["risk"].to_numpy() == pytest.approx(twin(ovals, ["size"]).predict())
    assert scored(rounds.with_columns(size=1.0), model)["risk"].is_null().all()


def test_a_merged_value_that_no_record_has_is_reported():
    result = fit(RECORDS, predictors="shape", merge={"shape": {"soft": ["oval", "rnd"]}})
    assert result.summary["warnings"] == ["No record has 'rnd', which is merged in 'shape'."]


@pytest.mark.parametrize("firth", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_a_cross_validation_with_barely_more_cases_than_coefficients_finishes(seed, firth):
    generator = np.random.default_rng(seed)
    levels = np.minimum(generator.geometric(0.5, (8, 150)), 4)
    numbers = generator.normal(size=(2, 150))
    log_odds = generator.normal(0, 1.5, (8, 5))[np.arange(8)[:, None], levels].sum(0) + numbers[0]
    table = pl.DataFrame([*levels.astype(str), *numbers])
    table = table.with_columns(y=generator.logistic(size=150) < log_odds - np.median(log_odds) - 1)
    result = fit(table, predictors=table.columns[:-1], folds=10, firth=firth, workers=1)
    assert (
        pl.Series(result.heldout["risk"]).is_between(0, 1).sum() == 150 - result.summary["unseen"]
    )


@pytest.mark.parametrize(
    ("is_blank", "most"),
    [(pl.col("age") > 45, 0.01), (pl.col("age") > 0, 1), (pl.col("y") * pl.col("age") > 45, 0.3)],
)
def test_the_error_on_a_mostly_blank_factor_names_the_remedy(is_blank, most):
    records = RECORDS.with_columns(shape=pl.when(~is_blank).then("shape"))
    with pytest.raises(oddsmill.InputError, match="`not_present='shape'`"):
        fit(records, predictors=["shape", "size"], max_rejected=most)
    records = RECORDS.with_columns(size=pl.when(~is_blank).then("size"))
    with pytest.raises(oddsmill.InputError) as raised:
        fit(records, predictors=["shape", "size"], max_rejected=most)
    assert "not_present" not in str(raised.value)
