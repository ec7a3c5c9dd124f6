import csv
import datetime

import polars as pl
import pytest

import oddsmill
from oddsmill import InputError, SetAsideWarning
from oddsmill.sources.text import coding, delimited
from tests import samples, twins

CLEAN = (
    "patient_id,exam_date,mass_size,cancer,shape\n007,2020-03-04,1.5,1,oval\n8,2019-12-31,1200,0,\n"
)
EXPECTED = {
    "patient_id": ["007", "8"],
    "exam_date": [datetime.date(2020, 3, 4), datetime.date(2019, 12, 31)],
    "mass_size": [1.5, 1200],
    "cancer": [1, 0],
    "shape": ["oval", None],
}


def ingest(folder, text, **options):
    (folder / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return oddsmill.ingest(folder / "a.csv", **options)


def dated(first, second):
    return CLEAN.replace("2020-03-04", first).replace("2019-12-31", second)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("1200", "1.200"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "\ufeffFindings, March\n\n" + CLEAN.replace("\n", "\n,,,,\n"),
        "Findings,,,,\n"
        + CLEAN.replace("mass_size", " Mass Size ")
        .replace(",0,", ", No ,N/A")
        .replace(",1,", ",YES,"),
        CLEAN.replace("\n", ",\n").replace(",0,", ",0,-"),
        "Report:,Findings,Site:,General,\n" + CLEAN,
        dated("04/03/2020", "31/12/2019"),
        dated("3/4/20", "12/31/19"),
        dated("20200304", "20191231"),
        dated("4 Mar 2020", '"Tuesday, December 31st, 2019"'),
        dated("04MAR2020:00:00:00", "2019/12/31 12:00 AM"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_store(tmp_path, text):
    ingest(tmp_path, text, out=tmp_path / "out")
    assert oddsmill.read(tmp_path / "out").to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause", "remedy"),
    [
        (dated("04/03/2020", ""), "`date_order=", {"date_order": "dmy"}),
        (CLEAN.replace("1.5", '"1,500"'), "decimal='comma'", {"decimal": "comma"}),
        (CLEAN.split("\n", 1)[1], "`columns=", {"columns": ",".join(EXPECTED)}),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(tmp_path, text, cause, remedy):
    with pytest.raises(InputError, match=cause) as caught:
        ingest(tmp_path, text)
    assert "007" not in str(caught.value)
    first = ingest(tmp_path, text, **remedy).records.to_pylist()[0]
    assert first == {name: values[0] for name, values in EXPECTED.items()}


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (CLEAN + "9,2020-01-01,1,0,oval,extra\n", {}, "Line 4"),
        (CLEAN + '9,2020-01-01,1,0,"oval\n', {}, "never closed"),
        (CLEAN.replace("shape", "Cancer"), {}, "two columns named 'cancer'"),
        (dated("13/01/2020", "01/13/2020"), {}, "day first and dates with the month first"),
        ("MRN77123,Smith,L\nMRN77124,Jones,R\n", {}, "no header"),
        ("a,Smith,01-Mar-2020\nb,Jones,02-Mar-2020\n", {}, "no header"),
        ("id,side\na,L,UOQ,mass\nb,R,UOQ,mass\nc,L,LIQ,mass\n", {}, "or a header"),
        (CLEAN, {"columns": "a,b"}, "5 columns, but 2 names"),
        (CLEAN, {"spec": {"renam": {}}}, "'renam' is unknown .is it 'rename'"),
        (CLEAN, {"spec": {"recode": {"shap": {"a": "b"}}}}, "names 'shap'"),
        (CLEAN, {"spec": {"types": {"shape": "words"}}}, "types.shape"),
        (
            "a,b\n" + "".join(f"1,x{n}\n" for n in range(501)),
            {"spec": {"split": {"b": "-"}}},
            "over 500",
        ),
    ],
)
def test_bad_input_is_refused_by_its_cause(tmp_path, text, options, cause):
    with pytest.raises(InputError, match=cause):
        ingest(tmp_path, text, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_what_only_looks_like_another_type_stays_as_it_is(tmp_path):
    text = "sex,site,code9,er,seen,long\nF,12,0101,+,2020-03-04 13:05,12345678901234567890\n"
    text += "F,7,101,-,2020-03-05,1\n"
    assert ingest(tmp_path, text).records.to_pylist()[1] == {
        "sex": "F",
        "site": "7",
        "code9": "101",
        "er": "-",
        "seen": datetime.datetime(2020, 3, 5),
        "long": "1",
    }


def test_a_specification_renames_recodes_splits_and_checks(tmp_path):
    (tmp_path / "spec.toml").write_text(
        'drop = ["Name"]\n[rename]\n"Mass Margins" = "margins"\n[split]\nmargins = "-"\n'
        '[recode.age]\n999 = ""\n[types]\nage = "number"\n'
    )
    header = "Name,mass margins,age\n"
    text = f"{header}x,ILL_DEFINED-SPICULATED,50\n{header}y,NA,999.0\nz,spiculated,old\n"
    with pytest.warns(SetAsideWarning):
        result = ingest(tmp_path, text, spec=tmp_path / "spec.toml", max_rejected=0.5)
    assert result.records.to_pydict() == {
        "margins": ["ILL_DEFINED-SPICULATED", None],
        "margins_ill_defined": ["present", "not present"],
        "margins_spiculated": ["present", "not present"],
        "age": [50, None],
    }
    assert result.rejected.select(["row", "value", "reason"]).to_pylist() == [
        {"row": 1, "value": None, "reason": "repeated header"},
        {"row": 3, "value": "old", "reason": "not a number"},
    ]


def test_a_column_that_one_file_lacks_is_blank_only_on_request(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("id,x\n1,b\n")
    (tmp_path / "in" / "b.csv").write_text("id,xx\n2,b\n")
    model = samples.model({"column": "x", "levels": {"a": 0, "b": 1}, "missing": "a"})
    oddsmill.ingest(tmp_path / "in", out=tmp_path / "out")
    with pytest.raises(InputError, match="no column 'x'"):
        samples.run(tmp_path / "out", model=model)
    oddsmill.ingest(tmp_path / "in", out=tmp_path / "out", spec={"optional": ["x"]})
    assert samples.risks(tmp_path / "out", model=model)[1] == 0.5


def test_the_store_scores_on_the_fast_path_like_its_source(tmp_path):
    frame = samples.records(5000)
    frame.write_csv(tmp_path / "a.csv", separator=";", decimal_comma=True)
    oddsmill.ingest(tmp_path / "a.csv", out=tmp_path / "out")
    run = samples.run(tmp_path / "out")
    assert (
        run.table["risk"].to_pylist() == samples.risks(frame) == samples.risks(tmp_path / "a.csv")
    )
    assert run.summary.column_chunks == {"pages": 4, "polars": 0}


def test_the_raw_uci_file_is_ingested_whole(public_data, tmp_path):
    path = public_data / "uci-mammographic-mass" / "mammographic_masses.data"
    words = ["--columns", "birads,age,shape,margin,density,severity", "--out", tmp_path]
    assert samples.command("ingest", path, *words).stdout.startswith("961 rows")
    rows = [
        [None if c == "?" else int(c) for c in line.split(",")] for line in path.read_text().split()
    ]
    assert list(map(list, pl.DataFrame(oddsmill.read(tmp_path)).rows())) == rows


def test_all_four_raw_cbis_ddsm_files_are_ingested_whole(public_data, tmp_path):
    paths, rows = sorted((public_data / "cbis-ddsm").glob("*.csv")), []
    for path in paths:
        with path.open(newline="") as file:
            rows += csv.DictReader(file)
    spec = {"split": {"mass_margins": "-"}, "optional": ["mass_margins"]}
    found = pl.DataFrame(oddsmill.ingest(paths, spec=spec, out=tmp_path).records)
    assert (len(paths), found.height) == (4, 3568)
    assert found["patient_id"].to_list() == [row["patient_id"] for row in rows]
    assert found["breast_density"].null_count() == 0
    spiculated = ["SPICULATED" in row.get("mass margins", "") for row in rows]
    assert (found["mass_margins_spiculated"] == "present").to_list() == spiculated


def test_small_files_share_a_part_and_keep_their_own_marks_and_orders(tmp_path, monkeypatch):
    monkeypatch.setattr("oddsmill.prepare.conversion_ledger.SEPARATE_PARTS", 1)
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("size;seen\n1.200;04/03/2020\n0.5;31/12/2019\n")
    (tmp_path / "in" / "b.csv").write_text("size;seen\n1.200;04/03/2020\n0,5;12/31/2019\n")
    stored = oddsmill.ingest(tmp_path / "in", out=tmp_path / "out").records
    assert len(list((tmp_path / "out").glob("*.parquet"))) == 1
    assert stored["size"].to_pylist() == [1.2, 0.5, 1200, 0.5]
    assert [date.month for date in stored["seen"].to_pylist()] == [3, 12, 4, 12]
    model = samples.model({"column": "size", "slope": 0.001})
    assert samples.risks(tmp_path / "in", model=model) == samples.risks(stored, model=model)


def test_a_recoding_of_blanks_leaves_a_full_column_as_it_is(tmp_path):
    found = ingest(tmp_path, "id,views\na,2\nb,4\n", spec={"recode": {"views": {"": "unknown"}}})
    assert found.records["views"].to_pylist() == [2, 4]


def test_a_late_value_changes_the_type_in_the_parts_before_it(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited.TextSource, "partition_rows", 4)
    text = "size;code;seen;grams;shape\n" + "2;1;04/03/2020;1.200;a\n" * 20
    text += "2,5;x;12/31/2019;0,5;a-b\n"
    stored = ingest(tmp_path, text, spec={"split": {"shape": "-"}}, out=tmp_path / "out").records
    assert len(list((tmp_path / "out").glob("*.parquet"))) > 1
    first = [2.0, "1", datetime.date(2020, 4, 3), 1200.0, "a", "present", "not present"]
    assert [list(row.values()) for row in stored.to_pylist()[:20]] == [first] * 20


def test_a_column_of_only_blanks_is_stored_and_scored(tmp_path):
    ingest(tmp_path, "id,x\n" + "a,\nb,NA\n" * 9, out=tmp_path / "out")
    model = samples.model({"column": "x", "levels": {"a": 0, "b": 1}, "missing": "b"})
    for records in (tmp_path / "a.csv", tmp_path / "out"):
        assert samples.risks(records, model=model) == samples.close([twins.logistic(1)] * 18)


def test_a_late_word_is_seen_when_other_columns_hold_many_values(tmp_path, monkeypatch):
    monkeypatch.setattr(coding, "SHARED_VALUES", 8)
    answers = ["yes"] * 2000 + ["no"] * 2000 + ["maybe"]
    text = "n,answer\n" + "".join(f"{n},{answer}\n" for n, answer in enumerate(answers))
    assert ingest(tmp_path, text).records["answer"].to_pylist() == answers


def test_the_year_0001_is_not_taken_for_2001(tmp_path):
    (tmp_path / "a.csv").write_text("id,exam_date\n" + "1,2020-03-31\n" * 200 + "2,0001-01-01\n")
    result = oddsmill.ingest(tmp_path / "a.csv", out=tmp_path / "out", max_rejected=1)
    assert "2001" not in str(result.table["exam_date"].to_pylist())
