import html
import re

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill import InputError
from tests import samples, twins
from tests.evaluation.studies import first, labelled, write_unevenly
from tests.referrals import TRAINING, by_formula, referred, screened

REFERRED = referred(2000)
BOTH_CHOICES = r"give `scaling='mean'`\.\n.*give `scaling='formula'`\.$"


def sweep(records, **options):
    usual = {"outcome": "y", "scores": "p", "from_prevalence": TRAINING, "thresholds": 0.1}
    return oddsmill.sweep(records, **usual | options)


@pytest.mark.parametrize(
    "options",
    [
        {"prevalences": 0.17},
        {"prevalences": [0.01, 0.5]},
        {"clinical_prevalence": 0.17},
    ],
)
def test_referred_patients_stop_every_use_of_the_formula(options, tmp_path):
    with pytest.raises(InputError, match=BOTH_CHOICES) as caught:
        sweep(REFERRED, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    mean = float(re.search(r"mean risk of ([\d.]+)%", str(caught.value))[1]) / 100
    assert mean == pytest.approx(by_formula(REFERRED, REFERRED["y"].mean()).mean(), rel=0.005)
    assert sweep(REFERRED, scaling="formula", **options).sweep.num_rows


def test_matching_the_mean_leaves_true_risks_as_they_are():
    options = {"scaling": "mean", "from_prevalence": None}
    result = sweep(REFERRED, prevalences=REFERRED["p"].mean(), **options)
    assert first(result.sweep)["flagged"] == (REFERRED["p"] >= 0.1).sum()
    ratio = twins.matching_odds_ratio(REFERRED["p"].to_list(), REFERRED["y"].mean())
    threshold = first(sweep(REFERRED, rud=0.25, **options).best)["threshold"]
    assert threshold == pytest.approx(twins.scaled(0.2, 1 / ratio))
    assert first(sweep(REFERRED, rud=0.25).best)["threshold"] == threshold


@pytest.mark.parametrize("share", [0.005, 0.5])
def test_what_ifs_go_through_however_the_classes_were_sampled(share):
    assert sweep(screened(20_000, share), prevalences="0.001:0.9:7").sweep.num_rows == 7


def test_a_workload_stops_only_if_no_prevalence_within_its_grid_could_fit():
    assert sweep(screened(9000), outcome=None, prevalences=[0.001, 0.5]).sweep.num_rows == 2
    for options in ({"prevalences": 0.17}, {"prevalences": [0.1, 0.3, 0.8]}):
        with pytest.raises(InputError, match=BOTH_CHOICES):
            sweep(REFERRED, outcome=None, **options)
    with pytest.raises(InputError, match=BOTH_CHOICES):
        sweep(REFERRED, outcome=None, clinical_prevalence=0.17, rud=0.1)


def page_text(result):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", oddsmill.report(result).html)).split())


def test_the_report_gives_the_unscaled_threshold_of_the_matched_shift():
    ratio = twins.matching_odds_ratio(REFERRED["p"].to_list(), 0.3)
    text = page_text(sweep(REFERRED, prevalences=0.3, scaling="mean", thresholds=0.4))
    assert f"is {twins.scaled(0.4, 1 / ratio):.0%} on the unscaled risk" in text


# Of 1,000 women and 1,000 men: cancers flagged and missed, then others flagged and not.
CELLS = {"F": (80, 20, 180, 720), "M": (8, 2, 99, 891)}
SEXES = pl.DataFrame(
    [
        (sex, y, p, count)
        for sex, counts in CELLS.items()
        for y, p, count in zip((1, 1, 0, 0), (0.9, 0.001, 0.9, 0.001), counts, strict=True)
    ],
    ["sex", "y", "p", "n"],
    orient="row",
)


@pytest.mark.parametrize("option", ["prevalences", "clinical_prevalence"])
def test_groups_keep_their_ratio_of_odds(option):
    options = {"by": "sex", "weight": "n", "scaling": "formula"}
    women, men = sweep(SEXES, **options, **{option: 0.055}).sweep_by_group.to_pylist()
    assert (women["ppv"], men["ppv"]) == pytest.approx((80 / 260, 8 / 107))

    # Twice the 110 cancers, beside the same 1,890 others.
    result = sweep(SEXES, **options, **{option: 220 / 2110})
    women, men = result.sweep_by_group.to_pylist()
    assert (women["ppv"], men["ppv"]) == pytest.approx((160 / 340, 16 / 115))
    assert [row["clinical_prevalence"] for row in (women, men)] == pytest.approx([2 / 11, 2 / 101])
    assert "F 1,000 18% 309.1 145.5 36.4 47% M 1,000 2% 113.9 15.8 4.0 14%" in page_text(result)


def test_a_group_with_no_cases_has_none_at_any_prevalence():
    records = SEXES.filter((pl.col("sex") == "F") | (pl.col("y") == 0))
    result = sweep(records, by="sex", weight="n", scaling="formula", prevalences=0.5)
    men = result.sweep_by_group.to_pylist()[1]
    assert (men["clinical_prevalence"], men["recalls_per_1000"]) == (0, pytest.approx(100))


def sampled(rows):
    weights = np.random.default_rng(1).lognormal(0, 1, rows) / 3
    return labelled(rows).with_columns(p="a", w=weights * np.where(labelled(rows)["y"], 1, 7))


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_sampling_weights_give_the_confusion_matrix_and_best_cut_of_scikit_learn(unit):
    from sklearn.metrics import confusion_matrix, roc_curve

    records = sampled(3000).with_columns(pl.col("w") * unit)
    result = sweep(records, from_prevalence=None, sampling_weight="w", by="site", rud=0.05)
    for row in result.sweep.to_pylist() + result.sweep_by_group.to_pylist():
        y, p, w = (records.filter(site=row["group"]) if "group" in row else records)["y", "p", "w"]
        tn, fp, fn, tp = confusion_matrix(y, p >= 0.1, sample_weight=w).ravel()
        expected = {"tn": tn, "fp": fp, "fn": fn, "tp": tp, "ppv": tp / (tp + fp)}
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-9)
    y, p, w = records["y", "p", "w"]
    fpf, tpf, cuts = roc_curve(y, p, sample_weight=w)
    benefit = tpf * w.filter(y).sum() - 0.05 * fpf * w.filter(~y).sum()
    assert result.best["threshold"][1].as_py() == cuts[benefit.argmax()]
    assert sum(result.histograms["records"].to_pylist()) == pytest.approx(w.sum(), rel=1e-9)


def test_sampling_weights_shape_the_matched_mean_with_the_same_bits_for_any_workers(tmp_path):
    records = sampled(150_000)
    options = {"sampling_weight": "w", "by": "site", "prevalences": 0.02, "scaling": "mean"}
    whole = sweep(records, workers=1, rud=0.1, **options)
    split = sweep(write_unevenly(records, tmp_path / "store"), workers=5, rud=0.1, **options)
    assert [name for name, table in whole.items() if not table.equals(split[name])] == []
    scaled = twins.scaled(records["p"].to_numpy(), whole.summary["odds_ratios"]["p"][0])
    assert np.average(scaled, weights=records["w"]) == pytest.approx(0.02, rel=1e-8)


def test_the_formula_is_judged_on_the_patients_that_a_sample_stands_for():
    def thinned(records):
        kept = records.filter(pl.col("y") | (pl.int_range(pl.len()) % 10 == 0))
        return kept.with_columns(w=0.01 * (10 - 9 * pl.col("y")))

    options = {"prevalences": 0.17, "sampling_weight": "w"}
    assert sweep(thinned(screened(9000)), **options).summary["observed_prevalence"] < 0.04
    with pytest.raises(InputError, match=BOTH_CHOICES):
        sweep(thinned(REFERRED), **options)


def test_the_command_takes_both_options(tmp_path):
    sampled(500).write_parquet(tmp_path / "a.parquet")
    words = "sweep a.parquet --score p --thresholds 0.1 --prevalences 0.2 --out out"
    done = samples.command(*words.split(), "--scaling=mean", "--sampling-weight=w", cwd=tmp_path)
    assert (done.returncode, "sums of the sampling weights" in done.stdout) == (0, True)


@pytest.mark.parametrize("outcome", ["cancer", "unknown"])
def test_explain_scales_one_record_as_score_does_among_them_all(outcome):
    records = REFERRED.rename({"y": outcome})
    options = {"risk": "p", "from_prevalence": TRAINING, "prevalence": 0.17}
    where = {"id": records["id"][0]}
    with pytest.raises(InputError, match=BOTH_CHOICES):
        oddsmill.explain(records, where=where, **options)
    ratios = {
        "formula": twins.odds_ratio(TRAINING, 0.17),
        "mean": twins.matching_odds_ratio(records["p"].to_list(), 0.17),
    }
    for scaling, ratio in ratios.items():
        risks = oddsmill.explain(records, where=where, scaling=scaling, **options).risks
        assert first(risks)["scaled_risk"] == pytest.approx(twins.scaled(records["p"][0], ratio))
