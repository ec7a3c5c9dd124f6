import subprocess
import sys

import polars as pl
import pytest

from oddsmill.system.huge_pages import FEW_ROWS

PROGRAM = """
import atexit, pathlib, re, sys
from oddsmill.cli import app
from oddsmill.cli.process import run_alone

def show():
    print(*re.findall(r"THP_enabled:\\s*(.)", pathlib.Path("/proc/self/status").read_text()))

show()
run_alone(lambda: (atexit.register(show), app(sys.argv[1:])))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="huge pages are Linux's")
@pytest.mark.parametrize("rows", [FEW_ROWS, FEW_ROWS + 1])
def test_only_a_command_with_many_rows_has_huge_pages(rows, tmp_path):
    pl.select(risk=pl.repeat(0.1, rows)).write_parquet(tmp_path / "a.parquet")
    words = [
        sys.executable,
        "-c",
        PROGRAM,
        *["score", "a.parquet", "--risk", "risk", "--out", "b", "--quiet"],
    ]
    before, after = subprocess.check_output(words, cwd=tmp_path, text=True).split()
    assert after == (before if rows > FEW_ROWS else "0")
