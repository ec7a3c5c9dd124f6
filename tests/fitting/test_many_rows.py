"""The quicker ways that many rows or many probes take, here made to start at a few."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import oddsmill
from oddsmill.regression import column_summaries, fusing, pilot, probes, repeats, rows, summing
from oddsmill.risks import design
from tests.fitting.registry import findings, fit, scored, twin
from tests.fitting.test_sandwich import FORMULA, MODEL, assert_equal, clustered, visits

RECORDS = findings(6000)


@pytest.fixture
def approaches(monkeypatch):
    """Lists the problems that started from a pilot."""
    seen, approach = [], pilot.approach
    monkeypatch.setattr(probes, "PILOT_ROWS", 250)
    monkeypatch.setattr(probes, "PILOT_ROWS_A_FEATURE", 1)
    monkeypatch.setattr(design, "BLOCK_ROWS", 1000)
    monkeypatch.setattr(pilot, "approach", lambda *given: seen.append(given[0]) or approach(*given))
    return seen


@pytest.mark.parametrize("numbers", [1, 2, 7, 8, 9, 17])
def test_dense_columns_of_any_number_give_statsmodels_fit(numbers):
    values = np.random.default_rng(numbers).normal(5, 3, (numbers, 777))
    columns = {f"x{at}": column for at, column in enumerate(values)}
    records = findings(777).with_columns(**columns)
    result = fit(records, predictors=["x0", "side", *list(columns)[1:]])
    assert_equal(result, twin(records, ["C(side, Treatment('left'))", *columns]))


@pytest.mark.parametrize("order", [None, "y", "shape", "age"])
def test_a_pilot_leads_to_the_same_fit_however_the_rows_lie(approaches, order):
    records = RECORDS.sort(order) if order else RECORDS
    result, expected = fit(records, **MODEL), twin(RECORDS, [FORMULA.removeprefix("y ~ ")])
    assert approaches
    assert_equal(result, expected)
    assert result.model.provenance["null_deviance"] == pytest.approx(-2 * expected.llnull, rel=1e-9)


@pytest.mark.parametrize("curves", [{}, {"x0": [-1, 0, 1]}])
def test_numbers_alone_take_few_passes_to_statsmodels_fit(approaches, curves):
    generator = np.random.default_rng(7)
    values = generator.normal(size=(6, 20_003)) + generator.normal(size=20_003)
    is_case = generator.logistic(size=20_003) < values[:3].mean(axis=0) - 1
    records = pl.DataFrame({f"x{at}": column for at, column in enumerate(values)})
    terms, cubes = records.columns, [(values[0] - knot).clip(0) ** 3 for knot in (-1, 0, 1)]
    records = records.with_columns(y=1 * is_case, bend=(cubes[0] - 2 * cubes[1] + cubes[2]) / 4)
    result = fit(records, predictors=terms, spline=curves)
    names = {"x0": ("x0", "spline 1"), "bend": ("x0", "spline 2")} if curves else {}
    assert_equal(result, twin(records, terms + ["bend"] * len(curves)), **names)
    assert approaches
    assert result.summary["passes"] <= 5


@pytest.mark.parametrize("unit", [1, 1e-30, 1e30])
def test_single_precision_costs_no_pass_and_no_digit(monkeypatch, approaches, unit):
    generator = np.random.default_rng(8)
    values = generator.normal(size=(21, 40_003)) / 30 + generator.normal(size=40_003)
    records = pl.DataFrame({f"x{at}": column for at, column in enumerate(values)})
    terms, is_case = records.columns, generator.logistic(size=40_003) < values[0] - 1
    expected = twin(records := records.with_columns(y=1 * is_case), terms)
    result = fit(records.with_columns(pl.col(terms) * unit), predictors=terms)
    for name, values in {"coefficient": expected.params, "se": expected.bse}.items():
        found = result.coefficients[name].to_numpy()[1:] * unit
        assert found == pytest.approx(values.to_numpy()[1:], rel=1e-6)
    assert approaches
    monkeypatch.setattr(summing, "ROUGH_COLUMNS", np.inf)
    assert result.summary["passes"] == fit(records, predictors=terms).summary["passes"]


def test_the_check_of_slopes_and_the_fit_share_a_start(approaches):
    terms = ["shape", "density", "size"]
    assert_equal(
        fit(RECORDS, predictors=terms), twin(RECORDS, ["C(shape, Treatment('oval'))", *terms[1:]])
    )
    assert len(approaches) == 1
    coded = RECORDS.with_columns(pl.col("margin").rank("dense").replace({4: 2, 2: 4}))
    with pytest.raises(oddsmill.InputError, match="far better as levels"):
        fit(coded, predictors=["margin", "size"])


def test_a_pilot_serves_clustered_errors(approaches):
    records = visits(1000)
    assert_equal(fit(records, **MODEL), clustered(records))
    assert approaches


def test_a_level_that_the_pilot_lacks_is_estimated(approaches):
    rare = pl.when(pl.int_range(pl.len()) < 3).then(pl.lit("rare")).otherwise("side")
    records = pl.concat([RECORDS[:3].with_columns(y=pl.Series([0, 1, 0])), RECORDS])
    records = records.with_columns(side=rare)
    assert_equal(fit(records, predictors=["side", "size"]), twin(records, ["side", "size"]))
    assert not approaches


def test_separation_is_still_found_after_a_pilot(approaches):
    records = RECORDS.with_columns(y=pl.col("y") * (pl.col("shape") != "round"))
    with pytest.raises(oddsmill.InputError, match="separation: level 'round'"):
        fit(records, predictors=["shape", "size"])
    assert approaches


@pytest.mark.parametrize(
    "options",
    [
        {"folds": 3},
        {"folds": 11, "sampling_weight": "weight"},
        {"folds": 3, "sampling_weight": "weight", "patient": "patient"},
        {"folds": 2, "patient": "patient", "optimism": 3, "predictors": ["shape", "age", "size"]},
    ],
)
def test_bundles_and_merged_rows_give_what_single_probes_do(monkeypatch, options):
    records = findings(1500).with_columns(weight=pl.col("w") + 0.5)
    options = {"predictors": ["shape", "margin", "side"], "select": "forward", **options}
    monkeypatch.setattr(design, "BLOCK_ROWS", 400)
    monkeypatch.setattr(probes, "MANY_PROBES", 0)
    quick = fit(records, entry=0.2, **options)
    monkeypatch.setattr(probes, "MANY_PROBES", np.inf)
    monkeypatch.setattr(summing, "MOST_BUNDLED", 0)
    plain = fit(records, entry=0.2, **options)
    names = ["coefficients", "terms", "selection", "fold_selection", "heldout"]
    for name in names + ["optimism"] * ("optimism" in options):
        tables = (pl.DataFrame(result[name]) for result in (quick, plain))
        assert_frame_equal(*tables, rel_tol=1e-6, abs_tol=1e-7)


@pytest.mark.parametrize("numbers", [[], ["size"]])
@pytest.mark.parametrize(
    "options", [{}, {"firth": True}, {"ridge": 0.01}, {"patient": "patient"}, {"radiologist": "w"}]
)
def test_fused_factors_give_the_same_fit(monkeypatch, options, numbers):
    rare = pl.int_range(pl.len())
    records = findings(900).with_columns(**{f"r{n}": rare % n == 0 for n in (17, 19, 23, 29)})
    predictors = ["shape", "margin", "side", "density", "r17", "r19", "r23", "r29"]
    model = {"predictors": predictors + numbers, "interactions": "shape:side"}
    options = options | model
    plain = fit(records, **options)
    monkeypatch.setattr(probes, "FUSED_ROWS", 0)
    monkeypatch.setattr(repeats, "TRIED_ROWS", 400)
    monkeypatch.setattr(fusing, "MOST_LEVELS", 16)
    tables = (pl.DataFrame(result.coefficients) for result in (fit(records, **options), plain))
    assert_frame_equal(*tables, rel_tol=1e-7)


@pytest.mark.parametrize("numbers", [0, 1, 4, 5, 9, 19])
@pytest.mark.parametrize("most_levels", [1, 8, 1000])
def test_rows_of_one_length_give_statsmodels_fit(monkeypatch, approaches, most_levels, numbers):
    monkeypatch.setattr(probes, "FUSED_ROWS", 0)
    monkeypatch.setattr(rows, "DISTINCT_SHARE", 0)
    monkeypatch.setattr(fusing, "MOST_LEVELS", most_levels)
    monkeypatch.setattr(fusing, "MOST_FEATURES", 2000)
    values = np.random.default_rng(numbers).normal(5, 3, (numbers, 5003))
    columns = {f"x{at}": column for at, column in enumerate(values)}
    records, factors = RECORDS[:5003].with_columns(**columns), ["shape", "margin", "side"]
    options = {"predictors": [*list(columns)[:1], *factors, *list(columns)[1:]]}
    result = fit(records, **options, workers=1)
    commonest = {name: records[name].mode().item() for name in factors}
    terms = [f"C({name}, Treatment('{level}'))" for name, level in commonest.items()]
    assert_equal(result, twin(records, [*terms, *columns]))
    assert approaches
    assert result.coefficients == fit(records, **options, workers=3).coefficients


@pytest.mark.parametrize(
    "options",
    [{}, {"firth": True}, {"patient": "patient"}, {"folds": 3}, {"blank": {"x3": 1}}],
    ids=str,
)
def test_numbers_of_each_type_give_the_bits_that_doubles_do(monkeypatch, approaches, options):
    monkeypatch.setattr(column_summaries, "SKIMMED_ROWS", 0)
    monkeypatch.setattr(probes, "FUSED_ROWS", 0)
    types = [pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt8, pl.Int64]
    values = np.random.default_rng(1).normal(0, 20, (len(types), len(RECORDS)))
    values[-2], values[-1] = values[-2] + 128, values[-1] // 40
    columns = [pl.Series(f"x{at}", values[at]).cast(kind) for at, kind in enumerate(types)]
    records, names = RECORDS.with_columns(columns)[3:], [column.name for column in columns]
    options = {"predictors": ["side", *names], "range": {"x6": (-9, 9)}, **options}
    found, expected = (
        fit(frame, **options)
        for frame in (records, records.with_columns(pl.col(names).cast(pl.Float64)))
    )
    assert found.coefficients == expected.coefficients
    assert "folds" not in options or found.heldout == expected.heldout


@pytest.mark.parametrize("filters", [False, True])
@pytest.mark.parametrize("swaps", [False, True])
def test_a_frame_is_read_in_place_only_as_it_is_prepared(monkeypatch, swaps, filters):
    monkeypatch.setattr(column_summaries, "SKIMMED_ROWS", 0)
    names = {"age": "size", "size": "age"} if swaps else {}
    steps = {"rename": names} | ({"filter": "w > 0"} if filters else {})
    result = fit(RECORDS.rename(names), predictors=["age", "size"], **steps)
    kept = RECORDS.filter(pl.col("w") > 0) if filters else RECORDS
    assert_equal(result, expected := twin(kept, ["age", "size"]))
    assert result.coefficients["coefficient"].to_pylist() == pytest.approx(list(expected.params))


def test_a_frame_that_is_read_in_place_stays_as_it_was():
    records = RECORDS[7:].with_columns(pl.col("size") + 1)
    before = records["size"].to_numpy().copy()
    model = fit(records[5:], predictors="size", log="size").model
    risks = twin(records[5:].with_columns(pl.col("size").log()), ["size"]).predict()
    assert scored(records[5:], model)["risk"].to_numpy() == pytest.approx(risks)
    assert np.array_equal(records["size"], before)
