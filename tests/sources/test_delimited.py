import csv
import io

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from oddsmill import InputError
from oddsmill.sources.text import blocks, delimited
from tests import samples, twins

MODEL = samples.model({"column": "x", "levels": {"a": -1, "b": 1}, "missing": "a"})
CLEAN = "id,x\n007,a\n008,b\n"


def score(folder, text, **options):
    (folder / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return samples.run(folder, model=MODEL, **options).table.to_pydict()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "id,x,côté\n007,a,€\n008,b,\n".encode("cp1252"),
        "id,x\n007,N/A\n008,b\n",
        "id,x,,\n007,-,,\n008,b,,\n",
        CLEAN.replace("\n", "\n\n,\n  \n"),
        "Export of March\n\n" + CLEAN,
        'id,"two\nlines",x\n007,,a\n008,,b\n',
        ' ID ,"X"\n007, A \n"008","B"\n',
        'id,note,x\n007,2" mass,a\n008,"two\nlines, ""quoted""",b\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    found = score(tmp_path, text, keep="id")
    assert found["id"] == ["007", "008"]
    assert found["risk"] == pytest.approx([twins.logistic(-1), twins.logistic(1)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,x\n1,a\nP77,a,b\n", "Line 3 .* header's 2 fields"),
        ("id,x\n1,a\nP77\n", "Line 3 .* header's 2 fields"),
        ('id,x\n1,a\nP77,"a\n3,b\n', "Line 3 .* never closed"),
        ('id,x\n"P77,a\n"2,b\n', "Line 2 .* not closed"),
        ("x\na\n\nb\n", "Line 3 .* gap or a record of blanks"),
        ("x,X \na,b\n", "two columns named 'x'"),
        (b"id,x\nP77,a\0\n", "not text"),
        (",".join(map(str, range(10_001))) + ",x\n", "over 10,000 columns"),
        ("P77,a\nP78,b\n", "no column 'x'"),
        ("id,xx\nP77,a\nid,x\n4,a\n", "Line 3 .* above it look like records"),
        ("id,X ray,note\nP77,a,x\n4,a,b\n", "Line 2 .* above it look like records"),
        ("id,x\nP77,a\nTotal,\n", "row of totals"),
        ("id,x\r\nP77,a\r\nTotal,\r\n,\r\n", "row of totals"),
        ("id,x\rP77,a\rTotal,\r,\r", "row of totals"),
        ("id,x\rP77,a\rTotal,", "row of totals"),
        pytest.param("id,x\rP77,a\rTotal,\r" + ",\r" * 5000, "row of totals", id="long gap"),
        ("id,x\r1,a\rP77,a,b\r", "Line 3 .* header's 2 fields"),
        ("id,x\r\n1,a\r\nP77,a,b\r\n", "Line 3 .* header's 2 fields"),
        ("id,x\n", "holds no records"),
    ],
)
def test_a_misshapen_file_is_refused_without_quoting_it(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        score(tmp_path, text)
    assert "P77" not in str(caught.value)


@given(st.lists(st.text('a,"\n\r é', min_size=1, max_size=9), min_size=1, max_size=40))
def test_blocks_hold_the_records_that_the_csv_module_wrote(tmp_path_factory, notes):
    text = io.StringIO()
    csv.writer(text).writerows([("note", "x"), *((note, "a") for note in notes)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oddsmill.sources.text.blocks.BLOCK_BYTES", 40)
        patch.setattr(delimited.TextSource, "partition_rows", 8)
        found = score(tmp_path_factory.mktemp("csv"), text.getvalue(), keep="note")
    assert found["note"] == notes


def numbers(folder, *cells, other="1"):
    lines = "".join(f"{cell};{other}\n" for cell in cells)
    (folder / "a.csv").write_text("Size MM;z\n" + lines)
    model = samples.model({"column": "size_mm", "slope": 0.001}, {"column": "z", "slope": 0})
    return samples.risks(folder, model=model)


@pytest.mark.parametrize(
    ("cells", "other", "values"),
    [
        (
            ["3,5", "1,200", "1.200", "1.234,5", "\N{MINUS SIGN}0,125"],
            "1",
            [3.5, 1.2, 1200, 1234.5, -0.125],
        ),
        (["3.5", "1,200", "1.200", "1,234.5", "1 234"], "1", [3.5, 1200, 1.2, 1234.5, 1234]),
        (["1,200", "NA"], "0,5", [1.2, None]),
        (["1.200", "7"], "1", [1.2, 7]),
        (["Yes", "n", ""], "1", [1, 0, None]),
        (["55", "n", "1,2,3"], "1", [55, None, None]),
    ],
)
def test_numbers_are_read_as_the_file_spells_them(tmp_path, cells, other, values):
    expected = [None if value is None else twins.logistic(value / 1000) for value in values]
    assert numbers(tmp_path, *cells, other=other) == samples.close(expected)


@pytest.mark.parametrize("cells", [["1,200", "7"], ["1.200", "3,5", "3.5"]])
def test_a_mark_that_nothing_settles_is_refused(tmp_path, cells):
    with pytest.raises(InputError, match=r"'size_mm' .*decimal='comma'"):
        numbers(tmp_path, *cells)


def test_a_level_that_looks_like_a_blank_stays_a_level(tmp_path):
    (tmp_path / "a.csv").write_text("id,x\n1,NA\n2,-\n3,null\n")
    model = samples.model({"column": "x", "levels": {"NA": 1, "-": 2, "z": 3}, "missing": "z"})
    assert samples.risks(tmp_path, model=model) == samples.close(map(twins.logistic, (1, 2, 3)))


def test_any_spelling_of_yes_and_no_matches_such_levels_only(tmp_path):
    (tmp_path / "a.csv").write_text("x\nY\nFALSE\n1\n")
    for levels, effects in (
        ({"no": 0, "yes": 1}, [1, 0, 1]),
        ({"0": 0, "1": 1, "2": 2}, [None, None, 1]),
    ):
        expected = [None if effect is None else twins.logistic(effect) for effect in effects]
        model = samples.model({"column": "x", "levels": levels})
        assert samples.risks(tmp_path, model=model) == samples.close(expected)


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
                if "error" in row:
                    sheet.write_formula(number, 1 + row.index("error"), "=1/0", None, "#DIV/0!")
    return path


def test_a_workbook_is_read_like_a_csv_file(tmp_path):
    rows = [
        ["Export"],
        [],
        ["ID", "x", "size"],
        *[["007", 4, 1e-12]] * 1500,
        ["008", "4A", 2],
        ["009", "error", 2],
    ]
    path = workbook(tmp_path / "a.xlsx", notes=[["read", "me"], ["a", "b"]], data=rows)
    levels = {"column": "x", "levels": {"4": 0, "4A": 1}, "missing": "4"}
    run = samples.run(
        path, model=samples.model(levels, {"column": "size", "slope": -1e11}), keep="id"
    )
    assert run.table.slice(1499).to_pydict() == {
        "id": ["007", "008", "009"],
        "risk": samples.close([twins.logistic(-0.1), 0, None]),
    }


def test_a_workbook_with_records_on_two_sheets_or_damage_is_refused(tmp_path):
    rows = [["id", "x"], [1, "a"]]
    path = workbook(tmp_path / "a.xlsx", first=rows, second=rows)
    with pytest.raises(InputError, match=r"several sheets.*sheet="):
        samples.run(path, model=MODEL)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(InputError, match="is damaged"):
        samples.run(path, model=MODEL)


def test_a_column_that_is_not_needed_settles_the_decimal_mark(tmp_path):
    model = samples.model({"column": "grams", "slope": -0.002}, intercept=2)
    (tmp_path / "a.csv").write_text("ph;grams\n7,1;2.100\nNA;950\n")
    expected = [twins.logistic(2 - 0.002 * grams) for grams in (2100, 950)]
    assert samples.risks(tmp_path, model=model) == samples.close(expected)
    (tmp_path / "a.csv").write_text('views,grams\n"1,2",2.100\n')
    with pytest.raises(InputError, match="nothing settles"):
        samples.risks(tmp_path, model=model)


def test_a_header_that_ends_a_joined_file_without_a_line_end_is_set_aside(tmp_path):
    found = score(tmp_path, CLEAN + CLEAN + "id,x", keep="id")
    assert found["id"] == ["007", "008", "007", "008", "id"]
    assert found["risk"][-1] is None


@pytest.mark.parametrize(
    "top",
    [
        "id,x,n\n",
        "\ufeff ID ,X,n\r\n",
        'id,x,"two\nlines"\n',
        'id,x,2" mass,"two\nlines"\n',
        "id,x,n\n,,years\n",
        "id,x,n\n---,---,---\n",
        "Export,of,March\nid,x,n\n",
        "id;x\nid,x,n\n",
        "id,x\n\nid,x,n\n",
    ],
)
def test_a_first_line_that_was_met_before_is_read_as_a_full_search_reads_it(
    tmp_path, monkeypatch, top
):
    def read():
        try:
            rows = (f"P{n},b,{n}{',1' * ('mass' in top)}\n" for n in range(300))
            return score(tmp_path, top + "".join(rows), keep="id")
        except InputError as error:
            return str(error)

    found = [read(), read()]
    monkeypatch.setattr(blocks, "evident_header", lambda *_: None)
    assert found == [read()] * 2
    assert isinstance(found[0], str) or found[0]["id"] == [f"P{n}" for n in range(300)]


def test_a_file_that_shrinks_after_its_scan_is_said_to_have_changed(tmp_path, monkeypatch):
    read = blocks.TextFile._read_range

    def cut_and_read(*given):
        (tmp_path / "a.csv").write_text(CLEAN[:-6])
        return read(*given)

    monkeypatch.setattr(blocks.TextFile, "_read_range", cut_and_read)
    with pytest.raises(InputError, match="changed while it was read"):
        score(tmp_path, CLEAN)
