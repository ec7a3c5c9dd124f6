"""Verdicts against the ranges of Miglioretti and others (AJR 2015), and outliers among readers."""

import re

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import oddsmill
from oddsmill.stats import funnel
from tests.reporting.conftest import words_of

RECALLS, DETECTED = "abnormal_interpretation_rate", "cancer_detection_rate"


def screens(readers):
    """Take each reader's cancers found, false alarms, cancers missed and true negatives."""
    counts = np.ravel(list(readers.values()))
    columns = {
        "reader": np.repeat(list(readers), 4),
        "birads": np.tile([0, 0, 1, 1], len(readers)),
        "cancer_in_window": np.tile([True, False, True, False], len(readers)),
    }
    frame = pl.DataFrame(columns)[np.arange(len(counts)).repeat(counts)]
    same = {"exam_date": pl.date(2020, 1, 1), "exam_type": pl.lit("screening")}
    return frame.with_columns(patient_id=pl.int_range(pl.len()), **same)


def verdicts(result, group):
    rows = pl.DataFrame(result.verdicts).filter(pl.col("group").eq_missing(group))
    return rows.drop("by", "group", "criteria").rows()


@pytest.mark.parametrize(
    ("detected", "recalled", "is_inside"),
    [
        *((60, 2000, True), (60, 2001, False), (59, 1501, False), (60, 299, False)),
        *((45, 1500, True), (44, 1500, False), (40, 300, True), (39, 1201, False)),
        *((25, 500, True), (24, 500, False), (25, 834, False), (39, 499, False)),
    ],
)
def test_the_published_ranges_for_detection_hold_to_their_ends(detected, recalled, is_inside):
    result = oddsmill.audit(screens({"A": (detected, recalled - detected, 0, 10_000 - recalled)}))
    assert verdicts(result, None)[0][:2] == ("uncertain", is_inside)


def test_the_published_ranges_for_sensitivity_and_specificity_hold_to_their_ends():
    points = {(80, 85): 1, (80, 84): 0, (79, 87): 0, (75, 88): 1, (74, 90): 0, (79, 98): 0}
    readers = {f"{a} {b}": (a, 100 - b, 100 - a, b) for a, b in points}
    result = oddsmill.audit(screens(readers), by="reader")
    assert [verdicts(result, name)[1][1] for name in readers] == list(points.values())


def test_a_verdict_needs_volume():
    readers = {
        "good": (300, 2700, 20, 27_000),
        "good, few": (3, 27, 0, 270),
        "eager": (20, 730, 2, 2248),
        "eager, few": (0, 10, 0, 30),
        # No figure is out by itself, but recalling 18% needs 6 cancers in 1,000.
        "unrewarded": (90, 5310, 10, 24_590),
    }
    result = oddsmill.audit(screens(readers), by="reader")
    assert [verdicts(result, name)[0] for name in readers] == [
        ("inside", True, None, None),
        ("uncertain", True, None, None),
        ("outside", False, None, RECALLS),
        ("uncertain", False, None, None),
        ("outside", False, None, None),
    ]
    assert verdicts(result, "eager")[1] == ("outside", False, "specificity", None)
    assert verdicts(result, "eager, few")[1] == ("uncertain", None, None, None)


@pytest.mark.parametrize(("others", "verdict"), [(1, "outside"), (39, "uncertain")])
def test_a_verdict_allows_for_the_number_of_readers(others, verdict):
    chance = stats.binom.sf(241, 1000, 0.2)
    assert (chance < 0.025 / (5 * (others + 1))) == (verdict == "outside")
    readers = {"A": (8, 234, 1, 757)} | {f"B{n}": (1, 9, 0, 90) for n in range(others)}
    assert verdicts(oddsmill.audit(screens(readers), by="reader"), "A")[0][0] == verdict


def test_repeated_screens_of_one_woman_add_no_certainty():
    once = screens({"A": (0, 12, 0, 28), "B": (0, 4, 0, 36)})
    years = [once.with_columns(exam_date=pl.date(2000 + n, 1, 1)) for n in range(10)]
    clustered, independent = (
        oddsmill.audit(pl.concat(years), by="reader", independent=flag) for flag in (False, True)
    )
    assert [verdicts(r, "A")[0][0] for r in (clustered, independent)] == ["uncertain", "outside"]
    assert clustered.funnel["effective_exams"].to_pylist() == pytest.approx([40] * 4)


@pytest.mark.parametrize(("centre", "count"), [(0.1, 400), (0.005, 300), (0.005, 9000), (0.9, 20)])
def test_the_limits_are_those_of_the_exact_binomial_test(centre, count):
    hits, tail = np.arange(count + 1), 0.001
    low, high = funnel.limits(centre, np.array([count]), tail)
    assert ((hits / count < low) == (stats.binom.cdf(hits, count, centre) < tail)).all()
    assert ((hits / count > high) == (stats.binom.sf(hits - 1, count, centre) < tail)).all()
    expected = stats.binomtest(7, count).proportion_ci(1 - 2 * tail)
    assert funnel.exact_interval(np.array(7 / count), count, tail) == pytest.approx(expected)


@pytest.mark.parametrize("tail", [0.125, 0.003, 1e-9])
def test_limits_and_intervals_are_scipys_at_any_count(tail):
    counts = np.geomspace(1, 1e9, 40)
    for share in (0, 1e-7, 0.005, 0.1, 0.5, 0.97, 1):
        hits, close = share * counts, {"rtol": 1e-5, "atol": 1e-12}
        low, high = funnel.exact_interval(np.full(40, share), counts, tail)
        ends = special.betaincinv(hits, counts - hits + 1, tail) if share else 0
        np.testing.assert_allclose(low, ends, **close)
        ends = special.betainccinv(hits + 1, counts - hits, tail) if share < 1 else 1
        np.testing.assert_allclose(high, ends, **close)
        low, high = funnel.limits(share, counts, tail)
        assert ((low <= share) & (share <= high)).all()
        if 0 < share < 1:
            below = special.betaincc(low * counts + 1, counts - low * counts, share)
            above = special.betainc(high * counts, counts - high * counts + 1, share)
            np.testing.assert_allclose([*below[low > 0], *above[high < 1]], tail, rtol=1e-3)


def test_equal_readers_seldom_give_an_outlier():
    generator, tail = np.random.default_rng(0), funnel.tail_for(0.95, 40)
    counts = generator.integers(50, 5000, 40)
    shares = generator.binomial(counts, 0.005, (100, 40)) / counts
    usual = np.array([[funnel.usual_share(own, counts, tail)] for own in shares])
    low, high = funnel.exact_interval(shares, counts, tail)
    assert ((usual < low) | (usual > high)).any(axis=1).sum() <= 0.05 * 100


def test_readers_who_all_differ_are_set_against_their_median():
    shares, counts = np.array([0.05, 0.1, 0.15, 0.3, 0.6]), np.full(5, 1e5)
    assert funnel.usual_share(shares, counts, 0.001) == pytest.approx(0.15)


def test_a_reader_with_most_of_the_volume_does_not_make_the_others_outliers():
    shares, counts = np.array([0.2, *[0.1] * 9]), np.array([30_000, *[1500] * 9])
    assert funnel.usual_share(shares, counts, 0.001) == pytest.approx(0.1)


def test_the_37th_of_40_readers_with_like_names_is_found_and_no_by_is_dropped():
    names = [
        f"Department of Breast Imaging, Dr {n:02d}, consultant radiologist" for n in range(1, 41)
    ]
    readers = dict.fromkeys(names, (4, 46, 1, 449)) | {names[36]: (40, 3460, 2, 1498)}
    row = pl.int_range(pl.len())
    others = {name: pl.format(name + "{}", row % 2) for name in ("site", "shift", "machine")}
    result = oddsmill.audit(screens(readers).with_columns(**others), by=["reader", *others])
    points = pl.DataFrame(result.funnel).filter(by="reader", measure=RECALLS)
    # With that reader pooled in, the usual rate would be 22%, and all the others too low.
    assert points["usual"].to_list() == pytest.approx([0.1] * 40)
    assert points.drop_nulls("outlier").select("group", "outlier").rows() == [(names[36], "high")]

    page = oddsmill.report(result)
    assert f"1 of 40 is clearly outside the acceptable ranges ({names[36]})" in page.headlines[2]
    text = words_of(page)
    assert (
        f"{names[36]} 5,000 70.0% \N{BLACK UP-POINTING TRIANGLE} 8.0 outside (recall too high)"
        in text
    )
    assert all(f"{name} 500 10.0% 8.0 inside, but not surely" in text for name in names[:36])
    assert "machine1" in text
    assert re.search("6 or more 3% to 20% any .* 2.5 to 4 5% to 12% 3% to 8%", text)
    assert "PPV1 Positive predictive value 1" in text
    [axes] = page.figures["audit_by_reader"].axes
    assert axes.lines[1].get_xydata().tolist() == [[pytest.approx(5000), 0.7]]
    assert ["37" in label.get_text() for label in axes.texts] == [True]
    assert "audit_by_machine" in page.figures


def test_hundreds_of_readers_are_all_on_the_page():
    readers = {f"R{n:03d}": (0, 1, 0, 9) for n in range(320)}
    text = words_of(oddsmill.report(oddsmill.audit(screens(readers), by="reader")))
    assert all(f"{name} 10 10.0%" in text for name in readers)


def test_exams_that_are_no_screens_get_outliers_but_no_verdict():
    readers = {"A": (9, 191, 0, 200), "B": (9, 31, 0, 360), "C": (9, 31, 0, 360)}
    result = oddsmill.audit(screens(readers).drop("exam_type"), by="reader")
    found = pl.DataFrame(result.funnel).drop_nulls("outlier").select("group", "exam_type").rows()
    assert (found, result.verdicts.num_rows) == ([("A", "unknown")], 0)
    assert "A (50.0%)" in words_of(oddsmill.report(result))
