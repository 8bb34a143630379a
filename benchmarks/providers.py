"""Whole turns of a Microsoft Agent Framework agent, on our history provider and session store and on its file ones.

    python benchmarks/providers.py

The framework's files are never flushed, which is like our "normal". Our default, "full", flushes every commit.
"""

import asyncio
import os
import random
import sys
from collections.abc import Awaitable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from agent_framework import (
    Agent,
    AgentSession,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    Content,
    FileHistoryProvider,
    FileSessionStore,
    FunctionInvocationLayer,
    HistoryProvider,
    Message,
    SessionStore,
)
from agent_framework.observability import ChatTelemetryLayer
from measuring import Action, Part, Row, Trial, ratio, report, spread, take_turns

import sessiondb
from sessiondb.integrations.agent_framework import SessionDBHistoryProvider, SessionDBSessionStore

DURABILITIES: list[Literal["normal", "full"]] = ["normal", "full"]
TARGETS = {10: 1.5, 300: 1.0}  # by the turn that is measured
SAMPLES = {10: 100, 300: 20}
WARM_UP = 3


def text() -> str:
    return random.randbytes(500).hex()


async def look_up() -> str:
    """Finds something."""
    return text()


class Model(FunctionInvocationLayer[Any], ChatMiddlewareLayer[Any], ChatTelemetryLayer[Any], BaseChatClient[Any]):
    """With the layers of a real client. It calls the tool once, if there is one."""

    def _inner_get_response(self, *, messages: Sequence[Message], options: Any, **_: Any) -> Awaitable[ChatResponse]:
        async def answer() -> ChatResponse:
            calls = options.get("tools") and messages[-1].role == "user"
            part = Content.from_function_call(text()[:16], "look_up", arguments={}) if calls else text()
            usage: Any = {"input_token_count": 1, "output_token_count": 1}
            return ChatResponse(messages=[Message("assistant", [part])], model="model", usage_details=usage)

        return answer()


async def past(agent: Agent[Any], turns: int) -> list[Message]:
    """The messages of so many turns, each run by itself, which is quicker."""
    prompts = [Message("user", [text()]) for _ in range(turns)]
    return [message for prompt in prompts for message in (prompt, *(await agent.run(prompt)).messages)]


def turn(runner: asyncio.Runner, id: str, tools: Any, history: HistoryProvider, store: SessionStore | None) -> Action:
    agent = Agent(client=Model(), tools=tools, context_providers=[history])

    async def take() -> None:
        session = (await store.get(id) if store else None) or AgentSession(session_id=id)
        await agent.run(text(), session=session)
        if store:
            await store.set(id, session)

    return lambda: runner.run(take())


def compare(folder: Path, db: sessiondb.Store, id: str, tools: Any, number: int, has_store: bool) -> list[list[float]]:
    """Each sample is the turn of that number, as the history is cut back in between."""
    ours, theirs = SessionDBHistoryProvider(db), FileHistoryProvider(folder)
    stores = (SessionDBSessionStore(db), FileSessionStore(folder)) if has_store else (None, None)
    with asyncio.Runner() as runner:
        messages = runner.run(past(Agent(client=Model(), tools=tools), number - 1))
        for history in (ours, theirs):
            runner.run(history.save_messages(id, messages))
        session, file = db.get(id), folder / f"{id}.jsonl"
        assert session
        tip, size = session.branches()["main"], file.stat().st_size
        trials = [
            Trial(turn(runner, id, tools, ours, stores[0]), lambda: session.set_branch("main", tip)),
            Trial(turn(runner, id, tools, theirs, stores[1]), lambda: os.truncate(file, size)),
        ]
        return take_turns(trials, SAMPLES[number], WARM_UP)


def turns(folder: Path) -> Iterator[Row]:
    cases = {"no tool": ([], False), "one tool call": ([look_up], False), "no tool, with the store": ([], True)}
    for durability in DURABILITIES:
        with sessiondb.connect(folder / f"{durability}.db", durability=durability) as db:
            for case, (name, (tools, has_store)) in enumerate(cases.items()):
                for number, target in TARGETS.items():
                    ours, theirs = compare(folder, db, f"{durability}-{case}-{number}", tools, number, has_store)
                    result, shown = ratio(ours, theirs), f"Turn {number}, {name}, {durability}"
                    yield Row(shown, spread(ours), spread(theirs), str(result), result.median <= target)


PARTS: list[Part] = [(turns, ["Agent Framework", "Ours", "Its files", "Time, ours to theirs"])]

if __name__ == "__main__":
    sys.exit(report(PARTS))
