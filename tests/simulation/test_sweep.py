import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

import oddsmill
from oddsmill import InputError
from oddsmill.results import journal
from oddsmill.simulation import simulate_sweep
from tests import samples
from tests.simulation import twins

CLASSIFIERS = {"x": {"a": 1.125, "b": 0.804}, "y": {"a": 1.6, "b": 1.3}}
GRID = {"classifiers": CLASSIFIERS, "true_prevalences": 0.1, "records": 600, "rud": 0.1}
PAIRS = [{"first": "x", "second": "y", "correlation": 0.5}]
# Table 2 of Horsch, Giger and Metz (2008): the best TPF and FPF at 1% to 5%.
TABLE_2 = {
    "mammography": [(0.51, 0.09), (0.68, 0.21), (0.78, 0.33), (0.84, 0.44), (0.89, 0.54)],
    "sonography": [(0.86, 0.14), (0.93, 0.19), (0.95, 0.22), (0.97, 0.24), (0.97, 0.25)],
}


def simulate(options=None, **keys):
    return oddsmill.simulate_sweep(GRID | keys, quiet=True, **options or {})


def rows(**keys):
    return simulate(**keys).scenarios.to_pylist()


def strays(table):
    """Return the measures whose mean is over 4.5 Monte Carlo errors from its exact value."""
    return [
        (row["scenario"], name)
        for row in table
        for name in (key.removesuffix("_exact") for key in row if key.endswith("_exact"))
        if row[f"{name}_exact"] is not None
        and abs(row[name] - row[f"{name}_exact"]) > 4.5 * row[f"{name}_mcse"] + 1e-4
    ]


def test_the_shipped_prevalence_study_gives_the_papers_table():
    table = oddsmill.simulate_sweep("prevalence", quiet=True).scenarios.to_pylist()
    assert strays(table) == []
    right = [row for row in table if row["assumed_prevalence"] == row["true_prevalence"]]
    for row, point in zip(right, [*TABLE_2["mammography"], *TABLE_2["sonography"]], strict=True):
        for name, printed in zip(("tpf", "fpf"), point, strict=True):
            assert abs(row[name] - printed) < 0.006 + 3 * row[f"{name}_mcse"]
        assert row["coverage"] == pytest.approx(0.95, abs=0.025)


def test_exact_values_equal_a_numerical_search():
    [row] = rows(classifiers={"x": CLASSIFIERS["x"]}, assumed_prevalences=0.3, replicates=2)

    def point(prevalence):
        def loss(cut):
            return 0.1 * (1 - prevalence) * stats.norm.sf(cut) - prevalence * stats.norm.sf(
                0.804 * cut - 1.125
            )

        cut = optimize.minimize_scalar(loss, bounds=(-2, 4), options={"xatol": 1e-9}).x
        return np.array([stats.norm.sf(0.804 * cut - 1.125), stats.norm.sf(cut)])

    used, best = point(0.3), point(0.1)
    assert [row["tpf_exact"], row["fpf_exact"]] == pytest.approx(used, abs=1e-6)
    assert row["utility_lost_per_1000_exact"] == pytest.approx((best - used) @ [100, -90], abs=1e-4)
    assert row["auc_exact"] == pytest.approx(stats.norm.cdf(1.125 / np.hypot(1, 0.804)))


def test_studies_are_distributed_as_when_every_record_is_drawn():
    drawn = pl.DataFrame(simulate({"per_replicate": True}, pairs=PAIRS, replicates=3000).replicates)
    generator = np.random.default_rng(0)
    plain = {
        0: [twins.study(generator, 600, 0.1, 1.125, 0.804, 0.1) for _ in range(1000)],
        2: [
            twins.paired_study(generator, 600, 0.1, (1.125, 0.804), (1.6, 1.3), 0.5)
            for _ in range(1000)
        ],
    }
    for scenario, studies in plain.items():
        for column in pl.DataFrame(studies).cast(pl.Float64):
            assert (
                stats.ks_2samp(column, drawn.filter(scenario=scenario)[column.name]).pvalue > 0.001
            )


def test_the_summary_is_that_of_the_replicates():
    result = simulate({"per_replicate": True}, replicates=40_000, records=40, true_prevalences=0.05)
    row, drawn = result.scenarios.to_pylist()[1], pl.DataFrame(result.replicates).filter(scenario=1)
    assert drawn["replicate"].to_list() == list(range(40_000))
    assert row["with_interval"] == (drawn["cases"] >= 2).sum() < 40_000
    for name in ("auc", "best_threshold"):
        values = drawn[name].drop_nulls().to_numpy()
        assert (row[name], row[f"{name}_mcse"]) == pytest.approx((values.mean(), stats.sem(values)))
        assert row[f"{name}_sd"] == pytest.approx(values.std(ddof=1))
        spreads = [part.std() for part in np.array_split(values, 100)]
        assert row[f"{name}_sd_mcse"] == pytest.approx(stats.sem(spreads), rel=0.3)


def test_intervals_cover_and_the_paired_test_holds_its_size():
    pairs = [{"first": "x", "second": "x", "correlation": [0, 0.8]}, *PAIRS]
    table = rows(pairs=pairs, records=3000, replicates=4000)
    assert strays(table) == []
    assert [row["coverage"] for row in table] == pytest.approx([0.95] * 5, abs=0.013)
    assert [row["power"] for row in table[2:4]] == pytest.approx([0.05] * 2, abs=0.012)
    assert table[4]["difference_coverage"] == pytest.approx(0.95, abs=0.013)


def test_a_model_file_and_every_axis_of_the_grid_agree_with_the_exact_values(tmp_path):
    oddsmill.simulate_registry(1000, sites=1).model.save(model_file := tmp_path / "m.json")
    table = rows(
        classifiers={"m": {"model": str(model_file)}, "z": {"a": [0, 2], "b": [1, 2]}},
        training_prevalences=0.5,
        assumed_prevalences=["training", "true"],
        thresholds=[0.02, "1/2"],
        fixed_cases=True,
    )
    assert (len(table), strays(table), {row["cases"] for row in table}) == (20, [], {60})
    assert all(row["utility_lost_per_1000_exact"] >= -1e-9 for row in table)


@pytest.mark.parametrize(
    "model",
    [
        samples.model(),
        samples.model({"column": "size", "slope": 0.05, "range": [0, 90]}),
        samples.model({"column": "age", "slope": 0.05}),
    ],
)
def test_the_patients_of_a_users_model_are_not_invented(tmp_path, model):
    model.save(tmp_path / "m.json")
    with pytest.raises(oddsmill.ModelError, match="would have to be invented"):
        simulate({"out": tmp_path / "out"}, classifiers={"m": {"model": str(tmp_path / "m.json")}})
    assert not (tmp_path / "out").exists()


def test_the_synthetic_model_is_scaled_from_its_own_prevalence_as_score_does(tmp_path):
    drawn = oddsmill.simulate_registry(100_000, sites=2, prevalence=0.02)
    records, model = drawn.records, drawn.model.model_copy(update={"prevalence": 0.01})
    model.save(tmp_path / "m.json")
    [row] = rows(classifiers={"m": {"model": str(tmp_path / "m.json")}}, rud=0.1, replicates=2)
    scored = pl.DataFrame(
        oddsmill.score(
            records, model=model, prevalence=0.1, scaling="formula", rud=0.1, keep="cancer"
        )
    )
    assert row["fpf_exact"] == pytest.approx(
        scored.filter(~pl.col("cancer"))["flagged"].mean(), abs=0.01
    )


def test_a_study_that_allows_no_test_counts_against_the_power():
    result = simulate({"per_replicate": True}, pairs=PAIRS, records=10)
    drawn = pl.DataFrame(result.replicates).filter(scenario=2)
    found = (drawn["difference"].abs() > 1.959964 * drawn["difference_se"]).sum()
    assert result.scenarios["power"][2].as_py() == pytest.approx(found / 1000)


def test_a_pair_that_ranks_a_study_alike_finds_no_difference():
    classifiers = {"x": {"a": 1.125, "b": 0.8}, "y": {"a": 1.2, "b": 0.8}}
    keys = {"classifiers": classifiers, "pairs": [PAIRS[0] | {"correlation": 1}], "records": 20}
    drawn = simulate({"per_replicate": True}, true_prevalences=0.3, **keys).replicates
    alike = pl.DataFrame(drawn).filter(pl.col("difference_se") < 1e-12)
    assert (alike.height > 100, alike["power"].sum()) == (True, 0)


@pytest.mark.parametrize(("records", "correlation"), [(200, 1), (100, 0.999)])
def test_a_nearly_equal_pair_is_distributed_as_when_every_record_is_drawn(records, correlation):
    keys = {"classifiers": {"x": {"a": 1.5}, "y": {"a": 1.52}}, "records": records}
    keys |= {"pairs": [PAIRS[0] | {"correlation": correlation}], "true_prevalences": 0.2}
    drawn = pl.DataFrame(simulate({"per_replicate": True}, **keys).replicates).filter(scenario=2)
    generator, law = np.random.default_rng(0), (records, 0.2, (1.5, 1), (1.52, 1), correlation)
    plain = pl.DataFrame([twins.paired_study(generator, *law) for _ in range(1000)])
    for column in plain.cast(pl.Float64):
        assert stats.ks_2samp(column.round(9), drawn[column.name].round(9)).pvalue > 0.001
    shorter = simulate({"per_replicate": True}, replicates=400, **keys).replicates
    assert pl.DataFrame(shorter).filter(scenario=2).equals(drawn[:400])


def test_a_nearly_equal_pair_of_too_many_records_is_refused():
    keys = {"classifiers": {"x": {"a": 1.5}, "y": {"a": 1.501}}, "records": 20_000_000}
    with pytest.raises(InputError, match="every record must be drawn"):
        simulate(pairs=[PAIRS[0] | {"correlation": 1}], **keys)


def test_results_depend_on_the_seed_and_on_nothing_around_them():
    def numbers(result):
        return pl.DataFrame(result.scenarios).drop("scenario").filter(records=600).rows()

    first = numbers(simulate({"workers": 1}, pairs=PAIRS))
    assert numbers(simulate({"workers": 3}, pairs=PAIRS, records=[50, 600, 9000])) == first
    assert numbers(simulate({"seed": 1}, pairs=PAIRS)) != first


def test_a_stopped_run_resumes_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(simulate_sweep, "LONGEST_BLOCK", 100)
    monkeypatch.setattr(simulate_sweep, "BLOCK_COST", simulate_sweep.TASK_COST)
    whole, append, left = simulate({"per_replicate": True}), journal.append, iter(range(4))

    def stop_at_the_fifth(*arguments):
        append(*arguments)
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(journal, "append", stop_at_the_fifth)
        with pytest.raises(KeyboardInterrupt):
            simulate({"per_replicate": True, "out": tmp_path})
    resumed = simulate({"per_replicate": True, "out": tmp_path})
    assert resumed.summary["resumed_studies"] == 500
    assert (resumed.scenarios, resumed.replicates) == (whole.scenarios, whole.replicates)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"replicate": 5}, "'replicate' is unknown .is it 'replicates'"),
        ({"true_prevalences": [0.1, 5]}, "'true_prevalences.2' is wrong"),
        ({"assumed_prevalences": "right"}, "'assumed_prevalences' is wrong: 'right'"),
        ({"records": 10.5}, "10.5 is not a whole"),
        ({"utilities": {"tp": 1}}, "'utilities.1.fn' is missing"),
        ({"classifiers": {"x": {"b": 1}}}, "'classifiers.x' is wrong"),
        ({"pairs": [PAIRS[0] | {"second": "q"}]}, "names 'q'"),
        ({"utilities": {"tp": 1, "fn": 0, "fp": 0, "tn": 1}}, "not both"),
        ({"thresholds": "0.1:0.9:2000", "records": "100:2099:2000"}, "8,000,000 scenarios"),
    ],
)
def test_a_wrong_key_or_value_is_named(keys, cause):
    with pytest.raises(InputError, match=cause):
        simulate(**keys)


def test_the_command_states_the_size_of_the_shipped_sample_size_study(tmp_path):
    done = samples.command("simulate", "sweep", "sample-size", "--out", tmp_path)
    assert done.stderr.startswith("The grid has 25 scenarios of 1,000 replicates each")
    powers = oddsmill.read(tmp_path).scenarios["power"].to_pylist()[10:15]
    assert powers == sorted(powers)
