"""Turn a store into the one that a preparation makes of it."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

from oddsmill.errors import InputError, UsageError
from oddsmill.options.shared import Prepares, ReadsRecords
from oddsmill.prepare.plans import ROLES, Plan
from oddsmill.prepare.preparation import Preparation
from oddsmill.prepare.prepared import PreparedSource, check_prepared
from oddsmill.prepare.recipe import Recipe, read_recipe
from oddsmill.sources.needs import Needs
from oddsmill.sources.store import Store, find_store
from oddsmill.sources.text.options import TextOptions

RECENT_LAYOUTS = 16
ONLY_FOR_INGEST = ("blank", "decimal", "split")


def recipe_of(options: Prepares) -> Recipe:
    date_order = getattr(options, "date_order", None)
    recipe = read_recipe(options.prepare, options, date_order=date_order)
    for key in ONLY_FOR_INGEST:
        if getattr(recipe, key) not in (None, {}):
            raise UsageError(
                f"{key!r} needs a look at the whole of each column, which only ingest takes. "
                "Ingest the files with this specification first."
            )
    return recipe


def open_prepared(
    options: ReadsRecords,
    needs: Needs,
    out: Path | None,
    text: TextOptions,
    also: tuple[str, ...] = (),
) -> Store:
    columns = [*needs.columns, *also]
    steps = Preparation(recipe := recipe_of(options), columns)

    def headers(names: Sequence[str]) -> tuple[str, ...]:
        return (*(old for old, new in recipe.rename.items() if new in names), *names)

    # Files may differ in which of a column's names they have, so none of those is required.
    unsure = {*recipe.rename.values(), *recipe.optional, *steps.made}
    roles = {role: tuple(n for n in getattr(needs, role) if n not in unsure) for role in ROLES}
    wanted = [*(n for n in columns if n not in steps.made), *steps.inputs(columns)]
    roles["optional"] = headers([*wanted, *recipe.recode, *steps.joined])
    levels = {(header, level) for name, level in text.marker_levels for header in headers([name])}
    as_stored = dataclasses.replace(
        text,
        header=recipe.columns,
        sheet=recipe.sheet,
        marker_levels=frozenset(levels),
        numbers=headers(text.numbers),
    )
    stored_needs = dataclasses.replace(Needs(order=tuple(recipe.rename)), **roles)  # type: ignore[arg-type]
    name, store = find_store(options.records, stored_needs, out, as_stored, options)
    with store.mask.errors():
        store = prepare_store(store, steps, needs, text, also)
    if not store.rows:
        raise InputError(f"{name} holds no records.")
    return store


def prepare_store(
    store: Store, steps: Preparation, needs: Needs, text: TextOptions, also: tuple[str, ...] = ()
) -> Store:
    plans, sources, recipe = list[tuple[object, Plan]](), [], steps.recipe
    headers = {name for lookup, _ in steps.joins for name in lookup.headers}
    for stored in store.sources:
        key = stored.layout, tuple(stored.folder_values)
        if not (plan := next((plan for of, plan in plans[-RECENT_LAYOUTS:] if of == key), None)):
            plans.append((key, plan := Plan(steps, stored, needs, store.needs, text)))
            headers.update(stored.column_names)
        sources.append(PreparedSource(stored, plan))
    names = {recipe.rename.get(header, header) for header in headers}
    for verb, given, held in (
        ("renames", recipe.rename, headers),
        ("drops", recipe.drop, headers),
        ("recodes", recipe.recode, names),
        ("gives a type to", recipe.types, {*names, *recipe.derive, *recipe.optional}),
    ):
        for name in (name for name in given if name not in held):
            raise InputError(
                f"The preparation {verb} {name!r}, and the records have no such column."
            )
    # A file that the filter skips may lack columns. But text that lacks one was not even counted.
    check_prepared([s for s in sources if not (s.rows and steps.filter)], needs)
    own, reached = steps.reached(needs.columns), steps.reached([*needs.columns, *also])
    unused = [name for name in recipe.derive if steps.made[name] not in reached]
    for name, needed in itertools.product(unused, needs.required):
        if name.casefold() == needed.casefold():
            raise UsageError(
                f"The derived {name!r} would not replace {needed!r}, since letter case counts. "
                f"Name it {needed!r}."
            )
    notes = [f"The derived {name!r} is not used." for name in unused]
    return dataclasses.replace(
        store,
        sources=sources,
        needs=needs,
        facts={**store.facts, "preparation": steps.describe()},
        opening_notes=[*store.opening_notes, *notes],
        joined_files=steps.files,
        shadow_tables=[lookup.digest for lookup, rows in steps.joins if rows in reached - own],
    )
