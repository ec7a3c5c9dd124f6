import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.studies.survey import Survey
from tests.evaluation.populations import Design
from tests.evaluation.studies import evaluate, expanded, first, labelled, write_unevenly

ERRORS = {
    "auc": ["se"],
    "bootstrap": ["se"],
    "operating_points": ["se"],
    "comparisons": ["se", "pr_se"],
    "calibration": ["observed_over_expected_se", "intercept_se", "slope_se", "brier_se"],
}


def errors(result, tables=ERRORS):
    return np.concatenate(
        [result[t][column].to_numpy() for t in tables if t in result for column in ERRORS[t]]
    )


def analytic(records, **options):
    return evaluate(records, **{"scores": ["a", "b"], "bootstrap": None, **options})


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("options", [{"independent": True}, {}, {"sampling_weight": "w"}])
def test_analytic_errors_are_those_of_the_bootstrap(options, ties):
    records = pl.DataFrame(Design(5000, 0.3, records_each=2).draw(np.random.default_rng(0)))
    records = records.with_columns(w=1 + pl.col("patient_id") % 3)
    if ties:
        records = records.with_columns((pl.col("a", "b") * 4).ceil() / 5)
    found, drawn = analytic(records, **options), analytic(records, bootstrap=1000, **options)
    areas = ["bootstrap", "comparisons"]
    assert errors(found, areas) == pytest.approx(errors(drawn, areas), rel=0.08)
    assert errors(found) == pytest.approx(errors(drawn), rel=0.2)
    assert found["bootstrap"]["measure"] == drawn["bootstrap"]["measure"]


def test_only_a_bootstrap_follows_the_seed_and_wald_has_one():
    records = labelled(500)
    for options, replicates in (
        ({}, None),
        ({"interval": "wald"}, 1000),
        ({"bootstrap": 100}, 100),
    ):
        one, other = (analytic(records, seed=seed, **options) for seed in (1, 2))
        assert one.summary["options"]["bootstrap"] == replicates
        assert (one.operating_points == other.operating_points) == (replicates is None)


def test_a_count_has_the_analytic_errors_of_so_many_rows():
    records = labelled(900)
    assert errors(analytic(records, weight="w")) == pytest.approx(
        errors(analytic(expanded(records)))
    )


@pytest.mark.parametrize("options", [{}, {"patient": "patient"}, {"sampling_weight": "w"}])
def test_a_group_has_the_analytic_intervals_of_its_records_alone(options):
    records = labelled(900, prevalence=0.2)
    found = pl.DataFrame(analytic(records, by="site", **options).operating_points_by_group)
    for site in ("007", "north"):
        alone = pl.DataFrame(analytic(records.filter(site=site), **options).operating_points)
        own = found.filter(group=site).select("se", "low", "high")
        assert own.to_numpy() == pytest.approx(alone.select(own.columns).to_numpy())


@pytest.mark.parametrize("patient", [None, "p"])
@pytest.mark.parametrize("scores", [[0.1] * 30 + [0.9] * 30, [0.5] * 60, [0.9] * 30 + [0.1] * 30])
def test_a_score_with_no_spread_still_has_intervals_with_a_width(scores, patient):
    records = {"y": [0] * 30 + [1] * 30, "a": scores, "b": scores, "p": np.arange(60) // 2}
    result = analytic(records, patient=patient, specificity=[0, 0.9, 1], sensitivity=[0.85, 1])
    for row in result["bootstrap"].to_pylist() + result.operating_points.to_pylist():
        assert 0 <= row["low"] < row["high"] <= 1
        assert row["se"] == pytest.approx(0, abs=1e-9)
    assert first(result.comparisons)["pr_p"] == 1


def test_a_lone_case_gives_no_analytic_interval():
    result = analytic({"y": [0, 0, 1, 0], "a": [1, 2, 3, 4], "b": [4, 1, 2, 3]})
    for table in ("bootstrap", "operating_points"):
        assert {row[n] for row in result[table].to_pylist() for n in ("se", "low", "high")} == {
            None
        }


@pytest.fixture
def in_pools(monkeypatch):
    def run(records, **options):
        with monkeypatch.context() as patch:
            patch.setattr("oddsmill.evaluation.evaluate.MOST_EXACT_ROWS", 0)
            return analytic(records, **options)

    return run


def clustered(patients):
    generator = np.random.default_rng(1)
    records = pl.DataFrame(Design(patients, 0.2, records_each=3).draw(generator))
    return records.with_columns(w=generator.integers(3, size=len(records)))


ID = pl.col("patient_id")
# Their odds are whole numbers, and so lie on the edges of bins.
EDGE_RISKS = (0.1, 0.2, 0.25, 0.5)


@pytest.mark.parametrize("scores", ["a", ["a", "b"]], ids=["packed", "paired"])
@pytest.mark.parametrize(
    ("change", "options"),
    [
        (ID, {"binormal": True}),
        (ID, {"weight": "w"}),
        (pl.all().shuffle(0), {}),
        (ID * 7919 % 40_009 * -(10**12), {}),
        (ID * 7919 % 40_009 * 1000 - 2**62, {}),
        (ID * 7919 % 40_009 + 2**62, {}),
        (pl.format("P{}", ID), {}),
        (pl.when(ID % 3 > 0).then(ID), {}),
        (pl.when(ID % 30 > 0).then(ID), {"patient": "patient_id"}),
        (ID % 40, {}),
        (0.2 + pl.col("a") / 20, {}),
        ((pl.col("a") * 8).cast(int).clip(0, 3).replace_strict(dict(enumerate(EDGE_RISKS))), {}),
        (ID, {"sampling_weight": "w"}),
        (pl.col("w") * 1e-3, {"sampling_weight": "w", "independent": True}),
        (pl.when(ID % 25 < 3).then(ID % 25).otherwise(ID + 25), {}),
    ],
    ids=[
        "sorted",
        "counts",
        "shuffled",
        "sparse",
        "spread far from 0",
        "close far from 0",
        "text",
        "blanks",
        "set aside",
        "few",
        "narrow",
        "tied on edges",
        "sampled",
        "sampled rows",
        "three giants",
    ],
)
def test_pools_give_the_patients_errors_and_their_exact_number(change, options, scores, in_pools):
    records, options = clustered(40_000), options | {"scores": scores}
    records = records.with_columns(change.name.keep())
    exact, pooled = analytic(records, **options), in_pools(records, **options)
    assert errors(pooled) == pytest.approx(errors(exact), rel=0.02)
    assert pooled.summary["patients"] == exact.summary["patients"]
    assert any("pools" in note for note in pooled.summary["notes"])
    limits = {"operating_points": "conditional_wilson_", "bootstrap": "", "calibration": "slope_"}
    for table, start in limits.items():
        widths = [
            np.subtract(*r[table].select([f"{start}high", f"{start}low"])) for r in (pooled, exact)
        ]
        assert widths[0] == pytest.approx(widths[1], rel=0.04)


@pytest.mark.parametrize(
    ("site", "options"),
    [
        (ID % 5, {}),
        (pl.int_range(pl.len()) % 4, {"weight": "w"}),
        (pl.int_range(pl.len()) % 3, {"sampling_weight": "w"}),
        (ID % 300, {"sampling_weight": "w"}),
    ],
    ids=["apart", "shared", "sampled", "tiny"],
)
def test_pools_give_the_errors_of_groups_and_of_their_contrasts(site, options, in_pools):
    records, options = clustered(10_000).with_columns(site=site), options | {"scores": "a"}
    exact, pooled = (run(records, by="site", **options) for run in (analytic, in_pools))
    for table in (
        "groups",
        "operating_points_by_group",
        "calibration_by_group",
        "contrasts",
        "pooled",
        "calibration_curve_by_group",
    ):
        found, wanted = (pl.DataFrame(result[table]) for result in (pooled, exact))
        for name in {"se", "slope_se", "intercept_se", "brier_se"} & set(wanted.columns):
            assert (found[name] / wanted[name] - 1).abs().quantile(0.95) < 0.04, (table, name)
        for start in {name[:-3] for name in wanted.columns if name.endswith("low")}:
            ratios = np.divide(*(f[f"{start}high"] - f[f"{start}low"] for f in (found, wanted)))
            assert (ratios - 1).abs().median() < 0.03, (table, start)
    assert pooled.groups["cases"] == exact.groups["cases"]
    assert pooled.pooled["share_patients"] == exact.pooled["share_patients"]


A, Y = pl.col("a"), pl.col("y")


@pytest.mark.parametrize("scores", ["a", ["a", "b"]], ids=["packed", "paired"])
def test_pools_tell_tiny_risks_apart(scores, in_pools):
    """Naive Bayes gives such risks."""
    records = clustered(40_000).with_columns(a=10 ** (-100 - 200 * (1 - A.rank() / pl.len())))
    exact, pooled = (first(run(records, scores=scores).calibration) for run in (analytic, in_pools))
    for name in ("slope_se", "intercept_se"):
        assert pooled[name] == pytest.approx(exact[name], rel=0.015)


@pytest.mark.parametrize(
    ("score", "options", "passes"),
    [
        (A, {}, 2),
        (A.log(), {}, 2),
        (A.round(2), {"binormal": True}, 2),
        (A.clip(0.1, 0.6), {"weight": "w"}, 2),
        (A, {"sampling_weight": "w", "specificity": [0, 0.999, 1], "sensitivity": [0.01, 1]}, 2),
        # All controls lie among a few cases, so one grade holds many on each side of a threshold.
        (pl.when(Y).then(A).otherwise(A.filter(Y).median() + A / 5000), {}, 3),
    ],
    ids=["risk", "no risk", "binormal", "large ties", "ends", "crowded"],
)
def test_grades_give_the_errors_of_exact_slots(score, options, passes, in_pools, monkeypatch):
    records = clustered(40_000).with_columns(a=score)
    exact, made, collect = in_pools(records, **options), [], Survey.collect
    monkeypatch.setattr(Survey, "collect", lambda *a, **k: made.append(1) or collect(*a, **k))
    packed = in_pools(records, scores="a", **options)
    assert len(made) == passes
    for table in packed.keys() & {*ERRORS, "binormal"} - {"comparisons"}:
        found, wanted = (
            pl.DataFrame(result[table]).filter(score="a").select(pl.col(pl.Float64)).to_numpy()
            for result in (packed, exact)
        )
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-12, err_msg=table)


def test_text_ids_in_pools_count_as_their_numbers_do(in_pools):
    records = clustered(20_000).with_columns(pl.when(ID % 500 > 0).then(ID))
    name = ID.meta.output_name()
    spelled = pl.when(pl.int_range(pl.len()) % 2 == 0).then(pl.format("pat-{} ", ID))
    texts = records.with_columns(spelled.otherwise(pl.format("PAT-{}", ID)).alias(name))
    by_text, by_number = (in_pools(own, patient=name) for own in (texts, records))
    assert by_text["rejected"].num_rows == records[name].null_count() > 0
    assert by_text.summary["patients"] == records[name].drop_nulls().n_unique()
    assert by_text["rejected"] == by_number["rejected"]
    assert by_text.auc["se"][0].as_py() == pytest.approx(by_number.auc["se"][0].as_py(), rel=0.05)


@pytest.mark.parametrize("shape", [{"by": "site", "scores": ["a", "b"]}, {"scores": "a"}])
def test_pools_are_the_same_for_any_split_and_refuse_a_placeholder(shape, in_pools, tmp_path):
    records = clustered(20_000).with_columns(
        pl.when(ID % 7 > 0).then(ID), site=ID % 11 + pl.col("w")
    )
    write_unevenly(records, tmp_path / "store")
    (tmp_path / "store" / "part-0.csv").unlink()
    options = {"sampling_weight": "w", **shape}
    whole = in_pools(records[7:], workers=1, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oddsmill.evaluation.evaluate.MOST_EXACT_ROWS", 0)
        split = oddsmill.evaluate(tmp_path / "store", outcome="y", workers=3, **options)
    assert split.summary["patients"] == whole.summary["patients"]
    assert all(split.get(table) == whole.get(table) for table in (*ERRORS, "groups", "contrasts"))
    with pytest.raises(oddsmill.InputError, match="placeholder"):
        in_pools(records.with_columns(ID.fill_null(0)))
