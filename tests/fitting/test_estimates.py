import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import oddsmill
from oddsmill.regression import column_summaries, probes
from tests.evaluation.studies import expanded, write_unevenly
from tests.fitting.registry import FROM_R, RECORDED, by_level, findings, fit, scored, twin

RECORDS = findings(3000)
TERMS = {
    "shape": "C(shape, Treatment('oval'))",
    "margin": "C(margin, Treatment('smooth'))",
    "side": "side",
    "density": "C(density, Treatment(2))",
    "age": "age",
    "size": "size",
}


@pytest.mark.parametrize("seed", range(12))
def test_random_designs_equal_statsmodels(seed):
    generator, records = np.random.default_rng(seed), findings(4000, seed)
    columns = generator.permutation(list(TERMS))[: generator.integers(2, 7)].tolist()
    pairs = [tuple(columns[at : at + 2]) for at in range(min(seed % 3, len(columns) - 1))]
    result = fit(
        records,
        predictors=columns,
        categorical=["density"] * ("density" in columns),
        interactions=pairs,
        drop_one=True,
    )
    terms = {":".join(term): ":".join(map(TERMS.get, term)) for term in [*zip(columns), *pairs]}
    expected = twin(records, terms.values())
    table = pl.DataFrame(result.coefficients).filter(status="estimated").sort("coefficient")
    order = np.argsort(expected.params.to_numpy())
    for ours, theirs in (("coefficient", expected.params), ("se", expected.bse)):
        assert table[ours].to_numpy() == pytest.approx(theirs.to_numpy()[order], rel=1e-8)
    assert table["low"].log().to_numpy() == pytest.approx(expected.conf_int()[0].to_numpy()[order])
    assert result.model.provenance["deviance"] == pytest.approx(-2 * expected.llf, rel=1e-12)
    assert result.model.prevalence == records["y"].mean()

    risks, predicted = scored(records, result.model, intervals=True), expected.get_prediction()
    assert risks["risk"].to_numpy() == pytest.approx(predicted.predicted, rel=1e-9)
    bounds = risks.select("risk_low", "risk_high").to_numpy()
    assert bounds == pytest.approx(predicted.conf_int(), rel=1e-8)
    for row in pl.DataFrame(result.terms).drop_nulls().to_dicts():
        smaller = twin(records, [term for name, term in terms.items() if name != row["column"]])
        change, freedom = 2 * (expected.llf - smaller.llf), expected.df_model - smaller.df_model
        assert (row["deviance_change"], row["df"]) == pytest.approx((change, freedom), abs=1e-6)
        assert row["p"] == pytest.approx(stats.chi2.sf(change, freedom), rel=1e-4)


def test_bands_and_merged_levels_equal_columns_made_beforehand(tmp_path):
    merge = {"margin": {"soft": ["Blurred", "lobed"]}}
    options = {"bands": {"age": [50, 65]}, "merge": merge, "interactions": "margin:age"}
    result = fit(RECORDS, predictors=["margin", "age"], out=tmp_path, **options)
    made = RECORDS.with_columns(
        pl.col("margin").replace("lobed", "blurred"),
        band=pl.format("{}{}", pl.col("age") >= 50, pl.col("age") >= 65),
    )
    predicted = twin(made, ["margin * band"]).get_prediction()
    risks = scored(RECORDS, tmp_path / "model.json", intervals=True)
    assert risks["risk"].to_numpy() == pytest.approx(predicted.predicted, rel=1e-9)
    assert risks["risk_high"].to_numpy() == pytest.approx(predicted.conf_int()[:, 1], rel=1e-8)
    assert {("margin", "soft"), ("age", "<50"), ("age", "50 to <65")} <= set(by_level(result))


def test_the_deviance_is_that_of_the_records_however_they_are_grouped():
    grouped = expanded(RECORDS).group_by("shape", "margin", "y").len("w")
    options = {"predictors": ["shape", "margin"], "select": "forward"}
    plain, *others = (
        fit(expanded(RECORDS), **options),
        *(fit(rows, weight="w", **options) for rows in (RECORDS, grouped)),
    )
    for result in others:
        for table in ("coefficients", "selection", "terms"):
            assert result[table].to_pylist() == [
                pytest.approx(row) for row in plain[table].to_pylist()
            ]


def test_a_number_far_from_zero_or_with_an_outlier_is_fitted_exactly():
    expected = by_level(fit(RECORDS, predictors="age"))["age", None]
    moved = RECORDS.with_columns(pl.col("age") + 10**9)
    assert by_level(fit(moved, predictors="age"))["age", None] == pytest.approx(expected, rel=1e-9)
    outlier = pl.concat([RECORDS, RECORDS[:1].with_columns(age=10**7, y=1).cast(RECORDS.schema)])
    assert by_level(fit(outlier, predictors="age"))["age", None] == pytest.approx(
        expected, rel=1e-7
    )


def test_results_do_not_depend_on_workers_files_or_what_is_held(tmp_path, monkeypatch):
    records = findings(150_000).with_columns(pl.col("y") == 1)
    options = {"predictors": list(TERMS), "categorical": "density", "interactions": "side:size"}
    whole = fit(records, workers=1, **options)
    store = write_unevenly(records, tmp_path / "store")
    assert by_level(fit(store, **options)) == pytest.approx(by_level(whole), rel=1e-9)
    monkeypatch.setattr(column_summaries, "HELD_BYTES", 0)
    monkeypatch.setattr(probes, "HELD_BYTES", 1 << 21)
    assert fit(records, workers=5, **options).model == whole.model


def test_firths_estimates_equal_rs_brglm2():
    result = fit(RECORDED, outcome="cancer", predictors=["shape", "age"], firth=True)
    table = pl.DataFrame(result.coefficients).filter(status="estimated")
    for column, expected in FROM_R["firth"].items():
        assert table[column].to_list() == pytest.approx(expected, rel=1e-7)


def test_the_random_intercept_equals_rs_lme4():
    result = fit(RECORDED, outcome="cancer", predictors=["gy2", "age"], radiologist="reader")
    [facts], expected = result.summary["fits"], FROM_R["mixed"]
    assert facts["radiologists"]["sd"] == pytest.approx(expected["sd"], rel=1e-4)
    change = facts["radiologists"]["deviance_change"]
    assert facts["deviance"] - change == pytest.approx(expected["deviance"], abs=1e-6)
    for column in ("coefficient", "se"):
        assert result.radiologist[f"mixed_{column}"].to_pylist() == pytest.approx(
            expected[column], 1e-5
        )
    assert result.radiologist["coefficient"].equals(result.coefficients["coefficient"])


def test_radiologists_who_read_alike_get_no_variance():
    twice = pl.concat(RECORDS.with_columns(reader=pl.lit(name)) for name in "AB")
    [facts] = fit(twice, predictors="age", radiologist="reader").summary["fits"]
    assert (facts["radiologists"]["sd"], facts["radiologists"]["p"]) == (0, 1)


@pytest.mark.parametrize("with_slope", [False, True])
def test_an_update_equals_a_regression_on_the_old_log_odds(with_slope):
    import statsmodels.api as sm

    old = fit(RECORDS, predictors=["shape", "age"], interactions="shape:age").model
    records = findings(2000, seed=1, intercept=-3)
    log_odds = stats.logistic.ppf(scored(records, old)["risk"])
    design = np.column_stack([log_odds**0, log_odds][: 1 + with_slope])
    offset = log_odds * (not with_slope)
    expected = sm.Logit(records["y"].to_numpy(), design, offset=offset).fit(disp=False, tol=1e-13)
    result = fit(records, update=old, update_slope=with_slope)
    assert result.update["se"].to_pylist() == pytest.approx(expected.bse, rel=1e-7)
    assert scored(records, result.model)["risk"].to_numpy() == pytest.approx(
        expected.predict(), 1e-9
    )
    assert (result.model.prevalence, result.model.covariance) == (records["y"].mean(), None)


def test_a_model_file_holds_no_records_and_reads_back_whole(tmp_path):
    sizes = []
    for rows in (1000, 20_000):
        records = findings(rows).with_columns(pl.format("MRN{}", "patient").alias("patient"))
        options = {"predictors": ["shape", "size"], "patient": "patient", "folds": 2}
        model = fit(records, out=tmp_path, **options).model
        text = (tmp_path / "model.json").read_text()
        assert "mrn" not in (text + (tmp_path / "_run.json").read_text()).lower()
        assert (
            oddsmill.Model.load(tmp_path / "model.json") == model == fit(records, **options).model
        )
        sizes.append(text.count(","))
    assert sizes[0] == sizes[1]
    assert json.loads(text)["provenance"]["records"] == 20_000
