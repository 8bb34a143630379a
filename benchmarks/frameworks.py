"""The agent frameworks' own calls through our integrations, against the frameworks' own SQLite stores.

    python benchmarks/frameworks.py

Both sides flush every commit. They take turns, each on a file of its own in one folder.
"""

import asyncio
import itertools
import os
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from agents import SQLiteSession, set_tracing_disabled
from agents.memory import Session
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.base.id import uuid6
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from measuring import MESSAGE, Action, Part, Row, Trial, ratio, report, spread, take_turns

import sessiondb
from sessiondb.integrations.langgraph import SessionDBSaver
from sessiondb.integrations.openai_agents import SessionDBSession

CALLS = 10  # in a sample, so that starting the event loop weighs little
SAMPLES = 40
CONVERSATION = 300
HISTORIES = (10, 100)


def compare(case: str, trials: Sequence[Trial], calls: int, samples: int = SAMPLES) -> Row:
    mine, theirs = ([sample / calls for sample in side] for side in take_turns(trials, samples, warm_up=5))
    result = ratio(mine, theirs)
    return Row(case, spread(mine), spread(theirs), str(result), None)


def openai_agents(folder: Path) -> Iterator[Row]:
    set_tracing_disabled(True)
    Call = Callable[[Session], Awaitable[object]]

    def measure(case: str, call: Call, undo: Call | None = None) -> Row:
        def trial(session: Session) -> Trial:
            async def sample(call: Call | None) -> None:
                for _ in range(CALLS):
                    if call:
                        await call(session)

            for _ in range(CONVERSATION // 2):
                loop.run_until_complete(session.add_items([MESSAGE] * 2))
            return Trial(lambda: loop.run_until_complete(sample(call)), lambda: loop.run_until_complete(sample(undo)))

        theirs = SQLiteSession(case, folder / "theirs.db")
        try:
            return compare(case, [trial(SessionDBSession(case, db)), trial(theirs)], CALLS)
        finally:
            theirs.close()

    with sessiondb.connect(folder / "mine.db") as db, asyncio.Runner() as runner:
        loop = runner.get_loop()
        yield measure("`add_items`, 1 item", lambda session: session.add_items([MESSAGE]))
        yield measure("`add_items`, 5 items", lambda session: session.add_items([MESSAGE] * 5))
        yield measure("`get_items`, the last 20", lambda session: session.get_items(20))
        yield measure(f"`get_items`, all {CONVERSATION}", lambda session: session.get_items())
        yield measure("`pop_item`", lambda session: session.pop_item(), lambda session: session.add_items([MESSAGE]))


class Chat:
    """A graph of one node that answers, and the calls that LangGraph makes on its saver."""

    def __init__(self, saver: BaseCheckpointSaver[Any], history: int) -> None:
        builder = StateGraph(MessagesState).add_node("reply", lambda state: {"messages": [message(AIMessage)]})
        self.graph = builder.add_edge(START, "reply").compile(checkpointer=saver)
        self.saver, self.history = saver, history
        self.start_thread()

    def start_thread(self) -> None:
        self.thread: RunnableConfig = {"configurable": {"thread_id": str(uuid6()), "checkpoint_ns": ""}}
        kinds = itertools.islice(itertools.cycle([HumanMessage, AIMessage]), self.history - 1)
        self.graph.invoke({"messages": list(map(message, kinds))}, self.thread)
        self.latest = self.get_tuple()

    def invoke(self) -> None:
        self.graph.invoke({"messages": [message(HumanMessage)]}, self.thread)

    def put(self) -> None:
        """The next checkpoint, in which the messages have a new version."""
        config, checkpoint, metadata = self.latest[:3]
        versions = checkpoint["channel_versions"]
        changed = {"messages": self.saver.get_next_version(versions["messages"], None)}
        checkpoint = {**checkpoint, "id": str(uuid6()), "channel_versions": versions | changed}
        self.latest = CheckpointTuple(self.saver.put(config, checkpoint, metadata, changed), checkpoint, metadata)

    def put_writes(self) -> None:
        answer = self.latest.checkpoint["channel_values"]["messages"][-1:]
        self.saver.put_writes(self.latest.config, [("messages", answer)], str(uuid6()), "~__pregel_pull, reply")

    def get_tuple(self) -> CheckpointTuple:
        found = self.saver.get_tuple(self.thread)
        assert found and len(found.checkpoint["channel_values"]["messages"]) == self.history
        return found

    def list(self) -> None:
        assert len([*self.saver.list(self.thread, limit=10)]) == 10


def message(kind: Callable[..., BaseMessage]) -> Any:
    return kind(MESSAGE["content"])


def langgraph(folder: Path) -> Iterator[Row]:
    os.environ["LANGSMITH_TRACING_V2"] = "false"  # the first of the variables that LangChain consults

    def repeated(action: Action) -> Trial:
        return Trial(lambda: [action() for _ in range(CALLS)])

    with sessiondb.connect(folder / "mine.db") as db, SqliteSaver.from_conn_string(str(folder / "theirs.db")) as theirs:
        for history in HISTORIES:
            chats, size = [Chat(SessionDBSaver(db), history), Chat(theirs, history)], f"{history} messages"
            yield compare(f"`get_tuple`, {size}", [repeated(chat.get_tuple) for chat in chats], CALLS)
            for chat in chats * 3:  # for ten checkpoints
                chat.invoke()
            yield compare(f"`list` of 10, {size}", [Trial(chat.list) for chat in chats], 1)
            for chat in chats:
                chat.start_thread()
            yield compare(f"`put`, {size}", [repeated(chat.put) for chat in chats], CALLS)
            if history == HISTORIES[0]:
                yield compare("`put_writes`, 1 message", [repeated(chat.put_writes) for chat in chats], CALLS)
            for chat in chats:
                chat.start_thread()
            yield compare(f"`graph.invoke`, {size}", [Trial(chat.invoke, chat.start_thread) for chat in chats], 1)


PARTS: list[Part] = [
    (openai_agents, ["OpenAI Agents SDK", "`SessionDBSession`", "`SQLiteSession`", "Time, ours to theirs"]),
    (langgraph, ["LangGraph", "`SessionDBSaver`", "`SqliteSaver`", "Time, ours to theirs"]),
]

if __name__ == "__main__":
    sys.exit(report(PARTS))
