"""Which libraries each command imports, since that is most of what a small job costs."""

import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import oddsmill
from benchmarks.processes import SMALL_JOBS, write_small_inputs
from oddsmill.kernels.linking import LEVELS, host_target

WATCHED = {
    *("numba", "pandas", "matplotlib", "jinja2", "distributed", "fastexcel", "asyncio"),
    *("numpy", "polars", "pyarrow", "pyarrow.compute", "pyarrow.dataset", "llvmlite", "pydantic"),
    *(
        "scipy.special",
        "scipy.linalg",
        "scipy.optimize",
        "scipy.stats",
        "rich",
        "pyarrow.fs",
        "filelock",
        "pydantic_core",
    ),
}
# Only code for x86-64 is loaded without llvmlite.
DECODING = {"numpy", "pyarrow", *([] if host_target() in LEVELS else ["llvmlite"])}
READING = {*DECODING, "polars"}
ALLOWED = {
    "--help": set(),
    "verify": set(),
    "score": DECODING,
    "worklist": DECODING,
    "history": {*DECODING, "pyarrow.compute"},
    "export": {*DECODING, "pyarrow.compute", "pyarrow.fs"},
    "monitor": READING,
    "import": READING,
    "explain": READING,
    "fit": READING,
    "evaluate": READING,
    "sweep": READING,
    "audit": READING,
    "ingest": READING,
    "match": READING,
    "simulate registry": DECODING,
    "simulate sweep": READING,
}
LISTING = """
import atexit, sys
from oddsmill.cli import app
from oddsmill.cli.process import run_alone

def program():
    atexit.register(lambda: print("\\n", *sys.modules))
    app(sys.argv[1:])

run_alone(program)
"""
WITHOUT_EXTRA = """
import sys
sys.modules["matplotlib"] = None
from oddsmill import *
from oddsmill.cli import main
main()
"""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_small_inputs(folder)
    return folder


def python(program, line, folder):
    words = [sys.executable, "-c", program, *line.split()]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("verb", ALLOWED)
def test_a_command_imports_only_what_it_uses(verb, inputs):
    def imported():
        done = python(LISTING, SMALL_JOBS[verb].replace("OUT", verb.replace(" ", "-")), inputs)
        assert done.returncode in (0, 3), done.stderr
        return WATCHED & set(done.stdout.splitlines()[-1].split())

    # The first run may have to compile.
    found = first if "numba" not in (first := imported()) else imported()
    assert found - ALLOWED[verb] == set()


def test_a_postponed_module_works_however_it_is_imported(tmp_path):
    program = """
import sys
from oddsmill.cli.head_start import postpone_standard_modules
postpone_standard_modules()
import importlib.metadata, socket
assert not {"email", "selectors"} & set(sys.modules)
from subprocess import list2cmdline
print(importlib.metadata.version("polars"), socket.AF_INET.name, list2cmdline(["a b"]))
"""
    assert python(program, "", tmp_path).stdout == f'{pl.__version__} AF_INET "a b"\n'


def test_masks_are_honoured_though_their_module_is_postponed(tmp_path):
    program = """
import sys
from oddsmill.cli.head_start import import_less_of_numpy
import_less_of_numpy()
import numpy as np, polars as pl
from numpy import ma
print(pl.Series(np.unique([2, 1])).to_list(), "numpy.ma" in sys.modules)
getmask = ma.getmask
assert ma.getdata(plain := np.zeros(1), subok=False) is plain
masked = ma.array([1, 2], mask=[False, True])
print(pl.Series(masked).to_list(), getmask(masked).tolist(), ma.nomask is np.ma.nomask)
"""
    assert python(program, "", tmp_path).stdout == "[1, 2] False\n[1, None] [False, True] True\n"


def test_no_module_pays_for_the_standard_dataclass_decorator():
    slow = re.compile(r"^from dataclasses import .*\bdataclass\b|@dataclasses\.dataclass", re.M)
    modules = Path(oddsmill.__file__).parent.rglob("*.py")
    assert [path.name for path in modules if slow.search(path.read_text())] == []


@pytest.mark.parametrize(
    "line", ["report records", "demo", f"{SMALL_JOBS['explain']} --figure one.png"]
)
def test_an_absent_extra_gives_the_line_to_run(line, inputs):
    done = python(WITHOUT_EXTRA, line, inputs)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith("pip install 'oddsmill[report]'\n")


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--keep exam_date --keep patient_id --keep mass_shape --format parquet",
        "--prevalence 0.1 --scaling formula --threshold 0.02",
    ],
)
def test_parquet_is_scored_and_its_scores_are_reused_without_polars(options, inputs, tmp_path):
    def imported():
        line = f"score records --model model.json {options} --out {tmp_path}"
        done = python(LISTING, line, inputs)
        assert done.returncode == 0, done.stderr
        return WATCHED & set(done.stdout.splitlines()[-1].split())

    assert "polars" not in imported()
    assert imported() <= DECODING


def test_blanks_are_set_aside_without_polars(inputs, tmp_path):
    pl.DataFrame({"age": [50.0] * 99 + [None]}).write_parquet(records := tmp_path / "a.parquet")
    done = python(LISTING, f"score {records} --model model.json --out {tmp_path / 'out'}", inputs)
    assert "polars" not in done.stdout.splitlines()[-1].split()
    assert oddsmill.read(tmp_path / "out", "rejected").to_pylist() == [
        {"file": str(records), "row": 99, "column": "age", "value": None, "reason": "blank"}
    ]


def test_workers_that_meet_faults_import_polars_together(inputs, tmp_path):
    (records := tmp_path / "records").mkdir()
    for number in range(4):
        pl.DataFrame({"age": [50.0] * 99 + [1e999]}).write_parquet(records / f"{number}.parquet")
    line = f"score {records} --model model.json --workers 4 --out {tmp_path / 'out'}"
    assert python(LISTING, line, inputs).returncode == 3
    assert oddsmill.read(tmp_path / "out", "rejected")["row"].to_pylist() == [99] * 4
