"""Pins, and pruning for room."""

import os
from datetime import timedelta
from unittest import mock

import pytest

from sessiondb import ProcessId
from sessiondb.core.prune import room
from sessiondb.rows import listing
from tests.support import ids

pytestmark = pytest.mark.every_engine


def filled(db, id, **options):
    """Of 100 bytes, 2 of them its data."""
    (session := db.create(id, **options)).append(b"x" * 98)
    return session


def removed(report):
    return sorted(id for _, id in report.sessions)


@pytest.mark.parametrize("limit", [{"older_than": timedelta(0)}, {"max_bytes": 0}], ids=["age", "room"])
def test_what_is_pinned_owned_claimed_or_newest_is_spared(db, dead, limit):
    filled(db, "pinned", labels={"pinned": ""}), filled(db, "owned", owner=ProcessId.current())
    filled(db, "over", labels={"pinned": ""}, owner=dead)
    filled(db, "idle"), filled(db, "claimed"), filled(db, "newest")
    with db.open("claimed"):
        for report in (db.prune(**limit, dry_run=True), db.prune(**limit)):
            assert (removed(report), report.excess_bytes) == (["idle", "over"], 400 if "max_bytes" in limit else 0)


@pytest.mark.parametrize(("max_bytes", "gone"), [(300, []), (299, ["b"]), (200, ["b"]), (199, ["b", "c"])])
def test_the_longest_idle_go_until_the_scope_fits(db, max_bytes, gone):
    filled(db, "elsewhere", scope="s"), filled(db, "later", scope="s")
    first = db.create("a")
    filled(db, "b"), filled(db, "c"), first.append(b"x" * 98)
    report = db.prune(scope="", max_bytes=max_bytes)
    assert (removed(report), report.entries, report.excess_bytes) == (gone, len(gone), 0)


def test_shared_entries_count_once_and_are_freed_with_the_last_that_sees_them(db):
    filled(db, "a").fork("fork").close()
    filled(db, "b"), filled(db, "c")
    assert removed(db.prune(max_bytes=302)) == []
    assert removed(db.prune(max_bytes=300, dry_run=True)) == ["a"]
    assert removed(db.prune(max_bytes=299)) == ["a", "fork"]


@pytest.mark.parametrize("rescue", [lambda s: s.label({"pinned": ""}), lambda s: s.append(1)], ids=["pin", "write"])
def test_a_session_that_is_rescued_after_it_was_judged_stays(db, connect, monkeypatch, rescue):
    filled(db, "a"), filled(db, "b")
    plan, other = room.plan, connect()

    def then_rescue(*arguments):
        monkeypatch.undo()
        planned = plan(*arguments)
        assert [row.name.id for row in planned.remove] == ["a"]
        rescue(other.get("a"))
        return planned

    monkeypatch.setattr(room, "plan", then_rescue)
    assert "a" not in removed(db.prune(max_bytes=150))
    assert "a" in ids(db.list())


def chats(connect, clock, names, **options):
    """A store whose sessions are a year old."""
    db = connect(clock=clock, durability="normal")
    with db.transaction():
        for scope, id in names:
            db.create(id, scope=scope, **options)
    clock.now += 365 * 86400
    return db


def test_keep_latest_counts_for_each_adk_app_unless_a_scope_is_named(connect, clock):
    names = [(f"adk/{app}/{user}", "chat") for app in ("farm", "farm.2") for user in ("ada", "ben", "cy")]
    db = chats(connect, clock, names, protocol=7110)
    assert db.prune(scope="adk/farm/ada", older_than=timedelta(days=90)).spared == {"latest": 1}
    assert db.prune(max_bytes=0, keep_latest=2, dry_run=True).sessions == [names[0], names[3]]
    assert db.prune(older_than=timedelta(days=90)).spared == {"latest": 2}
    assert [session.scope for session in db.list()] == ["adk/farm.2/cy", "adk/farm/cy"]


@pytest.mark.parametrize("limit", [{"older_than": timedelta(days=90)}, {"max_bytes": 0}])
def test_the_report_says_why_idle_sessions_stay(connect, clock, limit):
    db = connect(clock=clock)
    db.create("owned", owner=os.getpid())
    for id in ("goes", "claimed", "pinned", "pinned too", "latest"):
        db.create(id, labels={"pinned": ""} if "pinned" in id else {})
    clock.now += 365 * 86400
    with db.claim("claimed"):
        report = db.prune(**limit)
    assert (report.sessions, report.spared) == ([("", "goes")], {"claimed": 1, "latest": 1, "owned": 1, "pinned": 2})


@pytest.mark.parametrize("limit", [{"older_than": timedelta(days=90)}, {"max_bytes": 2}])
def test_labels_narrow_a_prune_and_its_latest(connect, clock, limit):
    db = chats(connect, clock, [("", id) for id in "abcd"])
    for id in "bc":
        db.get(id).label({"user": "ada"})
    report = db.prune(labels={"user": "ada"}, **limit)
    assert (report.sessions, report.excess_bytes, ids(db.list())) == ([("", "b")], 0, ["d", "c", "a"])


def test_the_latest_are_listed_once_however_many_batches_there_are(connect, clock, monkeypatch):
    db = chats(connect, clock, [("", str(n)) for n in range(1200)])
    monkeypatch.setattr(listing, "newest_first", lister := mock.Mock(wraps=listing.newest_first))
    assert len(db.prune(older_than=timedelta(0), keep_latest=100).sessions) == 1100
    assert lister.call_count == 1
