import datetime
import json

import polars as pl
import pytest

import oddsmill
from oddsmill import InputError, OutputError, ResultWarning, UsageError
from oddsmill.registry import match_reader
from oddsmill.registry.anatomy import quadrant_of, side_of
from oddsmill.sources import partitions as partitions
from oddsmill.sources.batch import Batch
from tests import samples
from tests.registry import twins
from tests.registry.samples import FINDING, THROUGH, TUMOUR, crowded, match, statuses

OWN = ["status", "cancer", "cancer_in_window"]


@pytest.mark.parametrize("seed", range(12))
def test_every_finding_is_judged_as_by_a_plain_twin(tmp_path, monkeypatch, seed):
    months, descriptors = (12, 6, 18)[seed % 3], ["shape", "margins"] * (seed % 2)
    findings, registry = crowded(seed, months)
    expected = twins.match(findings.to_dicts(), registry.to_dicts(), THROUGH, months, descriptors)
    monkeypatch.setattr(partitions, "FEWEST_ROWS", 16)
    # None, some or all of the columns are held between the passes.
    monkeypatch.setattr(match_reader, "HELD_BYTES", (0, 6000, 1 << 20)[seed // 4])
    given = [findings, registry]
    if seed % 4 == 1:
        given = [frame.cast({"patient_id": pl.Int32}) for frame in given]
    if seed % 4 >= 2:
        given = [tmp_path / f"{name}.{('parquet', 'csv')[seed % 2]}" for name in "ab"]
        for frame, path in zip((findings, registry), given, strict=True):
            if seed % 2:
                frame.write_csv(path, separator=";", date_format="%d.%m.%Y")
            else:
                frame.write_parquet(path, row_group_size=40)
    result = oddsmill.match(
        given[0],
        registry=given[1],
        complete_through=THROUGH,
        months=months,
        descriptors=descriptors,
        out=tmp_path / "out" if seed % 3 else None,
        workers=3,
    )
    found = pl.DataFrame(result.records)
    assert found.select(OWN).rows() == expected
    assert (
        found[findings.columns]
        .cast(findings.schema)
        .drop("patient_id")
        .equals(findings.drop("patient_id"))
    )
    counts = [
        [row[0] for row in expected].count(name) for name in result.flow["status"].to_pylist()
    ]
    assert (result.flow["findings"].to_pylist(), result.flow["remaining"][-1].as_py()) == (
        counts,
        0,
    )


def test_the_random_registries_hold_every_status():
    findings, registry = crowded(3)
    judged = twins.match(
        findings.to_dicts(), registry.to_dicts(), THROUGH, 12, ["shape", "margins"]
    )
    assert len({row[0] for row in judged}) == 7


def test_one_lesion_at_two_exams_is_a_cancer_both_times():
    assert statuses([{}, {"exam_date": "2019-01-20"}]) == ["cancer"] * 2
    assert statuses([{"exam_id": 1}, {"exam_id": 2}]) == ["cancer"] * 2
    assert statuses([{}, {"birads": "5"}]) == ["ambiguous"] * 2


def test_a_half_of_the_breast_rules_out_the_other_half_only():
    halves = [{"quadrant": "upper"}, {"quadrant": "lower"}, {"side": "bilateral"}]
    assert statuses(halves) == ["unmatchable", "benign", "unmatchable"]
    assert (
        quadrant_of("Outer, upper quadrant") == quadrant_of("upper_outer") == quadrant_of("U.O.Q.")
    )
    assert side_of("Lt. breast") == side_of("L") != side_of("right")


def test_a_known_cancer_is_never_benign():
    assert statuses([{"birads": "6", "exam_date": "2019-04-01"}]) == ["unmatchable"]


def test_a_finding_with_no_category_may_be_a_known_cancer():
    later = {"exam_date": "2019-04-01", "birads": None}
    findings = [later, later | {"side": "R"}, later | {"birads": "2"}]
    assert statuses(findings) == ["unmatchable", "benign", "benign"]
    assert statuses([later], [{"diagnosis_date": "2018-03-31"}]) == ["benign"]
    bare = pl.DataFrame([FINDING | later]).drop("birads")
    result = oddsmill.match(bare, registry=pl.DataFrame([TUMOUR]), complete_through=THROUGH)
    assert result.records["status"].to_pylist() == ["unmatchable"]


def test_a_place_that_is_not_understood_is_in_doubt_and_reported():
    with pytest.warns(ResultWarning, match="1 findings have a 'side' that is not understood"):
        assert statuses([{"side": "2"}]) == ["unmatchable"]


def test_ids_that_differ_in_leading_zeros_are_two_patients_or_in_doubt():
    findings, tumours = [{"patient_id": "007"}, {"patient_id": "7"}], [{"patient_id": "007"}]
    assert statuses(findings, tumours) == ["cancer", "benign"]
    with pytest.warns(ResultWarning, match="leading zeros"):
        assert statuses([{"patient_id": 7}], tumours) == ["unmatchable"]


def test_a_registry_of_other_ids_is_refused():
    findings = [{"patient_id": f"a{n}"} for n in range(1000)]
    with pytest.raises(InputError, match="same ids"):
        match(findings, [{"patient_id": f"b{n}"} for n in range(20)])


@pytest.mark.parametrize(
    ("finding", "tumour", "cause"),
    [
        ({"exam_date": "03/04/2019"}, {}, "`date_order="),
        ({"exam_date": "21978"}, {}, "no dates"),
        ({"patient_id": "1.23457E+11"}, {}, "have been rounded"),
        ({}, {"patient_id": "NA"}, "have no 'patient_id'"),
    ],
)
def test_what_cannot_be_read_is_refused_without_an_id(finding, tumour, cause):
    with pytest.raises(InputError, match=cause) as caught:
        match([finding], [tumour])
    assert "p1" not in str(caught.value)


def test_an_ambiguous_end_of_follow_up_is_refused():
    with pytest.raises(UsageError, match="`complete_through=`"):
        oddsmill.match("a", registry="b", complete_through="03/04/2020")


def test_the_review_list_is_safe_in_a_spreadsheet_and_comes_back(tmp_path):
    findings = [{"note": "=cmd|'x'!A1", "+x": 1}, {"note": "@b"}, {"side": None}, {"side": "R"}]
    match(findings, out=tmp_path)
    listed = pl.read_csv(tmp_path / "_review.csv", infer_schema=False)
    assert (listed["note"].to_list(), listed.columns[-1]) == (["'=cmd|'x'!A1", "'@b", None], "'+x")
    listed = listed.with_columns(decision=pl.Series([" Cancer", "benign", None]))
    listed.reverse().write_csv(tmp_path / "_review.csv", separator=";")
    with pytest.raises(OutputError, match="would lose"):
        match(findings, out=tmp_path)
    for _ in range(2):
        found = statuses(findings[::-1], out=tmp_path, reviewed=tmp_path / "_review.csv")
        assert found == ["benign", "unmatchable", "benign", "cancer"]
    with pytest.warns(ResultWarning, match="2 reviewed findings have changed"):
        match(findings[2:], reviewed=tmp_path / "_review.csv")
    with pytest.raises(InputError, match=r"Row 1 .* not cancer, benign or blank"):
        match(findings, reviewed=listed.with_columns(decision=pl.lit("maybe")))


def test_many_unmatchable_findings_are_not_left_out_unasked():
    def labelled(unmatchable):
        statuses = ["cancer", "benign"] * 100 + ["unmatchable"] * unmatchable
        cancers = [True, False] * 100 + [None] * unmatchable
        return pl.DataFrame({"status": statuses, "cancer": cancers, "risk": 0.5})

    options = {"outcome": "cancer", "scores": "risk", "thresholds": 0.1}
    assert oddsmill.sweep(labelled(20), **options).summary["records"] == 200
    with pytest.raises(InputError, match="21 findings are unmatchable"):
        oddsmill.sweep(labelled(21), **options)
    assert oddsmill.sweep(labelled(21), drop_ambiguous=True, **options).summary["records"] == 200


def test_the_result_goes_straight_into_fit_and_evaluate(tmp_path):
    findings, registry = crowded(0, patients=100)
    findings.write_csv(tmp_path / "findings.csv")
    registry.write_csv(tmp_path / "registry.csv")
    words = ["findings.csv", "--registry", "registry.csv", "--complete-through", THROUGH]
    done = samples.command("match", *words, "--out", "matched", "--json", cwd=tmp_path)
    counts = json.loads(done.stdout)["statuses"]
    options = {"outcome": "cancer", "predictors": "shape", "not_present": "shape", "folds": 2}
    with pytest.raises(InputError, match=f"{counts['ambiguous']} findings are ambiguous"):
        oddsmill.fit(tmp_path / "matched", **options)
    oddsmill.fit(tmp_path / "matched", drop_ambiguous=True, out=tmp_path / "fit", **options)
    options = {"outcome": "cancer", "scores": "fold", "bootstrap": 0}
    with pytest.raises(InputError, match="drop_ambiguous=True"):
        oddsmill.evaluate(tmp_path / "fit" / "heldout", **options)
    summary = oddsmill.sweep(
        tmp_path / "fit" / "heldout",
        outcome="cancer",
        scores="risk",
        thresholds=0.1,
        drop_ambiguous=True,
    ).summary
    assert (summary["cases"], summary["records"]) == (
        counts["cancer"],
        counts["cancer"] + counts["benign"],
    )
    assert summary["set_aside"] == 0


def test_the_findings_own_outcome_and_time_zone_are_kept(tmp_path):
    late = datetime.datetime(2019, 3, 1, 23, tzinfo=datetime.timezone(datetime.timedelta(hours=-6)))
    findings = pl.DataFrame([FINDING | {"cancer": "?", "exam_date": late}])
    findings = findings.with_columns(pl.col("exam_date").dt.convert_time_zone("America/Chicago"))
    oddsmill.match(
        findings, registry=pl.DataFrame([TUMOUR]), complete_through=THROUGH, out=tmp_path
    )
    found = pl.DataFrame(oddsmill.read(tmp_path))
    assert found.select("input_cancer", "cancer").row(0) == ("?", True)
    assert found["exam_date"].equals(findings["exam_date"])


def test_no_decision_is_ever_lost(tmp_path):
    findings, path = [{"size": 10}, {"size": 11}], tmp_path / "_review.csv"
    match(findings, out=tmp_path)
    pl.read_csv(path).with_columns(decision=pl.Series(["cancer", "benign"])).write_csv(path)
    with pytest.warns(ResultWarning, match="stay at the end"):
        match(findings[:1], out=tmp_path, reviewed=path)
    found = statuses([*findings, {"size": 3.5, "side": "R"}], out=tmp_path, reviewed=path)
    assert found == ["cancer", "benign", "benign"]


def test_every_doubtful_finding_can_be_decided_and_then_counts_in_the_audit():
    findings = [{}, {"patient_id": "p2", "birads": "6 - Known malignancy"}]
    tumours = [{"diagnosis_date": "9999-12-31"}]
    listed = pl.DataFrame(match(findings, tumours).review).with_columns(decision=pl.lit("cancer"))
    records = pl.DataFrame(match(findings, tumours, reviewed=listed).records)
    assert records.select(OWN).rows() == [("cancer", True, True), ("cancer", True, False)]


def test_a_spelling_or_a_blank_does_not_split_an_exam():
    for types in (("S", "screening mammogram"), ("screening", None)):
        assert statuses([{"exam_type": kind} for kind in types]) == ["ambiguous"] * 2
    assert statuses([{"exam_type": "S"}, {"exam_type": "Dx"}]) == ["cancer"] * 2


@pytest.mark.filterwarnings("ignore::oddsmill.SetAsideWarning")
def test_a_registry_that_lost_entries_in_ingest_is_refused(tmp_path):
    pl.DataFrame([TUMOUR, TUMOUR | {"diagnosis_date": "2020-03-99"}]).write_csv(tmp_path / "a.csv")
    spec = {"types": {"diagnosis_date": "date"}}
    oddsmill.ingest(tmp_path / "a.csv", spec=spec, max_rejected=1, out=tmp_path / "a")
    with pytest.raises(InputError, match="1 entries of the registry were set aside"):
        oddsmill.match(pl.DataFrame([FINDING]), registry=tmp_path / "a", complete_through=THROUGH)


@pytest.mark.parametrize(("length", "is_coded"), [(5, True), (500, False)])
def test_spare_text_is_coded_only_if_it_is_short(tmp_path, monkeypatch, length, is_coded):
    findings, registry = crowded(0)
    notes = pl.int_range(pl.len()).cast(pl.String).str.pad_end(length, "x")
    findings.with_columns(report=notes).write_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr("oddsmill.registry.inputs.FEW_ROWS", 0)
    asked, coded = set(), Batch.coded
    monkeypatch.setattr(Batch, "coded", lambda batch, name: asked.add(name) or coded(batch, name))
    result = oddsmill.match(tmp_path / "a.parquet", registry=registry, complete_through=THROUGH)
    assert result.table["report"].to_pylist() == findings.select(notes).to_series().to_list()
    assert ("report" in asked) == is_coded


@pytest.mark.parametrize("out", [None, "out"])
def test_files_of_text_may_order_their_columns_differently_but_not_lack_one(tmp_path, out):
    findings, registry = crowded(0)
    for name, frame in (("findings", findings), ("registry", registry)):
        (tmp_path / name).mkdir()
        frame[:30].write_csv(tmp_path / name / "a.csv")
        frame[30:, ::-1].write_csv(tmp_path / name / "b.csv")
    options = {"registry": tmp_path / "registry", "complete_through": THROUGH}
    result = oddsmill.match(tmp_path / "findings", out=out and tmp_path / out, **options)
    expected = twins.match(findings.to_dicts(), registry.to_dicts(), THROUGH, 12, [])
    assert pl.DataFrame(result.records).select(OWN).rows() == expected
    registry[30:].with_columns(stage=1).write_csv(tmp_path / "registry" / "b.csv")
    with pytest.raises(InputError, match=r"a\.csv has no column 'stage'"):
        oddsmill.match(tmp_path / "findings", out=out and tmp_path / out, **options)
