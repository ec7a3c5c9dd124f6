"""What a verb returns: named tables, a summary and models."""

import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from oddsmill.errors import UsageError
from oddsmill.model.model import Model
from oddsmill.system.imports import deferred

html = deferred("html")
SHOWN_ROWS = 12
# These have a row for each row of the input.
ROW_FOR_ROW = ("scores", "records")
# A notebook or a terminal names these, and never shows them.
OF_SINGLE_RECORDS = (
    *ROW_FOR_ROW,
    *("rejected", "worklist", "heldout", "review", "truth", "registry"),
    *("roc", "precision_recall", "replicates"),
)


class Facts(dict[str, Any]):
    """Part of a summary. Its keys are attributes too, as in `summary.scores[0].mean_risk`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The summary has no {name!r}. It has {list(self)}.")
        return _as_facts(self[name])


def _as_facts(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_facts, value))
    return Facts(value) if isinstance(value, dict) else value


class Result(Mapping[str, pa.Table]):
    """Arrow tables by name, as `result["auc"]` or `result.auc`.

    It also has a `summary` of the run, the folder `out` that holds it, if any, and the `models`
    of `fit` or of that folder, by name. Scores and records are read only when they are asked for.

    Example:
        >>> result = oddsmill.sweep(binormal=(1.5, 0.8), thresholds=[0.01, 0.02], prevalences=0.01)
        >>> result["sweep"].num_rows, result.summary["verb"]
        (2, 'sweep')
    """

    def __init__(
        self,
        tables: Mapping[str, pa.Table | Callable[[], pa.Table]],
        summary: dict[str, Any],
        models: Mapping[str, Model] | Callable[[], dict[str, Model]],
        out: Path | None = None,
    ) -> None:
        self._tables, self.summary, self._models = dict(tables), Facts(summary), models
        self.out = out

    @functools.cached_property
    def models(self) -> dict[str, Model]:
        """The models, by name."""
        return self._models() if callable(self._models) else dict(self._models)

    @property
    def table(self) -> pa.Table:
        """The scores, or the records."""
        return getattr(self, "scores" if "scores" in self else "records")

    @property
    def levels(self) -> pa.Table | None:
        """The count of each level at each site, if the run kept them."""
        return self.get("levels")

    @property
    def model(self) -> Model:
        """The one model."""
        if len(self.models) != 1:
            raise UsageError(f"The result has {len(self.models)} models. Take one from .models.")
        return next(iter(self.models.values()))

    def __getitem__(self, name: str) -> pa.Table:
        if callable(self._tables[name]):
            self._tables[name] = self._tables[name]()
        return self._tables[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tables

    def __getattr__(self, name: str) -> pa.Table:
        tables = vars(self).get("_tables", {})
        if name not in tables:
            raise AttributeError(f"The result has no table {name!r}. It has {list(tables)}.")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._tables]

    def __repr__(self) -> str:
        tables = ", ".join(
            name if callable(table) else f"{name} ({table.num_rows:,} rows)"
            for name, table in self._tables.items()
        )
        return f"<Result of {self.summary['verb']}: {tables}>"

    def _repr_html_(self) -> str:
        summary, others = self.summary, [name for name in self if name in OF_SINGLE_RECORDS]
        title = f"Result of {summary['verb']}"
        shown = {
            n: (len(self[n]), self[n][:SHOWN_ROWS].to_pylist()) for n in self if n not in others
        }
        if summary["verb"] == "score":
            title += f": {summary['scored']:,} rows scored, {summary['set_aside']:,} set aside"
            shown = {n: (len(summary[n]), summary[n]) for n in ("scores", "drift")} | shown
        parts = "".join(
            f"<details{'' if number else ' open'}><summary>{name}: {size:,} rows</summary>"
            f"{_html_table(rows[:SHOWN_ROWS])}</details>"
            for number, (name, (size, rows)) in enumerate(shown.items())
        )
        return f"<b>{title}</b>{parts}" + (f"Also: {', '.join(others)}" if others else "")


def _html_table(rows: list[dict[str, Any]]) -> str:
    names = [name for name in (rows[0] if rows else ()) if name not in ("sites", "model_digest")]
    head = "".join(f"<th>{html.escape(name)}</th>" for name in names)
    body = "".join(f"<tr>{''.join(_cell(row[name]) for name in names)}</tr>" for row in rows)
    # The classes keep Jupyter from reading text between two dollar signs as a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore"><tr>{head}</tr>{body}</table>'


def _cell(value: Any) -> str:
    text = "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    return f"<td>{html.escape(text)}</td>"
