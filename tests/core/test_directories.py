import os
import shutil

import pytest

from sessiondb import ClaimedError, InvalidInputError, StorageError
from tests.support import has_mode, unshare

pytestmark = pytest.mark.every_engine

HOUR = 3600


@pytest.fixture
def db(connect, clock):
    return connect(clock=clock)


def test_each_name_has_a_private_folder_inside_the_stores(db, path):
    names = [("", "a"), ("", "A"), ("s", "a"), ("", "../../x"), ("", "/"), ("", ".."), ("/" * 2000, "é" * 256)]
    folders = [db.directory(id, scope=scope) for scope, id in names]
    assert len({str(folder).lower() for folder in folders}) == len(names)
    assert {folder.resolve().parent for folder in folders} == {path.resolve().with_name("state.db-files")}
    assert all(has_mode(folder, 0o700) for folder in [*folders, folders[0].parent])
    assert db.directory("a") == folders[0]


def test_a_directory_outlives_its_session_until_it_is_deleted(db, clock):
    session, folder = db.create("a"), db.directory("a")
    (folder / "profile").write_text("work")
    session.delete()
    clock.now += 1000 * HOUR
    assert db.prune().directories == 0
    assert (folder / "profile").read_text(encoding="utf-8") == "work"
    assert (db.delete_directory("a"), db.delete_directory("a")) == (True, False)
    assert os.listdir(folder.parent) == []


def test_a_temporary_directory_goes_only_when_unused_and_idle_for_a_day(db, clock, dead):
    folders = {name: db.directory(name, temporary=True) for name in ("unused", "dead", "session", "claim", "busy")}
    db.create("session")
    db.create("dead", owner=dead)
    (folders["busy"] / "deep").mkdir()
    (folders["busy"] / "deep" / "file").touch()
    clock.now += 23 * HOUR
    assert db.prune(dry_run=True).directories == 0
    os.utime(folders["busy"] / "deep" / "file", (clock.now, clock.now))
    clock.now += 2 * HOUR
    with db.claim("claim"):
        assert db.prune(scope="other").directories == 0
        assert db.prune(dry_run=True).directories == db.prune().directories == 2
    assert [name for name, folder in folders.items() if folder.exists()] == ["session", "claim", "busy"]


@pytest.mark.parametrize("order", [(True, False), (False, True)])
def test_a_directory_once_asked_for_as_lasting_stays(db, clock, order):
    for temporary in order:
        db.directory("a", temporary=temporary)
    clock.now += 25 * HOUR
    assert db.prune().directories == 0


def test_asking_for_a_temporary_directory_again_keeps_it(db, clock):
    db.directory("a", temporary=True)
    clock.now += 25 * HOUR
    db.directory("a", temporary=True)
    assert db.prune().directories == 0


@pytest.mark.posix_only("Windows makes links only with a privilege")
def test_links_are_never_followed(db, clock, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "work").touch()
    (db.directory("holds a link", temporary=True) / "link").symlink_to(outside)
    replaced = db.directory("is a link", temporary=True)
    replaced.rmdir()
    replaced.symlink_to(outside)
    clock.now += 25 * HOUR
    assert db.prune().directories == 1
    with pytest.raises(StorageError, match="link"):
        db.directory("is a link")
    assert db.delete_directory("is a link")
    assert os.listdir(outside) == ["work"]


@pytest.mark.posix_only("Windows makes links only with a privilege")
def test_a_files_folder_replaced_by_a_link_is_left_alone(db, clock, tmp_path):
    folder = db.directory("a", temporary=True)
    shutil.move(folder.parent, tmp_path / "moved")
    folder.parent.symlink_to(tmp_path / "moved")
    clock.now += 25 * HOUR
    assert db.prune().directories == 0
    assert folder.exists()


def test_an_automatic_pass_removes_only_a_few(db, connect, clock):
    folders = [db.directory(str(n), temporary=True) for n in range(10)]
    clock.now += 25 * HOUR
    connect(auto_prune=True, clock=clock).create()
    assert sum(folder.exists() for folder in folders) == 7


def test_only_the_holders_store_deletes_a_claimed_names_directory(db, connect):
    db.directory("a")
    with db.claim("a"):
        with pytest.raises(ClaimedError):
            connect().delete_directory("a")
        assert db.delete_directory("a")


def test_a_directory_goes_only_if_its_deletion_commits(db, crew):
    (db.directory("a") / "work").touch()
    with pytest.raises(InvalidInputError, match="afterwards"), db.transaction():
        assert (db.delete_directory("a"), db.delete_directory("a")) == (True, False)
        db.directory("a")
    crew.ready("db = connect()\nwith db.transaction(): db.delete_directory('a'); say(); hear()").kill()
    db.prune()
    assert os.listdir(db.directory("a")) == ["work"]


@pytest.mark.linux_only("it uses namespaces")
def test_read_only_folders_inside_are_removed_too(db, crew):
    folder = db.directory("a")
    (folder / "locked" / "deeper").mkdir(parents=True)
    (folder / "locked").chmod(0o500)
    # In a user namespace of its own, with no mapping, even root is bound by permissions.
    assert crew.start("say(connect().delete_directory('a'))", under=unshare("--user")).hear() is True
    assert os.listdir(folder.parent) == []


@pytest.mark.parametrize("use", ["a session", "a file"])
def test_a_directory_that_comes_into_use_after_it_was_judged_stays(db, clock, monkeypatch, use):
    folder, last_change = db.directory("a", temporary=True), db._core.directories.last_change
    os.utime(folder, (0, 0))

    def judge_then_use(*given):
        verdict = last_change(*given)
        assert verdict is not None
        db.create("a") if use == "a session" else (folder / "file").touch()
        return verdict

    monkeypatch.setattr(db._core.directories, "last_change", judge_then_use)
    clock.now += 25 * HOUR
    assert (db.prune().directories, folder.is_dir()) == (0, True)


@pytest.mark.every_engine
def test_a_number_is_not_handed_out_with_a_deleted_sessions_files(db):
    def next_number():
        with db.claim() as claim:
            return claim.id

    for id in "12":
        db.create(id)
        db.directory(id)
    (db.directory("1") / "cookies").touch()
    db.delete("1"), db.delete("2")
    assert next_number() == "2"
    db.delete_directory("1")
    assert next_number() == "1"
