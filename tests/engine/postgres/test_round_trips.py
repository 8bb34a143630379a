"""How often a call waits for the server, and what becomes of statements that were sent without waiting."""

import asyncio
import contextlib
import gc
import itertools
import json
import sys
import threading

import pytest

from sessiondb import StorageError, VersionError, aio, formats
from sessiondb.core.following import Waiter, with_news
from sessiondb.engine.postgres import engine
from sessiondb.rows import revisions
from tests.support import by_hand, eventually
from tests.support.proxy import Proxy, pgbouncer

pytestmark = pytest.mark.postgres_only

MESSAGE = {"role": "user", "content": "x" * 1000}


@pytest.fixture(autouse=True)
def however_slow_the_machine(monkeypatch):
    monkeypatch.setattr(engine, "_LONGEST_UNASKED", 3600)


@pytest.fixture(params=["direct", "pooled"])
def url(request, postgres, target):
    with pgbouncer(postgres, target, 2) if request.param == "pooled" else contextlib.nullcontext(target) as url:
        yield url


@pytest.fixture
def proxy(postgres, target):
    with Proxy(postgres, target) as proxy:
        yield proxy


def round_trips(proxy, action):
    """The fewest of five runs: preparing a statement costs one, and the clock decides which UPDATE ends a write."""
    counts = []
    for _ in range(5):
        before = proxy.sends
        action()
        counts.append(proxy.sends - before)
    return min(counts)


def refuse_page(target, name):
    by_hand(target, f"ALTER TABLE pages ADD CONSTRAINT refused CHECK (name <> '{name}')")


@pytest.mark.parametrize("claimed", [False, True])
def test_a_turn_of_a_graph_takes_twenty_round_trips(connect, proxy, claimed):
    db = connect(proxy.url)
    db.create("a")

    def turn():
        with db.snapshot():
            pages = get().pages
            list(pages.scan("checkpoint/", reverse=True, limit=1)), list(pages.scan("writes/"))
        for step in range(3):
            with db.transaction(id="a"):
                session = get()
                assert "absent" not in session.pages
                if step:
                    session.extend([MESSAGE] * step, kind="graph")
                    session.pages.put(f"checkpoint/{step - 1}", step)
                session.pages.put(f"checkpoint/{step}", MESSAGE)
        for step in range(2):
            with db.transaction(id="a"):
                session = get()
                session.pages.get(f"writes/{step}")
                session.pages.put(f"writes/{step}", MESSAGE)

    with db.claim("a" if claimed else "b", lease=3600) as claim:
        get = claim.session if claimed else lambda: db.get("a")
        assert round_trips(proxy, turn) == 20
    assert (db.get("a").count(), db.get("a").revision, db.check()) == (5 * 3, 1 + 5 * 9, [])


def test_a_call_takes_as_many_round_trips_for_many_values_as_for_one(connect, proxy):
    db = connect(proxy.url)
    session = db.create("a")

    def get_in_snapshot():
        with db.snapshot(id="a"):
            assert db.get("a").uid == session.uid

    calls = [
        lambda: db.get("a"),
        get_in_snapshot,
        lambda: session.append(1),
        lambda: session.extend(range(20)),
        lambda: session.pages.update({str(number): number for number in range(20)}),
        lambda: list(session.pages.scan()),
    ]
    assert [round_trips(proxy, call) for call in calls] == [2, 2, 2, 2, 2, 3]


def test_a_poll_takes_one_round_trip(connect, proxy):
    db = connect(proxy.url)
    key = db.create("a")._key
    assert round_trips(proxy, lambda: revisions.peek(db._core.engine, [key])) == 1


def test_a_follower_sees_writes_on_any_connection_and_after_losing_it(connect, url, target):
    db = connect(url)
    session = db.create("a")
    waiter = Waiter(session, None)
    assert (waiter.refresh_if_behind(), with_news(db._core.engine, [waiter])) == (False, [])
    by_hand(target, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'sessiondb'")
    eventually(lambda: with_news(db._core.engine, [waiter]) == [])
    connect().get("a").append(1)
    assert (with_news(db._core.engine, [waiter]), waiter.refresh_if_behind()) == ([waiter], True)


def test_an_import_takes_as_many_round_trips_for_many_lines_as_for_two(connect, proxy, tmp_path):
    db, names = connect(proxy.url), itertools.count()

    def import_lines(count):
        header = {"type": "session", "version": 1, "id": str(next(names)), "cwd": "/"}
        lines = [{"timestamp": "2026-01-01T00:00:00Z"} | line for line in [header, *[{"type": "message"}] * count]]
        (tmp_path / "s.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        assert formats.import_files(db, tmp_path / "s.jsonl").imported

    assert round_trips(proxy, lambda: import_lines(20)) == round_trips(proxy, lambda: import_lines(2))


@pytest.mark.parametrize("size", [1, 20_000], ids=["small", "in several parts"])
@pytest.mark.parametrize("then", ["commit", "read", "write", "write that fails"])
def test_a_write_that_the_server_refuses_later_fails_its_whole_transaction(connect, url, target, then, size):
    db = connect(url)
    session = db.create("a")
    refuse_page(target, "bad")
    with pytest.raises(StorageError, match="refused" if then == "commit" else "rolled this whole"), db.transaction():
        session.pages["before"] = 1
        session.pages["bad"] = 1
        session.pages["after"] = "x" * size
        if then == "write that fails":
            with contextlib.suppress(ZeroDivisionError), db.transaction():
                raise ZeroDivisionError
        elif then != "commit":
            with pytest.raises(StorageError, match="refused"):
                session.pages.get("p") if then == "read" else session.pages.delete("p")
    assert (dict(session.pages), session.revision) == ({}, 1)
    session.pages["after"] = 1
    assert dict(session.pages) == {"after": 1}


@pytest.mark.parametrize("then", [lambda pages: None, lambda pages: pages.delete("p"), lambda pages: 1 / 0])
def test_a_nested_transaction_keeps_such_a_failure_to_itself(connect, url, target, then):
    db = connect(url)
    session = db.create("a")
    refuse_page(target, "bad")
    with db.transaction(id="a"):
        session.pages["before"] = 1
        with pytest.raises((StorageError, ZeroDivisionError), match=r"refused|zero"), db.transaction(id="a"):
            session.append("undone")
            session.pages["bad"] = 1
            then(session.pages)
        session.pages["after"] = 1
    assert (list(session.pages), session.count(), session.revision, db.get("a").revision) == (
        ["after", "before"], 0, 3, 3
    )  # fmt: skip


def test_what_a_rolled_back_transaction_had_yet_to_send_is_not_sent_by_the_next(db):
    session = db.create("a")
    with contextlib.suppress(ZeroDivisionError), db.transaction(id="a"):
        session.pages["p"] = 1
        raise ZeroDivisionError
    assert dict(session.pages) == {}


def test_a_newer_schema_is_named_though_a_statement_sent_with_the_check_fails(db, target):
    session = db.create("a")
    by_hand(target, "ALTER TABLE sessions RENAME TO renamed")
    by_hand(target, "UPDATE alembic_version SET version_num = '9999'")
    for call in (lambda: db.get("a"), lambda: session.append(1)):
        with pytest.raises(VersionError):
            call()


def test_a_client_that_keeps_writing_is_not_taken_for_a_quiet_one(db, postgres, monkeypatch):
    session = db.create("a")
    monkeypatch.setattr(engine, "_LONGEST_UNASKED", 0)
    last_heard = "SELECT state_change FROM pg_stat_activity JOIN pg_locks USING (pid) WHERE locktype = 'advisory'"
    with db.transaction(id="a"):
        before = postgres.sql(last_heard)
        session.pages["p"] = 1
        assert postgres.sql(last_heard) > before


def test_a_client_that_hangs_in_a_large_value_behind_other_statements_is_rolled_back(
    db, connect, proxy, postgres, monkeypatch
):
    theirs = connect(proxy.url).create("a")
    theirs.pages["p"] = "prepared"
    monkeypatch.setattr(engine, "_QUIET_BOUNDS", (0.5, 0.5))
    proxy.fail_at(b"halfway", "hang")

    def hang():
        with contextlib.suppress(StorageError):
            theirs.pages.update({"small": 1, "large": "halfway" + "x" * 20_000})

    thread = threading.Thread(target=hang)
    thread.start()
    eventually(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"))
    connect(timeout=10).get("a").pages["q"] = 1
    proxy.reset()
    thread.join()
    assert list(db.get("a").pages) == ["p", "q"]


def test_forks_that_append_at_once_do_not_take_the_same_key(db, connect, postgres):
    session = db.create("a")
    session.append("shared")
    session.fork("b").close()
    other = threading.Thread(target=connect().get("b").extend, args=(["b1", "b2"],))
    with db.transaction(id="a"):
        session.extend(["a1", "a2"])
        other.start()
        eventually(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
    other.join()
    logs = [[entry.data for entry in db.get(id).entries()] for id in "ab"]
    assert (logs, db.check()) == ([["shared", "a1", "a2"], ["shared", "b1", "b2"]], [])


def test_eight_tasks_are_in_transactions_of_their_own_sessions_at_once(db):
    all_inside = threading.Barrier(8)

    def work(id):
        with db.transaction(id=id):
            db.create(id).append(1)
            all_inside.wait(30)

    async def main():
        store = aio.Store(db)
        await asyncio.gather(*(store.run(lambda id=id: work(id)) for id in "abcdefgh"))

    asyncio.run(main())
    assert len(db.list()) == 8


def test_an_interrupt_that_is_caught_inside_a_transaction_loses_no_write_that_was_waiting(db, request):
    session = db.create("a")
    gc.disable()  # or an interrupt could land in a collection's callbacks, which swallow it
    request.addfinalizer(gc.enable)

    def interrupt(frame, event, _):
        nonlocal left
        if event in ("call", "c_return") and (left := left - 1) == 0:
            raise KeyboardInterrupt

    for step in itertools.count(1):
        left, landed = step, False
        with contextlib.suppress(StorageError):
            with db.transaction(id="a"):
                session.pages["p"] = step
                with contextlib.suppress(KeyboardInterrupt):
                    sys.setprofile(interrupt)
                    session.pages.get("other")
                    sys.setprofile(None)
            landed = True
        assert (session.pages.get("p") == step) == landed
        if left > 0:
            break
    assert step > 50
