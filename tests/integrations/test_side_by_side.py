"""Integrations that share a store: they neither wait for each other's sessions nor write into them."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from agents.extensions.memory import EncryptedSession
from langgraph.graph import START, MessagesState, StateGraph

from sessiondb import Policy, VersionError
from sessiondb.integrations import claude, langgraph
from sessiondb.integrations.openai_agents import SessionDBSession
from tests.support.aio import on_a_loop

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


def openai_writes(db, id):
    session = SessionDBSession(id, db, scope="garden", labels={"user": "ada"})
    yield from (session.add_items([ITEM]), session.pop_item(), session.clear_session())
    yield session._atomic_replace_items([ITEM])


def claude_writes(db, id):
    store = claude.SessionDBStore(db)
    for each in (key(id), key(id, subpath="subagents/a")):
        yield from (store.append(each, [LINE]), store.delete(each))


async def assert_refused(db, id, calls, kind):
    before = db.get(id, scope="garden")
    for call in calls:
        with pytest.raises(VersionError, match=f"is {kind}, not"):
            await call
    after = db.get(id, scope="garden")
    assert (after.uid, after.revision) == (before.uid, before.revision)


@pytest.mark.every_engine
@on_a_loop
async def test_langgraphs_sessions_are_neither_written_read_nor_listed(db):
    graph = StateGraph(MessagesState).add_node("reply", lambda state: {}).add_edge(START, "reply")
    graph.compile(langgraph.SessionDBSaver(db, scope="garden")).invoke(
        {"messages": [ITEM]}, {"configurable": {"thread_id": "thread"}}
    )
    langgraph.SessionDBStore(db, scope="garden").put(("ada",), "likes", {"crop": "tomato"})
    kinds = {"thread": "a LangGraph thread", "memories:ada": "a namespace of a LangGraph store"}
    for protocol, kind in [(7101, kinds["thread"]), (7102, kinds["thread"]), (7199, "of protocol 7199")]:
        db.create(str(protocol), scope="garden", protocol=protocol).append(ITEM)
        kinds[str(protocol)] = kind
    store = claude.SessionDBStore(db)
    for id, kind in kinds.items():
        reads = SessionDBSession(id, db, scope="garden").get_items(), store.load(key(id))
        await assert_refused(db, id, [*reads, *openai_writes(db, id), *claude_writes(db, id)], kind)
    assert await store.list_sessions("garden") == []


@pytest.mark.parametrize(
    ("subpath", "lines"),
    [({}, [LINE]), ({}, [LINE, {"type": "custom-title"}]), ({"subpath": "subagents/a"}, [LINE])],
    ids=["message", "no-uuid", "subagent"],
)
@on_a_loop
async def test_openai_does_not_write_a_claude_transcript(db, subpath, lines):
    await claude.SessionDBStore(db).append(key("chat", **subpath), lines)
    await assert_refused(db, "chat", openai_writes(db, "chat"), "a Claude transcript")


@pytest.mark.parametrize(
    ("first", "encrypted"), [(ITEM, False), (ITEM, True), ({"type": "compaction", "encrypted_content": "gist"}, False)]
)
@on_a_loop
async def test_claude_does_not_write_an_openai_conversation(db, first, encrypted):
    session = SessionDBSession("chat", db, scope="garden")
    await (EncryptedSession("chat", session, "key") if encrypted else session).add_items([first, ITEM])
    await assert_refused(db, "chat", claude_writes(db, "chat"), "an OpenAI conversation")


@pytest.mark.parametrize("protocol", [0, 1, 7100, 7200])
@on_a_loop
async def test_a_session_that_the_user_made_beforehand_serves_either(db, protocol):
    for id in ("openai", "claude"):
        made = db.create(id, scope="garden", data={"user": "ada"}, protocol=protocol)
        made.pages["summary"] = {"tip": "Water daily", "data": {}}
        made.append({"note": "mine"})
    await SessionDBSession("openai", db, scope="garden").add_items([ITEM])
    await claude.SessionDBStore(db).append(key("claude"), [LINE])
    assert [(found.count(), found.data) for found in db.list()] == [(2, {"user": "ada"})] * 2


@on_a_loop
async def test_a_name_serves_again_once_the_other_session_is_deleted(db):
    session = SessionDBSession("chat", db)
    for call in (session.get_items, lambda: session.add_items([ITEM])):
        db.create("chat", protocol=7101)
        with pytest.raises(VersionError):
            await call()
        db.delete("chat")
        await call()
    assert await session.get_items() == [ITEM]


@pytest.mark.parametrize("taker", ["a LangGraph thread", "a Claude transcript"])
@on_a_loop
async def test_an_object_notices_that_the_session_which_it_emptied_was_taken(db, taker):
    session = SessionDBSession("chat", db, scope="garden")
    await session.add_items([ITEM])
    await session.clear_session()
    if taker == "a Claude transcript":
        await claude.SessionDBStore(db).append(key("chat"), [LINE])
    else:
        (thread := db.get("chat", scope="garden")).set_protocol(7102)
        thread.append(ITEM)
    await assert_refused(db, "chat", [session.pop_item(), session.add_items([ITEM]), session.clear_session()], taker)
