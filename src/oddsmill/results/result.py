"""The result of a verb that gives several tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa


class Result(Mapping[str, pa.Table]):
    """Arrow tables by name, as `result["auc"]` or `result.auc`, and a `summary` of the run."""

    def __init__(self, tables: Mapping[str, pa.Table], summary: dict[str, Any]) -> None:
        self._tables, self.summary = dict(tables), summary

    def __getitem__(self, name: str) -> pa.Table:
        return self._tables[name]

    def __getattr__(self, name: str) -> pa.Table:
        tables = vars(self).get("_tables", {})
        if name not in tables:
            raise AttributeError(f"The result has no table {name!r}. It has {list(tables)}.")
        return tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._tables]

    def __repr__(self) -> str:
        tables = ", ".join(f"{name} ({table.num_rows:,} rows)" for name, table in self.items())
        return f"<Result of {self.summary['verb']}: {tables}>"
