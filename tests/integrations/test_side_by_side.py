"""Integrations that share a store: they neither wait for each other's sessions nor write into them."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sessiondb import Policy
from sessiondb.integrations import claude
from sessiondb.integrations.openai_agents import SessionDBSession

ITEM = {"role": "user", "content": "Which tomato?"}
LINE = {"type": "user", "uuid": "u1", "message": ITEM}


def key(id, **more):
    return {"project_key": "garden", "session_id": id, **more}


async def every_openai_write(db, id):
    session = SessionDBSession(id, db, scope="garden")
    for held in (contextlib.nullcontext(), session.claim()):
        async with held:
            await session.add_items([ITEM, ITEM])
            assert await session.pop_item() == ITEM
            assert await (await session._get_compaction_snapshot(5)).replace_suffix(0, [ITEM])
            assert await session._atomic_replace_items([ITEM])
            await session.clear_session()


async def every_claude_write(db, id):
    store = claude.SessionDBStore(db)
    for held in (contextlib.nullcontext(), store.claim(key(id))):
        async with held:
            for each in (key(id), key(id), key(id, subpath="subagents/a")):  # the second is a repeat
                await store.append(each, [LINE])
            assert await store.load(key(id)) == [LINE]
            await store.delete(key(id, subpath="subagents/a"))
            await store.delete(key(id))


@pytest.mark.postgres_only
@pytest.mark.parametrize(
    ("write", "id"),
    [(every_openai_write, "chat"), (every_claude_write, "chat"), (every_claude_write, "secret")],
    ids=["openai", "claude", "claude-hashed"],
)
def test_no_write_waits_for_a_paused_writer_of_another_session(connect, write, id):
    """Nor does it hold one up, then: only the store's exclusive lock does either."""
    paused, db = connect(), connect(timeout=2, policy=Policy(refuse={"word": "secret"}))
    with paused.transaction(id="paused", scope="garden"), ThreadPoolExecutor(1) as pool:
        paused.create("paused", scope="garden")
        pool.submit(asyncio.run, write(db, id)).result()


@pytest.mark.postgres_only
@pytest.mark.parametrize(
    "write",
    [
        lambda db: SessionDBSession("paused", db, scope="garden").add_items([ITEM]),
        lambda db: claude.SessionDBStore(db).append(key("paused"), [LINE]),
    ],
    ids=["openai", "claude"],
)
def test_a_writer_that_pauses_in_its_transaction_holds_up_no_other_session(connect, write):
    inside, go_on = threading.Event(), threading.Event()

    def pause(*_):
        inside.set()
        go_on.wait()

    slow, db = connect(policy=Policy(redact={"crop": "tomato"}, on_decision=pause)), connect(timeout=2)
    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(asyncio.run, write(slow))
        try:
            assert inside.wait(30)
            asyncio.run(every_openai_write(db, "one"))
            asyncio.run(every_claude_write(db, "two"))
        finally:
            go_on.set()
        written.result()
    assert db.get("paused", scope="garden").count() == 1
