"""Files are read back with calamine, and with LibreOffice where it is installed."""

import csv
import datetime
import decimal
import shutil
import subprocess

import fastexcel
import polars as pl
import pytest

import oddsmill
from oddsmill.follow_up import spreadsheets

TEXTS = [
    *("007", "12345678901234567890", "1E5", "1-2", "3/4", "MAR1", "Sept 2", "10:30", "5%", "$5"),
    *("=1+1", "+1", "-1", "@SUM(A1)", " =1+1", "'quoted", '="x"', "(3)", "TRUE", "false", "#N/A"),
    *(
        '2" mass',
        "a,b;=1",
        "two\nlines",
        "1\n2",
        "Zoë 😀",
        "<r>x</r>",
        "_x0041_",
        "9" * 300,
        "plain",
    ),
]
ROWS = len(TEXTS)
LONG = [2**63 - 1 - n for n in range(ROWS - 2)] + [123456789012, 7]
SEEN = datetime.datetime(2026, 3, 1, 23, 30)


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    frame = pl.DataFrame({"=text": TEXTS, "long": LONG, "p": [1 / (2 + n) for n in range(ROWS)]})
    frame = frame.with_columns(
        day=SEEN.date(),
        seen=pl.lit(SEEN).dt.replace_time_zone("Asia/Tokyo"),
        amount=pl.lit(decimal.Decimal("1234567890.1234567")),
        rounded=123456789012345.0,
        token=pl.lit(b"\x00\x12"),
    )
    folder = tmp_path_factory.mktemp("lists") / "scores"
    oddsmill.score(frame, risk="p", keep=frame.drop("p").columns, threshold=0.4, out=folder)
    return folder


def check_cells(rows):
    assert [row["=text"] for row in rows] == TEXTS
    assert [row["long"] for row in rows] == list(map(str, LONG))
    same = {"amount": "1234567890.1234567", "rounded": "123456789012345", "token": "0012"}
    assert {name: rows[0][name] for name in same} == same
    assert [float(row["risk"]) for row in rows] == pytest.approx([1 / (2 + n) for n in range(ROWS)])


def test_excel_cells_hold_text_as_text_and_the_rest_in_their_types(scores, tmp_path):
    oddsmill.worklist(scores, out=tmp_path / "list.xlsx")
    book = fastexcel.read_excel(tmp_path / "list.xlsx")
    rows = book.load_sheet(0, dtypes={"long": "string"}).to_polars().to_dicts()
    check_cells(rows)
    assert (rows[0]["rank"], rows[0]["flagged"], rows[0]["seen"]) == (1, True, SEEN)


def test_csv_guards_only_what_a_spreadsheet_would_change(scores, tmp_path):
    oddsmill.worklist(scores, out=(path := tmp_path / "list.csv"))
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    cells = dict(zip(TEXTS, (row['="=text"'] for row in rows), strict=True))
    assert [text for text in TEXTS if cells[text] == text] == [
        "a,b;=1",
        "two\nlines",
        "Zoë 😀",
        "plain",
    ]
    assert (cells["007"], cells['="x"']) == ('="007"', '="=""x"""')
    assert max(map(len, cells["9" * 300].split("&"))) < 255
    assert [row["long"] for row in rows[-2:]] == ['="123456789012"', "7"]
    assert (rows[0]["day"], rows[0]["seen"]) == ("2026-03-01", "2026-03-01 23:30:00")


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_libreoffice_shows_each_cell_as_it_is(scores, tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.xlsx"]
    for path in paths:
        oddsmill.worklist(scores, out=path)
    office = ["soffice", f"-env:UserInstallation={(tmp_path / 'home').as_uri()}", "--headless"]
    saving = [
        "--convert-to",
        "csv:Text - txt - csv (StarCalc):44,34,76",
        "--outdir",
        tmp_path / "saved",
    ]
    # With no dialog to find the encoding, it must be told.
    for opening in (["--infilter=CSV:44,34,76", paths[0]], paths[1:]):
        subprocess.run([*office, *saving, *opening], check=True, capture_output=True)
    for name in ("a.csv", "b.csv"):
        with (tmp_path / "saved" / name).open(encoding="utf-8", newline="") as file:
            check_cells(list(csv.DictReader(file)))
        with pytest.raises(oddsmill.OutputError, match="saved by another program"):
            oddsmill.worklist(scores, out=tmp_path / "saved" / name)


def test_parquet_keeps_every_type(scores, tmp_path):
    oddsmill.worklist(scores, out=tmp_path / "list.parquet")
    expected = pl.DataFrame(oddsmill.read(scores))
    assert pl.read_parquet(tmp_path / "list.parquet").select(expected.columns).equals(expected)


@pytest.mark.parametrize("name", ["list.csv", "list.xlsx", "list.parquet"])
def test_a_list_replaces_only_a_list_and_only_when_it_is_whole(scores, tmp_path, name, monkeypatch):
    (path := tmp_path / name).write_text("my notes")
    with pytest.raises(oddsmill.OutputError, match="is no worklist"):
        oddsmill.worklist(scores, out=path)
    path.unlink()
    oddsmill.worklist(scores, out=path)
    whole = path.read_bytes()

    def failing(made):
        yield made._ranked
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("oddsmill.follow_up.worklist._Worklist.tables", failing)
        with pytest.raises(oddsmill.OutputError, match="No space"):
            oddsmill.worklist(scores, top=1, out=path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], whole)
    oddsmill.worklist(scores, top=1, out=path)
    assert len(path.read_bytes()) < len(whole)


def test_more_rows_than_a_sheet_holds_are_refused(scores, tmp_path, monkeypatch):
    monkeypatch.setattr(spreadsheets, "MOST_SHEET_ROWS", ROWS - 1)
    with pytest.raises(oddsmill.UsageError, match="a sheet holds"):
        oddsmill.worklist(scores, out=tmp_path / "list.xlsx")
    assert not list(tmp_path.iterdir())
