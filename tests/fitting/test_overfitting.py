"""`ridge=` and `optimism=`, against glmnet, rms and plain loops."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import oddsmill
from oddsmill.regression.sample import SampleDesign
from oddsmill.results.reading import read_result
from tests.evaluation.studies import write_unevenly
from tests.fitting import twins
from tests.fitting.registry import RECORDED, REFERENCES, by_level, findings, fit, scored
from tests.samples import command

FROM_R = json.loads((REFERENCES / "overfitting.json").read_text())
MODEL = {"outcome": "cancer", "predictors": ["shape", "age", "gy2"], "interactions": "shape:age"}
SHAPES = ("irregular", "rare", "round")
IN_R = [("(intercept)", None), *(("shape", shape) for shape in SHAPES), ("age", None)]
IN_R += [("gy2", None), *(("shape:age", shape) for shape in SHAPES)]

PATIENTS, NAMES = 120, ["a", "b", "c", "d"]
_generator = np.random.default_rng(3)
IDS = np.sort(np.append(np.arange(PATIENTS), _generator.integers(PATIENTS, size=180)))
X = _generator.normal(size=(PATIENTS, 5))[IDS] + 0.5 * _generator.normal(size=(300, 5))
X[:, 0] = 1
Y = (_generator.logistic(size=PATIENTS)[IDS] < X @ [-0.8, 0.9, 0.35, 0.2, 0]).astype(int)
VISITS = pl.DataFrame(X[:, 1:], NAMES).with_columns(y=Y, patient_id=IDS)
PENALTIES = [10, 5, 2, 1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 5e-3, 2e-3, 1e-3, 5e-4, 2e-4, 1e-4, 5e-5]


def in_rs_order(result, column="coefficient"):
    return [by_level(result, column)[key] for key in IN_R]


def column(result, table, name):
    return result[table][name].to_pylist()


def resamples(units, count, seed):
    for number in range(1, count + 1):
        drawn = np.random.default_rng([seed, number]).integers(
            units.max() + 1, size=units.max() + 1
        )
        yield np.concatenate([np.flatnonzero(units == unit) for unit in sorted(drawn)])


def copies(rows):
    """Number the patients of a resample, with each copy a patient of its own."""
    return np.cumsum(np.isin(rows, np.unique(IDS, return_index=True)[1])) - 1


def auto(rows, entry, seed):
    """Return the log-odds of all records, under the model that some rows give."""
    x, y = X[rows], Y[rows]
    folds = twins.deal(copies(rows), y, seed)
    penalty = PENALTIES[twins.held_out_deviances(x, y, folds, PENALTIES, entry).argmin()]
    chosen = twins.forward(x, y, entry) if entry else slice(None)
    return X[:, chosen] @ twins.ridge(x[:, chosen], y, penalty)


@pytest.mark.parametrize("at", range(3))
@pytest.mark.parametrize("weight", [None, "weight", "sampling_weight"])
def test_ridge_gives_glmnets_coefficients_despite_separation(at, weight):
    records = RECORDED.with_columns(w=1 + pl.int_range(1, pl.len() + 1) % 3)
    result = fit(records, **MODEL, ridge=FROM_R["penalties"][at], **{weight: "w"} if weight else {})
    expected = FROM_R["weighted" if weight else "glmnet"][at]
    assert in_rs_order(result) == pytest.approx(expected, rel=1e-6, abs=1e-9)


def test_ridge_has_the_errors_of_rms_and_no_wald_tests():
    result = fit(RECORDED, **MODEL, ridge=0.05)
    assert in_rs_order(result, "se") == pytest.approx(FROM_R["se"], rel=1e-6)
    assert {*column(result, "coefficients", "p"), *column(result, "terms", "wald_p")} == {None}
    assert result.model.provenance.items() >= {"method": "ridge", "penalty": 0.05}.items()


def test_clustered_errors_take_the_penalty_as_a_prior():
    result, b = fit(VISITS, predictors=NAMES, ridge=0.1), twins.ridge(X, Y, 0.1)
    scores = np.array([(Y - special.expit(X @ b))[id == IDS] @ X[id == IDS] for id in set(IDS)])
    bread = np.linalg.inv(twins.information(X, b) + twins.prior(X, 0.1))
    meat = scores.T @ scores * PATIENTS / (PATIENTS - 1) * 299 / 295 + twins.prior(X, 0.1)
    assert np.array(result.model.covariance.matrix) == pytest.approx(bread @ meat @ bread, rel=1e-6)
    size = np.trace(bread @ twins.information(X, b))
    assert result.model.provenance["effective_coefficients"] == pytest.approx(size)


def test_each_part_of_a_spline_is_standardised_and_none_is_tested():
    result = fit(VISITS, predictors="a", spline={"a": [-1, 0, 1]}, ridge=0.02)
    cubes = np.maximum(X[:, 1:2] - [-1, 0, 1], 0) ** 3
    expected = twins.ridge(np.column_stack([X[:, :2], cubes @ [1, -2, 1] / 4]), Y, 0.02)
    assert column(result, "coefficients", "coefficient") == pytest.approx(expected)
    assert column(result, "terms", "nonlinear_p") == [None]
    assert "penalty of 0.02" in oddsmill.report(result).html


def test_a_penalty_of_zero_is_none():
    assert fit(VISITS, predictors=NAMES, ridge=0).model == fit(VISITS, predictors=NAMES).model


def test_collinear_numbers_share_an_effect_and_a_constant_has_none():
    records = VISITS.with_columns(twice=2 * pl.col("a") + 7, same=3.5)
    result = fit(records, predictors=["a", "twice"], ridge=0.1)
    intercept, slope = twins.ridge(X[:, :2], Y, 0.05)
    expected = [intercept - 7 * slope / 4, slope / 2, slope / 4]
    assert column(result, "coefficients", "coefficient") == pytest.approx(expected)
    with pytest.raises(oddsmill.InputError, match="'same' does not vary"):
        fit(records, predictors=["a", "same"], ridge=0.1)


def test_ridge_sets_aside_a_combination_that_it_never_saw():
    records = findings(400)
    is_seen = (pl.col("shape") != "round") | (pl.col("side") != "right")
    options = {"predictors": ["shape", "side"], "interactions": "shape:side", "ridge": 0.01}
    model = fit(records.filter(is_seen), **options).model
    assert scored(records, model)["risk"].count() == len(records.filter(is_seen))


@pytest.mark.parametrize("entry", [None, 0.1])
def test_auto_takes_the_least_held_out_deviance_and_selects_in_each_fold(entry):
    options = {"select": "forward", "entry": entry} if entry else {}
    result = fit(VISITS, predictors=NAMES, ridge="auto", seed=4, **options)
    folds = twins.deal(IDS, Y, 4)
    expected = twins.held_out_deviances(X, Y, folds, PENALTIES, entry)
    assert column(result, "ridge", "penalty") == PENALTIES
    assert column(result, "ridge", "deviance") == pytest.approx(expected, rel=1e-7)
    assert np.flatnonzero(column(result, "ridge", "chosen")).tolist() == [expected.argmin()]
    risks = special.expit(auto(np.arange(300), entry, 4))
    assert scored(VISITS, result.model)["risk"].to_numpy() == pytest.approx(risks)


def test_each_outer_fold_chooses_its_own_penalty():
    heldout = pl.DataFrame(fit(VISITS, predictors=NAMES, ridge="auto", folds=2).heldout)
    for is_held in (heldout["fold"].to_numpy() == fold for fold in (1, 2)):
        risks = special.expit(auto(np.flatnonzero(~is_held), None, 0))
        assert heldout["risk"].to_numpy()[is_held] == pytest.approx(risks[is_held])


@pytest.mark.parametrize("units", ["records", "patients"])
def test_optimism_is_that_of_rms_on_the_same_draws(monkeypatch, units):
    expected = FROM_R[units]
    draws = [np.array(list(times), np.uint8) for times in expected["times"]]
    monkeypatch.setattr(SampleDesign, "replicate", lambda self, n: self._subset(draws[n - 1]))
    records = RECORDED.with_columns(patient_id=pl.int_range(pl.len()) // 3)
    options = {"predictors": ["reader", "grade", "age", "gy2"], "independent": units == "records"}
    result = fit(records, outcome="cancer", optimism=len(draws), **options)
    for name in ("apparent", "corrected"):
        assert column(result, "optimism", name) == pytest.approx(expected[name], abs=2e-5)


def test_replicates_repeat_selection_on_records():
    def build(rows):
        chosen = twins.forward(X[rows], Y[rows], 0.05)
        return X[:, chosen] @ twins.ridge(X[rows][:, chosen], Y[rows])

    options = {"select": "forward", "entry": 0.05, "independent": True}
    result = fit(VISITS, predictors=NAMES, optimism=20, seed=9, **options)
    expected = twins.corrected(Y, resamples(np.arange(300), 20, 9), build)
    assert column(result, "optimism", "corrected") == pytest.approx(expected)


def test_replicates_draw_whole_patients_and_choose_their_own_penalty():
    result = fit(VISITS, predictors=NAMES, ridge="auto", optimism=4, seed=2)
    expected = twins.corrected(Y, resamples(IDS, 4, 2), lambda rows: auto(rows, None, 2))
    assert column(result, "optimism", "corrected") == pytest.approx(expected)
    assert result.model == fit(VISITS, predictors=NAMES, ridge="auto", seed=2).model


@pytest.mark.parametrize("sampled", [False, True])
def test_a_replicate_selects_as_a_fit_would_with_each_copy_a_patient(sampled):
    weights = 1 + sampled * (IDS % 3)
    records = VISITS.with_columns(w=weights)
    options = {"predictors": NAMES, "select": "forward", "entry": 0.1}
    options |= {"sampling_weight": "w"} if sampled else {}

    def brier(model, rows):
        squares = (scored(VISITS, model)["risk"].to_numpy() - Y) ** 2
        return np.average(squares[rows], weights=weights[rows])

    gaps = []
    for rows in resamples(IDS, 6, 0):
        model = fit(records[rows].with_columns(patient_id=copies(rows)), **options).model
        gaps.append(brier(model, rows) - brier(model, slice(None)))
    found = fit(records, optimism=6, **options)["optimism"].to_pylist()[2]
    assert found["optimism"] == pytest.approx(np.mean(gaps))
    assert found["monte_carlo_se"] == pytest.approx(stats.sem(gaps))


def test_the_corrected_slope_under_auto_is_that_on_new_records():
    generator, gaps = np.random.default_rng(1), []
    x = generator.normal(size=(22_400, 14))
    y = generator.logistic(size=len(x)) < x[:, :4].sum(axis=1) / 2 - 1.5
    records = pl.DataFrame(x).with_columns(y=y)
    for part in records[:2400].iter_slices(400):
        result = fit(part, predictors=records.columns[:-1], ridge="auto", optimism=8)
        log_odds = special.logit(scored(records[2400:], result.model)["risk"].to_numpy())
        gaps.append(
            column(result, "optimism", "corrected")[1] - twins.measures(log_odds, y[2400:])[1]
        )
    # With a record's copies kept in one fold, the gap is about 0.5.
    assert abs(np.mean(gaps)) < 0.2


def test_rows_that_count_records_are_resampled_record_by_record():
    records, options = findings(500), {"predictors": ["shape", "margin"], "optimism": 150}
    counted = records.group_by("shape", "margin", "y", maintain_order=True).len()
    one, other = fit(records, **options), fit(counted, weight="len", **options)
    for plain, weighted in zip(
        one["optimism"].to_pylist(), other["optimism"].to_pylist(), strict=True
    ):
        assert weighted["apparent"] == pytest.approx(plain["apparent"])
        assert abs(weighted["optimism"] - plain["optimism"]) < 4 * plain["monte_carlo_se"]
        assert weighted["monte_carlo_se"] == pytest.approx(plain["monte_carlo_se"], rel=0.3)


def test_neither_workers_nor_files_change_the_result(tmp_path):
    options = {"predictors": NAMES, "ridge": "auto", "optimism": 3}
    write_unevenly(VISITS.cast({"y": pl.Boolean}), tmp_path / "store")
    one, many = (fit(tmp_path / "store", workers=workers, **options) for workers in (1, 3))
    assert one["optimism"].equals(many["optimism"])
    whole = column(fit(VISITS, **options), "optimism", "corrected")
    assert column(one, "optimism", "corrected") == pytest.approx(whole, rel=1e-9)


def test_replicates_that_go_wrong_are_counted():
    is_rare = np.isin(np.arange(60), [0, 30])
    records = pl.DataFrame({"kind": np.where(is_rare, "rare", "usual"), "y": np.arange(60) < 3})
    result = fit(records.with_columns(a=X[:60, 1]), predictors=["kind", "a"], optimism=60)
    drawn = list(resamples(np.arange(60), 60, 0))
    fitted = [rows for rows in drawn if (rows < 3).any()]
    notes = " ".join(result.summary["notes"])
    assert f" {60 - len(fitted)} could not be fitted" in notes
    assert f" {sum(not is_rare[rows].any() for rows in fitted)} lacked a level" in notes
    assert "met separation" in notes
    assert column(result, "optimism", "replicates")[0] == len(fitted)


def test_a_model_of_no_terms_has_no_slope():
    result = fit(VISITS, predictors="d", select="forward", entry=1e-9, optimism=3)
    area, slope, _ = result["optimism"].to_pylist()
    assert (area["corrected"], slope["apparent"], slope["corrected"]) == (0.5, None, None)
    assert "0.500 is to be expected" in oddsmill.report(result).html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ridge": -1}, "auto, or a number"),
        ({"ridge": float("nan")}, "auto, or a number"),
        ({"ridge": True}, "auto, or a number"),
        ({"ridge": "best"}, "auto, or a number"),
        ({"optimism": 0}, "from 1 to 10,000"),
        ({"ridge": 1, "firth": True}, "does not go with Firth's"),
        ({"ridge": 1, "radiologist": "side"}, "does not go with `ridge=`"),
        ({"ridge": "auto", "weight": "w"}, "needs `patient=`"),
        ({"optimism": 5, "update": "model.json", "predictors": None}, "does not go with"),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    with pytest.raises(oddsmill.UsageError, match=message):
        fit(findings(100), **{"predictors": "age", **options})


def test_the_command_and_the_report_show_both(tmp_path):
    VISITS.write_parquet(tmp_path / "visits.parquet")
    words = ["--outcome", "y", "--predictor", "a", "--ridge", "auto", "--optimism", "2"]
    printed = command("fit", tmp_path / "visits.parquet", *words, "--out", tmp_path / "fit").stdout
    result = read_result(tmp_path / "fit")
    penalty, area = result.model.provenance["penalty"], column(result, "optimism", "corrected")[0]
    assert f"Penalty {penalty:g}, by cross-validation" in printed
    assert f"{area:.4f}" in printed
    page = oddsmill.report(tmp_path / "fit").html
    assert f"penalty of {penalty:g}, chosen" in page
    assert f"{area:.3f} is to be expected" in page
