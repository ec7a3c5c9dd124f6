"""`oddsmill.accept`."""

import datetime

from oddsmill.errors import OutputError
from oddsmill.options.declaring import takes
from oddsmill.options.results import AcceptOptions
from oddsmill.results import manifest
from oddsmill.results.keeping import stage_history, stage_log
from oddsmill.results.manifest import HELD, LOG, Manifest
from oddsmill.results.nights import latest_run
from oddsmill.results.publishing import publication, refuse_if_in_use
from oddsmill.results.reading import result_of
from oddsmill.results.result import Result
from oddsmill.results.verifying import damage_in


@takes(AcceptOptions)
def accept(options: AcceptOptions) -> Result:
    """Publish the night that `score` held, without scoring again.

    Later nights are then compared with it. With no night held, this accepts the alerts of the
    published one in the same way.

    Returns:
        The published `Result`.

    Example:
        >>> model = oddsmill.Model(intercept=-5, terms=[{"column": "age", "slope": 0.1}])
        >>> for age in (20, 50):
        ...     pl.DataFrame({"age": [age] * 500, "site": "a"}).write_parquet("drop.parquet")
        ...     try:
        ...         _ = oddsmill.score("drop.parquet", model=model, out="gated", hold=True)
        ...     except oddsmill.HeldError:
        ...         print(oddsmill.accept("gated").table["risk"][0])
        0.5
    """
    folder = options.folder
    refuse_if_in_use(folder)
    latest = latest_run(folder)
    # The held manifest is as closed as the records were.
    inputs = [str((latest.folder / manifest.NAME).absolute())] if latest.folder != folder else []
    with publication(folder, "score", inputs) as result:
        night = result.held or result.current
        if not night or night.run != latest.run:
            raise OutputError(f"A later run has written to {folder}. Look at it before you accept.")
        _refuse_unless_waiting(options, night)
        place = folder / HELD if result.held else folder
        stored = night.stored_in("") if result.held else night.model_copy({"kept": {}})
        names = zip(night.files, stored.files, strict=False)
        sources = {name: source for name, source in names if not name.startswith(LOG)}
        digests = night.every_digest
        wanted = {source: digests[name] for name, source in sources.items()}
        for name, cause in damage_in(place, wanted, options.workers).items():
            raise OutputError(
                f"{place / name} is not as it was written: {cause}. Run `verify()`, and then "
                "`score()` again."
            )
        for name, source in sources.items():
            result.stage_link(name, place / source)
        others = [name for name in night.other_files if name in sources]
        known = {name: digest for name, digest in night.digests.items() if name in sources}
        listed = {"tables": night.tables, "models": night.models, "other_files": others}
        result.staged = result.staged.model_copy(listed | {"digests": known})
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        summary = night.summary | {"held": False, "accepted": now}
        stage_log(result, [{"run": night.run, "status": "accepted", "accepted": now}])
        stage_history(result, summary)
        return result_of(result.folder, result.publish(summary))


def _refuse_unless_waiting(options: AcceptOptions, night: Manifest) -> None:
    facts, folder = night.verbs_own, options.folder
    if options.run not in (None, night.run):
        raise OutputError(
            f"The last run of {folder} is {night.run}, and not {options.run[:20]}. `history()` "
            "lists its alerts."
        )
    if facts.get("accepted") or not facts.get("alerts"):
        cause = f"was accepted at {facts['accepted']}" if facts.get("accepted") else "had no alert"
        raise OutputError(f"Nothing is held in {folder}, and its last run {cause}.")
