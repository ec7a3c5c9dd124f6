"""Large files are written in the background, and past the system's cache where it allows that."""

import errno
import fcntl
import os
import threading
import time

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.results import disk
from oddsmill.scoring import batches
from tests import samples

RECORDS = samples.records(140_000, seed=2)


@pytest.fixture(autouse=True)
def small_files_count_as_large(monkeypatch):
    monkeypatch.setattr(disk, "LEAST_BYTES", 1)
    monkeypatch.setattr(disk, "WRITE_BYTES", 4 * disk.BLOCK)


def refuse(*arguments, number=errno.EINVAL):
    raise OSError(number, os.strerror(number))


@pytest.mark.parametrize("system", ["usual", "no flag", "no direct write", "short writes"])
@pytest.mark.parametrize("sizes", [[1], [4096], [5, 0, 16379], [16384, 16384], [9, 70_000, 3]])
def test_a_file_has_its_bytes_on_any_file_system(tmp_path, monkeypatch, system, sizes):
    write = os.write

    def only_through_the_cache(descriptor, data):
        is_direct = fcntl.fcntl(descriptor, fcntl.F_GETFL) & disk.DIRECT
        return (refuse if is_direct else write)(descriptor, data)

    if system == "no flag":
        monkeypatch.setattr(fcntl, "fcntl", refuse)
    elif system == "no direct write":
        monkeypatch.setattr(os, "write", only_through_the_cache)
    elif system == "short writes":
        monkeypatch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:5000]))
    pieces, writer = list(map(np.random.default_rng(0).bytes, sizes)), disk.Disk(1)
    writer.write(tmp_path / "file", pieces)
    writer.wait()
    writer.close()
    assert (tmp_path / "file").read_bytes() == b"".join(pieces)


def test_a_write_that_fails_in_the_background_publishes_nothing(tmp_path, monkeypatch):
    samples.run(RECORDS[:5], out=tmp_path)
    monkeypatch.setattr(disk, "_write_all", lambda *arguments: refuse(number=errno.ENOSPC))
    with pytest.raises(oddsmill.OutputError, match="No space"):
        samples.run(RECORDS, out=tmp_path, workers=2)
    assert oddsmill.read(tmp_path).num_rows == 5


@pytest.mark.parametrize("has_links", [True, False])
def test_a_slow_disk_is_waited_for(tmp_path, monkeypatch, has_links):
    write = disk._write_direct
    monkeypatch.setattr(disk, "_write_direct", lambda *given: (time.sleep(0.1), write(*given)))
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    samples.run(RECORDS, out=tmp_path, keep="id", workers=2)
    assert oddsmill.read(tmp_path).equals(samples.run(RECORDS, keep="id").table)
    published = (tmp_path / "_run.json").stat().st_mtime_ns
    assert all(part.stat().st_mtime_ns <= published for part in tmp_path.glob("*.arrow"))


def test_every_file_and_folder_is_synced(tmp_path, monkeypatch):
    synced, out = set(), tmp_path / "out"
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    samples.run(RECORDS, out=out, workers=2)
    paths = [tmp_path, out, *out.glob("[!.]*"), *out.glob("*/*")]
    assert [path for path in paths if path.stat().st_ino not in synced] == []


@pytest.mark.parametrize("change", ["none", "moved", "replaced", "shorter"])
def test_what_was_written_ahead_stays_only_if_it_is_in_place(tmp_path, monkeypatch, change):
    head, known, unknown, other = map(np.random.default_rng(0).bytes, (50, 70_000, 900, 70_000))
    pieces = {
        "none": [other[:50], known, other[:900]],
        "moved": [other[:58], known, other[:900]],
        "replaced": [head, other, unknown],
        "shorter": [head],
    }[change]
    sizes, write, writer = [], os.write, disk.Disk(1)
    monkeypatch.setattr(os, "write", lambda f, data: sizes.append(len(data)) or write(f, data))
    writer.write_ahead(tmp_path / "file", [head, known, unknown], unknown)
    writer.write(tmp_path / "file", pieces)
    writer.wait()
    writer.close()
    assert (tmp_path / "file").read_bytes() == b"".join(pieces)
    assert (sum(sizes) == sum(map(len, pieces))) == (change == "none")


def test_kept_columns_are_written_once_though_risks_are_flagged_or_missing(tmp_path, monkeypatch):
    records = RECORDS.with_columns(age=pl.when(pl.col("id") % 999 > 0).then("age"))
    records.write_parquet(path := tmp_path / "records.parquet")
    options = {"keep": ["id", "site"], "threshold": 0.1, "workers": 1}
    sizes, write = [], os.write
    monkeypatch.setattr(batches, "AHEAD_ROWS", 1)
    monkeypatch.setattr(disk, "LEAST_BYTES", 1 << 16)
    monkeypatch.setattr(os, "write", lambda f, data: sizes.append(len(data)) or write(f, data))
    result = samples.run(path, out=tmp_path / "out", **options)
    assert result.table.equals(samples.run(path, **options).table)
    assert result.summary.set_aside
    assert sum(sizes) == sum(part.stat().st_size for part in result.out.glob("*.arrow"))


def test_workers_that_outlast_a_failed_run_are_not_left_waiting(tmp_path):
    (writer := disk.Disk(1)).close()
    refusals = []

    def write_twice():
        for name in "ab":
            with pytest.raises(RuntimeError) as refusal:
                writer.write(tmp_path / name, [b"late"])
            refusals.append(refusal)

    (worker := threading.Thread(target=write_twice, daemon=True)).start()
    worker.join(30)
    assert len(refusals) == 2


def test_a_draft_that_is_deleted_while_it_is_written_fails_no_other(tmp_path, monkeypatch):
    write, writer, unused = disk._write_all, disk.Disk(1), tmp_path / "unused"
    monkeypatch.setattr(disk, "_write_all", lambda *a: (unused.unlink(missing_ok=True), write(*a)))
    writer.write(unused, [b"first pass"])
    writer.write(tmp_path / "used", [b"second pass"])
    writer.wait()
    writer.close()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"second pass"]
