"""Say how a night's models, options and preparation differ from those of the night before."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from oddsmill.results.nights import KeptRun
from oddsmill.version import __version__

# These do not shape the scores, or have words of their own below.
UNREMARKABLE = {"workers", "decoder", "hold", "model"}
SHOWN_PIECES, LONGEST_VALUE = 6, 40


def changes_between(
    before: KeptRun, now: Mapping[str, Any], copies: Mapping[str, Path]
) -> list[str]:
    then = before.summary
    changes = list(_of_models(before, now, copies))
    # Through JSON, as the earlier options came.
    for name, value in json.loads(json.dumps(now["options"])).items():
        old = then["options"].get(name)
        if name not in UNREMARKABLE and old != value and (old or value):
            is_short = max(len(str(old)), len(str(value))) <= LONGEST_VALUE
            shown = " to ".join("none" if each is None else str(each) for each in (old, value))
            changes.append(f"{name} from {shown}" if is_short else f"{name} changed")
    if len({each.get("preparation", {}).get("digest") for each in (then, now)}) > 1:
        changes.append("preparation changed")
    if then["oddsmill"] != __version__:
        changes.append(f"oddsmill from {then['oddsmill']} to {__version__}")
    return changes


def _of_models(
    before: KeptRun, now: Mapping[str, Any], copies: Mapping[str, Path]
) -> Iterator[str]:
    old, new = ({s["name"]: s["model_digest"] for s in n["scores"]} for n in (before.summary, now))
    for name in old | new:
        if name not in old or name not in new:
            yield f"{name!r} {'added' if name in new else 'removed'}"
        elif old[name] != new[name]:
            pieces = []
            # The first release kept no copy, and a copy may be damaged.
            with contextlib.suppress(LookupError, OSError, ValueError, TypeError):
                files = before.folder / before.manifest.models[name], copies[name]
                first, second = map(_pieces, files)
                pieces = [key for key in first | second if first.get(key) != second.get(key)]
            more = f" and {len(pieces) - SHOWN_PIECES} more" if pieces[SHOWN_PIECES:] else ""
            where = f" in {', '.join(pieces[:SHOWN_PIECES])}{more}" if pieces else ""
            yield f"model {name!r} changed{where}"


def _pieces(path: Path) -> dict[str, Any]:
    """Return a model's keys, with each column's terms as one."""
    content = json.loads(path.read_bytes())
    content.pop("provenance", None)
    for term in content.pop("terms"):
        content.setdefault(repr(term["column"]), []).append(term)
    return dict(content)
