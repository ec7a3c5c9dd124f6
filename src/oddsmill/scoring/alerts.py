"""What an operator must be told about a night."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Alert:
    """One finding. Its `message` is a whole sentence, and holds no id and no record's value."""

    kind: str
    message: str
    site: str | None = None
    column: str | None = None


def describe_alerts(alerts: Iterable[Alert]) -> list[dict[str, Any]]:
    """Return the list for the summary, with each alert once."""
    return [dict(vars(alert)) for alert in dict.fromkeys(alerts)]
