"""`formats.recover` and `sessiondb recover`. The fault harness tries it on every kind of damage."""

import io
import os
import shutil
import subprocess
import sys

import pytest

from sessiondb import BusyError, CorruptError, ExistsError, InvalidInputError, NotFoundError, VersionError, formats
from sessiondb.engine.sqlite.pool import PAGE_BYTES
from sessiondb.transfer.recovery.remains import Remains
from tests.support import by_hand, grow, ids, said
from tests.support.cli import call
from tests.support.releases import first_release


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new.db"


@pytest.fixture
def recover(db, path, new, connect):
    """Closes the store, runs the statements on it, and returns the recovered store and its losses."""

    def recover(*statements):
        db.close()
        for sql in statements:
            by_hand(path, sql)
        before = path.read_bytes()
        losses = [str(loss) for loss in formats.recover(path, new).losses]
        assert path.read_bytes() == before
        recovered = connect(new)
        assert recovered.check() == []
        return recovered, losses

    return recover


def zero(path, number, size=PAGE_BYTES):
    with path.open("r+b") as file:
        file.seek((number - 1) * size)
        file.write(bytes(size))


def dumped(db):
    formats.dump(db, stream := io.BytesIO())
    return stream.getvalue()


def branches_of(session):
    return {name: "".join(said(session.entries(name))) for name in session.branches()}


def fill(db, sessions=150):
    """Enough that every table has more than one block."""
    with db.transaction():
        for number in range(sessions):
            session = db.create(f"chat-{number}", scope="s", data={"n": number}, labels={"title": f"Chat {number}"})
            added = session.extend({"text": "é" * size} for size in (1, 30, 2000, 5))
            session.pages.update(small=number, large=b"\1" * 3000)
            session.set_branch("main", added[1].id)
            session.append("again")


def test_a_sound_store_comes_out_the_same_without_what_was_deleted(db, recover):
    fill(db, 20)
    with db.get("chat-1", scope="s").fork("fork") as fork:
        fork.append(b"\0binary")
    db.delete("chat-2", scope="s")
    db.get("chat-3", scope="s").trim()
    before = dumped(db)
    recovered, losses = recover()
    assert (losses, dumped(recovered)) == ([], before)


def test_entries_beyond_a_gap_get_a_branch_of_their_own(db, recover):
    grow(chat := db.create("chat"), "abcdefgh")
    chat.fork("fork", at="b").close()
    recovered, losses = recover("DELETE FROM entries WHERE id = 'c'", "UPDATE entries SET value = '{' WHERE id = 'f'")
    assert branches_of(recovered.get("chat")) == {"main": "ab", "recovered-1": "de", "recovered-2": "gh"}
    assert branches_of(recovered.get("fork")) == {"main": "ab"}
    assert losses == [
        "session 'chat': branch 'main' lacks 2 of its 8 entries; what is left is on branches recovered-1, recovered-2"
    ]


def test_content_whose_row_is_gone_gets_a_session_of_its_own(db, recover):
    grow(chat := db.create("chat", data={"k": 1}, labels={"title": "Hi"}), "ab")
    chat.pages["p"] = 2
    recovered, [loss] = recover("DELETE FROM sessions")
    [session] = recovered.list()
    assert (session.data, session.labels, dict(session.pages)) == ({"k": 1}, {"title": "Hi"}, {"p": 2})
    assert branches_of(session) == {"main": "ab"}
    assert loss.startswith(f"session {session.id!r}: its own row is lost")


def test_entries_that_could_be_any_forks_go_to_none_of_them(db, recover):
    grow(chat := db.create("chat"), "a")
    with chat.fork("fork") as fork:
        grow(fork, "b")
    recovered, [its_loss, loss] = recover("DELETE FROM branches WHERE session_key = 2")
    assert its_loss == "session 'fork': some of its branches may be lost"
    [own] = [session for session in recovered.list() if session.id not in ("chat", "fork")]
    assert (branches_of(own), branches_of(recovered.get("chat"))) == ({"recovered-1": "ab"}, {"main": "a"})
    assert own.id in loss


def test_in_a_row_with_no_checksum_a_damaged_field_costs_only_itself(db, recover, dead):
    grow(db.create("chat", owner=dead), "abc")
    recovered, losses = recover(
        "UPDATE sessions SET checksum = NULL, owner_pid = 'x'",
        "UPDATE entries SET checksum = NULL, id = 'a' WHERE id = 'c'",
        "UPDATE entries SET checksum = NULL, created_at = x'00' WHERE id = 'b'",
    )
    assert (recovered.get("chat").owner, branches_of(recovered.get("chat"))) == (None, {"main": "abc"})
    assert losses == [
        "session 'chat': damaged, and replaced: its owner",
        "session 'chat': damaged, and replaced: the time, id of some entries",
    ]


@pytest.mark.parametrize(
    "tree", ["sqlite_master", "sessions", "session_data", "pages", "entries", "runs", "loose_tips", "entries_by_id"]
)
def test_what_lies_under_a_lost_block_is_found(db, path, recover, tree):
    fill(db)
    before = dumped(db)
    db.close()
    [(root,)] = by_hand(path, "SELECT rootpage FROM sqlite_master WHERE name = ?", tree) or [(1,)]
    assert path.read_bytes()[(root - 1) * PAGE_BYTES + 100 * (root == 1)] in (2, 5)  # it only points at others
    zero(path, root)
    recovered, losses = recover()
    assert (losses, dumped(recovered)) == ([], before)


def test_sessions_whose_rows_are_lost_keep_their_names_and_are_named(db, path, recover):
    fill(db)
    db.close()
    zero(
        path,
        path.read_bytes().index(b"schat-77" + by_hand(path, "SELECT uid FROM sessions")[77][0].encode()) // PAGE_BYTES
        + 1,
    )
    recovered, losses = recover()
    assert len(recovered.list(scope="s")) == 150
    assert said(recovered.get("chat-77", scope="s").entries(last=1)) == ["again"]
    assert any("'chat-77'" in loss and "own row is lost" in loss for loss in losses)


def test_commits_in_the_wal_count_and_damage_to_it_is_told(db, path, crew, new, connect):
    db.close()
    crew.ready("db = connect(); [db.create(id) for id in 'abc']; say(); hear()").kill()
    assert formats.recover(path, new) == (3, 0, [])
    wal = path.with_name("state.db-wal")
    content = bytearray(wal.read_bytes())
    content[len(content) // 2] ^= 1
    wal.write_bytes(content)
    [loss] = formats.recover(path, other := new.with_name("other.db")).losses
    assert ("write-ahead log" in str(loss), ids(connect(other).list())) == (True, ["a"])


def test_a_moved_session_finds_its_directory_once_the_new_store_is_in_place(db, path, new, recover, connect):
    db.create("a")
    (db.directory("a") / "file").write_bytes(b"x")
    db.move("a", to_id="b")
    recover()[0].close()
    os.replace(new, path)
    assert os.listdir(connect().directory("b")) == ["file"]


@pytest.mark.posix_only("the first release could not write on Windows")
def test_a_store_of_the_first_release_is_recovered_without_its_first_block(path, new, tmp_path, connect):
    code = "import sessiondb, sys\nwith sessiondb.connect(sys.argv[1]) as db: db.create('a').extend([*'xy'])"
    subprocess.run([sys.executable, "-c", code, path], cwd=first_release(tmp_path / "old"), check=True)
    zero(path, 1, 4096)
    formats.recover(path, new)
    assert said(connect(new).get("a").entries()) == ["x", "y"]


def test_what_cannot_be_recovered_is_refused_and_leaves_nothing(db, path, new, tmp_path, monkeypatch):
    def refused(error, words, source=path, target=new):
        with pytest.raises(error, match=words):
            formats.recover(source, target)
        assert not new.exists() and not list(tmp_path.glob(".sessiondb-*"))

    refused(InvalidInputError, "close that store")
    db.close()
    refused(NotFoundError, "no store", tmp_path / "missing.db")
    refused(InvalidInputError, "PostgreSQL", "postgresql:///x")
    for own in (path, f"{path}-wal"):
        refused(ExistsError, "another path", target=own)
    (tmp_path / "notes").write_bytes(b"some text\n" * 1000)
    by_hand(tmp_path / "other.db", "CREATE TABLE sessions AS SELECT 1")
    for name in ("notes", "other.db"):
        refused(CorruptError, "nothing of a store", tmp_path / name)
    shutil.copy(path, newer := tmp_path / "newer.db")
    by_hand(newer, "UPDATE alembic_version SET version_num = '9999'")
    refused(VersionError, "upgrade", newer)
    gather = Remains.gather
    monkeypatch.setattr(Remains, "gather", lambda self: (gather(self), os.utime(path, (1, 1))))
    refused(BusyError, "stop the programs")


def test_the_error_names_the_command_which_says_what_was_lost(db, path, new):
    grow(db.create("chat"), "abc")
    db.close()
    assert call(path, "recover", new) == (0, f"{new} has 1 session and 3 entries.\nNothing was lost.\n", "")
    new.unlink()
    by_hand(path, "DELETE FROM entries WHERE id = 'b'")
    for command in (["dump"], ["check"]):
        assert "`sessiondb recover NEW.db`" in call(path, *command).error(1)
    zero(path, 1)
    assert "`sessiondb recover NEW.db`" in call(path, "list").error(1)
    outcome = call(path, "recover", new)
    assert "something was lost" in outcome.error(1)
    assert outcome.out.startswith("session 'chat': branch 'main' lacks 1 of its 3 entries;")


def test_the_new_store_may_be_named_after_the_old(db, path):
    db.close()
    assert formats.recover(path, f"{path}-recovered") == (0, 0, [])
