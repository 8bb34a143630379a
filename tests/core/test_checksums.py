"""Damage that leaves a valid value behind is noticed, and no prune acts on it."""

import os
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

import sessiondb
from sessiondb import ClaimedError, CorruptError, Policy, formats
from sessiondb.core.prune import automatic, sweep
from sessiondb.engine.sqlite.pool import PAGE_BYTES
from sessiondb.rows import backlog, checksums
from tests.support import by_hand, forget_checksums, ids
from tests.support.cli import call
from tests.support.crossings.files import CLAUDE, SECRETS, Files

pytestmark = pytest.mark.every_engine

DAY = 86400
IDLE = {"older_than": timedelta(days=5)}


@pytest.fixture
def db(db, connect, clock, monkeypatch):
    """Two like sessions, now idle. The store is taken to be too large for a prune to look through first."""
    monkeypatch.setattr(sweep, "_LARGEST_CHECKED", 0)
    monkeypatch.setattr(automatic, "_ROWS_SCANNED", 1)
    db.close()
    db = connect(clock=clock)
    for id in "ab":
        session = db.create(id, data={"owed": "pay 100"}, labels={"pinned": "", "user": "u1"})
        session.pages["p"] = "pay 100"
        session.extend(["first", "pay 100", "last"])
    clock.now += 10 * DAY
    return db


def flip(db, path, tree, found, offset, bit):
    """Closes the store, and flips bits so far from `found` in that table or index, or with None from its start."""
    [(root,)] = by_hand(path, "SELECT rootpage FROM sqlite_master WHERE name = ?", tree)
    db.close()
    content, start = bytearray(path.read_bytes()), (root - 1) * PAGE_BYTES
    content[(content.index(found, start, start + PAGE_BYTES) if found else start) + offset] ^= bit
    path.write_bytes(content)


def test_the_checksum_is_a_format():
    assert checksums.of((7, "é", None, b"\xff", -3, True, "木")) == 1732056069


@pytest.mark.parametrize(("damage", "read", "problem"), [
    ("session_data SET data = replace(data, '1', '9')", lambda db: db.get("a"), "the data of session 'a'"),
    ("pages SET value = replace(value, '1', '9')", lambda db: db.get("a").pages["p"], "page 'p' of session 'a'"),
    ("pages SET value = replace(value, '1', '9')", lambda db: dict(db.get("a").pages.items()), "page 'p'"),
    ("pages SET name = 'q'", lambda db: db.get("a").pages["q"], "page 'q' of session 'a'"),
    ("entries SET value = replace(value, '1', '9')", lambda db: list(db.get("a").entries()), "entry '00000002"),
    ("entries SET value = replace(value, '1', '9')", lambda db: db.get("a").tail(2), "entry '00000002"),
    ("entries SET created_at = created_at + 1", lambda db: db.get("a").pop(), "entry '0000000"),
    ("entries SET kind = 'other'", lambda db: list(db.get("a").entries()), "entry '0000000"),
    ("labels SET value = 'u2'", lambda db: db.get("a").labels, "a label of session 'a'"),
    ("branches SET tip = tip - 1", lambda db: list(db.get("a").entries()), "a branch of session 'a'"),
    ("branches SET tip = tip - 1", lambda db: db.get("a").append("more"), "a branch of session 'a'"),
    ("branches SET name = 'maim'", lambda db: list(db.get("a").entries()), "a branch of session 'a'"),
    ("branches SET name = 'maim'", lambda db: db.get("a").tail(), "a branch of session 'a'"),
    ("branches SET name = 'maim'", lambda db: list(db.get("a").follow(timeout=0)), "a branch of session 'a'"),
    ("branches SET name = 'maim'", lambda db: db.get("a").count(), "a branch of session 'a'"),
    ("branches SET name = 'maim'", lambda db: db.get("a").append("anew"), "a branch of session 'a'"),
    ("sessions SET updated_at = updated_at + 1", lambda db: db.get("a"), "the row of session 'a'"),
    ("sessions SET parent = 'c'", lambda db: db.open("a"), "the row of session 'a'"),
    ("sessions SET protocol = 1", lambda db: db.list()[0].protocol, "the row of session 'a'"),
])  # fmt: skip
def test_another_valid_value_raises_where_it_is_read_and_check_names_it(db, target, damage, read, problem):
    by_hand(target, f"UPDATE {damage}")
    with pytest.raises(CorruptError):
        read(db)
    assert any(found.startswith(problem) for found in db.check())


@pytest.mark.parametrize("table", ["session_data", "pages"])
def test_a_sound_row_of_another_session_is_damage(db, target, table):
    by_hand(target, f"DELETE FROM {table} WHERE session_key = 1")
    by_hand(target, f"UPDATE {table} SET session_key = 1")
    with pytest.raises(CorruptError):
        db.get("a").pages["p"]


def test_later_writes_do_not_make_a_damaged_row_sound(db, target):
    session = db.get("a")
    by_hand(target, "UPDATE sessions SET created_at = 5, updated_at = 6, last_seq = 9 WHERE id = 'a'")
    by_hand(target, "UPDATE pages SET value = '900' WHERE session_key = 2")
    session.append("more")
    session.label({"title": "t", "user": None})
    session.set_branch("main", None)
    session.set_protocol(3)
    db.get("b").fork("c").close()
    assert db.check() == [
        f"{what} is damaged"
        for what in ("the row of session 'a'", "page 'p' of session 'b'", "page 'p' of session 'c'")
    ]


@pytest.mark.parametrize("damage", [
    "UPDATE labels SET name = 'qinned' WHERE name = 'pinned' AND session_key = 1",
    "UPDATE labels SET session_key = 2, name = 'x' WHERE name = 'pinned' AND session_key = 1",
    "DELETE FROM labels WHERE name = 'pinned' AND session_key = 1",
])  # fmt: skip
@pytest.mark.parametrize("how", [IDLE, {"max_bytes": 0}])
def test_a_session_whose_pin_is_damaged_or_missing_stays(db, target, damage, how, caplog):
    by_hand(target, damage)
    report = db.prune(**how)
    assert report.sessions == [] and report.spared["damaged"] and "'a' was kept" in caplog.text


def test_recover_is_advised_only_for_a_sqlite_file(db, target):
    by_hand(target, "UPDATE sessions SET parent = 'c'")
    advice = "restore a backup, or if the store is a SQLite file save the rest with `sessiondb recover"
    with pytest.raises(CorruptError, match=advice):
        db.get("a")
    assert advice in call(target, "check").error(1)


def test_a_damaged_time_or_owner_is_no_ground_for_any_removal(db, connect, target, clock):
    db.create("recent")
    db.create("owned", owner=os.getpid())
    by_hand(target, "UPDATE sessions SET updated_at = 1 WHERE id = 'recent'")
    by_hand(target, "UPDATE sessions SET owner_started = owner_started + 1 WHERE id = 'owned'")
    connect(auto_prune=True, clock=clock).create("another")
    assert db.prune(**IDLE).spared == {"damaged": 2, "pinned": 2}
    for take_its_name in (lambda: db.create("owned"), lambda: db.move("another", to_id="owned")):
        with pytest.raises((CorruptError, sessiondb.ExistsError)):
            take_its_name()
    assert sorted(ids(db.list())) == ["a", "another", "b", "owned", "recent"]


def test_a_damaged_session_takes_no_place_among_the_latest(db, target):
    db.get("a").label({"pinned": None})
    by_hand(target, "UPDATE sessions SET write_order = write_order + 1 WHERE id = 'b'")
    assert db.prune(**IDLE, keep_latest=1).sessions == []


def test_a_damaged_size_makes_no_room(db, target):
    db.get("a").label({"pinned": None})
    by_hand(target, "UPDATE entries SET size = 1000000 WHERE family = 2")
    assert db.prune(max_bytes=1000).sessions == []


@pytest.mark.parametrize("damage", ["id = 'c'", "holder_started = holder_started + 1", "expires_at = 1"])
def test_a_damaged_claim_keeps_its_session_until_it_is_deleted_by_hand(db, connect, target, clock, damage):
    db.get("a").label({"pinned": None})
    other = connect(clock=clock)
    with db.claim("a", lease=DAY):
        by_hand(target, f"UPDATE claims SET {damage}")
        report = other.prune(**IDLE)
        assert (report.sessions, report.claims, len(report.unknown_claims)) == ([], [], 1)
        with pytest.raises(ClaimedError, match="damaged"):
            other.claim(report.unknown_claims[0][1])
        by_hand(target, "DELETE FROM claims")
        assert other.prune(**IDLE).sessions == [("", "a")]


@pytest.mark.parametrize("damage", ["DELETE FROM branches", "UPDATE branches SET tip = tip - 1"])
def test_entries_stay_when_a_tip_is_damaged_or_missing(db, connect, target, damage):
    db.get("a").pop()
    by_hand(target, damage)
    connect(auto_prune=True).create()
    assert (db.prune().entries, db.stats().entries) == (0, 6)


def test_entries_stay_when_an_old_fork_is_cut_off_from_its_family(db, connect, target):
    db.get("b").fork("fork").close()
    db.delete("b")
    db.create("newer").append(1)
    by_hand(target, "UPDATE sessions SET family = NULL")
    connect(auto_prune=True).create()
    assert db.stats().entries == 7


def test_what_a_session_had_stays_when_damage_has_taken_its_row(db, connect, path):
    db.get("b").pop()
    flip(db, path, "sessions", None, 4, 3)  # two rows become one
    (db := connect(auto_prune=True)).claim("x").release()
    with pytest.raises(CorruptError, match="nothing was pruned"):
        db.prune()
    assert by_hand(path, "SELECT count(*) FROM entries") == [(6,)]


@pytest.mark.parametrize("table", ["session_data", "pages", "labels", "branches"])
def test_a_row_that_damage_has_given_to_no_session_stays(db, path, table):
    by_hand(path, f"UPDATE {table} SET session_key = 9 WHERE session_key = 1")
    db.prune()
    assert by_hand(path, f"SELECT 1 FROM {table} WHERE session_key = 9")
    assert db.check()[-1] == "rows remain of 1 session(s) deleted or lost"


@pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 33), reason="it cannot check one table")
def test_a_session_stays_when_damage_has_taken_its_claim(db, connect, crew, path, dead):
    db.create("held", owner=dead)
    crew.ready("claim = connect(auto_prune=False).claim('held'); say(); hear()").kill()
    by_hand(path, "PRAGMA wal_checkpoint(TRUNCATE)")
    flip(db, path, "claims", None, 4, 1)
    (db := connect(auto_prune=True)).create()
    assert db.get("held", dead=True)


def test_a_directory_stays_when_its_mark_is_damaged_or_the_index_has_lost_its_session(db, connect, path, clock):
    folders = [db.directory("lasting"), db.directory("b", temporary=True)]
    for folder in [*folders, db.directory("unused", temporary=True)]:
        (folder / "file").touch()
    by_hand(path, "UPDATE temporary_directories SET id = 'lasting' WHERE id = 'unused'")
    flip(db, path, "sqlite_autoindex_sessions_1", b"b", 0, 1)
    clock.now += 10 * DAY
    connect(auto_prune=True, clock=clock).claim("x").release()
    assert all((folder / "file").exists() for folder in folders)


@pytest.mark.parametrize("damage", ["UPDATE sources SET is_archive = false", "DELETE FROM sources"])
def test_an_archive_stays_when_its_source_is_damaged_or_missing(db, connect, target, tmp_path, damage):
    (files := Files(tmp_path / "tools")).begin(CLAUDE, "hello")
    formats.import_files(db, files.folder)
    by_hand(target, damage)
    assert db.prune(max_bytes=0).sessions == []
    assert "the source of session" in db.check()[0]
    if not isinstance(target, str):
        db.close()
        formats.recover(target, tmp_path / "new.db")
        assert connect(tmp_path / "new.db").prune(max_bytes=0).sessions == []


def test_recover_leaves_out_what_fails_and_pins_what_may_have_been_pinned(db, connect, path):
    for table in ("pages", "entries"):
        by_hand(path, f"UPDATE {table} SET value = replace(value, '1', '9')")
    by_hand(path, "UPDATE session_data SET data = replace(data, '1', '9')")
    by_hand(path, "DELETE FROM labels WHERE name = 'pinned'")
    db.close()
    losses = formats.recover(path, new := path.with_name("new.db")).losses
    assert b"pay 900" not in new.read_bytes()
    assert [loss.cause for loss in losses if loss.session == ("", "a")] == [
        "its data is lost",
        "some of its labels may be lost; it is now pinned",
        "page 'p' is lost",
        "branch 'main' lacks 1 of its 3 entries; what is left is on branch recovered-1",
    ]
    assert connect(new).prune(max_bytes=0).sessions == []


def test_the_command_lists_a_damaged_session_and_says_so(db, target):
    by_hand(target, "UPDATE sessions SET protocol = 1 WHERE id = 'a'")
    by_hand(target, "DELETE FROM labels WHERE session_key = 2")
    result = call(target, "list")
    assert [line.split()[0] for line in result.out.splitlines()] == ["ID", "b", "a"]
    assert result.status == 1 and "damage in session 'b', session 'a'" in result.err


def test_a_name_that_is_no_longer_text_hides_no_other_session(db, path):
    by_hand(path, "UPDATE sessions SET id = CAST(x'e1' AS TEXT) WHERE id = 'a'")
    result = call(path, "list")
    assert (result.status, len(result.out.splitlines())) == (1, 3)


def test_a_change_by_hand_stands_if_it_clears_the_checksum(db, target):
    by_hand(target, "UPDATE pages SET value = '900', checksum = NULL")
    by_hand(target, "UPDATE sessions SET protocol = 2, checksum = NULL")
    db.get("a").append("more")
    assert (db.get("a", protocol=2).pages["p"], db.check()) == (900, [])


def test_every_write_leaves_checksums_that_hold(db, target, tmp_path):
    files = Files(tmp_path / "tools")
    files.begin(CLAUDE, "hello", SECRETS["github-token"])
    formats.import_files(db, files.folder)
    db.list(labels={"tool": sessiondb.ANY})[0].label({"title": "mine"})
    session = db.get("a")
    session.pages.update(secret=SECRETS["github-token"], raw=b"\xff")
    session.set_branch("main", session.append(b"raw").parent)
    session.fork("fork").close()
    db.redact(Policy(secrets=True))
    db.directory("a", temporary=True)
    db.move("a", to_id="moved")
    with db.claim("held", lease=DAY):
        assert db.check() == []
        for table in checksums.TABLES:
            counts = by_hand(target, f"SELECT count(*), count(checksum) FROM {table.name}")
            assert counts[0][0] == counts[0][1] > 0, table.name


def test_older_rows_get_checksums_in_steps_between_other_writes(db, connect, target, clock, monkeypatch):
    monkeypatch.setattr(backlog, "_SECONDS_PER_STEP", 0)
    forget_checksums(target)
    left, writer = [db.stats().without_checksum], connect(auto_prune=True, clock=clock)
    for number in range(3):
        clock.now += 61
        writer.get("b").label({f"n{number}": ""})
        left.append(db.stats().without_checksum)
    assert left == [20, 19, 18, 17]
    db.get("a").fork("fork").close()
    db.prune()
    assert (db.stats().without_checksum, db.check(), by_hand(target, "SELECT * FROM checksum_backlog")) == (0, [], [])
    assert not any(by_hand(target, f"SELECT 1 FROM {t.name} WHERE checksum IS NULL") for t in checksums.TABLES)
    by_hand(target, "DELETE FROM labels WHERE session_key = 1")
    assert db.check() == ["a label of session 'a' is damaged"]


def test_a_damaged_key_ends_the_steps_and_fails_no_prune(db, path, caplog):
    forget_checksums(path)
    with closing(sqlite3.connect(path)) as shell, shell:
        shell.execute("UPDATE pages SET name = x'00ff'")
        shell.execute("INSERT INTO pages SELECT 1, 'q', 1, 1, '1', NULL, NULL")
    db.prune()
    assert "still without a checksum" in caplog.text
