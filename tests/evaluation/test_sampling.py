"""Sampling weights, and patients by default."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from scipy import stats
from scipy.special import logit
from sklearn import metrics

import oddsmill
from tests.evaluation import twins
from tests.evaluation.studies import evaluate, expanded, first, labelled, write_unevenly


def sampled(rows, prevalence=0.3):
    weights = np.random.default_rng(1).lognormal(size=rows)
    records = labelled(rows, prevalence=prevalence)
    return records.with_columns(w=weights * np.where(records["y"], 0.7, 6.1))


RECORDS = sampled(900)
Y, A, B, W = (RECORDS[name].to_numpy() for name in ("y", "a", "b", "w"))


def units_of(patient):
    return RECORDS["patient"].to_numpy() if patient else np.arange(len(Y))


def test_curves_equal_scikit_learns():
    result = evaluate(RECORDS, scores=["a", "b"], sampling_weight="w")
    for row, s in zip(result.auc.to_pylist(), (A, B), strict=True):
        expected = {
            "auc": metrics.roc_auc_score(Y, s, sample_weight=W),
            "standardised_partial_auc": metrics.roc_auc_score(Y, s, sample_weight=W, max_fpr=0.1),
            "average_precision": metrics.average_precision_score(Y, s, sample_weight=W),
            "cases": Y.sum(),
        }
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-9)
        curve = oddsmill.roc(Y, s, sampling_weight=W)
        assert curve.auc == tuple(row[name] for name in ("auc", "se", "low", "high"))
        assert curve.pr_area == row["pr_area"]
    fpf, tpf, _ = metrics.roc_curve(Y, B, sample_weight=W)
    point = result.operating_points.to_pylist()[2]
    assert point["sensitivity"] == pytest.approx(np.interp(0.1, fpf, tpf))
    flagged = point["threshold"] <= B
    assert (point["threshold_fp"], point["fp"]) == pytest.approx((W @ (flagged & ~Y), W @ ~Y / 10))


@pytest.mark.parametrize("patient", [None, "patient"])
def test_errors_and_tests_of_areas_are_sandwiches(patient):
    result = evaluate(RECORDS, scores=["a", "b"], sampling_weight="w", patient=patient)
    units = units_of(patient)
    counts = [len(set(units[side])) for side in (Y, ~Y, slice(None))]
    cases, controls, both = (count / (count - 1) for count in counts)

    def variance(sums):
        return np.sum(sums @ sums.T * [[cases, both], [both, controls]])

    (a, of_a), (b, of_b) = (twins.weighted_area(Y, s, W, units) for s in (A, B))
    assert result.auc["se"].to_pylist() == pytest.approx(np.sqrt([variance(of_a), variance(of_b)]))
    statistic = (a - b) ** 2 / variance(of_a - of_b)
    assert first(result.joint_test)["chi_square"] == pytest.approx(statistic)
    assert first(result.comparisons)["p"] == pytest.approx(stats.chi2.sf(statistic, 1))
    assert result.summary["patients"] == (counts[2] if patient else None)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("patient", [None, "patient"])
def test_calibration_equals_statsmodels_overall_and_by_group(patient):
    result = evaluate(RECORDS, scores="a", sampling_weight="w", patient=patient, by="site")
    for row in [first(result.calibration), *result.calibration_by_group.to_pylist()]:
        rows = (RECORDS["site"] == row["group"]).to_numpy() if "group" in row else Y | ~Y
        y, x, w, units = Y[rows] * 1.0, logit(A[rows]), W[rows], units_of(patient)[rows]
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": units, "use_correction": False}}
        factor = np.sqrt(len(set(units)) / (len(set(units)) - 1))
        binomial = {"family": sm.families.Binomial(), "var_weights": w}
        models = {
            "intercept": sm.GLM(y, x**0, offset=x, **binomial),
            "slope": sm.GLM(y, sm.add_constant(x), **binomial),
            "brier": sm.WLS((y - A[rows]) ** 2, x**0, w),
        }
        for name, model in models.items():
            fit = model.fit(**errors)
            expected = pytest.approx((fit.params[-1], factor * fit.bse[-1]), rel=1e-5)
            assert (row[name], row[f"{name}_se"]) == expected, name
        assert (row["observed"], row["expected"]) == pytest.approx((w @ y, w @ A[rows]))
    assert sum(result.calibration_table["records"].to_pylist()) == pytest.approx(W.sum())


def test_weights_that_follow_the_outcome_leave_the_roc_curve_as_sure_as_it_was():
    records = RECORDS.with_columns(w=pl.when("y").then(0.3).otherwise(15.0))
    options = {"scores": ["a", "b"], "bootstrap": 2000}
    weighted, plain = (
        evaluate(records, sampling_weight="w", **options),
        evaluate(records, **options),
    )
    for table, closeness in (("auc", 1e-9), ("comparisons", 1e-9), ("operating_points", 0.08)):
        for column in ("se", "low", "high"):
            expected = pytest.approx(plain[table][column].to_pylist(), rel=closeness)
            assert weighted[table][column].to_pylist() == expected
    # Precision does follow the prevalence.
    counted = expanded(records.with_columns(w=pl.when("y").then(1).otherwise(50)))
    assert first(weighted.auc)["pr_area"] == pytest.approx(
        twins.davis_goadrich(counted["y"], counted["a"])
    )


def test_perfect_separation_is_exact_and_leaves_room_by_the_effective_size():
    size = min(W[side].sum() ** 2 / np.sum(W[side] ** 2) for side in (Y, ~Y))
    low, _ = twins.score_interval(1, 0, size)
    assert oddsmill.roc(Y, Y + A, sampling_weight=W).auc == (1, 0, pytest.approx(low), 1)


def test_the_unit_of_the_weights_does_not_matter():
    options = {"scores": ["a", "b"], "sampling_weight": "w", "bootstrap": 100, "binormal": True}
    small, large = (evaluate(RECORDS.with_columns(w=W * k), **options) for k in (1e-7, 3e6))
    for name in ("auc", "comparisons", "bootstrap", "binormal"):
        assert_frame_equal(pl.DataFrame(small[name]), pl.DataFrame(large[name]))
    assert oddsmill.report(small).headlines == oddsmill.report(large).headlines


def test_binormal_errors_equal_the_jackknifes():
    ratings = np.digitize(A, [0.05, 0.15, 0.35, 0.7])

    def fit(weights):
        found = oddsmill.roc(Y, ratings, sampling_weight=weights).binormal()
        return np.array([[found.a, found.b, found.auc], [found.a_se, found.b_se, found.auc_se]])

    # The infinitesimal jackknife: records of one class and rating differ only by their weights.
    (values, errors), variances = fit(W), 0
    for outcome, rating in set(zip(Y, ratings, strict=True)):
        cell = (outcome == Y) & (ratings == rating)
        slopes = (fit(W * (1 + 1e-3 * cell))[0] - values) / (1e-3 * W[cell].sum())
        variances += slopes**2 * np.sum(W[cell] ** 2)
    assert errors == pytest.approx(np.sqrt(variances), rel=0.02)


def test_a_weighted_bootstrap_spreads_as_the_sandwich_says():
    curve = oddsmill.roc(Y, A, sampling_weight=W)
    assert curve.bootstrap(2000).std() == pytest.approx(curve.auc.se, rel=0.07)


def test_results_do_not_depend_on_files_or_workers(tmp_path):
    records = sampled(30_000, prevalence=0.05)
    options = {"outcome": "y", "scores": ["a", "b"], "by": "site", "sampling_weight": "w"}
    options |= {"patient": "patient", "bootstrap": 101}
    whole = oddsmill.evaluate(records, workers=1, **options)
    split = oddsmill.evaluate(write_unevenly(records, tmp_path / "store"), workers=5, **options)
    assert [name for name, table in whole.items() if not table.equals(split[name])] == []


def test_the_bootstrap_of_many_patients_in_the_order_of_their_risks_equals_obuchowskis_error():
    patients = (
        labelled(30_000, prevalence=0.5).sort("a").with_columns(patient_id=pl.int_range(30_000))
    )
    result = evaluate(pl.concat([patients] * 3), scores="a", bootstrap=1000)
    area, drawn = first(result.auc), first(result["bootstrap"])
    assert area["se"] == pytest.approx(oddsmill.roc(patients["y"], patients["a"]).auc.se)
    assert drawn["se"] == pytest.approx(area["se"], rel=0.07)


def test_a_repeating_patient_id_is_used_unless_the_records_are_called_independent():
    records = RECORDS.rename({"patient": "patient_id"})
    y, s, ids = records.select("y", "a", "patient_id")
    errors = [first(evaluate(records, scores="a", independent=x).auc)["se"] for x in (False, True)]
    assert errors == pytest.approx(np.sqrt([twins.obuchowski(y, s, s, ids), twins.delong(y, s)[1]]))


@pytest.mark.parametrize(
    ("weights", "error", "words"),
    [
        ({"weight": [1, 1, 50, 50]}, oddsmill.InputError, "50 for every control.*sampling.weight"),
        ({"weight": [1] * 4, "sampling_weight": [1] * 4}, oddsmill.UsageError, "not both"),
        ({"sampling_weight": [1, 1, -1, 1]}, oddsmill.InputError, "negative"),
        ({"sampling_weight": [0, 0, 1, 1]}, oddsmill.InputError, "0 cases"),
        ({"sampling_weight": [1e-9, 1e-9, 1e9, 1]}, oddsmill.InputError, "too far above"),
    ],
)
def test_wrong_weights_stop_roc_and_evaluate(weights, error, words):
    table = {"y": [1, 1, 0, 0], "s": [4, 2, 3, 1], **weights}
    with pytest.raises(error, match=words):
        oddsmill.roc(table["y"], table["s"], **weights)
    with pytest.raises(error, match=words):
        evaluate(table, **{name: name for name in weights})


@pytest.mark.parametrize(("last", "patients"), [(0, 239), (239, None), (None, None)])
def test_one_repeated_id_is_found_in_the_last_of_many_files(last, patients, tmp_path):
    records = labelled(240, prevalence=0.3).with_columns(patient_id=pl.Series([*range(239), last]))
    for number, part in enumerate(records.iter_slices(20)):
        # Files of unlike columns never share a partition.
        part.with_columns(**{f"x{number}": 0}).write_parquet(tmp_path / f"{number:02}.parquet")
    result = oddsmill.evaluate(tmp_path, outcome="y", scores="a")
    assert result.summary["patients"] == patients
