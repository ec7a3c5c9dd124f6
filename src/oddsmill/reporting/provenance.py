"""Where each result came from."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from oddsmill.figures import wording
from oddsmill.reporting.content import TextTable, cell, name_cell
from oddsmill.results.result import Result

MOST_MODELS = 10
# Stands in the place of a verb, for a model that was given by itself.
MODEL_FILE = "model"


def source_table(results: Sequence[tuple[str, Result]]) -> TextTable:
    rows = [{"name": name, "result": result, "summary": result.summary} for name, result in results]
    columns = {
        "Result": name_cell("name"),
        "Made by": cell("summary", _maker),
        "Inputs": cell("summary", _inputs),
        "Models": cell("result", _models),
    }
    return TextTable("", rows, columns, kind="words")


def without_ids(name: object) -> str:
    """Mask long numbers, since a file or folder can be named after a patient."""
    return re.sub(r"\d{5,}", "#", wording.name(name, 160))


def have_same_records(one: Result, other: Result) -> bool:
    """Records in memory have no name, so all counts that both results give must agree too."""
    counts = {"records", "cases"} & one.summary.keys() & other.summary.keys()
    keys = ("inputs", *counts)
    return _filtered(one) == _filtered(other) and all(
        one.summary.get(key) == other.summary.get(key) for key in keys
    )


def have_same_patients(one: Result, other: Result) -> bool:
    """Held-out risks lie in files of their own, and only their counts show whose they are."""
    counts = [[r.summary.get(key) for key in ("rows", "records", "cases")] for r in (one, other)]
    return (all(counts[0]) and counts[0] == counts[1]) or have_same_records(one, other)


def _filtered(result: Result) -> int:
    return int(result.summary.get("filtered") or 0)


def place_of(summary: dict[str, Any]) -> str:
    """Name the one file, or the folder that holds them all. A partition's name can be an id."""
    if not (files := [entry["file"] for entry in summary.get("inputs", ()) if entry["file"]]):
        return ""
    if earlier := summary.get("read_from"):
        return without_ids(earlier["folder"])
    parts = PurePath(os.path.commonpath(files)).parts
    return without_ids(PurePath(*list(itertools.takewhile(lambda p: "=" not in p, parts))[-2:]))


def _maker(summary: dict[str, Any]) -> str:
    if summary["verb"] == MODEL_FILE:
        return "A model file"
    return f"oddsmill {summary['verb']}, {summary['started'][:16].replace('T', ' ')} UTC"


def _models(result: Result) -> str:
    summary = result.summary
    digests = {name: model.digest for name, model in result.models.items()}
    digests |= {score["name"]: score["model_digest"] for score in summary.get("scores", ())}
    given = summary["options"].get("model", ())
    digests |= {model["name"]: model["digest"] for model in given if isinstance(model, dict)}
    digests |= dict.fromkeys(summary["options"].get("scores", ()))
    names = (
        wording.name(name) + f" ({(digest or 'a column')[:8]})" for name, digest in digests.items()
    )
    return ", ".join(itertools.islice(names, MOST_MODELS)) or wording.MISSING


def _inputs(summary: dict[str, Any]) -> str:
    if not (inputs := summary.get("inputs")):
        return wording.MISSING
    rows = sum(entry["rows"] for entry in inputs)
    files = [entry["file"] for entry in inputs if entry["file"]]
    if not files:
        return f"{rows:,} rows in memory"
    if earlier := summary.get("read_from"):
        return f"{rows:,} rows from {place_of(summary)} ({_maker(earlier)})"
    return f"{rows:,} rows in {wording.plural(len(files), 'file')}: {place_of(summary)}"
