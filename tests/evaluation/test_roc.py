import itertools
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import oddsmill
from tests.evaluation import twins

pytestmark = pytest.mark.filterwarnings("ignore::oddsmill.ResultWarning")

SCORES = st.integers(-3, 3).map(float) | st.floats(-1e9, 1e9)
ROWS = st.lists(st.tuples(st.booleans(), SCORES, st.integers(0, 60)), max_size=25)


@given(ROWS, st.floats(0.01, 1))
def test_every_measure_equals_its_definition_and_scikit_learns(rows, max_fpf):
    y, s, w = map(np.array, zip((True, 0.0, 2), (False, 1.0, 2), *rows, strict=True))
    y_all, s_all = y.repeat(w), s.repeat(w)
    area, variance = twins.delong(y_all, s_all)
    for curve in (oddsmill.roc(y, s, w), oddsmill.roc(y_all, s_all)):
        assert curve.auc[:2] == pytest.approx((area, variance**0.5), abs=1e-12)
        assert curve.pr_area == pytest.approx(twins.davis_goadrich(y_all, s_all), abs=1e-11)
        assert curve.average_precision == pytest.approx(
            metrics.average_precision_score(y_all, s_all), abs=1e-12
        )
        least = max_fpf**2 / 2
        assert (1 + (curve.partial_auc(max_fpf) - least) / (max_fpf - least)) / 2 == pytest.approx(
            metrics.roc_auc_score(y_all, s_all, max_fpr=max_fpf), abs=1e-10
        )
        for row in curve.table().to_pylist():
            flagged = s_all >= row["threshold"]
            assert (row["tp"], row["fp"]) == ((flagged & y_all).sum(), (flagged & ~y_all).sum())
        table = curve.table().to_pydict()
        assert np.trapezoid(table["tpf"], table["fpf"]) == pytest.approx(area, abs=1e-12)


def test_the_direction_is_never_guessed():
    with pytest.warns(oddsmill.ResultWarning, match="below 0.5"):
        assert oddsmill.roc([0, 0, 1, 1], [0.9, 0.8, 0.2, 0.1]).auc.value == 0


@pytest.mark.parametrize("outcome", [[1, 0], [0, 1]])
def test_a_tie_counts_as_a_half(outcome):
    assert oddsmill.roc(outcome, [0.5, 0.5]).auc.value == 0.5
    assert oddsmill.roc(outcome, [0.0, -0.0]).auc.value == 0.5


def test_neighbouring_floats_are_no_tie():
    assert oddsmill.roc([0, 1], [0.3, np.nextafter(0.3, 1)]).auc.value == 1


def test_perfect_separation_gives_exactly_one_and_an_interval_inside_the_bounds():
    outcome = [0] * 25 + [1] * 25
    assert oddsmill.roc(outcome, range(50), interval="wald").auc == (1, 0, 1, 1)
    low, _ = twins.score_interval(1, 0, 25)
    assert oddsmill.roc(outcome, range(50)).auc == (1, 0, pytest.approx(low), 1)


def test_a_constant_score_has_the_prevalence_as_its_precision_recall_area():
    curve = oddsmill.roc([1] + [0] * 99, [0.3] * 100)
    assert (curve.pr_area, curve.average_precision) == pytest.approx((0.01, 0.01))


def test_weights_count():
    curve = oddsmill.roc([0, 0, 1, 1], [0.1, 0.5, 0.4, 0.9], weight=[1, 10, 10, 1])
    assert curve.auc.value == pytest.approx(21 / 121)


def test_a_target_on_an_upright_stretch_takes_its_top_despite_rounding():
    # (1 - 0.9) * 100 is just below 10 in floating point.
    curve = oddsmill.roc([1, 0, 1, 0], [4, 3, 2, 1], weight=[1, 10, 1, 90])
    assert curve.sensitivity_at(0.9) == 1
    assert curve.specificity_at(0.5) == 1


@pytest.mark.parametrize(("rows", "share"), [(250_000, 0.5), (3_000_000, 0.01), (300_000, 0.99)])
def test_large_samples_equal_the_rank_formula(rows, share):
    generator = np.random.default_rng(1)
    y = generator.random(rows) < share
    s = generator.normal(y).astype(np.float32)
    ranks, m, n = stats.rankdata(s.astype(float)), y.sum(), (~y).sum()
    of_cases = (ranks[y] - stats.rankdata(s[y].astype(float))) / n
    of_controls = (ranks[~y] - stats.rankdata(s[~y].astype(float))) / m
    se = np.sqrt(of_cases.var(ddof=1) / m + of_controls.var(ddof=1) / n)
    found = oddsmill.roc(y, s, workers=3).auc
    assert found[:2] == pytest.approx((of_cases.mean(), se), rel=1e-11)
    assert found == oddsmill.roc(y, s, workers=1).auc


@pytest.mark.parametrize(
    ("rows", "share"), [(900, 0.01), (20_000, 0.01), (120_000, 0.19), (40_000, 0.5)]
)
@pytest.mark.parametrize("digits", [0, 3, 17])
def test_sorting_and_counting_give_one_curve_that_outlives_its_scores(rows, share, digits):
    generator = np.random.default_rng(3)
    y = generator.random(rows) < share
    s = generator.normal(y).round(digits)
    counted, found = oddsmill.roc(y, s, np.ones(rows)), oddsmill.roc(y, s, workers=2)
    for wrong, side in itertools.product((np.nan, -np.nan, np.inf, -np.inf), (y, ~y)):
        with pytest.raises(oddsmill.InputError, match="1 values of score"):
            oddsmill.roc(y, np.where(np.arange(rows) == side.argmax(), wrong, s), workers=2)
    s[:], y[:] = 0, False
    found = pickle.loads(pickle.dumps(found))
    assert (found.cases, found.controls) == (counted.cases, counted.controls)
    assert found.auc.value == counted.auc.value
    assert found.auc == pytest.approx(counted.auc, rel=1e-12)
    assert found.table() == counted.table()


def test_a_fork_does_not_wait_for_its_parents_threads():
    program = """
import os, signal, numpy as np, oddsmill
rows = np.arange(100_000.0)
area = lambda: oddsmill.roc(rows > 50_000, rows, workers=2).auc.value
area(), area()
if not os.fork():
    signal.alarm(60)
    os._exit(int(7 * area()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "7\n"


def test_an_area_can_be_taken_after_the_main_thread_has_ended():
    program = """
import atexit, threading, numpy as np, oddsmill
rows = np.arange(360_000.0)
def show():
    print(*(oddsmill.roc(rows % n == 0, rows % n < 2, workers=2).auc.value for n in (3, 9)))
show()
atexit.register(show)
threading.Thread(target=lambda: (threading.main_thread().join(), show())).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"0.75 0.9375\n" * 3


@pytest.mark.parametrize(
    "kind",
    [
        list,
        tuple,
        np.array,
        pl.Series,
        pd.Series,
        pa.array,
        lambda values: pa.chunked_array([values[:1], values[1:]]),
        lambda values: np.repeat(values, 2)[::2],
        lambda values: np.array(values, object),
    ],
)
@pytest.mark.parametrize("outcome", [[0, 1, 0, 1], [0.0, 1.0, 0.0, 1.0], ["no", "Yes", "N", "y"]])
def test_any_column_type_will_do(kind, outcome):
    assert oddsmill.roc(kind(outcome), kind([1.0, 2.0, 2.5, 4.0])).auc.value == 0.75


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([0, 0, 1, 1], [0.1, 0.5, np.nan, 0.9]), "1 values of score are null, NaN"),
        (([1] + [0] * 20, [1.0] * 19 + [-np.inf, np.nan]), "2 values of score are null, NaN"),
        (([1] + [0] * 20, [np.nan] + [1.0] * 20), "1 values of score are null, NaN"),
        (([0, 0, 1, 1], [0.1, None, 0.2, np.inf]), "2 values of score"),
        (([0, 0, 1], np.ma.array([1, 2, 3], mask=[0, 1, 0])), "1 values of score"),
        ((np.array([0, np.nan, 1]), [1, 2, 3]), "1 values of outcome"),
        ((np.array([1, 1, 2, 2]), [1, 2, 3, 4]), "holds '1' and '2'. Which value is cancer"),
        (([1, 1], [1, 2]), "2 cases and 0 controls"),
        (([0, 1], [1, 2], [1, 0]), "0 cases and 1 controls"),
        (([0, 1], [1, 2], [0, 0]), "0 cases and 0 controls"),
        (([0, 1], [1, 2], [1, -1]), "negative"),
        (([0, 1], [1, 2], [1, 0.5]), "fractions"),
        (([0, 1], [1, 2], [1, 1e30]), "limit"),
        (([0, 1], [1, 2, 3]), "3 values"),
        (([0, 1], ["a", "b"]), "must hold numbers"),
        (([0, 1], np.ones((2, 2))), "one column"),
        (([], []), "not empty"),
    ],
)
def test_bad_arrays_are_named(arguments, words):
    with pytest.raises(oddsmill.InputError, match=words):
        oddsmill.roc(*arguments)


def test_bootstrap_areas_follow_the_seed_alone_and_spread_as_delong_says():
    generator = np.random.default_rng(2)
    y = generator.random(100_000) < 0.02
    s = generator.normal(y)
    curve = oddsmill.roc(y, s, workers=3)
    areas = curve.bootstrap(2000, seed=5)
    assert areas.std() == pytest.approx(curve.auc.se, rel=0.06)
    assert areas.mean() == pytest.approx(curve.auc.value, abs=curve.auc.se / 10)
    assert (areas[:700] == oddsmill.roc(y, s, workers=1).bootstrap(700, seed=5)).all()
    assert not set(areas) & set(curve.bootstrap(10, seed=6))


def test_a_list_of_mixed_number_types_keeps_its_values():
    for start in (np.int64(0), False, 0):
        assert oddsmill.roc([0, 0, 1, 1], [start, 0.5, 0.4, 0.9]).auc.value == 0.75


@pytest.mark.parametrize("target", [None, [], [0.1, 0.9], 90])
def test_an_operating_point_takes_one_share(target):
    with pytest.raises(oddsmill.UsageError, match="from 0 to 1"):
        oddsmill.roc([0, 1], [0, 1]).sensitivity_at(target)
