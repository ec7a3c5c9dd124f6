import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmill import InputError
from oddsmill.records import delimited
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
        (b"id,x\nP77,a\xe9\n", "not UTF-8"),
        ("id,x\n".encode("utf-16"), "not UTF-8"),
        ("P77,a\nP78,b\n", "no column 'x'"),
        ("id,xx\nP77,a\nid,x\n4,a\n", "Line 3 .* above it look like records"),
        ("id,X ray,note\nP77,a,x\n4,a,b\n", "Line 2 .* above it look like records"),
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
        patch.setattr(delimited, "BLOCK_BYTES", 40)
        patch.setattr(delimited.CsvSource, "shard_rows", 8)
        found = score(tmp_path_factory.mktemp("csv"), text.getvalue(), keep="note")
    assert found["note"] == notes
