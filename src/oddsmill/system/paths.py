"""Where the shipped data are, and a way to resolve links for many files at once."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

DATA = Path(__file__).parents[1] / "data"


def folder_resolver() -> Callable[[str], str]:
    """Return `realpath` for absolute paths, in a form that asks about each folder only once."""

    @functools.cache
    def resolve(folder: str) -> str:
        above, name = os.path.split(folder)
        if name in ("", ".", "..") or os.path.islink(folder):  # noqa: PTH114
            return os.path.realpath(folder)
        return f"{resolve(above).rstrip('/')}/{name}"

    return resolve
