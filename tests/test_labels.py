"""Labels, the filters of `list`, and the other things that a picker needs."""

import itertools
import logging
import threading

import pytest

from sessiondb import ANY, ClosedError, InvalidInputError, NotFoundError, Policy, RefusedError, aio
from tests.support import by_hand, grow, ids, said
from tests.support.aio import on_a_loop

pytestmark = pytest.mark.every_engine


def test_anyone_may_label_a_claimed_session_and_it_is_no_activity(db, connect, target):
    with db.open("a", create=True, labels={"title": "One", "tag": ""}) as chat:
        db.create("b")
        other = connect().get("a")
        other.label({"title": "Two", "tag": None, "absent": None})
        chat.append(1)
        chat.label({"user": "u1"})
        assert (other.labels, chat.labels) == ({"title": "Two"}, {"title": "Two", "user": "u1"})
    before = db.get("b")
    db.get("b").label({"archived": ""})
    assert ids(db.list()) == ["a", "b"]
    assert (db.get("b").updated_at, db.get("b").revision) == (before.updated_at, before.revision + 1)
    assert not before.delete()
    assert by_hand(target, "SELECT scope, name, value FROM v_labels WHERE id = 'b'") == [("", "archived", "")]


def test_labelling_that_changes_nothing_moves_no_revision(db):
    chat = db.create("a", labels={"title": "One"})
    db.get("a").label({"title": "One", "absent": None})
    assert chat.delete()
    with pytest.raises(NotFoundError):
        chat.label({"title": "Two"})
    assert db.create("a").labels == {}


def test_a_rollback_takes_labels_back_and_a_closed_handle_sets_none(db):
    with db.open("a", create=True) as chat, pytest.raises(ZeroDivisionError), db.transaction():
        chat.label({"title": "One"})
        raise ZeroDivisionError
    with pytest.raises(ClosedError):
        chat.label({"title": "Two"})
    assert chat.labels == db.get("a").labels == {}


@pytest.mark.parametrize(
    "labels",
    [{"": "v"}, {"é" * 65: ""}, {"k": "é" * 513}, {"k": 1}, {1: "v"}, {"k": "\0"}, {"k": "\ud800"}, {"k": ANY}, ["k"],
     {str(n): "" for n in range(256)}],
    ids=lambda labels: ascii(labels)[:20],
)  # fmt: skip
def test_labels_past_their_limits_are_refused_whole(db, labels):
    chat = db.create("a", labels={"é" * 64: "é" * 512})
    with pytest.raises(InvalidInputError, match="label"):
        chat.label(labels)
    assert db.get("a").labels == {"é" * 64: "é" * 512}


def test_labels_pass_the_policy(connect):
    chat = connect(policy=Policy(redact={"r": "red"}, withhold={"w": "held"}, refuse={"f": "no!"})).create("a")
    chat.label({"title": "a red one", "pinned": "held"})
    with pytest.raises(RefusedError):
        chat.label({"title": "no!"})
    assert chat.labels == {"pinned": "", "title": "a [REDACTED:r] one"}


def test_a_fork_gets_the_labels_but_the_pin(db):
    chat = db.create("a", labels={"pinned": "", "title": "One", "user": "u1", "tag": ""})
    with chat.fork(labels={"title": "Two", "tag": None}) as fork, chat.fork(labels={"pinned": "yes"}) as pinned:
        assert fork.labels == db.get(fork.id).labels == {"title": "Two", "user": "u1"}
        assert pinned.labels["pinned"] == "yes"


def test_open_uses_data_parent_and_labels_only_to_create(db):
    for title in "ab":
        with db.open("x", create=True, data={"n": title}, parent=title, labels={"title": title}) as chat:
            assert (chat.data, chat.parent, chat.labels) == ({"n": "a"}, "a", {"title": "a"})


@pytest.mark.parametrize("count", [24, 1100], ids=["few", "more than are counted at first"])
def test_every_combination_of_filters_gives_the_matches_in_order(connect, count):
    db = connect(durability="normal")
    with db.transaction():
        for n in range(count):
            labels = {"user": f"u{n % 2}", "tag": None if n % 3 else str(n % 4)}
            db.create(str(n), scope="st"[n % 5 > 0], parent=None if n % 7 > 1 else "pq"[n % 7], labels=labels)
    everything = db.list()
    for scope, parent, user, tag in itertools.product(
        (None, "s", "t"), (ANY, None, "p"), ("u1", ANY), ("1", ANY, None)
    ):
        wanted = {"scope": scope, "parent": parent, "labels": {"user": user, "tag": tag}, "limit": 5}
        expected = [
            each.id
            for each in everything
            if scope in (None, each.scope) and parent in (ANY, each.parent) and user in (ANY, each.labels["user"])
            if ("tag" in each.labels if tag is ANY else each.labels.get("tag") == tag)
        ]
        first = db.list(**wanted)
        assert ids(first + (db.list(**wanted, after=first[-1]) if first else [])) == expected[:10], wanted


def test_latest_takes_the_filters_and_scopes_leaves_out_the_dead(db, dead):
    db.create("a", scope="s", data={"n": 1}, labels={"user": "u1"})
    db.create("b", scope="", parent="a")
    db.create("c", scope="gone", owner=dead, labels={"user": "u1"})
    found = db.latest(where={"n": 1}), db.latest(labels={"user": ANY}), db.latest(parent=None), db.latest(parent="a")
    assert ids(found) == ["a", "a", "a", "b"]
    assert db.scopes() == ["", "s"]


def test_count_size_and_before(db):
    chat = db.create("a", data={"k": "é"})
    grow(chat, "abc")
    chat.set_branch("main", "b")
    chat.append(b"12345", kind="image", id="d")
    chat.pages["p"] = "é"
    assert (chat.count(), chat.count("none")) == (3, 0)
    assert chat.size() == len('{"k":"é"}"a""b""c"12345"é"'.encode())
    assert said(chat.entries(before="d", last=1)) == said(chat.entries(after="a", before="d")) == ["b"]
    assert said(chat.entries(None, before="d", reverse=True)) == ["c", "b", "a"]
    with pytest.raises(NotFoundError):
        list(chat.entries(before="c"))


def test_a_transaction_without_touch_moves_only_revisions(db):
    before, _ = db.create("a"), db.create("b")
    chat = db.get("a")
    with db.transaction(id="a", touch=False), db.transaction():
        chat.append(1)
        chat.pages["p"] = 1
        chat.update({"n": 1})
    assert ids(db.list()) == ["b", "a"]
    assert (chat.updated_at, db.get("a").updated_at) == (before.updated_at,) * 2
    assert db.get("a").revision == before.revision + 3
    with db.transaction():
        with db.transaction(touch=False):
            pass
        chat.append(2)
    assert ids(db.list()) == ["a", "b"]


@pytest.mark.postgres_only
def test_a_transaction_on_one_name_lets_the_writers_of_others_run(db, connect):
    other = connect(timeout=10)
    with db.transaction(id="a", scope="s"):
        db.create("a", scope="s").append(1)
        (writer := threading.Thread(target=other.create, args=["b"])).start()
        writer.join()
        assert ids(other.list()) == ["b"]


def test_the_logger_tells_of_what_happens_unasked(db, connect, crew, dead, caplog):
    crew.ready("db = connect(); chat = db.open('held', create=True); say(); hear()").kill()
    db.create("orphan", owner=dead)
    with caplog.at_level(logging.INFO, "sessiondb"):
        db.open("held").close()
        assert ["'held'" in line for line in caplog.messages] == [True]
        connect(auto_prune=True).create()
        assert "'orphan'" in caplog.messages[-1]


def test_the_logger_tells_how_long_a_write_waited(db, crew, caplog):
    crew.ready("with connect().transaction(): say(); time.sleep(0.5)")
    with caplog.at_level(logging.DEBUG, "sessiondb"):
        db.create()
    assert [record.levelname for record in caplog.records if " waited " in record.message] == ["DEBUG"]


@on_a_loop
async def test_it_can_all_be_awaited(db):
    store = aio.Store(db)
    async with await store.open("a", create=True, data={"n": 1}, parent="p", labels={"title": "One"}) as chat:
        async with store.transaction(id="a", touch=False):
            first, last = await chat.extend(["key-1", "b"])
        await chat.label({"user": "u1"})
        assert (await chat.count(), await chat.size(), chat.labels["user"]) == (2, 17, "u1")
        assert [entry.id async for entry in chat.entries(before=last.id)] == [first.id]
        await (await chat.fork("f", labels={"user": None})).close()
    assert ids(await store.list(labels={"user": ANY})) == ids([await store.latest(parent="p")]) == ["a"]
    assert (await store.move("a", to_scope="s")).scope == "s"
    assert (await store.move_scope("", "s"), await store.scopes()) == (1, ["s"])
    assert (await store.redact(Policy(redact={"key": r"key-\d"}))).changed == [("s", "a"), ("s", "f")]
    assert len((await store.prune(max_bytes=0, keep_latest=0)).sessions) == 2
