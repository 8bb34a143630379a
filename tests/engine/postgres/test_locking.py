"""Who waits for whom, directly and through a pooler."""

import asyncio
import contextvars
import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from threading import Barrier

import psycopg
import pytest

from sessiondb import BusyError, StorageError, aio
from sessiondb.core.history import garbage
from sessiondb.engine.postgres import engine
from tests.support import eventually, ids
from tests.support.proxy import Proxy, pgbouncer

pytestmark = pytest.mark.postgres_only


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as threads:
        yield threads


@pytest.fixture
def hasty(db, connect, threads):
    """Runs a function of another store on another thread. False if it would have had to wait."""
    other = connect(timeout=0.3)

    def gets_through(action):
        try:
            threads.submit(action, other).result()
        except BusyError:
            return False
        return True

    return gets_through


def someone_waits(server):
    return server.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")


def test_writers_of_different_sessions_run_in_parallel(db, hasty):
    def inside(data):
        assert hasty(lambda other: other.create("b").append(1))
        assert hasty(lambda other: other.get("a").data)
        assert not hasty(lambda other: other.get("a").append(1))
        assert not hasty(lambda other: other.claim())

    db.create("a").modify(inside)


def test_a_transaction_excludes_every_writer_and_no_reader(db, hasty):
    with db.transaction():
        assert not hasty(lambda other: other.create("b"))
        assert hasty(lambda other: other.list())
    assert db.list() == []


def test_stores_in_different_schemas_do_not_wait_for_each_other(db, connect, postgres):
    with db.transaction():
        connect(postgres.new_url()).create("a")


@pytest.mark.parametrize("touch", [lambda db: db.get("b"), lambda db: db.create("b")], ids=["read", "write"])
def test_a_modify_that_touches_another_session_excludes_every_writer(db, hasty, touch):
    def inside(data):
        touch(db)
        assert not hasty(lambda other: other.create("c"))

    db.create("a").modify(inside)
    assert hasty(lambda other: other.create("c"))


def test_a_modify_widens_its_lock_past_those_who_wait_for_its_session(db, postgres, threads):
    mine, theirs, waiting = db.create("a"), db.get("a"), []

    def inside(data):
        waiting.append(threads.submit(theirs.modify, lambda data: {"n": data["n"] + 1}))
        eventually(lambda: someone_waits(postgres))
        db.create("b")
        return {"n": 1}

    mine.modify(inside)
    waiting[0].result()
    assert db.get("a").data == {"n": 2}


def test_of_two_that_widen_at_once_one_lands_and_the_other_writes_nothing(db, threads):
    both_inside = Barrier(2)

    def work(id):
        def inside(data):
            both_inside.wait(60)
            db.create(f"by {id}")
            return {"done": True}

        db.create(id).modify(inside)

    failures = {id: call.exception() for id, call in {id: threads.submit(work, id) for id in "ab"}.items()}
    [winner] = [id for id, failure in failures.items() if failure is None]
    assert {type(failure) for failure in failures.values()} == {BusyError, type(None)}
    assert "deadlock" in str(next(filter(None, failures.values())))
    assert (ids(db.list(where={"done": True})), len(db.list())) == ([winner], 3)


def test_the_locks_have_the_documented_numbers(db, hasty, postgres, target):
    def number(*name):
        text = "\0".join(["sessiondb", target.partition("schema=")[2], *name])
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big") >> 1

    with psycopg.connect(postgres.url) as by_hand:
        by_hand.execute("SELECT pg_advisory_xact_lock(%s)", [number("scope", "a")])
        assert not hasty(lambda other: other.create("a", scope="scope"))
        assert hasty(lambda other: other.create("a"))
        by_hand.execute("SELECT pg_advisory_xact_lock(%s)", [number()])
        assert not hasty(lambda other: other.create("b"))


def test_a_wait_for_a_table_that_another_program_has_locked_ends(db, hasty, postgres, target):
    with psycopg.connect(postgres.url) as by_hand:
        by_hand.execute(f"LOCK TABLE {target.partition('schema=')[2]}.sessions")
        assert not hasty(lambda other: other.list())
        assert not hasty(lambda other: other.create("a"))
    assert hasty(lambda other: other.create("a"))


def test_a_client_stopped_inside_a_transaction_is_rolled_back(db, crew):
    child = crew.ready("""
        from sessiondb.engine.postgres import engine
        db = connect()
        engine._QUIET_BOUNDS = (1, 1)
        def work():
            with db.transaction():
                db.create("theirs")
                say(), hear()
        say(outcome(work))
        db.create("afterwards"), say()
    """)
    child.stop()
    db.create("mine")
    child.resume()
    assert (child.ask(), child.hear()) == ("StorageError", "ready")
    assert ids(db.list()) == ["afterwards", "mine"]


def test_a_client_that_hangs_halfway_through_a_statement_is_rolled_back(
    db, connect, postgres, target, threads, monkeypatch
):
    with Proxy(postgres, target) as proxy:
        theirs = connect(proxy.url).create("a")
        monkeypatch.setattr(engine, "_QUIET_BOUNDS", (1, 1))
        proxy.fail_at(b"halfway", "hang")
        hung = threads.submit(theirs.pages.put, "p", "sent halfway")
        eventually(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"))
        db.get("a").pages["q"] = 1
    assert isinstance(hung.exception(), StorageError)
    assert dict(db.get("a").pages) == {"q": 1}


def test_a_transaction_pooler_can_stand_in_between(connect, postgres, target, threads):
    def work(number):
        with connect(url) as db, db.open(f"own {number}", create=True) as own:
            for step in range(5):
                own.append(step)
                db.get("shared").modify(lambda data: {"n": data["n"] + 1})
            with db.transaction():
                own.fork().close()
            return [entry.data for entry in own.entries()]

    with pgbouncer(postgres, target, backends=2) as url, connect(url) as db:
        db.create("shared", data={"n": 0})
        assert list(threads.map(work, range(4))) == [[0, 1, 2, 3, 4]] * 4
        assert (db.get("shared").data, len(db.list()), db.claims(), db.check()) == ({"n": 20}, 9, [], [])
        # Nothing of ours stays with the backends that the next client gets.
        with psycopg.connect(url.partition("?")[0], autocommit=True) as neighbour:
            for leftovers in 2 * (
                "SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN "
                "('application_name', 'client_encoding') UNION SELECT name FROM pg_prepared_statements "
                "UNION SELECT locktype FROM pg_locks WHERE locktype = 'advisory'",
            ):
                assert neighbour.execute(leftovers).fetchall() == []


def test_a_modify_that_reads_its_own_session_leaves_the_others_free(db, hasty):
    session = db.create("own")
    session.modify(lambda data: {"pages": len(session.pages), "free": hasty(lambda other: other.create())})
    assert session.data == {"pages": 0, "free": True}


def test_a_cancelled_wait_gives_up_its_place_on_the_server(db, connect, postgres):
    async def wait_and_cancel():
        task = asyncio.create_task(aio.Store(connect(timeout=10**6)).create())
        await asyncio.to_thread(eventually, lambda: someone_waits(postgres))
        task.cancel()
        await asyncio.wait([task])

    with db.transaction(), ThreadPoolExecutor() as elsewhere:
        elsewhere.submit(asyncio.run, wait_and_cancel()).result()
        eventually(lambda: not someone_waits(postgres))


def test_dropped_claims_are_removed_while_another_session_is_being_modified(db, connect):
    held, other = [db.claim(str(n)) for n in range(3)], connect()

    def drop_them(_):
        with pytest.warns(ResourceWarning):
            held.clear()
        eventually(lambda: db.stats().claims == 0)

    other.create("busy").modify(drop_them)


def fill_and_prune(db):
    for id in ("idle", "trimmed"):
        db.create(id, scope="old").extend([1, 2])
    db.get("trimmed", scope="old").pop()
    report = db.prune(scope="old", older_than=timedelta(0))
    assert (report.sessions, report.entries) == ([("old", "idle")], 3)


def write_two(db):
    with db.transaction(id=["b", "c"]):
        db.create("b").fork("c").close()


@pytest.mark.parametrize("job", [fill_and_prune, write_two, lambda db: db.create("b").fork().close()])
def test_a_paused_writer_holds_up_no_job_on_other_names(db, hasty, job):
    mine = db.create("mine")
    with db.transaction(id="mine"):
        mine.append(1)
        assert hasty(job)


def test_a_transaction_on_several_names_locks_each_and_no_other(db, hasty):
    with db.transaction(id=["a", "b"]):
        db.create("a"), db.create("b")
        assert [hasty(lambda other, id=id: other.create(id)) for id in "abc"] == [False, False, True]


def test_names_given_in_any_order_do_not_deadlock(db, threads):
    def work(ids):
        for _ in range(20):
            with db.transaction(id=ids):
                for id in ids:
                    db.get(id).append(1)

    for id in "abc":
        db.create(id)
    list(threads.map(work, [["a", "b"], ["b", "a"], ["c", "b", "a"], ["a", "c"]]))
    assert [db.get(id).count() for id in "abc"] == [80, 60, 40]


@pytest.mark.parametrize("is_forked_meanwhile", [False, True])
def test_no_entry_is_removed_while_a_member_of_its_family_writes(db, connect, monkeypatch, is_forked_meanwhile):
    """The writer could else take the key of one that is being removed."""
    session, other, plan = db.create("a"), connect(timeout=0.3), garbage.plan
    session.extend([1, 2])
    session.pop()
    with ExitStack() as writing, ThreadPoolExecutor(1) as writer:

        def begin_to_write():
            if is_forked_meanwhile:
                session.fork("b").close()
            writing.enter_context(db.transaction(id="b" if is_forked_meanwhile else "a"))

        def plan_and_write(*given):
            steps = plan(*given)
            writer.submit(context.run, begin_to_write).result()
            return steps

        context = contextvars.Context()
        with monkeypatch.context() as patch, pytest.raises(BusyError):
            patch.setattr(garbage, "plan", plan_and_write)
            other.prune()
        writer.submit(context.run, writing.close).result()
    assert other.prune().entries == 1
