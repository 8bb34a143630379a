"""A run that lost its claim writes nothing more. A task that outlives a claim which was held serves the next one."""

import asyncio
import contextlib
import uuid

import agents
import anyio
import pytest
from agents.testing import ScriptedModel, assistant_message
from pydantic_ai.conversation import Conversation

from sessiondb import ClaimLostError
from sessiondb.integrations.adk import SessionDBSessionService
from sessiondb.integrations.agent_framework import SessionDBHistoryProvider
from sessiondb.integrations.claude import SessionDBStore
from sessiondb.integrations.langgraph import SessionDBSaver
from sessiondb.integrations.openai_agents import SessionDBSession
from sessiondb.integrations.pydantic_ai import SessionDBConversationStore
from sessiondb.integrations.strands import SessionDBStorage
from tests.support import adk, agent_framework, pydantic_ai, strands
from tests.support.aio import on_a_loop
from tests.support.langgraph import chain, on, says

pytestmark = pytest.mark.every_engine


async def openai(db):
    session = SessionDBSession("chat", db)

    async def turn(text):
        agent = agents.Agent(name="gardener", model=ScriptedModel([[assistant_message("Done.")]]))
        await agents.Runner.run(agent, text, session=session, run_config=agents.RunConfig(tracing_disabled=True))

    return session.claim, turn


async def claude(db):
    store, key = SessionDBStore(db), {"project_key": "garden", "session_id": "chat"}

    async def turn(text):
        await store.append(key, [{"type": "user", "uuid": str(uuid.uuid4()), "message": {"content": text}}])

    return lambda **options: store.claim(key, **options), turn


async def google_adk(db):
    service = SessionDBSessionService(db)
    await service.create_session(**adk.KEY)
    return lambda **options: service.claim(**adk.KEY, **options), lambda text: adk.turn(adk.runner(service), text)


async def pydantic(db):
    store = SessionDBConversationStore(db)
    await store.save(Conversation(conversation_id="chat"))
    return lambda **options: store.claim("chat", **options), lambda text: pydantic_ai.turn(store, "chat", text)


async def langgraph(db):
    saver = SessionDBSaver(db)

    async def turn(text):
        await chain(saver, say=says(text)).ainvoke({"steps": []}, on())

    return lambda **options: saver.claim("t", **options), turn


async def microsoft(db):
    agent = agent_framework.gardener(history := SessionDBHistoryProvider(db))
    return lambda **options: history.claim("chat", **options), lambda text: agent_framework.run(agent, text)


async def strands_agents(db):
    storage = SessionDBStorage(db)
    return lambda **options: storage.claim("chat", **options), lambda text: strands.agent(storage).invoke_async(text)


FRAMEWORKS = [openai, claude, google_adk, pydantic, langgraph, microsoft, strands_agents]


def stored(db, *texts):
    [session] = db.list()
    everything = str([[entry.data for entry in session.entries()], dict(session.pages)])
    return [text for text in texts if text in everything]


@contextlib.contextmanager
def worker(turn):
    """Starts a task in the caller's context, and gives a function that has it take a turn."""
    jobs = asyncio.Queue()

    async def serve():
        while True:
            text, outcome = await jobs.get()
            try:
                outcome.set_result(await turn(text))
            except Exception as error:
                outcome.set_exception(error)

    async def ask(text):
        jobs.put_nowait((text, outcome := asyncio.Future()))
        await outcome

    task = asyncio.create_task(serve())
    try:
        yield ask
    finally:
        task.cancel()


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("is_cancelled", [False, True])
@on_a_loop
async def test_a_worker_that_began_in_one_block_serves_the_later_ones(db, framework, is_cancelled):
    claim, turn = await framework(db)
    with contextlib.ExitStack() as stack:
        with anyio.CancelScope() as scope:  # which cancels every later wait too, as in a web server
            async with claim():
                await (ask := stack.enter_context(worker(turn)))("aubergine")
                if is_cancelled:
                    scope.cancel()
        async with claim():
            await ask("butternut")
        await ask("celeriac")
        with claim():
            await ask("daikon")
    texts = ["aubergine", "butternut", "celeriac", "daikon"]
    assert (stored(db, *texts), db.claims()) == (texts, [])


@pytest.mark.parametrize("framework", FRAMEWORKS)
@on_a_loop
async def test_a_worker_whose_first_block_lost_its_claim_unnoticed_never_writes_again(connect, clock, framework):
    claim, turn = await framework(db := connect(clock=clock))
    with contextlib.ExitStack() as stack:
        async with claim(lease=600) as first:
            await (ask := stack.enter_context(worker(turn)))("aubergine")
            clock.now += 601
            connect(clock=clock).claim(first.id, scope=first.scope).release()
        for block in (claim(), contextlib.nullcontext()):
            async with block:
                with pytest.raises(ClaimLostError):
                    await ask("butternut")
        await turn("celeriac")
    assert stored(db, "aubergine", "butternut", "celeriac") == ["aubergine", "celeriac"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
@on_a_loop
async def test_a_displaced_run_writes_nothing_under_the_next_claim(connect, clock, framework):
    claim, turn = await framework(db := connect(clock=clock))
    go_on = asyncio.Event()

    async def late_turn():
        await go_on.wait()
        await turn("stale")

    async def next_run():
        async with claim():
            await turn("second")
            go_on.set()
            with pytest.raises(ClaimLostError):
                await late
            await turn("third")

    async with claim(lease=600):
        await turn("first")
        late = asyncio.create_task(late_turn())
        clock.now += 601
        await asyncio.create_task(next_run())

    assert stored(db, "first", "second", "third", "stale") == ["first", "second", "third"]
    assert db.claims() == []
