"""What opening each CSV file or workbook found, kept so that an unchanged one is not read again."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from oddsmill.engine.reuse import LEDGERS, digest_of
from oddsmill.results import journal
from oddsmill.results.publishing import Publication
from oddsmill.version import code_version

ENDING = ".scans.lines"


class Scans:
    """A line checks itself and names all that it depends on, so it is read without the lock."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._tonight: dict[str, Callable[[], Any]] = {}

    @functools.cached_property
    def earlier(self) -> dict[str, Any]:
        with contextlib.suppress(OSError):
            paths = (self._folder / LEDGERS).glob(f"*{ENDING}") if self._folder else ()
            return {line["scan"]: line["found"] for p in paths for line in journal.entries(p)}
        return {}

    def recall(self, facts: Any, describe: Callable[[], Any]) -> Any:
        """Return what `describe` gave in an earlier run with the same facts, or None."""
        self._tonight[token := digest_of(code_version(), facts)] = describe
        return self.earlier.get(token)

    def stage(self, result: Publication) -> None:
        lines = [{"scan": token, "found": found()} for token, found in self._tonight.items()]
        if lines := [line for line in lines if line["found"]]:
            path = result.stage_file(f"{LEDGERS}{result.run}{ENDING}")
            path.write_bytes(b"".join(map(journal.to_line, lines)))
