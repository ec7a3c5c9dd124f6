"""Show results in a notebook. A table of single records is named, and never shown."""

import html
from collections.abc import Iterable, Mapping
from typing import Any

SHOWN_ROWS = 12
OF_SINGLE_RECORDS = (
    *("scores", "records", "rejected", "heldout", "review", "truth", "registry"),
    *("roc", "precision_recall", "replicates"),
)


def html_table(rows: Iterable[Mapping[str, Any]]) -> str:
    rows = list(rows)
    head = "".join(f"<th>{html.escape(name)}</th>" for name in (rows[0] if rows else ()))
    body = "".join(f"<tr>{''.join(map(_cell, row.values()))}</tr>" for row in rows)
    # The classes keep Jupyter from reading text between two dollar signs as a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore"><tr>{head}</tr>{body}</table>'


def _cell(value: Any) -> str:
    text = "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    return f"<td>{html.escape(text)}</td>"
