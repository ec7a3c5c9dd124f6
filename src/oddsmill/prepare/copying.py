"""The copy of a preparation that a result holds: every step, but no credential and no id."""

from collections.abc import Collection, Iterable
from typing import Any

from oddsmill.cells.ids import is_named_like_ids
from oddsmill.prepare.functions import parse
from oddsmill.prepare.lookups import Lookup
from oddsmill.prepare.prepared import prepared
from oddsmill.prepare.sql import TOKEN, without_literals
from oddsmill.sources.store import Store

# A filter made of these sets bounds. With any other operation it could name a person.
BOUNDING = {"and", "or", "not", "<", "<=", ">", ">=", "column", "literal", "same", "cast"}


def copy_of(store: Store, ids: Collection[str], public: Collection[str]) -> dict[str, Any]:
    """`ids` are columns that name records whatever they are called. Models read `public` ones."""
    steps = prepared(store.sources[0]).plan.steps
    recipe, hidden = steps.recipe, list[str]()
    reads = {name: parse(sql, name).columns for name, sql in recipe.derive.items()}

    def behind(names: Iterable[str]) -> set[str]:
        """Return the columns, and all that they are derived from."""
        found = set(names)
        for name in reversed(reads):
            found |= reads[name] if name in found else set()
        return found

    renamed_ids = (new for old, new in recipe.rename.items() if is_named_like_ids(old))
    private, used = behind([*ids, *renamed_ids, *filter(is_named_like_ids, reads)]), behind(public)

    def holds_ids(names: Iterable[str]) -> bool:
        return any(name in private or is_named_like_ids(name) for name in behind(names))

    def shown(step: str, sql: str, is_private: bool) -> str:
        plain = TOKEN.sub(lambda token: " " if token.lastgroup == "gap" else token[0], sql).strip()
        if is_private and without_literals(sql) != plain:
            hidden.append(step)
        return without_literals(sql) if is_private else plain

    content = recipe.model_dump()
    content["recode"] = {n: t for n, t in recipe.recode.items() if n in used and not holds_ids([n])}
    hidden += [f"recode {name}" for name in recipe.recode if name not in content["recode"]]
    content["derive"] = {
        name: shown(f"derive {name}", sql, holds_ids([name]) or (name not in used and _picks(sql)))
        for name, sql in recipe.derive.items()
    }
    if recipe.filter:
        columns = parse(recipe.filter, "the filter").columns
        is_private = holds_ids(columns) or (not columns <= used and _picks(recipe.filter))
        content["filter"] = shown("filter", recipe.filter, is_private)
    for join, (lookup, _) in zip(content["join"], steps.joins, strict=True):
        join["records"], is_whole = _places(lookup)
        # A database has ways to quote an id that this grammar does not know.
        if join.pop("query") or not is_whole:
            hidden.append(f"join on {', '.join(join['on'])}")
    return {key: value for key, value in (content | {"hidden": hidden}).items() if value}


def _picks(sql: str) -> bool:
    return not {node.op for node in parse(sql, "").walk()} <= BOUNDING


def _places(lookup: Lookup) -> tuple[Any, bool]:
    """Return a table's places as `_run.json` has them, and whether they lead back to it."""
    facts = lookup.inputs
    if "table" in facts:
        return facts["table"]["location"], True
    files = list(dict.fromkeys(each["file"] for each in facts["inputs"]))
    is_whole = all(each["file"] and "masked" not in each for each in facts["inputs"])
    return files if files[1:] else files[0], is_whole
