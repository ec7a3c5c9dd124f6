import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time

import polars as pl
import pytest

import oddsmill
from tests import samples
from tests.samples import command

RECORDS = samples.records(1000)
FORMULA = ("--scaling", "formula")


@pytest.fixture
def job(tmp_path, model_file):
    RECORDS.write_parquet(tmp_path / "a.parquet")
    return ["score", tmp_path / "a.parquet", "--model", model_file, "--out", tmp_path / "out"]


def test_the_command_publishes_what_the_function_returns_and_sums_it_up(job):
    done = command(*job, "--keep", "id", "--prevalence", "6%", "--rud", "1/49", *FORMULA)
    run = samples.run(RECORDS, keep="id", prevalence=0.06, rud=1 / 49)
    assert done.returncode == 0
    assert oddsmill.read(job[-1]).equals(run.table)
    [score] = run.summary.scores
    for words in (
        "Rows 1,000 Set aside 0",
        f"Flagged {score.flagged} ",
        f"Mean risk {score.mean_risk:.4g}",
        f"Mean scaled risk {score.mean_scaled_risk:.4g} (prevalence asked for: 0.06)",
        "rows per second",
    ):
        assert words in " ".join(done.stdout.split())


def test_rows_set_aside_give_status_3_and_a_warning_beside_clean_json(job, tmp_path):
    (tmp_path / "sites.csv").write_text("site,prevalence\n007,0.01\n7,0.02\n")
    done = command(
        *job, "--prevalence", tmp_path / "sites.csv", *FORMULA, "--max-rejected", 0.5, "--json"
    )
    north = RECORDS.filter(site="north").height
    assert (done.returncode, json.loads(done.stdout)["set_aside"]) == (3, north)
    assert f"{north} no prevalence in 'site'" in done.stderr
    assert pl.read_ipc(job[-1] / "_rejected" / "*.arrow").height == north


@pytest.mark.parametrize(
    ("options", "status"),
    [(["--keep", "absent"], 1), (["--model", "absent.json"], 1), (["--prevalence", "3"], 2)],
)
def test_an_error_is_one_paragraph_and_publishes_nothing(job, options, status):
    done = command(*job, *options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert done.stderr.startswith("Error: ")
    assert not job[-1].exists()


def test_a_closed_stdout_does_not_hide_that_the_result_was_published(job):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "oddsmill", *job], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr.startswith(b"Warning: cannot print")) == (0, True)


@pytest.mark.parametrize("spoil", ["close", "break"])
def test_the_status_holds_when_nothing_can_be_printed(job, tmp_path, spoil):
    def spoil_streams():
        reader, writer = os.pipe()
        os.close(reader)
        for stream in (1, 2):
            os.close(stream) if spoil == "close" else os.dup2(writer, stream)

    def status(*words):
        return command(*words, preexec_fn=spoil_streams).returncode

    (tmp_path / "sites.csv").write_text("site,prevalence\n007,0.01\n7,0.02\n")
    setting_aside = ["--prevalence", tmp_path / "sites.csv", *FORMULA, "--max-rejected", 0.5]
    assert status(*job, *setting_aside) == 3
    assert status("verify", job[-1]) == 0
    assert status(*job, "--prevalence", "3") == 2
    assert status(*job, "--no-such-option") == 2


def test_a_full_disk_leaves_the_earlier_result(job):
    command(*job, check=True)
    earlier = oddsmill.read(job[-1])
    limit = (4096, resource.RLIM_INFINITY)
    done = command(
        *job, "--keep", "id", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert (done.returncode, done.stderr.startswith("Error: Cannot write")) == (1, True)
    assert oddsmill.read(job[-1]).equals(earlier)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_the_earlier_result_and_blocks_no_later_run(job, tmp_path, number):
    out = job[-1]
    command(*job, check=True)
    earlier = oddsmill.read(out)
    pl.concat([RECORDS] * 3000).write_parquet(tmp_path / "long.parquet", row_group_size=9000)
    slow = ["score", tmp_path / "long.parquet", *job[2:], "--workers", "1", "--format", "parquet"]
    with subprocess.Popen(
        [sys.executable, "-m", "oddsmill", *slow], stderr=subprocess.PIPE
    ) as child:
        while child.poll() is None and not list(out.glob(".*/new/*.parquet")):
            time.sleep(0.001)
        child.send_signal(number)
        assert b"Traceback" not in child.communicate()[1]
    assert child.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert oddsmill.read(out).equals(earlier)
    assert command(*job).returncode == 0
    assert not list(out.rglob("*.parquet"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_arrives_inside_a_callback_still_stops_the_command(number):
    program = f"""
import signal, time, weakref
from oddsmill.cli.process import run_alone
signal.signal(signal.SIGINT, signal.default_int_handler)

def program():
    weakref.finalize(set(), signal.raise_signal, {int(number)})
    time.sleep(10)
    print("It went on.")

run_alone(program)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (128 + number, "", "")


def test_a_progress_bar_shows_on_a_terminal_only(job):
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "oddsmill", *job]
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=theirs, env=environment, check=True)
    os.write(theirs, b".")
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"Scoring 1,000 rows" in shown
    assert command(*job, "--full").stderr == ""
