"""The model and its JSON file."""

import collections
import hashlib
import json
import os
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from oddsmill.errors import ModelError
from oddsmill.model.odds import is_prevalence
from oddsmill.model.terms import Frozen, Number, Term

FORMAT = 1
LARGEST_FILE = 64 << 20


class Model(Frozen):
    """A logistic model: the log-odds are the intercept plus each term's effect, in order."""

    format: int = Field(default=FORMAT, strict=True, ge=FORMAT, le=FORMAT)
    name: str = Field(default="model", min_length=1)
    intercept: Number
    prevalence: Number | None = None
    terms: tuple[Term, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.prevalence is not None and not is_prevalence(self.prevalence):
            raise ValueError("'prevalence' must lie between 0 and 1, as 0.03 for 3%")
        uses = collections.Counter((term.column, type(term)) for term in self.terms)
        for (column, _), count in uses.items():
            if count > 1:
                raise ValueError(f"{count} terms of one kind use the column {column!r}; keep one")
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model file. A model with no name takes that of its file."""
        content = _read_json(Path(path))
        version = content.get("format") if isinstance(content, dict) else None
        if version is None:
            raise ModelError(f'{path} is not a model file: it has no key "format": {FORMAT}.')
        if isinstance(version, int) and version > FORMAT:
            raise ModelError(
                f"{path} is in model format {version}, and this oddsmill reads format {FORMAT}. "
                "Upgrade oddsmill."
            )
        try:
            return cls.model_validate({"name": Path(path).stem, **content})
        except ValidationError as error:
            faults = "; ".join(_describe(fault, content) for fault in error.errors()[:3])
            raise ModelError(f"{path} is not a valid model: {faults}.") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file."""
        text = self.model_dump_json(indent=2, exclude_none=True)
        Path(path).write_text(text + "\n", encoding="utf-8")

    @property
    def digest(self) -> str:
        """SHA-256 of the model's content, whatever the spacing of its file."""
        return hashlib.sha256(json.dumps(self.model_dump(exclude_none=True)).encode()).hexdigest()


def _read_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise ModelError(
                f"{path} is over {LARGEST_FILE >> 20} MiB, too large for a model file."
            )
        return json.loads(content, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ModelError(f"Cannot read the model file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not a model file: it is not UTF-8 text.") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        key, _ = collections.Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {key!r} appears twice")
    return content


def _describe(fault: Any, content: dict[str, Any]) -> str:
    """Word one of pydantic's findings in the file's own terms."""
    place, keys = "", fault["loc"]
    if len(keys) > 1 and keys[0] == "terms":
        term = content["terms"][keys[1]]
        column = f" ({term['column']!r})" if isinstance(term, dict) and "column" in term else ""
        place, keys = f"in term {keys[1] + 1}{column}, ", keys[3:]
    key = ".".join(map(str, keys))
    if fault["type"] == "extra_forbidden":
        return f"{place}the key {key!r} is unknown"
    if fault["type"] == "missing":
        return f"{place}the key {key!r} is missing"
    message = fault["msg"].removeprefix("Value error, ").replace("Input", "it")
    return (
        f"{place}{key!r} is wrong: {message.replace('tuple', 'list')}" if key else place + message
    )
