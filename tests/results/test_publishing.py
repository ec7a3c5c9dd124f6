import errno
import itertools
import json
import os
import stat
import threading

import polars as pl
import pyarrow.parquet as pq
import pytest

import oddsmill
from oddsmill import InputError, OutputError, UsageError
from oddsmill.results import publishing
from tests import samples

EARLIER, LATER = samples.records(70_000, seed=1), samples.records(140_000, seed=2)


def score(records, out, **options):
    return samples.run(records, out=out, keep="id", workers=2, **options)


def expected(records):
    return samples.run(records, keep="id").table


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def listed(folder):
    content = json.loads((folder / "_run.json").read_text())
    parts = [part["file"] for table in content["tables"].values() for part in table]
    others = [*content["other_files"], *content["models"].values()]
    return {"_run.json", publishing.LOCK, *parts, *others}


@pytest.fixture(params=["swap", "move"])
def way(request, monkeypatch):
    if request.param == "move":
        monkeypatch.setattr(publishing, "exchange", lambda first, second: False)
    return request.param


@pytest.mark.parametrize("format", ["arrow", "parquet"])
def test_a_new_result_replaces_the_earlier_one_entirely(tmp_path, way, format):
    out = tmp_path / "out"
    score(LATER.with_columns(age=None), out)
    out.chmod(0o750)
    score(EARLIER, out, format=format)
    read = pl.read_ipc if format == "arrow" else pl.read_parquet
    assert read(sorted(out.glob(f"*.{format}"))).equals(pl.DataFrame(expected(EARLIER)))
    assert oddsmill.read(out).equals(expected(EARLIER))
    assert oddsmill.read(out, "rejected").num_rows == 0
    assert files(out) == listed(out)
    assert (list(tmp_path.iterdir()), out.stat().st_mode & 0o777) == ([out], 0o750)


class Killed(BaseException):
    pass


def test_death_at_any_step_of_publishing_leaves_one_whole_result(tmp_path, monkeypatch, way):
    """After the chosen step, nothing more may change on disk, as after kill -9."""
    out, earlier, later = tmp_path / "out", EARLIER[:5], LATER[:9]
    steps_left = float("inf")

    def mortal(function):
        def call(*arguments, **keywords):
            nonlocal steps_left
            steps_left -= 1
            if steps_left < 0:
                raise Killed
            return function(*arguments, **keywords)

        return call

    for name in ("rename", "unlink", "rmdir", "link"):
        monkeypatch.setattr(os, name, mortal(getattr(os, name)))
    monkeypatch.setattr(publishing, "exchange", mortal(publishing.exchange))
    seen = set()
    for steps in itertools.count():
        score(earlier, out)
        assert (files(out), list(tmp_path.iterdir())) == (listed(out), [out])
        steps_left = steps
        try:
            score(later, out)
            break
        except Killed:
            steps_left = float("inf")
        found = oddsmill.read(out)
        assert found.equals(expected(earlier)) or found.equals(expected(later))
        if way == "swap" and os.uname().sysname == "Linux":
            assert pl.read_ipc(out / "*.arrow").equals(pl.DataFrame(found))
        seen.add(found.num_rows)
    assert seen == {5, 9}


def test_a_reader_never_sees_two_runs(tmp_path, way):
    frames = (EARLIER, LATER)
    tables = {frame.height: expected(frame) for frame in frames}
    score(EARLIER, tmp_path / "out")
    writer = threading.Thread(
        target=lambda: [score(frames[n % 2], tmp_path / "out") for n in range(20)]
    )
    writer.start()
    while writer.is_alive():
        found = oddsmill.read(tmp_path / "out")
        assert found.equals(tables[found.num_rows])


def test_a_failed_run_leaves_the_earlier_result_or_no_folder(tmp_path):
    bad = pl.concat([LATER, LATER.with_columns(density=pl.lit(9, pl.Int64))])
    score(EARLIER, tmp_path / "out")
    for name in ("out", "new"):
        with pytest.raises(InputError):
            score(bad, tmp_path / name, max_rejected=0.1)
    assert oddsmill.read(tmp_path / "out").equals(expected(EARLIER))
    assert files(tmp_path / "out") == listed(tmp_path / "out")
    assert not (tmp_path / "new").exists()


def test_other_peoples_files_survive(tmp_path):
    score(EARLIER, tmp_path)
    (tmp_path / "plots").mkdir()
    theirs = {"notes.txt", "plots/a.arrow", "_rejected/why.txt"}
    for name in theirs:
        (tmp_path / name).write_text("mine")
    score(LATER, tmp_path)
    assert files(tmp_path) == listed(tmp_path) | theirs


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("part-00000000-0123abcd.arrow", "mine"),
        ("_rejected/mine.arrow", "mine"),
        ("_run.json", '{"format": 1}'),
        ("_run.json", '{"format": 1, "oddsmill": "1", "tables": {"a": [{"file": "../x"}]}}'),
    ],
)
def test_files_that_would_pass_for_the_result_are_refused_and_left(tmp_path, name, content):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content)
    with pytest.raises(OutputError, match="did not write"):
        score(EARLIER, tmp_path)
    assert (tmp_path / name).read_text() == content


@pytest.mark.parametrize(
    ("records", "out"),
    [
        ("store", "store"),
        ("store", "store/scores"),
        ("store", "."),
        ("store", "link/scores"),
        ("store/a.parquet", "store"),
        ("store/*.parquet", "link"),
        ("**/a.parquet", "scores"),
        ("*/*.parquet", "scores"),
    ],
)
def test_the_result_never_goes_into_its_input(tmp_path, records, out):
    (tmp_path / "store").mkdir()
    (tmp_path / "link").symlink_to("store")
    EARLIER.write_parquet(tmp_path / "store" / "a.parquet")
    with pytest.raises(UsageError, match="overlaps the input"):
        score(tmp_path / records, tmp_path / out)
    assert files(tmp_path) == {"store/a.parquet"}


def test_the_result_may_lie_beside_an_input_file(tmp_path):
    EARLIER.write_parquet(tmp_path / "a.parquet")
    for place in ("a.parquet", "*.parquet"):
        assert score(tmp_path / place, tmp_path / "scores").summary.rows == EARLIER.height


def test_a_second_run_on_the_folder_is_refused(tmp_path):
    with publishing.publication(tmp_path, "score"), pytest.raises(OutputError, match="Another run"):
        score(EARLIER, tmp_path)


def test_a_damaged_result_is_never_returned(tmp_path):
    score(EARLIER, tmp_path, format="parquet")
    part = min(tmp_path.glob("*.parquet"))
    data = bytearray(part.read_bytes())
    data[pq.read_metadata(part).row_group(0).column(1).data_page_offset + 999] ^= 1
    for content, cause in ((data, "CRC"), (data[:-1], "bytes")):
        part.write_bytes(content)
        with pytest.raises(OutputError, match=f"{part.name}.*{cause}"):
            oddsmill.read(tmp_path)
    part.unlink()
    with pytest.raises(OutputError, match="missing"):
        oddsmill.read(tmp_path)
    with pytest.raises(OutputError, match="holds no oddsmill result"):
        oddsmill.read(tmp_path / "absent")


def test_only_a_folder_may_fail_to_sync(tmp_path, monkeypatch, way):
    def rejecting(kind):
        def fsync(descriptor):
            if kind(os.fstat(descriptor).st_mode):
                raise OSError(errno.EINVAL, "Invalid argument")

        return fsync

    monkeypatch.setattr(os, "fsync", rejecting(stat.S_ISDIR))
    for rows in (5, 9):
        score(EARLIER[:rows], tmp_path / "out")
    monkeypatch.setattr(os, "fsync", rejecting(stat.S_ISREG))
    with pytest.raises(OutputError, match="Invalid argument"):
        score(EARLIER[:7], tmp_path / "out")
    assert oddsmill.read(tmp_path / "out").num_rows == 9
