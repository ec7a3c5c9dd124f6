"""Read a result folder."""

import os
from pathlib import Path

import pyarrow as pa

from oddsmill.errors import OutputError, UsageError
from oddsmill.results import manifest
from oddsmill.results.parts import join_parts, read_part


def read(folder: str | os.PathLike[str], table: str | None = None) -> pa.Table:
    """Return a result's main table, or the one named, such as "rejected".

    The table comes from one run, also while another is being published.
    """
    folder = Path(folder)
    current = manifest.load(folder / manifest.NAME)
    while current is not None:
        name = table or next(iter(current["tables"]))
        if name not in current["tables"]:
            raise UsageError(f"{folder} has no table {name!r}. It has {list(current['tables'])}.")
        tables = []
        try:
            for part in current["tables"][name]:
                tables.append(read_part(folder, part))
            return join_parts(tables)
        except (OSError, ValueError, pa.ArrowException) as error:
            # Each run names its files anew, so a missing one may only mean a newer result.
            earlier, current = current, manifest.load(folder / manifest.NAME)
            if current == earlier:
                cause = "it is missing" if isinstance(error, FileNotFoundError) else error
                raise OutputError(
                    f"{folder / part['file']} is not as it was published: {cause}. Score again."
                ) from error
    raise OutputError(f"{folder} holds no oddsmill result: it has no {manifest.NAME}.")
