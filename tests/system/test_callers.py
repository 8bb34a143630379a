"""No thread, task or greenlet is taken for another, and none can leave the others stuck."""

import _thread
import asyncio
import gc
import importlib
import inspect
import pkgutil
import queue
import sys
import threading

import pytest

import sessiondb
from sessiondb import BusyError, StorageError, aio
from sessiondb.rows import branches
from tests.support import WINDOWS, eventually, ids
from tests.support.aio import in_a_task_that_ends, in_the_task_with_id

pytestmark = pytest.mark.every_engine


def on_a_new_thread(action, start):
    """What it returned or raised, once the thread has gone, so that the next one gets its ident."""
    outcome, before = queue.SimpleQueue(), _thread._count()

    def run():
        try:
            outcome.put(action())
        except sessiondb.SessionDBError as error:
            outcome.put(type(error))

    start(run)
    result = outcome.get(timeout=60)
    eventually(lambda: _thread._count() <= before)
    return result


@pytest.mark.parametrize(
    "start",
    [lambda run: threading.Thread(target=run).start(), lambda run: _thread.start_new_thread(run, ())],
    ids=["threading", "foreign"],
)
def test_a_new_thread_does_not_join_what_an_ended_one_left_open(connect, start):
    db = connect(timeout=0.05)
    session = db.create("a")

    def stream(block):
        with block():
            yield db.list()

    for block, expected in ((db.transaction, BusyError), (session.mutation, BusyError), (db.snapshot, "written")):
        abandoned = stream(block)
        on_a_new_thread(abandoned.__next__, start)
        assert {on_a_new_thread(lambda: session.append("written").data, start) for _ in range(4)} == {expected}
        abandoned.close()
    assert len(list(session.entries())) == 4


@pytest.mark.parametrize("block", ["transaction", "snapshot", "mutation"])
def test_a_new_task_does_not_join_what_an_ended_one_left_open(connect, block):
    db = aio.Store(connect(timeout=0.5, durability="normal"))

    async def main():
        session = await db.create("a")

        async def stream():
            async with getattr(session if block == "mutation" else db, block)():
                yield await db.list()

        async def step():
            await anext(abandoned)

        abandoned = stream()
        ended = await in_a_task_that_ends(step())
        try:
            return (await in_the_task_with_id(ended, lambda: session.append("written"))).data
        except BusyError:
            return "busy"
        finally:
            await abandoned.aclose()

    kept = ["written"] if block == "snapshot" else []
    assert asyncio.run(main()) == ("written" if kept else "busy")
    assert [entry.data for entry in db.sync.get("a").entries()] == kept


def test_a_generator_is_not_closed_under_a_call_of_its_task(db):
    store, inside, closed = aio.Store(db), threading.Event(), threading.Event()

    async def stream():
        async with store.transaction():
            yield

    async def close(generator):
        await asyncio.to_thread(inside.wait)
        await generator.aclose()
        closed.set()

    def call():
        inside.set()
        return closed.wait(0.2)

    async def main():
        await anext(generator := stream())
        closing = asyncio.create_task(close(generator))
        assert not await store.run(call)
        await closing

    asyncio.run(main())


def test_a_write_whose_transaction_is_ended_under_it_writes_nothing(db, monkeypatch):
    session, put = db.create("a"), branches.put

    def stream():
        with db.transaction():
            yield

    next(abandoned := stream())
    # As the garbage collector may, between any two statements.
    monkeypatch.setattr(branches, "put", lambda *given, **more: (abandoned.close(), put(*given, **more)))
    with pytest.raises(StorageError, match="ended under it"):
        session.append("half")
    monkeypatch.undo()
    assert (session.branches(), db.check()) == ({}, [])
    session.append("whole")


@pytest.mark.posix_only("Windows has no SIGALRM")
@pytest.mark.parametrize("call", ["db.get('a')", "session.pages.put('p', 1)"])
def test_real_interrupts_leave_no_lock_held(db, crew, call):
    child = crew.start(f"""
        import random
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda _: None  # where one that lands in a finalizer goes
        db, dice = connect(durability="normal"), random.Random(1)
        session = db.create("a")
        for interrupts in range(1, 1501):
            try:
                signal.setitimer(signal.ITIMER_REAL, dice.uniform(0.0001, 0.0006))
                for _ in range(500):
                    {call}
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
            other = threading.Thread(target=lambda: {call}, daemon=True)
            other.start(); other.join(20)
            if other.is_alive():
                break
        say([interrupts, other.is_alive()]); os._exit(0)
    """)
    assert child.hear() == [1500, False]


GEVENT = """
import sys
if sys.argv[2] == "after import":
    import sessiondb
from gevent import monkey; monkey.patch_all()
import json, gevent, sessiondb
db = sessiondb.connect(sys.argv[1], timeout=float(sys.argv[3]))
session = db.get("a")
def append(value):
    try:
        return session.append(value).data
    except sessiondb.BusyError:
        return "busy"
def say(value):
    print(json.dumps(value), flush=True)
"""
PATCHED = pytest.mark.parametrize("patched", ["first", "after import"])


@PATCHED
def test_under_gevent_a_waiting_write_times_out_and_lets_other_greenlets_run(db, crew, target, patched):
    db.create("a")
    program = """
writer, ticks = gevent.spawn(append, "late"), 0
while not writer.ready():
    gevent.sleep(0.001); ticks += 1
say([writer.get(), ticks > 10])
while append("in time") == "busy":
    pass
"""
    with db.transaction():
        child = crew.command([sys.executable, "-c", GEVENT + program, target, patched, 0.5])
        assert child.hear() == ["busy", True]
    child.finish()
    assert [entry.data for entry in db.get("a").entries()] == ["in time"]


@PATCHED
def test_under_gevent_a_transaction_belongs_to_its_greenlet(db, crew, target, patched):
    db.create("a")
    program = """
def stream():
    with db.transaction():
        yield
abandoned = stream()
gevent.spawn(next, abandoned).join()
say([gevent.spawn(append, n).get() for n in range(3)])
"""
    child = crew.command([sys.executable, "-c", GEVENT + program, target, patched, 0.05])
    assert child.hear() == ["busy"] * 3


def test_dropped_claims_share_one_thread_that_ends_with_the_store(connect):
    before, db = set(threading.enumerate()), connect(durability="normal")

    def drop_claims():
        held = [db.claim(str(n), lease=60) for n in range(100)]
        with db.transaction(), pytest.warns(ResourceWarning):
            held.clear()
            gc.collect()
            assert len(set(threading.enumerate()) - before) == 2  # the other renews leases

    drop_claims()
    eventually(lambda: db.stats().claims == 0)
    drop_claims()
    db.close()
    assert set(threading.enumerate()) <= before
    assert ids(connect().claims()) == []


def test_no_finalizer_assumes_that_its_object_was_initialised():
    optional = (
        "__main__",
        "postgres",
        "integrations",
        "adapter",
        "langgraph",
        "adk",
        "mcp.server",
        *(("posix", "linux") if WINDOWS else ("windows",)),
    )
    names = [found.name for found in pkgutil.walk_packages(sessiondb.__path__, "sessiondb.", lambda _: None)]
    modules = [importlib.import_module(name) for name in names if not any(part in name for part in optional)]
    classes = {cls for module in modules for _, cls in inspect.getmembers(module, inspect.isclass)}
    finalized = [cls for cls in classes if cls.__module__.startswith("sessiondb") and "__del__" in vars(cls)]
    assert len(finalized) >= 4
    for cls in finalized:
        cls.__new__(cls).__del__()
