"""What is made beside a store takes that store's owner and access."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

import sessiondb

pytestmark = pytest.mark.linux_only("they use owners, groups and modes as Linux has them")

OWNER, MEMBER, GROUP = 61001, 61002, 61003

# It forks and imports all that it needs first, as the interpreter may lie where other users cannot read.
AS_USER = """
    import ctypes, hashlib, logging, pathlib, psutil, shutil
    from sessiondb.core import explicit_prune as explicit
    path, user, group = args[0], int(args[1]), int(args[2])
    if user:
        os.setgroups([group]); os.setgid(user); os.setuid(user)
    db = connect()
    session = db.open(str(user), create=True)
    (db.directory("shared", temporary=True) / str(user)).touch()
    db.directory(str(user))
    say()
    say(db.delete_directory(hear()))
"""


@pytest.fixture
def store():
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    folder = Path(tempfile.mkdtemp())  # pytest's own is closed to other users
    sessiondb.connect(folder / "state.db").close()
    yield folder / "state.db"
    shutil.rmtree(folder)


def hand_over(store, mode, folder_mode):
    """Only the database and its folder: the other files are made afresh."""
    for file in store.parent.iterdir():
        if file != store:
            file.unlink()
    for path, bits in ((store, mode), (store.parent, folder_mode)):
        os.chown(path, OWNER, GROUP)
        path.chmod(bits)


def beside(store):
    return [path.stat() for pattern in ("*", "*-files/*") for path in store.parent.glob(pattern)]


def test_a_run_as_root_leaves_everything_to_the_stores_owner(store, crew):
    hand_over(store, 0o600, 0o700)
    crew.ready(AS_USER, store, 0, GROUP)
    assert len(made := beside(store)) == 9
    assert {(s.st_uid, s.st_gid, stat.filemode(s.st_mode)) for s in made} == {
        (OWNER, GROUP, "-rw-------"),
        (OWNER, GROUP, "drwx------"),
    }
    assert crew.ready(AS_USER, store, OWNER, GROUP).ask("shared") is True
    assert len(list(store.parent.glob("*-files/*"))) == 2


@pytest.mark.parametrize("folder_mode", [0o770, 0o2770], ids=["plain", "setgid"])
def test_a_store_shared_by_a_group_serves_every_member(store, crew, folder_mode):
    hand_over(store, 0o660, folder_mode)
    crew.ready(AS_USER, store, MEMBER, GROUP)
    owner = crew.ready(AS_USER, store, OWNER, GROUP)
    assert {(s.st_gid, stat.filemode(s.st_mode)) for s in beside(store)} == {
        (GROUP, "-rw-rw----"),
        (GROUP, "drwxrws---"),
    }
    assert owner.ask("shared") is True
    assert len(list(store.parent.glob("*-files/*"))) == 2


def test_a_group_that_cannot_be_given_gets_no_access_meant_for_another(store, crew):
    hand_over(store, 0o660, 0o700)
    crew.ready(AS_USER, store, OWNER, OWNER)  # who is not in the store's group
    assert stat.filemode(Path(f"{store}-presence").stat().st_mode) == "-rw-------"


def test_a_file_linked_in_place_of_a_lock_file_is_not_given_away(store, crew):
    hand_over(store, 0o666, 0o700)
    (precious := store.with_name("precious")).touch(0o600)
    os.link(precious, f"{store}-presence")
    crew.ready(AS_USER, store, 0, GROUP)
    assert (precious.stat().st_uid, stat.filemode(precious.stat().st_mode)) == (0, "-rw-------")


def test_lock_files_follow_a_store_that_is_opened_up_later(db, connect, path):
    db.claim("a").release()
    path.chmod(0o660)
    connect().claim("a").release()
    assert {Path(f"{path}-{name}").stat().st_mode & 0o777 for name in ("gate", "queue", "presence")} == {0o660}


def test_a_store_that_all_may_read_keeps_its_directories_private(db, path):
    path.chmod(0o644)
    assert stat.filemode(db.directory("a").stat().st_mode) == "drwx------"
