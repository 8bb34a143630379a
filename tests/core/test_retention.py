"""Pins, and pruning for room."""

from datetime import timedelta

import pytest

from sessiondb import ProcessId
from sessiondb.core.prune import room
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
