"""Volumes on macOS, by faking the two calls of `fcntl` that only it has."""

import errno
import os
from types import SimpleNamespace

import pytest

from sessiondb import StorageError, formats
from sessiondb.core import scopes
from sessiondb.system import files
from tests.support import ids

pytestmark = pytest.mark.linux_only("the fake volume stands on /proc")
F_GETPATH, F_FULLFSYNC = 50, 51


@pytest.fixture
def volume(monkeypatch):
    import fcntl

    volume = SimpleNamespace(full_syncs=[], plain_syncs=[], refusal=None, spell=lambda path: path)
    real_fcntl, real_fsync = fcntl.fcntl, os.fsync

    def fake_fcntl(fd, command, *arguments):
        path = os.readlink(f"/proc/self/fd/{fd}")
        if command == F_GETPATH:
            return volume.spell(path).encode().ljust(1024, b"\0")
        if command != F_FULLFSYNC:
            return real_fcntl(fd, command, *arguments)
        if volume.refusal:
            raise OSError(volume.refusal, os.strerror(volume.refusal))
        return volume.full_syncs.append(path)

    def fake_fsync(fd):
        volume.plain_syncs.append(os.readlink(f"/proc/self/fd/{fd}"))
        real_fsync(fd)

    for module in (files, scopes):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="darwin"))
    for name, value in {"F_GETPATH": F_GETPATH, "F_FULLFSYNC": F_FULLFSYNC, "fcntl": fake_fcntl}.items():
        monkeypatch.setattr(fcntl, name, value, raising=False)
    monkeypatch.setattr(os, "fsync", fake_fsync)
    return volume


@pytest.mark.parametrize("refusal", [errno.ENOTSUP, errno.EINVAL, errno.ENOTTY])
def test_without_a_full_sync_a_plain_one_is_used(volume, connect, path, refusal):
    volume.refusal = refusal
    for id in "123":
        with connect(durability="group") as db:
            db.create(id)
    assert ids(connect().list()) == ["3", "2", "1"]
    assert f"{path}-wal" in volume.plain_syncs


def test_a_full_sync_that_fails_is_not_papered_over(volume, db, tmp_path):
    volume.refusal = errno.EIO
    with pytest.raises(StorageError):
        formats.dump(db, tmp_path / "dump.jsonl")
    assert not (tmp_path / "dump.jsonl").exists()


def test_a_dump_and_its_name_are_fully_synced(volume, db, tmp_path):
    (tmp_path / "out").mkdir()
    formats.dump(db, tmp_path / "out" / "dump.jsonl")
    file, folder = volume.full_syncs[-2:]
    assert (os.path.dirname(file), folder) == (str(tmp_path / "out"),) * 2


@pytest.fixture
def spellings(volume, tmp_path):
    """Three names of one folder, of which the first is its own."""
    folders = [tmp_path / name for name in ("Project", "project", "PROJECT")]
    for folder in folders:
        folder.mkdir()
    volume.spell = lambda path: str(folders[0]) if path.lower() == str(folders[0]).lower() else path
    return folders


def test_every_spelling_of_a_folder_is_one_scope(db, spellings):
    for id, folder in zip("123", reversed(spellings), strict=True):
        assert db.create(id, scope=folder).scope == str(spellings[0])
    assert [ids(db.list(scope=folder)) for folder in spellings] == [["3", "2", "1"]] * 3
    assert db.list(scope=str(spellings[1])) == []  # text is never a path


def test_sessions_stored_under_another_spelling_stay_in_sight(db, spellings):
    db.create("old", scope=str(spellings[1]))
    assert [db.get("old", scope=folder).scope for folder in spellings] == [str(spellings[1])] * 3
    with db.transaction(id="new", scope=spellings[2]):
        db.create("new", scope=spellings[0])
    assert ids(db.list(scope=spellings[2])) == ["new", "old"]


def test_two_spellings_that_both_have_sessions_keep_them_until_merged(db, spellings):
    own, other, _ = spellings
    db.create("a", scope=str(own))
    db.create("b", scope=str(other))
    assert (ids(db.list(scope=own)), ids(db.list(scope=other))) == (["a"], ["b"])
    db.move_scope(str(other), str(own))
    assert sorted(ids(db.list(scope=other))) == ["a", "b"]


def test_where_case_matters_each_spelling_is_its_own_scope(volume, db, spellings):
    volume.spell = lambda path: path
    assert [db.create("a", scope=folder).scope for folder in spellings] == list(map(str, spellings))
