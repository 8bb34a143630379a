"""A generator that keeps a block open across a `yield` shares it with no other job of its thread."""

import asyncio
import contextlib
import contextvars
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessiondb import BusyError
from tests.support import eventually, ids, said

pytestmark = pytest.mark.every_engine

FOREVER = 10**6


def holding(block):
    with block():
        yield


def as_a_job(action, *args):
    """As a framework runs one: on this thread, in a copy of the context."""
    return contextvars.copy_context().run(action, *args)


@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize("kind", ["transaction", "mutation", "edit"])
def test_another_job_of_the_thread_does_not_join(connect, kind, used_before):
    db = connect(timeout=0.05)
    chat, draft = db.create("chat"), db.draft()
    block = getattr({"transaction": db, "mutation": chat, "edit": draft}[kind], kind)
    write = (lambda: draft.add("new")) if kind == "edit" else (lambda: chat.append("another request"))
    if used_before:
        with block():
            pass
    as_a_job(next, held := holding(block))
    for run in (lambda: as_a_job(write), write):
        with pytest.raises(BusyError):
            run()
    as_a_job(held.close)
    as_a_job(write)


def test_another_job_reads_and_writes_past_a_snapshot(db):
    as_a_job(next, held := holding(db.snapshot))
    as_a_job(db.create, "a")
    assert ids(as_a_job(db.list)) == ["a"]
    held.close()


def test_another_job_does_not_read_what_is_uncommitted(db):
    context, held = contextvars.copy_context(), holding(db.transaction)
    context.run(next, held)
    context.run(db.create, "uncommitted")
    assert as_a_job(db.list) == []
    held.close()


def test_a_job_waits_its_turn_while_the_generator_ends_on_another_thread(db):
    chat, held, writers = db.create("chat"), holding(db.transaction), db._core.engine._writers
    with ThreadPoolExecutor(1) as pool:
        pool.submit(as_a_job, next, held).result()
        write = pool.submit(as_a_job, chat.append, "kept")
        eventually(lambda: len(writers) == 2 or write.done())
        held.close()
        write.result()
    assert said(chat.entries()) == ["kept"]


def test_a_block_that_is_left_in_another_copy_commits(db):
    def dependency():
        with db.transaction():
            db.create("a")
            yield

    as_a_job(next, held := dependency())
    as_a_job(next, held, None)
    db.create("b")
    assert ids(db.list()) == ["b", "a"]


def test_a_copy_made_inside_joins(db):
    with contextlib.suppress(ZeroDivisionError), db.transaction():
        copy = contextvars.copy_context()
        with db.transaction():
            db.create("nested")
        copy.run(db.create, "joined")
        assert ids(db.list()) == ["joined", "nested"]
        raise ZeroDivisionError
    assert db.list() == []


@pytest.mark.parametrize("outer", ["transaction", "mutation"])
def test_a_job_inside_one_block_does_not_join_a_deeper_one(connect, outer):
    db = connect(timeout=0.05)
    with getattr(db if outer == "transaction" else db.create(), outer)():
        as_a_job(next, held := holding(db.transaction))
        with pytest.raises(BusyError):
            db.create("a")
        held.close()
        db.create("a")
    assert db.get("a")


def test_a_signal_handler_joins(db):
    before = signal.signal(signal.SIGINT, lambda *_: db.create("handled"))
    try:
        with db.transaction():
            signal.raise_signal(signal.SIGINT)
            assert ids(db.list()) == ["handled"]
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("kind", ["transaction", "mutation"])
def test_a_task_does_not_block_its_loop_to_wait_for_another(connect, kind):
    db = connect(timeout=FOREVER)
    chat = db.create("chat")

    async def other():
        with pytest.raises(BusyError):
            chat.append("never")

    async def main():
        task = asyncio.create_task(other())
        with getattr(db if kind == "transaction" else chat, kind)():
            await task

    asyncio.run(main())
