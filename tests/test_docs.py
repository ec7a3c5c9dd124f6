import os
import re
import subprocess
import sys
from pathlib import Path

import oddsmill
from oddsmill.fitting.specification import build_specification, read_specification

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_worked_example_quotes_what_its_commands_print(public_data, tmp_path):
    for path in (public_data / "cbis-ddsm").glob("mass_*.csv"):
        (tmp_path / path.name).symlink_to(path)
    for number, text in enumerate(blocks("cbis-ddsm.md", "toml"), 1):
        (tmp_path / f"model{number}.toml").write_text(text)
    script = 'oddsmill() { "$PYTHON" -m oddsmill "$@"; }\n' + blocks("cbis-ddsm.md", "sh")[0]
    environment = {**os.environ, "PYTHON": sys.executable}
    done = subprocess.run(
        ["sh", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    quoted = re.findall(r"[\d.%]+ \([\d.%]+ to [\d.%]+\)", (DOCS / "cbis-ddsm.md").read_text())
    assert len(quoted) == 9
    assert [figure for figure in quoted if figure not in done.stdout] == []


def test_the_example_specifications_and_table_are_valid(tmp_path):
    sizes = []
    for text in blocks("specifications.md", "toml"):
        (tmp_path / "a.toml").write_text(text)
        sizes.append(len(build_specification(read_specification(tmp_path / "a.toml")).predictors))
    assert sizes == [3, 35]
    (tmp_path / "a.csv").write_text(blocks("importing.md", "csv")[0])
    terms = oddsmill.import_model(tmp_path / "a.csv").terms
    assert [type(term).__name__ for term in terms] == ["Factor", "Slope", "Bands"]
