import itertools
import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

import oddsmill
from oddsmill.evaluation import groups as grouping
from tests.evaluation import twins
from tests.evaluation.studies import REFERENCES, evaluate, first, labelled

SITES = pl.read_csv(REFERENCES / "groups.csv")
FROM_R = json.loads((REFERENCES / "groups.json").read_text())
OF_BOOTSTRAP = ("se", "low", "high")


def by_site(records=SITES, **options):
    return evaluate(records, outcome="cancer", scores="risk", by="site", **options)


def rows(table, **where):
    frame = pl.DataFrame(table)
    return frame.filter(pl.col(k).eq_missing(v) for k, v in where.items()).to_dicts()


def test_each_groups_figures_equal_those_of_proc_and_glm():
    result = by_site()
    for expected in map(dict, FROM_R["groups"]):
        site = expected.pop("site")
        [found], [fits] = (
            rows(result.groups, site=site),
            rows(result.calibration_by_group, group=site),
        )
        found |= fits | {
            "log_se": fits["observed_over_expected_se"] / fits["observed_over_expected"]
        }
        at_specificity, at_sensitivity = rows(result.operating_points_by_group, group=site)
        found["sensitivity"] = at_specificity["sensitivity"]
        found["specificity"] = at_sensitivity["specificity"]
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-6)
    assert result.groups.column_names == [
        *("score", "site", "group", *result.auc.column_names[1:], "reason")
    ]


@pytest.mark.parametrize("interval", ["score", "wald"])
def test_pooled_values_equal_metafors(interval):
    result = by_site(interval=interval)
    for measure, expected in FROM_R["pooled"][interval].items():
        [found] = rows(result.pooled, measure=measure)
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)
        assert (found["groups"], found["left_out"], found["method"]) == (6, 0, "two-stage")


def test_contrasts_equal_those_of_proc_and_of_one_glm_for_both_groups():
    result = by_site(interval="wald")
    areas = rows(result.contrasts, measure="auc")
    assert [(r["group"], r["against"]) for r in areas] == list(itertools.combinations("ABCDEF", 2))
    assert [row["difference"] / row["se"] for row in areas] == pytest.approx(FROM_R["area_z"])
    p = 2 * stats.norm.sf(np.abs(FROM_R["area_z"]))
    assert [row["holm_p"] for row in areas] == pytest.approx(multipletests(p, method="holm")[1])
    pair, expected = {"measure": "slope", "group": "A", "against": "C"}, FROM_R["slope_contrast"]
    [slopes] = rows(result.contrasts, **pair)
    assert (slopes["difference"], slopes["se"]) == pytest.approx(
        (expected["difference"], expected["se"])
    )
    # R has one small-sample factor for both sites, and oddsmill one for each.
    [slopes] = rows(by_site(patient="patient").contrasts, **pair)
    assert slopes["se"] == pytest.approx(expected["clustered_se"], rel=3e-3)


def test_a_contrast_is_welchs_test_on_the_smaller_classes():
    result = by_site()
    a, b = (
        (row["auc"], row["se"], min(row["cases"], row["controls"]))
        for row in result.groups.to_pylist()[:2]
    )
    samples = (x for area, se, size in (a, b) for x in (area, se * size**0.5, size))
    row = first(result.contrasts)
    assert row["p"] == pytest.approx(stats.ttest_ind_from_stats(*samples, equal_var=False).pvalue)
    touching = first(by_site(confidence=1 - row["p"]).contrasts)
    assert touching["low"] == pytest.approx(0, abs=1e-8)


def test_a_copy_of_a_group_with_the_same_patients_adds_no_evidence():
    records = SITES.filter(site="A")
    result = by_site(
        pl.concat([records, records.with_columns(site=pl.lit("B"))]), patient="patient"
    )
    for name in ("intercept", "slope"):
        alone = first(result.calibration_by_group)[f"{name}_se"]
        assert rows(result.pooled, measure=name)[0]["se"] == pytest.approx(alone)
    assert rows(result.contrasts, measure="auc")[0]["se"] == pytest.approx(0, abs=1e-8)
    assert first(result.pooled)["share_patients"]


def test_the_error_of_a_contrast_in_area_follows_the_patients_in_both_groups():
    records = labelled(900)
    sides = (records.with_columns(s=name, side=pl.lit(name)) for name in "ab")
    result = evaluate(pl.concat(sides), by="side", patient="patient")
    y, a, b, ids = (records[name].to_numpy() for name in ("y", "a", "b", "patient"))
    variance = twins.obuchowski(y, a, a, ids) + twins.obuchowski(y, b, b, ids)
    variance -= 2 * twins.obuchowski(y, a, b, ids)
    assert rows(result.contrasts, measure="auc")[0]["se"] == pytest.approx(variance**0.5, rel=0.01)


@pytest.mark.parametrize(
    "options",
    [{}, {"weight": "w"}, {"patient": "patient"}, {"sampling_weight": "w"}],
    ids=lambda options: "".join(options),
)
def test_a_group_has_the_figures_of_its_records_alone(options):
    records = labelled(2400, prevalence=0.2)
    ranks = np.searchsorted([0.05, 0.2, 0.5], records["b"].to_numpy())
    records = records.with_columns(birads=pl.Series(["1", "3", "4", "5"]).gather(ranks))
    options = {"scores": ["a", "b"], "birads": "birads", "bootstrap": 500, **options}
    result = evaluate(records, by="site", **options)
    for site in ("007", "7", "north"):
        alone = evaluate(records.filter(site=site), **options)
        for name in ("auc", "operating_points", "calibration", "calibration_table"):
            found = rows(result["groups" if name == "auc" else f"{name}_by_group"], group=site)
            for row, expected in zip(found, alone[name].to_pylist(), strict=True):
                if name == "operating_points":
                    se, *limits = (expected.pop(column) for column in OF_BOOTSTRAP)
                    assert row["se"] == pytest.approx(se, rel=0.25)
                    assert [row["low"], row["high"]] == pytest.approx(limits, abs=0.9 * se)
                assert {column: row[column] for column in expected} == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"patient": "patient"}, {"sampling_weight": "w"}])
def test_a_group_that_is_too_small_stays_with_blanks_and_a_reason(options):
    outcomes = {
        "a none": [0, 0, 0],
        "b all": [1, 1],
        "c one": [0, 1, 0],
        "d apart": [0, 0, 0, 1, 1],
        "z lone": [0],
    }
    small = pl.DataFrame(
        [(site, y, (at + 1) / 10) for site, ys in outcomes.items() for at, y in enumerate(ys)],
        ["site", "cancer", "risk"],
        orient="row",
    ).with_columns(patient=1000 + pl.int_range(pl.len()))
    records = pl.concat([SITES.filter(pl.col("site") > "D"), small], how="diagonal")
    result = by_site(records.with_columns(w=1.5), bootstrap=100, **options)
    assert pl.DataFrame(result.groups).select("site", "reason").rows() == [
        *(("a none", "no cases"), ("b all", "no controls"), ("c one", "only one case")),
        *(("d apart", None), ("E", None), ("F", None), ("z lone", "no cases")),
    ]
    for site in ("a none", "b all", "z lone"):
        [areas] = rows(result.groups, site=site)
        assert {areas[name] for name in ("auc", "low", "pr_area", "average_precision")} == {None}
        for point in rows(result.operating_points_by_group, group=site):
            assert {point[name] for name in ("low", "tp", "fp", "threshold")} == {None}
    [one], [apart] = rows(result.groups, site="c one"), rows(result.groups, site="d apart")
    assert (one["auc"], one["low"], apart["auc"]) == (0.5, None, 1)
    [fits] = rows(result.calibration_by_group, group="d apart")
    assert fits["slope"] is None
    assert "overlap" in fits["reason"]
    [pooled] = rows(result.pooled, measure="auc")
    assert (pooled["groups"], pooled["left_out"]) == (3, 4)
    [contrast] = rows(result.contrasts, measure="auc", group="d apart", against="E")
    assert (contrast["p"], contrast["reason"]) == (None, "a standard error is 0")
    assert contrast["low"] < 0 < contrast["difference"]
    assert any("5 of 7 groups lack" in note for note in result.summary["notes"])
    assert "no controls" in oddsmill.report(result).html


def test_one_group_is_not_pooled_and_two_give_no_prediction():
    one, two = (by_site(SITES.filter(pl.col("site") <= last)) for last in "AB")
    assert (first(one.pooled)["value"], one.contrasts.num_rows) == (None, 0)
    assert first(two.pooled)["low"] > 0
    assert first(two.pooled)["prediction_low"] is None
    assert "under three" in first(two.pooled)["reason"]


def test_several_columns_give_each_combination_under_one_spelling():
    records = labelled(900).with_columns(
        cases=pl.Series(["x, y", None, "Z", "z "]).gather(np.arange(900) % 4)
    )
    result = evaluate(records, scores="a", by=["site", "cases", "site"])
    found = pl.DataFrame(result.groups)
    assert found.select("site", "by_cases", "group").rows()[:3] == [
        ("007", None, "007, (blank)"),
        ("007", "x, y", '007, "x, y"'),
        ("007", "Z", "007, Z"),
    ]
    members = records.filter(pl.col("cases").is_in(["Z", "z "]), site="north")
    assert found["auc"][8] == pytest.approx(twins.delong(members["y"], members["a"])[0])
    assert result.summary["options"]["by"] == ["site", "cases"]
    with pytest.raises(oddsmill.UsageError, match="ids"):
        evaluate(records.with_columns(mrn=1), scores="a", by=["site", "mrn"])
    with pytest.raises(oddsmill.InputError, match="could hold ids"):
        evaluate(records.with_columns(x=np.arange(900) // 6), scores="a", by=["site", "x"])


def test_many_groups_are_each_compared_with_one():
    records = labelled(3000).with_columns(site=pl.int_range(3000).clip(0, 2800) // 100)
    for reference, against in ((None, "28"), (3, "3"), ("4.0", "4")):
        result = evaluate(records, scores="a", by="site", reference=reference)
        assert [row["against"] for row in rows(result.contrasts, measure="auc")] == [against] * 28
    assert first(result.pooled)["method"] == "quasi-likelihood"
    with pytest.raises(oddsmill.InputError, match="is no group"):
        evaluate(records, scores="a", by="site", reference="29")
    with pytest.raises(oddsmill.UsageError, match="names a group"):
        evaluate(records, scores="a", reference="3")


def small_groups(spread):
    """Synthetic: 600 groups of about nine cases. Their log ratios have this standard deviation."""
    generator, site = np.random.default_rng(5), np.arange(48_000) % 600
    risks = 0.5 * generator.beta(1, 3.5, len(site))
    true = risks * np.exp(generator.normal(0, spread, 600))[site]
    return pl.DataFrame({"site": site, "a": risks, "y": generator.random(len(site)) < true})


def test_many_small_groups_that_are_alike_pool_to_the_figures_of_all_records():
    records = small_groups(0)
    pooled = evaluate(records, scores="a", by="site", bootstrap=0).pooled
    [area], [ratio] = (rows(pooled, measure=name) for name in ("auc", "observed_over_expected"))
    assert ratio["value"] == pytest.approx(records["y"].sum() / records["a"].sum(), abs=0.01)
    assert area["value"] == pytest.approx(roc_auc_score(records["y"], records["a"]), abs=0.003)
    assert max(area["i2"], ratio["i2"]) < 0.1


def test_many_small_groups_that_differ_still_show_it_and_those_with_no_case_count():
    result = evaluate(small_groups(0.4), scores="a", by="site", bootstrap=0)
    [ratio] = rows(result.pooled, measure="observed_over_expected")
    assert ratio["tau2"] == pytest.approx(0.4**2, rel=0.25)
    assert rows(result.groups, cases=0)
    assert ratio["left_out"] == 0


@pytest.mark.parametrize(
    ("size", "level", "slope", "spread", "copies", "one_in"),
    [
        (40, -3, 1, 0, 1, 1),
        (10, 0, 1, 0, 1, 1),
        (40, -2.5, 0.5, 0, 1, 1),
        (40, -2.5, 1, 0.5, 1, 1),
        (30, -2, 1, 0, 3, 1),
        (300, -4.5, 1, 0, 1, 10),
    ],
    ids=["rare", "common", "too steep", "unlike", "patients", "sampled"],
)
def test_tiny_groups_pool_to_the_true_intercept_and_slope(
    size, level, slope, spread, copies, one_in
):
    generator, site = np.random.default_rng(0), np.arange(1500 * size) % 1500
    x = generator.normal(level, 1.3, len(site))
    shifts = spread * stats.norm.ppf((site + 0.5) / 1500)
    y = generator.random(len(x)) < expit(level + slope * (x - level) + shifts)
    columns = {"site": site, "s": expit(x), "y": y, "w": np.where(y, 1, one_in)}
    records = pl.DataFrame(columns).filter(y | (generator.random(len(x)) < 1 / one_in))
    design = {"sampling_weight": "w"} if one_in > 1 else {"patient": "index"} if copies > 1 else {}
    result = evaluate(pl.concat([records.with_row_index()] * copies), by="site", **design)
    for measure, true in ({"slope": slope} | ({"intercept": 0} if slope == 1 else {})).items():
        [found] = rows(result.pooled, measure=measure)
        assert found["value"] == pytest.approx(true, abs=2.5 * found["se"])
        assert found["se"] < 0.025


def test_groups_of_thirty_cases_and_sampled_controls_pool_to_the_slope_of_all():
    """Synthetic: controls are kept 1 in 50, so the kept records' log-odds are log(50) higher."""
    generator, site = np.random.default_rng(0), np.arange(70_000) % 1000
    x = generator.normal(-0.3, 1.5, len(site))
    y = generator.random(len(x)) < expit(x)
    records = {"site": site, "s": expit(x - np.log(50)), "y": y, "w": np.where(y, 1, 50)}
    [found] = rows(evaluate(records, by="site", sampling_weight="w").pooled, measure="slope")
    of_all = sm.Logit(y, sm.add_constant(x)).fit(disp=False).params[1]
    assert found["value"] == pytest.approx(of_all, abs=0.01)


@pytest.mark.parametrize("risks", [(0.1, 0.9), (0.9, 0.1), (0.5, 0.5)])
def test_small_groups_with_no_spread_pool_to_their_own_area(risks):
    y = np.arange(120) % 2
    records = pl.DataFrame({"site": np.arange(120) // 6, "a": np.take(risks, y), "y": y})
    area = first(evaluate(records, scores="a", by="site", bootstrap=100).pooled)
    assert area["low"] <= area["value"] <= area["high"]
    assert area["value"] == pytest.approx(0.5 + np.sign(risks[1] - risks[0]) / 2, abs=0.13)


def test_a_bootstrap_too_large_to_hold_is_left_out_with_a_note(monkeypatch):
    monkeypatch.setattr(grouping, "MOST_DRAWN", 1000)
    result = by_site(bootstrap=100)
    assert first(result.operating_points_by_group)["se"] is None
    assert first(result.operating_points)["se"] > 0
    assert "too much memory" in result.summary["notes"][0]


def test_the_smooth_curve_is_a_regression_on_a_natural_spline():
    generator = np.random.default_rng(1)
    log_odds, bent = generator.normal(-1, 1.2, 8000), np.arange(8000) % 2
    y = generator.random(8000) < expit(log_odds - 0.3 * bent * log_odds**2)
    result = evaluate({"y": y, "s": expit(log_odds), "bent": bent}, by="bent")
    for group in (0, 1):
        x, shares = log_odds[bent == group], [0.01, 0.1, 0.5, 0.9, 0.99]
        weights = 1 + expit(x) / expit(x).mean()
        least, *knots, most = np.quantile(x, shares, weights=weights, method="inverted_cdf")
        spline = CubicSpline(knots, np.eye(3), bc_type="natural")

        def design(at, spline=spline, knots=knots):
            within = at.clip(knots[0], knots[-1])
            return spline(within) + spline(within, 1) * (at - within)[:, None]

        fit = sm.GLM(y[bent == group], design(x), sm.families.Binomial()).fit()
        curve = pl.DataFrame(result.calibration_curve_by_group).filter(group=str(group))
        at = logit(curve["risk"].to_numpy())
        assert (at[0], at[-1]) == pytest.approx((least, most), abs=0.03)
        expected = fit.get_prediction(design(at)).summary_frame().drop(columns="mean_se")
        found = curve.select("observed_rate", "low", "high").to_numpy()
        assert found == pytest.approx(expected.to_numpy(), abs=1e-3)


@pytest.mark.parametrize("patient", [None, "patient"])
def test_with_few_cases_the_curve_is_the_line_and_band_of_statsmodels(patient):
    records = SITES.filter(site="F").head(50)
    curve = pl.DataFrame(by_site(records, patient=patient).calibration_curve_by_group)
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": records["patient"].to_numpy()}}
    fit = sm.GLM(
        records["cancer"].to_numpy(),
        sm.add_constant(logit(records["risk"].to_numpy())),
        sm.families.Binomial(),
    ).fit(**errors if patient else {})
    design = sm.add_constant(logit(curve["risk"].to_numpy()))
    # statsmodels has a further factor of (n - 1) / (n - 2).
    se = np.sqrt(np.diag(design @ fit.cov_params() @ design.T) * (48 / 49 if patient else 1))
    expected = expit(
        (design @ fit.params)[:, None] + np.outer(se, stats.norm.ppf([0.5, 0.025, 0.975]))
    )
    assert curve.select("observed_rate", "low", "high").to_numpy() == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("count", [3, 300])
def test_the_report_draws_every_group_on_a_small_page_and_names_stay_text(count):
    name = "<script>alert(1)</script> $\\bad$ " + "long " * 30
    records = labelled(30_000).with_columns(
        site=pl.format(name + "{}", pl.int_range(30_000) % count)
    )
    result = evaluate(records, scores="a", by="site")
    page = oddsmill.report(result)
    drawn = page.figures["forest_auc"].axes[0].lines[0].get_xdata()
    assert sorted(drawn) == sorted(result.groups["auc"].to_pylist())
    assert {"forest_slope", "calibration_by_group"} <= set(page.figures)
    assert ("calibration_of_all_groups" in page.figures) == (count > 40)
    assert "<script>alert" not in page.html
    assert len(page.html) < 600_000


def test_rounding_in_the_replicates_of_a_constant_score_is_no_standard_error():
    generator = np.random.default_rng(0)
    columns = {"site": np.arange(90) % 3, "a": 0.2, "y": generator.random(90) < 0.3}
    records = pl.DataFrame(columns | {"w": generator.uniform(1, 9, 90)})
    result = evaluate(records, scores="a", by="site", sampling_weight="w", bootstrap=100)
    assert set(result.operating_points_by_group["se"].to_pylist()) == {0}
    assert {row["p"] for row in rows(result.contrasts, measure="sensitivity")} == {None}
    assert rows(result.pooled, measure="sensitivity")[0]["high"] > 0.2
