import pickle

import numpy as np
import polars as pl
import pytest

import oddsmill
from tests import samples, twins
from tests.evaluation.studies import expanded, first, labelled, write_unevenly

RECORDS = labelled(4000)
UTILITIES = {"tp": 0.8, "fn": 0.1, "fp": 0.96, "tn": 1.0}


def sweep(records=RECORDS, **options):
    return oddsmill.sweep(records, **{"outcome": "y", "scores": "a", **options})


def expected_row(records, threshold, scaled, clinical):
    """Take all of RECORDS, or one group of them."""
    y, risks = records["y"].to_numpy(), records["a"].to_numpy()
    flags = twins.scaled(risks, twins.odds_ratio(0.1, scaled) if scaled else 1) >= threshold
    tpf, fpf, c = flags[y].mean(), flags[~y].mean(), clinical or scaled or y.mean()
    m = twins.odds_ratio(c, scaled or 0.1) if clinical else 1
    if clinical or scaled:
        c = twins.scaled(y.mean(), twins.odds_ratio(RECORDS["y"].mean(), c))
    cells = {"tp": c * tpf, "fn": c * (1 - tpf), "fp": (1 - c) * fpf, "tn": (1 - c) * (1 - fpf)}
    return {
        "prevalence": scaled,
        "clinical_prevalence": c,
        "tp": (flags & y).sum(),
        "fp": (flags & ~y).sum(),
        "fn": (~flags & y).sum(),
        "tn": (~flags & ~y).sum(),
        "tpf": tpf,
        "fpf": fpf,
        "ppv": cells["tp"] / (cells["tp"] + cells["fp"]),
        "npv": cells["tn"] / (cells["tn"] + cells["fn"]),
        "recalls_per_1000": 1000 * (cells["tp"] + cells["fp"]),
        "cancers_per_1000": 1000 * cells["tp"],
        "expected_utility": sum(UTILITIES[name] * share for name, share in cells.items()),
        "net_benefit": cells["tp"] - cells["fp"] * threshold / (1 - threshold) / m,
    }


@pytest.mark.parametrize("clinical", [None, 0.004])
@pytest.mark.parametrize("prevalences", [None, [0.03, 0.2]])
def test_each_measure_follows_its_definition_overall_and_by_group(prevalences, clinical):
    result = sweep(
        thresholds=[0.1, 0.02],
        prevalences=prevalences,
        clinical_prevalence=clinical,
        from_prevalence=0.1 if prevalences or clinical else None,
        utilities=UTILITIES,
        by="site",
    )
    assert (
        result.sweep_by_group.num_rows == 3 * result.sweep.num_rows == 6 * len(prevalences or [0])
    )
    for row in result.sweep.to_pylist() + result.sweep_by_group.to_pylist():
        members = RECORDS.filter(site=row["group"]) if "group" in row else RECORDS
        expected = expected_row(members, row["threshold"], row["prevalence"], clinical)
        assert {name: row[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("scaling", ["formula", "mean"])
def test_counts_equal_the_flags_of_score_with_thresholds_on_tied_risks(scaling):
    records = samples.records(3000).with_columns(y=pl.col("id") % 5 == 0, size=pl.col("size") // 10)
    for prevalence in (0.03, 0.0071, 0.6):
        scaled = np.unique(
            samples.run(records, prevalence=prevalence, scaling=scaling).table["scaled_risk"]
        )[::9]
        thresholds = [0, 1, *scaled, *np.nextafter(scaled, 1)]
        options = {"scores": None, "model": samples.model(), "prevalences": prevalence}
        result = sweep(records, thresholds=thresholds, rud=0.1, scaling=scaling, **options)
        for row in result.sweep.to_pylist() + result.best.to_pylist():
            threshold = min(row["threshold"], 1)
            flags = samples.run(
                records, prevalence=prevalence, scaling=scaling, threshold=threshold
            ).table["flagged"]
            flagged = records.filter(pl.Series(flags))
            assert (row["tp"], row["flagged"]) == (flagged["y"].sum(), flagged.height)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_fine_grid_counts_as_plain_comparisons_do_and_survives_pickling(workers):
    thresholds, prevalences = np.linspace(0, 1, 401), np.geomspace(1e-6, 0.999, 33)
    # Scaling makes some of these neighbours equal, and so moves the equivalent counts.
    near = (thresholds[1:, None].view(np.int64) - np.arange(10)).view(float).ravel()
    records = RECORDS.with_columns(a=near)
    options = {"from_prevalence": 0.1, "scaling": "formula", "by": "site", "workers": workers}
    result = sweep(records, thresholds=thresholds, prevalences=prevalences, **options)
    result = pickle.loads(pickle.dumps(result))
    for name in ("sweep", "sweep_by_group", "equivalent"):
        table = pl.DataFrame(result[name])
        keys = ["prevalence", *{"group"}.intersection(table.columns)]
        for (prevalence, *group), rows in table.group_by(keys):
            members = records.filter(site=group[0]) if group else records
            risks = oddsmill.scale(members["a"], from_prevalence=0.1, to_prevalence=prevalence)
            flags, y = risks >= rows["threshold"].to_numpy()[:, None], members["y"].to_numpy()
            assert rows["flagged"].to_list() == flags.sum(axis=1).tolist()
            assert rows["tpf"].to_list() == flags[:, y].mean(axis=1).tolist()


def test_a_risk_of_zero_is_flagged_at_a_threshold_of_zero():
    result = sweep(pl.DataFrame({"y": [0, 1], "a": [0.0, 1.0]}), thresholds=[0, 1])
    assert result.sweep["flagged"].to_pylist() == [2, 1]


@pytest.mark.parametrize(("scaled", "clinical"), [(None, None), (0.03, None), (0.5, 0.02)])
def test_the_best_thresholds_in_closed_form_and_by_search(scaled, clinical):
    options = {
        "prevalences": scaled,
        "clinical_prevalence": clinical,
        "from_prevalence": scaled and 0.1,
    }
    closed, empirical = sweep(utilities=UTILITIES, **options).best.to_pylist()
    rud = (twins.odds_ratio(clinical, scaled) if clinical else 1) * 0.04 / 0.7
    assert (closed["kind"], closed["threshold"]) == ("closed form", pytest.approx(rud / (1 + rud)))
    everywhere = twins.scaled(RECORDS["a"].to_numpy(), twins.odds_ratio(0.1, scaled or 0.1))
    searched = sweep(thresholds=everywhere * (1 - 1e-12), utilities=UTILITIES, **options).sweep
    assert empirical["expected_utility"] == pytest.approx(
        max(searched["expected_utility"].to_pylist()), 1e-12
    )
    assert empirical["net_benefit"] > closed["net_benefit"]


def test_the_closed_form_allows_for_a_training_prevalence_that_is_not_the_observed_one():
    threshold = first(sweep(rud=0.02, from_prevalence=0.5, scaling="formula").best)["threshold"]
    rud = 0.02 * twins.odds_ratio(RECORDS["y"].mean(), 0.5)
    assert threshold == pytest.approx(rud / (1 + rud))


def test_flagging_no_one_can_be_the_empirical_best():
    best = sweep(pl.DataFrame({"y": [1, 0], "a": [0.2, 0.4]}), rud=5).best.to_pylist()[1]
    assert (best["threshold"], best["flagged"]) == (np.inf, 0)


def test_table_1_of_the_prevalence_paper():
    result = sweep(
        thresholds="0.15:0.4:6",
        from_prevalence=0.5,
        prevalences=[0.5, 0.2, 0.03],
        scaling="formula",
    )
    table = result.equivalent.to_pydict()
    assert [float(f"{threshold:.2g}") for threshold in table["threshold"][6:]] == [
        *(0.042, 0.059, 0.077, 0.097, 0.12, 0.14),
        *(0.0054, 0.0077, 0.010, 0.013, 0.016, 0.020),
    ]
    for fraction in ("tpf", "fpf"):
        assert table[fraction] == result.sweep[fraction].to_pylist()[:6] * 3


def test_histograms_equal_numpys():
    records = pl.concat([RECORDS, RECORDS[:2].with_columns(a=pl.Series([0.0, 1.0]))])
    table = pl.DataFrame(
        sweep(
            records,
            thresholds=0.1,
            from_prevalence=0.1,
            prevalences=[0.5, 0.02],
            bin_edges="0:1:51",
        ).histograms
    )
    for (prevalence,), bins in table.group_by("prevalence"):
        scaled = twins.scaled(records["a"].to_numpy(), twins.odds_ratio(0.1, prevalence)).clip(0, 1)
        for name, rows in (("cases", records["y"]), ("controls", ~records["y"])):
            assert bins[name].to_list() == np.histogram(scaled[rows], 50, (0, 1))[0].tolist()


def test_without_an_outcome_it_gives_the_workload():
    result = sweep(outcome=None, thresholds=0.2, rud=0.25, by="site")
    row, flagged = first(result.sweep), (RECORDS["a"] >= 0.2).sum()
    assert (row["flagged"], row["records"], row["recalls_per_1000"]) == (flagged, 4000, flagged / 4)
    assert {row[name] for name in ("tp", "fp", "tpf", "fpf", "ppv", "net_benefit")} == {None}
    assert result.best["flagged"].to_pylist() == [flagged]
    assert sum(result.sweep_by_group["flagged"].to_pylist()) == flagged


def test_a_group_with_no_cases_keeps_what_can_be_known():
    records = pl.DataFrame(
        {"y": [0, 0, 1, 0], "a": [0.1, 0.6, 0.7, 0.2], "site": ["A", "a ", "B", "B"]}
    )
    row = first(sweep(records, thresholds=0.5, by="site").sweep_by_group)
    assert [row[name] for name in ("group", "tpf", "fpf", "ppv", "net_benefit")] == [
        "A",
        None,
        0.5,
        0,
        -0.5,
    ]


@pytest.mark.parametrize("scaling", ["formula", "mean"])
def test_results_do_not_depend_on_files_workers_or_how_weights_are_written(tmp_path, scaling):
    records = labelled(150_000).sort("site")
    grid = {"thresholds": "0:1:41", "prevalences": [0.01, 0.3], "from_prevalence": [0.1, 0.2]}
    options = {"scores": ["a", "b"], "by": "site", "rud": 0.02, "scaling": scaling, **grid}
    whole = sweep(expanded(records), workers=1, **options)
    split = sweep(write_unevenly(records, tmp_path / "store"), weight="w", workers=5, **options)
    assert [name for name, table in whole.items() if not table.equals(split[name])] == []


def test_net_benefit_equals_dcurves(public_data):
    expected = pl.read_csv(
        public_data / "dcurves" / "r_case1_results.csv", infer_schema_length=None
    )
    path = public_data / "dcurves" / "df_binary.csv"
    table = sweep(path, outcome="cancer", scores="famhistory", thresholds="0:0.99:100").sweep
    for column, variable in (("net_benefit", "famhistory"), ("net_benefit_all", "all")):
        recorded = expected.filter(variable=variable)["net_benefit"].to_list()
        # At a threshold of 0, dcurves leaves out the risks of 0, which sit exactly on it.
        assert table[column].to_pylist()[1:] == pytest.approx(recorded[1:], abs=1e-12)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"thresholds": None}, "Give `thresholds=`"),
        ({"thresholds": "2,5"}, "from 0 to 1"),
        ({"thresholds": "0,01"}, "with decimal points"),
        ({"thresholds": "0:1"}, "START:STOP:COUNT"),
        ({"thresholds": "0:1:0.01"}, "START:STOP:COUNT"),
        ({"thresholds": "0:1:99999999999"}, "count from 2"),
        (
            {"thresholds": "0:1:10001", "prevalences": "0.1:0.9:999", "from_prevalence": 0.1},
            "limit",
        ),
        ({"thresholds": "0:1:100001", "by": "b"}, "groups has"),
        ({"prevalences": 0.02}, "needs `from_prevalence=`"),
        ({"clinical_prevalence": 0.02}, "needs `from_prevalence=`"),
        ({"from_prevalence": 0.02}, "needs `prevalences=`"),
        ({"prevalences": [0.1, 1], "from_prevalence": 0.1}, "between 0 and 1"),
        ({"utilities": [1, 0, 0.9, 1]}, "all four by name"),
        ({"utilities": "tp=1,tp=0,fp=0,tn=1"}, "all four by name"),
        ({"utilities": "tp=0,fn=49,fp=1,tn=0"}, "costs as negative"),
        ({"utilities": UTILITIES, "rud": 1}, "not both"),
        ({"scaling": "median"}, "formula or mean"),
        ({"scaling": "mean"}, "needs `prevalences=`"),
        ({"weight": "w", "sampling_weight": "w"}, "not both"),
        ({"scores": ["a", "a"]}, "named 'a'"),
        ({"binormal": "1,1", "prevalences": 0.1}, "takes the place of records"),
    ],
)
def test_wrong_options_are_named(options, words):
    with pytest.raises(oddsmill.UsageError, match=words):
        sweep(**{"thresholds": 0.1, **options})


def test_a_score_outside_the_unit_interval_is_set_aside_as_score_does():
    records = pl.concat([RECORDS, RECORDS[:1].with_columns(a=-999.0)])
    with pytest.warns(oddsmill.SetAsideWarning, match=r"1 outside \[0, 1\]"):
        assert sweep(records, thresholds=0.1).sweep.equals(sweep(thresholds=0.1).sweep)
