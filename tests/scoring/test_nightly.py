import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import oddsmill
from oddsmill import InputError, OutputError
from oddsmill.results import publishing
from oddsmill.scoring import batches, ledger, nightly
from tests import samples


class Registry:
    def __init__(self, root):
        self.store, self.out = root / "store", root / "out"
        self.store.mkdir()
        for number in (1, 3, 5):
            self.write(number)

    def write(self, number, rows=500, seed=0):
        frame = samples.records(rows, seed + number).with_columns(pl.col("density").replace(4, 9))
        frame.write_parquet(self.store / f"{number}.parquet", compression="uncompressed")

    def night(self, **options):
        """Run, and show that the result is that of a fresh run in memory."""
        options = {"prevalence": 0.01, "threshold": 0.01, **options}
        run = samples.run(self.store, out=self.out, **options)
        options.pop("format", None)
        fresh = samples.run(self.store, **options)
        assert pl.DataFrame(run.table).rows() == pl.DataFrame(fresh.table).rows()
        assert run.rejected.equals(fresh.rejected)
        assert (run.summary.scores, run.summary.reasons) == (
            fresh.summary.scores,
            fresh.summary.reasons,
        )
        assert oddsmill.verify(self.out)
        return run.summary.work


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path)


def test_a_result_gives_no_rows_of_a_later_run(registry):
    first = samples.run(registry.store, out=registry.out)
    assert first.summary.scores[0].name == first.summary["scores"][0]["name"] == "masses"
    registry.write(7)
    assert samples.run(registry.store, out=registry.out).table.num_rows == 2000
    with pytest.raises(OutputError, match="A later run has replaced"):
        first["scores"]


def test_only_new_and_changed_files_are_scored(registry):
    assert registry.night().scored_files == 3
    assert registry.night().scored_rows == 0
    registry.write(2, rows=70)
    registry.write(5, rows=600)
    (registry.store / "1.parquet").unlink()
    work = registry.night()
    assert (work.new_files, work.changed_files, work.gone_files) == (1, 1, 1)
    assert (work.scored_rows, work.reused_rows) == (670, 500)


def test_the_speed_counts_only_the_rows_that_this_run_scored(registry):
    samples.run(registry.store, out=registry.out)
    registry.write(7, rows=70)
    alone = samples.run(registry.store / "7.parquet").summary
    night = samples.run(registry.store, out=registry.out).summary
    stored = json.loads((registry.out / "_run.json").read_text())
    scored = (pl.read_parquet(registry.store / "7.parquet")["density"] != 9).sum()
    assert scored < 70
    for summary in (alone, night, stored):
        assert summary["rows_per_second"] * summary["seconds"] == pytest.approx(scored)
    assert samples.run(registry.store, out=registry.out).summary.rows_per_second == 0


def test_a_rewrite_that_keeps_the_size_and_modification_time_is_caught(registry):
    registry.night()
    path = registry.store / "3.parquet"
    before, content = path.stat(), path.read_bytes()
    with path.open("r+b") as file:
        file.write(content.replace(b"indistinct", b"spiculated", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert registry.night().scored_files == 1


def test_a_changed_footer_is_caught_where_the_file_times_say_nothing(registry, monkeypatch):
    monkeypatch.setattr(
        "oddsmill.sources.local.FileSource._stamp", lambda s: (s.path.stat().st_size, 0)
    )
    registry.night()
    path = registry.store / "3.parquet"
    path.write_bytes(
        path.read_bytes().replace(b"indistinct", b"spiculated").replace(b"Pol", b"pol")
    )
    assert registry.night().scored_files == 1


@pytest.mark.parametrize(
    "options",
    [
        {"model": samples.model(intercept=-5.1)},
        {"prevalence": {"007": 0.01, "7": 0.02, "north": 0.01}},
        {"threshold": 0.011},
        {"keep": "id"},
        {"format": "parquet"},
        {"scaling": "mean"},
        {"full": True},
    ],
)
def test_another_model_or_option_rescores_everything(registry, options):
    registry.night()
    assert registry.night(**options).scored_rows == 1500


def test_other_code_rescores_everything_but_other_workers_do_not(registry, monkeypatch):
    registry.night(workers=1)
    assert registry.night(workers=3, max_rejected=0.9, decoder="polars").scored_rows == 0
    monkeypatch.setattr(nightly, "code_version", lambda: "later")
    assert registry.night().scored_rows == 1500


def test_a_new_file_that_widens_a_kept_column_rescores_everything(registry):
    registry.night(keep="id")
    samples.records(5).cast({"id": pl.String}).write_parquet(registry.store / "9.parquet")
    assert registry.night(keep="id").scored_files == 4


def test_a_changed_shift_rescales_everything(registry):
    registry.night(scaling="mean")
    assert registry.night(scaling="mean").scored_rows == 0
    registry.write(7)
    assert registry.night(scaling="mean").scored_rows == 2000


def rows_of_parts(registry):
    return [pl.read_ipc(path).height for path in sorted(registry.out.glob("*.arrow"))]


def test_small_files_that_share_a_part_are_rescored_with_their_neighbour(registry):
    for number in range(10, 16):
        registry.write(number)
    registry.night(workers=3)
    assert rows_of_parts(registry) == [1500] * 3
    registry.write(4)
    assert registry.night().scored_files == 4
    registry.write(3, seed=9)
    assert registry.night().scored_files == 1


@pytest.mark.parametrize(
    ("files", "shared_rows", "workers", "parts"),
    [
        (7, 7000, 2, [500] * 7),  # few files with few rows
        (7, 6999, 2, [2000, 1500]),
        (8, 999, 2, [500] * 8),  # long files
        (8, 8000, 2, [2000] * 2),
        (12, 2500, 2, [1500] * 4),
        (12, 2500, 3, [2000] * 3),
    ],
)
def test_small_files_share_even_parts_of_which_each_worker_has_as_many(
    registry, monkeypatch, files, shared_rows, workers, parts
):
    monkeypatch.setattr(ledger, "SHARED_ROWS", shared_rows)
    for number in range(10, 7 + files):
        registry.write(number)
    registry.night(workers=workers)
    assert rows_of_parts(registry) == parts


@pytest.mark.parametrize("workers", [2, 3])
def test_a_part_is_cut_so_that_no_worker_ends_long_after_the_others(registry, monkeypatch, workers):
    monkeypatch.setattr("oddsmill.sources.partitions.FEWEST_ROWS", 100)
    for number in (1, 3, 5, 7, 9):
        registry.write(number, rows=600)
    registry.night(workers=workers)
    expected = {2: [600] * 4 + [300] * 2, 3: [600] * 3 + [400, 200] * 2}
    assert rows_of_parts(registry) == expected[workers]
    registry.write(9, rows=600, seed=1)
    assert registry.night(workers=workers).scored_rows == 600


def test_a_frame_is_always_scored_anew(tmp_path):
    for seed in (1, 2):
        frame = samples.records(100, seed)
        assert samples.run(frame, out=tmp_path).table.equals(samples.run(frame).table)


def test_a_stopped_run_resumes_in_the_middle_of_a_file(registry, monkeypatch):
    registry.write(0, rows=300_000)
    record = ledger.Ledger.record

    def stop_after_recording(self, entry):
        record(self, entry)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ledger.Ledger, "record", stop_after_recording)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                registry.night(workers=4)
    work = registry.night(workers=1)
    assert 0 < work.resumed_rows < 300_000
    assert work.resumed_rows + work.scored_rows == 301_500
    assert not (registry.out / publishing.DRAFTS).exists()


def test_a_draft_that_missed_the_disk_is_not_resumed(registry, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(publishing.Publication, "publish", stop)
        with pytest.raises(KeyboardInterrupt):
            registry.night()
    draft = max((registry.out / publishing.DRAFTS).glob("*.arrow"), key=os.path.getsize)
    draft.write_bytes(bytes(draft.stat().st_size))
    assert registry.night().resumed_rows == 1000


def test_an_input_that_changes_while_it_is_read_is_noticed(registry, monkeypatch):
    score_batch = batches.score_batch

    def rewrite_afterwards(*arguments):
        done, path = score_batch(*arguments), registry.store / "1.parquet"
        before = path.stat()
        with path.open("r+b") as file:
            file.write(b"PAR1")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return done

    oddsmill.score(samples.records(5), model=samples.model())
    monkeypatch.setattr(batches, "score_batch", rewrite_afterwards)
    with pytest.raises(InputError, match=r"1\.parquet changed while it was read"):
        registry.night()


def flip_a_bit_silently(path):
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_part_that_verify_finds_damaged_is_refused_and_then_rescored(registry):
    registry.night()
    part = sorted(registry.out.glob("*.arrow"))[1]
    flip_a_bit_silently(part)
    done = samples.command("verify", registry.out, "--json")
    assert (done.returncode, list(json.loads(done.stdout)["damaged"])) == (1, [part.name])
    with pytest.raises(OutputError, match="verify found it damaged"):
        oddsmill.read(registry.out)
    assert registry.night().scored_files == 1


@pytest.mark.parametrize("pattern", ["*.arrow", "_rejected/*", "_levels/*", "_ledger/*"])
def test_the_next_run_replaces_a_file_that_was_edited_or_deleted(registry, pattern):
    for harm in (lambda path: path.write_bytes(path.read_bytes()[::-1]), Path.unlink):
        registry.night()
        path = min(registry.out.glob(pattern))
        harm(path)
        os.utime(registry.out / "_run.json", (1, 1))
        registry.night()


def test_an_edited_manifest_is_refused(registry):
    registry.night()
    content = json.loads((registry.out / "_run.json").read_text())
    content["tables"]["scores"].pop()
    (registry.out / "_run.json").write_text(json.dumps(content))
    for verb in (oddsmill.verify, oddsmill.read):
        with pytest.raises(OutputError, match="is damaged"):
            verb(registry.out)


def test_verify_covers_named_tables_and_models(tmp_path):
    frame = samples.records(500).with_columns(y=pl.col("id") % 3 == 0)
    oddsmill.fit(frame, outcome="y", predictors="age", out=tmp_path)
    assert oddsmill.verify(tmp_path)
    (tmp_path / "model.json").unlink()
    assert oddsmill.verify(tmp_path).damaged == {"model.json": "it is missing"}


def test_seeded_faults_leave_no_torn_result():
    script = Path(__file__).parents[2] / "scripts" / "inject_faults.py"
    done = subprocess.run([sys.executable, script, "--kills", "4"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "unwritable folder, refused, last night's" in done.stdout
