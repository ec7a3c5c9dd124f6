"""Studies from records, and the sizes of validation studies."""

import json
import sqlite3
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit

import oddsmill
from oddsmill import InputError
from oddsmill.kernels.study_measures import CASES
from oddsmill.reporting import simulated
from oddsmill.results import journal
from oddsmill.simulation import sampling, simulate_sweep
from tests import samples
from tests.simulation import twins
from tests.simulation.test_sweep import strays


def model_of(intercept, **slopes):
    terms = [{"column": column, "slope": slope} for column, slope in slopes.items()]
    return oddsmill.Model(intercept=intercept, prevalence=0.15, terms=terms)


def make_records(rows=6000):
    """A patient's records are much alike, and so are their outcomes."""
    generator = np.random.default_rng(1)
    patients = generator.integers(rows // 3, size=rows)
    x, w = generator.normal(size=(2, rows))[:, patients] + 0.3 * generator.normal(size=(2, rows))
    cancer = generator.random(rows)[patients] < expit(-2.2 + x + 0.6 * w)
    density = np.where(w > 0.5, "dense", "fatty")
    return pl.DataFrame({"who": patients, "x": x, "w": w, "density": density, "cancer": cancer})


RECORDS = make_records()
MODEL, OTHER, TRUTH = (
    model_of(-2.0, x=1.2),
    model_of(-2.0, x=1.0, w=0.2),
    model_of(-2.2, x=1, w=0.6),
)
X, W, CANCER = (RECORDS[name].to_numpy() for name in ("x", "w", "cancer"))
RISKS, OTHERS, TRUE = expit(-2 + 1.2 * X), expit(-2 + X + 0.2 * W), expit(-2.2 + X + 0.6 * W)
DENSE = {"dense": {"column": "density", "levels": "Dense", "factors": 4}}


def simulate(own=None, options=None, pair=False, **keys):
    first = {"model": MODEL, "records": RECORDS} | (own or {})
    grid = {"classifiers": {"m": first}, "records": 800, "rud": 0.25, "replicates": 200}
    if pair:
        grid["classifiers"]["o"] = first | {"model": OTHER}
        grid["pairs"] = [{"first": "m", "second": "o"}]
    return oddsmill.simulate_sweep(grid | keys, quiet=True, **options or {})


def rows(*arguments, **keys):
    return simulate(*arguments, **keys).scenarios.to_pylist()


@pytest.mark.parametrize("patient", [None, "who"])
@pytest.mark.parametrize("outcomes", [{"truth": TRUTH}, {"outcome": "cancer"}])
def test_studies_are_distributed_as_in_a_plain_loop(outcomes, patient):
    own, generator = outcomes | {"patient": patient}, np.random.default_rng(0)
    drawn = simulate(own, {"per_replicate": True}, pair=True, replicates=1500).replicates
    order = np.argsort(RECORDS["who"].to_numpy(), kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(RECORDS["who"].to_numpy()[order])) + 1)
    plain, truth = [], CANCER if "outcome" in own else TRUE
    for _ in range(300):
        chosen, units = generator.integers(6000, size=800), None
        if patient:
            women = [
                groups[n]
                for n in generator.integers(len(groups), size=round(800 * len(groups) / 6000))
            ]
            chosen = np.concatenate(women)
            units = np.arange(len(women)).repeat([len(own) for own in women])
        y = generator.random(len(chosen)) < truth[chosen]
        plain.append(twins.validation(RISKS[chosen], OTHERS[chosen], y, units, 0.2))
    for column in pl.DataFrame(plain).cast(pl.Float64):
        ours = pl.DataFrame(drawn).filter(scenario=2 if "difference" in column.name else 0)
        assert stats.ks_2samp(column.round(9), ours[column.name].round(9)).pvalue > 2e-4, (
            column.name
        )


def test_the_best_cut_parts_no_records_of_one_risk():
    own = {"records": pl.DataFrame({"x": [-1.0, 1.0]})}
    drawn = simulate(own, {"per_replicate": True}, records=30, thresholds=0.1).replicates
    upper = pl.DataFrame(drawn).filter(pl.col("best_threshold") > 0.1)
    assert upper.height > 100
    assert upper["best_fpf"].to_list() == pytest.approx(upper["fpf"].to_list())


def expected(weights, true, risks):
    """Return the population's measures, for risks as they are used."""
    cases, controls, flagged = weights * true, weights * (1 - true), risks >= 0.2
    order, x = np.argsort(risks), logit(risks)
    below = controls[order].cumsum() - controls[order] / 2

    def scores(line):
        residuals = cases - weights * expit(line[0] + line[1] * x)
        return residuals.sum(), residuals @ x

    return {
        "auc": cases[order] @ below / cases.sum() / controls.sum(),
        "tpf": cases @ flagged / cases.sum(),
        "fpf": controls @ flagged / controls.sum(),
        "net_benefit": (cases - controls / 4) @ flagged / weights.sum(),
        "observed_over_expected": cases.sum() / (weights @ risks),
        "slope": optimize.fsolve(scores, [0, 1])[1],
    }


def test_every_shift_has_the_exact_values_of_its_definition():
    keys = {"true_intercepts": [0, -0.5], "true_slopes": [1, 0.7], "reweightings": DENSE}
    keys |= {"assumed_prevalences": ["training", "true"], "records": 20_000}
    table = rows({"truth": TRUTH}, **keys) + rows({"truth": TRUTH}, true_prevalences=0.4, **keys)
    assert len(table) == 32
    for row in table:
        true = expit(row["true_intercept"] + row["true_slope"] * logit(TRUE))
        weights = np.where((W > 0.5) & (row["reweighting"] == "dense"), 4.0, 1)
        if row["set_prevalence"]:
            cases, controls = (w * s / (w @ s) for w, s in [(weights, true), (weights, 1 - true)])
            weights = 0.4 * cases + 0.6 * controls
            true = 0.4 * cases / weights
        assert row["true_prevalence"] == pytest.approx(weights @ true / weights.sum())
        risks = expit(logit(RISKS) + logit(row["assumed_prevalence"]) - logit(0.15))
        for name, value in expected(weights, true, risks).items():
            assert row[f"{name}_exact"] == pytest.approx(value, rel=2e-5), name
    assert strays(table) == []


def test_scaling_is_right_for_a_new_prevalence_and_wrong_for_a_new_case_mix():
    high = {"high": {"column": "above", "levels": True, "factors": 20}}
    own = {"derive": {"above": "x > 1"}}
    keys = {"training_prevalences": RISKS.mean(), "assumed_prevalences": "true"}
    same, shifted = rows(own, true_prevalences=0.35, reweightings=high, **keys)
    assert same["observed_over_expected_exact"] == pytest.approx(1, abs=1e-5)
    assert same["utility_lost_per_1000_exact"] == pytest.approx(0, abs=1e-9)
    assert shifted["observed_over_expected_exact"] < 0.8
    assert shifted["utility_lost_per_1000_exact"] > 1


def test_the_operating_point_is_that_of_score():
    [row] = rows({"outcome": "cancer"}, assumed_prevalences=0.3)
    scored = oddsmill.score(RECORDS, model=MODEL, prevalence=0.3, scaling="formula", rud=0.25)
    flagged = scored["flagged"].to_numpy()
    assert row["tpf_exact"] == pytest.approx(flagged[CANCER].mean(), abs=1e-12)
    assert row["fpf_exact"] == pytest.approx(flagged[~CANCER].mean(), abs=1e-12)


def test_intervals_cover_for_whole_patients_at_another_prevalence():
    own = {"outcome": "cancer", "patient": "who"}
    one, _, pair = table = rows(
        own, pair=True, true_prevalences=0.25, records=2500, replicates=1500
    )
    assert strays([{k: v for k, v in row.items() if "slope" not in k} for row in table]) == []
    covered = [one[f"{name}coverage"] for name in ("", "slope_", "observed_over_expected_")]
    assert [*covered, pair["difference_coverage"]] == pytest.approx([0.95] * 4, abs=0.02)


def test_a_column_of_weights_is_as_good_as_repeated_records():
    counted = RECORDS.with_columns(n=pl.col("who") % 3)
    repeated = counted.select(pl.all().gather(np.arange(6000).repeat(counted["n"])))
    [whole] = rows({"records": repeated})
    [weighed] = rows({"records": counted, "weight": "n"})
    _, reweighed = rows({"records": counted}, reweightings={"n": {"column": "n"}})
    for name in ("true_prevalence", "auc_exact", "tpf_exact"):
        assert [weighed[name], reweighed[name]] == pytest.approx([whole[name]] * 2)


@pytest.mark.parametrize("own", [{}, {"outcome": "cancer"}, {"patient": "who"}])
def test_a_large_store_gives_one_sample_from_any_source_and_split(own, tmp_path):
    own = own | {"most_records": 1000}
    (tmp_path / "parts").mkdir()
    for number, part in enumerate(RECORDS.iter_slices(700)):
        part.write_parquet(tmp_path / "parts" / f"{number}.parquet")
    RECORDS.write_csv(tmp_path / "all.csv")
    whole = simulate(own, {"workers": 1})
    assert 990 <= whole.summary["pools"][0]["held"] <= 1000
    assert "a random" in whole.summary["notes"][0]
    assert (
        simulate(own | {"records": tmp_path / "parts"}, {"workers": 3}).scenarios == whole.scenarios
    )
    if "patient" not in own:  # Ids that are text have other keys.
        assert simulate(own | {"records": tmp_path / "all.csv"}).scenarios == whole.scenarios
    mean, error = (CANCER.mean(), 1e-12) if "outcome" in own else (RISKS.mean(), 0.03)
    assert whole.scenarios["true_prevalence"][0].as_py() == pytest.approx(mean, abs=error)


def test_a_database_is_records_too_and_rows_set_aside_are_listed(tmp_path):
    with sqlite3.connect(tmp_path / "a.db") as database:
        database.execute("create table exams (x real)")
        database.executemany("insert into exams values (?)", [(None,), *((x,) for x in X)])
    database.close()
    own = {"records": f"sqlite:///{tmp_path}/a.db", "query": "select x from exams"}
    with pytest.warns(oddsmill.SetAsideWarning, match="1 of 6,001 rows"):
        result = simulate(own)
    assert result["rejected"]["row"].to_pylist() == [0]
    assert result.scenarios == simulate().scenarios


def test_a_scenario_does_not_depend_on_its_neighbours():
    more = {"reweightings": DENSE, "true_slopes": [1, 0.5], "thresholds": [0.2, 0.05]}
    assert rows(**more)[0] == rows(thresholds=0.2)[0]


@pytest.mark.parametrize("changes", [False, True])
def test_a_stopped_run_resumes_unless_the_store_has_changed(changes, tmp_path, monkeypatch):
    monkeypatch.setattr(simulate_sweep, "LONGEST_BLOCK", 50)
    monkeypatch.setattr(simulate_sweep, "BLOCK_COST", simulate_sweep.TASK_COST)
    RECORDS.write_parquet(store := tmp_path / "records.parquet")
    own, append = {"records": store, "outcome": "cancer"}, journal.append

    def stop(*arguments):
        append(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(journal, "append", stop)
        with pytest.raises(KeyboardInterrupt):
            simulate(own, {"out": tmp_path / "out"}, true_prevalences=0.1)
    if changes:
        RECORDS.with_columns(x=pl.Series(X).scatter(7, 0.123)).write_parquet(store)
    resumed = simulate(own, {"out": tmp_path / "out"}, true_prevalences=0.1)
    assert resumed.summary["resumed_studies"] == (0 if changes else 50)
    assert resumed.scenarios == simulate(own, true_prevalences=0.1).scenarios


def test_sizes_agree_with_pmvalsampsize():
    recorded = json.loads(
        (Path(__file__).parents[1] / "references/validation-sizes.json").read_text()
    )
    given, x = recorded["given"], stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    risks = expit(given["lpnormal"][0] + given["lpnormal"][1] * x)
    ratio, slope, area, benefit = recorded["sizes"].values()
    # It takes the expected cases as fixed, and rounds net benefit's error up to three decimals.
    benefit *= (0.026 * 2 * 1.96 / given["nbciwidth"]) ** 2
    ratio *= np.mean(risks * (1 - risks)) / (risks.mean() * (1 - risks.mean()))
    names = ("observed_over_expected", "slope", "auc", "standardised_net_benefit")
    widths = (given[f"{name}ciwidth"] for name in ("oe", "cs", "cstat", "nb"))
    own = {"model": model_of(*given["lpnormal"][:1], x=1.0), "records": pl.DataFrame({"x": x})}
    targets = {f"{name}_width": width for name, width in zip(names, widths, strict=True)}
    keys = {"records": "2500:6000:71", "thresholds": given["threshold"], "replicates": 1000}
    found = simulate(own, targets=targets, **keys)
    sizes = dict(
        zip(*(found["sizes"][name].to_pylist() for name in ("target", "records")), strict=True)
    )
    closed = [ratio, slope, area, benefit, slope]
    assert [sizes[name] for name in (*targets, "all")] == pytest.approx(closed, rel=0.025)


def test_the_smallest_size_is_the_first_from_which_a_target_is_met():
    targets = {"power": {"at_least": 0.8}, "auc_width": 0.1, "slope_width": 0.001}
    result = simulate(
        {"truth": TRUTH}, pair=True, records=[6400, 10, 100, 400, 1600], targets=targets
    )
    table, sizes = pl.DataFrame(result.scenarios), pl.DataFrame(result["sizes"])
    alone = pl.col("second").is_null() & (pl.col("classifier") == "m")
    assert dict(sizes.filter(alone).select("target", "records").rows()) == {
        "auc_width": table.filter(alone, pl.col("auc_width") <= 0.1)["records"].min(),
        "slope_width": None,
        "all": None,
    }
    powerful = table.filter(pl.col("power") >= 0.8)["records"].min()
    assert sizes.filter(target="power")["records"].to_list() == [powerful]


def test_a_size_at_which_many_studies_lack_the_measure_meets_no_target():
    result = simulate(records=[10, 200], targets={"auc_width": 1})
    assert result.scenarios["auc_width"][0].as_py() < 1
    assert result["sizes"]["records"].to_pylist() == [200]


def test_a_binormal_classifier_is_calibrated_at_the_true_prevalence():
    keys = {"classifiers": {"x": {"a": 1.5, "b": 0.7}}, "true_prevalences": 0.1, "records": 50_000}
    right, wrong = table = rows(calibration=True, assumed_prevalences=["true", 0.2], **keys)
    exact = [right["observed_over_expected_exact"], right["slope_exact"], wrong["slope_exact"]]
    assert exact == pytest.approx([1, 1, 1], abs=1e-4)
    assert (strays(table), wrong["observed_over_expected"] < 0.7) == ([], True)


@pytest.mark.parametrize(("records", "largest"), [(150, 2e9), (5000, 2e9), (5000, 0)])
def test_each_way_of_drawing_gives_binomial_counts(records, largest, monkeypatch):
    monkeypatch.setattr(sampling, "LARGEST_PRODUCT", largest)
    drawn = simulate(options={"per_replicate": True}, records=records, replicates=10_000).replicates
    cases, law = drawn.column(2 + CASES).to_numpy(), stats.binom(records, RISKS.mean())
    edges = np.unique([-1, *law.ppf(np.linspace(0.002, 0.998, 30)), records]) + 0.5
    counts = np.histogram(cases, edges)[0]
    assert stats.chisquare(counts, np.diff(law.cdf(edges)) * len(cases)).pvalue > 0.001


@pytest.mark.parametrize(
    ("own", "keys", "cause"),
    [
        ({"records": None, "truth": TRUTH}, {}, "'truth' needs 'records'"),
        ({"truth": TRUTH, "outcome": "cancer"}, {}, "not both"),
        ({"outcome": "density"}, {}, "not plainly yes or no"),
        ({"records": RECORDS.drop("x")}, {}, "no column 'x'"),
        ({"outcome": "cancer"}, {"true_slopes": 0.8}, "whose outcomes a model draws"),
        ({"patient": "who"}, {"fixed_cases": True}, "whole patients"),
        ({"patient": "who", "outcome": "cancer"}, {"true_prevalences": 0.99}, "cannot give"),
        ({}, {"pair": True}, "two truths"),
        ({}, {"reweightings": {"r": DENSE["dense"] | {"levels": ["dense", "x"]}}}, "names 'x'"),
        ({}, {"reweightings": {"r": {"column": "w"}}}, "negative"),
        ({}, {"targets": {"auc_widht": {"at_most": 1}}}, "Is it 'auc_width'"),
        ({}, {"targets": {"power": 0.8}}, "at_least"),
        ({}, {"true_slopes": "0:1:30000"}, "over the limit of 20,000"),
        (
            {"model": samples.model({"column": "x", "slope": 1})},
            {"true_prevalences": 0.1},
            "states no prevalence",
        ),
    ],
)
def test_a_wrong_scenario_is_named(own, keys, cause):
    with pytest.raises(InputError, match=cause):
        simulate(own, **keys)


def test_the_report_draws_each_sweep_and_lists_the_sizes():
    keys = {"true_intercepts": [0, 1], "reweightings": DENSE, "targets": {"slope_width": 0.5}}
    result = simulate({"truth": TRUTH}, pair=True, records=[300, 3000], replicates=20, **keys)
    titles = [chart.title for chart in simulated.simulation(result, "").charts]
    assert {
        "Observed over expected, by true calibration intercept",
        "The difference in area, by reweighting",
        "The interval for the calibration slope, by records in a study",
        "The power of the paired test",
    } <= set(titles)


def test_the_report_has_the_notes_and_one_colour_for_a_line_that_starts_late():
    refit = {"records": RECORDS[:400], "outcome": "cancer", "predictors": ["x", "density"]}
    grid = {"records": [4, 300], "replicates": 5, "refits": {"r": refit | {"ridge": [0, 0.1]}}}
    section = simulated.simulation(oddsmill.simulate_sweep(grid, quiet=True), "")
    assert f"the same {CANCER[:400].sum()} cases" in section.notes[0]
    slopes, failures = (section.charts[at].figure for at in (0, -1))
    assert [len(line.get_xdata()) for line in slopes.axes[0].lines[:2]] == [1, 2]
    for figure in (slopes, failures):
        assert [text.get_text() for text in figure.legends[0].texts] == ["r", "r, ridge 0.1"]
