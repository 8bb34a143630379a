"""delete, prune, check, backup and migrate."""

import os
import signal
import subprocess

import pytest

from sessiondb import ProcessId, PruneReport
from sessiondb.engine import migrate, versions
from tests.support import by_hand, bytes_on_disk, ids
from tests.support.cli import COMMAND, call


def test_delete_removes_that_session_and_nothing_else(path, db, dead):
    db.create("a"), db.create("a", scope="s"), db.create("gone", owner=dead)
    assert call(path, "delete", "a", "--scope", "s") == (0, "", "")
    assert [(session.scope, session.id) for session in db.list(dead=True)] == [("", "gone"), ("", "a")]


def test_delete_refuses_a_claimed_session_and_names_the_holder(path, db):
    with db.open("a", create=True):
        assert f"process {os.getpid()}" in call(path, "delete", "a").error(75)
    assert db.get("a")


def test_prune_says_what_went_and_what_it_kept_as_unknown(path, db, dead, crew):
    db.create("gone", scope="s", owner=dead), db.create("far", owner=ProcessId(1)), db.create("plain")
    crew.ready("db = connect(); held = db.claim('lost'), db.claim('unseen'); say(); hear()").kill()
    elsewhere = "checksum = NULL, holder_host = 'far', presence_inode = '0', presence_byte = 0"
    by_hand(path, f"UPDATE claims SET {elsewhere} WHERE id = 'unseen'")
    planned = call(path, "prune", "--dry-run").out.splitlines()
    done = call(path, "prune").out.splitlines()
    assert done == [
        "Removed session 'gone' in scope 's'",
        "Removed claim 'lost'",
        "Kept session 'far': its owner is UNKNOWN",
        "Kept claim 'unseen': its holder is UNKNOWN",
        "Removed 1 session and 1 claim.",
        "Scrubbed: no deleted content remains in the store.",
    ]
    assert planned == [line.replace("Removed", "Would remove").replace("Kept", "Would keep") for line in done[:-1]]
    assert ids(db.list(dead=True)) == ["plain", "far"]


@pytest.mark.parametrize(
    ("options", "removed"),
    [
        ([], ""),
        (["--older-than", "2w"], ""),
        (["--older-than", "1w"], "ab"),
        (["--older-than", "9.5d", "--keep-latest", "0"], "abcz"),
        (["--older-than", "239h", "--keep-latest", "2"], "a"),
        (["--older-than", "14401m"], ""),
        (["--older-than", "0s", "--keep-latest", "0", "--scope", "s"], "z"),
    ],
)
def test_prune_removes_idle_sessions_only_as_told(path, connect, clock, options, removed):
    clock.now -= 10 * 86_400
    db = connect(clock=clock)
    db.create("a"), db.create("b"), db.create("c"), db.create("z", scope="s")
    report = call(path, "prune", "--json", *options).json
    assert tuple(report) == PruneReport._fields
    assert [id for _, id in report["sessions"]] == list(removed)
    assert set(ids(db.list())) == set("abcz") - set(removed)


def test_a_large_file_is_scrubbed_only_when_asked_and_prune_says_which(path, db, monkeypatch):
    monkeypatch.setattr("sessiondb.core.explicit_prune._LARGEST_REWRITE", 0)
    db.create("a", data={"secret": "swordfish"}).delete()
    assert "with --scrub" in call(path, "prune").out
    assert "Scrubbed:" in call(path, "prune", "--scrub").out
    assert b"swordfish" not in bytes_on_disk(path.parent)


@pytest.mark.posix_only("Windows sends no signal to one process")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_watch_reports_each_death_and_ends_cleanly(path, db, crew, ending):
    owner = crew.sleeper()
    db.create("a", owner=owner.pid)
    watch = crew.command([*COMMAND, "--db", path, "prune", "--json", "--watch", "0.02"], stderr=subprocess.STDOUT)
    assert watch.hear()["sessions"] == []
    owner.kill()
    assert watch.hear()["sessions"] == [["", "a"]]
    watch.process.send_signal(ending)
    assert watch.process.stdout.read() == ""
    watch.finish()


@pytest.mark.posix_only("Windows sends no signal to one process")
def test_watch_does_not_sleep_through_a_signal(path, db, crew):
    watch = crew.command([*COMMAND, "--db", path, "prune", "--json", "--watch", "3600"])
    watch.hear()
    watch.process.terminate()
    assert watch.process.wait(30) == 0


def test_watch_survives_a_busy_store(path, db, dead, crew):
    db.create("a", owner=dead)
    with db.transaction():
        watch = crew.command([*COMMAND, "--db", path, "prune", "--json", "--watch", "0.02"], stderr=subprocess.STDOUT)
        assert "put off until the next" in watch.process.stdout.readline()
    assert watch.hear()["sessions"] == [["", "a"]]


def test_check_lists_damage_and_fails(path, db):
    db.create("a"), db.create("b")
    assert call(path, "check") == (0, "No damage found.\n", "")
    by_hand(path, "UPDATE session_data SET data = '{'")
    outcome = call(path, "check")
    assert "2 problems" in outcome.error(1)
    assert outcome.out.splitlines() == db.check()


def test_backup_makes_a_store_and_never_overwrites(path, db, connect, tmp_path):
    db.create("a")
    assert call(path, "backup", tmp_path / "copy.db") == (0, "", "")
    db.create("b")
    assert "exists" in call(path, "backup", tmp_path / "copy.db").error(1)
    assert ids(connect(tmp_path / "copy.db").list()) == ["a"]


def test_migrate_creates_a_store_only_when_asked(path):
    assert "--create" in call(path, "migrate").error(3)
    assert call(path, "migrate", "--create").out == f"{path} was created with schema {versions.HEAD}.\n"
    assert "is up to date" in call(path, "migrate").out


def test_migrate_upgrades_the_older_schema_that_other_commands_refuse(path, db, monkeypatch):
    db.create("a")
    db.close()
    by_hand(path, "UPDATE alembic_version SET version_num = 'old'")
    stamp = f"UPDATE alembic_version SET version_num = '{versions.HEAD}'"
    monkeypatch.setattr(versions, "REVISIONS", ("old", *versions.REVISIONS))
    monkeypatch.setattr(migrate, "upgrade", lambda bound: bound.exec_driver_sql(stamp))
    for command in (["list"], ["search", "a"], ["delete", "a"], ["prune"]):
        assert "run `sessiondb migrate`" in call(path, *command).error(1)
    assert "was migrated to" in call(path, "migrate").out
    assert call(path, "show", "a").status == 0


def test_migrate_refuses_a_newer_schema(path, db):
    by_hand(path, "UPDATE alembic_version SET version_num = '9999'")
    assert "upgrade sessiondb" in call(path, "migrate").error(1)
