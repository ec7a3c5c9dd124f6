"""Run the examples of every page, in order.

A block with a title is saved as that file. A block marked `printed` quotes earlier output.
"""

import glob
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import oddsmill
from oddsmill.cli import app
from oddsmill.model.documents import read_toml
from oddsmill.prepare.recipe import Recipe
from oddsmill.regression.specification import build_specification, read_specification
from scripts import write_commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+)"| (notest|printed))?\n((?s:.*?))^```', re.MULTILINE)


def run_commands(text, capsys):
    printed = ""
    for line in text.replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        words = [match for word in words for match in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
        target = words.pop() if words[-2:-1] == [">"] and words.pop(-2) else None
        capsys.readouterr()
        if words[0] == "python":
            exec(words[2])
        else:
            assert words[0] == "oddsmill"
            statuses = [4] if line.endswith("# status 4") else [None, 0, 3]
            assert app(words[1:], standalone_mode=False) in statuses
        output, messages = capsys.readouterr()
        printed += output + messages
        if target:
            Path(target).write_text(output)
    return printed


def run_page(page, capsys):
    printed, names = "", {"oddsmill": oddsmill}
    for language, title, mark, text in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(text)
        elif language == "python":
            code = compile(text, page.name, "exec")
            if not mark:
                exec(code, names)
        elif mark == "printed":
            assert [line for line in text.splitlines() if line not in printed] == []
        elif language == "sh" and not mark:
            printed += run_commands(text, capsys)
        elif language == "r":
            if not shutil.which("Rscript"):
                pytest.skip("R is not installed")
            subprocess.run(["Rscript", "-"], input=text, text=True, check=True)
    return printed


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """What the pages take as given: the stores of own-data.md, and a model fitted on one."""
    folder = tmp_path_factory.mktemp("docs")
    for seed, (name, prevalence) in enumerate({"known": 0.03, "records": 0.012}.items()):
        oddsmill.simulate_registry(
            20_000, prevalence=prevalence, sites=2, seed=seed, out=folder / name
        )
    predictors = ["age", "mass_shape", "mass_margins"]
    fitted = oddsmill.fit(
        folder / "known", outcome="cancer", predictors=predictors, not_present=predictors[1:]
    )
    fitted.model.save(folder / "model.json")
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem != "cbis-ddsm"], ids=lambda page: page.stem
)
def test_the_examples_run(page, stores, tmp_path, monkeypatch, capsys, request):
    if page.stem == "object-stores":
        request.getfixturevalue("bucket")
    shutil.copytree(stores, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    run_page(page, capsys)
    for path in tmp_path.glob("spec*.toml"):
        assert build_specification(read_specification(path)).predictors
    for path in tmp_path.glob("ingest.toml"):
        assert Recipe.model_validate(read_toml(path)).split


def test_the_worked_example_quotes_what_its_commands_print(
    public_data, tmp_path, monkeypatch, capsys
):
    for path in (public_data / "cbis-ddsm").glob("mass_*.csv"):
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / "cbis-ddsm.md"
    printed = run_page(page, capsys)
    quoted = re.findall(r"[\d.%]+ \([\d.%]+ to [\d.%]+\)", page.read_text())
    assert len(quoted) == 9
    assert [figure for figure in quoted if figure not in printed] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]


def test_the_reference_of_commands_follows_the_declarations():
    is_current = write_commands.PAGE.read_text() == write_commands.render()
    assert is_current, "Run `python -m scripts.write_commands`."


def test_the_contents_list_every_page():
    contents = ROOT / "docs" / "README.md"
    listed = re.findall(r"\]\(([\w-]+\.md)", contents.read_text())
    assert {page.name for page in PAGES} - {*listed} == {contents.name}
