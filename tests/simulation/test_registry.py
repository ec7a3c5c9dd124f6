import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill import UsageError
from oddsmill.simulation import simulate_registry
from tests import samples


def frame(result):
    return pl.DataFrame(result.records)


def test_the_seed_alone_fixes_the_records(tmp_path, monkeypatch):
    monkeypatch.setattr(simulate_registry, "PARTITION_ROWS", 1000)
    first = frame(oddsmill.simulate_registry(2501, seed=3, workers=1))
    assert frame(oddsmill.simulate_registry(2501, seed=3, workers=3, out=tmp_path)).equals(first)
    assert not frame(oddsmill.simulate_registry(2501, seed=4)).equals(first)
    assert first["record_id"].to_list() == list(range(2501))
    assert pl.read_csv(tmp_path / "_registry.csv").height == first["cancer"].sum()


@pytest.mark.parametrize("records", [1, 2, 7])
def test_a_store_may_be_tiny(records):
    assert oddsmill.simulate_registry(records, faults=True).records.num_rows == records


def is_calibrated(records, model):
    """Check the cancers against the true risks, in the lower and the upper half of those."""
    risks = oddsmill.score(records, model=model)["risk"].to_numpy()
    halves = (risks <= np.median(risks), risks > np.median(risks))
    gaps = [(records["cancer"].to_numpy()[half] - risks[half]).sum() for half in halves]
    return all(
        abs(gap) < 4 * np.sqrt(risks[half].sum()) for gap, half in zip(gaps, halves, strict=True)
    )


def test_the_saved_model_is_the_true_one(tmp_path):
    oddsmill.simulate_registry(300_000, prevalence=0.02, sites=4, out=tmp_path)
    records = pl.DataFrame(oddsmill.read(tmp_path))
    assert is_calibrated(records, tmp_path / "model.json")
    assert records["cancer"].mean() == pytest.approx(0.02, rel=0.1)
    by_site = records.group_by("site").agg(pl.col("cancer").mean())["cancer"]
    assert by_site.max() > 1.4 * by_site.min()
    spiculated = records.filter(mass_margins="spiculated")
    assert (spiculated["mass_shape"] == "irregular").mean() > 0.3
    assert 0.7 < records["mass_shape"].is_null().mean() < 0.9


@pytest.mark.parametrize(
    "model",
    [
        samples.model(
            *({**t, "range": [1, 40]} if "slope" in t else t for t in samples.MODEL["terms"]),
            intercept=-5,
        ),
        samples.model(
            {"column": "birads", "levels": dict(zip("123045", range(-6, 0), strict=True))}
        ),
        samples.model({"column": "mass_shape", "levels": {"oval": -4, "other": -1}}),
    ],
)
def test_outcomes_can_be_drawn_from_any_model(model):
    assert is_calibrated(frame(oddsmill.simulate_registry(50_000, model=model)), model)


@pytest.mark.parametrize("keys", [{}, {"range": [50, 70]}, {"missing": 0.0}])
def test_no_age_is_drawn_that_the_model_reads_as_a_blank(keys):
    model = samples.model({"column": "age", "slope": -0.05, "blanks": [50, 55, 56], **keys})
    ages = set(frame(oddsmill.simulate_registry(3000, model=model))["age"])
    assert ages & {50, 54, 55, 56, 57} == {54, 57}


@pytest.mark.parametrize("faults", [False, True])
def test_match_finds_the_truth_that_was_planted(tmp_path, faults):
    drawn = oddsmill.simulate_registry(60_000, prevalence=0.05, faults=faults, out=tmp_path / "a")
    matched = oddsmill.match(
        tmp_path / "a",
        registry=tmp_path / "a" / "_registry.csv",
        complete_through=drawn.summary["complete_through"],
        lexicon=True,
    ).records
    if faults:
        assert matched["status"].to_pylist() == drawn.truth["status"].to_pylist()
        assert len(matched["status"].unique()) == 7
    else:
        assert matched["cancer"].to_pylist() == drawn.records["cancer"].to_pylist()


def test_the_preset_resembles_the_registry_paper():
    drawn = oddsmill.simulate_registry(preset="paper")
    counts = [drawn.summary[name] for name in ("records", "patients", "exams", "cases")]
    assert counts == pytest.approx([62_219, 18_270, 48_744, 510], rel=0.1)
    assert "reproduce nothing" in drawn.summary["notes"][0]
    options = {"outcome": "cancer", "patient": "patient_id"}
    fitted = oddsmill.fit(drawn.records, spec=["model1", "model2"], folds=10, **options)
    scores = ["risk_model1", "risk_model2"]
    areas = oddsmill.evaluate(
        fitted.heldout, scores=scores, birads="birads", bootstrap=0, **options
    )
    assert areas.auc["auc"].to_pylist() == pytest.approx([0.927, 0.963, 0.939], abs=0.015)
    exam_has_cancer = pl.col("cancer").any().over("patient_id", "exam_date")
    audited = oddsmill.audit(
        frame(drawn).with_columns(cancer_in_window=exam_has_cancer), by="reader"
    )
    verdicts = pl.DataFrame(audited.verdicts)
    assert set(verdicts.filter(pl.col("by").is_null())["verdict"]) == {"inside"}
    assert set(verdicts.filter(verdict="outside")["group"]) == {"001-F"}


@pytest.mark.parametrize(
    "options", [{}, {"records": 0}, {"records": 9, "model": samples.model(), "prevalence": 0.1}]
)
def test_options_that_make_no_sense_are_refused(options):
    with pytest.raises(UsageError):
        oddsmill.simulate_registry(**options)


def test_a_model_cannot_take_over_the_records_own_columns():
    for term in ({"column": "biopsy_done", "slope": 1}, {"column": "reader", "slope": 1}):
        with pytest.raises(oddsmill.ModelError, match="need their own"):
            oddsmill.simulate_registry(10, model=samples.model(term))
    drawn = oddsmill.simulate_registry(
        999, model=samples.model({"column": "site", "levels": {"a": 0, "b": -1}})
    )
    assert frame(drawn).n_unique(["patient_id", "site"]) == drawn.summary["patients"]
    assert "made up" in drawn.summary["notes"][1]


@pytest.mark.parametrize(
    ("terms", "low", "high"),
    [
        ([{"slope": 0.03, "range": [2, 60]}], 2, 60),
        ([{"slope": -0.03, "range": [0, None]}], 0, np.inf),
        ([{"slope": 0.001, "range": [None, 80]}], 0, 80),
        ([{"slope": 1, "range": [-3, 3]}], -3, 3),
        ([{"cuts": [5, 20], "effects": [0, 1, 2]}], 0, np.inf),
        ([{"slope": 0.5, "log": True, "shift": -3, "range": [-20, 10]}], 3.0001, 10),
        ([{"knots": [0, 1, 2], "spline": [0.5, 0.1], "log": True}], 1e-9, 20),
        ([{"polynomial": [0, 0, 0.001], "range": [0, None]}], 0, 40),
        ([{"knots": [0, 0, 9, 9], "degree": 1, "b_spline": [0, 1]}], -9, 18),
        (
            [
                {"slope": 0.1, "range": [10, None]},
                {"cuts": [15], "effects": [0, 1], "range": [0, 20]},
            ],
            10,
            20,
        ),
    ],
)
def test_made_up_numbers_lie_in_the_range_and_are_negative_only_if_it_is(terms, low, high):
    model = samples.model(*({"column": "size", **term} for term in terms))
    sizes = frame(oddsmill.simulate_registry(5000, model=model))["size"]
    assert low <= sizes.min() < sizes.max() <= high


def test_a_number_of_which_nothing_is_known_is_not_made_up():
    with pytest.raises(oddsmill.ModelError, match=r"no numbers for 'size'.*'range'"):
        oddsmill.simulate_registry(10, model=samples.model())


@pytest.mark.parametrize("ends", [(39.5, 74), (-4, 4)])
def test_ages_keep_within_the_models_range(ends):
    model = samples.model({"column": "age", "slope": 0.01, "range": ends})
    ages = frame(oddsmill.simulate_registry(20_000, model=model))["age"]
    assert ends[0] <= ages.min() < ages.max() <= ends[1]
