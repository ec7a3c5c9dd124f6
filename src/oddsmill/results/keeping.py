"""Publish or hold a night with its copies, its log, and the earlier nights that it keeps.

Kept files lie in `_history`, under their digests, and the current manifest lists them. So a night
enters and leaves the history in the step that publishes, and equal parts are stored once.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from oddsmill.model.model import Model
from oddsmill.results import journal, manifest
from oddsmill.results.changes import changes_between
from oddsmill.results.manifest import HELD, LOG, PREPARATION
from oddsmill.results.nights import KeptRun, log_entry
from oddsmill.results.publishing import Publication
from oddsmill.results.reading import result_of
from oddsmill.results.repeating import repeats
from oddsmill.results.result import Result

UNPRUNED = (
    "This folder was last run with `history={}`, and this run has no `history=`. So none of its "
    "{:,} nights was deleted. Give `history=` on every night, or `history=1` to delete them."
)


def stage_copies(result: Publication, models: Iterable[Model], preparation: object) -> None:
    for number, model in enumerate(models):
        name = f"_copies/model{number + 1}-{result.run}.json"
        result.staged.models[model.name] = name
        (result.staging / name).parent.mkdir(exist_ok=True)
        (result.staging / name).write_text(model.to_json(), encoding="utf-8")
    if preparation:
        path = result.stage_file(f"{PREPARATION}{result.run}.json")
        path.write_text(json.dumps(preparation, indent=1) + "\n", encoding="utf-8")


def deliver_night(result: Publication, summary: dict[str, Any]) -> Result:
    """Publish the staged night, or hold it if it has alerts and was asked to."""
    earlier, options = result.current, summary["options"]
    is_held = bool(options["hold"] and summary["alerts"])
    asked = options["history"] or (earlier and earlier.verbs_own.get("history"))
    summary |= {"run": result.run, "previous": earlier and earlier.run}
    summary |= {"held": is_held, "accepted": None, "history": asked}
    if earlier and not options["history"] and (asked or 1) > 1:
        summary["notes"].append(UNPRUNED.format(asked, len(earlier.kept) + 1))
    before = earlier and KeptRun.of(result.folder, earlier, earlier)
    models = {name: result.staging / file for name, file in result.staged.models.items()}
    changes = changes_between(before, summary, models) if before else []
    dropped = [{"run": result.held.run, "status": "dropped"}] if result.held else []
    stage_log(result, [*dropped, log_entry(summary, changes)])
    if is_held:
        held = result_of(result.folder / HELD, result.hold(summary).stored_in(""))
        held.out = result.folder
        return held
    stage_history(result, summary)
    return result_of(result.folder, result.publish(summary))


def stage_log(result: Publication, entries: list[dict[str, Any]]) -> None:
    """Stage the log so far, which a held night has carried on, and further entries."""
    held, current, lines = result.held, result.current, b""
    runs = [KeptRun.of(result.folder, current, current)] if current else []
    runs += [KeptRun.of(result.folder / HELD, held, held.stored_in(""))] if held else []
    for run in runs:
        if run.log_file and (run.folder / run.log_file).exists():
            lines = (run.folder / run.log_file).read_bytes()
        else:
            lines += journal.to_line(run.log()[-1])
    path = result.stage_file(f"{LOG}{result.run}.lines")
    path.write_bytes(lines + b"".join(map(journal.to_line, entries)))


def stage_history(result: Publication, summary: Mapping[str, Any]) -> None:
    """Stage the nights that stay, with the one that this run replaces."""
    if not (earlier := result.current):
        return
    kept, sources = earlier.kept, {}
    # A retry takes the place of the run that it repeats, whose previous night is thus its own.
    if earlier.run != summary["run"] and not repeats(result, earlier, summary):
        sources = {manifest.kept_manifest(earlier.run): manifest.NAME} | earlier.keepable
        # A file is listed under the last night that has it, and leaves with that night.
        kept = {run: [n for n in names if n not in sources] for run, names in kept.items()}
        kept[earlier.run] = list(sources)
    kept = dict(list(kept.items())[max(len(kept) - _most_earlier(summary, len(kept)), 0) :])
    # Tonight's file replaces an equal one, which may be damaged.
    fresh = result.digested().keepable if kept else {}
    for run, names in kept.items():
        result.staged.kept[run] = []
        for name in names:
            choices = (
                (result.staging, fresh.get(name)),
                *((result.folder, other) for other in (sources.get(name), name)),
            )
            places = (folder / file for folder, file in choices if file)
            # A lost file must not stop the nights. `verify` reports it.
            if source := next((place for place in places if place.exists()), None):
                result.stage_link(name, source)
                result.staged.kept[run].append(name)


def _most_earlier(summary: Mapping[str, Any], available: int) -> int:
    options, asked = summary["options"], summary["history"] or 1
    if asked > 1 and not options["history"]:
        return available
    # A worklist needs the previous night to tell what is new.
    return max(asked - 1, 1 if options.get("key") else 0)
