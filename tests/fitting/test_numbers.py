"""Which numbers a fit takes, and which of them are categories."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import oddsmill
from tests.fitting.registry import by_level, findings, fit, scored, twin
from tests.samples import command

RECORDS = findings(4000)
EVERY_200TH = pl.int_range(pl.len()) % 200 == 0


def coded(column, code, records=RECORDS):
    return records.with_columns(pl.when(EVERY_200TH).then(code).otherwise(column).alias(column))


def test_a_model_knows_the_span_of_its_training_records_and_half_as_much_again():
    records = RECORDS.with_columns(left=(pl.col("side") == "left").cast(int))
    model = fit(records, predictors=["age", "size", "left"], bands={"age": [50, 65]}).model
    assert (records["age"].min(), records["age"].max()) == (35, 84)
    assert 0 < records["size"].min() < 1 < 61 < records["size"].max() < 66
    assert [term.range for term in model.terms] == [(10, 110), (0, 100), (0, 1.6)]
    new = pl.DataFrame({"age": [999, -1, 60, 60, 99], "size": [9] * 5, "left": [0, 0, 9, 1, 1]})
    assert scored(new, model)["risk"].is_null().to_list() == [True, True, True, False, False]


@pytest.mark.parametrize("bands", [{}, {"age": [50]}])
@pytest.mark.parametrize("code", [999, 99, -1, -9, 9999, 998, -999, 999.9])
def test_a_code_for_a_missing_value_stops_the_fit(code, bands):
    with pytest.raises(
        oddsmill.InputError, match=rf"20 of the rows hold {code},.*`blank=.*`range="
    ):
        fit(coded("age", code), predictors="age", bands=bands)


@pytest.mark.parametrize(
    ("values", "stops"),
    [
        ([0, 1] * 50 + [9], True),
        ([*range(40, 80), 999], True),
        ([*range(40, 80), *[999] * 5, 1965], True),
        ([*range(11), -1, *[-9] * 5], True),
        ([*np.arange(0, 30, 0.1), -1], True),
        (pl.Series([*range(20, 40), 99.9], dtype=pl.Float32), True),
        ([*range(40, 80), *[999] * 5, 950], True),
        ([*range(40, 80), *[-1] * 5, -10], True),
        ([*range(40, 80), 999, 999, 1950], True),
        ([*range(30), *[95, 97, 98] * 3], True),
        ([0, *[1, 2, 3, 4, 5, 6] * 20, *[-1] * 12], True),
        ([*range(18, 91), -1], True),
        ([-2, *[*range(22)] * 5], False),
        ([*[-1, 0, 0, 1, 1, 1, 2, 2, 3] * 20], False),
        ([*range(18, 96), *[99] * 5], False),
        ([*range(40, 81), 99], False),
        ([*range(-5, 5)], False),
        ([*[*range(-5, 6)] * 20, 0.5], False),
        ([*[*range(-5, 6)] * 20, -2.5], False),
        ([*[*range(-8, 3)] * 20, 1.5], False),
        ([*[*range(-5, 6)] * 20, 0.5, *[-99] * 5], True),
        ([*[*range(-5, 6)] * 20, *[0.37] * 40], False),
        ([*[-1, 0, 1] * 20, 0.5], False),
        ([*[0] * 900, *np.arange(0.1, 9, 0.1), *[-1] * 5], True),
        ([*np.arange(0, 30, 0.5).repeat(5), *[-1] * 5], True),
        ([*range(-1, 21)], False),
        ([-1, 1], False),
        ([3, 6, 9], False),
        ([*range(0, 1200, 9)], False),
        ([*np.arange(-3, 3, 0.25)], False),
    ],
)
def test_only_a_code_that_lies_far_from_the_other_values_is_suspect(values, stops):
    values = pl.Series(values, strict=False)
    # Each value once with a case and once without, so that no level fits better than another.
    records = pl.DataFrame({"x": pl.concat([values] * 2), "y": np.repeat([0, 1], len(values))})
    if stops:
        with pytest.raises(oddsmill.InputError, match="often means 'missing'"):
            fit(records, predictors="x")
    else:
        assert fit(records, predictors="x").model.terms[0].slope == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("option", "reason", "ends"),
    [("--blank=age=999", "blank", (10, 110)), ("--range=age=18,100", "out of range", (18, 100))],
)
@pytest.mark.parametrize("described", [["--predictor", "age"], ["--spec", "spec.toml"]])
def test_either_option_gives_the_slope_of_the_real_ages(option, reason, ends, described, tmp_path):
    coded("age", 999).write_csv(tmp_path / "records.csv")
    (tmp_path / "spec.toml").write_text('predictors = ["age"]')
    words = ["fit", "records.csv", "--outcome", "y", *described, option, "--out", "fit"]
    assert command(*words, cwd=tmp_path).returncode == 3
    result = oddsmill.read(tmp_path / "fit")
    [term] = result.model.terms
    assert term.slope == pytest.approx(twin(RECORDS.filter(~EVERY_200TH), ["age"]).params["age"])
    assert (term.range, result.rejected["reason"].to_pylist()) == (ends, [reason] * 20)


def test_a_blank_inside_the_range_stays_one_in_scoring_and_a_factor_takes_blanks_too(tmp_path):
    (tmp_path / "spec.toml").write_text(
        "[predictors.age]\nblank = 99\nrange = [0, inf]\n"
        '[predictors.density]\nblank = [9]\nmissing = "2"\n'
        '[predictors.shape]\nblank = "Round"'
    )
    records = coded("age", 99).with_columns(pl.col("density").replace(4, 9))
    result = fit(records, spec=tmp_path / "spec.toml", max_rejected=0.5)
    assert set(result.rejected["reason"].to_pylist()) == {"blank"}
    clean = RECORDS.filter(~EVERY_200TH, pl.col("shape") != "round")
    expected = twin(
        clean.with_columns(pl.col("density").replace(4, 2)), ["age", "C(density)", "shape"]
    )
    risks = scored(records, result.model)["risk"].drop_nulls().to_numpy()
    assert risks == pytest.approx(expected.predict())


def test_an_update_finds_codes_and_gives_a_range_to_a_model_with_none():
    old = oddsmill.Model.model_validate(
        {"intercept": -3, "terms": [{"column": "age", "slope": 0.03}]}
    )
    with pytest.raises(oddsmill.InputError, match=r"blank={'age': 999}"):
        fit(coded("age", 999), update=old)
    new = fit(coded("age", 999), update=old, blank={"age": 999}).model
    clean = RECORDS.filter(~EVERY_200TH)
    assert scored(clean, new)["risk"].mean() == pytest.approx(clean["y"].mean())
    assert new.terms[0].range == (10, 110)
    assert fit(coded("age", 999), update=new).summary["reasons"][0]["reason"] == "out of range"


def assessed(column):
    cancers = {0: 20, 1: 1, 2: 2, 3: 4, 4: 60, 5: 180}
    rows = [(category, int(n < count)) for category, count in cancers.items() for n in range(200)]
    return pl.DataFrame(rows, [column, "y"], orient="row")


@pytest.mark.parametrize(
    "column", ["birads", "BI-RADS", "assessment", "Final Assessment", "us_birads"]
)
def test_an_assessment_in_whole_numbers_is_a_factor(column, tmp_path):
    assessed(column).write_csv(tmp_path / "records.csv")
    for records in (assessed(column), tmp_path / "records.csv"):
        model = fit(records, predictors=column).model
        assert scored(pl.DataFrame({column: [0, 1]}), model)["risk"].to_list() == pytest.approx(
            [0.1, 0.005]
        )


@pytest.mark.parametrize("way", ["pandas", "arrow", "parquet", "feather", "metadata"])
def test_a_type_that_declares_categories_is_a_factor(way, tmp_path):
    outcomes = [1, 0, 0, 0, 1, 1, 1, 0, 1, 0, 0, 0]
    frame = pl.DataFrame({"grade": np.repeat([1, 2, 3], 4), "y": outcomes}).to_pandas()
    frame = frame.astype({"grade": "category"})
    records = {"pandas": frame, "arrow": pa.table(frame)}.get(way, tmp_path)
    if way == "feather":
        frame.to_feather(tmp_path / "records.feather")
    elif way == "parquet":
        frame.to_parquet(tmp_path / "records.parquet")
    elif way == "metadata":
        noted = {"pandas": pa.table(frame).schema.metadata[b"pandas"].decode()}
        pl.DataFrame(frame.astype(int)).write_parquet(tmp_path / "records.parquet", metadata=noted)
    model = fit(records, predictors="grade").model
    risks = scored(pl.DataFrame({"grade": [1, 2, 3]}), model)["risk"]
    assert risks.to_list() == pytest.approx([0.25, 0.75, 0.25])


def test_a_range_does_not_turn_categories_into_a_slope():
    with pytest.raises(oddsmill.UsageError, match="'birads' holds categories"):
        fit(assessed("birads"), predictors="birads", range={"birads": (0, 5)})


def test_an_open_end_and_a_models_own_range_hide_no_code():
    with pytest.raises(oddsmill.InputError, match="hold 999"):
        fit(coded("age", 999), predictors="age", range={"age": (18, None)})
    with pytest.raises(oddsmill.InputError, match="hold 99,"):
        fit(coded("age", 99), update=fit(RECORDS, predictors="age").model)


def test_levels_that_another_predictor_hides_are_found():
    generator = np.random.default_rng(0)
    grade = generator.integers(3, size=6000)
    other = generator.random(6000) < np.where(grade == 1, 0.8, 0.2)
    cases = generator.logistic(size=6000) < 2 * other - 1.2 * (grade == 1) - 2
    records = pl.DataFrame({"grade": grade, "other": other, "y": cases})
    with pytest.raises(oddsmill.InputError, match="far better as levels"):
        fit(records, predictors=["grade", "other"])


def test_few_whole_numbers_that_fit_far_better_as_levels_stop_the_fit():
    with pytest.raises(oddsmill.InputError, match=r"'grade' holds 6 .*categorical=.*continuous="):
        fit(assessed("grade"), predictors="grade")
    slope = by_level(fit(assessed("grade"), predictors="grade", continuous="grade"))["grade", None]
    assert slope == pytest.approx(twin(assessed("grade"), ["grade"]).params["grade"])


def test_a_slope_that_only_looks_bent_without_the_other_predictors_goes_through():
    generator = np.random.default_rng(0)
    count = generator.integers(4, size=6000)
    other = generator.normal(size=6000) + 2 * (count == 1)
    cases = generator.logistic(size=6000) < 0.3 * count + other - 2
    records = pl.DataFrame({"count": count, "other": other, "y": cases.astype(int)})
    with pytest.raises(oddsmill.InputError, match="far better as levels"):
        fit(records, predictors="count")
    slope = by_level(fit(records, predictors=["count", "other"]))["count", None]
    assert slope == pytest.approx(twin(records, ["count", "other"]).params["count"])


@pytest.mark.parametrize("rows", [500, 40_000])
@pytest.mark.parametrize("extremes", [[1.234e12], [-4.321e6], [-2.2e12, 3.3e13]])
def test_an_extreme_number_is_refused_and_not_left_to_hide_its_slope(rows, extremes):
    generator = np.random.default_rng(5)
    x = generator.normal(size=rows)
    cancer = generator.logistic(size=rows) < x - 1
    x[: len(extremes)], cancer[: len(extremes)] = extremes, np.greater(extremes, 0)
    records = pl.DataFrame({"x": x, "cancer": cancer})
    options = {"outcome": "cancer", "predictors": ["x"], "select": "forward", "quiet": True}
    with pytest.raises(oddsmill.InputError, match="Some numbers in 'x' lie over 400,000 times"):
        oddsmill.fit(records, **options)
    with pytest.warns(oddsmill.SetAsideWarning):
        [term] = oddsmill.fit(records, range={"x": (-10, 10)}, **options).model.terms
    assert term.slope == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("floor", [(0.1, 0.2), (0, 0.01), (0, 3.5e-15)])
def test_varied_numbers_far_above_a_floor_are_fitted(floor):
    generator = np.random.default_rng(5)
    is_raised = generator.random(1000) < 0.04
    x = np.where(is_raised, generator.uniform(5e4, 2e5, 1000), generator.choice(floor, 1000))
    records = pl.DataFrame({"x": x, "y": generator.logistic(size=1000) < x / 1e5 - 1})
    slope = by_level(fit(records, predictors="x"))["x", None]
    assert slope == pytest.approx(twin(records.cast({"y": int}), ["x"]).params["x"])


def test_an_extreme_number_is_refused_among_few_values():
    x = np.append(np.arange(999) % 7, 1.2e12)
    records = pl.DataFrame({"x": x, "y": np.random.default_rng(5).logistic(size=1000) < x - 4})
    with pytest.raises(oddsmill.InputError, match="Some numbers in 'x' lie over"):
        fit(records, predictors="x", continuous="x", select="forward")


def test_extremes_are_judged_among_all_rows_however_they_are_ordered():
    generator = np.random.default_rng(5)
    x, y = generator.normal(size=100_000), generator.random(100_000) < 0.3
    x[-3000:] = generator.normal(1.2e12, 1e10, 3000)
    with pytest.raises(oddsmill.InputError, match="Some numbers in 'x' lie over"):
        fit(pl.DataFrame({"x": x, "y": y}), predictors="x")
    x = np.append(generator.choice([0, 0, 0, 0, 0.001], 50_000), generator.uniform(5, 5e3, 50_000))
    records = pl.DataFrame({"x": x, "y": y})
    slope = by_level(fit(records, predictors="x"))["x", None]
    assert slope == pytest.approx(twin(records.cast({"y": int}), ["x"]).params["x"])


@pytest.mark.parametrize("unit", [1e-9, 1e11])
def test_an_extreme_number_is_refused_in_any_unit(unit):
    generator = np.random.default_rng(5)
    x = np.append(generator.uniform(1, 2, 999), 1.2e8) * unit
    with pytest.raises(oddsmill.InputError, match="Some numbers in 'x' lie over"):
        fit(pl.DataFrame({"x": x, "y": generator.random(1000) < 0.3}), predictors="x")


def test_separation_by_a_number_names_extremes_as_another_cause():
    generator = np.random.default_rng(5)
    x = np.append(generator.normal(size=930), generator.normal(1.2e12, 1e10, 70))
    with pytest.raises(oddsmill.InputError, match="from 'x', unless extreme numbers"):
        fit(pl.DataFrame({"x": x, "y": generator.logistic(size=1000) < x}), predictors="x")
