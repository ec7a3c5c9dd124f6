"""What an operator must be told about a night: each thing once, and causes first."""

import collections
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from oddsmill.scoring.drift import OF_COLUMNS, OF_SCORES, Drift
from oddsmill.system.classes import dataclass

SHOWN = 3
KINDS = ("site", *OF_COLUMNS, *OF_SCORES)
# The options that move risks or flags.
DECIDING = ("prevalence", "from_prevalence", "scaling", "threshold", "rud", "clinical_prevalence")


@dataclass(frozen=True)
class Alert:
    """One finding. Its `message` is a whole sentence, and holds no id."""

    kind: str
    message: str
    site: str | None = None
    column: str | None = None


def describe_alerts(alerts: Iterable[Alert]) -> list[dict[str, Any]]:
    """Return the list for the summary, with each alert once."""
    return [dict(vars(alert)) for alert in dict.fromkeys(alerts)]


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:SHOWN]) + (f" and {len(names) - SHOWN:,} more" if names[SHOWN:] else "")


def model_changes(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[Alert]:
    """Compare two summaries, and say how the flags moved if another model or option moved them."""
    old, new = ({score["name"]: score for score in run["scores"]} for run in (earlier, now))
    edited = [n for n in new if n in old and old[n]["model_digest"] != new[n]["model_digest"]]
    causes = [f"the model {name!r} has changed" for name in edited]
    if old.keys() != new.keys():
        were, are = (some_of(list(map(repr, names))) for names in (old, new))
        causes.append(f"the risks now come from {are}, not {were}")
    # With no partner by name, a score is compared with the one whose place it took.
    pairs = [(old[name], new[name]) for name in edited or new if name in old]
    pairs += zip(
        *([a[n] for n in a if n not in b] for a, b in ((old, new), (new, old))), strict=False
    )
    kind = "model" if causes else "options"
    for name in DECIDING:
        was, is_ = (
            json.dumps(run["options"].get(name) or ("formula" if name == "scaling" else None))
            for run in (earlier, now)
        )
        causes += [f"the option {name.replace('_', '-')!r} has changed"] * (was != is_)
    if causes:
        words = f"Since the last run, {', and '.join(causes)}."
        moves = [_moved(*pair, earlier["scored"], now["scored"], len(new) > 1) for pair in pairs]
        yield Alert(kind, " ".join([words, *moves]))


def _moved(old: Mapping[str, Any], new: Mapping[str, Any], was: int, is_: int, named: bool) -> str:
    whose = f" of {new['name']!r}" * named
    if None not in (old["flagged"], new["flagged"]):
        return (
            f"The flags{whose} went from {old['flagged']:,} in {was:,} records to "
            f"{new['flagged']:,} in {is_:,}."
        )
    before, after = (s["mean_scaled_risk"] or s["mean_risk"] or 0 for s in (old, new))
    return f"The mean risk{whose} went from {before:.3g} to {after:.3g}."


def without_echoes(drift: Sequence[Drift], site_count: int) -> Iterator[Alert]:
    """Give one alert for each thing that has changed, at however many sites."""
    subjects = collections.defaultdict[Any, list[Drift]](list)
    for change in sorted(drift, key=lambda change: (KINDS.index(change.kind), -change.records)):
        subjects[change.column, change.kind, change.kind == "vanished" and change.level].append(
            change
        )
    causes: list[Drift] = []
    for changes in subjects.values():
        left = [change for change in changes if not any(_explains(c, change) for c in causes)]
        sites = list(dict.fromkeys(change.site for change in left if change.site))
        is_everywhere = len(sites) > 1 and 2 * len(sites) > site_count
        if left:
            first = next((c for c in left if (c.site is None) == is_everywhere), left[0])
            others = [repr(site) for site in sites if first.site and site != first.site]
            more = f" There is a like change at {some_of(others)}." if others else ""
            yield Alert(first.kind, first.message + more, first.site, first.column)
            causes += changes


def _explains(cause: Drift, change: Drift) -> bool:
    """A column moves the scores, and one fault in a column or a score shows in several ways."""
    is_there = None in (cause.site, change.site) or cause.site == change.site
    is_input = cause.kind in OF_COLUMNS and change.kind in OF_SCORES
    is_same = cause.column == change.column and cause.kind not in ("site", change.kind)
    return is_there and (is_input or is_same)
