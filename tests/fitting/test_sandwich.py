"""Errors and tests where records share patients or carry sampling weights."""

import re
import warnings

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import oddsmill
from tests.evaluation.studies import expanded, write_unevenly
from tests.fitting.registry import by_level, findings, fit, scored, twin
from tests.samples import command

FORMULA = "y ~ C(shape, Treatment('oval')) * age + size"
MODEL = {"predictors": ["shape", "age", "size"], "interactions": "shape:age"}


def visits(patients, seed=0):
    """Four records for each patient, shuffled, which share all but their size."""
    generator = np.random.default_rng(seed)
    frame = findings(patients, seed).with_columns(patient_id=pl.int_range(patients))
    frame = frame[generator.permutation(4 * patients) // 4].drop("patient")
    return frame.with_columns(size=pl.col("size") + generator.normal(size=len(frame)))


def clustered(records, formula=FORMULA):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": records["patient_id"].to_numpy()}}
    return smf.logit(formula, records.to_pandas()).fit(disp=False, tol=1e-13, **options)


def named_as_ours(name):
    """Turn `C(shape, ...)[T.round]:age` into its column and its level."""
    column = re.sub(r"C\((\w+).*?\)(?=\[)|\[T\..*?\]", r"\1", name)
    level = ":".join(re.findall(r"\[T\.(.*?)\]", name)) or None
    return column.replace("Intercept", "(intercept)"), level


def assert_equal(result, expected, **names):
    """`names` gives our column and level for each of the twin's columns that has another name."""
    ours = [names.get(name) or named_as_ours(name) for name in expected.params.index]
    assert list(by_level(result, "status").values()).count("estimated") == len(ours)
    for name, values in {"coefficient": "params", "se": "bse", "p": "pvalues"}.items():
        found = [by_level(result, name)[key] for key in ours]
        assert found == pytest.approx(getattr(expected, values).to_numpy(), rel=1e-6)


RECORDS = visits(500)


@pytest.mark.parametrize(
    "options", [{}, {"folds": 3}, {"patient": "patient_id"}, {"patient": "patient_id", "folds": 3}]
)
def test_errors_are_clustered_by_patient_as_in_statsmodels(options):
    result, expected = fit(RECORDS, **MODEL, **options), clustered(RECORDS)
    assert_equal(result, expected)
    tests = expected.wald_test_terms(scalar=True).table["pvalue"]
    ours = pl.DataFrame(result.terms).drop_nulls("wald_p")
    assert ours["wald_p"].to_list() == pytest.approx([tests["size"], tests.iloc[3]], rel=1e-6)
    bounds = scored(RECORDS, result.model, intervals=True).select("risk_low", "risk_high")
    assert bounds.to_numpy() == pytest.approx(expected.get_prediction().conf_int(), rel=1e-6)
    if "folds" in options:
        folds = pl.DataFrame(result.heldout).group_by("patient_id").agg(pl.n_unique("fold"))
        assert folds["fold"].max() == 1


def test_independent_records_keep_the_plain_errors():
    expected = twin(RECORDS, [FORMULA[4:]])
    assert_equal(fit(RECORDS, **MODEL, independent=True), expected)
    once_each = fit(RECORDS.with_columns(patient_id=pl.int_range(pl.len())), **MODEL)
    assert_equal(once_each, expected)
    assert once_each.summary["options"]["patient"] is None


@pytest.mark.parametrize("order", ["size", "patient_id"])
def test_patients_are_followed_across_files_blocks_and_spellings(tmp_path, order):
    records = visits(20_000).sort(order)[3:]
    write_unevenly(records.rename({"patient_id": "PATIENT_ID"}), tmp_path / "store")
    assert_equal(fit(tmp_path / "store", **MODEL), clustered(records))


def test_patients_who_return_much_later_are_followed():
    """Each patient's second record comes over a block of rows after her first."""
    first = findings(150_000).with_columns(patient_id=pl.int_range(pl.len()))
    again = first.with_columns(size=pl.col("size").shuffle(0))
    order = np.argsort(np.r_[0:150_000, 70_000:220_000], kind="stable")
    records = pl.concat([first, again])[order]
    assert_equal(fit(records, predictors=["age", "size"]), clustered(records, "y ~ age + size"))


def test_a_header_in_any_spelling_and_ids_that_repeat_only_between_files(tmp_path):
    parts = RECORDS.with_columns(visit=pl.col("y").cum_count().over("patient_id"))
    for (visit,), part in parts.group_by("visit"):
        part.rename({"patient_id": "Patient-Id"}).write_csv(tmp_path / f"{visit}.csv")
    assert_equal(fit(tmp_path, **MODEL), clustered(RECORDS))


def test_a_row_with_no_id_is_a_patient_of_its_own_unless_the_column_was_named():
    known = pl.when(pl.col("patient_id") >= 20).then("patient_id")
    records = RECORDS.with_columns(patient_id=known)
    apart = records.with_columns(pl.col("patient_id").fill_null(1000 + pl.int_range(pl.len())))
    assert_equal(fit(records, **MODEL), clustered(apart))
    assert_equal(fit(records, **MODEL, patient="patient_id"), clustered(records.drop_nulls()))


def test_a_count_stands_for_that_many_records_of_the_patient():
    assert_equal(fit(RECORDS, **MODEL, weight="w"), clustered(expanded(RECORDS)))


def test_ids_that_cannot_give_errors_are_refused(tmp_path):
    with pytest.raises(oddsmill.InputError, match=r"of 1 patients.*independent=True"):
        fit(RECORDS.with_columns(patient_id=pl.lit("redacted")), **MODEL)
    for ids in (pl.lit("4.10000E+11"), pl.col("patient_id") + 2.0**60):
        with pytest.raises(oddsmill.InputError, match="have been rounded"):
            fit(RECORDS.with_columns(patient_id=ids), **MODEL)
    RECORDS.write_parquet(tmp_path / "a.parquet")
    RECORDS.drop("patient_id").write_parquet(tmp_path / "b.parquet")
    with pytest.raises(oddsmill.InputError, match=r"b\.parquet has no column 'patient_id'"):
        fit(tmp_path, **MODEL)


def test_a_placeholder_is_not_taken_for_one_patient():
    def mostly(placeholder):
        row = pl.int_range(pl.len())
        ids = pl.when(row < 1500).then(pl.lit(placeholder)).otherwise(row.cast(str))
        return RECORDS.with_columns(patient_id=ids)

    assert_equal(fit(mostly("Unknown"), **MODEL), twin(RECORDS, [FORMULA[4:]]))
    with pytest.raises(oddsmill.InputError, match="on 1,500 of 2,000 rows"):
        fit(mostly("0"), **MODEL)


def test_ids_of_mixed_types_in_pandas_are_read_as_text():
    frame = RECORDS.to_pandas()
    frame["patient_id"] = [n if n % 2 else f"A{n}" for n in frame["patient_id"]]
    assert_equal(fit(frame, **MODEL), clustered(RECORDS))


@pytest.mark.filterwarnings("ignore::oddsmill.ResultWarning")
@pytest.mark.parametrize("seed", [54, 74, 114])
def test_under_separation_no_term_enters_on_rounding_alone(seed):
    """On so few records the design effects are all but 0, and would magnify any change."""
    generator = np.random.default_rng(seed)
    rows, base = generator.choice([60, 300, 3000]), generator.choice([-4.0, -2, 0, 2])
    log_odds, shared, columns = np.full(rows, base), generator.random(rows), {}
    for name in "abcde":
        count, is_shared = (
            generator.integers(2, 6),
            generator.random(rows) < generator.choice([0, 0.5, 0.95]),
        )
        drawn = np.where(is_shared, shared, generator.random(rows))
        levels = (drawn ** generator.choice([1, 4, 12]) * count).astype(int)
        log_odds += (generator.normal(size=count) * generator.choice([0, 0.5, 3]))[levels]
        columns[name] = levels.astype(str)
    columns["x"] = generator.standard_t(3, rows)
    log_odds += columns["x"] * generator.choice([0, 1])
    is_case = generator.random(rows) < 1 / (1 + np.exp(-log_odds))
    records = pl.DataFrame(columns | {"y": is_case, "patient_id": np.arange(rows) // 2})
    result = fit(records, predictors=list(columns), select="forward", entry=0.2, firth=True)
    assert min(result.selection["deviance_change"].to_pylist()) > 0.1


def test_repeating_every_record_changes_no_test_and_no_firth_error():
    once = findings(600).with_columns(patient_id=pl.int_range(600))
    once = once.with_columns(rare=(pl.col("patient_id") < 40) & (pl.col("y") == 0))
    options = {"predictors": ["shape", "margin", "age", "side"], "select": "forward", "entry": 0.5}
    expected, found = (fit(pl.concat([once] * n), **options, force="side") for n in (1, 4))
    for table in ("selection", "terms"):
        assert found[table]["column"] == expected[table]["column"]
        assert found[table]["p"].to_pylist() == pytest.approx(
            expected[table]["p"].to_pylist(), 1e-5
        )
    # With no case in the level, its information is about 1/2 however many records it has.
    errors = by_level(fit(pl.concat([once] * 4), predictors="rare", firth=True), "se")
    assert errors["rare", "true"] == pytest.approx(np.sqrt(4 * 2), rel=0.05)


def noise(frame, generator, columns, by):
    draws = {f"n{n}": generator.choice(list("abc"), frame[by].max() + 1) for n in range(columns)}
    return frame.with_columns(pl.DataFrame(draws)[frame[by]]), list(draws)


def case_control(seed, cases=150):
    frame = findings(200 * cases, seed, intercept=-5.8)
    drawn = np.random.default_rng(1000 + seed).random(len(frame)) < 1 / 50
    frame = frame.filter((pl.col("y") == 1) | drawn)
    return frame.with_columns(w=50 - 49 * pl.col("y"), patient=pl.int_range(pl.len()))


@pytest.mark.parametrize("design", ["clustered", "sampled"])
def test_terms_with_no_effect_enter_at_the_stated_rate(design):
    generator, p = np.random.default_rng(1), []
    for seed in range(8):
        is_sampled = design == "sampled"
        frame, by = (
            (case_control(seed), "patient") if is_sampled else (visits(600, seed), "patient_id")
        )
        frame, columns = noise(frame, generator, 25, by)
        options = {"sampling_weight": "w"} if is_sampled else {}
        for column in columns:
            steps = fit(frame, predictors=column, select="forward", entry=1, **options).selection
            p += steps["p"].to_pylist()
    entered = int(np.sum(np.array(p) < 0.1))
    assert stats.binom.ppf(0.001, 200, 0.1) <= entered <= stats.binom.ppf(0.999, 200, 0.1)


def weighted(records, weights, **options):
    model = smf.glm(
        FORMULA, records.to_pandas(), family=sm.families.Binomial(), var_weights=weights
    )
    with warnings.catch_warnings(action="ignore"):  # it does not vouch for weights with a sandwich
        return model.fit(tol=1e-13, **options)


@pytest.mark.parametrize("unit", [1, 0.013])
def test_sampling_weights_give_the_sandwich_of_statsmodels(unit):
    records = case_control(0).with_columns(w=pl.col("w") * unit * (1 + pl.col("density") / 7))
    result = fit(records, **MODEL, sampling_weight="w", folds=3)
    assert_equal(result, weighted(records, records["w"].to_numpy(), cov_type="HC0"))
    assert result.model.prevalence == pytest.approx(np.average(records["y"], weights=records["w"]))
    heldout = pl.DataFrame(result.heldout)
    training = records.filter(heldout["fold"] != 1)
    expected = weighted(training, training["w"].to_numpy(), cov_type="HC0")
    risks = expected.predict(records.filter(heldout["fold"] == 1).to_pandas()).to_numpy()
    assert heldout.filter(fold=1)["risk"].to_numpy() == pytest.approx(risks, rel=1e-7)


def test_sampling_weights_go_with_patients():
    records = RECORDS.with_columns(w=pl.col("w") + 0.5)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": records["patient_id"].to_numpy()}}
    expected = weighted(records, records["w"].to_numpy(), **options)
    assert_equal(fit(records, **MODEL, sampling_weight="w"), expected)


def test_counts_that_depend_on_the_outcome_alone_are_refused(tmp_path):
    case_control(0).write_parquet(tmp_path / "sample.parquet")
    words = ["fit", tmp_path / "sample.parquet", "--outcome", "y", "--predictor", "age"]
    refused = command(*words, "--weight", "w", "--out", tmp_path / "fit")
    assert refused.returncode == 1
    assert "--weight takes" in refused.stderr
    assert "--sampling-weight" in refused.stderr
    done = command(*words, "--sampling-weight", "w", "--folds", 3, "--out", tmp_path / "fit")
    assert "--sampling-weight w" in done.stdout


@pytest.mark.parametrize("with_slope", [False, True])
def test_an_update_is_clustered_too(with_slope):
    old = oddsmill.Model.model_validate(
        {"intercept": -3, "terms": [{"column": "age", "slope": 0.04}]}
    )
    found = pl.DataFrame(fit(RECORDS, update=old, update_slope=with_slope).update)
    records = RECORDS.with_columns(z=-3 + 0.04 * pl.col("age"))
    offset = None if with_slope else records["z"].to_numpy()
    expected = smf.logit(
        "y ~ z" if with_slope else "y ~ 1", records.to_pandas(), offset=offset
    ).fit(disp=False, cov_type="cluster", cov_kwds={"groups": records["patient_id"].to_numpy()})
    assert found["se"].to_numpy() == pytest.approx(expected.bse.to_numpy(), rel=1e-6)


def test_a_patients_records_do_not_pass_for_a_radiologists_habit():
    records = visits(600).with_columns(reader=pl.col("patient_id") % 12)

    def p(**options):
        result = fit(records, predictors="age", radiologist="reader", **options)
        return result.summary["fits"][0]["radiologists"]["p"]

    assert p(independent=True) < 0.001 < 0.05 < p()
