"""Open the records of a verb. A run that prepares nothing imports no more than this."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oddsmill.engine.account import Account
from oddsmill.engine.engine import Engine
from oddsmill.engine.reducer import Gather
from oddsmill.errors import InputError
from oddsmill.model.model import Model
from oddsmill.options.shared import Prepares, ReadsRecords
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Needs
from oddsmill.sources.store import Store, open_store
from oddsmill.sources.text.options import TextOptions


def open_records(
    options: ReadsRecords,
    needs: Needs,
    out: Path | None,
    text: TextOptions,
    also: tuple[str, ...] = (),
) -> Store:
    """Return the prepared store, which has all its rows until `select_rows` is called.

    Where files have the columns `also`, those can be read through `Source.for_model`.
    """
    if not is_prepared(options):
        needs = dataclasses.replace(needs, order=(*needs.columns, *also)) if also else needs
        return open_store(options.records, needs, out, text=text, selects=options)
    from oddsmill.prepare.stores import open_prepared

    return open_prepared(options, needs, out, text, also)


def is_prepared(options: Prepares) -> bool:
    return options.gives("prepare") or bool(options.rename or options.derive or options.filter)


def select_rows(
    engine: Engine, known: Mapping[str, Any] | None = None, job: str = ""
) -> dict[str, Any]:
    """Leave the engine's store only the rows that pass its filter.

    A night gives what this returned to the night before, and a digest of its job. Files that are
    `known` are then not read, and each file's identity covers the rows that it is joined to.
    """
    if "preparation" not in engine.store.facts:
        return {}
    from oddsmill.prepare.selecting import select

    return select(engine, known, job)


def refuse_failures(engine: Engine) -> None:
    """For a verb that sets no rows aside: raise an error if a row cannot be prepared."""
    if "preparation" in engine.store.facts:
        account = Account()
        for part in engine.run(Gather(_failures, None)):
            account.add(part)
        for reason in account.reasons:
            raise InputError(
                f"{reason.first_file or 'The frame'} has rows that cannot be prepared: {reason}. "
                "Correct them, or leave them out with `filter=`."
            )


def _failures(batch: Batch) -> Account:
    return dataclasses.replace(Account.of(batch.partition, batch.faults, None), rejected=[])


def unrepeated_steps(model: Model, store: Store) -> list[str]:
    """Return notes on the columns that were changed in place for the fit, and are not now."""
    then, now = model.provenance or {}, steps_of(store)
    if not any(step == "recode" or step.startswith("derive ") for step in then):
        return []
    recoded, recodes = (str(steps.get("recode", "")).split(", ") for steps in (then, now))
    return [
        f"The model {model.name!r} was fitted on a {kind} {column!r}, which this run reads as it "
        "is stored. Unless these records are prepared already, give the fit's preparation again."
        for column in dict.fromkeys(term.column for term in model.terms)
        if column not in recodes and f"derive {column}" not in now
        for kind, was_changed in {
            "recoded": column in recoded,
            "recomputed": f"derive {column}" in then
            and re.search(rf"(?<!\w){re.escape(column)}(?![\w(])", str(then[f"derive {column}"])),
        }.items()
        if was_changed
    ]


def steps_of(store: Store) -> dict[str, str]:
    """Return what a model's provenance says of how its records were prepared."""
    steps = store.facts.get("preparation")
    if not steps:
        return {}
    others = {
        "recode": ", ".join(steps["recode"]),
        "join on": "; ".join(", ".join(join["on"]) for join in steps["join"]),
        "filter": steps["filter"],
    }
    return {
        **{f"rename {old}": new for old, new in steps["rename"].items()},
        **{f"derive {name}": sql for name, sql in steps["derive"].items()},
        **{step: words for step, words in others.items() if words},
    }
