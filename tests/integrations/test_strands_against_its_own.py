"""`SessionDBStorage` beside Strands' `LocalFileStorage`, under its real runner."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strands import Agent, ToolContext, tool
from strands.agent import SlidingWindowConversationManager, SummarizingConversationManager
from strands.multiagent import GraphBuilder, Swarm
from strands.storage import InMemoryStorage, LocalFileStorage, Storage
from strands.types.exceptions import ContextWindowOverflowException, StorageError
from strands.vended_memory_stores.file_memory_store import FileMemoryStore
from strands.vended_plugins.context_offloader import ContextOffloader

from sessiondb.integrations.strands import SessionDBStorage
from tests.support.strands import LATEST, Stub, agent, look_up, manager, texts

pytestmark = [
    pytest.mark.every_engine,
    pytest.mark.filterwarnings("ignore:(The conversation_manager parameter|ContextOffloader) is dep"),
]


class Both:
    """Writes to ours and theirs. Whatever is read must be the same in both, and in ours through a new object."""

    def __init__(self, db, folder):
        self.db, self.ours, self.theirs = db, SessionDBStorage(db), LocalFileStorage(str(folder))

    async def write(self, key, data):
        await self.ours.write(key, data)
        await self.theirs.write(key, data)
        assert await SessionDBStorage(self.db).read(key) == data

    async def delete(self, key):
        await self.ours.delete(key)
        await self.theirs.delete(key)

    async def read(self, key):
        found = await self.ours.read(key)
        assert found == await self.theirs.read(key)
        return found

    async def list(self, query):
        found = await self.ours.list(query)
        assert found == await self.theirs.list(query)
        return found

    async def search(self, query):
        found = await self.ours.search(query)
        assert found == await self.theirs.search(query)
        return found


def slides(storage):
    for number in range(6):
        window = SlidingWindowConversationManager(4, pin_first=1)
        chat = agent(storage, ("look_up", {}), conversation_manager=window, system_prompt="Be brief. ☂")
        chat.state.set("turn", number)
        chat([{"text": f'{number} \0 "é" 🍑'}, {"image": {"format": "png", "source": {"bytes": b"\xff"}}}])
    assert agent(storage, conversation_manager=SlidingWindowConversationManager()).state.get("turn") == 5


def summarises(storage):
    def make(*steps):
        return agent(storage, *steps, conversation_manager=SummarizingConversationManager(0.5, 2))

    for text in ("plum", "damson", "sloe"):
        make()(text)
    make(ContextWindowOverflowException("too long"), "All about plums.")("bullace")
    assert "All about plums." in texts(make().messages)[0]


def goes_back(storage):
    async def run():
        chat = agent(sessions := manager(storage, snapshot_trigger=lambda **_: True, save_latest_on="message"))
        for text in ("plum", "damson"):
            await chat.invoke_async(text)
        await sessions.restore_snapshot(chat, snapshot_id=(await sessions.list_snapshot_ids(chat))[0])
        async for _ in chat.stream_async("sloe"):
            pass

    asyncio.run(run())
    assert texts(agent(storage).messages)[::2] == ["plum", "sloe"]


def undoes_and_clears(storage):
    chat = agent(storage, messages=[{"role": role, "content": [{"text": "a"}]} for role in ("user", "assistant") * 2])
    chat("plum")
    del chat.messages[-2:]
    chat("damson")
    assert texts(agent(storage).messages)[::2] == ["a", "a", "damson"]
    chat.messages = []
    chat("sloe")


def is_interrupted(storage):
    @tool(context=True)
    def ask(tool_context: ToolContext) -> str:
        """Asks first."""
        return tool_context.interrupt("may I?")

    def make(*steps):
        return Agent(Stub(*steps), session_manager=manager(storage), tools=[ask], callback_handler=None)

    [question] = make(("ask", {}))("plum").interrupts
    make()([{"interruptResponse": {"interruptId": question.id, "response": "go on"}}])
    assert "go on" in repr(make().messages)


def archives_and_deletes(storage):
    for id in ("chat", "chat2"):
        sessions = manager(None, id, snapshot_trigger=lambda **_: True)
        agent(sessions, ("look_up", {"times": 2000}), storage=storage, context_manager="auto")("plum")
    assert asyncio.run(storage.list("context/chat2/"))
    asyncio.run(sessions.delete_session())
    assert not [key for key in asyncio.run(storage.list("")) if "chat2" in key]


def offloads(storage):
    agent(storage, ("look_up", {"times": 3000}), storage=storage, plugins=[ContextOffloader()])("plum")
    assert asyncio.run(storage.list("offloader/"))


def remembers(storage):
    memory = FileMemoryStore(name="garden", storage=storage)
    asyncio.run(memory.add("The soil is loam."))
    assert ["loam" in entry.content for entry in asyncio.run(memory.search("soil"))] == [True]


def node(name, *steps):
    return Agent(Stub(*steps), name=name, tools=[look_up], callback_handler=None)


def resumes_a_graph(storage):
    def make(*steps):
        builder = GraphBuilder()
        builder.add_edge(builder.add_node(node("dig"), "dig"), builder.add_node(node("sow", *steps), "sow"))
        return builder.set_session_manager(manager(storage)).set_max_node_executions(9).build()

    with pytest.raises(RuntimeError, match="frost"):
        make(RuntimeError("frost"))("plum")
    assert set(make()("plum").results) == {"dig", "sow"}


def swarms(storage):
    for _ in range(2):
        nodes = [node("dig", ("handoff_to_agent", {"agent_name": "sow", "message": "go"})), node("sow")]
        assert len(Swarm(nodes, session_manager=manager(storage))("plum").node_history) == 2


@pytest.mark.parametrize(
    "scenario",
    [
        *(slides, summarises, goes_back, undoes_and_clears, is_interrupted),
        *(archives_and_deletes, offloads, remembers, resumes_a_graph, swarms),
    ],
)
def test_it_has_the_same_keys_and_bytes(db, tmp_path, scenario):
    scenario(both := Both(db, tmp_path / "theirs"))
    assert [asyncio.run(both.read(key)) for key in asyncio.run(both.list(""))]
    assert isinstance(both.ours, Storage) and db.check() == []


HISTORY = LATEST.replace("snapshot_latest", "immutable_history/snapshot_1")
KEYS = [LATEST, HISTORY, "session/chat", "/session//chat/a/", "session/chat2/a", "a", "a/b", "", "a/../b", "a\\b"]
JSON = st.recursive(
    st.none() | st.floats() | st.sampled_from(["user", "", "é", '"data": {"messages": "']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["role", "content", "text"]), inner),
    max_leaves=6,
)
VALUES = st.binary(max_size=4) | st.builds(
    lambda messages, options: json.dumps({"data": {"messages": messages}}, **options).encode(),
    JSON | st.lists(JSON, max_size=3),
    st.sampled_from([{}, {"ensure_ascii": False}, {"indent": 1}]),
)


@pytest.mark.sqlite_only
@settings(max_examples=150)
@given(steps=st.lists(st.tuples(st.sampled_from(KEYS), st.none() | VALUES), max_size=6))
def test_any_bytes_come_back(connect, steps):
    async def outcome(storage, key, data):
        try:
            await storage.read(key)
            await (storage.delete(key) if data is None else storage.write(key, data))
        except StorageError:
            return "refused"
        prefixes = ("", "s", "session/chat", "session/chat/", "/a/", "context/")
        return [[(key, await storage.read(key)) for key in await storage.list(prefix)] for prefix in prefixes]

    with connect(":memory:") as db:
        ours, theirs = SessionDBStorage(db), InMemoryStorage()
        for step in steps:
            assert asyncio.run(outcome(ours, *step)) == asyncio.run(outcome(theirs, *step))


PROGRAM = """
from strands.storage import LocalFileStorage
from sessiondb.integrations.strands import SessionDBStorage
from tests.support.strands import agent
name, folder = args
storage = LocalFileStorage(folder) if folder else SessionDBStorage(connect())
chat = agent(storage)
say()
hear()
say(outcome(lambda: chat(name)))
hear()
for number in range(5):
    with storage.claim("chat", wait=60):
        agent(storage)(f"{name}{number}")
say()
"""


@pytest.mark.parametrize("whose", ["ours", "theirs"])
def test_of_two_processes_theirs_loses_a_turn_and_ours_refuses_it_or_takes_turns(db, crew, tmp_path, whose):
    folder = tmp_path / "theirs" if whose == "theirs" else ""
    children = [crew.start(PROGRAM, name, folder) for name in ("plum", "sloe")]
    assert [child.hear() for child in children] == ["ready"] * 2
    outcomes = [child.say() or child.hear() for child in children]
    asked = texts(agent(LocalFileStorage(str(folder)) if folder else SessionDBStorage(db)).messages)[::2]
    if folder:
        assert (outcomes, asked) == (["ok", "ok"], ["sloe"])
        return
    assert (outcomes, asked) == (["ok", "ConflictError"], ["plum"])
    for child in children:
        child.say()
    assert [child.hear() for child in children] == ["ready"] * 2
    asked = texts(agent(SessionDBStorage(db)).messages)[2::2]
    assert sorted(asked) == [f"{name}{number}" for name in ("plum", "sloe") for number in range(5)]
