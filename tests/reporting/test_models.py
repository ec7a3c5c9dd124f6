"""Odds ratios, curves and headlines of models, and how names and numbers are written."""

import math
import re

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.cli.table_printing import rounded_down
from oddsmill.figures import wording
from oddsmill.reporting.content import cell
from tests import samples
from tests.reporting.conftest import words_of

LONG = "a_very_long_name_for_the_shape_of_the_mass_as_the_radiologist_reported_it"
SHAPE = {"column": LONG, "levels": {"oval": 0, "round": math.log(2), "irregular": math.log(9000)}}
PSA = {"column": "psa", "log": True, "slope": 0.5, "range": [0, 20]}


@pytest.fixture(scope="module")
def fitted():
    generator = np.random.default_rng(0)
    age, shape = generator.uniform(40, 80, 3000), generator.choice(["oval", "round"], 3000)
    risk = 1 / (1 + np.exp(2 - ((age - 60) / 15) ** 2 - (shape == "round")))
    frame = pl.DataFrame({"age": age, "shape": shape, "y": generator.random(3000) < risk})
    return oddsmill.fit(
        frame, outcome="y", predictors=["shape", "age"], spline="age", confidence=0.9
    )


def test_a_fit_states_its_confidence_lists_references_and_does_not_repeat_its_headline(fitted):
    page = oddsmill.report(fitted)
    text, oval = words_of(page), pl.DataFrame(fitted.coefficients).filter(status="reference")
    assert "Intervals are at 90% confidence." in text
    assert f"shape: {oval['level'][0]} 1 (reference) {oval['records'][0]:,}" in text
    assert text.count(page.headlines[0]) == 1


def test_a_model_file_gives_the_ratios_and_bands_of_its_covariance(fitted, tmp_path):
    fitted.model.save(tmp_path / "model.json")
    page = oddsmill.report(tmp_path / "model.json")
    [row] = pl.DataFrame(fitted.coefficients).filter(column="shape", status="estimated").to_dicts()
    low, high = (math.exp(row["coefficient"] + z * row["se"]) for z in (-1.96, 1.96))
    assert f"{row['odds_ratio']:#.3g} ({low:#.3g} to {high:#.3g})" in words_of(page)
    [axes] = page.figures["curve_model_age"].axes
    (ages, ratios), [reference] = axes.lines[0].get_data(), axes.lines[-1].get_xdata()
    records = pl.DataFrame({"age": [reference, *ages], "shape": "oval"})
    risks = oddsmill.score(records, model=fitted.model)["risk"].to_numpy()
    odds = risks / (1 - risks)
    np.testing.assert_allclose(ratios, odds[1:] / odds[0], rtol=1e-6)
    assert np.ptp(axes.collections[0].get_paths()[0].vertices[:, 1]) > np.ptp(ratios)


@pytest.mark.parametrize("has_folder", [True, False])
def test_scores_give_each_model_a_headline_and_its_curves(tmp_path, has_folder):
    models = [
        oddsmill.Model(name=n, intercept=-3, terms=[PSA | {"slope": s}])
        for n, s in (("a", 1), ("b", 0.5))
    ]
    keywords = {"out": tmp_path / "out"} if has_folder else {"details": True}
    run = oddsmill.score(
        pl.DataFrame({"psa": [1.0, 4.0]}), model=models, threshold=1 / 7, **keywords
    )
    page = oddsmill.report([run, models[1]])
    assert [line[:9] for line in page.headlines] == ["a scored ", "b scored "]
    assert page.headlines[0].endswith("flags 500 in every 1,000, at a risk of 14.29% or more.")
    assert list(page.figures) == ["curve_a_psa", "curve_b_psa"]
    psa, ratios = page.figures["curve_b_psa"].axes[0].lines[0].get_data()
    np.testing.assert_allclose(ratios, np.sqrt(psa / 10))
    assert 0.1 < psa[0] < psa[-1] == 20


def test_a_typed_model_keeps_its_levels_and_a_scale_below_1():
    age = {"column": "age", "slope": math.log(1.05), "centre": 62}
    page = oddsmill.report(oddsmill.Model(intercept=-5, terms=[SHAPE, age]))
    [axes] = page.figures["odds_ratios_model"].axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert [label.split(": ")[-1] for label in labels] == ["round", "irregular", "age"]
    assert any(axes.get_xlim()[0] <= tick < 1 for tick in axes.get_xticks())
    assert re.search(
        r"oval 1 \(reference\) .*round 2.00 .*irregular 9,000 age 1.05", words_of(page)
    )


def test_a_curve_with_no_range_is_drawn_where_the_other_variables_are_at_their_references():
    hinge = {"column": "age", "knots": [50], "hinges": [0.1]}
    joint = {"of": [["age", "over 50"], [LONG, "oval"]], "effect": 0.05}
    page = oddsmill.report(oddsmill.Model(intercept=0, terms=[hinge, SHAPE], interactions=[joint]))
    ages, ratios = page.figures["curve_model_age"].axes[0].lines[0].get_data()
    np.testing.assert_allclose(ratios, np.exp(0.15 * np.maximum(ages - 50, 0)))
    assert ages[0] < 50 < ages[-1]
    assert "does not say which values are usual" in page.html


def test_a_second_score_is_in_the_headline_of_a_sweep_and_an_evaluation():
    frame = pl.DataFrame({"a": [0.1, 0.9, 0.2, 0.8], "b": [0.6, 0.9, 0.2, 0.3], "y": [0, 1, 0, 1]})
    options = {"outcome": "y", "scores": ["b", "a"]}
    [line] = oddsmill.report(oddsmill.sweep(frame, thresholds=0.5, **options)).headlines
    assert "In its place, b recalls 500 and finds 250." in line
    lines = oddsmill.report(oddsmill.evaluate(frame, bootstrap=0, **options)).headlines
    assert "a finds 100 of every 100 cancers and b finds 50." in lines[1]


@pytest.mark.parametrize("before", [0, 12, 30])
def test_names_that_differ_still_do_when_shortened(before):
    names = ["x" * before + f"{n}" + "y" * (30 - before) for n in range(8)]
    for some in (names, [*names, names[0].replace("xxxxxxx", "xxxxxxz", 1) + "y"]):
        short = wording.distinct(some, 16)
        assert (len(set(short)), max(map(len, short))) == (len(some), 16)


def test_numbers_have_no_exponent_and_few_digits():
    assert [wording.number(x) for x in (999.96, 1234567.8, 0.00001234, 0.1 + 0.2)] == [
        *("1,000", "1,234,568", "0.0000123", "0.3")
    ]
    assert [wording.setting(x) for x in (0.102, 0.104, 1 / 49, 1e-7)] == [
        *("10.2%", "10.4%", "2.041%", "0.00001%")
    ]
    assert (wording.count(0.00004), cell("n", ".3g")({"n": 1000})) == ("0.00004", "1,000")


def test_a_printed_threshold_gets_more_digits_where_the_risks_lie_close():
    assert rounded_down(2 / 3) == "0.666666"
    assert rounded_down(0.99999995123, slack=1e-9) == "0.999999951"
    assert rounded_down(1234567.0) == "1234560"


def test_the_printed_best_threshold_has_six_digits_and_still_flags_its_record(tmp_path):
    pl.DataFrame({"y": [0, 1], "p": [0.1, 2 / 3]}).write_csv(tmp_path / "a.csv")
    words = "sweep a.csv --outcome y --score p --rud 1 --out out"
    assert " 0.666666 " in samples.command(*words.split(), cwd=tmp_path).stdout
