"""A store's files deleted, replaced or made read-only while it is open: no write is acknowledged and then lost."""

import os
import shutil
import subprocess

import pytest

from sessiondb import StorageError
from tests.support import ids, unshare

pytestmark = pytest.mark.linux_only("Windows cannot displace a file that is open, and only Linux has the guard")

WRITER = """
    db = None
    def write(id):
        global db
        db = db or connect()
        db.create(id).pages["p"] = id * 2000
    say()
    while (id := hear()) != "close":
        say(outcome(lambda: write(id)))
    if db:
        db.close()
"""


def delete(file):
    os.unlink(file)


def replace_with_a_copy(file):
    subprocess.run(["cp", file, f"{file}.copy"], check=True)
    os.replace(f"{file}.copy", file)


def replace_with_junk(file):
    with open(f"{file}.junk", "wb") as junk:
        junk.write(b"junk" * 20_000)
    os.replace(f"{file}.junk", file)


def close(writer):
    writer.say("close")
    writer.finish()


@pytest.mark.parametrize("displace", [delete, replace_with_a_copy, replace_with_junk])
@pytest.mark.parametrize("suffix", ["-wal", "-shm", "-gate", "-queue", "-presence"])
def test_no_acknowledged_write_is_lost_when_a_side_file_is_displaced(db, connect, crew, path, suffix, displace):
    db.claim("so that there is a presence file").release()
    db.close()
    early, late = crew.start(WRITER), crew.start(WRITER)
    assert [early.hear(), late.hear(), early.ask("before")] == ["ready", "ready", "ok"]
    displace(f"{path}{suffix}")
    outcomes = {id: writer.ask(id) for id, writer in zip("abcd", (late, early, late, early), strict=True)}
    assert set(outcomes.values()) == ({"StorageError"} if suffix in ("-wal", "-shm") else {"ok"})
    late.kill()
    close(early)
    db = connect()
    assert sorted(ids(db.list())) == sorted(["before", *(id for id in outcomes if outcomes[id] == "ok")])
    assert db.check() == []


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
def test_a_file_displaced_during_the_commit_is_noticed(db, path, suffix):
    engine, session = db._core.engine, db.create("a")
    session.append(1)
    writer = engine.writer.connection
    writer.driver.set_trace_callback(lambda sql: sql == "COMMIT" and replace_with_a_copy(f"{path}{suffix}"))
    with pytest.raises(StorageError, match="deleted or replaced"):
        session.append(2)


def test_a_write_under_way_adds_nothing_to_the_log_of_a_database_that_has_been_replaced(db, path):
    session = db.create("a")
    size = os.path.getsize(f"{path}-wal")
    writer = db._core.engine.writer.connection
    writer.driver.set_trace_callback(lambda sql: sql == "BEGIN IMMEDIATE" and replace_with_a_copy(path))
    with pytest.raises(StorageError, match="deleted or replaced"):
        session.append(1)
    assert os.path.getsize(f"{path}-wal") == size


def test_a_database_that_takes_an_open_ones_place_is_not_mixed_with_its_log(db, connect, crew, path, tmp_path):
    db.create("of the backup")
    db.backup(tmp_path / "backup.db")
    db.close()
    early = crew.ready(WRITER)
    assert early.ask("of the original") == "ok"
    os.rename(path, original := path.with_name("original.db"))
    with connect(tmp_path / "backup.db") as backup:
        backup.create("also of the backup")
    os.rename(tmp_path / "backup.db", path)
    assert early.ask("refused") == "StorageError"
    for either in (path, original):
        with pytest.raises(StorageError, match="close the store in every process"):
            connect(either)
    close(early)
    assert ids(connect().list()) == ["also of the backup", "of the backup"]
    (kept,) = path.parent.glob("state.db-wal-*")
    os.rename(kept, f"{original}-wal")
    assert ids(connect(original).list()) == ["of the original", "of the backup"]


@pytest.mark.parametrize("whole_folder", [False, True])
def test_a_deleted_store_can_be_made_anew_while_the_old_one_is_open(db, connect, crew, path, whole_folder):
    db.close()
    early = crew.ready(WRITER)
    assert early.ask("old") == "ok"
    shutil.rmtree(path.parent) if whole_folder else path.unlink()
    late = crew.ready(WRITER)
    assert [late.ask("new"), early.ask("refused"), late.ask("newer")] == ["ok", "StorageError", "ok"]
    close(early)
    assert late.ask("newest") == "ok"
    late.kill()
    assert ids(connect().list()) == ["newest", "newer", "new"]


def test_the_log_of_a_database_that_was_moved_without_it_is_kept(db, connect, crew, path, tmp_path, caplog):
    db.close()
    writer = crew.ready(WRITER)
    assert writer.ask("only in the log") == "ok"
    writer.kill()
    os.rename(path, tmp_path / "moved.db")
    assert connect().list() == []
    (kept,) = path.parent.glob("state.db-wal-*")
    assert str(kept) in caplog.text
    os.rename(kept, tmp_path / "moved.db-wal")
    assert ids(connect(tmp_path / "moved.db").list()) == ["only in the log"]


def test_a_process_that_has_dropped_its_locks_keeps_what_it_wrote_from_being_mixed_up(db, connect, crew, path):
    db.close()
    drop_locks = "open(path).close(); open(path + '-shm').close()"  # recent SQLites look at both
    careless = crew.ready(WRITER.replace("db.create(id)", f"db.create(id); {drop_locks}; db.get(id)"))
    assert careless.ask("first") == "ok"
    connect().close()  # takes itself for the last, and deletes the log
    with pytest.raises(StorageError, match="close the store in every process"):
        connect()
    assert careless.ask("refused") == "StorageError"
    close(careless)
    assert ids(connect().list()) == ["first"]


def test_a_store_on_a_read_only_mount_refuses_writes_and_its_backup_can_be_read(db, crew, path):
    db.create("a")
    db.backup(path.with_name("backup.db"))
    db.close()
    mount = ("sh", "-c", 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"', path.parent)
    child = crew.start(
        """
        backup = sessiondb.connect(os.path.join(os.path.dirname(path), "backup.db"))
        say([outcome(lambda: connect().create("b")), outcome(lambda: backup.create("b")), backup.get("a").id])
        say(outcome(lambda: sessiondb.connect(path + "-another")))
    """,
        under=(*unshare("--mount"), *mount),
    )
    assert child.hear() == ["StorageError", "StorageError", "a"]
    assert child.hear() == "StorageError"


def test_a_reader_of_a_restored_backup_does_not_hold_others_to_files_that_it_has_not_opened(db, connect, path):
    db.backup(backup := path.with_name("backup.db"))
    db.close()
    connect(readonly=True).close()  # which leaves an empty log, and its index
    os.replace(backup, path)
    idle = connect()
    with open(f"{path}-wal"):  # so that the next log gets another inode
        for id in "ab":
            with connect() as writer:
                writer.create(id)
    idle.create("c")
