"""Read a result folder."""

import os
from pathlib import Path
from typing import Any

import pyarrow as pa

from oddsmill.errors import ModelError, OutputError, UsageError
from oddsmill.model.model import Model
from oddsmill.results import manifest
from oddsmill.results.parts import join_parts, read_part
from oddsmill.results.result import Result

# A result that holds one of these is read as that table.
ROW_FOR_ROW = ("scores", "records")


def read(folder: str | os.PathLike[str], table: str | None = None) -> Any:
    """Return a result: for `score` its `pyarrow.Table`, and for other verbs a `Result`.

    With a name, such as "rejected" or "auc", return that table. What is returned comes from one
    run, also while another is being published.
    """
    folder = Path(folder)
    current = manifest.require(folder)
    while True:
        damaged = manifest.marked_damaged(folder)
        listing = current["tables"]
        wanted = table or next((name for name in ROW_FOR_ROW if name in listing), None)
        if wanted and wanted not in listing:
            raise UsageError(f"{folder} has no table {wanted!r}. It has {list(listing)}.")
        tables = {}
        try:
            for name in [wanted] if wanted else listing:
                parts = []
                for part in listing[name]:
                    file = part["file"]
                    if file in damaged:
                        raise ValueError("oddsmill verify found it damaged")
                    parts.append(read_part(folder, part))
                tables[name] = join_parts(parts)
            if wanted:
                return tables[wanted]
            models = {}
            for name, file in current.get("models", {}).items():
                models[name] = Model.load(folder / file)
            summary = {key: value for key, value in current.items() if key not in manifest.LISTS}
            return Result(tables, summary, models)
        except (ModelError, OSError, ValueError, pa.ArrowException) as error:
            # Each run names its files anew, so a missing one may only mean a newer result.
            earlier, current = current, manifest.require(folder)
            if current == earlier:
                cause = "it is missing" if isinstance(error, FileNotFoundError) else error
                raise OutputError(
                    f"{folder / file} is not as it was published: {cause}. Run again."
                ) from error
