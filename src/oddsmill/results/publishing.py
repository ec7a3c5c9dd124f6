"""Replace a result whole, and touch nothing else in its folder.

A run stages its files, and then swaps the whole result folder in one step, so that even
`DIR/*.arrow` is always one run. Where that is impossible, it moves its files in and replaces
`_run.json` last, which is the step that `read` goes by. Whichever manifest lost stays in the work
folder until the files that it lists are deleted, so the next run can finish what a killed one left.

A held result is staged like any other, and then moved to a hidden folder, its manifest last. That
manifest names the run that it follows, so it lapses in the step that publishes any later one.
"""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from oddsmill.errors import ClusterError, OutputError
from oddsmill.results import manifest
from oddsmill.results.filesystem import exchange, sync, write_file
from oddsmill.results.manifest import HELD, Listing, Manifest, current_digest, is_editable
from oddsmill.results.permissions import Permissions
from oddsmill.results.staging import DRAFTS, HELDOUT, WORK, Staging
from oddsmill.system.access import PRIVATE, Access
from oddsmill.system.locks import try_lock
from oddsmill.version import __version__

LOCK = ".oddsmill-lock"
UNLISTED = (LOCK, WORK, DRAFTS, HELD, manifest.DAMAGED, manifest.NAME)
TABLE_SUFFIXES = (".arrow", ".parquet")


class Publication(Staging):
    """The next result of a locked folder."""

    def __init__(self, folder: Path, workers: int) -> None:
        super().__init__(folder, workers)
        # The digests of edited files that the run has read, and so may replace.
        self.taken_in: dict[str, str] = {}
        self._manifests: dict[bytes, Listing] = {}
        self._loser = folder / WORK / "earlier.json"
        self._replaced = folder / WORK / "replaced"
        self._beside = folder.parent / f".{folder.name[:200]}.oddsmill-swap"

    def prepare(self, verb: str, inputs: Sequence[str] | None, takes_in: Collection[str]) -> None:
        self.tidy()
        self.earlier = earlier = self._listed_in(self.folder / manifest.NAME)
        self.current = earlier if isinstance(earlier, Manifest) else None
        self.held = self._find_held()
        if (latest := self.current or self.held) and latest.verb != verb:
            raise OutputError(
                f"{self.folder} holds a result of {latest.verb!r}, which {verb!r} will not "
                "replace. Choose another folder."
            )
        for name in self._foreign():
            if name.endswith(TABLE_SUFFIXES):
                raise OutputError(
                    f"{self.folder} holds {name}, which oddsmill did not write and which would be "
                    "read as part of the result. Move it, or choose another folder."
                )
        self.taken_in = {n: d for n, d in earlier.edited_in(self.folder).items() if n in takes_in}
        self.refuse_edits()
        self._permissions = Permissions(self.folder, inputs or (), earlier)
        self.staging.mkdir(parents=True)
        self.drafts.mkdir(exist_ok=True)
        limit = PRIVATE if inputs is None else self._permissions.of_work
        limit.restrict(self.staging.parent)
        limit.restrict(self.drafts)

    def refuse_edits(self, moved_to: Path | None = None) -> None:
        edited = self.earlier.edited_in(moved_to or self.folder)
        _refuse_edits(self.folder, (name for name, _ in edited.items() - self.taken_in.items()))

    def publish(self, summary: dict[str, Any]) -> Manifest:
        """Make the staged files the folder's result."""
        content = self._seal(summary)
        self.refuse_edits()
        if not self._swap():
            self._move_in(content)
        return content

    def hold(self, summary: dict[str, Any]) -> Manifest:
        """Set the staged files apart, in place of any that are held. The result is not touched."""
        content, held = self._seal(summary), self.folder / HELD
        held.mkdir(exist_ok=True)
        self._permissions.of_work.restrict(held)
        for name, digest in content.every_digest.items():
            (self.staging / name).rename(held / manifest.stored_name("", name, digest))
        sync(held)
        (self.staging / manifest.NAME).rename(held / manifest.NAME)
        sync(held)
        sync(self.folder)
        (held / manifest.DAMAGED).unlink(missing_ok=True)
        return content

    def _seal(self, summary: dict[str, Any]) -> Manifest:
        """Close the staged files, put them on disk, and give them their manifest."""
        origin = {"format": manifest.FORMAT, "oddsmill": __version__, "run": self.run}
        content = Manifest.of(origin | summary | dict(self.digested()))
        names = content.files
        for name in self._foreign():
            if name in names:
                raise OutputError(
                    f"{self.folder} holds {name}, which oddsmill did not write and will not "
                    "replace. Move it, or choose another folder."
                )
        draft = self.staging.parent / "draft.json"
        text = content.to_text().encode()
        self.disk.wait()  # A part that is newer than its manifest counts as touched.
        write_file(draft, [text])
        self._manifests[text] = content
        limit = self._permissions.restrict_result(self.staging, content)
        limit.restrict(draft)
        with contextlib.suppress(OSError):  # The lock may be a colleague's, and holds no data.
            Access(limit.readers).restrict(self.folder / LOCK)
        unsettled = [*(set(names) - self._settled), *content.subfolders]
        self.disk.sync_all([draft, *(self.staging / name for name in unsettled)])
        draft.rename(self.staging / manifest.NAME)
        sync(self.staging)
        return content

    def tidy(self) -> None:
        """Delete what oddsmill wrote here and is no part of the current result."""
        current = self._listed_in(self.folder / manifest.NAME).files
        staged = self._listed_in(self.staging / manifest.NAME)
        for lost in (self._listed_in(self._loser), staged):
            _delete(self.folder, set(lost.files).difference(current, lost.edited_in(self.folder)))
        if self._loser.exists():
            self._restore_names(current, staged)
        if (self.folder / WORK).exists():
            shutil.rmtree(self.folder / WORK)
        if held := self._find_held():
            wanted = {manifest.NAME, manifest.DAMAGED, *held.stored_in("").files}
            _delete(self.folder / HELD, {p.name for p in (self.folder / HELD).iterdir()} - wanted)
        elif (self.folder / HELD).exists():
            shutil.rmtree(self.folder / HELD)
        if self._beside.exists():
            # Deleted by name, in case a user's file arrived in the instant before the swap.
            names = self._listed_in(self._beside / manifest.NAME).files
            for hidden in (WORK, DRAFTS, HELD):
                shutil.rmtree(self._beside / hidden, ignore_errors=True)
            _delete(self._beside, names)
            _delete(self._beside, [LOCK, manifest.DAMAGED, manifest.NAME])
            with contextlib.suppress(OSError):
                self._beside.rmdir()

    def _find_held(self) -> Manifest | None:
        """A held result that is damaged is as good as none, since a run can make it again."""
        current = self._listed_in(self.folder / manifest.NAME)
        with contextlib.suppress(OutputError):
            return manifest.load_held(
                self.folder, current if isinstance(current, Manifest) else None
            )
        return None

    def _listed_in(self, path: Path) -> Listing:
        """Return what a manifest lists, if there is one. A long one is slow to check again."""
        if not path.exists():
            return Listing()
        if (text := path.read_bytes()) not in self._manifests:
            self._manifests[text] = manifest.load(path) or Listing()
        return self._manifests[text]

    def _restore_names(self, current: list[str], staged: Listing) -> None:
        """Undo what a run that died while moving in did to names such as `auc.arrow`."""
        twins = {manifest.public_name(n): n for n in current if n != manifest.public_name(n)}
        for name in set(current) & staged.digests.keys():
            source = self.folder / twins[name] if name in twins else self._replaced / name
            # Any other content is the earlier result's, or a person's.
            is_staged = current_digest(self.folder / name) == staged.digests[name]
            if is_staged and source.exists():
                draft = self._loser.with_suffix(".table")
                draft.unlink(missing_ok=True)
                self._duplicate(source, draft)
                draft.rename(self.folder / name)

    def _foreign(self) -> list[str]:
        present = {path.name for path in self.folder.iterdir()}
        # A result's further tables lie in folders such as _rejected.
        for name in list(present):
            if (name[0] == "_" or name == HELDOUT) and (self.folder / name).is_dir():
                present |= {f"{name}/{path.name}" for path in (self.folder / name).iterdir()}
        return sorted(present.difference(self.earlier.files, self.earlier.subfolders, UNLISTED))

    def _swap(self) -> bool:
        # A swap would strand a user's files, and any shell or program that stands in the folder.
        if self._foreign() or Path.cwd().is_relative_to(self.folder):
            return False
        try:
            status = self.folder.stat()
            os.chown(self.staging, status.st_uid, status.st_gid)
            shutil.copystat(self.folder, self.staging)
            os.utime(self.staging)
            os.link(self.folder / LOCK, self.staging / LOCK)
            self.staging.rename(self._beside)
        except OSError:
            return False
        if not exchange(self._beside, self.folder):
            self._beside.rename(self.staging)
            return False
        try:
            # A file may have been saved in the instant since the last check.
            self.refuse_edits(moved_to=self._beside)
        except OutputError:
            exchange(self._beside, self.folder)
            raise
        sync(self.folder.parent)
        return True

    def _move_in(self, content: Listing) -> None:
        if (self.folder / manifest.NAME).exists():
            draft = self._loser.with_suffix(".draft")
            shutil.copyfile(self.folder / manifest.NAME, draft)
            sync(draft)
            draft.rename(self._loser)
        self._replaced.mkdir()
        editable = list(filter(is_editable, content.files))
        for name in editable:
            if (self.folder / name).exists():
                (self._replaced / name).parent.mkdir(exist_ok=True)
                self.disk.link(self.folder / name, self._replaced / name)
        self.refuse_edits()
        # These go first, to leave no time in which to save one.
        for name in dict.fromkeys([*editable, *content.files]):
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.staging / name).rename(self.folder / name)
        for subfolder in ("", *content.subfolders):
            sync(self.folder / subfolder)
        (self.staging / manifest.NAME).rename(self.folder / manifest.NAME)
        sync(self.folder)
        (self.folder / manifest.DAMAGED).unlink(missing_ok=True)


@contextlib.contextmanager
def publication(
    out: Path,
    verb: str,
    inputs: Sequence[str] | None = None,
    takes_in: Collection[str] = (),
    workers: int = 1,
) -> Iterator[Publication]:
    """Lock a result folder. Unless `publish` is called, its result stays as it was.

    The hidden folders are as open as the `inputs`, so that a cluster's workers or a colleague's
    next run can use them, or else private. `takes_in` names files whose edits the run reads.
    """
    folder = out.resolve()
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(out):
            next_result, stopped = Publication(folder, workers), False
            try:
                next_result.prepare(verb, inputs, takes_in)
                yield next_result
            except BaseException as error:
                stopped = isinstance(error, ClusterError) or not isinstance(error, Exception)
                raise
            finally:
                next_result.disk.close()
                # What cannot be deleted now is deleted by the next run.
                with contextlib.suppress(OSError, OutputError):
                    if not (stopped and any(next_result.drafts.iterdir())):
                        shutil.rmtree(next_result.drafts, ignore_errors=True)
                    next_result.tidy()
                    if not (folder / manifest.NAME).exists():
                        (folder / LOCK).unlink()
                        if is_new:
                            folder.rmdir()
    except FileExistsError:
        raise OutputError(f"{out} is a file, and the result needs a folder.") from None
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OutputError(
            f"Cannot write to {out}: {cause}. Any earlier result is intact."
        ) from error


def refuse_if_in_use(out: Path) -> None:
    """Refuse a second run at once, before the slow work that precedes `publication`."""
    with contextlib.suppress(OSError):  # `publication` reports it.
        if (out / LOCK).exists():
            with _locked(out):
                pass


def refuse_if_edited(out: Path) -> None:
    """Refuse at once a folder that a later step of a longer job would refuse."""
    with contextlib.suppress(OSError):  # `publication` reports it.
        if earlier := manifest.load(out / manifest.NAME):
            _refuse_edits(out, earlier.edited_in(out))


def _refuse_edits(folder: Path, edited: Iterable[str]) -> None:
    for name in sorted(edited):
        raise OutputError(
            f"{folder / name} was edited after oddsmill wrote it, and this run would replace it. "
            "Move or delete it, or choose another folder."
        )


def _locked(out: Path) -> contextlib.AbstractContextManager[object]:
    if held := try_lock(out.resolve() / LOCK):
        return held
    raise OutputError(f"Another run is writing to {out}. Wait for it to end.")


def _delete(folder: Path, names: Collection[str]) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)
    for subfolder in {name.rpartition("/")[0] for name in names} - {""}:
        with contextlib.suppress(OSError):
            (folder / subfolder).rmdir()
