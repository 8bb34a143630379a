"""Prunes, moves and redactions that meet another writer, a claim or a kill."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from sessiondb import ClaimedError, NotFoundError, Policy
from sessiondb.core import redacting
from sessiondb.core.prune.sweep import Sweep
from tests.support import ids

pytestmark = pytest.mark.every_engine

POLICY = Policy(redact={"key": "sk-[0-9]+"})
limits = pytest.mark.parametrize("limit", [{"older_than": timedelta(0)}, {"max_bytes": 0}], ids=["age", "size"])


def before_the_first_deletion(monkeypatch, action):
    """Runs `action` once a prune has chosen what to delete."""
    delete_each = Sweep.delete_each

    def interposed(self, items, *how):
        if items:
            monkeypatch.undo()
            action()
        return delete_each(self, items, *how)

    monkeypatch.setattr(Sweep, "delete_each", interposed)


def before_the_first_rewrite(monkeypatch, action):
    """Runs `action` once a redaction has worked out a batch of new values, and before it writes them."""
    next_batch = redacting._next_batch

    def interposed(*arguments):
        batch = next_batch(*arguments)
        monkeypatch.undo()
        with ThreadPoolExecutor(1) as elsewhere:  # this thread is inside a read
            elsewhere.submit(action).result()
        return batch

    monkeypatch.setattr(redacting, "_next_batch", interposed)


@limits
def test_a_pin_is_respected(db, limit):
    db.create("pinned", labels={"pinned": ""})
    db.create("idle")
    assert db.prune(keep_latest=0, **limit).sessions == [("", "idle")]
    assert ids(db.list()) == ["pinned"]


@limits
def test_a_pin_set_after_the_judging_wins(db, connect, monkeypatch, limit):
    db.create("pinned")
    db.create("idle")
    other = connect().get("pinned")
    before_the_first_deletion(monkeypatch, lambda: other.label({"pinned": ""}))
    assert db.prune(keep_latest=0, **limit).sessions == [("", "idle")]
    assert [(session.id, session.labels) for session in db.list()] == [("pinned", {"pinned": ""})]


def test_a_stale_delete_spares_a_session_that_was_pinned(db):
    stale = db.create("a")
    db.get("a").label({"pinned": ""})
    assert stale.delete() is False


@limits
def test_a_session_moved_out_of_the_scope_after_the_judging_stays(db, connect, monkeypatch, limit):
    db.create("a", scope="old")
    other = connect()
    before_the_first_deletion(monkeypatch, lambda: other.move_scope("old", "new"))
    assert db.prune(scope="old", keep_latest=0, **limit).sessions == []
    assert ids(db.list(scope="new")) == ["a"]


@pytest.mark.parametrize("to", [{"to_id": "b"}, {"to_scope": "new"}], ids=["id", "scope"])
def test_a_handle_from_before_a_move_cannot_get_past_a_claim_on_the_new_name(db, to):
    stale = db.create("a")
    moved = db.move("a", **to)
    with db.open(moved.id, scope=moved.scope) as held:
        for use in lambda: stale.append(1), lambda: stale.update({"k": 1}), stale.refresh, stale.count:
            with pytest.raises(NotFoundError):
                use()
        held.refresh()
        assert held.revision == moved.revision


@pytest.mark.parametrize("held", ["old", "new"])
@pytest.mark.parametrize(
    "move",
    [lambda db: db.move("a", scope="old", to_scope="new"), lambda db: db.move_scope("old", "new")],
    ids=["session", "scope"],
)
def test_a_claim_on_either_name_stops_a_move(db, connect, move, held):
    db.create("a", scope="old")
    with connect().claim("a", scope=held), pytest.raises(ClaimedError):
        move(db)
    assert db.scopes() == ["old"]


def test_a_claim_taken_after_the_search_stops_a_redaction_of_the_whole_family(db, connect, monkeypatch):
    source = db.create("a")
    source.append("sk-1")
    source.fork("b").close()
    other, held = connect(), []
    before_the_first_rewrite(monkeypatch, lambda: held.append(other.open("b")))
    assert db.redact(POLICY) == ([], [("", "a"), ("", "b")])
    with held[0] as fork:
        assert [entry.data for entry in fork.entries()] == ["sk-1"]


def test_a_write_between_a_redactions_read_and_its_write_is_kept_and_redacted_too(db, connect, monkeypatch):
    db.create("a", data={"k": "old sk-1"}, labels={"l": "old sk-1", "gone": "sk-1"}).pages["p"] = "old sk-1"
    other = connect().get("a")

    def write():
        other.update({"k": "new sk-2"})
        other.pages["p"] = "new sk-2"
        other.label({"l": "new sk-2", "gone": None})

    before_the_first_rewrite(monkeypatch, write)
    assert db.redact(POLICY) == ([("", "a")], [])
    session, new = db.get("a"), "new [REDACTED:key]"
    assert (session.data, dict(session.pages), session.labels) == ({"k": new}, {"p": new}, {"l": new})


def test_a_fork_made_during_a_redaction_is_redacted_too(db, connect, monkeypatch):
    db.create("a", data={"k": "sk-1"}).append("sk-1")
    other = connect().get("a")
    before_the_first_rewrite(monkeypatch, lambda: other.fork("b").close())
    assert db.redact(POLICY) == ([("", "a"), ("", "b")], [])
    fork = db.get("b")
    assert [fork.data["k"], *(entry.data for entry in fork.entries())] == ["[REDACTED:key]"] * 2


# Makes a child stop, and wait to be killed, as a function of the library returns for the nth time.
STOP_AFTER = """
import itertools, {module}
real, calls = {module}.{function}, itertools.count(1)
def stopping(*arguments):
    real(*arguments)
    if next(calls) == {nth}:
        say()
        hear()
{module}.{function} = stopping
"""


def test_a_kill_in_the_middle_of_a_move_leaves_every_session_and_directory_where_it_was(db, crew):
    for id in "abc":
        db.create(id, scope="old").append(id)
        (db.directory(id, scope="old") / "file").write_text(id)

    def held_by(scope):
        sessions = db.list(scope=scope)
        return [
            (next(s.entries()).data, (db.directory(s.id, scope=scope) / "file").read_text(encoding="utf-8"))
            for s in sessions
        ]

    stop = STOP_AFTER.format(module="sessiondb.rows.sessions", function="rename", nth=2)
    crew.ready(stop + "connect().move_scope('old', 'new')").kill()
    everything = [("c", "c"), ("b", "b"), ("a", "a")]
    assert (held_by("old"), held_by("new")) == (everything, [])
    assert db.move_scope("old", "new") == 3
    assert (held_by("old"), held_by("new")) == ([], everything)


def test_a_kill_in_the_middle_of_a_redaction_loses_nothing_and_the_next_one_finishes(db, crew):
    session, batch = db.create("a"), redacting._VALUES_PER_BATCH
    session.extend([n, "sk-1"] for n in range(2 * batch))
    stop = STOP_AFTER.format(module="sessiondb.rows.entries", function="set_value", nth=batch + 5)
    crew.ready(stop + "connect().redact(sessiondb.Policy(redact={'key': 'sk-1'}))").kill()
    done = batch - 1  # the first batch also moves the session's revision
    half_done = [[n, "[REDACTED:key]" if n < done else "sk-1"] for n in range(2 * batch)]
    assert [entry.data for entry in session.entries()] == half_done
    assert not session.delete()
    assert db.redact(POLICY) == ([("", "a")], [])
    assert [entry.data for entry in session.entries()] == [[n, "[REDACTED:key]"] for n in range(2 * batch)]
    assert db.check() == []
