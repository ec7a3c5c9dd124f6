"""Read the runs of a folder of scores: those that it keeps, the held one, and the log of all."""

import functools
import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from oddsmill.errors import OutputError
from oddsmill.model.model import Model
from oddsmill.results import journal, manifest
from oddsmill.results.manifest import LOG, PREPARATION, Manifest
from oddsmill.results.parts import Part
from oddsmill.results.reading import checked_file, checked_part, models_of, table_of
from oddsmill.results.result import Facts
from oddsmill.system.classes import dataclass

LOGGED = ("run", "started", "rows", "scored", "set_aside", "filtered", "work")
LOGGED_OF_SCORE = ("name", "model_digest", "mean_risk", "mean_scaled_risk", "threshold", "flagged")
LOGGED_ALERTS = 20


@dataclass(frozen=True)
class KeptRun:
    """One run. Its `manifest` names its files as they now lie in `folder`."""

    folder: Path
    manifest: Manifest
    log_file: str | None
    preparation_file: str | None

    @classmethod
    def of(cls, folder: Path, published: Manifest, stored: Manifest) -> "KeptRun":
        files = list(zip(published.other_files, stored.other_files, strict=True))
        found = (
            next((now for then, now in files if then.startswith(prefix)), None)
            for prefix in (LOG, PREPARATION)
        )
        return cls(folder, stored, *found)

    @property
    def run(self) -> str:
        return self.manifest.run

    @functools.cached_property
    def summary(self) -> Facts:
        return Facts(self.manifest.summary)

    @functools.cached_property
    def models(self) -> dict[str, Model]:
        """By name. A result of the first release has no copies."""
        return models_of(self.folder, self.manifest)

    @functools.cached_property
    def preparation(self) -> dict[str, Any] | None:
        """The steps as `prepare=` takes them. A key `hidden` lists those that lost their ids."""
        name = self.preparation_file
        return json.loads(checked_file(self.folder, self.manifest, name)) if name else None

    def parts(self, table: str = "scores") -> list[Part]:
        return self.manifest.tables[table]

    def read_part(self, part: Part) -> pa.Table:
        """Return one part, after checking its digest."""
        return checked_part(self.folder, self.manifest, part)

    def table(self, name: str = "scores") -> pa.Table:
        return table_of(self.folder, self.manifest, name)

    def log(self) -> list[dict[str, Any]]:
        """Return an entry for each run up to this one, which must be the current or held one."""
        lines = list(journal.entries(self.folder / self.log_file)) if self.log_file else []
        # A later line about a run adds to the earlier ones.
        runs: dict[str, dict[str, Any]] = {}
        for line in lines:
            runs.setdefault(line["run"], {}).update(line)
        whole = [entry for entry in runs.values() if "started" in entry]
        # The first release kept no log, and a line may be damaged.
        is_whole = whole and whole[-1]["run"] == self.run
        return whole if is_whole else [*whole, log_entry(self.summary, [])]


def kept_runs(folder: Path) -> list[KeptRun]:
    """Return the published runs that a folder keeps, oldest first. The last is its result."""
    current = manifest.require(folder)
    return [kept_run(folder, current, run) for run in (*current.kept, current.run)]


def kept_run(folder: Path, current: Manifest, run: str) -> KeptRun:
    if run == current.run:
        return KeptRun.of(folder, current, current)
    found = manifest.of_kept(folder, current, run)
    return KeptRun.of(folder, found, found.stored_in(manifest.HISTORY))


def current_run(folder: Path) -> KeptRun:
    return KeptRun.of(folder, current := manifest.require(folder), current)


def previous_run(folder: Path, current: KeptRun) -> KeptRun | None:
    """Return the last run that differs from the current one, if it is kept."""
    run = next(reversed(current.manifest.kept), None)
    return kept_run(folder, current.manifest, run) if run else None


def held_run(folder: Path) -> KeptRun | None:
    held = manifest.load_held(folder, manifest.load(folder / manifest.NAME))
    return KeptRun.of(folder / manifest.HELD, held, held.stored_in("")) if held else None


def latest_run(folder: Path) -> KeptRun:
    """Return the held run, or else the current one."""
    latest = held_run(folder) or current_run(folder)
    if (verb := latest.manifest.verb) != "score":
        raise OutputError(f"{folder} holds a result of {verb!r}. Only `score()` has nights.")
    return latest


def read_log(folder: Path) -> list[dict[str, Any]]:
    """Return an entry for each run of a folder, oldest first, also where its scores are gone."""
    return latest_run(folder).log()


def log_entry(summary: dict[str, Any], changes: list[str]) -> dict[str, Any]:
    """`status` is published, held, accepted, or dropped: held until a later run took its place."""
    alerts, accepted = summary.get("alerts", []), summary.get("accepted")
    return {
        **{key: summary.get(key) for key in LOGGED},
        "status": "held" if summary.get("held") else "accepted" if accepted else "published",
        "accepted": accepted,
        "scores": [{key: score[key] for key in LOGGED_OF_SCORE} for score in summary["scores"]],
        "alert_count": len(alerts),
        "alerts": [{"kind": a["kind"], "message": a["message"]} for a in alerts[:LOGGED_ALERTS]],
        "changes": changes,
    }
