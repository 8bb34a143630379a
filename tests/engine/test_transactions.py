import asyncio
import contextlib
import dataclasses
import gc
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessiondb import (
    BusyError,
    ClaimedError,
    ConflictError,
    ExistsError,
    InvalidInputError,
    NotFoundError,
    StorageError,
)
from sessiondb.rows import sessions
from tests.support import WINDOWS, ids

pytestmark = pytest.mark.every_engine

FOREVER = 10**6  # a wait that the tests' own time limit would end


@contextlib.contextmanager
def rolled_back(db):
    with pytest.raises(ZeroDivisionError), db.transaction():
        yield
        raise ZeroDivisionError


def in_thread(action):
    with ThreadPoolExecutor() as pool:
        return pool.submit(action).result()


@pytest.fixture(params=["lasting", "memory"])
def store(request, connect):
    return connect() if request.param == "lasting" else connect(":memory:")


def test_a_transaction_is_seen_whole_or_not_at_all(db, connect):
    other = connect()
    with db.transaction():
        db.create("a").pages["p"] = 1
        assert ids(db.list()) == ["a"]
        assert other.list() == in_thread(db.list) == []
    assert other.get("a").pages["p"] == 1


def test_transactions_nest_as_savepoints(store):
    with store.transaction():
        store.create("outer")
        with rolled_back(store):
            store.create("middle")
            with store.transaction():
                store.create("inner")
        with pytest.raises(ExistsError):
            store.create("outer")
        with pytest.raises(NotFoundError):
            store.open("missing")
        store.create("last")
    assert (ids(store.list()), store.claims()) == (["last", "outer"], [])


def test_after_a_rollback_a_handle_is_as_before(store):
    session = store.create("a", data={"n": 1})
    before = (session.data, session.revision, session.updated_at)
    with rolled_back(store):
        session.replace({"n": 2})
        session.pages["p"] = 1
        session.refresh()
        assert session.delete()
    assert (session.data, session.revision, session.updated_at) == before
    session.replace({"n": 3})
    assert session.delete()


def test_after_a_rollback_claims_are_as_before(store):
    with store.open("a", create=True) as session:
        with rolled_back(store):
            session.close()
            store.open("a").close()
            taken = store.claim("b")
        assert ids(store.claims()) == ["a"]
        with pytest.raises(ClaimedError):
            store.open("a")
        session.pages["p"] = 1
        with store.claim("b"):
            taken.release()
            assert ids(store.claims()) == ["a", "b"]


def test_a_claim_released_in_a_transaction_is_held_until_it_commits(db, connect):
    claim, other = db.claim("a"), connect()
    with db.transaction():
        claim.release()
        assert [record.liveness.name for record in other.claims()] == ["ALIVE"]
    assert other.claims() == []


def test_a_handle_from_a_rolled_back_create_touches_no_later_session(store):
    with rolled_back(store):
        ghost = store.create("a")
    store.create("a").pages["p"] = "real"
    with pytest.raises(NotFoundError):
        ghost.pages.get("p")
    assert not ghost.delete()


def test_a_key_given_out_again_is_told_apart_by_its_uid(db):
    with rolled_back(db):
        ghost = db.create("a")
    real = db.create("a")
    with pytest.raises(NotFoundError):
        ghost.pages["p"] = "ghost"
    with db._core.engine.transaction() as tx:
        assert not sessions.delete(tx, real._row._replace(uid=ghost.uid))


def test_a_handle_that_saw_rolled_back_writes_does_not_mistake_later_ones_for_them(store):
    session = store.create("a")
    with rolled_back(store):
        untouched = store.get("a")
        session.replace({"never": "stored"})
        ghost = store.get("a")
    untouched.replace({"someone": "else"})  # at the same revision as the write that was rolled back
    with pytest.raises(ConflictError):
        ghost.replace({})
    assert not ghost.delete()


def test_what_would_wait_inside_a_transaction_fails_at_once(connect, path):
    alias = path.parent / ".." / path.parent.name / path.name
    if not WINDOWS:
        (alias := path.parent.with_name("alias.db")).symlink_to(path)
    db, other = connect(timeout=FOREVER), connect(alias, timeout=FOREVER)
    with other.claim("held"), db.transaction():
        with pytest.raises(ClaimedError):
            db.open("held", create=True, wait=FOREVER)
        with pytest.raises(BusyError, match="wait for itself"):
            other.create("b")
        connect(timeout=FOREVER).close()
        db.create("a")
    assert ids(other.list()) == ["a"]


@pytest.mark.parametrize("block", ["transaction", "snapshot"])
def test_another_asyncio_task_does_not_join_by_accident(store, block):
    async def intrude():
        for use in (store.create, store.list):
            with pytest.raises(BusyError, match="asyncio"):
                use()

    async def main():
        with getattr(store, block)():
            await asyncio.create_task(intrude())
            return store.list()

    assert asyncio.run(main()) == []


def test_a_snapshot_sees_one_commit_and_holds_up_nobody(db, connect):
    session, other = db.create("a"), connect()
    with db.snapshot():
        other.create("b")
        in_thread(lambda: session.pages.put("p", 1))
        with db.snapshot():
            assert (ids(db.list()), dict(session.pages)) == (["a"], {})
        with pytest.raises(InvalidInputError, match="snapshot"):
            db.create("c")
    assert ids(db.list()) == ["a", "b"]


def test_a_snapshot_with_an_id_sees_that_session_and_all_others_as_they_were(db, connect):
    session, other = db.create("a", data={"n": 1}), connect()
    with db.snapshot(id="a"):
        other.get("a").update({"n": 2})
        other.create("b")
        assert (db.get("a").data, db.get("b"), session.count()) == ({"n": 1}, None, 0)
    with pytest.raises(InvalidInputError, match="give the id too"):
        db.snapshot(scope="s")


def test_a_transaction_sees_its_own_changes_to_a_session_that_it_has_looked_at(db):
    session = db.create("a")
    session.append(0)
    with db.transaction(id="a"):
        session.pages["p"] = 1
        with rolled_back(db):
            session.extend([1, 2])
            session.pages["p"] = 2
        session.append(3)
        session.delete_branch("main")
        session.pages["q"] = 1
        session.append(4)
        with db.claim("a"), pytest.raises(ClaimedError):
            session.pages["p"] = 3
        assert ([entry.data for entry in session.entries()], db.get("a").revision) == ([4], 7)
        db.move("a", to_id="b")
        for use in (lambda: session.pages.get("p"), lambda: session.pages.put("p", 4)):
            with pytest.raises(NotFoundError):
                use()
    assert (dict(db.get("b").pages), db.check()) == ({"p": 1, "q": 1}, [])


def test_writes_as_one_share_a_revision_and_outlast_a_refusal(db):
    session = db.create("a")
    with db.transaction(id="a", as_one=True):
        session.pages["p"] = 1
        session.extend([1, 2])
        with pytest.raises(ConflictError):
            session.append(0, if_tip=None)
        with pytest.raises(ExistsError):
            session.append(0, id=session.append(3).id)
        session.pages["q"] = 2
    assert (session.revision, db.get("a").revision, session.pages.read("q").revision) == (2, 2, 2)
    session.append(4)
    assert ([entry.data for entry in session.entries(None)], session.revision, db.check()) == ([1, 2, 3, 4], 3, [])


def test_in_a_block_as_one_a_stale_delete_still_spares_later_writes(db):
    session, early = db.create("a"), db.get("a")
    with db.transaction(as_one=True):
        session.pages["p"] = 1
        late = db.get("a")
        session.pages["p"] = 2
        assert not late.delete()
        early.pages["q"] = 1
        assert not session.delete()


def test_a_block_as_one_that_fails_inside_another_is_undone_alone(db):
    session = db.create("a")
    with db.transaction():
        with pytest.raises(StorageError, match="rolled"), db.transaction(as_one=True):
            session.pages["undone"] = 1
            with pytest.raises(NotFoundError):
                db.open("missing")  # which has taken its claim by then
        with pytest.raises(NotFoundError):
            db.open("missing")
        session.pages["kept"] = 1
    assert (list(session.pages), db.claims()) == (["kept"], [])


@pytest.mark.sqlite_only
def test_a_write_that_is_cut_short_anywhere_in_a_block_as_one_lands_whole_or_fails_the_block(connect, request):
    db = connect(durability="normal")
    session = db.create("a")
    gc.disable()  # or an interrupt could land in a collection's callbacks, which swallow it
    request.addfinalizer(gc.enable)

    def interrupt(frame, event, _):
        nonlocal left
        if event in ("call", "c_return") and (left := left - 1) == 0:
            raise KeyboardInterrupt

    for step in itertools.count(1):
        left = step
        with contextlib.suppress(StorageError), db.transaction(as_one=True), contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            session.pages.update(one=step, other=step)
            sys.setprofile(None)
        assert session.pages.get("one") == session.pages.get("other")
        if left > 0:
            break
    assert step > 50 and session.pages["one"] == step


def test_readers_never_wait_for_a_writer(db, connect, crew):
    db.create("a")
    crew.ready("db = connect()\nwith db.transaction(): db.delete('a'); say(); hear()").stop()
    assert ids(connect(timeout=FOREVER).list()) == ["a"]


def test_threads_share_a_store(store):
    session = store.create("a", data={"n": 0})

    def count(_):
        session.modify(lambda data: {"n": data["n"] + 1})
        return store.get("a").data["n"]

    with ThreadPoolExecutor(8) as pool:
        assert max(pool.map(count, range(200))) == 200


def test_a_thread_that_gave_up_waiting_holds_up_nobody(connect):
    db, inside, done = connect(timeout=0.05), threading.Event(), threading.Event()

    def hold():
        with db.transaction():
            inside.set()
            done.wait()

    with ThreadPoolExecutor() as pool:
        pool.submit(hold)
        inside.wait()
        with pytest.raises(BusyError):
            db.create("late")
        done.set()
    assert in_thread(db.create).id == db.latest().id


def test_stores_in_memory_are_separate_and_leave_nothing(connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one, other = connect(":memory:"), connect("sqlite:///:memory:")
    one.create("a")
    folder = one.directory("a")
    assert (other.list(), one.prune().scrubbed, one.check(), list(tmp_path.iterdir())) == ([], True, [], [])
    one.backup("copy.db")
    one.close()
    assert not folder.parent.exists()
    assert ids(connect("copy.db").list()) == ["a"]


def test_a_transaction_that_is_left_from_another_thread_still_ends(store):
    session, block = store.create("a"), store.transaction()
    block.__enter__()
    session.pages["p"] = 1
    in_thread(lambda: block.__exit__(None, None, None))
    in_thread(lambda: session.pages.put("q", 2))
    assert dict(session.pages) == {"p": 1, "q": 2}


def test_claims_that_come_and_go_in_a_transaction_start_no_threads(db):
    db.claim(lease=60).release()  # starts the one thread that renews leases
    before = threading.active_count()
    with db.transaction():
        for _ in range(20):
            db.claim("a").release()
        assert threading.active_count() <= before


@pytest.mark.parametrize("kind", ["transaction", "snapshot", "mutation", "edit"])
def test_a_block_refuses_to_be_entered_twice_and_goes_on(db, kind):
    session = db.create("a")
    block = getattr({"mutation": session, "edit": db.draft()}.get(kind, db), kind)()

    def enter():
        with pytest.raises(InvalidInputError, match="entered already"), block:
            pass

    with block:
        enter(), in_thread(enter)
        assert db._core.engine.in_block() == (kind in ("transaction", "snapshot"))
    enter()
    in_thread(lambda: session.append(1))


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    pass


@pytest.mark.parametrize("error", [FrozenError(), StopIteration(), GeneratorExit()], ids=repr)
def test_any_exception_rolls_back_and_comes_out_as_it_is(store, error):
    with pytest.raises(type(error)) as raised, store.transaction():
        store.create("a")
        raise error
    assert raised.value is error
    assert store.list() == []
