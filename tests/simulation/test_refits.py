"""Refits, against `fit` on the same records, a plain loop and pmsampsize. All is synthetic."""

import importlib
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.cli import app
from oddsmill.results import journal
from oddsmill.simulation.refitting.experiment import Refits
from oddsmill.simulation.refitting.judge import Judge
from tests.simulation import twins

sweeps = importlib.import_module("oddsmill.simulation.simulate_sweep")
SIZE, THRESHOLD = 3000, 0.2
TERMS = [
    {"column": "age", "slope": 0.04},
    {"column": "size", "slope": 0.5},
    {"column": "shape", "levels": {"oval": 0, "round": -0.4, "irregular": 0.9, "rare": 0.3}},
]
TRUTH = oddsmill.Model.model_validate({"name": "truth", "intercept": -4.5, "terms": TERMS})
USUAL = {"age": {}, "size": {}, "shape": {"merge": {"oval": ["rare"]}}}
WHY = {"separation": "separation", "collinear": "collinearity", "no case": "too_few_cases"}


def make_records():
    draw = np.random.default_rng(1)
    shapes = draw.choice(["oval", "round", "irregular", "rare"], SIZE, p=[0.4, 0.39, 0.2, 0.01])
    frame = pl.DataFrame(
        {
            "age": draw.normal(60, 10, SIZE),
            "size": draw.gamma(3, 0.5, SIZE),
            "shape": shapes,
            "noise": draw.normal(size=SIZE),
            "site": draw.integers(70, size=SIZE).astype(str),
            "woman": np.sort(draw.integers(SIZE // 3, size=SIZE)),
        }
    )
    risks = oddsmill.score(frame, model=TRUTH)["risk"].to_numpy()
    return frame.with_columns(risk=risks, cancer=draw.random(SIZE) < risks)


RECORDS = make_records()


def simulate(refit=(), grid=(), **options):
    refit = {"records": RECORDS, "truth": TRUTH, "predictors": USUAL} | dict(refit)
    content = {"records": 400, "replicates": 3, "thresholds": THRESHOLD, "refits": {"m": refit}}
    return oddsmill.simulate_sweep(content | dict(grid), quiet=True, per_replicate=True, **options)


@pytest.fixture
def drawn(monkeypatch):
    """The records of each replicate, with their outcomes."""
    found, draw = [], Refits.draw

    def noted(self, replicate):
        rows, outcomes, patients, _ = sample = draw(self, replicate)
        frame = RECORDS[rows].with_columns(cancer=outcomes[: len(rows)])
        found.append(frame if patients is None else frame.with_columns(drawn=patients))
        return sample

    monkeypatch.setattr(Refits, "draw", noted)
    return found


def risks_by_fit(sample, refit, folder):
    """Return the population's risks, by the verbs `fit` and `score`, and the fit's facts."""

    def toml(value):
        if not isinstance(value, dict):
            return json.dumps(value)
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"

    keys = {k: v for k, v in refit.items() if k not in ("ridge", "patient", "outcome", "truth")}
    keys["predictors"] = {
        column: given | ({"range": [-1e3, 1e3]} if column in ("age", "size", "noise") else {})
        for column, given in keys.get("predictors", USUAL).items()
    }
    (folder / "m.toml").write_text("\n".join(f"{k} = {toml(v)}" for k, v in keys.items()))
    options = {"ridge": refit.get("ridge"), "patient": refit.get("patient") and "drawn"}
    model = oddsmill.fit(sample, outcome="cancer", spec=folder / "m.toml", **options).model
    risks = oddsmill.score(RECORDS, model=model, max_rejected=1)["risk"]
    return risks.to_numpy(), model.provenance


def assert_judged(row, risks, truth=None, best=None):
    has, truth = ~np.isnan(risks), RECORDS["risk"].to_numpy() if truth is None else truth
    best = truth if best is None else best
    expected = twins.judged(risks[has], truth[has], best[has], THRESHOLD, np.ones(has.sum()))
    assert row["unscored"] == pytest.approx(1 - has.mean())
    for name, value in expected.items():
        # Only these come from bins of the log-odds.
        is_binned = name.startswith(("auc", "calibration"))
        assert row[name] == pytest.approx(value, abs=2e-4 if is_binned else 2e-6), name


SPLINE = USUAL | {"size": {"spline": 4, "log": True}}
MANY = USUAL | {"site": {"kind": "factor"}}


@pytest.mark.filterwarnings("ignore::oddsmill.SetAsideWarning", "ignore::oddsmill.ResultWarning")
@pytest.mark.parametrize(
    "refit",
    [
        {},
        {"firth": True, "predictors": USUAL | {"shape": {}}},
        {"ridge": 0.05},
        {"ridge": 0.05, "interactions": [["age", "size"], ["age", "shape"]]},
        {"ridge": "auto"},
        {"select": "forward", "entry": 0.05, "predictors": USUAL | {"noise": {}}},
        {"select": "forward", "entry": 0.01, "force": ["age"], "ridge": "auto"},
        {"select": "forward", "entry": 1e-300},
        {"predictors": SPLINE},
        {"predictors": SPLINE, "ridge": 0.01, "interactions": [["size", "shape"]]},
        {"predictors": {"age": {"bands": [50, 60, 70]}, "size": {"polynomial": 2}}},
        {"predictors": {"shape": USUAL["shape"]}},
        {"predictors": MANY, "ridge": 0.1},
        {"patient": "woman", "select": "forward", "entry": 0.02, "ridge": "auto"},
    ],
    ids=lambda refit: "-".join(refit) or "plain",
)
def test_a_replicate_is_what_fit_gives_on_its_records(refit, drawn, tmp_path):
    rows = simulate(refit, workers=1)["refit_replicates"].to_pylist()
    for row, sample in zip(rows, drawn, strict=True):
        risks, facts = risks_by_fit(sample, refit, tmp_path)
        assert (row["cases"], row["penalty"]) == (sample["cancer"].sum(), facts.get("penalty"))
        assert row["coefficients"] == facts["coefficients"] - 1
        assert_judged(row, risks)


@pytest.mark.filterwarnings("ignore::oddsmill.SetAsideWarning", "ignore::oddsmill.ResultWarning")
def test_a_replicate_fails_where_fit_does_and_for_the_same_cause(drawn, tmp_path):
    refit = {"predictors": {"age": {}, "shape": {}}}
    result = simulate(refit, {"records": [6, 70], "replicates": 12}, workers=1)
    causes = []
    for row, sample in zip(result["refit_replicates"].to_pylist(), drawn, strict=True):
        if sample["cancer"].sum() == 0:
            causes.append("too_few_cases")
        else:
            try:
                assert_judged(row, risks_by_fit(sample, refit, tmp_path)[0])
                causes.append("unscored" if row["unscored"] else None)
            except oddsmill.InputError as error:
                causes.append(next(WHY[word] for word in WHY if word in str(error)))
        failed = [name[7:] for name in row if name.startswith("failed_") and row[name]]
        assert failed == [causes[-1]] * (causes[-1] in WHY.values())
        assert row["failed"] == len(failed)
    assert {"too_few_cases", "separation", "unscored"} <= set(causes)
    assert result["refits"]["fitted"][1].as_py() == 12 - causes[12:].count("separation")
    assert any("mostly by separation" in note for note in result.summary["notes"])


def test_collinear_predictors_and_tied_knots_are_named_as_causes():
    records = RECORDS.with_columns(twice=2 * pl.col("age"), rare=pl.col("noise").clip(2))
    for predictors, cause in (
        (["age", "twice"], "collinearity"),
        ({"rare": {"spline": 3}}, "other"),
    ):
        refit = {"records": records, "predictors": predictors}
        assert simulate(refit, {"records": 40})["refits"][f"failed_{cause}"][0].as_py() == 1


def test_with_an_outcome_column_the_best_risks_are_the_whole_population_s_fit(drawn, tmp_path):
    refit = {"outcome": "cancer", "truth": None}
    rows = simulate(refit, workers=1)["refit_replicates"].to_pylist()
    best, _ = risks_by_fit(RECORDS, {}, tmp_path)
    for row, sample in zip(rows, drawn, strict=True):
        assert (
            sample.join(RECORDS, on="noise")
            .select(pl.col("cancer") == pl.col("cancer_right"))
            .to_series()
            .all()
        )
        risks, outcomes = risks_by_fit(sample, {}, tmp_path)[0], RECORDS["cancer"].to_numpy() * 1.0
        assert_judged(row, risks, outcomes, best)


def test_losses_may_be_against_what_the_specification_tends_to(drawn, tmp_path):
    refit, truth = {"predictors": {"age": {}}}, RECORDS["risk"].to_numpy()
    rows = simulate(refit | {"against": "specification"})["refit_replicates"].to_pylist()
    design = RECORDS.select(1.0, "age").to_numpy()
    best = 1 / (1 + np.exp(-design @ twins.logistic_fit(design, truth)))
    for row, sample in zip(rows, drawn, strict=True):
        assert_judged(row, risks_by_fit(sample, refit, tmp_path)[0], truth, best)


@pytest.mark.parametrize("slope", [1e-5, -1e-3, 0.02])
def test_a_faint_effect_beside_a_strong_one_still_orders_the_records(slope):
    truth, weights = RECORDS["risk"].to_numpy(), np.ones(SIZE)
    log_odds = RECORDS.select(2 * (pl.col("shape") == "oval") + slope * pl.col("size")).to_numpy()[
        :, 0
    ]
    expected = twins.judged(1 / (1 + np.exp(-log_odds)), truth, truth, THRESHOLD, weights)["auc"]
    judge = Judge(weights, truth, np.log(truth / (1 - truth)), THRESHOLD)
    assert judge.of_log_odds(log_odds).auc == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("far", [1e7, 1e13])
def test_one_record_far_from_the_others_leaves_the_slope_and_the_area_as_they_are(place, far):
    truth = np.random.default_rng(0).normal(-2, 1, SIZE)
    truth[place] = 40
    log_odds = np.where(truth < 40, 2 * truth + 1, far)
    judge = Judge(np.ones(SIZE), 1 / (1 + np.exp(-truth)), truth, THRESHOLD)
    verdict = judge.of_log_odds(log_odds)
    assert verdict.calibration_slope == pytest.approx(0.5, abs=1e-4)
    assert verdict.auc == pytest.approx(judge.best.auc, abs=2e-4)


def test_the_slope_is_exact_where_risks_rise_steeply_within_a_bin():
    truth = np.random.default_rng(0).normal(-45, 30, SIZE)
    judge = Judge(np.ones(SIZE), 1 / (1 + np.exp(-truth)), truth, THRESHOLD)
    assert judge.of_log_odds(truth / 2 + 1).calibration_slope == pytest.approx(2, abs=2e-4)


@pytest.mark.filterwarnings("ignore::oddsmill.SetAsideWarning", "ignore::oddsmill.ResultWarning")
@pytest.mark.parametrize(
    ("far", "refit"),
    [
        (1.2e7, {"predictors": {"age": {}, "size": {}}}),
        (1.2e12, {"predictors": {"age": {}, "size": {}}, "select": "forward", "entry": 0.5}),
        (1.2e4, {"predictors": {"age": {}, "size": {"polynomial": 2}}}),
    ],
)
def test_a_far_number_that_a_study_lacks_has_no_part_in_its_fit(far, refit, drawn, tmp_path):
    records = RECORDS.with_columns(RECORDS["size"].clone().scatter(0, far))
    rows = simulate(refit | {"records": records}, workers=1)["refit_replicates"].to_pylist()
    pairs = list(zip(rows, drawn, strict=True))
    if far > 1e9:  # `fit` would refuse a study that has it.
        having = [row["failed"] for row, sample in pairs if RECORDS["size"][0] in sample["size"]]
        assert set(having) == {1}
    lacking = [pair for pair in pairs if RECORDS["size"][0] not in pair[1]["size"]]
    assert lacking
    for row, sample in lacking:
        risks, facts = risks_by_fit(sample, refit, tmp_path)
        assert (row["failed"], row["coefficients"]) == (0, facts["coefficients"] - 1)
        # The far record has a true risk of 1, and a fitted one of 0 or 1.
        errors = np.abs(risks - RECORDS["risk"].to_numpy())[1:].sum()
        assert row["mean_absolute_error"] * SIZE - errors in (
            pytest.approx(e, abs=0.01) for e in (0, 1)
        )


@pytest.mark.parametrize("refit", [{}, {"ridge": 0.1}, {"ridge": 1e5}], ids=str)
def test_levels_with_one_share_of_cases_are_tied_and_give_no_slope(refit, drawn):
    refit |= {"predictors": {"age": {"bands": [60]}}}
    result = simulate(refit, {"records": 20, "replicates": 150, "true_prevalences": 0.5}, workers=1)
    ties = 0
    for row, sample in zip(result["refit_replicates"].to_pylist(), drawn, strict=True):
        shares = sample.group_by(pl.col("age") >= 60).agg(pl.mean("cancer"))["cancer"]
        ties += (is_tied := shares[0] == shares[1])
        if not row["failed"]:
            assert (
                (row["auc"] == pytest.approx(0.5)) == (row["calibration_slope"] is None) == is_tied
            )
    assert ties


def test_means_are_those_of_a_plain_loop_at_another_prevalence():
    grid = {"records": 300, "replicates": 1500, "true_prevalences": 0.4}
    [found] = simulate({"predictors": ["age", "size"]}, grid)["refits"].to_pylist()
    draw, risks = np.random.default_rng(2), RECORDS["risk"].to_numpy()
    cases = 0.4 * risks / risks.sum()
    weights = cases + 0.6 * (1 - risks) / (1 - risks).sum()
    truth, design = cases / weights, RECORDS.select(1.0, "age", "size").to_numpy()
    loop = []
    for _ in range(200):
        rows = draw.choice(SIZE, 300, p=weights)
        at = twins.logistic_fit(design[rows], draw.random(300) < truth[rows])
        loop.append(twins.judged(1 / (1 + np.exp(-design @ at)), truth, truth, THRESHOLD, weights))
    loop = pl.DataFrame(loop)
    for column in loop:
        error = np.hypot(column.std() / len(column) ** 0.5, found[f"{column.name}_mcse"])
        assert abs(column.mean() - found[column.name]) < 3.5 * error, column.name
    assert found["calibration_slope_sd"] == pytest.approx(loop["calibration_slope"].std(), rel=0.2)
    assert found["cases"] == pytest.approx(120, abs=1)


def test_pmsampsize_s_sizes_give_the_shrinkage_and_the_precision_that_they_aim_at():
    given = json.loads(
        (Path(__file__).parents[1] / "references/development-sizes.json").read_text()
    )
    count, size = given["parameters"], given["for_shrinkage_of_0.9"]
    records = pl.DataFrame(np.random.default_rng(3).normal(size=(20_000, count)))
    terms = [{"column": c, "slope": given["deviation"] / count**0.5} for c in records.columns]
    truth = oddsmill.Model.model_validate({"name": "t", "intercept": given["mean"], "terms": terms})
    refit = {"records": records, "truth": truth, "predictors": records.columns}
    # The formula is a first-order one, and asks for a little too few records.
    sizes = [round(size * share) for share in (0.5, 0.8, 1, 1.25, 2)]
    targets = {"calibration_slope": {"at_least": 0.9}}
    result = simulate(refit, {"records": sizes, "replicates": 300, "targets": targets})
    assert result["refits"]["calibration_slope"][2].as_py() == pytest.approx(0.9, abs=0.025)
    assert result["sizes"]["records"][0].as_py() in sizes[2:4]

    refit |= {"select": "forward", "entry": 1e-300, "predictors": records.columns[:1]}
    grid = {"records": given["for_mean_risk_within_0.05"], "replicates": 300}
    ratios = simulate(refit, grid)["refit_replicates"]["observed_over_expected"].to_numpy()
    assert 1.96 * np.std(given["prevalence"] / ratios) == pytest.approx(0.05, rel=0.12)


def test_models_that_are_shrunk_flat_meet_no_target_for_the_slope():
    bounds = {"calibration_slope": {"at_least": 0.85}}
    grid = {"records": [60, 3000], "replicates": 30, "targets": bounds}
    result = simulate({"predictors": ["age", "size", "noise"], "ridge": ["auto", 5]}, grid)
    refits, each = pl.DataFrame(result["refits"]), pl.DataFrame(result["refit_replicates"])
    assert refits["calibration_slope"].min() > 0.85
    assert result["sizes"].select(["ridge", "target", "records"]).to_pydict() == {
        "ridge": ["auto", "5"],
        "target": ["folded_slope"] * 2,
        "records": [3000, None],
    }
    folded = [slope and max(min(slope, 1 / abs(slope)), 0) for slope in each["calibration_slope"]]
    assert each["folded_slope"].to_list() == pytest.approx(folded)
    assert any("judged on 'folded_slope'" in note for note in result.summary["notes"])


@pytest.mark.parametrize(
    ("slope", "folded", "expected"),
    [
        ({"at_least": 0.9, "at_most": 1.1}, None, [(0.9, None), (None, 1.1)]),
        ({"at_least": 0.9}, {"at_least": 0.95}, [(0.95, None), None]),
        ({"at_least": 0.9}, {"at_most": 0.99}, [(0.9, 0.99), None]),
        ({"at_most": 1.1}, None, [None, (None, 1.1)]),
        ({"at_least": 2}, None, [None, (2, None)]),
    ],
)
def test_only_the_least_slope_moves_to_the_folded_one(slope, folded, expected):
    targets = {"calibration_slope": slope} | ({"folded_slope": folded} if folded else {})
    sizes = simulate(grid={"targets": targets})["sizes"].to_pylist()
    bounds = {row["target"]: (row["at_least"], row["at_most"]) for row in sizes}
    assert [bounds.get("folded_slope"), bounds.get("calibration_slope")] == expected


def test_results_are_the_same_for_any_workers_split_neighbours_and_after_a_resume(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sweeps, "LONGEST_BLOCK", 7)
    monkeypatch.setattr(sweeps, "BLOCK_COST", sweeps.TASK_COST)
    refit, grid = {"ridge": [0, 0.1], "most_records": 2000}, {"replicates": 20}
    whole, append, left = simulate(refit, grid, workers=1), journal.append, iter(range(2))
    (tmp_path / "store").mkdir()
    for number, part in enumerate(RECORDS.iter_slices(700)):
        part.write_parquet(tmp_path / "store" / f"{number}.parquet")
    refit["records"] = tmp_path / "store"

    def stop_at_the_third(*arguments):
        append(*arguments)
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(journal, "append", stop_at_the_third)
        with pytest.raises(KeyboardInterrupt):
            simulate(refit, grid, out=tmp_path / "out")
    resumed = simulate(refit, grid, out=tmp_path / "out", workers=3)
    assert resumed.summary["resumed_studies"] == 20
    assert resumed["refits"] == whole["refits"]
    every = pl.DataFrame(whole["refit_replicates"]).drop("scenario")
    assert every["cases"][:20].equals(every["cases"][20:])
    monkeypatch.undo()
    alone = simulate(refit | {"ridge": 0.1}, grid)["refit_replicates"]
    assert pl.DataFrame(alone).drop("scenario").equals(every[20:])


def test_the_command_reads_text_prints_and_reports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blanked = pl.when(pl.int_range(SIZE) > 2).then("noise")
    RECORDS.with_columns(blanked).write_csv("records.csv")
    Path("truth.json").write_text(TRUTH.to_json())
    Path("spec.toml").write_text('predictors = ["age", "shape", "noise"]')
    Path("grid.toml").write_text(
        "records = [60, 2000]\nreplicates = 10\nfixed_cases = true\ntargets.failed.at_most = 0.2\n"
        '[refits."<b>"]\nrecords = "records.csv"\ntruth = "truth.json"\nspec = "spec.toml"\n'
        "ridge = [0, 0.1]"
    )
    assert app(["simulate", "sweep", "grid.toml", "--out", "out"], standalone_mode=False) == 3
    assert "SD of slope" in capsys.readouterr().out
    assert oddsmill.read("out", "rejected")["row"].to_pylist() == [0, 1, 2]
    assert oddsmill.read("out", "sizes")["records"].to_pylist() == [2000, 60]
    assert set(oddsmill.read("out", "refits")["cases_mcse"].to_pylist()) == {0}
    oddsmill.report("out", out="page.html")
    page = Path("page.html").read_text()
    assert "Fits that fail" in page
    assert "Failed: separation" in page
    assert "<b>" not in page


@pytest.mark.parametrize(
    ("refit", "grid", "cause"),
    [
        ({"records": None, "truth": None}, {}, "needs 'records'"),
        ({"truth": None}, {}, "'truth', or an 'outcome'"),
        ({"spec": "model1"}, {}, "either a 'spec' or 'predictors'"),
        ({"ridge": [0.1, -1]}, {}, '"auto", or a number'),
        ({"ridge": "auto", "firth": True}, {}, "does not go with Firth"),
        ({"entry": 0.05}, {}, "go with select"),
        ({"select": "backward"}, {}, "'m' is not a valid specification"),
        ({"predictors": ["agee"]}, {}, "no column 'agee'"),
        ({"predictors": ["cancer"], "truth": None, "outcome": "cancer"}, {}, "no predictor"),
        ({}, {"records": 2_000_000}, "1,000,000 'records'"),
        ({}, {"true_prevalences": "0.1:0.5:2000"}, "1,000 populations"),
    ],
)
def test_a_wrong_refit_is_refused_by_its_cause(refit, grid, cause):
    with pytest.raises(oddsmill.OddsmillError, match=cause):
        simulate(refit, grid)
