import errno
import fcntl

import pytest

from oddsmill.system.locks import try_lock


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_lock_has_one_holder_at_a_time(has_locks, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if not has_locks:
        monkeypatch.setattr(fcntl, "flock", unsupported)
    for _ in range(2):
        with try_lock(tmp_path / "lock"):
            assert try_lock(tmp_path / "lock") is None


def test_a_file_that_its_holder_deleted_meanwhile_is_not_taken_as_locked(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: (tmp_path / "lock").unlink(missing_ok=True))
    assert try_lock(tmp_path / "lock") is None
