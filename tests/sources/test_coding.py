"""The cells that the kernels find in CSV text are those that Python's csv module finds."""

import csv
import io
import random

import pytest

from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import plan_partitions
from oddsmill.sources.store import open_store
from oddsmill.sources.text import coding, delimited
from tests import samples

NAMES = ("a", "b", "c")


def write_records(draw, separator, rows):
    """Return text with any line ends, empty lines, inch marks, and cells that differ only late."""

    def cell():
        size = draw.choice([0, 0, 6, 7, 8, 14, 15, 16, 23, 24, 70])
        text = "x" * size + "".join(draw.choices('ab\0é "\r\n' + separator, k=draw.randrange(3)))
        needs_quotes = text.startswith('"') or {*text} & {*"\r\n", separator}
        return '"' + text.replace('"', '""') + '"' if needs_quotes or draw.random() < 0.2 else text

    ends = ["\n", "\r\n", "\r", "\n\n", f"\n {separator}\r\n"]
    lines = (separator.join([cell(), cell(), f"{n}{n % 3:>17}"]) for n in range(rows))
    return "".join(line + draw.choice(ends) for line in lines).rstrip("\n")


@pytest.mark.parametrize("room", [0, 1 << 16])
@pytest.mark.parametrize("separator", ",;\t")
def test_any_rows_of_any_files_hold_the_cells_that_were_written(
    tmp_path, monkeypatch, separator, room
):
    monkeypatch.setattr(coding, "SHARED_VALUES", room)
    monkeypatch.setattr("oddsmill.sources.text.blocks.BLOCK_BYTES", 9000)
    draw, expected = random.Random(room + ord(separator)), []
    for number, rows in enumerate([5000, 1, 90]):
        text = separator.join(["x" * 70, "y", "0\n"]) + write_records(draw, separator, rows)
        (tmp_path / f"{number}.csv").write_bytes(f"{separator.join(NAMES)}\n{text}".encode())
        records = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        expected += [[cell or None for cell in row] for row in records if len(row) == 3]
    [whole] = plan_partitions(open_store(tmp_path, Needs(labels=NAMES)), workers=1)
    spans = [sorted(draw.sample(range(whole.rows), 2)) for _ in range(5)]
    for start, stop in [(0, whole.rows), (4990, 5010), *spans]:
        columns = whole.slice(start, stop).read(NAMES).values()
        assert list(map(list, zip(*columns, strict=True))) == expected[start:stop]


def test_score_splits_its_text_once_and_takes_the_codes(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("id,x,size\n" + "a,b,1\n" * 9 + "c,b,big\n")
    model = samples.model({"column": "x", "levels": {"b": 0}}, {"column": "size", "slope": 0})
    calls, code_cells = [], delimited.code_cells
    monkeypatch.setattr(delimited, "code_cells", lambda *a: calls.append(1) or code_cells(*a))
    monkeypatch.setattr(delimited.TextSource, "read_pieces", None)
    assert samples.risks(tmp_path, model=model, keep="id") == [0.5] * 9 + [None]
    assert len(calls) == 1
