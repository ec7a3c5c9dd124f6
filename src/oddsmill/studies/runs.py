"""The run of a verb that ends in a few named tables."""

import contextlib
import datetime
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl

from oddsmill.errors import ResultWarning
from oddsmill.execution.running import Compute
from oddsmill.model.model import Model
from oddsmill.results.parts import join_parts
from oddsmill.results.publishing import Publication, publication
from oddsmill.results.reading import read
from oddsmill.results.result import Result
from oddsmill.scoring.checks import check_out, check_share, check_workers

# Where a table in parts lies, if not in a folder such as `_rejected`.
FOLDERS = {"heldout": "heldout/", "records": ""}


@dataclass(frozen=True)
class Settings:
    """The options that all such verbs share."""

    verb: str
    out: Path | None
    format: str
    max_rejected: float
    compute: Compute
    quiet: bool

    @property
    def workers(self) -> int:
        return self.compute.threads

    @classmethod
    def checked(
        cls,
        verb: str,
        out: str | os.PathLike[str] | None,
        format: str,
        max_rejected: float,
        workers: int | None,
        quiet: bool,
        scheduler: str | None = None,
        executor: Any = None,
    ) -> Self:
        share = check_share(max_rejected, "--max-rejected")
        compute = Compute(check_workers(workers), scheduler, executor)
        return cls(verb, check_out(out, format), format, share, compute, quiet)


class Run:
    def __init__(self, settings: Settings, staged: Publication | None) -> None:
        self.settings, self._staged = settings, staged
        self.drafts = staged.drafts if staged else None
        self.models: dict[str, Model] = {}
        # Tables that shards made: in memory, or drafts.
        self.parts: dict[str, list[Any]] = {}
        self.notes: list[str] = []
        # Findings that make a figure unfit to quote. Python raises them as warnings.
        self.warnings: list[str] = []
        self._started, self._clock = datetime.datetime.now(datetime.UTC), time.perf_counter()

    def finish(
        self,
        frames: Mapping[str, pl.DataFrame],
        options: dict[str, Any],
        facts: dict[str, Any],
    ) -> Result:
        """Return the result, published if there is a folder. In a table, NaN becomes null."""
        settings, staged = self.settings, self._staged
        tables = {name: frame.fill_nan(None).rechunk().to_arrow() for name, frame in frames.items()}
        shared = {name: getattr(settings, name) for name in ("max_rejected", "format", "workers")}
        summary = {
            "verb": settings.verb,
            "started": self._started.isoformat(timespec="seconds"),
            "options": options | shared,
            **facts,
            "notes": self.notes,
            "warnings": self.warnings,
            "seconds": time.perf_counter() - self._clock,
        }
        if staged is None:
            tables |= {name: join_parts(parts) for name, parts in self.parts.items()}
            result = Result(tables, summary, self.models)
        else:
            listing = staged.stage_named(tables, self.models, settings.format)
            for name, drafts in self.parts.items():
                listing["tables"][name] = staged.stage_drafts(
                    drafts, FOLDERS.get(name, f"_{name}/")
                )
            staged.publish(summary | listing)
            result = read(staged.folder)
        for message in self.warnings:
            warnings.warn(message, ResultWarning, stacklevel=4)
        return result


@contextlib.contextmanager
def start_run(settings: Settings) -> Iterator[Run]:
    out = settings.out
    with publication(out, settings.verb) if out else contextlib.nullcontext() as staged:
        yield Run(settings, staged)
