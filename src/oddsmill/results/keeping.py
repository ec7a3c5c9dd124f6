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
from oddsmill.results.manifest import HELD, HISTORY, Listing, stored_name
from oddsmill.results.nights import LOG, PREPARATION, KeptRun, log_entry
from oddsmill.results.publishing import Publication
from oddsmill.results.reading import result_of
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
    entry = log_entry(summary, "held" if is_held else "published", changes)
    dropped = [{"run": result.held.run, "status": "dropped"}] if result.held else []
    stage_log(result, [*dropped, entry])
    if is_held:
        held = result_of(result.folder / HELD, result.hold(summary).stored_in(""))
        held.out = result.folder
        return held
    stage_history(result, summary)
    return result_of(result.folder, result.publish(summary))


def stage_log(result: Publication, entries: list[dict[str, Any]]) -> None:
    """Stage the log so far, which a held night has carried on, and further entries."""
    lines = []
    if held := result.held:
        lines = KeptRun.of(result.folder / HELD, held, held.stored_in("")).log()
    elif current := result.current:
        lines = KeptRun.of(result.folder, current, current).log()
    path = result.stage_file(f"{LOG}{result.run}.lines")
    path.write_bytes(b"".join(map(journal.to_line, [*lines, *entries])))


def stage_history(result: Publication, summary: Mapping[str, Any]) -> None:
    """Stage the nights that stay, with the one that this run replaces."""
    if not (earlier := result.current):
        return
    kept, sources = earlier.kept, {}
    if earlier.run != summary["run"]:
        sources = {manifest.kept_manifest(earlier.run): result.folder / manifest.NAME}
        sources |= {kept: result.folder / name for kept, name in keepable(earlier).items()}
        # A file is listed under the last night that has it, and leaves with that night.
        kept = {run: [n for n in names if n not in sources] for run, names in kept.items()}
        kept[earlier.run] = list(sources)
        kept = dict(list(kept.items())[max(len(kept) - _most_earlier(summary, len(kept)), 0) :])
    # Tonight's file replaces an equal one, which may be damaged.
    fresh = keepable(result.digested()) if kept else {}
    for run, names in kept.items():
        result.staged.kept[run] = []
        for name in names:
            places = [result.staging / fresh[name]] if name in fresh else []
            places += filter(None, [sources.get(name), result.folder / name])
            # A lost file must not stop the nights. `verify` reports it.
            if source := next((place for place in places if place.exists()), None):
                result.stage_link(name, source)
                result.staged.kept[run].append(name)


def keepable(listing: Listing) -> dict[str, str]:
    """Return the files that a kept night needs, by their names in the history."""
    spent = [name for name in listing.other_files if not name.startswith(PREPARATION)]
    digests = listing.every_digest
    return {stored_name(HISTORY, n, digests[n]): n for n in digests if n not in spent}


def _most_earlier(summary: Mapping[str, Any], available: int) -> int:
    options, asked = summary["options"], summary["history"] or 1
    if asked > 1 and not options["history"]:
        return available
    # A worklist needs the previous night to tell what is new.
    return max(asked - 1, 1 if options.get("key") else 0)
