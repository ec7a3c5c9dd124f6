import gzip
import os
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import oddsmill
from oddsmill.prepare import conversion_ledger
from oddsmill.sources.text.delimited import TextSource

pytestmark = pytest.mark.filterwarnings("ignore::oddsmill.SetAsideWarning")
MODEL = oddsmill.Model(intercept=-5, terms=[{"column": "age", "slope": 0.1}])


@pytest.fixture
def opened(monkeypatch):
    """The names of the files of text that were opened for their content."""
    names = set()

    def noting(method):
        return lambda source, *given: names.add(source.path.name) or method(source, *given)

    for name in ("_open_text", "_read_range"):
        monkeypatch.setattr(TextSource, name, noting(getattr(TextSource, name)))
    return names


@pytest.fixture
def exports(tmp_path):
    (folder := tmp_path / "exports").mkdir()
    (folder / "b.csv").write_text("id;age;size\nb1;50;1,200\nb2;x;2,5\n(2 rows)\n")
    (folder / "d.csv.gz").write_bytes(gzip.compress(b"id,age,size\nd1,60,3\nd2,20,4\n"))
    pl.DataFrame({"id": ["f1"], "age": [70], "size": [5]}).write_excel(folder / "f.xlsx")
    return folder


def ingest(exports, opened, **options):
    """Return the result, which must equal a fresh run's, and the files that it read."""
    options = {"spec": {"types": {"age": "number"}}, "max_rejected": 1, "quiet": True, **options}
    opened.clear()
    result, read = oddsmill.ingest(exports, out=exports.parent / "store", **options), set(opened)
    fresh = oddsmill.ingest(exports, **options)
    for name in ("records", "rejected", "columns"):
        assert_frame_equal(pl.DataFrame(result[name]), pl.DataFrame(fresh[name]), check_exact=True)
    counts = ("rows", "records", "filtered", "reasons", "notes")
    assert [result.summary[name] for name in counts] == [fresh.summary[name] for name in counts]
    return result, read


def score(records, out):
    return oddsmill.score(records, model=MODEL, out=out, max_rejected=1, quiet=True)


@pytest.mark.parametrize("has_own_file", [False, True])
def test_one_more_file_is_all_that_is_converted_and_scored(tmp_path, exports, opened, has_own_file):
    store, out = tmp_path / "store", tmp_path / "scores"
    ingest(exports, opened, filter="age > 30")
    if has_own_file:  # The folder is then not swapped, and its files are moved in.
        (store / "README.md").write_text("Ours")
    score(store, out)
    for name in ("g.csv", "a.csv", "c.csv"):
        (exports / name).write_text(f"id,age,size\n{name},55,1\n")
        assert ingest(exports, opened, filter="age > 30")[1] == {name}
        night = score(store, out)
        work = night.summary.work
        assert (work.new_files, work.changed_files, work.gone_files, work.scored_rows) == (
            1,
            0,
            0,
            1,
        )
    assert night.table.to_pylist() == oddsmill.score(store, model=MODEL).to_pylist()
    (exports / "a.csv").unlink()
    os.utime(exports / "c.csv")
    assert ingest(exports, opened, filter="age > 30")[1] == {"c.csv"}
    assert score(store, out).summary.work.scored_rows == 0


def test_all_is_converted_again_if_a_type_or_the_specification_changes(exports, opened):
    everything = {path.name for path in exports.iterdir()}
    ingest(exports, opened)
    result, read = ingest(exports, opened)
    assert (read, result.summary.reused_rows, result.summary.set_aside) == (set(), 5, 1)
    assert ingest(exports, opened, full=True)[1] == everything
    (exports / "e.csv").write_text("id,age,size\ne1,55,large\n")
    result, read = ingest(exports, opened)
    assert (read, result["records"]["size"][0].as_py()) == (everything | {"e.csv"}, "1,200")
    (exports / "e.csv").unlink()
    assert ingest(exports, opened)[0]["records"]["size"][0].as_py() == 1.2
    for key in ("b1", "d1"):
        join = {"records": pl.DataFrame({"id": [key], "ward": ["A"]}), "on": "id"}
        assert ingest(exports, opened, spec={"join": [join]})[0]["records"]["id"][0].as_py() == key


def test_a_part_that_is_lost_or_edited_is_made_again(tmp_path, exports, opened):
    ingest(exports, opened)
    first, second, _ = sorted((tmp_path / "store").glob("*.parquet"))
    first.unlink()
    second.write_bytes(b"cut")
    assert ingest(exports, opened)[1] == {"b.csv", "d.csv.gz"}


@pytest.mark.parametrize("options", [{}, {"filter": "id <> 'd2'", "key": "id"}])
def test_score_reads_no_unchanged_text_again(tmp_path, exports, opened, options):
    options = {"model": MODEL, "out": tmp_path / "out", "max_rejected": 1, **options}
    first = oddsmill.score(exports, **options)
    table = first.table
    opened.clear()
    again = oddsmill.score(exports, **options)
    assert (opened, again.table) == (set(), table)
    assert "footer" in again.summary.notes[0] == first.summary.notes[0]
    # A file that was not scanned again must still be read rightly when it is scored again.
    other = options | {"model": oddsmill.Model(intercept=-6, terms=MODEL.terms)}
    assert oddsmill.score(exports, **other).table["risk"][2].as_py() == 0.5
    opened.clear()
    (exports / "b.csv").write_text("id,age\nb1,60\n")
    assert oddsmill.score(exports, **other).table["risk"][0].as_py() == 0.5
    assert opened == {"b.csv"}


def test_parts_keep_their_numbers_and_their_order():
    draw, numbers, renumbered = random.Random(1), [], 0
    for night in range(400):
        # Two sites each add a file, and now and then one comes late.
        places = [
            len(numbers) // 2,
            len(numbers) + 1,
            *[draw.randrange(night + 1)] * (night % 50 == 0),
        ]
        earlier = list(numbers)
        for place in places:
            earlier.insert(place, None)
        numbers = conversion_ledger._numbered(earlier)
        assert numbers == sorted(set(numbers))
        assert 0 <= numbers[0] <= numbers[-1] < 10**15
        renumbered += any(old not in (None, new) for old, new in zip(earlier, numbers, strict=True))
    assert renumbered <= 2
    assert conversion_ledger._numbered([7, 5, 9]) == [7, 8, 9]
    assert len(set(conversion_ledger._numbered([7, None, 8]))) == 3


def test_a_correction_does_not_read_the_file_that_it_corrects(tmp_path, exports, opened):
    options = {"model": MODEL, "key": "id", "latest_wins": True, "max_rejected": 1}
    oddsmill.score(exports, out=tmp_path / "out", **options)
    (exports / "g.csv").write_text("id,age\nb1,51\nd2,21\nf1,71\n")
    opened.clear()
    result = oddsmill.score(exports, out=tmp_path / "out", **options)
    assert (opened, result.summary.superseded) == ({"g.csv"}, 3)


def test_a_corrected_file_is_changed_and_only_a_lost_one_is_gone(tmp_path, exports, opened):
    def night():
        ingest(exports, opened)
        summary = score(tmp_path / "store", tmp_path / "scores").summary
        work, kinds = summary.work, [alert.kind for alert in summary.alerts]
        return work.new_files, work.changed_files, work.gone_files, kinds

    (exports / "c.csv").write_text("id,age,size\nc1,55,1\n")
    night()
    (exports / "c.csv").write_text("id,age,size\nc1,56,1\n")
    assert night() == (0, 1, 0, [])
    (exports / "c.csv").unlink()
    (exports / "cc.csv").write_text("id,age,size\nc2,57,1\n")
    assert night() == (1, 0, 1, ["gone"])


@pytest.mark.parametrize(
    ("gone", "written", "lost"),
    [
        ("0", "", 30),
        ("2", "", 30),
        ("01", "", 60),
        ("0", "9", 0),  # a window that moves
        ("", "0", 0),
        ("", "2", 0),
        ("", "3", 0),  # between two others
    ],
)
def test_of_a_shared_part_only_the_records_that_went_are_gone(
    tmp_path, monkeypatch, gone, written, lost
):
    monkeypatch.setattr(conversion_ledger, "SEPARATE_PARTS", 4)
    (exports := tmp_path / "exports").mkdir()

    def night(names, mark):
        for name in names:
            ages = random.Random(name).choices(range(30, 80), k=30)
            lines = (f"{mark}{name}-{row},{age}\n" for row, age in enumerate(ages))
            (exports / f"{name}.csv").write_text("id,age\n" + "".join(lines))
        oddsmill.ingest(exports, out=tmp_path / "store", quiet=True)
        alerts = score(tmp_path / "store", tmp_path / "scores").summary.alerts
        return [alert.message.partition(" from ")[0] for alert in alerts]

    assert night("01245", "a") == []
    for name in gone:
        (exports / f"{name}.csv").unlink()
    assert night(written, "b") == [f"{lost} records are gone"] * bool(lost)
    assert (night("8", "c"), oddsmill.read(tmp_path / "scores").num_rows) == (
        [],
        30 * len(list(exports.iterdir())),
    )


@pytest.mark.parametrize("is_corrected", [False, True])
def test_the_last_export_of_a_shared_part_keeps_its_place(tmp_path, monkeypatch, is_corrected):
    monkeypatch.setattr(conversion_ledger, "SEPARATE_PARTS", 1)
    (exports := tmp_path / "exports").mkdir()

    def night(**ages):
        for name, age in ages.items():
            (exports / f"{name}.csv").write_text(f"id,age\n{name},{age}\n")
        oddsmill.ingest(exports, out=tmp_path / "store", quiet=True)
        work = score(tmp_path / "store", tmp_path / "scores").summary.work
        return work.new_files, work.changed_files, work.gone_files

    assert night(a=50, b=51) == (1, 0, 0)
    (exports / "a.csv").unlink()
    assert night(c=52) == (1, 1, 0)
    assert night(**{"b": 61} if is_corrected else {}) == (0, is_corrected, 0)
    assert night(d=53) == (1, 0, 0)
