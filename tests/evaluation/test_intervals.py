"""The score interval of the area, and the limits of what a bootstrap can show."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm
from statsmodels.stats.proportion import proportion_confint

import oddsmill
from tests import samples
from tests.evaluation import twins
from tests.evaluation.populations import area_studies
from tests.evaluation.studies import evaluate, first, labelled

pytestmark = pytest.mark.filterwarnings("ignore::oddsmill.ResultWarning")


@pytest.mark.parametrize("confidence", [0.8, 0.95, 0.999])
@pytest.mark.parametrize(("rows", "prevalence"), [(60, 0.2), (400, 0.05), (200, 0.9)])
def test_roc_and_evaluate_give_the_values_that_the_score_test_accepts(rows, prevalence, confidence):
    y, s = labelled(rows, prevalence=prevalence).select("y", "b").get_columns()
    area, variance = twins.delong(y, s)
    limits = twins.score_interval(area, variance, min(y.sum(), rows - y.sum()), confidence)
    expected = pytest.approx((area, variance**0.5, *limits))
    assert oddsmill.roc(y, s, confidence=confidence).auc == expected
    row = first(evaluate({"y": y, "s": s}, confidence=confidence).auc)
    assert tuple(row[name] for name in ("auc", "se", "low", "high")) == expected
    reversed_ = oddsmill.roc(y, -s, confidence=confidence).auc
    assert (1 - reversed_.high, 1 - reversed_.low) == pytest.approx(limits)


def test_simulate_counts_that_interval():
    studies = pl.DataFrame(area_studies(12, 40, [0.9], 0.5, 200)["replicates"])
    for area, se, covered in studies.select("auc", "auc_se", "coverage").rows():
        low, high = twins.score_interval(area, se**2, 12)
        assert covered == (low <= 0.9 <= high)


@pytest.mark.parametrize(("controls", "b"), [(30, 1), (900, 1), (900, 0.5)])
def test_at_30_cases_and_an_area_of_98_percent_it_is_under_half_as_wide_again(controls, b):
    generator, y, widths = np.random.default_rng(0), np.arange(30 + controls) < 30, []
    for _ in range(800):
        noise = generator.normal(size=len(y))
        _, se, low, high = area = oddsmill.roc(
            y, np.where(y, (norm.ppf(0.98) * np.hypot(1, b) + noise) / b, noise), workers=1
        ).auc
        widths.append([high - low, min(1.96 * se, 1 - area.value) + 1.96 * se])
    assert np.divide(*np.mean(widths, axis=0)) < 1.5


@pytest.mark.parametrize(("cases", "controls"), [(400, 400), (30, 900)])
def test_it_covers_areas_very_near_1(cases, controls):
    found = area_studies(cases, controls, [0.999, 0.9997, 0.9999], 1, 2000)["scenarios"]
    assert min(found["coverage"].to_pylist()) > 0.94


def test_a_rare_flag_that_no_case_happens_to_have_leaves_room_for_it():
    # A flag on 15% of the cases alone has an area of 0.575. One sample of ten in five lacks it.
    area = oddsmill.roc([1] * 10 + [0] * 300, [0] * 310).auc
    assert area.low < 0.5 < 0.575 < area.high < 0.7


def test_a_patient_is_one_member_however_many_records_she_has():
    rows = np.arange(40).repeat(5)
    row = first(evaluate({"y": rows >= 28, "s": rows, "patient_id": rows}).auc)
    assert [row["low"], row["high"]] == pytest.approx(twins.score_interval(1, 0, 12))


def test_the_bootstrap_table_and_the_report_agree_with_the_areas_interval():
    result = evaluate(labelled(300, prevalence=0.04), scores="a", bootstrap=4000)
    area, drawn = first(result.auc), first(result["bootstrap"])
    assert [drawn["low"], drawn["high"]] == pytest.approx([area["low"], area["high"]], abs=0.01)
    assert f"({area['low']:.3f}\xa0to\xa0{area['high']:.3f})" in oddsmill.report(result).html


def test_under_perfect_separation_no_interval_is_without_width():
    table = {"y": np.arange(100) >= 60, "a": np.arange(100), "b": np.arange(100) // 20}
    result = evaluate(table, scores=["a", "b"], bootstrap=100)
    for name in ("auc", "bootstrap", "operating_points", "comparisons"):
        assert all(row["high"] - row["low"] > 0.005 for row in result[name].to_pylist()), name
    assert first(result.comparisons)["pr_high"] > 0
    lows = [proportion_confint(size, size, method="wilson")[0] for size in (40, 60)]
    assert result.operating_points["low"].to_pylist()[:2] == pytest.approx(lows)


def test_ten_cases_put_no_lower_bound_on_the_specificity_at_85_percent_sensitivity():
    y = np.arange(300) < 10
    table = {"y": y, "s": np.random.default_rng(0).normal(2 * y)}
    lows = evaluate(table, bootstrap=200, sensitivity=[0.85, 0.5]).operating_points["low"]
    assert [low > 0 for low in lows.to_pylist()] == [True, False, True]


def test_an_unknown_interval_is_refused():
    with pytest.raises(oddsmill.UsageError, match="score or wald"):
        oddsmill.roc([0, 1], [0, 1], interval="logit")


def test_the_command_takes_the_options_of_intervals(tmp_path):
    records = labelled(300).rename({"patient": "patient_id"})
    records.write_csv(tmp_path / "records.csv")
    words = ["--outcome", "y", "--score", "a", "--interval", "wald", "--independent"]
    done = samples.command(
        "evaluate", "records.csv", *words, "--sampling-weight", "w", "--out", "out", cwd=tmp_path
    )
    assert (done.returncode, done.stderr) == (0, "")
    area = oddsmill.roc(
        records["y"], records["a"], sampling_weight=records["w"], interval="wald"
    ).auc
    assert f"{area.value:.4f} ({area.low:.4f} to {area.high:.4f})" in done.stdout
