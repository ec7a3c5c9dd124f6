"""A record of finished work that outlives a killed run: one line of JSON for each task."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash
from pydantic_core._pydantic_core import PydanticSerializationError, to_json

DIGEST_SIZE = 16


def append(path: Path, entry: Any) -> None:
    with path.open("ab") as file:
        file.write(to_line(entry))


def to_line(entry: Any) -> bytes:
    """The line break comes first, so a line that a kill cut short spoils no later one."""
    try:
        text = to_json(entry)  # four times as fast as json, on long counts
    except PydanticSerializationError:  # Only json escapes text that is not UTF-8.
        text = json.dumps(entry, separators=(",", ":")).encode()
    return b"\n" + xxhash.xxh3_64_hexdigest(text).encode() + text


def entries(path: Path) -> Iterator[Any]:
    """Yield the lines that are whole."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            text = line[DIGEST_SIZE:].rstrip()
            if xxhash.xxh3_64_hexdigest(text).encode() == line[:DIGEST_SIZE]:
                yield json.loads(text)
