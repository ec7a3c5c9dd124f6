"""The copy of a preparation that a result holds: every step, but no credential and no id."""

from collections.abc import Collection
from typing import Any

from oddsmill.cells.ids import is_named_like_ids
from oddsmill.prepare.functions import parse
from oddsmill.prepare.prepared import prepared
from oddsmill.prepare.sql import TOKEN, Node, without_literals
from oddsmill.sources.store import Store

# A filter made of these sets bounds. With any other operation it could name a person.
BOUNDING = {"and", "or", "not", "<", "<=", ">", ">=", "column", "literal", "same", "cast"}


def copy_of(store: Store, ids: Collection[str], public: Collection[str]) -> dict[str, Any]:
    """`ids` are columns that name records whatever they are called, and `public` ones never do."""
    steps = prepared(store.sources[0]).plan.steps
    recipe, hidden = steps.recipe, list[str]()
    sources = (steps.column(name).carried for name in ids)
    private = {*ids, *(name for names in sources for name in names)}
    private |= {name for name, node in steps.made.items() if is_named_like_ids(name)}

    def is_id(name: str) -> bool:
        headers = [old for old, new in recipe.rename.items() if new == name]
        return name in private or any(map(is_named_like_ids, [name, *headers]))

    def shown(step: str, sql: str, is_private: bool) -> str:
        plain = TOKEN.sub(lambda token: " " if token.lastgroup == "gap" else token[0], sql).strip()
        if is_private and without_literals(sql) != plain:
            hidden.append(step)
        return without_literals(sql) if is_private else plain

    def names_in(sql: str) -> set[str]:
        words = (token for token in TOKEN.finditer(sql) if token.lastgroup in ("word", "quoted"))
        return {token[0].strip('"') for token in words}

    def reads_ids(sql: str, node: Node) -> bool:
        return any(map(is_id, names_in(sql) | node.columns))

    content = {key: value for key, value in recipe.model_dump().items() if value or value == []}
    hidden += [f"recode {name}" for name in recipe.recode if is_id(name)]
    content["recode"] = {name: codes for name, codes in recipe.recode.items() if not is_id(name)}
    content["derive"] = {
        name: shown(f"derive {name}", sql, is_id(name) or reads_ids(sql, steps.made[name]))
        for name, sql in recipe.derive.items()
    }
    if recipe.filter and (node := steps.filter):
        own = parse(recipe.filter, "the filter")
        is_safe = own.columns <= set(public) or {each.op for each in own.walk()} <= BOUNDING
        is_private = reads_ids(recipe.filter, node) or not is_safe
        content["filter"] = shown("filter", recipe.filter, is_private)
    for join, (lookup, _) in zip(content.get("join", ()), steps.joins, strict=True):
        # A table's places are those that `_run.json` shows, which hold no password.
        inputs = lookup.inputs["inputs"]
        files = [lookup.inputs["table"]["location"]] if "table" in lookup.inputs else []
        files = files or list(dict.fromkeys(each["file"] for each in inputs))
        join["records"] = files if files[1:] else files[0]
        if join["query"]:
            join["query"] = without_literals(join["query"])
        if join["query"] or not all(files) or any("masked" in each for each in inputs):
            hidden.append(f"join on {', '.join(join['on'])}")
    return {key: value for key, value in (content | {"hidden": hidden}).items() if value}
