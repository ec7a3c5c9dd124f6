"""Keep a result no more open than its inputs, or than the files that it replaces."""

import collections
import os
import re
from collections.abc import Sequence
from pathlib import Path

from oddsmill.results import manifest
from oddsmill.results.filesystem import copy
from oddsmill.system.access import OPEN, Access, access_of_inputs, access_of_replaced, strictest

# What differs between runs in a file's name: the run's id, a part's number, and the format.
OF_ONE_RUN = re.compile(r"(part-\d+-)?[0-9a-f]{8}(?=\.\w+$)|\.\w+$")


class Permissions:
    """The limits for the next result in a folder."""

    def __init__(self, folder: Path, inputs: Sequence[str], earlier: manifest.Listing) -> None:
        self._folder, self._earlier = folder, earlier
        self._of_inputs = access_of_inputs(inputs, folder)

    @property
    def of_work(self) -> Access:
        """For the hidden folders, in which files lie with the usual modes until they are done."""
        return Access(strictest([self._of_inputs, *self._of_replaced().values()]).readers)

    def restrict_result(self, staging: Path, content: manifest.Listing) -> Access:
        """Close the staged files and folders. Return the limit for the manifest."""
        fitted = [name for name in content.models.values() if name.startswith(manifest.TABLES)]
        replaced, models = self._of_replaced(), set(map(_role, fitted))
        of_manifest = replaced[_role(manifest.NAME)]
        for name in content.files:
            # A fitted model holds no records, and is meant to be passed on.
            limit = OPEN if (role := _role(name)) in models else self._of_inputs
            limit &= replaced.get(role, of_manifest)
            if not limit.allows(f"{staging}/{name}"):
                _restrict_file(staging / name, limit)
        for subfolder in content.subfolders:
            access_of_replaced(self._folder / subfolder).restrict(staging / subfolder)
        return self._of_inputs & of_manifest

    def _of_replaced(self) -> dict[str, Access]:
        limits = collections.defaultdict[str, set[Access]](set)
        for name in [*self._earlier.files, manifest.NAME]:
            limits[_role(name)].add(access_of_replaced(f"{self._folder}/{name}"))
        return {role: strictest(each) for role, each in limits.items()}


def _role(name: str) -> str:
    """Return what a file has in common with those that it replaces."""
    return OF_ONE_RUN.sub("", manifest.public_name(name))


def _restrict_file(path: Path, limit: Access) -> None:
    if path.stat().st_uid != os.geteuid():
        # Only its owner can close a part that a colleague's run or a cluster's worker wrote.
        draft = path.with_name(f".{path.name}")
        copy(path, draft)
        draft.replace(path)
    limit.restrict(path)
