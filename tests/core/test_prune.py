import itertools
import logging
import os
import random
import re
from dataclasses import replace
from datetime import timedelta

import pytest

from sessiondb import BusyError, ClaimedError, ExistsError, NotFoundError, ProcessId
from sessiondb.core.prune.sweep import Sweep
from sessiondb.engine.sqlite.connection import SqliteConnection
from sessiondb.rows import sessions
from tests.support import by_hand, bytes_on_disk, ids

pytestmark = pytest.mark.every_engine

DAY = 86400


def fill(db, count, prefix, **options):
    with db.transaction():
        for n in range(count):
            db.create(f"{prefix}{n}", **options)


def after_judging(monkeypatch, action):
    """Runs `action` between prune's reading of the sessions and its deleting them."""
    sweep = Sweep.sessions
    monkeypatch.setattr(Sweep, "sessions", lambda self, rows: (action(), sweep(self, rows)))


def test_a_dead_owners_session_is_absent_and_its_name_free(db, crew):
    owner = crew.sleeper()
    db.create("older")
    old = db.create("a", owner=owner.pid)
    old.pages["p"] = 1
    owner.kill()
    assert (db.get("a"), ids(db.list()), db.latest().id) == (None, ["older"], "older")
    with pytest.raises(NotFoundError):
        db.open("a")
    assert ids(db.list(dead=True)) == ["a", "older"]
    new = db.create("a")
    assert (new.uid != old.uid, dict(new.pages)) == (True, {})


def test_reading_never_writes(connect, path, dead):
    connect().create("a", owner=dead)
    db, before = connect(auto_prune=True), bytes_on_disk(path, path.with_name("state.db-wal"))
    db.get("a"), db.list(), db.latest(), db.claims(), db.stats(), db.check(), db.prune(dry_run=True)
    assert bytes_on_disk(path, path.with_name("state.db-wal")) == before


def test_a_live_claim_outranks_a_dead_owner(db, dead):
    db.create("a", owner=dead)
    with db.claim("a", if_free=True) as claim:
        assert db.prune(older_than=timedelta(0), keep_latest=0).sessions == []
        with pytest.raises(ExistsError):
            db.create("a")
        with pytest.raises(ClaimedError):
            db.delete("a")
        assert claim.publish({"new": True}).data == db.get("a").data


def test_prune_removes_the_dead_and_says_what_it_kept_in_doubt(db, crew, dead, path):
    db.create("dead", owner=dead).pages["p"] = 1
    db.create("dead", scope="other", owner=dead)
    db.create("alive", owner=os.getpid())
    db.create("unknown", owner=replace(dead, host="elsewhere"))
    crew.ready("db = connect(); held = db.open('held', create=True), db.claim('far'); say(); hear()").kill()
    elsewhere = "checksum = NULL, holder_host = 'far', presence_inode = '0', presence_byte = 0"
    by_hand(path, f"UPDATE claims SET {elsewhere} WHERE id = 'far'")
    expected = ([("", "dead")], [("", "held")], 0, 0, True, [("", "unknown")], [("", "far")], 0, {})
    assert db.prune(scope="", dry_run=True)._replace(scrubbed=True) == expected
    assert db.prune(scope="") == expected
    assert ids(db.list(dead=True)) == ["held", "unknown", "alive", "dead"]
    assert (ids(db.claims()), db.stats().pages) == (["far"], 0)


def test_a_second_prune_changes_nothing(db, dead, path):
    fill(db, 20, "dead", owner=dead)
    fill(db, 3, "idle")
    db.prune(older_than=timedelta(0))
    before = bytes_on_disk(path)
    assert db.prune(older_than=timedelta(0)) == ([], [], 0, 0, True, [], [], 0, {"latest": 1})
    assert bytes_on_disk(path) == before


def test_idle_sessions_go_but_for_the_claimed_the_owned_and_the_newest(connect, clock, dead):
    db = connect(clock=clock)
    db.create("claimed")
    db.create("alive", owner=os.getpid())
    db.create("unknown", owner=ProcessId(1))
    db.create("written")
    for scope in ("", "other"):
        fill(db, 3, "idle", scope=scope)
    db.create("dead", scope="other", owner=dead)  # the newest, but it does not count as one
    clock.now += 31 * DAY
    db.get("written").pages["p"] = 1
    with db.open("claimed"):
        assert db.prune().sessions == [("other", "dead")]
        db.create("dead", scope="other", owner=dead)
        planned = db.prune(older_than=timedelta(30), keep_latest=2, dry_run=True).sessions
        assert db.prune(older_than=timedelta(30), keep_latest=2).sessions == planned
    assert planned == [("", "idle0"), ("", "idle1"), ("other", "idle0"), ("other", "dead")]
    assert db.prune(older_than=timedelta.max, keep_latest=0).sessions == []


def test_what_changed_after_it_was_judged_survives(db, connect, dead, monkeypatch):
    other, held = connect(), []
    db.create("relaunched", owner=dead)
    db.create("claimed", owner=dead)
    for name in ("written", "now newest", "deleted"):
        db.create(name, scope=name[0] if name == "written" else "s")

    def race():
        other.create("relaunched")
        held.append(other.claim("claimed"))
        other.get("written", scope="w").pages["p"] = 1
        other.create("newer", scope="w")
        other.delete("deleted", scope="s")
        monkeypatch.undo()

    after_judging(monkeypatch, race)
    assert db.prune(older_than=timedelta(0)).sessions == []
    assert sorted(ids(db.list(dead=True))) == ["claimed", "newer", "now newest", "relaunched", "written"]
    held[0].release()


def test_a_claim_taken_after_its_predecessor_was_judged_survives(db, crew, connect, monkeypatch):
    crew.ready("claim = connect().claim('a'); say(); hear()").kill()
    other, held, delete_each = connect(), [], Sweep.delete_each

    def take_first(self, items, *how):
        monkeypatch.undo()
        held.append(other.claim("a"))
        return delete_each(self, items, *how)

    monkeypatch.setattr(Sweep, "delete_each", take_first)
    assert db.prune().claims == []
    with held[0] as claim:
        claim.publish()


def test_prune_works_in_batches_and_the_file_shrinks(db, dead, path, monkeypatch):
    fill(db, 1500, "dead", owner=dead, data={"filler": "x" * 4000})
    db.create("kept", data={"filler": "x" * 4000})
    transactions, delete = [], sessions.delete
    monkeypatch.setattr(sessions, "delete", lambda tx, row: transactions.append(tx) or delete(tx, row))
    monkeypatch.setattr("sessiondb.core.explicit_prune._LARGEST_REWRITE", 0)  # so that the batches alone must shrink it
    assert db.stats().file_bytes > 6_000_000
    assert len(db.prune().sessions) == 1500
    assert len(set(transactions)) >= 3
    assert path.stat().st_size < 200_000
    assert ids(db.list(dead=True)) == ["kept"]


def test_a_large_prune_gives_pages_back_as_it_goes(db, dead, path, monkeypatch):
    fill(db, 2000, "dead", owner=dead, data={"filler": "x" * 4000})
    whole, free = db.stats().file_bytes, []
    after_judging(monkeypatch, lambda: free.append(db.stats().free_bytes))
    db.prune()
    assert len(free) == 4 and max(free) < whole / 3


def test_after_a_scrub_deleted_content_is_in_no_byte(connect, path):
    # This much churn leaves copies of moved rows in the unused parts of pages, where secure_delete misses them.
    db, dice, live = connect(durability="normal"), random.Random(3), {}
    handles = [db.create(str(n)) for n in range(300)]
    with db.transaction():
        for step in range(6000):
            owner, name = dice.randrange(300), str(dice.randrange(5))
            handles[owner].pages[name] = f"MARK{step:06}" + "x" * dice.choice([dice.randrange(600)] * 30 + [9000])
            live[owner, name] = step
        for handle in handles[::2]:
            assert handle.delete()
    assert db.prune().scrubbed
    found = {int(mark) for mark in re.findall(rb"MARK(\d{6})", bytes_on_disk(path.parent))}
    assert found <= {step for (owner, _), step in live.items() if owner % 2}
    assert len(found) > 600


def test_a_reader_keeps_prune_from_scrubbing_and_it_says_so(db, crew, path):
    db.create("a", data={"text": "MARKER"})
    reader = crew.ready("db = connect()\nwith db.snapshot(): say(); hear()\nsay(); hear()")
    db.delete("a")
    assert not db.prune().scrubbed
    reader.ask()
    assert db.prune().scrubbed
    assert b"MARKER" not in bytes_on_disk(path.parent)


@pytest.mark.sqlite_only
def test_a_large_store_is_rewritten_only_when_asked(db):
    db.create("a").pages["large"] = bytes(17 * 1024 * 1024)
    assert not db.prune().scrubbed
    assert db.prune(scrub=True).scrubbed
    assert db.prune().scrubbed
    db.create("b").delete()
    assert not db.prune().scrubbed


def test_prune_in_a_transaction_rolls_back_with_it(db, dead):
    db.create("a", owner=dead)
    with pytest.raises(KeyError), db.transaction():
        assert db.prune().sessions == [("", "a")]
        raise KeyError
    assert ids(db.list(dead=True)) == ["a"]


def test_writers_share_one_automatic_pass_a_minute(db, connect, clock, dead):
    one, other = (connect(auto_prune=True, clock=clock) for _ in range(2))
    for step, writer, remaining in [
        (0, one, 0),
        (30, other, 1),
        (29, one, 2),
        (2, other, 0),
        (1, one, 1),
        (-999, one, 0),
    ]:
        db.create(owner=dead)
        clock.now += step
        writer.create()
        assert len(db.list(dead=True)) - len(db.list()) == remaining


def test_the_automatic_pass_is_bounded_and_gets_past_the_living(db, connect, clock, dead):
    fill(db, 600, "alive", owner=os.getpid())
    fill(db, 700, "dead", owner=dead)
    writer, counts = connect(auto_prune=True, clock=clock), []
    for _ in range(3):
        writer.delete("nothing")
        counts.append(db.stats().sessions)
        clock.now += 60
    assert counts == [1300, 900, 600]


@pytest.mark.sqlite_only
def test_the_automatic_pass_collects_entries_at_a_cost_that_does_not_grow_with_the_store(
    db, connect, clock, monkeypatch
):
    monkeypatch.setattr("sessiondb.core.prune.automatic._ROWS_SCANNED", 20)
    monkeypatch.setattr("sessiondb.core.prune.sweep._LARGEST_CHECKED", 1024)  # the pass's other bound
    writer, query, costs = connect(auto_prune=True, clock=clock), SqliteConnection.query, []

    def counted(connection, *arguments):
        connection.driver.set_progress_handler(lambda: steps.append(1), 1)
        return query(connection, *arguments)

    for size in (30, 300):
        with db.transaction():
            for n in range(size):
                db.create(f"{size}-{n}").append("x")
        steps, before = [], db.stats().entries
        clock.now += 60
        with monkeypatch.context() as patch:
            patch.setattr(SqliteConnection, "query", counted)
            writer.delete(f"{size}-0")
        costs.append(len(steps))
        assert db.stats().entries == before - 1
    assert 0 < costs[1] < 1.2 * costs[0]


def test_the_automatic_pass_follows_the_commit_and_passes_readers_by(db, connect, crew, dead):
    db.create("dead", owner=dead)
    crew.ready("db = connect()\nwith db.snapshot(): say(); hear()")
    writer = connect(auto_prune=True, timeout=1000)
    with writer.transaction():
        writer.create("a")
        assert ids(writer.list(dead=True)) == ["a", "dead"]
    assert ids(db.list(dead=True)) == ["a"]


def test_a_failing_automatic_pass_does_not_fail_the_write(db, connect, dead, path, caplog):
    db.create("dead", owner=dead)
    by_hand(path, "CREATE TRIGGER refuse BEFORE DELETE ON sessions BEGIN SELECT raise(ABORT, 'no'); END")
    with caplog.at_level(logging.WARNING, "sessiondb"):
        connect(auto_prune=True).create("a")
    assert ids(db.list(dead=True)) == ["a", "dead"]
    assert "automatic prune" in caplog.text


@pytest.mark.parametrize("removed", [2, 25])
def test_a_prune_that_fails_midway_names_what_it_had_removed(db, connect, crew, dead, monkeypatch, caplog, removed):
    fill(db, 30, "dead", owner=dead)
    writer = crew.ready("db = connect(); say(); hear()\nwith db.transaction(): say(); hear()")
    hasty, batches = connect(timeout=0.05), itertools.count()
    write = hasty._core.engine.write

    def write_until_blocked(*given, **options):
        if next(batches) == removed:
            writer.ask()
        return write(*given, **options)

    monkeypatch.setattr("sessiondb.core.prune.sweep._SECONDS_PER_BATCH", -1)  # a row a batch
    monkeypatch.setattr(hasty._core.engine, "write", write_until_blocked)
    with pytest.raises(BusyError, match=r"prune had removed session .*dead0.*another writer") as raised:
        hasty.prune()
    gone = {f"dead{n}" for n in range(30)} - set(ids(db.list(dead=True)))
    assert len(gone) == removed
    assert set(re.findall(r"\bdead\d+", str(raised.value) + caplog.text)) == gone
    assert ("5 more" in str(raised.value)) == (removed == 25)


def test_an_interrupted_prune_names_what_it_had_removed(db, dead, monkeypatch):
    db.create("a", owner=dead).extend([1, 2])

    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(db._core.engine, "shrink", interrupt)
    with pytest.raises(KeyboardInterrupt, match=r"prune had removed session .*a.*, entries \(2\)"):
        db.prune()


def test_an_unknown_owners_session_is_present_and_its_name_taken(db, dead):
    session = db.create("a", owner=replace(dead, host="elsewhere"))
    assert (ids(db.list()), db.draft().save().pruned) == (["a"], [])
    assert db.get("a") is not None
    with pytest.raises(ExistsError):
        db.create("a")
    session.refresh()
