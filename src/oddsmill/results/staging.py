"""Gather the files of the next result in a hidden folder, under names that no other run uses.

Workers write their parts as drafts, which are linked into the result under their final names.
Drafts outlive a run that is stopped, so that the next one can resume from them.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from oddsmill.model.model import Model
from oddsmill.results import manifest
from oddsmill.results.disk import Disk
from oddsmill.results.filesystem import copy
from oddsmill.results.manifest import TABLES, Listing, is_editable
from oddsmill.results.parts import Part, digest_file, suffix_of, write_part
from oddsmill.results.result import ROW_FOR_ROW

WORK = ".oddsmill-work"
DRAFTS = ".oddsmill-drafts"
HELDOUT = "heldout"
# Where a table in parts lies, if not in a folder such as `_rejected`.
FOLDERS = {HELDOUT: f"{HELDOUT}/"} | dict.fromkeys(ROW_FOR_ROW, "")


class Staging:
    """The files that a run has made so far."""

    def __init__(self, folder: Path, workers: int) -> None:
        self.folder, self.disk = folder, Disk(workers)
        self.run = os.urandom(4).hex()
        self.staging = folder / WORK / "new"
        self.drafts = folder / DRAFTS
        self.staged = Listing()
        self._settled: set[str] = set()  # drafts and staged files that are on disk

    def settle(self, draft: Part) -> None:
        """Put a draft on disk now, while workers are busy, and not when publishing."""
        self.disk.start_sync(self.drafts / draft["file"])
        self._settled.add(draft["file"])

    def stage_parts(
        self, table: str, parts: Iterable[tuple[Path, Part]], stems: Sequence[str] = ()
    ) -> list[Part]:
        """Link a table's parts, each from its folder, under names that sort in the order given."""
        staged, prefix = list[Part](), FOLDERS.get(table, f"_{table}/")
        (self.staging / prefix).mkdir(exist_ok=True)
        for number, (folder, part) in enumerate(parts):
            source = f"{folder}/{part['file']}"
            stem = stems[number] if stems else f"part-{number:08d}-{self.run}"
            name = f"{prefix}{stem}{suffix_of(source)}"
            self.disk.link(source, f"{self.staging}/{name}")
            if folder != self.drafts or part["file"] in self._settled:
                self._settled.add(name)
            staged.append(part | {"file": name})
        self.staged.tables[table] = staged
        return staged

    def stage_file(self, name: str) -> Path:
        """List a further file of the result, and return where to write it."""
        if name not in self.staged.other_files:
            self.staged.other_files.append(name)
            (self.staging / name).parent.mkdir(exist_ok=True)
        return self.staging / name

    def stage_link(self, name: str, source: Path) -> None:
        """Stage a file that is on disk already, or will be with the other staged ones."""
        target = self.staging / name
        target.parent.mkdir(exist_ok=True)
        (self.disk.link if source.name == manifest.NAME else self._duplicate)(source, target)
        self._settled.add(name)

    def stage_named(
        self, tables: Mapping[str, pa.Table], models: Mapping[str, Model], format: str
    ) -> None:
        """Stage files that users find by name, as `auc.arrow`.

        Such a name is the same in every run, so `read` goes by a second one that is not.
        """
        prefix, staged = f"{TABLES}/{self.run}-", self.staged
        if tables or models:
            (self.staging / TABLES).mkdir()
        for name, table in tables.items():
            staged.tables[name] = [write_part(table, self.staging, f"{prefix}{name}.{format}")]
        for name, model in models.items():
            staged.models[name] = f"{prefix}{name if len(models) > 1 else 'model'}.json"
            (self.staging / staged.models[name]).write_text(model.to_json(), encoding="utf-8")
        for twin in (name for name in staged.files if name.startswith(prefix)):
            self._duplicate(self.staging / twin, self.stage_file(manifest.public_name(twin)))

    def digested(self) -> Listing:
        """Return what is staged, which must be written in full."""
        staged = self.staged
        for name in [*staged.models.values(), *staged.other_files]:
            staged.digests[name] = staged.digests.get(name) or digest_file(self.staging / name)
        return staged

    def _duplicate(self, source: Path, target: Path) -> None:
        """Copy a file that may be edited, so that `read` still returns what was published."""
        (copy if is_editable(source.name) else self.disk.link)(source, target)
