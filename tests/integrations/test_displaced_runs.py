"""A run writes under the claim that it began under, and never under its object's next one."""

import asyncio
import contextlib
import uuid

import agents
import pytest
from agents.testing import ScriptedModel, assistant_message
from pydantic_ai.conversation import Conversation

from sessiondb import ClaimedError, ClaimLostError
from sessiondb.integrations.adk import SessionDBSessionService
from sessiondb.integrations.claude import SessionDBStore
from sessiondb.integrations.openai_agents import SessionDBSession
from sessiondb.integrations.pydantic_ai import SessionDBConversationStore
from tests.support import adk, pydantic_ai
from tests.support.aio import on_a_loop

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


@pytest.mark.parametrize("framework", [openai, claude, google_adk, pydantic])
@pytest.mark.parametrize(("fate", "error"), [("displaced", ClaimLostError), ("ended", ClaimedError)])
@on_a_loop
async def test_an_earlier_run_writes_nothing_under_the_next_claim(connect, clock, framework, fate, error):
    claim, turn = await framework(db := connect(clock=clock))
    go_on = asyncio.Event()

    async def late_turn():
        await go_on.wait()
        await turn("stale")

    async def next_run():
        async with claim():
            await turn("second")
            go_on.set()
            with pytest.raises(error):
                await late
            await turn("third")

    async with contextlib.AsyncExitStack() as block:
        await block.enter_async_context(claim(lease=600))
        await turn("first")
        late = asyncio.create_task(late_turn())
        if fate == "displaced":
            clock.now += 601
        else:
            await block.aclose()
        await asyncio.create_task(next_run())

    [session] = db.list()
    stored = str([entry.data for entry in session.entries()])
    assert [text in stored for text in ("first", "second", "third", "stale")] == [True, True, True, False]
    assert db.claims() == []
