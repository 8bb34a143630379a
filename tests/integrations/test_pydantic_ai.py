"""pydantic-ai's real `Agent` on `SessionDBConversationStore`."""

import asyncio
import contextlib
import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest
from pydantic_ai import BinaryContent, DeferredToolRequests
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict, ConversationRecord, InMemoryConversationStore
from pydantic_ai.messages import ModelRequest, ToolReturnPart, UserPromptPart
from pydantic_ai.usage import RunUsage

from sessiondb import (
    DEFAULT_KEEP,
    ClaimedError,
    CorruptError,
    ExistsError,
    InvalidInputError,
    Policy,
    RefusedError,
    VersionError,
)
from sessiondb.integrations.pydantic_ai import SessionDBConversationStore
from tests.support import ROOT
from tests.support.aio import on_a_loop
from tests.support.cli import call
from tests.support.pydantic_ai import agent, prompts, said, turn

PHONE, NUMBER = Policy(redact={"phone": r"\+\d{9,15}"}), "+441632960123"


@pytest.fixture
def store(db):
    return SessionDBConversationStore(db)


def one_message(part, id="chat", **fields):
    return Conversation(conversation_id=id, messages=[ModelRequest([part])], **fields)


@pytest.mark.every_engine
@on_a_loop
async def test_an_agent_goes_through_tools_restarts_branches_and_forks_as_on_its_own_store(db, connect):
    async def story(restart):
        await turn(restart(), "chat", "beans")
        await turn(restart(), "chat", "peas")
        left = (await restart().read_record("chat")).head_id
        await restart().fork("chat", at=4, new_conversation_id="fork", scope="ben", source_scope=None)
        await restart().branch("chat", at=4, expected_revision=(await restart().load("chat")).revision)
        await turn(restart(), "chat", "leeks")
        await turn(restart(), "fork", "kale")
        await restart().fork("chat", from_entry=left, new_conversation_id="old")
        loaded = [await restart().load(id) for id in ("chat", "fork", "old")]
        return [(said(each), each.usage.requests, each.usage.tool_calls) for each in loaded]

    reference = InMemoryConversationStore()
    told = await story(lambda: SessionDBConversationStore(connect()))
    assert told == await story(lambda: reference)
    assert told[0][0] == ["beans", "look", "beans: ripe", "Seen 3.", "leeks", "look", "leeks: ripe", "Seen 7."]
    assert db.stats().entries == 16  # four turns, and no copy
    assert (db.get("fork").parent, db.get("fork").labels) == ("chat", {"conversation_scope": "ben"})
    assert {name: db.get("chat").count(name) for name in db.get("chat").branches()} == {"main": 8, "left-1": 8}
    assert db.claims() == []


@pytest.mark.every_engine
@on_a_loop
async def test_a_run_that_waits_for_approval_goes_on_after_a_restart(store, connect):
    assert isinstance((await turn(store, "chat", "dig")).output, DeferredToolRequests)
    store = SessionDBConversationStore(connect())
    paused = await store.load("chat")
    approved = paused.deferred_tool_requests.build_results(approve_all=True)
    await store.save(await agent.run(conversation=paused, deferred_tool_results=approved))
    done = await store.load("chat")
    assert (said(done), done.deferred_tool_requests) == (["dig", "dig", "dug", "Seen 3."], None)


@pytest.mark.every_engine
@on_a_loop
async def test_a_fork_outlives_its_source_whose_other_messages_are_pruned(store, db):
    await turn(store, "chat", "beans")
    await store.fork("chat", new_conversation_id="fork")
    await turn(store, "chat", "peas")
    head = (await store.read_record("chat")).head_id
    await store.delete("chat")
    assert db.prune().entries == 4
    assert prompts(await store.load("fork")) == ["beans"]
    with pytest.raises(KeyError):
        await store.read_entry(head)


WORKER = f"""
import asyncio
sys.path.insert(0, {str(ROOT)!r})
from pydantic_ai.conversation_store import ConversationConflict
from sessiondb.integrations.pydantic_ai import SessionDBConversationStore
from tests.support.pydantic_ai import turn

def stop_at_the_answer(*_):
    say("saving")
    hear()

async def main():
    store = SessionDBConversationStore(connect())
    say()
    hear()
    for n in range(4):
        async with store.claim("claimed", wait=60):
            await turn(store, "claimed", f"{{args[0]}} {{n}}")
        while True:
            try:
                await turn(store, "raced", f"{{args[0]}} {{n}}")
                break
            except ConversationConflict:
                pass
    say("done")
    hear()
    policy = sessiondb.Policy(redact={{"answer": "Seen"}}, on_decision=stop_at_the_answer)
    store = SessionDBConversationStore(connect(policy=policy))
    async with store.claim("claimed"):
        await turn(store, "claimed", "lost")

asyncio.run(main())
"""


@pytest.mark.every_engine
@on_a_loop
async def test_two_processes_lose_no_turn_and_one_killed_in_a_save_leaves_none_of_it(store, db, crew):
    assert crew.race(2, WORKER) == ["done", "done"]
    for id in ("claimed", "raced"):
        loaded = await store.load(id)
        assert sorted(prompts(loaded)) == [f"{worker} {n}" for worker in range(2) for n in range(4)]
        assert said(loaded)[3::4] == [f"Seen {n}." for n in range(3, 32, 4)]  # each turn saw all those before it
    before = await store.load("claimed")
    assert crew.children[0].ask() == "saving"  # three of the turn's four messages are written
    crew.children[0].kill()
    async with store.claim("claimed"):
        assert await store.load("claimed") == before
        await turn(store, "claimed", "after")
    assert (db.get("claimed").count(), db.check()) == (36, [])


@pytest.mark.every_engine
@on_a_loop
async def test_while_a_conversation_is_claimed_others_read_title_and_fork_it(store, db):
    other = SessionDBConversationStore(db)
    async with store.claim("chat"):
        await turn(store, "chat", "beans", scope="ada")
        loaded = await store.load("chat")
        for write in (turn(other, "chat", "no"), other.update("chat", title="No", metadata={}), other.delete("chat")):
            with pytest.raises(ClaimedError):
                await write
        await other.update("chat", title="Beans", expected_title=None)
        assert (await other.fork("chat", new_conversation_id="fork")).messages == loaded.messages
        await store.save(await agent.run("peas", conversation=loaded))
        await store.update("chat", metadata={"sown": date(2026, 5, 1)})
    assert db.get("chat").labels == {"title": "Beans", "conversation_scope": "ada"}
    assert (await other.read_record("chat")).metadata == {"sown": "2026-05-01"}
    async with store.claim("next"):
        with pytest.raises(ExistsError, match="reserved"):
            await store.fork("chat", new_conversation_id="next")


@pytest.mark.postgres_only
def test_no_write_but_a_fork_waits_for_a_paused_writer_of_another_session(connect):
    async def every_write(store):
        for held in (contextlib.nullcontext(), store.claim("chat")):
            async with held:
                await turn(store, "chat", "beans", scope="ada")
                record = await store.update("chat", title="Beans", metadata={})
                await store.branch("chat", at=0, expected_revision=record.revision)
                await turn(store, "chat", "peas")
                await store.delete("chat")

    paused, store = connect(), SessionDBConversationStore(connect(timeout=2))
    with paused.transaction(id="paused"), ThreadPoolExecutor(1) as pool:
        paused.create("paused")
        pool.submit(asyncio.run, every_write(store)).result()


@pytest.mark.parametrize("made_anew", [False, True])
@on_a_loop
async def test_a_run_does_not_bring_back_a_conversation_that_was_deleted_meanwhile(store, db, made_anew):
    await turn(store, "chat", "beans")
    result = await agent.run("peas", conversation=await store.load("chat"))
    db.delete("chat")
    if made_anew:
        await turn(store, "chat", "leeks")
    with pytest.raises(ConversationConflict):
        await store.save(result)
    assert [session.count() for session in db.list()] == [4] * made_anew


@on_a_loop
async def test_a_session_that_was_rewound_forked_or_moved_directly_is_a_conversation(store, db):
    await turn(store, "chat", "beans", scope="ada")
    await turn(store, "chat", "dig")
    before, session = await store.load("chat"), db.get("chat")
    answer = list(session.entries())[3].id
    session.fork("whole").close()
    session.fork("part", at=answer).close()
    session.set_branch("main", answer)
    with pytest.raises(ConversationConflict):
        await store.save(before)
    db.move("chat", to_id="moved")
    assert await store.load("whole") == dataclasses.replace(before, conversation_id="whole")
    for id in ("moved", "part"):
        assert (await store.load(id, scope="ada")).deferred_tool_requests is None
        await turn(store, id, "peas")
        assert prompts(await store.load(id)) == ["beans", "peas"]
    assert (await store.read_record("part")).forked_from == "moved"


@on_a_loop
async def test_an_entry_is_found_on_a_path_that_no_branch_keeps(store, db):
    entries = await store.save(await agent.run("beans", conversation_id="chat"))
    db.get("chat").set_branch("main", None)
    assert await store.read_history(entries[2].id) == entries[:3]
    assert await store.read_history(entries[3].id, limit=2) == entries[2:]


@on_a_loop
async def test_a_load_looks_in_no_other_session_and_a_listing_passes_over_strangers(store, db, monkeypatch):
    await turn(store, "chat", "beans")
    with db.transaction():
        for n in range(120):
            db.create(str(n))
    assert [record.conversation_id for record in await store.list_conversations(limit=1)] == ["chat"]
    monkeypatch.setattr(type(db), "list", None)
    store = SessionDBConversationStore(db)
    [last] = await store.load_entries("chat", limit=1)
    assert (await store.read_entry(last.parent_id)).id == last.parent_id


@on_a_loop
async def test_a_record_reads_back_as_it_was_written(store):
    record = ConversationRecord(
        conversation_id="chat", head_id=None, scope="ada", title="Beans", metadata={"a": 1}, forked_from="gone"
    )
    await store.write_record(record, expected_revision=None)
    assert await store.read_record("chat") == record


@pytest.mark.every_engine
@on_a_loop
async def test_only_an_empty_session_becomes_a_conversation(store, db):
    db.create("made", data={"user": "ada"}, labels={"title": "Mine"})
    assert await store.load("made") is None
    await turn(store, "made", "beans")
    assert (db.get("made").data, (await store.read_record("made")).title) == ({"user": "ada"}, "Mine")
    db.create("thread", protocol=7102)
    db.create("own", protocol=3)
    db.create("log").append({"role": "user", "content": "Hi"})
    db.create("paged").pages["tab"] = 1
    for id in ("thread", "own", "log", "paged"):
        revision, record = db.get(id).revision, ConversationRecord(conversation_id=id, head_id=None)
        for attempt in (
            store.load(id),
            store.write_record(record, expected_revision=None),
            store.write_details(id, {"title": "No"}, expected_revision=db.get(id).uid),
            store.delete_record(id, expected_revision=db.get(id).uid),
            store.fork("made", new_conversation_id=id),
        ):
            with pytest.raises(VersionError, match="not a pydantic-ai conversation"):
                await attempt
        assert db.get(id).revision == revision
    assert [record.conversation_id for record in await store.list_conversations()] == ["made"]


@on_a_loop
async def test_another_integration_does_not_write_a_conversation(store, db):
    from sessiondb.integrations.langgraph import SessionDBSaver

    await turn(store, "chat", "beans")
    with pytest.raises(VersionError, match="not a LangGraph thread"):
        SessionDBSaver(db).delete_thread("chat")


@on_a_loop
async def test_what_could_not_be_loaded_is_not_saved_and_damage_is_named(store, db):
    part = UserPromptPart("beans")
    part.content = 7
    with pytest.raises(InvalidInputError, match="could not load"):
        await store.save(one_message(part))
    assert db.list() == []
    await store.save(one_message(ToolReturnPart("weigh", [math.nan, b"\xff"])))
    assert said(await store.load("chat")) == [[None, "_w=="]]  # as its own JSON has them
    with pytest.raises(InvalidInputError):
        await store.update("chat", title="x" * 1025)
    stranger = db.get("chat").append({"kind": "of a later version", "parts": []})
    with pytest.raises(CorruptError, match=stranger.id):
        await store.load("chat")
    db.get("chat").set_branch("main", stranger.parent)
    db.get("chat").pages["conversation/record"] = [1]
    with pytest.raises(CorruptError, match="pages"):
        await store.load("chat")
    db.get("chat").pages.clear()
    assert len((await store.load("chat")).messages) == 1


async def everything(store):
    return repr([await store.load("chat"), await store.load("fork"), await store.list_conversations()])


@pytest.mark.every_engine
@pytest.mark.parametrize("when", ["as it is written", "afterwards"])
@on_a_loop
async def test_redaction_reaches_messages_waiting_calls_titles_and_metadata(db, connect, when):
    store = SessionDBConversationStore(connect(policy=PHONE if when == "as it is written" else None))
    await turn(store, "chat", f"ring {NUMBER}")
    await turn(store, "chat", f"dig {NUMBER}")
    await store.update("chat", title=NUMBER, metadata={"phone": NUMBER})
    await store.fork("chat", new_conversation_id="fork")
    if when == "afterwards":
        assert (await everything(store)).count(NUMBER) > 10
        report = db.redact(PHONE)
        assert (report.changed, report.skipped) == ([("", "chat"), ("", "fork")], [])
    assert NUMBER not in await everything(store)
    loaded = await store.load("fork")
    assert loaded.deferred_tool_requests.approvals[0].args == {"bed": "dig [REDACTED:phone]"}
    assert said(loaded)[:3] == ["ring [REDACTED:phone]", "look", "ring [REDACTED:phone]: ripe"]
    approved = loaded.deferred_tool_requests.build_results(approve_all=True)
    assert len(await store.save(await agent.run(conversation=loaded, deferred_tool_results=approved))) == 2


@pytest.mark.parametrize(
    "rule",
    [r"^\d{4}-\d\d-\d\d", "^aGVs", r"^0\.0125$", r"\w+@\w+\.org", "^user-prompt$", "^first$"],
    ids=["time", "file", "cost", "scope", "kind", "revision"],
)
@on_a_loop
async def test_no_redaction_leaves_a_conversation_that_cannot_be_loaded(store, db, connect, rule):
    async def save(store):
        part = UserPromptPart(["Look", BinaryContent(b"hello", media_type="application/pdf")])
        await store.save(one_message(part, usage=RunUsage(cost=Decimal("0.0125"))), scope="ada@example.org")

    async def revise(store):
        record = await store.read_record("chat")
        await store.write_record(dataclasses.replace(record, revision="first"), expected_revision=record.revision)

    policy = Policy(redact={"rule": rule})
    with pytest.raises(RefusedError, match="nothing was saved"):
        await save(guarded := SessionDBConversationStore(connect(policy=policy)))
        await revise(guarded)
    assert db.delete("chat") == (rule == "^first$")
    await save(store)
    await revise(store)
    before = await store.load("chat", scope="ada@example.org")
    assert db.redact(policy).skipped == [("", "chat")]
    assert await store.load("chat", scope="ada@example.org") == before


@on_a_loop
async def test_a_tools_own_fields_are_text_whatever_their_names(store, db):
    fields = ("kind", "data", "timestamp", "state")
    await store.save(one_message(ToolReturnPart("find", dict.fromkeys(fields, NUMBER))))
    assert db.redact(PHONE).skipped == []
    assert said(await store.load("chat")) == [dict.fromkeys(fields, "[REDACTED:phone]")]


@on_a_loop
async def test_keep_withhold_and_refuse(connect):
    keep = DEFAULT_KEEP | {"timestamp", "request_timestamp"}
    rules = Policy(
        redact={"day": r"^\d{4}-\d\d-\d\d"}, withhold={"no": "kale: ripe"}, refuse={"no": "Seen 11"}, keep=keep
    )
    store = SessionDBConversationStore(connect(policy=rules))
    await turn(store, "chat", "1990-01-02")
    await turn(store, "chat", "kale")
    before = await store.load("chat")
    assert said(before) == ["[REDACTED:day]", "look", "[REDACTED:day]: ripe", "Seen 3.", "kale", "look", "Seen 7."]
    with pytest.raises(RefusedError):
        await turn(store, "chat", "peas")
    assert await store.load("chat") == before


def test_list_show_and_search_read_as_a_conversation(store, db, path):
    asyncio.run(turn(store, "chat", "runner beans"))
    assert "runner beans" in call(path, "list").out
    shown = call(path, "show", "chat").out
    for line in ("\nuser ", "  runner beans\n", "\nassistant ", '→ look bed="runner beans"', "│ runner beans: ripe"):
        assert line in shown
    assert "part_kind" not in shown
    assert [hit.snippet for hit in db.search("ripe")] == ["runner beans: ripe"]
    assert [db.search(word) for word in ("request", "brief", "complete", str(date.today().year))] == [[]] * 4


@pytest.mark.parametrize("made_anew", [False, True])
@pytest.mark.every_engine
@on_a_loop
async def test_a_chat_made_beforehand_and_deleted_during_its_first_run_stays_deleted(db, store, made_anew):
    db.create("chat", labels={"user": "ada"})
    assert await store.load("chat") is None
    result = await agent.run("beans", conversation=Conversation(conversation_id="chat"))
    db.delete("chat")
    if made_anew:
        db.create("chat", labels={"user": "bob"})
    assert await asyncio.create_task(store.load("chat")) is None  # another request
    with pytest.raises(ConversationConflict):
        await store.save(result)
    assert [session.count() for session in db.list()] == [0] * made_anew

    await turn(store, "chat", "peas")
    assert prompts(await asyncio.create_task(store.load("chat"))) == ["peas"]
    db.delete("chat")
    await store.save(Conversation(conversation_id="chat"))  # the earlier load has had its save
