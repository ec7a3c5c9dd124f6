"""Who may read a file, and how to keep another file as closed."""

import contextlib
import errno
import functools
import operator
import os
import stat
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from oddsmill.system.paths import folder_resolver

READ, ENTER = 4, 1
# A POSIX access list on Linux: a version, then a kind, rights and an id for each entry.
ACL, ACL_START, ACL_ENTRY = "system.posix_acl_access", 4, struct.Struct("<HHI")
USER, OWNING_GROUP, GROUP = 2, 4, 8

Reader = tuple[int, int]  # USER or GROUP, and its id


class Ownership(NamedTuple):
    mode: int
    user: int
    group: int
    access_list: bytes


class Access(NamedTuple):
    """A limit: who besides its owner may read a file (None: anyone), and the bits it may have."""

    readers: frozenset[Reader] | None = None
    bits: int = 0o777

    def __and__(self, other: "Access") -> "Access":
        named = [access.readers for access in (self, other) if access.readers is not None]
        return Access(frozenset.intersection(*named) if named else None, self.bits & other.bits)

    def allows(self, path: str) -> bool:
        """Tell whether a file is within this limit already."""
        status = os.stat(path)  # noqa: PTH116
        is_closed = self.readers is None or (
            (readers := _readers(_ownership(path, status), READ)) is not None
            and readers <= {*self.readers, (USER, status.st_uid)}
        )
        return is_closed and not status.st_mode & 0o777 & ~self.bits

    def restrict(self, path: Path) -> None:
        """Take from a file or folder any right beyond this limit."""
        if self == OPEN:
            return
        status = path.stat()
        mode = stat.S_IMODE(status.st_mode) & (self.bits | ~0o777)
        if self.readers is not None:
            mode &= ~stat.S_IRWXO
            is_readers = bool(mode & stat.S_IRWXG) and _give_to_group(path, status, self.readers)
            if not (_restrict_list(path, self.readers, is_readers) or is_readers):
                mode &= ~stat.S_IRWXG
        if mode != stat.S_IMODE(status.st_mode):
            # A mount that has no modes of its own, such as SMB or FAT, may reject a change.
            try:
                path.chmod(mode)
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise


OPEN, PRIVATE = Access(), Access(frozenset(), 0o700)


def strictest(limits: Iterable[Access]) -> Access:
    return functools.reduce(operator.and_, set(limits), OPEN)


def access_of_replaced(path: str | Path) -> Access:
    """Return the limit for what takes the place of a file or folder, if there is one."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return OPEN
    right, kept = (ENTER, 0o700) if stat.S_ISDIR(status.st_mode) else (READ, 0o400)
    return Access(_readers(_ownership(path, status), right), status.st_mode & 0o777 | kept)


def access_of_inputs(files: Iterable[str], out: Path) -> Access:
    """Return the limit for what is made from these files and lies at the real path `out`.

    A closed folder above an input protects it too, unless that folder also holds the output.
    """
    shared = {str(folder) for folder in (out, *out.parents)}

    @functools.cache
    def of_way_to(folder: str) -> Access:
        if folder in shared:
            return OPEN
        above = os.path.dirname(folder)  # noqa: PTH120
        return Access(_readers(_ownership(folder, os.lstat(folder)), ENTER)) & of_way_to(above)

    real_folder = folder_resolver()

    @functools.cache
    def of_alike(folder: str, owned: Ownership) -> Access:
        way, readers = of_way_to(real_folder(folder)), _readers(owned, READ)
        # That anyone may read an input but not change it says nothing of who may change the output.
        return way if readers is None else way & Access(readers, owned.mode & 0o77 | 0o700)

    def of_file(file: str) -> Access:
        if stat.S_ISLNK((status := os.lstat(file)).st_mode):
            return of_file(os.path.realpath(file, strict=True))
        return of_alike(file.rpartition("/")[0] or "/", _ownership(file, status))

    try:
        return strictest(map(of_file, files))
    except OSError:
        return PRIVATE


def _ownership(path: str | Path, status: os.stat_result) -> Ownership:
    return Ownership(status.st_mode, status.st_uid, status.st_gid, _access_list(path))


@functools.lru_cache
def _readers(owned: Ownership, right: int) -> frozenset[Reader] | None:
    # With an access list, the group's bits are a mask over its entries.
    mask, group = owned.mode >> 3 & right, (GROUP, owned.group)
    listed = {
        group if kind == OWNING_GROUP else (kind, number): bool(rights & mask)
        for kind, rights, number in _entries(owned.access_list)
        if kind in (USER, OWNING_GROUP, GROUP)
    } or {group: bool(mask)}
    if owned.mode & right and all(listed.values()):
        return None
    # A user who is shut out by name could belong to any of the groups.
    bars_a_user = any(kind == USER and not may for (kind, _), may in listed.items())
    readers = {r for r, may in listed.items() if may and not (bars_a_user and r[0] == GROUP)}
    return frozenset({(USER, owned.user), *readers})


def _give_to_group(path: Path, status: os.stat_result, readers: frozenset[Reader]) -> bool:
    """Tell whether the file's group is among the readers, or could be made one that is."""
    if (GROUP, status.st_gid) in readers:
        return True
    for number in sorted(number for kind, number in readers if kind == GROUP):
        with contextlib.suppress(OSError):
            os.chown(path, -1, number)
            return True
    return False


def _restrict_list(path: Path, readers: frozenset[Reader], keeps_group: bool) -> bool:
    """Drop the inherited entries of others. Tell whether a named reader is left."""
    stored = _access_list(path)
    entries, is_shared = [], False
    for kind, rights, number in _entries(stored):
        is_named = kind in (USER, GROUP)
        if is_named and (kind, number) not in readers:
            continue
        is_shared |= is_named
        entries.append((kind, 0 if kind == OWNING_GROUP and not keeps_group else rights, number))
    if entries != _entries(stored):
        os.setxattr(path, ACL, stored[:ACL_START] + b"".join(ACL_ENTRY.pack(*e) for e in entries))
    return is_shared


def _access_list(path: str | Path) -> bytes:
    try:
        return os.getxattr(path, ACL) if hasattr(os, "getxattr") else b""
    except OSError:
        return b""


def _entries(stored: bytes) -> list[tuple[int, int, int]]:
    return list(ACL_ENTRY.iter_unpack(stored[ACL_START:]))
