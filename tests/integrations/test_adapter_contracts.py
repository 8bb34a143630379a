"""The contract, for the sessions that each adapter writes and reads."""

import asyncio

import pytest
from langgraph.graph import MessagesState
from pydantic_ai import Agent
from pydantic_ai.conversation import Conversation
from pydantic_ai.models.test import TestModel as Model

from sessiondb.integrations import claude
from sessiondb.integrations.adk import SessionDBSessionService
from sessiondb.integrations.langgraph import SessionDBSaver, SessionDBStore
from sessiondb.integrations.openai_agents import SessionDBSession
from sessiondb.integrations.pydantic_ai import SessionDBConversationStore
from tests.support import adk, langgraph
from tests.support.contract import ANSWERED, ASKED, Contract

pytestmark = pytest.mark.every_engine

ITEMS = [{"role": "user", "content": ASKED}, {"role": "assistant", "content": ANSWERED}]


class TestAdk(Contract):
    tool, refuses = "adk", ("append",)

    def make(self, db, folder):
        service = SessionDBSessionService(db)
        chat = asyncio.run(service.create_session(**adk.KEY))
        asyncio.run(service.append_events(chat, [adk.event(ASKED), adk.event(ANSWERED, author="gardener")]))

    def read(self, db, session):
        service = SessionDBSessionService(db)
        assert session.id in [each.id for each in asyncio.run(service.list_sessions(app_name="farm")).sessions]
        return adk.texts(asyncio.run(service.get_session(**adk.KEY | {"session_id": session.id})))


class TestClaude(Contract):
    tool = "claude-code"

    def make(self, db, folder):
        lines = [{"type": item["role"], "uuid": item["role"], "message": item} for item in ITEMS]
        asyncio.run(claude.SessionDBStore(db).append({"project_key": "p", "session_id": "s"}, lines))

    def read(self, db, session):
        return asyncio.run(claude.SessionDBStore(db).load({"project_key": "p", "session_id": session.id}))


class TestLangGraph(Contract):
    tool, refuses = "langgraph", ("cut",)

    def graph(self, db):
        return langgraph.chain(SessionDBSaver(db), MessagesState, reply=lambda state: {"messages": ITEMS[1:]})

    def make(self, db, folder):
        self.graph(db).invoke({"messages": ITEMS[:1]}, langgraph.on())

    def read(self, db, session):
        return self.graph(db).get_state(langgraph.on(session.id)).values


class TestOpenAIAgents(Contract):
    tool = "openai-agents"
    is_told_apart = False  # plain messages, with no protocol

    def make(self, db, folder):
        asyncio.run(SessionDBSession("chat", db).add_items(ITEMS))

    def read(self, db, session):
        return asyncio.run(SessionDBSession(session.id, db).get_items())


class TestPydanticAI(Contract):
    tool, refuses = "pydantic-ai", ("append",)

    def make(self, db, folder):
        run = Agent(Model(custom_output_text=ANSWERED)).run(ASKED, conversation=Conversation(conversation_id="chat"))
        asyncio.run(SessionDBConversationStore(db).save(asyncio.run(run)))

    def read(self, db, session):
        return asyncio.run(SessionDBConversationStore(db).load(session.id)).messages


@pytest.mark.parametrize("how", ["move", "fork"])
def test_a_namespace_under_another_id_is_that_namespace(db, how):
    store, guest, ada = SessionDBStore(db), ("guests", "7"), ("users", "ada")
    store.put(guest, "likes", {"text": "plums"})
    if how == "move":
        db.move("memories:guests.7", scope="memories", to_id="memories:users.ada")
    else:
        db.get("memories:guests.7", scope="memories").fork("memories:users.ada").close()
    assert [(item.namespace, item.key) for item in store.search(("users",))] == [(ada, "likes")]
    assert len(store.search(guest)) == (how == "fork")
    store.delete_namespace(ada)
    assert store.get(ada, "likes") is None


def test_an_entry_that_is_no_event_does_not_cost_the_listing_of_an_app(db):
    service = SessionDBSessionService(db)
    asyncio.run(service.create_session(**adk.KEY))
    chat = db.get("chat", scope=adk.SCOPE)
    chat.set_branch("main", chat.append({"note": "reviewed"}, branch="notes").id)
    assert [each.id for each in asyncio.run(service.list_sessions(app_name="farm")).sessions] == ["chat"]
