"""Forks of sessions, and the pruning of the history that they share."""

import os

import pytest

from sessiondb import ClaimedError, CorruptError, ExistsError, NotFoundError
from sessiondb.core.history import garbage
from tests.support import by_hand, bytes_on_disk, grow, ids, said

pytestmark = pytest.mark.every_engine


@pytest.fixture
def chat(db):
    """main is a-d, side is a-b, and c is on no branch."""
    chat = db.create("chat", scope="s", data={"n": 1}, owner=os.getpid(), protocol=2)
    chat.pages["p"] = 1
    grow(chat, "abc")
    chat.set_branch("side", "b")
    chat.set_branch("main", "a")
    grow(chat, "d")
    return chat


def text(session, branch="main"):
    return "".join(said(session.entries(branch)))


def test_a_fork_takes_the_whole_tree_and_copies_no_entry(db, chat):
    db.get("chat", scope="s").replace({"n": 2})
    with chat.fork("copy") as fork:
        assert (fork.scope, fork.parent, fork.owner, fork.protocol, fork.data) == ("s", "chat", None, 2, {"n": 2})
        assert (list(fork.entries(None)), fork.branches()) == (list(chat.entries(None)), chat.branches())
        assert (dict(fork.pages), db.stats().entries) == ({"p": 1}, 4)
        assert fork.pages.read("p").revision < fork.pages.put("p", 2).revision
        with pytest.raises(ClaimedError):
            db.open("copy", scope="s")
    assert (db.claims(), chat.pages["p"]) == ([], 1)


@pytest.mark.parametrize(("options", "branches", "seen"), [
    ({"branch": "side"}, {"side": "b"}, "ab"),
    ({"branch": "side", "at": "a"}, {"side": "a"}, "a"),
    ({"at": "c"}, {"main": "c"}, "abc"),
])  # fmt: skip
def test_a_fork_of_one_path_sees_only_that(chat, options, branches, seen):
    with chat.fork(**options) as fork:
        assert (fork.branches(), text(fork, None), dict(fork.pages), fork.data) == (branches, seen, {}, {"n": 1})
        assert fork.entry("d") is None
        fork.append("mine", id="d", branch=next(iter(branches)))
        assert (fork.entry("d").data, chat.entry("d").data) == ("mine", "d")


def test_a_fork_that_cannot_be_made_leaves_nothing(db, chat):
    for options in ({"branch": "absent"}, {"at": "absent"}):
        with pytest.raises(NotFoundError, match="absent"):
            chat.fork("copy", **options)
    with db.claim("reserved", scope="s"):
        for name in ("chat", "reserved"):
            with pytest.raises(ExistsError):
                chat.fork(name)
    assert (ids(db.list()), db.claims()) == (["chat"], [])


def test_a_dead_owners_session_is_not_lost_by_forking_it_onto_itself(db, dead):
    session = db.create("a", owner=dead)
    grow(session, "x")
    with pytest.raises(ExistsError):
        session.fork("a")
    with session.fork("rescued") as fork:
        assert db.prune().sessions == [("", "a")]
        assert text(fork) == "x"


@pytest.mark.parametrize("first", [0, 1])
def test_neither_side_sees_the_others_writes_and_either_outlives_the_other(db, chat, first):
    with chat.fork() as fork:
        sides = [chat, fork][:: 1 - 2 * first]
        grow(sides[0], "xy")
        grow(sides[1], "yz")
        sides[0].delete_branch("side")
        assert sides[0].trim() == 2
        assert [text(side, None) for side in sides] == ["adxy", "abcdyz"]
        assert db.prune().entries == 0
        assert sides[0].delete()
        assert (db.prune(dry_run=True).entries, db.prune().entries, db.prune().entries) == (2, 2, 0)
        assert (text(sides[1]), text(sides[1], None), db.check()) == ("adyz", "abcdyz", [])
        assert sides[1].delete()
    assert db.prune().entries == 6


def test_a_fork_sees_one_commit_boundary(db, crew):
    chat = db.create("chat")
    writer = crew.ready("""
        db = connect(durability="normal"); chat = db.get("chat"); say()
        for n in range(1, 400):
            with db.transaction():
                chat.extend([n, n]); chat.pages["n"] = n; chat.replace({"n": n})
    """)
    while writer.process.poll() is None:
        with chat.fork() as fork:
            assert len(list(fork.entries())) == 2 * fork.pages.get("n", 0) == 2 * fork.data.get("n", 0)
    writer.finish()


def test_after_the_last_session_goes_nothing_of_its_history_is_left(db, path, dead):
    chat = db.create(owner=dead)
    chat.extend(["MARKER"] * 1000)
    chat.set_branch("main", None)
    chat.append("MARKER")
    assert db.prune(dry_run=True).entries == 1001
    report = db.prune()
    assert (report.entries, report.scrubbed) == (1001, True)
    assert b"MARKER" not in bytes_on_disk(path.parent)
    for table in ("entries", "runs", "branches", "loose_tips", "unswept_families"):
        assert by_hand(path, f"SELECT * FROM {table}") == []


def test_what_is_written_or_dropped_while_prune_works_is_not_confused_with_its_garbage(db, chat, connect, monkeypatch):
    chat.trim()
    plan = garbage.plan

    def plan_then_write(*given):
        monkeypatch.undo()
        steps, other = plan(*given), connect().get("chat", scope="s")
        grow(other, "xy", branch="side")  # from the entry that the garbage follows
        other.set_branch("side", "x")
        other.trim()
        return steps

    monkeypatch.setattr(garbage, "plan", plan_then_write)
    assert (db.prune().entries, db.prune().entries, text(chat, "side")) == (1, 1, "abx")


def test_the_automatic_pass_frees_entries_too(db, chat, connect):
    chat.delete()
    connect(auto_prune=True).create()
    assert db.stats().entries == 0


def test_a_session_deleted_by_hand_lends_no_entries_and_costs_its_fork_none(db, chat, path):
    with chat.fork("copy", branch="side") as fork:
        by_hand(path, "DELETE FROM sessions WHERE id = 'chat'")
        assert text(db.create("chat", scope="s"), None) == ""
        assert db.prune(dry_run=True).entries == db.prune().entries == 2
        assert (text(fork, "side"), db.check()) == ("ab", [])


@pytest.mark.parametrize("damage", [
    "DELETE FROM entries WHERE id = 'a'", "DELETE FROM runs WHERE parent IS NULL", "DELETE FROM loose_tips",
    "UPDATE runs SET parent = (key << 28) + 5", "UPDATE entries SET value = '{' WHERE id = 'a'",
])  # fmt: skip
def test_a_damaged_history_is_an_error_and_is_not_pruned(db, chat, path, damage):
    chat.fork("copy").close()
    db.delete("copy", scope="s")
    by_hand(path, damage)
    with pytest.raises(CorruptError):
        text(chat, None)
    [problem] = db.check()
    assert "'chat'" in problem
    assert db.prune().entries == 0


def test_the_view_shows_each_session_the_entries_that_it_sees(db, chat, path):
    with chat.fork("copy", at="b") as fork:
        fork.append({"é": 1}, id="x", kind="note")
    found = by_hand(
        path, "SELECT id, entry_id, parent_id, kind, data FROM v_entries WHERE scope = 's' ORDER BY id, seq"
    )
    assert [row[:3] for row in found] == [
        ("chat", "a", None), ("chat", "b", "a"), ("chat", "c", "b"), ("chat", "d", "a"),
        ("copy", "a", None), ("copy", "b", "a"), ("copy", "x", "b"),
    ]  # fmt: skip
    assert found[-1][3:] == ("note", '{"é":1}')


def test_a_handle_forgets_entries_that_were_trimmed_or_rolled_back(db, connect):
    grow(chat := db.create("chat"), "ab")
    with chat.fork("fork") as fork:
        with pytest.raises(KeyError), db.transaction():
            chat.append("mine", id="c")
            assert chat.entry("c").data == "mine"
            raise KeyError
        chat.pages["p"] = 1  # so the revision is what it was then
        fork.append("the fork's", id="c")  # and this gets the same key
    assert (chat.entry("c"), chat.entry("b").data) == (None, "b")
    elsewhere = connect().get("chat")
    elsewhere.set_branch("main", "a")
    assert chat.entry("b").data == "b"
    elsewhere.trim()
    assert chat.entry("b") is None
